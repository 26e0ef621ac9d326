"""Supervised training, longer position tables, and the thesis's whole chain on a tiny BART."""

import json
import signal
import sys
from types import SimpleNamespace

import families
import numpy as np
import pytest
import torch
import transformers
from test_train import logged, same_weights

import selfsum
from selfsum import SelfsumError
from selfsum.data.output import write_rows
from selfsum.models.kinds import load_summarizer
from selfsum.models.positions import extend_positions
from selfsum.models.predictor import Pair
from selfsum.runs.folder import Run
from selfsum.sft import trainer
from selfsum.sft.bookkeeping import Bookkeeper
from selfsum.training.planning import plan_finetuning, plan_training


@pytest.fixture
def small(bart):
    return dict(
        model=bart, updates=4, batch_size=4, warmup_updates=1, learning_rate=0.01, validation_documents=3
    ) | dict(max_document_tokens=30, max_new_tokens=10)


def load(name):
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)


@pytest.mark.parametrize(
    ("role", "optimizer"), [("summarizer", "adamw"), ("predictor", "adafactor"), ("predictor", "adam8bit")]
)
def test_both_directions_learn(small, role, optimizer):
    run = selfsum.finetune("sample", role, **small | {"updates": 12, "optimizer": optimizer})
    start, *_, end = (row for row in run.lines("metrics") if row["split"] == "validation")
    rates = [row["learning_rate"] for row in run.lines("metrics") if row["split"] == "train"]
    assert end["loss"] < start["loss"] - 0.1 and ("rougeLsum" in end) == (role == "summarizer")
    assert rates == pytest.approx([0, *np.linspace(0.01, 0, 12)[:-1]])
    assert run.folder.name == role and json.loads((run.model / "selfsum.json").read_bytes())["role"] == role
    if role == "predictor":
        assert selfsum.PredictorReward(run, idf_power=1).idf.table["the"] == 1


@pytest.mark.parametrize(
    ("role", "settings"),
    [
        ("summarizer", {"preset": "strong", "weights": "4bit", "keep_best": True, "micro_batch_size": 4}),
        ("summarizer", {"lora_rank": 0}),
        ("predictor", {}),
    ],
)
def test_a_decoder_only_model_learns_what_it_is_later_asked(small, chat_model, rows, tmp_path, role, settings):
    for split in ("train", "validation", "test"):  # the same two pairs, once they are cut
        write_rows([row | {"document": f"{row['document']} {split}"} for row in rows[:2]], tmp_path / f"{split}.jsonl")
    settings = small | {"model": chat_model, "updates": 8, "label_smoothing": 0, "precision": "float32"} | settings
    run = selfsum.finetune(tmp_path, role, **settings)
    start, *_, end = (row["loss"] for row in run.lines("metrics") if row["split"] == "validation")
    documents, summaries = ([row[name] for row in rows[:2]] for name in ("document", "summary"))
    if role == "summarizer":
        saved = load_summarizer(run.folder, precision="float32")
        targets = list(map(saved.target, documents, summaries))
        losses = -saved.log_likelihoods(saved.decoder(*saved.inputs(documents)), targets).detach()
    else:
        saved = selfsum.PredictorReward(run, max_document_tokens=30, precision="float32").predictor
        pairs = zip(summaries, documents, strict=True)
        losses = torch.cat(saved.losses([Pair(saved.source(a).cut(10).ids, saved.target(b).body) for a, b in pairs]))
    assert end < start - 0.5 and float(losses.mean()) == pytest.approx(end, abs=1e-3)


def test_adamw_stands_in_aloud(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "bitsandbytes", None)
    assert trainer._optimizer_name("adam8bit") == "adamw_torch_fused" and "plain AdamW" in capsys.readouterr().err


def test_examples_swap_sides_mask_one_run_and_pad_to_eights(bart, rows):
    model, tokenizer = load(bart)
    row = {"document": rows[0]["document"], "references": ["Bridge to close for a year"]}
    forward, backward = (
        trainer.Examples(model, tokenizer, trainer.SFTSettings(role=role, mask_token="mask", max_document_tokens=21))
        for role in ("summarizer", "predictor")
    )
    summary, document = tokenizer.encode(row["references"][0]), tokenizer.encode(row["document"])
    assert forward(row) == {
        "input_ids": [*document[:22], 2],
        "decoder_input_ids": [2, *summary[:-1]],
        "labels": [-100, *summary[1:]],
    }
    assert backward(row)["input_ids"] == summary and backward(row)["labels"] == [-100, *document[1:22]]
    masked = [backward(row, np.random.default_rng(seed))["input_ids"] for seed in range(20)]
    assert {ids.count(tokenizer.mask_token_id) for ids in masked} == {1, 2, 3}
    batch = forward.collate([forward(row)])
    assert all(tensor.shape[1] % 8 == 0 for tensor in batch.values()) and batch["attention_mask"].sum() == 23


