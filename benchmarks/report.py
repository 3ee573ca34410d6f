"""`sergent report` on 5,000 varied Runs: its size, and how fast Chromium shows and searches it.

The Runs are those of `tests/harness/traffic.py`. Each time in the browser lasts until the frame
after the result is drawn, and is the median of five fresh pages.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.harness import traffic
from tests.web.browser import chromium

RUNS = 5000
SIZE_LIMIT_MB = 4.7
PAGES = 5

# `act` may use the page's own `unpacked`, which is done once every Run can be opened.
TIMED = """async () => {{
    const start = {start};
    {act};
    await unpacked;
    await new Promise((drawn) => requestAnimationFrame(() => setTimeout(drawn)));
    return performance.now() - start;
}}"""
SEARCH = "search.value = '{}'; search.dispatchEvent(new Event('input'))"
STEPS = {
    "Load": "",
    "First search": SEARCH.format("invoice ana"),
    "A later search": SEARCH.format("review roadmap"),
    "Clear the search": SEARCH.format(""),
    "Sort by cost": "document.querySelector('[data-sort=cost]').click()",
    "Follow a link": "history.replaceState(null, '', `#${runs[2500].id}`); await followLink()",
}


def in_browser(browser, report: Path) -> list[float]:
    page = browser.new_page()
    page.goto(report.as_uri())
    times = [
        page.evaluate(TIMED.format(start="performance.now()" if act else 0, act=act))
        for act in STEPS.values()
    ]
    page.close()
    return times


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        records, report = traffic.record(Path(folder), RUNS), Path(folder, "report.html")
        start = time.perf_counter()
        command = [sys.executable, "-m", "sergent_harness", "report", records, "-o", report]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        print(f"Records: {records.stat().st_size / 1e6:.0f} MB")
        print(f"Writing the page: {time.perf_counter() - start:.1f} s")
        size = report.stat().st_size / 1e6
        print(f"Page: {size:.2f} MB (target: at most {SIZE_LIMIT_MB})")
        with chromium() as browser:
            pages = [in_browser(browser, report) for _ in range(PAGES)]
    for name, times in zip(STEPS, zip(*pages, strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.0f} ms")
    sys.exit(size > SIZE_LIMIT_MB)


if __name__ == "__main__":
    main()
