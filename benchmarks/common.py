"""What the speed benchmarks share: a BART-base, texts of exact lengths, the thesis's plain reward, and a clock."""

import argparse
import itertools
import os
import platform
import string
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import psutil
import torch
import torch.nn.functional as F
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

from selfsum.data.corpus import load_corpus
from selfsum.models.devices import default_device
from selfsum.models.tokens import word_indices
from selfsum.reward.masks import make_masks
from selfsum.reward.predictor import PredictorReward
from selfsum.reward.spans import Rewards, Span

CUDA = default_device().type == "cuda"
MACHINE = torch.cuda.get_device_name() if CUDA else f"{platform.machine()} CPU, {torch.get_num_threads()} threads"
SUMMARY_TOKENS = {"XSum": 30, "CNN/DM": 75}  # the thesis's means


def import_trl() -> Any:
    "TRL, which the file trl.py beside this one would hide."
    sys.path = [entry for entry in sys.path if Path(entry) != Path(__file__).resolve().parent]
    return import_module("trl")


def parser(description: str | None) -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=description)
    flags.add_argument(
        "--random-weights", action="store_true", help="download nothing: random BART-base, synthetic text"
    )
    flags.add_argument("--document-tokens", type=int, default=1022 if CUDA else 256, help="1,022 fill BART's 1,024")
    flags.add_argument("--repeats", type=int, default=3, help="the fastest of these counts")
    flags.add_argument("--shortlist", type=int, default=4096, help="of the row `shortlist`")
    return flags


def _save_random_bart(folder: str) -> None:
    special = {
        "bos_token": "<s>",
        "pad_token": "<pad>",
        "eos_token": "</s>",
        "unk_token": "<unk>",
        "mask_token": "<mask>",
    }
    letters = map("".join, itertools.product(string.ascii_lowercase, repeat=4))
    # A quarter of the pieces continue a word, which gives about as many tokens a word as English has.
    pieces = [*special.values(), *("##" * (i % 4 == 0) + next(letters) for i in range(50_260))]
    core = Tokenizer(models.WordPiece({piece: i for i, piece in enumerate(pieces)}, unk_token="<unk>"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.WhitespaceSplit(), decoders.WordPiece()
    core.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 2)])
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **special).save_pretrained(folder)
    base = {"layers": 6, "attention_heads": 12, "ffn_dim": 3072}
    sizes = {f"{stack}_{name}": size for stack in ("encoder", "decoder") for name, size in base.items()}
    transformers.BartForConditionalGeneration(transformers.BartConfig(d_model=768, **sizes)).save_pretrained(folder)


@contextmanager
def bart_base(arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[int], str]]]:
    "The model's name, and a function that gives a new text of so many tokens."
    weights = "random" if arguments.random_weights else "pretrained"
    print(f"BART-base, {weights} weights; {arguments.document_tokens} document tokens; {MACHINE}")
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    with TemporaryDirectory() as folder:
        name = folder if arguments.random_weights else "facebook/bart-base"
        if arguments.random_weights:
            _save_random_bart(folder)
        tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        if arguments.random_weights:
            ids = rng.integers(5, len(tokenizer), 10_000).tolist()
        else:
            ids = tokenizer.encode(" ".join(load_corpus("sample").train["document"]), add_special_tokens=False)

        def text(tokens: int) -> str:
            while True:  # until the cut falls between words, and so gives the same count when read again
                start = rng.integers(len(ids) - tokens)
                candidate = tokenizer.decode(ids[start : start + tokens]).strip()
                if len(tokenizer.tokenize(candidate)) == tokens and "##" not in candidate:
                    return str(candidate)

        yield name, text


def plain_model(name: str) -> Any:
    "The model as `transformers` loads it."
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32).to(default_device())


def plain_reward(reward: PredictorReward) -> Callable[[Sequence[str], Sequence[str]], list[Rewards]]:
    "The thesis's way to `reward`'s values: all of a summary's masks in one batch, full logits, labels shared."
    predictor, model = reward.predictor, plain_model(reward.predictor.name)

    @torch.no_grad()
    def one(document: str, summary: str) -> Rewards:
        source, rng = predictor.source(summary), np.random.default_rng(0)
        masks = make_masks(word_indices(summary, source.spans), reward.settings, rng)
        inputs = [source.head + body + source.tail for body in [source.body, *reward.masker(source.body, masks, rng)]]
        target = predictor.target(document).body
        labels = torch.tensor([target], device=model.device).expand(len(inputs), -1)
        shifted = torch.tensor([predictor.prefix + target[:-1]], device=model.device).expand(len(inputs), -1)
        with reward.settings.autocast():
            output = model(torch.tensor(inputs, device=model.device), decoder_input_ids=shifted, use_cache=False)
        losses = F.cross_entropy(output.logits.flatten(0, 1).float(), F.pad(labels, (1, 0)).flatten(), reduction="none")
        losses = losses.view(len(inputs), -1)[:, 1:].cpu()
        confusion = (losses[1:] - losses[0]).mean(1)
        return Rewards([Span(*span, float(confusion[masks[:, i]].min())) for i, span in enumerate(source.spans)])

    return lambda documents, summaries: list(map(one, documents, summaries))


def now() -> float:
    "The clock, once the GPU has done what it was given. A single thread is timed by its CPU time."
    if CUDA:
        torch.cuda.synchronize()
    return time.perf_counter() if CUDA or torch.get_num_threads() > 1 else time.thread_time()


def measure(job: Callable[[], Any]) -> tuple[Any, float, float]:
    "The job's result, its seconds, and the process's peak memory meanwhile in GB (the GPU's, if there is one)."
    process, peak, done = psutil.Process(os.getpid()), [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.01):
            peak[0] = max(peak[0], process.memory_info().rss)

    if CUDA:
        torch.cuda.reset_peak_memory_stats()
    threading.Thread(target=watch, daemon=True).start()
    started = now()
    result = job()
    seconds = now() - started
    done.set()
    return result, seconds, (torch.cuda.max_memory_allocated() if CUDA else peak[0]) / 1e9


def race(jobs: dict[str, Callable[[], Any]], repeats: int) -> dict[str, Any]:
    "Run the jobs in turn, print each one's best time against the first's, and return their results."
    rounds = [{name: measure(job) for name, job in jobs.items()} for _ in range(repeats)]
    seconds = {name: min(one[name][1] for one in rounds) for name in jobs}
    for name, own in seconds.items():
        ratio, peak = next(iter(seconds.values())) / own, max(one[name][2] for one in rounds)
        print(f"  {name:<10}{own:8.2f} s{ratio:7.2f}×   peak {peak:5.2f} GB", flush=True)
    return {name: rounds[0][name][0] for name in jobs}
