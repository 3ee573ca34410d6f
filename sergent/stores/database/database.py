"""`Database`: reads and transactions that outlast a dropped connection, and versioned tables.

- The caller passes a function of a connection, which may be called again after an outage.
- A write is one transaction, and is on the disk when it returns.
- If a COMMIT goes unanswered, the function runs again only if it is idempotent. Otherwise, or if
  the server stays away, the failure is `commit_unknown`.
- A borrowed Engine gets each connection back with the settings that it had.
"""

import os
import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn, TypeVar

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

import sergent.stores.database.postgres as postgres
import sergent.stores.fork_safety as fork_safety
from sergent.errors import Failure
from sergent.stores.database.engines import (
    borrowed_engine,
    checked_url,
    create_engine,
    prepare_to_write,
    retry_while_busy,
)
from sergent.stores.database.errors import damaged, gist, is_busy, is_damage, is_denial, is_outage
from sergent.stores.database.prepared import PreparedStatement, wrapped
from sergent.stores.database.scrubbing import empty_log, vacuum
from sergent.stores.database.sqlite_file import BorrowedFile, SqliteFile, refresh

T = TypeVar("T")

_FORMATS = sa.Table(
    "sergent_formats",
    sa.MetaData(),
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("version", sa.Integer, nullable=False),
)
_BEGIN = PreparedStatement(sa.text("BEGIN IMMEDIATE"))
_COMMIT = PreparedStatement(sa.text("COMMIT"))
_SCHEMA_LOCK = int.from_bytes(b"sergent")


class Schema(NamedTuple):
    """A group of tables that are created together and share a format version."""

    name: str
    version: int
    tables: sa.MetaData
    migrations: Sequence[Callable[[sa.Connection], None]] = ()
    """The first takes the tables from version 1 to 2, and so on."""


def check_format(what: str, found: int, latest: int) -> None:
    """Refuse what a later release has stored. `what` is plural."""
    if found > latest:
        raise Failure(
            f"{what} have format {found}, and this version of Sergent reads up to {latest}. "
            "Upgrade Sergent. Nothing was changed.",
            kind="store_format",
        )


class _Connection(sa.Connection):
    """A Connection that wraps a driver's error during its own set-up, as SQLAlchemy does not."""

    def __init__(self, engine: sa.Engine) -> None:
        try:
            super().__init__(engine)
        except engine.dialect.loaded_dbapi.Error as error:  # psycopg2 sends a change of isolation
            failure = wrapped(self, None, error)
            sa.Connection.close(self)
            raise failure from error


class _Transaction(_Connection):
    """A write's connection. Guards are given it, and must not end it halfway through a commit."""

    def commit(self) -> NoReturn:
        raise RuntimeError("The store ends this transaction itself. To undo it, refuse or raise.")

    rollback = close = commit

    def __init__(self, engine: sa.Engine) -> None:
        super().__init__(engine)
        self.process = os.getpid()
        self.restore: Callable[[], None] | None = None
        """Puts back the settings that were changed on a borrowed connection."""

    def release(self) -> None:
        """Give the connection back, which rolls back anything that was not committed."""
        if self.process != os.getpid():  # a forked child must leave the parent's commit alone
            fork_safety.keep_forever(self)
            return
        if self.restore and not self.invalidated:
            self.restore()
        sa.Connection.close(self)


def _check_not_forked(transaction: sa.Connection) -> None:
    if isinstance(transaction, _Transaction) and transaction.process != os.getpid():
        raise RuntimeError(
            "This process was forked in a commit, which only its parent can finish. "
            "End the child with os._exit(), or use multiprocessing."
        )


def check_still_open(transaction: sa.Connection) -> None:
    """Raise if a guard has ended the transaction, as an ORM Session's rollback can.

    SQLite would otherwise commit each of the later statements on its own.
    """
    _check_not_forked(transaction)
    driver = transaction.connection.driver_connection
    if not (transaction.in_transaction() and getattr(driver, "in_transaction", True)):
        raise RuntimeError(
            "A guard ended the commit's transaction, so nothing was committed. To recover from "
            "an error in a guard, use commit.transaction.begin_nested()."
        )


class _CommitFailed(Exception):
    """COMMIT was sent, and no acknowledgement came."""


