"""The chain of chapters behind `make reproduce`, and the page that it ends with."""

import csv
import json
import os
import re
import shutil
import signal
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import nbformat
import papermill
import pytest
import records
import reproduce
from conftest import ROOT

from selfsum.data.corpus import load_corpus
from selfsum.data.files import read_rows
from selfsum.data.output import write_rows, write_text
from selfsum.errors import SelfsumError
from selfsum.human.building import open_study
from selfsum.human.study import Question
from selfsum.reproduction import cost as costs
from selfsum.reproduction.chapter_folder import Home, read_sizes
from selfsum.reproduction.claims import Claim, Contrast
from selfsum.reproduction.exhibits import Line
from selfsum.reproduction.page import write_page
from selfsum.reproduction.sizes import GridSizes, SummevalSizes
from selfsum.reproduction.stages import paper_jobs, stages

# Every numbered table and figure of the two papers, but for three screenshots and two diagrams.
TABLES = {"thesis": "3.1 3.2 4.1 4.2 5.1 6.1 6.2 6.3 6.4", "paper": "1 2 3 4 5 6"}
FIGURES = {"thesis": "2.1 2.2 3.1 4.2 5.1 5.2 5.3 5.4 5.5 5.7 5.8 5.9 6.1 6.2 6.3 a.1", "paper": "3"}


def table(root, name):
    return list(csv.DictReader((root / "tables" / f"{name}.csv").read_text("utf-8-sig").splitlines()))


def test_a_rehearsal_fills_every_table_that_needs_no_raters(warm_kernels, tmp_path, monkeypatch):
    for name in ("xsum", "cnndm"):
        (tmp_path / name).symlink_to(ROOT / "selfsum/data/sample")
    monkeypatch.setenv("SELFSUM_DATA_DIR", str(tmp_path))
    reproduce.main(["xsum", "thesis", "--rehearse"])
    (root,) = (tmp_path / "runs").iterdir()
    assert root.name == "rehearsal" and "This is a rehearsal" in (root / "reproduction.html").read_text("utf-8")
    for name in (f"{paper}-{number}" for paper, numbers in TABLES.items() for number in numbers.split()):
        rows = table(root, name)
        verdicts = {row.get("verdict", "texts") for row in rows} - {"not run"}
        wanted = {"texts"} if name in ("thesis-4.2", "thesis-6.3", "paper-5", "paper-6") else {"rehearsal"}
        assert verdicts == (set() if name in ("thesis-6.4", "paper-4") else wanted), name
        assert {row["rehearsal"] for row in rows} == {"True"}
    filled = [row for row in table(root, "thesis-6.2") if row["group"] == "XSum" and row["published"]]
    assert {row["system"] for row in filled if row["verdict"] != "not run"} == {"base SFT", "base full-SFT", "base RL"}
    assert not any(row["verdict"] == "not run" for row in filled if row["system"].startswith("base"))
    config = Home("xsum", "thesis", root / "xsum-thesis").run("rl").config
    assert (config["batch_size"], config["beta"], config["estimator"]) == (16, 0.014, "exact")
    assert json.loads((root / "xsum-thesis/results/grid.json").read_bytes())["rewards"] == 288

    kept = records.read(root / "records")
    assert len(kept) == 15 and sum(own["cpu_seconds"] for own in kept) > 0
    for claim in (claim for claim in records.CLAIMS.values() if claim.stage != "reading"):
        (record,) = (own for own in kept if own["stage"] == claim.stage)
        assert {test.judged([record])[0] for test in claim.tests} == {"undecided"}, claim.title
        assert set(claim.beside) <= record["values"].keys()
    assert str(tmp_path) not in str(kept) and "/" not in str([own["runs"] for own in kept])
    assert all(type(n) is float for r in kept for by in r["values"].values() for own in by.values() for n in own)
    assert "supported</span>" not in (root / "reproduction.html").read_text("utf-8")
    to_read = [list(read_rows(root / f"xsum-thesis/reading/{name}.jsonl")) for name in ("SFT", "RL", "opening")]
    assert {tuple(row) for rows in to_read for row in rows} == {("id", "document", "summary")}


