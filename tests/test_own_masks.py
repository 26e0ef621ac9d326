"""A mask from the user's file, and the contextual one."""

import json

import pytest
import torch
from metrics import toy_bert
from test_search import ROWS, TABLE

import selfsum
from selfsum import PredictorReward, SelfsumError
from selfsum.experiments import grid
from selfsum.experiments.grid_findings import of_thesis
from selfsum.reproduction.chapter_folder import read_sizes
from selfsum.reward import span_masks
from selfsum.runs.folder import Run

DOCUMENT, SUMMARY = ROWS[0]["document"], "Council closes the bridge"


@pytest.fixture
def mask(tmp_path, monkeypatch):
    "Writes a mask with the body given, and gives its name."
    monkeypatch.chdir(tmp_path)

    def write(body):
        (tmp_path / "mine.py").write_text(f"def hide(summary, start, end, rng):\n    {body}\n")
        return "mine.py:hide"

    return write


@pytest.mark.parametrize("family", ["bart", "t5", "gpt2"])
def test_a_mask_replaces_a_span_by_text_of_any_length(request, mask, family):
    name = mask("return 'one thing or another'")
    reward = PredictorReward(request.getfixturevalue(family), estimator="exact", mask_token=name, word_burst_length=1)
    with_it, without = (
        selfsum.reward.predictor.summary_scores(reward.predictor, [DOCUMENT], [text])[0]
        for text in (SUMMARY, "Council one thing or another the bridge")
    )
    assert reward.explain(DOCUMENT, SUMMARY).words[1].value == pytest.approx(with_it - without, abs=2e-6)
    unchanged = reward.using(mask_token="unk").using(mask_token=mask("return summary[start:end]"), word_burst_length=2)
    assert [span.value for span in unchanged([DOCUMENT], [SUMMARY])[0].spans] == pytest.approx(
        [0] * len(reward.predictor.source(SUMMARY).body), abs=1e-6
    )


def test_the_grid_notices_a_changed_mask_and_keeps_it_apart(bart, mask, tmp_path):
    sets, cases = grid.pass_sets([bart], [mask("return ''")], ["words 2"]), grid.make_cases(ROWS)
    results = grid.search(sets, cases, TABLE, Run(tmp_path / "search"))
    assert len(results) == 18 and not of_thesis(results)
    mask("return None")
    with pytest.raises(SelfsumError, match="must return the text for its span"):
        grid.search(sets, cases, TABLE, Run(tmp_path / "search"))


def test_a_run_is_held_to_its_mask_and_no_file_of_settings_runs_one(tiny, mask, tmp_path):
    settings = tiny | dict(out="run", updates=1, test_documents=0, batch_size=1, mask_token=mask("return 'it'"))
    with pytest.raises(SelfsumError, match="Set estimator to exact"):
        selfsum.train("sample", **settings)
    assert selfsum.train("sample", estimator="exact", **settings).finished
    mask("return 'that'")
    with pytest.raises(SelfsumError, match="the reward's code is"):
        selfsum.train("sample", estimator="exact", **settings)
    with pytest.raises(SelfsumError, match="names Python code as its mask_token"):
        selfsum.train(config="run/config.json", out="other")
    for sizes in ({"rl": {"mask_token": "mine.py:hide"}}, {"grid": {"mask_tokens": ["mine.py:hide"]}}):
        (tmp_path / "sizes.json").write_text(json.dumps(sizes))
        with pytest.raises(SelfsumError, match="names another file"):
            read_sizes(tmp_path / "sizes.json")
    with pytest.raises(SelfsumError, match="Unknown mask_token"):
        selfsum.finetune("sample", role="predictor", mask_token="mine.py:hide")


def test_contextual_takes_the_closest_other_whole_word(tmp_path, monkeypatch):
    monkeypatch.setattr(span_masks, "CONTEXT_MODEL", str(toy_bert.save(tmp_path, "ForMaskedLM")))
    close = span_masks.CloseWords()
    liked = {"[MASK]": 900, "##gy": 800, "fog": 700, "leeds": 600}
    with torch.no_grad():
        close.encoder.model.cls.predictions.decoder.bias.copy_(
            torch.tensor([liked.get(token, 0) for token in toy_bert.VOCABULARY])
        )
    assert close("The foggy bridge.", 0, 17, None) == "Fog leeds fog."
    assert close("The foggy bridge.", 4, 9, None) == "leeds"
