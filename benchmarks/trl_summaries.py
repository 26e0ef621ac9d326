"""selfsum against TRL's GRPO at summarizing, for equal time: the same chat model, adapters, batch and reward.

Both begin from one warm start on checked drafts. selfsum then gets the guarded, gated reward token by token, and TRL
its sum from `selfsum.trl_reward`. Every model summarizes the same test documents.
"""

import argparse
import json
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import datasets
import peft
import transformers
from common import CUDA, MACHINE, import_trl, now

import selfsum
from selfsum.checking.entailer import Entailer
from selfsum.data.corpus import load_corpus
from selfsum.metrics.habits import habits
from selfsum.models.kinds import load_summarizer, summarizer_of
from selfsum.models.summarizer import Summarizer, SummarizerSettings
from selfsum.report.truth_judge import TRUTH_JUDGE, passed
from selfsum.reward.predictor import summary_scores
from selfsum.rl.loop import Trainer
from selfsum.rl.policy import Policy
from selfsum.runs.folder import Run
from selfsum.training.configs import TrainConfig
from selfsum.training.drafts import drafts
from selfsum.training.planning import plan_training
from selfsum.training.warm_start import anchor

trl = import_trl()


def parse() -> argparse.Namespace:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--dataset", default="xsum")
    flags.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    flags.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    flags.add_argument("--seconds", type=float, default=28, help="of training, for each side and seed")
    flags.add_argument("--document-words", type=int, default=80, help="each document is cut to these")
    flags.add_argument("--test-documents", type=int, default=24)
    flags.add_argument("--drafted-documents", type=int, default=24, help="for the warm start")
    flags.add_argument("--words", type=int, default=15)
    flags.add_argument("--out", type=Path, help="a folder for each model's summaries, to read")
    flags.add_argument("--learning-rate", type=float, default=5e-4)
    flags.add_argument("--precision", default="auto")
    return flags.parse_args()


class Clock(transformers.TrainerCallback):
    "Counts updates, and ends training with the one that comes nearest to the time allowed."

    def __init__(self, seconds: float) -> None:
        self.allowed, self.spent, self.updates = seconds, 0.0, 0

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = now()

    def tick(self) -> bool:
        self.spent, self.updates = self.spent + now() - self.started, self.updates + 1
        return self.spent * (1 + 0.5 / self.updates) >= self.allowed

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop = self.tick()


def warm_start(config: TrainConfig, documents: list[str], run: Run) -> str:
    policy = Policy(load_summarizer(config.start.model, **config.summarizer.writing), config.rl)
    anchor(policy, drafts(config, documents, policy.summarizer, None, run), config.warm_start, config.rl, run)
    policy.save(run.model, f"{config.start.model} after a warm start.")
    return str(run.model)


def by_selfsum(start: Summarizer, config: TrainConfig, reward: Any, documents: list[str], clock: Clock) -> Summarizer:
    settings = replace(config.rl, guards=False)  # the reward has them already
    summarizer = load_summarizer(config.start.model, **start.settings.part(SummarizerSettings))
    trainer = Trainer(Policy(summarizer, settings), reward.reward, settings)
    while True:
        clock.on_step_begin()
        trainer.step(documents)
        if clock.tick():
            return summarizer


def by_trl(start: Summarizer, config: TrainConfig, reward: Any, documents: list[str], clock: Clock) -> Summarizer:
    prompt = start.settings.prompt
    rows = [{"prompt": [{"role": "user", "content": prompt + own}], "document": own} for own in documents]
    like_ours = {"dtype": start.model.dtype, "attn_implementation": start.model.config._attn_implementation}
    adapters = peft.LoraConfig(r=config.rl.lora_rank, lora_alpha=2 * config.rl.lora_rank, target_modules="all-linear")
    with TemporaryDirectory() as folder:
        arguments = trl.GRPOConfig(
            folder,
            model_init_kwargs=like_ours,
            learning_rate=config.rl.learning_rate,
            lr_scheduler_type="constant",
            beta=config.rl.beta,
            temperature=config.rl.temperature,
            per_device_train_batch_size=config.rl.batch_size * config.rl.samples,
            num_generations=config.rl.samples,
            max_completion_length=config.summarizer.max_new_tokens,
            generation_kwargs={"min_new_tokens": config.rl.eos_ban},
            gradient_checkpointing=False,
            bf16=config.summarizer.bf16,
            use_cpu=not CUDA,
            seed=config.rl.seed,
            save_strategy="no",
            logging_strategy="no",
            report_to="none",
            disable_tqdm=True,
        )
        data = datasets.Dataset.from_list(rows)
        trainer = trl.GRPOTrainer(config.start.model, reward, arguments, data, callbacks=[clock], peft_config=adapters)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    model = trainer.model.get_base_model().eval()
    return summarizer_of(model, start.tokenizer, **start.settings.part(SummarizerSettings))


def compare(given: argparse.Namespace, out: str) -> None:
    corpus = load_corpus(given.dataset)
    train, test = (
        [" ".join(own.split()[: given.document_words]) for own in documents]
        for documents in (corpus.train["document"][:2000], corpus.test["document"][: given.test_documents])
    )
    shared = {"words": given.words, "precision": given.precision, "shortlist": 4096}
    training = {"dataset": given.dataset, "preset": "quick", "model": given.model, "lora_rank": 16, "batch_size": 2}
    training |= {"learning_rate": given.learning_rate, "kl_target": None}
    config, run, _ = plan_training(shared | training | {"warm_start_documents": given.drafted_documents, "out": out})
    start = load_summarizer(given.model, **config.summarizer.writing)
    reward, judge = selfsum.trl_reward(**shared), Entailer(TRUTH_JUDGE, precision=given.precision)
    predictor = selfsum.PredictorReward(precision=given.precision).predictor

    def show(summarizer: Summarizer, *cells: object) -> None:
        summaries = summarizer(test, batch_size=32)
        if given.out:
            given.out.mkdir(parents=True, exist_ok=True)
            (given.out / f"{cells[0]}{cells[1]}.json").write_text(json.dumps(summaries, indent=0))
        pairs = list(zip(test, summaries, strict=True))
        judged, score = fmean(all(passed(judge, *pair)) for pair in pairs), summary_scores(predictor, test, summaries)
        words, density = (fmean(habits(*pair)[name] for pair in pairs) for name in ("words", "density"))
        measures = f"{judged:.2f}", f"{fmean(score):.3f}", f"{words:.1f}", f"{density:.1f}"
        print("|", " | ".join(map(str, cells + measures)), "|", flush=True)

    print(f"{given.model}; {len(test)} test documents; TRL {trl.__version__}; {MACHINE}")
    print("| | Seed | Updates | Seconds | Judged | Predictor's score | Words | Density |\n" + "|---" * 8 + "|")
    show(start, "Untrained", "", 0, 0)
    warm = warm_start(config, train, run)
    show(load_summarizer(warm, **start.settings.part(SummarizerSettings)), "Warm start", "", 0, 0)
    for seed in given.seeds:
        for side, method in {"selfsum": by_selfsum, "TRL": by_trl}.items():
            trained = method(
                start,
                TrainConfig.of(config.flat() | {"model": warm, "seed": seed}),
                reward,
                train,
                clock := Clock(given.seconds),
            )
            show(trained, side, seed, clock.updates, f"{clock.spent:.0f}")


if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        compare(parse(), folder)
