"""Studies, their store and their analysis. The numbers here are test input, not anyone's ratings."""

import io
import math
import sqlite3
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from selfsum.errors import SelfsumError
from selfsum.human.analysis import agreement, holm, krippendorff_alpha, mean_scores, paired_tests, preferences
from selfsum.human.plots import plot_means, plot_preferences, plot_scatter
from selfsum.human.report import analyse, write_report
from selfsum.human.store import Store, milliseconds
from selfsum.human.study import Item, Question, Study


def make_study(documents=3, systems="zyx", **options):
    summaries = {system: f"Summary {n}." for n, system in enumerate(systems)}
    return Study([Item(f"{d:03}", f"Document {d}.", summaries) for d in range(documents)], **options)


def table(rows, pairwise=False):
    columns = ["rater", "doc_id", "system", *["opponent"] * pairwise, "value"]
    return pd.DataFrame(rows, columns=columns).assign(axis="a")


@pytest.mark.parametrize("pairwise", [False, True])
def test_every_order_is_about_equally_common(pairwise):
    pages = make_study(600, pairwise=pairwise).pages("one")
    counts = Counter(tuple(page.systems) for page in pages)
    assert len(counts) == 6
    assert all(0.7 < 6 * count / len(pages) < 1.3 for count in counts.values())


def test_the_order_is_fixed_by_seed_and_rater():
    def orders(rater, seed=0):
        return " ".join("".join(page.systems) for page in make_study(6, seed=seed).pages(rater))

    assert orders("one") == "yzx zyx yxz yxz yzx zyx"  # a change here would reshuffle the studies that are under way
    assert len({orders("one"), orders("two"), orders("one", seed=1)}) == 3


def test_a_pairwise_study_shows_each_pair_once():
    pages = make_study(1, "wxyz", pairwise=True).pages("one")
    assert sorted("".join(sorted(page.systems)) for page in pages) == ["wx", "wy", "wz", "xy", "xz", "yz"]


@pytest.mark.parametrize(
    ("items", "pairwise", "message"),
    [
        ([], False, "needs a document"),
        ([Item("1", "d", {"x": "s"})], True, "two systems"),
        ([Item("1", "d", {"": "s"})], False, "needs a name"),
        ([Item("1", "d", {"x": "s"}), Item("2", "d", {"y": "s"})], False, "summary from 'x': see '2'"),
    ],
)
def test_an_incomplete_study_is_refused(items, pairwise, message):
    with pytest.raises(SelfsumError, match=message):
        Study(items, pairwise)


def test_a_study_survives_any_text_and_file_name(tmp_path):
    study = Study([Item("007", "Dvořák\0 \ud83d'; --", {"z": "", "a": "😀"})], seed=3, origin={"documents": 1})
    store = Store.create(tmp_path / "new" / "50% of #1?.db", study)
    assert Store(store.path).study == study
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["50% of #1?.db"]


def test_simultaneous_raters_lose_nothing(tmp_path):
    path = Store.create(tmp_path / "study.db", make_study(2)).path

    def rate(value):
        store, rater = Store(path), f"rater {value}"
        for page in store.study.pages(rater):
            for question in store.study.questions(page):
                store.save(rater, question, value)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(rate, [1, 2, 3, 4]))
    ratings = Store(path).ratings()
    assert Counter(zip(ratings.rater, ratings.value, strict=True)) == {(f"rater {v}", v): 18 for v in (1, 2, 3, 4)}
    assert list(ratings.system.unique()) == ["z", "y", "x"]
    assert list(ratings.axis.unique()) == ["relevance", "consistency", "readability"]


@pytest.mark.parametrize(
    ("rater", "question", "value"),
    [
        ("one", ("000", "x", "", "relevance"), 6),
        ("one", ("000", "x", "", "fluency"), 1),
        ("one", ("000", "x", "y", "relevance"), 1),
        ("one", ("000", "w", "", "relevance"), 1),
        ("one", ("0", "x", "", "relevance"), 1),
        (" ", ("000", "x", "", "relevance"), 1),
    ],
)
def test_an_answer_that_was_not_asked_for_is_refused(tmp_path, rater, question, value):
    store = Store.create(tmp_path / "study.db", make_study())
    with pytest.raises(SelfsumError):
        store.save(rater, Question(*question), value)
    assert store.ratings().empty


