"""Building a study and reporting on it with `selfsum app rate`. The ratings are test input, not anyone's."""

import json
from unittest.mock import Mock

import pytest
from typer.testing import CliRunner

import selfsum.cli.apps
from selfsum.data.corpus import head, load_corpus
from selfsum.data.files import read_rows
from selfsum.errors import SelfsumError
from selfsum.human.store import Store
from selfsum.models.loading import DEFAULT_MODEL
from selfsum.models.summarizer import Summarizer


@pytest.fixture(autouse=True)
def launch(monkeypatch, tmp_path):
    "Stands in for the server, in a folder with two files that hold the same documents in different orders."
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(selfsum.cli.apps, "launch", launch := Mock())
    first = [{"document": f"Text {n}.", "summary": f"a{n}", "references": [f"r{n}", "other"]} for n in range(3)]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, [{"document": " ", "summary": ""}, *first, first[0]])))
    (tmp_path / "b.csv").write_text("document,summary\nText  2.,b2\nText 1.,\nText 0.,b0\n")
    return launch


def rate(*flags):
    result = CliRunner().invoke(selfsum.cli.apps.apps, ["rate", "study.db", *map(str, flags)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result


FILES = ["--system", "a=a.jsonl", "--system", "b=b.csv"]


def test_files_are_matched_by_document(launch, tmp_path):
    rate(*FILES, "--system", "reference")
    assert [item.summaries for item in Store("study.db").study.items] == [
        {"a": f"a{n}", "b": b, "reference": f"r{n}"} for n, b in enumerate(["b0", "", "b2"])
    ]
    launch.assert_called_once_with("selfsum.apps.rate", str(tmp_path / "study.db"), host="127.0.0.1", port=8501)


def test_a_study_resumes_without_its_sources_and_refuses_other_settings(launch, tmp_path):
    rate(*FILES, "--pairwise", "--documents", 2, "--set", "num_beams=2", "--set", "max_new_tokens=9")
    (tmp_path / "a.jsonl").unlink()
    rate(*FILES, "--pairwise", "--documents", 2, "--set", "num_beams=2")
    rate()
    with pytest.raises(SelfsumError, match="built with decoding"):
        rate("--set", "num_beams=3")
    with pytest.raises(SelfsumError, match="documents=2, not 3"):
        rate("--documents", 3)
    assert launch.call_count == 3
    assert len(Store("study.db").study.items) == 2


def test_a_model_summarizes_the_test_split():
    flags = ["--dataset", "sample", "--documents", 2, "--set", "max_new_tokens=6"]
    rate(*flags, "--system", f"model={DEFAULT_MODEL}", "--system", "reference")
    rows = head(load_corpus("sample").test, 2)
    written = Summarizer(DEFAULT_MODEL, max_new_tokens=6)([row["document"] for row in rows])
    assert Store("study.db").study.items == [
        (row["id"], row["document"], {"model": summary, "reference": row["references"][0]})
        for row, summary in zip(rows, written, strict=True)
    ]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name its systems with --system"),
        ("--system reference", "Give --dataset"),
        ("--system a.jsonl --pairwise", "two systems"),
        ("--system a.jsonl --documents 0", "at least 1"),
        ("--system x=a.jsonl --system x=b.csv", "name of its own"),
        ("--system b.csv --system reference", "has no reference"),
        ("--system a.jsonl --system missing.csv", "missing.csv does not exist"),
        ("--system a.jsonl --system short.csv", "0 summaries of document 3"),
        ("--system twice.csv", "2 summaries of document 1"),
        ("--system bare.csv", "needs a document and a summary column"),
    ],
)
def test_a_mistake_is_one_line_and_leaves_no_study(tmp_path, flags, message):
    (tmp_path / "short.csv").write_text("document,summary\nText 0.,s\n")
    (tmp_path / "twice.csv").write_text("document,summary\nText 0.,s\nText 0.,t\n")
    (tmp_path / "bare.csv").write_text("document\nText 0.\n")
    with pytest.raises(SelfsumError, match=message) as error:
        rate(*flags.split())
    assert "\n" not in str(error.value)
    assert not (tmp_path / "study.db").exists()


@pytest.mark.parametrize("pairwise", [False, True])
def test_the_report(launch, tmp_path, pairwise):
    with pytest.raises(SelfsumError, match="Nothing has been rated"):
        rate(*FILES, *["--pairwise"] * pairwise, "--report", "out")
    store, rater = Store("study.db"), "=cmd()"
    for page in store.study.pages(rater):
        for question in store.study.questions(page):
            store.save(rater, question, {"a": (2, -1), "b": (5, 1)}[question.system][pairwise])
    assert "agreement" in rate("--report", "out").stdout
    launch.assert_not_called()

    assert {row["rater"] for row in read_rows("out/ratings.csv")} == {"'=cmd()"}
    assert [row["alpha"] for row in read_rows("out/agreement.csv")] == [""] * 3
    plots = sorted(file.stem for file in tmp_path.glob("out/*.png"))
    if pairwise:
        assert {(row["system"], row["loss"]) for row in read_rows("out/preferences.csv")} == {("a", "1.0")}
        assert plots == ["preferences"]
    else:
        assert {(row["system"], row["mean"]) for row in read_rows("out/means.csv")} == {("a", "2.0"), ("b", "5.0")}
        assert {(row["system"], row["difference"]) for row in read_rows("out/paired_tests.csv")} == {("b", "3.0")}
        assert plots == ["means", "scatter"]
