"""The report's picture of Runs over time."""

import json
from itertools import pairwise

import pytest
from playwright.sync_api import expect

from sergent_harness import RecordFile
from tests.harness import report_page
from tests.harness.report_page import fits_a_phone, requests

pytestmark = pytest.mark.slow
browser, report, staged = report_page.browser, report_page.report, report_page.staged
HOUR, DAY = 3600, 86_400


def heights(page, series):
    return [round(bar.bounding_box()["height"]) for bar in page.locator(f".bars {series}").all()]


def test_a_bad_hour_stands_out_among_all_runs_and_lists_its_own(report, staged):
    for hour in reversed(range(60)):
        staged.add(f"usual {hour}", hour * HOUR, took=100)
    for number in range(1, 20):
        bad = {"took": 1000 * number, "cost": "0.1", "failed": number > 9}
        staged.add(f"bad {number}", 50 * HOUR + number, **bad)
    page = report("records", "--limit", 40)
    labels = [image.get_attribute("aria-label") for image in page.get_by_role("img").all()]
    peaks = "Runs: peak 20", "Failures: peak 10", "Time taken: peak 18.0 s", "Cost: peak $1.91"
    assert labels == [f"{peak}, from 2026-03-04 14:00 UTC" for peak in peaks]
    runs = heights(page, ".runs")
    assert len(runs) == 60 and runs[50] > 10 * max(runs[:50])
    assert heights(page, ".median")[50] == pytest.approx(heights(page, ".slow")[50] / 2, abs=1)

    page.locator(".periods span").nth(50).click()
    expect(page.locator(".readout b")).to_have_text(
        ["2026-03-04 14:00", "20", "10 (50%)", "9.0 s", "18.0 s", "$1.91"]
    )
    expect(requests(page)).to_have_count(20)
    page.click("#period")
    expect(requests(page)).to_have_count(40)
    page.get_by_text("As a table").press("Enter")
    page.get_by_role("button", name="2026-03-04 15:00").press("Enter")
    expect(requests(page)).to_have_text(["usual 51"])
    page.get_by_role("button", name="2026-03-02 12:00").press("Enter")
    expect(page.locator("#list")).to_contain_text("older than those listed")


@pytest.mark.parametrize(
    ("span", "bar"),
    [(0, "1 second"), (60, "1 second"), (DAY, "30 minutes"), (365 * DAY, "1 week")],
)
def test_any_span_of_time_is_drawn_legibly_on_a_phone(report, staged, span, bar):
    moments = {span * step // 9 for step in range(10)}
    for seconds in moments:
        staged.add("one", seconds, cost=None)
    page = report("records")
    assert fits_a_phone(page)
    expect(page.locator(".readout")).to_contain_text(f"Each bar is {bar},")
    expect(page.get_by_role("img", name="Cost: unknown")).to_be_visible()
    widths = [each.bounding_box()["width"] for each in page.locator(".bars .runs").all()]
    assert len(widths) == len(moments) and all(2 < width < 30 for width in widths)
    ticks = [tick.bounding_box() for tick in page.locator(".axis span:visible").all()]
    assert len(ticks) >= 2 and all(a["x"] + a["width"] < b["x"] for a, b in pairwise(ticks))


def test_events_just_outside_the_runs_are_marked_and_figures_are_the_lists(
    report, staged, tmp_path
):
    first = staged.add("first", 0, took=123_456, cost=None)
    staged.add("last", 8 * HOUR, cost="0")
    with RecordFile(tmp_path / "events") as file:
        file.app_event("deployed")
    line = json.loads(file.path.read_text())
    times = "2026-03-02T11:59:40Z", "2026-03-02T20:31:00Z", "2020-01-01T00:00:00Z"
    file.path.write_text("".join(json.dumps(line | {"timestamp_utc": at}) + "\n" for at in times))
    page = report("records", "events")
    expect(page.locator(".marked")).to_have_count(2)
    expect(page.get_by_role("img", name="Cost: unknown")).to_be_visible()
    expect(page.get_by_role("img", name="peak 123.5 s")).to_be_visible()

    page.locator(".marked").last.click()
    expect(page.locator(".readout")).to_contain_text("deployed")
    page.evaluate("id => location.hash = id", first)
    expect(page.locator(".readout")).to_contain_text("Each bar is")
