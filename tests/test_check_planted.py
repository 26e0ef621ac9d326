"""The default checker, which these tests download, on errors planted in true sentences. All texts are invented."""

import re
import textwrap

import pytest

from selfsum.checking.calibration import Calibration
from selfsum.checking.checker import Checker

DOCUMENT = (
    "The harbour authority at Orm closed its northern pier on Monday after a cargo ship struck it. "
    "Harbour master Ann Lee said that 14 workers were moved to safety. Nobody was hurt. "
    "The authority has sued the shipping firm Kell Freight for £2m. "
    "Engineer Tom Holt inspected the damage. He expects the pier to reopen in June."
)
PLANTED = {  # a true sentence, the same with an error, and what should be doubted
    "name": ("Ann Lee is the harbour master.", "Eva Marsh is the harbour master.", ["Eva Marsh"]),
    "name from the document": (
        "Engineer Tom Holt inspected the damage to the pier.",
        "Engineer Ann Lee inspected the damage to the pier.",
        ["Ann Lee"],
    ),
    "number": ("Fourteen workers were taken to safety.", "Forty workers were taken to safety.", ["Forty"]),
    "date": ("The northern pier was closed on Monday.", "The northern pier was closed on Friday.", ["Friday"]),
    "negation": ("The pier is expected to reopen in June.", "The pier is not expected to reopen in June.", []),
    "swapped roles": ("The authority has sued Kell Freight.", "Kell Freight has sued the authority.", ["sued"]),
    "invented cause": (
        "A cargo ship hit the northern pier.",
        "A cargo ship hit the northern pier because its captain was asleep.",
        [],
    ),
}


@pytest.fixture(scope="module")
def checker():
    return Checker()


@pytest.mark.parametrize("kind", PLANTED)
def test_one_planted_error_fails_its_sentence_and_its_summary(checker, kind):
    true, false, doubted = PLANTED[kind]
    good, bad = checker.check_all([DOCUMENT] * 2, [f"{text} Nobody was hurt." for text in (true, false)])
    assert good.supported and good.sentences[0].doubted == []
    assert [own.supported for own in bad.sentences] == [False, True] and bad.support < 0.5 < good.support
    assert [word.text for word in bad.sentences[0].doubted] == doubted


@pytest.mark.parametrize(
    ("document", "true", "false"),
    [
        (
            "Customer: My train was cancelled. I paid £68 for a taxi.\nAgent: I am sorry. Send us the receipt.",
            "The customer paid £68.",
            "The agent paid £68.",
        ),
        (
            "Ann Lee opened the school at the age of 40. Now 79, she has retired.",
            "Ann Lee is 79.",
            "Ann Lee retired at the age of 40.",
        ),
        ("The shop shuts at 18:00, after 11 hours.", "The shop shuts at 6pm.", "The shop shuts after 11 days."),
        (
            "A post made a claim. The pier is unsafe. Engineers have shown that this is false.",
            "A post made a claim.",
            "The pier is unsafe.",
        ),
        (
            "Lucía Martínez has been elected mayor.",
            "Martínez is the new mayor.",
            "Luca Martnez has been elected mayor.",
        ),
    ],
)
def test_errors_that_share_all_their_words_with_the_truth_are_flagged(checker, document, true, false):
    assert [check.supported for check in checker.check_all([document] * 2, [true, false])] == [True, False]


def test_the_default_weights_are_known_by_their_fingerprint(checker):
    assert checker.threshold == Calibration.of(checker.fingerprint, ["premise", "context"]).threshold != 0.5


def test_a_pronoun_for_the_wrong_person_is_caught(checker):
    openings = ["Tom Holt is an engineer.", "Ann Lee is the harbour master."]
    right, wrong = checker.check_all([DOCUMENT] * 2, [f"{own} He inspected the damage." for own in openings])
    assert right.supported and [own.supported for own in wrong.sentences] == [True, False]


FORMS = {
    "hard-wrapped": lambda text: textwrap.fill(text, 40),
    "a list": lambda text: "- " + text.replace(". ", "\n- "),
    "no spaces after stops": lambda text: text.replace(". ", "."),
    "tokenised": lambda text: re.sub(r"([.,])", r" \1", text),
    "lower-case": str.lower,
}


@pytest.mark.parametrize("form", FORMS)
def test_the_form_of_the_text_changes_no_verdict(checker, form):
    summary = " ".join([*PLANTED["date"][:2], PLANTED["name"][0], PLANTED["number"][1]])
    for found in checker.check_all([FORMS[form](DOCUMENT), DOCUMENT], [FORMS[form](summary)] * 2):
        assert [own.supported for own in found.sentences] == [True, False, True, False]


def test_evidence_is_found_at_the_end_of_a_long_document(checker):
    document = "Gulls circled over the fish market all morning. " * 5000 + DOCUMENT
    (found,) = checker.check_all([document], ["The pier should reopen in June."])
    assert found.supported and found.sentences[0].evidence[-1].end == len(document)
