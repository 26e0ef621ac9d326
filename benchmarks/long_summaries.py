"""CPU seconds of each metric that needs no model, for one summary and one reference of so many words.

    python benchmarks/long_summaries.py [--dataset cnndm] [--words 1000 10000] [--one-sentence]

The two texts are successive stretches of a corpus's test documents.
"""

import argparse
import re
import time

from selfsum.data.corpus import head, load_corpus
from selfsum.metrics.evaluation import FAST, evaluate


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    flags.add_argument("--dataset", default="cnndm")
    flags.add_argument("--words", type=int, nargs="+", default=[1_000, 10_000])
    flags.add_argument("--one-sentence", action="store_true", help="take out the punctuation")
    arguments = flags.parse_args()
    text = " ".join(row["document"] for row in head(load_corpus(arguments.dataset).test, 200))
    words = re.findall(r"\w+" if arguments.one_sentence else r"\S+", text)
    evaluate(["a b"], ["a b"], ["a b"])  # the imports are not timed
    for count in arguments.words:
        summary, reference = [" ".join(words[:count])], [" ".join(words[count : 2 * count])]
        for metric in FAST:
            started = time.process_time()
            evaluate(summary, reference, reference, metric)
            print(f"{count:>7,} words  {metric:<7}{time.process_time() - started:6.1f} s", flush=True)


if __name__ == "__main__":
    main()