@pytest.mark.parametrize("key", ["bart", "t5", "t5gemma", "gpt2", "phi3", "llama"])
def test_dropout_holds_for_every_family_that_has_any(key, bart, t5, gpt2, tmp_path, capsys):
    folder, ids = families.save(key, tmp_path, {"bart": bart, "t5": t5, "gpt2": gpt2}), torch.arange(5, 15)[None]
    for dropout in (0, 0.5):
        model = trainer._load(folder, [], trainer.SFTSettings(role="summarizer", dropout=dropout))[0].train()
        steady = torch.equal(*(model(input_ids=ids, labels=ids).logits for _ in range(2)))
        assert steady == (not dropout or key == "llama")
    assert ("dropout has no effect" in capsys.readouterr().err) == (key == "llama")


def test_accumulation_does_not_change_the_update(make_model, small, tmp_path):
    still = small | {"dropout": 0, "updates": 1, "model": make_model("bart", seed=2), "max_new_tokens": 200}
    whole, pieces = (
        logged(
            selfsum.finetune(
                "sample", "summarizer", out=tmp_path / str(n), micro_batch_size=n, **still | {"validation_documents": 1}
            )
        )[1]
        for n in (4, 1)
    )
    assert [pieces["loss"], pieces["grad_norm"]] == pytest.approx([whole["loss"], whole["grad_norm"]], rel=1e-4)


def test_a_stopped_run_ends_like_an_unbroken_one(small, tmp_path, monkeypatch):
    settings, on_log = small | {"micro_batch_size": 2, "validate_every": 2}, Bookkeeper.on_log

    def interrupted(self, args, state, *rest, **named):
        if state.global_step == 2:
            signal.raise_signal(signal.SIGINT)
        on_log(self, args, state, *rest, **named)

    with monkeypatch.context() as patch, pytest.raises(SelfsumError, match="Stopped after update 2"):
        patch.setattr(Bookkeeper, "on_log", interrupted)
        selfsum.finetune("sample", "predictor", out=tmp_path / "broken", **settings)
    (tmp_path / "broken" / "checkpoints" / "checkpoint-3").mkdir()  # as a kill during a save leaves it
    resumed = selfsum.finetune("sample", "predictor", out=tmp_path / "broken", **settings)
    unbroken = selfsum.finetune("sample", "predictor", **settings)
    assert same_weights(resumed.model, unbroken.model) and logged(resumed) == logged(unbroken)
    assert [folder.name for folder in resumed.checkpoints.iterdir()] == ["checkpoint-4"]


def test_a_non_finite_loss_never_reaches_the_weights(small, monkeypatch):
    monkeypatch.setattr(trainer, "summed_loss", lambda logits, *_: logits.sum() * torch.nan)
    assert same_weights(selfsum.finetune("sample", "predictor", **small).model, small["model"])


def test_a_predictor_without_references(small, rows, tmp_path):
    write_rows([{"text": row["document"]} for row in rows], tmp_path / "bare.csv")
    with pytest.raises(SelfsumError, match=r"no summaries.*summaries_from"):
        selfsum.finetune(tmp_path / "bare.csv", "predictor", **small)
    run = selfsum.finetune(tmp_path / "bare.csv", "predictor", summaries_from=small["model"], **small)
    document, summary = next(iter(json.loads((run.folder / "own_summaries.json").read_bytes()).items()))
    assert summary == selfsum.summarize(document, small["model"], max_document_tokens=30, max_new_tokens=10)
    assert not same_weights(run.model, small["model"])


