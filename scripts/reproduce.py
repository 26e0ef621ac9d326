"""Runs the chapters in order through papermill, except those that have finished: reproduce.py DATASET [PRESET]."""

import json
import subprocess
import sys
from pathlib import Path

import papermill

from selfsum.data.corpus import load_corpus
from selfsum.errors import SelfsumError
from selfsum.pipeline.presets import choose_preset, stage_presets
from selfsum.runs.folder import default_folder

CHAPTERS = sorted((Path(__file__).parents[1] / "nbs").glob("[0-9]*.ipynb"))


NEED_REFERENCES = ("02", "04", "05", "09")


def parameters(chapter: Path, dataset: str, preset: str) -> dict[str, str | None]:
    "What the chapter is told. Under a thesis preset the reward's chapters get chapter 2's predictor."
    values: dict[str, str | None] = {"dataset": dataset, "preset": preset}
    if preset != "quick":
        if chapter.name.startswith("09"):
            values["preset"] = "paper"
        if chapter.name.startswith(("04", "05")):
            predictor = default_folder(dataset, stage_presets(preset, dataset)["predictor"], "predictor")
            values |= {"predictor": str(predictor), "larger_predictor": None}
    declared = papermill.inspect_notebook(chapter)
    return {name: value for name, value in values.items() if name in declared}


def main(dataset: str = "sample", asked: str | None = None) -> None:
    preset, _ = choose_preset({"dataset": dataset, "preset": asked}, None, "rl")
    if preset == "paper":
        raise SelfsumError("paper is chapter 9's preset alone. Choose thesis, and that chapter gets paper.")
    has_references = any(load_corpus(dataset).train["references"])
    folder = default_folder(dataset, preset, "chapters")
    folder.mkdir(parents=True, exist_ok=True)
    for chapter in CHAPTERS:
        finished, running = folder / chapter.name, folder / f"running-{chapter.name}"
        if chapter.name.startswith(NEED_REFERENCES) and not has_references:
            print(f"{chapter.name}: passed over, because it needs reference summaries")
            continue
        print(f"{chapter.name}: {'finished already' if finished.exists() else 'running'}", flush=True)
        if not finished.exists():
            flags = ["--no-progress-bar", "-y", json.dumps(parameters(chapter, dataset, preset))]
            if subprocess.run([sys.executable, "-m", "papermill", chapter, running, *flags]).returncode:
                sys.exit(f"{chapter.name} failed; see {running}. The same command goes on from there.")
            running.rename(finished)
    print(f"The executed chapters are in {folder}.")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except SelfsumError as error:
        sys.exit(str(error))
