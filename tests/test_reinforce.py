"""Returns, the KL and the update, against values worked by hand."""

import math

import pytest
import torch
from accelerate import Accelerator
from hypothesis import given, settings
from hypothesis import strategies as st

from selfsum.models.summarizer import Summarizer
from selfsum.rl.policy import Episode, Policy, PolicySettings, Rollout
from selfsum.rl.reinforce import (
    ReinforceSettings,
    discounted_returns,
    distance,
    end_value,
    gradient_step,
    less_distance,
    returns_of,
    standardized,
    weighted_loss,
)


def batch_returns(rewards, settings):
    return returns_of(rewards, settings.gamma, end_value(rewards, settings))


def test_returns_by_hand():
    rewards = [torch.tensor([1.0, 2.0, 3.0]), torch.tensor([-2.0])]  # their mean, the end term, is 1
    # 3 + 0.9 = 3.9; 2 + 0.9 × 3.9 = 5.51; 1 + 0.9 × 5.51 = 5.959; −2 + 0.9 = −1.1
    assert batch_returns(rewards, ReinforceSettings(gamma=0.9)).tolist() == pytest.approx([5.959, 5.51, 3.9, -1.1])
    assert batch_returns(rewards, ReinforceSettings(end_term=False)).tolist() == pytest.approx([5.23, 4.7, 3, -2])
    assert batch_returns(rewards, ReinforceSettings(gamma=0)).tolist() == [1, 2, 3, -2]


@settings(derandomize=True, max_examples=50, database=None, deadline=None)
@given(st.lists(st.floats(-5, 5), max_size=10), st.floats(0, 1), st.floats(-5, 5))
def test_returns_equal_the_sum_that_defines_them(rewards, gamma, end):
    n = len(rewards)
    sums = [sum(gamma ** (i - t) * rewards[i] for i in range(t, n)) + gamma ** (n - t) * end for t in range(n)]
    assert discounted_returns(rewards, gamma, end) == pytest.approx(sums, abs=1e-9)


def test_the_kl_and_its_gradient_by_hand():
    logits = torch.tensor([[0.5, 0.25, 0.25]]).log().requires_grad_()
    reference = torch.tensor([[0.125, 0.375, 0.5]]).log()
    kl = distance(logits.log_softmax(-1), reference)
    kl.backward()
    # KL = ½ ln 4 + ¼ ln ⅔ + ¼ ln ½ = 0.418494, and each logit's gradient is π (ln(π / ref) − KL).
    assert kl.item() == pytest.approx(0.418494, abs=1e-6)
    assert logits.grad[0].tolist() == pytest.approx([0.483900, -0.205990, -0.277910], abs=1e-6)


@pytest.mark.parametrize(("strategy", "expected"), [("diff", -1), ("abs_diff", 1), ("rmse", math.log(1.5))])
def test_the_other_distances_look_at_the_likeliest_token(strategy, expected):
    policy, reference = torch.tensor([[0.2, 0.5, 0.3]]).log(), torch.tensor([[0.2, 0.75, 0.05]]).log()
    assert distance(policy, reference, strategy).item() == pytest.approx(expected * math.log(1.5))


@pytest.fixture
def policy(bart):
    "A policy that has drifted from its reference."
    policy = Policy(Summarizer(bart), PolicySettings(eos_ban=0))
    torch.manual_seed(0)
    for weight in policy.model.parameters():
        weight.data += 0.05 * torch.randn_like(weight)
    return policy


def rollout_of(policy, lengths):
    episodes = [Episode("word " * n, "", list(range(10, 10 + n)), [], False) for n in lengths]
    return Rollout(*policy.summarizer.inputs([episode.document for episode in episodes]), None, episodes)


def gradient(policy, rollouts, rewards, beta=0.3, **values):
    "The gradient that an update applies, and what it logs."
    optimizer, seen = torch.optim.SGD(policy.model.parameters(), lr=0), []
    optimizer.register_step_pre_hook(lambda *_: seen.extend(w.grad.flatten() for w in policy.model.parameters()))
    chosen = ReinforceSettings(**values)
    returns = batch_returns(less_distance(rewards, policy, rollouts, beta, chosen), chosen)
    loss = weighted_loss(standardized(returns, returns) if chosen.normalize_returns else returns)
    logged = gradient_step(policy, optimizer, Accelerator(), rollouts, loss, beta, chosen)
    return torch.cat(seen) if seen else None, logged


@pytest.mark.parametrize("strategy", ["full_kl_loss", "full_kl", "diff", "abs_diff", "rmse"])
def test_accumulation_does_not_change_the_gradient(policy, strategy):
    lengths, values = [2, 3, 20, 40], {"kl_strategy": strategy, "normalize_returns": True}
    rewards = [torch.randn(n) for n in lengths]
    whole, _ = gradient(policy, [rollout_of(policy, lengths)], rewards, **values)
    pieces, _ = gradient(policy, [rollout_of(policy, [n]) for n in lengths], rewards, **values)
    assert whole.norm() > 0.1
    torch.testing.assert_close(pieces, whole, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("strategy", ["full_kl_loss", "full_kl"])
def test_the_update_is_the_written_loss(policy, strategy):
    rollout, rewards = rollout_of(policy, [2]), torch.tensor([1.0, -2.0])
    applied, _ = gradient(policy, [rollout], [rewards], gamma=0, kl_strategy=strategy)
    log_probs, reference = policy.log_probs(rollout)
    kl, taken = (log_probs.exp() * (log_probs - reference)).sum(1), torch.stack([log_probs[0, 10], log_probs[1, 11]])
    loss = -rewards * taken + 0.3 * kl if strategy == "full_kl_loss" else -(rewards - 0.3 * kl.detach()) * taken
    expected = torch.autograd.grad(loss.mean(), list(policy.model.parameters()))
    torch.testing.assert_close(applied, torch.cat([part.flatten() for part in expected]))


@pytest.mark.parametrize("lengths", [[1], [4, 4], [0, 3]])
def test_tiny_batches_and_equal_rewards_stay_finite(policy, lengths):
    applied, logged = gradient(
        policy, [rollout_of(policy, lengths)], [torch.ones(n) for n in lengths], normalize_returns=True
    )
    assert applied.isfinite().all() and all(map(math.isfinite, logged.values()))


def test_an_infinite_logit_skips_the_step(policy):
    policy.model.final_logits_bias[0, 20] = torch.inf
    applied, logged = gradient(policy, [rollout_of(policy, [3])], [torch.ones(3)])
    assert applied is None and logged["skipped"] and all(w.grad is None for w in policy.model.parameters())
