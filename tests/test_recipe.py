"""The recipe of `quick`: the warm start, teachers, doing no harm, and what reaches the user."""

import json

import pytest
import torch
from test_resuming import stopped_after
from test_train import same_weights

import selfsum
from selfsum import SelfsumError
from selfsum.apps import server
from selfsum.checking.checker import Checker
from selfsum.data.output import write_rows
from selfsum.models.kinds import load_summarizer
from selfsum.rl.policy import Policy, PolicySettings
from selfsum.runs.stopping import Stopped
from selfsum.training import handover, warm_start
from selfsum.training.planning import plan_training
from selfsum.training.teacher import _filed
from selfsum.writing.revising import Method, condensed, revised
from selfsum.writing.standalone import flaw

SHUT = "The bridge is shut."


@pytest.fixture
def quick(tiny, random_checker, monkeypatch):
    "Its checker passes all that does not speak of a whale."
    monkeypatch.setattr(Checker, "_supports", lambda _, claims: {c: float("whale" not in c.text) for c in claims})
    sizes = dict(words=8, max_new_tokens=40, warm_start_documents=8, choosing_documents=8, batch_size=2, samples=2)
    return tiny | sizes | dict(preset="quick", checker=random_checker, test_documents=0, validate_every=1)


def worths(monkeypatch, start, *later):
    left = iter(later)
    monkeypatch.setattr(handover.Referee, "start", ([start], [1.0]))
    monkeypatch.setattr(handover.Referee, "__call__", lambda *_: {"worth": next(left)})


def said(run):
    return json.loads((run.folder / "handover.json").read_bytes())


@pytest.mark.parametrize("preset", ["quick", "strong"])
def test_the_presets_fine_no_copying_and_pay_for_the_whole_document(preset):
    config = plan_training({"dataset": "a.csv", "preset": preset})[0]
    assert config.rl.max_copied_words is None and config.rl.whole_sentences
    assert config.reward.long_documents == "windows" and config.report.do_no_harm and config.warm_start.anchors


def test_a_run_that_beats_nothing_hands_over_its_start(quick, rows, capsys, monkeypatch):
    run = selfsum.train("sample", **quick | {"learning_rate": 1.0, "test_documents": 2})
    assert said(run)["update"] is None and "hands over the start" in capsys.readouterr().err
    assert same_weights(run.model, quick["model"]) and "unchanged" in (run.model / "README.md").read_text()
    systems = json.loads((run.folder / "comparison.json").read_bytes())["systems"]
    assert systems["after"]["summaries"] == systems["before"]["summaries"]

    long, checker = " ".join(row["document"] for row in rows[:3]), quick["checker"]
    summary = selfsum.summarize(long, run, checker=checker)
    assert summary.sentences and all(own["supported"] for own in summary.sentences)
    Method(False, {}).save(run.model)
    assert selfsum.summarize(long, run, checker=checker) == selfsum.summarize(long, words=8, checker=checker)
    assert selfsum.summarize(long, run, verify=False) != summary

    Method(True, {}).save(run.model)
    monkeypatch.setattr(server, "create_app", lambda job, *_: job)
    served = server.load_app(str(run.folder), checker=checker, threshold=0.25)
    assert (served.checker.settings.checker, served.checker.threshold) == (str(checker), 0.25)


def test_the_best_validation_is_handed_over_and_resuming_changes_nothing(quick, monkeypatch, tmp_path):
    worths(monkeypatch, 0.2, 0.3, 0.5, 0.4)
    stopped_after(1, monkeypatch, selfsum.train, dataset="sample", **quick)
    run = selfsum.train("sample", **quick)
    assert said(run)["update"] == run.kept == 1
    assert run.lines("metrics")[0]["kl"] == pytest.approx(0, abs=1e-6)  # it is measured from the warm start
    worths(monkeypatch, 0.2, 0.3, 0.5)
    once = selfsum.train("sample", **quick | {"updates": 1, "out": tmp_path / "once"})
    assert same_weights(run.model, once.model) and not same_weights(run.model, quick["model"])


def test_a_stopped_warm_start_goes_on(quick, monkeypatch, tmp_path):
    import signal

    settings, steps, backward = (
        quick | {"updates": 1, "warm_start_epochs": 3, "max_new_tokens": 200},
        [],
        warm_start._backward,
    )

    def counted(*arguments):
        steps.append(backward(*arguments))
        if len(steps) == 1:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(warm_start, "_backward", counted)
    worths(monkeypatch, 0, 1, 0, 1, 0)
    with pytest.raises(Stopped):
        selfsum.train("sample", **settings)
    resumed, taken = selfsum.train("sample", **settings), len(steps)
    assert same_weights(resumed.model, selfsum.train("sample", **settings, out=tmp_path / "unbroken").model)
    assert len(steps) == 2 * taken > 2


@pytest.mark.parametrize("settings", [{"freeze_encoder": True}, {"lora_rank": 2}])
def test_a_new_reference_keeps_the_start_within_reach(bart, settings):
    policy, documents = Policy(load_summarizer(bart, max_new_tokens=6), PolicySettings(**settings)), ["A ferry sank."]
    rollout = policy.summarize(documents)
    start = policy.evaluate(rollout)[0]

    def shake(weights):
        for weight in weights.values():
            weight.data += 0.05 * torch.randn_like(weight)

    with policy.new_reference() as weights:
        shake(weights)
    warm = policy.evaluate(rollout)[0]
    shake(policy.trainable())
    now, reference = policy.log_probs(rollout)
    assert torch.allclose(reference, warm, atol=1e-5) and not torch.allclose(now, warm, atol=1e-3)
    with policy.as_start():
        assert torch.allclose(policy.evaluate(rollout)[0], start, atol=1e-5)
    assert torch.equal(policy.evaluate(rollout)[0], now)


