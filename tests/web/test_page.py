import re
import signal
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from playwright.sync_api import expect

from tests.web.browser import ask, button, expect_revision, press, settled, titles
from tests.web.demo_server import MARKUP, START_LOGIN
from tests.web.pages import (  # noqa: F401
    GUIDE,
    LOGIN,
    LOGO,
    PIZZA,
    REPOSITORY,
    browser,
    demo,
    expect_board,
    is_firefox,
    new_tab,
    requests,
)

# ruff: noqa: F811


@pytest.fixture
def another_site(tmp_path):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def drag(card, to):
    if not is_firefox(card.page):
        return card.drag_to(to)
    # Firefox starts no drag from the mouse events that its driver makes.
    return card.evaluate(
        """(card, to) => {
            const options = {bubbles: true, cancelable: true, dataTransfer: new DataTransfer()};
            card.dispatchEvent(new DragEvent("dragstart", options));
            to.dispatchEvent(new DragEvent("drop", options));
        }""",
        to.element_handle(),
    )


@pytest.mark.slow
def test_two_tabs_a_conflict_a_reload_and_a_restart(new_tab, demo):
    asker, mover = new_tab(), new_tab()

    # A Run in one tab and a hand edit in the other both survive.
    ask(asker, START_LOGIN)
    expect(asker.locator(".card.arriving .title")).to_have_text(LOGIN)
    expect(mover.locator(".card.arriving .title")).to_have_text(LOGIN)
    drag(titles(mover, "To do").get_by_text(PIZZA), titles(mover, "Done"))
    expect_revision(asker, 1)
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
    expect(requests(asker)).to_contain_text(
        f"The model wanted to move “{LOGIN}” to Doing, but meanwhile someone moved it to Done."
    )

    # Neither a reload nor a killed server loses a commit, and an open tab resumes by itself.
    ask(asker, "Start everything.")
    expect(requests(asker)).to_contain_text("Doing would hold 4 cards, and its limit is 3.")
    ask(asker, START_LOGIN)
    expect(button(asker, "Approve")).to_be_visible()
    demo.kill()
    expect(asker.locator("#connection")).to_have_text("Reconnecting")
    demo.start()
    mover.reload()
    press(mover, f"Move {GUIDE} to Doing")
    expect(asker.locator("#connection")).not_to_have_text("Reconnecting")
    press(asker, "Decline")  # the proposal has outlived the server
    expect(asker.locator(".run .words")).to_contain_text(re.compile("^Decline.*nothing"))
    forgotten = [["gone", {"run_id": "gone", "request": "Tidy up.", "isMine": True}]]
    asker.evaluate("runs => sessionStorage['sergent-runs'] = JSON.stringify(runs)", forgotten)
    asker.reload()
    expect(requests(asker)).to_contain_text("This request has ended")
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
    target = settled(page, name)
    # Back as well as forth, since past the last button Firefox goes on to its own toolbar.
    next_key = """button => button === document.activeElement ? "Enter"
        : button.compareDocumentPosition(document.activeElement) & Node.DOCUMENT_POSITION_FOLLOWING
        ? "Shift+Tab" : "Tab" """
    for _ in range(40):
        page.keyboard.press(key := target.evaluate(next_key))
        if key == "Enter":
            return
    pytest.fail(f"The keyboard does not reach {name}.")


@pytest.mark.slow
def test_by_keyboard_on_a_phone_with_markup_in_cards_and_from_another_site(
    new_tab, demo, another_site
):
    page = new_tab()
    page.set_viewport_size({"width": 320, "height": 640})
    page.keyboard.press("Tab")
    page.keyboard.type("Add markup.\n")
    expect(requests(page)).to_contain_text(MARKUP)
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
    assert page.evaluate("document.documentElement.scrollWidth") <= 320

    for request, answer in (("Think for ever.", "Cancel"), ("Add markup.", "Decline")):
        ask(page, request)
        press(page, answer)
        expect(page.locator(".run .words")).to_contain_text(re.compile(f"^{answer}.*nothing"))

    # A page on another port is another origin. It may send this much without asking first.
    page.goto(another_site)
    with page.expect_response(f"{demo.url}api/undo") as answer:
        send = "url => { fetch(url, {method: 'POST', mode: 'no-cors', body: '{\"revision\": 3}'}) }"
        page.evaluate(send, f"{demo.url}api/undo")
    assert answer.value.status == 403
    assert "frame-ancestors 'none'" in page.goto(demo.url).headers["content-security-policy"]
    expect_revision(page, 3)
