"""The pointer-generator: its distribution, copying, coverage, decoding, and its run folder."""

import json

import pytest
import torch
from safetensors.torch import load_file

import selfsum
from selfsum import SelfsumError
from selfsum.data.output import write_rows
from selfsum.experiments.summeval import before_and_after, summaries_of
from selfsum.models.kinds import load_summarizer
from selfsum.models.pointer.network import START, PointerConfig, PointerGenerator
from selfsum.rl.policy import Policy, PolicySettings
from selfsum.runs.checkpoints import load_checkpoint
from selfsum.sft.trainer import summed_loss

SMALL = dict(embedding_size=16, hidden_size=24, min_new_tokens=0, max_new_tokens=12, validation_documents=8, dropout=0)
SOURCE = torch.tensor([[5, 10, 11, 10, 3], [6, 3, 0, 0, 0], [3, 0, 0, 0, 0]])  # two unknown words, none, and no text


def network(**config):
    torch.manual_seed(0)
    model = PointerGenerator(PointerConfig(10, 8, 8, **config))
    torch.nn.init.normal_(model.coverage_weight)
    return model


@pytest.mark.parametrize("coverage", [False, True])
def test_the_distribution_sums_to_one_with_unknown_words(coverage):
    probabilities = network(coverage=coverage)(SOURCE, SOURCE > 0, torch.tensor([[START, 10, 5]] * 3)).logits.exp()
    torch.testing.assert_close(probabilities.sum(-1), torch.ones(3, 3))
    assert (probabilities[0, :, 10:] > 1e-3).all() and (probabilities[1:, :, 10:] == 0).all()


def test_padding_changes_nothing():
    model, written = network(coverage=True), torch.tensor([[START, 6]])
    alone = model(SOURCE[1:2, :2], SOURCE[1:2, :2] > 0, written).logits
    torch.testing.assert_close(model(SOURCE, SOURCE > 0, written.expand(3, -1)).logits[1:2, :, :10], alone)


@pytest.mark.parametrize(("bias", "word"), [(1e4, 10), (-1e4, 7)], ids=["shut to copying", "shut to the vocabulary"])
def test_the_loss_is_finite_with_the_gate_at_either_end(bias, word):
    model = network(coverage=True)
    torch.nn.init.constant_(model.gate.bias, bias)
    logits = model(SOURCE, SOURCE > 0, torch.tensor([[START]] * 3)).logits
    (loss := summed_loss(logits, torch.tensor([[word], [7], [7]]))).backward()
    assert logits[0, 0, word] < -25 and loss.isfinite() and all(w.grad.isfinite().all() for w in model.parameters())


def pretrain(folder, pairs, **settings):
    write_rows([{"document": document, "summary": summary} for document, summary in pairs], folder / "toy.jsonl")
    settings = {"model": "pointer-generator", "out": folder / "run"} | SMALL | settings
    return selfsum.finetune(folder / "toy.jsonl", "summarizer", **settings)


@pytest.fixture(scope="module")
def copier(tmp_path_factory):
    "Trained to report who scored, where every name is outside the vocabulary."
    pairs = [(f"fan{i} said that player{i} scored in town{i}", f"player{i} scored .") for i in range(200)]
    return pretrain(tmp_path_factory.mktemp("copier"), pairs, vocabulary_size=9, updates=40, validate_every=10)


def test_a_trained_model_copies_a_word_that_it_has_never_seen(copier):
    assert "dvořák" not in load_summarizer(copier.folder).tokenizer.get_vocab()
    assert selfsum.summarize(["Ann said that Dvořák scored in Orm", ""], copier) == ["dvořák scored.", ""]
    assert {"model.safetensors", "tokenizer.json", "selfsum.json"} <= {file.name for file in copier.model.iterdir()}


def test_chapter_7_takes_its_run_folder(copier, tmp_path):
    (system,) = before_and_after(copier).values()
    assert summaries_of(system, [{"document": "Ann said that Bo scored in Orm"}], tmp_path) == ["bo scored."]


