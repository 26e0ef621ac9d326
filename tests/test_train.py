"""`selfsum.train` from end to end on tiny models: the run folder, resuming, and refusals."""

import json
import resource
import shutil
import signal
from pathlib import Path

import pytest
import torch
import transformers
import warm
from safetensors.torch import load_file

import selfsum
from selfsum import SelfsumError
from selfsum.data.corpus import load_corpus
from selfsum.data.output import write_rows
from selfsum.report.page import Report
from selfsum.rl.loop import Trainer
from selfsum.runs.checkpoints import load_checkpoint, save_checkpoint
from selfsum.runs.folder import Run
from selfsum.training.planning import plan_training


def same_weights(first, second):
    first, second = (load_file(Path(folder, "model.safetensors")) for folder in (first, second))
    return first.keys() == second.keys() and all(torch.equal(first[name], second[name]) for name in first)


def logged(run):
    return [{name: value for name, value in row.items() if name != "seconds"} for row in run.lines("metrics")]


def test_the_run_folder(trained, tiny):
    assert (
        trained.config["format_version"] == 1 and trained.config["prompt"] == "" and trained.config["versions"]["torch"]
    )
    assert [(row["split"][0], row["update"]) for row in logged(trained)] == list(
        zip("vttvttv", [0, 1, 2, 2, 3, 4, 4], strict=True)
    )
    assert {"reward", "return", "kl", "grad_norm", "entropy", "words", "repeats", "density"} <= logged(trained)[
        1
    ].keys()
    assert "rouge1" in logged(trained)[0] and logged(trained)[1]["kl"] == pytest.approx(0, abs=1e-6)
    assert [sample["update"] for sample in trained.lines("samples")] == [0] * 3 + [2] * 3 + [4] * 3
    assert list(trained.folder.glob("tensorboard/events.*")) and not same_weights(trained.model, tiny["model"])
    page = (trained.folder / "report.html").read_text(encoding="utf-8")
    assert all(part in page for part in ("data:image/png", "95% interval", "Judge", "ROUGE-1", "background:rgba"))


def test_the_model_loads_and_decodes_alike_without_selfsum(trained):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(trained.model)
    tokenizer, document = transformers.AutoTokenizer.from_pretrained(trained.model), "The bridge is shut."
    plain = tokenizer.decode(model.generate(**tokenizer(document, return_tensors="pt"))[0], skip_special_tokens=True)
    assert selfsum.summarize(document, trained) == plain.strip()
    assert json.loads((trained.model / "selfsum.json").read_bytes())["max_new_tokens"] == 12


def test_the_comparison_holds_the_start_and_the_result(trained, tiny):
    comparison = Report(trained).comparison
    lengths = {name: tiny[name] for name in ("max_new_tokens", "max_document_tokens")}
    for system, model in (("before", tiny["model"]), ("after", trained)):
        assert comparison["systems"][system]["summaries"] == selfsum.summarize(
            comparison["documents"], model, **lengths
        )
    assert any(system["control"] for system in comparison["systems"].values())


def test_the_policy_learns(tiny):
    settings = {"updates": 25, "learning_rate": 0.02, "beta": 0, "batch_size": 8, "test_documents": 0}
    run = selfsum.train("sample", reward="letter-t", **tiny | settings)
    rewards = [row["reward"] for row in run.lines("metrics") if row["split"] == "train"]
    assert run.folder.name == "letter-t" and rewards[0] < 1 and rewards[-1] > 5


KILLED = """
import json, os, signal, sys, selfsum
from selfsum.rl.loop import Trainer

step = Trainer.step
def dying(self, *split):
    if self.update == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    return step(self, *split)
Trainer.step = dying
selfsum.train("sample", **json.loads(sys.argv[1]))
"""


def test_a_killed_run_ends_like_an_unbroken_one(tiny, tmp_path):
    settings = tiny | {"updates": 7, "checkpoint_every": 3, "validate_every": 2, "test_documents": 0}
    broken = settings | {"out": str(tmp_path / "broken")}
    assert warm.run("-c", KILLED, json.dumps(broken)).returncode == -signal.SIGKILL
    assert load_checkpoint(Run(broken["out"]))["update"] == 3
    with (tmp_path / "broken" / "metrics.jsonl").open("a") as file:
        file.write('{"update": 6, "spl')
    resumed, unbroken = selfsum.train("sample", **broken), selfsum.train("sample", **settings)
    assert same_weights(resumed.model, unbroken.model)
    assert logged(resumed) == logged(unbroken) and resumed.lines("samples") == unbroken.lines("samples")


