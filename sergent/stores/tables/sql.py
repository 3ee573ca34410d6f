"""Pieces of statements, and running them on one connection.

They are written here as text, and the driver runs them. SQLAlchemy's types would lose what SQLite
holds, such as the last digit of 1.999, and its statements cost several times as much.
"""

import time
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from sergent.stores.database.errors import gist, sqlstate
from sergent.stores.database.prepared import execute
from sergent.stores.tables.catalog import Column, ForeignKey

_SQLITE_ERROR = 1
_NO_WAIT = "SET LOCAL lock_timeout = 1"


class Sql(NamedTuple):
    text: str
    values: Sequence[Any] = ()


NOTHING, EVERYTHING = Sql("1 = 0"), Sql("1 = 1")


def all_of(conditions: Iterable[Sql]) -> Sql:
    listed = [each for each in conditions if each is not EVERYTHING]
    if len(listed) == 1:
        return listed[0]
    if NOTHING in listed:
        return NOTHING
    text = " AND ".join(each.text for each in listed)
    return Sql(text, [value for each in listed for value in each.values]) if text else EVERYTHING


def negated(condition: Sql) -> Sql:
    return EVERYTHING if condition is NOTHING else Sql(f"NOT ({condition.text})", condition.values)


class Dialect(NamedTuple):
    is_sqlite: bool

    @property
    def placeholder(self) -> str:
        """Where a value goes in a statement."""
        return "?" if self.is_sqlite else "%s"

    def typed_placeholder(self, column: Column) -> str:
        """As `placeholder`, where no column says what the value is. A UUID is sent as text."""
        return f"{self.placeholder}::uuid" if column.family == "uuid" else self.placeholder

    def quoted(self, name: str) -> str:
        text = name.replace('"', '""')
        return f'"{text}"' if self.is_sqlite else f'"{text}"'.replace("%", "%%")


def join_condition(foreign: ForeignKey, dialect: Dialect) -> str:
    """The condition that row `t` refers to row `p`. SQLite uses the left side's collation."""
    pairs = zip(foreign.referred, foreign.columns, strict=True)
    return " AND ".join(f"p.{dialect.quoted(a)} = t.{dialect.quoted(b)}" for a, b in pairs)


class TablesChanged(Exception):
    """A table, or a value in it, is not as the classes expect. A migration may be the cause."""

    def __init__(self, problem: str, *, is_transient: bool = False) -> None:
        super().__init__(problem)
        self.is_transient = is_transient
        """Whether the same statement may work on another connection."""


class Cursor:
    """Runs statements. With `wait_seconds`, in a PostgreSQL commit, it locks the rows it reads.

    In a deadlock with one of the application's transactions, this one must be the one to give way.
    The other checks for a deadlock once, `deadlock_timeout` after it starts to wait, and is aborted
    if this one is waiting just then. So after `wait_seconds`, which is well before that, this one
    waits for no lock at all.
    """

    def __init__(self, connection: sa.Connection, wait_seconds: float | None = None) -> None:
        self.connection = connection
        self.locks = wait_seconds is not None
        self._waits_until = None if wait_seconds is None else time.monotonic() + wait_seconds
        self._is_no_wait = False

    def rows(self, text: str, values: Sequence[Any] = ()) -> list[Any]:
        return self.run(text, values)[0]

    def locked_rows(self, text: str, values: Sequence[Any]) -> list[Any]:
        self._stop_waiting_if_late()
        return self.rows(f"{text} FOR UPDATE{' NOWAIT' * self._is_no_wait}", values)

    def run(self, text: str, values: Sequence[Any] = ()) -> tuple[list[Any], int]:
        self._stop_waiting_if_late()
        try:
            return execute(self.connection, text, values)
        except sa.exc.DBAPIError as error:
            state = sqlstate(error)
            if is_raised_by_trigger(error):
                raise
            if state == "0A000":  # a prepared statement's columns have changed their type
                self.connection.invalidate()
                raise TablesChanged(gist(error), is_transient=True) from None
            if isinstance(error, sa.exc.DataError) and text.startswith("SELECT") and not state:
                raise TablesChanged(f"A value has no form in Python ({gist(error)})") from None
            is_unknown = getattr(error.orig, "sqlite_errorcode", None) == _SQLITE_ERROR
            if is_unknown or (state.startswith("42") and state != "42501"):
                raise TablesChanged(gist(error)) from None
            raise

    def roll_back_to(self, savepoint: str) -> None:
        execute(self.connection, f"ROLLBACK TO {savepoint}")
        if self._is_no_wait:  # which may have been set since the savepoint
            execute(self.connection, _NO_WAIT)

    def _stop_waiting_if_late(self) -> None:
        if self._waits_until is not None and time.monotonic() > self._waits_until:
            self._waits_until, self._is_no_wait = None, True
            execute(self.connection, _NO_WAIT)


def is_raised_by_trigger(error: sa.exc.DBAPIError) -> bool:
    """Whether PL/pgSQL's RAISE made the error. Its code does not tell, as RAISE may give any."""
    diagnosis = getattr(error.orig, "diag", None)
    return getattr(diagnosis, "source_function", None) == "exec_stmt_raise"
