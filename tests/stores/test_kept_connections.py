"""A store keeps a connection between commits, and between reads from SQLite, and nothing else."""

import pytest
import sqlalchemy as sa

from sergent.stores.store import database_of
from tests.stores.stored_scene import open_board, retitle


def test_commits_after_the_first_check_nothing_out(store):
    database, checkouts = database_of(store), []
    pool = database.write(lambda connection: connection.engine.pool)
    sa.event.listen(pool, "checkout", lambda *_: checkouts.append(1))
    database.write(lambda connection: connection.exec_driver_sql("CREATE TABLE kept (a text)"))
    assert checkouts == []


def test_reads_from_sqlite_check_nothing_out_and_see_later_commits(sqlite_store):
    reader, writer, checkouts = open_board(sqlite_store), open_board(sqlite_store), []
    reader.read()
    pool = database_of(sqlite_store).read(lambda connection: connection.engine.pool)
    sa.event.listen(pool, "checkout", lambda *_: checkouts.append(1))
    assert reader.read().revision == 0
    assert checkouts == []
    retitle(writer, "a")
    assert reader.read().revision == 1


def test_a_guards_transaction_is_of_no_use_after_its_commit(store):
    kept = []
    retitle(open_board(store, guards=[lambda commit: kept.append(commit.transaction)]), "a")
    with pytest.raises(sa.exc.ResourceClosedError):
        kept[0].exec_driver_sql("DELETE FROM sergent_commits")


def test_closing_the_store_closes_it(sqlite_store, tmp_path):
    retitle(open_board(sqlite_store), "a")
    assert (tmp_path / "store.db-wal").exists()
    sqlite_store.close()
    assert not (tmp_path / "store.db-wal").exists()
