"""CPU time of the work on each text, for ten times the rows and for texts ten times as long.

Models read a fixed number of tokens, so this leaves them out. `stream.py` measures memory.
"""

import argparse
import time
from collections.abc import Callable
from typing import Any

import selfsum
from selfsum.data.corpus import head, load_corpus
from selfsum.data.files import Row
from selfsum.metrics.habits import habits
from selfsum.models.loading import DEFAULT_MODEL, load_tokenizer
from selfsum.models.tokens import tokenize
from selfsum.reward.support import overlap


def compare(title: str, job: Callable[[Any], Any], inputs: dict[str, Any]) -> None:
    job(next(iter(inputs.values())))  # warm up
    for label, own in inputs.items():
        started = time.process_time()
        job(own)
        print(f"{title:<30}{label:<20}{time.process_time() - started:8.2f} s", flush=True)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--dataset", default="xsum")
    flags.add_argument("--rows", type=int, default=100)
    arguments = flags.parse_args()
    train, tokenizer = head(load_corpus(arguments.dataset).train, arguments.rows), load_tokenizer(DEFAULT_MODEL)
    rows = [{"document": row["document"], "summary": row["references"][0]} for row in train]

    def describe(rows: list[Row]) -> None:
        "What training, `score` and `evaluate` do to each document outside the models."
        for row in rows:
            tokenize(tokenizer, row["document"])
            habits(row["document"], row["summary"])
            overlap(row["document"], row["summary"])
        selfsum.evaluate(rows, [row["summary"] for row in rows], metrics="rouge, stats", stats_tokenizer="whitespace")

    inputs = {
        f"{len(rows)} rows": rows,
        "10× the rows": [row | {"document": f"{i} {row['document']}"} for i in range(10) for row in rows],
        "10× the length": [row | {"document": " ".join([row["document"]] * 10)} for row in rows],
    }
    compare("Tokens, statistics and ROUGE", describe, inputs)
    words = " ".join(row["document"] for row in rows).split()
    texts = {f"{n:,} words": ([" ".join(words[:n])], [" ".join(words[-n:])]) for n in (500, 5_000)}
    compare("METEOR", lambda pair: selfsum.evaluate(*pair, metrics="meteor"), texts)
    runs = {f"{n:,} characters": ["=" * n] for n in (4_000, 40_000)}
    compare("evaluate on a run of =", lambda run: selfsum.evaluate(run, ["It is a rule."], run), runs)


if __name__ == "__main__":
    main()
