"""After `scrub`, a SQLite database's files hold nothing that was deleted."""

import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.stores.store import database_of
from tests.stores.stored_scene import add, open_board

SECRET = "a-secret-to-forget"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "store.db"


@pytest.fixture
def application(path):
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = OFF")
        yield connection


def leave_traces(application, journal_mode="wal"):
    application.executescript(f"""
        PRAGMA journal_mode = {journal_mode};
        CREATE TABLE note (id INTEGER PRIMARY KEY, text TEXT UNIQUE);
        INSERT INTO note VALUES (1, '{SECRET}'), (2, '{SECRET * 2000}'), (3, '{SECRET}!');
        PRAGMA wal_checkpoint;
        UPDATE note SET text = 'kept' WHERE id = 1;
        DELETE FROM note WHERE id > 1;
    """)


def files_with_traces(path):
    """Asked of another process: closing the file here would drop this one's locks on it."""
    found = subprocess.run(["grep", "-rlF", SECRET, path.parent], capture_output=True, text=True)
    assert not found.stderr
    return found.stdout.split()


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_no_byte_is_left(sqlite_store, application, path, journal_mode):
    leave_traces(application, journal_mode)
    assert files_with_traces(path)
    database_of(sqlite_store).scrub()
    assert files_with_traces(path) == []
    assert application.execute("SELECT * FROM note").fetchall() == [(1, "kept")]
    assert application.execute("PRAGMA journal_mode").fetchall() == [(journal_mode,)]


@pytest.mark.parametrize("journal_mode", ["wal", "delete", "persist"])
def test_a_borrowed_connection_goes_back_as_it_came(open_store, sqlite_url, path, journal_mode):
    engine = sa.create_engine(sqlite_url, pool_size=1, max_overflow=0)
    names = "journal_mode", "journal_size_limit", "secure_delete", "busy_timeout", "foreign_keys"

    def settings():
        with engine.connect() as connection:
            return [connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in names]

    with engine.connect() as connection:
        connection.exec_driver_sql("PRAGMA secure_delete = OFF")
        leave_traces(connection.connection.driver_connection, journal_mode)
    before = settings()
    assert files_with_traces(path)
    database_of(open_store(engine)).scrub()
    assert (files_with_traces(path), settings()) == ([], before)
    engine.dispose()


@pytest.mark.parametrize("journal_mode", ["wal", "delete"])
def test_a_reader_that_stays_is_a_failure(open_store, sqlite_url, application, path, journal_mode):
    leave_traces(application, journal_mode)
    database = database_of(open_store(sqlite_url, timeout=0.05))
    application.execute("BEGIN")
    application.execute("SELECT * FROM note").fetchall()
    with pytest.raises(sg.Failure) as raised:
        database.scrub()
    assert raised.value.kind == "store_unavailable"
    application.execute("COMMIT")
    database.scrub()
    assert files_with_traces(path) == []


def test_an_index_that_only_the_application_can_build_is_a_failure(sqlite_store, application):
    application.create_collation("theirs", lambda a, b: (a > b) - (a < b))
    application.execute("CREATE TABLE note (text TEXT COLLATE theirs UNIQUE)")
    with pytest.raises(sg.Failure, match="theirs") as raised:
        database_of(sqlite_store).scrub()
    assert raised.value.kind == "store_unavailable"


OTHER_PROCESS = """
import sys
from sergent.stores import SqlStore
from tests.stores.stored_scene import open_board, retitle
board = open_board(SqlStore(sys.argv[1]))
for line in sys.stdin:
    print(retitle(board, line), flush=True)
"""


def test_other_processes_and_threads_go_on(sqlite_store, sqlite_url, application, path):
    leave_traces(application)
    board, scrubbed = open_board(sqlite_store), threading.Event()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}

    def commit_there(title):
        print(title, file=other.stdin, flush=True)
        return int(other.stdout.readline())

    def commit_here():
        commits = 0
        while not (commits and scrubbed.is_set()):
            commits += add(board, 1).status == "success" or pytest.fail("A commit failed.")
        return commits

    with (
        subprocess.Popen([sys.executable, "-c", OTHER_PROCESS, sqlite_url], **pipes) as other,
        ThreadPoolExecutor(1) as pool,
    ):
        commit_there("before")
        committing = pool.submit(commit_here)
        try:
            database_of(sqlite_store).scrub()
        finally:
            scrubbed.set()
        commits = committing.result()
        assert commit_there("after") == commits + 2
    assert (files_with_traces(path), board.read().scene.total) == ([], commits)


def test_postgresql_is_not_even_connected_to(open_store, postgres):
    database_of(open_store(f"postgresql://sergent@/missing?host={postgres.folder}")).scrub()
