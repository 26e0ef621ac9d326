"""Imports point down the layers and form no cycle, those inside functions included; nbs/lib mirrors the package."""

import ast
import re
from graphlib import TopologicalSorter
from importlib.util import resolve_name

from conftest import ROOT

LAYERS = [
    "__init__ __main__ cli apps",
    "reproduction",
    "experiments",
    "training inference human",
    "report",
    "sft rl",
    "reward",
    "metrics writing",
    "checking",
    "models",
    "runs data",
    "text errors settings display",
]
DEPTH = {folder: depth for depth, layer in enumerate(LAYERS) for folder in layer.split()}
SIDEWAYS = {("__main__", "cli"), ("cli", "__init__"), ("cli", "apps"), ("runs", "data"), ("settings", "errors")}
FILES = {
    ".".join(path.relative_to(ROOT / "selfsum").with_suffix("").parts): path
    for path in (ROOT / "selfsum").rglob("*.py")
    if path.name != "_modidx.py" and path.stat().st_size
}


def imports(module, source):
    "The modules of selfsum that `source` imports anywhere."
    package, found = f"selfsum.{module}".rpartition(".")[0], set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            inner = {f"{base}.{alias.name}" for alias in node.names}
            found |= {name if name.removeprefix("selfsum.") in FILES else base for name in inner}
    return {name.partition(".")[2] or "__init__" for name in found if name.split(".")[0] == "selfsum"}


GRAPH = {module: imports(module, path.read_text(encoding="utf-8")) for module, path in FILES.items()}


def test_an_import_is_seen_in_any_form_and_place():
    source = "import selfsum, os\nfrom ..errors import say\ndef late():\n    from selfsum.cli import main"
    assert imports("data.files", source) == {"__init__", "errors", "cli.main"}


def test_imports_point_down():
    def allowed(user, used):
        return user == used or DEPTH[user] < DEPTH[used] or (user, used) in SIDEWAYS

    edges = [(user, used) for user, some in GRAPH.items() for used in some]
    assert [edge for edge in edges if not allowed(*(module.split(".")[0] for module in edge))] == []


def test_no_modules_import_each_other():
    assert set(TopologicalSorter(GRAPH).static_order()) == set(FILES)  # a cycle raises, and names its modules


def test_every_module_has_a_plain_name_and_a_notebook_in_the_same_place():
    sources = {}
    for notebook in [*ROOT.glob("nbs/[0-9]*.ipynb"), *ROOT.glob("nbs/lib/**/[!.]*.ipynb")]:
        if ".ipynb_checkpoints" not in notebook.parts:
            sources[re.search(r"default_exp ([\w.]+)", notebook.read_text(encoding="utf-8"))[1]] = notebook
    assert sources.keys() == FILES.keys() - {"__init__", "__main__"}
    for module, notebook in sources.items():
        assert "._" not in f".{module}"
        assert notebook.parent.name == "nbs" or notebook == ROOT / "nbs/lib" / f"{module.replace('.', '/')}.ipynb"
