"""A click or a key never acts on something that the person did not see.

The page's clock is stopped, so the second press always comes "at once", however slow the machine.
"""

import pytest
from playwright.sync_api import expect

from tests.web.browser import SETTLE_MS, ask, button, expect_revision, press, settled, titles
from tests.web.demo_server import HELD, START_LOGIN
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
    stop_clock,
)

# ruff: noqa: F811

pytestmark = pytest.mark.slow


def centre(control):
    box = control.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def watch_clicks(page):
    """Gives a function that tells which buttons have been clicked since it was last called."""
    page.evaluate(
        """() => {
            window.clicked = [];
            document.addEventListener("click", ({target}) => {
                if (target.matches("button")) clicked.push(target.ariaLabel ?? target.textContent);
            }, {capture: true});
        }"""
    )
    return lambda: page.evaluate("clicked.splice(0)")


def test_the_second_half_of_a_double_click_does_nothing(new_tab):
    page = new_tab()
    stop_clock(page)
    clicked = watch_clicks(page)

    def click_twice(name, revision):
        spot = centre(settled(page, name))
        clicked()
        page.mouse.click(*spot)
        expect_revision(page, revision)
        expect(page.get_by_role("dialog")).to_be_hidden()
        page.mouse.click(*spot)
        assert clicked() == [name]

    click_twice(f"Move {LOGIN} to Doing", 1)  # the next card's arrow takes its place
    click_twice("Undo revision 1", 2)  # and here the undo's own Undo
    press(page, f"Edit {PIZZA}")
    click_twice("Delete", 3)
    page.mouse.click(*centre(button(page, f"Edit {LOGO}")))  # nor anything that was behind it
    assert clicked() == []

    page.get_by_label("Request").fill(START_LOGIN)
    page.mouse.dblclick(*centre(settled(page, "Ask")))
    assert clicked() == ["Ask"]
    expect(page.locator(".card.arriving")).to_have_count(1)
    click_twice("Approve", 4)
    expect_board(page, [GUIDE], [LOGIN, LOGO], [REPOSITORY])


def test_a_button_that_comes_under_the_finger_is_not_pressed(new_tab, demo):
    page = new_tab()
    page.set_viewport_size({"width": 360, "height": 900})
    stop_clock(page)
    clicked = watch_clicks(page)
    tap = page.mouse.click if is_firefox(page) else page.touchscreen.tap  # its driver has no touch

    # Someone else's commit shifts the list.
    spot = centre(settled(page, f"Move {GUIDE} to Doing"))
    demo.edit("move_card", card="c1", to="done")
    expect_revision(page, 1)
    tap(*spot)
    assert clicked() == []

    # It comes in the middle of a click, which then acts on what was pressed.
    page.mouse.move(*centre(settled(page, f"Move {PIZZA} to Doing")))
    page.mouse.down()
    demo.edit("move_card", card="c2", to="done")
    expect_revision(page, 2)
    page.mouse.up()
    assert clicked() == [f"Move {PIZZA} to Doing"]
    expect(titles(page, "Doing")).to_have_text([PIZZA, LOGO])

    # A proposal arrives as the person goes for Cancel.
    ask(page, HELD)
    settled(page, "Cancel")
    clicked()
    demo.release()
    expect(button(page, "Approve")).to_be_visible()
    tap(*centre(button(page, "Approve")))
    assert clicked() == []
    expect(button(page, "Cancel")).to_have_count(0)
    # It is still what a finger hits, or a phone would give the tap to Decline beside it.
    hit = "([x, y]) => document.elementFromPoint(x, y).textContent"
    assert page.evaluate(hit, centre(button(page, "Approve"))) == "Approve"
    tap(*centre(settled(page, "Approve")))
    expect_revision(page, 4)


def test_enter_is_not_carried_to_where_the_focus_has_gone(new_tab):
    page = new_tab()
    stop_clock(page)
    clicked = watch_clicks(page)
    settled(page, f"Move {LOGIN} to Doing").focus()
    page.keyboard.press("Enter")
    expect(button(page, f"Move {LOGIN} to Done")).to_be_focused()
    page.keyboard.press("Enter")
    assert clicked() == [f"Move {LOGIN} to Doing"]

    settled(page, f"Move {LOGIN} to To do").focus()
    page.keyboard.down("Enter")
    expect_revision(page, 2)
    settled(page, f"Move {LOGIN} to Doing").focus()
    page.keyboard.down("Enter")  # still held, long after
    page.keyboard.up("Enter")
    assert clicked() == [f"Move {LOGIN} to To do"]

    # A key that the person aims themselves never has to wait.
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    page.get_by_label("Title").fill("Fix it")
    page.keyboard.press("Enter")
    expect(titles(page, "To do")).to_have_text(["Fix it", GUIDE, PIZZA])

    # Nor does one that only opens the dialog again, or a click after a key has closed that.
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.clock.fast_forward(SETTLE_MS)
    for _ in range(2):
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_be_visible()
        page.keyboard.press("Escape")
        expect(page.get_by_role("dialog")).to_be_hidden()
    page.mouse.click(*centre(button(page, f"Move {LOGO} to Done")))
    expect(titles(page, "Done")).to_have_text([LOGO, REPOSITORY])


def test_deliberate_clicks_all_count_however_quickly_they_come(browser, demo):
    with browser.new_context() as context:  # with the real clock
        page = context.new_page()
        page.goto(demo.url)
        page.get_by_label("Request").fill("Add markup.")
        button(page, "Ask").click()
        for name in ("Decline", f"Move {PIZZA} to Doing", f"Move {GUIDE} to Doing"):
            button(page, name).click()
        button(page, "Undo revision 1").click()
        expect_board(page, [LOGIN, PIZZA], [GUIDE, LOGO], [REPOSITORY])
        expect(requests(page)).to_contain_text("Declined")
