"""The rating page in Chromium. The clicks are a script's and mean nothing."""

import sqlite3
from contextlib import closing, contextmanager

import pytest
from browser import DESKTOP, PHONE, assert_legible, wait_until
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
SUMMARIES = dict(zip(SYSTEMS, MARKUP, strict=True))
ITEMS = [Item(f"secret-{n}", f"Document {n}: {' '.join(MARKUP * 12)}", SUMMARIES) for n in (1, 2, 3)]
at_both_widths = pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])


@pytest.fixture(scope="module")
def serve(folder):
    "Puts a new study in the file that the app serves."

    def replace(items=ITEMS, **options):
        (folder / "secret study.db").unlink(missing_ok=True)
        return Store.create(folder / "secret study.db", Study(items, **options))

    return replace


@pytest.fixture(scope="module")
def app(start_app, serve):
    return start_app("rate", serve().path)


@pytest.fixture
def visit(open_page, app):
    "Opens a tab, signs in and waits for the first page."

    def signed_in(store, rater, size=DESKTOP):
        (page := open_page(app.url)).set_viewport_size(size)
        sign_in(page, rater)
        expect_page(page, store, rater, 1)
        return page

    return signed_in


def sign_in(page, name):
    page.get_by_label("Your name").fill(name)
    page.get_by_role("button", name="Start").click()


def expect_page(page, store, rater, number):
    item, systems = store.study.pages(rater)[number - 1]
    expect(page.locator(".text")).to_have_text([item.document, *(item.summaries[system] for system in systems)])
    expect(page.get_by_label("Page")).to_have_value(str(number))
    expect(page.get_by_text(f"Rating as {rater}")).to_be_in_viewport()


def choice(page, slot, label):
    return page.get_by_role("group").nth(slot).get_by_role("button", name=str(label), exact=True)


def expect_saved(page, *labels):
    "These answers, and no others, are shown as saved."
    expect(page.locator(":not(.pending) > [aria-pressed=true]")).to_have_text(list(map(str, labels)))
    expect(page.locator(".pending")).to_have_count(0)


def assert_blind(page):
    sent = b"".join(page.received)
    assert b"It costs $5" in sent
    assert b"secret" not in sent
    assert "secret" not in page.content() + page.url


@contextmanager
def stalled(store):
    "The server waits for the file for as long as this lasts."
    with closing(sqlite3.connect(store.path)) as database:
        database.execute("BEGIN EXCLUSIVE")
        yield


@pytest.mark.parametrize(
    ("pairwise", "labels", "values"), [(False, [5, 2], [5, 2]), (True, ["B", "A"], [-1, 1])], ids=["scale", "pairwise"]
)
def test_the_last_click_is_stored_however_the_server_stalls(serve, visit, pairwise, labels, values):
    store = serve(pairwise=pairwise)
    page = visit(store, "one")
    with stalled(store):
        for slot, label in [(0, labels[0]), (1, labels[0]), (1, labels[1]), (2, labels[1]), (2, labels[0])]:
            choice(page, slot, label).click()
        expect(page.locator(".pending")).to_have_count(3)
    expect_saved(page, labels[0], labels[1], labels[0])
    questions = store.study.questions(store.study.pages("one")[0])
    assert store.answers("one") == dict(zip(questions, [*values, values[0]], strict=False))
    assert list(store.history().value) == [values[0], *values, *values[::-1]]
    assert questions[0].system == SYSTEMS[MARKUP.index(page.locator(".text").nth(1).text_content())]
    assert_blind(page)


def test_a_copied_address_asks_who_is_rating_and_earlier_answers_stay_on_record(serve, visit, open_page, app):
    store = serve()
    first = visit(store, "**one**")
    choice(first, 0, 4).click()
    expect_saved(first, 4)
    assert first.url == f"{app.url}/"

    page = open_page(f"{app.url}/?rater=**one**&page=1")
    sign_in(page, " ")
    expect(page.get_by_text("name must have 1 to 60 characters")).to_be_visible()
    expect(page.get_by_role("group")).to_have_count(0)
    sign_in(page, " **One**")
    expect(page.get_by_text("Answers already saved under this name: 1.")).to_be_visible()
    choice(page, 0, 1).click()
    expect_saved(page, 1)
    history = store.history()
    assert list(history.value) == [4, 1] and history.visit.nunique() == 2 and list(store.ratings().value) == [1]

    page.get_by_role("button", name="Sign out").click()
    sign_in(page, "two")
    expect_page(page, store, "two", 1)
    expect_saved(page)


