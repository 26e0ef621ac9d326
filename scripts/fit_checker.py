"""Fits a checker's weights and threshold on the tuning part of the labelled sets, and stores them in weights.json."""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit

from selfsum.checking.checker import DEFAULT_CHECKER
from selfsum.cli.options import gather
from selfsum.experiments.checker_trial import Trial, errors
from selfsum.experiments.labelled import labelled_sets
from selfsum.runs.folder import default_folder

WEIGHTS = Path(__file__).parents[1] / "selfsum" / "checking" / "weights.json"
TUNING = {"bump": None, "cliff_xsum": None, "frank_xsum": 20, "cliff_cnndm": 20, "summeval": 10}  # documents
REPORTING = {"bump": None, "cliff_xsum": None, "frank_xsum": 50, "summeval": 50}


def fit(signals: list[list[dict[str, float]]], true: np.ndarray) -> dict:
    "The likeliest weights, given that a summary is true only if each of its sentences is; and a threshold."
    owners = np.array([i for i, own in enumerate(signals) for _ in own])
    sentences = [sentence for own in signals for sentence in own]
    names = sorted(sentences[0])
    values = np.array([[sentence[name] for name in names] for sentence in sentences])

    def loss(theta: np.ndarray) -> float:
        log_true = np.bincount(owners, log_expit(values @ theta[1:] + theta[0]), len(true))
        log_false = np.log(1e-3 - np.expm1(log_true))  # a few wholly copied summaries are labelled false
        return -np.where(true, log_true, log_false).sum() + ((theta[1:] * values.std(0)) ** 2).sum()

    theta = minimize(loss, np.zeros(len(names) + 1)).x.round(3)
    weakest = np.ones(len(true))
    np.minimum.at(weakest, owners, expit(values @ theta[1:] + theta[0]))
    # A false alarm counts as much as a miss.
    threshold = min(np.arange(1, 100) / 100, key=lambda t: (weakest[true] < t).mean() + (weakest[~true] >= t).mean())
    return {"weights": dict(zip(names, theta[1:], strict=True)), "bias": theta[0], "threshold": threshold}


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("data", help="a folder that holds judged/ and spans/")
    flags.add_argument("--checker", default=DEFAULT_CHECKER)
    flags.add_argument("--set", action="append", metavar="NAME=VALUE", help="any other setting of the checker")
    flags.add_argument("--errors", action="store_true", help="then store its error rates on the reporting part")
    flags.add_argument("--out", type=Path, help="the folder that keeps the model's readings")
    arguments = flags.parse_args()
    folder = arguments.out or default_folder("judged", "quick", "checking")
    settings = gather(arguments.set, checker=arguments.checker)
    if not (rows := [row for own in labelled_sets(arguments.data, "tune", TUNING).values() for row in own]):
        flags.error(f"{arguments.data} holds none of the labelled sets")

    trial, stored = Trial(folder, **settings), json.loads(WEIGHTS.read_bytes())
    entry = fit(trial.signals(rows), np.array([row["true"] for row in rows]))
    stored.setdefault(trial.name, {})["premise and context" if trial.settings.context_words else "premise"] = entry
    WEIGHTS.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")
    if arguments.errors:
        trial, sets = Trial(folder, **settings), labelled_sets(arguments.data, "report", REPORTING).values()
        rates = [errors(own, [check.supported for check in trial.checks(own)]) for own in sets]
        entry["errors"] = {
            name: [round(end(own[name].value for own in rates), 2) for end in (min, max)]
            for name in ("wrong passes", "false alarms")
        }
        WEIGHTS.write_text(json.dumps(stored, indent=1) + "\n", encoding="utf-8")
    print(f"Fitted on {len(rows)} summaries:", json.dumps(entry))


if __name__ == "__main__":
    main()
