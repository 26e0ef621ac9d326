"""The default summary, and what `summarize` mends in any model's. The texts were written for these tests."""

import json

import pytest
from conftest import ROOT
from fastapi.testclient import TestClient
from hypothesis import given, settings
from hypothesis import strategies as st

import selfsum
from selfsum import SelfsumError
from selfsum.apps.explorer_cache import analyse
from selfsum.apps.server import load_app
from selfsum.checking.checker import Checker
from selfsum.checking.verdicts import Check
from selfsum.cli.main import main
from selfsum.data.files import read_rows
from selfsum.data.output import write_rows
from selfsum.models.summarizer import Summarizer
from selfsum.reward.predictor import PredictorReward
from selfsum.text.sentences import sentences
from selfsum.text.turns import turns
from selfsum.writing.composing import Composer
from selfsum.writing.conversation import conversation_lines
from selfsum.writing.editing import edit, usual_words
from selfsum.writing.lines import Line
from selfsum.writing.names import introduced, people, respelt
from selfsum.writing.prose import prose_lines
from selfsum.writing.shortening import shortened

LEAD = "A ferry, which was built in a yard up in the far north, hit a sandbank off Orm at dawn."
NEWS = (
    f"ORM (Gazette) - {LEAD} The ferry at its berth last summer . "
    "But four harbour tugs freed all 52 ferry passengers by noon. "
    '"We were frightened. The deck tilted badly under all of us," one passenger said. Tea was served in a village hall.'
)
CHAT = """Customer: @OrmFerries hi, my season ticket won't scan at the Orm gate 😩 https://t.example/a1 #fail
Agent: @4471 Hi Mo! We're so sorry to hear that, Mo. Which phone are you using? ^JT
Customer: @OrmFerries a new one
Agent: @4471 2/2 the ticket again from your account. ^JT
Agent: @4471 1/2 Please reinstall the app and download
Customer: @OrmFerries that worked, thanks
Agent: @4471 Glad to hear it! Let us know if you need anything else. ^JT"""


class Judge:
    "Passes every claim or none, and keeps what it was asked."

    threshold = 0.5

    def __init__(self, support):
        self.support, self.asked = support, []

    def check_all(self, documents, summaries):
        self.asked += zip(documents, summaries, strict=True)
        return [Check(self.support, [], *pair) for pair in zip(documents, summaries, strict=True)]


def test_a_sentence_that_the_document_goes_on_to_reject_is_left_out():
    rumour = "The Orm ferry sank off the harbour with 52 passengers aboard."
    document = f"{rumour} That is false. The Orm ferry docked safely with 52 passengers aboard. Tea was served later."
    assert edit(document, 11, trusting := Judge(1.0)) == rumour and trusting.asked == [(document, rumour)]
    assert "sank" not in edit(document, 11, Judge(0.1))


def offered(text):
    return list(prose_lines(spans := sentences(text), people(spans)))


def test_news_loses_its_furniture_and_only_a_change_is_checked():
    summary = edit(NEWS, 18, judge := Judge(0.9))
    assert summary == "A ferry hit a sandbank off Orm at dawn. Four harbour tugs freed all 52 ferry passengers by noon."
    assert judge.asked == [(LEAD, "A ferry hit a sandbank off Orm at dawn.")]
    assert [(one["support"], one["quoted"]) for one in summary.sentences] == [(0.9, False), (1.0, True)]
    for sentence, source in zip(summary.sentences, [LEAD, "But four"], strict=True):
        (evidence,) = sentence["evidence"]
        assert summary[sentence["start"] : sentence["end"]] == sentence["text"]
        assert source in NEWS[evidence["start"] : evidence["end"]] == evidence["text"]


@pytest.mark.parametrize("checker", [Judge(0.1), None])
def test_a_change_that_has_not_passed_gives_way_to_the_documents_sentence(checker):
    assert edit(NEWS, 18, checker) == LEAD


@pytest.mark.parametrize(
    "sentence",
    [
        "The captain was asleep at the wheel of the ferry, which he denies.",
        "The captain was asleep at the wheel of the ferry, according to a passenger.",
        "The captain was drunk at the wheel of the ferry - or so his rivals claim.",
        "The new winter service will run every day, while stocks last only.",
        "The captain (allegedly) took the harbour money home with him.",
        'The captain said: "We hit the bank off Orm, which was hidden by fog."',
        "The captain was convicted on two counts of neglect: sleeping on watch; leaving the bridge.",
        "The island ferry had everything aboard: a bar, a large, gleaming saloon.",
        "The council has promised island classes of 21 - 24.",
        "Speaking on the quay at Orm, Mara Osei, who owns it, said it was late.",
    ],
)
def test_no_deletion_takes_a_hedge_a_quotation_or_a_part_that_is_needed(sentence):
    assert shortened(sentence) == [sentence]


