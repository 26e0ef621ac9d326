"""The explorer in Chromium. Its numbers must be those of a `PredictorReward` made afresh with the same settings."""

import json
import re
import shutil
from contextlib import suppress

import pytest
from browser import PATIENCE, assert_legible, wait_until
from playwright.sync_api import TimeoutError as PlaywrightTimeout
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

import selfsum
from selfsum.apps.explore import load
from selfsum.cli.main import main
from selfsum.data.corpus import load_corpus
from selfsum.data.markup import Shown
from selfsum.reward.idf import IDF
from selfsum.reward.predictor import PredictorReward, RewardSettings, loss_changes

pytest_plugins = ["browser"]

MARKUP = "<script>document.title = 'ran'</script> It costs $5 and $6, **x** :red[y] &amp; Dvořák 😀"


# A pass over a document of over 2,000 tokens is made slow, and is counted in the app's log.
SLOWED = """
import time
from selfsum.models.predictor import Predictor
from selfsum.cli.apps import apps
losses = Predictor.losses
def slowly(self, pairs):
    if len(pairs[0].target) > 2000:
        print("slow pass", flush=True)
        time.sleep(2)
    return losses(self, pairs)
Predictor.losses = slowly
apps()
"""


@pytest.fixture(scope="module")
def app(start_app, bart, random_checker, folder):
    predictor = shutil.copytree(bart, folder / "predictor")
    started = start_app("explore", "--predictor", predictor, "--checker", random_checker, code=SLOWED, fresh=False)
    shutil.rmtree(predictor)  # it has been loaded, and must not be again
    return started


def box(page, name):
    return page.locator(f"[class*=st-key-{name}] :is(input, textarea)")


def enter(page, name, value):
    box(page, name).fill(str(value))
    box(page, name).blur()


def choose(page, name, option):
    "In a busy browser the list may close before the click lands, and is then opened again."
    combobox = page.locator(f".st-key-{name}").get_by_role("combobox")

    def chosen():
        if combobox.get_attribute("aria-expanded") != "true":
            combobox.click()
        with suppress(PlaywrightTimeout):
            page.get_by_role("option", name=option, exact=isinstance(option, str)).click(timeout=10_000)
            return True

    wait_until(chosen, True)


def test_the_explorer_shows_what_the_reward_computes(bart, open_page, app):
    corpus = load_corpus("sample")
    idf, settings = IDF.fit(corpus.train["document"]), {"estimator": "exact", "idf_power": 1}
    page = open_page(app.url)

    def hovers(kind):
        return page.locator(f".{kind} [title]").evaluate_all("spans => spans.map(span => Number(span.title))")

    def expect_rewards(document, summary, **changes):
        settings.update(changes)
        reward = PredictorReward(bart, idf, **settings)
        (earned,) = reward([document], [summary])
        explained = reward.explain(Shown(document), Shown(summary))  # the explorer takes a text exactly as it is typed
        note = page.get_by_text(f"{earned.total:+.4f}. The summary's score is {explained.score:.4f}")
        expect(note).to_contain_text(f"The words add up to {sum(word.value for word in explained.words):+.4f}.")
        assert ("training pays every token" in note.text_content()) == (settings["estimator"] == "exact")
        expect(page.locator(".rewarded")).to_have_text(summary)
        shown = page.locator("[data-reward]").evaluate_all("words => words.map(word => Number(word.dataset.reward))")
        assert shown == pytest.approx([word.value for word in explained.words], abs=1e-3)
        return reward

    expect_rewards(corpus.validation[0]["document"], corpus.validation[0]["references"][0])
    for name in RewardSettings.names():
        expect(page.locator(f".st-key-{name}")).to_have_count(1)

    # Several changes, without waiting for the server.
    document, summary = "The rare newts of the pond", "Newts are rare."
    enter(page, "document-", document)
    enter(page, "summary-", summary)
    enter(page, "idf_power", 2)
    choose(page, "mask_strategy", "tokenwise")
    choose(page, "samples_reducer", "max")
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

    enter(page, "document-", MARKUP)
    enter(page, "summary-", MARKUP)
    expect(page.locator(".rewarded, .masked, .changes")).to_have_text([MARKUP] * 3)
    assert page.title() == "Reward explorer"

    choose(page, "estimator", "gradient")
    page.get_by_text("More", exact=True).click()
    enter(page, "predictor_prompt", "Expand: ")
    enter(page, "max_document_tokens", 9)
    expect_rewards(MARKUP, MARKUP, estimator="gradient", predictor_prompt="Expand: ", max_document_tokens=9)
    expect(page.get_by_text("first 9 tokens count")).to_be_visible()
    expect(page.get_by_text("There are no masks")).to_be_visible()
    expect(page.locator(".weights")).to_have_text(re.compile(r"^<s.{1,30} …$"))

    enter(page, "summary-", " ")
    expect(page.get_by_text("Enter a document and a summary")).to_be_visible()
    choose(page, "example", re.compile(r"^2\. "))
    expect_rewards(corpus.validation[1]["document"], corpus.validation[1]["references"][0])


