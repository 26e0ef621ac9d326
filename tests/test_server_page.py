"""The server's page, in Chromium, from an installed wheel."""

import json
import os
import signal
from http.client import HTTPConnection

import pytest
from browser import _CONTRASTS, DESKTOP, LOOPBACK, PHONE, ROOT
from playwright.sync_api import expect

from selfsum.data.files import read_rows
from selfsum.writing.editing import edit

pytest_plugins = ["browser"]
SERVE = "from selfsum.cli.main import main; main()"
ARTICLE = read_rows(ROOT / "selfsum/data/sample/validation.jsonl")[2]["document"]
HARBOUR = "🚢🚢 The 𝕆rm ferry 👩‍👩‍👧 left 𠮷 at dawn. Fog fell on the bay. The pilot 🧭 saw 3 buoys. Nobody was hurt."  # noqa: RUF001


@pytest.fixture(scope="module")
def app(start_app, random_checker):
    limits = ["--set", "max_body_bytes=100000", "--set", "max_waiting=3"]
    return start_app("serve", "--checker", random_checker, "--set", "threshold=1", *limits, code=SERVE, fresh=False)


@pytest.fixture
def page(app, open_page):
    page = open_page(app.url)
    expect(page.locator("#example")).to_be_visible()
    return page


def lit(page):
    return page.locator("#source mark.chosen").all_text_contents()


def check(page, document, summary):
    page.get_by_label("Document", exact=True).fill(document)
    page.get_by_label("Check a summary").check()
    page.get_by_label("Summary to check").fill(summary)
    page.get_by_role("button", name="Check", exact=True).click()
    expect(page.get_by_role("heading", name="Checked summary")).to_be_focused()


def drop(page, name, content):
    script = """([name, bytes]) => {
        const dataTransfer = new DataTransfer()
        dataTransfer.items.add(new File([new Uint8Array(bytes)], name))
        document.body.dispatchEvent(new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true }))
    }"""
    page.evaluate(script, [name, list(content)])


@pytest.mark.parametrize(("size", "scheme"), [(DESKTOP, "light"), (PHONE, "dark")], ids=["desktop", "phone"])
def test_an_example_shows_each_sentence_and_lights_its_evidence(app, page, size, scheme):
    page.set_viewport_size(size)
    page.emulate_media(color_scheme=scheme)
    page.get_by_role("button", name="Try an example").click()
    answer = page.request.post(f"{app.url}/summarize", data={"document": ARTICLE}).json()
    expect(page.locator("#written")).to_have_text(answer["summary"])
    assert page.locator("#source").inner_text() == ARTICLE and len(answer["sentences"]) > 1
    for claim, sentence in zip(page.locator(".claim").all(), answer["sentences"], strict=True):
        claim.click()
        assert lit(page) == [own["text"] for own in sentence["evidence"]] and sentence["text"] in claim.inner_text()
        expect(page.locator("#source mark.chosen").first).to_be_in_viewport()
    assert [own for own in page.evaluate(_CONTRASTS) if own[1] < 4.5] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= size["width"]


@pytest.mark.parametrize("size", [DESKTOP, PHONE], ids=["desktop", "phone"])
def test_the_keyboard_alone_picks_a_length_and_walks_the_sentences(page, size):
    page.set_viewport_size(size)
    page.keyboard.insert_text(ARTICLE)
    for key in ("Tab", "Tab", "ArrowRight", "ArrowRight", "ArrowRight", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="Summary", exact=True)).to_be_focused()
    expected = edit(ARTICLE, 100, None)
    assert page.locator("#written").inner_text() == expected != edit(ARTICLE, None, None)
    page.keyboard.press("Tab")  # Copy
    for sentence in expected.sentences:
        page.keyboard.press("Tab")
        assert lit(page) == [own["text"] for own in sentence["evidence"]]
    expect(page.locator("#example")).to_be_hidden()  # it would replace the pasted text


def test_a_summary_from_elsewhere_is_checked_and_emoji_move_no_evidence(page):
    check(page, HARBOUR, "Nobody was hurt. The pilot 🧭 saw 7 buoys.")
    expect(page.locator("#tally")).to_contain_text("1 of 2 sentences not supported")
    assert page.locator(".flagged.chosen .doubted").all_inner_texts() == ["7"] and "The pilot 🧭 saw 3 buoys." in lit(
        page
    )
    page.locator("#source mark", has_text="Nobody").click()
    assert lit(page) == ["Nobody was hurt."] and page.locator("#source").inner_text() == HARBOUR
    assert "A pass is no proof" in page.locator("#caution").inner_text()


