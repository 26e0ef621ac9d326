"""Commands that go through a file in chunks: stopped, killed, resumed and shared among processes."""

import io
import json
import os
import resource
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest
import warm
from test_processes import launch

import selfsum
from selfsum.cli.main import main
from selfsum.data.files import read_rows
from selfsum.data.output import json_lines, write_rows
from selfsum.inference.streaming import Job
from selfsum.models.summarizer import Summarizer


@pytest.fixture(autouse=True)
def news(tmp_path, rows, monkeypatch):
    "in.jsonl in the working folder: 40 short rows of different lengths."
    monkeypatch.chdir(tmp_path)
    own = [
        row | {"document": row["document"][: 40 + 37 * i % 90], "summary": row["summary"][:30]}
        for i, row in enumerate(rows[:40])
    ]
    write_rows(own, "in.jsonl")
    return own


@pytest.fixture
def commands(bart, t5, random_checker):
    summarize = f"summarize in.jsonl --model {bart} --max-new-tokens 4 --batch-size 3"
    return {
        "summarize": summarize,
        "verify": f"{summarize} --batch-size 16 --verify --checker {random_checker} --set predictor={t5}",
        "score": f"score in.jsonl --predictor {t5} --idf-power 1",
        "check": f"check in.jsonl --checker {random_checker} --set checker_batch_size=4",
    }


def run(command):
    return main(command.split())


def stopped(command, after=2):
    "Run `command`, and press Ctrl-C once so many chunks are done."
    done, left = Job.done, iter(range(after))

    def stopping(job, rows):
        if next(left, None) is None:
            raise KeyboardInterrupt
        return done(job, rows)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Job, "done", stopping)
        assert run(command) == 130


@pytest.mark.parametrize(
    ("name", "suffix", "kept"),
    [
        ("summarize", "csv", 6),
        ("verify", "jsonl", 16),
        ("score", "json", 16),
        ("check", "html", 8),
        ("check", "tsv", 8),
    ],
)
def test_a_stopped_command_ends_like_an_unbroken_one(commands, capsys, name, suffix, kept):
    assert run(f"{commands[name]} --out whole.{suffix}") == 0
    ending = capsys.readouterr().err.splitlines()[-1]
    stopped(command := f"{commands[name]} --out out.{suffix}")
    assert f"{kept} rows are kept" in capsys.readouterr().err and not Path(f"out.{suffix}").exists()
    assert run(command) == 0
    said = capsys.readouterr().err
    assert f"Resuming after row {kept}." in said and (name != "check" or said.splitlines()[-1] == ending)
    assert Path(f"out.{suffix}").read_bytes() == Path(f"whole.{suffix}").read_bytes()
    assert sorted(path.name for path in Path().glob("out*")) == [f"out.{suffix}"]


KILLED_WHILE_WRITING = """
import os, signal, sys
from selfsum.cli.main import main

def fsync(file, left=iter(range(7))):
    if next(left, None) is None:  # the fourth chunk is in the file, and not yet counted
        os.ftruncate(file, os.fstat(file).st_size - 5)
        os.kill(os.getpid(), signal.SIGKILL)

os.fsync = fsync
main(sys.argv[1:])
"""


def test_a_killed_command_resumes_in_two_processes(commands):
    assert run(f"{commands['summarize']} --out whole.jsonl") == 0
    command = f"{commands['summarize']} --out out.jsonl".split()
    assert warm.run("-c", KILLED_WHILE_WRITING, *command).returncode == -signal.SIGKILL
    assert not Path("out.jsonl").exists() and Path("out.jsonl.partial").read_bytes().count(b"\n") == 23
    assert launch("-m", "selfsum", *command).stderr.count("Resuming after row 12.") == 1
    assert Path("out.jsonl").read_bytes() == Path("whole.jsonl").read_bytes()


def test_each_process_works_only_on_its_own_chunks(commands, news, monkeypatch):
    worked = []
    monkeypatch.setattr(Summarizer, "write", lambda _, texts, size: worked.extend(texts) or [("", False)] * len(texts))
    for name, value in {"processes": lambda: 2, "rank": lambda: 0, "from_first": lambda own: own}.items():
        monkeypatch.setattr(f"selfsum.runs.ranks.{name}", value)
    monkeypatch.setattr(
        "selfsum.runs.ranks.gathered", lambda own: [*own, ([{}] * (n := next(theirs)), Counter(rows=n))]
    )
    theirs = iter([3, 12, 4])
    assert run(commands["summarize"]) == 0
    assert worked == [row["document"] for row in news[:3] + news[6:12] + news[24:36]]


def test_a_row_has_the_same_batch_mates_after_resuming(commands, monkeypatch):
    monkeypatch.setattr(Summarizer, "generate", lambda _, texts: [[50 + len("".join(texts)) % 400]] * len(texts))
    stopped(f"{commands['summarize']} --out out.jsonl", after=3)
    assert run(f"{commands['summarize']} --out out.jsonl") == run(f"{commands['summarize']} --out whole.jsonl") == 0
    assert read_rows("out.jsonl") == read_rows("whole.jsonl")


