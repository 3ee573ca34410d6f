"""Changes by hand when things go wrong, and the history of them."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect
from sqlalchemy import URL

import sergent as sg
from sergent.stores import SqlStore
from sergent_harness.demo.board import initial_board
from tests.web.browser import ask, button, expect_revision, press, titles
from tests.web.demo_server import START_LOGIN
from tests.web.page_relay import relayed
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
    stop_clock,
    write_card,
)

# ruff: noqa: F811

pytestmark = pytest.mark.slow

ADD = "Add a card to To do"


@contextlib.contextmanager
def losing_answers(relay, told_in):
    relay.loses_answers = True
    yield
    expect(told_in).to_contain_text("The server did not answer")
    expect(told_in).to_be_visible()
    relay.loses_answers = False


def test_a_retry_after_a_lost_answer_is_done_once(new_tab, demo):
    with relayed(demo.port) as relay:
        page = new_tab(relay.url)
        dialog, notice = page.get_by_role("dialog"), page.locator("#notice")

        write_card(page, ADD, "Milk")
        with losing_answers(relay, dialog):
            press(page, "Save")
        expect_revision(page, 1)
        press(page, "Save")
        expect(dialog).to_be_hidden()
        assert demo.call("scene")["revision"] == 1

        # The same again, by one who has seen the card arrive, is meant.
        for revision in (2, 3):
            write_card(page, ADD, "Milk")
            with losing_answers(relay, dialog):
                press(page, "Save")
            expect_revision(page, revision)
            press(page, "Close")

        with losing_answers(relay, notice):
            press(page, "Undo revision 3")
        expect_revision(page, 4)
        press(page, "Try again")
        expect(notice).to_be_hidden()

        with losing_answers(relay, notice):
            ask(page, START_LOGIN)
        expect(button(page, "Approve")).to_be_visible()
        press(page, "Ask")
        expect(notice).to_be_hidden()
        assert (demo.call("scene")["revision"], len(demo.call("runs")["runs"])) == (4, 1)
        assert len(set(relay.keys)) == 5


def test_what_follows_a_lost_answer_builds_on_what_was_done(new_tab, demo):
    with relayed(demo.port) as relay:
        page = new_tab(relay.url)
        dialog, notice = page.get_by_role("dialog"), page.locator("#notice")
        for opener, lost, meant in ((ADD, "Mlik", "Milk"), (f"Edit {LOGIN}", "Oops", LOGIN)):
            write_card(page, opener, lost)
            with losing_answers(relay, dialog):
                press(page, "Save")
            page.get_by_label("Title").fill(meant)
            press(page, "Save")
            expect(dialog).to_be_hidden()
        expect_revision(page, 4)
        expect(titles(page, "To do")).to_have_text([LOGIN, GUIDE, PIZZA, "Milk"])

        with losing_answers(relay, notice):
            ask(page, START_LOGIN)
        expect(button(page, "Approve")).to_be_visible()
        [run] = demo.call("runs")["runs"]
        demo.call(f"runs/{run['run_id']}/decline", {})
        expect(requests(page)).to_contain_text("Declined")
        press(page, "Try again")
        expect(notice).to_be_hidden()
        assert demo.call("runs")["runs"] == []

        ask(page, START_LOGIN)
        expect(button(page, "Approve")).to_be_visible()
        relay.loses_answers = True
        press(page, "Approve")
        expect(requests(page)).to_contain_text("Committed as revision 5")
        expect(notice).to_be_hidden()

        relay.stalled = [*relay.streams]
        demo.edit("delete_card", card="c3")
        expect_revision(page, 6)


def test_a_request_that_hangs_says_so_and_keeps_what_was_typed(new_tab):
    page = new_tab()
    stop_clock(page)
    take = hold(page, "edits")
    write_card(page, ADD, "Milk")
    press(page, "Save")
    take()
    page.clock.fast_forward(2_000)
    expect(page.get_by_text("Waiting for the server")).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.get_by_role("dialog")).to_be_hidden()
    page.clock.fast_forward(15_000)
    expect(page.locator("#notice")).to_contain_text("The server did not answer")
    expect(page.get_by_text("Waiting for the server")).to_be_hidden()
    press(page, f"Move {LOGO} to Done")  # another success must not take the text away
    expect_revision(page, 1)
    press(page, "Try again")
    expect(page.get_by_label("Title")).to_have_value("Milk")
    press(page, "Save")
    expect(page.locator("#notice")).to_be_hidden()
    expect(titles(page, "To do")).to_have_text([LOGIN, GUIDE, PIZZA, "Milk"])


def test_a_deleted_card_keeps_its_id_and_a_stale_form_its_text(new_tab, demo):
    page = new_tab()
    write_card(page, f"Edit {REPOSITORY}", "Set up CI")
    demo.edit("delete_card", card="c5")
    demo.edit("add_card", title="Someone else's", column="done")
    expect_revision(page, 2)
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text("Save to add it as a new card")
    press(page, "Save")
    expect(titles(page, "Done")).to_have_text(["Someone else's", "Set up CI"])
    press(page, "Undo revision 1")
    expect(titles(page, "Done").get_by_text(REPOSITORY)).to_be_visible()
    expect(titles(page, "Done")).to_have_count(3)
    expect(page.locator("#history")).not_to_contain_text("Renamed")


def test_a_notice_goes_with_any_success_and_a_title_is_tidy(new_tab, demo):
    for card in ("c1", "c2"):
        demo.edit("move_card", card=card, to="doing")
    page = new_tab()
    notice = page.locator("#notice")

    def overfill():
        press(page, f"Move {PIZZA} to Doing")
        expect(notice).to_contain_text("its limit is 3")

    overfill()
    write_card(page, ADD, "   ")
    press(page, "Save")
    expect(page.get_by_role("dialog")).to_contain_text("A card needs a title")
    page.get_by_label("Title").fill(" שלום! ")
    press(page, "Save")
    expect(notice).to_be_hidden()
    expect(titles(page, "To do").get_by_text("שלום!")).to_have_css("direction", "rtl")
    assert page.locator("#history bdi").first.text_content() == "שלום!"

    overfill()
    ask(page, "Think for ever.")
    expect(notice).to_be_hidden()


def expect_history(page, newest, oldest):
    numbers = [str(revision) for revision in range(newest, oldest - 1, -1)]
    expect(page.locator("#history .revision")).to_have_text(numbers)


def test_the_history_does_not_grow_with_every_commit(new_tab, demo):
    page = new_tab()
    expect(page.locator("#no-history")).to_be_visible()
    for number in range(65):
        demo.edit("rename_card", card="c3", title=f"Take {number}")
    expect_history(page, 65, 6)
    press(page, "Show older")
    expect_history(page, 65, 1)


def test_history_pages_back_to_the_start_or_to_a_prune_and_forgets_an_erased_card(new_tab, demo):
    demo.edit("move_card", card="c1", to="done")
    for number in range(2, 66):
        demo.edit("rename_card", card="c3", title=f"Secret {number}")
    page = new_tab()
    expect_history(page, 65, 36)
    for oldest in (6, 1):
        press(page, "Show older")
        expect_history(page, 65, oldest)
    expect(button(page, "Show older")).to_be_hidden()
    press(page, "Undo revision 1")
    expect_history(page, 66, 1)

    url = URL.create("sqlite", database=str(demo.database)).render_as_string()
    with contextlib.closing(SqlStore(url)) as store, ThreadPoolExecutor() as pool:
        board = sg.SharedSceneAuthority(initial_board(), name="demo", store=store)
        pool.submit(board.erase, ("cards", "c3")).result()  # Playwright's event loop is here
        expect_history(page, 67, 1)
        expect(page.locator("#history li").first).to_contain_text("Erased")
        expect(page.locator("body")).not_to_contain_text("Secret")

        page.reload()
        expect_history(page, 67, 38)
        store.prune("demo", before=20)
        press(page, "Show older")
        expect_history(page, 67, 21)
        expect(page.get_by_text("Older commits are no longer kept")).to_be_visible()

        store.prune("demo", before=67)
        demo.kill()  # the server still has the latest commits in memory
        demo.start()
        page.reload()
        expect(page.get_by_text("Older commits are no longer kept")).to_be_visible()
        expect(page.locator("#history li")).to_have_count(0)
        expect_board(page, [LOGIN, GUIDE], [LOGO], [REPOSITORY])
