import asyncio
import json
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import sergent as sg
from sergent.testing import ScriptedModel
from sergent_harness import RecordFile, find_run, read_lines, read_runs
from sergent_observability.flow_path import FLOW_PATH
from tests.harness.app import board, every_ending, record, run
from tests.needs import ROOT
from tests.spec.schemas import valid_lines


def test_a_full_file_is_valid_private_and_holds_each_record_exactly(endings):
    path, results = endings
    assert re.fullmatch(r"sergent\+log_[0-9a-f]{32}\+\d{8}T\d{12}Z\.jsonl", path.name)
    assert path.stat().st_mode & 0o777 == 0o600
    events = [line["event"] for line in valid_lines(path)]
    assert events == ["run.start", "sergent.run_details.v1", "run.end"] * len(results)
    for read, result in zip(read_runs(path), results, strict=True):
        assert (read.run_record, read.usage) == (result.run_record, result.usage)
        assert read.committed == result.committed


def test_by_default_no_content_is_written_but_kinds_stacks_and_cost_are(tmp_path):
    with RecordFile(tmp_path) as records:
        results = every_ending(records, "hunter2")
    assert all("hunter2" in result.run_record.to_json() for result in results)
    assert valid_lines(records.path)
    assert "hunter2" not in records.path.read_text()
    assert "in apply" in records.path.read_text()
    for read, result in zip(read_runs(records.path), results, strict=True):
        assert read.redacted and read.usage == result.usage
        assert (read.error and read.error.kind) == (result.error and result.error.kind)


def test_neither_a_quoted_stack_nor_a_hooks_metadata_is_written(tmp_path):
    word = "4111111111111111"
    posing = dict.fromkeys(["index", "allowed", "value_type", "exception_type", "call"], word)
    posing |= {"cause_chain": [{"exception_type": word}], "patch": {"base": word, "operations": []}}

    def refuses(scene, plan, context):
        raise sg.Reject("No.", metadata=posing)

    def parses(scene, plan, context):
        raise ValueError(f'\n  File "posing", line 1, in {word}\n    {word}\n')

    with RecordFile(tmp_path) as records:
        for hook in refuses, parses:
            result = sg.run_blocking(run.evolve(check_plan=hook), board(), "c1 to done")
            assert word in result.run_record.to_json()
            records.finished(result)
    assert word not in records.path.read_text()
    assert "in parses" in records.path.read_text()


def test_the_flow_path_is_kept(tmp_path):
    token = FLOW_PATH.set("root/parallel[1]")
    path = record(tmp_path, "c1 to done", capture="redacted")
    FLOW_PATH.reset(token)
    assert next(read_runs(path)).flow_path == "root/parallel[1]"


def test_surrogates_nul_and_nan_are_written_as_strict_json(tmp_path):
    class Spoil(sg.Operation[dict]):
        def apply(self, scene, context):
            scene["average"] = float("nan")

    model = ScriptedModel('{"operations": "\ud83d"}', [Spoil()])
    spoiling = sg.configure_plan_capable_run(
        dict, model=model, operations=[Spoil], intent=run.intent
    )
    with RecordFile(tmp_path, capture="full") as records:
        for _ in range(2):
            sg.run_blocking(spoiling, {"top": float("inf")}, "a\0b \ud83d", observers=[records])
    assert len(valid_lines(records.path)) == 6
    first, second = read_runs(records.path)
    assert first.request == "a\0b \ud83d"
    assert '\\"\\ud83d\\"' in first.run_record.to_json()
    assert second.changes == [{"path": ["average"], "after": "NaN"}]


