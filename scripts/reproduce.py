"""Runs the chapters that make both papers' tables and figures, and gathers those on one page."""

import argparse
import json
import os
import signal
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import papermill
import records
import rehearsal
import torch
from jupyter_client import KernelManager

from selfsum.data.corpus import load_corpus
from selfsum.data.output import write_text
from selfsum.errors import SelfsumError, say, unknown
from selfsum.models.devices import cpu_has_bf16
from selfsum.models.loading import load_config
from selfsum.models.remote import is_remote
from selfsum.reproduction.chapter_folder import Home, read_sizes
from selfsum.reproduction.cost import Cost
from selfsum.reproduction.exhibits import Homes
from selfsum.reproduction.page import is_rehearsal, write_page
from selfsum.reproduction.stages import STAGES, Stage, homes_of, hub_models, stages
from selfsum.runs.folder import Run

CHAPTERS = Path(__file__).resolve().parents[1] / "nbs"
SEEDED = ("letter-t", "paper", "rl", "summeval")  # the stages that can be repeated with another seed


class Kernel:
    "One kernel for all the chapters, since starting one takes longer than a rehearsed chapter does."

    def __init__(self, setup: str) -> None:
        self.manager = KernelManager(client_class="jupyter_client.asynchronous.AsyncKernelClient")
        self.setup = setup

    def _execute(self, code: str) -> float:
        "Gives the CPU seconds that the kernel has used so far."
        client = self.manager.blocking_client()
        client.start_channels()
        client.wait_for_ready()
        asked = {"used": "__import__('time').process_time()"}
        reply = client.execute_interactive(code, store_history=False, user_expressions=asked)
        client.stop_channels()
        return float(reply["content"]["user_expressions"]["used"]["data"]["text/plain"])

    def run(self, chapter: Path, executed: Path, parameters: Mapping[str, Any], clock: Path) -> None:
        "Adds a line to `clock` with the CPU seconds of this try, even if it fails or is stopped."
        if not self.manager.has_kernel:
            self.manager.start_kernel(extra_arguments=["--HistoryManager.enabled=False"])
            self._execute(self.setup)
        began = self._execute("%reset -f")  # no chapter sees another's names, or waits for the memory of its models
        try:
            papermill.execute_notebook(chapter, executed, parameters, progress_bar=False, km=self.manager)
        except KeyboardInterrupt:
            self.manager.interrupt_kernel()  # training finishes its update and saves it, which is waited for below
            raise
        finally:
            if self.manager.is_alive():
                with clock.open("a") as file:
                    print(self._execute("") - began, file=file)


@contextmanager
def kernel(setup: str) -> Iterator[Kernel]:
    started = Kernel(setup)
    try:
        yield started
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

    store({path: sizes for path, stored in earlier.items() if stored != sizes})
    try:
        stages(resized := Home.at(home.dataset, home.preset))
    except SelfsumError:
        store(earlier)
        raise
    return resized


def suited(sizes: Any) -> Any:
    "`sizes`, with float32 in place of bfloat16 on a processor that would only emulate it."
    if isinstance(sizes, dict):
        return {name: suited(value) for name, value in sizes.items()}
    return "float32" if sizes == "bf16" and not (cpu_has_bf16() or torch.cuda.is_available()) else sizes


def check_needs(stage: Stage, chain: list[Stage]) -> None:
    "A stage that runs alone must not set about training a model that is another stage's to make."
    makers = {str(job.planned[1].folder): (own.name, job.planned[1]) for own in chain for job in own.jobs}
    for _, model in (pair for job in stage.jobs for pair in job.models() if pair[1] in makers):
        name, run = makers[model]
        if name != stage.name and not (run.started and run.finished):
            raise SelfsumError(f"The stage {stage.name} needs the model in {model}. Run the stage {name} first.")


def share_starts(chain: list[Stage], root: Path) -> None:
    "Link the first seed's finished supervised models into `root`, which is another seed's runs folder."
    for stage in (stage for stage in chain if stage.chapter == "02_sft"):
        link = stage.jobs[0].planned[1].folder
        if Run(first := root.parent / link.relative_to(root)).finished and not link.exists():
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(os.path.relpath(first, link.parent), target_is_directory=True)


def command(home: Home, asked: argparse.Namespace, stage: Stage) -> str:
    "What repeats `stage`. A file of sizes outside the checkout is given by its name alone."
    words = [f"make {'rehearse' if asked.rehearse else 'reproduce'} DATASET={home.corpus} PRESET={home.preset}"]
    if asked.sizes:
        inside = (path := asked.sizes.resolve()).is_relative_to(CHAPTERS.parent)
        words.append(f"SIZES={path.relative_to(CHAPTERS.parent).as_posix() if inside else path.name}")
    return " ".join([*words, f"ONLY={stage.name}" + f".{asked.seed}" * bool(asked.seed)])


def page(home: Home, kept: Path | None, with_text: bool = True) -> Path:
    return write_page(home.folder.parent, with_text, records.section(kept or home.folder.parent / "records"))


