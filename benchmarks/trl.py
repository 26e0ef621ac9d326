"""selfsum against TRL's GRPO on the letter-T task: the same model, prompts, lengths, batch and reward.

    pip install "selfsum[trl]"
    python benchmarks/trl.py [--random-weights]

selfsum gets the reward word by word, and TRL its sum. Each tries the same learning rates and KL weights. One
evaluator samples both on held-out prompts, for the share of T-words and the exact KL from the starting model.
"""

import argparse
import string
from collections import defaultdict
from itertools import product, starmap
from statistics import fmean, median
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import datasets
import torch
import transformers
from common import CUDA, MACHINE, import_trl, now
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from selfsum.data.corpus import load_corpus
from selfsum.models.kinds import load_summarizer
from selfsum.reward.letter import letter_t_reward, t_share
from selfsum.rl.loop import RLSettings, Trainer
from selfsum.rl.policy import Policy
from selfsum.rl.reinforce import distance

trl = import_trl()


class Trial(NamedTuple):
    rate: float
    beta: float

    def __str__(self) -> str:
        return f"rate {self.rate:<7g} β {self.beta:<4g}"


class Point(NamedTuple):
    trial: Trial
    samples: int
    share: float
    kl: float


def parse() -> argparse.Namespace:
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--model", default="distilbert/distilgpt2")
    flags.add_argument("--random-weights", action="store_true", help="download nothing; only the speeds mean anything")
    flags.add_argument("--rates", type=float, nargs="+", default=[5e-5, 1e-4])
    flags.add_argument("--betas", type=float, nargs="+", default=[0.1, 0.5], help="weights of the KL")
    flags.add_argument("--updates", type=int, default=24, help="TRL's; selfsum gets a third")
    flags.add_argument("--every", type=int, default=2, help="updates between measurements")
    flags.add_argument("--prompts", type=int, default=2, help="in an update")
    flags.add_argument("--samples", type=int, default=4, help="of each prompt")
    flags.add_argument("--prompt-tokens", type=int, default=8)
    flags.add_argument("--new-tokens", type=int, default=16)
    return flags.parse_args()


