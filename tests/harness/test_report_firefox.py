"""The parts of the report that lean most on the browser, in a second one."""

import pytest
from playwright.sync_api import expect

from tests.harness import report_page
from tests.harness.report_page import requests
from tests.web.browser import firefox

staged = report_page.staged


@pytest.mark.slow
def test_unpacking_links_search_and_copying(sergent, staged, tmp_path):
    staged.add("cheap tea", 1, cost="0.1", id="3f2a")
    staged.add("dear tea", 2, cost="0.2")
    staged.add("coffee", 3)
    sergent("report", "records")
    with firefox() as browser:
        page = browser.new_page()
        page.goto((tmp_path / "report.html").as_uri() + "#3f2a")
        expect(page.locator(".run[open] ins")).to_have_text('+ "PLACE"')
        page.get_by_role("button", name="Copy link").click()
        expect(page.locator(".link output")).to_have_text("Copied.")
        page.fill("#search", "TEA committed")
        page.get_by_role("button", name="Sort by Cost").click()
        expect(requests(page)).to_have_text(["dear tea", "cheap tea"])
        browser.close()
