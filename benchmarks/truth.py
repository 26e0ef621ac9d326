"""How true and how informative summaries are, beside their controls: truth.py DATASET SYSTEM [SYSTEM ...].

A system is `lead`, `random`, or a model followed by any settings of `selfsum.summarize`: "runs/x,verify=true".
Summaries and verdicts are kept under --cache, so that a second call only prints the table.
"""

import argparse
import json
import random
import time
from functools import cache
from pathlib import Path
from statistics import fmean

import selfsum
from selfsum.checking.entailer import Entailer
from selfsum.data.corpus import head, load_corpus
from selfsum.metrics.habits import habits
from selfsum.metrics.intervals import mean_interval, resampled
from selfsum.metrics.rouge import rouge
from selfsum.models.fingerprint import weights_fingerprint
from selfsum.report.truth_judge import TRUTH_JUDGE, passed
from selfsum.runs.cache import kept
from selfsum.text.sentences import sentences
from selfsum.writing.composing import keyed

CHUNK = 50  # documents that are summarized and stored together


def at_random(document: str, words: int) -> str:
    "Sentences of the document, drawn until they hold `words` words, in their own order."
    found, chosen = sentences(document), []
    for sentence in random.Random(0).sample(found, len(found)):
        if sum(len(own.text.split()) for own in chosen) + len(sentence.text.split()) / 2 < words:
            chosen.append(sentence)
    return " ".join(word for own in sorted(chosen, key=lambda own: own.start) for word in own.text.split())


def summaries_of(system: str, documents: list[str], arguments: argparse.Namespace) -> tuple[list[str], float]:
    "The summaries, and the CPU seconds that they took, loading the models included."
    if copier := {"lead": lambda text, words: " ".join(text.split()[:words]), "random": at_random}.get(system):
        return [copier(document, arguments.words) for document in documents], 0.0
    model, *pairs = system.split(",")
    settings = {"words": arguments.words, "precision": arguments.precision} | dict(own.split("=") for own in pairs)

    def write(some: list[str]) -> tuple[list[str], float]:
        started = time.process_time()
        return selfsum.summarize(some, model, **settings), time.process_time() - started

    chunks = [documents[i : i + CHUNK] for i in range(0, len(documents), CHUNK)]
    recipe = [weights_fingerprint(model), settings]
    written = [kept(arguments.cache, [recipe, some], lambda some=some: write(some)) for some in chunks]
    return [text for texts, _ in written for text in texts], sum(seconds for _, seconds in written)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("dataset")
    flags.add_argument("systems", nargs="+")
    flags.add_argument("--split", default="test")
    flags.add_argument("--documents", type=int, default=200)
    flags.add_argument("--words", type=int, default=25)
    flags.add_argument("--precision", default="auto")
    flags.add_argument("--cache", type=Path, default=Path("runs/truth"))
    flags.add_argument("--out", type=Path, help="a folder for each system's summaries, to read")
    arguments = flags.parse_args()
    rows = head(getattr(load_corpus(arguments.dataset), arguments.split), arguments.documents)
    documents, references = [row["document"] for row in rows], [row["references"] for row in rows]
    judge = cache(lambda: Entailer(TRUTH_JUDGE, precision=arguments.precision))

    def remembered(pairs: list[tuple[str, str]]) -> list[float]:
        return [kept(arguments.cache, [TRUTH_JUDGE, pair], lambda pair=pair: judge()([pair])[0]) for pair in pairs]

    print(f"| {len(rows)} documents | Judged | Of sentences | ROUGE-1 | Words | Density | Quoted | CPU s each |")
    print("|---" * 8 + "|")
    for system in arguments.systems:
        summaries, seconds = summaries_of(system, documents, arguments)
        pairs = list(zip(documents, summaries, strict=True))
        judged = ["", ""]  # copied text is true by construction
        if system not in ("lead", "random"):
            verdicts = [passed(remembered, *pair) for pair in pairs]
            share = resampled(lambda at, own=verdicts: fmean(one for i in at for one in own[i]), len(rows))
            judged = [
                "{:.2f} [{:.2f}, {:.2f}]".format(*own) for own in (mean_interval(list(map(all, verdicts))), share)
            ]
        overlap = "{:.3f} [{:.3f}, {:.3f}]".format(*mean_interval(rouge(summaries, references)["rouge1"]))
        words, density = (fmean(habits(*pair)[name] for pair in pairs) for name in ("words", "density"))
        quoted = fmean(keyed(own.text) in keyed(document) for document, text in pairs for own in sentences(text))
        cells = [
            system,
            *judged,
            overlap,
            f"{words:.1f}",
            f"{density:.1f}",
            f"{quoted:.2f}",
            f"{seconds / len(rows):.1f}",
        ]
        print("|", " | ".join(cells), "|", flush=True)
        if arguments.out:
            arguments.out.mkdir(parents=True, exist_ok=True)
            name = "".join(letter if letter.isalnum() else "-" for letter in system[-60:])
            (arguments.out / f"{name}.json").write_text(json.dumps(summaries, indent=0), encoding="utf-8")


if __name__ == "__main__":
    main()
