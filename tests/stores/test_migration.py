"""Tables in the released format, on SQLite and PostgreSQL."""

import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import anyio
import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.stores import Dispatcher
from sergent.stores.log.schema import SCHEMA
from sergent.stores.store import database_of
from tests.stores.stored_scene import add, open_board

RELEASED = Path(__file__).with_name("released") / "0.1.0.sqlite"


def load_released(transaction):
    """The released file's tables and rows, in either database."""
    engine = sa.create_engine(f"sqlite:///file:{RELEASED}?uri=true&immutable=1")
    tables = sa.MetaData()
    with engine.connect() as source:
        tables.reflect(source)
        for table in tables.tables.values():
            rows = source.execute(table.select()).mappings().all()
            for column in table.c:
                if column.name in ("id", "scene", "revision"):
                    column.type = sa.BigInteger().with_variant(sa.Integer, "sqlite")
                if column.name == "due":
                    column.type = sa.Double()
            table.create(transaction)
            numbered = [{name: row[name] for name in row if name != "id"} for row in rows]
            transaction.execute(table.insert(), numbered)  # so that PostgreSQL's sequences move
    engine.dispose()


@pytest.fixture
def released(store):
    database_of(store).write(load_released)
    return database_of(store)


def shape(connection):
    inspector = sa.inspect(connection)
    return {
        table: {(column["name"], column["nullable"]) for column in inspector.get_columns(table)}
        for table in SCHEMA.tables.tables
        if inspector.has_table(table)
    }


def version(connection):
    return connection.scalar(sa.text("SELECT version FROM sergent_formats WHERE name = 'scenes'"))


def test_processes_that_open_it_at_once_migrate_it_whole(released, open_store, database_url):
    start = threading.Barrier(4)

    def work(_):
        authority = open_board(open_store(database_url))
        start.wait()
        return add(authority, 1).revision

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(work, range(4))) == [31, 32, 33, 34]
    assert released.read(version) == 3
    assert released.read(shape) == {
        name: {(column.name, column.nullable) for column in table.c}
        for name, table in SCHEMA.tables.tables.items()
    }
    store, delivered = open_store(database_url, outbox=True), []
    board = open_board(store)
    assert (board.read().scene.total, len(board.history())) == (9, 34)
    assert board.read(revision=2).scene.cards["c0"].title == "Title 2"
    assert add(board, 5, run_id=sg.run_id_from("first")).revision == 1
    assert add(open_board(store, "new"), 7).revision == 1
    anyio.run(Dispatcher(store, delivered.append).drain)
    assert [each.data["added"] for each in delivered] == [5, 1, 1, 1, 1, 7]


def test_a_migration_that_is_cut_short_leaves_the_released_format(released, store):
    def cut_short(transaction):
        raise OSError("The disk is full.")

    before = released.read(shape)
    with pytest.raises(OSError, match="full"):
        released.ensure(SCHEMA._replace(migrations=[*SCHEMA.migrations, cut_short]))
    assert (released.read(version), released.read(shape)) == (1, before)
    assert open_board(store).read().revision == 30


def test_a_released_process_can_neither_open_it_nor_go_on(
    released, store, open_store, database_url
):
    open_board(store).read()
    with pytest.raises(sg.Failure, match="format 3") as raised:
        database_of(open_store(database_url)).ensure(SCHEMA._replace(version=1))
    assert raised.value.kind == "store_format"
    claim = sa.text("UPDATE sergent_scenes SET revision = revision + 1 RETURNING outbox")
    with pytest.raises(sg.Failure, match="outbox"):
        released.write(lambda connection: connection.execute(claim))
