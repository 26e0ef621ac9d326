"""Every name, argument, flag and notebook parameter of a release is still there; and the comparison can tell."""

import json
import sys
from pathlib import Path
from typing import Annotated

import interface
import nbformat
import pytest
import typer
from conftest import ROOT

RELEASES = sorted(ROOT.glob("tests/stored/release-*/interface.json"))


@pytest.fixture(params=RELEASES, ids=lambda path: path.parent.name)
def release(request):
    return json.loads(request.param.read_bytes())


def test_the_stored_description_has_substance():
    first = json.loads((ROOT / "tests/stored/release-dac90bf/interface.json").read_bytes())
    assert first["exports"]["selfsum"]["train"] == "(dataset=0, *, out=0, config=0, **settings)"
    assert {"step", "critic"} < first["exports"]["selfsum.rl.loop"]["Trainer"].keys()
    assert first["commands"]["selfsum app rate"]["--pairwise"] == "nothing"
    assert len(first["chapters"]) == 11 and all("overrides" in names for names in first["chapters"].values())


def test_the_exported_names_still_serve(release):
    assert not (found := list(interface.export_breaks(release["exports"]))), "\n".join(found)


def test_the_commands_and_flags_still_serve(release):
    assert list(interface.command_breaks(release["commands"], interface.command_line("selfsum"))) == []


def test_the_chapters_keep_their_parameters(release):
    assert list(interface.chapter_breaks(release["chapters"], interface.chapters(ROOT / "nbs"))) == []


TOY = """
from dataclasses import dataclass
__all__ = ["LIMIT", "cut", "Options", "Tool"]
LIMIT = 3
def cut(text, words=5, *, end="", **more): ...
@dataclass(kw_only=True)
class Base:
    seed: int = 0
@dataclass(kw_only=True)
class Options(Base):
    name: str
class Tool:
    colour = "red"
    def __init__(self, size): self.size = size
    def __call__(self, text): ...
    def use(self, first, second): ...
    @classmethod
    def of(cls, values): ...
    @property
    def ready(self): ...
"""


@pytest.fixture
def breaks_after(tmp_path, monkeypatch):
    "What breaks when the package `toy`, whose one module is TOY, becomes the given modules."

    def forget():
        for name in [name for name in sys.modules if name.split(".")[0] == "toy"]:
            del sys.modules[name]

    def install(version, modules):
        (folder := tmp_path / version / "toy").mkdir(parents=True)
        for name, source in {"__init__": "", **modules}.items():
            (folder / f"{name}.py").write_text(source)
        forget()
        monkeypatch.syspath_prepend(folder.parent)

    def compare(**modules):
        install("before", {"core": TOY})
        before = json.loads(json.dumps(interface.exports("toy")))
        install("after", modules)
        return list(interface.export_breaks(before))

    yield compare
    forget()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("LIMIT = 3", "", "LIMIT is gone"),
        ("def cut(", "def trim(", "cut is gone"),
        ("class Tool", "class Other", "Tool is gone"),
        ("words=5, ", "", "cut: the argument words is gone"),
        ('*, end="", ', "", "cut: the argument end is gone"),
        (", **more", "", "cut: the argument **more is gone"),
        ("words=5", "words", "cut: the argument words is now required"),
        ("words=5, *", "*, words=5", "cut: the argument words is now keyword-only"),
        ("(text, words", "(text, /, words", "cut: the argument text is now positional-only"),
        ("words=5", "lines=1, words=5", "cut: the argument words has moved"),
        ('end=""', 'end="", start', "cut: the new argument start is required"),
        ("first, second", "second, first", "Tool.use: the argument first has moved"),
        ("Options(Base)", "Options", "Options: the argument seed is gone"),
        ("Options(Base)", "Options", "Options.seed is gone"),
        ("seed: int = 0", "seed: int", "Options: the argument seed is now required"),
        ("name: str", "name: str; age: int", "Options: the new argument age is required"),
        ('colour = "red"', "", "Tool.colour is gone"),
        ("self.size = size", "pass", "Tool.size is gone"),
        ("self, size)", "self, size, weight)", "Tool: the new argument weight is required"),
        ("def use", "def _use", "Tool.use is gone"),
        ("def ready", "def done", "Tool.ready is gone"),
        ("def __call__", "def call", "Tool.__call__ is gone"),
        ("cls, values", "cls", "Tool.of: the argument values is gone"),
        ("    def use", "    @property\n    def use", "Tool.use can no longer be called"),
    ],
)
def test_a_break_of_an_export_is_caught(breaks_after, old, new, message):
    assert f"toy.core.{message}" in breaks_after(core=TOY.replace(old, new))


