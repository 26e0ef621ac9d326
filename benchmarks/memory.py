"""The peak memory of one update under the preset `strong`, and of saving the model: memory.py [NAME=VALUE ...].

The update is on one document that fills the summarizer's limit. A larger batch goes through the same memory in turn.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from common import MACHINE, measure

from selfsum.data.corpus import load_corpus
from selfsum.models.kinds import load_summarizer
from selfsum.reward.gate import Gated
from selfsum.reward.registry import build_reward
from selfsum.rl.loop import Trainer
from selfsum.rl.policy import Policy
from selfsum.training.configs import TrainConfig
from selfsum.training.planning import plan_training


def load(config: TrainConfig) -> Trainer:
    reward = Gated(build_reward(config.reward, {}), config.gate)
    summarizer = load_summarizer(config.start.model, **config.summarizer.writing)
    return Trainer(Policy(summarizer, config.rl), reward, config.rl)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("settings", nargs="*", metavar="NAME=VALUE")
    changes = dict(pair.split("=") for pair in flags.parse_args().settings)
    document = " ".join(load_corpus("sample").train["document"][:16])
    with TemporaryDirectory() as folder:
        settings = {"dataset": "sample", "preset": "strong", "batch_size": 1, "out": folder}
        config = plan_training(settings | changes)[0]
        trainer, *cost = measure(lambda: load(config))
        tokens = len(trainer.policy.summarizer.read(document).body)
        print(f"{config.start.model}; {config.rl.samples} samples of a document of {tokens} tokens; {MACHINE}")
        print("  load   {:7.1f} s   peak {:5.2f} GB".format(*cost), flush=True)
        logged, *cost = measure(lambda: trainer.step([document]))
        print("  update {:7.1f} s   peak {:5.2f} GB".format(*cost), f"  gradient's norm {logged['grad_norm']:.3g}")
        _, *cost = measure(lambda: trainer.policy.save(Path(folder, "model"), ""))
        print("  save   {:7.1f} s   peak {:5.2f} GB".format(*cost))


if __name__ == "__main__":
    main()
