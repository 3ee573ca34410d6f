"""DBOS on PostgreSQL, where a pooler may give each transaction another session.

Left to itself, DBOS keeps prepared statements, a setting and its migrations' lock in the session.
"""

import time
from typing import Any

import sqlalchemy as sa
from dbos._migration import ensure_dbos_schema, run_dbos_migrations, should_migrate
from dbos._sys_db_postgres import MIGRATION_LOCK_ID

from sergent.stores.database.database import Database

DBOS_SCHEMA = "sergent_dbos"

_MIGRATION_SECONDS = 30


def engine_for_dbos(url: sa.URL, size: int) -> sa.Engine:
    defaults = {"application_name": "dbos_transact", "connect_timeout": 10}
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    engine = sa.create_engine(
        url,
        connect_args={**arguments, "prepare_threshold": None},
        pool_size=size,
        max_overflow=0,
        pool_pre_ping=True,  # the server may have ended an idle session
        hide_parameters=True,
        use_native_hstore=False,
    )
    sa.event.listen(engine, "connect", _limit_idle_transactions)
    return engine


def _limit_idle_transactions(connection: Any, _: object) -> None:
    """Stop a frozen worker from keeping rows locked. A pooler's shared sessions are left alone."""
    connection.execute(
        "SELECT set_config('idle_in_transaction_session_timeout', '60s', false)"
        " WHERE current_setting('idle_in_transaction_session_timeout') = '0'"
        " AND pg_backend_pid() = %s",  # a pooler tells its clients an ID that it has made up
        [connection.info.backend_pid],
    )
    connection.commit()


def migrate(database: Database) -> None:
    """Do what `DBOS.migrate` does, under the same lock, but with a transaction holding the lock."""
    engine = engine_for_dbos(database.url, 2)
    deadline = time.monotonic() + _MIGRATION_SECONDS
    try:
        # It polls, since CREATE INDEX CONCURRENTLY would wait for a statement that waits for it.
        while should_migrate(engine, DBOS_SCHEMA, use_listen_notify=True):
            if _migrate_unless_locked(engine):
                return
            if time.monotonic() > deadline:
                raise database.unavailable("another process is still migrating DBOS's tables")
            time.sleep(0.1)
    finally:
        engine.dispose()


def _migrate_unless_locked(engine: sa.Engine) -> bool:
    with engine.connect().execution_options(isolation_level="READ COMMITTED") as lock:
        lock.exec_driver_sql("SET LOCAL idle_in_transaction_session_timeout = 0")
        if not lock.scalar(sa.text(f"SELECT pg_try_advisory_xact_lock({MIGRATION_LOCK_ID})")):
            return False
        ensure_dbos_schema(engine, DBOS_SCHEMA)
        run_dbos_migrations(engine, DBOS_SCHEMA, use_listen_notify=True)  # as `dbos migrate` does
        return True
