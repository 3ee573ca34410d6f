import re
import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.web.browser import Demo, ask, chromium, expect_revision, press, titles
from tests.web.demo_server import MARKUP, START_LOGIN

LOGIN, GUIDE, PIZZA = "Fix the login bug", "Write the user guide", "Order pizza"
LOGO, REPOSITORY = "Design the logo", "Set up the repository"


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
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
    with browser.new_context() as context:
        context.on("weberror", lambda error: errors.append(error.error))
        context.on("request", lambda request: fetched.add(request.url))

        def open_tab():
            page = context.new_page()
            page.goto(demo.url)
            expect(page.locator("#connection")).to_contain_text("Live")
            return page

        yield open_tab
    assert errors == []
    assert all(url.startswith("http://127.0.0.1:") for url in fetched)


@pytest.fixture
def another_site(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def expect_board(page, todo, doing, done):
    for column, cards in {"To do": todo, "Doing": doing, "Done": done}.items():
        expect(titles(page, column)).to_have_text(cards)


@pytest.mark.slow
def test_two_tabs_a_conflict_a_reload_and_a_restart(new_tab, demo):
    asker, mover = new_tab(), new_tab()

    # A Run in one tab and a hand edit in the other both survive.
    ask(asker, START_LOGIN)
    expect(asker.locator(".card.arriving .title")).to_have_text(LOGIN)
    titles(mover, "To do").get_by_text(PIZZA).drag_to(titles(mover, "Done"))
    expect_revision(asker, 1)
    expect(mover.locator(".card.arriving")).to_have_count(0)
    asker.reload()  # the pending proposal is on the server
    press(asker, "Approve")
    for tab in (asker, mover):
        expect_board(tab, [GUIDE], [LOGIN, LOGO], [PIZZA, REPOSITORY])

    # A conflicting edit is explained, and wins.
    press(mover, "Undo revision 2")
    expect_revision(asker, 3)
    ask(asker, START_LOGIN)
    expect(asker.locator(".card.leaving")).to_have_count(1)
    press(mover, f"Edit {LOGIN}")
    mover.get_by_label("Column").select_option("done")
    press(mover, "Save")
    expect(asker.locator(".card.contested")).to_contain_text("Changed since the proposal")
    press(asker, "Approve")
    expect(asker.locator("#run")).to_contain_text(
        f"The model wanted to move “{LOGIN}” to Doing, but meanwhile someone moved it to Done."
    )

    # Neither a reload nor a killed server loses a commit, and an open tab resumes by itself.
    ask(asker, "Start everything.")
    expect(asker.locator("#run")).to_contain_text("Doing would hold 4 cards, and its limit is 3.")
    ask(asker, START_LOGIN)
    expect(asker.locator("#approve")).to_be_visible()
    demo.kill()
    expect(asker.locator("#connection")).to_have_text("Reconnecting")
    demo.start()
    mover.reload()
    press(mover, f"Move {GUIDE} to Doing")
    expect(asker.locator("#connection")).not_to_have_text("Reconnecting")
    press(asker, "Decline")  # the proposal has outlived the server
    expect(asker.locator("#run-words")).to_contain_text(re.compile("^Decline.*nothing"))
    asker.evaluate("sessionStorage.setItem('sergent-run', 'forgotten')")
    asker.reload()
    expect(asker.locator("#run")).to_contain_text("This request has ended")
    for tab in (asker, mover):
        expect_board(tab, [], [GUIDE, LOGO], [LOGIN, PIZZA, REPOSITORY])
        expect(tab.locator("#history .revision")).to_have_text(list("54321"))

    # Two people edit one card: the later is told, keeps their text, and may insist.
    for tab, title in ((asker, "Order sushi"), (mover, "Order tacos")):
        press(tab, f"Edit {PIZZA}")
        tab.get_by_label("Title").fill(title)
    press(asker, "Save")
    expect_revision(mover, 6)
    press(mover, "Save")
    expect(mover.get_by_role("dialog")).to_contain_text("someone renamed it to “Order sushi”")
    press(mover, "Save")
    expect(titles(asker, "Done")).to_contain_text(["Order tacos"])
    press(asker, "Undo revision 6")
    expect(asker.locator("#notice")).to_contain_text("someone renamed it to “Order tacos”")

    demo.process.send_signal(signal.SIGINT)  # the open streams must not keep it up
    assert demo.process.wait(30) == 0


def tab_to(page, name):
    target = page.get_by_role("button", name=name, exact=True)
    expect(target).to_be_visible()
    for _ in range(40):
        if target.evaluate("button => button === document.activeElement"):
            return page.keyboard.press("Enter")
        page.keyboard.press("Tab")
    pytest.fail(f"The keyboard does not reach {name}.")


@pytest.mark.slow
def test_by_keyboard_on_a_phone_with_markup_in_cards_and_from_another_site(
    new_tab, demo, another_site
):
    page = new_tab()
    page.set_viewport_size({"width": 320, "height": 640})
    page.keyboard.press("Tab")
    page.keyboard.type("Add markup.\n")
    expect(page.locator("#run-words")).to_contain_text(MARKUP)
    tab_to(page, "Approve")
    expect(titles(page, "Done")).to_have_text([REPOSITORY, MARKUP])
    expect(page.locator("#history")).to_contain_text(MARKUP)
    expect(page.locator("img[src=x]")).to_have_count(0)

    tab_to(page, f"Move {LOGIN} to Doing")
    expect(page.get_by_role("button", name=f"Move {LOGIN} to Done")).to_be_focused()
    tab_to(page, "Add a card to To do")
    page.keyboard.insert_text("W" * 200)
    page.keyboard.press("Enter")
    expect_revision(page, 3)
    assert page.evaluate("document.documentElement.scrollWidth") == 320

    for request, button in (("Think for ever.", "Cancel"), ("Add markup.", "Decline")):
        ask(page, request)
        press(page, button)
        expect(page.locator("#run-words")).to_contain_text(re.compile(f"^{button}.*nothing"))

    # A page on another port is another origin. It may send this much without asking first.
    page.goto(another_site)
    with page.expect_response(f"{demo.url}api/undo") as answer:
        send = "url => { fetch(url, {method: 'POST', mode: 'no-cors', body: '{\"revision\": 3}'}) }"
        page.evaluate(send, f"{demo.url}api/undo")
    assert answer.value.status == 403
    assert "frame-ancestors 'none'" in page.goto(demo.url).headers["content-security-policy"]
    expect_revision(page, 3)