@pytest.mark.parametrize(
    ("init", "first_kept", "second_copied"),
    [("copy", True, True), ("random_half", True, False), ("random", False, False)],
)
def test_positions_grow_and_reload_plainly(bart, tmp_path, init, first_kept, second_copied):
    model, original = load(bart)[0], load(bart)[0]
    extend_positions(model, 2048, init)
    model.save_pretrained(tmp_path)
    reloaded = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    for stack in ("encoder", "decoder"):
        new, old = (getattr(one.model, stack).embed_positions.weight for one in (reloaded, original))
        assert (torch.equal(new[:1026], old), torch.equal(new[1026:], old[2:])) == (first_kept, second_copied)
    ids = torch.randint(5, 500, (1, 2048))
    torch.testing.assert_close(reloaded(ids).logits, model(ids).logits)


@pytest.mark.parametrize(("dataset", "positions"), [("xsum", 1024), ("cnndm", 2048)])
def test_the_thesis_chain(dataset, positions, bart, rows, tmp_path, monkeypatch, capsys):
    long = [{"document": " ".join([row["document"]] * 5), "summary": row["summary"][:40]} for row in rows[:6]]
    assert min(len(load(bart)[1].encode(row["document"])) for row in long) > 1024
    write_rows(long, tmp_path / "data" / dataset / "train.jsonl")
    monkeypatch.setenv("SELFSUM_DATA_DIR", str(tmp_path / "data"))
    brief = dict(updates=2, batch_size=2, max_new_tokens=6)
    settings = brief | dict(
        preset="thesis",
        judge=None,
        validation_metrics="chrf",
        test_documents=0,
        finetune=brief | {"model": bart, "warmup_updates": 0},
    )
    run = selfsum.train(dataset, **settings)
    said = capsys.readouterr().err
    assert said.count("chapter 2 trains it first") == 2 and ("cuts 2 of 2" in said) == (dataset == "xsum")
    summarizer, predictor = (Run(run.folder.with_name(role)) for role in ("summarizer", "predictor"))
    assert (run.config["model"], run.config["predictor"]) == (str(summarizer.folder), str(predictor.folder))
    assert (summarizer.config["train_part"], run.config["train_part"]) == ("first_half", "second_half")
    assert not same_weights(run.model, summarizer.model) and (run.folder / "idf.json").exists()
    assert load(run.model)[0].config.max_position_embeddings == positions
    selfsum.train(dataset, **settings | {"updates": 3})
    assert capsys.readouterr().err.count("Using chapter 2's") == 2


@pytest.mark.parametrize(
    ("preset", "dataset", "supervised", "reinforced"),
    [
        ("thesis", "xsum", ("facebook/bart-base", 1e-4, 15000, 1024, 128), (16, 1e-5, 800, 0.014, 0.9, "thesis")),
        (
            "thesis-large",
            "xsum",
            ("facebook/bart-large", 3e-5, 15000, 1024, 128),
            (12, 5e-6, 800, 0.015, 0.95, "thesis-large"),
        ),
        ("thesis", "cnndm", ("facebook/bart-base", 1e-4, 22000, 2048, 160), (12, 1e-5, 1100, 0.03, 0.9, "thesis")),
        ("thesis-large", "cnndm", ("facebook/bart-large", 3e-5, 12000, 2048, 160), (5, 1e-5, 300, 0.03, 0.9, "thesis")),
    ],
)
def test_the_presets_are_the_published_tables(preset, dataset, supervised, reinforced):
    chosen = {"dataset": dataset, "preset": preset}
    sft, rl, letter = (
        plan_finetuning(chosen | {"role": "summarizer"})[0],
        SimpleNamespace(**plan_training(chosen)[0].flat()),
        plan_training(chosen | {"reward": "letter-t"})[0].rl,
    )
    assert (sft.model, sft.learning_rate, sft.updates, sft.max_document_tokens, sft.max_new_tokens) == supervised
    assert (sft.batch_size, sft.warmup_updates, sft.label_smoothing, sft.weight_decay, sft.num_beams) == (
        64,
        500,
        0.1,
        0.01,
        4,
    )
    assert (rl.batch_size, rl.learning_rate, rl.updates, rl.beta, rl.gamma) == reinforced[:5]
    assert Run(rl.predictor).folder.parent.name == f"{dataset}-{reinforced[5]}"
    assert (rl.estimator, rl.samples_reducer, rl.idf_power, rl.eos_ban, rl.train_eos, rl.samples) == (
        "exact",
        "min",
        1,
        16,
        False,
        1,
    )
    assert (letter.batch_size, letter.learning_rate, letter.beta, letter.gamma, letter.updates) == (
        16,
        1e-5,
        0.3,
        0,
        1200,
    )
