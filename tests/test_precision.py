"""bfloat16, 4-bit weights and gradient checkpointing."""

import pytest
import torch
import transformers

from selfsum import PredictorReward, SelfsumError
from selfsum.models import linear
from selfsum.models.adapters import make_trainable, merged
from selfsum.models.kinds import load_summarizer
from selfsum.models.predictor import Pair, Predictor, PredictorSettings
from selfsum.reward.letter import letter_t_reward
from selfsum.rl.loop import RLSettings, Trainer
from selfsum.rl.policy import Policy, PolicySettings

DOCUMENTS = ["Bus late.", "The council closed the old bridge on Monday."]


def test_in_bf16_the_losses_come_from_logits_that_are_not_rounded(gpt2):
    predictor, pair = Predictor(gpt2, PredictorSettings(precision="bf16")), Pair([5, 6, 7], list(range(8, 40)))
    (before,) = predictor.losses([pair])
    head = predictor.model.get_output_embeddings()
    head.bias = torch.nn.Parameter(torch.full((head.out_features,), 100.0))  # bfloat16 has steps of 0.5 there
    torch.testing.assert_close(predictor.losses([pair])[0], before, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", ["bart", "t5", "gpt2"])
def test_a_predictor_in_bf16_gives_what_autocast_gives_and_still_runs_without_it(family, request):
    narrow, wide = (PredictorReward(request.getfixturevalue(family), precision=own) for own in ("bf16", "float32"))
    assert narrow.using(precision="float32")(DOCUMENTS, DOCUMENTS[::-1]) == wide(DOCUMENTS, DOCUMENTS[::-1])
    ids = torch.arange(5, 15)[None]
    wide.predictor.model.set_attn_implementation("eager")
    with torch.autocast("cpu", torch.bfloat16):
        assert torch.equal(*(own.predictor.model(ids, labels=ids).logits for own in (narrow, wide)))
    assert torch.bfloat16 in {weight.dtype for weight in narrow.predictor.model.parameters()}
    assert narrow.predictor.model(ids, labels=ids).loss.isfinite()


def test_weights_are_narrow_by_default_only_if_checkpoint_and_precision_are(chat_model, gpt2):
    def held(name, **settings):
        return load_summarizer(name, **settings).model.dtype

    assert held(chat_model, precision="bf16") == held(gpt2, weights="bf16") == torch.bfloat16
    assert held(chat_model, precision="float32") == held(gpt2, precision="bf16") == torch.float32
    whole = Policy(load_summarizer(chat_model, precision="bf16"), PolicySettings(lora_rank=0))
    assert whole.model.dtype == torch.float32
    with pytest.raises(SelfsumError, match="Raise lora_rank"):
        Policy(load_summarizer(chat_model, weights="bf16"), PolicySettings(lora_rank=0))


@pytest.mark.parametrize("weights", ["bf16", "4bit"])
@pytest.mark.parametrize("family", ["chat_model", "t5", "gpt2"])
def test_a_frozen_base_trains_and_is_saved_as_it_was_trained(family, weights, request, tmp_path):
    settings = RLSettings(batch_size=2, samples=2, learning_rate=0.02, gradient_checkpointing=True, freeze_encoder=True)
    summarizer = load_summarizer(request.getfixturevalue(family), weights=weights, precision="bf16", max_new_tokens=8)
    trainer = Trainer(policy := Policy(summarizer, settings), lambda _, texts: list(map(len, texts)), settings)
    assert {weight.dtype for weight in policy.trainable().values()} == {torch.float32}
    assert (torch.uint8 in {weight.dtype for weight in policy.model.parameters()}) == (weights == "4bit")
    assert all(trainer.step(DOCUMENTS)["grad_norm"] > 0 for _ in range(3))
    policy.save(tmp_path / "model", "")
    assert not hasattr(transformers.AutoConfig.from_pretrained(tmp_path / "model"), "quantization_config")
    rollout = policy.sample(DOCUMENTS)
    rollout.decoder = None
    ours, start = (own.exp() for own in policy.log_probs(rollout))
    saved = Policy(load_summarizer(tmp_path / "model", precision="bf16"), PolicySettings()).log_probs(rollout)[0].exp()
    assert (saved - ours).norm() < 0.2 * (start - ours).norm()


def test_merging_into_bf16_keeps_changes_that_are_smaller_than_its_steps(chat_model):
    handle = make_trainable(load_summarizer(chat_model, weights="bf16").model, 2, "bf16")
    layer = handle.base_model.model.model.layers[0].mlp.up_proj
    (
        layer.base_layer.weight.data.fill_(1),
        layer.lora_A.default.weight.data.fill_(0.02),
        layer.lora_B.default.weight.data.fill_(0.025),
    )
    weight = merged(handle).model.layers[0].mlp.up_proj.weight  # each is to gain 0.002, a quarter of a step
    assert weight.dtype == torch.bfloat16 and weight.float().mean().item() - 1 == pytest.approx(0.002, abs=5e-4)


@pytest.mark.parametrize("family", ["bart", "chat_model"])
def test_gradient_checkpointing_runs_each_layer_twice_for_the_same_gradient(family, request):
    results = []
    for checkpointing in (False, True):
        settings = RLSettings(batch_size=2, samples=2, gradient_checkpointing=checkpointing)
        policy, calls = Policy(load_summarizer(request.getfixturevalue(family), max_new_tokens=8), settings), []
        attention = [part for name, part in policy.model.named_modules() if name.endswith("layers.0.self_attn")][-1]
        attention.register_forward_hook(lambda *_, calls=calls: calls.append(torch.is_grad_enabled()))
        norm = Trainer(policy, letter_t_reward, settings).step(DOCUMENTS)["grad_norm"]
        results.append((norm, sum(calls)))
    assert results == [(results[0][0], 1), (pytest.approx(results[0][0]), 2)] and results[0][0] > 0


@pytest.mark.skipif(not hasattr(torch.ops.mkldnn, "_linear_pointwise"), reason="This PyTorch has no oneDNN.")
@pytest.mark.parametrize("family", ["bart", "gpt2"])
def test_products_through_onednn_give_the_same_loss_and_gradients(family, request, monkeypatch):
    model, ids = load_summarizer(request.getfixturevalue(family), device="cpu").model, torch.arange(5, 15).view(2, 5)

    def run():
        loss = model(ids, labels=ids).loss
        return loss, torch.autograd.grad(loss, list(model.parameters()))

    usual, product, calls = run(), linear._product, []
    monkeypatch.setattr(linear, "_LEAST_WEIGHTS", 1)
    monkeypatch.setattr(linear, "_onednn_is_faster", lambda: True)
    monkeypatch.setattr(linear, "_product", lambda *given: calls.append(1) or product(*given))
    torch.testing.assert_close(run(), usual, atol=1e-4, rtol=1e-4)
    assert calls


def test_a_shortlist_keeps_near_the_whole_vocabulary_whatever_else_is_in_the_batch(bart):
    whole = PredictorReward(bart)
    short, summaries = whole.using(shortlist=250), ["A late bus", "The bridge is shut"]
    ours, theirs = (torch.tensor([span.value for span in own(DOCUMENTS, summaries)[1].spans]) for own in (short, whole))
    assert 0 < (ours - theirs).norm() < 0.3 * theirs.norm()
    alone = short(DOCUMENTS[1:], summaries[1:])[0]
    assert [span.value for span in alone.spans] == pytest.approx(ours.tolist(), abs=1e-5)


@pytest.mark.parametrize("rows", [1, 40])
@pytest.mark.parametrize("learning", [False, True])
def test_a_cpu_without_bf16_gives_the_same_products_and_gradients(rows, learning, monkeypatch):
    torch.manual_seed(0)
    inputs, weight, bias = (torch.randn(*shape).bfloat16() for shape in [(2, rows, 24), (8, 24), (8,)])
    leaves = [inputs.requires_grad_(), *[bias.requires_grad_(learning)] * learning]

    def results(lacks):
        monkeypatch.setattr(linear, "_lacks_bf16", lambda: lacks)
        outputs = linear.linear(inputs, weight, bias)
        return outputs, *torch.autograd.grad(outputs.square().sum(), leaves)

    torch.testing.assert_close(results(True), results(False), atol=0.1, rtol=0.02)


def test_long_documents_keep_the_attention_whose_memory_is_linear(chat_model):
    def attention(tokens):
        settings = {"precision": "bf16", "device": "cpu", "max_document_tokens": tokens}
        return load_summarizer(chat_model, **settings).model.config._attn_implementation

    assert (attention(512), attention(2048)) == ("eager", "sdpa")