def test_other_input_settings_or_weights_are_refused_and_nothing_is_lost(commands, news, make_model, capsys):
    stopped(command := f"{commands['summarize']} --out out.jsonl")
    kept = (partial := Path("out.jsonl.partial")).read_bytes()

    def refused(cause, more=""):
        return run(f"{command} {more}") == 1 and cause in capsys.readouterr().err

    assert refused("max_new_tokens is 5 here and 4 there", "--max-new-tokens 5")
    assert refused("batch_size is 4", "--batch-size 4")
    assert refused("the digest of model", f"--model {make_model('bart', seed=1)}")
    for other in (news[1:], news[:4]):
        write_rows(other, "in.jsonl")
        assert refused("other input")
    assert partial.read_bytes() == kept
    write_rows(news[:9], "in.jsonl")  # the rows that are not done yet may change
    partial.write_bytes(kept.replace(b"id", b"ID"))
    assert refused("has been changed")
    partial.write_bytes(kept)
    assert run(command) == 0 and len(read_rows("out.jsonl")) == 9


def test_a_broken_line_or_output_is_found_before_the_model_loads(news, capsys):
    assert run("summarize in.jsonl --model ./none --out in.jsonl/out.csv") == 1
    assert "Cannot write" in capsys.readouterr().err
    Path("in.jsonl").write_text(json_lines(news * 30) + "{oops\n")
    assert run("summarize in.jsonl --model ./none --out out.csv") == 1
    assert "line 1201" in capsys.readouterr().err and not list(Path().glob("out*"))


@pytest.mark.parametrize("name", ["summarize", "verify"])
def test_rows_that_cannot_be_done_are_named_and_may_be_mended(commands, news, t5, capsys, name):
    command = f"{commands[name]} --model {t5} --batch-size 16 --out out.jsonl"
    write_rows(news[:4] + [{"document": "市议会周一关闭了那座旧桥。"}] * 2, "in.jsonl")
    assert run(command) == 1 and "Rows 5 to 6: The summarizer reads 100.0%" in capsys.readouterr().err
    write_rows(news[:6], "in.jsonl")
    assert run(command) == 0 and "Resuming after row 4." in capsys.readouterr().err


def test_a_pipe_is_answered_before_it_is_read_to_the_end(commands, news, monkeypatch, capsys):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((json_lines(news) + "{oops\n").encode())))
    assert run(commands["summarize"].replace("in.jsonl", "-")) == 1
    out, err = capsys.readouterr()
    assert [json.loads(line)["id"] for line in out.splitlines()] == [
        row["id"] for row in news[:24]
    ] and "line 41" in err


def test_idf_is_fitted_on_all_of_a_pipe(commands, monkeypatch, capsys):
    assert run(commands["score"]) == 0
    from_file = capsys.readouterr().out
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("in.jsonl").read_bytes())))
    assert run(commands["score"].replace("in.jsonl", "-")) == 0 and capsys.readouterr().out == from_file


def test_a_full_disk_is_an_error_even_when_unbuffered():
    command = [sys.executable, "-m", "selfsum", "evaluate", "in.jsonl", "--per-row", "--metrics", "stats"]
    with open("out.jsonl", "w") as out:
        done = subprocess.run(
            [*command, "--set", "stats_tokenizer=whitespace"],
            env=os.environ | {"PYTHONUNBUFFERED": "1"},
            stdout=out,
            stderr=subprocess.PIPE,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000)),
        )
    assert done.returncode == 1 and b"Cannot write the output" in done.stderr


def test_a_table_evaluates_as_json_lines_do(bart, news):
    rows = [{"text": row["document"], "references": ["=" + row["summary"], row["document"]]} for row in news[:4]]
    write_rows(rows, "in.jsonl")
    for out in ("out.csv", "out.jsonl"):
        assert run(f"summarize in.jsonl --model {bart} --max-new-tokens 20 --out {out}") == 0
    assert selfsum.evaluate("out.csv", metrics="chrf") == selfsum.evaluate("out.jsonl", metrics="chrf")


def test_the_chosen_summary_column_becomes_the_references(commands):
    write_rows([{"text": "Fog fell.", "summary": "old", "input_summary": "older", "gold": "Fog."}], "in.jsonl")
    assert run(f"{commands['summarize']} --summary-column gold --out out.csv") == 0
    (row,) = read_rows("out.csv")
    assert list(row.items())[1:4] == [
        ("input_input_summary", "old"),
        ("input_summary", "older"),
        ("references", "Fog."),
    ]


def test_a_summary_that_is_too_long_to_score_is_reported(bart, capsys):
    write_rows([{"text": "Fog fell.", "summary": "fog " * count} for count in (2, 1100)], "in.jsonl")
    assert run(f"score in.jsonl --predictor {bart}") == 0
    assert "1 of 2 summaries are longer than the 1,024 tokens" in capsys.readouterr().err


def test_the_python_calls_take_what_the_commands_take(commands, news, bart, random_checker):
    assert run(f"{commands['summarize']} --out out.jsonl") == 0
    written, frame = (
        [row["summary"] for row in read_rows("out.jsonl")],
        pd.DataFrame(news).rename(columns={"document": "x"}),
    )
    assert selfsum.summarize(Path("in.jsonl"), bart, 3, max_new_tokens=4) == written
    assert selfsum.summarize(frame, bart, 3, max_new_tokens=4, document_column="x") == written
    assert isinstance(selfsum.summarize(news[0]["document"], bart, max_new_tokens=4), str)
    with pytest.raises(selfsum.SelfsumError, match=r"names a file.*Path\('in\.jsonl'\)"):
        selfsum.summarize("in.jsonl", bart)
    Path("a.txt").write_text(news[0]["document"])
    (first,) = selfsum.check(frame[:1], checker=random_checker, document_column="x")
    assert first == selfsum.check(Path("a.txt"), news[0]["summary"], random_checker)
