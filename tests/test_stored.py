"""A run folder and a ratings database of format 1, as version 0.1.0 wrote them. Every later version must open them.

The run is two updates of a tiny random T5 on `news.jsonl`. The ratings are a test's clicks, not anyone's opinion.
"""

import shutil
from pathlib import Path

import pytest

import selfsum
from selfsum.human.store import Store
from selfsum.pipeline.report import Report
from selfsum.runs.folder import Run


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parent / "stored" / "format-1", tmp_path / "copy"))


def test_the_run_opens_and_summarizes_as_it_did():
    report = Report("run")
    assert (
        report.run.config["format_version"] == 1
        and len(report.run.lines("samples")) == 2
        and "Reward" in report.table()
    )
    assert (
        selfsum.summarize(report.comparison["documents"], "run") == report.comparison["systems"]["after"]["summaries"]
    )


def test_the_run_goes_on(capsys):
    before = Run("run").lines("metrics")
    after = selfsum.train(config="run/config.json", out="run", updates=3).lines("metrics")
    assert (
        "Resuming after update 2" in capsys.readouterr().err
        and after[: len(before)] == before
        and after[-1]["update"] == 3
    )


def test_the_ratings_open_whole():
    store = Store("study.db")
    assert list(store.study.systems) == ["run", "reference"] and len(store.study.items) == 1
    assert sorted(store.ratings()[["rater", "system", "value"]].values.tolist()) == [
        ["test", "reference", 4],
        ["test", "run", 1],
    ]
