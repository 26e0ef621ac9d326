"""bfloat16, 4-bit weights and gradient checkpointing."""

import torch

from selfsum.models.predictor import Pair, Predictor, PredictorSettings


def test_in_bf16_the_losses_come_from_logits_that_are_not_rounded(gpt2):
    predictor, pair = Predictor(gpt2, PredictorSettings(precision="bf16")), Pair([5, 6, 7], list(range(8, 40)))
    (before,) = predictor.losses([pair])
    head = predictor.model.get_output_embeddings()
    head.bias = torch.nn.Parameter(torch.full((head.out_features,), 100.0))  # bfloat16 has steps of 0.5 there
    torch.testing.assert_close(predictor.losses([pair])[0], before, atol=1e-4, rtol=0)