def test_a_click_that_comes_twice_or_late_is_passed_over(tmp_path):
    store, question = Store.create(tmp_path / "study.db", make_study()), Question("000", "x", "", "relevance")
    for visit, click, value in [("a", 1, 5), ("a", 3, 2), ("a", 2, 4), ("b", 2, 3), ("b", 4, 1), ("a", 3, 2)]:
        store.save("one", question, value, visit=visit, click=click)
    assert store.answers("one") == {question: 1}
    assert store.history()[["visit", "value"]].values.tolist() == [["a", 5], ["a", 2], ["b", 1]]


def test_a_click_that_is_dated_in_the_future_blocks_no_answer(tmp_path):
    store, question = Store.create(tmp_path / "study.db", make_study()), Question("000", "x", "", "relevance")
    ahead = ("a", milliseconds() + 3_600_000, 5)
    for visit, click, value in [ahead, ("b", milliseconds(), 2), ahead]:
        store.save("one", question, value, visit=visit, click=click)
    assert list(store.history().value) == [5, 2]


def test_only_whole_summaries_count_in_a_study_of_sentences(tmp_path):
    asked = {f"sentence {n}": {"text": "Text.", "support": 0.9, "passed": True} for n in (1, 2, 3)}
    store = Store.create(
        tmp_path / "study.db", make_study(2, "x", sentences={"000": {"x": asked}, "001": {"x": asked}})
    )
    store.save("one", Question("000", "x", "", "sentence 1"), 1)
    write_report(store.ratings().drop(columns="sentences"), tmp_path / "old")
    (tmp_path / "old/.selfsum-report.json").unlink()  # as an earlier release left it
    tables, figures = write_report(store.ratings(), tmp_path / "old")
    assert set(tables) == {"checker", "agreement"} and not figures
    for axis, value in zip(asked, (1, 0, 0), strict=True):
        store.save("one", Question("001", "x", "", axis), value)
    assert analyse(store.ratings())[0]["means"][["documents", "mean"]].values.tolist() == [[1, 1 / 3]]


