"""The commit turn: who waits for it, in which order, and what may happen inside it."""

import asyncio
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing, asynccontextmanager
from typing import Any

import anyio
import pytest

import sergent as sg
from tests.authority.two_boards import (
    FINISH,
    PATIENCE,
    Add,
    Assign,
    Gate,
    aby_hand,
    by_hand,
    commit,
    configure,
    outcome,
    overtaken,
    planning,
    typed_board,
)

ADDING = planning(Add(amount=1))


@pytest.fixture
def gate():
    gate = Gate()
    yield gate
    gate.opened.set()


@pytest.fixture
def gated(share, gate):
    return share(typed_board(), guards=[gate])


@asynccontextmanager
async def turn_held(authority, gate):
    """A task group in which a thread's edit, revision 1, holds the turn until the block ends."""
    async with anyio.create_task_group() as group:
        group.start_soon(anyio.to_thread.run_sync, by_hand, authority, FINISH)
        assert await anyio.to_thread.run_sync(gate.entered.wait, PATIENCE)
        try:
            yield group
        finally:
            gate.opened.set()


async def queued(handle):
    async with aclosing(handle.updates()) as updates:
        async for progress in updates:
            if progress.stage == "commit":
                break
    return handle


@pytest.mark.anyio
async def test_writers_commit_in_the_order_in_which_they_came(gated, gate):
    def from_a_thread(name, is_queued):
        async def main():
            handle = await queued(sg.invoke_run(ADDING, gated, "Add", metadata={"name": name}))
            is_queued.set()
            await handle

        asyncio.run(main())

    async with turn_held(gated, gate) as group:
        for name in range(8):
            if name % 2:
                is_queued = threading.Event()
                group.start_soon(anyio.to_thread.run_sync, from_a_thread, name, is_queued)
                assert await anyio.to_thread.run_sync(is_queued.wait, PATIENCE)
            else:
                metadata = {"name": name}
                await queued(sg.invoke_run(ADDING, gated, "", metadata=metadata, task_group=group))

    assert [each.metadata["name"] for each in await gated.ahistory(after=1)] == list(range(8))


@pytest.mark.anyio
async def test_reading_and_planning_never_wait_for_the_turn(gated, gate):
    async with turn_held(gated, gate) as group:
        assert (await gated.aread()).scene == typed_board()
        assert (await anyio.to_thread.run_sync(gated.read)).revision == 0
        assert await gated.ahistory() == []
        planned = await sg.invoke_run(ADDING, gated, "Add", commit=False, task_group=group)
        assert (planned.status, planned.base.revision) == ("success", 0)

    assert (await gated.aread()).revision == 1


@pytest.mark.anyio
async def test_a_run_cancelled_in_the_queue_leaves_it_and_those_behind_it_commit(gated, gate):
    async with turn_held(gated, gate) as group:
        first = await queued(sg.invoke_run(ADDING, gated, "Add", task_group=group))
        second = await queued(sg.invoke_run(ADDING, gated, "Add", task_group=group))
        first.cancel()
        assert (await first).status == "cancelled"

    assert (await second).revision == 2
    assert await aby_hand(gated, Add(amount=1)) == 3
    assert (await gated.aread()).scene.total == 2


@pytest.mark.anyio
async def test_a_run_times_out_in_the_queue(gated, gate):
    async with turn_held(gated, gate) as group:
        result = await sg.invoke_run(ADDING, gated, "Add", timeout=0.1, task_group=group)

    assert outcome(result) == "timeout"
    assert await aby_hand(gated) == 2
    assert (await gated.aread()).scene.total == 0


def test_once_a_commit_has_begun_it_wins_over_cancellation_and_the_result_says_so(gated, gate):
    def cancel_in_mid_commit(handle):
        assert gate.entered.wait(PATIENCE)
        handle.cancel()
        gate.opened.set()

    async def main():
        handle = sg.invoke_run(ADDING, gated, "Add")
        with ThreadPoolExecutor(1) as pool:
            pool.submit(cancel_in_mid_commit, handle)
            return await handle

    result = asyncio.run(main())

    assert (result.status, result.revision, gated.read().scene.total) == ("success", 1, 1)
    record = result.run_record.to_dict()
    assert record["scene"]["revision_after"] == 1
    assert record["cancellation"] is not None


