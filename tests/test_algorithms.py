"""Self-critical training, the baselines and PPO, and what may serve as a reward."""

import math
from hashlib import sha256

import pytest
import torch
from metrics import toy_bert
from test_train import same_weights

import selfsum
from selfsum import SelfsumError
from selfsum.data.export import write_rows
from selfsum.models.kinds import load_summarizer
from selfsum.models.predictor import Predictor, PredictorSettings
from selfsum.pipeline.configs import plan_finetuning, plan_training
from selfsum.pipeline.rewards import RewardChoice, build_reward
from selfsum.reward.credit import Credit
from selfsum.reward.mix import fit_mix
from selfsum.reward.reference import BertScoreReward
from selfsum.reward.spans import earn
from selfsum.rl.baselines import gae, leave_one_out
from selfsum.rl.loop import RLSettings, Trainer
from selfsum.rl.policy import Policy
from selfsum.rl.reinforce import discounted_returns
from selfsum.runs.checkpoints import load_checkpoint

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


def test_leave_one_out_keeps_documents_apart():
    returns = [torch.tensor([r, r]) for r in (1.0, 2.0, 6.0, 10.0, 10.0, 10.0)]
    assert leave_one_out(returns, samples=3)[::2].tolist() == [-3, -1.5, 4.5, 0, 0, 0]


@pytest.mark.parametrize("algorithm", ["leave-one-out", "value-baseline", "ppo"])
def test_each_algorithm_learns_the_letter_t(tiny, algorithm):
    settings = {"updates": 25, "learning_rate": 0.02, "beta": 0, "batch_size": 8, "test_documents": 0}
    run = selfsum.train("sample", reward="letter-t", algorithm=algorithm, **tiny | settings)
    rewards = [row["reward"] for row in run.lines("metrics") if row["split"] == "train"]
    assert run.folder.name == f"letter-t-{algorithm}" and rewards[0] < 1 and rewards[-1] > 4


@pytest.mark.parametrize(
    "settings",
    [{"algorithm": "ppo", "reward": "letter-t", "lora_rank": 2}, {"reward": "rouge + 0.01*chrf", "validate_every": 1}],
    ids=["ppo", "self-critical"],
)
def test_resuming_is_exact(tiny, tmp_path, settings):
    settings = tiny | settings | {"test_documents": 0, "freeze_encoder": False}
    selfsum.train("sample", out=tmp_path / "twice", **settings | {"updates": 2})
    twice, once = (
        selfsum.train("sample", out=tmp_path / name, **settings | {"updates": 4}) for name in ("twice", "once")
    )
    assert same_weights(twice.model, once.model) and not same_weights(once.model, tiny["model"])
    if best := load_checkpoint(once, "best"):
        rewards = [row["reward"] for row in once.lines("metrics") if row["split"] == "validation"][1:]
        assert best["update"] == 1 + rewards.index(max(rewards))
        assert f"by {best['update']} updates" in (once.model / "README.md").read_text(encoding="utf-8")


def test_the_paper_preset_is_as_published():
    sft = plan_finetuning({"dataset": "cnndm", "preset": "paper", "role": "summarizer"})[0]
    assert (sft.updates, sft.batch_size, sft.optimizer, sft.learning_rate) == (200_000, 32, "adagrad", 0.15)
    assert (sft.vocabulary_size, sft.embedding_size, sft.hidden_size, sft.max_document_tokens) == (
        50_000,
        128,
        512,
        400,
    )
    rl = plan_training({"dataset": "cnndm", "preset": "paper", "reward": "bertscore"})[0]
    assert (rl.algorithm, rl.updates, rl.batch_size, rl.rl_weight, rl.beta) == ("self-critical", 20_000, 12, 0.9984, 0)
    assert (rl.num_beams, rl.min_new_tokens, rl.max_new_tokens) == (10, 35, 100) and rl.keep_best and sft.keep_best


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
    assert named.config["reward_source"] == sha256(OWN.encode()).hexdigest()[:8]  # stored runs rely on this
    (tmp_path / "mine.py").write_text(OWN.replace("-len", "2 * len"))
    with pytest.raises(SelfsumError, match="reward_source is"):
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
