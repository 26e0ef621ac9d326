"""Row by row against SummEval's own code."""

import json
import os

import golden
import numpy as np
import pytest

from selfsum.metrics.base import BERT
from selfsum.metrics.evaluation import evaluate

SLOW = pytest.mark.skipif(not os.environ.get("SELFSUM_SLOW_TESTS"), reason="set SELFSUM_SLOW_TESTS=1 to run")
MOVER = {"moverscore_stopwords": golden.FOLDER / "moverscore_stopwords.txt"}
SUPERT = {"supert_stopwords": golden.FOLDER / "supert_stopwords_in_bert_vocab.json"}
ROUGE = {f"rouge{n}": f"rouge_{n}_f_score" for n in "1234"} | {
    "rougeLsum": "rouge_l_f_score",
    "rougeSU": "rouge_su*_f_score",
    "rougeW": "rouge_w_1.2_f_score",
}
STATS = {"length": "summary_length"} | {key: key for key in ("coverage", "density", "compression")}
STATS |= {f"novel{n}": f"percentage_novel_{n}-gram" for n in "123"}
STATS |= {f"repeated{n}": f"percentage_repeated_{n}-gram_in_summ" for n in "123"}
BERTSCORE = {"bertscore": "bert_score_f1"} | {f"bertscore_{k}": f"bert_score_{k}" for k in ("precision", "recall")}

# metric, settings, our keys with the original's, tolerance
SEVERAL_REFERENCES = [
    ("rouge", {}, ROUGE, 1e-4),
    ("bleu", {}, {"bleu": "bleu"}, 1e-4),
    ("chrf", {}, {"chrf": "chrf"}, 1e-4),
    ("cider", {}, {"cider": "cider"}, 1e-4),
    ("bertscore", {}, BERTSCORE, 1e-3),
    ("moverscore", MOVER, {"moverscore": "mover_score@v2_distilbert"}, 1e-3),
]
ONE_REFERENCE = [
    *SEVERAL_REFERENCES,
    ("stats", {}, STATS, 1e-4),
    ("stats", {"stats_tokenizer": "whitespace"}, {key: f"{name}@whitespace" for key, name in STATS.items()}, 1e-4),
    (
        "moverscore",
        MOVER | {"moverscore_version": 1, "moverscore_model": BERT},
        {"moverscore": "mover_score@v1_bert_base_uncased"},
        1e-3,
    ),
    ("supert", SUPERT, {"supert": "supert@minilm"}, 1e-3),
    ("rouge_we", {"rouge_we_vectors": None}, {"rouge_we": "rouge_we_3_f@no_vectors"}, 1e-3),
    ("rouge_we", {}, {"rouge_we": "rouge_we_3_f@bert_input_table"}, 1e-3),
]
CASES = [
    pytest.param(
        group,
        *case,
        id=f"{group}-{next(iter(case[2].values()))}",
        marks=[SLOW] if group == "metrics_multi" and case[0].endswith("score") else [],
    )
    for group, cases in (("metrics", ONE_REFERENCE), ("metrics_multi", SEVERAL_REFERENCES))
    for case in cases
]


@pytest.mark.parametrize(("group", "metric", "settings", "keys", "tolerance"), CASES)
def test_rows(group, metric, settings, keys, tolerance, record_property):
    rows = golden.rows(group)
    scored = evaluate(rows, metrics=metric, **settings).rows
    ours = np.array([[row[key] for key in keys] for row in scored])
    theirs = np.array([[row[group][key] for key in keys.values()] for row in rows])
    record_property("largest gap", float(abs(ours - theirs).max()))  # xdist cannot send NumPy numbers
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance)


@pytest.mark.parametrize("positions", [(16, 17), pytest.param((0, 2, 18, 19), marks=SLOW)])
def test_blanc_help(positions):
    rows = [golden.rows("metrics")[i] for i in positions]
    ours = evaluate(rows, metrics="blanc", blanc_variant="help").scores["blanc"].rows["blanc"]
    assert ours == pytest.approx([row["metrics"]["blanc@help"] for row in rows], abs=0.01)


@SLOW
def test_summaqa(record_property):
    row = golden.rows("metrics")[17]
    pytest.importorskip("en_core_web_md")
    result = evaluate([row], metrics="summaqa", summaqa_entities="spacy:en_core_web_md")
    record_property("summaqa", float(result["summaqa"]))
    assert result["summaqa"] == pytest.approx(row["metrics"]["summaqa_avg_prob"], rel=0.1)
    assert result["summaqa_f"] == row["metrics"]["summaqa_avg_fscore"]
    assert "Not comparable" not in result.variants["summaqa"]


def test_pooled_corpus_values():
    expected = json.loads(golden.read("golden_corpus.json"))["metrics"]
    result = evaluate(golden.rows("metrics"), metrics="bleu, chrf")
    assert dict(result) == pytest.approx({key: expected[key] for key in result}, abs=1e-4)


@pytest.mark.parametrize("group", ["metrics", "metrics_multi"])
def test_meteor_follows_the_original(group, record_property):
    rows = golden.rows(group)
    ours = np.array(evaluate(rows, metrics="meteor").scores["meteor"].rows["meteor"])
    theirs = np.array([row[group]["meteor"] for row in rows])
    correlation, gap = float(np.corrcoef(ours, theirs)[0, 1]), float((ours - theirs).mean())
    record_property("correlation, mean gap", (correlation, gap))
    assert correlation >= 0.95 and abs(gap) < 0.03