@pytest.mark.anyio
async def test_a_blocking_edit_on_the_loop_does_not_strand_the_run_ahead_of_it(gate):
    board = sg.SharedSceneAuthority(typed_board(), policy="rebase", guards=[gate])

    async with turn_held(board, gate) as group:
        handle = await queued(sg.invoke_run(ADDING, board, "Add", task_group=group))
        gate.opened.set()
        assert by_hand(board, Assign(card="c2", to="bo"), base=0) == 3

    assert (await handle).revision == 2


@pytest.mark.usefixtures("eager_threads")
def test_one_writer_at_a_time_is_in_the_turn_and_each_is_judged_once(share, store):
    judged, edits = [], 100 if store is None else 10
    board = share(typed_board(4), guards=[lambda pending: judged.append(pending.revision)])

    def write(key):
        return [by_hand(board, Assign(card=key, to=str(number))) for number in range(edits)]

    with ThreadPoolExecutor(4) as pool:
        acknowledged = [n for each in pool.map(write, board.read().scene.cards) for n in each]

    assert judged == sorted(acknowledged) == list(range(1, 4 * edits + 1))


def test_no_lock_is_held_across_a_model_call_an_approval_an_observer_or_a_with_block(board):
    with ThreadPoolExecutor(1) as pool:

        def commit_elsewhere():
            return pool.submit(by_hand, board, Add(amount=1)).result(PATIENCE)

        class Observer:
            def progress(self, snapshot):
                if snapshot.stage == "commit":
                    commit_elsewhere()

            def finished(self, result):
                commit_elsewhere()

        run = configure(lambda request: commit_elsewhere() and [FINISH], observers=[Observer()])
        with board.edit():
            result = sg.run_blocking(run, board, "Go", approve=lambda _: commit_elsewhere() > 0)

    assert (outcome(result), result.observer_errors) == ("success", ())
    assert board.read().scene.total == 5


WRITERS = {
    "edit": lambda authority: by_hand(authority, Add(amount=1)),
    "undo": lambda authority: authority.undo(1),
    "run": lambda authority: commit(authority, Add(amount=1)),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("hook", ["view", "apply", "check", "rebase", "guard"])
def test_committing_from_a_hook_raises_and_never_deadlocks(hook, writer):
    def inside(name):
        if name == hook:
            WRITERS[writer](board)

    class Meddle(sg.Operation[Any]):
        """Commit."""

        def apply(self, scene, context):
            inside("apply")

    board = sg.SharedSceneAuthority(
        typed_board(), policy="rebase", guards=[lambda pending: inside(pending.patch and "guard")]
    )
    run = planning(
        Meddle(),
        view=lambda scene, context: inside("view"),
        checks=[lambda transition: inside("check")],
        rebase=lambda patch, base, current: inside("rebase") or patch.operations,
    )

    result = overtaken(board, run, FINISH)

    assert outcome(result) == "internal_error"
    assert "A hook cannot commit" in result.error.message
    assert by_hand(board) == 2


def test_a_guard_may_read_its_authority(share):
    seen = []
    board = share(typed_board(), guards=[lambda pending: seen.append(board.read().revision)])

    by_hand(board, FINISH)
    commit(board, Add(amount=1)).unwrap()

    assert seen == [0, 1]


LATE_WRITERS = """
import threading, time
import sergent as sg

def write(key):
    threading.main_thread().join()
    together.wait()
    with counts.edit() as draft:
        draft.scene[key] = 1
    print(draft.revision, flush=True)

together = threading.Barrier(2)
counts = sg.SharedSceneAuthority({}, guards=[lambda pending: time.sleep(0.05)])
for key in "ab":
    threading.Thread(target=write, args=[key]).start()
"""


def test_threads_that_outlive_the_main_thread_still_commit():
    command = [sys.executable, "-c", LATE_WRITERS]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE)

    assert (sorted(ended.stdout.split()), ended.stderr) == (["1", "2"], "")
