"""Rewriting a SQLite file, since it keeps deleted data in free space and in its log."""

from functools import partial

import sqlalchemy as sa

from sergent.stores.database.engines import retry_while_busy
from sergent.stores.database.prepared import execute


def vacuum(timeout: float, connection: sa.Connection) -> None:
    """Copy what is live over the file. With WAL, that takes effect at the next checkpoint."""
    # An application's connection may keep its rollback journal, with the old pages in it.
    [(limit,)], _ = execute(connection, "PRAGMA journal_size_limit")
    execute(connection, "PRAGMA journal_size_limit = 0")
    try:
        retry_while_busy(partial(execute, connection, "VACUUM"), timeout)
    finally:
        if not connection.invalidated:
            execute(connection, f"PRAGMA journal_size_limit = {limit}")


def empty_log(connection: sa.Connection) -> bool:
    """Empty the -wal file in place. Returns false if a reader or a writer was in the way."""
    [(is_blocked, _, _)], _ = execute(connection, "PRAGMA wal_checkpoint(TRUNCATE)")
    return not is_blocked
