"""What a reward says of itself, and what training makes of it."""

import shutil

import pytest
import torch
import warm
from conftest import ROOT
from test_train import same_weights

import selfsum
from selfsum import PredictorReward
from selfsum.models.kinds import load_summarizer
from selfsum.reward.about import About
from selfsum.reward.credit import Credit
from selfsum.reward.guards import Guarded, GuardSettings
from selfsum.reward.mix import Mix
from selfsum.reward.registry import build_reward
from selfsum.reward.spans import align, earn
from selfsum.reward.support import Support
from selfsum.rl.loop import RLSettings, Trainer
from selfsum.rl.policy import Episode, Policy
from selfsum.training.planning import plan_training

DOCUMENT, SUMMARY = "The council closed the old bridge on Monday.", "Unbelievably long words"


def whole(documents, summaries):
    return [[(0, 4, 1.0)] for _ in summaries]


def divided(documents, summaries):
    return whole(documents, summaries)


divided.about = About("divided", dense=True, shared=True)


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        (whole, [1, 1, 1, 1]),
        (divided, [0.25] * 4),
        (Mix([whole, divided], [1, 2]), [1.5] * 4),
        (Credit(whole), [0, 0, 0, 4]),
        (Guarded(whole, GuardSettings()), [1, 1, 1, 2]),
    ],
    ids=["plain", "shared", "mixed", "summed", "guarded"],
)
def test_the_logged_reward_is_the_one_trained_on(bart, reward, expected):
    episode = Episode(DOCUMENT, "abcd", [10, 11, 12, 13], [(i, i + 1) for i in range(4)], False)
    settings = RLSettings()
    (earned,), (logged,) = Trainer(Policy(load_summarizer(bart), settings), reward, settings).score([episode])
    assert align(earned, episode.spans) == expected and logged["reward"] == sum(expected)


def test_a_word_earns_the_same_however_the_policy_cuts_it(t5):
    letters = [(i, i + 1) for i in range(len(SUMMARY))]
    for reward in (PredictorReward(t5), Support(support_model=t5, entailment_model=None)):
        (earned,) = earn(reward, [DOCUMENT], [SUMMARY])
        assert earned.total != 0
        for tokens in (letters, [(0, len(SUMMARY))]):
            assert sum(align(earned, tokens)) == pytest.approx(earned.total)


def test_a_predictor_reward_as_an_object_is_the_named_one(tiny, tmp_path):
    own = {"attention_bias": -1.0, "max_document_tokens": tiny["max_document_tokens"]}
    rest = {name: value for name, value in tiny.items() if name != "predictor"} | {"test_documents": 0}
    given = selfsum.train("sample", reward=PredictorReward(tiny["predictor"], **own), **rest)
    named = selfsum.train("sample", out=tmp_path / "named", predictor=tiny["predictor"], **rest | own)
    assert given.folder.name == "rl" and same_weights(given.model, named.model)
    assert [given.config[name] for name in ("reward", "gamma", "guards", "attention_bias")] == [
        "predictor",
        0.6,
        True,
        -1,
    ]


def test_a_function_that_says_it_is_dense_is_trained_as_such():
    dense, plain = (
        plan_training({"dataset": "sample", "preset": "plain", "reward": own})[0].rl for own in (divided, whole)
    )
    assert (dense.algorithm, dense.gamma, dense.guards) == ("reinforce", 0.6, True)
    assert (plain.algorithm, plain.gamma, plain.guards) == ("leave-one-out", 1, False)


@pytest.mark.parametrize(
    ("settings", "trained"),
    [({}, False), ({"reward": "rouge"}, True), ({"reward": "predictor + score"}, True), ({"credit": "summed"}, True)],
)
def test_a_reward_for_the_whole_summary_trains_the_ending(settings, trained):
    assert plan_training({"dataset": "xsum", "preset": "thesis", **settings})[0].rl.train_eos == trained


def test_each_role_has_its_own_limit_and_precision(tiny, capsys):
    own = {"summarizer_max_document_tokens": 50, "predictor_max_document_tokens": 20, "predictor_precision": "bf16"}
    settings = tiny | own | {"support_model": tiny["predictor"], "entailment_model": None, "test_documents": 0}
    run = selfsum.train("sample", **settings | {"long_documents": "windows"})
    assert load_summarizer(run.model).settings.max_document_tokens == 50
    assert "pays for text after" not in capsys.readouterr().err  # windows are the default's own choice
    selfsum.train("sample", out=run.folder.parent / "wide", **settings | {"predictor_max_document_tokens": 60})
    assert "pays for text after the summarizer's 50 tokens" in capsys.readouterr().err
    config, *_ = plan_training({"dataset": "sample", "reward": "predictor + support", **settings})
    predictor, support = build_reward(config.reward, {}).rewards
    assert (predictor.settings.max_document_tokens, predictor.settings.bf16) == (20, True)
    assert (support.summarizer.settings.max_document_tokens, support.summarizer.settings.precision) == (32, "auto")
    again, *_ = plan_training({"config": run.folder / "config.json", "out": "new", "max_document_tokens": 9})
    assert again.summarizer.summarizer_max_document_tokens is again.reward.predictor_max_document_tokens is None


NEW_REWARD = """
from dataclasses import dataclass
from selfsum.reward.about import About, Kind
from selfsum.settings import Settings

@dataclass(frozen=True, kw_only=True)
class Own(Settings):
    pay: float = 1.0

_KINDS = [Kind(About("flat", dense=True), lambda own, _: lambda d, s: [own.pay] * len(s), Own)]
"""
USE = """
from selfsum.training.planning import plan_training
from selfsum.reward.registry import build_reward
config, run, _ = plan_training({"dataset": "sample", "preset": "plain", "reward": "flat", "pay": "3"})
print(config.rl.algorithm, run.folder.name, build_reward(config.reward, {})([""], [""]))
"""


def test_a_new_reward_is_one_module_and_one_line(tmp_path):
    package = shutil.copytree(ROOT / "selfsum", tmp_path / "selfsum")
    (package / "reward" / "flat.py").write_text(NEW_REWARD)
    listing = package / "reward" / "registry.py"
    listing.write_text(listing.read_text(encoding="utf-8").replace("_NOTEBOOKS = (", '_NOTEBOOKS = ("flat", '), "utf-8")
    done = warm.run("-c", USE, cwd=tmp_path)
    assert done.stdout == "reinforce flat [3.0]\n", done.stderr


def test_guards_that_a_program_asked_of_the_trainer_still_apply(bart):
    settings = RLSettings(guards=True, eos_ban=6)
    trainer = Trainer(Policy(load_summarizer(bart, max_new_tokens=6), settings), lambda d, s: [1.0] * len(s), settings)
    torch.manual_seed(0)
    logged = trainer.step([DOCUMENT] * 16)
    assert (logged["raw_reward"], logged["reward"]) == pytest.approx((1, 0.98))  # all were cut at the cap
    assert pytest.approx(logged["words"]) == trainer.state()["target_words"]
