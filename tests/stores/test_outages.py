"""Databases that drop connections, stall, are misnamed or hold something else."""

import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.stores import SqlStore
from sergent.stores.database.database import Database
from sergent.stores.store import database_of
from tests.stores.relay import Relay
from tests.stores.stored_scene import add, adding, open_board, retitle


@pytest.fixture
def relay(postgres, postgres_url):
    with Relay(postgres, postgres_url) as running:
        yield running


def execute(store, statement):
    database_of(store).write(lambda connection: connection.execute(sa.text(statement)))


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_a_commit_cut_off_is_looked_up_and_stands_once(open_store, relay, lost):
    authority = open_board(open_store(relay.url))
    add(authority, 1)
    relay.drop = lost
    result = add(authority, 5)
    assert relay.drop is None
    assert (result.revision, result.scene.total, dict(result.terminal_metadata)) == (2, 6, {})
    assert open_board(open_store(relay.url)).read().scene.total == 6


@pytest.mark.parametrize("lost", ["request", "reply"])
def test_when_the_lookup_fails_too_a_retry_is_safe(open_store, relay, lost):
    authority = open_board(open_store(relay.url, timeout=0.2))
    add(authority, 1)
    relay.drop, relay.stay_down = lost, True
    unknown = add(authority, 5)
    assert (unknown.status, unknown.error.kind) == ("failure", "commit_unknown")
    assert unknown.error.metadata == {"retryable": True, "run_id": unknown.run_id}
    assert add(authority, 7).error.kind == "store_unavailable"
    relay.down = False
    retried = add(authority, 5, run_id=unknown.run_id)
    assert retried.terminal_metadata.get("repeated", False) == (lost == "reply")
    assert (retried.revision, authority.read().scene.total) == (2, 6)


def test_a_commit_that_was_found_is_not_denied_by_a_second_outage(open_store, relay, monkeypatch):
    store = open_store(relay.url, timeout=0.2)
    authority, write = open_board(store), Database.write
    add(authority, 1)

    def then_go_down(*arguments, **options):
        try:
            return write(*arguments, **options)
        finally:
            relay.down = True
            store.close()

    monkeypatch.setattr(Database, "write", then_go_down)
    relay.drop = "reply"
    result = add(authority, 5)
    assert (relay.drop, result.error, result.revision) == (None, None, 2)


def test_a_lock_that_is_never_freed_ends_in_a_clear_failure(open_store, database_url):
    entered, release = threading.Event(), threading.Event()

    def hold(commit):
        entered.set()
        release.wait(20)

    impatient = open_board(open_store(database_url, timeout=0.05))
    with ThreadPoolExecutor(1) as pool:
        pool.submit(retitle, open_board(open_store(database_url), guards=[hold]), "held")
        assert entered.wait(20)
        refused = add(impatient, 1)
        release.set()
    assert (refused.error.kind, "lock" in refused.error.message) == ("store_unavailable", True)
    assert add(impatient, 1).revision == 2


def test_commits_are_durable_whatever_the_default(open_store, sqlite_store, postgres_url):
    lax = open_store(f"{postgres_url}%20-csynchronous_commit%3Doff")
    assert setting(lax, "SHOW synchronous_commit") == "on"
    assert setting(sqlite_store, "PRAGMA synchronous") == 2


def setting(store, query):
    return database_of(store).write(lambda connection: connection.scalar(sa.text(query)))


@pytest.mark.anyio
async def test_no_database_call_is_made_on_the_event_loop(store, monkeypatch):
    threads, with_retries = set(), Database.with_retries

    def noting(*arguments, **options):
        threads.add(threading.get_ident())
        return with_retries(*arguments, **options)

    monkeypatch.setattr(Database, "with_retries", noting)
    authority, run_id = open_board(store), sg.run_id_from("twice")
    for _ in range(2):
        async with anyio.create_task_group() as tasks:
            result = await sg.invoke_run(adding(1), authority, "", run_id=run_id, task_group=tasks)
        assert result.changes.json_patch() and result.run_record
    async with authority.aedit(base=0):
        pass
    await authority.aundo(1)
    assert all(commit.changes.json_patch() for commit in await authority.ahistory(limit=1))
    assert threads and threading.get_ident() not in threads


def test_a_newer_format_is_refused(store, database_url, open_store):
    add(open_board(store), 1)
    execute(store, "UPDATE sergent_formats SET version = 4")
    error = add(open_board(open_store(database_url)), 1).error
    assert (error.kind, "format 4" in error.message) == ("store_format", True)


def test_a_gap_in_the_log_is_never_read_over(sqlite_store):
    for amount in (1, 2, 3):
        add(open_board(sqlite_store), amount)
    execute(sqlite_store, "DELETE FROM sergent_commits WHERE revision = 2")
    assert add(open_board(sqlite_store), 4).error.kind == "store_damaged"


def test_a_database_restored_under_a_running_process_is_noticed(sqlite_store):
    authority = open_board(sqlite_store)
    base = add(authority, 1).base
    execute(sqlite_store, "DELETE FROM sergent_commits")
    execute(sqlite_store, "UPDATE sergent_scenes SET revision = 0")
    assert add(authority, 1, base=base).error.kind == "store_damaged"


def test_a_snapshot_that_fails_costs_no_commit(sqlite_store, caplog):
    authority = open_board(sqlite_store)
    authority.read()
    refuse = "BEFORE INSERT ON sergent_snapshots BEGIN SELECT RAISE(FAIL, 'full'); END"
    execute(sqlite_store, f"CREATE TRIGGER full_disk {refuse}")
    assert retitle(authority, "x" * 20_000) == open_board(sqlite_store).read().revision == 1
    assert "No snapshot" in caplog.text


def test_a_file_that_is_something_else_is_left_alone(open_store, tmp_path):
    (tmp_path / "notes.txt").write_text("Not a database.\n" * 100)
    for name, cause in [("notes.txt", "not a database"), ("no/folder.db", "unable to open")]:
        with pytest.raises(sg.Failure, match=f"{name}.*{cause}"):
            open_board(open_store(f"sqlite:///{tmp_path}/{name}")).read()
    assert (tmp_path / "notes.txt").read_text() == "Not a database.\n" * 100


def test_a_misnamed_database_fails_at_once_and_keeps_its_password(open_store, postgres):
    url = f"postgres://sergent:hunter2@/missing?host={postgres.folder}&port=5432"
    store = open_store(url, timeout=1000)
    with pytest.raises(sg.Failure, match='"missing" does not exist') as raised:
        open_board(store).read()
    assert "hunter2" not in f"{raised.value} {store!r}"


@pytest.mark.parametrize(
    ("url", "options", "message"),
    [
        ("app.db", {}, "looks like"),
        ("mysql:///app", {}, "names no mysql"),
        ("sqlite://", {}, "needs a file"),
        ("sqlite:///:memory:", {}, "needs a file"),
        ("sqlite:///app.db", {"types": dict}, "list of classes"),
        ("sqlite:///app.db", {"upgrades": [print]}, "maps a Scene type"),
        ("sqlite:///app.db", {"upgrades": {dict: print}}, "maps a Scene type"),
        ("sqlite:///app.db", {"timeout": 0}, "timeout= is a number"),
    ],
)
def test_wiring_mistakes_raise_at_once(url, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        SqlStore(url, **options)


def test_constructors_touch_nothing(sqlite_url, tmp_path):
    with SqlStore(sqlite_url) as store:
        open_board(store)
    assert list(tmp_path.iterdir()) == []