def reproduce(home: Home, asked: argparse.Namespace, setup: str = "") -> None:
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

    def keep(stage: Stage) -> None:
        if (clock := notebook(stage).with_suffix(".seconds")).exists():  # or it ran before stages were timed
            seconds, kept = sum(map(float, clock.read_text().split())), asked.records or home.folder.parent / "records"
            records.keep(stage, asked.seed, command(home, asked, stage), seconds, kept)

    wanted = [asked.only] if asked.only else STAGES[: STAGES.index(asked.until) + 1] if asked.until else STAGES
    left = [stage for stage in chain if state(stage) == "to do" and stage.name in wanted]
    if asked.only and not asked.plan:
        alone = next((stage for stage in chain if stage.name == asked.only), None)
        if not alone or state(alone) not in ("done", "to do"):
            raise SelfsumError(f"These sizes and data leave out the stage {asked.only}.")
        if state(alone) == "done":
            return keep(alone)
        if asked.seed:
            share_starts(chain, home.folder.parent)
        check_needs(alone, chain)
    for name in dict(hub_models(chain, left)):
        load_config(name)  # a model that is out of reach should stop us now, and not after a day
    cost = Cost(chain, home.folder / "timings.json")
    if asked.plan or not asked.only:
        cost.measure(left.__contains__)
    scaled = f", at the sizes in {home.folder / 'sizes.json'}" if home.sizes else ""
    print(f"{home.dataset} under {home.preset}{scaled}:\n{cost.table(state)}", flush=True)
    if asked.plan:
        return
    try:
        with kernel(setup) as shared:
            for stage in left:
                say(f"\n== {stage.name}: {stage.chapter}.ipynb ==")
                running = folder / f"running-{notebook(stage).name}"
                parameters = {"dataset": stage.home.dataset, "preset": stage.home.preset, **stage.parameters}
                parameters |= {"seed": asked.seed} if asked.seed and stage.jobs else {}
                clock = notebook(stage).with_suffix(".seconds")
                try:
                    shared.run(CHAPTERS / f"{stage.chapter}.ipynb", running, parameters, clock)
                except papermill.PapermillExecutionError as error:
                    raise SelfsumError(
                        f"The stage {stage.name} failed: {error.evalue} See {running}. "
                        "The same command goes on from there."
                    ) from None
                running.rename(notebook(stage))
                keep(stage)
    finally:
        print(f"The page is {page(home, asked.records)}, and the executed chapters are in {folder}.")


def perform(asked: argparse.Namespace) -> None:
    home = Home.of(asked.dataset, asked.preset)
    if asked.labels:
        if is_remote(asked.reader) and not asked.labels.exists():
            records.ask_reader(home, asked.reader, asked.labels)
        kept = asked.records or home.folder.parent / "records"
        records.keep_reading(home, asked.seed, asked.reader, asked.labels, kept)
    elif asked.publish:
        if asked.publish == "exhibits":
            if not (homes := Homes(home.folder.parent)).all or is_rehearsal(homes):
                raise SelfsumError(f"{home.folder.parent} holds no real runs to publish.")
            made = page(home, records.GUIDES / "records", with_text=False)
            write_text(records.GUIDES / made.name, made.read_text(encoding="utf-8"))
        records.publish(records.GUIDES)
    elif asked.page:
        print(f"The page is {page(home, asked.records, not asked.without_text)}.")
    elif asked.rehearse:
        with rehearsal.stage_set(home) as small:
            reproduce(small, asked, rehearsal.WITHOUT_ASSERTIONS)
    else:
        reproduce(resize(home, suited(read_sizes(asked.sizes))) if asked.sizes else home, asked)


def main(arguments: list[str] | None = None) -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("dataset", nargs="?", default="sample")
    flags.add_argument("preset", nargs="?", help="quick, thesis, thesis-large or paper")
    flags.add_argument("--sizes", type=Path, help="a JSON file that scales the experiments down")
    part = flags.add_mutually_exclusive_group()
    part.add_argument("--until", choices=STAGES, metavar="STAGE", help="stop after this stage")
    part.add_argument("--only", metavar="STAGE[.SEED]", help="run this stage alone")
    flags.add_argument("--records", type=Path, help="the folder for the stages' records; by default runs/records")
    modes = flags.add_mutually_exclusive_group()
    modes.add_argument("--plan", action="store_true", help="only say what the chain will cost")
    modes.add_argument("--page", action="store_true", help="only make the page again")
    modes.add_argument("--rehearse", action="store_true", help="run the chain on tiny models and a few documents")
    modes.add_argument("--labels", type=Path, help="only record a blind reading, from this file")
    modes.add_argument("--publish", choices=["claims", "exhibits"], help="only update this part of the docs' page")
    flags.add_argument("--reader", help="with --labels: the model that gave them; openai:NAME writes a missing file")
    flags.add_argument("--without-text", action="store_true", help="with --page: leave out what quotes a corpus")
    asked = flags.parse_args(arguments)
    if asked.rehearse and (asked.sizes or asked.records):
        flags.error("a rehearsal has sizes and records of its own; --plan checks a file of sizes")
    if asked.labels and not asked.reader:
        flags.error("--labels needs --reader, the name of the model that gave them")
    asked.only, _, seed = (asked.only or "").partition(".")
    if asked.only and asked.only not in STAGES:
        raise unknown("stage", asked.only, STAGES)
    if seed and not (seed.isdecimal() and asked.only in SEEDED):
        flags.error(f"only {', '.join(SEEDED)} take a seed, which is a whole number")
    asked.seed, root = int(seed or 0), Home.of(asked.dataset, asked.preset).folder.parent
    if asked.seed and not asked.rehearse:  # another seed has a runs folder of its own, and shares the records
        asked.records = asked.records or root / "records"
    with patch.dict(os.environ, {"SELFSUM_RUNS_DIR": str(root / f"seed-{asked.seed}")} if asked.seed else {}):
        perform(asked)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        main()
    except SelfsumError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit("Stopped. The same command goes on from there.")
