"""Notices when this process's SQLite connections can no longer be trusted with their file.

That happens if the file is replaced or deleted, since a connection keeps the file that it opened.
It also happens in a child that inherits an open connection through `os.fork()`.

Such a connection is *abandoned*: it is never used or closed again. SQLite counts its locks once for
each file and process, so one abandoned connection makes that file unusable in this process.
"""

import os
import sqlite3
import threading
import weakref
from collections.abc import Callable
from functools import partial
from urllib.parse import unquote, urlsplit

import sqlalchemy as sa

import sergent.stores.fork_safety as fork_safety
from sergent.errors import Failure
from sergent.stores.database.engines import retry_while_busy
from sergent.stores.database.errors import damaged

_Inode = tuple[int, int] | str
"""What identifies a file: its device and inode, or its path if it is missing."""
_unusable: dict[_Inode, Callable[[], Failure]] = {}
"""The files that have an abandoned connection, each with the failure to raise."""


class _SqliteConnection(sqlite3.Connection):
    file: "SqliteFile | None" = None
    abandoned = False
    modified: int | None = None
    """The file's time, as of the pages that this connection has cached."""

    def close(self) -> None:
        if self.file:
            self.file.forget(self)
        if not self.abandoned:
            super().close()


class SqliteFile:
    """Watches the file, and its -wal file, under the connections that Sergent opens itself."""

    factory = _SqliteConnection

    def __init__(self, url: sa.URL) -> None:
        self._path = _path_of(url)
        self._log = f"{self._path}-wal"
        self._open: weakref.WeakSet[_SqliteConnection] = weakref.WeakSet()
        self._inodes: tuple[_Inode, _Inode] = self._path, self._log
        """The file's and its -wal file's, which must not change while a connection is open."""
        self._lock = threading.RLock()
        fork_safety.in_child(self, SqliteFile._after_fork)

    def watch(self, engine: sa.Engine, owner: object, timeout: float) -> None:
        """Track the Engine's connections.

        Idle ones are closed before a fork, and when `owner` goes.
        """
        sa.event.listen(engine, "connect", partial(self._opened, timeout))
        fork_safety.before_fork(engine.pool, lambda pool: pool.dispose())
        weakref.finalize(owner, fork_safety.without_forking, engine.pool.dispose)

    def _opened(self, timeout: float, connection: _SqliteConnection, _: object) -> None:
        # Any read makes SQLite open the -wal file, whose inode is noted below.
        retry_while_busy(lambda: connection.execute("PRAGMA schema_version").fetchall(), timeout)
        with self._lock:
            if not self._open:
                self._log = f"{os.path.realpath(self._path)}-wal"
                self._inodes = _stat(self._path)[0], _stat(self._log)[0]
            connection.file = self
            self._open.add(connection)

    def forget(self, connection: _SqliteConnection) -> None:
        with self._lock:
            self._compare()  # closing may write
            self._open.discard(connection)

    def check(self) -> int:
        """Raise unless the file is the one that was opened. Returns when it was modified."""
        inode, modified = self._compare()
        if _unusable and (failure := _unusable.get(self._inodes[0] if self._open else inode)):
            raise failure()
        return modified

    def _compare(self) -> tuple[_Inode, int]:
        with self._lock:
            inode, modified = _stat(self._path)
            log = _stat(self._log)[0]
            if self._inodes[1] == self._log:  # it had none, and the application may turn WAL on
                self._inodes = self._inodes[0], log
            if (inode, log) != self._inodes:
                self._abandon(self._replaced)
        return inode, modified

    def _abandon(self, failure: Callable[[], Failure]) -> None:
        """Leak the open connections, and mark the file as unusable.

        Closing one would roll the parent's commit back, or copy a stale -wal file over a restored
        database.
        """
        for connection in self._open:
            _unusable.setdefault(self._inodes[0], failure)
            if not connection.abandoned:
                connection.abandoned = True
                fork_safety.keep_forever(connection)

    def _after_fork(self) -> None:
        self._lock = threading.RLock()
        self._abandon(self._inherited)

    def _replaced(self) -> Failure:
        return damaged(f"{self._path} or its -wal file was replaced or deleted while it was open")

    def _inherited(self) -> Failure:
        return Failure(
            f"This process was forked in a transaction on {self._path}, so SQLite cannot lock "
            "that file here, and nothing was changed. Do not fork in a guard or while one waits "
            'for the fork, or start the process with multiprocessing\'s "spawn".',
            kind="store_unavailable",
        )


class BorrowedFile:
    """The file of an application's Engine, whose connections Sergent does not see come and go."""

    def __init__(self, url: sa.URL) -> None:
        self._path = _path_of(url)
        self._inode: _Inode | None = None

    def check(self) -> int:
        inode, modified = _stat(self._path)
        if self._inode not in (None, inode):
            raise damaged(f"{self._path} was replaced or deleted while it was open")
        self._inode = inode if modified else None
        return modified


def _path_of(url: sa.URL) -> str:
    path = str(url.database)
    return os.path.abspath(unquote(urlsplit(path).path)) if "uri" in url.query else path


def refresh(connection: sa.Connection, modified: int | None) -> None:
    """Drop the connection's page cache if the file's time has changed.

    SQLite looks only at the -wal file, so it would keep its cache of a file that was overwritten.
    """
    driver = connection.connection.driver_connection
    if isinstance(driver, _SqliteConnection) and driver.modified != modified:
        driver.execute("PRAGMA shrink_memory")
        driver.modified = modified


def _stat(path: str) -> tuple[_Inode, int]:
    try:
        found = os.stat(path)
    except OSError:
        return path, 0
    return (found.st_dev, found.st_ino), found.st_mtime_ns
