"""The report's conclusion. The comparisons here are invented."""

import json
import re
import shutil

import numpy as np
import pytest

import selfsum
from selfsum.report.conclusion import aimed_at, conclusion
from selfsum.report.page import Comparison, Report
from selfsum.report.standing import Standing

pytest_plugins = ["browser"]


def system(count=40, summaries=None, true=1.0, whole=1.0, **means):
    measures = {
        name: [float(i < share * count) for i in range(count)] for name, share in [("true", true), ("whole", whole)]
    }
    for name, mean in (dict(words=20, judge=0.2, rouge1=0.3, reward=0) | means).items():
        measures[name] = [mean * (1 + 0.1 * (-1) ** i) for i in range(count)]
    return {"measures": measures | {"repeats": [0] * count}, "summaries": summaries or list(map(str, range(count)))}


def invented(count=40, is_run=True, **systems):
    systems = ({"before": {}, "after": {}} if is_run else {}) | systems
    made = {name: system(count, **own) for name, own in systems.items()} | {
        "opening": system(count) | {"control": True}
    }
    return {"documents": [f"Document {i}." for i in range(count)], "systems": made} | ({"update": 1} if is_run else {})


SAME = dict(summaries=["The."] * 40)
VERDICTS = {
    "a gain": (invented(after=dict(judge=0.3)), "Use the trained model.", "opening, the trained model is better."),
    "no change": (invented(), "Use the starting model.", "the trained model is not clearly better."),
    "a loss": (invented(after=dict(whole=0.6)), "Use the starting model.", "the trained model is worse."),
    "only the reward": (invented(after=dict(reward=9)), "Use the starting model.", "not clearly better"),
    "aimed at": (invented(after=dict(rouge1=0.6)) | {"aimed": ["rouge1"]}, "Use the starting model.", "not clearly"),
    "only length": (invented(after=dict(words=40, judge=0.3)), "Use the starting model.", "not clearly better"),
    "more than length": (invented(after=dict(words=24, judge=0.3)), "Use the trained model.", "model is better."),
    "the opening": (
        invented(before=dict(true=0.5)),
        "Use the trained model.",
        "opening, the trained model is no better.",
    ),
    "all false": (invented(before=dict(true=0), after=dict(true=0, judge=0.3)), "Use none", "40 are judged false"),
    "some false": (invented(before=dict(true=0.4), after=dict(true=0.8)), "Use the trained model, but only", "8 are"),
    "truth first": (invented(before=dict(true=0.5), after=dict(judge=0.1)), "Use the trained", "not by every measure"),
    "too few": (invented(19, after=dict(true=0.5, judge=0.4)), "No verdict: it takes 20", "model, 9 are judged false"),
    "one summary": (invented(after=SAME), "Use the starting model.", "collapsed: it writes the same"),
    "shrunk": (invented(before=dict(true=0.7), after=dict(words=3)), "Use the starting model,", "have shrunk"),
    "loops": (invented(after=dict(whole=0.05)), "Use the starting model.", "collapsed: most of its summaries"),
    "tells nothing": (invented(after=dict(judge=0.01)), "Use the starting model.", "no longer tell"),
    "a bad start": (invented(before=SAME, after=SAME), "Use none", "The starting model is at fault"),
    "not above no model": (
        invented(before=dict(true=0.5), default={}, verified={}),
        "Use selfsum summarize with no model.",
        "the trained model is better. Against selfsum summarize with no model, selfsum summarize --model RUN is not",
    ),
    "above no model": (
        invented(default={}, verified=dict(judge=0.3)),
        "Use selfsum summarize --model RUN.",
        "is better",
    ),
    "three": (
        invented(is_run=False, a=dict(true=0.5, judge=0.4), b={}, c=dict(judge=0.3)),
        "Use c.",
        "b, c is better.",
    ),
}


@pytest.mark.parametrize(("comparison", "advice", "reason"), VERDICTS.values(), ids=VERDICTS)
def test_the_headline(comparison, advice, reason):
    headline = conclusion(comparison)[0]
    assert (
        headline.startswith(advice)
        and reason in headline
        and ("learning_rate" in headline) == ("collapsed" in headline)
    )
    assert "collapsed" not in headline or "at fault" not in headline


def test_seeds_that_disagree_make_no_clear_gain():
    def recipe(*judged):
        comparison = invented(is_run=False, base={}, **{f"seed {value}": dict(judge=value) for value in judged})
        for value in judged:
            comparison["systems"][f"seed {value}"]["group"] = "recipe"
        return Comparison(comparison)

    assert "0.305 (0.200 to 0.410)" in str(wide := recipe(0.2, 0.41)) and "recipe is not clearly better" in str(wide)
    assert "Against base, recipe is better." in str(recipe(0.3, 0.301, 0.302))


def test_the_interval_covers_the_true_change_when_seeds_vary():
    rng, covered = np.random.default_rng(0), 0
    for _ in range(300):
        seeds = {i: {"group": i // 3, "measures": {"judge": list(rng.normal(rng.normal(), 1, 30))}} for i in range(6)}
        covered += not Standing({"systems": seeds}).change("judge", 0, 1).sign
    assert covered >= 0.92 * 300


def test_what_training_aimed_at():
    judges = {"judge": "gpt", "truth_judge": "nli"}
    assert aimed_at({"reward": "predictor", "predictor": "t5", "checker": None}, judges) == []
    assert aimed_at({"reward": "predictor", "predictor": "gpt", "checker": "nli"}, judges) == ["judge", "true"]
    assert "rouge1" in aimed_at({"reward": "0.5*rouge + support"}, judges)


def test_the_table_says_which_way_each_clear_change_went():
    table = Comparison(invented(after=dict(true=0.5, words=30, judge=0.25, rouge1=0.6, reward=1))).table()
    assert re.findall(r"<b>([\w ]+)</b>", table) == ["worse", "by length", "better"]


def test_the_doubtful_examples_are_shown_with_their_verdicts_as_text():
    comparison = invented(after=dict(true=0.975, summaries=[*map(str, range(39)), "<i>Norrvik beaten Norrvik"]))
    shown = Comparison(comparison).examples(1)
    assert "&lt;i&gt;Norrvik beaten Norrvik<br><small><b>judged false</b>" in shown and "Document 39." in shown


def test_what_was_handed_over_stands_under_the_headline(trained, tmp_path):
    folder = shutil.copytree(trained.folder, tmp_path / "copy")
    (folder / "handover.json").write_text(json.dumps({"said": ["The start is handed over."]}), encoding="utf-8")
    assert str(Report(folder)).splitlines()[1] == "The start is handed over."


def test_few_documents_bring_no_verdict_and_no_interval(tiny, random_checker):
    report = Report(selfsum.train("sample", **tiny | {"test_documents": 1, "truth_judge": random_checker}))
    page = (report.run.folder / "report.html").read_text(encoding="utf-8")
    assert "[" not in report.table() and "No verdict" in page and "Share judged true" in report.table()
    assert page.index("<b>") < page.index("<table") and "Higher is better" in page


def test_without_test_documents_no_table_is_explained(tiny):
    page = (selfsum.train("sample", **tiny | {"test_documents": 0}).folder / "report.html").read_text(encoding="utf-8")
    assert "There is no comparison" in page and "<table" not in page and "interval" not in page


def test_the_page_fits_a_phone(trained, open_page):
    page = open_page((trained.folder / "report.html").as_uri())
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
