"""Chapters under papermill, on tiny models."""

import json
import re
from types import SimpleNamespace

import nbformat
import pytest
from conftest import ROOT

from selfsum.data.export import write_rows
from selfsum.runs.folder import Run


def shown(folder):
    "The kinds of rich output in the executed notebook, in order."
    outputs = [output for cell in nbformat.read(folder / "out.ipynb", 4).cells for output in cell.get("outputs", [])]
    return [kind for output in outputs for kind in output.get("data", {}) if kind != "text/plain"]


def test_chapter_6_trains_and_shows_its_progress_in_the_terminal(papermill, tiny, tmp_path):
    overrides = json.dumps({name: value for name, value in tiny.items() if name != "updates"})
    done = papermill("06_rl.ipynb", "-p", "updates", "3", "-p", "overrides", overrides)
    assert done.returncode == 0, done.stderr
    assert "Preset quick" in done.stderr and "95% interval" in done.stderr
    updates = [
        row["update"] for row in Run(tmp_path / "runs/sample-quick/rl").lines("metrics") if row["split"] == "train"
    ]
    assert updates == [1, 2, 3] and shown(tmp_path) == ["image/png", "text/html", "text/html"]


def test_a_misspelt_parameter_fails(papermill, tmp_path):
    done = papermill("06_rl.ipynb", "-p", "updtes", "2")
    assert done.returncode != 0 and "Did you mean 'updates'" in done.stderr and not (tmp_path / "runs").exists()


def test_reproduce_goes_on_after_a_failure_and_does_without_references(rows, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    import reproduce

    write_rows([{"text": row["document"]} for row in rows], data := tmp_path / "bare.csv")
    started = []

    def run(command):
        started.append(command[3].name[:2])
        command[4].touch()
        return SimpleNamespace(returncode=started == ["01", "03", "06"])

    monkeypatch.setattr(reproduce, "subprocess", SimpleNamespace(run=run))
    with pytest.raises(SystemExit, match=r"06_rl\.ipynb failed"):
        reproduce.main(str(data))
    reproduce.main(str(data))
    assert started == ["01", "03", "06", "06", "07", "08", "10", "11"]
    assert reproduce.parameters(reproduce.CHAPTERS[8], "cnndm", "thesis") == {"dataset": "cnndm", "preset": "paper"}


def test_no_notebook_switches_gradients_off_for_good():
    "Notebooks may share a kernel, so such a switch belongs in a `with` block or a decorator."
    notebooks = list((ROOT / "nbs").rglob("*.ipynb"))
    lasting = re.compile(r"^\s*[\w.]*\b(set_grad_enabled|no_grad|inference_mode)\(", re.MULTILINE)
    assert notebooks and lasting.search("x = 1\ntorch.set_grad_enabled(False)")
    for path in notebooks:
        assert not any(lasting.search(cell.source) for cell in nbformat.read(path, 4).cells), path
