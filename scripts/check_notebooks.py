"""Fails if selfsum/ or README.md is not what the notebooks give, or if a notebook has lost its shape."""

import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from readme import readme

ROOT = Path(__file__).parents[1]
HAND_WRITTEN = {Path("selfsum/__init__.py"), Path("selfsum/__main__.py")}


def contents(root: Path) -> dict[Path, bytes]:
    files = [*root.glob("selfsum/**/*.py"), *root.glob("nbs/**/*.ipynb")]
    return {file.relative_to(root): file.read_bytes() for file in files if ".ipynb_checkpoints" not in file.parts}


def stale_files() -> list[Path]:
    "Files that differ once a copy of the notebooks is cleaned and exported into an empty package."
    with TemporaryDirectory() as folder:
        copy = Path(folder)
        shutil.copytree(ROOT / "nbs", copy / "nbs")
        (copy / "selfsum").mkdir()
        for name in (*HAND_WRITTEN, Path("pyproject.toml")):
            shutil.copy(ROOT / name, copy / name)
        for tool in ("nbdev-clean", "nbdev-export"):
            subprocess.run([Path(sys.executable).with_name(tool)], cwd=copy, check=True)
        ours, fresh = contents(ROOT), contents(copy)
    return sorted(name for name in ours | fresh if ours.get(name) != fresh.get(name))


def main() -> None:
    problems = [f"{name} is stale. Run `make export`." for name in stale_files()]
    for chapter in sorted(ROOT.glob("nbs/[0-9]*.ipynb")):
        tags = [tag for cell in nbformat.read(chapter, 4).cells for tag in cell.metadata.get("tags", [])]
        if tags != ["parameters"]:
            problems.append(f"{chapter.name} must have one tag, `parameters`, and has {tags}.")
    for path, stored in sorted(contents(ROOT).items()):
        if path.suffix == ".ipynb" and nbformat.reads(stored.decode(), 4).cells[0].source.count("\n\n") > 1:
            problems.append(f"{path.name} has more than a title and a subtitle in its first cell. The site drops it.")
    if (ROOT / "README.md").read_text(encoding="utf-8") != readme():
        problems.append("README.md is stale. Run `make readme`.")
    sys.exit("\n".join(problems) or None)


if __name__ == "__main__":
    main()
