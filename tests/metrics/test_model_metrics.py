"""The metrics that use a model, on toy models, and what all twelve must survive."""

import math
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import toy_bert

from selfsum.errors import SelfsumError
from selfsum.metrics.base import MetricSettings
from selfsum.metrics.bertscore import BertScorer
from selfsum.metrics.evaluation import METRICS, evaluate


@pytest.fixture(scope="module")
def toys(tmp_path_factory):
    heads = ("Model", "ForMaskedLM", "ForQuestionAnswering", "ForTokenClassification")
    plain, masked, reader, tagger = (toy_bert.save(tmp_path_factory.mktemp(head), head) for head in heads)
    return {
        **dict.fromkeys(["rouge_we_vectors", "bertscore_model", "moverscore_model", "supert_model"], plain),
        "bertscore_layer": 1,
        "bertscore_rescale": False,
        "blanc_model": masked,
        "blanc_variant": "help",
        "summaqa_model": reader,
        "summaqa_entities": tagger,
        "stats_tokenizer": "whitespace",
    }


@pytest.fixture
def run(toys):
    def run(metric, summaries, others, **settings):
        """Score against `others`, which serve as references and as documents."""
        return evaluate(summaries, others, others, metric, **toys | settings)

    return run


def test_bertscore_by_hand(run):
    result = run("bertscore", ["bridge closes"], ["the bridge closes in fog"])
    assert dict(result) == pytest.approx({"bertscore": 4 / 7, "bertscore_precision": 1, "bertscore_recall": 2 / 5})
    assert "layer 1, no IDF, not rescaled" in result.variants["bertscore"]


def test_bertscore_weighs_by_idf(run):
    row = run("bertscore", ["the bridge opens", "fog"], ["the bridge closes", "the ferry"]).rows[0]
    assert row["bertscore_recall"] == pytest.approx(1 / 2)  # "the" is in both references, and weighs nothing
    assert row["bertscore_precision"] == pytest.approx(math.log(3 / 2) / (math.log(3 / 2) + math.log(3)))


def test_bertscore_takes_the_best_reference(run):
    assert run("bertscore", ["ferry opens"], [["bridge closes", "ferry opens"]])["bertscore"] == pytest.approx(1)


@pytest.mark.parametrize("metric", ["bertscore", "moverscore"])
@pytest.mark.parametrize("copies", [1, 3])
def test_idf_from_one_text_or_identical_ones(run, metric, copies):
    assert run(metric, ["bridge closes"] * copies, ["bridge closes"] * copies)[metric] == pytest.approx(1)


def test_bertscore_refuses_a_missing_baseline_or_layer(run):
    with pytest.raises(SelfsumError, match=r"no baseline.*bertscore_rescale=false"):
        run("bertscore", ["fog"], ["fog"], bertscore_rescale=True)
    with pytest.raises(SelfsumError, match="no layer 8"):
        run("bertscore", ["fog"], ["fog"], bertscore_layer=8)


def test_one_scorer_serves_threads_and_ignores_batch_mates(toys):
    scorer = BertScorer(MetricSettings(**toys), ["the bridge closes", "the ferry opens"])
    together = scorer(["bridge opens", "fog in leeds"], [["the bridge closes"], ["fog " * 600]])[0]
    with ThreadPoolExecutor(2) as pool:
        alone = list(pool.map(lambda _: scorer(["bridge opens"], [["the bridge closes"]])[0], range(100)))
    assert all(row == pytest.approx(together) for row in alone)


@pytest.mark.parametrize(("version", "cost"), [(2, 2**0.5), (1, 2)])
def test_moverscore_by_hand(run, version, cost):
    # [CLS], bridge, fog and [SEP] stay, and one of five words moves; "the", "." and "##gy" are left out
    result = run("moverscore", ["the foggy bridge opens."], ["fog bridge closes"], moverscore_version=version)
    assert result["moverscore"] == pytest.approx(1 - cost / 5, abs=1e-5)


def test_supert_by_hand(run, tmp_path):
    document = "the bridge closes\n" * 15 + "ferry"  # the 16th sentence is not read
    assert run("supert", ["the bridge ferry ferry"], [document])["supert"] == pytest.approx(2 / 5)  # P 1/3, R 1/2
    (file := tmp_path / "stop.txt").write_text("the Ferry closes")
    assert run("supert", ["the bridge ferry ferry"], [document], supert_stopwords=file)["supert"] == pytest.approx(1)
    with pytest.raises(SelfsumError, match="Cannot read stop words"):
        run("supert", ["fog"], ["fog"], supert_stopwords=tmp_path / "missing.txt")


