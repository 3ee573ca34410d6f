"""Fixtures that open the demo board in each browser, and what its tests look for on it."""

import pytest
from playwright.sync_api import expect

from tests.web.browser import Demo, chromium, firefox, press, titles

LOGIN, GUIDE, PIZZA = "Fix the login bug", "Write the user guide", "Order pizza"
LOGO, REPOSITORY = "Design the logo", "Set up the repository"


@pytest.fixture(scope="module", params=[chromium, firefox])
def browser(request):
    with request.param() as launched:
        yield launched


@pytest.fixture
def demo(tmp_path):
    server = Demo(tmp_path / "the board?.db")
    server.start()
    yield server
    server.kill()


@pytest.fixture
def new_tab(browser, demo):
    errors, fetched = [], set()
    with browser.new_context(has_touch=True, reduced_motion="reduce") as context:
        context.clock.install()
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: fetched.add(request.url))

        def open_tab(url=None):
            page = context.new_page()
            page.goto(url or demo.url)
            expect(page.locator("#connection")).to_contain_text("Live")
            return page

        yield open_tab
    assert errors == []
    assert all(url.startswith("http://127.0.0.1:") for url in fetched)


def is_firefox(page):
    return page.context.browser.browser_type.name == "firefox"


def stop_clock(page):
    """From now on the page's time passes only when the test says so."""
    page.clock.pause_at(page.evaluate("Date.now()") / 1000 + 10)


def requests(page):
    return page.get_by_role("region", name="Ask the model")


def expect_board(page, todo, doing, done):
    for column, cards in {"To do": todo, "Doing": doing, "Done": done}.items():
        expect(titles(page, column)).to_have_text(cards)


def write_card(page, opener, title):
    press(page, opener)
    page.get_by_label("Title").fill(title)


def hold(page, path):
    """Keeps the page's next request to `path` from the server. Gives a function to take it."""
    held = []

    def keep(route):
        return route.continue_() if held else held.append(route)

    def take():
        while not held:
            page.evaluate("0")  # Playwright runs `keep` only during a call
        return held[0]

    page.route(f"**/api/{path}", keep)
    return take