class Database:
    """The connections to one database. Every call blocks, and may run its function again."""

    def __init__(self, given: str | sa.URL | sa.Engine, timeout: float) -> None:
        self._borrowed = given if isinstance(given, sa.Engine) else None
        self.is_borrowed = self._borrowed is not None
        """Whether the connections are the application's, whose settings must stay as they are."""
        self.url = checked_url(given)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.timeout = timeout
        self._file: SqliteFile | BorrowedFile | None = None
        if self.is_sqlite:
            self._file = BorrowedFile(self.url) if self.is_borrowed else SqliteFile(self.url)
        self.must_exist = False
        """Whether a missing SQLite file is an error.

        It is set if the application's tables are in it.
        """
        self.may_be_absent = False
        """Whether a missing SQLite file counts as empty.

        It is set for a folder's own store, which a read must not create.
        """
        self._ready: set[str] = set()
        self._reached = False
        self._start_afresh()
        fork_safety.in_child(self, Database._start_afresh)

    def _start_afresh(self) -> None:
        """Make the Engines and locks, which a forked child must not share with its parent."""
        self._readers = self._engine(writes=False)
        self._writers = self._engine(writes=True)
        # SQLite has one writer, and makes the others poll. Within a process they can queue.
        self._file_lock = threading.Lock()
        self._thread = threading.local()
        self._background: list[threading.Thread] = []
        self._starting = threading.Lock()

    def _engine(self, *, writes: bool) -> sa.Engine:
        if self._borrowed:
            return borrowed_engine(self._borrowed, writes=writes)
        engine = create_engine(self.url, self.timeout, writes=writes, factory=SqliteFile.factory)
        if isinstance(self._file, SqliteFile):
            self._file.watch(engine, self, self.timeout)
        return engine

    def close(self) -> None:
        for thread in self._background:
            thread.join()
        for engine in () if self.is_borrowed else (self._readers, self._writers):
            fork_safety.without_forking(engine.pool.dispose)
        self._ready.clear()

    def in_background(self, work: Callable[[], None]) -> None:
        """Run `work` on a thread. `close`, and the end of the process, wait for it."""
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

    def read(self, work: Callable[[sa.Connection], T], *, in_transaction: bool = False) -> T:
        """Call `work` with a connection on which each statement sees the latest commit.

        It never waits for a writer. With `in_transaction`, PostgreSQL keeps a SET LOCAL for as long
        as `work` lasts.
        """
        if self.is_sqlite:
            attempt = partial(fork_safety.without_forking, partial(self._read_sqlite, work))
        else:
            attempt = partial(self._read_postgres, work, in_transaction)
        return self.with_retries(attempt, idempotent=True)

    def read_consistently(self, work: Callable[[sa.Connection], T]) -> T:
        """As `read`, but all the statements see the database as it was at one instant.

        `work` should only fetch, because without WAL, SQLite's writers wait until it is done.
        """
        begin, end = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY", "ROLLBACK"
        if self.is_sqlite:  # a borrowed connection may be in a transaction already
            begin, end = "SAVEPOINT looking", "RELEASE looking"

        def in_transaction(connection: sa.Connection) -> T:
            connection.exec_driver_sql(begin)
            try:
                return work(connection)
            finally:
                if not connection.invalidated:
                    connection.exec_driver_sql(end)

        return self.read(in_transaction)

    def write(
        self,
        work: Callable[[sa.Connection], T],
        *,
        idempotent: bool = False,
        foreign_keys: bool = False,
    ) -> T:
        """One durable transaction. If `work` raises, nothing is kept.

        After a COMMIT that went unanswered, `work` runs again only if it is `idempotent`. With
        `foreign_keys`, SQLite enforces them.
        """
        if getattr(self._thread, "writing", False):
            raise RuntimeError("This thread is in a transaction. A guard uses commit.transaction.")
        self._thread.writing = True
        try:
            return self.with_retries(
                partial(self._write, work, foreign_keys), idempotent=idempotent
            )
        finally:
            self._thread.writing = False

    def scrub(self) -> None:
        """Leave no byte of deleted data in a SQLite file or its log. Call it between commits."""
        if not self.is_sqlite:
            return
        self._maintain(partial(vacuum, self.timeout))
        deadline = time.monotonic() + self.timeout
        while not self._maintain(empty_log):  # commits go on between the tries
            if time.monotonic() > deadline:
                raise self.unavailable("another connection is still using its -wal file")
            time.sleep(0.002)

    def _maintain(self, work: Callable[[sa.Connection], T]) -> T:
        """Do `work` as SQLite's writer, but in no transaction."""

        def connected() -> T:
            modified = self._check_file()
            with self._writers.connect() as connection:
                refresh(connection, modified)
                restore = prepare_to_write(connection, False, borrowed=self.is_borrowed)
                try:
                    return work(connection)
                finally:
                    if restore and not connection.invalidated:
                        restore()

        try:
            return self.with_retries(partial(self._with_file_lock, connected), idempotent=True)
        except sa.exc.OperationalError as error:  # an index may need the application's collation
            raise self.unavailable(error) from error

    def ensure(self, schema: Schema, transaction: sa.Connection | None = None) -> None:
        """Create the tables if they are new, or migrate them, in `transaction` if one is open."""
        if schema.name in self._ready:
            return
        if transaction is None:
            if self.version_of(schema) != schema.version:
                self.write(partial(self._create, schema), idempotent=True)
        elif self._version(schema, transaction) != schema.version:
            self._thread.created_in = transaction
            self._create(schema, transaction)
        # A transaction that made tables may yet be rolled back, so what it sees is not remembered.
        if transaction is None or getattr(self._thread, "created_in", None) is not transaction:
            self._ready.add(schema.name)

    def version_of(self, schema: Schema) -> int | None:
        """The format that the tables have, if they are there. It writes nothing."""
        if self.may_be_absent and not self._check_file():
            return None
        return self.read(partial(self._version, schema))

    def has(self, schema: Schema) -> bool:
        """Whether the tables are there. It creates none, though it migrates old ones."""
        if schema.name not in self._ready and self.version_of(schema) is None:
            return False
        self.ensure(schema)
        return True

    def _version(self, schema: Schema, connection: sa.Connection) -> int | None:
        if not sa.inspect(connection).has_table(_FORMATS.name):
            return None
        found: int | None = connection.scalar(
            sa.select(_FORMATS.c.version).where(_FORMATS.c.name == schema.name)
        )
        if found is not None:
            check_format(f"The {schema.name} tables in {self.where}", found, schema.version)
        return found

    def _create(self, schema: Schema, transaction: sa.Connection) -> None:
        if not self.is_sqlite:
            transaction.execute(sa.select(sa.func.pg_advisory_xact_lock(_SCHEMA_LOCK)))
        _FORMATS.create(transaction, checkfirst=True)
        found = self._version(schema, transaction)
        if found is None:
            schema.tables.create_all(transaction)
            transaction.execute(_FORMATS.insert().values(name=schema.name, version=schema.version))
        elif found < schema.version:
            for migrate in schema.migrations[found - 1 :]:
                migrate(transaction)
            ours = _FORMATS.c.name == schema.name
            transaction.execute(_FORMATS.update().where(ours).values(version=schema.version))

    def _read_sqlite(self, work: Callable[[sa.Connection], T]) -> T:
        modified = self._check_file()
        with self._readers.connect() as connection:
            self._reached = True
            refresh(connection, modified)
            return work(connection)

    def _read_postgres(self, work: Callable[[sa.Connection], T], in_transaction: bool) -> T:
        with _Connection(self._readers) as connection:
            self._reached = True
            is_pooled = postgres.is_pooled(connection, self.timeout)
            if not (is_pooled or in_transaction):
                return work(connection)
            postgres.begin(connection, self.timeout)
            restore = postgres.stop_preparing(connection) if is_pooled else None
            try:
                return work(connection)
            finally:
                postgres.end_read(connection)
                if restore:
                    restore()

    def _write(self, work: Callable[[sa.Connection], T], foreign_keys: bool) -> T:
        transact = partial(self._transact, work, foreign_keys)
        return self._with_file_lock(transact) if self.is_sqlite else transact()

    def _with_file_lock(self, write: Callable[[], T]) -> T:
        """Call `write` as this process's only writer of the SQLite file."""
        lock = self._file_lock
        if not lock.acquire(timeout=self.timeout):
            raise self.unavailable("another commit holds the file's lock")
        try:
            return fork_safety.without_forking(write, writes=True)
        finally:
            lock.release()

    def _transact(self, work: Callable[[sa.Connection], T], foreign_keys: bool) -> T:
        modified = self._check_file()
        connection = _Transaction(self._writers)
        try:
            if self.is_sqlite:
                transaction = self._begin_sqlite(connection, modified, foreign_keys)
            else:
                transaction = self._begin_postgres(connection)
            result = work(connection)
            _check_not_forked(connection)
            self._check_file()
            self._commit(connection, transaction)
            return result
        finally:
            connection.release()

    def _begin_sqlite(
        self, connection: _Transaction, modified: int | None, foreign_keys: bool
    ) -> sa.RootTransaction:
        transaction = connection.begin()
        refresh(connection, modified)
        connection.restore = prepare_to_write(connection, foreign_keys, borrowed=self.is_borrowed)
        retry_while_busy(partial(_BEGIN.run, connection, {}), self.timeout)
        return transaction

    def _begin_postgres(self, connection: _Transaction) -> sa.RootTransaction:
        if is_pooled := postgres.is_pooled(connection, self.timeout):
            connection.restore = postgres.stop_preparing(connection)
        transaction = connection.begin()
        if is_pooled or self.is_borrowed:
            postgres.begin(connection, self.timeout, durable=not self.is_borrowed)
        return transaction

    def _commit(self, connection: _Transaction, transaction: sa.RootTransaction) -> None:
        try:
            if self.is_sqlite:  # without WAL, COMMIT has to wait until no program is reading
                retry_while_busy(partial(_COMMIT.run, connection, {}), self.timeout)
            # SQLAlchemy must be told too, or it would not hand the connection to the KeepOnePool.
            if not (self.is_sqlite and self.is_borrowed):
                transaction.commit()
        except sa.exc.DBAPIError as error:
            if is_outage(error) and not is_busy(error):
                connection.invalidate()
                raise _CommitFailed from error
            raise

    def call_library(self, work: Callable[[], T]) -> T:
        """Call a library that has its own connections here, with a read's checks and retries."""

        def checked() -> T:
            self._check_file()
            return work()

        attempt = partial(fork_safety.without_forking, checked) if self.is_sqlite else work
        return self.with_retries(attempt, idempotent=True)

    def _check_file(self) -> int | None:
        """Raise if the SQLite file was replaced.

        Returns when it was modified, or 0 if it is missing.
        """
        if self._file is None:
            return None
        modified = self._file.check()
        if self.must_exist and not modified:
            raise self.unavailable("there is no such file")
        return modified

    def with_retries(self, attempt: Callable[[], T], *, idempotent: bool) -> T:
        """Call `attempt` until the server is back or time is up. An outage becomes a `Failure`."""
        deadline, pause, in_doubt, losses = None, 0.0, False, 0
        while True:
            cause: Any
            try:
                return attempt()
            except _CommitFailed as failed:
                cause, again, in_doubt = failed.__cause__, idempotent, True
            except sa.exc.DBAPIError as error:
                if is_damage(error, was_whole=self._reached):
                    raise damaged(f"{self.where} is not as it was ({gist(error)})") from error
                if is_denial(error) and not in_doubt:
                    raise self._denied(error) from None
                if not (in_doubt or is_outage(error)):
                    raise
                # A server that was never reached is more likely misnamed than restarting.
                refused = error.statement is None and self._reached and not self.is_sqlite
                cause, again = error, error.connection_invalidated or refused
                if postgres.went_unanswered(error):
                    again = False
                elif error.connection_invalidated and (losses := losses + 1) <= self._pool_size():
                    continue  # each idle connection may be stale, though the server is well
            except sa.exc.TimeoutError as error:
                cause, again = error, False
            deadline = deadline or time.monotonic() + self.timeout
            if not again or time.monotonic() + pause > deadline:
                raise (self._unknown if in_doubt else self.unavailable)(cause) from cause
            time.sleep(pause)
            pause = min(0.02 + pause * 2, 0.5)

    def _pool_size(self) -> int:
        pool = self._writers.pool
        return pool.size() if self.is_borrowed and isinstance(pool, sa.QueuePool) else 1

    @property
    def where(self) -> str:
        """The URL for messages, without its password or options."""
        return self.url.set(query={}).render_as_string(hide_password=True)

    def unavailable(self, cause: object) -> Failure:
        return Failure(
            f"{self.where} is not available ({gist(cause)}), and nothing was changed. "
            "Check the URL and the database, and try again.",
            kind="store_unavailable",
            metadata={"retryable": True},
        )

    def _unknown(self, cause: object) -> Failure:
        return Failure(
            f"{self.where} failed during a commit, and cannot say whether it stands "
            f"({gist(cause)}). Retry with the same Run ID: it commits at most once.",
            kind="commit_unknown",
            metadata={"retryable": True},
        )

    def _denied(self, error: sa.exc.DBAPIError) -> Failure:
        remedy = "Grant this role the privilege, or connect as another."
        if "CREATE " in (error.statement or ""):
            remedy = "Have a role that may create tables call store.create_tables() once."
        message = f"{self.where} refused ({gist(error)}), and nothing was changed. {remedy}"
        return Failure(message, kind="store_denied")