@pytest.mark.parametrize(
    "second",
    [
        "They were rescued by island tugs at noon.",
        "This angered many island fishermen on Monday.",
        "Harbour officials turned him away at noon.",
        "Second, island ferries need better radar.",
    ],
)
def test_a_sentence_that_leans_comes_only_after_the_one_before(second):
    first, later = offered(f"A ferry hit a sandbank off Orm. {second}")
    assert later.worth(first, frozenset()) > 0 == later.worth(None, frozenset())


def test_a_name_replaces_a_pronoun_only_where_one_person_can_be_meant():
    said = "He promised lower winter fares for islanders."
    assert offered(f"Mr Osei bought the island ferry. {said}")[-1].text == said.replace("He", "Mr Osei")
    assert offered(f"Mr Osei met Jon Varga in Orm. {said} Mr Varga said little.")[1].leans
    assert not any(line.original for line in offered(f"Mr Osei met Jon Varga in Orm. {said} Mr Varga said little."))


@pytest.mark.parametrize(
    ("document", "text", "expected"),
    [
        ("Mara Osei owns it. Osei said so.", "Fares worry Ms Osei.", "Fares worry Mara Osei."),
        ("Mara Osei owns it. Osei said so.", 'Fans sang "Osei" at Osei Park.', None),
        ("Mara Osei and Kofi Osei own it. Mr Osei said so.", "Mr Osei said so.", None),
        ("Mara Osei owns it. Osei said so.", "Fans cheered Mr and Mrs Osei.", None),
        ("Mr Osei said so. Mara Osei left.", "Mr Osei said so.", None),
        ("Northern Ireland voted. Ireland did not.", "Ireland did not.", None),
    ],
)
def test_a_surname_gets_its_forename_only_where_that_is_sure(document, text, expected):
    assert introduced(Line(text, (), range(1), {}, 1), "", people(sentences(document))).text == (expected or text)


def test_a_conversation_says_who_asked_for_what_and_how_it_ended():
    assert edit(CHAT, 35, Judge(0.9)) == (
        'The customer said: "My season ticket won\'t scan at the Orm gate." The agent asked the customer to reinstall '
        'the app and download the ticket again from their account. The customer said: "That worked."'
    )
    assert 'The agent said: "Please reinstall the app and download the ticket' in edit(CHAT, 35, Judge(0.1))


def test_speakers_keep_their_names_and_a_message_that_was_sent_is_not_asked_for():
    chat = turns("Ana: Can you book the Orm ferry for my parents?\nBo: I have sent a DM with the booking for you.")
    assert [line.text for line in conversation_lines(chat)] == [
        'Ana asked: "Can you book the Orm ferry for my parents?"',
        "Ana asked Bo to book the Orm ferry for their parents.",
        'Bo said: "I have sent a DM with the booking for you."',
    ]


def test_all_of_a_long_document_counts_and_the_work_is_linear(monkeypatch):
    calls, worth = [], Line.worth
    monkeypatch.setattr(Line, "worth", lambda *arguments: calls.append(1) or worth(*arguments))
    filler = [f"Hand{i} was mending net{i} beside shed{i} there." for i in range(1000)]
    end = "The Orm Ferry Company was finally sold to Varga Lines for 4 million pounds by Judge Osei."
    names = "Was the Orm Ferry Company sold to Varga Lines for 4 million pounds by Judge Osei? " * 6
    assert f"[...] {end}" in edit(" ".join([*filler[:250], names, end]), 100, None)
    once = len(calls)
    edit(" ".join([*filler, names, end]), 100, None)
    assert len(calls) - once < 5 * once


def test_the_length_suits_the_document_and_a_short_one_is_returned_as_it_is():
    assert [usual_words(length) for length in (50, 400, 5000, 10**6)] == [35, 50, 177, 300]
    assert [edit(text, None, None) for text in ("Meeting moved,\nsame room", " ")] == ["Meeting moved,\nsame room", ""]
    assert edit(NEWS, 2, None).endswith(".")  # never a part of a sentence


@pytest.mark.parametrize(
    "document",
    [
        "ferry late again\nno tugs on site\ncall the harbour master\n" * 9,
        "渡轮搁浅了。没有人受伤。拖船来了。" * 9,
        "x" * 9000 + " y z" * 9,
    ],
)
def test_a_text_with_no_english_sentence_is_quoted(document):
    summary = edit(document, 10, None)
    assert summary.sentences and all(sentence["quoted"] for sentence in summary.sentences)


