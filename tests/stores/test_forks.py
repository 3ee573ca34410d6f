"""A fork while the store is in use. Each case runs in a process of its own, which then forks."""

import faulthandler
import gc
import os
import signal
import sys
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

import sergent as sg
from sergent.authority import snapshot
from sergent.distributed import RunQueue
from sergent.stores import SqlStore, fork_safety
from sergent.stores.codec.codec import Codec
from sergent.stores.database.prepared import PreparedStatement
from sergent.stores.log.mapper import SceneMapper
from tests.stores.processes import forks as processes
from tests.stores.stored_scene import Board, add, open_board, retitle

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs os.fork")


def alone(case, *arguments):
    process = processes.Process(target=bounded, args=(case, *arguments))
    process.start()
    process.join()
    return process.exitcode


def bounded(case, *arguments):
    faulthandler.register(signal.SIGALRM, chain=True)  # a hang shows where, and ends
    signal.alarm(40)
    try:
        case(*arguments)
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # which does not wait for a paused thread


def fork(work):
    if child := os.fork():
        return child
    bounded(work)
    os._exit(0)


def succeeds(child):
    return os.waitpid(child, 0)[1] == 0


class Pause:
    """Stops the first thread that calls it, until `release`."""

    def __init__(self):
        self.entered, self.release = threading.Event(), threading.Event()

    def __call__(self, *_):
        if not self.entered.is_set():
            self.entered.set()
            self.release.wait()

    def at(self, owner, name, when=lambda *_: True):
        real = getattr(owner, name)

        def paused(*arguments, **options):
            if when(*arguments):
                self()
            return real(*arguments, **options)

        setattr(owner, name, paused)

    def during(self, work, *arguments):
        future = ThreadPoolExecutor(1).submit(work, *arguments)
        self.entered.wait()
        return future

    def until_a_fork_waits(self):
        wait = fork_safety._gate.changed.wait
        fork_safety._gate.changed.wait = lambda *timeout: (self.release.set(), wait(*timeout))[1]
        fork_safety._PATIENCE = 30


def titles(store):
    return [card.title for card in open_board(store).read().scene.cards.values()]


def in_a_commit(url):
    pause, store = Pause(), SqlStore(url)
    authority = open_board(store, guards=[pause, lambda _: open_board(store).read() and None])
    commit = pause.during(retitle, authority, "parent")
    pause.until_a_fork_waits()
    child = fork(lambda: retitle(authority, "child", "c1"))
    pause.release.set()
    assert (commit.result(), succeeds(child)) == (1, True)


def test_a_fork_in_a_commit(store, database_url):
    assert (alone(in_a_commit, database_url), titles(store)) == (0, ["parent", "child"])


def in_a_read(url, place):
    retitle(open_board(SqlStore(url)), "before")  # a store that is dropped, and never closed
    pause, authority = Pause(), open_board(SqlStore(url))
    if place == "a statement":
        authority.read()
        pause.at(PreparedStatement, "run")
        pause.until_a_fork_waits()
    else:
        pause.at(
            *{"a load": (SceneMapper, "replay"), "a cached property": (snapshot, "fork")}[place]
        )
    read = pause.during(lambda: authority.read().scene)
    child = fork(lambda: authority.read().scene and retitle(authority, "child", "c1"))
    assert succeeds(child)
    pause.release.set()
    assert read.result().cards["c0"].title == "before"
    retitle(authority, "parent")


@pytest.mark.parametrize("place", ["a statement", "a load", "a cached property"])
def test_a_fork_in_a_read(store, database_url, place):
    assert (alone(in_a_read, database_url, place), titles(store)) == (0, ["parent", "child"])


def in_a_snapshot(url):
    pause, store = Pause(), SqlStore(url)
    authority = open_board(store)
    authority.read()
    pause.at(Codec, "dump_pieces", when=lambda _, value: isinstance(value, Board))
    retitle(authority, "x" * 300_000)
    pause.entered.wait()
    assert succeeds(fork(lambda: (retitle(authority, "child", "c1"), store.close())))
    pause.release.set()
    retitle(authority, "parent")


def test_a_fork_in_a_background_snapshot(store, database_url):
    assert (alone(in_a_snapshot, database_url), titles(store)) == (0, ["parent", "child"])


