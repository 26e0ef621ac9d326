"""Values from the original implementations. They lie outside the repository, so their tests skip without them."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[3] / "shared" / "metrics"


def read(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"needs ../shared/metrics/{name}")
    return (FOLDER / name).read_text(encoding="utf-8")


def rows(group):
    """The rows as `group` scored them: "metrics" with the first reference, "metrics_multi" with all."""
    parsed = [json.loads(line) for line in read("golden.jsonl").splitlines()]
    return [row | {"references": row["references"][: 1 if group == "metrics" else None]} for row in parsed]
