"""How SQLite and PostgreSQL are connected to, so that commits are durable and waits end."""

import os
import sqlite3
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy as sa

import sergent.stores.fork_safety as fork_safety
from sergent.stores.database.errors import is_busy
from sergent.stores.database.pool import KeepOnePool
from sergent.stores.database.postgres import set_up
from sergent.stores.database.prepared import OWN_POOL, execute

_EXAMPLES = '"sqlite:///app.db" or "postgresql://user@host/database"'
_DRIVERS = ("pysqlite", "psycopg", "psycopg2")
_OTHER_TABLES = (
    "SELECT 1 FROM sqlite_master WHERE type = 'table'"
    " AND name NOT GLOB 'sergent_*' AND name NOT GLOB 'sqlite_*' LIMIT 1"
)


def checked_url(given: str | sa.URL | sa.Engine) -> sa.URL:
    if hasattr(given, "sync_engine") or isinstance(given, sa.Connection):
        raise TypeError(
            f"A store takes a URL or an Engine, not {type(given).__name__}. "
            "It works on threads, so in an async application give it the URL."
        )
    if isinstance(given, sa.Engine):
        if given.driver not in _DRIVERS or given.dialect.is_async:
            raise ValueError(
                f"A store can borrow an Engine that uses {', '.join(_DRIVERS)}, and is not async. "
                f"This one uses {given.driver}, so give its URL, as in {_EXAMPLES}."
            )
        given = given.url.set(drivername=given.name)
    try:
        url = sa.make_url(given)
    except (sa.exc.ArgumentError, ValueError):
        raise ValueError(f"A store's URL looks like {_EXAMPLES}.") from None
    if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
        return url.set(drivername="postgresql+psycopg")
    if url.drivername not in ("sqlite", "sqlite+pysqlite"):
        raise ValueError(f"A store's URL looks like {_EXAMPLES}, and names no {url.drivername}.")
    if url.database in (None, "", ":memory:") or url.query.get("mode") == "memory":
        raise ValueError(
            'A store needs a file, as in "sqlite:///app.db". For memory, use no store.'
        )
    if "uri" in url.query:
        return url
    return url.set(database=str(Path(str(url.database)).absolute()))  # the process may chdir


def create_engine(
    url: sa.URL, timeout: float, *, writes: bool, factory: type = sqlite3.Connection
) -> sa.Engine:
    """An Engine for readers or for writers.

    They have separate pools, so writers that are waiting for a lock never hold a reader up.
    """
    is_sqlite = url.get_backend_name() == "sqlite"
    options: dict[str, Any] = {"pool_timeout": timeout, "hide_parameters": True}
    options["execution_options"] = {OWN_POOL: True}
    options["poolclass"] = KeepOnePool if writes or is_sqlite else sa.QueuePool
    if is_sqlite:
        arguments = {"timeout": 0.01 if writes else timeout, "isolation_level": None}
        engine = sa.create_engine(url, connect_args={**arguments, "factory": factory}, **options)
        sa.event.listen(engine, "connect", partial(_prepare_sqlite, timeout))
        return engine
    # Without these, a server that vanishes is noticed only after a quarter of an hour or more.
    seconds = max(2, round(timeout))
    limits = {"connect_timeout": seconds, "keepalives_idle": seconds, "keepalives_interval": 2}
    limits["tcp_user_timeout"] = seconds * 1000
    try:
        engine = sa.create_engine(
            url,
            connect_args={name: value for name, value in limits.items() if name not in url.query},
            isolation_level="READ COMMITTED" if writes else "AUTOCOMMIT",
            use_native_hstore=False,
            **options,
        )
    except ImportError as error:
        raise ImportError("PostgreSQL needs psycopg: pip install 'sergent[postgres]'") from error
    sa.event.listen(engine, "do_connect", partial(_connect_postgres, timeout))
    return engine


def borrowed_engine(engine: sa.Engine, *, writes: bool) -> sa.Engine:
    """The application's Engine at the isolation level that Sergent needs.

    It shares the pool, and SQLAlchemy restores each connection's level when it is given back.
    """
    if engine.name == "sqlite":
        return engine
    # psycopg2 leaves autocommit by changing the session, and behind a pooler another client has
    # that session by then. So it reads in a transaction too.
    begins = writes or engine.driver == "psycopg2"
    return engine.execution_options(isolation_level="READ COMMITTED" if begins else "AUTOCOMMIT")


def prepare_to_write(
    connection: sa.Connection, foreign_keys: bool, *, borrowed: bool
) -> Callable[[], None] | None:
    """Ready a SQLite connection for BEGIN. For a borrowed one, return what undoes this."""
    driver: Any = connection.connection.driver_connection
    was_open = driver.in_transaction  # an application may have its connections begin at once
    if was_open:
        execute(connection, "ROLLBACK")
    if borrowed:
        [(enforced,)] = execute(connection, "PRAGMA foreign_keys")[0]
        wanted = int(foreign_keys or enforced)
    else:  # nobody else changes it
        enforced, wanted = connection.info.get("foreign_keys"), int(foreign_keys)
        connection.info["foreign_keys"] = wanted
    if wanted != enforced:
        execute(connection, f"PRAGMA foreign_keys = {wanted}")

    def restore() -> None:
        if driver.in_transaction:
            execute(connection, "ROLLBACK")
        if wanted != enforced:
            execute(connection, f"PRAGMA foreign_keys = {enforced}")
        if was_open:
            execute(connection, "BEGIN")

    return restore if borrowed else None


def retry_while_busy(attempt: Callable[[], object], timeout: float) -> None:
    """Repeat `attempt` every 2 ms while another connection holds SQLite's write lock.

    SQLite's own waiting slows to ten tries a second, at which busy processes starve the one that
    has waited longest. And it does not wait at all when two processes create the file at once.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            attempt()
            return
        except (sqlite3.OperationalError, sa.exc.OperationalError) as error:
            if not is_busy(error) or time.monotonic() > deadline:
                raise
        time.sleep(0.002)


def _prepare_sqlite(timeout: float, connection: sqlite3.Connection, _: object) -> None:
    def prepare() -> None:
        # The journal mode is kept in the file, so it is not changed in an application's own.
        if not connection.execute(_OTHER_TABLES).fetchall():
            connection.execute("PRAGMA journal_mode = WAL")
        connection.execute("PRAGMA synchronous = FULL")
        connection.execute("PRAGMA fullfsync = ON")

    retry_while_busy(prepare, timeout)


def _connect_postgres(
    timeout: float, dialect: sa.Dialect, record: Any, arguments: Any, options: Any
) -> Any:
    def connect() -> Any:
        connection = dialect.connect(*arguments, **options)
        fork_safety.in_child(connection, _drop_socket)
        return connection

    connection = fork_safety.without_forking(connect)
    set_up(connection, record.info, timeout)
    return connection


def _drop_socket(connection: Any) -> None:
    """In a forked child, let go of the parent's socket without a word to the server.

    Closing the connection would end the parent's session. Keeping the socket open would keep the
    parent's locks held if it died.
    """
    # `fileno` raises if the connection is closed already.
    with suppress(connection.OperationalError), open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), connection.fileno(), inheritable=False)
