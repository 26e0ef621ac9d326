"""Presets are tables, and a setting changes no other without a word."""

import json
from dataclasses import asdict, fields

import pytest
import torch
from conftest import ROOT

import selfsum
from selfsum import SelfsumError
from selfsum.reproduction.chapter_folder import read_sizes
from selfsum.runs.folder import read_settings
from selfsum.runs.upgrade import upgrade
from selfsum.training import derived
from selfsum.training.configs import PARTS, TYPES, FinetuneConfig, TrainConfig
from selfsum.training.planning import plan_finetuning, plan_training


@pytest.fixture(autouse=True)
def _on_any_machine(monkeypatch, tmp_path):
    monkeypatch.setattr(derived, "cpu_has_bf16", lambda: False)
    monkeypatch.setenv("SELFSUM_RUNS_DIR", "runs")
    monkeypatch.chdir(tmp_path)


def recorded(stage):
    "What was given to release 7fbe17c, and what it resolved. A line holds what differs from the line before."
    values = {}
    for line in (ROOT / "tests/stored/release-7fbe17c/settings.jsonl").read_text(encoding="utf-8").splitlines():
        if (row := json.loads(line))["stage"] == stage:
            values = values | row["changes"]
            yield row["given"], values | {"folder_suffixes": ".txt .md .html .htm .pdf .docx"}  # it read no HTML


def resolved(**given):
    return plan_training(given)[0].flat()


# Deliberate changes since the release, each with its line in CHANGELOG.md.
COMPILING_IS_OFF = {"compile": False}
THE_RECIPE = {  # of quick and strong
    *("warm_start_documents", "warm_start_epochs", "warm_start_learning_rate", "summarizer_max_document_tokens"),
    *("long_documents", "shortlist", "gate_fine", "max_copied_words", "gamma", "learning_rate", "kl_target", "eos_ban"),
    *("updates", "batch_size", "micro_batch_size", "validate_every", "validation_documents"),
    *("test_documents", "truth_documents"),
}


def test_supervised_presets_give_the_recorded_values():
    cases = list(recorded("finetune"))
    assert len(cases) > 40
    for given, values in cases:
        assert (values | COMPILING_IS_OFF).items() <= asdict(plan_finetuning(given)[0]).items(), given


def test_the_presets_of_training_give_the_recorded_values():
    compared = 0
    for given, values in recorded("train"):
        lesson = given["preset"] == "quick" and bool({"letter-t", "pointer-generator"} & {*given.values()})
        ungated = given.get("reward", "predictor") != "predictor" or {"checker", "words"} <= given.keys()
        if given["preset"] in ("quick", "strong") and ungated and not lesson:  # the release silently changed recipe
            if given["preset"] == "strong":
                continue
            given, values = given | {"preset": "plain"}, values | {"preset": "plain"}
        elif given["dataset"] == "xsum.csv":
            given = given | {"words": 25}
        elif "judge" in given:
            given = given | {"truth_judge": None}
        if given["preset"].startswith("thesis") and "top_k" not in given:  # the release drew from all tokens
            assert values["top_k"] is None
            values = values | {"top_k": 50}
        if given["preset"] in ("quick", "strong") and not lesson:
            given = {"words": values["words"]} | given  # the corpora's own lengths have grown
            values = {name: value for name, value in values.items() if name in given or name not in THE_RECIPE}
        now, compared = resolved(**given), compared + 1
        assert {name: now[name] for name in values} == values, given
    assert compared > 250


@pytest.mark.parametrize(
    ("preset", "dataset", "sizes"),
    [("quick", "xsum", [6, 3, 50, 50]), ("quick", "sample", [3, 3, 50, 8]), ("strong", "xsum", [8, 1, 200, 200])],
)
def test_the_recipes_have_their_sizes(preset, dataset, sizes):
    now = resolved(preset=preset, dataset=dataset)
    assert [now[name] for name in ("batch_size", "micro_batch_size", "test_documents", "truth_documents")] == sizes


WHOLE = {"gamma", "end_term"}
LENGTH = {"words", "min_new_tokens", "max_new_tokens", "target_words", "guard_fine", "eos_ban"}


@pytest.mark.parametrize("preset", ["quick", "strong"])
@pytest.mark.parametrize(
    ("given", "following"),
    [
        ({"reward": "predictor + 0.03*support"}, set()),
        ({"reward": "mine.py:f"}, WHOLE | {"guards", "choosing_documents"}),
        ({"reward": "predictor + score"}, WHOLE),
        ({"judge": None}, set()),
        ({"checker": None}, set()),
        ({"teacher": "a.jsonl"}, {"warm_start_documents", "warm_start_epochs"}),
        ({"words": 80}, LENGTH),
        ({"samples": 1}, {"algorithm"}),
    ],
)
def test_a_setting_changes_only_what_follows_from_it(preset, given, following):
    usual, now = resolved(dataset="a.csv", preset=preset), resolved(dataset="a.csv", preset=preset, **given)
    assert {name for name in now if now[name] != usual[name]} == following | given.keys()