def test_users_text_stays_text(page):
    markup = "Type <img src=x onerror=alert(1)> or </p><script>alert(1)</script> and **stars** here."
    shown = markup.replace("<", "&lt;")
    rows = [{"id": "<i>a</i>", "text": f"<p>{shown}</p>"}, {"id": "b", "text": "Fog."}]
    drop(page, "<u>rows.json", json.dumps(rows).replace("**", "&#42;&#42;").encode())
    expect(page.locator("#rows")).to_be_focused()
    page.keyboard.press("Control+Enter")
    expect(page.locator("#source")).to_have_text(markup)
    assert page.locator("#written").inner_text() == markup and page.locator("main :is(img, script, i, u)").count() == 0
    assert "<i>a</i>" in page.locator("#rows").inner_text() and "<u>rows.json" in page.locator("#notices").inner_text()


def test_a_file_offers_its_rows_and_says_what_was_left_out(page):
    with page.expect_file_chooser() as chooser:
        page.get_by_role("button", name="Open a file").press("Enter")
    chooser.value.set_files(ROOT / "tests/inputs/hidden-sheet.xlsx")
    expect(page.locator("#notices")).to_contain_text("Not read in hidden-sheet.xlsx")
    drop(page, "news.csv", b"text;summary\n" + b"".join(b"Day %d came.;Day %d.\n" % (i, i) for i in range(5)))
    expect(page.locator("#notices")).to_contain_text("first 3 rows")
    page.get_by_label("Row of the file").select_option(index=2)
    assert [page.input_value(name) for name in ("#document", "#summary")] == ["Day 2 came.", "Day 2."]


def test_errors_are_words_and_the_text_is_kept(page):
    alert = page.get_by_role("alert")
    page.get_by_role("button", name="Summarize").click()
    expect(alert).to_contain_text("Paste a document first")
    page.fill("#document", text := "Fog fell. " * 11_000)
    page.keyboard.press("Control+Enter")
    expect(alert).to_contain_text("may hold 100,000 bytes")
    for name, content, cause in [
        ("a.png", b"x", "a.png is not of a kind that selfsum reads"),
        ("a.pdf", b"x", "a.pdf cannot be read"),
        ("a.txt", b"", "a.txt holds no text"),
        ("a.csv", b"x,y\n1,2\n", "a.csv: No column is named document"),
        ("b.txt", b"x" * 100_001, "b.txt has 100,001 bytes"),
    ]:
        drop(page, name, content)
        expect(alert).to_contain_text(cause)
    page.route("**/page/review", lambda route: route.abort())
    page.keyboard.press("Control+Enter")
    expect(alert).to_contain_text("The server does not answer")
    assert page.input_value("#document") == text


def test_long_work_shows_progress_and_can_be_cancelled(page):
    page.route("**/page/review", lambda route: None)  # it is never answered
    page.fill("#document", HARBOUR)
    page.keyboard.press("Control+Enter")
    expect(page.get_by_role("progressbar", name="Summarizing 23 words")).to_be_visible()
    expect(page.locator("#seconds")).not_to_be_empty()
    with page.expect_event("requestfailed"):
        page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("progressbar")).to_be_hidden()
    expect(page.get_by_role("alert")).to_be_hidden()


def test_a_models_summary_gets_evidence_too_and_ctrl_c_stops_the_server(start_app, open_page, bart, random_checker):
    app = start_app("serve", bart, "--checker", random_checker, "--words", "6", code=SERVE, fresh=False)
    page = open_page(app.url)
    page.get_by_role("button", name="Try an example").click()
    expect(page.locator("#source mark.chosen").first).to_be_visible()
    expect(page.locator("#lengths")).to_be_hidden()
    half = HTTPConnection(LOOPBACK, app.port)
    half.request("PUT", "/page/file?name=a.txt", b"Fog", {"Content-Length": 9})
    page.request.get(f"{app.url}/health")
    os.kill(app.process.pid, signal.SIGINT)
    assert app.process.wait(60) is not None


@pytest.mark.parametrize(("host", "status"), [("other.example", 400), ("localhost:8000", 200), ("[::1]:8000", 200)])
def test_another_name_for_this_machine_is_refused(app, host, status):
    connection = HTTPConnection(LOOPBACK, app.port)
    connection.request("GET", "/health", headers={"Host": host})
    assert connection.getresponse().status == status
