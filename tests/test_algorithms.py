"""Self-critical training, the baselines and PPO, and what may serve as a reward."""

import math

import pytest
import torch
from metrics import toy_bert
from test_train import same_weights

import selfsum
from selfsum import SelfsumError
from selfsum.data.output import write_rows
from selfsum.models.kinds import load_summarizer
from selfsum.models.predictor import Predictor, PredictorSettings
from selfsum.reward.credit import Credit
from selfsum.reward.mix import fit_mix
from selfsum.reward.reference import BertScoreReward
from selfsum.reward.registry import RewardChoice, build_reward
from selfsum.reward.spans import earn
from selfsum.rl.baselines import Critic, critic_losses, gae, leave_one_out
from selfsum.rl.loop import RLSettings, Trainer
from selfsum.rl.policy import Policy
from selfsum.rl.reinforce import discounted_returns
from selfsum.runs.checkpoints import load_checkpoint
from selfsum.training.planning import plan_finetuning, plan_training

DOCUMENT, REFERENCE = "The council closed the old bridge on Monday.", "The bridge is shut."


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return toy_bert.save(tmp_path_factory.mktemp("bert"), "Model")


def self_critical_step(model, sample_reward, rl_weight=1.0):
    "One update in which the greedy summary earns 0.5. Gives the change in log-probability of sample and reference."
    settings = RLSettings(algorithm="self-critical", rl_weight=rl_weight, beta=0, learning_rate=1e-3, eos_ban=6)
    policy = Policy(summarizer := load_summarizer(model, max_new_tokens=6), settings)
    torch.manual_seed(0)
    rollout = policy.sample([DOCUMENT], [[REFERENCE]])

    def log_probs():
        reference = summarizer.log_likelihoods(policy.read(rollout), [summarizer.target(DOCUMENT, REFERENCE)])
        return torch.stack([rollout.taken(policy.evaluate(rollout)[0]).sum(), reference.sum()]).detach()

    before = log_probs()
    logged = Trainer(policy, lambda documents, summaries: [sample_reward, 0.5], settings).learn([rollout])
    return *(log_probs() - before).tolist(), logged["grad_norm"]


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_a_sample_that_beats_greedy_becomes_more_probable(family, request):
    model = request.getfixturevalue(family)
    assert self_critical_step(model, 0.6)[0] > 0.01 and self_critical_step(model, 0.4)[0] < -0.01


def test_a_tie_gives_no_rl_gradient_and_leaves_the_likelihood(bart):
    assert self_critical_step(bart, 0.5) == (0, 0, 0)
    (_, gain, little), (_, _, whole) = (self_critical_step(bart, 0.5, weight) for weight in (0.9984, 0))
    assert gain > 0.01 and little / whole == pytest.approx(0.0016, rel=1e-3)


def test_gae_by_hand():
    # δ = 1 + 0.9 × 0.4 − 0.5 = 0.86; 0 + 0.9 × 1 − 0.4 = 0.5; 2 + 0.9 × 0.2 − 1 = 1.18. γλ = 0.72.
    rewards, values = [1, 0, 2], [0.5, 0.4, 1.0]
    assert gae(rewards, values, 0.9, 0.8, end=0.2) == pytest.approx([1.831712, 1.3496, 1.18])
    assert gae(rewards, values, 0.9, 0.0, end=0.2) == pytest.approx([0.86, 0.5, 1.18])
    returns = discounted_returns(rewards, 0.9, end=0.2)
    assert gae(rewards, values, 0.9, 1.0, end=0.2) == pytest.approx(
        [g - v for g, v in zip(returns, values, strict=True)]
    )


def critic_case(model, ppo, **settings):
    """`critic_losses` on episodes of two actions and of one, each in a rollout of its own, with γ = 0.5.

    The rewards are 1, 2 and 3, so the end value is 2 and the returns are 2.5, 3 and 4. The critic says 1, 2 and 5.
    """

    class Fixed(Critic):
        def __call__(self, states):
            assert self.moments is None  # it has not yet seen the returns that it is to predict
            return torch.tensor([1.0, 2.0, 5.0])

    settings = RLSettings(gamma=0.5, gae_lambda=0.5, ppo_epochs=3, **settings)
    policy, critic = Policy(load_summarizer(model, max_new_tokens=2), settings), Fixed()
    rollouts = [
        policy.sample([DOCUMENT]),
        Policy(load_summarizer(model, max_new_tokens=1), settings).sample([REFERENCE]),
    ]
    rewards, returns = [torch.tensor([1.0, 2.0]), torch.tensor([3.0])], torch.tensor([2.5, 3.0, 4.0])
    losses, explained = critic_losses(policy, critic, rollouts, rewards, returns, settings, ppo)
    old = [rollout.taken(policy.evaluate(rollout)[0]).detach() for rollout in rollouts]

    def slopes(loss, ratio=1.0):
        "How hard `loss` pushes each action up, once all have become `ratio` times as probable."
        taken = [(own + math.log(ratio)).requires_grad_() for own in old]
        sum(map(loss, rollouts, taken, [slice(0, 2), slice(2, 3)])).backward()
        return (-torch.cat([own.grad for own in taken])).tolist()

    return losses, explained, critic, slopes


