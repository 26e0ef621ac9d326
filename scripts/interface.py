"""What callers can rely on, and what of it is broken now: interface.py prints the description of the package in sight.

The package is imported rather than parsed, so a name counts wherever it is defined and however it gets to its place.
"""

import ast
import inspect
import json
import pkgutil
import textwrap
from collections.abc import Iterator
from importlib import import_module
from inspect import Parameter
from pathlib import Path
from typing import Any

import papermill
import typer

PROTOCOLS = {"__call__", "__contains__", "__fspath__", "__getitem__", "__iter__", "__len__", "_repr_html_"}
POSITIONAL = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD)
VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)


def arguments(function: Any, skip: int = 0) -> str:
    "The signature without types and default values, such as `(a, b=0, *, c)`. Empty if there is none."
    try:
        parameters = list(inspect.signature(function).parameters.values())[skip:]
    except (TypeError, ValueError):
        return ""
    bare = [Parameter(p.name, p.kind, default=p.empty if p.default is p.empty else 0) for p in parameters]
    return str(inspect.Signature(bare))


def assigned(kind: type) -> set[str]:
    "The attributes that the class's methods set on `self`."
    return {
        node.attr
        for method in vars(kind).values()
        if inspect.isfunction(method) and Path(inspect.getfile(inspect.unwrap(method))).exists()  # not generated
        for node in ast.walk(ast.parse(textwrap.dedent(inspect.getsource(method))))
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self"
    }


def members(kind: type, package: str) -> dict[str, str]:
    "The class's attributes, fields and methods, with those that it inherits within the package."
    names: set[str] = set()
    for base in getattr(kind, "__mro__", ()):
        if base.__module__.split(".")[0] == package:
            names |= {*vars(base), *inspect.get_annotations(base), *assigned(base)}
    found = {}
    for name in sorted(name for name in names if not name.startswith("_") or name in PROTOCOLS):
        declared = inspect.getattr_static(kind, name, None)
        is_method = inspect.isfunction(declared) or isinstance(declared, classmethod | staticmethod)
        found[name] = arguments(getattr(kind, name), skip=inspect.isfunction(declared)) if is_method else ""
    return found


def exports(package: str) -> dict[str, dict[str, Any]]:
    "For each module, its exported names. A function has its arguments; a class has those and its members."
    below = pkgutil.walk_packages(import_module(package).__path__, f"{package}.")
    found: dict[str, dict[str, Any]] = {}
    for path in [package, *(module.name for module in below if "._" not in module.name)]:
        module, found[path] = import_module(path), {}
        for name in getattr(module, "__all__", ()):
            value = getattr(module, name)
            if inspect.isclass(value) and value.__module__.split(".")[0] == package:
                found[path][name] = {"": arguments(value)} | members(value, package)
            else:
                found[path][name] = arguments(value) if inspect.isroutine(value) else ""
    return found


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


def describe(package: str, notebooks: Path) -> dict[str, Any]:
    return {"exports": exports(package), "commands": command_line(package), "chapters": chapters(notebooks)}


def call_breaks(where: str, before: str, after: str) -> Iterator[str]:
    "The ways in which a call that suited the arguments `before` may fail now, or mean something else."
    if not before:
        return
    if not after:
        yield f"{where} can no longer be called"
        return
    old, new = (inspect.signature(eval(f"lambda {text[1:-1]}: 0")).parameters for text in (before, after))
    places = [p for p in new.values() if p.kind in POSITIONAL]
    kept = set()
    for place, p in enumerate(old.values()):
        if p.kind in VARIADIC:
            if p.kind not in {q.kind for q in new.values()}:
                yield f"{where}: the argument {p} is gone"
            elif p.kind is p.VAR_POSITIONAL and len(places) > place:
                yield f"{where}: the argument {p} has moved"
            continue
        there = places[place] if place < len(places) else None
        q = there if p.kind is p.POSITIONAL_ONLY else new.get(p.name)
        if q is None or q.kind in VARIADIC:
            yield f"{where}: the argument {p.name} is gone"
            continue
        kept.add(q.name)
        if q.kind not in (p.kind, p.POSITIONAL_OR_KEYWORD):
            yield f"{where}: the argument {p.name} is now {q.kind.description}"
        elif p.kind in POSITIONAL and q is not there:
            yield f"{where}: the argument {p.name} has moved"
        if q.default is q.empty and p.default is not p.empty:
            yield f"{where}: the argument {p.name} is now required"
    for q in new.values():
        if q.name not in kept and q.kind not in VARIADIC and q.default is q.empty:
            yield f"{where}: the new argument {q.name} is required"


def export_breaks(before: dict[str, dict[str, Any]]) -> Iterator[str]:
    "Each name is asked of its old module, as a caller would ask, so it need not be in `__all__` any more."
    for path, names in before.items():
        try:
            module = import_module(path)
        except ModuleNotFoundError as error:
            yield f"{path} cannot be imported: {error}"
            continue
        for name, old in names.items():
            where = f"{path}.{name}"
            if not hasattr(module, name):
                yield f"{where} is gone"
            elif isinstance(old, str):
                yield from call_breaks(where, old, arguments(getattr(module, name)))
            else:
                new = {"": arguments(kind := getattr(module, name))} | members(kind, path.split(".")[0])
                for member, signature in old.items():
                    if member in new:
                        yield from call_breaks(f"{where}.{member}".rstrip("."), signature, new[member])
                    else:
                        yield f"{where}.{member} is gone"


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
    print(dumps(describe("selfsum", Path(import_module("selfsum").__file__).parents[1] / "nbs")))