PIECES = [
    *NEWS.split()[::2],
    *CHAT.split()[::3],
    "\nAgent: ",
    "\nCustomer: ",
    ".",
    "(",
    ")",
    "—",
    "He",
    "'",
    "Mr",
    "1/2",
]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(st.sampled_from(PIECES), min_size=8, max_size=60))
def test_any_text_gets_a_summary_whose_evidence_is_in_the_document(pieces):
    summary = edit(document := "Customer: my " + " ".join(pieces), 6, Judge(0.9))
    assert summary.strip()
    for sentence in summary.sentences:
        assert sentence["evidence"] and summary[sentence["start"] : sentence["end"]] == sentence["text"]
        assert all(document[one["start"] : one["end"]] == one["text"] for one in sentence["evidence"])


def test_the_command_the_call_and_the_server_agree_and_load_no_summarizer(
    random_checker, tmp_path, capsys, monkeypatch
):
    monkeypatch.setattr(Checker, "check_all", lambda _, *pair: Judge(1.0).check_all(*pair))
    monkeypatch.delattr(Summarizer, "__init__")
    summary = selfsum.summarize(NEWS, words=18, checker=random_checker, long_documents="whole", verify=True)
    write_rows([{"document": NEWS}], path := tmp_path / "in.jsonl")
    assert main(["summarize", str(path), "--words", "18", "--checker", random_checker]) == 0
    expected = {"summary": summary, "sentences": summary.sentences}
    assert summary.startswith("A ferry hit") and expected.items() <= json.loads(capsys.readouterr().out).items()
    client = TestClient(load_app(None, words=18, checker=random_checker))
    assert expected.items() <= client.post("/summarize", json={"document": NEWS}).json().items()
    assert selfsum.summarize(NEWS, words=18, checker="none") == LEAD


def test_no_verify_and_a_models_settings_let_the_default_model_write(bart, t5, random_checker, monkeypatch, capsys):
    monkeypatch.setattr("selfsum.inference.jobs.DEFAULT_MODEL", bart)
    assert selfsum.summarize(NEWS, verify=False, max_new_tokens=5) == selfsum.summarize(NEWS, bart, max_new_tokens=5)
    assert "1 of 1 summaries stop in mid-sentence" in capsys.readouterr().err
    summary = selfsum.summarize(NEWS, max_new_tokens=12, predictor=t5, checker=random_checker, threshold=1.0)
    assert summary.sentences and summary.endswith(".") and "max_new_tokens is a setting of" in capsys.readouterr().err
    with pytest.raises(SelfsumError, match="words"):
        selfsum.summarize(NEWS, wrods=5)


@pytest.mark.parametrize("draft", ["", "Call our helpline today about the parcel that came late."])
def test_no_model_makes_a_short_document_longer_or_empty(draft, bart, monkeypatch):
    monkeypatch.setattr(Summarizer, "write", lambda *_: [(draft, False)])
    assert selfsum.summarize("Thanks, the parcel came.", bart) == "Thanks, the parcel came."


def test_names_are_spelt_as_in_the_document(bart, t5, monkeypatch):
    document, draft = "Lucía Martínez has been elected mayor of Orm after a close vote.", "Luca Martnez is mayor."
    monkeypatch.setattr(Summarizer, "write", lambda *_: [(draft, False)])
    monkeypatch.setattr(Composer, "_drafts", lambda _, texts, *__: [[draft]] * len(texts))
    for more in ({}, {"long_documents": "whole", "predictor": t5, "words": 4}):
        assert selfsum.summarize(document, bart, **more) == "Lucía Martínez is mayor."
    assert respelt("Luca met Lucia.", "Luca met Lucía.") == "Luca met Lucía."  # Luca is somebody else


def test_the_explorer_refuses_text_that_its_model_cannot_read(t5):
    reward = PredictorReward(t5)
    with pytest.raises(SelfsumError, match="unknown tokens"):
        analyse(reward, reward.using(estimator="exact").settings, "市议会周一关闭了那座旧桥。", "渡轮搁浅")


def test_the_readmes_example_is_the_default_summary():
    (row,) = (row for row in read_rows(ROOT / "selfsum/data/sample/validation.jsonl") if row["id"] == "sample-051")
    table = (ROOT / "README.md").read_text(encoding="utf-8").partition("|---|---|\n")[2].partition("\n\n")[0]
    shown = [line.split("|")[1].strip() for line in table.splitlines()]
    assert [sentence["text"] for sentence in edit(row["document"], None, Judge(0.9)).sentences] == shown