@pytest.mark.parametrize("batch_size", [5, 16], ids=["mid-epoch", "at an epoch's end"])
def test_three_and_three_updates_equal_six(tiny, tmp_path, batch_size):
    settings = tiny | dict(batch_size=batch_size, samples=1, max_new_tokens=5, test_documents=0, freeze_encoder=False)
    settings |= dict(estimator="exact", mask_strategy="random", mask_count=2, mask_prob=0.5)
    selfsum.train("sample", out=tmp_path / "twice", **settings | {"updates": 3})
    twice = selfsum.train("sample", out=tmp_path / "twice", **settings | {"updates": 6})
    assert same_weights(twice.model, selfsum.train("sample", **settings | {"updates": 6}).model)


def test_sigterm_saves_and_says_how_to_resume(tiny, monkeypatch):
    step = Trainer.step
    monkeypatch.setattr(Trainer, "step", lambda *given: signal.raise_signal(signal.SIGTERM) or step(*given))
    with pytest.raises(SelfsumError, match=r"after update 1 .* same command again"):
        selfsum.train("sample", **tiny)
    assert load_checkpoint(plan_training({"dataset": "sample", "preset": "plain"})[1])["update"] == 1


def test_a_failed_save_leaves_the_last_checkpoint(tmp_path):
    run = Run(tmp_path)
    save_checkpoint(run, {"update": 1})
    soft, hard = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, hard))  # stands in for a full disk
    try:
        with pytest.raises(SelfsumError, match="File too large"):
            save_checkpoint(run, {"update": 2, "weights": torch.zeros(100_000)})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, (soft, hard))
    assert load_checkpoint(run) == {"update": 1}


def test_references_never_reach_training(tiny, rows, tmp_path):
    write_rows(rows, tmp_path / "with.jsonl")
    write_rows([{"text": row["document"] + "<script>"} for row in rows], tmp_path / "marked.csv")
    write_rows([{"text": row["document"]} for row in rows], tmp_path / "without.csv")
    labelled, bare, marked = (
        selfsum.train(tmp_path / name, **tiny) for name in ("with.jsonl", "without.csv", "marked.csv")
    )
    assert same_weights(labelled.model, bare.model) and "ROUGE" not in Report(bare).table()
    page = (marked.folder / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page and "<script" not in page


def test_a_runs_own_config_repeats_it(trained, tmp_path):
    assert same_weights(
        selfsum.train(config=trained.folder / "config.json", out=tmp_path / "again").model, trained.model
    )


def test_a_finished_run_without_a_comparison_is_not_saved_again(tiny, capsys):
    weights = selfsum.train("sample", **tiny | {"test_documents": 0}).model / "model.safetensors"
    written = weights.stat().st_mtime_ns
    selfsum.train("sample", **tiny | {"test_documents": 0})
    assert "done already" in capsys.readouterr().err and weights.stat().st_mtime_ns == written


def test_validation_logs_the_metrics_asked_for_that_the_data_allows(tiny, rows, tmp_path):
    write_rows([{"text": row["document"]} for row in rows], tmp_path / "bare.csv")
    settings = tiny | {"validation_metrics": "chrf, stats", "test_documents": 0}
    full, bare = (selfsum.train(dataset, **settings) for dataset in ("sample", tmp_path / "bare.csv"))
    summaries = [row["summary"] for row in full.lines("samples") if row["update"] == 2]
    references = load_corpus("sample").validation["references"][:3]
    assert full.lines("metrics")[-1]["chrf"] == selfsum.evaluate(summaries, references, metrics="chrf")["chrf"]
    assert "coverage" in bare.lines("metrics")[-1] and "chrf" not in bare.lines("metrics")[-1]
    with pytest.raises(SelfsumError, match="Did you mean 'bertscore'"):
        selfsum.train("sample", validation_metrics="bertscor")


def test_an_existing_run_is_kept_from_harm(trained, tmp_path, capsys):
    run = Run(shutil.copytree(trained.folder, tmp_path / "copy"))
    again = {"config": run.folder / "config.json", "out": run}
    before = logged(selfsum.train(**again))
    assert "done already" in capsys.readouterr().err and before == logged(trained)
    for change, message in [
        ({"beta": 0.9}, r"beta is 0\.9 here and 0\.15 there"),
        ({"updates": 1}, "updates is 1 here and 4 there"),
        ({"model": run.folder}, "would overwrite"),
    ]:
        with pytest.raises(SelfsumError, match=message):
            selfsum.train(**again | change)
    with run.claim("rl", {}, run.config["data_fingerprint"]), pytest.raises(SelfsumError, match="Another process"):
        selfsum.train(config=trained.folder / "config.json", out=run)


def test_changed_data_is_refused(tiny, rows, tmp_path):
    write_rows(rows, tmp_path / "news.jsonl")
    selfsum.train(tmp_path / "news.jsonl", **tiny)
    write_rows(rows[1:], tmp_path / "news.jsonl")
    with pytest.raises(SelfsumError, match="data has changed"):
        selfsum.train(tmp_path / "news.jsonl", **tiny | {"updates": 3})


def test_someone_elses_folder_is_not_written_to(tiny):
    with pytest.raises(SelfsumError, match="not a run folder"):
        selfsum.train("sample", out=tiny["judge"], **tiny)


def test_the_default_preset_follows_the_hardware_until_a_run_has_one(trained, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert plan_training({"dataset": "xsum"})[0].start.preset == "quick"
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert [plan_training({"dataset": name})[0].start.preset for name in ("xsum", "cnndm", "sample", "xsum.csv")] == [
        "thesis",
        "thesis",
        "quick",
        "quick",
    ]
    assert plan_training({"dataset": "xsum", "out": trained})[0].start.preset == "plain"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"updtes": 2}, "Did you mean 'updates'"),
        ({"updates": "many"}, "updates must be a whole number"),
        ({"updates": True}, "updates must be a whole number"),
        ({"updates": 0}, "updates must be at least 1"),
        ({"gamma": 2}, "gamma must be between 0 and 1"),
        ({"beta": float("nan")}, "beta must be a number"),
        ({"guards": "maybe"}, "guards must be true or false"),
        ({"preset": "quik"}, "Did you mean 'quick'"),
        ({"reward": "letter_t"}, "Did you mean 'letter-t'"),
        ({"finetune": {"warmup": 1}}, "Did you mean 'warmup_updates'"),
        ({"config": "missing.json"}, "missing.json"),
    ],
)
def test_a_bad_setting_is_named(settings, message):
    with pytest.raises(SelfsumError, match=message):
        selfsum.train("sample", **settings)


