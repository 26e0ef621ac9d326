"""What a run may go on with, and what a damaged run folder says."""

import json
import re
import shutil
import signal
from functools import lru_cache, partial
from types import SimpleNamespace

import pandas as pd
import pytest
import transformers
from test_train import same_weights

import selfsum
from selfsum import SelfsumError
from selfsum.cli.main import main
from selfsum.data.output import write_rows
from selfsum.report.page import Report
from selfsum.reward.fingerprint import fingerprint
from selfsum.rl.loop import Trainer
from selfsum.runs.folder import Run
from selfsum.sft.bookkeeping import Bookkeeper
from selfsum.training import presets
from selfsum.training.planning import plan_training


@pytest.fixture
def small(tiny):
    return tiny | {"test_documents": 0, "batch_size": 2, "max_new_tokens": 6}


@pytest.fixture
def supervised(bart):
    sizes = dict(batch_size=2, max_document_tokens=16, max_new_tokens=6, validation_documents=2, schedule="constant")
    return dict(dataset="sample", role="summarizer", model=bart, updates=2) | sizes


def stopped_after(update, monkeypatch, job, **settings):
    "Runs `job` until Ctrl-C is pressed during `update`."
    step, on_log = Trainer.step, Bookkeeper.on_log

    def press(now):
        return now == update and signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch, pytest.raises(SelfsumError, match=f"Stopped after update {update}"):
        patch.setattr(Trainer, "step", lambda self, *split: press(self.update + 1) or step(self, *split))
        patch.setattr(Bookkeeper, "on_log", lambda *a, **k: press(a[2].global_step) or on_log(*a, **k))
        job(**settings)


def page(run):
    return (run.folder / "report.html").read_text(encoding="utf-8")


