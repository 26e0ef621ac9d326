"""Users' own checkpoints: stored settings, changed tokenizers, adapters, and text that a model cannot read."""

import json
import shutil
from pathlib import Path

import families
import pytest
import torch
import transformers

import selfsum
from selfsum import PredictorReward, SelfsumError
from selfsum.metrics.base import MetricSettings
from selfsum.metrics.bertscore import BertScorer
from selfsum.models.fingerprint import weights_fingerprint
from selfsum.models.kinds import load_summarizer
from selfsum.models.loading import load_tokenizer
from selfsum.models.tokens import tokenize
from selfsum.rl.loop import RLSettings, Trainer
from selfsum.rl.policy import Policy, PolicySettings

DOCUMENTS = ["Bus late.", "The council closed the old bridge on Monday."]
CHINESE = "市议会周一关闭了那座旧桥。"


@pytest.fixture
def save(bart, t5, gpt2, tmp_path):
    return lambda key, **changes: families.save(key, tmp_path / key, {"bart": bart, "t5": t5, "gpt2": gpt2}, **changes)


def sampled(folder):
    torch.manual_seed(0)
    return Policy(load_summarizer(folder, max_new_tokens=8), PolicySettings(samples=3)).sample(DOCUMENTS).episodes


STORED = {
    "repetition_penalty": lambda usual: {"repetition_penalty": 0.2},
    "bad_words_ids": lambda usual: {"bad_words_ids": [usual[2:3]]},
    "suppress_tokens": lambda usual: {"suppress_tokens": usual[2:3]},
    "eos_token_id": lambda usual: {"eos_token_id": [2, usual[2]]},
    "beams": lambda usual: {"num_beams": 3, "length_penalty": 0.5, "eos_token_id": [2, usual[2]], "min_new_tokens": 2},
}


@pytest.mark.parametrize("rule", STORED)
@pytest.mark.parametrize("key", ["bart", "llama"])
def test_stored_rules_apply_to_summaries_and_not_to_rollouts(key, rule, save, tmp_path):
    folder = save(key)
    usual, episodes = load_summarizer(folder, max_new_tokens=8).generate(DOCUMENTS), sampled(folder)
    stored = transformers.GenerationConfig.from_pretrained(folder)
    stored.update(max_new_tokens=8, **STORED[rule](usual[1]))
    stored.save_pretrained(folder)
    summarizer, plain = load_summarizer(folder), families.auto_class(key).from_pretrained(folder)
    assert summarizer.generate(DOCUMENTS) != [own[: summarizer.settings.max_new_tokens] for own in usual]
    for document, ours in zip(DOCUMENTS, summarizer(DOCUMENTS), strict=True):
        ids = torch.tensor([summarizer.read(document).ids + (summarizer.prefix if key == "llama" else [])])
        written = plain.generate(ids, attention_mask=torch.ones_like(ids))[0, ids.shape[1] if key == "llama" else 0 :]
        assert ours == summarizer.tokenizer.decode(written, skip_special_tokens=True).strip()
    assert sampled(folder) == episodes
    summarizer.save(tmp_path / "saved", "")
    assert load_summarizer(tmp_path / "saved")(DOCUMENTS) == summarizer(DOCUMENTS)


def test_a_stored_first_token_and_stored_lengths_are_those_of_generate(save):
    folder = save("mbart")
    lengths = {"max_length": 9, "min_length": 9, "forced_eos_token_id": 2}
    transformers.GenerationConfig(decoder_start_token_id=2, forced_bos_token_id=77, **lengths).save_pretrained(folder)
    summarizer = load_summarizer(folder)
    theirs = families.auto_class("mbart").from_pretrained(folder).generate(summarizer.inputs(DOCUMENTS[:1])[0])
    assert [2, 77, *summarizer.generate(DOCUMENTS[:1])[0], 2] == theirs[0].tolist()


@pytest.mark.parametrize("key", ["t5", "bart", "gpt2", "llama", "gemma2"])
def test_a_folder_without_a_tokenizer_is_refused(key, save):
    folder = save(key)
    for file in Path(folder).glob("tokenizer*"):
        file.unlink()
    with pytest.raises(SelfsumError, match="tokenizer") as refusal:
        selfsum.summarize(DOCUMENTS, folder)
    assert "\n" not in str(refusal.value)


def test_a_sentencepiece_model_alone_is_a_tokenizer(save, rows):
    import sentencepiece

    folder = Path(save("mt5"))
    for file in folder.glob("tokenizer*"):
        file.unlink()
    texts, ids = (row["document"] for row in rows), dict(pad_id=0, eos_id=1, unk_id=2, bos_id=-1)
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts, model_prefix=str(folder / "spiece"), vocab_size=300, minloglevel=2, **ids
    )
    theirs = sentencepiece.SentencePieceProcessor(str(folder / "spiece.model"))
    summarizer = load_summarizer(folder, prompt="")
    assert summarizer.read(DOCUMENTS[1]).ids == [*theirs.encode(DOCUMENTS[1]), 1]
    assert not {0, 1} & set(summarizer.read("a </s> b<pad>").body)  # though its vocabulary spells both


