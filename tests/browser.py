"""Fixtures that serve an app on a free loopback port and drive it in Chromium.

A test module asks for them with `pytest_plugins = ["browser"]`:

    app = start_app("NAME", argument)  # selfsum app NAME argument
    page = open_page(app.url)

Starting an app is slow, so the tests of a module share one, and change the files that it reads.
Apps run from an installed wheel, outside the repository. A traceback in an app's log fails the test, and so does a
request from the page to any other host.
"""

import os
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import warm

ROOT = Path(__file__).parents[1]
LOOPBACK = "127.0.0.1"
PATIENCE = 90  # seconds, enough for a busy machine; only a failing test waits this long
DESKTOP, PHONE = {"width": 1400, "height": 1000}, {"width": 390, "height": 750}
# Without a GPU, a turning spinner takes much of a core from the app that it waits for.
_STILL = """const still = new CSSStyleSheet()
still.replaceSync("*, ::before, ::after { animation-duration: 0s !important; transition-duration: 0s !important }")
document.adoptedStyleSheets = [still]"""
COMMANDS = "from selfsum.cli.apps import apps; apps()"


class App:
    "An app's process, which can be killed and started again on the same port."

    def __init__(self, arguments, folder, installed, fresh):
        with socket.create_server((LOOPBACK, 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.arguments, self.fresh = [*map(str, arguments), "--port", str(self.port)], fresh
        self.folder, self.log = folder, folder / f"app-{self.port}.log"
        self.environment = os.environ | {"PYTHONPATH": str(installed), "TMPDIR": str(folder)}

    def start(self):
        place = {"cwd": self.folder, "env": self.environment}
        if self.fresh:
            with self.log.open("a") as log:
                self.process = subprocess.Popen([sys.executable, *self.arguments], stdout=log, stderr=log, **place)
        else:
            self.process = warm.Python(self.arguments, (self.log, self.log), **place)
        deadline = time.monotonic() + 3 * PATIENCE  # it may import PyTorch and load models
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex((LOOPBACK, self.port)) == 0:
                    return
            time.sleep(0.1)
        pytest.fail(f"The app did not start:\n{self.log.read_text()}")

    def kill(self):
        "Stop the process with no chance to tidy up."
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="session")
def installed(tmp_path_factory):
    "A folder into which selfsum's wheel has been installed."
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("installed")
    for name in ("selfsum", "nbs"):
        shutil.copytree(ROOT / name, source / name)
    for name in ("LICENSE", "README.md", "pyproject.toml", "settings.ini", "setup.py"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", target, source], check=True)
    return target


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    "The working directory of a module's apps."
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="module")
def start_app(installed, folder):
    "Starts `selfsum app ARGUMENTS`, or the given Python `code`. Unless `fresh`, it is a `warm.Python`."
    apps = []

    def start(*arguments, code=COMMANDS, fresh=True):
        apps.append(App(["-c", code, *arguments], folder, installed, fresh))
        apps[-1].start()
        return apps[-1]

    yield start
    for app in apps:
        app.kill()
    for app in apps:
        assert "Traceback" not in app.log.read_text(), app.log.read_text()


@pytest.fixture(scope="module")  # Playwright's event loop must not outlive the tests that use it
def chromium():
    if not (executable := shutil.which("chromium-headless-shell") or shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 1000)
    flags = ["--disable-gpu", "--disable-quic", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        context = browser.new_context(viewport=DESKTOP, has_touch=True)  # tabs share a cache, but no session storage
        context.add_init_script(_STILL)
        yield context
        browser.close()


@pytest.fixture
def open_page(chromium):
    "Opens a URL as a new visitor. The page's `received` lists all that the app has sent over its WebSocket."
    pages, requested, errors = [], [], []

    def visit(url):
        page = chromium.new_page()
        pages.append(page)
        page.set_default_timeout(PATIENCE * 1000)
        page.received = []
        page.on("request", lambda request: requested.append(urlsplit(request.url)))
        page.on("websocket", lambda channel: channel.on("framereceived", lambda frame: page.received.append(frame)))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        return page

    yield visit
    for page in pages:
        page.close()
    assert {url.hostname for url in requested if url.scheme in ("http", "https")} <= {LOOPBACK}
    assert not errors


_CONTRASTS = """() => {
    const over = ([r, g, b, a = 1], ground, opacity = 1) =>
        [r, g, b].map((c, i) => c * a * opacity + ground[i] * (1 - a * opacity))
    const read = colour => colour.match(/[\\d.]+/g).map(Number)
    const light = colour => colour.map(c => c <= 10 ? c / 3294.6 : ((c / 255 + .055) / 1.055) ** 2.4)
        .reduce((sum, c, i) => sum + c * [.2126, .7152, .0722][i], .05)
    const found = []
    const walk = (element, ground, opacity) => {
        const style = getComputedStyle(element)
        if (style.display === "none" || element.matches(":disabled, [disabled], [data-disabled], svg")) return
        opacity *= style.opacity
        const knob = element.matches(":has(> [data-testid=stSliderThumbValue])")  // its number floats above it
        if (!knob) ground = over(read(style.backgroundColor), ground, opacity)
        const text = [...element.childNodes].filter(node => node.nodeType === 3).map(node => node.data).join("").trim()
        const ratio = light(over(read(style.color), ground, opacity)) / light(ground)
        if (text && opacity && element.checkVisibility()) found.push([text, Math.max(ratio, 1 / ratio)])
        for (const child of element.children) walk(child, ground, opacity)
    }
    walk(document.body, [255, 255, 255], 1)
    return found
}"""


def assert_legible(page):
    "Every text has WCAG's contrast of 4.5 once the page has settled, and on a phone nothing scrolls sideways."
    assert len(page.evaluate(_CONTRASTS)) > 10
    wait_until(lambda: [(text, ratio) for text, ratio in page.evaluate(_CONTRASTS) if ratio < 4.5], [])
    page.set_viewport_size(PHONE)
    wait_until(lambda: page.get_by_test_id("stMain").evaluate("main => main.scrollWidth"), PHONE["width"])
    page.set_viewport_size(DESKTOP)


def wait_until(read, expected):
    deadline = time.monotonic() + PATIENCE
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    assert found == expected, found
