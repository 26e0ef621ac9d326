"""The distractor tests, and the thesis's whole grid on tiny models."""

import json
import shutil
from itertools import pairwise

import numpy as np
import pytest

from selfsum import PredictorReward
from selfsum.experiments import grid
from selfsum.experiments.grid_findings import findings, lead, published_best, worded
from selfsum.experiments.grid_plots import plot_grid
from selfsum.reward.idf import IDF
from selfsum.runs.folder import Run
from selfsum.training.planning import plan_training

ROWS = [
    {"document": "The council closed the old bridge on Monday.", "references": ["Council closes the bridge"]},
    {"document": "The club won the cup after extra time.", "references": ["The club won"]},
]
TABLE = IDF({"the": 1.0, "cup": 3.0})


def test_interleaving_keeps_order_and_stays_six_times_in_ten():
    true, other = (" ".join(f"{letter}{i}" for i in range(3000)) for letter in "ab")
    mixed = grid.interleave(true, other, np.random.default_rng(0))
    assert [" ".join(word for word, own in mixed if own == source) for source in (True, False)] == [true, other]
    assert np.mean([a[1] == b[1] for a, b in pairwise(mixed[:5000])]) == pytest.approx(0.6, abs=0.02)


def test_the_statistics_by_hand():
    result = grid.Result({}, [grid.Earned([3, 1], [0, 2], [4], [1]), grid.Earned([5], [1], [2], [3])])
    # Differences 3, −1, 4 have ranks 2, 1, 3, mean 2 and variance 7. True beats false in three pairs of four.
    expected = {"wilcoxon": 5, "student_t": 2 / (7 / 3) ** 0.5, "mann_whitney_u": 3, "welch_t": 0.5**0.5, "auc": 0.75}
    assert result.statistics == pytest.approx(expected) and result.aucs == [1, 0]


def test_the_full_grid_costs_sixteen_pass_sets_and_resumes(bart, make_model, tmp_path, monkeypatch):
    other, cases, calls, loss_changes = make_model("bart", seed=1), grid.make_cases(ROWS), [], grid.loss_changes
    monkeypatch.setattr(grid, "loss_changes", lambda *given: calls.append(1) or loss_changes(*given))
    sets = grid.pass_sets([bart, other])
    grid.search(sets[:5], cases, TABLE, Run(tmp_path))
    results = grid.search(sets, cases, TABLE, Run(tmp_path))
    assert len({json.dumps(result.settings) for result in results}) == 288 and len(calls) == 16 * len(cases) * 3

    for result in results[::41]:
        (direct,) = PredictorReward(idf=TABLE, **result.settings)([cases[0].document], [cases[0].summary])
        assert result.cases[0].own == pytest.approx([span.value for span in direct.spans])
    assert plot_grid(results).png and sum(row[1] == "not in this grid" for row in findings(results, [], other)) == 1

    winner = grid.best(results).settings
    (tmp_path / "winner.json").write_text(json.dumps(winner))
    config = plan_training({"dataset": "sample", "config": tmp_path / "winner.json"})[0]
    assert winner.items() <= config.flat().items()


def test_a_predictor_retrained_in_place_is_measured_again(bart, make_model, tmp_path):
    folder, cases = shutil.copytree(bart, tmp_path / "predictor"), grid.make_cases(ROWS)
    sets = [{"predictor": str(folder), "estimator": "gradient"}]
    first, *_ = grid.search(sets, cases, TABLE, Run(tmp_path))
    shutil.copy(f"{make_model('bart', seed=1)}/model.safetensors", folder)
    second, *_ = grid.search(sets, cases, TABLE, Run(tmp_path))
    (direct,) = PredictorReward(folder)([cases[0].document], [cases[0].summary])
    assert first.cases[0].own != second.cases[0].own == pytest.approx([span.value for span in direct.spans])


def noise(rng, documents, **settings):
    return grid.Result(settings, [grid.Earned([1], [0], *rng.random((2, 8)).tolist()) for _ in range(documents)])


@pytest.mark.parametrize(("documents", "most"), [(3, 0), (20, 0.1)])
def test_pure_noise_seldom_gets_a_verdict(documents, most):
    rng = np.random.default_rng(0)
    verdicts = [worded(lead([noise(rng, documents)], [noise(rng, documents)]))[1] for _ in range(60)]
    assert np.mean([own != "inconclusive" for own in verdicts]) <= most


def test_the_findings_are_judged_among_the_rewards_that_average():
    def result(settings):
        "Short bursts win if the losses are averaged, and lose by more if not. Table 5.1's reward is perfect."
        right = {2: 5, 3: 4, 4: 3}.get(settings.get("burst_length"), 6 + 2 * (settings["samples_reducer"] == "min"))
        right = right if settings["loss_reducer"] == "average" else 2 * (settings.get("burst_length") == 4) + 1
        right -= settings["idf_power"] == 2
        return grid.Result(settings, [grid.Earned([1, 3], [0, 0], [1] * right + [-2] * (9 - right), [0, -1])] * 20)

    results = [result(one | own) for one in grid.pass_sets(["usual"], ["random"]) for own in grid.variants("exact")]
    assert [verdict for *_, verdict in findings(results, [], None)] == ["reproduced"] * 4 + ["not tested"] * 3


def test_a_first_place_within_noise_is_not_reproduced():
    rng = np.random.default_rng(0)
    sets = grid.pass_sets(["usual"], ["random"], ["words 2"])
    results = [noise(rng, 20, **one | own) for one in sets for own in grid.variants("exact")]
    published, leader = published_best(results)[0].settings, grid.best(results).settings
    for name in published:  # Table 5.1's reward gets the best of the noise
        published[name], leader[name] = leader[name], published[name]
    _, difference, verdict = findings(results, [], None)[0]
    assert "at rank 1 of 18" in difference and verdict == "inconclusive"
