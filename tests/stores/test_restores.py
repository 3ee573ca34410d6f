"""Databases that are restored or replaced under a running process."""

import os
import shutil
import sqlite3
import uuid
from contextlib import closing, contextmanager
from dataclasses import field, make_dataclass
from pathlib import Path

import anyio
import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.authority.shared import revision_of
from sergent.stores import Dispatcher, SqlStore
from sergent.stores.codec.codec import Codec
from sergent.stores.log.schema import SCHEMA, commits, snapshots
from sergent.stores.log.statements import Log
from sergent.stores.store import database_of
from tests.stores.processes import spawn
from tests.stores.stored_scene import Board, add, open_board, retitle
from tests.stores.test_migration import load_released

pytestmark = pytest.mark.slow_on_postgres

FIRST, SECOND = sg.run_id_from("first"), sg.run_id_from("second")


def copy_sqlite(source, target):
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(target)) as new:
        old.backup(new)


class Backup:
    """By SQLite's backup API, or by `pg_dump` and `pg_restore`."""

    def __init__(self, url, path, postgres):
        self.url, self._path, self._postgres = url, path, postgres

    def take(self):
        if self._postgres:
            self._postgres.client("pg_dump", self.url, "--format=custom", "--file", self._path)
        else:
            copy_sqlite(sa.make_url(self.url).database, self._path)

    def restore(self):
        if self._postgres:
            self.run(lambda c: c.exec_driver_sql("DROP SCHEMA public CASCADE"))
            self.run(lambda c: c.exec_driver_sql("CREATE SCHEMA public"))
            self._postgres.client("pg_restore", self.url, self._path)
        else:
            copy_sqlite(self._path, sa.make_url(self.url).database)

    def run(self, work):
        with SqlStore(self.url) as store:
            return database_of(store).write(work)

    def rows(self):
        def every(connection):
            tables = sa.MetaData()
            tables.reflect(connection)
            return {name: {*connection.execute(t.select())} for name, t in tables.tables.items()}

        return self.run(every)


@pytest.fixture(params=["sqlite", "postgres"])
def backup(request, sqlite_url, tmp_path):
    postgres = request.getfixturevalue("postgres") if request.param == "postgres" else None
    return Backup(postgres.new_database() if postgres else sqlite_url, tmp_path / "copy", postgres)


@pytest.fixture
def process(open_store, backup):
    return lambda **options: open_store(backup.url, **options)


@contextmanager
def damaged():
    with pytest.raises(sg.Failure, match="restart this process") as raised:
        yield
    assert raised.value.kind == "store_damaged"


def assert_every_call_fails(authority, seen):
    for call in (
        authority.read,
        lambda: authority.read(revision=0),
        authority.history,
        lambda: anyio.run(anext, authority.watch(after=0)),
        lambda: anyio.run(revision_of, authority, SECOND),
        lambda: authority.undo(1),
        lambda: retitle(authority, "late", base=seen),
        lambda: retitle(authority, "late", base=seen, run_id=SECOND),
    ):
        with damaged():
            call()
    assert add(authority, 1, base=seen).error.kind == "store_damaged"


@pytest.mark.parametrize("since", [0, 1, 2, 100], ids=["behind", "level", "ahead", "far ahead"])
def test_a_lost_commit_is_noticed_whatever_others_commit(backup, process, since):
    running = open_board(process())
    retitle(running, "kept", run_id=FIRST)
    backup.take()
    retitle(running, "lost", run_id=SECOND)
    seen = running.read()
    backup.restore()
    restarted = open_board(process())
    for number in range(since):
        retitle(restarted, f"new {number}", run_id=None if number else SECOND)
    before = backup.rows()
    assert_every_call_fails(running, seen)
    assert backup.rows() == before
    assert retitle(restarted, "goes on") == since + 2


@pytest.mark.parametrize("successor", [None, "board", "another tenant"])
@pytest.mark.parametrize("revision", [0, 1])
def test_a_scene_that_the_backup_lacks(backup, process, successor, revision):
    open_board(process(), "older").read()
    backup.take()
    running = open_board(process())
    for _ in range(revision):
        retitle(running, "lost", run_id=SECOND)
    seen = running.read()
    backup.restore()
    if successor:  # which is given the same key
        restarted = open_board(process(), successor)
        restarted.read()
        for _ in range(revision):
            retitle(restarted, "theirs", run_id=SECOND)
    before = backup.rows()
    assert_every_call_fails(running, seen)
    assert backup.rows() == before


@pytest.mark.parametrize("holds", ["nothing", "the released format"])
def test_a_backup_without_todays_tables(backup, process, holds):
    if holds != "nothing":
        backup.run(load_released)
    backup.take()
    store = process(outbox=True)
    running = open_board(store)
    add(running, 1)
    seen = running.read()
    backup.restore()
    before = backup.rows()
    assert_every_call_fails(running, seen)
    with damaged():
        anyio.run(Dispatcher(store, print).drain)
    assert backup.rows() == before


