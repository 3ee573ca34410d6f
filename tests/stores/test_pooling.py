"""A store behind PgBouncer in transaction mode, and on a server that ends idle sessions."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import anyio
import psycopg
import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.stores import Dispatcher
from sergent.stores.store import database_of
from tests.pooling import left_in_sessions
from tests.stores.relay import Relay
from tests.stores.stored_scene import add, open_board, retitle
from tests.stores.test_migration import load_released
from tests.stores.traces import wait_until


@pytest.fixture
def direct(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


def open_relay(postgres, url):
    relay = Relay(postgres, url)
    for each in (Path(relay.server_address), Path(relay.server_address).parent):
        each.chmod(0o777)  # PgBouncer may run as another user
    return relay


def show(connection, setting):
    return connection.scalar(sa.text(f"SHOW {setting}"))


def test_many_clients_share_few_sessions_and_leave_nothing_in_them(
    open_store, start_pgbouncer, postgres_url, connect_by
):
    url = start_pgbouncer(postgres_url, default_pool_size=2).url
    before, start = left_in_sessions(url, 2), threading.Barrier(4)

    def work(given):
        board = open_board(open_store(given, outbox=True))
        start.wait()
        return [add(board, 1).unwrap() and board.history(limit=1) for _ in range(8)]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [connect_by(url) for _ in range(4)]))
    store, delivered = open_store(connect_by(url), outbox=True), []
    anyio.run(Dispatcher(store, delivered.append).drain)
    assert (open_board(store).read().scene.total, len(delivered)) == (32, 32)
    assert left_in_sessions(url, 2) == before


def test_a_borrowed_connection_still_prepares_for_its_application(open_store, pooled_url):
    url = sa.make_url(pooled_url).set(drivername="postgresql+psycopg")
    engine = sa.create_engine(url, pool_size=1, connect_args={"prepare_threshold": 4})
    board = open_board(open_store(engine))
    for use in (lambda: retitle(board, "new"), board.read):
        use()
        with engine.connect() as connection:
            assert connection.connection.driver_connection.prepare_threshold == 4
    engine.dispose()


def test_a_direct_connection_keeps_its_prepared_statements(postgres_store):
    board = open_board(postgres_store)
    for number in range(8):
        retitle(board, str(number))
    count = sa.text("SELECT count(*) FROM pg_prepared_statements")
    assert database_of(postgres_store).write(lambda connection: connection.scalar(count))


def test_commits_are_durable_in_every_session(open_store, start_pgbouncer, postgres_url):
    lax = f"{postgres_url}%20-csynchronous_commit%3Doff"
    url = start_pgbouncer(lax, default_pool_size=2).url
    before, seen = left_in_sessions(url, 2), set()
    assert all("synchronous_commit = off" in session for session in before)

    def note(commit):
        session = commit.transaction.scalar(sa.text("SELECT pg_backend_pid()"))
        seen.add((session, show(commit.transaction, "synchronous_commit")))

    board = open_board(open_store(url), guards=[note])
    retitle(board, "first")
    with psycopg.connect(url) as other:
        while (other.execute("SELECT pg_backend_pid()").fetchone()[0], "on") not in seen:
            other.rollback()  # until it has the first commit's session
            assert all(value == "on" for _, value in seen)
        retitle(board, "second")
    assert [value for _, value in seen] == ["on", "on"]
    assert left_in_sessions(url, 2) == before


def test_reads_and_writes_see_each_latest_commit_whatever_the_default(
    open_store, start_pgbouncer, postgres_url, connect_by
):
    strict = f"{postgres_url}%20-cdefault_transaction_isolation%3Dserializable"
    database = database_of(open_store(connect_by(start_pgbouncer(strict).url)))
    for call in (database.write, database.read):
        assert call(lambda each: show(each, "transaction_isolation")) == "read committed"


def test_an_engines_read_only_option_and_begin_hook_hold(open_store, pooled_url):
    open_board(open_store(pooled_url)).read()
    engine = sa.create_engine(sa.make_url(pooled_url).set(drivername="postgresql+psycopg"))
    read_only = open_store(engine.execution_options(postgresql_readonly=True))
    assert add(open_board(read_only), 1).error.kind == "store_denied"
    sa.event.listen(engine, "begin", lambda each: each.exec_driver_sql("SET LOCAL app.tenant = 7"))
    database = database_of(open_store(engine, timeout=9))
    settings = database.write(lambda each: [show(each, "app.tenant"), show(each, "lock_timeout")])
    assert settings == ["7", "9s"]
    engine.dispose()


@pytest.mark.parametrize("held", ["SELECT FROM sergent_scenes FOR UPDATE", "LOCK sergent_scenes"])
def test_a_wait_for_a_lock_ends(open_store, pooled_url, direct, connect_by, held):
    open_board(open_store(pooled_url)).read()
    board = open_board(open_store(connect_by(pooled_url), timeout=0.05))
    with direct.transaction():
        direct.execute(held)
        with pytest.raises(sg.Failure, match="lock timeout") as raised:
            retitle(board, "refused")
    assert raised.value.kind == "store_unavailable"
    assert retitle(board, "accepted") == 1


@pytest.mark.parametrize("is_new", [True, False])
def test_a_wait_for_a_full_pooler_ends(open_store, start_pgbouncer, postgres_url, is_new):
    url = start_pgbouncer(postgres_url, default_pool_size=1, query_wait_timeout=0).url
    board = open_board(open_store(url, timeout=0.05))
    if not is_new:
        board.read()
    with psycopg.connect(url) as other:
        other.execute("SELECT 1")
        error = add(board, 1).error
    assert (error.kind, "no connection free" in error.message) == ("store_unavailable", True)
    assert add(board, 1).revision == 1


def test_a_pooler_that_gives_up_waiting_is_an_outage(
    open_store, start_pgbouncer, postgres_url, connect_by
):
    pooler = start_pgbouncer(postgres_url, default_pool_size=1)
    board = open_board(open_store(connect_by(pooler.url), timeout=0.05))
    board.read()
    with psycopg.connect(pooler.url) as other:
        other.execute("SELECT 1")
        pooler.admin("SET query_wait_timeout = '0.01'")
        assert add(board, 1).error.kind == "store_unavailable"
        pooler.admin("SET query_wait_timeout = 0")
    assert add(board, 1).revision == 1


def test_a_pooler_that_is_down_is_an_outage(open_store, pgbouncer, connect_by):
    board = open_board(open_store(connect_by(pgbouncer.url), timeout=0.05))
    add(board, 1)
    pgbouncer.stop()
    assert add(board, 1).error.kind == "store_unavailable"
    pgbouncer.start()
    assert add(board, 1).revision == 2


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_server_lost_at_the_commit_is_looked_up(
    open_store, start_pgbouncer, postgres, postgres_url, connect_by, lost
):
    with open_relay(postgres, postgres_url) as relay:

        def cut_off(commit):
            relay.drop = cuts.pop() if cuts else None

        cuts = [lost]
        store = open_store(connect_by(start_pgbouncer(relay.url).url))
        result = add(open_board(store, guards=[cut_off]), 5)
        assert (cuts, relay.drop, result.revision) == ([], None, 1)
        assert open_board(store).read().scene.total == 5


def test_a_server_that_is_down_behind_it_is_an_outage(
    open_store, start_pgbouncer, postgres, postgres_url, connect_by
):
    with open_relay(postgres, postgres_url) as relay:
        pooler = start_pgbouncer(relay.url)
        board = open_board(open_store(connect_by(pooler.url), timeout=0.05))
        add(board, 1)
        relay.down = True
        pooler.admin("SET query_wait_timeout = '0.01'")
        pooler.admin("RECONNECT")
        assert add(board, 1).error.kind == "store_unavailable"


def test_options_in_the_url_are_refused_by_name(open_store, pooled_url):
    store = open_store(f"{pooled_url}?options=-csearch_path%3Dmine", timeout=1000)
    with pytest.raises(sg.Failure, match="unsupported startup parameter: options"):
        open_board(store).read()


@pytest.fixture(
    params=[
        "restart",
        "client_idle_timeout",
        "server_idle_timeout",
        "server_lifetime",
        "idle_session_timeout",
        "idle_session_timeout, direct",
    ]
)
def going_stale(request, start_pgbouncer, postgres_url, direct):
    """A URL, and what ends a Database's idle connections, or those behind its pooler."""
    way, _, is_direct = request.param.partition(", ")
    pooler = None if is_direct else start_pgbouncer(postgres_url)
    arm = sa.text("SELECT pg_backend_pid(), set_config('idle_session_timeout', '1', false)")

    def time_out_sessions(database):
        armed = [call(lambda each: each.scalar(arm)) for call in (database.write, database.read)]
        alive = "SELECT FROM pg_stat_activity WHERE pid = ANY(%s)"
        wait_until(lambda: not direct.execute(alive, [armed]).rowcount)

    def restart(_):
        pooler.stop()
        pooler.start()

    def time_out_in_pooler(_):
        pooler.admin(f"SET {way} = '0.01'")
        ended = "SHOW CLIENTS" if way == "client_idle_timeout" else "SHOW SERVERS"
        wait_until(lambda: all(each["database"] == "pgbouncer" for each in pooler.admin(ended)))
        pooler.admin(f"SET {way} = 3600")

    ways = {"idle_session_timeout": time_out_sessions, "restart": restart}
    return pooler.url if pooler else postgres_url, ways.get(way, time_out_in_pooler)