def test_the_value_baseline_by_hand(bart):
    (loss,), explained, critic, slopes = critic_case(bart, ppo=False)
    assert slopes(loss) == pytest.approx([1.5, 1, -1])  # returns less values, whatever λ is
    assert explained == pytest.approx(1 - (7 / 6) / (7 / 18))  # the variances of those, and of the returns
    assert critic.moments[-1, -2:].tolist() == pytest.approx([3, 9.5])  # it has learnt three returns, with that sum
    (loss,), _, _, slopes = critic_case(bart, ppo=False, normalize_returns=True)
    assert slopes(loss) == pytest.approx([gap / (7 / 6) ** 0.5 for gap in (1, 0.5, -1.5)], abs=1e-5)


def test_ppo_by_hand(bart):
    # δ = 1 + 0.5 × 2 − 1 = 1; 2 + 0.5 × 2 − 2 = 1; 3 + 0.5 × 2 − 5 = −1. γλ = 0.25.
    losses, _, _, slopes = critic_case(bart, ppo=True)
    assert len(losses) == 3
    for loss in losses:
        assert slopes(loss) == pytest.approx([1.25, 1, -1], abs=1e-5)
        assert slopes(loss, 1.1) == pytest.approx([1.375, 1.1, -1.1], abs=1e-5)
        assert slopes(loss, 1.5) == pytest.approx([0, 0, -1.5], abs=1e-5)  # the good actions have gained enough
        assert slopes(loss, 0.5) == pytest.approx([0.625, 0.5, 0], abs=1e-5)


def test_leave_one_out_keeps_documents_apart():
    returns = [torch.tensor([r, r]) for r in (1.0, 2.0, 6.0, 10.0, 10.0, 10.0)]
    assert leave_one_out(returns, samples=3)[::2].tolist() == [-3, -1.5, 4.5, 0, 0, 0]


@pytest.mark.parametrize("algorithm", ["leave-one-out", "value-baseline", "ppo"])
def test_each_algorithm_learns_the_letter_t(tiny, algorithm):
    settings = {"updates": 25, "learning_rate": 0.02, "beta": 0, "batch_size": 8, "test_documents": 0}
    run = selfsum.train("sample", reward="letter-t", algorithm=algorithm, **tiny | settings)
    rewards = [row["reward"] for row in run.lines("metrics") if row["split"] == "train"]
    assert run.folder.name == f"letter-t-{algorithm}" and rewards[0] < 1 and rewards[-1] > 4


def resumed_and_unbroken(settings, folder):
    "Two runs of four updates, the first of which paused after two. They must end with the same, changed weights."
    settings = settings | {"test_documents": 0, "freeze_encoder": False}
    selfsum.train("sample", out=folder / "twice", **settings | {"updates": 2})
    twice, once = (
        selfsum.train("sample", out=folder / name, **settings | {"updates": 4}) for name in ("twice", "once")
    )
    assert same_weights(twice.model, once.model) and not same_weights(once.model, settings["model"])
    return twice, once


def test_resuming_ppo_is_exact(tiny, tmp_path):
    runs = resumed_and_unbroken(tiny | {"algorithm": "ppo", "reward": "letter-t", "lora_rank": 2}, tmp_path)
    assert [load_checkpoint(run, "best") for run in runs] == [None, None]


def test_resuming_self_critical_training_is_exact_and_keeps_the_best_update(tiny, tmp_path):
    for run in resumed_and_unbroken(tiny | {"reward": "rouge + 0.01*chrf", "validate_every": 1}, tmp_path):
        rewards = [row["reward"] for row in run.lines("metrics") if row["split"] == "validation"]
        best = rewards.index(max(rewards))
        assert len(rewards) == 5 and 0 < best < 4, rewards  # or else this case would show nothing
        assert load_checkpoint(run, "best")["update"] == best
        assert f"by {best} updates" in (run.model / "README.md").read_text(encoding="utf-8")


def test_the_paper_preset_is_as_published():
    sft = plan_finetuning({"dataset": "cnndm", "preset": "paper", "role": "summarizer"})[0]
    assert (sft.updates, sft.batch_size, sft.optimizer, sft.learning_rate) == (200_000, 32, "adagrad", 0.15)
    assert (sft.vocabulary_size, sft.embedding_size, sft.hidden_size, sft.max_document_tokens) == (
        50_000,
        128,
        512,
        400,
    )
    config = plan_training({"dataset": "cnndm", "preset": "paper", "reward": "bertscore"})[0]
    rl, writing = config.rl, config.summarizer
    assert (rl.algorithm, rl.updates, rl.batch_size, rl.rl_weight, rl.beta) == ("self-critical", 20_000, 12, 0.9984, 0)
    assert (writing.num_beams, writing.min_new_tokens, writing.max_new_tokens) == (10, 35, 100)
    assert rl.keep_best and sft.keep_best