def test_two_released_histories_are_told_apart_once_migrated(backup, process):
    backup.run(load_released)
    backup.take()
    running = open_board(process())
    seen = running.read()
    backup.restore()
    changed = sa.func.replace(commits.c.changes, '"after":"Title 28"', '"after":"Other"')
    backup.run(lambda c: c.execute(commits.update().values(changes=changed)))
    assert open_board(process()).read().scene.cards["c0"].title == "Other"
    assert_every_call_fails(running, seen)


@pytest.mark.parametrize("since", [0, 1, 100])
def test_a_restore_that_loses_nothing_it_knows_does_not_stop_a_process(backup, process, since):
    running, other = open_board(process()), open_board(process())
    retitle(running, "kept")
    backup.take()
    retitle(other, "lost, and never seen")
    backup.restore()
    restarted = open_board(process())
    for number in range(since):
        retitle(restarted, str(number), "c1")
    assert running.read().scene == restarted.read().scene
    assert (add(running, 3).revision, restarted.read().scene.total) == (since + 2, 3)


@pytest.mark.parametrize("since", [0, 1, 2])
def test_a_lost_snapshot_is_no_base_for_an_authority_opened_later(backup, process, since):
    running = open_board(process())
    kept = running.read()
    backup.take()
    retitle(running, "lost")
    lost = running.read()
    backup.restore()
    reopened = open_board(process())
    for number in range(since):
        retitle(reopened, str(number))
    with damaged():
        retitle(reopened, "late", "c1", base=lost)
    assert add(reopened, 1, base=lost).error.kind == "store_damaged"
    assert retitle(reopened, "fine", "c1", base=kept) == since + 1


def open_item(store, *new_fields):
    item = make_dataclass("Item", [("name", str), *new_fields])
    return sg.SharedSceneAuthority(item("a"), name="item", store=store)


def test_an_epoch_that_is_begun_again_is_another(backup, process):
    key = "key", uuid.UUID, field(default_factory=uuid.uuid4)
    open_item(process()).read()
    backup.take()
    running = open_item(process(), key)
    lost = running.read()
    backup.restore()
    again = open_item(process(), key).read()
    assert (again.revision, again.scene.key == lost.scene.key) == (lost.revision, False)
    with damaged():
        running.read()


def test_a_new_epoch_of_another_history_is_not_loaded(backup, process):
    running = open_board(process())
    running.read()
    backup.take()
    retitle(running, "lost")
    backup.restore()
    retitle(open_board(process(upgrades={Board: [lambda board: None]})), "new")
    with damaged():
        running.read()


def restore_after(monkeypatch, owner, method, restore):
    """Once, between that call and the next."""
    real = getattr(owner, method)

    def once(*arguments, **options):
        monkeypatch.setattr(owner, method, real)
        result = real(*arguments, **options)
        restore()
        return result

    monkeypatch.setattr(owner, method, once)


@pytest.mark.parametrize("behind", [1, 100])
def test_a_restore_in_the_middle_of_a_read(backup, process, monkeypatch, behind):
    open_board(process(), "older").read()
    backup.take()
    running, other = open_board(process()), open_board(process())
    running.read()
    for number in range(behind):
        retitle(other, str(number))

    def give_the_key_away():
        backup.restore()
        retitle(open_board(process(), "another tenant"), "secret")
        rows.append(backup.rows())

    rows = []
    restore_after(monkeypatch, Log, "position", give_the_key_away)
    with damaged():
        running.read()
    assert rows == [backup.rows()]


def test_a_slow_read_does_not_hide_what_another_thread_has_lost(backup, process, monkeypatch):
    running = open_board(process())
    running.read()
    backup.take()
    position = Log.position

    def overtaken(log):
        monkeypatch.setattr(Log, "position", position)
        retitle(running, "lost")
        backup.restore()
        for title in ("one", "two"):
            retitle(open_board(process()), title)
        return position(log)

    monkeypatch.setattr(Log, "position", overtaken)
    with damaged():
        running.read()


def test_a_snapshot_is_not_written_into_another_history(backup, process, monkeypatch, caplog):
    store, dumps = process(), Codec.dump_pieces
    running = open_board(store)
    running.read()
    backup.take()

    def restoring(codec, value):
        if isinstance(value, Board):
            backup.restore()
            retitle(open_board(process()), "new")
        return dumps(codec, value)

    monkeypatch.setattr(Codec, "dump_pieces", restoring)
    retitle(running, "x" * 300_000)
    store.close()  # which waits for it
    assert "No snapshot" in caplog.text
    assert backup.run(lambda c: c.scalars(sa.select(snapshots.c.revision)).all()) == [0]
    assert open_board(process()).read().scene.cards["c0"].title == "new"