def test_blanc_help_by_hand(run):
    # Alone, each word of "bridge ferry" is guessed to be the other. After the summary, "ferry" is right.
    assert run("blanc", ["ferry ferry"], ["bridge ferry"])["blanc"] == 1 / 2
    # Alone, both masks of "bridge bridge" are right, and the summary spoils them. "in" is too short to mask.
    assert run("blanc", ["ferry ferry"], ["bridge bridge\nin leeds"])["blanc"] == -2 / 3


def test_blanc_tune_learns_from_each_summary_afresh(run):
    # With no other word in sight the untrained model has no guess; training tips it to the summary's word.
    before = torch.get_rng_state()
    with torch.no_grad():
        result = run("blanc", ["ferry", "bridge", "ferry"], ["ferry\nferry\nbridge\nleeds"] * 3, blanc_variant="tune")
    assert [row["blanc"] for row in result.rows] == [2 / 4, 1 / 4, 2 / 4]
    assert torch.equal(before, torch.get_rng_state())


@pytest.mark.parametrize(("padding", "tokens"), [(True, 384), (False, 9)])
def test_summaqa_by_hand(run, padding, tokens):
    # The one question is "fog in MASKED", and "leeds" is the only token whose logit is not 0.
    result = run("summaqa", ["ferry in leeds"], ["fog in leeds\nthe bridge closes"], summaqa_padding=padding)
    odds = math.exp(toy_bert.ANSWER_LOGIT)
    assert dict(result) == pytest.approx({"summaqa": (odds / (odds + tokens - 1)) ** 2, "summaqa_f": 1}, rel=1e-4)


def test_summaqa_without_entities(run):
    assert dict(run("summaqa", ["fog"], ["the bridge closes"])) == {"summaqa": 0, "summaqa_f": 0}


def test_a_model_without_the_head_is_refused(run, toys):
    with pytest.raises(SelfsumError, match=r"wrong kind.*ForQuestionAnswering"):
        run("summaqa", ["fog"], ["fog"], summaqa_model=toys["blanc_model"])


@pytest.mark.parametrize("metric", METRICS)
def test_empty_summaries_score_lowest_among_normal_rows(run, metric):
    texts = ["the ferry closes in leeds"] * 4 + ["fog"]
    result = run(metric, ["ferry ferry ferry closes in leeds", "", " ", "\n", "bridge opens"], texts)
    good, *empty, unrelated = ([row[key] for key in result] for row in result.rows)
    assert empty[0] == empty[1] == empty[2]
    assert good[0] > empty[0][0] <= unrelated[0] + 1e-6
    assert all(map(math.isfinite, [*good, *empty[0], *result.values()]))
    assert result.variants[metric]


@pytest.mark.parametrize("metric", ["bertscore", "moverscore", "supert", "blanc", "summaqa"])
def test_long_texts_with_a_tokenizer_that_has_no_maximum_length(run, metric):
    assert run(metric, ["ferry " * 600 + "leeds"], ["leeds ferry " + "ferry in " * 300])[metric] >= 0


@pytest.mark.parametrize("metric", ["bertscore", "moverscore", "supert", "blanc", "summaqa"])
def test_batch_size_changes_nothing(run, metric):
    summaries = ["ferry ferry in leeds", "the bridge closes in fog", "fog"]
    texts = ["the ferry closes in leeds\nbridge opens in leeds", "the foggy bridge closes", "leeds ferry"]
    one, many = (run(metric, summaries, texts, metric_batch_size=size, summaqa_padding=False) for size in (1, 32))
    assert one.rows == [pytest.approx(row, abs=1e-6) for row in many.rows]


def test_each_metric_keeps_its_tensors_on_the_device(run, request):
    texts = ["The ferry closes in Leeds.", "Fog."], ["The bridge in Leeds closes in fog.", "The ferry opens."]
    on_cpu, device = run(list(METRICS), *texts), request.getfixturevalue("cuda")
    assert dict(run(list(METRICS), *texts)) == pytest.approx(dict(on_cpu), abs=1e-5) and device.waits
