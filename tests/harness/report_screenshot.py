"""Takes the manual's picture: python -m tests.harness.report_screenshot docs/report.png"""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.harness import traffic
from tests.web.browser import chromium


def stage(page, address):
    page.goto(address)
    page.get_by_label("Group conversations and flows").check()
    page.get_by_role("button", name="Sort by Time").click()
    page.locator(".periods span").nth(71).click()
    page.evaluate("scrollTo(0, 0)")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chromium() as browser:
        records, report = traffic.record(Path(folder), 3000), Path(folder, "report.html")
        command = [sys.executable, "-m", "sergent_harness", "report", records, "-o", report]
        subprocess.run(command, check=True)
        page = browser.new_page(viewport={"width": 1200, "height": 1130}, device_scale_factor=1.5)
        stage(page, report.as_uri())
        page.screenshot(path=sys.argv[1])