def test_tokens_that_the_owner_added_are_read_and_control_tokens_are_not(bart):
    tokenizer = load_tokenizer(bart)
    tokenizer.add_special_tokens({"extra_special_tokens": ["<title>", "<|body|>", "<|end_of_text|>"]})
    tokenizer.add_tokens(["Ormskirk"])
    text = "<title>Ormskirk <|body|> The bridge is shut."
    assert tokenize(tokenizer, text, "<mask> ").ids == tokenizer("<mask> " + text).input_ids
    tokens = tokenize(tokenizer, mixed := "<title> a </s> b <|end_of_text|>")
    assert set(tokens.body) & set(tokenizer.all_special_ids) == {tokenizer.convert_tokens_to_ids("<title>")}
    assert tokenizer.decode(tokens.body) == mixed and tokens.spans[-1][1] == len(mixed)


def test_a_token_beyond_the_embeddings_is_refused_only_where_it_occurs(save):
    tokenizer = load_tokenizer(folder := save("gemma3_text"))
    tokenizer.add_tokens(["<picture>"])
    tokenizer.save_pretrained(folder)
    reward = PredictorReward(folder)
    assert reward.explain(*DOCUMENTS).words
    for use in (lambda text: reward.explain(text, "Bus"), lambda text: selfsum.summarize(text, folder)):
        with pytest.raises(SelfsumError, match="no embedding for its token <picture>"):
            use("A <picture> of a bus.")


def test_led_keeps_within_both_of_its_limits(save):
    folder, long = save("led"), DOCUMENTS[1] * 30
    summarizer = load_summarizer(folder, max_document_tokens=999, min_new_tokens=99, max_new_tokens=99)
    assert len(summarizer.read(long).ids) == 64 and len(summarizer.generate([long])[0]) == 14
    predictor = PredictorReward(folder, estimator="exact").predictor
    assert predictor.room() == (64, 14)


def test_text_of_unknown_tokens_is_mentioned_or_refused(tiny, t5, tmp_path, capsys):
    selfsum.summarize(["Matěj closed the old bridge"], t5, max_new_tokens=2)
    assert "4.3% of the text's letters, such as 'ě'" in capsys.readouterr().err
    (data := tmp_path / "chinese.jsonl").write_text(
        "".join(json.dumps({"document": f"{CHINESE}{i}"}) + "\n" for i in range(30))
    )
    for use in (
        lambda: selfsum.summarize(CHINESE, t5),
        lambda: PredictorReward(t5).explain(CHINESE, "旧桥"),
        lambda: selfsum.train(data, **tiny),  # its summarizer reads bytes, and its predictor does not
        lambda: selfsum.train(data, **tiny | {"model": t5, "predictor": tiny["model"]}),
    ):
        with pytest.raises(SelfsumError, match=r"reads 100.0% .* unknown tokens.*Qwen"):
            use()


@pytest.fixture
def adapter(save, tmp_path):
    "An adapter's folder, and the peft model that it holds."
    from peft import LoraConfig, get_peft_model

    base = transformers.AutoModelForCausalLM.from_pretrained(save("llama"))
    handle = get_peft_model(base, LoraConfig(r=2, target_modules=["q_proj", "v_proj"], init_lora_weights=False))
    handle.save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter", handle.eval()


def test_an_adapters_folder_works_wherever_a_model_does(adapter, tiny, tmp_path):
    (folder, handle), ids = adapter, torch.arange(5, 15)[None]
    for model in (load_summarizer(folder).model, PredictorReward(folder).predictor.model):
        torch.testing.assert_close(model(ids).logits, handle(ids).logits, atol=1e-4, rtol=1e-4)
    assert weights_fingerprint(folder) != weights_fingerprint(tmp_path / "llama")
    models = {"model": folder, "predictor": folder, "judge": folder}
    assert selfsum.train("sample", **tiny | models | {"updates": 1, "weights": "4bit"}).finished


def test_an_adapter_without_a_fitting_base_is_refused(adapter, save, tmp_path):
    save("llama", hidden_size=32)
    with pytest.raises(SelfsumError, match="does not fit"):
        load_summarizer(adapter[0])
    shutil.rmtree(tmp_path / "llama")
    with pytest.raises(SelfsumError, match="It is the base of the adapter"):
        load_summarizer(adapter[0])


def test_a_summary_that_words_trimmed_still_counts_as_stopped_by_the_cap(bart):
    summarizer = load_summarizer(bart, words=4, min_new_tokens=8, max_new_tokens=8)
    trainer = Trainer(Policy(summarizer, RLSettings()), lambda _, texts: [1] * len(texts), RLSettings(guards=True))
    assert trainer.validate(DOCUMENTS)[0]["truncated"] == 1
    assert not any(episode.truncated for episode in trainer.policy.summarize(DOCUMENTS).episodes)  # for the guards


def test_bertscore_gives_roberta_a_leading_space(bart, tmp_path):
    sizes = dict(vocab_size=500, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    model, tokenizer = transformers.RobertaModel(transformers.RobertaConfig(**sizes)).eval(), load_tokenizer(bart)
    model.save_pretrained(tmp_path), tokenizer.save_pretrained(tmp_path)
    ours = BertScorer(MetricSettings(bertscore_model=str(tmp_path), bertscore_layer=1, bertscore_rescale=False))
    a, b = (model(torch.tensor([tokenizer.encode(f" {text}")]))[0][0].detach() for text in DOCUMENTS)
    cosines = torch.cosine_similarity(a[:, None], b, dim=-1)
    assert ours(DOCUMENTS[:1], [DOCUMENTS[1:]])[0, 0] == pytest.approx(float(cosines.amax(1)[1:-1].mean()), abs=1e-5)
