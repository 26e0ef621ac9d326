"""The monitor in Chromium, on a real run's logs replayed a piece at a time."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from selfsum.cli.main import main
from selfsum.runs.folder import Run

pytest_plugins = ["browser"]

MARKUP = "<script>document.title = 'ran'</script> It costs $5 and $6, **x** :red[y] &amp; Dvořák 😀"
WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from selfsum.cli.apps import apps; apps()"


def test_the_monitor_follows_a_run_as_it_grows_and_is_rewound(trained, open_page, start_app, tmp_path):
    run = Run(tmp_path / "**my** $run$")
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

    page = open_page(start_app("monitor", run.folder, code=WITHOUT_TORCH).url)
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
        ({}, "There is no run in"),
        ({"config.json": '{"model_type": "t5"}'}, "There is no run in"),
        ({"metrics.jsonl": "not JSON\n"}, "Cannot read the run in"),
    ],
)
def test_a_folder_without_a_readable_run_is_one_line(files, message, tmp_path, capsys):
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert main(["app", "monitor", str(tmp_path)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
