"""The explorer in Chromium. Its numbers must be those of a `PredictorReward` made afresh with the same settings."""

import json
import shutil

import pytest
from playwright.sync_api import expect

from selfsum.apps.explore import load
from selfsum.cli.main import main
from selfsum.data.corpus import load_corpus
from selfsum.reward.idf import IDF
from selfsum.reward.predictor import PredictorReward, RewardSettings, loss_changes

pytest_plugins = ["browser"]

MARKUP = "<script>document.title = 'ran'</script> It costs $5 and $6, **x** :red[y] &amp; Dvořák 😀"


def test_the_explorer_shows_what_the_reward_computes(bart, open_page, start_app, tmp_path):
    corpus = load_corpus("sample")
    idf, settings = IDF.fit(corpus.train["document"]), {"estimator": "exact", "idf_power": 1}
    app = start_app("explore", "--predictor", shutil.copytree(bart, tmp_path / "predictor"))
    shutil.rmtree(tmp_path / "predictor")  # it has been loaded, and must not be again
    page = open_page(app.url)

    def enter(name, value):
        box = page.locator(f"[class*=st-key-{name}] :is(input, textarea)")
        box.fill(str(value))
        box.blur()

    def choose(name, option):
        page.locator(f".st-key-{name}").get_by_role("combobox").click()
        page.get_by_role("option", name=option, exact=True).click()

    def hovers(kind):
        return page.locator(f".{kind} [title]").evaluate_all("spans => spans.map(span => Number(span.title))")

    def expect_rewards(document, summary, **changes):
        settings.update(changes)
        reward = PredictorReward(bart, idf, **settings)
        (earned,), explained = reward([document], [summary]), reward.explain(document, summary)
        expect(
            page.get_by_text(f"{earned.total:+.4f} in all. The summary's score is {explained.score:.4f}")
        ).to_be_visible()
        expect(page.locator(".rewarded")).to_have_text(summary)
        shown = page.locator("[data-reward]").evaluate_all("words => words.map(word => Number(word.dataset.reward))")
        assert shown == pytest.approx([word.value for word in explained.words], abs=1e-3)
        return reward

    expect_rewards(corpus.validation[0]["document"], corpus.validation[0]["references"][0])
    for name in RewardSettings.names():
        expect(page.locator(f".st-key-{name}")).to_have_count(1)

    # Several changes, without waiting for the server.
    document, summary = "The rare newts of the pond", "Newts are rare."
    enter("document-", document)
    enter("summary-", summary)
    enter("idf_power", 2)
    choose("mask_strategy", "tokenwise")
    choose("samples_reducer", "max")
    reward = expect_rewards(document, summary, idf_power=2, mask_strategy="tokenwise", samples_reducer="max")
    weights = reward.weights(document)
    changes = loss_changes(reward.predictor, reward.masker, document, summary, reward.settings)[1] * weights
    visible = [start < end for start, end in reward.predictor.target(document).spans]  # a lone space has no span
    weights, changes, losses = weights[visible], changes[:, visible], changes.mean(1)
    for key, mask in (("End", -1), ("Home", 0)):
        page.get_by_role("slider").press(key)
        expect(page.get_by_text(f"loss by {losses[mask]:+.4f}")).to_be_visible()
        expect(page.locator(".changes [title]").last).to_have_attribute("title", f"{changes[mask][-1]:+.4f}")
        assert hovers("changes") == pytest.approx(changes[mask].tolist(), abs=1e-4)
    expect(page.locator(".masked [title]")).to_have_text(["N"])
    page.get_by_role("tab", name="IDF weights").click()
    expect(page.locator(".weights")).to_be_visible()
    assert hovers("weights") == pytest.approx((weights - 1).tolist(), abs=1e-4)
    page.get_by_role("tab", name="Masks").click()

    enter("document-", MARKUP)
    enter("summary-", MARKUP)
    expect(page.locator(".rewarded, .masked, .changes")).to_have_text([MARKUP] * 3)
    assert page.title() == "Reward explorer"

    choose("estimator", "gradient")
    page.get_by_text("More", exact=True).click()
    enter("predictor_prompt", "Expand: ")
    enter("max_document_tokens", 9)
    expect_rewards(MARKUP, MARKUP, estimator="gradient", predictor_prompt="Expand: ", max_document_tokens=9)
    expect(page.get_by_text("first 9 tokens count")).to_be_visible()
    expect(page.get_by_text("There are no masks")).to_be_visible()

    enter("summary-", " ")
    expect(page.get_by_text("Enter a document and a summary")).to_be_visible()
    page.locator(".st-key-example").get_by_role("combobox").click()
    page.get_by_role("option").nth(1).click()
    expect_rewards(corpus.validation[1]["document"], corpus.validation[1]["references"][0])


def test_the_dataset_gives_examples_and_idf_unless_the_predictor_has_a_table(t5, tmp_path):
    (tmp_path / "own.csv").write_text("story\n" + "".join(f"Ferry number {n}\n" for n in range(8)))
    options = {"dataset": str(tmp_path / "own.csv"), "document_column": "story"}
    reward, examples = load(json.dumps(options | {"predictor": t5}))
    assert set(reward.idf.table) == {"ferry", "number"}
    assert examples[0]["document"].startswith("Ferry number")

    IDF({"own": 2.0}).save(folder := shutil.copytree(t5, tmp_path / "predictor"))
    assert load(json.dumps(options | {"predictor": str(folder)}))[0].idf.table == {"own": 2.0}


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--dataset", "absent.csv"], "is not a file or folder"), (["--set", "mask_tokn=pad"], "'mask_token'?")],
)
def test_a_mistake_is_one_line_before_anything_is_served(flags, message, t5, capsys):
    assert main(["app", "explore", "--predictor", t5, *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
