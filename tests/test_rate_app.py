"""The rating page in Chromium. The clicks are a script's and mean nothing."""

from playwright.sync_api import expect

from selfsum.human.store import Store
from selfsum.human.study import Item, Study

pytest_plugins = ["browser"]

MARKUP = [
    "<script>document.title = 'ran'</script> <img src=x onerror=alert(1)> &amp;",
    "It costs $5 and $6, :red[or] :smile: more.",
    "# **x** _y_ `z` [link](page)\n1. Dvořák's 3.5% 😀",
]
SYSTEMS = ["secret-before", "secret-after", "secret-reference"]


def make_store(folder, pairwise=False):
    summaries = dict(zip(SYSTEMS, MARKUP, strict=True))
    items = [Item(f"secret-{n}", f"Document {n}: {' '.join(MARKUP)}", summaries) for n in (1, 2, 3)]
    return Store.create(folder / "secret study.db", Study(items, pairwise))


def texts(page):
    return page.locator("[class*=st-key-pane-]").get_by_test_id("stText")


def expect_page(page, store, rater, number):
    item, systems = store.study.pages(rater)[number - 1]
    expect(texts(page)).to_have_text([item.document, *(item.summaries[system] for system in systems)])
    expect(page.locator(f"[class*=st-key-answer-{number}-] button")).to_have_count(9 if store.study.pairwise else 45)


def button(page, number, position, axis, label):
    return page.locator(f".st-key-answer-{number}-{position}-{axis}-{label} button")


def lit(page):
    return page.locator("[class*=st-key-answer-] button[kind=primary]")


def sign_in(page, name):
    page.get_by_label("Your name").fill(name)
    page.get_by_role("button", name="Start").click()


def assert_blind(page):
    sent = b"".join(page.received)
    assert b"It costs $5" in sent
    assert b"secret" not in sent
    assert "secret" not in page.content() + page.url


def test_two_raters_lose_nothing_when_the_server_is_killed(open_page, start_app, tmp_path):
    store = make_store(tmp_path)
    app = start_app("rate", store.path)
    pages = {"one": open_page(app.url), "two": open_page(app.url)}
    assert store.study.pages("one")[0].systems != store.study.pages("two")[0].systems
    for rater, page in pages.items():
        sign_in(page, rater)
        expect_page(page, store, rater, 1)
        expect(lit(page)).to_have_count(0)
        assert page.title() == "Rate summaries"

    # Both click through a whole page and on to the next, at once and without waiting for the server.
    labels = {"one": [1, 2, 3, 4, 5, 1, 2, 3, 4], "two": [5, 4, 3, 2, 1, 5, 4, 3, 2]}
    slots = [(position, axis) for position in range(3) for axis in store.study.axes]
    burst = """keys => {
        const buttons = keys.map(key => document.querySelector(`.st-key-${key} button`))
        buttons.forEach((button, i) => setTimeout(() => button.click(), 15 * i))
    }"""
    for rater, page in pages.items():
        keys = [f"answer-1-{p}-{axis}-{label}" for (p, axis), label in zip(slots, labels[rater], strict=True)]
        page.evaluate(burst, [*keys, "next"])
    expected = {}
    for rater, page in pages.items():
        expect_page(page, store, rater, 2)
        button(page, 2, 1, "consistency", 2).click()
        first, second = (store.study.questions(shown) for shown in store.study.pages(rater)[:2])
        expected[rater] = dict(zip(first, labels[rater], strict=True)) | {second[4]: 2}
    for page in pages.values():
        expect(lit(page)).to_have_text(["2"])

    app.kill()
    assert {rater: store.answers(rater) for rater in pages} == expected
    app.start()

    # One rater's tab has stayed open. A change of mind replaces the answer.
    page = pages["one"]
    button(page, 2, 1, "consistency", 5).click()
    expect(lit(page)).to_have_text(["5"])
    expected["one"][store.study.questions(store.study.pages("one")[1])[4]] = 5
    page.get_by_role("button", name="Previous").click()
    expect(lit(page)).to_have_text([str(label) for label in labels["one"]])

    # The other comes back by name, and lands on the first unfinished page.
    page = pages["two"]
    page.goto(app.url)
    sign_in(page, " Two")
    expect_page(page, store, "two", 2)
    expect(lit(page)).to_have_text(["2"])
    expect(page.get_by_text("1 of 3 pages finished")).to_be_visible()

    assert {rater: store.answers(rater) for rater in pages} == expected
    for page in pages.values():
        assert_blind(page)


def test_a_pairwise_study_credits_the_summary_that_was_chosen(open_page, start_app, tmp_path):
    store = make_store(tmp_path, pairwise=True)
    page = open_page(start_app("rate", store.path).url)
    sign_in(page, " ")
    expect(page.get_by_text("name must have 1 to 60 characters")).to_be_visible()
    sign_in(page, "**one**")
    expect_page(page, store, "**one**", 1)
    page.get_by_label("Page").fill("5")
    page.get_by_label("Page").press("Enter")
    expect_page(page, store, "**one**", 5)
    for axis, label in [("fluency", "A"), ("redundancy", "Tie"), ("overall", "B")]:
        button(page, 5, 0, axis, label).click()
    expect(lit(page)).to_have_text(["A", "Tie", "B"])
    first, second = (SYSTEMS[MARKUP.index(text)] for text in texts(page).all_text_contents()[1:])
    assert store.ratings()[["doc_id", "system", "opponent", "value"]].values.tolist() == [
        ["secret-2", first, second, value] for value in (1, 0, -1)
    ]

    page.reload()
    expect_page(page, store, "**one**", 5)
    expect(lit(page)).to_have_text(["A", "Tie", "B"])
    page.get_by_role("button", name="Next unfinished").click()
    expect_page(page, store, "**one**", 6)
    page.get_by_role("button", name="Rater").click()
    expect(page.get_by_text("**one**")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Your name")).to_be_visible()
    assert_blind(page)
