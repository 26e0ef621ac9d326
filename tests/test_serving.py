"""Exported models, and the server."""

import json
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.client import HTTPConnection
from types import SimpleNamespace
from urllib.request import urlopen

import ctranslate2
import families
import pandas
import pytest
import torch
import transformers
import uvicorn
from browser import ROOT, wait_until
from fastapi.testclient import TestClient

import selfsum
from selfsum import SelfsumError
from selfsum.apps.server import ServerSettings, _Server, create_app, load_app
from selfsum.cli.main import main
from selfsum.data.files import SUFFIXES, FileSettings
from selfsum.data.reading import Reader
from selfsum.inference import exporting
from selfsum.inference.streaming import Job
from selfsum.models.exported import open_summarizer
from selfsum.models.kinds import load_summarizer
from selfsum.models.sampling import Sampler, SamplerSettings
from selfsum.models.summarizer import Summarizer

NEWS = "The ferry to Orm ran aground at dawn. Nobody was hurt."


@pytest.fixture(scope="module")
def documents(rows):
    return [row["document"][: 60 + 50 * i] for i, row in enumerate(rows[:6])]


@pytest.fixture(scope="module", params=["bart", "t5", "gpt2"])
def models(request, tmp_path_factory):
    "A model and its export."
    original, out = request.getfixturevalue(request.param), tmp_path_factory.mktemp("exported")
    selfsum.export(original, out, documents=0)
    return original, out


@pytest.mark.parametrize(
    "settings",
    [
        {"max_new_tokens": 12},
        {"max_new_tokens": 12, "max_document_tokens": 9, "no_repeat_ngram_size": 2},
        {"max_new_tokens": 6, "num_beams": 3},
        {"words": 6},
    ],
    ids=str,
)
def test_an_export_writes_what_its_original_does(models, documents, settings):
    before, after = (open_summarizer(name, **settings).generate(documents) for name in models)
    assert before == after and all(before)


@pytest.mark.parametrize("key", ["pegasus", "mt5", "llama", "qwen2", "qwen3", "gemma2", "gemma3_text"])
def test_other_families_are_exported(key, bart, t5, gpt2, documents, tmp_path):
    original = families.save(key, tmp_path / key, {"bart": bart, "t5": t5, "gpt2": gpt2})
    selfsum.export(original, out := tmp_path / "out", documents=0)
    before, after = (open_summarizer(name, max_new_tokens=8).generate(documents) for name in (original, out))
    assert before == after


@pytest.mark.parametrize("key", ["mistral", "phi3"])
def test_a_window_that_the_engine_does_not_follow_is_refused(key, gpt2, tmp_path):
    windowed = families.save(key, tmp_path / key, {"gpt2": gpt2}, sliding_window=2047)  # longer than any trial
    with pytest.raises(SelfsumError, match=f"this {key} model, which has a sliding window"):
        selfsum.export(windowed, tmp_path / "out", documents=0)
    plain = families.save(key, tmp_path / "plain", {"gpt2": gpt2}, sliding_window=None)
    assert selfsum.export(plain, tmp_path / "out", documents=0)["documents"] == 0


@pytest.mark.parametrize("int8", [False, True])
def test_a_broken_export_is_refused_and_the_earlier_one_stays(int8, chat_model, gpt2, tmp_path, monkeypatch):
    selfsum.export(chat_model, out := tmp_path / "out", int8, documents=0)
    earlier, convert = (out / "model.bin").read_bytes(), exporting._convert
    other = families.save("llama", tmp_path / "other", {"gpt2": gpt2}, intermediate_size=24)
    monkeypatch.setattr(exporting, "_convert", lambda _, *rest: convert(other, *rest))
    with pytest.raises(SelfsumError, match="does not write as its original does"):
        selfsum.export(chat_model, out, int8, documents=0)
    assert (out / "model.bin").read_bytes() == earlier


def test_export_compares_in_float32_on_the_device_asked_for(bart, random_checker, tmp_path, cuda, monkeypatch):
    selfsum.export(bart, tmp_path, documents=1, checker=random_checker, device="cpu")
    assert not cuda.waits
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: True)
    monkeypatch.setattr(exporting, "_compare", lambda both, *_: {"bf16": both[0].settings.bf16})
    assert selfsum.export(bart, tmp_path, documents=1, checker=None)["bf16"] is False and cuda.waits


