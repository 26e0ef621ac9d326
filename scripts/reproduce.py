"""Runs the chapters that make both papers' tables and figures, and gathers those on one page."""

import argparse
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import papermill
import rehearsal
from jupyter_client import KernelManager

from selfsum.data.corpus import load_corpus
from selfsum.data.output import write_text
from selfsum.errors import SelfsumError, say
from selfsum.models.loading import load_config
from selfsum.reproduction.chapter_folder import Home, read_sizes
from selfsum.reproduction.cost import Cost
from selfsum.reproduction.page import write_page
from selfsum.reproduction.stages import STAGES, Stage, homes_of, hub_models, stages
from selfsum.runs.folder import Run

CHAPTERS = Path(__file__).resolve().parents[1] / "nbs"


class Kernel:
    "One kernel for all the chapters, since starting one takes longer than a rehearsed chapter does."

    def __init__(self, setup: str) -> None:
        self.manager = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
        self.setup = setup

    def _execute(self, code: str) -> None:
        client = self.manager.blocking_client()
        client.start_channels()
        client.wait_for_ready()
        client.execute_interactive(code, store_history=False)
        client.stop_channels()

    def run(self, chapter: Path, executed: Path, parameters: dict[str, str]) -> None:
        if not self.manager.has_kernel:
            self.manager.start_kernel(extra_arguments=["--HistoryManager.enabled=False"])
            self._execute(self.setup)
        self._execute("%reset -f")  # no chapter sees another's names, or waits for the memory of its models
        papermill.execute_notebook(chapter, executed, parameters, progress_bar=False, km=self.manager)

    def interrupt(self) -> None:
        "Stop the chapter that is running, and wait until its training has finished its update and saved it."
        self.manager.interrupt_kernel()
        self._execute("")


@contextmanager
def kernel(setup: str) -> Iterator[Kernel]:
    started = Kernel(setup)
    try:
        yield started
    except KeyboardInterrupt:
        if started.manager.has_kernel:
            started.interrupt()
        raise
    finally:
        if started.manager.has_kernel:
            started.manager.shutdown_kernel()


def resize(home: Home, sizes: dict[str, Any]) -> Home:
    "`home`, with `sizes` stored in it and in the other homes of its chain. Wrong sizes are not kept."
    earlier = {own.folder / "sizes.json": own.sizes for own in homes_of(Home.at(home.dataset, home.preset))}
    for path, stored in earlier.items():
        if stored != sizes and any(Run(own.parent).started for own in path.parent.glob("**/checkpoints")):
            raise SelfsumError(
                f"{path.parent} holds runs of other sizes. Set SELFSUM_RUNS_DIR to a new folder or, to keep those runs "
                f"and change the rest, edit {path}."
            )

    def store(contents: dict[Path, dict[str, Any]]) -> None:
        for path, own in contents.items():
            write_text(path, json.dumps(own, indent=2) + "\n")

    store(dict.fromkeys(earlier, sizes))
    try:
        stages(resized := Home.at(home.dataset, home.preset))
    except SelfsumError:
        store(earlier)
        raise
    return resized


def reproduce(home: Home, only_plan: bool = False, until: str | None = None, setup: str = "") -> None:
    chain, folder = stages(home), home.folder / "chapters"
    folder.mkdir(parents=True, exist_ok=True)
    datasets = {stage.home.dataset for stage in chain if not home.skips(stage.name)}
    labelled = {dataset: any(load_corpus(dataset).train["references"]) for dataset in sorted(datasets)}

    def notebook(stage: Stage) -> Path:
        return folder / f"{stage.chapter[:2]}-{stage.name}.ipynb"

    def state(stage: Stage) -> str:
        if home.skips(stage.name):
            return "left out"
        if stage.references and not labelled[stage.home.dataset]:
            return "no references"
        return "done" if notebook(stage).exists() else "to do"

    wanted = STAGES[: STAGES.index(until) + 1] if until else STAGES
    left = [stage for stage in chain if state(stage) == "to do" and stage.name in wanted]
    for name in dict(hub_models(chain, left)):
        load_config(name)  # a model that is out of reach should stop us now, and not after a day
    cost = Cost(chain, home.folder / "timings.json")
    cost.measure(left.__contains__)
    scaled = f", at the sizes in {home.folder / 'sizes.json'}" if home.sizes else ""
    print(f"{home.dataset} under {home.preset}{scaled}:\n{cost.table(state)}", flush=True)
    if only_plan:
        return
    try:
        with kernel(setup) as shared:
            for stage in left:
                say(f"\n== {stage.name}: {stage.chapter}.ipynb ==")
                running = folder / f"running-{notebook(stage).name}"
                parameters = {"dataset": stage.home.dataset, "preset": stage.home.preset, **stage.parameters}
                try:
                    shared.run(CHAPTERS / f"{stage.chapter}.ipynb", running, parameters)
                except papermill.PapermillExecutionError as error:
                    raise SelfsumError(
                        f"The stage {stage.name} failed: {error.evalue} See {running}. "
                        "The same command goes on from there."
                    ) from None
                running.rename(notebook(stage))
    finally:
        print(f"The page is {write_page(home.folder.parent)}, and the executed chapters are in {folder}.")


def main(arguments: list[str] | None = None) -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("dataset", nargs="?", default="sample")
    flags.add_argument("preset", nargs="?", help="quick, thesis, thesis-large or paper")
    flags.add_argument("--sizes", type=Path, help="a JSON file that scales the experiments down")
    flags.add_argument("--until", choices=STAGES, metavar="STAGE", help="stop after this stage")
    modes = flags.add_mutually_exclusive_group()
    modes.add_argument("--plan", action="store_true", help="only say what the chain will cost")
    modes.add_argument("--page", action="store_true", help="only make the page again")
    modes.add_argument("--rehearse", action="store_true", help="run the chain on tiny models and a few documents")
    flags.add_argument("--without-text", action="store_true", help="with --page: leave out what quotes a corpus")
    asked = flags.parse_args(arguments)
    home = Home.of(asked.dataset, asked.preset)
    if asked.page:
        print(f"The page is {write_page(home.folder.parent, not asked.without_text)}.")
    elif asked.rehearse:
        if asked.sizes:
            flags.error("a rehearsal has sizes of its own; --plan checks a file of sizes")
        with rehearsal.stage_set(home) as small:
            reproduce(small, until=asked.until, setup=rehearsal.WITHOUT_ASSERTIONS)
    else:
        reproduce(resize(home, read_sizes(asked.sizes)) if asked.sizes else home, asked.plan, asked.until)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except SelfsumError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from there.")