def test_events_from_threads_stay_whole_and_bad_payloads_write_nothing(tmp_path):
    cycle = []
    cycle.append(cycle)
    with RecordFile(tmp_path) as records, ThreadPoolExecutor(4) as pool:
        for payload in (cycle, {"x": float("nan")}, object()):
            with pytest.raises(ValueError, match="no JSON form"):
                records.app_event("bad", payload)
        assert records.path.read_bytes() == b""
        assert all(pool.map(lambda n: records.user_event("n", {n: "é" * 5000, "": 0}), range(40)))
    assert len(valid_lines(records.path)) == 40
    assert {max(line.payload) for line in read_lines(records.path)} == set(map(str, range(40)))
    with pytest.raises(ValueError, match="closed"):
        records.app_event("late")
    with pytest.raises(ValueError, match="app="):
        RecordFile(tmp_path, app="../up")


def test_a_slow_sync_stalls_no_run_and_closing_waits_for_it(tmp_path, monkeypatch):
    syncing, release, synced = threading.Event(), threading.Event(), []

    def slow_sync(descriptor):
        size = os.fstat(descriptor).st_size
        syncing.set()
        assert release.wait(30)
        synced.append(size)

    async def main():
        await sg.invoke_run(run, board(), "c1 to a", observers=[records])
        assert await asyncio.to_thread(syncing.wait, 30)
        await sg.invoke_run(run, board(), "c1 to b", observers=[records])
        closing = asyncio.create_task(records.aclose())
        await sg.invoke_run(run, board(), "c1 to c")
        assert not synced and not closing.done()
        release.set()
        await closing

    monkeypatch.setattr(os, "fsync", slow_sync)
    records = RecordFile(tmp_path)
    asyncio.run(main())
    assert synced[-1] == records.path.stat().st_size


def test_a_reference_that_raises_does_not_cost_the_record(tmp_path):
    with RecordFile(tmp_path, capture="full", scene_reference=lambda base: 1 / 0) as records:
        result = sg.run_blocking(run, board(), "c1 to done", observers=[records])
    assert result.observer_errors[0].metadata["exception_type"] == "ZeroDivisionError"
    assert find_run(records.path, result.run_id).status == "success"


def child(folder, script):
    opening = (
        "import json, os, resource, signal, sys, sergent as sg\n"
        "from tests.harness.app import *\n"
        "records = RecordFile(sys.argv[1])\n"
        "go = lambda **kw: sg.run_blocking(run, board(), 'c1 to a', observers=[records], **kw)\n"
    )
    command = [sys.executable, "-c", opening + script, folder]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def test_a_killed_writer_loses_no_acknowledged_line(tmp_path):
    done = child(
        tmp_path,
        "go(); go(); records.app_event('acknowledged')\n"
        "go(approve=lambda preview: os.kill(os.getpid(), signal.SIGKILL))",
    )
    assert done.returncode == -9
    problems = []
    statuses = [each.status for each in read_runs(tmp_path, on_problem=problems.append)]
    assert statuses == ["success", "success", "unfinished"]
    assert [(each.kind, each.line) for each in problems] == [("unfinished_run", 8)]
    assert "acknowledged" in [line.event for line in read_lines(tmp_path)]


def test_a_full_disk_changes_no_outcome_and_disables_the_file_for_good(tmp_path):
    # A size limit gives what a full disk gives: a short write, and then an error.
    done = child(
        tmp_path,
        "results = [go(), go()]\n"
        "limit = lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size, -1))\n"
        "limit(records.path.stat().st_size + 1500); results.append(go())\n"
        "limit(-1); results.append(go())\n"
        "assert records.error and records.app_event('late') is False\n"
        "print(json.dumps([[r.scene.cards['c1'], len(r.observer_errors)] for r in results]))",
    )
    assert json.loads(done.stdout) == [["a", 0], ["a", 0], ["a", 1], ["a", 1]], done.stderr
    assert done.stderr.count("Nothing more is recorded") == 1
    problems = []
    statuses = [each.status for each in read_runs(tmp_path, on_problem=problems.append)]
    assert statuses == ["success", "success", "unfinished"]
    assert [each.kind for each in problems] == ["torn_line", "unfinished_run"]
