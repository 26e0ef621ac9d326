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
from selfsum.data.files import FileSettings
from selfsum.data.output import write_rows
from selfsum.data.reading import Reader
from selfsum.data.sources import SourceSettings, open_splits

CLEAN = [
    {"id": "007", "document": 'Café "Orm",\nshut; again', "summary": "NA"},
    {"id": "8", "document": "b", "summary": ""},
]
CSV = 'id,document,summary\n007,"Café ""Orm"",\nshut; again",NA\n8,b,\n'
LINES = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in CLEAN)


def read(path, **settings):
    return [row for _, row in Reader(path, FileSettings(**settings))]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CSV),
        ("a.CSV", "\ufeff" + CSV.replace("\n", "\r\n")),
        ("a.csv", '\nID; Article ;HIGHLIGHTS\n007;"Café ""Orm"",\nshut; again";NA\n;;\n\n8;b\n'),
        ("a.tsv", 'id\ttext\tabstract\n007\t"Café ""Orm"",\nshut; again"\tNA\n8\tb\t\n'),
        ("a.jsonl", "\ufeff\n" + LINES.replace("\n", "\r\n\r\n")),
        ("a.json", LINES),
        ("a.json", json.dumps({name: [row[name] for row in CLEAN] for name in CLEAN[0]})),
        ("a.json", pd.DataFrame(CLEAN).to_json()),
        ("a.csv", "Summary\n\n" + CSV),
        ("a.csv", 'Exported,2031-01-01,\n"Notes: id, text;\nsummary, text",,\nText,,Labels\n' + CSV),
        ("a.csv", 'sep=|\nid|document|summary\n007|"Café ""Orm"",\nshut; again"|NA\n8|b|\n'),
        ("a.csv", 'News, May, 2031\nid;text;summary\n007;"Café ""Orm"",\nshut; again";NA\n8;b;\n'),
        ("a.json", json.dumps(CLEAN, indent=2)),
        ("a.json", json.dumps({"count": 2, "links": [{"next": None}], "articles": CLEAN})),
        *[("a.json", pd.DataFrame(CLEAN).to_json(orient=layout)) for layout in ("split", "table", "index")],
        ("a.json", pd.DataFrame(CLEAN).set_index("id").to_json(orient="index")),
        ("a.jsonl", "```json\n// May\n" + LINES.replace("}\n", ", }\n# a note {\n") + "```"),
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
        ("a.csv", CSV.encode("utf-16-le"), "--encoding", {"encoding": "utf-16-le"}),
        ("a.csv", b"Note\n" * 30 + CSV.encode(), "--skip-rows", {"skip_rows": 30}),
        ("a.csv", CSV.replace("document", "story").encode(), "'id', 'story', 'summary'", {"document_column": "Story"}),
        ("a.csv", CSV.replace("summary", "summary,text").encode(), "Several columns", {"document_column": "document"}),
        ("a.csv", b'id,document\n1,a\n2,"b\n3,c\n', "line 3", None),
        ("a.jsonl", LINES.encode() + b"{oops\n", r"a\.jsonl, line 3", None),
        ("a.jsonl", b'"text"\n', "line 1: expected an object", None),
        ("a.jsonl", b'{"document": {"a": 1}}\n', "row 1 holds a dict", None),
        ("a.jsonl", b"\n", "no rows", None),
        ("a.jsonl", b'{"text": "a, }" "b"}\n', "line 1: not valid JSON", None),
        ("a.json", json.dumps({"train": CLEAN, "test": CLEAN}).encode(), "several lists of rows: train, test", None),
        ("a.json", b'{"page": {"rows": [{"text": "a"}]}}', r"a\.json: No column .*--document-column\.$", None),
        ("a.txt", "Fog".encode("utf-16-le"), "null characters", None),
        ("a.xlsx", b"not a workbook", "cannot be read", None),
        ("a.pdf", b"%PDF", "cannot be read", None),
        ("a.docx", b"PK", "cannot be read", None),
        ("a.rtf", b"{}", "not of a kind", None),
        ("a.json", json.dumps(CLEAN).encode()[:-1], "end of the array is missing", None),
        ("a.jsonl", b'{"document": "a"\n{"document": "b"}\n', "line 1: not valid JSON", None),
        ("a.tsv", b'id\tdocument\n1\t"Cut\nshort', "line 2: broken quoting", None),
        pytest.param("a.json", b'{"document":' + b"[" * 2000 + b"]" * 2000 + b"}", "32 deep", None, id="deepest"),
        pytest.param("a.jsonl", b'{"text": "a", "x":' + b"[" * 40 + b"]" * 40 + b"}", "row 1 nests", None, id="deep"),
        pytest.param("a.txt", b"a" * 1_000_001, "limit is 1,000,000", None, id="long"),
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


def test_a_hub_id_has_its_known_configuration_and_others_list_theirs(monkeypatch):
    def load(name, config):
        if config is None:
            raise ValueError("Config name is missing.\nPlease pick one among the available configs: ['en', 'cs']")
        return {"train": datasets.Dataset.from_dict({"article": [config, "b", "c"]})}

    monkeypatch.setattr(huggingface_hub.HfApi, "dataset_info", lambda *_, **__: None)
    monkeypatch.setattr(datasets, "load_dataset", load)
    assert open_splits("abisee/cnn_dailymail", SourceSettings())["train"][0]["document"] == "3.0.0"
    with pytest.raises(SelfsumError, match="dataset_config=NAME: 'en', 'cs'"):
        load_corpus("some/news")


def test_a_corpus_is_never_stale(tmp_path, rows):
    write_rows(rows, tmp_path / "a.jsonl")
    first = load_corpus(tmp_path / "a.jsonl")
    write_rows(rows[1:], tmp_path / "a.jsonl")
    assert load_corpus(tmp_path / "a.jsonl").fingerprint() != first.fingerprint()


def test_an_unreachable_hub_names_the_remedies(monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(SelfsumError, match=r"SELFSUM_DATA_DIR.*your own file.*'sample'"):
            load_corpus("xsum")
