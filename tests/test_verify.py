"""`--verify` and `--long-documents whole`. The texts were written for these tests."""

import csv
import json
import textwrap

import pytest
import torch

import selfsum
from selfsum import SelfsumError
from selfsum.checking.checker import Checker
from selfsum.checking.entailer import Entailer, Reading
from selfsum.cli.main import main
from selfsum.data.output import write_rows
from selfsum.models.kinds import load_summarizer
from selfsum.models.predictor import Predictor
from selfsum.text.sentences import sentences
from selfsum.writing.choosing import Candidate, choose
from selfsum.writing.composing import Composer
from selfsum.writing.document_parts import body, parts

NEWS = "He woke early. The ferry to Orm hit a sandbank at dawn.\nNobody was hurt. Tugs freed the ship by noon."
STORY = " ".join(f"Sailor {i} mended net {i} on the quay." for i in range(90))


@pytest.fixture
def models(bart, t5, random_checker):
    return dict(model=bart, predictor=t5, checker=random_checker, words=10)


@pytest.fixture
def scripted(monkeypatch):
    "Sets the drafts of each round in turn. The checker fails whatever speaks of pirates."

    def read(_, pairs):
        return [Reading(-9.0 if "irates" in claim else 9.0, 0.0) for _, claim in pairs]

    def script(*rounds):
        left = list(rounds)

        def drafts(self, texts, words, rngs):
            own = left.pop(0) if left and texts else []
            return [own] * len(texts)

        monkeypatch.setattr(Entailer, "read", read)
        monkeypatch.setattr(Composer, "_drafts", drafts)

    return script


def test_only_sentences_that_pass_are_given_and_more_are_drawn(models, scripted):
    scripted(["Pirates took the ferry."], ["Pirates hurt nobody."], ["A ferry bound for Orm ran aground at dawn."])
    summary = selfsum.summarize(NEWS, verify=True, **models)
    (sentence,) = summary.sentences
    assert summary == "A ferry bound for Orm ran aground at dawn." and sentence["supported"] and not sentence["quoted"]
    assert NEWS[sentence["evidence"][0]["start"] :].startswith("The ferry to Orm")


@pytest.mark.parametrize(
    ("later", "expected"),
    [(["A ferry bound for Orm ran aground at dawn."], "A ferry bound"), (["Pirates hurt nobody."], "The ship to Orm")],
)
def test_a_narrow_pass_is_taken_only_when_no_round_finds_a_sure_one(models, scripted, monkeypatch, later, expected):
    def support(_, claims):
        return {claim: 0.85 if "ship" in claim.text else float("irates" not in claim.text) for claim in claims}

    scripted(["The ship to Orm sat on a sandbank at dawn."], [], later)
    monkeypatch.setattr(Checker, "_supports", support)
    (sentence,) = selfsum.summarize(NEWS, verify=True, **models).sentences
    assert sentence["text"].startswith(expected) and sentence["supported"]


def test_an_opening_clause_alone_is_never_given(models, scripted):
    scripted(["Sailing to Orm over a sandbank at dawn."], ["A ferry bound for Orm ran aground at dawn."])
    assert selfsum.summarize(NEWS, verify=True, **models) == "A ferry bound for Orm ran aground at dawn."


def test_the_last_resort_is_a_quotation_that_says_so(models, scripted, capsys):
    scripted(["Pirates took the ferry."])
    summary = selfsum.summarize(NEWS, verify=True, **models)
    assert summary.sentences and all(own["quoted"] and own["supported"] for own in summary.sentences)
    assert [summary[own["start"] : own["end"]] for own in summary.sentences] == [
        own["text"] for own in summary.sentences
    ]
    assert not summary.startswith("He") and "quoted from their document" in capsys.readouterr().err


@pytest.mark.parametrize("document", ["He left.", "ferry aground", "Fähre auf Grund. Niemand verletzt.", "渡轮搁浅。"])
def test_a_real_document_never_gets_an_empty_summary(models, document):
    summary, blank = selfsum.summarize([document, " "], verify=True, threshold=1.0, **models)
    assert summary and summary.split()[0] in document and (blank, list(blank.sentences)) == ("", [])


def test_a_summary_does_not_depend_on_its_neighbours_or_disturb_the_seed(models):
    torch.manual_seed(0)
    state, alone = torch.get_rng_state(), selfsum.summarize(NEWS, verify=True, threshold=0.0, **models)
    assert selfsum.summarize([STORY[:300], NEWS], verify=True, threshold=0.0, **models)[1] == alone
    assert torch.equal(state, torch.get_rng_state())


def test_the_main_point_comes_first_and_each_third_is_heard():
    def candidate(text, part, *savings):
        return Candidate(text, part, torch.tensor(savings), False)

    trivia, point = candidate("Tea was served.", 0, 0.0, 1.0), candidate("Ferry hits sandbank.", 0, 9.0, 0.0)
    assert choose([trivia, point], 1, 6, lambda _: True) == [point, trivia]
    late = [candidate("Tugs came later.", 4, 0.2), candidate("Inquiry begins today.", 8, 0.1)]
    assert choose([trivia, point, *late], 9, 9, lambda _: True) == [point, *late]


