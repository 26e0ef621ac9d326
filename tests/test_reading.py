"""One reader for every source, and files that read back as they were written."""

import json
import random
import sys
from heapq import nsmallest
from pathlib import Path

import datasets
import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import selfsum
from selfsum import SelfsumError
from selfsum.cli.main import main
from selfsum.data import json_rows, tables
from selfsum.data.corpus import load_corpus
from selfsum.data.files import FileSettings, read_rows
from selfsum.data.output import write_rows
from selfsum.data.reading import Reader, column
from selfsum.metrics.meteor import _align
from selfsum.metrics.rouge import rouge
from selfsum.models.kinds import load_summarizer
from selfsum.text.lexicon import stemmer

REFERENCES = ["It's shut, for now.", 'They say "no".\nFog fell.']


def saved(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return folder / name


@pytest.mark.parametrize("kind", [list, np.array, json.dumps])
@pytest.mark.parametrize(("name", "method"), [("a.csv", "to_csv"), ("a.xlsx", "to_excel")])
def test_lists_as_pandas_saves_them(tmp_path, kind, name, method):
    frame = pd.DataFrame({"summary": ["a", "b"], "references": [str(kind(REFERENCES)), "[]"]})
    getattr(frame, method)(tmp_path / name)
    for source in (tmp_path / name, frame):
        assert column(source, "references", FileSettings()) == [REFERENCES, []]


TEXT = st.text("ab \t\n'\"=-+@[],;1.\\", max_size=8) | st.sampled_from(['["a"]', "'['a', 'b']", "[]", "'-1", "sep=;"])


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(TEXT, TEXT, st.lists(TEXT.filter(str.strip), max_size=3)), min_size=1, max_size=3))
def test_what_is_written_reads_back_unchanged(tmp_path_factory, cells):
    rows = [{"id": f"={i}", "summary": a, "note": b, "references": c} for i, (a, b, c) in enumerate(cells)]
    for suffix in (".csv", ".tsv", ".json", ".jsonl"):
        write_rows(rows, path := tmp_path_factory.getbasetemp() / f"again{suffix}")
        read = Reader(path, FileSettings(), ["summary"])
        assert [raw | {"references": row["references"]} for raw, row in read] == rows


@pytest.mark.parametrize("last", ["Rain fell.", 'It rose 3"', '"Go," she said.'])
def test_a_tsv_text_may_open_with_a_quotation_mark(tmp_path, last):
    file = saved(tmp_path, "a.tsv", f'summary\treference\n"We will rebuild, he said.\tOne.\n{last}\tTwo.\n')
    assert [row["summary"] for row in read_rows(file)] == ['"We will rebuild, he said.', last]


@pytest.mark.parametrize("text", ["kind,story\narticle,Fog\n", 'story\n"Fog\ntext, summary\nfell"\n'])
def test_a_value_is_not_taken_for_the_header(tmp_path, text):
    (row,) = read_rows(saved(tmp_path, "a.csv", text))
    assert row["story"].startswith("Fog")


