"""One whole RL update with `gradient` against a plain update with the thesis's reward, on the same models and batch."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from common import SUMMARY_TOKENS, bart_base, parser, plain_model, plain_reward, race

from selfsum import PredictorReward
from selfsum.models.summarizer import Summarizer
from selfsum.models.tokens import detokenize
from selfsum.reward.spans import Reward, align
from selfsum.rl.loop import RLSettings, Trainer
from selfsum.rl.policy import Policy
from selfsum.rl.reinforce import distance, end_value, returns_of

TOKENS = SUMMARY_TOKENS["XSum"]


def plain_update(name: str, policy: Policy, reward: Reward, settings: RLSettings) -> Callable[[Sequence[str]], None]:
    "As one would first write it: `generate`, score, a forward pass of each model, a step of Adam."
    model, start, summarizer = plain_model(name), plain_model(name).requires_grad_(False), policy.summarizer
    model.generation_config = policy.model.generation_config
    model.get_encoder().requires_grad_(not settings.freeze_encoder)
    optimizer = torch.optim.Adam(model.parameters(), settings.learning_rate)

    def update(documents: Sequence[str]) -> None:
        input_ids, mask = summarizer.inputs(documents)
        inputs = {"input_ids": input_ids, "attention_mask": mask.long()}
        with summarizer.settings.autocast():
            ids = model.generate(**inputs, do_sample=True, top_k=0)
        actions = ids[:, len(summarizer.prefix) :]
        summaries, spans = zip(*(detokenize(policy.tokenizer, row) for row in actions.tolist()), strict=True)
        rewards = [torch.tensor(align(*pair)) for pair in zip(reward(documents, summaries), spans, strict=True)]
        with summarizer.settings.autocast():
            outputs = [one(**inputs, decoder_input_ids=ids[:, :-1]).logits for one in (model, start)]
        log_probs, reference = (own[:, -TOKENS:].flatten(0, 1).float().log_softmax(-1) for own in outputs)
        taken = log_probs.gather(1, actions.reshape(-1, 1))[:, 0]
        returns = returns_of(rewards, settings.gamma, end_value(rewards, settings)).to(model.device)
        (-returns * taken + settings.beta * distance(log_probs, reference)).mean().backward()
        optimizer.step()
        optimizer.zero_grad()

    return update


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("--batch-size", type=int, default=8)
    flags.add_argument("--freeze-encoder", action="store_true", help="on both sides")
    arguments = flags.parse_args()
    size, cut = arguments.batch_size, {"max_document_tokens": arguments.document_tokens}
    # The end is barred, so that both sides write summaries of the same length.
    settings = RLSettings(
        batch_size=size, micro_batch_size=size, eos_ban=TOKENS, freeze_encoder=arguments.freeze_encoder
    )
    with bart_base(arguments) as (name, text):
        decoding = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS, "num_beams": 1, "no_repeat_ngram_size": 0}
        policy, gradient = Policy(Summarizer(name, **cut, **decoding), settings), PredictorReward(name, **cut)
        documents = [text(arguments.document_tokens) for _ in range(size)]
        plain = plain_update(name, policy, plain_reward(gradient.using(estimator="exact")), settings)
        encoder = "frozen" if settings.freeze_encoder else "trained"
        print(f"{size} documents, summaries of {TOKENS} tokens, encoder {encoder}")
        whole, short = (Trainer(policy, gradient.using(shortlist=own), settings) for own in (None, arguments.shortlist))
        short.optimizer = whole.optimizer
        plain([text(8)]), whole.step([text(8)] * size)  # warm up: Adam's first step also sets up its memory
        jobs = {"plain": plain, "selfsum": whole.step, "shortlist": short.step}
        race({side: partial(job, documents) for side, job in jobs.items()}, arguments.repeats)


if __name__ == "__main__":
    main()