def test_an_empty_page_has_every_exhibit_and_says_how_to_make_it(tmp_path):
    page = write_page(tmp_path).read_text("utf-8")
    kinds = {"table": TABLES, "figure": FIGURES}
    wanted = {f"{paper}-{kind}-{own}" for kind in kinds for paper in TABLES for own in kinds[kind][paper].split()}
    assert set(re.findall(r'<h3 id="([^"]+)"', page)) == wanted
    rows = table(tmp_path, "thesis-6.2")
    assert {row["verdict"] for row in rows} == {"not run"} and all("make reproduce" in row["why"] for row in rows)
    published = {(row["group"], row["system"], row["measure"]): row["published"] for row in rows}
    assert published["CNN/DailyMail", "large RL*", "supert"] == "0.690"


@pytest.mark.parametrize(
    ("found", "as_value", "as_direction"),
    [
        (None, "not run", "not run"),
        ((0.5, 0.4, 0.6, 20), "agrees", "agrees"),
        ((0.3, 0.2, 0.407, 20), "agrees", "agrees"),  # 0.41 was rounded
        ((0.2, 0.1, 0.3, 20), "differs", "agrees"),
        ((0.1, -0.1, 0.3, 20), "differs", "undecided"),
        ((-0.2, -0.3, -0.1, 20), "differs", "differs"),
        ((0.41, None, None, 3), "undecided", "undecided"),
        ((0.41, None, None, 50), "undecided", "undecided"),
        ((0.41, 0.41, 0.41, 50), "as published", "agrees"),
        ((float("nan"), None, None, 20), "undecided", "undecided"),
    ],
)
def test_verdicts(found, as_value, as_direction):
    line = Line("corpus", "system", "measure", "0.41")
    assert (line.value_of(found).verdict, line.direction_of(found, 1).verdict) == (as_value, as_direction)


def test_a_setting_is_no_agreement():
    assert [Line("", "", "beta").setting_of(own, 0.3).verdict for own in (0.3, 0.1)] == ["as published", "changed"]


def changed_by(*seeds):
    return [{"values": {"m": {"after": own, "before": [0] * len(own)}}} for own in seeds]


@pytest.mark.parametrize(
    ("seeds", "expects", "margin", "verdict"),
    [
        ([], "higher", 0, "not run"),
        ([[1, 0] * 10], "higher", 0, "supported"),
        ([[1, 0] * 10], "lower", 0, "refuted"),
        ([[1, 2] * 9], "higher", 0, "undecided"),  # too few
        ([[1, -1] * 50], "higher", 0.1, "undecided"),  # no sign of harm is no proof of none
        ([[0] * 98 + [-1] * 2], "higher", 0.1, "supported"),
        ([[0] * 70 + [-1] * 30], "higher", 0.1, "refuted"),
        ([[0] * 70 + [1] * 30], "lower", 0.1, "refuted"),
        ([[0] * 20], "lower", 0.1, "undecided"),
        ([[0] * 60], "lower", 0.1, "supported"),
        ([[1, 2] * 10, [0, 1] * 10], "higher", 0, "supported"),
        ([[3, 4] * 10, [0, -1] * 10], "higher", 0, "undecided"),  # one seed disagrees
    ],
)
def test_the_rule_of_the_claims(seeds, expects, margin, verdict):
    assert Contrast("m", "after", "before", expects, margin).judged(changed_by(*seeds))[0] == verdict


def test_seeds_with_equal_values_each_count():
    _, gap, means = Contrast("m", "after", "before", "higher").judged(changed_by([0] * 20, [0] * 20, [0, 6] * 10))
    assert (gap.value, means) == (1, [0, 0, 3])


def test_a_claim_needs_all_its_tests_and_falls_with_one():
    holds, fails = (Contrast("m", "after", "before", way) for way in ("higher", "lower"))
    lacking, found = Contrast("other", "after", "before", "higher"), changed_by([1, 0] * 10)
    verdicts = [Claim(*"abcdef", [holds, test]).verdict(found) for test in (holds, fails, lacking)]
    assert verdicts == ["supported", "refuted", "undecided"]


