"""Every chapter's experiment under papermill, on tiny models. All ratings and marked errors here are invented."""

import csv
import json
import re
import shutil
from pathlib import Path
from statistics import fmean
from types import SimpleNamespace
from typing import get_args

import nbformat
import pytest
import torch
import transformers
from conftest import ROOT
from metrics import toy_bert
from rehearsal import judgements

from selfsum.data.corpus import head, load_corpus
from selfsum.data.output import write_rows
from selfsum.human.store import Store
from selfsum.human.study import Question
from selfsum.rl.reinforce import KLStrategy
from selfsum.runs.folder import Run
from selfsum.training.planning import plan_training

# A chapter's test is a function `test_chapter_<number>_...` in this file, or is in the files named here.
TESTED_ELSEWHERE = {
    "12": "test_check*.py",
}


@pytest.mark.parametrize("chapter", sorted(path.name for path in ROOT.glob("nbs/[0-9]*.ipynb")))
def test_every_chapter_has_a_test(chapter):
    number = chapter.split("_")[0]
    if pattern := TESTED_ELSEWHERE.get(number):
        assert any(chapter in path.read_text(encoding="utf-8") for path in Path(__file__).parent.glob(pattern))
    else:
        assert any(name.startswith(f"test_chapter_{int(number)}_") for name in globals()), "see TESTED_ELSEWHERE"


def by_heart(folder):
    "The T5 in `folder`, taught to predict three documents from their summaries, as chapter 4's example expects."
    rows, model = head(load_corpus("sample").validation, 3), transformers.AutoModelForSeq2SeqLM.from_pretrained(folder)
    texts = {"text": [row["references"][0] for row in rows], "text_target": [row["document"] for row in rows]}
    tokenizer, optimizer = (
        transformers.AutoTokenizer.from_pretrained(folder),
        torch.optim.Adam(model.parameters(), 1e-2),
    )
    batch = tokenizer(**texts, padding=True, truncation=True, max_length=64, return_tensors="pt")
    for _ in range(40):
        optimizer.zero_grad()
        model(**batch).loss.backward()
        optimizer.step()
    model.save_pretrained(folder)
    return folder


@torch.no_grad()
def doubter(masked, folder):
    "An entailment model that believes any text without the word `sailors`, as chapter 11's example expects."
    model = transformers.BertForSequenceClassification.from_pretrained(masked, id2label={0: "neutral", 1: "entailment"})
    model.bert.pooler.dense.weight.copy_(torch.eye(toy_bert.WIDTH))
    model.classifier.weight[0], model.classifier.weight[1] = 1000 * toy_bert.direction("leeds"), 0
    model.classifier.bias[1] = 2
    model.save_pretrained(folder)
    vocabulary = {token.replace("leeds", "sailors"): i for i, token in enumerate(toy_bert.VOCABULARY)}
    transformers.BertTokenizer(vocab=vocabulary).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def hub(make_model, bart, gpt2, tmp_path_factory):
    "A tiny model for each Hub id that a chapter names."
    bert, masked = (toy_bert.save(tmp_path_factory.mktemp("bert"), kind) for kind in ("Model", "ForMaskedLM"))
    return {
        "facebook/bart-base": bart,
        "google/flan-t5-small": by_heart(make_model("t5", dropout_rate=0.0)),
        "google/flan-t5-base": make_model("t5", seed=1),
        "distilbert/distilgpt2": gpt2,
        "HuggingFaceTB/SmolLM2-135M-Instruct": gpt2,
        "google-bert/bert-base-uncased": bert,
        "sentence-transformers/all-MiniLM-L6-v2": bert,
        "distilbert/distilbert-base-uncased": masked,
        "cross-encoder/nli-deberta-v3-xsmall": doubter(masked, tmp_path_factory.mktemp("nli")),
    }


@pytest.fixture(autouse=True)
def stand_ins(hub, tmp_path, monkeypatch):
    "The Hub is out of reach. A folder with a model's id as its path stands in for that model."
    for name, folder in hub.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).symlink_to(folder)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))


