"""What `runs` and `show` say of a Run is what happened."""

import json
import re
import signal
import subprocess
import sys
from decimal import Decimal

import anyio
import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader

import sergent as sg
from sergent.flows import flow, invoke
from sergent.lifecycle.lifecycle import Lifecycle
from sergent.policy import Grant, Policy, Principal
from sergent.session import MemorySessionStore, Session
from sergent.testing import FunctionModel
from sergent_harness import RecordFile, find_run, read_runs, replay
from sergent_harness.cli import run as run_command
from sergent_harness.records import describe
from sergent_observability import TracingObserver
from tests.harness import app, shop
from tests.needs import ROOT
from tests.spec.schemas import valid_lines

RUN = "tests.harness.app:run"
RUN_ID = "run_" + "a" * 32
ANY = Grant(operations="*")


@pytest.fixture
def listed(sergent):
    return lambda *given: json.loads(sergent("runs", "records", "--json", *given).stdout)


@pytest.fixture
def scene(tmp_path):
    path = tmp_path / "board.json"
    path.write_text(app.board().model_dump_json())
    return path


def test_runs_are_listed_by_their_start_whatever_their_file_and_their_end(sergent, listed):
    def ask(request, file, using=app.run):
        sg.run_blocking(using, app.board(), f"c1 to {request}", observers=[file])

    def slowly(request):  # two others start and end meanwhile
        ask("third", a)
        ask("fourth", b)
        return [app.Move(card="c1", to="x")]

    a, b = (RecordFile("records", log_id=name, capture="full") for name in "ab")
    with a, b:
        ask("first", b)
        ask("second", a, app.run.evolve(model=FunctionModel(slowly)))
    order = ["first", "second", "third", "fourth"]
    assert [run["request"].split()[-1] for run in listed()["runs"]] == order
    assert [
        line.split()[-1] for line in sergent("runs", "records").stdout.split("\n")[1:5]
    ] == order


def test_of_two_tries_under_one_id_the_later_is_found_whichever_file_has_it(tmp_path):
    with RecordFile(tmp_path, capture="full") as old, RecordFile(tmp_path, capture="full") as new:
        for request, file in (("c9 to x", new), ("c1 to x", old)):
            sg.run_blocking(app.run, app.board(), request, run_id=RUN_ID, observers=[file])
    assert find_run(tmp_path, RUN_ID).request == "c1 to x"


@pytest.mark.parametrize(
    ("flags", "answer", "code", "outcome"),
    [
        ([], "y\n", 0, "committed"),
        ([], "n\n", 3, "declined"),
        ([], "", 3, "declined"),
        (["--dry-run"], "", 0, "previewed"),
    ],
)
def test_a_run_commits_only_if_its_file_is_written(sergent, scene, flags, answer, code, outcome):
    command = "run", RUN, "--scene", scene, "c1 to done", "--record", "records", "--json", *flags
    told = json.loads(sergent(*command, input=answer, code=code).stdout)
    [run] = read_runs("records")
    assert (describe.ending(run), run.committed) == (outcome, told["written"])
    assert (told["status"], told["error"]) == ("success", None)
    assert replay(app.run, run).divergence is None


def test_nor_does_it_if_the_file_changes_or_cannot_be_written(sergent, scene, monkeypatch):
    command = "run", RUN, "--scene", scene, "c1 to done", "--record", "records"
    text = scene.read_text()
    monkeypatch.setattr(run_command, "_agrees", lambda path: path.write_text(text + " "))
    sergent(*command, code=4)

    def refuse(*_, **__):
        raise run_command.InputError("The disk is full.")

    monkeypatch.setattr("sergent_harness.scene_file.file.replace_file", refuse)
    sergent(*command, "--yes", code=2)
    assert [describe.ending(run) for run in read_runs("records")] == [
        "merge_conflict",
        "unwritable",
    ]


def test_nor_if_there_is_nothing_to_write(sergent, scene):
    sergent("run", RUN, "--scene", scene, "c1 to todo", "--record", "records")
    [run] = read_runs("records")
    assert (describe.ending(run), run.committed) == ("unchanged", False)


