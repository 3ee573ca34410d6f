"""PostgreSQL's advisory locks, which admit one commit at a time to the same tables and scope."""

import hashlib
import math
from collections.abc import Iterator

import sqlalchemy as sa

from sergent.stores.database.errors import sqlstate
from sergent.stores.database.prepared import execute
from sergent.stores.tables.access import Tables

_LOCK_NOT_AVAILABLE, _DEADLOCK = "55P03", "40P01"


def table_lock_statement(tables: Tables, timeout: float) -> str:
    """The statement that waits up to `timeout` for the advisory locks, in a fixed order.

    It then limits each later wait for a row to a tenth of `deadlock_timeout`.
    """
    locks = ", ".join(f"({number}, {is_shared})" for number, is_shared in sorted(_locks(tables)))
    return f"""SELECT set_config('lock_timeout', '{math.ceil(timeout * 1000)}', true),
        (SELECT count(CASE WHEN is_shared THEN pg_advisory_xact_lock_shared(number)
            ELSE pg_advisory_xact_lock(number) END) FROM (VALUES {locks}) l(number, is_shared)),
        set_config('lock_timeout', ceil(seconds * 100)::text, true), seconds::float8
        FROM extract(epoch FROM current_setting('deadlock_timeout')::interval) seconds"""


def acquire_table_locks(transaction: sa.Connection, statement: str) -> float:
    """Run that statement. Returns the `wait_seconds` for the commit's `Cursor`."""
    [(*_, deadlock_timeout)], _ = execute(transaction, statement)
    return float(deadlock_timeout) / 2


def _locks(tables: Tables) -> Iterator[tuple[int, bool]]:
    """The number of each lock, and whether it is shared.

    A writer with a scope shares the table's lock and holds its scope's alone. A writer with no
    scope holds the table's alone.
    """
    for table in tables.values():
        yield _number(table.info.sql), table.is_read_only or bool(table.scope)
        if table.scope:
            scope = sorted((name, str(raw)) for name, raw in table.scope.items())
            yield _number(f"{table.info.sql} {scope}"), table.is_read_only


def _number(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"sergent {name}".encode()).digest()[:8]) >> 1


def is_lock_failure(error: BaseException | None) -> bool:
    """Whether an error, or its cause, is that another transaction holds a lock."""
    return error is not None and (
        sqlstate(error) in (_LOCK_NOT_AVAILABLE, _DEADLOCK) or is_lock_failure(error.__cause__)
    )
