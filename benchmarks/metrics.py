"""Time ROUGE against rouge-score and BERTScore against bert-score, on the same rows.

    pip install rouge-score bert-score
    python benchmarks/metrics.py [FILE] [--rows N] [--model-rows N]

FILE has documents with summaries, and is the bundled sample by default. A document's first two sentences are scored
against its summary. Times are CPU seconds on one thread, the least of alternating repeats, with models loaded.
"""

import argparse
import time
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import numpy as np
import torch

from selfsum.data.columns import references_of, standardize
from selfsum.data.files import read_rows
from selfsum.metrics.bertscore import BertScorer
from selfsum.metrics.rouge import rouge
from selfsum.metrics.tokens import split_sentences
from selfsum.text.lexicon import stemmer


def race(title: str, rival: str, ours: Callable[[], Any], theirs: Callable[[], Any], repeats: int) -> None:
    seconds, values = {ours: [], theirs: []}, {}
    for _ in range(repeats):
        for contender in (ours, theirs):
            started = time.process_time()
            values[contender] = np.array(contender())
            seconds[contender].append(time.process_time() - started)
    own, other, gaps = min(seconds[ours]), min(seconds[theirs]), abs(values[ours] - values[theirs])
    print(
        f"{title}: selfsum {own:.2f} s, {rival} {other:.2f} s, {other / own:.2f} times as fast; "
        f"scores differ by {gaps.mean():.1e} on average and {gaps.max():.1e} at most"
    )


def race_rouge(summaries: list[str], references: list[str]) -> None:
    from rouge_score.rouge_scorer import RougeScorer

    variants = ["rouge1", "rouge2", "rougeL"]
    scorer = RougeScorer(variants, use_stemmer=True)

    def ours() -> list[list[float]]:
        stemmer.cache_clear()  # no stems are carried over from the last repeat
        return list(rouge(summaries, [[text] for text in references], variants).values())

    def theirs() -> list[list[float]]:
        scores = list(map(scorer.score, references, summaries))
        return [[row[variant].fmeasure for row in scores] for variant in variants]

    race(f"ROUGE-1/2/L, {len(summaries)} rows", "rouge-score", ours, theirs, repeats=3)


def race_bertscore(summaries: list[str], references: list[str]) -> None:
    import bert_score

    own = BertScorer(corpus=references)
    options = {"idf": True, "idf_sents": references, "rescale_with_baseline": True, "lang": "en", "nthreads": 0}
    other = bert_score.BERTScorer("bert-base-uncased", num_layers=8, **options)
    race(
        f"BERTScore, {len(summaries)} rows",
        "bert-score",
        lambda: own(summaries, [[text] for text in references])[:, 2],
        lambda: other.score(summaries, references, batch_size=own.settings.metric_batch_size)[2].numpy(),
        repeats=2,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", nargs="?", default=files("selfsum") / "data/sample/train.jsonl")
    parser.add_argument("--rows", type=int, default=500, help="rows for ROUGE")
    parser.add_argument("--model-rows", type=int, default=100, help="rows for BERTScore")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    rows = standardize(read_rows(arguments.file), required=("document", "summary"))
    summaries = [" ".join(split_sentences(row["document"])[:2]) for row in rows]
    references = [references_of(row)[0] for row in rows]
    race_rouge(summaries[: arguments.rows], references[: arguments.rows])
    race_bertscore(summaries[: arguments.model_rows], references[: arguments.model_rows])


if __name__ == "__main__":
    main()
