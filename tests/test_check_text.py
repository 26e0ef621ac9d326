"""The parts of the checker that need no model: sentences, evidence and details."""

import textwrap

import pytest
from hypothesis import given
from hypothesis import strategies as st

from selfsum.checking.claims import Claim
from selfsum.checking.evidence import Index, premise
from selfsum.text.sentences import sentences
from selfsum.text.turns import turns


def texts(text):
    return [" ".join(sentence.text.split()) for sentence in sentences(text)]


@pytest.mark.parametrize(
    "parts",
    [
        ["Dr. Lee met Gov. Holt of the U.S. Navy at 5 p.m. on Jan. 3.", "It cost $3.5m.", "J. K. Orr left."],
        ["dr. lee met mr. holt in the u.s. on monday.", "the pier shut."],
        ["lee said `` it is bad . ''", "boats left at 5 p.m. on friday .", "he 's well ."],
        ['He said: "It is bad.', "We will go.", 'Now."', '"Why?" she asked.', "“Fine.”", "See bbc.co.uk today."],
        ["桥关闭了。", "船离开了。"],
        ["It leaked in May.", "Officials shut it.", "Ann fell ill.", "Doctors told me.", "Room No. 5 is OK.", "Go in."],
        ["She relied on Fed. R. Civ. P. 12(b)(6) to win.", "See Orr v. Lee, 123 F. Supp. 2d 456 (2d Cir. 2001)."],
        ["See Eq. 2 in Proc. Natl. Acad. Sci. 12, 33.", "He met Mr. Lee.", "Dr. Holt was in Paris.", "20 came."],
    ],
)
def test_sentences_end_where_a_reader_ends_them(parts):
    assert texts(" ".join(parts)) == parts


@pytest.mark.parametrize(
    "layout",
    ["{}.{}.", "{}.\n{}.", "{}\n\n{}", "{}\n{}", "- {}\n- {}", "1. {}.\r\n2. {}.", "1. {}. 2. {}.", "• {}.\n\n• {}."],
)
def test_layout_and_markers_are_no_part_of_a_sentence(layout):
    parts = ["The pier shut", "Boats left the port"]
    assert [text.rstrip(".") for text in texts(layout.format(*parts))] == parts


@pytest.mark.parametrize("width", range(30, 90, 3))
def test_wrapping_at_any_width_changes_nothing(rows, width):
    for row in rows[:20]:
        paragraphs = row["document"].splitlines()
        wrapped = [textwrap.fill(own, width, break_on_hyphens=False, break_long_words=False) for own in paragraphs]
        assert texts("\n\n".join(wrapped)) == texts("\n\n".join(paragraphs))


@pytest.mark.parametrize(
    ("text", "speakers"),
    [
        ("Customer: Where is my parcel\nAgent: It left today", ["Customer", "Agent"]),
        ("Call 7\r\n\r\nDr. Lee: It hurts.\r\n\r\nAnn: Yes.\r\nDr. Lee: Rest.\r\n", ["Dr. Lee", "Ann", "Dr. Lee"]),
        ("[10:02] ann b: see https://a.b\nBob (10:03): at 5:30?", ["ann b", "Bob"]),
        ("From: Ann\nTo: Bob\nSubject: my boat\n\nI sold it.", []),
        ("Name: Ann\nAge: 3\nName: Bob\nAge: 4", []),
        ('Ann said: "I left."\nThe pier shut.\nBob said: "So did I."', []),
        ("", []),
    ],
)
def test_only_a_conversation_has_turns(text, speakers):
    assert [turn.speaker for turn in turns(text)] == speakers
    assert all(text[turn.start : turn.end] == turn.text == turn.text.strip() for turn in turns(text))


def test_no_sentence_runs_into_the_next_turn():
    lines = ["ann: did you see the ferry,", "bob: not since may.", "ann: oh"]
    assert texts("\n".join(lines)) == lines


def test_a_wrapped_number_or_dash_starts_no_list():
    assert texts("The oldest of the crew was aged\n42. He came from Orm - or so\n- they say.") == [
        "The oldest of the crew was aged 42.",
        "He came from Orm - or so - they say.",
    ]


@given(st.text(st.sampled_from([*"aB1é桥 .!?\"'“”`\n\r\t-)(•。\ud83d😀\x0c\x1f"]), max_size=60))
def test_offsets_point_into_the_text_and_no_word_is_lost(text):
    found = sentences(text)
    assert all(text[own.start : own.end] == own.text == own.text.strip() for own in found)
    assert all(first.end <= second.start for first, second in zip(found, found[1:], strict=False))  # noqa: RUF007
    assert all("".join(own.text for own in found).count(letter) == text.count(letter) for letter in "Bé桥")