def test_a_model_of_the_wrong_kind_is_refused(tiny, trained, tmp_path):
    transformers.BertConfig().save_pretrained(tmp_path / "bert")
    for role in ("model", "predictor"):
        with pytest.raises(SelfsumError, match="cannot write text"):
            selfsum.train("sample", **tiny | {role: tmp_path / "bert"})
    with pytest.raises(SelfsumError, match="trained as a summarizer"):
        selfsum.train("sample", **tiny | {"predictor": trained})
    with pytest.raises(SelfsumError, match="Cannot load the model"):
        selfsum.train("sample", **tiny | {"model": tmp_path / "nothing"})


def test_a_long_document_is_cut_and_reported(tiny, rows, tmp_path, capsys):
    write_rows([{"text": " ".join([row["document"]] * 6)} for row in rows[:5]], tmp_path / "long.jsonl")
    selfsum.train(
        tmp_path / "long.jsonl",
        **tiny | dict(predictor=tiny["model"], max_document_tokens=2000, updates=1, batch_size=1),
    )
    said = capsys.readouterr().err
    assert all(f"The {reader}'s length limit cuts 3 of 3" in said for reader in ("summarizer", "predictor"))


def test_a_run_without_its_checkpoints_is_never_restarted(tiny, tmp_path):
    settings = tiny | {"test_documents": 0}
    run = selfsum.train("sample", **settings)
    shutil.rmtree(run.checkpoints)
    before = run.lines("metrics")
    assert selfsum.train("sample", **settings).lines("metrics") == before
    with pytest.raises(SelfsumError, match="without checkpoints"):
        selfsum.train("sample", **settings | {"updates": 3})


def test_out_of_memory_names_the_setting_to_lower(tiny, monkeypatch):
    monkeypatch.setattr(Trainer, "step", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(SelfsumError, match=r"Out of memory\. Lower micro_batch_size"):
        selfsum.train("sample", **tiny)
