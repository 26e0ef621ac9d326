"""Writes the page of all settings from their declarations. A setting's meaning is the comment beside or above it."""

import ast
import inspect
import json
import math
import re
from collections.abc import Iterator
from dataclasses import MISSING, Field, fields
from itertools import takewhile
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from selfsum.apps.server import ServerSettings
from selfsum.checking.checker import CheckerSettings
from selfsum.data.files import FileSettings
from selfsum.human.building import StudySettings
from selfsum.inference.comparing import _USUAL, CompareSettings
from selfsum.inference.jobs import _Asked
from selfsum.metrics.evaluation import EvaluateSettings
from selfsum.reward.predictor import RewardSettings
from selfsum.reward.support import SupportSettings
from selfsum.settings import _KINDS, Settings
from selfsum.training.configs import PARTS, FinetuneConfig
from selfsum.training.planning import rl_values, supervised_values
from selfsum.training.trl import TRLSettings

PAGE = Path(__file__).parents[1] / "nbs" / "guides" / "settings.qmd"
COMMANDS: dict[str, list[type[Settings]]] = {
    "train": PARTS,
    "finetune": [FinetuneConfig],
    "summarize": [_Asked, FileSettings],
    "check": [CheckerSettings, FileSettings],
    "score": [RewardSettings, SupportSettings, FileSettings],
    "evaluate": [EvaluateSettings],
    "compare": [CompareSettings],
    "serve": [_Asked, ServerSettings, FileSettings],
    "app rate": [StudySettings],
    "`trl_reward`": [TRLSettings],
}
# Each section's title, the modules whose settings it lists, and its introduction.
SECTIONS = {
    "Reading files": ("data.files data.sources", "[Your own data](data.qmd) describes the formats."),
    "Hardware, limits and seeds": (
        "models.devices models.loading settings",
        "[Hardware](hardware.qmd) says what to choose.",
    ),
    "Writing summaries": (
        "models.summarizer",
        "What you leave out is taken from the model, if selfsum trained it. To ask for a length, set `words` alone.",
    ),
    "Verified and long summaries": (
        "inference.jobs writing.composing",
        "These shape a summary that is [made from a model's drafts](summarizing.qmd#verified-sentences).",
    ),
    "The checker": (
        "checking.checker checking.entailer",
        "The [checker](checking.qmd) says whether a document supports each sentence of its summary.",
    ),
    "A run and its report": (
        "training.configs report.judging inference.comparing",
        "[The run folder](runs.qmd) says what a run writes. The *warm start* is a short supervised stage before RL.",
    ),
    "Reinforcement learning": (
        "rl.loop rl.reinforce rl.policy models.sampling rl.self_critical rl.baselines",
        "A token's *return* is its reward and the discounted rewards after it ([chapter 3](../03_reinforce.ipynb)).",
    ),
    "The predictor and its reward": (
        "reward.predictor models.predictor reward.masks",
        "A *mask* hides some tokens of the summary, and they earn as much as the prediction of the document then "
        "suffers ([chapter 4](../04_reward.ipynb)).",
    ),
    "Training for true summaries": (
        "reward.gate reward.guards",
        "The *gate* pays only for sentences that a checker passes, and the *guards* fine tricks that would raise the "
        "reward ([chapter 13](../13_truth.ipynb)).",
    ),
    "Other rewards": (
        "reward.registry reward.reference reward.support",
        "[Rewards by name](../lib/reward/registry.ipynb) lists them.",
    ),
    "Supervised training": (
        "sft.trainer",
        "It learns from *pairs* of a document and its reference summary ([chapter 2](../02_sft.ipynb)).",
    ),
    "The pointer-generator": (
        "sft.pointer",
        "This small network writes words or copies them from the document ([chapter 9](../09_bertscore_rl.ipynb)).",
    ),
    "Training with TRL": ("training.trl", "These are further keywords of `selfsum.trl_reward`."),
    "Metrics": ("metrics.base", "[Automatic metrics](metrics.qmd) says what each one measures."),
    "Serving": ("apps.server", "[Serving](serving.qmd) describes the endpoints."),
    "Rating": ("human.building", "These are keywords of `open_study`. [Rating](rating.qmd) gives their flags."),
}
OPENING = """\
---
title: All settings
description: The type, default and meaning of every setting
---

<!-- Written by scripts/list_settings.py. Edit the comments on the settings' declarations, and run `make export`. -->

A setting has [one name everywhere](commands.qmd#settings), and the commonest are also flags. `train` and `finetune`
start from a *preset*, whose values replace the defaults. Where `quick` does so for a file of your own, its value stands
below the default.
"""


