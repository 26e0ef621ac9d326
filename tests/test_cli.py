"""The commands, and the installed package."""

import csv
import io
import json
import os
import subprocess
import sys
from urllib.request import ProxyHandler, Request, build_opener

import pytest

import selfsum
from selfsum.cli.main import main
from selfsum.data.output import write_rows

pytest_plugins = ["browser"]

ROWS = [
    {"id": "007", "Text": "The council closed the bridge.", "summary": "Bridge shut", "desk": "=1+1"},
    {"id": "008", "Text": "", "summary": "", "desk": "sport"},
    {
        "id": "009",
        "Text": "Orm won the cup after extra time, to the joy of its fans.",
        "summary": "Orm win",
        "desk": "-",
    },
]


@pytest.fixture
def file(tmp_path):
    write_rows(ROWS, tmp_path / "in.jsonl")
    return tmp_path / "in.jsonl"


@pytest.fixture
def run(capsys):
    def call(*arguments):
        assert main(list(map(str, arguments))) == 0
        return [json.loads(line) for line in capsys.readouterr().out.splitlines()]

    return call


def flags(settings):
    return [part for name, value in settings.items() for part in ("--set", f"{name}={value}")]


def test_summarize_pipes_into_score(run, file, trained, t5, monkeypatch):
    summaries = run("summarize", file, "--model", trained.folder, "--max-new-tokens", 4)
    assert [list(row) for row in summaries] == [["id", "document", "summary", "references"]] * 3
    assert [(row["id"], bool(row["summary"]), row["references"]) for row in summaries] == [
        ("007", True, ["Bridge shut"]),
        ("008", False, []),
        ("009", True, ["Orm win"]),
    ]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO("\n".join(map(json.dumps, summaries)).encode())))
    scores = run("score", "-", "--predictor", t5)
    assert [row["id"] for row in scores] == ["007", "008", "009"] and scores[1] == {
        "id": "008",
        "score": 0,
        "words": [],
    }
    for scored, row in zip(scores, summaries, strict=True):
        assert [row["summary"][word["start"] : word["end"]] for word in scored["words"]] == row["summary"].split()


def test_csv_output_keeps_the_other_columns_as_text(run, file, bart, tmp_path):
    assert run("summarize", file, "--model", bart, "--max-new-tokens", 3, "--out", tmp_path / "new" / "out.csv") == []
    with (tmp_path / "new" / "out.csv").open(encoding="utf-8-sig", newline="") as table:
        first, *others = csv.DictReader(table)
    assert list(first) == ["id", "Text", "references", "desk", "summary"] and len(others) == 2
    assert (first["id"], first["references"], first["desk"]) == ("007", "Bridge shut", "'=1+1")


def test_score_flags_reach_the_reward(run, file, bart):
    exact = ["score", file, "--predictor", bart, "--estimator", "exact"]
    changes = [
        [],
        ["--mask-strategy", "tokenwise"],
        ["--mask-token", "<mask>"],
        ["--samples-reducer", "max"],
        ["--max-document-tokens", 3],
    ]
    assert len({run(*exact, *change)[0]["words"][0]["reward"] for change in changes}) == len(changes)


def test_train_prints_where_the_model_is(run, tiny, tmp_path):
    (result,) = run(
        "train", "--dataset", "sample", "--seed", 3, "--out", tmp_path / "run", *flags(tiny | {"guards": "false"})
    )
    config = json.loads((tmp_path / "run" / "config.json").read_bytes())
    assert result["model"] == str(tmp_path / "run" / "model") and result["validation"]["update"] == 2
    assert config["seed"] == 3 and config["guards"] is False


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("train", "Name a dataset"),
        ("train --dataset sample --set updtes=2", "Did you mean 'updates'"),
        ("train --dataset sample --set beta", "NAME=VALUE"),
        ("train --dataset sample --updtes 2", "--updates"),
        ("train --dataset sample --max-new-tokens 96", "--set max_new_tokens=VALUE"),
        ("train --dataset sample --updates many", "valid integer"),
        ("train --dataset missing.csv", "not a file"),
        ("finetune --dataset sample", "Name a role"),
        ("summarize missing.csv", "does not exist"),
        ("summarize FILE --out out.pdf", "must end in"),
        ("score FILE --estimator exakt", "Did you mean 'exact'"),
        ("score FILE --summary-column gist", "the columns are"),
    ],
)
def test_a_mistake_is_one_line(arguments, message, file, capsys):
    assert main([str(file) if part == "FILE" else part for part in arguments.split()]) != 0
    out, err = capsys.readouterr()
    assert out == "" and err.splitlines()[-1].startswith("selfsum: ") and message in err.splitlines()[-1]


def test_help_loads_nothing_heavy():
    code = "import sys; from selfsum.cli.main import main; main(['--help']); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "summarize" in printed and not {"torch", "transformers", "pandas", "datasets"} & set(printed)


TRAIN_EXPORT_SERVE = """
import sys, selfsum
from selfsum.cli.main import main

installed, run, checker, *arguments = sys.argv[1:]
assert selfsum.__file__.startswith(installed) and main(["train", "--dataset", "sample", *arguments[:-2]]) == 0
assert main(["export", run, "--out", "fast", "--documents", "2", "--checker", checker]) == 0
main(["serve", "fast", "--checker", checker, *arguments[-2:]])  # the port
"""


def test_the_installed_wheel_trains_exports_serves_and_checks(installed, start_app, tiny, random_checker, tmp_path):
    run = tmp_path / "runs" / "sample-plain" / "rl"
    app = start_app(installed, run, random_checker, *flags(tiny), code=TRAIN_EXPORT_SERVE)
    assert (run / "report.html").exists()

    def post(path, **body):
        request = Request(app.url + path, json.dumps(body).encode(), {"Content-Type": "application/json"})
        return json.load(build_opener(ProxyHandler({})).open(request))

    summary = post("/summarize", document=ROWS[0]["Text"])["summary"]
    assert summary == selfsum.summarize(ROWS[0]["Text"], run)
    assert post("/check", document=ROWS[0]["Text"], summary=ROWS[0]["Text"])["support"] == 1
    script = [sys.executable, installed / "bin" / "selfsum", "--version"]
    subprocess.run(script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(installed)}, check=True)


def test_a_summarized_table_can_be_evaluated_and_the_input_is_safe(run, bart, tmp_path, capsys):
    write_rows([{"article": "The bridge is shut.", "Highlights": "Bridge shut"}], source := tmp_path / "in.csv")
    run("summarize", source, "--model", bart, "--max-new-tokens", 3, "--out", tmp_path / "out.csv")
    assert "rouge1" in run("evaluate", tmp_path / "out.csv", "--metrics", "rouge", "--json")[0]
    assert main(["summarize", str(source), "--out", str(source)]) == 1 and "would replace" in capsys.readouterr().err
