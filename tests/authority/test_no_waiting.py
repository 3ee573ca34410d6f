"""No writer waits for what is not a commit, and no Scene keeps a thread to itself."""

import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import sergent as sg
from sergent.authority import commit_lock
from sergent.authority.ledger import MemoryLedger
from sergent.stores.log.ledger import SqlLedger
from tests.authority.two_boards import (
    FINISH,
    PATIENCE,
    Add,
    aby_hand,
    by_hand,
    planning,
    typed_board,
)


@pytest.mark.parametrize("way", ["run", "patch"])
def test_others_commit_while_a_repeat_is_rebuilt(share, store, monkeypatch, way):
    def at(ledger, revision):
        if not others:
            others.append(pool.submit(lambda: [by_hand(board, Add(amount=1)) for _ in range(3)]))
            others[0].result(PATIENCE)
        return rebuild(ledger, revision)

    board, run, run_id = (
        share(typed_board(), history_limit=2),
        planning(FINISH),
        sg.run_id_from("a"),
    )
    first = sg.run_blocking(run, board, "Finish", run_id=run_id)
    by_hand(board, Add(amount=1))
    ledger, others = SqlLedger if store else MemoryLedger, []
    rebuild = ledger.at
    monkeypatch.setattr(ledger, "at", at)
    with ThreadPoolExecutor(1) as pool:
        if way == "run":
            again = sg.run_blocking(run, board, "Finish", run_id=run_id)
        else:
            again = anyio.run(sg.commit_patch, run, board, first.patch)
    assert (again.revision, again.scene, again.changes) == (1, first.scene, first.changes)
    assert board.read().revision == 5


def test_a_repeated_edit_rebuilds_nothing(board, monkeypatch):
    for _ in range(2):
        with board.edit(run_id=sg.run_id_from("a")) as draft:
            draft.scene.total += 1
        assert draft.revision == 1
        for method in ("at", "entries"):
            monkeypatch.setattr(SqlLedger, method, None)


@pytest.mark.anyio
async def test_many_scenes_share_the_commit_threads(sqlite_store):
    scenes = [
        sg.SharedSceneAuthority(typed_board(), name=str(number), store=sqlite_store)
        for number in range(3 * commit_lock._THREADS)
    ]
    async with anyio.create_task_group() as group:
        for scene in scenes:
            group.start_soon(aby_hand, scene, FINISH)
    threads = [each for each in threading.enumerate() if each.name.startswith("sergent-commit")]
    assert 0 < len(threads) <= 2 * commit_lock._THREADS


@pytest.mark.anyio
async def test_a_writer_that_waits_for_a_thread_can_give_up(sqlite_store, monkeypatch):
    pool, release = ThreadPoolExecutor(1), threading.Event()
    monkeypatch.setitem(commit_lock._pools, True, pool)
    pool.submit(release.wait, PATIENCE)
    board = sg.SharedSceneAuthority(typed_board(), name="board", store=sqlite_store)
    with anyio.CancelScope() as scope:
        async with board.aedit() as draft:
            draft.scene.total = 7
            scope.cancel()
    release.set()
    await aby_hand(board, Add(amount=1))
    assert ((seen := await board.aread()).revision, seen.scene.total) == (1, 1)


_FORK = """
import os, signal, threading, anyio, sergent as sg

inside, release = threading.Event(), threading.Event()

def hold(commit):
    if not inside.is_set():
        inside.set()
        release.wait()

def put(key):
    with scene.edit() as draft:
        draft.scene[key] = 1

scene = sg.SharedSceneAuthority({}, guards=[hold])
writer = threading.Thread(target=put, args=["parent"])
writer.start()
inside.wait()
if os.fork() == 0:
    signal.alarm(30)
    put("child")
    os._exit(scene.read().scene != {"child": 1})
release.set()
writer.join()
print(os.wait()[1], scene.read().scene)
"""


def test_a_child_forked_during_a_commit_in_memory_takes_its_own_turn():
    assert subprocess.check_output([sys.executable, "-c", _FORK], text=True) == "0 {'parent': 1}\n"
