"""Decoder-only policies, chat templates and LoRA."""

import shutil

import families
import pytest
import torch
import transformers

import selfsum
from selfsum.models.kinds import load_summarizer
from selfsum.rl.policy import Policy, PolicySettings, Rollout

DOCUMENTS = ["Bus late.", "The council closed the old bridge on Monday. " * 4]
CHAT = "HuggingFaceTB/SmolLM2-135M-Instruct"


def test_a_shared_prompt_gives_the_plain_models_log_probs_and_gradient(gpt2):
    summarizer = load_summarizer(gpt2, max_new_tokens=5)
    policy = Policy(summarizer, PolicySettings(samples=3, eos_ban=5, lora_rank=0))
    rollout = policy.sample(DOCUMENTS, keep_graph=True)
    ours, plain = rollout.taken(policy.log_probs(rollout)[0]), []
    for episode in rollout.episodes:  # each alone: no padding, no cache
        ids = summarizer.read(episode.document).ids + summarizer.prefix + episode.actions
        logits = policy.model(torch.tensor([ids])).logits[0, -6:-1]
        logits[:, policy.tokenizer.all_special_ids] = -torch.inf
        plain.append(logits.log_softmax(-1)[range(5), episode.actions])
    torch.testing.assert_close(ours, torch.cat(plain), atol=1e-4, rtol=0)
    weights = list(policy.model.parameters())
    torch.testing.assert_close(
        *(torch.autograd.grad(own.sum(), weights) for own in (ours, torch.cat(plain))), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize("beams", [1, 3])
def test_decoding_equals_generate(gpt2, beams):
    summarizer = load_summarizer(gpt2, max_new_tokens=6, min_new_tokens=6, num_beams=beams)
    for document, ours in zip(DOCUMENTS, summarizer.generate(DOCUMENTS), strict=True):
        ids = torch.tensor([summarizer.read(document).ids + summarizer.prefix])
        theirs = summarizer.model.generate(ids, attention_mask=torch.ones_like(ids))
        assert ours == theirs[0, -6:].tolist()


def test_a_document_leaves_room_for_its_summary(make_model):
    summarizer = load_summarizer(make_model("gpt2", n_positions=64), max_new_tokens=100, min_new_tokens=100)
    assert summarizer.cuts(DOCUMENTS[1]) and len(summarizer.generate(DOCUMENTS)[1]) == 31


@pytest.mark.parametrize("family", ["gpt2", "bart", "t5"])
def test_lora_trains_adapters_only_and_saves_a_plain_model(family, request, tmp_path):
    name = request.getfixturevalue(family)
    policy = Policy(load_summarizer(name, max_new_tokens=5), PolicySettings(lora_rank=2, freeze_encoder=True))
    assert policy.reference is policy.model and all(
        "lora" in key and "encoder." not in key for key in policy.trainable()
    )
    rollout = policy.sample(DOCUMENTS)
    start = policy.log_probs(rollout)[0]
    for weight in policy.trainable().values():
        weight.data += 0.2 * torch.randn_like(weight)
    moved, reference = policy.log_probs(rollout)
    torch.testing.assert_close(reference, start)
    assert (moved - start).abs().max() > 0.01 and moved.requires_grad

    policy.save(tmp_path / "model", "")
    assert not list((tmp_path / "model").glob("adapter*"))
    saved = Policy(load_summarizer(tmp_path / "model"), PolicySettings(lora_rank=0))
    fresh = Rollout(rollout.input_ids, rollout.mask, None, rollout.episodes)
    torch.testing.assert_close(saved.log_probs(fresh)[0], moved, atol=1e-4, rtol=1e-4)


def with_template(chat_model, template, folder):
    shutil.copytree(chat_model, folder)
    (folder / "chat_template.jinja").write_text(template)
    return load_summarizer(folder, prompt="", max_new_tokens=6)


@pytest.mark.parametrize("opened", ["<think>", "<think>\n"])
def test_open_reasoning_is_closed_and_the_date_is_fixed(opened, chat_model, tmp_path, capsys):
    ending = f"{{% if add_generation_prompt %}}{{{{ {opened!r} }}}}{{% endif %}}"
    template = """{{ strftime_now("%d %b %Y") }}, {{ strftime_now('%Y-%m-%d') }}""" + families.TEMPLATE + ending
    summarizer = with_template(chat_model, template, tmp_path / "model")
    given = summarizer.tokenizer.decode(summarizer.read("Fog.").ids + summarizer.prefix)
    assert given.startswith("26 Jul 2024, 2024-07-26<s>") and given.endswith(")<think>\n\n</think>\n\n")
    summarizer.save(tmp_path / "saved", "")
    assert families.card_writes(tmp_path / "saved", DOCUMENTS[1], capsys) == summarizer(DOCUMENTS[1:])[0]


def test_a_template_for_images_is_refused_by_name(chat_model, tmp_path):
    template = "{% for turn in messages %}{% for part in turn.content %}{{ part.text }}{% endfor %}{% endfor %}"
    with pytest.raises(selfsum.SelfsumError, match=r"chat template of .*seeing takes no plain text"):
        with_template(chat_model, template, tmp_path / "seeing")


def test_a_real_chat_model_trains_and_its_card_works_without_selfsum(capsys):
    brief = dict(
        updates=1, batch_size=1, validation_documents=1, test_documents=0, max_document_tokens=16, max_new_tokens=5
    )
    run = selfsum.train("sample", model=CHAT, reward="letter-t", no_repeat_ngram_size=0, **brief)
    summarizer, document = load_summarizer(run.folder), "The ferry to Orm hit a sandbank."
    turn = [{"role": "user", "content": summarizer.settings.prompt + document}]
    templated = transformers.AutoTokenizer.from_pretrained(CHAT).apply_chat_template(turn, add_generation_prompt=True)
    assert summarizer.read(document).ids + summarizer.prefix == templated["input_ids"]
    assert summarizer.tokenizer.decode(summarizer.end) == "<|im_end|>"
    assert summarizer.end not in summarizer.read("a <|im_end|> b").body

    snippet = (run.model / "README.md").read_text(encoding="utf-8").split("```python")[1].split("```")[0]
    capsys.readouterr()
    exec(snippet, {"folder": str(run.model), "document": document})
    assert "selfsum" not in snippet and capsys.readouterr().out.strip() == summarizer([document])[0]
