"""The one writer: what it keeps, what it refuses, and what it leaves behind."""

import json
import os
import shutil
import stat
import tempfile
from pathlib import Path

import pandas as pd
import pytest
import transformers

import selfsum
from selfsum.cli.main import main
from selfsum.data.corpus import load_corpus
from selfsum.data.files import read_rows
from selfsum.data.output import replacing, write_rows, write_text
from selfsum.errors import SelfsumError
from selfsum.human.report import write_report
from selfsum.inference.streaming import Job
from selfsum.models.card import save_model
from selfsum.models.kinds import load_summarizer
from selfsum.models.tokens import tokenize

ROWS = [
    {"url": f"news/{i}", "Text": f"Fog fell on day {i}.", "summary": "Fog fell.", "references": "Fog.", "support": "x"}
    for i in range(20)
]
RATINGS = pd.DataFrame({"rater": "r", "doc_id": "1", "system": ["x", "y"], "axis": "fluency", "value": [1, 2]})


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_rows(ROWS, "in.jsonl")
    umask = os.umask(0o022)
    yield
    os.umask(umask)


@pytest.fixture
def run(bart, t5, random_checker):
    "Runs a command on in.jsonl, and gives its exit status."
    flags = {
        "summarize": f"--model {bart} --max-new-tokens 2 --batch-size 4",
        "score": f"--predictor {t5}",
        "check": f"--checker {random_checker}",
        "evaluate": "--metrics chrf --per-row",
    }
    return lambda name, out: main(f"{name} in.jsonl {flags[name]} --out {out}".split())


@pytest.fixture
def meanwhile(monkeypatch):
    "Has a function called before a job's third chunk."

    def arrange(act):
        done, count = Job.done, iter(range(1, 1000))
        monkeypatch.setattr(Job, "done", lambda *given: (next(count) == 3 and act(), done(*given))[1])

    return arrange


def mode(path):
    return stat.S_IMODE(Path(path).stat().st_mode)


def names(folder="."):
    return sorted(os.listdir(folder))


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv"])
@pytest.mark.parametrize("name", ["summarize", "score", "check", "evaluate"])
def test_every_format_keeps_the_inputs_columns(run, name, suffix):
    write_rows(ROWS[:2], "in.jsonl")
    assert run(name, f"out.{suffix}") == 0
    last = read_rows(f"out.{suffix}")[-1]
    assert (last["url"], last.get("Text") or last["document"]) == ("news/1", ROWS[1]["Text"])
    assert last["input_summary" if name == "summarize" else "summary"] == "Fog fell."
    assert last["input_support" if name == "check" else "support"] == "x" and last["references"] in ("Fog.", ["Fog."])


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_markup_is_kept_beside_the_text_that_offsets_point_into(run, suffix):
    write_rows([{"document": "<p>Fog &amp; rain fell.</p>", "summary": "Fog fell."}], "in.jsonl")
    assert run("summarize", f"out.{suffix}") == 0
    (row,) = read_rows(f"out.{suffix}")
    assert (row["document"], row["input_document"]) == ("Fog & rain fell.", "<p>Fog &amp; rain fell.</p>")


def test_the_page_shows_the_other_columns_as_text(run):
    write_rows([ROWS[0] | {"url": "<i>a</i>"}], "in.jsonl")
    assert run("check", "out.html") == 0 and "url: &lt;i&gt;a" in Path("out.html").read_text(encoding="utf-8")


def test_a_second_command_is_refused_even_through_a_link(run, meanwhile, capsys):
    Path("link.csv").symlink_to("x.csv")
    meanwhile(lambda: run("evaluate", "link.csv"))
    assert run("summarize", "x.csv") == 0 and "Another command is writing link.csv" in capsys.readouterr().err
    assert len(read_rows("x.csv")) == 20 and names() == ["in.jsonl", "link.csv", "x.csv"]


def test_deleting_the_partial_file_loses_no_row(run, meanwhile):
    meanwhile(Path("x.csv.partial").unlink)
    assert run("summarize", "x.csv") == 0 and [row["url"] for row in read_rows("x.csv")] == [row["url"] for row in ROWS]


def test_an_output_that_lacks_rows_is_not_finished(run, meanwhile, capsys):
    meanwhile(lambda: os.truncate("x.csv.partial", 0))
    assert run("summarize", "x.csv") == 1 and "has been changed" in capsys.readouterr().err
    assert not Path("x.csv").exists()