def test_the_published_claims_are_those_of_the_committed_records(tmp_path):
    "If this fails, run `make claims`."
    names = ("reproducing.qmd", "reproduction.html")
    for name in names:
        shutil.copy(records.GUIDES / name, tmp_path)
    (tmp_path / "records").symlink_to(records.GUIDES / "records")
    records.publish(tmp_path)
    for name in names:
        made, committed = (
            re.sub('base64,[^"]*', "", (at / name).read_text("utf-8")) for at in (tmp_path, records.GUIDES)
        )
        assert made == committed and "This is a rehearsal" not in made
    assert made.index("The claims</h2>") < made.index("The exhibits</h2>")
    assert not any(record["rehearsal"] for record in records.read(records.GUIDES / "records"))


def test_a_reading_is_asked_of_a_server_and_taken_from_a_file(model_server, tmp_path):
    def reader(request):
        shown = {tag[8:]: text for tag, text in request["texts"].items() if tag.startswith("summary_")}
        label = dict(true=True, readable=True, main=True)
        entries = {n: label | {"facts": [1, 2][: len(text.split())]} for n, text in shown.items()}
        return json.dumps(entries or {"point": "It sails.", "facts": list("abcd")})

    model_server.reply, home, labels = reader, Home.at("xsum", "thesis"), tmp_path / "labels.jsonl"
    for name, summary in {"SFT": "Ferry.", "RL": "Ferry sails."}.items():
        rows = [{"id": f"d{n}", "document": f"Ferry {n} sails.", "summary": summary} for n in range(40)]
        write_rows(rows, home.folder / f"reading/{name}.jsonl")
    command = ["xsum", "thesis", "--labels", str(labels), "--reader"]
    reproduce.main([*command, "openai:m"])
    page = records.section(home.folder.parent / "records")
    assert re.findall(r'id="claim-([\w-]+)">[^<]*<span class="verdict supported', page) == ["reading"]
    assert "facts, against SFT: +0.250" in page and "model-labelled by openai:m" in page and page.count("<img") == 1
    assert "The stage grid has not run." in page
    reproduce.main([*command, "a model", "--only", "summeval.1"])
    assert [own["command"] for own in records.read(home.folder.parent / "records")] == [
        "make reading SEED=1",
        "make reading",
    ]
    given = list(read_rows(labels))
    for wrong, problem in [
        (given[:-1], "on 39 of 40"),
        ([row for row in given if row["id"] != "d0"], "on 39 of 40"),
        ([*given, given[0]], "two labels"),
        ([given[0] | {"facts": 3}], "Row 1"),
        ([given[0] | {"true": "yes"}], "Row 1"),
    ]:
        write_rows(wrong, labels)
        with pytest.raises(SelfsumError, match=problem):
            reproduce.main([*command, "a model"])


def test_the_page_escapes_a_corpus_and_can_leave_it_out():
    home = Home.at("xsum", "thesis")
    home.record("letter-t", {"texts": [{"after": "<b>Tom</b> took ten"}]})
    root = home.folder.parent
    assert "&lt;b&gt;Tom" in write_page(root).read_text("utf-8")
    assert "took ten" not in write_page(root, with_text=False).read_text("utf-8") + str(table(root, "thesis-4.2"))


def test_the_tables_of_ratings_fill_from_studies(rows, tmp_path):
    "The ratings are invented."

    def study(path, names, **options):
        for name in names:
            write_rows([row | {"summary": name} for row in rows[:20]], tmp_path / f"{name}.jsonl")
        return open_study(path, systems={name: tmp_path / f"{name}.jsonl" for name in names}, **options)

    root = Home.at("xsum", "thesis").folder.parent
    scored = study(root / "xsum-thesis/human/study.db", ["base SFT", "base RL"])
    for item in scored.study.items:
        for system, value in {"base SFT": 2, "base RL": 4}.items():
            scored.save("test", Question(item.doc_id, system, "", "relevance"), value)
    paired = study(
        root / "cnndm-paper/pointer-generator/pairwise/study.db", ["RL-ROUGE", "RL-BERTScore"], pairwise=True
    )
    for item in paired.study.items:
        paired.save("test", Question(item.doc_id, "RL-ROUGE", "RL-BERTScore", "overall"), 1)
    write_page(root)

    def filled(name):
        return [(row["system"], float(row["value"]), row["verdict"]) for row in table(root, name) if row["value"]]

    assert filled("thesis-6.4") == [("base SFT", 2, "differs"), ("base RL", 4, "differs"), ("base RL", 2, "agrees")]
    assert filled("paper-4")[2:] == [("loss", 100, "differs"), ("win less loss", -100, "differs")]