def test_two_raters_lose_nothing_when_the_server_is_killed(serve, visit, app):
    store = serve()
    pages = {rater: visit(store, rater) for rater in ("one", "two")}
    assert store.study.pages("one")[0].systems != store.study.pages("two")[0].systems

    # Both click through a whole page and on to the next, at once and without waiting for the server.
    labels = {"one": [1, 2, 3, 4, 5, 1, 2, 3, 4], "two": [5, 4, 3, 2, 1, 5, 4, 3, 2]}
    burst = """labels => {
        labels.forEach((label, slot) => document.querySelector(`[name="${slot}"][value="${label}"]`).click())
        document.querySelector("#next").click()
    }"""
    for rater, page in pages.items():
        page.evaluate(burst, labels[rater])
    for rater, page in pages.items():
        expect_page(page, store, rater, 2)
        assert page.title() == "Rate summaries"

    app.kill()
    expected = {}
    for rater, page in pages.items():
        first, second = (store.study.questions(shown) for shown in store.study.pages(rater)[:2])
        assert store.answers(rater) == dict(zip(first, labels[rater], strict=True))
        expected[rater] = store.answers(rater) | {second[4]: 2}
        choice(page, 4, 2).dispatch_event("click")  # Streamlit's notice of the lost connection may cover it
    expect(page.get_by_text("Not saved: 1 answer. The server is not answering.")).to_be_visible()
    app.start()

    page.on("dialog", lambda dialog: dialog.accept())
    page.reload()  # the other tab reconnects by itself
    for rater, page in pages.items():
        expect_page(page, store, rater, 2)
        expect_saved(page, 2)
        assert store.answers(rater) == expected[rater]
        page.get_by_role("button", name="Previous").click()
        expect_saved(page, *labels[rater])
        expect(page.get_by_text("1 of 3 pages finished")).to_be_visible()
        page.get_by_role("button", name="Instructions").click()
        expect(page.get_by_role("dialog").get_by_text("5 (excellent)")).to_be_visible()
        assert_blind(page)


def test_a_failed_save_is_said_and_tried_again(serve, visit, app):
    store = serve()
    page = visit(store, "one")
    moved = store.path.rename(store.path.with_name("moved"))
    choice(page, 0, 3).click()
    expect(page.get_by_text("Not saved: 1 answer. The study's file cannot be used.")).to_be_in_viewport()
    assert "secret study.db does not exist" in app.log.read_text()
    moved.rename(store.path)
    expect_saved(page, 3)
    expect(page.get_by_text("Not saved")).to_have_count(0)
    assert_blind(page)

    # A click that was meant for one study never lands in another, and waits for its own.
    store.path.rename(moved)
    choice(page, 1, 4).click()
    other = Store.create(store.path.with_name("other"), Study(ITEMS, seed=1)).path.rename(store.path)
    sign_in(page, "one")
    expect(page.get_by_text("Not saved: 1 answer. Another study has taken this address.")).to_be_in_viewport()
    expect_page(page, Store(other), "one", 1)
    assert Store(other).ratings().empty
    moved.replace(store.path)
    expect_saved(page, 3, 4)
    expect(page.get_by_text("Not saved")).to_have_count(0)


@at_both_widths
def test_no_ordinary_gesture_changes_an_answer(serve, visit, size):
    store = serve([ITEMS[0]._replace(summaries={name: text * 6 for name, text in SUMMARIES.items()})])
    page = visit(store, "one", size)
    dialog, pane = page.get_by_role("dialog"), page.locator(".pane").last
    choice(page, 0, 5).click()
    for key, scrolls in [("ArrowRight", False), ("Enter", False), ("ArrowDown", True), ("Tab", False), ("Space", True)]:
        pane.evaluate("pane => pane.scrollTop = 0")
        page.keyboard.press(key)
        if scrolls:
            wait_until(lambda: pane.evaluate("pane => pane.scrollTop") > 0, True)

    # An answer is laid under the whole window, so that any press that gets past the instructions lands on it.
    cover = "position: fixed; inset: 0; z-index: 1"
    for close in (
        lambda: page.touchscreen.tap(3, 300),
        lambda: page.mouse.dblclick(3, 300),
        dialog.get_by_role("button", name="Close").dblclick,
        lambda: page.keyboard.press("Escape"),
    ):
        page.get_by_role("button", name="Instructions").click()
        expect(dialog.get_by_role("button", name="Close")).to_be_in_viewport()
        (beneath := page.locator("[name='0'][value='2']")).evaluate("(own, style) => own.style = style", cover)
        close()
        expect(dialog).to_be_hidden()
        beneath.evaluate("own => own.style = ''")
    choice(page, 1, 3).tap()
    expect_saved(page, 5, 3)
    assert list(store.history().value) == [5, 3]


