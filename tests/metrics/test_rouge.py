import random

import pytest

from selfsum.errors import SelfsumError
from selfsum.metrics.rouge import VARIANTS, rouge
from selfsum.metrics.tokens import split_sentences


def score(summary, *references):
    return {name: values[0] for name, values in rouge([summary], [references], list(VARIANTS)).items()}


def test_worked_example():
    scores = score("a b c d", "a b d")
    assert scores["rouge1"] == scores["rougeL"] == scores["rougeLsum"] == pytest.approx(6 / 7)
    assert scores["rouge2"] == pytest.approx(2 / 5)
    assert scores["rouge3"] == scores["rouge4"] == 0
    assert scores["rougeSU"] == pytest.approx(2 * 5 / (9 + 5))  # ab, ad, bd, a, b
    precision, recall = 3 / 4, 3 / 3**1.2  # the three hits are one run of the reference
    assert scores["rougeW"] == pytest.approx(2 * precision * recall / (precision + recall))


def test_references_are_pooled():
    assert score("a b", "a b", "c d e f")["rouge1"] == pytest.approx(2 * 2 / (4 + 6))


def test_only_long_words_are_stemmed():
    assert score("closing", "closed")["rouge1"] == 1
    assert score("its", "it")["rouge1"] == 0


@pytest.mark.parametrize("gap", [" ", "\n"])
def test_sentence_order_matters_to_l_and_not_to_lsum(gap):
    scores = score(f"A b.{gap}C d.", f"C d.{gap}A b.")
    assert (scores["rougeL"], scores["rougeLsum"]) == (0.5, 1)


@pytest.mark.parametrize("text", ["я иду на работу", "我今天去上班", "मैं काम पर जाता हूँ", "x < y and z"])
def test_no_script_is_dropped(text):
    assert score(text, text)["rouge4"] == 1


def test_accents_count_however_they_are_encoded():
    assert score("být", "bát")["rouge1"] == 0
    assert score("být", "by\u0301t")["rouge1"] == 1


@pytest.mark.parametrize("empty", ["", " ", "\n", "..."])
def test_empty_text_scores_zero(empty):
    assert {*score(empty, "a b").values(), *score("a b", empty).values(), *score("a b").values()} == {0}


def test_unknown_variant():
    with pytest.raises(SelfsumError, match="rougeLsum"):
        rouge(["a"], [["a"]], ["rougeLsun"])


def test_bit_parallel_lcs_agrees_with_the_table():
    rng = random.Random(0)
    for _ in range(100):
        a, b = (rng.choices("abcd", k=rng.randint(1, 80)) for _ in range(2))
        row = [0] * (len(b) + 1)
        for x in a:
            above = row.copy()
            for j, y in enumerate(b):
                row[j + 1] = above[j] + 1 if x == y else max(above[j + 1], row[j])
        found = rouge([" ".join(a)], [[" ".join(b)]], ["rougeL"])["rougeL"]
        assert found == pytest.approx([2 * row[-1] / (len(a) + len(b))])


@pytest.mark.parametrize(
    "sentences",
    [
        ["Mr. J. Okafor left at 9 a.m. on Monday.", "He paid 3.5 euros!"],
        ["the ferry is late .", "nobody knows why ."],
        ['"It is over."', "She left... and came back."],
        ["船が遅れた。", "霧が出た。"],
    ],
)
def test_sentences(sentences):
    assert split_sentences(" ".join(sentences)) == sentences