def test_the_checker_is_compared_with_the_majority_of_raters():
    supports = [0.9, 0.8, 0.3, 0.6, 0.1, 0.7]
    votes = [(1, 1), (1, 1, 0), (1,), (0, 0), (0, 1, 0), (1, 0)]
    ratings = pd.DataFrame(
        {"rater": rater, "doc_id": n // 3, "system": "xy"[n // 3], "sentence": n % 3, "value": value}
        | {"axis": "supported", "support": supports[n], "passed": supports[n] > 0.5}
        for n, own in enumerate(votes)
        for rater, value in enumerate(own)
    )
    tables, _ = analyse(ratings)
    whole, x, y = tables["checker"].itertuples()
    assert (whole.sentences, whole.tied, whole.unsupported, whole.missed, whole.false_alarms) == (5, 1, 2, 1, 1)
    assert (whole.agreement, whole.pass_all, whole.balanced, whole.auc) == pytest.approx((7 / 12, 0.5, 7 / 12, 5 / 6))
    assert (x.system, x.agreement, y.system, y.agreement) == ("x", 2 / 3, "y", 0.5) and math.isnan(x.auc)
    assert tables["agreement"].alpha.item() == pytest.approx(krippendorff_alpha(votes))
    assert analyse(ratings[ratings.support == 0.7])[0]["checker"].sentences.tolist() == [0, 0]


def test_other_files_are_refused_and_left_alone(tmp_path):
    (tmp_path / "text").write_text("Not a database. " * 20)
    Store.create(tmp_path / "newer", make_study())
    for name, statement in [("newer", "PRAGMA user_version = 3"), ("foreign", "CREATE TABLE study (x)")]:
        with closing(sqlite3.connect(tmp_path / name)) as database:
            database.execute(statement)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    problems = {"text": "not a database", "newer": "format 3", "foreign": "not a selfsum study", "no": "not exist"}
    for name, message in problems.items():
        with pytest.raises(SelfsumError, match=message):
            Store(tmp_path / name)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(st.lists(st.lists(st.integers(1, 5), max_size=4), min_size=2, max_size=8))
def test_ordinal_alpha_equals_its_definition(units):
    shared = [unit for unit in units if len(unit) > 1]
    pooled = [value for unit in shared for value in unit]
    assume(len(set(pooled)) > 1)
    counts = Counter(pooled)

    def distance(a, b):
        return (sum(counts[g] for g in range(min(a, b), max(a, b) + 1)) - (counts[a] + counts[b]) / 2) ** 2

    def disagreement(values):
        return sum(distance(a, b) for a in values for b in values) / (len(values) - 1)

    assert krippendorff_alpha(units) == pytest.approx(1 - sum(map(disagreement, shared)) / disagreement(pooled))


@pytest.mark.parametrize("units", [[], [[1], [2]], [[3, 3], [3, 3], [1]]])
def test_alpha_is_undefined_without_overlap_or_variation(units):
    assert math.isnan(krippendorff_alpha(units))


def test_raters_who_agree_from_opposite_sides_agree():
    rows = [("one", 1, "x", "y", 1), ("two", 1, "y", "x", -1), ("one", 2, "y", "x", 1), ("two", 2, "x", "y", -1)]
    assert agreement(table(rows, pairwise=True)).values.tolist() == [["a", 2, 2, 1.0]]


def test_more_raters_do_not_pass_for_more_documents():
    def rows(raters):
        return [(r, d, s, 1 + (d * n) % 5) for r in range(raters) for d in range(6) for n, s in [(1, "x"), (3, "y")]]

    for figures in (mean_scores, paired_tests):
        pd.testing.assert_frame_equal(figures(table(rows(1))), figures(table(rows(3))))


def test_a_generous_rater_who_skipped_a_system_adds_nothing_to_its_rival():
    rows = [("strict", d, system, 2) for d in range(4) for system in "xy"] + [("kind", d, "y", 5) for d in range(4)]
    assert paired_tests(table(rows))[["difference", "p"]].values.tolist() == [[0, 1]]


def test_one_document_gives_no_interval():
    ratings = table([("one", 1, "x", 1), ("one", 1, "y", 5)])
    assert mean_scores(ratings).low.isna().all()
    (test,) = paired_tests(ratings).itertuples()
    assert (test.system, test.difference, test.p) == ("y", 4, 1) and math.isnan(test.low)


def test_the_sign_test_counts_documents_and_drops_ties():
    rows = [(r, d, "y", "x", -1 if d < 6 else 0) for r in ("one", "two") for d in range(8)]
    (test,) = preferences(table(rows, pairwise=True)).itertuples()
    assert (test.system, test.win, test.tie, test.loss, test.margin) == ("x", 0.75, 0.25, 0, 0.75)
    assert test.p == pytest.approx(2 / 2**6)


def test_holm_by_hand():
    np.testing.assert_allclose(holm(pd.Series([0.04, 0.01, 0.03, 0.6, 0.7])), [0.12, 0.05, 0.12, 1, 1])


def test_plots_draw_names_as_typed():
    names = ["$5 and ^_^ $6", "_y"]  # not a valid formula
    ratings = table([("one", d, name, 1 + d + n) for d in range(3) for n, name in enumerate(names)])
    duels = preferences(table([("one", 1, *names, 1)], pairwise=True))
    for figure in (plot_means(mean_scores(ratings)), plot_scatter(ratings), plot_preferences(duels)):
        figure.savefig(io.BytesIO(), dpi=20)
        assert figure.axes[0].get_yticklabels()[0].get_text().startswith(names[0])


def test_plots_show_long_names_whole():
    names = [f"runs/customer-support-tickets-of-the-second-quarter/WITH-{kind}-WARM-START/rl" for kind in ("A", "NO")]
    figure = plot_preferences(preferences(table([("one", 1, *names, 1)], pairwise=True)))
    figure.draw_without_rendering()
    (label,) = figure.axes[0].get_yticklabels()
    assert "".join(label.get_text().split()) == "against".join(names)
    assert all(figure.bbox.contains(*corner) for corner in label.get_window_extent().corners())
    assert figure.axes[0].bbox.width > 1.5 * figure.dpi
