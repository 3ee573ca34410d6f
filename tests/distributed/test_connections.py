"""Workers where a database session does not last: behind PgBouncer, or when the server ends it."""

import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from datetime import UTC, datetime
from functools import partial

import anyio
import psycopg
import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.distributed import RunQueue, postgres, worker_lock
from sergent.stores.store import database_of
from tests.stores.processes import kill
from tests.stores.traces import noted, wait_until

pytestmark = pytest.mark.slow

LOCKS = """
    SELECT pid FROM pg_locks JOIN pg_database ON oid = database
    WHERE locktype = 'advisory' AND granted AND datname = current_database()
"""
KEY = int.from_bytes(hashlib.sha256(b"a").digest()[:7])
"""Of the worker `a`. The first release locks the same one, for its session."""
LOCK_OF_A = f"{LOCKS} AND objid = {KEY % 2**32}"  # DBOS has a lock too


@pytest.fixture
def ask(postgres_url):
    """The first column of an answer, from a direct connection."""
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield lambda statement: [row[0] for row in connection.execute(statement)]


@pytest.fixture(params=["postgres", "pooled"])
def url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def hold(open_store, url, monkeypatch):
    monkeypatch.setattr(worker_lock, "_RENEW_SECONDS", 0.01)
    monkeypatch.setattr(worker_lock, "_WAIT_SECONDS", 0.2)
    return partial(worker_lock.locked_worker_id, database_of(open_store(url)), "a", "")


def start(cluster, *arguments):
    worker = cluster.start(*arguments)
    wait_until(lambda: f"Worker {arguments[0]} is ready." in noted(worker.output))
    return worker


def check_is_refused(cluster, *arguments):
    refused = cluster.start(*arguments, IMPATIENT="yes")
    refused.join()
    assert (refused.exitcode, "'a' is running" in refused.output.read_text()) == (2, True)


def test_workers_and_submitters_need_only_the_pooler(cluster_on, pooled_url):
    cluster = cluster_on(pooled_url)
    held, cancelled = cluster.submit("model:5"), cluster.submit("1000")
    anyio.run(cluster.queue.cancel, cancelled)
    first = start(cluster, "a")
    cluster.wait_at_gate("model:5")
    check_is_refused(cluster, "a")
    check_is_refused(cluster, "b", "--take-over", "a")
    assert cluster.progress(held).status == "running"
    kill(first)
    cluster.open_gates()
    second = start(cluster, "b", "--take-over", "a")
    run_ids = [held, *(cluster.submit("1") for _ in range(12))]  # psycopg prepares the sixth
    assert {cluster.result(run_id).status for run_id in run_ids} == {"success"}
    assert (cluster.result(cancelled).status, cluster.board.read().scene.total) == ("cancelled", 17)
    assert anyio.run(partial(cluster.queue.prune, before=datetime(9000, 1, 1, tzinfo=UTC))) == 14
    assert "Traceback" not in second.output.read_text()


def test_a_worker_outlasts_its_pooler(cluster_on, pgbouncer, ask):
    cluster = cluster_on(pgbouncer.url)
    run_id = cluster.submit("model:5")
    start(cluster, "a")
    cluster.wait_at_gate("model:5")
    pgbouncer.stop()
    wait_until(lambda: not ask(LOCK_OF_A))
    pgbouncer.start()
    wait_until(lambda: ask(LOCK_OF_A))
    cluster.open_gates()
    assert cluster.result(run_id).revision == 1
    assert cluster.result(cluster.submit("1")).revision == 2


def test_queues_that_start_at_once_leave_nothing_in_the_poolers_sessions(
    open_store, pooled_url, ask
):
    together = threading.Barrier(2)

    def submit(store):
        with closing(RunQueue(store)) as queue:
            together.wait()
            return anyio.run(queue.submit, "add", "board", "Add")

    with ThreadPoolExecutor(2) as threads:
        run_ids = set(threads.map(submit, [open_store(pooled_url), open_store(pooled_url)]))
    assert set(ask("SELECT workflow_uuid FROM sergent_dbos.workflow_status")) == run_ids
    assert ask(LOCKS) == []
    sessions = ask("SELECT pid FROM pg_stat_activity WHERE datname = current_database()")[1:]
    with ExitStack() as stack:
        for _ in sessions:  # each open transaction keeps one, so the next is given another
            guest = stack.enter_context(psycopg.connect(pooled_url))
            left = guest.execute(
                "SELECT current_setting('idle_in_transaction_session_timeout'), count(*)"
                " FROM pg_prepared_statements"
            )
            assert left.fetchall() == [("0", 0)]