def test_a_line_of_separator_characters_is_a_blank_line():
    assert texts("1\n\x1f") == ["1"]
    assert texts("The pier\n\x1c\x1e\nit is shut.") == ["The pier", "it is shut."]


def test_a_text_without_stops_comes_in_parts_that_a_model_can_read():
    assert [len(text.split()) for text in texts("word " * 250)] == [84, 84, 82]


def test_a_premise_comes_from_anywhere_and_keeps_to_its_limit():
    document = "Rain fell on the town. " * 20_000 + "Ann swam. Bob ran. Cat slept. Dan sang."
    claim = "Dan sang, Ann swam and Bob ran in the town."
    assert premise(document, claim) == "Rain fell on the town. Ann swam. Bob ran. Dan sang."
    assert len(premise(document, claim, words=6).split()) == 6
    assert premise(document, "Zebras") == "Rain fell on the town." and premise(" ", claim) == ""


def test_the_context_adds_the_opening_and_the_sentence_before():
    document = "Orm has a pier. " + "Rain fell. " * 50 + "Ann Lee is its keeper. She has resigned. Snow fell."
    claim = Claim(Index(document), "The lady resigned.", 90, 12)
    assert claim.premises == {
        "premise": "She has resigned.",
        "context": "Orm has a pier. Ann Lee is its keeper. She has resigned.",
    }


DETAILS = (
    "On Monday 3 May 2021 Ann Lee of Sweden paid £3.5m for fifty-two boats. "
    "The United Nations sent 1,000 tents to Orm. Bob Holt stayed at home."
)


@pytest.mark.parametrize(
    ("claim", "lacking", "displaced"),
    [
        ("Ms Lee paid £3.5 million for 52 boats on Monday.", [], []),
        ("The Swedish buyer paid for about 50 boats in May 2021.", [], []),
        ("The UN may send one thousand tents.", [], []),
        ("Yesterday ann lee paid for boats.", [], []),
        ("Ann Lee paid £3.5bn for 50 boats.", ["£3.5bn", "50"], []),
        ("Ann Lee paid on Friday 3 June 2012.", ["Friday", "June", "2012"], []),
        ("Eva Marsh paid for boats in\nNorway.", ["Eva Marsh", "Norway"], []),
        ("On Monday Bob Holt of Sweden paid £3.5m for boats.", [], ["Bob Holt"]),
        ("Ann Lee of Sweden paid £3.5m for 1,000 boats.", [], ["1,000"]),
    ],
)
def test_details_are_compared_by_what_they_mean(claim, lacking, displaced):
    found = Claim(Index(DETAILS), claim, 90, 180).doubts(claim)
    assert [[word.text for word in own] for own in found] == [lacking, displaced]
    assert all(claim[word.start : word.end] == word.text for own in found for word in own)


def test_only_a_whole_sentence_counts_as_copied():
    index = Index("Nobody believes that the pier is safe. Boats left.")
    assert [Claim(index, text, 90, 0).copied for text in ("boats\nleft .", "The pier is safe.")] == [1, None]


@pytest.mark.parametrize(
    ("stated", "same", "slips"),
    [
        ("$780m", ["780 million dollars", "US$780,000,000", "780m"], ["£780m", "780m euros"]),
        ("\u22127C", ["-7°C", "minus seven degrees Celsius", "7C below zero", "-7"], ["7C", "-7F"]),
        ("-£5", ["minus 5 pounds"], ["£5"]),
        ("11 hours", ["eleven hours", "660 minutes", "11"], ["11 days", "11-year"]),
        ("5km", ["5,000 metres", "3.1 miles"], ["5 miles", "5kg"]),
        ("4%", ["four per cent"], ["4 percentage points"]),
        ("18:00", ["6pm", "6 p.m", "6:00", "6.00pm"], []),
    ],
)
def test_an_amount_is_its_number_its_sign_and_its_unit(stated, same, slips):
    index = Index(f"The figure was {stated} in the end.")
    for amount in [*same, *slips]:
        claim = Claim(index, text := f"It was {amount} there.", 90, 180)
        found = [[word.text for word in words] for words in (claim.doubts(text)[0], claim.slips(text))]
        assert found == [[amount] * (amount in slips)] * 2


