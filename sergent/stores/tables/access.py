"""How one authority reaches its tables: a connection for each read, or else its open commit's."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, TypeVar

import sqlalchemy as sa

from sergent.stores.database.database import Database
from sergent.stores.tables.binding import bind, mismatch, tables_now
from sergent.stores.tables.bound_table import BoundTable, RowImage
from sergent.stores.tables.declaration import Declaration
from sergent.stores.tables.fields.sqlite_functions import add_functions
from sergent.stores.tables.sql import Cursor, TablesChanged
from sergent.waiting import on_event_loop

T = TypeVar("T")
Tables = Mapping[str, BoundTable]
"""The bound tables, by the name of the Scene's field."""
OnBegin = Callable[[sa.Connection], object] | None

_MOST_REOPENINGS = 50
"""After a migration, each pooled connection may have to be tried once."""


class OpenCommit:
    """The state of a commit that is under way. A row is known by its table's field and its key."""

    def __init__(self, cursor: Cursor, tables: Tables) -> None:
        self.cursor, self.tables = cursor, tables
        self.images: dict[tuple[str, Any], RowImage] = {}
        self.locked: set[tuple[str, Any]] = set()
        self.restored: dict[tuple[str, Any], RowImage] | None = None
        """In an undo: each row as it was before the commit that is undone."""
        self.logged = "[]"


class TableAccess:
    def __init__(self, database: Database, declaration: Declaration) -> None:
        self.database, self.declaration = database, declaration
        self._tables: Tables | None = None
        self._thread = threading.local()

    @property
    def commit(self) -> OpenCommit | None:
        """The commit that this thread is making, if any."""
        return getattr(self._thread, "commit", None)

    @contextmanager
    def committing(self, commit: OpenCommit) -> Iterator[None]:
        self._thread.commit = commit
        try:
            yield
        finally:
            self._thread.commit = None

    def tables(self) -> Tables:
        """The bound tables. The first call reads the database's catalog."""
        if commit := self.commit:
            return commit.tables
        return self._tables or self.reopen()

    def reopen(self, *, afresh: bool = False) -> Tables:
        """Read the catalog again.

        If nothing has changed, the result is the same object, unless `afresh`.
        """

        def look(cursor: Cursor) -> Tables:
            infos, known = tables_now(cursor, self.declaration), self._tables
            if (
                known
                and not afresh
                and infos == {field: table.info for field, table in known.items()}
            ):
                return known
            return bind(infos, self.declaration, cursor)

        self._tables = read(self.database, self.declaration.on_begin, look)
        return self._tables

    def read(self, work: Callable[[Cursor, Tables], T]) -> T:
        if commit := self.commit:
            return work(commit.cursor, commit.tables)
        if on_event_loop():
            raise RuntimeError(
                "Fetching a row from the database would block the event loop. "
                "Use `await authority.aquery(function)`, or a lookup in a Transaction."
            )
        on_begin = self.declaration.on_begin
        return self.across_migrations(
            lambda tables: read(self.database, on_begin, lambda cursor: work(cursor, tables))
        )

    def across_migrations(self, attempt: Callable[[Tables], T]) -> T:
        """If the tables have changed, and the classes still fit them, `attempt` is made again."""
        tables, failures = self.tables(), 0
        while True:
            try:
                return attempt(tables)
            except TablesChanged as changed:
                tables, failures = self.reopen(afresh=True), failures + 1
                if failures > (_MOST_REOPENINGS if changed.is_transient else 1):
                    raise mismatch(f"The classes do not fit the database. {changed}") from None


def read(database: Database, on_begin: OnBegin, work: Callable[[Cursor], T]) -> T:
    """Do `work` on a connection that is given back at once."""

    def connected(connection: sa.Connection) -> T:
        if database.is_sqlite:
            add_functions(connection)
        if on_begin:
            on_begin(connection)
        return work(Cursor(connection))

    # What is set in a transaction ends with it, so nothing reaches the connection's next user.
    return database.read(connected, in_transaction=bool(on_begin) or database.is_borrowed)