def declared(kind: type[Settings]) -> list[Field[Any]]:
    "The settings that `kind` declares itself."
    return [setting for setting in fields(kind) if setting.name in inspect.get_annotations(kind)]


def meaning(kind: type[Settings], name: str) -> str:
    lines = inspect.getsource(kind).splitlines()
    body = ast.parse("\n".join(lines)).body[0].body
    node = next(own for own in body if isinstance(own, ast.AnnAssign) and own.target.id == name)
    above = takewhile(lambda line: line.lstrip().startswith("#"), reversed(lines[: node.lineno - 1]))
    comments = [*reversed(list(above)), lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode()]
    if not (text := " ".join(comment.strip(" #") for comment in comments).strip()):
        raise SystemExit(f"The setting {name} in {kind.__module__} needs a comment that says what it means.")
    text = re.sub(r"\b(None|True|False)\b", lambda word: f"`{word[0].lower()}`", text)
    return f"{text[0].upper() if text[0].isascii() else text[0]}{text[1:].rstrip('.')}."


def described(kind: Any, bounds: tuple[float, float] | None) -> str:
    "The type `kind` in words."
    if get_origin(kind) in (Union, UnionType):
        return f"{described(next(own for own in get_args(kind) if own is not NoneType), bounds)}, or `none`"
    if get_origin(kind) is Literal:
        return ", ".join(map(shown, get_args(kind)))
    limits = "" if not bounds else f" from {bounds[0]:g}" + (f" to {bounds[1]:,}" if bounds[1] < math.inf else "")
    return _KINDS[get_origin(kind) or kind] + limits


def shown(value: Any) -> str:
    "`value` as it is typed after `--set`."
    return f"`{'none' if value is None else value if isinstance(value, str) else json.dumps(value)}`"


def commands_of(kind: type[Settings]) -> list[str]:
    return [command for command, kinds in COMMANDS.items() if any(issubclass(own, kind) for own in kinds)]


def row(kind: type[Settings], setting: Field[Any], quick: dict[str, dict[str, Any]]) -> str:
    name, default = setting.name, setting.default if setting.default_factory is MISSING else setting.default_factory()
    commands, defaults = commands_of(kind), [] if default is MISSING else [shown(default)]
    for command in commands:
        if (value := quick.get(command, {}).get(name, default)) != default:
            both = {"train", "finetune"} <= {*commands}
            label = command if command == "compare" else f"quick {command}" if both else "quick"
            defaults.append(f"{label}: {shown(value)}")
    cells = [described(get_type_hints(kind)[name], setting.metadata.get("bounds")), "<br>".join(defaults)]
    return f"| `{name}` | {meaning(kind, name)} | {' | '.join(cells)} |"


def tables(kinds: list[type[Settings]], quick: dict[str, dict[str, Any]]) -> Iterator[str]:
    "The settings that `kinds` declare, in one table for each set of commands that takes them."
    rows: dict[tuple[str, ...], list[str]] = {}
    for kind in kinds:
        rows.setdefault(tuple(commands_of(kind)), []).extend(row(kind, own, quick) for own in declared(kind))
    for commands, lines in rows.items():
        header = f"For {', '.join(commands)}:\n\n| Setting | Meaning | Type | Default |\n|---|---|---|---|"
        yield "\n".join([header, *lines, ""])


def settings_page() -> str:
    quick = {
        "train": rl_values({"preset": "quick", "dataset": "own.csv"}, {})[0],
        "finetune": supervised_values("quick", "own.csv"),
        "compare": _USUAL,
    }
    del quick["train"]["precision"], quick["train"]["preset"], quick["train"]["dataset"]  # the first goes by processor
    by_module: dict[str, list[type[Settings]]] = {}
    for kind in dict.fromkeys(base for kinds in COMMANDS.values() for own in kinds for base in own.__mro__[-2::-1]):
        if declared(kind):
            by_module.setdefault(kind.__module__.removeprefix("selfsum."), []).append(kind)
    parts = [OPENING]
    for title, (modules, introduction) in SECTIONS.items():
        kinds = [kind for module in modules.split() for kind in by_module.pop(module)]
        parts += [f"## {title}\n\n{introduction}\n", *tables(kinds, quick)]
    if by_module:
        raise SystemExit(f"Add {' and '.join(by_module)} to a section in scripts/list_settings.py.")
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(settings_page(), encoding="utf-8")
