"""Masks, and the way from one tokenizer's spans to another's tokens."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from selfsum import PredictorReward
from selfsum.models.loading import load_tokenizer
from selfsum.models.tokens import detokenize
from selfsum.reward.colours import coloured
from selfsum.reward.letter import letter_t_reward
from selfsum.reward.masks import Masker, MaskSettings, make_masks
from selfsum.reward.spans import Rewards, Span, align

seeded = settings(derandomize=True, max_examples=40, deadline=None, database=None)
word_lengths = st.lists(st.integers(1, 3), min_size=1, max_size=12)


def masks_for(lengths, **values):
    words = [i for i, length in enumerate(lengths) for _ in range(length)]
    return np.array(words), make_masks(words, MaskSettings(**values), np.random.default_rng(0))


def runs(mask):
    return int((np.diff(mask.astype(int), prepend=0) == 1).sum())


@seeded
@given(word_lengths, st.integers(1, 5))
def test_sliding_masks_hide_each_token_equally_often(lengths, burst):
    words, masks = masks_for(lengths, mask_strategy="words", word_burst_length=burst)
    assert len(masks) == len(lengths) + burst - 1 and (masks.sum(0) == burst).all()
    assert all((mask == np.isin(words, words[mask])).all() and runs(mask) == 1 for mask in masks)
    words, masks = masks_for(lengths, mask_strategy="bursts", burst_length=burst)
    assert len(masks) == len(words) + burst - 1 and (masks.sum(0) == burst).all()
    assert (masks_for(lengths, mask_strategy="tokenwise")[1] == np.eye(len(words))).all()


@seeded
@given(word_lengths, st.integers(1, 5))
def test_a_variable_burst_is_one_short_run(lengths, burst):
    _, masks = masks_for(lengths, mask_strategy="random_variable_bursts", burst_length=burst, mask_count=50)
    assert len(masks) == 50 and all(runs(mask) == 1 for mask in masks)
    assert set(masks.sum(1)) == set(range(1, min(burst, sum(lengths)) + 1))


@pytest.mark.parametrize("strategy", ["random", "random_bursts"])
def test_random_masks_cover_about_mask_prob(strategy):
    _, masks = masks_for([1] * 90, mask_strategy=strategy, mask_prob=0.1, mask_count=200)
    assert masks.shape == (200, 90) and masks.mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("kind", ["random", "mask", "unk", "pad", "near"])
def test_mask_tokens_replace_only_what_is_hidden(bart, kind):
    predictor = PredictorReward(bart).predictor
    tokenizer, ids = predictor.tokenizer, predictor.source("at the the council").body
    hidden = np.arange(len(ids)) > 0
    (copy,) = Masker(predictor.model, tokenizer, kind)(ids, hidden[None], np.random.default_rng(0))
    assert copy[0] == ids[0] and all(new != old for new, old in zip(copy[1:], ids[1:], strict=True))
    if kind in ("random", "near"):
        assert not set(copy) & set(tokenizer.all_special_ids)
        assert ids[1] == ids[2] and (copy[1] == copy[2]) == (kind == "near")
    else:
        assert set(copy[1:]) == {tokenizer.convert_tokens_to_ids(f"<{kind}>")}


@pytest.fixture(scope="module", params=["bart", "t5"])
def tokenizer(request):
    return load_tokenizer(request.getfixturevalue(request.param))


@seeded
@given(ids=st.lists(st.integers(5, 499), max_size=20))
def test_any_sampled_tokens_cover_their_text_in_order(tokenizer, ids):
    text, spans = detokenize(tokenizer, ids)
    assert len(spans) == len(ids) and [start for start, _ in spans] == sorted(start for start, _ in spans)
    covered = {i for start, end in spans for i in range(start, end)}
    assert {i for i, character in enumerate(text) if not character.isspace()} <= covered <= set(range(len(text)))
    assert sum(align(Rewards(terminal=2.0), spans)) == (2.0 if ids else 0.0)


def test_rewards_cross_tokenizers(bart, t5):
    text, policy, reward = "Dvořák's 3.5% 😀", load_tokenizer(bart), PredictorReward(t5)
    decoded, spans = detokenize(policy, policy.encode(text, add_special_tokens=False))
    (earned,) = reward(["A document."], [text])
    labelled = Rewards([Span(start, end, float(text[:end].count(" "))) for start, end, _ in earned.spans])
    assert decoded == text
    assert align(labelled, spans) == [text[:end].count(" ") for _, end in spans]


def test_equal_tokenizers_give_each_token_its_own_reward(bart):
    text, reward = "Council closes the bridge", PredictorReward(bart, estimator="exact")
    (earned,) = reward(["A document."], [text])
    _, spans = detokenize(reward.predictor.tokenizer, reward.predictor.source(text).body)
    assert align(earned, spans) == [span.value for span in earned.spans]


def test_only_a_words_first_token_earns_the_letter_reward():
    (earned,) = letter_t_reward([""], ["Tram stop"])
    assert align(earned, [(0, 2), (2, 4), (5, 7), (7, 9)]) == pytest.approx([1, 0, -0.16 / 0.84, 0])


def test_coloured_text_stays_text():
    page = coloured("<script>x</script> $5", [Span(0, 3, 1.0), Span(2, 3, 1.0), Span(19, 21, -1.0)])
    assert "<script" not in page and "$5" not in page and page.count("&lt;") == 2
