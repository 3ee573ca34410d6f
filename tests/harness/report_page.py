"""The report in a browser, and record files whose times and costs a test chooses."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from sergent_harness.records.details import DETAILS_EVENT
from sergent_observability.record import timestamp
from tests.harness import app
from tests.web.browser import chromium

NOON = datetime(2026, 3, 2, 12, tzinfo=UTC)
PHONE = {"width": 380, "height": 700}


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def report(browser, sergent, tmp_path):
    page, requests, errors = browser.new_page(has_touch=True), [], []
    address = (tmp_path / "report.html").as_uri()
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def show(*arguments, link=""):
        sergent("report", *arguments, "-o", "report.html")
        page.goto("about:blank")
        page.goto(address + link)
        return page

    yield show
    page.close()
    assert (set(requests), errors) == ({address}, [])


def open_everything(page):
    """A Run's body is made only when it is opened, so its prompts take a second turn."""
    open_all = "document.querySelectorAll('details').forEach(each => each.open = true)"
    page.evaluate(open_all)
    page.locator(".run:not(:has(.body))").first.wait_for(state="detached")
    page.evaluate(open_all)


def fits_a_phone(page):
    page.set_viewport_size(PHONE)
    return page.evaluate("document.documentElement.scrollWidth") <= PHONE["width"]


def requests(page):
    return page.locator(".run:visible .request")


class Staged:
    """Copies of one real Run that commits, and of one that fails."""

    def __init__(self, folder):
        self._folder = folder
        self._count = 0
        self._originals = {}
        for failed, request in (False, "c1 to PLACE"), (True, "c9 to PLACE"):
            path = app.record(folder, request, run_id="run_" + "f" * 32)
            self._originals[failed] = request, path.read_text()
            path.unlink()

    def add(self, request, at=0, *, took=100, tokens=100, cost="0.01", failed=False, **more):
        """`at` is in seconds after noon. `more` may give the `file`, and the start of the `id`."""
        self._count += 1
        start = more.get("id", "")
        run_id = f"run_{start}{self._count:0{32 - len(start)}x}"
        asked, text = self._originals[failed]
        text = text.replace("run_" + "f" * 32, run_id).replace(asked, request)
        with (self._folder / f"{more.get('file', 'runs')}.jsonl").open("a") as file:
            for line in map(json.loads, text.splitlines()):
                if line["event"] == DETAILS_EVENT:
                    line["payload"]["cost"] = cost
                elif record := line["payload"].get("run_record"):
                    started = timestamp(NOON + timedelta(seconds=at))
                    record["timing"] = {"started_at": started, "duration_ms": took}
                    [call] = [step["model_call"] for step in record["steps"] if step["model_call"]]
                    call["usage"]["tokens"] = {"input": tokens, "output": 0}
                print(json.dumps(line), file=file)
        return run_id


@pytest.fixture
def staged(tmp_path):
    """Its files are in the folder `records`."""
    return Staged(tmp_path / "records")
