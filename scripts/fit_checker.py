"""Fits a checker's weights and threshold on the tuning part of the labelled sets, and stores them in weights.json."""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_expit

from selfsum.checking.checker import DEFAULT_CHECKER
from selfsum.cli.options import gather
from selfsum.experiments.checker_trial import Trial, errors
from selfsum.experiments.labelled import labelled_sets
from selfsum.runs.folder import default_folder

WEIGHTS = Path(__file__).parents[1] / "selfsum" / "checking" / "weights.json"
# Each sample is the most documents of each set, and the most summaries or pairs of one document.
FULL = {"bump": None, "cliff_xsum": None, "frank_xsum": 20, "cliff_cnndm": 20, "summeval": 10}, {}
SMALL = {"bump": None, "cliff_xsum": 20, "summeval": 12}, {"bump": 2, "summeval": 2}
CONVERSATIONS = {"diasumfact": None}, {"diasumfact": 2}
REPORTING = {"bump": None, "diasumfact": None, "summeval": 12, "cliff_xsum": 40}, {"bump": 2, "diasumfact": 1}
FALSE_ALARMS = 0.15  # the share of BUMP's true summaries, which people wrote, that the threshold may flag


def fit(signals: list[list[dict[str, float]]], true: list[bool], names: list[str], fixed: dict[str, float]) -> dict:
    "`fixed`, and the likeliest weights for `names`, given that a summary is true only if each of its sentences is."
    owners = np.array([i for i, some in enumerate(signals) for _ in some])
    sentences = [sentence | {"bias": 1} for some in signals for sentence in some]
    values = np.array([[sentence[name] for name in names] for sentence in sentences], dtype=float)
    known = np.array([sum(weight * sentence[name] for name, weight in fixed.items()) for sentence in sentences])

    def loss(weights: np.ndarray) -> float:
        log_true = np.bincount(owners, log_expit(values @ weights + known), len(true))
        log_false = np.log(1e-3 - np.expm1(log_true))  # a few wholly copied summaries are labelled false
        return -np.where(true, log_true, log_false).sum() + ((weights * values.std(0)) ** 2).sum()

    bounds = [(None, None) if name in ("bias", "premise", "context") else (None, 0) for name in names]  # signs of error
    found = minimize(loss, np.zeros(len(names)), bounds=bounds).x
    return fixed | dict(zip(names, found.round(3).tolist(), strict=True))


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("data", help="a folder that holds judged/ and spans/")
    flags.add_argument("--checker", default=DEFAULT_CHECKER)
    flags.add_argument("--set", action="append", metavar="NAME=VALUE", help="any other setting of the checker")
    flags.add_argument("--news", choices=["full", "small", "keep"], default="full", help="the news to fit on")
    flags.add_argument("--premise-only", action="store_true", help="for a model too slow to read the context")
    flags.add_argument("--errors", action="store_true", help="then store its error rates on the reporting part")
    flags.add_argument("--out", type=Path, help="the folder that keeps the model's readings")
    arguments = flags.parse_args()
    folder = arguments.out or default_folder("judged", "quick", "checking")
    settings = gather(arguments.set, checker=arguments.checker)
    news = labelled_sets(arguments.data, "tune", *(FULL if arguments.news == "full" else SMALL))
    if "bump" not in news:
        flags.error(f"{arguments.data} lacks judged/bump.jsonl")

    trial, stored = Trial(folder, **settings), json.loads(WEIGHTS.read_bytes())
    readings = ["premise", "context"] if trial.settings.context_words else ["premise"]
    entry = stored.setdefault(trial.fingerprint, {"model": trial.name}).setdefault(" and ".join(readings), {})

    def store(**values: object) -> Trial:
        entry.update(values)
        WEIGHTS.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")
        return Trial(folder, **settings)

    def fitted(rows: list[dict], names: list[str], fixed: dict[str, float]) -> dict:
        return fit(trial.signals(rows, readings), [row["true"] for row in rows], names, fixed)

    readings = readings[:1] if arguments.premise_only else readings
    if arguments.news == "keep":
        weights = entry["weights"] | {"bias": entry["bias"], "conversation": 0}
    else:
        names = ["bias", "lacking", "novel", "reworded", *readings, *(f"{name} contradicts" for name in readings)]
        weights = fitted([row for rows in news.values() for row in rows], names, {})
    # Without the context, the checker serves the warm start of training, whose own threshold assumes no such weight.
    if trial.settings.context_words and (talks := labelled_sets(arguments.data, "tune", *CONVERSATIONS)):
        rows = [
            row | {"summary": row["summary"][part["start"] : part["end"]], "true": not part["errors"]}
            for row in talks["diasumfact"]
            for part in row["sentences"]
        ]
        weights = fitted(rows, ["conversation"], weights)
    trial = store(bias=weights.pop("bias"), weights=weights, errors=None)
    checks = trial.checks([row for row in news["bump"] if row["true"]])
    weakest = [min(sentence.support for sentence in check.sentences) for check in checks]
    trial = store(threshold=int(100 * np.quantile(weakest, FALSE_ALARMS)) / 100)
    if arguments.errors:
        sets = labelled_sets(arguments.data, "report", *REPORTING).values()
        rates = [errors(rows, [check.supported for check in trial.checks(rows)]) for rows in sets]
        names = ["wrong passes", "false alarms"]
        store(errors={name: [round(end(one[name].value for one in rates), 2) for end in (min, max)] for name in names})
    print(json.dumps(entry))


if __name__ == "__main__":
    main()