def test_a_module_may_not_vanish(breaks_after):
    assert breaks_after(moved=TOY) == ["toy.core cannot be imported: No module named 'toy.core'"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "LIMIT = [4]; MORE = 5"),
        ("words=5", "words=9, lines=1"),
        ('text, words=5, *, end=""', 'text="", words=5, end=""'),
        ("Options(Base):", "Options:\n    age: int = 1\n    seed: int = 2"),
        ("self.size = size", "self._size = size\n    size = property(lambda self: self._size)"),
        ("def cut(", "class Cut:\n    def __call__(self, text, words=5, *, end='', **more): ...\ncut = Cut()\ndef _("),
    ],
)
def test_adding_and_rearranging_are_free(breaks_after, old, new):
    assert old in TOY and breaks_after(core=TOY.replace(old, new)) == []


LAZY = "from . import moved\ndef __getattr__(name): return getattr(moved, name)"


@pytest.mark.parametrize("left_behind", ["from .moved import *", LAZY], ids=["import", "getattr"])
def test_a_name_may_move_if_its_old_place_still_gives_it(breaks_after, left_behind):
    assert breaks_after(core=left_behind, moved=TOY) == []


def test_a_moved_name_is_still_compared(breaks_after):
    found = breaks_after(core=LAZY, moved=TOY.replace("words=5, ", ""))
    assert found == ["toy.core.cut: the argument words is gone"]


def toy_commands(function, name="cut"):
    app, inner = typer.Typer(add_completion=False), typer.Typer()
    inner.command(name)(function)
    app.add_typer(inner, name="text")
    return interface.commands(typer.main.get_command(app), "toy")


def test_a_break_of_the_command_line_is_caught():
    def first(file: Path, words: int = 5, loud: bool = False): ...
    def grown(path: Path, words: int = 9, loud: bool = False, lines: int = 1): ...
    def shrunk(loud: Annotated[bool, typer.Option("--loud")] = False): ...
    def stricter(file: Path, other: Path, words: Annotated[int, typer.Option()], loud: str = ""): ...

    def found(*changed):
        return {text.split(": ")[-1] for text in interface.command_breaks(toy_commands(first), toy_commands(*changed))}

    assert found(grown) == set() and found(first, "trim") == {"toy text cut is gone"}
    assert found(shrunk) == {"argument 1 is gone", "--words is gone", "--no-loud is gone"}
    assert found(stricter) == {
        "argument 2 is now required",
        "--words is now required",
        "--loud took nothing and now takes value",
        "--no-loud is gone",
    }


def test_a_break_of_a_chapter_is_caught(tmp_path):
    def chapters(source, tags=("parameters",)):
        cell = nbformat.v4.new_code_cell(source, metadata={"tags": list(tags)})
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
        nbformat.write(nbformat.v4.new_notebook(cells=[cell], metadata=kernel), tmp_path / "01_toy.ipynb")
        return interface.chapters(tmp_path)

    before, gone = chapters("seed = 0\n_declared = 1"), ["01_toy.ipynb: the parameter seed is gone"]
    assert list(interface.chapter_breaks(before, chapters("words = 2\nseed = 1"))) == []
    assert list(interface.chapter_breaks(before, chapters("seeds = 0"))) == gone
    assert list(interface.chapter_breaks(before, chapters("seed = 0", tags=()))) == gone
    assert list(interface.chapter_breaks(before, {})) == ["01_toy.ipynb is gone"]