@pytest.mark.parametrize(("dataset", "large"), [("xsum", True), ("cnndm", False)])
def test_thesis_large_trains_the_predictors_that_it_uses(dataset, large):
    home = Home.at(dataset, "thesis-large")
    chain = {stage.name: stage for stage in stages(home)}
    used = Path(chain["rl"].jobs[0].planned[0]["predictor"])
    assert ("predictor-large" in chain) == large and chain["predictor"].home.preset == "thesis"
    assert used == chain["predictor-large" if large else "predictor"].jobs[0].planned[1].folder
    assert (chain["paper"].home.dataset, chain["paper"].home.preset) == ("cnndm", "paper")
    assert paper_jobs(chain["paper"].home)[0].documents is None
    summeval = home.sized(SummevalSizes)[0]
    assert (summeval.documents, summeval.slow_documents, summeval.light_models) == (None, None, False)
    assert home.sized(GridSizes)[0].documents == 500


def test_a_chapter_names_the_command_that_makes_what_it_lacks():
    home, corpus = Home.at("sample", "thesis"), load_corpus("sample")
    with pytest.raises(SelfsumError, match=r"02_sft\.ipynb out\.ipynb -p dataset sample -p preset thesis -p role pre"):
        home.predictor(corpus)
    with pytest.raises(SelfsumError, match=r"06_rl\.ipynb"):
        home.trained(corpus)


@pytest.mark.parametrize(
    ("sizes", "advice"),
    [
        ({"gird": {}}, "grid"),
        ({"skip": ["humans"]}, "human"),
        ({"grid": {"document": 5}}, "documents"),
        ({"rl": {"updtes": 5}}, "updates"),
        ({"summeval": {"metrics": "rogue"}}, "rouge"),
        ({"paper": {"hiden_size": 8}}, "hidden_size"),
    ],
)
def test_a_typo_among_the_sizes_stops_the_chain_before_it_begins(sizes, advice, tmp_path):
    write_text(tmp_path / "sizes.json", json.dumps(sizes))
    with pytest.raises(SelfsumError, match=f"Did you mean '{advice}'"):
        reproduce.main(["sample", "thesis", "--plan", "--sizes", str(tmp_path / "sizes.json")])
    assert stages(Home.at("sample", "thesis"))  # the wrong sizes were not kept


def test_the_small_sizes_are_valid():
    home = reproduce.resize(Home.at("xsum", "thesis"), read_sizes(ROOT / "scripts/sizes/small.json"))
    (config,) = (stage.jobs[0].planned[0] for stage in stages(home) if stage.name == "rl")
    assert (config["estimator"], config["learning_rate"], config["updates"]) == ("exact", 1e-5, 16)