def save_random_gpt(folder: str) -> None:
    pieces = ["<end>", "<unk>", *(f"{string.ascii_lowercase[i % 26]}{i}" for i in range(50_255))]
    core = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, unk_token="<unk>"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.WhitespaceSplit(), decoders.WordPiece()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, eos_token="<end>").save_pretrained(folder)
    config = transformers.GPT2Config(n_layer=6, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


class Race:
    def __init__(self, name: str, arguments: argparse.Namespace) -> None:
        self.name, self.arguments, self.corpus = name, arguments, load_corpus("sample")
        self.batch = arguments.prompts * arguments.samples
        self.judge = self.policy(self.settings(Trial(0, 0), samples=1))
        self.points: dict[str, list[Point]] = defaultdict(list)
        self.seconds: dict[str, list[float]] = defaultdict(list)

    def settings(self, trial: Trial, **changes: Any) -> RLSettings:
        given = self.arguments
        values = {
            "learning_rate": trial.rate,
            "beta": trial.beta,
            "batch_size": given.prompts,
            "samples": given.samples,
        }
        values |= {
            "eos_ban": given.new_tokens,
            "lora_rank": 0,
            "gamma": 0,
            "normalize_returns": True,
            "max_grad_norm": 1,
        }
        return RLSettings(**values | changes)

    def policy(self, settings: RLSettings) -> Policy:
        lengths = {"max_document_tokens": self.arguments.prompt_tokens, "max_new_tokens": self.arguments.new_tokens}
        return Policy(load_summarizer(self.name, prompt="", **lengths), settings)

    @torch.no_grad()
    def measure(self, side: str, model: Any, trial: Trial, updates: int) -> None:
        self.judge.model.load_state_dict(model.state_dict())
        with torch.random.fork_rng():
            torch.manual_seed(0)
            rollout = self.judge.sample([*self.corpus.validation["document"], *self.corpus.test["document"]])
        share = fmean(t_share(episode.summary) for episode in rollout.episodes)
        point = Point(trial, updates * self.batch, share, float(distance(*self.judge.log_probs(rollout)).mean()))
        self.points[side].append(point)
        print(f"{side:<8} {trial} samples {point.samples:>5}  T-share {share:.3f}  KL {point.kl:.2f}", flush=True)

    def run_selfsum(self, trial: Trial) -> None:
        trainer = Trainer(self.policy(settings := self.settings(trial)), letter_t_reward, settings)
        for update in range(1, self.arguments.updates // 3 + 1):
            started = now()
            trainer.step(self.corpus.train["document"])
            self.seconds["selfsum"].append(now() - started)
            if update % self.arguments.every == 0:
                self.measure("selfsum", trainer.policy.model, trial, update)

    def run_trl(self, trial: Trial, folder: str) -> None:
        race, given, summarizer = self, self.arguments, self.judge.summarizer

        class Watch(transformers.TrainerCallback):
            def on_step_begin(self, *_: Any, **__: Any) -> None:
                self.started = now()

            def on_step_end(self, args: Any, state: Any, control: Any, model: Any, **_: Any) -> None:
                race.seconds["TRL"].append(now() - self.started)
                if state.global_step % given.every == 0:
                    race.measure("TRL", model, trial, state.global_step)

        def summed(prompts: list[str], completions: list[str], **_: Any) -> list[float]:
            return [rewards.total for rewards in letter_t_reward(prompts, completions)]

        ids = [summarizer.read(document).ids + summarizer.prefix for document in self.corpus.train["document"]]
        config = trl.GRPOConfig(
            folder,
            max_steps=given.updates,
            learning_rate=trial.rate,
            lr_scheduler_type="constant",
            beta=trial.beta,
            per_device_train_batch_size=self.batch,
            num_generations=given.samples,
            max_completion_length=given.new_tokens,
            generation_kwargs={"min_new_tokens": given.new_tokens},
            disable_dropout=True,
            gradient_checkpointing=False,
            bf16=summarizer.settings.bf16,
            use_cpu=not CUDA,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        prompts = datasets.Dataset.from_dict({"prompt": summarizer.tokenizer.batch_decode(ids)})
        trainer = trl.GRPOTrainer(self.name, summed, config, prompts, callbacks=[Watch()])
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()

    def conclude(self) -> None:
        ours, theirs = (self.batch / median(self.seconds[side]) for side in ("selfsum", "TRL"))
        print(f"Samples a second: selfsum {ours:.2f}, TRL {theirs:.2f}, {ours / theirs:.2f}×")
        for goal in {point.trial: point for point in self.points["TRL"]}.values():  # each trial's last
            print(f"TRL ended {goal.trial} with T-share {goal.share:.3f} at KL {goal.kl:.2f}. Samples to match both:")
            for side in ("TRL", "selfsum"):
                level = [
                    point.samples for point in self.points[side] if point.share >= goal.share and point.kl <= goal.kl
                ]
                print(f"  {side:<8}{min(level, default='not reached')}")


def main() -> None:
    arguments = parse()
    with TemporaryDirectory() as folder:
        if arguments.random_weights:
            save_random_gpt(folder)
        race = Race(folder if arguments.random_weights else arguments.model, arguments)
        print(f"{'Random GPT-2' if arguments.random_weights else arguments.model}; TRL {trl.__version__}; {MACHINE}")
        race.measure("start", race.judge.reference, Trial(0, 0), 0)
        for trial in starmap(Trial, product(arguments.rates, arguments.betas)):
            race.run_selfsum(trial)
            race.run_trl(trial, f"{folder}/trl")
    race.conclude()


if __name__ == "__main__":
    main()
