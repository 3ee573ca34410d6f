"""Cancelling a Run of several rounds, or its timeout, wherever it has got to."""

import time
from types import SimpleNamespace

import anyio
import pytest

import sergent as sg
from sergent.testing import finish, give_up
from tests.run.rounds import (
    BOLT,
    NUT,
    NUTS,
    PriceOf,
    Stock,
    Take,
    assert_nothing_came_of,
    by_round,
    counts,
    in_rounds,
    new_stock,
    settled,
)
from tests.run.run_parts import Gate, Watcher

pytestmark = pytest.mark.anyio
WAITS = ["first round", "later round", "fetch", "fetch in the ending", "approval"]


def waiting_in(phase, gate):
    class Slow(PriceOf):
        async def fetch(self, context):
            return await gate(context)

    replies = {
        "first round": [gate],
        "later round": [[NUT], gate],
        "fetch": [[NUT, Slow(item="nuts")], finish("Done.")],
        "fetch in the ending": [finish("Done.", NUT, Slow(item="nuts"))],
        "approval": [[NUT], finish("Done.")],
    }
    return in_rounds(model=by_round(*replies[phase]), lookups=[Slow])


@pytest.mark.parametrize("phase", WAITS)
@pytest.mark.parametrize("how", ["handle", "task group"])
async def test_it_is_cancelled_while_it_waits(phase, how):
    stock, gate, watcher = new_stock(), Gate(), Watcher()
    options = {"approve": gate, "observers": [watcher]}
    async with anyio.create_task_group() as group:
        handle = sg.invoke_run(waiting_in(phase, gate), stock, "Go", task_group=group, **options)
        await gate.reached.wait()
        (handle if how == "handle" else group.cancel_scope).cancel()
    [result] = watcher.results
    assert_nothing_came_of(result, stock, "cancelled")
    assert result.run_record.to_dict()["steps"][-1]["status"] == "cancelled"


@pytest.mark.parametrize("phase", WAITS)
async def test_it_times_out_while_it_waits(phase):
    stock, timeout, gate = new_stock(), 0.02, Gate()
    while not gate.reached.is_set():  # a busy machine may time out before it gets there
        result = await settled(waiting_in(phase, gate), stock, approve=gate, timeout=timeout)
        assert_nothing_came_of(result, stock, "timeout")
        timeout *= 2


@pytest.mark.parametrize("kind", ["cancelled", "timeout"])
@pytest.mark.parametrize(
    ("phase", "calls"),
    [("mid reply", 1), ("end of reply", 1), ("ending", 2), ("check", 2), ("giving up", 2)],
)
async def test_it_stops_between_steps_that_never_wait(phase, calls, kind, monkeypatch):
    def stop(*_):
        if kind == "cancelled":
            handle.cancel()
        else:
            clock = SimpleNamespace(monotonic=lambda: time.monotonic() + 100)
            monkeypatch.setattr("sergent.lifecycle.lifecycle.time", clock)

    class Stop(sg.Operation[Stock]):
        def apply(self, scene, context):
            stop()

    class Never(sg.Operation[Stock]):
        def apply(self, scene, context):
            raise AssertionError

    replies = {
        "mid reply": [[NUT, Stop(), Never()]],
        "end of reply": [[NUT, Stop()], finish("Done.")],
        "ending": [[NUT], finish("Done.", Stop())],
        "check": [[NUT], finish("Done.")],
        "giving up": [[NUT], lambda _: stop() or give_up("No.")],
    }
    checks = [stop] if phase == "check" else []
    run = in_rounds(model=by_round(*replies[phase]), operations=[Take, Stop, Never], checks=checks)
    stock = new_stock()
    async with anyio.create_task_group() as group:
        handle = sg.invoke_run(run, stock, "Go", task_group=group, timeout=100)
    assert_nothing_came_of(await handle, stock, kind)
    assert (await handle).usage.calls == calls


async def test_a_commit_that_has_begun_wins_and_keeps_its_message():
    stock = new_stock()
    watcher = Watcher(lambda seen: seen.stage == "commit" and handle.cancel())
    run = in_rounds([NUTS, BOLT], finish("Done."), observers=[watcher])
    async with anyio.create_task_group() as group:
        handle = sg.invoke_run(run, stock, "Go", task_group=group)
    result = await handle
    assert (result.status, result.terminal_message) == ("success", "Done.")
    assert counts(stock)["bolts"] == 8 and result.run_record.to_dict()["cancellation"]