def test_a_file_teaches_what_passes_and_the_student_writes_it(quick, rows, tmp_path, capsys):
    lessons = [{"document": f" {row['document']}\n", "summary": SHUT} for row in rows[:12]]
    for row in lessons[:6]:
        row["summary"] = "A whale is here."
    write_rows([*lessons, {"document": "Another text.", "summary": "It is unknown."}], file := tmp_path / "teacher.csv")
    settings = quick | dict(
        teacher=file, instruction="what is shut", warm_start_documents=100, updates=1, learning_rate=0
    )
    settings |= dict(warm_start_epochs=100, warm_start_learning_rate=0.02)
    run = selfsum.train("sample", **settings)
    assert "of 10 summaries by the teacher" in (told := capsys.readouterr().err) and "did not pass the check" in told
    assert run.config["instruction"] == "what is shut" and Method.of(run).drafts
    summary = selfsum.summarize(rows[20]["document"], run, checker=quick["checker"])
    assert summary == SHUT and summary.sentences[0]["evidence"]
    write_rows(lessons[1:], file)
    with pytest.raises(SelfsumError, match="teacher"):
        selfsum.train("sample", **settings | {"updates": 2})


def test_a_server_teaches_once(quick, model_server, capsys):
    model_server.reply = lambda request: SHUT
    settings = quick | dict(teacher="openai:big", instruction="what is shut", updates=1)
    selfsum.train("sample", **settings)
    assert "keeps 8 of 8 summaries by the teacher" in capsys.readouterr().err
    assert len(model_server.requests) == 8 + 3 and "what is shut" in json.dumps(model_server.requests[0])
    assert "in its own words and order" in json.dumps(model_server.requests[0])
    selfsum.train("sample", **settings | {"updates": 2})
    assert len(model_server.requests) == 8 + 3


def test_a_teacher_or_an_instruction_that_cannot_serve_is_named(quick, tmp_path):
    write_rows([{"document": "Another text.", "summary": SHUT}], tmp_path / "other.csv")
    write_rows([{"summary": SHUT}], tmp_path / "bare.csv")
    for change, message in [
        ({"teacher": tmp_path / "other.csv"}, "no summary of any training document"),
        ({"teacher": tmp_path / "bare.csv"}, "column of documents or of ids"),
        ({"teacher": tmp_path / "gone.csv"}, r"gone\.csv"),
        ({"instruction": "the dates"}, "cannot follow an instruction"),
    ]:
        with pytest.raises(SelfsumError, match=message):
            selfsum.train("sample", **quick | change)


NEWS = "The Orm ferry hit a sandbank at dawn. Nobody on board was hurt. The captain blamed the thick fog. It lifted."


@pytest.mark.parametrize(
    ("summary", "found"),
    [
        ("The ferry hit a sandbank. It lifted.", None),
        ('The captain said: "Thick fog."', None),
        ("", "unfinished"),
        ("The ferry hit a", "unfinished"),
        ("Orm and Norrvik.", "has a fragment"),
        ("The ferry hit a sandbank after.", "has a fragment"),
        ("The captain blamed thick fog.", "drops a small word"),
        ("Nobody was hurt. Nobody was hurt.", "repeats itself"),
        ('The captain said: "It was the fog.', "leaves a quotation open"),
    ],
)
def test_flaws(summary, found):
    assert flaw(NEWS, summary) == found


def test_another_language_is_not_held_to_english_verbs():
    assert flaw("Die Fähre lief am Morgen auf eine Sandbank.", "Die Fähre lief auf.") is None


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize(
    ("draft", "expected"),
    [
        (
            "A ferry hit a sandbank. The captain blamed a thick whale.",
            "A ferry hit a sandbank. The captain blamed the thick fog.",
        ),
        ("A ferry hit a sandbank at dawn. A whale sang.", "A ferry hit a sandbank at dawn."),
        ("A whale sang. Nobody was hurt.", "The Orm ferry hit a sandbank at dawn."),
        ("", "The Orm ferry hit a sandbank at dawn."),
    ],
)
def test_a_sentence_that_fails_is_replaced_or_dropped(random_checker, draft, expected):
    summary = revised(NEWS, draft, 8, Checker(random_checker))
    assert summary == expected == " ".join(summary[own["start"] : own["end"]] for own in summary.sentences)
    assert all(NEWS[e["start"] : e["end"]] == e["text"] for own in summary.sentences for e in own["evidence"])


def test_a_long_conversation_is_condensed_with_its_ending(bart):
    middle = [f"Agent: Thanks for waiting, we are still here ({n}).\nCustomer: I am waiting too." for n in range(30)]
    turns = ["Customer: My season ticket will not scan at the Orm gate.", *middle]
    turns += [
        "Agent: Please try to reinstall the app and download the ticket again.",
        "Customer: That worked, it is fixed now.",
    ]
    summarizer = load_summarizer(bart, max_document_tokens=120)
    text = condensed("\n".join(turns), summarizer)
    assert not summarizer.cuts(text) and text.startswith(turns[0]) and text.endswith(turns[-1])


@pytest.mark.parametrize("saved", [{"id": "7.0"}, {"document": "The  cafe\u0301 closed."}])
def test_a_teachers_file_finds_its_document_however_it_was_saved(saved, tmp_path):
    write_rows([saved | {"summary": "It\xa0closed. "}], tmp_path / "teacher.csv")
    assert _filed(str(tmp_path / "teacher.csv"), False)({"id": 7, "document": "The café closed."}) == "It closed."