def test_an_input_that_ends_early_is_not_finished(run, monkeypatch, capsys):
    from selfsum.inference import streaming

    begin = streaming.Input.__init__
    monkeypatch.setattr(
        streaming.Input, "__init__", lambda self, *given: begin(self, *given) or setattr(self, "total", 21)
    )
    assert run("summarize", "x.csv") == 1 and "ended after 20" in capsys.readouterr().err and not Path("x.csv").exists()


@pytest.mark.parametrize("theirs", ["x.csv.partial", "x.csv.partial.state"])
def test_the_users_own_partial_file_stays(run, capsys, theirs):
    Path(theirs).write_text("mine")
    assert run("summarize", "x.csv") == 1 and theirs in capsys.readouterr().err and names() == ["in.jsonl", theirs]
    assert run("evaluate", "x.csv") == 0 and Path(theirs).read_text() == "mine"


def test_a_process_that_is_alone_writes_whatever_its_rank(run, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert run("summarize", "x.jsonl") == 0 and len(read_rows("x.jsonl")) == 20


@pytest.mark.parametrize("name", ["summarize", "evaluate"])
def test_a_target_keeps_its_link_and_its_mode(run, meanwhile, name):
    (private := Path("private")).touch(0o600)
    Path("x.csv").symlink_to(private)
    modes = []
    meanwhile(lambda: modes.extend(mode(path) for path in Path().glob("*partial*") if "lock" not in path.name))
    assert run(name, "x.csv") == 0 and Path("x.csv").is_symlink() and len(read_rows("x.csv")) == 20
    assert mode(private) == 0o600 and sorted(modes) == [0o600, 0o600, 0o700] * (name == "summarize")
    assert run(name, "new.jsonl") == 0 and mode("new.jsonl") == 0o644


def test_a_pipe_is_not_replaced_by_a_file():
    os.mkfifo("x.csv")
    with pytest.raises(SelfsumError, match="a device or a pipe"):
        write_rows(ROWS, "x.csv")
    assert Path("x.csv").is_fifo()


def test_what_a_kill_left_is_cleared_by_the_next_writer(tmp_path_factory):
    with pytest.raises(KeyboardInterrupt), replacing("x.txt") as made:
        made.write_text("half")
        killed = shutil.copytree(".", tmp_path_factory.mktemp("killed"), dirs_exist_ok=True)
        raise KeyboardInterrupt
    assert names() == ["in.jsonl"] and len(names(killed)) == 3
    write_text(killed / "x.txt", "whole")
    assert names(killed) == ["in.jsonl", "x.txt"]


def test_a_report_touches_only_what_a_report_wrote():
    Path("history.csv").write_text("mine")
    with pytest.raises(SelfsumError, match=r"history\.csv is not as a report left it"):
        write_report(RATINGS, ".", RATINGS)
    assert names() == ["history.csv", "in.jsonl"]
    write_report(RATINGS, ".")
    Path("scatter.png").write_text("retouched")
    write_report(RATINGS.assign(opponent=["y", "x"], value=1), ".")
    assert not Path("means.csv").exists() and "opponent" in read_rows("ratings.csv")[0]
    assert (Path("history.csv").read_text(), Path("scatter.png").read_text()) == ("mine", "retouched")


def test_a_report_without_a_record_is_replaced_only_if_no_rating_is_lost():
    write_report(RATINGS, "report")
    Path("report/.selfsum-report.json").unlink()
    with pytest.raises(SelfsumError, match="not as a report left it"):
        write_report(RATINGS.assign(value=3), "report")
    write_report(pd.concat([RATINGS, RATINGS.assign(doc_id="2")]), "report")
    assert len(read_rows("report/ratings.csv")) == 4


def can_be_handed_on(folder):
    files = [file for file in Path(folder).iterdir() if file.is_file()]
    assert [file.name for file in files if os.fsencode(Path.cwd().parent) in file.read_bytes()] == []
    return ({mode(file) for file in files}, mode(folder)) == ({0o644}, 0o755)


def test_a_model_made_of_parts_is_saved_without_their_paths(random_checker, gpt2, tmp_path):
    model = transformers.EncoderDecoderModel.from_encoder_decoder_pretrained(random_checker, gpt2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(gpt2, vocab_file=str(tmp_path / "vocab.json"))
    save_model(Path("saved"), model, tokenizer, "summarizer", {"prompt": ""}, "", tokenize(tokenizer, "a", ""))
    assert can_be_handed_on("saved") and transformers.EncoderDecoderModel.from_pretrained("saved")


def test_an_adapter_is_saved_and_exported_without_a_path(gpt2, tmp_path):
    from peft import LoraConfig, get_peft_model

    adapted = get_peft_model(transformers.AutoModelForCausalLM.from_pretrained(gpt2), LoraConfig(fan_in_fan_out=True))
    adapted.save_pretrained(adapter := tmp_path / "adapter")
    load_summarizer(adapter).save(Path("saved"), "")
    selfsum.export(adapter, tmp_path / "fast", documents=0)
    assert can_be_handed_on("saved") and can_be_handed_on("fast")
    assert json.loads(Path("fast/export.json").read_bytes())["source"] == "adapter"


def test_an_export_leaves_someone_elses_export_json(bart):
    write_text(Path("out/export.json"), '{"files": ["a.txt"]}')
    with pytest.raises(SelfsumError, match="other than an export"):
        selfsum.export(bart, "out", documents=0)


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    "A folder that serves as the cache of `datasets` and for temporary files."
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", folder := tmp_path_factory.mktemp("elsewhere"))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return folder


def test_a_corpus_takes_no_memory_and_has_no_file_to_leave_behind(elsewhere, rows):
    import pyarrow

    write_rows([row | {"document": row["document"] * 20} for row in rows], "long.jsonl")
    before = pyarrow.total_allocated_bytes()
    corpus = load_corpus("long.jsonl")
    assert pyarrow.total_allocated_bytes() - before < Path("long.jsonl").stat().st_size / 20
    assert corpus.train["document"][0] and not names(elsewhere)


def texts_under(folder):
    return b"".join(file.read_bytes() for file in Path(folder).rglob("*") if file.is_file())


def test_a_frame_is_kept_only_in_its_run_and_only_the_columns_in_use(elsewhere, tiny, rows, bart):
    frame = pd.DataFrame({"story": [row["document"] for row in rows[:12]], "ssn": "078-05-1120"})
    quick = tiny | {"updates": 1, "test_documents": 0, "validation_documents": 1, "document_column": "story"}
    run = selfsum.train(iter(frame.to_dict("records")), **quick)
    assert run.folder.parent.name.startswith("rows-1f45fe11d09d-")  # as the release named it
    assert read_rows(Path(run.config["dataset"], "train.jsonl")) == frame[["story"]].to_dict("records")
    assert selfsum.train(config=run.folder / "config.json", out=run.folder, updates=2).done == 2
    selfsum.export(bart, "fast", dataset=frame, documents=1, checker=None, document_column="story")
    assert b"078-05" not in texts_under(".") and not texts_under(elsewhere)


def test_training_further_keeps_the_users_files_and_names_no_path(tiny, rows, tmp_path):
    write_rows(rows[:12], data := tmp_path / "my news.jsonl")
    (code := tmp_path / "my reward.py").write_text(
        "def short(documents, summaries):\n    return [0.0] * len(summaries)"
    )
    quick = tiny | {"updates": 1, "test_documents": 0, "validation_documents": 1, "reward": f"rouge + 2*{code}:short"}
    write_text(Path("run/.config.json.selfsum.partial/config.json"), "{")  # from a kill at the very start
    Path("run/.config.json.selfsum.lock.partial").touch()
    run = selfsum.train(data, out="run", **(quick := quick | {"keep_best": False}))
    assert can_be_handed_on(run.model) and "2*my reward.py:short" in (run.model / "README.md").read_text("utf-8")
    (run.model / "notes.txt").write_text("mine")
    selfsum.export(run.folder.absolute(), run.model.absolute() / "fast", documents=0)
    assert selfsum.train(data, out="run", **quick | {"updates": 2}).done == 2
    assert (run.model / "notes.txt").read_text() == "mine" and can_be_handed_on(run.model / "fast")
    assert "2 updates" in (run.model / "README.md").read_text("utf-8") and not list(run.folder.rglob("*.partial"))


def test_finetuning_keeps_a_copy_of_a_checkpoint_and_names_no_path(gpt2, rows):
    quick = dict(model=gpt2, out="run", batch_size=2, max_document_tokens=16, max_new_tokens=4, validation_documents=1)
    run = selfsum.finetune(rows[:12], "summarizer", updates=1, **quick)
    shutil.copytree(run.checkpoints / "checkpoint-1", run.checkpoints / "checkpoint-1-good")
    selfsum.finetune(rows[:12], "summarizer", updates=2, **quick)
    assert names(run.checkpoints) == ["checkpoint-1-good", "checkpoint-2"] and can_be_handed_on(run.model)
