"""Writes README.md from nbs/index.ipynb. Unlike nbdev-readme, it needs no Quarto and keeps links to chapters alive."""

import re
from pathlib import Path

import nbformat

ROOT = Path(__file__).parents[1]


def readme() -> str:
    text = "\n\n".join(cell.source for cell in nbformat.read(ROOT / "nbs" / "index.ipynb", 4).cells)
    relinked = re.sub(r"\]\((?!https?:|#)", "](nbs/", text)
    return f"<!-- Written from nbs/index.ipynb by `make readme`. -->\n\n{relinked}\n"


if __name__ == "__main__":
    (ROOT / "README.md").write_text(readme(), encoding="utf-8")