@at_both_widths
def test_two_tabs_show_what_is_stored_and_the_newer_click_wins_after_a_lost_connection(serve, visit, size):
    store = serve()
    first, second = visit(store, "one", size), visit(store, "one", size)
    for page, label in [(first, 1), (second, 5), (first, 1)]:
        choice(page, 0, label).click()
        expect_saved(page, label)
    expect_saved(second, 1)
    assert list(store.history().value) == [1, 5, 1]

    first.add_init_script("const now = Date.now; Date.now = () => now() + 3_600_000")  # its clock is an hour ahead
    first.reload()
    expect_saved(first, 1)
    network = first.context.new_cdp_session(first)
    network.send("Network.enable")
    link = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
    network.send("Network.emulateNetworkConditions", link | {"offline": True})
    for slot in (0, 1):
        choice(first, slot, 2).click()
    expect(first.get_by_text("Not saved: 2 answers. The server is not answering.")).to_be_in_viewport()
    choice(second, 0, 4).click()
    expect_saved(second, 4)
    network.send("Network.emulateNetworkConditions", link | {"offline": False})
    for page in (first, second):
        expect_saved(page, 4, 2)
    assert list(store.history().value) == [1, 5, 1, 4, 2]


def test_moving_about_and_the_keyboard(serve, visit):
    store = serve(pairwise=True)
    page = visit(store, "one")
    box = page.get_by_role("button", name="Next", exact=True).bounding_box()
    page.mouse.move(box["x"] + 5, box["y"] + 5)
    for count in (1, 2):  # a double click, whose first half is answered before the second
        page.mouse.down(click_count=count)
        page.mouse.up(click_count=count)
        expect_page(page, store, "one", 2)

    choice(page, 0, "A").click()
    expect_saved(page, "A")
    for key, label in [("t", "Tie"), ("b", "B")]:
        page.keyboard.press("Tab")
        page.keyboard.press(key)
        expect(page.locator(":focus:not(.pending) > [aria-pressed=true]")).to_have_text(label)
    expect_page(page, store, "one", 2)
    expect_saved(page, "A", "Tie", "B")

    page.get_by_role("button", name="Next unfinished").click()
    expect_page(page, store, "one", 3)
    page.get_by_label("Page").fill("5")
    page.get_by_label("Page").press("Enter")
    expect_page(page, store, "one", 5)


def test_on_a_phone_the_scale_and_the_way_on_stay_in_view(serve, visit):
    store = serve(ITEMS[:2])
    page = visit(store, "one")
    assert_legible(page)
    page.set_viewport_size(PHONE)
    for number in (1, 2):
        expect_page(page, store, "one", number)
        expect(choice(page, 0, 1)).to_be_in_viewport()
        page.locator(".choices [value='3']").evaluate_all("all => all.slice(0, -1).forEach(own => own.click())")
        choice(page, 8, 3).click()
        expect(page.get_by_text("1 is very poor and 5 is excellent")).to_be_in_viewport()
        expect(onward := page.get_by_role("button", name="Next", exact=True)).to_be_in_viewport(ratio=1)
        if number == 1:
            onward.click()
    expect(page.get_by_text("2 of 2 pages finished. Thank you!")).to_be_in_viewport(ratio=1)


def test_a_small_phone_gives_the_document_most_of_its_screen(serve, visit):
    store, rater = serve(), "a rater whose name is far too long for one line of a phone"
    page = visit(store, rater, {"width": 320, "height": 480})
    assert page.locator("#sheet").bounding_box()["height"] > 300
    assert page.locator(".pane").first.evaluate("pane => pane.scrollHeight === pane.clientHeight")
    choice(page, 8, 3).tap()
    page.get_by_role("button", name="Next", exact=True).tap()
    expect(page.get_by_text("Document 2:")).to_be_in_viewport()
    expect(page.get_by_role("heading", name="Document")).to_be_in_viewport()


def test_a_study_of_sentences_hides_the_checkers_verdicts(serve, open_page, app):
    verdicts = {f"sentence {n}": {"text": text, "support": 0.987, "passed": True} for n, text in enumerate(MARKUP, 1)}
    item = Item("secret", "A document.", {"secret": " ".join(MARKUP)})
    store = serve([item], sentences={"secret": {"secret": verdicts}})
    sign_in(page := open_page(app.url), "one")
    expect(page.locator(".question")).to_have_text(MARKUP)
    for slot, label in enumerate(labels := ["Supported", "Not supported", "Supported"]):
        choice(page, slot, label).click()
    expect_saved(page, *labels)
    assert store.ratings()[["text", "value"]].values.tolist() == [[MARKUP[0], 1], [MARKUP[1], 0], [MARKUP[2], 1]]
    assert_blind(page)
    assert b"0.987" not in b"".join(page.received)
