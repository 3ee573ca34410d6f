"""The report's list: its order, groups, search and links."""

from functools import partial

import pytest
from playwright.sync_api import expect

import sergent as sg
from sergent.flows import flow, invoke
from sergent.lifecycle.blocking import block_on
from sergent.session import Session
from sergent.testing import ScriptedModel
from sergent_harness import RecordFile, read_runs
from sergent_harness.report.search_words import _what_differs
from tests.harness import app, report_page, shop
from tests.harness.report_page import PHONE, fits_a_phone, requests

pytestmark = pytest.mark.slow
browser, report, staged = report_page.browser, report_page.report, report_page.staged


def sort_button(page, name):
    return page.get_by_role("button", name=f"Sort by {name}")


def follow(page, link):
    page.evaluate("link => { location.hash = link }", link)


def test_the_last_runs_are_chosen_by_time_across_files(report, staged):
    for file, seconds in ("a", 5), ("a", 2), ("b", 6), ("b", 1), ("c", 4), ("c", 3):
        staged.add(f"at {seconds}", seconds, file=file)
    page = report("records", "--limit", 3)
    expect(requests(page)).to_have_text(["at 4", "at 5", "at 6"])
    expect(page.locator("#cut")).to_contain_text("The last 3 of 6 Runs")


@pytest.mark.parametrize("way", ["mouse", "keyboard", "phone"])
def test_sorting_both_ways(report, staged, way):
    staged.add("a", 1, took=900, tokens=20, cost="10")
    staged.add("b", 2, took=10_000, tokens=1000, cost=None)
    staged.add("c", 3, took=1000, tokens=3, cost="9")
    staged.add("d", 4, took=20, tokens=100, cost="0.5")
    page = report("records")
    if way == "phone":
        page.set_viewport_size(PHONE)
    orders = {
        "Time": ("bcad", "dacb"),
        "Tokens": ("bdac", "cadb"),
        "Cost": ("acdb", "dcab"),  # what is unknown is last both times
        "Started": ("dcba", "abcd"),
    }
    for name, both in orders.items():
        button = sort_button(page, name)
        ways = {"mouse": button.click, "keyboard": partial(button.press, "Enter")}
        for order, word in zip(both, ("descending", "ascending"), strict=True):
            ways.get(way, button.tap)()
            expect(requests(page)).to_have_text(list(order))
            assert button.get_attribute("aria-label").endswith(f"now {word}")
    expect(page.locator(".run").first.get_by_text("$10.00")).to_be_visible()


def test_a_conversation_and_a_flow_are_grouped_with_their_totals(report, tmp_path):
    async def work(records):
        board, seen = sg.SharedSceneAuthority(app.board()), {"observers": [records]}
        session = Session(app.run, board, session_id="chat")
        await session.chat("c1 to first", **seen)
        await sg.invoke_run(app.run, board, "c1 to alone", **seen)
        with flow("pair"):
            await invoke(app.run, board, "c2 to left", **seen)
            await session.chat("c9 to second", **seen)
            await invoke(app.run, board, "c2 to right", **seen)
        await session.chat("c1 to third", **seen)

    with RecordFile(tmp_path / "records", capture="full") as records:
        block_on(partial(work, records))
    page = report("records")
    page.get_by_label("Group conversations and flows").check()
    ends = ["first", "second", "third", "alone", "left", "right"]
    expect(requests(page)).to_contain_text(ends)
    groups = page.locator(".group")
    expect(groups).to_contain_text(["3 Runs, 1 failedconversation chat", "2 Runsflow pair"])
    expect(groups.first.locator("> :nth-child(n + 5)")).to_have_text(["360", "$0.0045"])
    sort_button(page, "Cost").click()
    expect(requests(page)).to_contain_text([*ends[:3], *ends[4:], "alone"])
    page.fill("#search", "third")
    expect(groups).to_contain_text(["1 of 3 Runs"])
    assert fits_a_phone(page)


def test_search_takes_words_in_any_order_and_ignores_what_prompts_share(report, tmp_path):
    def make(records):
        def ask(request, *replies, start):
            run_id = f"run_{start:0<32}"
            shop.ask(records, *replies, request=request, run_id=run_id, using=shop.run)

        ask("Große Bestellung, café", shop.finish("Packed.", shop.Order(item="tea")), start="a1b2")
        ask("Refill", [shop.Order(item="cocoa")], [shop.Price(item="mate")], start="c3d4")
        ask("Shelf b2", shop.finish("Bought.", shop.Restock(item="rooibos")), start="e5f6")

    shop.recorded(tmp_path / "records", make)
    page = report("records")
    first, second, third = "Große Bestellung, café", "Refill", "Shelf b2"
    finds = {
        "  CAFE   grosse ": [first],
        "grosse refill": [],
        "run_c3d4": [second],
        "unseen": [],  # in the Scene
        "packed ordered": [first],  # the message and an effect
        "supplier": [],  # in the instructions
        "overloaded provider_unavailable cocoa": [second],
        "stock/rooibos restock": [third],
        "mate price": [second],
        "b2": [third],  # and not the middle of an ID
        "committed acme/billed": [first, third],
    }
    for query, found in finds.items():
        page.fill("#search", query)
        expect(requests(page)).to_have_text(found)


