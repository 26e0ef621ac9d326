"""Draws the README's picture: the reward of each word of three of the sample's summaries. Needs chromium on PATH."""

import shutil
from pathlib import Path

from playwright.sync_api import sync_playwright

import selfsum
from selfsum.data.corpus import head, load_corpus
from selfsum.reward.colours import coloured

if __name__ == "__main__":
    reward = selfsum.PredictorReward()
    explained = [reward.explain(row["document"], row["references"][0]) for row in head(load_corpus("sample").test, 3)]
    lines = "".join(f"<p>{coloured(own.summary, own.words)}</p>" for own in explained)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(device_scale_factor=1.5)
        page.set_content(f'<main style="font:15px/1.6 sans-serif;width:640px;padding:1px 14px">{lines}</main>')
        page.locator("main").screenshot(path=Path(__file__).parents[1] / "nbs" / "images" / "rewards.png")