@pytest.mark.parametrize("cublas", [False, True])
def test_an_engine_that_cannot_decode_on_the_gpu_takes_the_cpu(cublas, models, documents, cuda, monkeypatch, capsys):
    def missing(*_, **__):
        raise RuntimeError("Library libcublas.so.12 is not found or cannot be loaded")

    def engine(real, folder, device="cpu", **_):
        asked.append(device)
        return (
            real(folder)
            if cublas or device == "cpu"
            else SimpleNamespace(translate_batch=missing, generate_batch=missing)
        )

    asked = []
    for name in ("Translator", "Generator"):
        monkeypatch.setattr(ctranslate2, name, partial(engine, getattr(ctranslate2, name)))
    written = open_summarizer(models[1], max_new_tokens=4)(documents)
    assert asked == ["cuda"] + ["cpu"] * (not cublas)
    assert (
        "libcublas.so.12 is not found or cannot be loaded), so it runs on the CPU" in capsys.readouterr().err
    ) != cublas
    assert written == open_summarizer(models[0], max_new_tokens=4, device="cpu")(documents)


@pytest.mark.parametrize("rule", ["repetition_penalty", "bad_words_ids", "suppress_tokens", "eos_token_id"])
def test_an_export_keeps_its_checkpoints_rules(rule, make_model, documents, tmp_path, capsys):
    usual = open_summarizer(original := make_model("bart"), max_new_tokens=8).generate(documents)
    token, stored = usual[1][2], transformers.GenerationConfig.from_pretrained(original)
    values = {"repetition_penalty": 3.0, "bad_words_ids": [[token]], "suppress_tokens": [token]}
    stored.update(**{rule: values.get(rule, [2, token])}, encoder_repetition_penalty=1.0001)
    stored.save_pretrained(original)
    selfsum.export(original, tmp_path, documents=0)
    before, after = (open_summarizer(name, max_new_tokens=8).generate(documents) for name in (original, tmp_path))
    assert usual != before == after and "without the original model's encoder_rep" in capsys.readouterr().err


def test_an_export_ends_where_its_original_does(make_model, documents, tmp_path):
    eager = open_summarizer(make_model("bart"))
    eager.model.final_logits_bias[0, eager.end] = 50
    eager.save(tmp_path / "eager", "")
    selfsum.export(tmp_path / "eager", tmp_path / "out", documents=0)
    before, after = (open_summarizer(tmp_path / own, min_new_tokens=3).generate(documents) for own in ("eager", "out"))
    assert before == after and {(len(ids), ids[-1]) for ids in after} == {(4, eager.end)}


def test_an_exports_drafts_depend_on_the_document_and_its_seed_alone(models, documents):
    writer = open_summarizer(models[1], max_new_tokens=8, min_new_tokens=8)

    def drafts(*seeds):
        rngs = [torch.Generator().manual_seed(seed) for seed in seeds]
        return writer._sample(documents[-len(seeds) :], 3, rngs, Sampler(writer, SamplerSettings(temperature=3)))

    assert drafts(1, 2)[3:] == drafts(2) != drafts(3) and len({tuple(ids) for ids in drafts(2)}) == 3
    assert not {token for ids in drafts(1, 2) for token in ids} & set(writer.invisible)


def test_an_export_can_be_verified(models, t5, random_checker):
    summary = selfsum.summarize(NEWS, models[1], verify=True, words=6, predictor=t5, checker=random_checker)
    assert summary and all(own["supported"] for own in summary.sentences)


def test_export_reports_agreement_and_replaces_only_an_export(trained, random_checker, tmp_path, capsys):
    command = ["export", str(trained.folder), "--out", str(out := tmp_path / "fast"), "--documents", "4"]
    assert main([*command, "--checker", random_checker]) == 0
    report, size = json.loads(capsys.readouterr().out), (out / "model.bin").stat().st_size
    assert report["identical"] == report["documents"] == 4 and report["pass_rate_before"] == report["pass_rate_after"]
    assert open_summarizer(out).settings == open_summarizer(trained.folder).settings
    assert main([*command, "--checker", "none", "--int8"]) == 0 and (out / "model.bin").stat().st_size < size
    (out / "notes.txt").touch()
    assert main(command) == 1 and "other than an export" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["fast"]
    with pytest.raises(SelfsumError, match="no setting length_decay_start"):
        open_summarizer(out, length_decay_start=3)
    with pytest.raises(SelfsumError, match="is an exported model"):
        load_summarizer(out)
    (out / "model.bin").write_bytes((out / "model.bin").read_bytes()[:100])
    with pytest.raises(SelfsumError, match="Export it again"):
        open_summarizer(out)


@pytest.fixture(scope="module")
def client(bart, random_checker):
    with TestClient(
        load_app(bart, checker=random_checker, max_new_tokens=5, max_body_bytes=20_000, max_waiting=8)
    ) as own:
        yield own


