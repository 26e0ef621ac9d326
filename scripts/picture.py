"""Draws the README's pictures from the bundled sample, with the default models. Needs Chromium on PATH."""

import re
import shutil
import subprocess
import sys
from io import BytesIO
from pathlib import Path

from PIL import Image
from playwright.sync_api import Browser, sync_playwright

import selfsum
from selfsum.data.corpus import head, load_corpus
from selfsum.reward.colours import coloured

IMAGES = Path(__file__).parents[1] / "nbs" / "images"


def draw_page(browser: Browser) -> None:
    "The server's page, once it has summarized an article."
    command = [sys.executable, "-m", "selfsum", "serve", "--port", "0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            url = next(found[0] for line in server.stderr if (found := re.search(r"http://127\S+", line)))
            page = browser.new_page(viewport={"width": 1100, "height": 600})
            page.goto(url)
            page.fill("#document", load_corpus("sample").validation[2]["document"])
            page.locator("#document").evaluate("area => { area.style.height = '5.6rem'; area.scrollTop = 0 }")
            page.click("#go")
            page.locator(".claim").nth(1).click()
            height = page.locator("#review").evaluate("part => part.getBoundingClientRect().bottom + scrollY + 14")
            shot = page.screenshot(full_page=True, clip={"x": 0, "y": 0, "width": 1100, "height": height})
        finally:
            server.terminate()
    Image.open(BytesIO(shot)).quantize(method=Image.Quantize.MAXCOVERAGE).save(IMAGES / "page.png", optimize=True)


def draw_rewards(browser: Browser) -> None:
    "The reward of each word of three summaries."
    reward = selfsum.PredictorReward()
    explained = [reward.explain(row["document"], row["references"][0]) for row in head(load_corpus("sample").test, 3)]
    lines = "".join(f"<p>{coloured(own.summary, own.words)}</p>" for own in explained)
    page = browser.new_page(device_scale_factor=1.5)
    page.set_content(f'<main style="font:15px/1.6 sans-serif;width:640px;padding:1px 14px">{lines}</main>')
    page.locator("main").screenshot(path=IMAGES / "rewards.png")


if __name__ == "__main__":
    with sync_playwright() as playwright:
        executable = shutil.which("chromium-headless-shell") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=executable, args=["--disable-lcd-text"])
        draw_page(browser)
        draw_rewards(browser)
