"""A run folder and a ratings database of format 1, as version 0.1.0 wrote them. Every later version must open them.

The run is two updates of a tiny random T5 on `news.jsonl`. The ratings are a test's clicks, not anyone's opinion.
`format-2` holds a study of sentences, whose supports are made up too.
"""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import selfsum
from selfsum.errors import SelfsumError
from selfsum.human.building import open_study
from selfsum.human.store import Store
from selfsum.report.page import Report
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


def test_a_study_of_format_1_is_read_unchanged_and_upgraded_by_its_next_answer():
    stored, before = Path("study.db").read_bytes(), Store("study.db").ratings()
    store = open_study("study.db", encoding="utf-8-sig")  # a setting that format 1 lacks
    assert sorted(store.history().value) == [1, 4] and Path("study.db").read_bytes() == stored
    store.save("test", next(question for question, value in store.answers("test").items() if value == 1), 3)
    again = Store("study.db")
    assert again.study == store.study and list(again.history().value)[-1] == 3 and len(again.history()) == 3
    assert set(before.time) < set(again.history().time) and sorted(again.ratings().value) == [3, 4]


def test_an_upgrade_keeps_every_row_and_one_that_fails_leaves_format_1():
    def held():
        with closing(sqlite3.connect("study.db")) as database:
            queries = ["PRAGMA user_version", "SELECT * FROM study", "SELECT * FROM ratings WHERE rater = 'test'"]
            return [database.execute(query).fetchall() for query in queries]

    store, (_, *before) = Store("study.db"), held()
    question = next(iter(store.answers("test")))
    with pytest.raises(SelfsumError):
        store.save("other", question, 2, visit=object())  # SQLite refuses this after the upgrade has begun
    assert held() == [[(1,)], *before]
    store.save("other", question, 2)
    assert held() == [[(2,)], *before]
    assert store.history()[["rater", "value"]].values.tolist()[2:] == [["other", 2]]


def test_a_study_of_format_2_opens_whole():
    store = Store(shutil.copy(Path(__file__).parent / "stored" / "format-2" / "study.db", "second.db"))
    assert store.ratings()[["rater", "sentence", "text", "value", "support", "passed"]].values.tolist() == [
        ["test", 1, "The ferry is late.", 1, 0.75, True],
        ["test", 2, "It sank.", 0, 0.25, False],
    ]
    assert store.history()[["value", "visit"]].values.tolist() == [[1, "a"], [1, "a"], [0, "a"]]