def test_every_change_is_told_with_its_reason():
    for given, _ in recorded("train"):
        config, _, notes = plan_training(given)
        usual, now = resolved(dataset=given["dataset"], preset=given["preset"]), config.flat()
        changed = {name for name in now.keys() - given.keys() if now[name] != usual[name]}
        if given.get("words", True) is None or "letter-t" in given.values() or "pointer-generator" in given.values():
            changed -= LENGTH  # with no length in words, nothing is derived from one
        assert [name for name in changed if f" {name} " not in " ".join(notes)] == [], given
    notes = plan_training({"dataset": "a.csv", "max_document_tokens": 256})[2]
    assert "Since max_document_tokens is given for all models: summarizer_max_document_tokens 512 → none." in notes


def test_a_name_for_all_models_says_that_it_replaces_a_files_value(tmp_path):
    (tmp_path / "settings.json").write_text('{"dataset": "a.csv", "summarizer_max_document_tokens": 500}')
    config, _, notes = plan_training({"config": "settings.json", "max_document_tokens": 256})
    assert config.summarizer.writing["max_document_tokens"] == 256
    assert "Since max_document_tokens is given for all models: summarizer_max_document_tokens 500 → none." in notes


def test_a_capable_processor_gets_bf16_for_the_usual_models(monkeypatch):
    monkeypatch.setattr(derived, "cpu_has_bf16", lambda: True)
    cases = [{}, {"preset": "strong"}, {"preset": "plain"}, {"model": "other"}, {"reward": "letter-t"}]
    assert [resolved(dataset="a.csv", **given)["precision"] for given in cases] == ["bf16"] * 2 + ["auto"] * 3


def test_the_cost_of_the_thesis_is_told_before_any_work(monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr("selfsum.training.train.load_corpus", lambda *_, **__: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        selfsum.train("xsum", device="cpu")
    said = capsys.readouterr().err
    assert said.count("15,000 updates of 64 documents") == 2 and "800 updates of 16" in said and "days" in said


def test_the_parts_and_the_flat_names_are_one_another():
    config = plan_training({"dataset": "a.csv", "seed": "7", "device": "cpu", "max_document_tokens": 99})[0]
    assert TrainConfig.__bases__ == (object,) and TrainConfig.of(config.flat()) == config
    assert config.flat().keys() == TYPES.keys() >= next(recorded("train"))[1].keys()
    assert config.rl.seed == config.reward.seed == 7 and config.gate.device == config.summarizer.device == "cpu"
    for name in TYPES:  # a name that reaches several parts is declared once
        assert len({id(each) for part in PARTS for each in fields(part) if each.name == name}) == 1, name


def test_an_upgraded_run_has_every_setting_and_keeps_its_own():
    paths = [path for path in ROOT.glob("tests/stored/**/config.json") if "data_fingerprint" in path.read_text()]
    assert len(paths) > 10
    for path in paths:
        stored = json.loads(path.read_bytes())
        names = TYPES.keys() if stored["stage"] == "rl" else set(FinetuneConfig.names())
        assert read_settings(path).keys() == names, "A new setting needs an entry in runs/upgrade."
        assert stored.items() <= upgrade(stored).items() and upgrade(upgrade(stored)) == upgrade(stored)


@pytest.mark.parametrize("reward", ["mine.py:f", "predictor + 2*mine.py:f", "mine:f"])
def test_a_file_of_settings_runs_no_code(tmp_path, monkeypatch, reward):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "mine.py").write_text("open('ran', 'w').close()")
    (tmp_path / "settings.json").write_text(json.dumps({"dataset": "sample", "reward": reward}))
    with pytest.raises(SelfsumError, match=r"settings\.json names Python code.*add --reward"):
        selfsum.train(config="settings.json")
    (tmp_path / "sizes.json").write_text(json.dumps({"rl": {"reward": reward}}))
    with pytest.raises(SelfsumError, match="names another file"):
        read_sizes(tmp_path / "sizes.json")
    assert not (tmp_path / "ran").exists()


def test_a_file_of_settings_may_lie_in_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "settings.json").write_text('{"dataset": "sample", "updates": 7}')
    assert resolved(config="~/settings.json")["updates"] == 7
