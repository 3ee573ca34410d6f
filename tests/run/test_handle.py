"""Following a Run, cancelling it, timing it out, and giving up on it."""

import asyncio
import contextlib
import gc

import anyio
import pytest

import sergent as sg
from sergent.models import ModelReply
from sergent.testing import FunctionModel
from tests.run.hooks import STAGE_OF_HOOK, hooked_run
from tests.run.run_parts import (
    Gate,
    Watcher,
    assert_untouched,
    configure,
    new_authority,
    new_board,
)

pytestmark = pytest.mark.anyio
on_asyncio = pytest.mark.parametrize("home", ["own task"])
in_a_group = pytest.mark.parametrize("home", ["asyncio", "trio"])

# A cancel at each stage: the stage at which the Run ends, and its checkpoint.
CANCELLED_AT = {
    "queued": ("started", "before_intent"),
    "started": ("started", "before_intent"),
    "intent_call": ("intent_call", "before_intent"),
    "intent": ("intent", "after_intent_validation"),
    "plan_call": ("plan_call", "after_intent_validation"),
    "execution_plan": ("patch", "before_dry_run"),
    "patch": ("patch", "before_dry_run"),
    "dry_run": ("dry_run", "before_commit"),
}
STAGES = [*CANCELLED_AT, "commit"]


@pytest.fixture(params=["asyncio", "trio", "own task"])
def home(request):
    """Where a Run lives: in a task group on either backend, or as an asyncio task of its own."""
    return request.param


@pytest.fixture
def anyio_backend(home):
    return "trio" if home == "trio" else "asyncio"


@pytest.fixture
async def start(home):
    async with anyio.create_task_group() as group:
        yield lambda run, scene, **options: sg.invoke_run(
            run, scene, "Finish c1", task_group=None if home == "own task" else group, **options
        )
        group.cancel_scope.cancel()


@pytest.fixture(params=["model", "approval"])
async def held(request):
    """A gate, and a Run and arguments that wait at it."""
    if request.param == "model":
        gate = Gate()
        return gate, configure(model=FunctionModel(gate)), {}
    gate = Gate(True)
    return gate, configure(), {"approve": gate}


def checkpoint(result):
    return result.run_record.to_dict()["cancellation"]["checkpoint"]


async def collect(stream):
    return [item async for item in stream]


@pytest.mark.parametrize("stage", STAGES)
async def test_a_cancel_at_any_stage_wins_until_the_commit_begins(start, stage):
    watcher = Watcher(lambda seen: seen.stage == stage and handle.cancel())
    authority = new_authority()
    handle = start(configure(intent=sg.model_intent_source()), authority, observers=[watcher])
    result = await handle
    assert (len(watcher.results), result.observer_errors) == (1, ())
    if stage == "commit":
        assert (result.status, authority.read().revision) == ("success", 1)
        assert checkpoint(result) is None
    else:
        assert (result.status, result.error.kind) == ("cancelled", "cancelled")
        assert (result.stage, checkpoint(result)) == CANCELLED_AT[stage]
        assert_untouched(authority, result)


@pytest.mark.parametrize("hook", STAGE_OF_HOOK)
async def test_a_cancel_during_any_hook_commits_nothing(start, hook):
    run, arguments = hooked_run(lambda name, *_: name == hook and handle.cancel())
    handle = start(run, authority := new_authority(), **arguments)
    assert (await handle).status == "cancelled"
    assert_untouched(authority, await handle)


@pytest.mark.parametrize("from_thread", [False, True])
async def test_a_cancel_interrupts_a_wait(start, held, from_thread):
    gate, run, arguments = held
    handle = start(run, authority := new_authority(), **arguments)
    await gate.reached.wait()
    await anyio.to_thread.run_sync(handle.cancel) if from_thread else handle.cancel()
    result = await handle
    assert (result.status, checkpoint(result)) == ("cancelled", "task_cancelled")
    assert_untouched(authority, result)


async def test_a_model_that_ignores_a_cancel_still_commits_nothing(start):
    async def stubborn(request):
        with contextlib.suppress(anyio.get_cancelled_exc_class()):
            await gate(request)
        return gate.answer

    gate = Gate()
    handle = start(configure(model=FunctionModel(stubborn)), authority := new_authority())
    await gate.reached.wait()
    handle.cancel()
    assert (await handle).status == "cancelled"
    assert_untouched(authority, await handle)


async def test_a_cancel_after_the_end_changes_nothing(start):
    result = await (handle := start(configure(), new_board()))
    handle.cancel()
    assert (await handle) is result is (await handle.result)
    assert (result.status, result.run_record.to_dict()["cancellation"]) == ("success", None)


@in_a_group
async def test_cancelling_the_task_group_settles_the_run(held):
    gate, run, arguments = held
    authority, watcher = new_authority(), Watcher()
    async with anyio.create_task_group() as group:
        handle = sg.invoke_run(
            run, authority, "Finish", task_group=group, observers=[watcher], **arguments
        )
        await gate.reached.wait()
        group.cancel_scope.cancel()
    assert [result.status for result in (await handle, *watcher.results)] == ["cancelled"] * 2
    assert_untouched(authority, await handle)


@in_a_group
async def test_a_run_whose_task_group_is_cancelled_before_it_starts_commits_nothing():
    authority = new_authority()
    async with anyio.create_task_group() as group:
        handle = sg.invoke_run(configure(), authority, "Finish", task_group=group)
        group.cancel_scope.cancel()
    assert (await handle).status == "cancelled"
    assert_untouched(authority, await handle)