def test_bertscore_embeds_a_reference_once_and_its_dense_form_averages_to_precision(bert):
    reward, rows = BertScoreReward(bert, layer=1), []
    reward.scorer.encoder.model.register_forward_hook(lambda _, __, output: rows.append(len(output[0])))
    same, other = reward([""] * 2, [REFERENCE, DOCUMENT], [[REFERENCE]] * 2)
    assert sum(rows) == 2 and same.terminal == pytest.approx(1) and other.terminal < 1
    dense, empty = BertScoreReward(bert, layer=1, dense=True)([""] * 2, [DOCUMENT, ""], [[REFERENCE]] * 2)
    assert dense.total / len(dense.spans) == pytest.approx(reward.scorer([DOCUMENT], [[REFERENCE]])[0, 0], abs=1e-5)
    assert empty.total == 0


@pytest.mark.parametrize("reward", ["bertscore", "bertscore-dense", "score", "predictor + 0.1*support - 0.5*meteor"])
def test_named_rewards_train(tiny, bert, reward):
    models = {"bertscore_model": bert, "bertscore_layer": 1, "updates": 1}
    models |= {"support_model": tiny["predictor"], "entailment_model": None}
    run = selfsum.train("sample", reward=reward, **tiny | models)
    assert run.lines("metrics")[1]["grad_norm"] > 0 and (run.folder / "report.html").exists()


def test_a_reference_reward_names_the_missing_column(tiny, rows, tmp_path):
    write_rows([{"text": row["document"]} for row in rows], tmp_path / "bare.csv")
    with pytest.raises(SelfsumError, match=r"no summaries.*--summary-column"):
        selfsum.train(tmp_path / "bare.csv", reward="rouge", **tiny)


OWN = "def brief(documents, summaries):\n    return [-len(summary) for summary in summaries]\n"


def test_a_users_function_is_a_reward_from_python_or_from_a_file(tiny, tmp_path):
    (tmp_path / "mine.py").write_text(OWN)
    exec(OWN, namespace := {})
    given, named = (
        selfsum.train("sample", reward=own, **tiny) for own in (namespace["brief"], f"{tmp_path}/mine.py:brief")
    )
    assert given.folder != named.folder and same_weights(given.model, named.model)
    assert named.config["algorithm"] == "leave-one-out" and named.lines("metrics")[1]["grad_norm"] > 0
    (tmp_path / "mine.py").write_text(OWN.replace("-len", "2 * len"))
    with pytest.raises(SelfsumError, match="the reward's code is"):
        selfsum.train("sample", reward=f"{tmp_path}/mine.py:brief", **tiny)
    for name, message in [(f"{tmp_path}/mine.py:long", "no function named 'long'"), ("gone.py:f", "gone.py")]:
        with pytest.raises(SelfsumError, match=message):
            selfsum.train("sample", reward=name, **tiny)


def test_a_users_file_runs_once(tiny, tmp_path, capsys):
    (tmp_path / "mine.py").write_text('print("loading my model")\n' + OWN)
    selfsum.train("sample", reward=f"{tmp_path}/mine.py:brief", **tiny)
    assert capsys.readouterr().out.count("loading my model") == 1


def test_all_terms_share_one_predictor_and_earn_what_they_would_alone(t5):
    def built(reward, **settings):
        return build_reward(RewardChoice(reward=reward, predictor=t5, **settings), {})

    credit = built("predictor + 2*score", credit="attention")
    by_token, whole = credit.reward.rewards
    assert credit.predictor is by_token.predictor is whole.args[0]
    together, first, second = (
        earn(reward, [DOCUMENT], [REFERENCE])[0].total for reward in (credit, built("predictor"), built("score"))
    )
    assert together == pytest.approx(first + 2 * second, abs=1e-5) and first and second


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([1, 2], "2 results for 1"),
        ([math.nan], "gave nan"),
        ([[(0, 9, 1)]], "not within"),
        (None, "NoneType"),
        (["a"], "must give"),
    ],
)
def test_a_reward_that_misbehaves_is_named(results, message):
    with pytest.raises(SelfsumError, match=message):
        earn(lambda documents, summaries: results, ["d"], ["sum"])


@pytest.mark.parametrize("family", ["t5", "gpt2"])
def test_attention_spreads_a_reward_and_keeps_its_total(family, request):
    credit = Credit(
        lambda _, summaries: [2.0] * len(summaries), Predictor(request.getfixturevalue(family), PredictorSettings())
    )
    spread, empty, blind = credit([DOCUMENT, DOCUMENT, ""], [REFERENCE, "", REFERENCE])
    assert [own.total for own in (spread, empty, blind)] == pytest.approx([2] * 3)
    assert not spread.terminal and len({span.value for span in spread.spans}) == len(spread.spans) > 3


def test_a_mix_is_cross_validated_by_document():
    "Each feature gives away one document's score, and says nothing of any other."
    documents = [i // 4 for i in range(20)]
    human = [float(document == 0) for document in documents]
    fitted = fit_mix({f"f{d}": [float(own == d) for own in documents] for d in range(5)}, human, documents)
    assert fitted.weights["f0"] > 0.5 and fitted.held_out[:4] == pytest.approx([0] * 4, abs=1e-9)
