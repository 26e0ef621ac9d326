"""The time of `selfsum.summarize`, against plain `generate` with bart-large-cnn and against a document's length."""

import argparse
from collections.abc import Callable
from itertools import cycle, islice

import torch
import transformers
from common import MACHINE, measure, plain_model

import selfsum
from selfsum.data.corpus import head, load_corpus

PEER = "facebook/bart-large-cnn"


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("dataset", nargs="?", default="xsum")
    flags.add_argument("--documents", type=int, default=50)
    flags.add_argument("--peer-documents", type=int, default=4, help="the first so many are given to both")
    arguments = flags.parse_args()
    test = head(load_corpus(arguments.dataset).test, arguments.documents)
    documents = [row["document"] for row in test]
    shared, others = documents[: arguments.peer_documents], documents[arguments.peer_documents :]
    print(f"{MACHINE}; loading the models is not timed")

    def show(name: str, count: int, job: Callable[[], object]) -> float:
        _, seconds, peak = measure(job)
        print(f"  {name:<42}{seconds / count:8.2f} s a document   peak {peak:5.2f} GB", flush=True)
        return seconds

    selfsum.summarize("This loads the checker.")
    ours = show(f"selfsum, the first {len(shared)}", len(shared), lambda: selfsum.summarize(shared))
    show(f"selfsum, the next {len(others)}", len(others), lambda: selfsum.summarize(others))
    for words in (5_000, 20_000, 80_000):
        text = " ".join(islice(cycle(" ".join(documents).split()), words))
        show(f"selfsum, one text of {words:,} words", 1, lambda text=text: selfsum.summarize(text, words=200))
    model, tokenizer = plain_model(PEER), transformers.AutoTokenizer.from_pretrained(PEER)

    @torch.no_grad()
    def generate() -> None:
        for document in shared:
            model.generate(
                **tokenizer(document, truncation=True, max_length=1024, return_tensors="pt").to(model.device)
            )

    theirs = show(f"bart-large-cnn, the first {len(shared)}", len(shared), generate)
    print(f"selfsum takes {ours / theirs:.3f} of the time of bart-large-cnn.")


if __name__ == "__main__":
    main()