@pytest.mark.parametrize("fails", [False, True])
def test_a_delivery_does_not_settle_the_effect_that_took_its_row(backup, process, fails):
    store = process(outbox=True)
    running = open_board(store)
    running.read()
    backup.take()
    add(running, 1, run_id=FIRST)
    elsewhere = Dispatcher(process(outbox=True), print)

    def deliver(effect):
        backup.restore()
        add(open_board(process()), 2, run_id=FIRST)
        assert elsewhere._outbox.claim(60).effect_id == effect.id
        rows.append(backup.rows())
        assert not fails

    rows = []
    anyio.run(Dispatcher(store, deliver, attempts=1).drain)
    assert rows == [backup.rows()]


def test_a_backup_from_before_the_outbox_costs_no_effect(backup, process):
    open_board(process()).read()
    backup.take()
    store, delivered = process(outbox=True), []
    running = open_board(store)
    running.read()
    backup.restore()
    add(running, 4)
    anyio.run(Dispatcher(store, delivered.append).drain)
    assert [each.data for each in delivered] == [{"added": 4}]


def test_who_is_up_to_date_needs_no_row_of_the_log(store):
    running = open_board(store)
    retitle(running, "one")
    for table in (commits, snapshots):
        database_of(store).write(lambda c, table=table: c.execute(table.delete()))
    assert (running.read().revision, retitle(running, "two")) == (1, 2)


def test_a_dropped_table_is_damage_and_a_guards_own_mistake_is_not(store):
    def misspelt(commit):
        commit.transaction.execute(sa.text("SELECT * FROM nothing"))

    assert add(open_board(store, guards=[misspelt]), 1).error.kind == "internal_error"
    running = open_board(store)
    seen = running.read()
    database_of(store).write(SCHEMA.tables.drop_all)
    assert_every_call_fails(running, seen)


# SQLite's file itself


def remove_log(path):
    for suffix in ("-wal", "-shm"):
        Path(f"{path}{suffix}").unlink()


def rename_over(copy, path):
    remove_log(path)
    os.replace(copy, path)


def delete_and_create(copy, path):
    path.unlink()
    remove_log(path)
    shutil.copy(copy, path)


def overwrite(copy, path):
    remove_log(path)
    shutil.copyfile(copy, path)


def title_in(path):
    with SqlStore(f"sqlite:///{path}") as store:
        return open_board(store).read().scene.cards["c0"].title


def run_through(replace, url, path, calls):
    store = SqlStore(url)
    running = open_board(store)
    retitle(running, "kept")
    copy_sqlite(path, path.with_name("copy"))
    retitle(running, "lost")
    seen = running.read()
    replace(path.with_name("copy"), path)
    if calls:
        assert_every_call_fails(running, seen)
    store.close()


@pytest.mark.parametrize("calls", [True, False], ids=["used", "only closed"])
@pytest.mark.parametrize("replace", [rename_over, delete_and_create, overwrite])
@pytest.mark.parametrize("form", ["sqlite:///{}", "sqlite:///file:{}?uri=true"])
def test_a_file_that_is_replaced(tmp_path, replace, calls, form):
    path = tmp_path / "app.db"
    running = spawn(run_through, replace, form.format(path), path, calls)
    running.join()
    assert (running.exitcode, title_in(path)) == (0, "kept")


def test_a_deleted_file_takes_no_commit_and_is_not_made_again(sqlite_store, tmp_path):
    def delete(commit):
        for path in tmp_path.iterdir():
            path.unlink()

    running = open_board(sqlite_store, guards=[delete])
    seen = running.read()
    with damaged():
        retitle(running, "lost")
    assert_every_call_fails(running, seen)
    assert list(tmp_path.iterdir()) == []


def test_a_link_that_is_pointed_at_another_file(open_store, tmp_path):
    link = tmp_path / "app.db"
    link.symlink_to(tmp_path / "one.db")
    running = open_board(open_store(f"sqlite:///{link}"))
    assert retitle(running, "lost") == 1
    link.unlink()
    link.symlink_to(tmp_path / "two.db")
    with damaged():
        running.read()


@pytest.mark.parametrize("content", ["a backup", "text"])
def test_a_file_that_is_overwritten_beneath_an_empty_log(sqlite_store, tmp_path, content):
    path, running = tmp_path / "store.db", open_board(sqlite_store)
    retitle(running, "kept")
    copy_sqlite(path, tmp_path / "copy")
    retitle(running, "lost")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
    os.utime(path, (0, 0))  # a file's clock is coarse
    seen = running.read()
    path.write_bytes((tmp_path / "copy").read_bytes() if content == "a backup" else b"text" * 9000)
    assert_every_call_fails(running, seen)


def test_a_closed_store_opens_the_file_that_took_its_place(sqlite_store, tmp_path):
    running = open_board(sqlite_store)
    retitle(running, "lost")
    sqlite_store.close()
    (tmp_path / "store.db").unlink()
    assert retitle(open_board(sqlite_store), "new") == 1
    with damaged():
        running.read()