def test_coverage_switched_on_from_a_checkpoint_reduces_repeated_attention(tmp_path):
    "The task is to copy a list of unknown names. At this size, which words repeat differs between processors."
    lists = [" ".join(f"n{i}x{j}" for j in range(6 + i % 5)) for i in range(200)]
    pairs, repeated = list(zip(lists, lists, strict=True)), {False: 0.0, True: 0.0}
    for seed in range(3):
        shared = dict(vocabulary_size=5, num_beams=1, keep_best=False, coverage_weight=5, seed=seed)
        start = pretrain(tmp_path, pairs, out=tmp_path / str(seed), updates=20, coverage=False, **shared)
        assert not load_file(start.model / "model.safetensors")["coverage_weight"].any()
        for coverage in repeated:
            out = tmp_path / f"{seed}-{coverage}"
            run = pretrain(tmp_path, pairs, model=start.folder, out=out, updates=60, coverage=coverage, **shared)
            assert load_file(run.model / "model.safetensors")["coverage_weight"].any() == coverage
            summarizer, unseen = load_summarizer(run.folder, min_new_tokens=6), "w0 w1 w2 w3 w4 w5 w6 w7"
            source, mask = summarizer.inputs([unseen])
            written = torch.tensor([[START, *summarizer.target(unseen, unseen)[:-1]]])
            repeated[coverage] += summarizer.model(source, mask.bool(), written).coverage_loss.sum().item()
            assert not coverage or len(set(summarizer([unseen])[0].split())) >= 4
    assert repeated[True] < 0.75 * repeated[False]


def test_one_beam_is_greedy_and_lengths_are_kept(tmp_path, rows):
    run = pretrain(tmp_path, [(row["document"], row["summary"]) for row in rows], vocabulary_size=200, updates=3)
    documents, summarizer = (
        [row["document"] for row in rows[:5]],
        load_summarizer(run.folder, num_beams=1, min_new_tokens=2),
    )
    summarizer.model.vocabulary.bias.data[summarizer.end] += 2
    policy = Policy(summarizer, PolicySettings(eos_ban=2, train_eos=True))
    assert summarizer.generate(documents) == [episode.actions for episode in policy.greedy(policy.sample(documents))]

    summarizer.configure(num_beams=4, min_new_tokens=5, max_new_tokens=8, no_repeat_ngram_size=1)
    together = summarizer.generate(documents)
    assert together == [summarizer.generate([document])[0] for document in documents]
    assert all(5 < len(own) == len(set(own)) <= 8 for own in together)


def test_the_best_weights_are_kept_and_the_last_resumed(tmp_path, rows):
    pairs = [(row["document"], row["summary"]) for row in rows[:12]]  # few enough to overfit
    settings = dict(vocabulary_size=500, max_document_tokens=12, validate_every=5, num_beams=1)
    run = pretrain(tmp_path, pairs, updates=25, **settings)
    losses = {
        row["update"]: row["loss"] for row in run.lines("metrics") if row["split"] == "validation" and row["update"]
    }
    best = load_checkpoint(run, "best")
    assert best["update"] == min(losses, key=losses.get) < 25
    assert torch.equal(load_file(run.model / "model.safetensors")["gate.weight"], best["weights"]["gate.weight"])
    pretrain(tmp_path, pairs, updates=27, **settings)
    unbroken = pretrain(tmp_path, pairs, updates=27, out=tmp_path / "unbroken", **settings)
    assert run.lines("metrics")[-1] == unbroken.lines("metrics")[-1]


def test_it_is_no_predictor(copier):
    (copier.model / "selfsum.json").rename(aside := copier.folder / "aside.json")
    try:
        with pytest.raises(SelfsumError, match="can only be a summarizer"):
            selfsum.PredictorReward(copier.folder)
    finally:
        aside.rename(copier.model / "selfsum.json")
    with pytest.raises(SelfsumError, match="can only be a summarizer"):
        selfsum.finetune("sample", "predictor", model="pointer-generator")


def test_self_critical_training_goes_on_from_it(copier):
    dataset = copier.folder.parent / "toy.jsonl"
    settings = dict(updates=2, eos_ban=0, min_new_tokens=0, max_new_tokens=6, validation_documents=3, test_documents=3)
    run = selfsum.train(dataset, model=copier.folder, reward="rouge", judge=None, **settings)
    assert run.config["algorithm"] == "self-critical" and run.lines("metrics")[1]["greedy_reward"] == 1
    assert json.loads((run.model / "config.json").read_bytes())["model_type"] == "pointer-generator"