def test_whole_reads_every_part_in_order_and_in_linear_work(models, monkeypatch):
    seen, work, losses = [], [], Predictor.losses

    def first_sentences(self, texts, words, rngs):
        seen.extend(texts)
        return [[f"Quay{text.split()[1]} saw net{text.split()[1]} mended{text.split()[1]}."] for text in texts]

    monkeypatch.setattr(Composer, "_drafts", first_sentences)
    monkeypatch.setattr(
        Predictor, "losses", lambda self, pairs: work.extend(len(p.target) for p in pairs) or losses(self, pairs)
    )
    settings = {"model": models["model"], "predictor": models["predictor"], "words": 12, "max_document_tokens": 80}
    summary = selfsum.summarize(STORY, long_documents="whole", **settings)
    start, middle, end = (int(word[4:]) for word in summary.split() if word.startswith("Quay"))
    assert " ".join(seen) == STORY and start < 35 and 25 < middle < 65 and end > 55
    once = sum(work)
    work.clear()
    selfsum.summarize(" ".join([STORY] * 4), long_documents="whole", **settings)
    assert sum(work) < 4.2 * once


def test_no_part_is_cut(bart):
    summarizer = load_summarizer(bart, max_document_tokens=64)
    found = parts(summarizer, textwrap.fill(STORY, 70))
    assert " ".join(found) == STORY and not any(map(summarizer.cuts, found))


@pytest.mark.parametrize(
    ("front", "back"),
    [
        (
            "Produced by A. Scanner\nNETS\nA tale of the sea!\n[Transcriber's Note: No renewal\nwas found.]\n",
            "\nEnd of Project Gutenberg's Nets",
        ),
        ("On Nets\n\nM. Osei, Orm College.\n\nAbstract\n\n", "\n\n7. References\n\nOsei, M. (2020). Knots. Orm Press."),
        ("---\ntitle: Nets. A tale.\n---\n# Nets\n\n", "\n\n## Bibliography\n\n- Osei, Knots."),
        ("Nets\r\n\r\nCopyright 2031 Orm Press.\r\n\r\n", "\r\n\r\n[1] M. Osei. Knots. Orm Press, 2020.\r\n"),
    ],
)
def test_front_matter_and_bibliography_are_left_out(front, back):
    assert " ".join(body(front + STORY + back)) == STORY


@pytest.mark.parametrize(
    "own",
    [
        "Copyright law is to change.\nThe film was produced by Orm Pictures.\nReferences to it were cut.",
        "The landlord asked all of them for their\nreferences.",
        "The thief took the box and emptied all its\ncontents.",
        "[3] We hold that the 2019 dismissal was unlawful.",
    ],
)
def test_prose_that_looks_like_an_apparatus_is_kept(own):
    for text in (f"{STORY[:990]}.\n\n{own}\n\n{STORY}", f"{STORY}\n\n{own}\n\n{STORY[:990]}."):
        assert body(text) == [" ".join(sentence.text.split()) for sentence in sentences(text)]


def test_chapters_after_a_bibliography_are_read():
    text = f"{STORY}\n\n## References\n\nOsei, Knots.\n\n## Later\n\nThe nets were sold."
    assert " ".join(body(text)) == f"{STORY} The nets were sold."


def test_a_token_limit_wins_over_the_length(models, scripted):
    scripted(["A ferry ran aground.", "Tugs came at noon.", "Nobody aboard was hurt."])
    summary = selfsum.summarize(NEWS, verify=True, **models | {"words": 50, "max_new_tokens": 20})
    assert 0 < len(load_summarizer(models["model"]).tokens(NEWS, summary).body) <= 20


def test_a_quotation_from_unspaced_text_says_so(models):
    (sentence, *_) = selfsum.summarize(
        "渡轮搁浅了。没有人受伤。拖船来了。", verify=True, threshold=1.0, **models
    ).sentences
    assert sentence["quoted"]


def test_the_command(models, tmp_path, capsys):
    write_rows(
        [{"id": "a", "text": NEWS, "sentences": "4"}, {"id": "b", "text": STORY, "sentences": "90"}],
        tmp_path / "in.csv",
    )
    flags = ["--model", models["model"], "--checker", models["checker"], "--set", f"predictor={models['predictor']}"]
    command = ["summarize", str(tmp_path / "in.csv"), "--words", "8", "--verify", *flags]
    assert main(command) == 0
    printed = capsys.readouterr()
    keys = {"text", "start", "end", "support", "supported", "evidence", "doubted", "quoted"}
    assert all(json.loads(line)["sentences"][0].keys() == keys for line in printed.out.splitlines())
    assert "% of all the text. --long-documents whole" in printed.err
    assert main([*command, "--long-documents", "whole", "--out", str(tmp_path / "out.csv")]) == 0
    with (tmp_path / "out.csv").open(encoding="utf-8-sig", newline="") as table:
        first, _ = csv.DictReader(table)
    assert first["input_sentences"] == "4" and json.loads(first["sentences"])[0]["supported"]


def test_a_setting_that_would_do_nothing_is_refused(bart):
    with pytest.raises(SelfsumError, match="threshold has an effect only with --verify"):
        selfsum.summarize(NEWS, bart, threshold=0.9)