def outputs_of(notebook):
    "What an executed notebook `printed`, the kinds of thing that it has `shown`, and its `tables`."
    outputs = [output for cell in nbformat.read(notebook, 4).cells for output in cell.get("outputs", [])]
    bundles = [output.get("data", {}) for output in outputs]
    return SimpleNamespace(
        printed="".join(output.text for output in outputs if output.get("name") == "stdout"),
        shown=[kind for bundle in bundles for kind in bundle if kind != "text/plain"],
        tables=[cells(bundle["text/html"]) for bundle in bundles if "<table" in bundle.get("text/html", "")],
    )


@pytest.fixture
def chapter(execute, tmp_path):
    def run(name, **parameters):
        execute(name, **parameters)
        return outputs_of(tmp_path / "out.ipynb")

    return run


@pytest.fixture
def sizes(tiny):
    return {name: value for name, value in tiny.items() if name not in ("updates", "preset")} | dict(
        checker=None, words=None
    )


def cells(html):
    "The text of a table's cells, row by row."
    return [
        [re.sub(r"<[^>]*>", "", cell).strip() for cell in re.findall(r"<t[dh]\b[^>]*>(.*?)</t[dh]>", row, re.DOTALL)]
        for row in html.split("</tr>")[:-1]
    ]


def read_csv(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def logged(folder, key, split="train"):
    return [row[key] for row in Run(folder).lines("metrics") if row["split"] == split]


def test_chapter_1_measures_the_corpus(chapter, rows, bart):
    result, tokenizer = chapter("01_data.ipynb", overrides={"max_document_tokens": 5}), transformers.AutoTokenizer
    counts = dict(re.findall(r"(\w+_half) +(\d+) documents", result.printed))
    assert int(counts["first_half"]) + int(counts["second_half"]) == len(rows)
    ids = tokenizer.from_pretrained(bart)([row["document"] for row in rows], add_special_tokens=False)["input_ids"]
    assert f"of {fmean(map(len, ids)):.0f} tokens on average. The cut at 5 touches 100.0%" in result.printed
    assert result.shown == ["image/png"]


def test_chapter_2_trains_in_both_directions(chapter, bart, tmp_path):
    overrides = {"max_document_tokens": 32, "max_new_tokens": 12, "validation_documents": 3, "learning_rate": 0.01}
    result = chapter("02_sft.ipynb", model=bart, updates=10, out="both", overrides=overrides)
    for role in ("summarizer", "predictor"):
        start, *_, end = logged(run := Run(tmp_path / "both" / role), "loss", "validation")
        assert end < start - 0.1 and run.config["role"] == role and run.finished
        assert f"{role}, on 3 → 3 validation documents: loss {start:.3f} → {end:.3f}" in result.printed
    assert result.shown == ["image/png"] * 2


def test_chapter_3_trains_with_every_kind_of_anchor_and_without(chapter, sizes, tmp_path):
    chapter("03_reinforce.ipynb", updates=3, out="t", overrides=sizes | {"learning_rate": 0.02})
    runs = {name: Run(tmp_path / f"t-discounted-{name}") for name in get_args(KLStrategy)}
    assert all((run.config["kl_strategy"], run.config["gamma"]) == (name, 0.9) for name, run in runs.items())
    assert logged(tmp_path / "t-free", "beta") == [0] * 3 and min(logged(tmp_path / "t", "beta")) > 0
    # All start alike, and then each anchor pulls in its own way.
    runs = [*runs.values(), tmp_path / "t", tmp_path / "t-free"]
    assert len({logged(run, "reward")[0] for run in runs}) == 1
    assert len({logged(run, "grad_norm")[-1] for run in runs}) == 7


def test_chapter_4_compares_the_estimators(chapter):
    result = chapter("04_reward.ipynb", documents=2, overrides={"max_document_tokens": 32})
    estimators, _, swaps = result.tables
    summary = load_corpus("sample").validation[2]["references"][0]
    assert [row[0] for row in estimators[1:]] == ["gradient", "gradient, ω = 1", "exact", "exact, ω = 1"]
    assert {row[1] for row in estimators[1:]} == {summary}
    assert len(swaps[1:]) == 6 and all(text != summary for *_, text in swaps[1:])
    assert any(float(true) != float(swapped) for _, true, swapped, _ in swaps[1:])
    assert result.shown[-2:] == ["image/png", "text/html"]


def test_chapter_5_finds_a_winner_that_chapter_6_accepts(chapter, tmp_path):
    (tmp_path / "mine.py").write_text("def hide(summary, start, end, rng):\n    return 'it'")
    given = dict(documents=2, out=2024, masks="mine.py:hide", overrides={"max_document_tokens": 32})
    result = chapter("05_grid_search.ipynb", **given)
    leaders, findings, rivals = result.tables
    assert [row[0] for row in rivals[1:]] == ["near", "contextual", "mine.py:hide", "gradient"]
    assert "not in this grid" not in str(rivals) and "36 of the thesis's rewards and 57 others" in result.printed
    aucs = [float(row[-1]) for row in leaders[1:]]
    assert len(aucs) == 10 and aucs == sorted(aucs, reverse=True) and 1 >= aucs[0] > aucs[-1] >= 0
    verdicts = {claim: verdict for claim, _, verdict in findings[1:]}
    assert verdicts["a larger predictor is worse"] == "inconclusive"
    assert set(verdicts.values()) == {"inconclusive", "not tested"}  # two documents decide nothing
    winner = json.loads((tmp_path / "2024/winner.json").read_bytes())
    config = plan_training({"dataset": "sample", "config": tmp_path / "2024/winner.json"})[0]
    assert winner["estimator"] == "exact" and winner.items() <= config.flat().items()
    assert "sample-quick/rl-winner" in result.printed


def test_chapter_6_trains_and_shows_its_progress_in_the_terminal(papermill, sizes, tmp_path):
    done = papermill("06_rl.ipynb", "-p", "updates", "3", "-p", "overrides", json.dumps(sizes), lesson_updates=1)
    assert done.returncode == 0, done.stderr[-5000:]
    assert "Preset quick" in done.stderr and "95% interval" in done.stderr
    result = outputs_of(tmp_path / "out.ipynb")
    assert logged(tmp_path / "runs/sample-quick/rl", "update") == [1, 2, 3]
    assert [len(table) - 1 for table in result.tables[:4]] == [2, 3, 4, 5]  # a row for each plain loop so far
    assert result.shown[5:] == ["image/png", "text/html", "text/html", "text/html"]


@pytest.fixture
def gated(sizes, random_checker, hub):
    judge = hub["cross-encoder/nli-deberta-v3-xsmall"]
    return sizes | dict(
        checker=random_checker, truth_judge=str(judge), words=6, batch_size=2, samples=2, warm_start_documents=2
    )


def test_chapter_6_opens_and_ends_with_the_verdict_on_its_run(chapter, gated, tmp_path):
    result = chapter("06_rl.ipynb", updates=2, lesson_updates=0, overrides=gated)
    config = Run(tmp_path / "runs/sample-quick/rl").config
    assert (config["checker"], config["words"]) == (gated["checker"], 6)
    assert any(row[0] == "Share judged true" for row in result.tables[-1])
    cells = json.loads((tmp_path / "out.ipynb").read_bytes())["cells"]
    first, *others, last = (json.dumps(cell["outputs"]) for cell in cells if cell.get("outputs"))
    assert "sample under the preset quick" in first and "hands over" in first and "hands over" in last
    assert sum("leaves the lesson's loops out" in shown for shown in others) == 4


def test_chapter_13_trains_verifies_and_reads_a_long_document(chapter, gated, tmp_path):
    result = chapter("13_truth.ipynb", updates=2, documents=2, checker=gated["checker"], overrides=gated)
    assert len(logged(tmp_path / "runs/sample-quick/rl", "supported")) == 2
    assert [row[0] for row in result.tables[0][1:]] == ["untrained", "trained", "trained and verified"]
    assert all(row[2] and row[3] for row in result.tables[1]) and "from character" in result.printed


def test_chapter_7_compares_a_run_with_its_start(chapter, trained, tmp_path):
    counts = {"documents": 3, "search_documents": 2}
    chapter("07_summeval.ipynb", run=str(trained.folder), metrics="rouge, stats", out="tables", **counts)
    records = read_csv(tmp_path / "tables/table_b.csv")
    lengths = {record["system"]: float(record["value"]) for record in records if record["key"] == "length"}
    assert list(lengths) == ["before", "after", "after*", "after†", "lead-1", "lead-3"]
    assert lengths["lead-1"] < lengths["lead-3"] and {record["documents"] for record in records} == {"3"}
    assert "rougeLsum" in (tmp_path / "tables/table_a.tex").read_text("utf-8")


def test_chapter_7_takes_no_single_seed_as_its_baseline(chapter, trained, tmp_path):
    edited = {"seed": 5, "fingerprints": trained.config["fingerprints"] | {"edits": {"Trainer": "abc"}}}
    for name, changes in {"one": {}, "two": {"seed": 9}, "edited": edited}.items():
        config = shutil.copytree(trained.folder, tmp_path / name) / "config.json"
        config.write_text(json.dumps(trained.config | changes), encoding="utf-8")
    counts = dict(documents=2, length_controls=False, metrics="rouge", out="tables")
    *_, recipes = chapter("07_summeval.ipynb", systems="one, two, edited", **counts).tables
    assert read_csv(tmp_path / "tables/table_a.csv")[0]["system"] == "start"
    assert recipes[0][1] == "one (2 seeds)" and recipes[0][2].startswith("edited")


def test_chapter_8_builds_a_study_of_a_run_and_then_analyses_its_ratings(chapter, trained, rows, tmp_path):
    (folder := tmp_path / "runs/sample-plain").mkdir(parents=True)
    (folder / "rl").symlink_to(trained.folder)
    result = chapter("08_human_eval.ipynb", preset="plain", documents=3, judged="absent.jsonl")
    assert "Systems: before, after, reference." in result.printed and "Nothing has been rated yet" in result.printed

    store, values = Store(folder / "human/study.db"), {"before": 2, "after": 3, "reference": 5}
    for item in store.study.items:
        for system, value in values.items():
            store.save("test", Question(item.doc_id, system, "", "relevance"), value)
    write_rows(judgements(rows), tmp_path / "judged.jsonl")
    *_, means, verdicts = chapter("08_human_eval.ipynb", preset="plain", documents=3, judged="judged.jsonl").tables
    assert {row["system"]: float(row["mean"]) for row in read_csv(folder / "human/means.csv")} == values
    assert [row[1][:4] for row in means[-3:]] == ["5.00", "4.00", "3.00"]
    assert verdicts[-1] == ["relevance", "3", "3", "3", "0"]  # six documents give p = 1/32, too much for Holm


def test_chapter_9_trains_a_pointer_generator_on_two_metrics(chapter, rows, tmp_path):
    write_rows(judgements(rows), tmp_path / "judged/chaganty.jsonl")
    overrides = dict(vocabulary_size=200, embedding_size=8, hidden_size=8, batch_size=2, bertscore_layer=1)
    overrides |= dict(max_document_tokens=30, min_new_tokens=4, max_new_tokens=8, eos_ban=4, validation_documents=2)
    counts = {"pretrain_updates": 3, "updates": 2, "documents": 5}
    result = chapter("09_bertscore_rl.ipynb", out="paper", judged="judged", overrides=overrides, **counts)
    for reward in ("rouge", "bertscore"):
        config = (run := Run(tmp_path / "paper" / reward)).config
        assert (config["reward"], config["algorithm"], config["model"]) == (reward, "self-critical", "paper/baseline")
        assert len(logged(run, "greedy_reward")) == 2 and min(logged(run, "grad_norm")) > 0
    systems = {row["system"] for row in read_csv(tmp_path / "paper/table.csv")}
    assert systems == {"baseline", "RL-ROUGE", "RL-BERTScore", "RL-mix"}
    assert "rouge" in (mix := Run(tmp_path / "paper/mix").config["reward"]) and "bertscore" in mix
    spearman = {row[1]: float(row[2]) for row in result.tables[0][1:]}
    assert list(spearman) == ["rouge", "bertscore", "bleu", "mix"] and spearman["rouge"] > 80
    assert "There is no summeval.jsonl" in result.printed


def test_chapter_10_races_the_algorithms_and_tries_another_policy_and_domain(chapter, sizes, rows, tmp_path):
    write_rows([{"text": row["document"]} for row in rows], tmp_path / "papers.csv")
    result = chapter("10_algorithms.ipynb", updates=2, domain="papers.csv", domain_updates=1, out="r", overrides=sizes)
    algorithms, credits, rewarded, _ = result.tables
    for name, *_ in rewarded[1:]:
        config = Run(tmp_path / f"r/reward-{name}").config
        assert name in (config["algorithm"], config["credit"]) and config["reward"] == "predictor"
    assert [row[0] for row in algorithms[1:]] == ["reinforce", "leave-one-out", "value-baseline", "ppo"]
    assert [row[0] for row in credits[1:]] == ["dense", "summed", "attention"]
    for name, reward, *_ in algorithms[2:] + credits[2:]:
        config = (run := Run(tmp_path / f"r/letter-t-{name}")).config
        assert name in (config["algorithm"], config["credit"]) and reward == f"{fmean(logged(run, 'reward')):.2f}"
    (chat,), adapted = (tmp_path / "r").glob("*-numbers"), Run(tmp_path / "r/papers")
    assert Run(chat).config["reward"].endswith("quoted_numbers") and logged(chat, "update") == [1, 2]
    assert adapted.config["dataset"] == "papers.csv" and logged(adapted, "grad_norm")[0] > 0


def test_chapter_11_correlates_the_measures_with_ratings_and_marked_errors(chapter, rows, tmp_path):
    for name in ("summeval", "cliff_xsum"):
        write_rows(judgements(rows), tmp_path / f"invented/{name}.jsonl")
    result = chapter("11_metric.ipynb", judged="invented", spans="invented", blanc_documents=1)
    relevance, _, ends, aucs = ({row[0]: row[1:] for row in table[1:]} for table in result.tables)
    by_document = {name: float(relevance[name][1].split()[0]) for name in ("length", "overlap", "support")}
    assert by_document == {"length": -1, "overlap": 1, "support": 1} and {"score", "SUPERT"} < relevance.keys()
    assert float(aucs["overlap"][0].split()[0]) == 1 and float(aucs["support"][0].split()[0]) > 0.9
    best, worst = (float(auc) for auc, _ in ends.values())
    assert best > worst and "reward" in aucs and "There is no chaganty.jsonl" in result.printed


def test_a_misspelt_parameter_fails(papermill, tmp_path):
    done = papermill("06_rl.ipynb", "-p", "updtes", "2")
    assert done.returncode != 0 and "Did you mean 'updates'" in done.stderr and not (tmp_path / "runs").exists()


def test_no_notebook_switches_gradients_off_for_good():
    "Notebooks may share a kernel, so such a switch belongs in a `with` block or a decorator."
    notebooks = list((ROOT / "nbs").rglob("*.ipynb"))
    lasting = re.compile(r"^\s*[\w.]*\b(set_grad_enabled|no_grad|inference_mode)\(", re.MULTILINE)
    assert notebooks and lasting.search("x = 1\ntorch.set_grad_enabled(False)")
    for path in notebooks:
        assert not any(lasting.search(cell.source) for cell in nbformat.read(path, 4).cells), path
