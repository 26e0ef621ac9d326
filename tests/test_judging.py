"""The judges: what they are asked, how often, and what passes unasked."""

import pytest

from selfsum.models.predictor import Predictor, PredictorSettings
from selfsum.report.judging import Judges, JudgeSettings, whole
from selfsum.report.truth_judge import passed
from selfsum.reward.predictor import summary_scores

CHAT = "Customer: Hello. My parcel never came.\nAgent: @12 Hi Jo, we will send another today. It is not lost."


@pytest.mark.parametrize(
    ("summary", "verdicts", "premises"),
    [
        ('The customer said: "My parcel never came." The agent later said: "We will send another today."', [1, 1], []),
        ('The agent said: "My parcel never came. It is not lost."', [0, 1], ["@12 Hi Jo, we will send another today."]),
        ('The agent said: "It is lost."', [0], ["It is not lost."]),
        ("The parcel of the customer never came.", [0], [CHAT.replace("\n", " ")]),
        ("", [0], []),
    ],
)
def test_a_conversation_is_judged_with_its_speakers(summary, verdicts, premises):
    asked = []

    def refuse(pairs):
        asked.extend(premise for premise, _ in pairs)
        return [0.0] * len(pairs)

    assert passed(refuse, CHAT, summary) == verdicts and asked == premises


def test_only_a_whole_copied_sentence_passes_unasked():
    document = "Nobody says that the ferry sank. It sails at noon."
    assert passed(lambda pairs: [0.0] * len(pairs), document, "The ferry sank. It sails at noon.") == [False, True]


def test_a_phrase_may_come_twice_in_a_whole_summary():
    assert whole(
        "", "The Bank of England cut its rate on Monday. Few in the City had thought the Bank of England would."
    )
    assert not whole("", "The man was held in Leeds. The man was held in York.") and not whole("", "The man was...")


@pytest.mark.parametrize("reading", ["cut", "windows"])
def test_the_judge_gives_the_loss_saved_and_is_asked_once(gpt2, rows, monkeypatch, reading):
    documents, summaries = [row["document"] for row in rows[:2]], ["A ferry is late.", ""]
    limits = dict(max_document_tokens=32, precision="float32")
    expected = summary_scores(
        Predictor(gpt2, PredictorSettings(long_documents=reading, **limits)), documents, summaries
    )
    judges = Judges(JudgeSettings(judge=gpt2, judge_long_documents=reading, **limits))
    first = judges(documents, summaries)
    assert first["judge"] == pytest.approx(expected, abs=1e-5) and first["whole"] == [1, 0] and "true" not in first
    monkeypatch.setattr(Predictor, "losses", None)
    assert judges(documents, summaries) == first
