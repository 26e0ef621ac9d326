"""The tutorial's code, taken from its page and run in order, with tiny models in place of the real ones."""

import json
import re
import shlex
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from conftest import ROOT
from fastapi.testclient import TestClient

from selfsum.cli.main import main
from selfsum.data.files import read_rows
from selfsum.data.output import write_rows

PAGE = (ROOT / "nbs" / "guides" / "tutorial.qmd").read_text(encoding="utf-8")


def steps():
    "Each shell command as its words, and each Python block as the command `python CODE`."
    for language, code in re.findall(r"^```(\w+)\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL):
        yield from (
            [["python", code]] if language == "python" else map(shlex.split, code.replace("\\\n", "").splitlines())
        )


def test_the_tutorial_runs(tiny, random_checker, model_server, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    apps, answers = [], {}
    chat = "Customer: My ticket for ferry {} will not scan at the gate.\nAgent: Please download it again."
    write_rows([{"document": chat.format(n)} for n in range(10)], "chats.jsonl")
    model_server.reply = lambda request: "The ticket did not scan."
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, sockets: apps.append(server.config.app))
    models = {name: tiny[name] for name in ("model", "predictor", "judge", "truth_judge")} | {"checker": random_checker}

    def smaller(command, *arguments):
        "What is added to a command of the page."
        if command == "train":
            own = models | {"updates": 1, "max_new_tokens": 12, "warm_start_documents": 2, "choosing_documents": 2}
        else:
            own = {"checker": random_checker} | ({"port": 0} if command == "serve" else {})
        return [f"--set={name}={value}" for name, value in own.items()]

    for program, *words in steps():
        if program == "selfsum":
            assert "--set" not in words
            words = [tiny["model"] if word == "google/flan-t5-base" else word for word in words]
            assert main([*words, *smaller(*words)]) == 0, capsys.readouterr().err
        elif program == "python":
            exec(words[0].replace('"student")', f'"student", checker={random_checker!r})'), {})
        elif program == "curl":
            path, flags = urlsplit(words[0]).path, dict(zip(words[1::2], words[2::2], strict=True))
            with TestClient(apps[0], "http://127.0.0.1") as client:
                answers[path] = client.post(path, content=flags["-d"], headers=[flags["-H"].split(": ")]).json()
        else:
            assert [program, words[0]] == ["pip", "install"]
            extras = re.findall(r"^(\w+)_requirements", (ROOT / "settings.ini").read_text(), re.MULTILINE)
            assert set(re.findall(r"\w+", words[1])) <= set(extras)

    named = set(re.findall(r"`([\w/]+\.(?:csv|html))`", PAGE))
    assert "runs/mine/report.html" in named and all(Path(name).is_file() for name in named)
    assert [list(row) for row in read_rows("summaries.csv")] == [["id", "document", "summary", "sentences"]] * 5
    assert all(own["supported"] for row in read_rows("summaries.csv") for own in json.loads(row["sentences"]))
    assert json.loads(Path("student/export.json").read_bytes())["identical"] == 2
    assert "what is still open" in model_server.requests[0]["task"] and answers["/summarize"]["sentences"]
    assert "summary" in answers["/summarize"] and answers["/check"]["sentences"][0]["doubted"][0]["text"] == "25"