def test_a_connection_that_has_gone_stale_is_replaced_unnoticed(
    open_store, going_stale, direct, connect_by, caplog
):
    url, go_stale = going_stale
    direct.execute("CREATE TABLE tally (number int)")
    database = database_of(open_store(connect_by(url)))
    insert, count = sa.text("INSERT INTO tally VALUES (1)"), sa.text("SELECT count(*) FROM tally")
    database.read(lambda connection: connection.scalar(count))
    database.write(lambda connection: connection.execute(insert))
    go_stale(database)
    database.write(lambda connection: connection.execute(insert))  # which is not idempotent
    go_stale(database)
    assert database.read(lambda connection: connection.scalar(count)) == 2
    assert caplog.text == ""


@pytest.mark.parametrize("driver", ["psycopg", "psycopg2"])
def test_a_whole_borrowed_pool_that_is_stale_costs_none_of_the_timeout(
    open_store, pgbouncer, driver
):
    url = sa.make_url(pgbouncer.url).set(drivername=f"postgresql+{driver}")
    engine = sa.create_engine(url, pool_size=12)
    open_store(pgbouncer.url).create_tables()
    board = open_board(open_store(engine, timeout=0.05))
    board.read()
    with ExitStack() as connections:
        for _ in range(12):
            connections.enter_context(engine.connect())
    pgbouncer.stop()
    pgbouncer.start()
    assert retitle(board, "new") == 1
    engine.dispose()


def test_the_released_format_migrates_through_it(
    open_store, postgres_store, start_pgbouncer, postgres_url, connect_by
):
    database_of(postgres_store).write(load_released)
    url, start = start_pgbouncer(postgres_url, default_pool_size=2).url, threading.Barrier(4)

    def work(given):
        board = open_board(open_store(given))
        start.wait()
        return add(board, 1).revision

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(work, [connect_by(url) for _ in range(4)])) == [31, 32, 33, 34]
    board = open_board(open_store(connect_by(url)))
    assert board.read(revision=2).scene.cards["c0"].title == "Title 2"
    assert add(board, 5, run_id=sg.run_id_from("first")).revision == 1
