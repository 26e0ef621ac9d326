"""What the README and the guides show, taken from their pages and run with tiny models in place of the real ones."""

import argparse
import io
import json
import re
import runpy
import shlex
import sys
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import interface
import pandas as pd
import pytest
import rehearsal
import uvicorn
import yaml
from conftest import ROOT
from fastapi.testclient import TestClient
from papermill.cli import papermill as papermill_command

import selfsum
from selfsum.checking.checker import DEFAULT_CHECKER
from selfsum.cli.main import main
from selfsum.data.output import write_rows
from selfsum.human.store import Store
from selfsum.metrics.base import MetricSettings
from selfsum.models.loading import DEFAULT_MODEL
from selfsum.report.judging import JudgeSettings
from selfsum.report.truth_judge import TRUTH_JUDGE
from selfsum.reproduction.stages import metric_models
from selfsum.reward.support import SupportSettings
from selfsum.training.planning import plan_finetuning, plan_training

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("nbs/guides/*.qmd"))]}
SCRIPTS = [f"{place}/{path.name}" for place in ("scripts", "benchmarks") for path in sorted(ROOT.glob(f"{place}/*.py"))]
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```", re.MULTILINE | re.DOTALL)
ONLY_PLANNED = {"results"}  # its commands repeat those of the other pages at full size


def blocks(page):
    "Each language and its code. test_tutorial.py runs the tutorial, and test_trl.py the script for TRL."
    found = BLOCK.findall(PAGES[page].read_text(encoding="utf-8")) if page != "tutorial" else []
    return [(language, code) for language, code in found if language in ("sh", "python") and "import trl" not in code]


def commands(code):
    "The words of each command in a shell block. A command that reads from the one before it begins with `|`."
    code = re.sub(r"\s+# .*", "", code.replace("\\\n", ""))
    assignment = re.compile(r'^([a-z]\w*)=(?:"([^"]*)"|(\S+))$', re.MULTILINE)
    for name, quoted, bare in assignment.findall(code):
        code = code.replace(f"${name}", " ".join((quoted or bare).split()))
    for line in assignment.sub("", code).replace(" && ", "\n").replace(" | ", "\n| ").splitlines():
        if words := shlex.split(line.replace("$SELFSUM_DATA_DIR", "data")):
            yield words[1:] if "=" in words[0] else words  # less a variable that is set for it


@pytest.fixture(autouse=True)
def _benchmarks_find_their_common_module(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "benchmarks")])  # last, since it holds a trl.py


@pytest.fixture(scope="module")
def models(rows, t5, random_checker, tmp_path_factory):
    "A stand-in for each model that is a default."
    found = {DEFAULT_MODEL: t5, DEFAULT_CHECKER: random_checker, SupportSettings.entailment_model: random_checker}
    found |= {JudgeSettings.judge: t5, TRUTH_JUDGE: random_checker}
    for setting, name in metric_models(MetricSettings()):
        if name not in found:
            found[name] = tmp_path_factory.mktemp("metrics") / name
            rehearsal.stand_in(str(found[name]), setting, [row["document"] for row in rows[:5]])
    return found


@pytest.fixture
def desk(models, trained, rows, tmp_path, monkeypatch):
    "Works in a folder with the files, runs and models that the pages assume. Gives the names that they assume."
    from matplotlib import figure, rc_context

    (folder := tmp_path / "desk").mkdir()
    monkeypatch.chdir(folder)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "empty"))
    monkeypatch.setenv("SELFSUM_DATA_DIR", str(folder / "data"))
    links = models | dict.fromkeys(("runs/sample-quick/rl", "runs/articles-quick/rl"), trained.folder)
    links |= dict.fromkeys(("data/xsum", "data/cnndm", "data/scitldr"), ROOT / "selfsum/data/sample")
    for name, target in links.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).symlink_to(target)
    pairs = [{"document": rehearsal.opening(row["document"], 30), "summary": row["summary"]} for row in rows[:6]]
    for suffix in ("csv", "jsonl"):
        write_rows(pairs, f"articles.{suffix}")
        write_rows([pair | {"references": pair["summary"]} for pair in pairs[:2]], f"summaries.{suffix}")
    write_rows(pairs[:2], "new.csv")
    Path("stories").mkdir()
    Path("stories/one.txt").write_text(pairs[0]["document"], encoding="utf-8")
    Path("settings.json").write_text('{"updates": 64}')
    with rc_context({"pdf.use14corefonts": True}):
        (report := figure.Figure()).text(0.1, 0.5, "Sales rose in May.")
        report.savefig("report.pdf")
    names = dict(selfsum=selfsum, Path=Path, frame=pd.DataFrame(pairs), document=pairs[0]["document"], run=trained)
    return names | {"my_reward": lambda documents, summaries: [0.0] * len(summaries)}


class Parsed(Exception):
    "A script has accepted its arguments."


class Shell:
    "Runs selfsum's commands. Of another program's command, it checks what belongs to this project."

    def __init__(self, monkeypatch, capsys, names):
        self.monkeypatch, self.capsys, self.names, self.printed, self.served = monkeypatch, capsys, names, "", None
        monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: setattr(self, "served", server.config.app))
        monkeypatch.setattr("selfsum.cli.apps.launch", self.open_app)

    def __call__(self, program, *words):
        if program == "|":
            self.monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(self.printed.encode())))
            return self(*words)
        getattr(self, Path(program).name)(*words)

    def open_app(self, module, *arguments, **_):
        if module.endswith(".rate"):  # someone rates a page
            study = (store := Store(*arguments)).study
            for question in study.questions(study.pages("test")[0]):
                store.save("test", question, max(study.choices))

    def selfsum(self, *words):
        self.capsys.readouterr()
        smaller = {"serve": ["--port", "0"], "summarize": ["--words", "8"] * ("--words" in words)}
        smaller["compare"] = ["--set", "test_documents=1"]
        status = main([*words, *smaller.get(words[0], [])])
        self.printed, messages = self.capsys.readouterr()
        assert status == 0, (words, messages)

    def accelerate(self, *words):
        self.selfsum(*words[words.index("selfsum") + 1 :])  # test_processes.py has the launcher

    def curl(self, url, *words):
        flags = dict(zip(words[::2], words[1::2], strict=True))
        with TestClient(self.served, "http://127.0.0.1") as client:
            client.post(urlsplit(url).path, content=flags["-d"], headers=[flags["-H"].split(": ")]).raise_for_status()

    def python(self, script, *words):
        if script == "-c":
            return exec(words[0], self.names)
        assert "parse_args" in (ROOT / script).read_text(encoding="utf-8"), "it would run for real"
        parse = argparse.ArgumentParser.parse_args

        def parse_and_stop(parser, _=None):
            raise Parsed(parse(parser, words))

        with self.monkeypatch.context() as patch, pytest.raises(Parsed):
            patch.setattr(argparse.ArgumentParser, "parse_args", parse_and_stop)
            runpy.run_path(str(ROOT / script), run_name="__main__")

    def papermill(self, chapter, _, *words):
        given = papermill_command.make_context("papermill", [chapter, "out.ipynb", *words]).params
        parameters = dict(given["parameters"])
        for text in given["parameters_yaml"]:
            parameters |= yaml.safe_load(text)
        assert set(parameters) <= set(chapter_parameters()[Path(chapter).name])
        assert isinstance(json.loads(parameters.get("overrides", "{}")), dict)

    def make(self, target, *variables):
        makefile = (ROOT / "Makefile").read_text()
        assert re.search(rf"^[\w ]*\b{target}\b[\w ]*:", makefile, re.MULTILINE), target
        assert all(f"$({variable.split('=')[0]}" in makefile for variable in variables)

    def pip(self, _, *packages):
        extras = re.findall(r"^(\w+)_requirements", (ROOT / "settings.ini").read_text(), re.MULTILINE)
        assert set(",".join(re.findall(r"\[(.*?)\]", " ".join(packages))).split(",")) <= {"", *extras}

    def pytest(self, path):
        assert (ROOT / path).exists()

    def transformers(self, command, *_):
        assert command == "serve"  # the mock server stands in for it

    def export(self, variable):
        assert variable.startswith("OPENAI_BASE_URL=")  # it stays the mock's

    def docker(self, *_):
        assert (ROOT / "Dockerfile").exists()


@cache
def chapter_parameters():
    return interface.chapters(ROOT / "nbs")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_of_a_page_run(page, desk, tiny, trained, random_checker, model_server, monkeypatch, capsys):
    toy = {name: tiny[name] for name in ("model", "predictor", "judge", "truth_judge", "max_document_tokens")}
    toy |= dict(updates=1, batch_size=1, samples=2, validation_documents=1, test_documents=0, max_new_tokens=12)
    toy |= dict(checker=random_checker, warm_start_documents=1, summarizer_max_document_tokens=32)
    train = selfsum.train

    def toy_train(dataset, **settings):
        if isinstance(dataset, str):
            plan_training(settings | {"dataset": dataset, "out": "planned"})
        return trained if page in ONLY_PLANNED else train(dataset, **settings | toy)

    monkeypatch.setitem(vars(selfsum), "train", toy_train)
    monkeypatch.setitem(vars(selfsum), "finetune", lambda **settings: plan_finetuning(settings) and trained)
    shell = Shell(monkeypatch, capsys, desk)
    for language, code in blocks(page):
        for words in commands(code) if language == "sh" else [["python", "-c", code]]:
            shell(*words)


@pytest.mark.parametrize("page", PAGES)
def test_what_a_page_mentions_exists(page):
    path, flags = PAGES[page], interface.command_line("selfsum")
    prose = BLOCK.sub("", path.read_text(encoding="utf-8"))
    for command, rest in re.findall(r"`(selfsum(?: app [a-z]+| [a-z]+))\b([^`]*)`", prose):
        assert set(re.findall(r"--[\w-]+", rest)) <= {"--help", *flags[command]}, command + rest
    assert set(re.findall(r"`selfsum\.(\w+)[`(]", prose)) <= {"json", *selfsum.__all__}  # selfsum.json is a file
    for name in re.findall(r"\b(?:scripts|benchmarks|tests)/[\w/]+\.(?:py|json)\b", prose):
        assert (ROOT / name).exists(), name
    for name, heading in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = path.parent / name if name else path
        assert target.exists(), name
        titles = re.findall(r'(?:^|")#+ (.*)', target.read_text(encoding="utf-8"), re.MULTILINE) if heading else []
        anchors = {"-".join(re.findall(r"[\w.-]+", re.sub(r"\\n|['’]", "", title).lower())) for title in titles}
        assert not heading or heading in anchors, f"{name}#{heading}"


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_can_be_imported(script):
    assert runpy.run_path(str(ROOT / script))["__doc__"]


def test_the_package_gives_its_documented_names():
    names = "train finetune summarize check evaluate export trl_reward PredictorReward SelfsumError".split()
    assert all(callable(getattr(selfsum, name)) for name in names) and set(names) <= set(selfsum.__all__)


def test_the_notebooks_link_to_pages_that_exist():
    notebooks = [path for path in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in path.parts]
    link = re.compile(r"\]\(([\w./-]+\.(?:ipynb|qmd))")
    targets = [path.parent / name for path in notebooks for name in link.findall(path.read_text(encoding="utf-8"))]
    assert len(targets) > 50 and [target for target in targets if not target.exists()] == []