def test_the_deadline_is_not_the_persons(sergent, scene, monkeypatch):
    lives, lift = [], Lifecycle.lift_deadline

    def lifted_late(life):
        life._deadline, life._scope.deadline = 0, anyio.current_time() + 0.001
        lives.append(life)
        lift(life)

    monkeypatch.setattr(Lifecycle, "lift_deadline", lifted_late)
    sergent("run", RUN, "--scene", scene, "c1 to done", "--timeout", 60, input="y\n")
    assert [life.result.committed for life in lives] == [True]


@pytest.mark.slow
def test_ctrl_c_at_the_question_cancels_the_run(scene, tmp_path):
    command = [sys.executable, "-m", "sergent_harness", "run", RUN, "--scene", scene, "c1 to done"]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    # A test run in the background would pass on that SIGINT is ignored.
    heeded = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*command, "--record", tmp_path], cwd=ROOT, **pipes, **heeded) as asking:
        said = b""
        while b"[y/N]" not in said:
            said += (more := asking.stderr.read1())
            assert more, said
        asking.send_signal(signal.SIGINT)
        assert asking.wait(60) == 130
    assert [run.status for run in read_runs(tmp_path)] == ["cancelled"]
    assert "done" not in scene.read_text()


@pytest.mark.parametrize("capture", ["full", "redacted"])
def test_a_repeat_has_not_committed(sergent, listed, capture):
    board = sg.SharedSceneAuthority(app.board())
    with RecordFile("records", capture=capture) as records:
        for _ in range(2):
            sg.run_blocking(app.run, board, "c1 to done", run_id=RUN_ID, observers=[records])
    assert [(run["committed"], run["repeated"]) for run in listed()["runs"]] == [
        (True, False),
        (False, True),
    ]
    rows = sergent("runs", "records").stdout.split("\n")[1:3]
    assert [row.split()[3] for row in rows] == ["committed", "repeated"]
    repeat = list(read_runs("records"))[1]
    assert "had committed revision 1" in describe.facts(repeat)["Scene"]
    assert describe.changes_title(repeat, "Changes") == "Changes (of the earlier commit)"
    valid_lines(records.path)


def test_a_rebased_run_shows_the_operands_that_committed(sergent):
    board = sg.SharedSceneAuthority(app.board(), policy="rebase")
    base = board.read()
    with board.edit() as draft:
        draft.scene.cards["c1"] = "taken"
    run = app.run.evolve(rebase=lambda patch, base, current: [app.Move(card="c2", to="done")])
    with RecordFile("records", capture="full") as records:
        sg.run_blocking(run, board, "c1 to done", base=base, observers=[records])
    assert board.read().scene.cards == {"c1": "taken", "c2": "done"}
    told = json.loads(sergent("show", "records", "run_", "--json").stdout)
    assert told["operations"] == [{"call": "move", "card": "c2", "to": "done"}]
    committed, proposed = sergent("show", "records", "run_").stdout.split("(as proposed)")
    assert '"card": "c2"' in committed and '"card": "c1"' in proposed
    assert replay(run, find_run("records", "run_")).divergence is None
    valid_lines(records.path)


class Stalling(shop.Billed):
    """Past its last reply, it calls `stalled` and never answers."""

    async def complete(self, request, listener):
        if len(self.requests) == 2:
            self.stalled()
            await anyio.sleep_forever()
        return await super().complete(request, listener)


def cut_off(how, *observers):
    async def main():
        model = Stalling(*shop.three_rounds()[:2])
        run = shop.run.evolve(model=model)
        handle = sg.invoke_run(run, shop.shop(), "Order", observers=observers, timeout=600)
        model.stalled = handle.cancel if how == "cancelled" else lambda: handle._life._interrupt()
        return await handle

    result = anyio.run(main)
    assert (result.error.kind, result.usage.cost) == (how, None)


