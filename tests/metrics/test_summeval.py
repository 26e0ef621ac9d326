"""Chapter 7's cache, length search and tables."""

import csv

import pytest

from selfsum.experiments import summeval
from selfsum.experiments.summeval import System, match_length, score_systems, summaries_of
from selfsum.metrics.base import DEFAULTS
from selfsum.metrics.evaluation import evaluate
from selfsum.metrics.tables import Table

REFERENCES = ["the old bridge closes in May", "fog delays the morning ferry again today", "a choir wins the big prize"]
OTHERS = ["the old bridge closes", "fog delays the morning boat", "a choir wins"]


def test_summaries_are_generated_again_only_when_something_changed(tmp_path, monkeypatch):
    loads = []

    class Echo:
        def __init__(self, name, **settings):
            loads.append(name)

        def cuts(self, document):
            return False

        def __call__(self, documents):
            return [document.upper() for document in documents]

    monkeypatch.setattr(summeval, "load_summarizer", Echo)
    (model := tmp_path / "model").mkdir()
    (model / "weights").write_text("old")
    system, rows = System(str(model)), [{"id": 1, "document": "fog"}, {"id": 2, "document": ""}]

    def loads_after(system, rows):
        assert summaries_of(system, rows, tmp_path / "cache") == [row["document"].upper() for row in rows]
        return len(loads)

    assert [loads_after(system, rows), loads_after(system, rows)] == [1, 1]
    assert loads_after(system.using(num_beams=2), rows) == 2
    assert loads_after(system, rows[:1]) == 3
    (model / "weights").write_text("trained further")
    assert loads_after(system, rows) == 4


def test_an_unreachable_length_gives_the_nearest():
    assert match_length(lambda penalty: 30 + max(penalty, -2), target=10) == (-2, 28)


def test_pooled_metrics_are_compared_by_their_corpus_values():
    results = {
        name: evaluate(texts, REFERENCES, metrics="bleu") for name, texts in {"a": OTHERS, "b": REFERENCES}.items()
    }
    first, second = Table({name: result.scores for name, result in results.items()}, ["bleu", "blanc"]).records
    assert (first["change_low"], first["change_high"]) == (0, 0)
    assert second["change"] == pytest.approx(100 - results["a"]["bleu"])
    assert (second["change_low"], second["change_high"]) == pytest.approx((100 - first["high"], 100 - first["low"]))


def test_system_names_stay_text(tmp_path):
    scores = evaluate(OTHERS[:1], REFERENCES[:1], metrics="chrf").scores
    table = Table({"=1+1": scores, r"<b>50% \input_a": scores}, ["chrf"])
    table.save(tmp_path / "new" / "table")
    assert next(csv.DictReader((tmp_path / "new/table.csv").read_text("utf-8-sig").splitlines()))["system"] == "'=1+1"
    assert r"\textless{}b\textgreater{}50\% \textbackslash input\_a" in (tmp_path / "new/table.tex").read_text()
    assert "<b>" not in table._repr_html_()


def test_a_corpus_without_references_gets_the_document_metrics():
    rows = [{"id": 1, "document": "Fog fell.", "references": []}]
    assert list(score_systems({"a": ["Fog"]}, rows, ["rouge", "stats"], 1, DEFAULTS)["a"]) == ["stats"]
