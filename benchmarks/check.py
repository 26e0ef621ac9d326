"""Claims a second: the checker against a plain loop over every document sentence with the same model."""

import argparse

import torch
import transformers
from common import MACHINE, race

from selfsum.checking.checker import DEFAULT_CHECKER, Checker
from selfsum.checking.evidence import indexed
from selfsum.data.corpus import head, load_corpus
from selfsum.models.loading import load_model, load_tokenizer
from selfsum.text.sentences import sentences


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--dataset", default="sample")
    flags.add_argument("--documents", type=int, default=4, help="whose references are checked")
    flags.add_argument("--checker", default=DEFAULT_CHECKER, help="a classifier")
    flags.add_argument("--precision", default="float32", choices=["float32", "bf16"])
    arguments = flags.parse_args()
    rows = head(load_corpus(arguments.dataset).test, arguments.documents)
    documents, summaries = [row["document"] for row in rows], [row["references"][0] for row in rows]
    claims = [(row["document"], claim.text) for row in rows for claim in sentences(row["references"][0])]
    length = sum(len(sentences(document)) for document, _ in claims) / len(claims)
    print(f"{len(claims)} claims, {length:.0f} document sentences each; {arguments.precision}; {MACHINE}")

    checkers = {
        name: Checker(arguments.checker, precision=arguments.precision, **settings)
        for name, settings in {"checker": {}, "no context": {"context_words": 0}}.items()
    }
    tokenizer = load_tokenizer(arguments.checker)
    model = load_model(arguments.checker, transformers.AutoModelForSequenceClassification)
    model.to(torch.bfloat16 if arguments.precision == "bf16" else torch.float32)

    @torch.no_grad()
    def plain(pairs: list[tuple[str, str]]) -> None:
        for document, claim in pairs:
            for sentence in sentences(document):
                model(**tokenizer(sentence.text, claim, return_tensors="pt").to(model.device)).logits.tolist()

    def checking(checker: Checker) -> None:
        indexed.cache_clear()
        checker.check_all(documents, summaries)

    plain([("Rain fell.", "It rained.")])  # warm up
    for checker in checkers.values():
        checker.check_all(["Rain fell."], ["It rained."])
    jobs = {name: lambda own=own: checking(own) for name, own in checkers.items()}
    race({"plain loop": lambda: plain(claims), **jobs}, repeats=1)  # a checker remembers what it has read


if __name__ == "__main__":
    main()
