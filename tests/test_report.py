"""The report's conclusion. The comparisons here are invented."""

import re

import pytest

import selfsum
from selfsum.report.conclusion import conclusion
from selfsum.report.page import Report

pytest_plugins = ["browser"]


def invented(count=40, summaries=None, **after):
    def measures(**changes):
        usual = dict(words=20, repeats=0, truncated=0, judge=0.2, rouge1=0.3, true=0.5) | changes
        return {
            name: [value + 0.01 * (-1) ** (i + len(changes)) for i in range(count)] for name, value in usual.items()
        }

    summaries = summaries or list(map(str, range(count)))
    systems = {"before": measures(), "after": measures(**after), "lead": measures()}
    return {
        "documents": [""] * count,
        "systems": {k: {"measures": v, "summaries": summaries} for k, v in systems.items()},
    }


def test_each_measure_is_put_in_its_place():
    verdict, better, worse, noise, truth = conclusion(invented(true=0.9, rouge1=0.2, judge=0.2))
    assert "worse in others" in verdict and better == "Improved: share judged true (0.50 to 0.90)."
    assert worse == "Got worse: ROUGE-1 (0.300 to 0.200)." and "judge's loss" in noise and "4 of 40" in truth


@pytest.mark.parametrize(
    ("comparison", "verdict"),
    [
        (invented(true=0.9), "Training improved the summaries, and"),
        (invented(repeats=0.3), "Use the starting model"),
        (invented(words=25), "no clear difference"),
        (invented(count=1, true=1), "no clear difference"),
        (invented(true=1, summaries=["The."] * 40), "collapsed: it writes the same"),
        (invented(true=1, words=3), "collapsed: its summaries have shrunk"),
        (invented(repeats=0.95), "collapsed: most of its summaries repeat"),
        (invented(judge=0.0), "collapsed: its summaries no longer tell"),
    ],
    ids=range(8),
)
def test_the_verdict(comparison, verdict):
    assert verdict in conclusion(comparison)[0]


def test_the_table_says_which_way_each_clear_change_went(trained, monkeypatch):
    monkeypatch.setattr("selfsum.report.page.read_comparison", lambda _: invented(true=0.9, repeats=0.3, words=30))
    assert re.findall(r"</b> (\w*)", Report(trained).table()) == ["better", "worse", ""]


def test_few_documents_bring_a_warning_and_one_brings_no_interval(tiny, random_checker):
    assert "Warning: 10 test documents are too few" in conclusion(invented(10, true=0.9))[1]
    report = Report(selfsum.train("sample", **tiny | {"test_documents": 1, "truth_judge": random_checker}))
    page = (report.run.folder / "report.html").read_text(encoding="utf-8")
    assert "[" not in report.table() and "too few" in page and "Share judged true" in report.table()
    assert page.index("<b>") < page.index("<table") and "Higher is better" in page


def test_without_test_documents_no_table_is_explained(tiny):
    page = (selfsum.train("sample", **tiny | {"test_documents": 0}).folder / "report.html").read_text(encoding="utf-8")
    assert "There is no comparison" in page and "Lead" not in page and "Bold" not in page


def test_the_page_fits_a_phone(trained, open_page):
    page = open_page((trained.folder / "report.html").as_uri())
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
