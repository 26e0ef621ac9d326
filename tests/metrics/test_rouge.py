import random
from itertools import product

import pytest

from selfsum.errors import SelfsumError
from selfsum.metrics.evaluation import evaluate
from selfsum.metrics.rouge import VARIANTS, _lcs, _weighted_lcs, rouge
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


def by_the_table(reference, summary, weight):
    "The positions in `reference` of a weighted LCS, one cell at a time as in the original."
    value, run = [[0.0] * (len(summary) + 1) for _ in range(len(reference) + 1)], {}
    for (i, token), (j, other) in product(enumerate(reference), enumerate(summary)):
        if token == other:
            k = run[i, j] = run.get((i - 1, j - 1), 0) + 1
            value[i + 1][j + 1] = value[i][j] + k**weight - (k - 1) ** weight
        else:
            value[i + 1][j + 1] = max(value[i][j + 1], value[i + 1][j])
    i, j = len(reference), len(summary)
    while i and j:
        if reference[i - 1] == summary[j - 1]:
            i, j = i - 1, j - 1
            yield i
        elif value[i - 1][j] >= value[i][j - 1]:
            i -= 1
        else:
            j -= 1


@pytest.mark.parametrize(("align", "weight"), [(_lcs, 1), (_weighted_lcs, 1.2)])
def test_aligning_all_sentences_at_once_agrees_with_the_table(align, weight):
    rng = random.Random(0)
    for _ in range(300):
        reference, summary = (
            [rng.choices(letters[: rng.randint(1, 8)], k=rng.randint(1, 25)) for _ in range(rng.randint(1, 3))]
            for letters in ("abxcyzwd", "abcdefgh")
        )
        unions = [{i for other in summary for i in by_the_table(sentence, other, weight)} for sentence in reference]
        assert list(align(reference, summary)) == list(map(sorted, unions))


@pytest.mark.parametrize("metric", ["rouge", "rouge_we", "meteor"])
@pytest.mark.parametrize("unit", ["fog ", "霧", "!"])
def test_a_text_too_long_to_align_is_refused_before_any_work(metric, unit):
    with pytest.raises(SelfsumError, match=f"Row 2 .* 20,001 words and marks; the limit of {metric} is 20,000"):
        evaluate(["a", "b"], ["a", unit * 20_001], metrics=["bertscore", metric], bertscore_model="./none")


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
