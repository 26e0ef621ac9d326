"""Worked examples of the metrics that need no model."""

import math

import pytest
import sacrebleu

from selfsum.errors import SelfsumError
from selfsum.metrics.evaluation import evaluate


def test_bleu_by_hand():
    result = evaluate(["a b c d e", "f g h"], ["a b c d x", "f g h"], metrics="bleu")
    assert [row["bleu"] for row in result.rows] == pytest.approx([100 * (4 / 5 * 3 / 4 * 2 / 3 * 1 / 2) ** 0.25, 100])
    assert result["bleu"] == pytest.approx(100 * (7 / 8 * 5 / 6 * 3 / 4 * 1 / 2) ** 0.25)  # pooled, not the mean


def test_chrf_by_hand():
    recall = (2 / 3 + 1 / 2) / 2  # "ab" has two orders of n-gram, and a precision of 1 in both
    assert evaluate(["a b"], ["abc"], metrics="chrf")["chrf"] == pytest.approx(100 * 5 * recall / (4 + recall))


def test_rows_may_differ_in_their_number_of_references():
    summaries = ["the old bridge closes in May", "fog delays the morning ferry"]
    streams = [["the bridge closes in June", "fog delays the ferry"], ["the old bridge closes soon", None]]
    result = evaluate(summaries, list(zip(*streams, strict=True)), metrics="bleu, chrf")
    assert result["bleu"] == pytest.approx(sacrebleu.corpus_bleu(summaries, streams).score)
    assert result["chrf"] == pytest.approx(sacrebleu.corpus_chrf(summaries, streams).score)


def test_cider_by_hand():
    # Every n-gram weighs ln 2. Of four orders, words and bigrams match; the lengths differ by one.
    value = evaluate(["a b", "x"], ["a b c", "y"], metrics="cider").rows[0]["cider"]
    assert value == pytest.approx(10 * (2 / math.sqrt(2 * 3) + 1 / math.sqrt(1 * 2)) / 4 * math.exp(-1 / 72))
    assert "one row" in evaluate(["a b"], ["a b"], metrics="cider").variants["cider"]


def test_meteor_by_hand():
    result = evaluate(["the bridges close"], [["fog", "the old bridge will close"]], metrics="meteor")
    earned = 0.25 + 0.6 * 0.75 + 0.75  # a function word, a stem, a content word: three matches in three chunks
    precision, recall = earned / 1.75, earned / 2.75
    assert result["meteor"] == pytest.approx(precision * recall / (0.85 * precision + 0.15 * recall) * (1 - 0.6))
    assert "Not comparable" in result.variants["meteor"]


def test_rouge_we_by_hand(tmp_path):
    (file := tmp_path / "vectors.txt").write_text(
        "5 3\nold 1 0 0\nbridg 0 1 0\nshut 0 0 1\nclose 0 0.1 1\nfog -3 0 0\n"
    )
    texts = ["old bridge shuts today", "old bridge fog"], ["old bridge closes"] * 2
    near = evaluate(*texts, metrics="rouge_we", rouge_we_vectors=file)
    assert [row["rouge_we"] for row in near.rows] == pytest.approx([2 / 3, 0])  # P 1/2, R 1
    assert evaluate(*texts, metrics="rouge_we", rouge_we_vectors=None)["rouge_we"] == 0


@pytest.mark.parametrize(
    ("content", "message"), [("old 1 x", "Cannot read"), ("old 1 2\nfog 1 2 3", "different lengths"), ("", "no vector")]
)
def test_rouge_we_refuses_a_broken_file(tmp_path, content, message):
    (file := tmp_path / "vectors.txt").write_text(content)
    with pytest.raises(SelfsumError, match=message):
        evaluate(["old fog"], ["old fog"], metrics="rouge_we", rouge_we_vectors=file)


def test_statistics_by_hand():
    result = evaluate(
        ["The fog hid the bridge."], documents=["They say the fog has hidden the bridge."], metrics="stats"
    )
    copied = {"length": 6, "coverage": 5 / 6, "density": (2**2 + 3**2) / 6, "compression": 9 / 6}
    repeated = {"repeated1": 1 / 5, "repeated2": 0, "repeated3": 0}
    assert dict(result) == pytest.approx(copied | repeated | {"novel1": 1 / 5, "novel2": 2 / 5, "novel3": 3 / 4})


def test_identical_russian_texts_get_full_marks():
    texts = ["я иду на работу пешком", "мост закрыт до самой весны"]
    result = evaluate(texts, texts, metrics="rouge, rouge_we, bleu, chrf, cider, meteor", rouge_we_vectors=None)
    full = {"rouge1": 1, "rougeLsum": 1, "rouge_we": 1, "meteor": 1, "cider": 10, "bleu": 100, "chrf": 100}
    assert {key: result[key] for key in full} == pytest.approx(full)
