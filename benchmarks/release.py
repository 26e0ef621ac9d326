"""One RL update here against the same update in another checkout, taking turns: release.py CHECKOUT [MODEL ...]."""

import os
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

UPDATES = 7  # the first warms up, and does not count


def serve(model: str) -> None:
    "Takes an update for each line of stdin and prints its CPU seconds. The end is barred, so lengths are equal."
    from selfsum import PredictorReward
    from selfsum.data.corpus import load_corpus
    from selfsum.models.kinds import load_summarizer
    from selfsum.rl.loop import RLSettings, Trainer
    from selfsum.rl.policy import Policy

    settings = RLSettings(batch_size=2, samples=2, freeze_encoder=True, eos_ban=24, guards=True, learning_rate=0)
    policy = Policy(load_summarizer(model, max_document_tokens=192, max_new_tokens=24), settings)
    trainer = Trainer(policy, PredictorReward(max_document_tokens=192), settings)
    documents = list(load_corpus("sample").train["document"])
    for _ in sys.stdin:
        started = time.process_time()
        trainer.step(documents)
        print(time.process_time() - started, flush=True)


def race(checkouts: list[Path], model: str) -> list[float]:
    command, pipes = [sys.executable, __file__, "--serve", model], {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    workers = [subprocess.Popen(command, env=os.environ | {"PYTHONPATH": str(own)}, **pipes) for own in checkouts]
    seconds: list[list[float]] = [[] for _ in workers]
    for _ in range(UPDATES):
        for worker, own in zip(workers, seconds, strict=True):
            worker.stdin.write(b"\n")
            worker.stdin.flush()
            own.append(float(worker.stdout.readline()))
    for worker in workers:
        worker.communicate()
    return [median(own[1:]) for own in seconds]


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    if sys.argv[1] == "--serve":
        serve(sys.argv[2])
    else:
        for name in sys.argv[2:] or ["google/flan-t5-small", "distilbert/distilgpt2"]:
            there, here = race([Path(sys.argv[1]).resolve(), Path(__file__).resolve().parents[1]], name)
            print(f"{name}: {there:.2f} s there and {here:.2f} s here, {here / there:.2f} times as long", flush=True)
