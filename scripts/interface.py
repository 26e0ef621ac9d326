"""The commands, flags and chapter parameters that users rely on. Run this to print them for a release."""

import json
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Any

import papermill
import typer


def commands(command: Any, path: str) -> dict[str, dict[str, str]]:
    "For a Click command and each below it, what every flag and argument takes."
    taken, position = {}, 0
    for parameter in command.params:
        if parameter.param_type_name == "argument":
            names, takes = [f"argument {(position := position + 1)}"], "value"
        else:
            names = [*parameter.opts, *parameter.secondary_opts]
            takes = "nothing" if parameter.is_flag else "values" if parameter.multiple else "value"
        taken |= dict.fromkeys(names, takes + ", required" * parameter.required)
    found = {path: taken}
    for name, below in getattr(command, "commands", {}).items():
        found |= commands(below, f"{path} {name}")
    return found


def chapters(folder: Path) -> dict[str, list[str]]:
    "The parameters that papermill finds in each chapter."
    return {
        chapter.name: [name for name in papermill.inspect_notebook(chapter) if not name.startswith("_")]
        for chapter in sorted(folder.glob("[0-9]*.ipynb"))
    }


def command_line(package: str) -> dict[str, dict[str, str]]:
    return commands(typer.main.get_command(import_module(f"{package}.cli.main").app), package)


def command_breaks(before: dict[str, dict[str, str]], after: dict[str, dict[str, str]]) -> Iterator[str]:
    for command, old in before.items():
        if (new := after.get(command)) is None:
            yield f"{command} is gone"
            continue
        for name in old | new:
            was, now = old.get(name, "").split(", "), new.get(name, "").split(", ")
            if name not in new:
                yield f"{command}: {name} is gone"
            elif "required" in now and "required" not in was:
                yield f"{command}: {name} is now required"
            elif name in old and was[0] != now[0] and (was[0], now[0]) != ("value", "values"):
                yield f"{command}: {name} took {was[0]} and now takes {now[0]}"


def chapter_breaks(before: dict[str, list[str]], after: dict[str, list[str]]) -> Iterator[str]:
    for chapter, old in before.items():
        if chapter in after:
            yield from (f"{chapter}: the parameter {name} is gone" for name in old if name not in after[chapter])
        else:
            yield f"{chapter} is gone"


def dumps(description: dict[str, Any]) -> str:
    "JSON with one line for each module, command and chapter."
    parts = [
        f'"{part}": {{\n' + ",\n".join(f"  {json.dumps(key)}: {json.dumps(own)}" for key, own in found.items()) + "\n}"
        for part, found in description.items()
    ]
    return "{" + ",\n".join(parts) + "}"


if __name__ == "__main__":
    print(dumps({"commands": command_line("selfsum"), "chapters": chapters(Path(__file__).parents[1] / "nbs")}))
