"""A chapter's experiment runs the code in its cells, and no stored result of other code passes for it."""

import json
import re
from importlib import import_module
from inspect import getsource

import nbformat
import pytest
from conftest import ROOT

from selfsum.experiments.edits import statements
from selfsum.runs.folder import Run


@pytest.mark.parametrize("path", sorted(ROOT.glob("nbs/[0-9]*.ipynb")), ids=lambda path: path.stem)
def test_a_chapter_follows_its_own_module_and_is_not_edited_as_it_comes(path):
    cells = [cell.source for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    (name,) = re.findall(r"#\| default_exp (\S+)", "\n".join(cells))
    exported = [cell for cell in cells if cell.startswith("#| export")]
    assert any(f'follow_edits("{name}")' in cell for cell in cells[: cells.index(exported[0])])
    module = import_module(f"selfsum.{name}")
    assert set(statements("\n".join(exported), module)) <= set(statements(getsource(module), module))


def test_training_uses_an_edited_method_and_default_and_refuses_the_baselines_folder(execute, tiny, tmp_path):
    notebook = nbformat.read(ROOT / "nbs/06_rl.ipynb", 4)
    kept = ("#| export", "follow_edits(", "_declared = ")
    notebook.cells = [c for c in notebook.cells if c.cell_type == "code" and any(mark in c.source for mark in kept)]
    settings = tiny | {"test_documents": 0}
    baseline = f"import selfsum\n_settings = {settings!r}\nselfsum.train('sample', out='baseline', **_settings)"
    original = next(cell.source for cell in notebook.cells if "class Trainer" in cell.source)
    fields = next(cell.source for cell in notebook.cells if "class RLSettings" in cell.source)
    added = [
        baseline,
        fields.replace("    keep_best: bool", "    mine: int = 7\n    keep_best: bool"),
        original.replace("        return logged\n", '        return logged | {"mine": settings.mine}\n'),
        "selfsum.train('sample', out='edited', **_settings)",
        "from fastcore.test import test_fail\n"
        "test_fail(lambda: selfsum.train('sample', out='baseline', **_settings), contains='RLSettings and Trainer')",
        fields,
        original,
        "selfsum.train('sample', out='baseline', **_settings)\n"
        "test_fail(lambda: selfsum.train('sample', out='edited', **_settings))",
    ]
    notebook.cells += map(nbformat.v4.new_code_cell, added)
    nbformat.write(notebook, tmp_path / "edited.ipynb")
    execute(tmp_path / "edited.ipynb")
    logged = {name: Run(tmp_path / name).lines("metrics") for name in ("baseline", "edited")}
    assert [row["mine"] for row in logged["edited"] if row["split"] == "train"] == [7, 7]
    assert "mine" not in json.dumps(logged["baseline"])
