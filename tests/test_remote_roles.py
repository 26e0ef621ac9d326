"""A model behind a server as writer and checker, and instructions."""

import json

import pytest
import uvicorn
from fastapi.testclient import TestClient
from mock_server import TOO_LONG, completion, failure

import selfsum
from selfsum import SelfsumError
from selfsum.cli.main import main
from selfsum.data.output import write_rows
from selfsum.models.instruction import follows_instructions
from selfsum.models.kinds import load_summarizer
from selfsum.models.remote import Remote
from selfsum.writing.remote_writer import remote_summaries

M, NEWS = "openai:m", "The ferry to Orm ran aground at dawn. Nobody was hurt. A tug freed it at noon."
TALK = "\n".join(f"{'Ann' if i % 2 else 'Bob'}: Point {i} is settled. We all agree on that." for i in range(40))


def test_summarize_says_what_failed_and_asks_only_for_that_again(model_server, tmp_path, capsys):
    write_rows([{"document": text} for text in (NEWS, " ", TALK)], file := tmp_path / "in.jsonl")
    usual, out = model_server.reply, tmp_path / "out.jsonl"
    command = ["summarize", str(file), "--model", M, "--out", str(out), "--words", "9", "--instruction", "the cause"]

    def written():
        assert main(command) == 0
        return [(row["summary"], row.get("problem")) for row in map(json.loads, out.read_text().splitlines())]

    model_server.reply = lambda request: completion("Bo", "length") if "Bob" in str(request) else usual(request)
    assert written() == [("The ferry to Orm ran aground at dawn.", None), ("", None), ("", "cut off")]
    said = capsys.readouterr().err
    assert f"Text goes to {model_server.host} for {M}, in about 3 requests.\n" in said
    assert "read 200 tokens and wrote 20" in said and "1 of 3 documents got no usable answer (cut off)" in said
    model_server.reply = usual
    assert written()[2] == ("Bob: Point 0 is settled.", None) and len(model_server.requests) == 3
    assert "about 9 words. What the summary must hold: the cause" in model_server.requests[0]["task"]


def test_a_long_document_goes_in_parts_and_all_of_it_counts(model_server):
    def reply(request):
        text = request["texts"]["document"]
        numbers = [word for word in text.split() if word.isdigit()]
        return TOO_LONG if len(text) > 300 else f"From {numbers[0]} to {numbers[-1]} all is settled."

    model_server.reply = reply
    assert selfsum.summarize(TALK, M, words=7) == "From 0 to 39 all is settled."
    sent = [request["texts"]["document"] for request in model_server.requests]
    parts = [text for text in sent if len(text) <= 300 and ":" in text]
    assert sorted(line for part in parts for line in part.splitlines()) == sorted(TALK.splitlines())


@pytest.mark.parametrize(
    "reply, problem",
    [
        (lambda text: text, "malformed"),
        (lambda text: f"<document>\n{text[:60]}\n</document>", "malformed"),
        (lambda text: TOO_LONG, "too long for the server"),
        (lambda text: TOO_LONG if len(text) > 600 else text, "too long for the server"),
        (lambda text: TOO_LONG if len(text) > 600 else "" if "39" in text else "Settled.", "empty"),
    ],
)
def test_answers_that_fail_or_do_not_shrink_give_no_summary(model_server, reply, problem):
    model_server.reply = lambda request: reply(request["texts"]["document"])
    assert remote_summaries(Remote(M), [TALK], 40, None) == [("", problem)]


def test_only_a_plain_yes_passes_a_sentence(model_server, capsys):
    replies = {"Yes.": 0.99, "<think>No?</think>**yes**": 0.99, "No, it did not.": 0.01, "Yes and no.": 0}
    replies |= {"Perhaps yes.": 0, "Yes/No": 0, "No doubt it did.": 0, "Yesterday": 0}
    for reply, support in replies.items():
        model_server.reply = lambda _, reply=reply: reply
        check = selfsum.check(NEWS, "A ferry was stranded.", M)
        assert (check.support, check.supported) == (pytest.approx(support, rel=1e-9, abs=0), support > 0.5), reply
        assert ("no verdict (malformed)" in capsys.readouterr().err) == (support == 0)
    assert len(model_server.requests) == len(replies) and "ran aground" in model_server.requests[0]["texts"]["evidence"]


