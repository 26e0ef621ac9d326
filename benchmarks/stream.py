"""Peak memory of the commands at 5,000 and 50,000 articles, and how soon their first rows come.

Each command runs in a process of its own. The articles are a corpus's, repeated with a number in front.
What is measured is the reading and writing, so the models are tiny and random, take a whole sentence for a token,
and write two tokens.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from selfsum.data.corpus import head, load_corpus
from selfsum.data.files import Row
from selfsum.data.output import write_rows
from selfsum.models.loading import DEFAULT_MODEL

CORPUS = "import sys; from selfsum.data.corpus import load_corpus; load_corpus(sys.argv[1]).fingerprint()"


def save_tiny_models(folder: Path) -> None:
    special = {f"{name}_token": f"<{name}>" for name in ("pad", "eos", "unk", "mask")}
    core = Tokenizer(models.WordLevel({token: i for i, token in enumerate([*special.values(), "a"])}, "a"))
    core.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(".")
    core.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    t5 = transformers.T5Config(vocab_size=5, d_model=8, d_kv=8, d_ff=8, num_layers=1, num_heads=1)
    t5.decoder_start_token_id = 0
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
    bert = transformers.BertConfig(vocab_size=5, **sizes, id2label={0: "neutral", 1: "entailment"})
    tiny = {
        "writer": transformers.T5ForConditionalGeneration(t5),
        "checker": transformers.BertForSequenceClassification(bert),
    }
    for name, model in tiny.items():
        model.save_pretrained(folder / name)
        transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder / name)


def numbered(number: int, article: Row, words: int | None) -> Row:
    row = {"document": f"{number} {article['document']}", "summary": " ".join(article["references"][0].split()[:4])}
    if words:
        pieces = row["document"].split(" ")
        row |= {"document": " ".join(pieces[:words]), "rest": " ".join(pieces[words:])}
    return row


def watch(command: list[str], folder: Path, to_the_end: bool = True) -> str:
    "Run Python in `folder`. Memory that is its own leaves out the pages of files, which the system takes back at will."
    partial, started = folder / "out.jsonl.partial", time.perf_counter()
    process = psutil.Popen([sys.executable, *command], cwd=folder, stderr=subprocess.DEVNULL)
    peak = own = first = 0.0
    while process.poll() is None and (to_the_end or not first):
        with suppress(OSError, psutil.Error):
            memory = process.memory_info()
            peak, own = max(peak, memory.rss), max(own, memory.rss - getattr(memory, "shared", 0))
            first = first or (partial.stat().st_size and time.perf_counter() - started)
        time.sleep(0.05)
    if not to_the_end and first:
        process.kill()
    elif process.wait():
        raise SystemExit(f"{command} failed")
    figures = f"{time.perf_counter() - started:6.0f} s   peak {peak / 1e6:5.0f} MB, its own {own / 1e6:5.0f} MB"
    return figures + (f"   first rows after {first:.1f} s" if first else "")


def main() -> None:
    jobs = {
        "summarize": ["--model", "writer", "--max-new-tokens", "2"],
        "score": ["--predictor", "writer"],
        "check": ["--checker", "checker"],
    }
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--dataset", default="xsum")
    flags.add_argument("--rows", type=int, nargs="+", default=[5_000, 50_000])
    flags.add_argument("--jobs", nargs="+", default=[*jobs, "corpus", "first"])
    flags.add_argument("--words", type=int, help="to save time, move an article's later words to another column")
    flags.add_argument("--model", default=DEFAULT_MODEL, help="the real model whose first rows are timed")
    arguments = flags.parse_args()
    articles = head(load_corpus(arguments.dataset).train, 5_000)
    for count in arguments.rows:
        with TemporaryDirectory() as name:
            save_tiny_models(folder := Path(name))
            rows = [numbered(*own, arguments.words) for own in enumerate(islice(cycle(articles), count))]
            write_rows(rows, folder / "in.jsonl")
            print(f"{count:,} articles, {(folder / 'in.jsonl').stat().st_size / 1e6:.0f} MB")
            files = ["in.jsonl", "--out", "out.jsonl"]
            commands = {job: ["-m", "selfsum", job, *files, *own] for job, own in jobs.items()}
            commands["corpus"] = ["-c", CORPUS, "in.jsonl"]
            commands["first"] = ["-m", "selfsum", "summarize", *files, "--model", arguments.model]
            for job in arguments.jobs:
                print(f"  {job:<10}{watch(commands[job], folder, to_the_end=job != 'first')}", flush=True)


if __name__ == "__main__":
    main()
