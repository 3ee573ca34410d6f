"""Calls that arrive together, and tasks that are cancelled among them."""

import anyio
import pytest

import sergent as sg
from tests.transaction.toolkit_parts import (
    FINISH,
    KIT,
    Add,
    TakeTicket,
    Weather,
    current,
    meanwhile,
    new_board,
    outcome,
)

pytestmark = pytest.mark.anyio
SLOW = Weather(city="slow")


async def arrive(group, method, *arguments):
    """Start a task, and let it get as far as it can. The list gets what it returns or raises."""
    ended = []

    async def task():
        try:
            ended.append(await method(*arguments))
        except Exception as error:
            ended.append(error)

    group.start_soon(task)
    await anyio.wait_all_tasks_blocked()
    return ended


async def test_calls_that_arrive_together_take_turns_in_order_of_arrival(outside):
    async with sg.begin(KIT, new_board()) as tx, anyio.create_task_group() as group:
        slow = await arrive(group, tx.call, SLOW)
        tickets = [await arrive(group, tx.call, TakeTicket()) for _ in range(5)]
        assert tx.steps == ()
        outside.release.set()
        late = await tx.call(TakeTicket())

    assert [step.value for [step] in tickets] == [1, 2, 3, 4, 5]
    assert (slow[0].value, late.value) == ({"degrees": 1}, 6)


async def test_a_commit_waits_for_earlier_calls_and_admits_no_later_one(outside):
    async with sg.begin(KIT, new_board()) as tx, anyio.create_task_group() as group:
        await arrive(group, tx.call, SLOW)
        await arrive(group, tx.call, Add(amount=1))
        await arrive(group, tx.commit)
        with pytest.raises(RuntimeError, match="committing"):
            await tx.call(Add(amount=10))
        outside.release.set()

    assert tx.result.unwrap().total == 1


async def test_no_lock_is_held_while_an_outside_lookup_waits(board, outside):
    async with sg.begin(KIT, board) as tx, anyio.create_task_group() as group:
        await tx.call(FINISH)
        await arrive(group, tx.call, SLOW)
        await meanwhile(board, Add(amount=1))
        outside.release.set()

        assert (await tx.commit()).revision == 2


async def test_a_caller_may_give_up_on_a_slow_lookup_or_on_its_place_in_the_line(outside):
    async with sg.begin(KIT, new_board()) as tx:
        async with anyio.create_task_group() as group:
            await arrive(group, tx.call, SLOW)
            await arrive(group, tx.call, Add(amount=10))
            group.cancel_scope.cancel()
        await tx.call(Add(amount=1))
        result = await tx.commit()

    assert (outcome(result), result.scene.total, len(tx.steps)) == ("success", 1, 1)


async def test_a_fault_ahead_in_the_line_stops_the_calls_and_the_commit_behind_it(outside):
    async with sg.begin(KIT, new_board()) as tx, anyio.create_task_group() as group:
        await tx.call(FINISH)
        await arrive(group, tx.call, SLOW)
        crash = await arrive(group, tx.call, Weather(city="crash"))
        behind = await arrive(group, tx.call, Add(amount=1))
        commit = await arrive(group, tx.commit)
        outside.release.set()

    assert (type(crash[0]), type(behind[0])) == (ZeroDivisionError, RuntimeError)
    assert (outcome(commit[0]), commit[0].committed) == ("internal_error", False)


async def test_leaving_the_block_interrupts_a_lookup_in_another_task(outside):
    async with anyio.create_task_group() as group, sg.begin(KIT, new_board()) as tx:
        ended = await arrive(group, tx.call, SLOW)

    assert (ended[0].kind, outcome(tx.result), tx.steps) == ("cancelled", "cancelled", ())


async def test_leaving_the_block_cancels_a_commit_that_still_waits_for_approval(board):
    async def commit():
        return await tx.commit(approve=lambda preview: anyio.sleep_forever())

    async with anyio.create_task_group() as group, sg.begin(KIT, board) as tx:
        await tx.call(FINISH)
        ended = await arrive(group, commit)

    assert (ended, outcome(tx.result)) == ([tx.result], "cancelled")
    assert await current(board) == new_board()
