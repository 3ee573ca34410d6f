import sqlite3
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import anyio
import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.distributed import RunQueue, pruning, worker_lock
from sergent.distributed.postgres import DBOS_SCHEMA
from sergent.stores.store import database_of
from sergent.testing import FunctionModel
from tests.stores.stored_scene import Add, adding, open_board

pytestmark = pytest.mark.slow

THEN = datetime(2020, 1, 1, tzinfo=timezone(timedelta(hours=9)))
ONCE = sg.run_id_from("once")


class Office:
    """A queue with a worker's wiring, and one on another store that only submits."""

    def __init__(self, open_store, url):
        self.asked, self.gate = threading.Event(), threading.Event()
        self.store = store = open_store(url)
        self.board = open_board(store)
        runs = {"add": adding().evolve(model=FunctionModel(self._reply))}
        self.working = RunQueue(store, runs=runs, scenes=lambda _: self.board)
        self.queue = RunQueue(open_store(url))

    async def _reply(self, asked):
        while "Wait" in asked.messages[-1].content and not self.gate.is_set():
            self.asked.set()
            await anyio.sleep(0.01)
        return [Add(amount=1)]

    def worker(self):
        return self.working.worker("a", grace_seconds=0)

    def submit(self, request="Add", queue=None, **options):
        return anyio.run(partial((queue or self.queue).submit, "add", "board", request, **options))

    def result(self, run_id):
        return anyio.run(self.queue.result, run_id)

    def status(self, run_id):
        return anyio.run(self.queue.progress, run_id).status

    def prune(self, before=datetime(9000, 1, 1, tzinfo=UTC)):
        return anyio.run(partial(self.queue.prune, before=before))

    def abandon(self, run_id):
        """End a Run without a worker."""
        self.queue._backend.connect().cancel_workflow(run_id)

    def set(self, run_id, **values):
        database = self.queue._backend.connect()._sys_db
        table = database.tables.workflow_status
        with database.engine.begin() as connection:
            connection.execute(table.update().where(table.c.workflow_uuid == run_id).values(values))

    def tables_of_dbos_with(self, text):
        engine = sa.create_engine(self.queue._backend.url, poolclass=sa.NullPool)
        schema = "main" if engine.name == "sqlite" else DBOS_SCHEMA
        with engine.connect() as connection:
            return {
                name
                for name in sa.inspect(connection).get_table_names(schema)
                if not name.startswith("sergent_")
                and text in str(connection.exec_driver_sql(f"SELECT * FROM {schema}.{name}").all())
            }


@pytest.fixture
def guest_url(sqlite_url):
    with closing(sqlite3.connect(sqlite_url.removeprefix("sqlite:///"))) as application:
        application.execute("CREATE TABLE notifications (id)")
    return sqlite_url


@pytest.fixture(params=["sqlite", "guest", "postgres"])
def office(request, open_store):
    made = Office(open_store, request.getfixturevalue(f"{request.param}_url"))
    yield made
    made.working.close()
    made.queue.close()


def test_ended_runs_go_while_a_worker_works_and_commit_only_once(office):
    with office.worker():
        assert office.result(office.submit(run_id=ONCE)).revision == 1
        running = office.submit("Wait")
        assert office.asked.wait(60)
        assert len(office.tables_of_dbos_with(ONCE)) >= 4
        assert office.prune() == 1
        assert office.tables_of_dbos_with(ONCE) == set()
        for ask in (office.queue.result, office.queue.progress, office.queue.cancel):
            with pytest.raises(sg.Failure, match="has been pruned") as raised:
                anyio.run(ask, ONCE)
            assert raised.value.kind == "unknown_run"

        assert office.status(running) == "running"
        office.gate.set()
        assert office.result(running).revision == 2
        again = office.result(office.submit(run_id=ONCE))
    assert (again.status, again.revision, office.board.read().scene.total) == ("success", 1, 2)