def with_a_waiting_guard(url, folder):
    fork_safety._PATIENCE = 0.05
    pause, store = Pause(), SqlStore(url, timeout=1000)
    authority = open_board(store, guards=[pause])
    commit = pause.during(retitle, authority, "parent")

    def child():
        for each in (authority, open_board(SqlStore(url, timeout=1000))):
            error = add(each, 1).error
            assert (error.kind, "forked in a transaction" in error.message) == (
                "store_unavailable",
                True,
            )
        assert retitle(open_board(SqlStore(f"sqlite:///{folder}/other.db")), "fine") == 1
        store.close()
        gc.collect()

    assert succeeds(fork(child))
    pause.release.set()
    assert commit.result() == 1
    assert succeeds(fork(lambda: retitle(authority, "child", "c1")))


def test_a_guard_that_waits_for_the_fork_costs_the_child_one_sqlite_file(
    sqlite_store, sqlite_url, tmp_path
):
    assert alone(with_a_waiting_guard, sqlite_url, tmp_path) == 0
    assert titles(sqlite_store) == ["parent", "child"]


def in_a_guard(url, child_returns):
    fork_safety._PATIENCE = 1000
    parent = os.getpid()

    def guard(commit):
        if child := os.fork():
            assert succeeds(child)
        elif not child_returns:
            raise SystemExit

    try:
        retitle(open_board(SqlStore(url), guards=[guard]), "parent")
    except (RuntimeError, SystemExit) as error:
        assert os.getpid() != parent
        as_expected = not child_returns or "only its parent can finish" in str(error)
        del error
        gc.collect()
        os._exit(0 if as_expected else 1)
    assert os.getpid() == parent


@pytest.mark.parametrize("child_returns", [True, False])
def test_the_child_of_a_guard_leaves_the_commit_to_its_parent(store, database_url, child_returns):
    assert alone(in_a_guard, database_url, child_returns) == 0
    assert (titles(store), open_board(store).read().revision) == (["parent", "Card 1"], 1)


def killed_in_a_commit(url, pipe):
    pause = Pause()
    authority = open_board(SqlStore(url, timeout=10), guards=[pause])
    pause.during(retitle, authority, "lost")
    fork(lambda: pipe.send(add(authority, 1).revision))
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_child_does_not_keep_the_lock_of_a_parent_that_died(postgres_url):
    ours, theirs = processes.Pipe()
    alone(killed_in_a_commit, postgres_url, theirs)
    theirs.close()
    assert ours.recv() == 1


def among_busy_threads(url):
    store, stop = SqlStore(url), threading.Event()
    authority = open_board(store)
    # Python cannot fork while another thread is in an import, and a first Run makes some.
    add(authority, 0).unwrap()
    authority.history(limit=2)
    open_board(store).read()

    def repeat(work):
        count = 0
        while not stop.is_set():
            work()
            count += 1
        return count

    with ThreadPoolExecutor(3) as pool:
        commits = pool.submit(repeat, lambda: add(authority, 1).unwrap())
        reads = pool.submit(repeat, lambda: authority.history(limit=2))
        loads = pool.submit(repeat, lambda: open_board(store).read().scene)
        try:
            for _ in range(10):
                assert succeeds(fork(lambda: add(authority, 1000_000).unwrap()))
        finally:
            stop.set()
    assert min(reads.result(), loads.result()) > 0
    assert open_board(SqlStore(url)).read().scene.total == 10_000_000 + commits.result()


def test_forks_among_busy_threads_lose_nothing(database_url):
    assert alone(among_busy_threads, database_url) == 0


def after_a_child_has_dropped_the_parents_loop(url):
    authority = open_board(SqlStore(url))
    add(authority, 1).unwrap()

    def child():
        add(authority, 1).unwrap()
        gc.collect()

    assert succeeds(fork(child))
    assert add(authority, 1).unwrap().total == 3


def test_a_child_leaves_the_parents_event_loop_able_to_wake(sqlite_url):
    assert alone(after_a_child_has_dropped_the_parents_loop, sqlite_url) == 0


def with_a_queue(url):
    queue = RunQueue(SqlStore(url))

    def submit(name):
        return anyio.run(lambda: queue.submit("add", "board", name, run_id=sg.run_id_from(name)))

    submit("before")
    client = queue._backend.connect()

    def child():
        assert queue._backend.connect() is not client
        submit("child")

    assert succeeds(fork(child))
    submit("parent")
    for name in ("before", "child", "parent"):
        assert anyio.run(queue.progress, sg.run_id_from(name)).status == "queued"


@pytest.mark.parametrize("database", ["sqlite", "postgres"])
def test_a_queue_has_connections_of_its_own_in_a_child(request, sqlite_url, database):
    url = sqlite_url if database == "sqlite" else request.getfixturevalue(database).new_database()
    assert alone(with_a_queue, url) == 0
