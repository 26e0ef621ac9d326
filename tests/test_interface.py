"""Every command, flag and notebook parameter of a release is still there; and the comparison can tell."""

import json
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
    assert first["commands"]["selfsum app rate"]["--pairwise"] == "nothing"
    assert len(first["chapters"]) == 11 and all("overrides" in names for names in first["chapters"].values())


def test_the_commands_and_flags_still_serve(release):
    assert list(interface.command_breaks(release["commands"], interface.command_line("selfsum"))) == []


def test_the_chapters_keep_their_parameters(release):
    assert list(interface.chapter_breaks(release["chapters"], interface.chapters(ROOT / "nbs"))) == []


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
