"""The report stores what repeats once, and loses nothing by it."""

import json
import random
import tracemalloc

import pytest
from playwright.sync_api import expect

import sergent as sg
from sergent_harness import RecordFile, read_runs
from tests.harness import app, report_page, traffic
from tests.harness.report_page import open_everything

pytestmark = pytest.mark.slow
browser, report, staged = report_page.browser, report_page.report, report_page.staged


@pytest.fixture
def size_of(sergent, tmp_path):
    def measure(*arguments):
        sergent("report", *arguments, "-o", "sized.html")
        return (tmp_path / "sized.html").stat().st_size

    return measure


def test_5000_varied_runs_fit_in_4_7_mb(report, size_of, tmp_path):
    """It is reckoned from 600, which share less than 5,000 do. The benchmark makes them all."""
    path = traffic.record(tmp_path / "records", 600)
    bare = size_of("records", "--limit", 1)
    page = report("records")
    written = (tmp_path / "report.html").read_bytes()
    assert bare + (len(written) - bare) * 5000 / 600 < 4_700_000

    runs = list(read_runs(path))
    for run in runs[-1], runs[300], next(run for run in runs[500:] if run.usage.calls > 3):
        assert f'"{run.run_id}"'.encode() in written
        assert json.dumps(run.request[:60])[:-1].encode() in written
        page.fill("#search", run.run_id)
        expect(page.locator(".run")).to_have_id(run.run_id)
        open_everything(page)
        assert page.locator(".call pre").all_text_contents() == list(exchanged(run))


def exchanged(run):
    for call in run._record.model_calls:
        yield from (turn.content for turn in call.request.messages)
        if call.payloads.raw_response is not None:
            yield call.payloads.raw_response


def test_a_large_scene_that_changes_a_little_is_stored_about_once(report, size_of, tmp_path):
    noise = random.Random(0)
    cards = {f"c{number}": noise.randbytes(12).hex() for number in range(1500)}
    board = sg.SharedSceneAuthority(app.Board(cards=cards))
    run = app.run.evolve(view=lambda scene, context: scene.model_dump_json())
    with RecordFile(tmp_path / "records", capture="full") as records:
        for number in range(40):
            request = f"c{noise.randrange(1500)} to column {number}"
            sg.run_blocking(run, board, request, observers=[records])
    scene_size = len(board.read().scene.model_dump_json())
    assert size_of("records") - size_of("records", "--limit", 1) < scene_size

    page = report("records")
    *_, last = read_runs(records.path)
    page.fill("#search", last.run_id)
    expect(page.locator(".run")).to_have_count(1)
    open_everything(page)
    assert page.locator(".call pre").all_text_contents() == list(exchanged(last))


def test_memory_does_not_grow_with_the_runs_that_are_read(staged, size_of):
    def peak(runs):
        for number in range(runs):
            staged.add("one", number, took=number)
        tracemalloc.start()
        try:
            size_of("records", "--limit", 5)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # imports and caches
    assert peak(50) + 500_000 > peak(500)
