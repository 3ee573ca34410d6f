import pytest

from tests.harness import app, shop
from tests.web.browser import chromium

HOSTILE = '</pre></script><img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def report(browser, sergent, tmp_path):
    page, requests, errors = browser.new_page(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(error))
    page.on("console", lambda message: errors.append(message.text))

    def show(*arguments):
        sergent("report", *arguments, "-o", "report.html")
        page.goto((tmp_path / "report.html").as_uri())
        return page

    yield show
    page.close()
    assert (len(requests), errors) == (1, [])


@pytest.mark.slow
def test_totals_details_and_filters(report, endings):
    page = report(endings[0])
    assert "4 success" in page.inner_text("#outcomes") and "$0.0165" in page.inner_text("#cost")
    first = page.locator(".run").first
    first.locator("summary").first.click()
    assert first.locator(".step:visible").count() == 5
    assert first.locator("ins").inner_text() == '+ "done"'
    first.locator(".call summary").last.click()
    assert "Request: c1 to done" in first.inner_text()
    page.select_option("select", "failure")
    assert page.locator(".run:visible").count() == 8
    page.fill("input", "IS FULL")
    page.click(".run:visible > summary")
    assert "full done is full" in page.inner_text(".reason:visible")


@pytest.mark.slow
def test_text_stays_text_and_fits_a_phone(report, tmp_path):
    page = report(app.record(tmp_path, f"c1 to {HOSTILE}", f"{HOSTILE} to \ud83d", HOSTILE * 9))
    page.set_viewport_size({"width": 380, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert HOSTILE in page.inner_text("main")
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    assert page.evaluate("document.documentElement.scrollWidth") <= 380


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
    page.set_viewport_size({"width": 380, "height": 700})
    page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
    assert "4 model calls" in page.inner_text("#tokens") and "$0.04" in page.inner_text("#cost")
    run, resumed = page.locator(".run").first, page.locator(".run").nth(10)
    assert [each.locator("li").count() for each in run.locator(".calls").all()] == [1, 2, 2, 1]
    assert run.locator(".calls .failure").count() == 2 and run.locator(".call").count() == 4
    assert f"Ordered {HOSTILE}." in run.locator("h3:text-is('Message') + pre").inner_text()
    assert {"resumed", "dropped"} <= set(resumed.locator(".calls b").all_inner_texts())
    assert page.evaluate("[window.hacked, document.images.length]") == [None, 0]
    assert page.evaluate("document.documentElement.scrollWidth") <= 380
