"""The records that finished stages leave, the blind reading's among them, and the docs that are made from them."""

import json
import platform
import re
from pathlib import Path
from typing import Any

import torch

from selfsum.data.files import read_rows
from selfsum.data.output import read_json, write_rows, write_text
from selfsum.errors import SelfsumError, say
from selfsum.models.remote import Remote, asking
from selfsum.report.reading import read_blind
from selfsum.reproduction.chapter_folder import Home
from selfsum.reproduction.claims import read_claims
from selfsum.reproduction.claims_page import claims_html
from selfsum.reproduction.stages import Stage

GUIDES = Path(__file__).resolve().parents[1] / "nbs" / "guides"
CLAIMS = read_claims(GUIDES / "claims.toml")
CLAIMED = {("xsum", "thesis"), ("cnndm", "paper")}  # the corpora and presets that the claims are about
SIZES = "updates batch_size learning_rate beta precision max_document_tokens predictor_max_document_tokens".split()
MARKS, SHARES = ("true", "readable", "main"), ("facts", "words")


def read(folder: Path) -> list[dict[str, Any]]:
    return [read_json(path, "Restore it, or run its stage again.") for path in sorted(folder.glob("*.json"))]


def section(folder: Path) -> str:
    "The claims' part of the page, from the records in `folder`."
    return claims_html(CLAIMS, read(folder))


def _save(folder: Path, record: dict[str, Any]) -> None:
    "With a line for each entry, and numbers to six digits."
    path = folder / (record["stage"] + f".{record['seed']}" * bool(record["seed"]) + ".json")
    short = json.loads(json.dumps(record), parse_float=lambda number: float(f"{float(number):.6g}"))
    lines = (f"{json.dumps(name)}: {json.dumps(value, ensure_ascii=False)}" for name, value in short.items())
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")
    say(f"The record is {path}.")


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    gpu = f" and {torch.cuda.get_device_name()}" if torch.cuda.is_available() else ""
    return (named[1] if named else platform.processor() or platform.machine()) + gpu


def keep(stage: Stage, seed: int, command: str, cpu_seconds: float, folder: Path) -> None:
    "Leave the record of a finished `stage`, if the claims are about its corpus and preset."
    home, runs = stage.home, {}
    if (home.corpus, home.preset) not in CLAIMED:
        return
    for run in (run for job in stage.jobs if (run := job.planned[1]).started):
        curve = [row for row in run.lines("metrics") if row["split"] == "validation"]
        curves = {key: [row.get(key) for row in curve] for key in (curve or [{}])[0] if key != "split"}
        runs[run.folder.name] = {name: run.config.get(name) for name in SIZES} | {"validation": curves}
    record = dict(stage=stage.name, seed=seed, command=command, processor=processor(), cpu_seconds=round(cpu_seconds))
    record |= dict(rehearsal=home.sizes.get("rehearsal", False), note=home.sizes.get("note", ""), runs=runs)
    values = home.result(stage.name).get("evidence", {})
    _save(folder, record | {"values": values})


def _to_read(home: Home) -> dict[str, list[dict[str, Any]]]:
    return {path.stem: list(read_rows(path)) for path in sorted((home.folder / "reading").glob("*.jsonl"))}


def ask_reader(home: Home, reader: str, labels: Path) -> None:
    "Have the served model `reader` write the file of `labels`."
    if not (files := _to_read(home)):
        raise SelfsumError(f"There is nothing to read in {home.folder / 'reading'}. The stage summeval writes it.")
    systems = {name: {"summaries": [row["summary"] for row in rows], "measures": {}} for name, rows in files.items()}
    comparison = {"documents": [row["document"] for row in files["SFT"]], "systems": systems}
    with asking(home.folder / "reading" / "answers", len(files["SFT"])):
        read_blind(Remote(reader, each=2), comparison)
    if comparison["said"]:
        raise SelfsumError(f"{comparison['said'][0]} The claim needs them all.")
    found = [
        {"id": row["id"], "system": name, "true": own["read_true"], "words": len(row["summary"].split())}
        | {key: own[key] for key in ("readable", "main", "facts")}
        for name, rows in files.items()
        for row, own in zip(rows, systems[name]["read"], strict=True)
    ]
    write_rows(found, labels)


def keep_reading(home: Home, seed: int, reader: str, labels: Path, folder: Path) -> None:
    "Leave the record of a blind reading. Every system needs one label for each document."
    systems: dict[str, dict[str, dict[str, Any]]] = {"SFT": {}, "RL": {}}
    for number, row in enumerate(read_rows(labels), 1):
        numbers = all(isinstance(row.get(key), int | float) for key in (*MARKS, *SHARES))
        valid = numbers and all(row[key] in (0, 1) for key in MARKS) and 0 <= row["facts"] <= 1
        if not (valid and {"id", "system"} <= row.keys()):
            wanted = "id, system and words; true, readable and main as 0 or 1; and facts as a share from 0 to 1"
            raise SelfsumError(f"Row {number} of {labels} needs {wanted}.")
        if systems.setdefault(row["system"], {}).setdefault(str(row["id"]), row) is not row:
            raise SelfsumError(f"{labels} has two labels for {row['system']} on the document {row['id']}.")
    written = (str(row["id"]) for rows in _to_read(home).values() for row in rows)
    ids = sorted({*written, *(one for own in systems.values() for one in own)})
    for name, own in systems.items():
        if not own or len(own) < len(ids):
            raise SelfsumError(f"{labels} has labels for {name} on {len(own)} of {len(ids)} documents.")
    values = {
        key: {name: [float(own[one][key]) for one in ids] for name, own in systems.items()} for key in (*MARKS, *SHARES)
    }
    command = "make reading" + f" SEED={seed}" * bool(seed)
    record = dict(stage="reading", seed=seed, command=command, processor=f"model-labelled by {reader}", cpu_seconds=0)
    _save(folder, record | dict(rehearsal=False, note="", values=values))


def table(folder: Path) -> str:
    "The guide's table of the claims."
    lines, found = ["| Claim | Stage | Verdict |", "|---|---|---|"], read(folder)
    for claim in CLAIMS.values():
        verdict = claim.verdict([record for record in found if record["stage"] == claim.stage])
        lines.append(f"| {claim.title} | `{claim.stage}` | {verdict} |")
    return "\n".join(lines)


def publish(guides: Path = GUIDES) -> None:
    "Bring the claims in the guide and on the published page up to date with the records beside them."
    for name, part in (("reproducing.qmd", table), ("reproduction.html", section)):
        before, start, rest = (guides / name).read_text(encoding="utf-8").partition("<!-- claims -->")
        end = rest[rest.index("<!-- end of the claims -->") :]
        write_text(guides / name, f"{before}{start}\n\n{part(guides / 'records')}\n\n{end}")
