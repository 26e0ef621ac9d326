"""The page of all settings is what their declarations give."""

import runpy
from dataclasses import dataclass

import pytest
from conftest import ROOT

from selfsum.settings import Settings, bounded

SCRIPT = runpy.run_path(str(ROOT / "scripts/list_settings.py"))


@dataclass(frozen=True, kw_only=True)
class Example(Settings):
    marks: str = "é # ω"  # None is not the default
    # a meaning of
    # two lines
    count: int | None = bounded(3, 1, 5)
    unexplained: bool = False


def test_the_page_is_current_and_has_every_setting():
    page = SCRIPT["PAGE"].read_text(encoding="utf-8")
    assert page == SCRIPT["settings_page"](), "Run `make export`."
    assert all(f"| `{name}` |" in page for own in SCRIPT["COMMANDS"].values() for kind in own for name in kind.names())


def test_a_row_comes_from_the_declaration_and_needs_a_comment():
    marks, count, unexplained = SCRIPT["declared"](Example)
    assert "| `none` is not the default. | text | `é # ω` |" in SCRIPT["row"](Example, marks, {})
    assert "| A meaning of two lines. | a whole number from 1 to 5, or `none` | `3` |" in SCRIPT["row"](
        Example, count, {}
    )
    with pytest.raises(SystemExit, match="unexplained"):
        SCRIPT["row"](Example, unexplained, {})