def test_verify_prints_no_sentence_that_the_checker_rejects(model_server):
    def reply(request):
        texts = request["texts"]
        if "claim" in texts:
            return "No" if "Pirates" in texts["claim"] else "Yes"
        return "" if "Bob" in texts["document"] else "The ferry to Orm was stranded. Pirates came."

    model_server.reply = reply
    summary, missing = selfsum.summarize([NEWS, TALK], M, verify=True, checker=M, words=8)
    assert (summary, missing) == ("The ferry to Orm was stranded.", "")
    assert summary.sentences[0]["evidence"][0]["text"] == "The ferry to Orm ran aground at dawn."


def test_serve_uses_the_server_in_both_roles(model_server, monkeypatch, capsys):
    def run(server, sockets):
        with TestClient(server.config.app, "http://127.0.0.1") as client:
            for _ in range(2):
                assert client.post("/summarize", json={"document": NEWS}).json()["summary"].endswith("at dawn.")
            pair = {"document": NEWS, "summary": "A ferry was stranded."}
            model_server.reply = lambda _: ""
            assert client.post("/summarize", json={"document": NEWS}).json()["problem"] == "empty"
            assert client.post("/check", json=pair).json()["support"] == 0
            model_server.reply = lambda _: "Yes"
            assert client.post("/check", json=pair).json()["support"] == pytest.approx(0.99)
            model_server.reply = lambda _: failure(404, "No such model.")
            assert client.post("/summarize", json={"document": NEWS}).status_code == 502

    monkeypatch.setattr(uvicorn.Server, "run", run)
    assert main(["serve", M, "--checker", M, "--port", "0", "--instruction", "the cause"]) == 0
    said = capsys.readouterr().err
    assert said.count("Text goes to") == 2 and said.endswith("read 500 tokens and wrote 50, in 5 requests.\n")


def test_a_run_keeps_its_checkers_answers_and_its_instruction(model_server, tiny, tmp_path):
    settings = tiny | dict(updates=1, batch_size=2, test_documents=0, warm_start_documents=1, validation_documents=1)
    run = selfsum.train("sample", out=tmp_path / "run", checker=M, teacher=M, instruction="the cause", **settings)
    assert len(list((run.folder / "answers").iterdir())) == len(model_server.requests) > 0
    assert run.config["instruction"] == load_summarizer(run.folder).settings.instruction == "the cause"
    assert selfsum.summarize(TALK, run.folder, instruction="the cause") == selfsum.summarize(TALK, run.folder)
    with pytest.raises(SelfsumError, match="other than the one it was trained with, 'the cause'"):
        selfsum.summarize(TALK, run.folder, instruction="the cost")


def test_a_job_that_needs_weights_refuses_the_name(model_server, tiny, tmp_path):
    def train(**settings):
        return lambda: selfsum.train("sample", out=tmp_path / "run", **tiny | settings)

    for job in [
        *(train(**{name: M}) for name in ("model", "predictor", "judge", "truth_judge")),
        train(model=M, prompt="Say: "),
        lambda: selfsum.finetune("sample", role="summarizer", preset="quick", model=M, out=tmp_path / "run"),
        lambda: selfsum.export(M, tmp_path / "run"),
        lambda: selfsum.PredictorReward(M),
    ]:
        with pytest.raises(SelfsumError, match=f"{M} gives only text"):
            job()
    assert not model_server.requests and not (tmp_path / "run/config.json").exists()


@pytest.mark.parametrize("settings", [{"num_beams": 2}, {"long_documents": "cut"}, {"checker": M}], ids=str)
def test_a_setting_that_a_server_would_ignore_is_refused(model_server, settings):
    with pytest.raises(SelfsumError, match=f"{min(settings)} has no effect with {M}"):
        selfsum.summarize(NEWS, M, **settings)


def test_a_chat_model_reads_the_instruction_and_others_refuse_it(chat_model, bart, gpt2):
    assert [follows_instructions(name) for name in (M, chat_model, bart, gpt2)] == [True, True, False, False]
    for model, reads in ((chat_model, True), (gpt2, False)):
        summarizer = load_summarizer(model, instruction="the cause")
        assert ("must hold: the cause" in summarizer.tokenizer.decode(summarizer.read(NEWS).ids)) == reads
    assert selfsum.summarize(TALK, chat_model, instruction="the cause", words=4)
    for model in (None, bart, gpt2):
        with pytest.raises(SelfsumError, match=r"cannot follow an instruction\. Give --model"):
            selfsum.summarize(NEWS, model, instruction="the cause")