def test_verdicts_kept_texts_and_words_that_were_not_measured(bart, random_checker, open_page, app):
    page, document = open_page(app.url), "The rare newts live in the pond. Herons eat them."
    expect(page.locator(".rewarded")).to_be_visible()
    enter(page, "document-", document)
    enter(page, "summary-", summary := "Herons eat them. Otters took 12 newts on Friday.")
    verdicts = selfsum.check(document, summary, random_checker).sentences
    expect(page.locator(".claim > :first-child p")).to_have_text([own.text for own in verdicts])
    for claim, own in zip(page.locator(".claim").all(), verdicts, strict=True):
        heading = "Narrow pass: read the evidence" if own.narrow else "Supported" if own.supported else "Not supported"
        expect(claim).to_contain_text(f"{heading} · support {own.support:.2f}")
        expect(claim.locator("> :last-child p")).to_have_text([sentence.text for sentence in own.evidence])
    expect(page.locator(".claim .doubted").last).to_have_css("text-decoration-style", "wavy")
    assert_legible(page)

    choose(page, "example", "Your own text")
    expect(box(page, "document-0")).to_have_value("")
    enter(page, "document-0", "Pasted text")
    for name, keys in [("document-0", ["Control+a", "Control+c"]), ("summary-0", ["Control+v"])]:
        for key in keys:
            box(page, name).press(key)
    expect(page.locator(".rewarded")).to_have_text("Pasted text")
    page.reload()
    for name in ("document-0", "summary-0"):
        expect(box(page, name)).to_have_value("Pasted text")
    assert "Pasted" not in page.url
    choose(page, "example", re.compile(r"^1\. "))
    expect(box(page, "document-1")).to_have_value(document)
    expect(page.locator(".rewarded")).to_have_text(summary)

    choose(page, "mask_strategy", "random_variable_bursts")
    enter(page, "mask_count", 1)
    enter(page, "idf_power", 100)
    settings = dict(estimator="exact", mask_strategy="random_variable_bursts", mask_count=1, idf_power=100)
    words = PredictorReward(bart, load_corpus("sample").train["document"], **settings).explain(document, summary).words
    expected = [f"{word.value:+.3f}" if word.value else "not measured" for word in words]
    assert "not measured" in expected and "nan" not in "".join(expected)
    wait_until(lambda: page.locator("[data-reward]").evaluate_all("all => all.map(w => w.dataset.reward)"), expected)


def test_long_work_shows_progress_lets_other_tabs_in_and_ends_with_a_changed_setting(open_page, app):
    page = open_page(app.url)
    page.get_by_text("More", exact=True).click()
    choose(page, "long_documents", "windows")
    enter(page, "summary-", "Newts are rare. " * 100)
    enter(page, "document-", "The rare newts live in the pond. " * 360)
    expect(page.get_by_text(re.compile(r"Pass ([2-9]|\d\d+) of 302\."))).to_be_visible()

    other = open_page(app.url)
    enter(other, "summary-", "Another tab")
    expect(other.locator(".rewarded")).to_have_text("Another tab")
    expect(page.get_by_text("of 302.")).to_be_visible()

    choose(page, "estimator", "gradient")
    expect(page.get_by_text("There are no masks")).to_be_visible()
    passes = app.log.read_text().count("slow pass")
    enter(other, "summary-", "Once more")
    expect(other.locator(".rewarded")).to_have_text("Once more")
    assert app.log.read_text().count("slow pass") == passes < 302


def test_only_the_mask_tokens_that_the_predictor_has_are_offered(t5):
    script = f"from selfsum.apps.explore import page; page({json.dumps({'predictor': t5, 'checker': 'none'})!r})"
    app = AppTest.from_string(script, default_timeout=PATIENCE).run()
    assert not app.exception and app.selectbox("mask_token").options == ["random", "unk", "pad", "near"]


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
    [
        (["--dataset", "absent.csv"], "is not a file or folder"),
        (["--set", "mask_tokn=pad"], "'mask_token'?"),
        (["--checker", "./absent"], "absent"),
    ],
)
def test_a_mistake_is_one_line_before_anything_is_served(flags, message, t5, capsys):
    assert main(["app", "explore", "--predictor", t5, *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
