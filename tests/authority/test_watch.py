from contextlib import aclosing

import anyio
import pytest

import sergent as sg
from tests.authority.two_boards import PATIENCE, Add, aby_hand, by_hand, planning, typed_board

pytestmark = pytest.mark.anyio
ONE = Add(amount=1)


async def take(watcher, count):
    with anyio.fail_after(PATIENCE):
        return [await anext(watcher) for _ in range(count)]


async def test_a_watcher_catches_up_and_then_follows_every_kind_of_writer(board):
    for _ in range(2):
        await aby_hand(board, ONE)

    async with aclosing(board.watch(after=1)) as watcher, anyio.create_task_group() as group:
        seen = await take(watcher, 1)
        handle = sg.invoke_run(planning(ONE), board, "Add", task_group=group)
        seen += await take(watcher, 1)
        group.start_soon(board.aundo, 3)
        seen += await take(watcher, 1)

    assert [(each.revision, each.writer) for each in seen] == [(2, "edit"), (3, "run"), (4, "undo")]
    assert (seen[1].run_id, seen[1].changes) == (handle.run_id, [sg.Change(("total",), 2, 3)])


async def test_watchers_see_the_commits_of_other_threads_in_order_with_no_gap(board, store):
    each_writes, seen = 100 if store is None else 10, {}

    def write(key):
        for number in range(each_writes):
            with board.edit() as draft:
                draft.scene.cards[key].column = str(number)

    async def follow(name):
        async with aclosing(board.watch(after=0)) as watcher:
            seen[name] = [each.revision for each in await take(watcher, 3 * each_writes)]

    async with anyio.create_task_group() as group:
        for key in ("c1", "c2", "c3"):
            group.start_soon(follow, key)
            group.start_soon(anyio.to_thread.run_sync, write, key)

    assert list(seen.values()) == [list(range(1, 3 * each_writes + 1))] * 3


async def test_a_watcher_in_memory_starts_from_the_revision_at_which_it_was_made():
    board = sg.SharedSceneAuthority(typed_board())
    by_hand(board, ONE)

    async with aclosing(board.watch()) as watcher:
        by_hand(board, ONE)
        assert (await anext(watcher)).revision == 2


async def test_a_watcher_far_behind_misses_nothing():
    board = sg.SharedSceneAuthority(typed_board())
    for _ in range(1300):
        by_hand(board, ONE)

    async with aclosing(board.watch(after=0)) as watcher:
        seen = await take(watcher, 1300)

    assert [each.changes[0].after for each in seen] == list(range(1, 1301))


async def test_a_watcher_that_stops_reading_holds_nobody_up_and_is_told_of_its_gap():
    board = sg.SharedSceneAuthority(typed_board(), history_limit=5)
    by_hand(board, ONE)

    async with aclosing(board.watch(after=0)) as watcher:
        await anext(watcher)
        assert [by_hand(board, ONE) for _ in range(20)][-1] == 21
        with pytest.raises(sg.HistoryExpired, match="Read the Scene again"):
            await anext(watcher)


async def test_a_waiting_watcher_can_be_cancelled(board):
    async with anyio.create_task_group() as group:
        group.start_soon(take, board.watch(after=0), 1)
        await anyio.wait_all_tasks_blocked()
        group.cancel_scope.cancel()

    assert await aby_hand(board, ONE) == 1


async def test_watching_from_a_revision_to_come_is_refused(board):
    with pytest.raises(sg.Reject, match="no revision 9"):
        await take(board.watch(after=9), 1)