def test_a_workbook_with_notes_and_with_a_stray_cell(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    sheet = book.create_sheet()
    for row in (["May's news"], [], [None, "ID", "Text"], [None, 12.0, "'=Fog", "aside"]):
        sheet.append(row)
    book.save(tmp_path / "a.xlsx")
    assert read_rows(tmp_path / "a.xlsx") == [{"column 1": "", "ID": "12", "Text": "=Fog", "column 4": "aside"}]
    sheet["XFD1048576"] = "x"
    book.save(tmp_path / "a.xlsx")
    with pytest.raises(SelfsumError, match="row 1048576: a cell lies beyond the limit"):
        read_rows(tmp_path / "a.xlsx")


def test_half_an_emoji_is_replaced(tmp_path):
    file = saved(tmp_path, "a.jsonl", r'{"id": "\udc00", "text": "Fair \ud83d, \ud83d\ude00"}')
    assert read_rows(file) == [{"id": "\ufffd", "text": "Fair \ufffd, 😀"}]
    assert column("Fair \ud83d", "document", FileSettings()) == ["Fair \ufffd"]


@pytest.mark.parametrize("indent", [None, 1])
def test_an_array_that_is_longer_than_one_reading(tmp_path, indent):
    rows = [{"text": 'é"\n' * (i * 997 % 9000), "n": [i, True, None]} for i in range(60)]
    assert read_rows(saved(tmp_path, "a.json", json.dumps(rows, indent=indent))) == rows


@pytest.mark.parametrize(
    ("module", "name", "text"), [(json_rows, "a.json", '{\n"text": "'), (tables, "a.csv", "text\n")]
)
def test_an_endless_row_is_refused(tmp_path, monkeypatch, module, name, text):
    monkeypatch.setattr(module, "MAX_ROW", 1000)
    with pytest.raises(SelfsumError, match="1,000 characters"):
        read_rows(saved(tmp_path, name, text + "a" * 5000))


def test_every_kind_of_source_gives_the_same_texts(tmp_path):
    texts = ["Fog fell.", ""]
    frame = pd.DataFrame({"Story": pd.array(["Fog fell.", None], "string"), 0: [1, 2]})
    write_rows(rows := [{"Story": text} for text in texts], tmp_path / "a.json")
    for source in (frame, rows, iter(rows), {"Story": texts}, datasets.Dataset.from_list(rows), tmp_path / "a.json"):
        assert column(source, "document", FileSettings(document_column="story")) == texts
    for source in (texts, frame["Story"], np.array(texts), [saved(tmp_path, "a.txt", texts[0]), None]):
        assert column(source, "document", FileSettings()) == texts


@pytest.mark.parametrize("source", [b"Fog", 3, None, {"text": "Fog"}, [object()], [{"Fog"}], datasets.DatasetDict()])
def test_the_wrong_kind_of_source_is_refused(source):
    with pytest.raises(SelfsumError):
        column(source, "document", FileSettings())


def test_a_column_that_turns_up_late_is_found():
    rows = [{"text": "a"}] * 5 + [{"text": "b", "summary": "c"}]
    assert list(Reader(rows, FileSettings(), ahead=2))[-1][1] == {"id": 6, "document": "b", "summary": "c"}


def test_the_output_is_tried_first_and_is_never_the_input(tmp_path, monkeypatch, capsys):
    file = saved(tmp_path, "in.jsonl", '{"summary": " ", "reference": "a"}\n')
    (tmp_path / "folder.csv").mkdir()
    for path in (file / "out.csv", tmp_path / "folder.csv"):
        with pytest.raises(SelfsumError, match="Cannot write"):
            write_rows([], path)
    with file.open() as stdin:
        monkeypatch.setattr(sys, "stdin", stdin)
        assert main(["evaluate", "-", "--out", str(file)]) == 1 and "would replace" in capsys.readouterr().err
    monkeypatch.setenv("HOME", str(tmp_path))
    assert main(["evaluate", str(file), "--out=~/in.jsonl"]) == 1
    assert main(["evaluate", str(file), "--metrics", "chrf", "--out=~/x.csv"]) == 0
    assert (tmp_path / "x.csv").exists() and not Path("~").exists()
    assert "1 of 1 summaries are blank" in capsys.readouterr().err


def test_evaluate_takes_its_columns_from_any_source(tmp_path):
    write_rows([{"story": "fog fell"}], tmp_path / "a.csv")
    result = selfsum.evaluate(
        {"summary": ["fog"]},
        pd.DataFrame({"reference": ["fog"]}),
        tmp_path / "a.csv",
        "rouge, stats",
        document_column="story",
        stats_tokenizer="whitespace",
    )
    assert (result["rouge1"], result["compression"]) == (1, 2)


def plain_alignment(summary, reference, size):
    "The beam search that makes every continuation."
    stem, beam = stemmer("snowball"), [(0, 0, 0, 0, 0, ())]
    for i, word in enumerate(summary):
        grown = [(old[0] + 1, *old[1:]) for old in beam]
        for a, b, c, d, used, pairs in beam:
            for j, other in enumerate(reference):
                if stem(word) == stem(other) and not used >> j & 1:
                    costs = b + (word != other), c + (pairs[-1:] != ((i - 1, j - 1),)), d + abs(i - j)
                    grown.append((a, *costs, used | 1 << j, (*pairs, (i, j))))
        beam = nsmallest(size, grown)
    return beam[0][-1]


def test_meteor_aligns_as_the_plain_search_does():
    rng = random.Random(0)
    for _ in range(300):
        texts = [rng.choices(["a", "b", "c", "boat", "boats"], k=rng.randrange(14)) for _ in range(2)]
        assert _align(*texts, size := rng.choice([1, 3, 40])).pairs == plain_alignment(*texts, size)


def test_the_reward_takes_a_table_that_holds_both_texts(t5):
    reward, table = selfsum.PredictorReward(t5), pd.DataFrame({"text": ["Pump failed."], "summary": ["Pump broken."]})
    assert reward(table) == reward(["Pump failed."], ["Pump broken."]) and len(reward.explain_all(table)) == 1


def test_a_text_is_never_taken_for_a_list_of_characters(t5):
    reward = selfsum.PredictorReward(t5)
    assert reward("Pump failed.", "Pump broken.") == reward(pd.Series(["Pump failed."]), ["Pump broken."])
    for call in (
        lambda: reward(["a", "b"], "cd"),
        lambda: reward.explain(["a", "b"], ["c", "d"]),
        lambda: selfsum.PredictorReward(t5, idf="Pump failed."),
        lambda: load_summarizer(t5)("Pump failed."),
        lambda: rouge("ab", "ab"),
        lambda: write_rows({"id": 1}),
    ):
        with pytest.raises(SelfsumError):
            call()


def test_a_table_trains_as_its_file_does_and_resumes(rows, tiny, tmp_path):
    write_rows(rows, tmp_path / "a.csv")
    quick = tiny | {"updates": 1, "test_documents": 0, "validation_documents": 1}
    run = selfsum.train(pd.DataFrame(rows), **quick)
    assert run.config["data_fingerprint"] == load_corpus(tmp_path / "a.csv").fingerprint()
    assert selfsum.train(datasets.DatasetDict(train=datasets.Dataset.from_list(rows)), **quick).folder == run.folder
