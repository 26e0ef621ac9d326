"""What a saved model says of where it came from."""

import shutil

from huggingface_hub import metadata_load

from selfsum.models.kinds import load_summarizer
from selfsum.report.page import Report


def test_the_base_and_its_licence_pass_from_the_hub_through_each_stage(bart, tmp_path, monkeypatch):
    cached = tmp_path / "hub/models--maker--base"
    shutil.copytree(bart, cached / "snapshots" / (commit := "a" * 40))
    (cached / "snapshots" / commit / "README.md").write_text("---\nlicense: mit\nbase_model: maker/older\n---\n")
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text(commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    load_summarizer("maker/base").save(tmp_path / "first", "")
    load_summarizer(tmp_path / "first").save(tmp_path / "second", "")
    for name in ("first", "second"):
        assert (
            metadata_load(tmp_path / name / "README.md").items()
            >= {"base_model": "maker/base", "license": "mit"}.items()
        )


def test_a_trained_model_carries_its_reports_table(trained):
    results = (trained.model / "README.md").read_text(encoding="utf-8").split("## Results")[1]
    rows = [
        line for line in str(Report(trained)).splitlines() if line.startswith(("4 test documents", "ROUGE", "Words"))
    ]
    assert len(rows) >= 3 and all(row in results for row in rows)


def test_a_local_base_with_a_broken_card_gives_neither(bart, tmp_path):
    (shutil.copytree(bart, tmp_path / "base") / "README.md").write_text("---\nlicense: [\n---\n")
    load_summarizer(tmp_path / "base").save(tmp_path / "saved", "")
    assert metadata_load(tmp_path / "saved/README.md").keys() == {"library_name", "tags"}