def test_the_start_of_an_id_opens_its_run_whatever_hides_it(report, staged):
    for number in range(250):
        staged.add(f"filler {number}", number)
    staged.add("wanted", 230, id="3f2a")
    staged.add("twin", 3, id="3f2b", failed=True)
    page = report("records", link="#3f2a")
    opened = page.locator(".run[open] .request")
    expect(opened).to_have_text(["wanted"])
    expect(opened).to_be_in_viewport()
    expect(page.locator(".body")).to_have_count(1)
    page.get_by_role("button", name="Show the previous 200").click()
    expect(page.locator(".run")).to_have_count(252)

    page.select_option("select", "success")
    page.fill("#search", "filler 17")
    expect(page.locator(".run .request").first).to_have_text("filler 17")
    follow(page, "run_3f2b")
    expect(opened).to_have_text(["twin"])
    expect(opened).to_be_in_viewport()
    page.get_by_role("button", name="Show the next 52").click()
    expect(page.locator(".run")).to_have_count(252)

    notice = page.locator("#notice")
    follow(page, "beef")
    expect(notice).to_have_text("No Run listed here has an ID that starts with beef.")
    follow(page, "3f2")
    expect(notice).to_contain_text("2 Runs have an ID that starts with 3f2")
    expect(notice).to_be_in_viewport()
    notice.get_by_role("link", name="run_3f2a").click()
    expect(notice).to_be_empty()
    expect(page.get_by_text("wanted", exact=True).first).to_be_in_viewport()


def test_a_link_is_copied_and_tells_apart_the_records_of_one_id(report, tmp_path):
    run_id = "run_" + "7" * 32
    app.record(tmp_path / "records", "c9 to done", "c1 to done", run_id=run_id)
    page = report("records")
    address, second = page.url, page.locator(".run").last
    second.locator("summary").first.click()
    expect(second.locator(".link")).to_contain_text("Record 2 of 2 with this ID")
    second.get_by_role("button", name="Copy link").click()
    expect(second.locator(".link output")).to_have_text("Copied.")
    page.press("#search", "ControlOrMeta+v")
    expect(page.locator("#search")).to_have_value(f"{address}#{run_id}/2")

    page = report("records", link=f"#{run_id}/2")
    opened = page.locator(".run[open] .request")
    expect(opened).to_have_text(["c1 to done"])
    page.get_by_role("link", name="Earlier").click()
    expect(opened).to_have_text(["c9 to done", "c1 to done"])

    page.evaluate("delete Navigator.prototype.clipboard")  # as when served over plain HTTP
    page.get_by_role("button", name="Copy link").first.click()
    expect(page.locator(".link output").first).to_contain_text("Copy this")
    assert page.evaluate("String(getSelection())") == f"{address}#{run_id}/1"


def test_a_change_to_a_text_is_shown_and_found_by_the_lines_that_differ(report, tmp_path):
    lines = ["\u05e9\u05c1\u05b8\u05dc\u05d5\u05b9\u05dd", *"abcdefg", "Signed by Quetzal"]
    scene = app.Board(cards={"c1": "\n".join(["Draft", *lines[1:]])})
    run = app.run.evolve(model=ScriptedModel([app.Move(card="c1", to="\n".join(lines))]))
    with RecordFile(tmp_path / "records", capture="full") as records:
        sg.run_blocking(run, scene, "Reword", observers=[records])
    [recorded] = read_runs(records.path)
    assert "Quetzal" not in str(_what_differs(recorded.changes[0]))
    page = report("records")
    page.locator(".run > summary").click()
    expect(page.locator(".change").locator("del, ins")).to_have_text(["-Draft", f"+{lines[0]}"])
    for query, found in (("absent", 0), ("draft \u05e9\u05dc\u05d5\u05dd", 1)):  # with no vowels
        page.fill("#search", query)
        expect(requests(page)).to_have_count(found)


def test_an_event_whose_run_is_in_no_file_is_still_shown(report, tmp_path):
    with RecordFile(tmp_path / "records") as records:
        result = sg.run_blocking(app.run, app.board(), "c1 to done", observers=[records])
        records.user_event("own", run_id=result.run_id)
        records.user_event("orphan", run_id="run_" + "0" * 32)
    expect(report("records", "--status", "failure").locator("#events b")).to_have_text(["orphan"])
