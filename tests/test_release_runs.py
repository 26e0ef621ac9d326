"""Runs that a release began and Ctrl-C stopped go on by the same command, as they would have under that release.

scripts/store_release.py made them, from a tiny random T5 and the openings of the sample's documents.
"""

import json
import shlex
import shutil

import pytest
import torch
from conftest import ROOT

from selfsum.cli.main import main
from selfsum.models.loading import default_device
from selfsum.runs.folder import Run
from selfsum.training import presets
from selfsum.training.configs import plan_finetuning, plan_training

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
    for table in (presets._QUICK_RL, presets._QUICK_TRUE, presets._QUICK_SFT, presets._TABLE_6_1["thesis", "xsum"]):
        for name, value in changes.items():
            monkeypatch.setitem(table, name, value)
    monkeypatch.setitem(presets._QUICK_RL, "guards", False)
    monkeypatch.setitem(presets._QUICK_RL, "kl_target", 0.001)
    monkeypatch.setitem(presets._THESIS_RL, "train_eos", True)

    began = Run(stopped["folder"]).config
    fresh = {"dataset": began["dataset"], "preset": began["preset"], "out": "new"}
    new, *_ = plan_finetuning(fresh | {"role": began["role"]}) if "role" in began else plan_training(fresh)
    assert new.learning_rate == 0.0123 != began["learning_rate"]  # a new run does get the changes
    check_that_it_goes_on(stopped, capsys)
