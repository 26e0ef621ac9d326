"""What a rehearsal puts in place of the real things: a few documents, tiny models and made-up judgements."""

import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import chdir, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from tiny_models import save_encoder, save_writer

from selfsum.data.corpus import head, load_corpus
from selfsum.data.output import write_rows, write_text
from selfsum.data.sources import short_name
from selfsum.reproduction.chapter_folder import Home
from selfsum.reproduction.stages import homes_of, hub_models, stages

# Only counts change, and the width of the one network that is built from scratch.
_BRIEF = {"updates": 2}
SIZES = {
    "rehearsal": True,
    "supervised": _BRIEF,
    "letter-t": _BRIEF,
    "rl": _BRIEF,
    "paper": {"pretrain_updates": 2, "updates": 2, "embedding_size": 8, "hidden_size": 8},
    "algorithms": {"reward_updates": 2, "domain_updates": 2},
}
SPLITS = {"train": 8, "validation": 2, "test": 2}
DOCUMENT_WORDS, SUMMARY_WORDS = 40, 10

# A chapter's examples assert what trained models do, and the stand-ins here are random.
WITHOUT_ASSERTIONS = """
import ast
class Unasserted(ast.NodeTransformer):
    def visit_Assert(self, node, ast=ast):
        return ast.copy_location(ast.Pass(), node)
get_ipython().ast_transformers.append(Unasserted())
"""


def opening(text: str, words: int) -> str:
    return " ".join(text.split()[:words])


def few_documents(dataset: str) -> dict[str, list[dict[str, Any]]]:
    "The openings of the first rows of each split."
    corpus = load_corpus(dataset)
    return {
        name: [
            row
            | {"document": opening(row["document"], DOCUMENT_WORDS)}
            | {"references": [opening(text, SUMMARY_WORDS) for text in row["references"]]}
            for row in head(getattr(corpus, name), count)
        ]
        for name, count in SPLITS.items()
    }


def judgements(rows: Sequence[dict[str, Any]]) -> list[dict[str, Any]]:
    "Made up: the openings of six documents, whole or with unrelated words added, which cost points and are marked."
    invented = []
    for row in rows[:6]:
        start = opening(row["document"], 8)
        for count in range(3):
            summary = start + " zebra xylophone" * count
            scores = dict.fromkeys(("relevance", "consistency", "factuality", "overall"), 5 - count)
            invented.append(
                {"doc_id": row["id"], "system": f"adds-{count}", "document": row["document"], "summary": summary}
                | {"references": [start], "scores": scores}
                | {"spans": [{"start": len(start) + 1, "end": len(summary)}] if count else []}
            )
    return invented


def stand_in(name: str, setting: str, texts: Sequence[str]) -> None:
    "Save a tiny model in the folder `name`, where it is found in place of the Hub's."
    heads = {"summaqa_model": "QuestionAnswering", "summaqa_entities": "TokenClassification"}
    heads |= dict.fromkeys(("checker", "truth_judge", "entailment_model"), "SequenceClassification")
    if setting in ("model", "predictor", "teacher", "judge", "support_model"):
        family = next((kind for kind in ("bart", "t5") if kind in name), "gpt2")
        save_writer(Path(name), family, texts, seed=len(name), brief=family == "bart")
    else:
        save_encoder(Path(name), heads.get(setting, "MaskedLM"), texts, layers=8 if "bert-base-uncased" in name else 1)


@contextmanager
def stage_set(real: Home) -> Iterator[Home]:
    "The home of a fresh rehearsal. In this block the runs folder, the data and the models are the rehearsal's."
    root = (real.folder.parent / "rehearsal").resolve()
    datasets = {home.dataset for home in homes_of(real)}
    corpora = {short_name(dataset): few_documents(dataset) for dataset in sorted(datasets)}
    sample = head(load_corpus("sample").train, None)
    corpora["scitldr"] = few_documents("sample")
    for name, splits in corpora.items():
        for split, rows in splits.items():
            write_rows(rows, root / "data" / name / f"{split}.jsonl")
    for name in ("summeval", "chaganty", "cliff_xsum"):
        write_rows(judgements(corpora["scitldr"]["train"]), root / "data" / f"{name}.jsonl")
    (models := root / "models").mkdir(exist_ok=True)
    variables = {"SELFSUM_RUNS_DIR": str(root), "SELFSUM_DATA_DIR": str(root / "data"), "HF_HUB_OFFLINE": "1"}
    with patch.dict(os.environ, variables), chdir(models):
        home = Home.at(short_name(real.dataset), real.preset)
        for folder in (home.folder, root / "records"):
            shutil.rmtree(folder, ignore_errors=True)
        for other in homes_of(home):
            write_text(other.folder / "sizes.json", json.dumps(SIZES, indent=2))
        for job in (job for stage in stages(home) for job in stage.jobs):  # some lie in the other homes
            shutil.rmtree(job.planned[1].folder, ignore_errors=True)
        chain = stages(home)
        for name, setting in dict(hub_models(chain, chain)).items():
            if not Path(name, "config.json").exists():
                stand_in(name, setting, [row["document"] for row in sample])
        yield home
