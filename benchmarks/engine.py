"""An exported model against its original: speed, identical summaries, and how many of them the checker passes.

All use PyTorch's number of threads. The clock covers tokenizing, decoding and trimming, and not loading.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory

from common import MACHINE

import selfsum
from selfsum.checking.checker import DEFAULT_CHECKER
from selfsum.data.corpus import head, load_corpus
from selfsum.inference.jobs import Summarizing
from selfsum.metrics.rouge import rouge
from selfsum.models.loading import DEFAULT_MODEL


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("model", nargs="?", default=DEFAULT_MODEL)
    flags.add_argument("--dataset", default="xsum")
    flags.add_argument("--split", default="test")
    flags.add_argument("--documents", type=int, default=128)
    flags.add_argument("--bf16", action="store_true", help="time PyTorch in bfloat16 too, for a CPU that has it")
    flags.add_argument("--checker", default=DEFAULT_CHECKER, help="or none")
    flags.add_argument("--checker-precision", default="auto")
    arguments = flags.parse_args()
    rows = head(getattr(load_corpus(arguments.dataset), arguments.split), arguments.documents)
    with TemporaryDirectory() as folder:
        precisions = ["float32", "bf16"] if arguments.bf16 else ["float32"]
        jobs = {f"PyTorch {own}": Summarizing(arguments.model, precision=own) for own in precisions}
        for own in ("float32", "int8"):
            selfsum.export(arguments.model, Path(folder, own), int8=own == "int8", documents=0)
            jobs[f"exported {own}"] = Summarizing(Path(folder, own))
    seconds, written = dict.fromkeys(jobs, 0.0), {name: [] for name in jobs}
    for start in range(0, len(rows), 64):  # in turn, so that a busy spell of the machine falls on all alike
        for name, job in jobs.items():
            started = time.perf_counter()
            written[name] += [own["summary"] for own in job.done(rows[start : start + 64])[0]]
            seconds[name] += time.perf_counter() - started
    print(f"{len(rows)} documents; {MACHINE}")
    passed: dict[tuple[str, str], bool] = {}
    for name, summaries in written.items():
        same = sum(a == b for a, b in zip(summaries, written["PyTorch float32"], strict=True))
        rouge1 = fmean(rouge(summaries, [row["references"] for row in rows])["rouge1"])
        line = f"{name:<18}{len(rows) / seconds[name]:6.2f} a second{seconds['PyTorch float32'] / seconds[name]:6.2f}×"
        line += f"{same:5} identical   ROUGE-1 {rouge1:.3f}"
        if arguments.checker != "none":
            pairs = [(row["document"], summary) for row, summary in zip(rows, summaries, strict=True)]
            new = [pair for pair in pairs if pair not in passed]
            texts = [pair[0] for pair in new], [pair[1] for pair in new]
            checks = selfsum.check(*texts, arguments.checker, precision=arguments.checker_precision)
            passed |= {pair: own.supported for pair, own in zip(new, checks, strict=True)}
            line += f"{sum(map(passed.__getitem__, pairs)):5} pass"
        print(line, flush=True)


if __name__ == "__main__":
    main()
