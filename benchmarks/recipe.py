"""Two doubts about the thesis's recipe: junk tokens in its samples, and rounding in its reward under bfloat16."""

import argparse
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from selfsum import PredictorReward
from selfsum.data.corpus import head, load_corpus
from selfsum.data.files import Row
from selfsum.metrics.intervals import estimate
from selfsum.models.kinds import load_summarizer
from selfsum.rl.policy import Policy, PolicySettings, Rollout

JUNK = 5000  # a token is junk if the model finds this many others likelier


def rank_and_floor(taken: Tensor, log_probs: Tensor, _: Tensor) -> Tensor:
    "Each token's rank, and the mass that lies evenly over the vocabulary, which is twice that on its unlikelier half."
    unlikely = log_probs < log_probs.median(-1, keepdim=True).values
    return torch.stack([(log_probs > taken[:, None]).sum(-1), 2 * (log_probs.exp() * unlikely).sum(-1)], dim=1)


@torch.no_grad()
def show_junk(label: str, policy: Policy, rollout: Rollout) -> None:
    lengths = [len(episode.actions) for episode in rollout.episodes]
    measured = policy.measure(rollout, rank_and_floor).split(lengths)
    junk = estimate([float(own[:, 0].max() >= JUNK) for own in measured])
    floor = estimate([float(own[:, 1].mean()) for own in measured])
    print(f"{label:<50} tokens {np.mean(lengths):.0f}   with junk {junk.text('.2f')}   even mass {floor.text()}")


def sampling(model: str, rows: list[Row]) -> None:
    summarizer = load_summarizer(model, max_document_tokens=128, max_new_tokens=30, min_new_tokens=0)
    policy = Policy(summarizer, PolicySettings(freeze_encoder=True, lora_rank=1))  # which spares a copy of the model
    torch.manual_seed(0)
    rollout = policy.sample([row["document"] for row in rows])
    show_junk(f"{model}, samples", policy, rollout)
    references = [
        episode._replace(actions=summarizer.target(row["document"], row["references"][0])[:-1])
        for episode, row in zip(rollout.episodes, rows, strict=True)
    ]
    show_junk(f"{model}, references", policy, replace(rollout, episodes=references))


def rounding(predictor: str, rows: list[Row], tokens: int) -> None:
    reward = PredictorReward(predictor, estimator="exact", idf_power=1, max_document_tokens=tokens)

    def values(precision: str) -> np.ndarray:
        texts = [row["document"] for row in rows], [row["references"][0] for row in rows]
        return np.array([span.value for own in reward.using(precision=precision)(*texts) for span in own.spans])

    plain, found = values("float32"), {"output layer in float32": values("bf16")}
    with torch.autocast(reward.predictor.model.device.type, torch.bfloat16):
        found["all in bfloat16"] = values("bf16")
    for label, own in found.items():
        error = np.sqrt(np.mean((own - plain) ** 2)) / plain.std()
        print(f"{label:<50} {len(plain)} tokens   error {error:.1%} of the rewards' standard deviation")


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--dataset", default="xsum")
    flags.add_argument("--summarizers", nargs="*", default=[])
    flags.add_argument("--predictor")
    flags.add_argument("--documents", type=int, default=30, help="from validation, for the samples")
    flags.add_argument("--reward-documents", type=int, default=6)
    flags.add_argument("--document-tokens", type=int, default=32, help="that the predictor reads")
    arguments = flags.parse_args()
    validation = load_corpus(arguments.dataset).validation
    for model in arguments.summarizers:
        sampling(model, head(validation, arguments.documents))
    if arguments.predictor:
        rounding(arguments.predictor, head(validation, arguments.reward_documents), arguments.document_tokens)


if __name__ == "__main__":
    main()
