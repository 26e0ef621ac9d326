"""The log-probabilities that training uses: no cache, bounded logits, and the values of a plain forward pass."""

import pytest
import torch
import transformers

from selfsum.models import teacher_forcing
from selfsum.models.kinds import load_summarizer
from selfsum.models.loading import load_tokenizer
from selfsum.rl.policy import Policy, PolicySettings
from selfsum.rl.reinforce import distance

DOCUMENTS = ["Bus late.", "The council closed the old bridge on Monday."]
SIZES = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=2, num_attention_heads=2, num_key_value_heads=2)
FAMILIES = {
    "llama": (SIZES, True),
    "gemma2": (SIZES | dict(head_dim=8, final_logit_softcapping=1.0), True),
    "mistral": (SIZES | dict(sliding_window=6), True),
    "bloom": (dict(hidden_size=16, n_layer=2, n_head=2), False),
    "lfm2": (SIZES | dict(layer_types=["conv", "full_attention"]), False),
}


def sampled(name, **settings):
    policy = Policy(load_summarizer(name, max_new_tokens=5), PolicySettings(samples=3, eos_ban=5, **settings))
    torch.manual_seed(0)
    return policy, policy.sample(DOCUMENTS)


@pytest.mark.parametrize("family", FAMILIES)
def test_a_decoder_only_model_gives_what_it_gives_each_summary_alone(family, gpt2, tmp_path):
    sizes, packs = FAMILIES[family]
    config = transformers.AutoConfig.for_model(family, vocab_size=500, initializer_range=0.3, **sizes)
    torch.manual_seed(0)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(tmp_path)
    load_tokenizer(gpt2).save_pretrained(tmp_path)
    policy, rollout = sampled(tmp_path, lora_rank=0)
    plain = []
    for episode in rollout.episodes:
        ids = policy.summarizer.read(episode.document).ids + policy.summarizer.prefix + episode.actions
        logits = policy.model(torch.tensor([ids])).logits[0, -6:-1].detach()
        logits[:, policy.tokenizer.all_special_ids] = -torch.inf
        plain.append(logits.log_softmax(-1)[range(5), episode.actions])
    torch.testing.assert_close(policy.taken(rollout)[0], torch.cat(plain), atol=1e-4, rtol=0)
    assert teacher_forcing.packable(policy.model, 80) == packs


@pytest.mark.parametrize("family", ["bart", "t5", "gpt2"])
def test_logits_in_pieces_give_the_same_gradient_and_no_cache_is_made(family, request, monkeypatch):
    policy, rollout = sampled(request.getfixturevalue(family))
    for weight in policy.trainable().values():
        weight.data += 0.05 * torch.randn_like(weight)
    sizes, caches, saved = [], [], []
    for model in (policy.model, policy.reference):
        model.register_forward_hook(lambda _, __, output: sizes.append(output.logits.numel()))
        model.register_forward_hook(lambda _, __, output: caches.append(output.past_key_values))

    def gradient():
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t) or t, lambda t: t):
            loss = policy.measure(rollout, lambda taken, ours, theirs: taken + distance(ours, theirs)).sum()
        return torch.cat([own.flatten() for own in torch.autograd.grad(loss, list(policy.trainable().values()))])

    def logits_kept():
        return [own for own in saved if own.shape[-1:] == (500,) and len(own) != 16]  # 16 is the output layer's width

    whole = gradient()
    assert max(sizes) == 30 * 500 and logits_kept()
    monkeypatch.setitem(teacher_forcing.MOST_LOGITS, "cpu", 7 * 500)
    monkeypatch.setitem(teacher_forcing.MOST_LOGITS, "other", 7 * 500)
    sizes.clear(), saved.clear()
    torch.testing.assert_close(gradient(), whole, atol=1e-4, rtol=1e-4)
    assert max(sizes) == 7 * 500 and not logits_kept() and set(caches) == {None}