def test_the_server_answers_as_the_python_calls_do(client, bart, random_checker):
    summary = selfsum.summarize(NEWS, bart, max_new_tokens=5)
    assert client.post("/summarize", json={"id": "a", "document": NEWS}).json() == {"id": "a", "summary": summary}
    assert [own["id"] for own in client.post("/summarize", json=[{"document": NEWS}] * 2).json()] == [1, 2]
    checked = client.post("/check", json={"document": NEWS, "summary": "A ferry sank."}).json()
    assert checked == {"id": 1} | selfsum.check(NEWS, "A ferry sank.", random_checker).as_dict()
    assert client.get("/health").json() == {"status": "ok", "waiting": 0} and 'id="api"' in client.get("/docs").text
    schema = client.get("/openapi.json").json()
    assert set(schema["paths"]) == {"/summarize", "/check", "/health"}
    assert all(
        "/Refusal" in str(schema["paths"][path]["post"]["responses"]["422"]) for path in ("/summarize", "/check")
    )
    assert schema["components"]["schemas"]["Refusal"]["properties"]["detail"]["type"] == "string"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        ("", 422, "The body: Field required"),
        ('{"document": ', 422, "not valid JSON"),
        ('"Fog"', 422, "must be an object"),
        ('{"text": "Fog"}', 422, "document: Field required"),
        ('{"document": 3}', 422, "document: Input should be a valid string"),
        ('[{"document": "Fog"}, {"document": " "}]', 422, "row 2, document: It is blank"),
        ('{"document": "Fog", "words": 3}', 422, "words: There is no such field"),
        (r'{"document": "Fog \ud83d"}', 422, "lone surrogate"),
        (r'{"document": "Fog", "\ud83d": 1}', 422, "lone surrogate"),
        pytest.param("[" * 5000 + "]" * 5000, 400, "parsing the body", id="deep"),
        pytest.param(json.dumps([{"document": "Fog"}] * 9), 413, "8 rows at most", id="many"),
        pytest.param(iter([b" " * 15_000] * 2), 413, "20,000 bytes", id="large, of no declared length"),
        pytest.param(" " * 30_000, 413, "20,000 bytes", id="large"),
    ],
)
def test_bad_input_is_refused_with_its_cause(client, body, status, cause):
    answer = client.post("/summarize", content=body, headers={"Content-Type": "application/json"})
    assert answer.status_code == status and cause in answer.json()["detail"]


@pytest.mark.parametrize("headers", [{}, {"Content-Type": "text/plain"}])
def test_only_json_is_accepted(client, headers):
    answer = client.post("/summarize", content='{"document": "Fog"}', headers=headers)
    assert answer.status_code == 415 and "application/json" in answer.json()["detail"]


class Gated(Job):
    "Repeats its documents once the gate opens, and fails on pirates. What is urgent does not wait."

    terms = conclude = None

    def __init__(self):
        super().__init__([4])
        self.gate, self.batches = threading.Event(), []

    def work(self, rows, counts):
        self.batches.append(len(rows))
        assert rows[0]["document"] == "urgent" or self.gate.wait(60)
        if any(row["document"] == "pirates" for row in rows):
            raise SelfsumError("Pirates.")
        return [{"summary": row["document"]} for row in rows]


def test_waiting_requests_share_a_batch_but_not_a_failure_and_the_queue_is_bounded():
    job, texts = Gated(), ["a", "b", "c", "d", "e", "pirates", "g"]
    with TestClient(create_app(job, None, ServerSettings(max_waiting=7))) as client, ThreadPoolExecutor(7) as clients:
        asked = []
        for text in texts:
            asked.append(clients.submit(client.post, "/summarize", json={"document": text}))
            while not job.batches or client.get("/health").json()["waiting"] < len(asked):
                assert not asked[-1].done()
                time.sleep(0.01)
        full = client.post("/summarize", json={"document": "h"})
        job.gate.set()
        answers = [own.result().json() for own in asked]
        assert client.post("/check", json={"document": "a", "summary": "a"}).status_code == 404
    assert (full.status_code, full.headers["Retry-After"]) == (429, "1") and job.batches == [1, 4, 2, 1, 1]
    assert [own.get("summary") for own in answers] == [*"abcde", None, "g"] and answers[5] == {"detail": "Pirates."}


@pytest.fixture
def gated():
    "A gated job behind a real server, and a function that sends it rows and gives the open connection."
    job, connections = Gated(), []
    server = _Server(uvicorn.Config(create_app(job, None, ServerSettings()), log_level="warning"))

    def send(rows, whole=True):
        connections.append(connection := HTTPConnection(*listener.getsockname(), timeout=60))
        body = json.dumps([{"document": text} for text in rows]).encode()
        headers = {"Content-Type": "application/json", "Content-Length": len(body) + (not whole)}
        connection.request("POST", "/summarize", body, headers)
        return connection

    def waiting():
        return json.load(urlopen("http://{}:{}/health".format(*listener.getsockname())))["waiting"]

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (thread := threading.Thread(target=server.run, args=([listener],))).start()
        yield SimpleNamespace(job=job, send=send, waiting=waiting, server=server, thread=thread)
        job.gate.set()
        server.should_exit = True
        for connection in connections:
            connection.close()
        thread.join()


