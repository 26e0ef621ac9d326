"""The support signal, and correlation with human judgements."""

import json
import math

import pytest
import torch
import transformers

from selfsum import SelfsumError
from selfsum.checking.evidence import premise
from selfsum.cli.main import main
from selfsum.data.output import write_rows
from selfsum.experiments.judged import judged_rows
from selfsum.metrics.correlation import correlation, pooled_auc
from selfsum.reward.entailment import Entailment
from selfsum.reward.support import Support, smoothed

DOCUMENT = "The council closed the old bridge on Monday."


def test_each_word_gets_its_sentences_entailment_as_a_quarter_of_its_evidence(t5, classifier):
    name, document = classifier("neutral", "ENTAILMENT"), f"It rained. {DOCUMENT} Buses go round."
    summary, pairs = (
        " Council closed it.\nBuses go.",
        [(DOCUMENT, "Council closed it."), ("Buses go round.", "Buses go.")],
    )
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    first, second = (model(**tokenizer(*pair, return_tensors="pt")).logits.softmax(-1)[0, 1].item() for pair in pairs)
    expected = [first] * 3 + [second] * 2
    [(supports, _)] = Entailment(name).by_word(document, [summary])
    assert supports == pytest.approx(expected, abs=1e-5) and abs(first - second) > 1e-3
    four, three = (
        [
            word.value
            for word in Support(support_model=t5, entailment_model=own).explain_all([document], [summary])[0].words
        ]
        for own in (name, None)
    )
    assert four == pytest.approx(
        [0.75 * a + 0.25 * b for a, b in zip(three, smoothed(expected), strict=True)], abs=1e-5
    )


def test_one_wrong_date_gets_no_support_and_lowers_the_summarys(t5, classifier):
    support = Support(support_model=t5, entailment_model=classifier("neutral", "entailment"))
    true, false = support.explain_all(
        [DOCUMENT] * 2, [f"They closed the bridge on {day}." for day in ("Monday", "Friday")]
    )
    assert false.words[-1].value == 0 < true.words[-1].value and false.support < 0.8 * true.support


def test_wrapping_the_document_changes_no_support(t5, classifier):
    support = Support(support_model=t5, entailment_model=classifier("neutral", "entailment"))
    plain, wrapped = support.explain_all([DOCUMENT, DOCUMENT.replace(" old ", " old\n")], ["The council shut it."] * 2)
    assert wrapped.support == pytest.approx(plain.support, abs=1e-6)


def test_a_premise_keeps_to_its_words_and_comes_from_anywhere_in_the_document():
    document = "Rain fell. " * 5000 + "Ann swam. Bob ran. Cat slept. Dan sang."
    assert [premise(document, claim, 6) for claim in ("Dan sang, Bob ran, Ann swam and Cat", "zebras")] == [
        "Ann swam. Bob ran. Dan sang.",
        "Rain fell.",
    ]


def test_a_classifier_of_something_else_is_refused(classifier):
    with pytest.raises(SelfsumError, match="labels are neutral, positive"):
        Entailment(classifier("neutral", "positive"))


def test_support_by_hand(t5):
    support = Support(support_model=t5, entailment_model=None)
    summarizer, summary = support.summarizer, "council closed Paris"
    source, labels = summarizer.inputs([DOCUMENT])[0], torch.tensor([summarizer.tokens(DOCUMENT, summary).body])
    (found,) = support.explain_all([DOCUMENT], [summary])
    assert found.likelihood == pytest.approx(-summarizer.model(source, labels=labels).loss.item(), abs=1e-4)
    a, b, c = ((overlap + math.exp(log_prob)) / 3 for overlap, log_prob in zip([2, 2, 0], found.log_probs, strict=True))
    expected = [(a + 0.7 * b + 0.49 * c) / 2.19, (0.7 * a + b + 0.7 * c) / 2.4, (0.49 * a + 0.7 * b + c) / 2.19]
    assert [word.value for word in found.words] == pytest.approx(expected)


@pytest.mark.parametrize("family", ["bart", "gpt2"])
def test_odd_rows_leave_their_batch_mates_alone(family, request, classifier):
    support = Support(
        support_model=request.getfixturevalue(family), entailment_model=classifier("neutral", "entailment")
    )
    summaries = ["", " \n", "bridge shut", "a " * 900]
    *together, blind = support.explain_all([DOCUMENT] * 4 + [""], [*summaries, "bridge shut"])
    assert [len(own.words) for own in together] == [0, 0, 2, 900] and together[0].support == 0
    assert together[2].support == pytest.approx(support.explain_all([DOCUMENT], summaries[2:3])[0].support, abs=1e-5)
    assert blind.support < 0.01 < together[2].support


def test_the_command_gives_support_on_each_word_and_row(t5, tmp_path, capsys):
    write_rows(
        [{"document": DOCUMENT, "summary": text} for text in ("The council closed", "Paris won", "")],
        tmp_path / "in.csv",
    )
    assert (
        main(
            [
                "score",
                str(tmp_path / "in.csv"),
                "--predictor",
                t5,
                "--support",
                "--set",
                f"support_model={t5}",
                "--set",
                "entailment_model=none",
            ]
        )
        == 0
    )
    true, false, empty = map(json.loads, capsys.readouterr().out.splitlines())
    assert true["support"] > 0.6 > 0.1 > false["support"] and empty["support"] == 0
    assert true["support"] == pytest.approx(sum(word["support"] for word in true["words"]) / 3)


def test_the_three_levels_disagree_and_a_tied_document_is_counted():
    rows = [{"doc_id": doc_id, "system": system} for doc_id in "abc" for system in "xyz"]
    metric, human = [1, 2, 3, 11, 12, 13, 21, 30, 20], [3, 2, 1, 6, 5, 4, 9, 9, 9]
    pooled, each, system = (correlation(rows, metric, human, level) for level in ("pooled", "per-document", "system"))
    # Pooled ranks (1 2 3 4 5 6 8 9 7) against (3 2 1 6 5 4 8 8 8); system means rank (1 3 2) against (3 2 1).
    assert pooled.value == pytest.approx(50 / math.sqrt(60 * 58)) and pooled.low <= pooled.value <= pooled.high
    assert (each.value, each.documents) == (pytest.approx(-1), 2) and system.value == pytest.approx(-0.5)


def test_auc_counts_ties_as_half():
    assert pooled_auc("aabb", [1, 0, 1, 1], [True, False, True, False]).value == 0.75


def test_tuning_and_reporting_share_no_document(tmp_path):
    write_rows([{"doc_id": f"d{i}"} for i in (9, 1, 5, 0, 2, 3, 4, 6, 7, 8, 1)], tmp_path / "judged.jsonl")
    parts = [judged_rows(tmp_path / "judged.jsonl", *how) for how in (["tune"], ["report"], ["report", 2])]
    assert ["".join(row["doc_id"][1] for row in rows) for rows in parts] == ["0112", "3456789", "89"]
