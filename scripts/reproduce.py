"""Runs the chapters in order through papermill, except those that have finished: reproduce.py DATASET [PRESET]."""

import subprocess
import sys
from pathlib import Path

import papermill

from selfsum.errors import SelfsumError
from selfsum.pipeline.presets import choose_preset
from selfsum.runs.folder import default_folder

CHAPTERS = sorted((Path(__file__).parents[1] / "nbs").glob("[0-9]*.ipynb"))


def parameters(chapter: Path, dataset: str, preset: str) -> dict[str, str]:
    "What the chapter is told. Under a thesis preset, each chapter gets its own full-size form."
    values = {"dataset": dataset, "preset": preset}
    if preset != "quick":
        if chapter.name.startswith("09"):
            values["preset"] = "paper"
        if chapter.name.startswith(("04", "05")):
            values["predictor"] = str(default_folder(dataset, preset, "predictor"))
    declared = papermill.inspect_notebook(chapter)
    return {name: value for name, value in values.items() if name in declared}


def main(dataset: str = "sample", asked: str | None = None) -> None:
    preset, _ = choose_preset({"dataset": dataset, "preset": asked}, None, "rl")
    folder = default_folder(dataset, preset, "chapters")
    folder.mkdir(parents=True, exist_ok=True)
    for chapter in CHAPTERS:
        finished, running = folder / chapter.name, folder / f"running-{chapter.name}"
        print(f"{chapter.name}: {'finished already' if finished.exists() else 'running'}", flush=True)
        if not finished.exists():
            flags = [part for item in parameters(chapter, dataset, preset).items() for part in ("-r", *item)]
            if subprocess.run(
                [sys.executable, "-m", "papermill", "--no-progress-bar", chapter, running, *flags]
            ).returncode:
                sys.exit(f"{chapter.name} failed; see {running}. The same command goes on from there.")
            running.rename(finished)
    print(f"The executed chapters are in {folder}.")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except SelfsumError as error:
        sys.exit(str(error))
