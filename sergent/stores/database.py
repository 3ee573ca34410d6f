"""Transactions that outlast a dropped connection, and tables that carry a format version."""

import os
import threading
import time
import weakref
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

from sergent.errors import Failure
from sergent.stores.engines import checked_url, create_engine, is_outage, when_free
from sergent.stores.prepared import Prepared

if TYPE_CHECKING:
    from sergent.stores.sql import SqlStore

T = TypeVar("T")

_FORMATS = sa.Table(
    "sergent_formats",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
)
_BEGIN = Prepared(sa.text("BEGIN IMMEDIATE"))
_SCHEMA_LOCK = int.from_bytes(b"sergent")


class Schema(NamedTuple):
    """A group of tables that are created together and share a format version."""

    name: str
    version: int
    tables: sa.MetaData


class _Transaction(sa.Connection):
    """What guards are given. If one ended it, half a commit would stand."""

    def commit(self) -> NoReturn:
        raise RuntimeError("The store ends this transaction itself. To undo it, refuse or raise.")

    rollback = close = commit


def check_still_open(transaction: sa.Connection) -> None:
    """An ORM Session can roll it back all the same, and SQLite would then commit each row alone."""
    driver = transaction.connection.driver_connection
    if not (transaction.in_transaction() and getattr(driver, "in_transaction", True)):
        raise RuntimeError(
            "A guard ended the commit's transaction, so nothing was committed. To recover from "
            "an error in a guard, use commit.transaction.begin_nested()."
        )


class _CommitFailed(Exception):
    """COMMIT was sent, and no acknowledgement came."""


