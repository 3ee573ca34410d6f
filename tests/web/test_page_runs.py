"""Requests to the model, as the board shows them in one page or in many."""

import re

import pytest
from playwright.sync_api import expect

from tests.web.browser import ask, button, expect_revision, press, titles
from tests.web.demo_server import ADD_AND_MOVE, NO_CHANGE, START_LOGIN, TIDY, WRONG_MODEL
from tests.web.pages import (  # noqa: F401
    GUIDE,
    LOGIN,
    LOGO,
    PIZZA,
    REPOSITORY,
    browser,
    demo,
    expect_board,
    hold,
    new_tab,
    requests,
)

# ruff: noqa: F811

pytestmark = pytest.mark.slow


def run_for(page, request):
    return page.get_by_role("group", name=request, exact=True)


def test_any_page_can_answer_what_a_closed_one_asked(new_tab, demo):
    for request, waiting in ((START_LOGIN, "proposes"), ("Think for ever.", "working")):
        closed = new_tab()
        ask(closed, request)
        expect(requests(closed)).to_contain_text(waiting)
        closed.close()
    page, other = new_tab(), new_tab()
    expect(button(page, "Approve")).to_be_visible()
    demo.call("runs", {"request": TIDY})  # from no page of this browser

    expect(page.locator(".card.arriving")).to_have_count(1)
    press(run_for(page, TIDY), "Show on board")
    expect(page.locator(".card.arriving")).to_have_count(2)
    expect(run_for(other, TIDY)).to_contain_text(f"Delete “{PIZZA}”")
    for request, answer, outcome in (
        (TIDY, "Decline", "Declined"),
        ("Think for ever.", "Cancel", "Cancelled"),
        (START_LOGIN, "Approve", "Committed as revision 1"),
    ):
        press(run_for(page, request), answer)
        for tab in (page, other):
            expect(run_for(tab, request)).to_contain_text(outcome)
    expect_board(other, [GUIDE, PIZZA], [LOGIN, LOGO], [REPOSITORY])
    press(other, "Clear")
    expect(other.locator(".run")).to_have_count(0)


def test_seven_pages_each_with_a_run_stay_live_when_the_first_closes(new_tab):
    pages = [new_tab() for _ in range(7)]  # one more than a browser has connections to a server
    for count, page in enumerate(pages, 1):
        assert page.evaluate("document.visibilityState") == "visible"
        page.get_by_label("Request").fill("Add markup.")
        page.get_by_label("Request").press("Enter")
        expect(button(page, "Approve")).to_have_count(count)
    pages.pop(0).close()
    button(pages[-1], "Approve").first.click()
    for page in pages:
        expect_revision(page, 1)
        expect(button(page, "Approve")).to_have_count(6)


def test_a_plan_that_adds_and_moves_and_one_that_changes_nothing(new_tab, demo):
    page = new_tab()
    ask(page, ADD_AND_MOVE)
    expect(requests(page)).to_contain_text("Add “Review” to Done")
    demo.edit("add_card", title="Unrelated", column="todo")
    expect_revision(page, 1)
    take = hold(page, "runs/*/approve")
    press(page, "Approve")
    page.get_by_label("Request").fill(NO_CHANGE)  # typed while the last one commits
    take().continue_()
    expect(requests(page)).to_contain_text("Committed as revision 2")
    expect(titles(page, "Done")).to_have_text([REPOSITORY, "Review"])
    expect(page.get_by_label("Request")).to_have_value(NO_CHANGE)
    expect(page.locator("body")).not_to_contain_text(re.compile("[0-9a-f]{32}"))  # an ID

    press(page, "Ask")
    expect(requests(page)).to_contain_text("Nothing to change")
    expect(requests(page)).to_contain_text("leaves the board as it is")
    assert demo.call("scene")["revision"] == 2


def test_a_model_that_is_not_set_up_is_no_refusal(new_tab, demo, monkeypatch):
    page = new_tab()
    ask(page, WRONG_MODEL)
    expect(requests(page).locator("strong")).to_have_text("The model was not found")
    expect(requests(page)).to_contain_text("no model 'gpt-0'")

    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_BASE_URL", raising=False)
    demo.kill()
    demo.start("openai/gpt-0")
    page.reload()
    ask(page, START_LOGIN)
    expect(requests(page).locator("strong")).to_have_text("The model needs a key")
    expect(requests(page)).to_contain_text("OPENAI_API_KEY")
    expect(page.get_by_label("Request")).to_have_value(START_LOGIN)