def test_only_this_queues_runs_that_ended_before_then_go(office, monkeypatch):
    monkeypatch.setattr(pruning, "_BATCH", 3)
    then = round(THEN.timestamp() * 1000)
    ends = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
    for status in ends:
        office.set(office.submit(), status=status, completed_at=then - 1)
    waiting, late = office.submit(), office.submit()
    with closing(RunQueue(office.store, name="other")) as other:
        foreign = office.submit(queue=other)
    office.set(waiting, created_at=0, updated_at=0)
    office.set(late, status="CANCELLED", created_at=0, completed_at=then)
    office.set(foreign, status="CANCELLED", completed_at=0)
    assert (office.prune(THEN), office.prune(THEN)) == (len(ends), 0)
    assert [*map(office.status, (waiting, late, foreign))] == ["queued", "cancelled", "cancelled"]


def test_prunes_that_overlap_count_each_run_once(office, monkeypatch):
    monkeypatch.setattr(pruning, "_BATCH", 2)
    for _ in range(7):
        office.abandon(office.submit())
    with ThreadPoolExecutor(2) as threads:
        assert sum(threads.map(lambda _: office.prune(), range(2))) == 7


def test_the_wish_to_cancel_goes_with_its_run(office):
    waiting = office.submit()
    for run_id in (office.submit(run_id=ONCE), waiting):
        anyio.run(office.queue.cancel, run_id)
    office.abandon(ONCE)
    assert office.prune() == 1
    assert [*map(office.queue._backend.status.is_cancelled, (ONCE, waiting))] == [False, True]


@pytest.mark.parametrize("office", ["sqlite", "guest"], indirect=True)
def test_no_byte_of_a_pruned_run_is_left_in_sqlites_files(office, tmp_path):
    def left():
        # Another process reads them: closing a file here would drop this one's locks on it.
        found = subprocess.run(
            ["grep", "-rlF", "-e", "Ann Secret", "-e", ONCE, tmp_path], capture_output=True
        )
        return found.stdout.split()

    with office.worker():
        outcome = office.result(office.submit("Ann Secret " * 2000, run_id=ONCE, commit=False))
        assert outcome.patch
        assert left()
        assert (office.prune(), left()) == (1, [])
        assert office.result(office.submit()).revision == 1


@pytest.mark.parametrize("office", ["sqlite"], indirect=True)
def test_a_run_that_is_pruned_as_it_is_submitted_again_is_queued(office, monkeypatch):
    office.abandon(office.submit(run_id=ONCE))
    backend, check = office.queue._backend, office.queue._backend.check_is_same
    monkeypatch.setattr(backend, "check_is_same", lambda order: (office.prune(), check(order)))
    assert office.status(office.submit(run_id=ONCE)) == "queued"


@pytest.mark.parametrize("before", [THEN.replace(tzinfo=None), THEN.date(), 30])
def test_pruning_needs_a_time_zone(sqlite_store, before):
    with pytest.raises(ValueError, match=r"with a time zone, such as datetime\.now\(UTC\)"):
        anyio.run(partial(RunQueue(sqlite_store).prune, before=before))


def test_a_worker_goes_on_with_a_scene_that_was_deleted(store):
    run = adding().evolve(model=FunctionModel(lambda _: [Add(amount=1)]))
    queue = RunQueue(store, runs={"add": run}, scenes=partial(open_board, store))

    def revision():
        return anyio.run(queue.result, anyio.run(queue.submit, "add", "board", "Add")).revision

    with closing(queue), queue.worker("a", grace_seconds=0):
        assert (revision(), revision()) == (1, 2)
        store.delete("board")
        assert revision() == 1


def test_a_worker_stops_although_its_locks_server_hangs(postgres_store, monkeypatch):
    hangs, ends, keep = threading.Event(), threading.Event(), worker_lock._Lock.keep

    def hanging(lock, done):
        hangs.set()
        assert ends.wait(60)
        keep(lock, done)

    monkeypatch.setattr(worker_lock._Lock, "keep", hanging)
    monkeypatch.setattr(worker_lock, "_WAIT_SECONDS", 0.01)
    with worker_lock.locked_worker_id(database_of(postgres_store), "hung", ""):
        assert hangs.wait(60)
    [keeper] = [each for each in threading.enumerate() if each.name == "sergent-lock"]
    ends.set()
    keeper.join()
