"""Runs that a release began and Ctrl-C stopped go on by the same command, as they would have under that release.

Each release made its own, from tiny models and the openings of the sample's documents.
"""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from conftest import ROOT

import selfsum
from selfsum.cli.main import main
from selfsum.data.files import read_rows
from selfsum.models.devices import default_device
from selfsum.reward.fingerprint import fingerprint
from selfsum.runs.folder import Run
from selfsum.training import presets
from selfsum.training.planning import plan_finetuning, plan_training

pytestmark = pytest.mark.skipif(
    default_device().type != "cpu" or not torch.backends.mkl.is_available(),
    reason="the stored samples were drawn on an x86 CPU, and other devices draw other random numbers",
)

STORED = [
    pytest.param((path.parent, name, about), id=f"{path.parent.name}-{name}")
    for path in sorted(ROOT.glob("tests/stored/release-*/runs.json"))
    for name, about in json.loads(path.read_bytes()).items()
]
# Release dac90bf logged a span's value once and trained on it at each of its tokens. Only the training must stay.
MISLOGGED = {("release-dac90bf", name): {"reward", "raw_reward"} for name in ("own-spans", "quick", "thesis-mix")}


@pytest.fixture(params=STORED)
def stopped(request, tmp_path, monkeypatch):
    "A stored run's command, folder and continuation, with a copy of the release's folder as the working one."
    release, name, about = request.param
    monkeypatch.chdir(shutil.copytree(release, tmp_path / "copy"))
    monkeypatch.delenv("SELFSUM_RUNS_DIR")
    left_out = MISLOGGED.get((release.name, name), set())
    return about | {"continuation": [{key: row[key] for key in row.keys() - left_out} for row in about["continuation"]]}


def check_that_it_goes_on(stopped, capsys):
    run = Run(stopped["folder"])
    before, began = run.lines("metrics"), run.config
    status, said = main(shlex.split(stopped["command"])), capsys.readouterr().err
    assert status == 0 and f"Resuming after update {stopped['stopped']} of {began['updates']}" in said, said
    after = run.lines("metrics")
    assert after[: len(before)] == before and run.finished
    for row, expected in zip(after[len(before) :], stopped["continuation"], strict=True):
        assert {key: row.get(key) for key in expected} == pytest.approx(expected, abs=1e-4)
    assert main(shlex.split(stopped["command"])) == 0 and run.lines("metrics") == after  # and it opens once more


def test_the_same_command_goes_on_as_the_release_would_have(stopped, capsys):
    check_that_it_goes_on(stopped, capsys)


def test_a_run_keeps_its_values_when_its_preset_has_changed(stopped, capsys, monkeypatch):
    changes = {"learning_rate": 0.0123, "batch_size": 3, "updates": 70, "max_grad_norm": 0.01, "validate_every": 3}
    for table in (presets.RL["quick",], presets.RL["thesis",], presets.SUPERVISED["plain",]):
        for name, value in changes.items():
            monkeypatch.setitem(table, name, value)
    monkeypatch.setitem(presets.RL["quick",], "guards", False)
    monkeypatch.setitem(presets.RL["quick",], "kl_target", 0.001)
    monkeypatch.setitem(presets.RL["thesis",], "train_eos", True)

    began = Run(stopped["folder"]).config
    fresh = {"dataset": began["dataset"], "preset": began["preset"], "out": "new"}
    new = plan_finetuning(fresh | {"role": began["role"]})[0] if "role" in began else plan_training(fresh)[0].rl
    assert new.learning_rate == 0.0123 != began["learning_rate"]  # a new run does get the changes
    check_that_it_goes_on(stopped, capsys)


def enter(release, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored" / release, tmp_path / "copy"))
    monkeypatch.delenv("SELFSUM_RUNS_DIR")


@pytest.fixture
def results(tmp_path, monkeypatch):
    "What release 7fbe17c wrote, with a copy of its folder as the working one."
    enter("release-7fbe17c", tmp_path, monkeypatch)
    return json.loads(Path("results.json").read_bytes())


def test_a_finished_run_and_an_export_write_what_they_wrote(results, capsys):
    documents, run = [row["document"] for row in read_rows("news.jsonl")[:4]], Run("runs/finished")
    assert {model: selfsum.summarize(documents, model) for model in results["summaries"]} == results["summaries"]
    assert selfsum.summarize(documents, run, verify=True, checker="checker", predictor="start") == results["verified"]
    logged = run.lines("metrics")
    assert main(shlex.split(results["finished"]["command"])) == 0 and "done already" in capsys.readouterr().err
    assert main([*shlex.split(results["finished"]["command"]), "--updates", "5"]) == 0
    assert run.done == 5 and run.lines("metrics")[: len(logged)] == logged


def test_a_run_that_stopped_in_its_warm_start_ends_as_it_would_have(results):
    (stored,) = Path("runs/drafting/drafts").iterdir()
    assert main(shlex.split(results["drafting"]["command"])) == 0
    for row, expected in zip(Run("runs/drafting").lines("metrics"), results["drafting"]["metrics"], strict=True):
        assert {key: row[key] for key in expected} == pytest.approx(expected, abs=1e-4)
    assert len(list(stored.parent.iterdir())) == 2  # the stored drafts were used, and the second batch was added


@pytest.mark.parametrize("release", ["release-dac90bf", "release-7fbe17c"])
def test_a_stored_run_refuses_an_edited_reward_and_runs_none_unasked(release, tmp_path, monkeypatch, capsys):
    enter(release, tmp_path, monkeypatch)
    about = json.loads(Path("runs.json").read_bytes())["own-reward"]
    Path("own.py").write_text("open('ran', 'w').close()\n" + Path("own.py").read_text().replace("/ 10", "/ 20"))
    for opening in (["--config", f"{about['folder']}/config.json"], ["--dataset", "news.jsonl"]):
        assert main(["train", *opening, "--out", about["folder"]]) == 1 and not Path("ran").exists()
    assert "add --reward 'own.py:brief'" in capsys.readouterr().err
    assert main(shlex.split(about["command"])) == 1 and "the reward's code" in capsys.readouterr().err


def test_a_reward_object_has_the_fingerprint_that_its_stored_runs_hold(results):
    reward = selfsum.PredictorReward("start", ["A ferry ran aground.", "The ferry is late."], idf_power=1.0)
    assert fingerprint(reward) == json.loads(Path("reward-fingerprint.json").read_bytes())
