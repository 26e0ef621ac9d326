"""The monitor in Chromium, on a real run's logs replayed a piece at a time."""

import json
import os
import re
import shutil
import time

import pytest
from browser import assert_legible
from filelock import FileLock
from playwright.sync_api import expect

import selfsum
from selfsum.cli.main import main
from selfsum.report.conclusion import conclusion
from selfsum.report.page import Report
from selfsum.runs.folder import Run

pytest_plugins = ["browser"]

MARKUP = "<script>document.title = 'ran'</script> It costs $5 and $6, **x** :red[y] &amp; Dvořák 😀"


@pytest.fixture(scope="module")
def app(start_app, folder):
    "It starts before its run's folder exists, and cannot import PyTorch."
    (folder / "torch.py").write_text("raise ImportError")
    return start_app("monitor", folder / "**my** $run$", fresh=False)


@pytest.fixture
def run(folder):
    yield (run := Run(folder / "**my** $run$"))
    shutil.rmtree(run.folder)


def test_the_monitor_waits_for_a_run_and_tells_its_state(trained, open_page, app, run):
    page = open_page(app.url)
    status = page.locator(".status")
    expect(status).to_contain_text("Waiting. No run has begun")
    assert not run.folder.exists()

    shutil.copytree(trained.folder, run.folder / "sample" / "rl")  # the folder turns out to be a run's parent
    expect(page.locator(".problem")).to_contain_text(f"Try {run.folder / 'sample' / 'rl'}.")
    shutil.rmtree(run.folder)

    with FileLock(run.folder / ".lock"):
        shutil.copy(trained.folder / "config.json", run.folder)
        run.append("metrics", trained.lines("metrics")[:2])
        os.utime(run.folder / "metrics.jsonl", (0, time.time() - 3.5 * 3600))
        expect(status).to_contain_text(re.compile(r"Running\. Update 1 of 4 · last logged at .* \(3 h ago\)"))
    expect(status).to_contain_text("Stopped. Update 1 of 4")

    shutil.copytree(trained.folder, run.folder, dirs_exist_ok=True, ignore=lambda *_: ["model", "checkpoints"])
    expect(status).to_contain_text("Finished. Update 4 of 4")
    for line in conclusion(Report(trained).comparison):
        expect(page.locator(".conclusion")).to_contain_text(line)
    assert_legible(page)


def test_fines_the_checkers_pass_rate_and_damaged_lines(tiny, random_checker, open_page, app, run):
    settings = dict(checker=random_checker, guards=True, target_words=1, updates=1, warm_start_documents=0)
    selfsum.train("sample", out=run.folder, **tiny | settings | dict(test_documents=0, validation_documents=1))
    fines = [fine for row in run.lines("samples") for fine in row["fines"]]
    assert any("checker's support" in fine["reason"] for fine in fines)

    fines = [{"start": 8, "end": 12, "reason": "repeated"}, {"start": 0, "end": 0, "reason": "too short"}]
    tokens = [{"start": a, "end": b, "reward": 0.1} for a, b in [(0, 3), (4, 7), (8, 10), (10, 12), (13, 16), (16, 16)]]
    row = {"update": 0, "document": "Text.", "summary": "Orm won Orms cup", "reward": 0.6}
    (run.folder / "samples.jsonl").unlink()
    run.append("samples", [row | {"tokens": tokens, "fines": fines}])
    run.append("metrics", [{"update": 1, "supported": "not a number"}])
    for path in run.folder.glob("*.jsonl"):
        path.write_bytes(b'{"update": 1, "spl\n' + path.read_bytes())

    page = open_page(app.url)
    expect(page.get_by_text("are left out: 1, first line 1")).to_have_count(2)
    expect(page.get_by_text("Checker's pass rate")).to_be_visible()
    expect(page.locator("[aria-label=supported] .mark-symbol path")).to_have_count(2)
    expect(page.locator(".summary")).to_have_text("Orm won Orms cup")
    expect(page.locator(".summary [data-reason=repeated]")).to_have_text("Orms")
    expect(page.get_by_text("fined: repeated; too short")).to_be_visible()


def test_the_monitor_follows_a_run_as_it_grows_and_is_rewound(trained, open_page, app, run):
    run.folder.mkdir()
    shutil.copy(trained.folder / "config.json", run.folder)
    logs = {name: trained.lines(name) for name in ("metrics", "samples")}
    for row in logs["samples"]:
        if row["index"] == 0:
            tokens = [{"start": 0, "end": 8, "reward": 1.0}, {"start": 8, "end": 44, "reward": -1.0}]
            row |= {"document": MARKUP, "summary": f"{MARKUP} {row['update']}", "tokens": tokens}

    def log(*updates):
        for name, rows in logs.items():
            run.append(name, [row for row in rows if row["update"] in updates])

    def expect_samples(*updates):
        expect(page.locator(".samples th")).to_have_text(["Document", *(f"Update {n}" for n in updates)])
        rows = sorted((row for row in logs["samples"] if row["update"] in updates), key=lambda row: row["index"])
        assert page.locator(".summary").all_text_contents() == [row["summary"].replace("\n", "") for row in rows]

    page = open_page(app.url)
    slider, charts = page.get_by_role("slider"), page.get_by_test_id("stVegaLiteChart")
    expect(page.get_by_text("Nothing has been logged yet")).to_be_visible()
    expect(page.locator(".heading")).to_contain_text("**my** $run$")

    log(0)
    expect_samples(0)
    expect(slider).to_have_count(0)
    expect(page.locator(".document").first).to_have_text(MARKUP)
    red, blue = page.locator(".summary").first.locator("[title]").all()
    expect(red).to_have_css("background-color", "rgba(220, 50, 40, 0.6)")
    expect(blue).to_have_css("background-color", "rgba(40, 100, 220, 0.6)")
    assert page.title() == "Monitor"

    # The slider follows the run until it is moved back.
    log(1, 2)
    expect_samples(0, 2)
    slider.press("ArrowLeft")
    expect_samples(0)
    log(3, 4)
    with (run.folder / "metrics.jsonl").open("a") as file:
        file.write('{"update": 5, "spl')
    expect(page.get_by_text("Update 4 of 4")).to_be_visible()
    expect(charts.first.locator(".mark-symbol path")).to_have_count(3)  # a dot for each validation
    expect(charts).to_have_count(8)
    expect_samples(0)
    slider.press("End")
    expect_samples(0, 4)
    page.get_by_text("All curves").click()
    expect(charts).to_have_count(len({name for row in logs["metrics"] for name in row}) - 2)

    run.rewind(2)
    expect_samples(0, 2)
    expect(charts.first.locator(".mark-symbol path")).to_have_count(2)

    # The folder is taken over by a supervised run.
    run.rewind(-1)
    (run.folder / "config.json").write_text(json.dumps(run.config | {"stage": "summarizer"}))
    run.append("metrics", [{"update": n, "split": "train", "loss": 1 / n, "grad_norm": 1.0} for n in (1, 2)])
    expect(page.get_by_text("A supervised run has no samples")).to_be_visible()
    expect(charts).to_have_count(2)
    expect(page.locator(".samples")).to_have_count(0)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"rl/metrics.jsonl": ""}, "Try "),
        ({"config.json": '{"model_type": "t5"}'}, "There is no run in"),
        ({"config.json": "not JSON"}, "Cannot read the run in"),
    ],
)
def test_a_folder_without_a_readable_run_is_one_line(files, message, tmp_path, capsys):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    assert main(["app", "monitor", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
