"""Takes the README's picture: python -m tests.web.screenshot docs/board.png"""

import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.web.browser import Demo, ask, chromium, expect_revision, press
from tests.web.demo_server import TIDY


def stage(page, url):
    page.goto(url)
    ask(page, TIDY)
    page.locator(".card.arriving").first.wait_for()
    press(page, "Move Design the logo to Done")
    expect_revision(page, 1)
    press(page, "Add a card to Doing")
    page.get_by_label("Title").fill("Review the pricing page")
    press(page, "Save")
    expect_revision(page, 2)
    page.get_by_label("Request").clear()
    page.locator("h1").click()
    expect(page.locator("button[aria-disabled]")).to_have_count(0)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        demo = Demo(Path(folder, "board.db"))
        demo.start()
        try:
            size = {"width": 1200, "height": 600}
            page = browser.new_page(viewport=size, device_scale_factor=1.5, reduced_motion="reduce")
            stage(page, demo.url)
            page.screenshot(path=sys.argv[1], full_page=True)
        finally:
            demo.kill()
