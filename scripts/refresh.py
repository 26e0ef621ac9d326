"""Reruns a chapter through papermill and stores its outputs: refresh.py NOTEBOOK [papermill's arguments]."""

import re
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat

PROGRESS_BAR = re.compile(r"\r[^\r\n]*(\n|(?=\r)|$)")
NESTED_BAR_REMAINS = re.compile(r"(\s*\x1b\[A)+\s*")


def tidy(outputs: list[Any]) -> list[Any]:
    "`outputs` with neighbouring pieces of a stream joined, and without progress bars."
    joined: list[Any] = []
    for output in outputs:
        if joined and output.output_type == "stream" and joined[-1].get("name") == output.name:
            joined[-1].text += output.text
        else:
            joined.append(output)
    for output in joined:
        if output.output_type == "stream":
            output.text = PROGRESS_BAR.sub(lambda bar: bar[0][1:] if is_notice(bar[0]) else "", output.text)
            output.text = NESTED_BAR_REMAINS.sub("\n", output.text)
    return [output for output in joined if output.output_type != "stream" or output.text.strip()]


def is_notice(line: str) -> bool:
    "A notice that was printed under a bar starts with a carriage return too."
    return bool(line.strip()) and "%|" not in line


def main(notebook: str, *arguments: str) -> None:
    tools = Path(sys.executable).parent
    with TemporaryDirectory() as folder:
        executed = Path(folder, "executed.ipynb")
        subprocess.run([tools / "papermill", "--no-progress-bar", notebook, executed, *arguments], check=True)
        outputs = {cell.id: cell.outputs for cell in nbformat.read(executed, 4).cells if cell.cell_type == "code"}
    stored = nbformat.read(notebook, 4)
    for cell in stored.cells:
        if cell.cell_type == "code":
            cell.outputs = tidy(outputs[cell.id])
    nbformat.write(stored, notebook)
    subprocess.run([tools / "nbdev-clean", "--fname", notebook], check=True)


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("Name a chapter: make refresh NB=nbs/06_rl.ipynb")
    main(*sys.argv[1:])
