"""A lock on a worker's ID, which is held for as long as its process lives.

DBOS gives a starting worker every unfinished Run of its ID, even if another worker with that ID is
still running them. The lock stops such a second worker from starting.

On PostgreSQL the lock belongs to a transaction that stays open. A pooler keeps one session for that
transaction and ends it when the worker dies, and `idle_session_timeout` does not apply.
"""

import hashlib
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import sqlalchemy as sa

from sergent.distributed.outages import LOG
from sergent.errors import Failure
from sergent.stores.database.database import Database
from sergent.stores.database.engines import create_engine
from sergent.stores.database.errors import gist, is_busy, sqlstate

_WAIT_SECONDS = 2
"""Seconds for the database to notice that the last holder was killed."""
_RENEW_SECONDS = 1
_RENEW = "SET LOCAL idle_in_transaction_session_timeout = '30s'"
"""Frees the ID of a machine that has vanished, which a pooler may not notice for hours."""
_LOCK_NOT_AVAILABLE = "55P03"


@contextmanager
def locked_worker_id(database: Database, worker_id: str, remedy: str) -> Iterator[None]:
    """Hold the lock for the block. If another process has it, raise with the advice `remedy`."""
    lock = _Lock(database, worker_id)
    with ExitStack() as ours:
        ours.callback(lock.close)
        if not database.with_retries(lock.take, idempotent=True):
            raise Failure(f"The worker {worker_id!r} is running. {remedy}", kind="worker_running")
        if database.is_sqlite:  # a file's lock cannot be lost
            yield
            return
        done = threading.Event()
        renewer = threading.Thread(target=lock.keep, args=[done], name="sergent-lock", daemon=True)
        renewer.start()
        ours.pop_all()  # the thread closes the lock, since a hung server could block that
        try:
            yield
        finally:
            done.set()
            renewer.join(_WAIT_SECONDS)


class _Lock:
    def __init__(self, database: Database, worker_id: str) -> None:
        digest = hashlib.sha256(worker_id.encode()).digest()[:7]
        if database.is_sqlite:
            url = database.url.set(database=f"{database.url.database}-worker-{digest.hex()}")
            self._engine = create_engine(url, _WAIT_SECONDS, writes=False)
            self._statements = ["BEGIN EXCLUSIVE"]
        else:
            self._engine = create_engine(database.url, database.timeout, writes=False)
            # None has parameters, or its snapshot would stay open and hold back VACUUM.
            self._statements = [
                "BEGIN ISOLATION LEVEL READ COMMITTED",
                _RENEW,
                f"SET LOCAL lock_timeout = '{_WAIT_SECONDS}s'",
                "SELECT set_config(name, '0', true) FROM pg_settings"  # not in every version
                " WHERE name IN ('statement_timeout', 'transaction_timeout')",
                f"SELECT pg_advisory_xact_lock({int.from_bytes(digest)})",
            ]
        self._worker_id = worker_id
        self._connection: sa.Connection | None = None

    def take(self) -> bool:
        """Take the lock, or return False if another process has it."""
        self._connection = self._engine.connect()
        try:
            for statement in self._statements:
                self._connection.exec_driver_sql(statement).close()
        except sa.exc.DBAPIError as error:
            self.close()
            if is_busy(error) or sqlstate(error) == _LOCK_NOT_AVAILABLE:
                return False
            raise
        return True

    def keep(self, done: threading.Event) -> None:
        """Renew it until `done`, and take it again whenever its connection is lost."""
        while not done.wait(_RENEW_SECONDS):
            try:
                if self._connection:
                    self._connection.exec_driver_sql(_RENEW)
                elif not self.take():
                    LOG.error("Another process has taken the worker ID %r.", self._worker_id)
            except sa.exc.DBAPIError as error:
                if self._connection:
                    LOG.warning("The worker %r lost its lock (%s).", self._worker_id, gist(error))
                self.close()
        self.close()

    def close(self) -> None:
        if self._connection:
            self._connection.invalidate()  # closing it is what frees the lock
        self._connection = None
