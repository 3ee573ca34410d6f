import pytest
from playwright.sync_api import expect

from sergent_harness import RecordFile, read_runs
from tests.harness import app, report_page, shop
from tests.harness.report_page import fits_a_phone, open_everything

browser, report = report_page.browser, report_page.report

HOSTILE = '</pre></script><img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'


@pytest.mark.slow
def test_totals_details_and_filters(report, endings):
    page = report(endings[0])
    assert "4 success" in page.inner_text("#outcomes") and "$0.0165" in page.inner_text("#cost")
    first = page.locator(".run").first
    first.locator("summary").first.click()
    expect(first.locator(".step:visible")).to_have_count(5)
    assert first.locator("ins").inner_text() == '+ "done"'
    first.locator(".call summary").last.click()
    assert "Request: c1 to done" in first.inner_text()
    page.select_option("select", "failure")
    expect(page.locator(".run:visible")).to_have_count(8)
    page.fill("input", "IS FULL")
    expect(page.locator(".run:visible")).to_have_count(1)
    page.click(".run:visible > summary")
    assert "full done is full" in page.inner_text(".reason:visible")


@pytest.mark.slow
def test_text_stays_text_and_fits_a_phone(report, tmp_path):
    page = report(app.record(tmp_path, f"c1 to {HOSTILE}", f"{HOSTILE} to \ud83d", HOSTILE * 9))
    open_everything(page)
    assert HOSTILE in page.inner_text("main")
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    assert fits_a_phone(page)


@pytest.mark.slow
def test_the_reference_implementations_file(reference, report):
    page = report(reference, "--limit", 9)
    assert page.locator(".run").count() == 9
    assert "10 Runs" in page.inner_text("#outcomes") and "unknown" in page.inner_text("#cost")


def test_the_page_never_replaces_a_record_file(sergent, endings):
    assert "would replace" in sergent("report", endings[0], "-o", endings[0], code=2).stderr


@pytest.mark.slow
def test_rounds_and_transactions(report, tmp_path):
    def make(records):
        replies = [shop.raw({"call": HOSTILE}), *shop.three_rounds(HOSTILE)]
        shop.ask(records, *replies, scene=shop.shop(HOSTILE))
        shop.every_transaction(records)

    shop.recorded(tmp_path / "records", make)
    page = report("records")
    open_everything(page)
    assert "4 model calls" in page.inner_text("#tokens") and "$0.04" in page.inner_text("#cost")
    run, resumed = page.locator(".run").first, page.locator(".run").nth(10)
    assert [each.locator("li").count() for each in run.locator(".calls").all()] == [1, 2, 2, 1]
    assert run.locator(".calls .failure").count() == 2 and run.locator(".call").count() == 4
    assert f"Ordered {HOSTILE}." in run.locator("h3:text-is('Message') + pre").inner_text()
    assert {"resumed", "dropped"} <= set(resumed.locator(".calls b").all_inner_texts())
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    assert fits_a_phone(page)


@pytest.mark.slow
def test_hostile_events_filters_and_links_stay_text(report, tmp_path):
    odd = f"<!--<script>{HOSTILE}\x1b\u202e\ud83d"
    [run] = read_runs(app.record(tmp_path / "records", f"c1 to {odd}"))
    with RecordFile(tmp_path / "records") as records:
        records.user_event(odd, {odd: odd}, run_id=run.run_id)
        records.app_event(odd, odd)
    page = report("records", "--request", HOSTILE)
    open_everything(page)
    for part in ".request", ".run .events b", "#events b":
        expect(page.locator(part)).to_contain_text(HOSTILE + r"\x1b\u202e\ud83d")
    expect(page.locator("#filtered")).to_contain_text(HOSTILE)
    page.evaluate("text => { location.hash = text }", f"{HOSTILE}%")
    expect(page.locator("#notice")).to_contain_text("No Run listed")
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    assert fits_a_phone(page)


@pytest.mark.slow
def test_events_are_shown_with_their_run_and_find_it(report, tmp_path):
    _, rated = read_runs(app.record(tmp_path / "records", "c1 to done", "c2 to done"))
    with RecordFile(tmp_path / "records") as later:
        later.user_event("rating", {"comment": "splendid"}, run_id=rated.run_id)
        later.app_event("deployed", {"version": "2.4"})
    page = report("records")
    page.fill("#search", "splendid rating")
    expect(page.locator(".run:visible .request")).to_have_text(["c2 to done"])
    open_everything(page)
    expect(page.locator(".run .events")).to_contain_text('user rating {"comment": "splendid"}')
    expect(page.locator("#events li")).to_contain_text('app deployed {"version": "2.4"}')


@pytest.mark.slow
def test_a_filtered_or_redacted_report_says_so(report, tmp_path):
    app.record(tmp_path / "records", "c1 to done", "c9 to done")
    expect(report("records").locator("#filtered, #redacted")).to_have_count(0)
    app.record(tmp_path / "records", "c9 to done", capture="redacted")
    page = report("records", "--status", "failure", "--model", "acme")
    expect(page.locator("#filtered code")).to_have_text(["--status failure", "--model acme"])
    expect(page.locator("#redacted")).to_contain_text("for 1 of 2 Runs")
    expect(page.locator("#redacted")).to_be_in_viewport()
    expect(report("records", "--model", "none").locator("#list")).to_have_text("No Run matches.")


@pytest.mark.slow
def test_right_to_left_text_reads_its_own_way_and_leaves_its_neighbours(report, tmp_path):
    first, second = "שלום", "עולם"

    def make(records):
        plan = [shop.Restock(item=first), shop.Order(item=first)]
        shop.ask(records, shop.finish(f"{first}!", *plan), request=f"{first} 12!")
        records.app_event("words", [first, second])

    shop.recorded(tmp_path / "records", make)
    page = report("records")
    open_everything(page)
    for part in ".request", "h3:text-is('Request') + pre", "h3:text-is('Message') + pre":
        expect(page.locator(part)).to_have_css("direction", "rtl")
    expect(page.locator(".proposal code").first).to_have_css("direction", "ltr")
    left, right = (each.bounding_box()["x"] for each in page.locator("#events bdi").all())
    assert left < right
    expect(page.locator(".change > code bdi")).to_have_text([first])
