"""Values from the original implementations. They lie outside the repository, so their tests skip without them."""

import json
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[3] / "shared" / "metrics"


def read(name):
    if not (FOLDER / name).exists():
        pytest.skip(f"needs ../shared/metrics/{name}")
    return (FOLDER / name).read_text(encoding="utf-8")


def rows(group="metrics"):
    """The rows with their `expected` values: for the first reference, or with "metrics_multi" for all of them."""
    parsed = [json.loads(line) for line in read("golden.jsonl").splitlines()]
    count = 1 if group == "metrics" else None
    return [
        row | {"references": row["references"][:count], "expected": row.get(group) or row["metrics"]} for row in parsed
    ]


def column(rows, name):
    return [row[name] for row in rows]


def expected(rows, key, tolerance):
    return pytest.approx([row["expected"][key] for row in rows], abs=tolerance)
