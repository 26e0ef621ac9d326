"""Building a study and reporting on it with `selfsum app rate`. The ratings are test input, not anyone's."""

import json
import shutil
from unittest.mock import Mock

import pytest
from conftest import ROOT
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


def summaries(system):
    return [item.summaries[system] for item in Store("study.db").study.items]


@pytest.mark.parametrize(
    "flags",
    [
        "--system b.csv --system a.jsonl --system reference",
        "--system b.csv --system reference=refs.csv",
        "--system b.csv --system reference=a.jsonl",
        "--dataset b.csv --system b.csv --system a.jsonl --system reference",
    ],
)
def test_references_come_from_any_file_that_has_them(tmp_path, flags):
    (tmp_path / "refs.csv").write_text("document,reference\n" + "".join(f"Text {n}.,r{n}\n" for n in range(3)))
    rate(*flags.split())
    assert summaries("reference") == ["r2", "r1", "r0"]


@pytest.mark.parametrize("count", [1, 5])
def test_a_file_as_the_data_set_gives_all_its_rows(tmp_path, count):
    (tmp_path / "refs.csv").write_text("document,summary\n" + "".join(f"Text {n}.,r{n}\n" for n in range(count)))
    rate("--dataset", "refs.csv", "--system", "reference")
    assert summaries("reference") == [f"r{n}" for n in range(count)]


def test_a_run_is_not_rated_on_its_training_documents(tmp_path):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["study.db"])
    assert "was trained on news.jsonl" in rate("--dataset", "news.jsonl", "--system", "run").stderr
    held_out = list(load_corpus("news.jsonl").test["document"])
    assert [item.document for item in Store("study.db").study.items] == held_out


@pytest.mark.parametrize("flags", [[], ["--set", "words=5"]])
def test_a_model_writes_with_the_settings_of_the_run_that_began_from_it(tmp_path, monkeypatch, flags):
    shutil.copytree(ROOT / "tests/stored/format-1", tmp_path, dirs_exist_ok=True, ignore=lambda *_: ["study.db"])
    stored = tmp_path / "run/model/selfsum.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"prompt": "Own: ", "num_beams": 2}))
    used = []
    monkeypatch.setattr(Summarizer, "__call__", lambda own, texts: used.append(own.settings) or [str(len(used))])
    rate("--dataset", "sample", "--documents", 1, "--system", "./start", "--system", "run/model", *flags)
    assert used[0] == used[1] and (used[0].prompt, used[0].num_beams) == ("Own: ", 2)


def test_a_table_in_a_code_page_stands_beside_summaries_in_utf8(tmp_path):
    (tmp_path / "own.csv").write_text("Title\nZpráva;Shrnutí\nŽluťoučký kůň.;Kůň\n", "cp1250")
    (tmp_path / "a.jsonl").write_text('{"document": "Žluťoučký kůň.", "summary": "Žlutý"}', "utf-8")
    reading = "--encoding cp1250 --skip-rows 1 --document-column Zpráva --summary-column Shrnutí"
    rate("--system", "a=a.jsonl", "--system", "own=own.csv", *reading.split())
    assert summaries("a") + summaries("own") == ["Žlutý", "Kůň"]


def test_a_path_may_hold_an_equals_sign(tmp_path):
    (tmp_path / "beta=0.1").mkdir()
    shutil.copy("b.csv", "beta=0.1")
    shutil.copy("a.jsonl", "beta=0.1")
    rate("--system", "beta=0.1/b.csv", "--system", "named=beta=0.1/a.jsonl")
    assert summaries("beta=0.1/b.csv") + summaries("named") == ["b2", "", "b0", "a2", "a1", "a0"]


def test_an_edited_source_is_mentioned(tmp_path):
    rate(*FILES)
    assert "changed" not in rate(*FILES).stderr
    (tmp_path / "b.csv").write_text("document,summary\nText 0.,new\n")
    assert all("b.csv has changed since" in rate(*flags).stderr for flags in (FILES, []))
    assert summaries("b") == ["b0", "", "b2"]


def test_a_study_of_sentences_reports_on_the_checker(random_checker, tmp_path):
    document, summary = "The ferry is late. Fog is the cause.", "The ferry is late. Whales sank seven ships."
    (tmp_path / "c.csv").write_text(f"document,summary\n{document},{summary}\nAnother text.,\n")
    rate("--system", "c=c.csv", "--sentences", "--checker", random_checker)
    store, verdicts = Store("study.db"), selfsum.check(document, summary, random_checker).sentences
    asked, none = map(store.study.questions, store.study.pages("one"))
    for question, verdict in zip(asked, verdicts, strict=True):
        store.save("one", question, int(verdict.supported))
    assert not none and "agreed with the raters on 2 of 2" in rate("--report", "out").stderr
    assert [(row["text"], float(row["support"])) for row in read_rows("out/ratings.csv")] == [
        (own.text, pytest.approx(own.support)) for own in verdicts
    ]
    assert [row["agreement"] for row in read_rows("out/checker.csv")] == ["1.0", "1.0"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name its systems with --system"),
        ("--system reference", "Give --dataset"),
        ("--system a.jsonl --pairwise", "two systems"),
        ("--system a.jsonl --system b.csv --pairwise --sentences", "not both"),
        ("--system a.jsonl --checker x", "Add --sentences"),
        ("--system a.jsonl --documents 0", "at least 1"),
        ("--system x=a.jsonl --system x=b.csv", "name of its own"),
        ("--system b.csv --system reference", "has no reference"),
        ("--dataset ./b.csv --system b=b.csv --system reference", "has no reference"),
        ("--system x=b.csv --system y=./b.csv", "'x' and 'y' have the same texts"),
        ("--dataset b.csv --system x=model --system y=model", "'x' and 'y' have the same texts"),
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
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.csv").touch()
    assert "agreement" in rate("--report", "out").stdout
    launch.assert_not_called()
    assert [file.name for file in tmp_path.glob("out/*") if not file.stat().st_size] == ["notes.csv"]
    assert len(read_rows("out/history.csv")) == len(read_rows("out/ratings.csv"))

    assert "\n'=cmd()," in (tmp_path / "out/ratings.csv").read_text()  # a spreadsheet does not run it
    assert [row["alpha"] for row in read_rows("out/agreement.csv")] == [""] * 3
    plots = sorted(file.stem for file in tmp_path.glob("out/*.png"))
    if pairwise:
        assert {(row["system"], row["loss"]) for row in read_rows("out/preferences.csv")} == {("a", "1.0")}
        assert plots == ["preferences"]
    else:
        assert {(row["system"], row["mean"]) for row in read_rows("out/means.csv")} == {("a", "2.0"), ("b", "5.0")}
        assert {(row["system"], row["difference"]) for row in read_rows("out/paired_tests.csv")} == {("b", "3.0")}
        assert plots == ["means", "scatter"]
