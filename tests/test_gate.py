"""Training for truth: the checker's gate and the warm start."""

import pytest
from test_resuming import stopped_after
from test_train import same_weights

import selfsum
from selfsum import SelfsumError
from selfsum.checking.entailer import Entailer
from selfsum.data.output import write_rows
from selfsum.models.kinds import load_summarizer
from selfsum.reward.gate import Gated, GateSettings
from selfsum.reward.spans import Rewards, Span
from selfsum.text.words import split_words
from selfsum.training import warm_start
from selfsum.writing.composing import Composer


def test_the_gate_by_hand(random_checker, monkeypatch):
    monkeypatch.setattr(Entailer, "__call__", lambda _, pairs: [0.25 if "lost" in claim else 1 for _, claim in pairs])
    settings, summary = GateSettings(checker=random_checker, gate_fine=0.4), "Orm won. Fans lost hope."
    spans = [Span(*word[1:], value) for word, value in zip(split_words(summary), [2, -1, 2, -1, 0], strict=True)]
    (dense,) = Gated(lambda d, s: [Rewards(spans)], settings)(["A document."], [summary])
    assert [span.value for span in dense.spans] == pytest.approx([2, -1, 0.2, -1.3, -0.3])
    assert dense.notes == {"raw_reward": 2, "supported": 0.5}
    whole = Gated(lambda d, s: [2] * 3, settings)(["A document."] * 3, ["Orm won.", summary, ""])
    assert [own.total for own in whole] == pytest.approx([2, 0.2, -0.4])


def test_the_gate_teaches_a_policy_what_the_checker_passes(tiny, random_checker, monkeypatch):
    monkeypatch.setattr(Entailer, "__call__", lambda _, pairs: [float("e" not in claim) for _, claim in pairs])
    settings = tiny | dict(checker=random_checker, max_new_tokens=3, updates=50, batch_size=8, learning_rate=0.02)
    settings |= dict(beta=0, samples=4, guards=False, warm_start_documents=0)
    shares = {}
    for fine in (0, 1):
        run = selfsum.train(
            "sample",
            **settings
            | dict(gate_fine=fine, test_documents=0, reward=lambda d, s: [0] * len(s), out=f"{random_checker}-{fine}"),
        )
        shares[fine] = sum([row["supported"] for row in run.lines("metrics") if row["split"] == "train"][-10:]) / 10
    assert shares[1] > 0.8 > 0.7 > shares[0]


@pytest.fixture
def warm(tiny, random_checker):
    sizes = dict(words=6, warm_start_documents=10, batch_size=2, samples=2, test_documents=0)
    return tiny | sizes | {"checker": random_checker, "warm_start_drafts": "own"}


def test_the_warm_start_teaches_the_drafts(warm, monkeypatch, rows):
    monkeypatch.setattr(
        Composer, "__call__", lambda _, documents, for_training: ["The bridge is shut."] * len(documents)
    )
    run = selfsum.train("sample", **warm, warm_start_epochs=80, warm_start_learning_rate=0.02, learning_rate=0)
    assert load_summarizer(run.model, min_new_tokens=0)([rows[20]["document"]]) == ["The bridge is shut."]
    assert "after a warm start" in (run.model / "README.md").read_text(encoding="utf-8")


def test_drafts_are_stored_and_the_run_resumes_exactly(warm, t5, monkeypatch, tmp_path):
    settings, drafted, compose = warm | {"teacher": t5, "checker": None, "updates": 3}, [], Composer.__call__

    def counted(self, documents, for_training):
        if len(drafted) == 1 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            raise KeyboardInterrupt
        drafted.append(len(documents))
        return compose(self, documents, for_training)

    monkeypatch.setattr(Composer, "__call__", counted)
    with pytest.raises(KeyboardInterrupt):
        selfsum.train("sample", **settings)
    stopped_after(1, monkeypatch, selfsum.train, dataset="sample", **settings)
    resumed = selfsum.train("sample", **settings)
    assert drafted == [warm_start._AT_A_TIME, 2]
    assert same_weights(resumed.model, selfsum.train("sample", out=tmp_path / "unbroken", **settings).model)


def test_no_stage_sees_a_reference(warm, rows, tmp_path):
    write_rows(rows, tmp_path / "with.jsonl")
    write_rows([{"text": row["document"]} for row in rows], tmp_path / "without.jsonl")
    labelled, bare = (selfsum.train(tmp_path / name, **warm) for name in ("with.jsonl", "without.jsonl"))
    assert same_weights(labelled.model, bare.model) and "supported" in bare.lines("metrics")[1]


def test_mistakes_are_named_before_any_work(warm, tmp_path):
    for change, message in [
        ({"truth_judge": warm["checker"]}, "cannot judge a model that it trained"),
        ({"teacher": warm["model"], "warm_start_documents": 0}, "warm_start_documents must be 1"),
        ({"checker": tmp_path / "gone"}, "set checker to none"),
        ({"teacher": tmp_path / "gone"}, "Cannot load the model"),
        ({"words": 0}, "words must be at least 1"),
    ]:
        with pytest.raises(SelfsumError, match=message):
            selfsum.train("sample", **warm | change)
    assert not (tmp_path / "runs").exists()
