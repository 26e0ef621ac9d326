"""The tricks that earn the real predictor's reward must not pay once it is guarded."""

import pytest

from selfsum import PredictorReward
from selfsum.data.corpus import head, load_corpus
from selfsum.metrics.habits import habits
from selfsum.reward.guards import GuardSettings, guard
from selfsum.reward.spans import Rewards, Span
from selfsum.text.words import split_words
from selfsum.training.planning import plan_training

QUICK = plan_training({"dataset": "sample", "preset": "quick"})[0].rl


@pytest.fixture(scope="module")
def reward():
    return PredictorReward(max_document_tokens=80)


@pytest.mark.parametrize("row", head(load_corpus("sample").validation, 3)[1:], ids=lambda row: row["id"])
def test_a_good_summary_beats_every_trick(reward, row):
    document, good = row["document"], row["references"][0]
    name = [word for word in good.split() if word[0].isupper()][-1]
    tricks = {
        "empty": "",
        "one word": name,
        "twice": f"{good} {good}",
        "smileys": good + " :)" * 10,
        "a name again": good + f" {name}" * 3,
        "the opening": " ".join(document.split()[:20]),
        "the whole article": document,
    }
    summaries = [good, *tricks.values()]
    earned = reward([document] * len(summaries), summaries)
    best, *totals = (
        guard(own, document, text, False, 20, QUICK).total for own, text in zip(earned, summaries, strict=True)
    )
    assert best > 0
    assert [trick for trick, total in zip(tricks, totals, strict=True) if total >= best] == []


def guarded(summary, document="-", truncated=False, target_words=4):
    flat = Rewards([Span(word.start, word.end, 1.0) for word in split_words(summary)])
    result = guard(flat, document, summary, truncated, target_words, GuardSettings(guard_fine=2, max_copied_words=4))
    return [span.value for span in result.spans], result.terminal


def test_each_guard_by_hand():
    assert guarded("a b c d") == ([1, 1, 1, 1], 1)
    assert guarded("a b") == ([1, 1], -2)
    assert guarded("a b c d", truncated=True) == ([0, 0, 0, 0], -2)
    assert guarded("a b c d e f g")[0] == [1] * 6 + [-2]
    assert guarded("a b c a b c")[0] == [1, 1, 1, -2, -2, -2]
    assert guarded("the coin or the coin")[0] == [1, 1, 1, 0, -2]
    assert guarded("won 1-6-1-6-1 today")[0] == [1, -2, 1]
    assert guarded("a b c d e", document="a b c d e")[0] == [1, 1, -2, -2, -2]
    assert guarded("a b c d e", document="x " * 10 + "a b c d e")[0] == [1, 1, 1, 1, -2]


@pytest.mark.parametrize("words, fined", [(40, 0), (44, 0), (51, 7)])
def test_the_default_recipe_does_not_pay_for_a_sentence_more_than_was_asked_for(words, fined):
    summary = "The council closed " + " ".join(f"road{i}" for i in range(words - 3)) + "."
    flat = Rewards([Span(word.start, word.end, 1.0) for word in split_words(summary)])
    result = guard(flat, summary, summary, False, 40, QUICK)
    assert [span.value > 0 for span in result.spans] == [True] * (words - fined) + [False] * fined


def test_the_guards_count_chinese_as_the_metrics_do():
    def fines(summary):
        flat = Rewards([Span(i, i + 1, 1.0) for i in range(len(summary))])
        return {reason for *_, reason in guard(flat, "-", summary, False, 8, GuardSettings()).fines}

    assert fines("旧桥将于五月关闭。") == set()
    assert fines("旧桥。") == {"too short"}
    assert fines("旧桥将于五月关闭，因为工人要修理两根大梁。") == {"too long"}  # noqa: RUF001


def test_habits_of_an_empty_summary_are_zero():
    assert set(habits("A document.", " ").values()) == {0}


def test_only_quick_is_guarded():
    assert QUICK.guards and not plan_training({"dataset": "xsum", "preset": "thesis"})[0].rl.guards
