"""Write the default summaries and their two controls for a blind reading: summaries.py DATASET FOLDER --words N.

FOLDER gets default.jsonl, from `selfsum summarize`; position.jsonl, by the same method with nothing but position to say
what matters; and opening.jsonl, the copied opening in whole sentences, as long on average as the default.
"""

import argparse
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

import selfsum
from selfsum.checking.wording import content
from selfsum.cli.main import main as command
from selfsum.data.corpus import head, load_corpus
from selfsum.data.files import read_rows
from selfsum.data.output import write_rows
from selfsum.report.comparison import opening


def by_position(documents: list[str], words: int) -> list[str]:
    def equal(texts: list[str]) -> tuple[dict[str, float], list[float]]:
        return dict.fromkeys(content(" ".join(texts)), 1.0), [1.0] * len(texts)

    def falling(remarks: list[object], asker: str) -> list[float]:
        return [1 / (1 + 0.6 * place) for place in range(len(remarks))]

    with patch("selfsum.writing.prose.importance", equal), patch("selfsum.writing.conversation.weights", falling):
        return selfsum.summarize(documents, words=words)


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("dataset")
    flags.add_argument("folder", type=Path)
    flags.add_argument("--words", type=int, required=True)
    flags.add_argument("--split", default="test")
    flags.add_argument("--documents", type=int, default=50)
    arguments = flags.parse_args()
    split, folder, words = getattr(load_corpus(arguments.dataset), arguments.split), arguments.folder, arguments.words
    rows = [{"id": row["id"], "document": row["document"]} for row in head(split, arguments.documents)]
    documents, source, out = [row["document"] for row in rows], folder / "documents.jsonl", folder / "default.jsonl"
    write_rows(rows, source)
    if command(["summarize", str(source), "--words", str(words), "--out", str(out)]):
        raise SystemExit(1)
    length = fmean(len(row["summary"].split()) for row in read_rows(out))
    controls = {"position": by_position(documents, words), "opening": [opening(text, length) for text in documents]}
    for name, summaries in controls.items():
        written = [row | {"summary": summary} for row, summary in zip(rows, summaries, strict=True)]
        write_rows(written, folder / f"{name}.jsonl")


if __name__ == "__main__":
    main()