@pytest.mark.parametrize(("time", "read", "lacking"), [("6pm", "18:00", 0), ("6am", "6am", 1), ("18:30", "18:30", 1)])
def test_the_model_reads_a_time_as_the_document_writes_it(time, read, lacking):
    claim = Claim(Index("The shop shuts at 18:00."), f"It shuts at {time}.", 90, 180)
    assert (claim.hypothesis, claim.signals()["lacking"]) == (f"It shuts at {read}.", lacking)


@pytest.mark.parametrize(
    ("document", "claim", "slips"),
    [
        ("Lucía Martínez won the vote.", "Luca Martnez won.", ["Luca", "Martnez"]),
        ("Lucía Martínez won the vote.", "Martinez won.", ["Martinez"]),
        ("Voters chose Katherine Orr.", "They chose Catherine Orr.", ["Catherine"]),
        ("The pier closed on Monday.", "The pier shut on Friday.", ["Friday"]),
        ("They saved 14 workers.", "They saved 40 workers.", ["40"]),
        ("They saved 14 workers.", "They saved more than ten workers.", []),
        ("Lee came from Argentina.", "Lee is Argentine.", []),
        ("Orm beat Kell 2-1 on Monday.", "Kell beat Orm.", ["beat"]),
        ("Orm lost 2-1 to Kell.", "Orm defeated Kell.", ["defeated"]),
        ("Fans cheered Orm's 2-1 win over Kell.", "Orm were beaten by Kell.", ["were beaten"]),
        ("The council has sued a shipping firm.", "The firm sued the council.", ["sued"]),
        ("Orm beat Kell.", "Kell lost to Orm.", []),
        ("The council has sued a firm.", "A firm was sued by the council.", []),
        ("Orm beat Kell in May, and Kell beat Orm in June.", "Kell beat Orm.", []),
        ("Ann married Bob.", "Bob married Ann.", []),
        ("Eight guards were killed in clashes.", "Eight guards killed in clashes.", []),
    ],
)
def test_a_misspelt_name_a_changed_figure_and_swapped_roles_are_slips(document, claim, slips):
    assert [word.text for word in Claim(Index(document), claim, 90, 180).slips(claim)] == slips


def test_an_age_from_another_time_is_displaced():
    document = "Ann Lee opened the school at the age of 40. Now 79, she has retired from teaching."
    claim = Claim(Index(document), text := "She has retired from teaching aged 40.", 90, 180)
    assert [word.text for word in claim.doubts(text)[1]] == ["40"]


def test_evidence_keeps_its_speaker():
    document = "Agent: Hello. How can I help?\n[10:02] Dr. Lee: Hi there. I paid £68. It was late.\nAgent: Sorry."
    claim = Claim(Index(document), "The £68 that was paid was late.", 90, 0)
    evidence = claim.index.evidence(claim.cover)
    assert claim.premises == {"premise": "Dr. Lee: I paid £68. It was late."} and claim.signals()["conversation"]
    assert [document[start:end] for _, start, end in evidence] == ["Dr. Lee:", "I paid £68.", "It was late."]


@pytest.mark.parametrize(
    ("after", "cover"),
    [
        ("Cars queued. That was untrue.", [0, 1, 2, 3]),
        ("Rain fell. " * 9 + "He denied that the pier is unsafe.", [1, 11]),
    ],
)
def test_a_copied_sentence_is_read_with_whatever_may_reject_it(after, cover):
    claim = Claim(Index(f"A post spread. The pier is unsafe. {after}"), "The pier is unsafe.", 90, 180)
    assert claim.cover == cover and not claim.certain
    assert Claim(Index("The pier is unsafe. " + "Rain fell. " * 9 + "He lied."), "The pier is unsafe.", 90, 180).certain


@pytest.mark.parametrize(
    ("copy", "after", "slip"),
    [
        ("The school will close.", "The council said the rumour was untrue.", True),
        ("The water causes rashes.", "There is no evidence for this.", True),
        ("Ann said that Holt took it.", "Holt denied this.", False),
        ("Holt was in court.", "He denied that he took it.", False),
    ],
)
def test_a_bare_copy_of_what_is_denied_at_once_is_a_slip(copy, after, slip):
    assert bool(Claim(Index(f"{copy} {after}"), copy, 90, 180).slips(copy)) == slip


def test_a_long_claim_gets_every_place_that_it_draws_on():
    things = "anchors barrels candles drums engines flags gloves hammers jackets kettles".split()
    document = " Rain fell. ".join(f"They sold {thing} {'and so on ' * 7}all day." for thing in things)
    claim = Claim(Index(document), "They sold " + ", and then some ".join(things), 90, 180)
    assert len(claim.cover) == 10 and all(thing in claim.premises["context"] for thing in things)