@pytest.mark.parametrize("long", [["word " * 10_000], ["word " * 3000], ["a"] * 256], ids=["book", "essay", "many"])
def test_long_work_does_not_hold_up_short(gated, long):
    first = gated.send(long)
    wait_until(lambda: len(gated.job.batches), 1)
    assert json.load(gated.send(["urgent"]).getresponse()) == [{"id": 1, "summary": "urgent"}]
    assert gated.waiting() == len(long)
    gated.job.gate.set()
    assert [own["summary"] for own in json.load(first.getresponse())] == long


@pytest.mark.parametrize(("texts", "begun"), [(["a"] * 256, 4), (["word " * 11_000] * 4, 1)], ids=["many", "long"])
def test_the_rows_of_a_client_that_has_left_are_dropped(gated, texts, begun):
    leaver = gated.send(texts)
    wait_until(lambda: gated.job.batches, [begun])
    leaver.close()
    wait_until(gated.waiting, 0)
    stayer = gated.send(["b"] * 60)
    wait_until(gated.waiting, 60)
    gated.job.gate.set()
    assert len(json.load(stayer.getresponse())) == 60 and sum(gated.job.batches) == begun + 60


def test_stopping_answers_whole_requests_and_waits_for_no_half(gated, capfd):
    half, whole = gated.send(["a"], whole=False), gated.send(["b"])
    wait_until(lambda: gated.job.batches, [1])
    gated.server.should_exit = True  # as Ctrl-C does
    with pytest.raises(ConnectionError):
        half.getresponse()
    gated.job.gate.set()
    assert json.load(whole.getresponse())[0]["summary"] == "b"
    gated.thread.join(60)
    assert not gated.thread.is_alive() and "Traceback" not in capfd.readouterr().err


def test_a_short_summary_is_the_same_while_a_long_one_is_drafted(bart, t5, rows, monkeypatch):
    settings = {"long_documents": "whole", "predictor": t5, "words": 8, "drafts": 0, "max_document_tokens": 200}
    drafting, done, search, caps = threading.Event(), threading.Event(), Summarizer._search, []

    def held(self, texts):
        caps.append(self.model.generation_config.max_new_tokens)
        if len(texts) > 1:
            drafting.set()
            assert done.wait(60)
        return search(self, texts)

    monkeypatch.setattr(Summarizer, "_search", held)
    monkeypatch.setattr("selfsum.apps.server.SHORT", 1500)
    short, long = {"document": rows[0]["document"][:200]}, {"document": rows[0]["document"] + rows[1]["document"]}
    with TestClient(load_app(bart, checker="none", **settings)) as client, ThreadPoolExecutor(1) as other:
        alone, asked = client.post("/summarize", json=short).json(), other.submit(client.post, "/summarize", json=long)
        assert drafting.wait(60)
        meanwhile = client.post("/summarize", json=short).json()
        done.set()
        assert asked.result().status_code == 200 and meanwhile == alone and caps[0] == caps[2] != caps[1]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_dropped_file_is_read_as_the_commands_read_it(suffix, tmp_path):
    file, table = tmp_path / f"My news{suffix.upper()}", pandas.DataFrame({"Text": [NEWS, "**Fog** fell 🌫."]})
    if stored := sorted((ROOT / "tests" / "inputs").glob(f"*{suffix}")):
        file.write_bytes(stored[0].read_bytes())
    elif suffix == ".parquet":
        table.to_parquet(file)
    else:
        file.write_text(table.to_json(orient="records", lines=True) if "json" in suffix else f"text\n<p>{NEWS}</p>")
    headers = {"Content-Type": "application/octet-stream"}
    app = create_app(Gated(), None, ServerSettings())
    read = TestClient(app).put("/page/file", params={"name": file.name}, content=file.read_bytes(), headers=headers)
    expected = [row["document"] for _, row in Reader(file, FileSettings())]
    assert [row["document"] for row in read.json()["rows"]] == expected and all(expected)


def test_a_port_in_use_and_a_missing_extra_are_one_line(bart, monkeypatch, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(["serve", bart, "--port", str(taken.getsockname()[1])]) == 1
    assert "Cannot listen on 127.0.0.1" in capsys.readouterr().err
    monkeypatch.delitem(sys.modules, "selfsum.apps.server")
    monkeypatch.setitem(sys.modules, "fastapi", None)
    assert main(["serve", bart]) == 1 and 'pip install ".[serve]"' in capsys.readouterr().err