@pytest.mark.parametrize("capture", ["full", "redacted"])
@pytest.mark.parametrize("how", ["timeout", "cancelled"])
def test_what_was_spent_before_a_run_was_cut_off_counts(sergent, listed, how, capture):
    with RecordFile("records", capture=capture) as records:
        cut_off(how, records)
    known = {"input_tokens": 200, "output_tokens": 40, "cost": "0.02"}
    [run], totals = listed()["runs"], listed()["totals"]
    assert (run["cost"], run["known"], totals["cost"], totals["known"]) == (None, known) * 2
    text = sergent("runs", "records").stdout
    assert ">=240" in text and ">=$0.02" in text and "Cost: at least $0.02" in text
    assert "at least $0.02" in sergent("show", "records", "run_").stdout
    valid_lines(records.path)


def test_it_counts_in_the_cost_metric_too():
    reader = InMemoryMetricReader()
    cut_off("timeout", TracingObserver(meter_provider=MeterProvider([reader])))
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    [cost] = [metric for metric in scope.metrics if metric.name == "sergent.cost"]
    assert [Decimal(str(point.value)) for point in cost.data.data_points] == [Decimal("0.02")]


def test_a_runs_events_are_shown_from_any_file(sergent):
    with RecordFile("records") as later, RecordFile("records") as records:
        result = sg.run_blocking(app.run, app.board(), "c1 to done", observers=[records])
        records.app_event("mailed\nforged", run_id=result.run_id)
        later.user_event("rating", {"stars": 1}, run_id=result.run_id)
        later.user_event("of another", run_id=RUN_ID)
    events = json.loads(sergent("show", "records", result.run_id, "--json").stdout)["events"]
    assert [(each["who"], each["name"], each["payload"]) for each in events] == [
        ("app", "mailed\nforged", {}),
        ("user", "rating", {"stars": 1}),
    ]
    lines = sergent("show", "records", result.run_id).stdout.split("Events\n")[1].splitlines()
    assert len(lines) == 2 and lines[1].endswith('user: rating {"stars": 1}')


def test_the_runs_of_one_conversation_or_flow_share_a_group(tmp_path):
    policy, store = Policy(ceiling=ANY, default=ANY), MemorySessionStore()
    board = policy.authority(app.board(), policy="rebase")

    async def main(records):
        run = app.run.evolve(observers=[records])
        with flow():  # a conversation is not lost in a flow around it
            for name in ("ann", "bob", "ann"):
                actor = policy.acting_as(Principal(name))
                session = Session(run, board, session_id="private", store=store, actor=actor)
                await session.chat("c1 to done")
        for _ in range(2):
            with flow():
                await invoke(run, app.board(), "c1 to done")
                with flow("inner"):
                    await invoke(run, app.board(), "c2 to done")
        await sg.invoke_run(run, app.board(), "c1 to done")

    with RecordFile(tmp_path) as records:
        anyio.run(main, records)
        shop.ask(records, *shop.research(), using=shop.researching)
    groups = [describe.group(run) for run in read_runs(records.path)]
    assert [groups.index(each) for each in groups] == [0, 1, 0, 3, 3, 5, 5, 7, 8, 8, 8]
    assert (groups[0].kind, groups[3].kind, groups[7]) == ("conversation", "flow", None)
    assert "private" not in records.path.read_text()
    valid_lines(records.path)


def test_an_eval_tells_what_it_has_spent_although_a_call_failed(sergent, tmp_path):
    scene = app.board().model_dump()
    cases = [{"name": each, "request": f"{each} to x", "scene": scene} for each in ("c1", "outage")]
    written = {"format": "sergent.eval_cases.v1", "cases": cases}
    (tmp_path / "cases.json").write_text(json.dumps(written))
    command = "eval", RUN, "cases.json", "--no-cache"
    assert "Spent: at least $0.0015" in sergent(*command, code=1).stdout
    spent = json.loads(sergent(*command, "--json", code=1).stdout)["spent"]
    assert (spent["cost"], spent["known"]["cost"]) == (None, "0.0015")


def test_a_time_out_of_range_is_a_damaged_line(sergent, tmp_path):
    path = app.record(tmp_path, "c1 to done")
    earliest = '"started_at":"0001-01-01T00:00:00+05:00"'
    path.write_text(re.sub(r'"started_at":"[^"]*"', earliest, path.read_text()))
    assert "out of range" in " ".join(sergent("runs", path, code=1).stderr.split())
