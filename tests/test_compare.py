"""`selfsum compare`: which documents, which summaries, and the blind reading against a mock server."""

import json
import shutil

import pytest
from mock_server import completion

import selfsum
from selfsum.cli.main import main
from selfsum.data.corpus import load_corpus
from selfsum.data.output import write_rows

UNJUDGED = dict(judge=None, truth_judge=None)
ROWS = [{"id": f"d{i}", "document": f"Ferry {i} is late again. It sails at noon."} for i in range(24)]


@pytest.fixture(autouse=True)
def _with_two_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows([row | {"summary": f"Ferry {i} sank at noon."} for i, row in enumerate(ROWS)], "a.jsonl")
    write_rows([row | {"summary": f"Ferry {i} goes at noon."} for i, row in enumerate(ROWS)], "b.jsonl")


def summaries(result, name):
    return result.comparison["systems"][name]["summaries"]


@pytest.mark.parametrize("columns", [["id"], ["document"], ["id", "document"]])
def test_a_file_is_matched_by_id_or_by_document(columns):
    write_rows([{name: row[name] for name in columns} | {"summary": row["id"]} for row in reversed(ROWS)], "c.csv")
    result = selfsum.compare("a.jsonl", "c.csv", **UNJUDGED)
    assert summaries(result, "c.csv") == [row["id"] for row in ROWS]
    assert summaries(result, "opening of 5 words")[3] == "Ferry 3 is late again."
    assert "ROUGE" not in str(result), "a file's own summaries are no references"


def test_a_control_is_named_for_its_own_length():
    write_rows([row | {"summary": "Late."} for row in ROWS], "c.jsonl")
    systems = selfsum.compare("a.jsonl", "c.jsonl", **UNJUDGED).comparison["systems"]
    assert [name for name, own in systems.items() if own["control"]] == ["opening of 5 words"]


@pytest.mark.parametrize("columns", [["id"], ["document"], ["id", "document"]])
def test_a_file_is_matched_however_it_was_saved(columns):
    write_rows([{"id": 7, "document": "The café closed. It was late.", "summary": "It shut."}], "c.jsonl")
    saved = {"id": "7.0", "document": "The  cafe\u0301 closed.\nIt was late."}
    write_rows([{name: saved[name] for name in columns} | {"summary": "It closed."}], "d.csv")
    assert summaries(selfsum.compare("c.jsonl", "d.csv", **UNJUDGED), "d.csv") == ["It closed."]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("a.jsonl other.jsonl", "other.jsonl has another document under the id 'd0'"),
        ("a.jsonl short.jsonl", "short.jsonl has no row with the document or the id 'd2'"),
        ("a.jsonl absent.jsonl", "absent.jsonl"),
        ("default", "Give --dataset"),
        ("a.jsonl --reader some/model", "some/model cannot be the reader"),
        ("a.jsonl --out a.jsonl", "must end in one of .html"),
    ],
)
def test_a_mistake_is_one_line(arguments, cause, capsys):
    write_rows([row | {"document": "Another.", "summary": "It is."} for row in ROWS], "other.jsonl")
    write_rows([row | {"summary": "It is."} for row in ROWS[:2]], "short.jsonl")
    assert main(["compare", *arguments.split()]) == 1
    assert cause in (error := capsys.readouterr().err) and error.count("\n") == 1


def test_runs_write_as_summarize_does_on_unseen_documents_and_seeds_are_grouped(trained, gpt2, tmp_path):
    for name, changes in {"one": {}, "two": {"seed": 9}, "other": {"beta": 9}}.items():
        config = shutil.copytree(trained.folder, tmp_path / name) / "config.json"
        config.write_text(json.dumps(trained.config | changes), encoding="utf-8")
    corpus = load_corpus("sample")
    documents = [corpus.train[0]["document"], corpus.validation[0]["document"], *corpus.test["document"][:2]]
    result = selfsum.compare("one", "two", "other", dataset=documents, judge=gpt2, truth_judge=None)
    assert result.comparison["documents"] == documents[2:]
    assert summaries(result, "two") == selfsum.summarize(documents[2:], trained)
    assert [own.get("group") for own in result.comparison["systems"].values()][:3] == ["one (2 seeds)"] * 2 + [None]


def reading(request):
    "A reader who knows that no ferry sank, and that what matters is when it goes."
    if not (shown := {tag[8:]: text for tag, text in request["texts"].items() if tag.startswith("summary_")}):
        return json.dumps({"point": "It sails at noon.", "facts": list("abcd")})
    entries = {
        n: dict(true="sank" not in text, readable=True, main="noon" in text, facts=[1]) for n, text in shown.items()
    }
    return f"```json\n{json.dumps(entries)}\n```"


def test_the_reading_is_blind_decides_and_is_paid_for_once(model_server, capsys, tmp_path):
    model_server.reply = reading
    shutil.copy("a.jsonl", "same.jsonl")
    command = (
        "compare a.jsonl same.jsonl b.jsonl --reader openai:m --out c.html --set judge=none --set truth_judge=none"
    )
    assert main(command.split()) == 0
    assert (printed := capsys.readouterr().out).startswith(
        "Use b.jsonl. Of 24 summaries by b.jsonl, 0 are judged false."
    )
    assert "model-labelled" in printed and "read as false" in (tmp_path / "c.html").read_text(encoding="utf-8")
    sheets = [request["texts"] for request in model_server.requests[24:]]
    assert (
        len(sheets) == 24 and all(len(sheet) == 2 + 3 for sheet in sheets) and "jsonl" not in str(model_server.requests)
    )
    assert {tag for sheet in sheets for tag in sheet if "sank" in sheet[tag]} == {f"summary_{n}" for n in (1, 2, 3)}
    assert main(command.split()) == 0 and capsys.readouterr().out == printed and len(model_server.requests) == 48


def test_a_malformed_or_missing_verdict_is_none(model_server):
    good = dict(true=True, readable=True, main=True, facts=[1])
    wrong = [good | {"true": "no"}, good | {"facts": [5]}, {"true": True}]
    spoilt = ["All are fine.", json.dumps({"1": good}), completion("{}", "length")]
    spoilt += [json.dumps(dict.fromkeys("123", entry)) for entry in wrong]

    def reply(request):
        number = int(request["texts"]["document"].split()[1])
        return spoilt[number] if number < len(spoilt) and "notes" in request["texts"] else reading(request)

    model_server.reply = reply
    headline, note, *_ = str(selfsum.compare("a.jsonl", "b.jsonl", reader="openai:m", **UNJUDGED)).splitlines()
    assert headline.startswith("No verdict: it takes 20 documents with a reading, not 18.")
    assert "leaves out 6 of 24 documents" in note and "4 malformed, 1 incomplete, 1 cut off" in note
    model_server.reply = lambda _: "I like them all."
    assert "not 0." in str(selfsum.compare("a.jsonl", reader="openai:m", out="c.html", **UNJUDGED))