def cut_short(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def near(documents, summaries, words):
    return [-abs(len(summary.split()) - words) for summary in summaries]


def closure(words):
    return lambda documents, summaries: near(documents, summaries, words)


class Near:
    def __init__(self, words):
        self.words, self.calls = words, []

    def __call__(self, documents, summaries):
        self.calls.append(len(summaries))
        return near(documents, summaries, self.words)


@pytest.mark.parametrize(
    "make", [lambda n: partial(near, words=n), closure, Near], ids=["partial", "closure", "object"]
)
def test_a_reward_with_other_arguments_is_refused(small, make):
    used = make(5)
    selfsum.train("sample", reward=used, **small | {"updates": 1})
    with pytest.raises(SelfsumError, match="the reward's words is 30 here and 5 there"):
        selfsum.train("sample", reward=make(30), **small | {"updates": 1})
    for updates, same in enumerate([used, make(5)], 2):
        assert selfsum.train("sample", reward=same, **small | {"updates": updates}).done == updates


def test_arguments_count_inside_a_namespace_or_behind_a_cache():
    def cached(words):
        helper = lru_cache(lambda summary: len(summary) - words)
        return lambda documents, summaries: list(map(helper, summaries))

    for make in (cached, lambda words: partial(near, words=SimpleNamespace(most=words))):
        assert fingerprint(make(5)) == fingerprint(make(5)) != fingerprint(make(30))


def test_the_report_may_be_set_otherwise_until_it_is_made(tiny, monkeypatch):
    stopped_after(1, monkeypatch, selfsum.train, dataset="sample", **tiny)
    assert "Judge" not in Report(selfsum.train("sample", **tiny | {"judge": None})).table()
    with pytest.raises(SelfsumError, match="judge is"):
        selfsum.train("sample", **tiny)


def test_a_constant_in_the_rewards_file_counts_and_its_text_is_not_stored(small, tmp_path):
    source = "KEY = 'secret-one'\n\ndef f(documents, summaries):\n    return [len(KEY + text) for text in summaries]\n"
    (file := tmp_path / "mine.py").write_text(source)
    run = selfsum.train("sample", reward=f"{file}:f", **small)
    assert "secret" not in json.dumps(run.config)
    file.write_text(source.replace("one", "two"))
    with pytest.raises(SelfsumError, match="the reward's KEY is"):
        selfsum.train("sample", reward=f"{file}:f", **small)


@pytest.mark.parametrize(("role", "family"), [("model", "bart"), ("predictor", "t5")])
def test_replaced_weights_are_refused_and_moved_ones_are_not(small, make_model, tmp_path, role, family):
    own = shutil.copytree(small[role], tmp_path / "own")
    run = selfsum.train("sample", **small | {role: own})
    before = run.config
    shutil.copy(f"{make_model(family, seed=1)}/model.safetensors", own)
    with pytest.raises(SelfsumError, match=f"{role} .* has other weights than when the run began"):
        selfsum.train("sample", **small | {role: own, "updates": 3})
    assert run.config == before and run.finished
    assert selfsum.train("sample", **small | {"updates": 3}).done == 3


def test_supervised_training_refuses_replaced_weights(supervised, make_model, tmp_path):
    settings = supervised | {"model": shutil.copytree(supervised["model"], tmp_path / "own")}
    selfsum.finetune(**settings)
    shutil.copy(f"{make_model('bart', seed=1)}/model.safetensors", settings["model"])
    with pytest.raises(SelfsumError, match="other weights"):
        selfsum.finetune(**settings | {"updates": 3})


@pytest.mark.parametrize("stage", ["rl", "supervised"])
def test_any_count_from_the_checkpoints_up_ends_the_run(small, supervised, monkeypatch, tmp_path, stage):
    job, settings = (partial(selfsum.train, "sample"), small) if stage == "rl" else (selfsum.finetune, supervised)
    stopped_after(3, monkeypatch, job, **settings | {"updates": 1000})
    with pytest.raises(SelfsumError, match="checkpoint is from update 3"):
        job(**settings | {"updates": 2})
    ended, direct = job(**settings | {"updates": 3}), job(**settings | {"updates": 3, "out": tmp_path / "direct"})
    assert ended.finished and same_weights(ended.model, direct.model)
    assert ended.lines("metrics")[-1] == direct.lines("metrics")[-1]


def test_the_same_data_may_have_moved(small, rows, tmp_path):
    for name in ("here.jsonl", "there.jsonl"):
        write_rows(rows, tmp_path / name)
    selfsum.train(tmp_path / "here.jsonl", out=tmp_path / "run", **small)
    assert selfsum.train(tmp_path / "there.jsonl", out=tmp_path / "run", **small | {"updates": 3}).done == 3


def test_the_advice_of_a_refusal_resumes_that_run(small, tmp_path, capsys):
    selfsum.train("sample", out=tmp_path / "run", **small)
    with pytest.raises(SelfsumError) as refusal:
        selfsum.train("sample", out=tmp_path / "run", **small | {"beta": 0.9})
    assert main(["train", *re.search("--config.*", str(refusal.value))[0].split()]) == 0
    assert "done already" in capsys.readouterr().err


def test_the_preset_may_change_but_a_setting_may_not_be_dropped(small, monkeypatch):
    selfsum.train("sample", gamma=0.3, **small)
    monkeypatch.setitem(presets.RL["plain",], "temperature", 0.5)
    assert selfsum.train("sample", gamma=0.3, **small | {"updates": 3}).config["temperature"] != 0.5
    with pytest.raises(SelfsumError, match=r"gamma is 0\.6 here and 0\.3 there"):
        selfsum.train("sample", **small | {"updates": 4})
    del small["updates"]
    assert (
        plan_training({"dataset": "sample", "gamma": 0.3, **small})[0].rl.updates > 3
    )  # a trial goes on to the preset's


def test_a_setting_newer_than_the_run_cannot_be_changed_either(trained, tmp_path):
    run = Run(shutil.copytree(trained.folder, tmp_path / "copy"))
    (run.folder / "config.json").write_text(json.dumps({k: v for k, v in run.config.items() if k != "top_k"}))
    with pytest.raises(SelfsumError, match="top_k is 5 here and None there"):
        selfsum.train(config=run.folder / "config.json", out=run, top_k=5)


def test_a_lost_extension_says_which_update_the_model_is(tiny, monkeypatch, capsys):
    run = selfsum.train("sample", **tiny)
    stopped_after(3, monkeypatch, selfsum.train, dataset="sample", **tiny | {"updates": 500})
    shutil.rmtree(run.checkpoints)
    selfsum.train("sample", **tiny | {"updates": 500})
    said = capsys.readouterr().err
    assert "The model is that of update 2" in said and "All 500" not in said
    assert " 2 updates" in page(run) and "500 updates" not in page(run) and "95% interval" in page(run)


@pytest.mark.parametrize("stage", ["rl", "supervised"])
def test_the_start_is_kept_if_it_did_best(tiny, supervised, monkeypatch, stage):
    if stage == "rl":
        validate = Trainer.validate

        def worsening(self, *split):
            values, samples = validate(self, *split)
            return values | {"reward": -self.update}, samples

        monkeypatch.setattr(Trainer, "validate", worsening)
        run = selfsum.train("sample", keep_best=True, validate_every=1, **tiny)
        assert "weights of update 0" in page(run)
    else:
        run = selfsum.finetune(**supervised, keep_best=True, learning_rate=50, warmup_updates=0)
    assert (run.done, run.kept) == (2, 0) and same_weights(run.model, tiny["model"])
    assert " 0 updates" in (run.model / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("config", ['{"theme": "dark"}', '{"format_version": 7}', "[]", "// settings"])
def test_a_users_own_config_json_is_one_line(tmp_path, capsys, config):
    (tmp_path / "model").mkdir()
    (tmp_path / "config.json").write_text(config)
    assert main(["train", "--dataset", "sample", "--out", str(tmp_path)]) == 1
    assert (
        str(tmp_path) in capsys.readouterr().err.splitlines()[-1] and (tmp_path / "config.json").read_text() == config
    )


@pytest.fixture
def copied(trained, tmp_path):
    "A finished run to damage, and the command that runs it again."
    run = Run(shutil.copytree(trained.folder, tmp_path / "copy"))
    return run, ["train", "--config", str(run.folder / "config.json"), "--out", str(run.folder)]


@pytest.mark.parametrize("name", ["finished", "model/model.safetensors", "model/selfsum.json", "comparison.json"])
def test_a_damaged_result_is_made_again_or_named(trained, copied, capsys, name):
    run, command = copied
    damage = (
        partial((run.folder / name).write_text, "") if name == "finished" else partial(cut_short, run.folder / name)
    )
    damage()
    assert main(command) == 0 and f"{name} is damaged" in capsys.readouterr().err
    assert same_weights(run.model, trained.model) and run.done == 4 and Report(run).comparison
    damage()
    shutil.rmtree(run.checkpoints)
    assert main(command) == 1 and f"{name} is damaged" in capsys.readouterr().err.splitlines()[-1]


def test_the_users_own_files_are_never_taken_for_damage(copied, capsys):
    run, command = copied
    shutil.rmtree(run.checkpoints)
    for file in (run.model / "notes.json", run.model / "mine.pt", run.folder / "my_config.json"):
        file.write_text("// mine")
    assert main(command) == 0 and "damaged" not in capsys.readouterr().err


def test_a_run_finished_on_files_that_were_read_otherwise_opens_and_goes_no_further(small, rows, tmp_path):
    pd.DataFrame(rows[:12]).to_excel(data := tmp_path / "news.xlsx")
    run = selfsum.train(data, **(small := small | {"updates": 1}))
    changed = run.config | {"data_fingerprint": "as it was read then"}
    (run.folder / "config.json").write_text(json.dumps(changed))
    with pytest.raises(SelfsumError, match="data has changed"):
        selfsum.train(data, **small)
    del changed["markup"]
    (run.folder / "config.json").write_text(json.dumps(changed))
    assert selfsum.train(data, **small).finished
    with pytest.raises(SelfsumError, match=r"data has changed.*`model` may name this one"):
        selfsum.train(data, **small | {"updates": 2})


def test_a_damaged_model_is_named_when_it_is_used(copied):
    cut_short(copied[0].model / "model.safetensors")
    with pytest.raises(SelfsumError, match=r"model\.safetensors is damaged"):
        selfsum.summarize("A document.", copied[0])


@pytest.mark.parametrize(
    ("text", "status", "said"), [("", 0, "is empty"), ("{}\n", 1, "Line 1"), ("\0\n", 1, "Line 1")]
)
def test_a_damaged_log_is_named(copied, capsys, text, status, said):
    (copied[0].folder / "metrics.jsonl").write_text(text)
    assert main(copied[1]) == status
    assert any(said in line and "metrics.jsonl" in line for line in capsys.readouterr().err.splitlines())


def test_a_damaged_supervised_run(supervised):
    run = selfsum.finetune(**supervised)
    whole = shutil.copytree(run.model, run.folder.with_name("whole"))
    cut_short(run.model / "model.safetensors")
    cut_short(run.checkpoints / "checkpoint-2" / "optimizer.pt")
    assert same_weights(selfsum.finetune(**supervised).model, whole)
    with pytest.raises(SelfsumError, match=r"optimizer\.pt is damaged\. Restore it, or delete"):
        selfsum.finetune(**supervised | {"updates": 3})


def test_a_full_disk_keeps_the_last_model_and_the_run(small, monkeypatch):
    from safetensors import SafetensorError

    def full(self, folder, **_):
        folder.mkdir()
        raise SafetensorError("Error while serializing: I/O error: No space left on device (os error 28)")

    run = selfsum.train("sample", **small)
    with monkeypatch.context() as patch, pytest.raises(SelfsumError, match=r"Cannot write .*model: .*No space left"):
        patch.setattr(transformers.PreTrainedModel, "save_pretrained", full)
        selfsum.train("sample", **small | {"updates": 3})
    assert run.done == 2 and not list(run.folder.rglob("*.partial"))
    assert selfsum.train("sample", **small | {"updates": 3}).done == 3