@pytest.mark.parametrize("timeout", [0, 0.02])
async def test_a_timeout_fails_the_run(start, held, timeout):
    _, run, arguments = held
    result = await start(run, authority := new_authority(), timeout=timeout, **arguments)
    assert (result.status, result.error.kind) == ("failure", "timeout")
    assert "timeout=" in result.error.message
    assert_untouched(authority, result)


async def test_a_waiter_that_gives_up_does_not_stop_the_run(start, held):
    gate, run, arguments = held
    handle = start(run, new_authority(), **arguments)
    await gate.reached.wait()
    for waiting in (handle, handle.result, collect(handle.updates()), collect(handle.deltas())):
        with pytest.raises(TimeoutError), anyio.fail_after(0):
            await waiting
    assert handle.progress.status == "running"
    gate.opened.set()
    assert (await handle).committed


@on_asyncio
async def test_asyncios_own_ways_of_giving_up_do_not_stop_it_either(held):
    gate, run, arguments = held
    handle = sg.invoke_run(run, new_board(), "Finish", **arguments)
    await gate.reached.wait()
    for waiting in (handle, handle.result):
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(waiting, 0.001)
    gate.opened.set()
    assert [result.committed for result in await asyncio.gather(handle, handle.result)] == [1, 1]


@on_asyncio
async def test_asyncio_wait_takes_results(held):
    gate, run, arguments = held
    slow = sg.invoke_run(run, new_board(), "Finish", **arguments)
    await gate.reached.wait()
    assert await asyncio.wait([slow.result], timeout=0) == (set(), {slow.result})
    quick = sg.invoke_run(run, new_board(), "Finish", timeout=0)
    both = [slow.result, quick.result]
    first = await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
    assert first == ({quick.result}, {slow.result})
    assert quick.result.result().error.kind == "timeout"
    gate.opened.set()
    assert await asyncio.wait(both, return_when=asyncio.FIRST_EXCEPTION) == (set(both), set())
    assert slow.result.result().committed
    assert not slow.result.cancel()


@on_asyncio
async def test_another_threads_loop_can_wait_for_a_result_and_cancel_it(held):
    gate, run, arguments = held
    handle = sg.invoke_run(run, new_board(), "Finish", **arguments)
    await gate.reached.wait()

    async def give_up():
        _, [pending] = await asyncio.wait([handle.result], timeout=0)
        asyncio.get_running_loop().call_soon(pending.cancel)
        [done], _ = await asyncio.wait([pending])
        return done.result().status

    assert await asyncio.to_thread(asyncio.run, give_up()) == "cancelled"


@on_asyncio
async def test_a_dropped_handle_does_not_stop_the_run():
    gate, done, authority = Gate(), anyio.Event(), new_authority()
    watcher = Watcher(lambda seen: isinstance(seen, sg.RunResult) and done.set())
    sg.invoke_run(configure(model=FunctionModel(gate)), authority, "Finish", observers=[watcher])
    await gate.reached.wait()
    gc.collect()
    gate.opened.set()
    await done.wait()
    assert authority.read().revision == 1


@pytest.mark.parametrize("begun", [False, True])
def test_a_run_settles_when_its_loop_shuts_down(begun):
    watcher = Watcher()

    async def main():
        gate = Gate()
        run = configure(model=FunctionModel(gate))
        sg.invoke_run(run, new_board(), "Finish", observers=[watcher])
        if begun:
            await gate.reached.wait()
        else:
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()

    asyncio.run(main())
    [result] = watcher.results
    assert (result.status, checkpoint(result)) == ("cancelled", "task_cancelled")


async def test_every_reader_and_observer_gets_every_snapshot(start):
    watcher, authority = Watcher(), new_authority(revision=4)
    handle = start(configure(intent=sg.model_intent_source()), authority, observers=[watcher])
    queued = sg.Progress(handle.run_id, None, "queued", "queued", 0)
    assert handle.progress == queued
    early, late = await collect(handle.updates()), await collect(handle.updates())
    running = [sg.Progress(handle.run_id, authority.scene_id, s, "running", 4) for s in STAGES[1:]]
    last = sg.Progress(handle.run_id, authority.scene_id, "commit", "success", 5)
    assert early == late == watcher.snapshots == [queued, *running, last]
    assert handle.progress == last


async def test_a_stream_may_be_closed_by_another_task(start, held, caplog):
    gate, run, arguments = held
    handle = start(run, new_board(), **arguments)
    updates = handle.updates()
    async with anyio.create_task_group() as readers:
        readers.start_soon(updates.__anext__)
    await updates.aclose()
    gate.opened.set()
    assert (await handle).committed
    assert caplog.records == []


async def test_text_streams_while_the_call_runs(start):
    gate = Gate()

    class Streaming:
        name = "test/streaming"

        async def complete(self, request, listener):
            listener.delta("Not ")
            await gate(request)
            listener.delta("JSON")
            return ModelReply(text="Not JSON")

    handle = start(configure(model=Streaming()), new_board())
    deltas = handle.deltas()
    assert await anext(deltas) == "Not "
    gate.opened.set()
    assert await collect(deltas) == ["JSON"]
    assert await collect(handle.deltas()) == ["Not ", "JSON"]
    assert (await handle).usage.cost is None


async def test_one_configured_run_serves_many_at_once(start):
    gate = Gate()
    run = configure(model=FunctionModel(gate))
    handles = [start(run, new_board()) for _ in range(20)]
    await anyio.wait_all_tasks_blocked()
    handles[0].cancel()
    gate.opened.set()
    assert [(await handle).status for handle in handles] == ["cancelled"] + ["success"] * 19
