"""`selfsum.evaluate` and `selfsum evaluate`: what they accept, and what they say."""

import csv
import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import selfsum
from selfsum.cli.main import main
from selfsum.errors import SelfsumError

ROWS = [
    {
        "id": "=a",
        "summary": "the bridge closes",
        "references": ["the bridge closes"],
        "document": "the bridge closes today",
    },
    {"id": "b", "summary": "", "references": ["fog", "ferry late"], "document": "fog delays the ferry"},
]


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "my rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    return str(path)


def test_lists_rows_frames_and_files_agree(file):
    frame = pd.DataFrame(ROWS).assign(references=[np.array(row["references"]) for row in ROWS])
    results = [selfsum.evaluate(source, metrics="rouge") for source in (ROWS, frame, file)]
    results.append(selfsum.evaluate(frame["summary"], [tuple(row["references"]) for row in ROWS], metrics=["rouge"]))
    assert all(result == results[0] for result in results) and results[0]["rouge1"] == 0.5


def test_the_default_is_the_fast_metrics_that_the_columns_allow():
    assert list(selfsum.evaluate(ROWS).variants) == ["rouge", "bleu", "chrf", "cider", "meteor", "stats"]
    assert list(selfsum.evaluate(["fog"], documents=["fog fell"]).variants) == ["stats"]
    no_documents = selfsum.evaluate(["fog"], ["fog"])
    assert no_documents["length"] == 1 and "coverage" not in no_documents


def test_a_row_without_references_is_left_out_and_reported(capsys):
    result = selfsum.evaluate(["fog", "fog", "ferry"], ["fog", " ", "bridge"], metrics="rouge")
    assert [row["rouge1"] for row in result.rows] == [1, None, 0] and result["rouge1"] == 0.5
    assert "1 of 3 rows have no references" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([],), "no summaries"),
        (("The bridge closes.", "The bridge will close."), "list of one"),
        ((["a", "b"], ["a"]), "each of the 2 summaries"),
        ((["a"], ["a"], None, "supert"), "supert compares each summary with its document"),
        ((["a"], ["a"], None, " , "), "No metric"),
    ],
)
def test_mistakes(arguments, message):
    with pytest.raises(SelfsumError, match=message):
        selfsum.evaluate(*arguments)


def test_table_marks_what_is_not_comparable(file, capsys):
    assert main(["evaluate", file, "--metrics", "rouge, meteor"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["rouge1", "0.5000"] in lines and [line[-1] for line in lines if line[:1] == ["meteor"]] == ["*"]


def test_json_is_one_flat_object_from_stdin(monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(json.dumps(ROWS[0]).encode())))
    assert main(["evaluate", "-", "--json", "--set", "stats_tokenizer=whitespace"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["rows"], result["rougeLsum"], result["length"]) == (1, 1, 3)
    assert result["stats_variant"].startswith("whitespace")
    assert all(isinstance(value, int | float | str) for value in result.values())


def test_per_row_keeps_the_order_and_creates_the_folder(file, tmp_path, capsys):
    assert main(["evaluate", file, "--metrics", "chrf", "--per-row"]) == 0
    printed = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert [(row["id"], row["chrf"]) for row in printed] == [("=a", 100), ("b", 0)]
    assert main(["evaluate", file, "--metrics", "chrf", "--per-row", "--out", str(out := tmp_path / "new/x.csv")]) == 0
    assert [row["id"] for row in csv.DictReader(out.read_text("utf-8-sig").splitlines())] == ["'=a", "b"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--metrics", "rouge,blnac"], "Did you mean 'blanc'?"),
        (["--set", "blanc_varient=help"], "Did you mean 'blanc_variant'?"),
        (["--set", "metrics=rouge"], "Unknown setting 'metrics'"),
        (["--summary-column", "output"], "No column is named output"),
        (["--metrics", "supert", "--set", "supert_model=./no/such/model"], "Cannot load the model"),
        (["--out", "FILE"], "would replace the summaries"),
    ],
)
def test_a_mistake_is_one_line(file, capsys, flags, message):
    assert main(["evaluate", file, *(file if flag == "FILE" else flag for flag in flags)]) == 1
    out, err = capsys.readouterr()
    assert not out and message in err and len(err.splitlines()) == 1


def test_text_metrics_need_no_environment_and_no_torch(tmp_path):
    code = (
        f"import sys; sys.path[:] = {sys.path!r}; import selfsum;"
        "print(selfsum.evaluate(['a b'], ['a b'], metrics='rouge, bleu, meteor')['rouge2'], 'torch' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], env={"HOME": str(tmp_path)}, capture_output=True, text=True)
    assert done.stdout.split() == ["1.0", "False"], done.stderr
