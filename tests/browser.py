"""Fixtures that serve an app on a free loopback port and drive it in Chromium.

A test module asks for them with `pytest_plugins = ["browser"]`:

    app = start_app("NAME", argument)  # selfsum app NAME argument
    page = open_page(app.url)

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

ROOT = Path(__file__).parents[1]
LOOPBACK = "127.0.0.1"
PATIENCE = 90  # seconds; only a failing test waits this long
COMMANDS = "from selfsum.cli.apps import apps; apps()"


class App:
    "An app's process, which can be killed and started again on the same port."

    def __init__(self, command, folder, installed):
        with socket.create_server((LOOPBACK, 0)) as free:
            self.port = free.getsockname()[1]
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.command = [*command, "--port", str(self.port)]
        self.folder, self.log = folder, folder / f"app-{self.port}.log"
        self.environment = os.environ | {"PYTHONPATH": str(installed), "TMPDIR": str(folder)}

    def start(self):
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, cwd=self.folder, env=self.environment, stdout=log, stderr=log)
        deadline = time.monotonic() + PATIENCE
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
    shutil.copytree(ROOT / "selfsum", source / "selfsum")
    for name in ("LICENSE", "README.md", "pyproject.toml", "settings.ini", "setup.py"):
        shutil.copy(ROOT / name, source)
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *offline, "--target", target, source], check=True)
    return target


@pytest.fixture
def start_app(installed, tmp_path):
    "Starts `selfsum app ARGUMENTS`, or the given Python `code`, with `tmp_path` as its working directory."
    apps = []

    def start(*arguments, code=COMMANDS):
        apps.append(App([sys.executable, "-c", code, *map(str, arguments)], tmp_path, installed))
        apps[-1].start()
        return apps[-1]

    yield start
    for app in apps:
        app.kill()
    for app in apps:
        assert "Traceback" not in app.log.read_text(), app.log.read_text()


@pytest.fixture(scope="module")  # Playwright's event loop must not outlive the tests that use it
def chromium():
    if not (executable := shutil.which("chromium")):
        pytest.skip("There is no chromium on PATH.")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE * 1000)
    flags = ["--disable-gpu", "--disable-quic", f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=executable, args=flags)
        yield browser
        browser.close()


@pytest.fixture
def open_page(chromium):
    "Opens a URL as a new visitor. The page's `received` lists all that the app has sent over its WebSocket."
    pages, requested = [], []

    def visit(url):
        page = chromium.new_page(viewport={"width": 1400, "height": 1000})
        pages.append(page)
        page.set_default_timeout(PATIENCE * 1000)
        page.received = []
        page.on("request", lambda request: requested.append(urlsplit(request.url)))
        page.on("websocket", lambda channel: channel.on("framereceived", lambda frame: page.received.append(frame)))
        page.goto(url)
        return page

    yield visit
    for page in pages:
        page.close()
    assert {url.hostname for url in requested if url.scheme in ("http", "https")} <= {LOOPBACK}