class Database:
    """Every call blocks, and may run its function again on a new connection."""

    def __init__(self, url: str | sa.URL, timeout: float) -> None:
        self.url = checked_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._timeout = timeout
        self._readers = create_engine(self.url, timeout, writes=False)
        self._writers = create_engine(self.url, timeout, writes=True)
        self._ready: set[str] = set()
        self._reached = False
        # SQLite has one writer, and makes the others poll. Within a process they can queue.
        self._file_lock = threading.Lock()
        self._thread = threading.local()
        self._background: list[threading.Thread] = []
        self._starting = threading.Lock()
        _databases.add(self)

    def close(self) -> None:
        for thread in self._background:
            thread.join()
        self._readers.dispose()
        self._writers.dispose()

    def in_background(self, work: Callable[[], None]) -> None:
        """`close`, and the end of the process, wait for it."""
        thread = threading.Thread(target=work, name="sergent-store", daemon=False)
        try:
            thread.start()
        except RuntimeError:  # the interpreter is shutting down
            return work()
        with self._starting:
            self._background = [*filter(threading.Thread.is_alive, self._background), thread]
        return None

    def insert(self, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
        return sqlite.insert(table) if self.is_sqlite else postgresql.insert(table)

    def read(self, work: Callable[[sa.Connection], T]) -> T:
        """Each statement sees the latest commit. It never waits for a writer."""
        return self.persist(partial(self._read, work), idempotent=True)

    def write(self, work: Callable[[sa.Connection], T], *, idempotent: bool = False) -> T:
        """One durable transaction. If `work` raises, nothing is kept.

        After a COMMIT that went unanswered, `work` runs again only if it is `idempotent`.
        """
        if getattr(self._thread, "writing", False):
            raise RuntimeError("This thread is in a transaction. A guard uses commit.transaction.")
        self._thread.writing = True
        try:
            return self.persist(partial(self._write, work), idempotent=idempotent)
        finally:
            self._thread.writing = False

    def ensure(self, schema: Schema, transaction: sa.Connection | None = None) -> None:
        """Create the tables if they are new, in `transaction` if one is open."""
        if schema.name in self._ready:
            return None
        if not self.read(partial(self._exists, schema)):
            if transaction is not None:  # which may yet be rolled back, so nothing is remembered
                return self._create(schema, transaction)
            self.write(partial(self._create, schema), idempotent=True)
        self._ready.add(schema.name)
        return None

    def _exists(self, schema: Schema, connection: sa.Connection) -> bool:
        if not sa.inspect(connection).has_table(_FORMATS.name):
            return False
        found = connection.scalar(
            sa.select(_FORMATS.c.version).where(_FORMATS.c.name == schema.name)
        )
        if found is not None and found > schema.version:
            raise Failure(
                f"The {schema.name} tables in {self.where} have format {found}, and this version "
                f"of Sergent reads up to {schema.version}. Upgrade Sergent. Nothing was changed.",
                kind="store_format",
            )
        return found is not None

    def _create(self, schema: Schema, transaction: sa.Connection) -> None:
        if not self.is_sqlite:
            transaction.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
        _FORMATS.create(transaction, checkfirst=True)
        if not self._exists(schema, transaction):
            schema.tables.create_all(transaction)
            transaction.execute(_FORMATS.insert().values(name=schema.name, version=schema.version))

    def _read(self, work: Callable[[sa.Connection], T]) -> T:
        with self._readers.connect() as connection:
            self._reached = True
            return work(connection)

    def _write(self, work: Callable[[sa.Connection], T]) -> T:
        if not self.is_sqlite:
            return self._transact(work)
        if not self._file_lock.acquire(timeout=self._timeout):
            raise self._failure("another commit holds the file's lock", in_doubt=False)
        try:
            return self._transact(work)
        finally:
            self._file_lock.release()

    def _transact(self, work: Callable[[sa.Connection], T]) -> T:
        connection = _Transaction(self._writers)
        try:
            transaction = connection.begin()
            if self.is_sqlite:
                when_free(partial(_BEGIN.run, connection, {}), self._timeout)
            result = work(connection)
            try:
                transaction.commit()
            except sa.exc.DBAPIError as error:
                connection.invalidate()
                if is_outage(error):
                    raise _CommitFailed from error
                raise
            return result
        finally:
            sa.Connection.close(connection)

    def persist(self, attempt: Callable[[], T], *, idempotent: bool) -> T:
        """Call `attempt` until the server is back or time is up. An outage becomes a `Failure`."""
        deadline, pause, in_doubt = None, 0.0, False
        while True:
            cause: Any
            try:
                return attempt()
            except _CommitFailed as failed:
                cause, again, in_doubt = failed.__cause__, idempotent, True
            except sa.exc.DBAPIError as error:
                if not (in_doubt or is_outage(error)):
                    raise
                # A server that was never reached is more likely misnamed than restarting.
                refused = error.statement is None and self._reached and not self.is_sqlite
                cause, again = error, error.connection_invalidated or refused
            except sa.exc.TimeoutError as error:
                cause, again = error, False
            deadline = deadline or time.monotonic() + self._timeout
            if not again or time.monotonic() + pause > deadline:
                raise self._failure(getattr(cause, "orig", cause), in_doubt=in_doubt) from cause
            time.sleep(pause)
            pause = min(0.02 + pause * 2, 0.5)

    @property
    def where(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    def _failure(self, cause: object, *, in_doubt: bool) -> Failure:
        said = str(cause).strip().partition("\n")[0]
        if in_doubt:
            return Failure(
                f"{self.where} failed during a commit, and cannot say whether it stands ({said}). "
                "Retry with the same Run ID: it commits at most once.",
                kind="commit_unknown",
                metadata={"retryable": True},
            )
        return Failure(
            f"{self.where} is not available ({said}), and nothing was changed. "
            "Check the URL and the database, and try again.",
            kind="store_unavailable",
            metadata={"retryable": True},
        )


_databases: weakref.WeakSet[Database] = weakref.WeakSet()


def _before_fork() -> None:
    """A SQLite connection that crosses a fork confuses the file's locks, even if it is not used."""
    for database in list(_databases):
        if database.is_sqlite:
            database.close()


def _in_forked_child() -> None:
    """A forked web worker must not speak on its parent's connections."""
    for database in list(_databases):
        database._file_lock, database._starting = threading.Lock(), threading.Lock()
        database._readers.dispose(close=False)
        database._writers.dispose(close=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)


def database_of(store: "SqlStore") -> Database:
    return store._database
