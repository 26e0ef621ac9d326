"""`selfsum.trl_reward`, by itself and under real TRL."""

from types import MethodType, SimpleNamespace

import datasets
import pytest
import torch
import transformers
from conftest import ROOT

import selfsum
from selfsum import PredictorReward, SelfsumError
from selfsum.data.output import write_rows
from selfsum.models.kinds import load_summarizer
from selfsum.reward.gate import Gated
from selfsum.reward.registry import build_reward
from selfsum.reward.wrapper import Batch
from selfsum.rl.loop import Trainer
from selfsum.rl.policy import Episode, Policy
from selfsum.training.planning import plan_training

trl = pytest.importorskip("trl")

DOCUMENTS = ["The bus to Orm was late again.", "The council closed the old bridge on Monday."]
SUMMARIES = ["A late late bus.", "The bridge is shut. It rained."]


@pytest.fixture
def models(t5, random_checker):
    return {"predictor": t5, "checker": random_checker, "words": 5, "max_document_tokens": 32}


def turn(role, content):
    return [{"role": role, "content": content}]


def test_it_pays_what_train_pays_for_plain_and_chat_completions(models, bart):
    config = plan_training({"dataset": "sample", "model": bart, **models})[0]
    trainer = Trainer(
        Policy(load_summarizer(bart), config.rl), Gated(build_reward(config.reward, {}), config.gate), config.rl
    )
    episodes = [Episode(*pair, [], [], cut) for *pair, cut in zip(DOCUMENTS, SUMMARIES, (False, True), strict=True)]
    expected = pytest.approx([row["reward"] for row in trainer.score(episodes)[1]])
    reward, ids = selfsum.trl_reward(**models), [[5] * 511 + [2], [5] * 3]  # long but ended, and short but cut
    log = MethodType(lambda *_: None, SimpleNamespace(eos_token_ids=[7, 2]))
    chat = [turn("assistant", SUMMARIES[0]), turn("assistant", [{"type": "text", "text": SUMMARIES[1]}])]
    for completions in ([f" {summary}" for summary in SUMMARIES], chat):
        assert reward(["", ""], completions, ids, log, document=DOCUMENTS) == expected
    uncut = reward(completions=SUMMARIES, document=DOCUMENTS)
    assert reward((), SUMMARIES, ids, document=DOCUMENTS) == uncut != expected
    prompts = [turn("system", "Be brief.") + turn("user", document) for document in DOCUMENTS]
    by_length = selfsum.trl_reward(document_column="prompt", max_new_tokens=64, **models)
    assert by_length(prompts, SUMMARIES, ids, log) == by_length(prompts, SUMMARIES, ids[::-1]) == expected
    empty = reward(completions=["", turn("assistant", None)], document=DOCUMENTS)
    assert empty == pytest.approx([-config.rl.guard_fine - config.gate.gate_fine] * 2)


def test_without_gate_and_guards_it_is_the_predictors_reward(t5):
    bare = selfsum.trl_reward(predictor=t5, checker=None, guards=False)
    expected = [own.total for own in PredictorReward(t5)(DOCUMENTS, SUMMARIES)]
    assert bare(completions=SUMMARIES, document=DOCUMENTS) == pytest.approx(expected)


def test_mistakes_are_named(models):
    for settings, cause in (({"learning_rate": 1}, "learning_rate"), ({"reward": "rouge"}, "reads no references")):
        with pytest.raises(SelfsumError, match=cause):
            selfsum.trl_reward(**models | settings)
    with pytest.raises(SelfsumError, match=r"column 'document'.*document_column"):
        selfsum.trl_reward(**models)(prompts=DOCUMENTS, completions=SUMMARIES, text=DOCUMENTS)


@pytest.fixture
def cuts(monkeypatch):
    "Whether the reward took each completion for a cut one."
    found = []
    monkeypatch.setattr(
        "selfsum.training.trl.Batch",
        lambda *texts, truncated: found.extend(truncated) or Batch(*texts, truncated=truncated),
    )
    return found


def test_rloo_trains_on_plain_completions(models, gpt2, tmp_path, cuts):
    data = datasets.Dataset.from_dict({"prompt": [f"{own} TL;DR:" for own in DOCUMENTS], "text": DOCUMENTS})
    sizes = dict(
        max_steps=1, per_device_train_batch_size=4, num_generations=2, max_completion_length=8, logging_steps=1
    )
    config = trl.RLOOConfig(tmp_path, use_cpu=True, bf16=False, report_to="none", save_strategy="no", **sizes)
    trainer = trl.RLOOTrainer(gpt2, selfsum.trl_reward(document_column="text", **models), config, data)
    trainer.train()
    logged = trainer.state.log_history[0]
    assert sum(cuts) / len(cuts) == logged["completions/clipped_ratio"] > 0
    assert logged["grad_norm"] > 0 and logged["rewards/selfsum/std"] > 0 and 0 <= logged["selfsum/supported"] <= 1


def test_the_guides_script_trains_a_chat_model_by_grpo(models, chat_model, tmp_path, monkeypatch, cuts):
    guide = (ROOT / "nbs" / "guides" / "models.qmd").read_text(encoding="utf-8")
    script = guide.split("## Training with TRL")[1].split("```python")[1].split("```")[0]
    for theirs, ours in (("HuggingFaceTB/SmolLM2-360M-Instruct", chat_model), ("max_steps=200", "max_steps=1")):
        assert theirs in script
        script = script.replace(theirs, ours)
    script = script.replace("GRPOConfig(", "GRPOConfig(use_cpu=True, bf16=False, output_dir=")
    real, found = selfsum.trl_reward, {}
    monkeypatch.setattr(selfsum, "trl_reward", lambda **settings: real(**settings | models))
    monkeypatch.chdir(tmp_path)
    write_rows([{"document": document} for document in DOCUMENTS], tmp_path / "articles.jsonl")
    exec(script, found)
    assert sum(cuts) / len(cuts) == found["trainer"].state.log_history[0]["completions/clipped_ratio"] > 0
    start = transformers.AutoModelForCausalLM.from_pretrained(chat_model, dtype=torch.float32)
    trained = load_summarizer("runs/trl", precision="float32").model
    assert not torch.equal(*(own.model.layers[0].mlp.up_proj.weight for own in (start, trained)))
