"""Write a run's summaries and their controls for a blind reading: trained.py RUN FOLDER [SYSTEM ...].

Each system goes to FOLDER/SYSTEM.jsonl. `trained` is the run under --no-verify, and `verified` is its default. `start`
is the model that it began with, `warm` the warm start alone, and `last` the last update, whichever was handed over.
`default` is `selfsum summarize` with no model, and `opening` the copied opening.
"""

import argparse
import time
from pathlib import Path
from statistics import fmean

import selfsum
from selfsum.data.corpus import head, load_corpus
from selfsum.data.output import write_rows
from selfsum.models.kinds import load_summarizer
from selfsum.report.comparison import opening
from selfsum.runs.checkpoints import load_checkpoint
from selfsum.runs.folder import Run

SYSTEMS = ["start", "warm", "trained", "verified", "default", "opening"]


def written(system: str, run: Run, documents: list[str], words: int) -> list[str]:
    config = run.config
    precision = {"precision": config["precision"]}
    match system:
        case "opening":
            return [opening(document, words) for document in documents]
        case "default":
            return selfsum.summarize(documents, words=words)
        case "verified":
            return selfsum.summarize(documents, run)
        case "trained":
            return selfsum.summarize(documents, run, verify=False, **precision)
        case "start":
            limit = config["summarizer_max_document_tokens"]
            return selfsum.summarize(documents, config["model"], words=words, max_document_tokens=limit, **precision)
    summarizer = load_summarizer(run, **precision)
    for name in ["warm", *{"warm": [], "last": ["latest"]}[system]]:
        summarizer.model.load_state_dict((load_checkpoint(run, name) or {})["weights"], strict=False)
    return summarizer(documents)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("run", type=Run)
    flags.add_argument("folder", type=Path)
    flags.add_argument("systems", nargs="*", default=SYSTEMS)
    flags.add_argument("--split", default="test")
    flags.add_argument("--documents", type=int, default=100)
    flags.add_argument("--words", type=int, help="for the start, the default and the opening; by default the run's")
    arguments = flags.parse_args()
    config = arguments.run.config
    rows = head(getattr(load_corpus(config["dataset"]), arguments.split), arguments.documents)
    rows = [{"id": row["id"], "document": row["document"]} for row in rows]
    for system in arguments.systems:
        started, words = time.process_time(), arguments.words or config["words"]
        summaries = written(system, arguments.run, [row["document"] for row in rows], words)
        seconds, length = (time.process_time() - started) / len(rows), fmean(len(own.split()) for own in summaries)
        print(f"{system}: {length:.1f} words, {seconds:.2f} CPU seconds a document with loading", flush=True)
        results = [row | {"summary": summary} for row, summary in zip(rows, summaries, strict=True)]
        write_rows(results, arguments.folder / f"{system}.jsonl")


if __name__ == "__main__":
    main()
