"""Files as people save them, and corpora from every source."""

import json
import socket

import datasets
import huggingface_hub
import pandas as pd
import pytest

from selfsum import SelfsumError
from selfsum.data.columns import standardize
from selfsum.data.corpus import load_corpus
from selfsum.data.export import write_rows
from selfsum.data.files import FileSettings, read_rows

CLEAN = [
    {"id": "007", "document": 'Café "Orm",\nshut; again', "summary": "NA"},
    {"id": "8", "document": "b", "summary": ""},
]
CSV = 'id,document,summary\n007,"Café ""Orm"",\nshut; again",NA\n8,b,\n'
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in CLEAN)


def read(path, **settings):
    return standardize(read_rows(path, FileSettings(**settings)), FileSettings(**settings))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", '\nID; Article ;HIGHLIGHTS\n007;"Café ""Orm"",\nshut; again";NA\n;;\n\n8;b\n'),
        ("a.tsv", 'id\ttext\tabstract\n007\t"Café ""Orm"",\nshut; again"\tNA\n8\tb\t\n'),
        ("a.jsonl", "\ufeff\n" + LINES.replace("\n", "\r\n\r\n")),
        ("a.json", LINES),
        ("a.json", json.dumps(CLEAN, indent=2)),
    ],
)
def test_text_files_read_like_clean_ones(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read(tmp_path / name) == CLEAN


@pytest.mark.parametrize(("name", "method"), [("a.xlsx", "to_excel"), ("a.parquet", "to_parquet")])
def test_binary_files(tmp_path, name, method):
    getattr(pd.DataFrame(CLEAN), method)(tmp_path / name, index=False)
    assert read(tmp_path / name) == CLEAN


@pytest.mark.parametrize(
    ("name", "content", "message", "remedy"),
    [
        ("a.csv", CSV.encode("cp1252"), "--encoding", {"encoding": "cp1252"}),
        ("a.csv", CSV.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
        ("a.csv", b"My export\n" + CSV.encode(), "--skip-rows", {"skip_rows": 1}),
        ("a.csv", CSV.replace("document", "story").encode(), "'id', 'story', 'summary'", {"document_column": "Story"}),
        ("a.csv", CSV.replace("summary", "summary,text").encode(), "Several columns", {"document_column": "document"}),
        ("a.csv", b'id,document\n1,a\n2,"b\n3,c\n', "line 3", None),
        ("a.jsonl", LINES.encode() + b"{oops\n", r"a\.jsonl, line 3", None),
        ("a.jsonl", b'"text"\n', "line 1: expected an object", None),
        ("a.jsonl", b'{"document": {"a": 1}}\n', "row 1 holds a dict", None),
        ("a.jsonl", b"\n", "no rows", None),
        ("a.xlsx", b"not a workbook", "cannot be read", None),
        ("a.pdf", b"%PDF", "not of a kind", None),
    ],
)
def test_a_bad_file_names_its_cause(tmp_path, name, content, message, remedy):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SelfsumError, match=message):
        read(tmp_path / name)
    if remedy:
        assert read(tmp_path / name, **remedy) == CLEAN


def test_an_enormous_document_is_refused():
    with pytest.raises(SelfsumError, match="the limit is 1,000,000"):
        standardize([{"document": "a" * 1_000_001}])


def test_the_sample():
    corpus = load_corpus("sample")
    assert [len(split) for split in (corpus.train, corpus.validation, corpus.test)] == [48, 16, 16]
    assert all(len(references) == 1 for references in corpus.train["references"])


def test_one_file_is_split_reproducibly_and_without_leaks(tmp_path, rows, capsys):
    messy = [*rows, *({"document": row["document"] + " "} for row in rows), {"document": " "}]
    write_rows(messy, tmp_path / "a.jsonl")
    write_rows(messy[::-1], tmp_path / "b.jsonl")
    first, second = (
        [{text.strip() for text in split["document"]} for split in (corpus.train, corpus.validation, corpus.test)]
        for corpus in (load_corpus(tmp_path / "a.jsonl"), load_corpus(tmp_path / "b.jsonl"))
    )
    assert first == second and list(map(len, first)) == [40, 4, 4] and len(set.union(*first)) == 48
    assert "Skipping 1 row without a document" in capsys.readouterr().err


def test_a_folder_of_texts(tmp_path):
    for name in "abc":
        (tmp_path / f"{name}.txt").write_text(f"Story {name}.\n")
    corpus = load_corpus(tmp_path)
    assert sorted([*corpus.train["id"], *corpus.validation["id"], *corpus.test["id"]]) == ["a", "b", "c"]
    (tmp_path / "c.txt").unlink()
    with pytest.raises(SelfsumError, match="too few"):
        load_corpus(tmp_path)


def test_the_data_folder_comes_first_and_says_so(tmp_path, rows, monkeypatch, capsys):
    write_rows(rows[:20], tmp_path / "xsum" / "train.jsonl")
    write_rows(rows[19:25], tmp_path / "xsum" / "validation.csv")
    monkeypatch.setenv("SELFSUM_DATA_DIR", str(tmp_path))
    corpus = load_corpus("xsum")
    assert [len(split) for split in (corpus.train, corpus.validation, corpus.test)] == [18, 6, 1]
    said = capsys.readouterr().err
    assert "from SELFSUM_DATA_DIR" in said and "1 training document also found" in said


def test_a_hub_corpus_gets_our_columns(rows, monkeypatch):
    table = datasets.Dataset.from_list([{"article": row["document"], "highlights": row["summary"]} for row in rows])
    asked = []
    monkeypatch.setattr(huggingface_hub.HfApi, "dataset_info", lambda *_, **__: None)
    monkeypatch.setattr(datasets, "load_dataset", lambda *names: asked.append(names) or {"train": table})
    corpus = load_corpus("cnndm")
    assert asked == [("abisee/cnn_dailymail", "3.0.0")]
    row = corpus.train[0]
    assert row["references"] == [rows[int(row["id"]) - 1]["summary"]]


def test_an_unreachable_hub_names_the_remedies(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(SelfsumError, match=r"SELFSUM_DATA_DIR.*your own file.*'sample'"):
            load_corpus("xsum")
