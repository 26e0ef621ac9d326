"""Sampling is on-policy, whatever the checkpoint says."""

import shutil

import pytest
import torch
from transformers import GenerationConfig

from selfsum.models.summarizer import Summarizer
from selfsum.rl.policy import Policy, PolicySettings, Rollout
from selfsum.rl.reinforce import distance

DOCUMENTS = ["Bus late.", "The council closed the old bridge on Monday. " * 15]


def make_policy(name, max_new_tokens=10, **settings):
    return Policy(Summarizer(name, max_new_tokens=max_new_tokens), PolicySettings(**{"eos_ban": 0} | settings))


def sample(policy, documents=DOCUMENTS):
    torch.manual_seed(0)
    return policy.sample(documents)


def eager_to_end(policy, by=6.0):
    for model in (policy.model, policy.reference):
        model.final_logits_bias[0, policy.end] = by
    return policy


def test_checkpoint_defaults_change_nothing(bart, tmp_path):
    shutil.copytree(bart, tmp_path / "model")
    loud = dict(do_sample=True, temperature=0.01, top_k=2, num_beams=4, min_length=20, no_repeat_ngram_size=1)
    GenerationConfig.from_pretrained(bart, **loud).save_pretrained(tmp_path / "model")
    assert sample(make_policy(tmp_path / "model", samples=3)).episodes == sample(make_policy(bart, samples=3)).episodes


def test_there_is_no_hidden_top_k(make_model):
    policy = make_policy(make_model("bart", init_std=1e-4), max_new_tokens=20, samples=100, eos_ban=20)
    drawn = {action for episode in sample(policy, DOCUMENTS[:1]).episodes for action in episode.actions}
    assert len(drawn) > 450 and not drawn & set(policy.tokenizer.all_special_ids)


@pytest.mark.parametrize("shape", [{}, {"temperature": 0.7}, {"temperature": 1.5, "top_k": 8}], ids=str)
@pytest.mark.parametrize("family", ["bart", "t5"])
def test_training_sees_the_distribution_that_was_sampled(family, shape, request, monkeypatch):
    policy = make_policy(request.getfixturevalue(family), samples=3, eos_ban=3, train_eos=True, **shape)
    policy.model.lm_head.register_forward_hook(lambda _, __, logits: logits + 5 * (torch.arange(500) == policy.end))
    seen, multinomial = [], torch.multinomial
    monkeypatch.setattr(torch, "multinomial", lambda p, n: seen.append(p) or multinomial(p, n))
    rollout = sample(policy)
    lengths = [len(episode.actions) for episode in rollout.episodes]
    assert min(lengths) > 3 and len(set(lengths)) > 1
    trained_on = policy.log_probs(rollout)[0].exp().split(lengths)
    for step, probabilities in enumerate(seen):
        torch.testing.assert_close(probabilities, torch.stack([own[step] for own in trained_on if len(own) > step]))


def test_temperature_and_top_k_by_hand(bart):
    policy = make_policy(bart, max_new_tokens=1, eos_ban=1, temperature=0.5, top_k=3)
    rollout = sample(policy, DOCUMENTS[:1])
    logits = policy.model(rollout.input_ids, decoder_input_ids=torch.tensor([[2, 0]])).logits[0, -1].detach()
    logits[policy.tokenizer.all_special_ids] = -torch.inf
    best, tokens = logits.topk(3)
    torch.testing.assert_close(
        policy.log_probs(rollout)[0].exp()[0], torch.zeros(500).scatter(0, tokens, (2 * best).softmax(0))
    )


def test_top_k_keeps_its_choices_once_the_policy_has_moved(bart):
    policy = make_policy(bart, top_k=2)
    rollout = sample(policy)
    for weight in policy.model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    log_probs, reference = policy.log_probs(rollout)
    assert rollout.taken(log_probs).min() > -50 and 0 < distance(log_probs, reference).max() < 50


def test_the_forced_first_token_is_no_action(bart):
    policy = make_policy(bart)
    assert policy.summarizer.prefix == [2, 0]
    rollout = sample(policy)
    assert all(0 not in episode.actions for episode in rollout.episodes)
    assert len(policy.log_probs(rollout)[0]) == sum(len(episode.actions) for episode in rollout.episodes)


@pytest.mark.parametrize("how", ["sample", "summarize"])
def test_no_end_token_is_forced_at_the_cap(bart, how):
    assert GenerationConfig.from_pretrained(bart).forced_eos_token_id == 2
    policy = eager_to_end(make_policy(bart, max_new_tokens=3, train_eos=True), by=-50)
    for episode in getattr(policy, how)(DOCUMENTS).episodes:
        assert episode.truncated and len(episode.actions) == 3 and policy.end not in episode.actions


@pytest.mark.parametrize("train_eos", [False, True])
def test_the_end_is_an_action_only_on_request(bart, train_eos):
    policy = eager_to_end(make_policy(bart, eos_ban=2, train_eos=train_eos), by=50)
    for episode in sample(policy).episodes:
        assert not episode.truncated and len(episode.actions) == 2 + train_eos


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_padding_changes_no_probability(family, request, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(family), tmp_path / "model")
    tokenizer = Summarizer(folder).tokenizer
    type(tokenizer).from_pretrained(folder, padding_side="left").save_pretrained(folder)
    policy = make_policy(folder)
    together = sample(policy)
    alone = policy.log_probs(Rollout(*policy.summarizer.inputs(DOCUMENTS[:1]), None, together.episodes[:1]))[0]
    torch.testing.assert_close(policy.log_probs(together)[0][: len(alone)], alone, atol=1e-4, rtol=0)


def test_dropout_is_off(make_model):
    policy = make_policy(make_model("bart", dropout=0.5, attention_dropout=0.5))
    assert distance(*policy.log_probs(sample(policy))).abs().max() < 1e-6


@pytest.mark.parametrize(("frozen", "passes"), [(True, [2]), (False, [2, 2])])
def test_a_document_is_encoded_once_for_all_its_samples(t5, frozen, passes):
    policy, seen = make_policy(t5, samples=4, freeze_encoder=frozen), []
    for model in (policy.model, policy.reference):
        model.get_encoder().register_forward_hook(lambda _, __, output: seen.append(len(output[0])))
    rollout = policy.sample(DOCUMENTS, keep_graph=True)
    policy.log_probs(rollout)[0][:, 5].sum().backward()
    assert seen == passes  # unless it is frozen, the reference has an encoder of its own
    assert (policy.model.get_encoder().final_layer_norm.weight.grad is None) == frozen


def test_contrastive_search_equals_a_plain_loop(bart):
    policy = make_policy(bart, max_new_tokens=6, eos_ban=6, sampler="contrastive")
    for document, episode in zip(DOCUMENTS, sample(policy).episodes, strict=True):
        source, written = policy.summarizer.inputs([document])[0], [2, 0]

        def forward(ids, source=source):
            return policy.model(source, decoder_input_ids=torch.tensor([ids]), output_hidden_states=True)

        for _ in range(6):
            logits = forward(written).logits[0, -1].detach()
            logits[policy.tokenizer.all_special_ids] = -torch.inf
            scores = {}
            for probability, token in zip(*map(torch.Tensor.tolist, logits.softmax(0).topk(6)), strict=True):
                states = forward([*written, token]).decoder_hidden_states[-1][0].detach()
                scores[token] = 0.4 * probability - 0.6 * torch.cosine_similarity(states[:-1], states[-1:]).max()
            written.append(max(scores, key=scores.get))
        assert episode.actions == written[2:]