def test_a_frozen_workers_transaction_is_limited_on_a_direct_connection(postgres_store):
    engine = postgres.engine_for_dbos(database_of(postgres_store).url, 1)
    with engine.connect() as connection:
        assert connection.scalar(sa.text("SHOW idle_in_transaction_session_timeout")) == "1min"
    engine.dispose()


def test_a_migration_waits_for_another_of_dbos(postgres_store, ask, monkeypatch):
    monkeypatch.setattr(postgres, "_MIGRATION_SECONDS", 0)
    ask(f"SELECT pg_advisory_lock({postgres.MIGRATION_LOCK_ID})")
    with pytest.raises(sg.Failure, match="still migrating"):
        anyio.run(RunQueue(postgres_store).submit, "add", "board", "Add")


def test_a_server_that_ends_idle_sessions_stops_nobody(cluster_on, postgres_url, ask):
    [name] = ask("SELECT current_database()")
    with psycopg.connect(postgres_url) as connection:
        for setting in ("idle_session_timeout", "idle_in_transaction_session_timeout"):
            connection.execute(f"ALTER DATABASE {name} SET {setting} = '2s'")
    cluster = cluster_on(postgres_url)
    worker = start(cluster, "a")
    assert cluster.result(cluster.submit("1")).revision == 1
    [holder] = ask(LOCK_OF_A)
    with closing(psycopg.connect(postgres_url, autocommit=True)) as last_to_idle:
        query = f"SELECT pid FROM pg_stat_activity WHERE pid = {last_to_idle.info.backend_pid}"
        wait_until(lambda: not ask(query))
    assert ask(LOCK_OF_A) == [holder]
    check_is_refused(cluster, "a")
    assert cluster.result(cluster.submit("2")).revision == 2
    assert "lost its lock" not in worker.output.read_text()


def test_a_lock_holds_back_no_vacuum_and_ends_with_its_block(hold, ask):
    with hold():
        [holder] = ask(LOCKS)
        query = f"SELECT 1 FROM pg_stat_activity WHERE pid = {holder} AND state LIKE 'idle in%'"
        wait_until(lambda: ask(f"{query} AND backend_xmin IS NULL AND backend_xid IS NULL"))
    wait_until(lambda: not ask(LOCKS))


def test_a_lost_lock_is_taken_again_once_nobody_else_has_it(hold, ask, postgres_url, caplog):
    with hold(), ThreadPoolExecutor(1) as thread, psycopg.connect(postgres_url) as rival:
        [holder] = ask(LOCKS)
        taken = thread.submit(rival.execute, f"SELECT pg_advisory_lock({KEY})")
        wait_until(lambda: ask(LOCKS.replace("granted", "NOT granted")))
        ask(f"SELECT pg_terminate_backend({holder})")
        taken.result()
        wait_until(lambda: "Another process has taken the worker ID 'a'" in caplog.text)
        assert "The worker 'a' lost its lock" in caplog.text
        gone = {holder, rival.info.backend_pid}
        rival.close()
        wait_until(lambda: set(ask(LOCKS)) - gone)
        with pytest.raises(sg.Failure, match="'a' is running"), hold():
            pass


def test_a_worker_that_cannot_reach_its_database_says_so_without_the_password(open_store, tmp_path):
    database = database_of(open_store(f"postgresql://ann:hunter2@/shop?host={tmp_path}"))
    with pytest.raises(sg.Failure) as raised, worker_lock.locked_worker_id(database, "a", ""):
        pass
    assert (raised.value.kind, "hunter2" in str(raised.value)) == ("store_unavailable", False)
