"""Time and memory of the work that grows with the input: ten times the rows, and documents ten times as long.

Models read a fixed number of tokens, so this leaves them out. Memory is the peak of Python's own allocations.
"""

import argparse
import time
import tracemalloc
from pathlib import Path
from tempfile import TemporaryDirectory

import selfsum
from selfsum.data.corpus import head, load_corpus
from selfsum.data.export import write_rows
from selfsum.data.files import Row
from selfsum.metrics.habits import habits
from selfsum.models.loading import DEFAULT_MODEL, load_tokenizer
from selfsum.models.tokens import tokenize
from selfsum.reward.support import overlap


def read(path: Path, rows: list[Row]) -> None:
    load_corpus(str(path)).fingerprint()


def describe(path: Path, rows: list[Row]) -> None:
    "What training, `score` and `evaluate` do to each document outside the models."
    tokenizer = load_tokenizer(DEFAULT_MODEL)
    for row in rows:
        tokenize(tokenizer, row["document"])
        habits(row["document"], row["summary"])
        overlap(row["document"], row["summary"])
    selfsum.evaluate(rows, [row["summary"] for row in rows], metrics="rouge, stats", stats_tokenizer="whitespace")


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--dataset", default="xsum")
    flags.add_argument("--rows", type=int, default=100, help="for the work on each document")
    arguments = flags.parse_args()
    train = head(load_corpus(arguments.dataset).train, 10_000)
    pairs = [{"document": row["document"], "summary": row["references"][0]} for row in train]
    with TemporaryDirectory() as folder:
        for job, rows in ((read, pairs), (describe, pairs[: arguments.rows])):
            inputs = {
                "as given": rows,
                "10× rows": [row | {"document": f"{i} {row['document']}"} for i in range(10) for row in rows],
                "10× length": [row | {"document": " ".join([row["document"]] * 10)} for row in rows],
            }
            write_rows(rows[:20], path := Path(folder, "rows.csv"))
            job(path, rows[:20])  # warm up
            for label, own in inputs.items():
                write_rows(own, path)
                tracemalloc.start()
                started = time.process_time()
                job(path, own)
                seconds, peak = time.process_time() - started, tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
                print(
                    f"{job.__name__:<10}{label:<12}{len(own):>7,} rows{seconds:8.1f} s{peak / 1e6:8.0f} MB", flush=True
                )


if __name__ == "__main__":
    main()
