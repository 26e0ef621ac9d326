"""Every supported family gives here what it gives under `transformers`, and can be trained, saved and reloaded."""

import families
import pytest
import torch
import torch.nn.functional as F
import transformers
from conftest import ROOT
from families import FAMILIES, auto_class, card_writes

from selfsum import PredictorReward, SelfsumError
from selfsum.models.kinds import load_summarizer
from selfsum.models.predictor import Pair
from selfsum.rl.loop import RLSettings, Trainer
from selfsum.rl.policy import Policy

DOCUMENTS = ["Bus late.", "The council closed the old bridge on Monday."]
PROMPT, NEW = "Sum up: ", 6


class Plain:
    "A checkpoint as its own documentation uses it, one text at a time."

    def __init__(self, key, folder):
        self.model, self.tokenizer = (
            auto_class(key).from_pretrained(folder),
            transformers.AutoTokenizer.from_pretrained(folder),
        )
        self.seq2seq = self.model.config.is_encoder_decoder

    def ids(self, document):
        if not self.tokenizer.chat_template:
            return self.tokenizer.encode(PROMPT + document + ("" if self.seq2seq else "\n\nTL;DR:"))
        turn = {"role": "user", "content": PROMPT + document}
        return self.tokenizer.apply_chat_template([turn], add_generation_prompt=True, enable_thinking=False)[
            "input_ids"
        ]

    def inputs(self, ids):
        inputs = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids)).long()}
        first = {"global_attention_mask": F.one_hot(torch.tensor([0]), len(ids))}
        return inputs | (first if self.model.config.model_type == "led" else {})

    def generate(self, document, **options):
        ids = self.ids(document)
        return self.model.generate(**self.inputs(ids), **options)[0, 0 if self.seq2seq else len(ids) :].tolist()

    def logits(self, source, prefix, written):
        "Those that predict each `written` token."
        if self.seq2seq:
            output = self.model(**self.inputs(source), decoder_input_ids=torch.tensor([prefix + written]))
        else:
            output = self.model(**self.inputs(source + prefix + written))
        return output.logits[0, -len(written) - 1 : -1].detach()


def check_writing(plain, summarizer):
    forced = len(summarizer.prefix) - 1
    for document, ours in zip(DOCUMENTS, summarizer.generate(DOCUMENTS), strict=True):
        assert summarizer.read(document).ids + ([] if plain.seq2seq else summarizer.prefix) == plain.ids(document)
        theirs = plain.generate(document, max_new_tokens=NEW + forced)
        assert (summarizer.prefix if plain.seq2seq else []) + ours == theirs


def check_log_probabilities(plain, policy, monkeypatch):
    "Both those that are sampled from, with a cache, and those that are trained on."
    seen, multinomial, summarizer = [], torch.multinomial, policy.summarizer
    with monkeypatch.context() as patch:
        patch.setattr(torch, "multinomial", lambda p, n: seen.append(p) or multinomial(p, n))
        rollout = policy.sample(DOCUMENTS)
    expected = []
    for episode in rollout.episodes:
        logits = plain.logits(summarizer.read(episode.document).ids, summarizer.prefix, episode.actions)
        logits[:, plain.tokenizer.all_special_ids] = -torch.inf
        expected.append(logits.log_softmax(-1))
    torch.testing.assert_close(torch.stack(seen, dim=1), torch.stack(expected).exp(), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(policy.taken(rollout)[0], rollout.taken(torch.cat(expected)), atol=1e-3, rtol=0)


def check_predicting(plain, folder, family):
    reward = PredictorReward(folder, estimator="exact", max_document_tokens=12)
    predictor = reward.predictor
    pairs = [Pair(predictor.source(a).ids, predictor.target(b).body) for a, b in (DOCUMENTS, DOCUMENTS[::-1])]
    for pair, ours in zip(pairs, predictor.losses(pairs), strict=True):
        logits = plain.logits(pair.source, predictor.prefix, pair.target)
        theirs = F.cross_entropy(logits, torch.tensor(pair.target), reduction="none")
        torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)
    if not family.gradient:
        with pytest.raises(SelfsumError, match="Set estimator to exact"):
            reward.using(estimator="gradient")
        return reward
    pair = pairs[1]  # the slopes are those of the model's own loss, beyond any window too
    bias = torch.zeros(1, len(pair.source), requires_grad=True)
    states = predictor._states([pair], bias)
    torch.testing.assert_close(states, predictor._states([pair]), atol=1e-3, rtol=1e-3)
    (slopes,) = torch.autograd.grad(predictor._output.losses(states, pair.target).sum(), bias)
    (ours,) = predictor.bias_gradients([pair], list(bias.detach()), [torch.ones(len(pair.target))])
    torch.testing.assert_close(ours, slopes[0], atol=1e-3, rtol=1e-3)
    assert ours.abs().max() > 1e-3
    return reward.using(estimator="gradient")


@pytest.mark.parametrize("key", FAMILIES)
def test_a_family_conforms(key, bart, t5, gpt2, tmp_path, monkeypatch, capsys):
    folder = families.save(key, tmp_path / "start", {"bart": bart, "t5": t5, "gpt2": gpt2})
    plain, summarizer = (
        Plain(key, folder),
        load_summarizer(folder, prompt=PROMPT, max_new_tokens=NEW, max_document_tokens=30),
    )
    check_writing(plain, summarizer)
    settings = RLSettings(batch_size=2, samples=2, eos_ban=NEW, learning_rate=0.01, gradient_checkpointing=True)
    policy = Policy(summarizer, settings)
    torch.manual_seed(0)
    check_log_probabilities(plain, policy, monkeypatch)

    trainer = Trainer(policy, check_predicting(plain, folder, FAMILIES[key]), settings)
    logged = trainer.step(DOCUMENTS)
    assert logged["grad_norm"] > 0 and not logged["skipped"] and logged["kl"] < 1e-5
    policy.save(tmp_path / "model", "")
    check_log_probabilities(Plain(key, tmp_path / "model"), policy, monkeypatch)
    assert trainer.step(DOCUMENTS)["kl"] > 1e-5  # it has moved, and saving has not disturbed it

    reloaded, long = load_summarizer(tmp_path / "model"), " ".join(DOCUMENTS * 5)
    assert reloaded.cuts(long) and reloaded.settings == summarizer.settings
    assert [card_writes(tmp_path / "model", text, capsys) for text in (DOCUMENTS[1], long)] == reloaded(
        [DOCUMENTS[1], long]
    )


def test_the_guide_lists_these_families():
    assert families.table() in (ROOT / "nbs" / "guides" / "models.qmd").read_text(encoding="utf-8")