def test_the_long_run_has_stages_that_stand_alone_and_each_leaves_a_record(tmp_path, monkeypatch):
    def run(chapter, executed, parameters, clock):
        seeds.append(parameters.get("seed"))
        executed.touch()
        clock.write_text("60\n30\n")

    seeds, sizes = [], ["xsum", "thesis", "--sizes", str(ROOT / "scripts/sizes/long.json"), "--only"]
    monkeypatch.setattr(reproduce, "kernel", lambda _: nullcontext(SimpleNamespace(run=run)))
    monkeypatch.setattr(reproduce, "load_config", lambda _: None)
    monkeypatch.setattr(reproduce, "load_corpus", lambda _: SimpleNamespace(train={"references": [["one"]]}))
    monkeypatch.setattr(reproduce, "cpu_has_bf16", lambda: False)
    monkeypatch.setattr(reproduce.torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(costs, "_parameters", lambda _: 1)
    for stage, problem in {"rl": "Run the stage summarizer first", "human": "leave out", "gird": "grid"}.items():
        with pytest.raises(SelfsumError, match=problem):
            reproduce.main([*sizes, stage])
    for stage in ("letter-t", "letter-t.1", "paper.2", "letter-t"):
        reproduce.main([*sizes, stage])
    assert seeds == [None, 1, 2]
    kept = {(own["command"].split()[-1], own["cpu_seconds"]) for own in records.read(tmp_path / "runs/records")}
    assert kept == {("ONLY=letter-t", 90), ("ONLY=letter-t.1", 90), ("ONLY=paper.2", 90)}
    (config,) = (stage.jobs[0].planned[0] for stage in stages(Home.at("xsum", "thesis")) if stage.name == "rl")
    assert (config["estimator"], config["top_k"], config["precision"]) == ("exact", 50, "float32")

    with pytest.raises(SelfsumError, match="Run the stage summarizer first"):
        reproduce.main([*sizes, "rl.1"])
    for role in ("summarizer", "predictor"):
        (tmp_path / f"runs/xsum-thesis/{role}/model").mkdir(parents=True)
        write_text(tmp_path / f"runs/xsum-thesis/{role}/config.json", '{"format_version": 1, "data_fingerprint": ""}')
    reproduce.main([*sizes, "rl.1"])
    reproduce.main([*sizes, "summeval.1"])
    assert seeds[3:] == [1, None]  # chapter 7 trains nothing, and takes no seed
    assert (tmp_path / "runs/seed-1/xsum-thesis/predictor").samefile(tmp_path / "runs/xsum-thesis/predictor")


def test_a_try_that_fails_or_is_stopped_counts_towards_the_stage_s_time(warm_kernels, tmp_path, request):
    earlier = signal.signal(signal.SIGTERM, signal.default_int_handler)  # as the script does
    request.addfinalizer(lambda: signal.signal(signal.SIGTERM, earlier))
    busy = "import os, time\nend = time.process_time() + 0.2\nwhile time.process_time() < end: pass\n"
    stop = f"os.kill({os.getpid()}, {signal.SIGTERM:d}); time.sleep(60)"
    spec = {"kernelspec": {"name": "python3", "display_name": "Python", "language": "python"}}
    with reproduce.kernel("") as shared:
        for ending, error in (("1 / 0", papermill.PapermillExecutionError), (stop, KeyboardInterrupt)):
            cells = [nbformat.v4.new_code_cell(busy + ending)]
            nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=spec), tmp_path / "in.ipynb")
            with pytest.raises(error):
                shared.run(tmp_path / "in.ipynb", tmp_path / "out.ipynb", {}, tmp_path / "clock")
    assert [float(line) >= 0.2 for line in (tmp_path / "clock").read_text().split()] == [True, True]


def test_the_cost_comes_from_a_trial_that_leaves_no_run(bart):
    small = dict(batch_size=2, max_document_tokens=16, max_new_tokens=8)
    sizes = {"supervised": small | {"model": bart, "optimizer": "adamw"}, "rl": small | {"eos_ban": 2}}
    home = reproduce.resize(Home.at("sample", "thesis"), sizes)
    chain = [stage for stage in stages(home) if stage.name in ("summarizer", "predictor", "rl")]
    cost = costs.Cost(chain, home.folder / "timings.json")
    assert cost.table(lambda _: "to do").count("not timed") == 3
    cost.measure(lambda _: True)
    assert {path.name for path in home.folder.iterdir()} == {"sizes.json", "timings.json"}
    paces = json.loads((home.folder / "timings.json").read_bytes()).values()
    left = [cost.seconds_left(stage.jobs[0]) for stage in chain]
    assert left == pytest.approx([pace * count for pace, count in zip(paces, (15_000, 15_000, 800), strict=True)])
    assert "0 of 15,000" in (shown := cost.table(lambda _: "to do")) and "not timed" not in shown


def test_the_chain_goes_on_after_a_failure_and_does_without_references(rows, tmp_path, monkeypatch):
    write_rows([{"text": row["document"]} for row in rows], data := tmp_path / "bare.csv")
    started = []

    def run(chapter, executed, *_):
        started.append(chapter.name[:2])
        executed.touch()
        if started == ["01", "03", "06"]:
            raise papermill.PapermillExecutionError(1, 1, "", "Error", "It broke.", [])

    monkeypatch.setattr(reproduce, "kernel", lambda _: nullcontext(SimpleNamespace(run=run)))
    monkeypatch.setattr(reproduce, "load_config", lambda _: None)
    monkeypatch.setattr(costs, "_parameters", lambda _: 1)
    with pytest.raises(SelfsumError, match="The stage rl failed: It broke"):
        reproduce.main([str(data)])
    reproduce.main([str(data), "--until", "summeval"])
    assert started == ["01", "03", "06", "06", "07"]
    reproduce.main([str(data)])
    assert started[5:] == ["08", "10", "11"]
