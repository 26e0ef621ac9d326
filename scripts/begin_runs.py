"""Begins tiny runs in the working folder and stops them as Ctrl-C would. store_release.py calls this.

runs.json gets each run's command and folder, and what the same command logs after that point if it is never stopped.
"""

import json
import os
import shlex
import shutil
import signal
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

import selfsum
from selfsum.cli.main import main as command_line
from selfsum.data.export import write_rows
from selfsum.data.files import read_rows
from selfsum.runs.folder import Run

OWN = """import re


def brief(documents, summaries):
    return [-len(summary) / 10 for summary in summaries]


def short_words(documents, summaries):
    return [[(*word.span(), 1 / len(word[0])) for word in re.finditer(r"\\S+", text)] for text in summaries]
"""
SIZES = "--set max_document_tokens=32 --set max_new_tokens=12 --set validation_documents=2"
TRAIN = f"train --dataset news.jsonl --model start --predictor start {SIZES} --set test_documents=0"
# The thesis forbids ending for 16 tokens, and logs BERTScore, which would need a download.
THESIS = f"{TRAIN} --preset thesis --updates 5 --set max_new_tokens=24 --set validation_metrics=none"
RUNS = {  # the command, and the update after which it is stopped
    "quick": (TRAIN, 56),
    "own-reward": (f"{TRAIN} --updates 5 --reward own.py:brief", 2),
    "own-spans": (f"{TRAIN} --updates 5 --reward own.py:short_words", 2),
    "thesis-score": (f"{THESIS} --reward score", 2),
    "thesis-mix": (f"{THESIS} --set batch_size=4 --reward 'predictor + 0.5*rouge'", 2),
    "supervised": (f"finetune --dataset news.jsonl --role summarizer --model start {SIZES}", 56),
}


def write_inputs() -> None:
    "The openings of some of the sample's documents, a random T5 with a tokenizer fitted to them, and a user's rewards."
    rows = read_rows(Path(selfsum.__file__).parent / "data" / "sample" / "train.jsonl")[:24]
    rows = [row | {"document": " ".join(row["document"].split()[:24])} for row in rows]
    write_rows(rows, "news.jsonl")
    Path("own.py").write_text(OWN, encoding="utf-8")

    names = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
    core = Tokenizer(models.BPE(unk_token="<unk>"))
    core.pre_tokenizer = pre_tokenizers.Sequence([pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace()])
    core.decoder = decoders.Metaspace()
    core.post_processor = processors.TemplateProcessing("$A </s>", special_tokens=[("</s>", 1)])
    trainer = trainers.BpeTrainer(vocab_size=200, special_tokens=list(names.values()), show_progress=False)
    core.train_from_iterator([row["document"] for row in rows], trainer)
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **names).save_pretrained("start")
    sizes = dict(vocab_size=200, d_model=8, d_kv=4, d_ff=8, num_layers=1, num_heads=2, decoder_start_token_id=0)
    torch.manual_seed(0)
    transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes)).save_pretrained("start")


def run_whole(command: str) -> tuple[Path, list[dict]]:
    "The run's default folder, and all that it logs."
    with TemporaryDirectory() as folder, patch.dict(os.environ, SELFSUM_RUNS_DIR=folder):
        assert command_line(shlex.split(command)) == 0
        (config,) = Path(folder).glob("*/*/config.json")
        return "runs" / config.parent.relative_to(folder), Run(config.parent).lines("metrics")


def run_until(command: str, stop: int) -> None:
    append = Run.append

    def append_and_interrupt(run: Run, name: str, rows: list[dict]) -> None:
        append(run, name, rows)
        if name == "metrics" and (rows[0]["split"], rows[0]["update"]) == ("train", stop):
            signal.raise_signal(signal.SIGINT)

    with patch.object(Run, "append", append_and_interrupt):
        assert command_line(shlex.split(command)) == 1


def main() -> None:
    write_inputs()
    stored = {}
    for name, (command, stop) in RUNS.items():
        folder, whole = run_whole(command)
        run_until(command, stop)
        assert Run(folder).lines("metrics")[-1]["update"] == stop
        shutil.rmtree(folder / "tensorboard")  # its files are named after the machine
        (folder / ".lock").unlink(missing_ok=True)
        rest = [{key: value for key, value in row.items() if key != "seconds"} for row in whole if row["update"] > stop]
        stored[name] = {"command": command, "folder": folder.as_posix(), "stopped": stop, "continuation": rest}
    Path("runs.json").write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
