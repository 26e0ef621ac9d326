"""The judged sets, from small invented files in the layouts that their makers use."""

import json
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from selfsum.data.corpus import load_corpus
from selfsum.data.output import write_rows
from selfsum.errors import SelfsumError
from selfsum.experiments import published_data
from selfsum.experiments.judged import without_references
from selfsum.experiments.published_data import published_rows

ARTICLE, TRUE, FALSE = "The ferry to Orm sank at dawn.", "A ferry sank.", "A French ferry sank on Monday."
BUMP = [{"id": 0, "article_id": 7, "article": ARTICLE, "reference_summary": TRUE, "edited_summary": FALSE}]


@pytest.fixture
def data(tmp_path, monkeypatch):
    "A data folder whose two corpora have one test article each."
    for corpus, name in {"cnndm": "ab12", "xsum": "3468"}.items():
        for split in ("train", "test"):
            write_rows([{"id": name, "document": ARTICLE, "summary": TRUE}], tmp_path / corpus / f"{split}.jsonl")
    monkeypatch.setenv("SELFSUM_DATA_DIR", str(tmp_path))
    return tmp_path


def test_summeval_averages_its_experts_and_finds_its_articles(data, capsys):
    row = {"decoded": TRUE, "model_id": "M0", "references": [FALSE], "turker_annotations": [{"relevance": 1}]}
    row["expert_annotations"] = [{"relevance": 5, "fluency": 2}, {"relevance": 4, "fluency": 2}]
    write_rows([row | {"id": "dm-test-ab12"}, row | {"id": "cnn-test-ff"}], data / "model_annotations.aligned.jsonl")
    (found,) = published_rows("summeval", data)
    assert (found["document"], found["summary"], found["system"]) == (ARTICLE, TRUE, "M0")
    assert found["scores"] == {"relevance": 4.5, "fluency": 2} and "1 of the 2 summaries" in capsys.readouterr().err
    assert len(published_rows("summeval", data, documents=False)) == 2


def test_chaganty_keeps_the_zeros_of_its_ids_and_drops_unrated_summaries(data):
    rated = [{"ref": TRUE, "sys_name": "ml", "sys_summ": FALSE, "scores": {"overall": own}} for own in (-0.5, None)]
    (data / "sorted_scores.json").write_text(json.dumps({"005753": rated}))
    (data / "id_mapping.csv").write_text("cdm_id,orig_id,file_name\n005753,ab12,48.json\n")
    (found,) = published_rows("chaganty", data)
    assert (found["document"], found["references"], found["scores"]["overall"]) == (ARTICLE, [TRUE], -0.5)


def test_frank_joins_its_two_files_and_parts_its_corpora(data):
    keys = [{"hash": "ab12", "model_name": "bart"}, {"hash": "3468", "model_name": "BERTS2S"}]
    scores = [{"dataset": "cnndm", "Factuality": 1.0}, {"dataset": "bbc", "Factuality": 0.0}]
    texts = [{"article": ARTICLE, "reference": TRUE, "summary": summary} for summary in (TRUE, FALSE)]
    (data / "human_annotations.json").write_text(json.dumps(list(map(dict.__or__, keys, scores))))
    (data / "benchmark_data.json").write_text(json.dumps(list(map(dict.__or__, keys, texts))[::-1]))
    found = [
        [(row["summary"], row["scores"]["factuality"]) for row in published_rows(f"frank_{name}", data)]
        for name in ("cnndm", "xsum")
    ]
    assert found == [[(TRUE, 1)], [(FALSE, 0)]]


def marked(row):
    return [row["summary"][span["start"] : span["end"]] for span in row["spans"]]


def test_cliff_finds_its_spans_in_the_summary(data):
    (data / "CLIFF_error_types.csv").write_text(
        "dataset,origin,id,doc,summ,model_name,cut,error_type,annotated_span\n"
        f"CLIFF,xsum,3468,{ARTICLE},{FALSE},BART,val,['extrinsic-NP'],\"['French', 'on Monday']\"\n"
        f"CLIFF,xsum,3468,{ARTICLE},{TRUE},Pegasus,val,correct,\n"
        f"CLIFF,cnndm,ab12,{ARTICLE},{TRUE},BART,test,correct,\n"
    )
    assert list(map(marked, published_rows("cliff_xsum", data))) == [["French", "on Monday"], []]


def test_a_hallucination_needs_most_of_its_annotators(data):
    marks = [("extrinsic", "French ferry", 0), ("extrinsic", "Monday", 0), ("intrinsic", "French", 1), ("NULL",) * 3]
    (data / "hallucination_annotations_xsum_summaries.csv").write_text(
        "bbcid,system,summary,hallucination_type,hallucinated_span,worker_id\n"
        + "".join(f"3468,PtGen,{FALSE},{kind},{text},wid_{worker}\n" for kind, text, worker in marks)
    )
    (found,) = published_rows("xsum_hallucination", data)
    assert marked(found) == ["French"] and found["document"] == ARTICLE


def test_a_file_in_another_layout_is_named(data):
    (data / "task1_dataset.json").write_text(json.dumps([{"id": 0, "text": ARTICLE}]))
    with pytest.raises(SelfsumError, match=r"task1_dataset\.json does not have the layout of bump"):
        published_rows("bump", data)


@pytest.fixture
def site(tmp_path, monkeypatch):
    "A folder that a local server offers in place of the makers' sites."
    (folder := tmp_path / "site").mkdir()
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setitem(
            published_data.SOURCES, "bump", published_data.SOURCES["bump"]._replace(urls=[f"{url}/pairs.json"])
        )
        monkeypatch.setattr(published_data, "SCITLDR", url)
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield folder
        server.shutdown()


def test_a_set_is_downloaded_once_and_a_failure_says_what_to_do(site, tmp_path, capsys):
    assert published_rows("bump") == [] and "download the file yourself" in capsys.readouterr().err
    (site / "pairs.json").write_text(json.dumps(BUMP))
    assert published_rows("bump", tmp_path) == []  # a named folder is all that is looked in
    (found,) = published_rows("bump")
    (site / "pairs.json").unlink()
    assert published_rows("bump") == [found] and (found["summary"], found["edited"]) == (TRUE, FALSE)


def test_scitldr_becomes_a_corpus(site):
    for split in ("train", "dev", "test"):
        row = {"paper_id": split, "source": [f"We study {split}. ", "It works."], "target": ["It works", "Good"]}
        write_rows([row], site / f"{split}.jsonl")
    (found,) = load_corpus(published_data.scitldr()).validation
    assert (found["document"], found["references"]) == ("We study dev. It works.", ["It works", "Good"])


def test_chaganty_s_references_are_not_scored_against_themselves(data):
    rated = [
        {"ref": TRUE, "sys_name": name, "sys_summ": TRUE, "scores": {"overall": 1}} for name in ("reference", "ml")
    ]
    (data / "sorted_scores.json").write_text(json.dumps({"005753": rated}))
    (data / "id_mapping.csv").write_text("cdm_id,orig_id,file_name\n005753,ab12,48.json\n")
    assert [row["system"] for row in without_references(published_rows("chaganty", data))] == ["ml"]
