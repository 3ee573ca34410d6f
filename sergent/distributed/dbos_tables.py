"""Where DBOS keeps its tables, and making them."""

import shutil
from contextlib import suppress
from functools import partial
from pathlib import Path

import sqlalchemy as sa
from dbos import DBOS

from sergent.distributed.postgres import DBOS_SCHEMA, migrate
from sergent.errors import Failure
from sergent.stores.database.database import Database
from sergent.stores.database.engines import create_engine
from sergent.stores.database.errors import gist, is_denial


def prepared_url(database: Database) -> sa.URL:
    """Create DBOS's tables if they are missing, and return the URL of their database."""
    if database.is_sqlite:
        url = _sqlite_file(database)
        DBOS.migrate(url.render_as_string())
        return url
    database.call_library(partial(_migrate_postgres, database))
    return database.url


def _migrate_postgres(database: Database) -> None:
    try:
        migrate(database)
    except sa.exc.DBAPIError as error:
        if not is_denial(error):
            raise
        raise Failure(
            f"{database.where} refused ({gist(error)}). Have a role that may create a schema run "
            f"`dbos migrate -s URL --schema {DBOS_SCHEMA} -r ROLE` once.",
            kind="store_denied",
        ) from None


def _sqlite_file(database: Database) -> sa.URL:
    """Choose the SQLite file for DBOS's tables.

    SQLite has no schemas, and those tables have names such as `notifications`. So they get a file
    of their own if the store's file has an application's tables. An existing queue never moves.
    """
    path, tables = database.read(_path_and_tables)
    own = Path(f"{path}-sergent-queue")
    is_guest = any(not name.startswith("sergent_") for name in tables)
    if not own.exists() and ("dbos_migrations" in tables or not is_guest):
        return database.url
    url = sa.URL.create("sqlite", database=str(own))
    if not own.exists():
        engine = create_engine(url, database.timeout, writes=False)
        engine.connect().close()  # which makes the file, with WAL
        engine.dispose()
        with suppress(PermissionError):  # another user's process made it first
            shutil.copymode(path, own)  # it will hold the application's rows
    return url


def _path_and_tables(connection: sa.Connection) -> tuple[str, list[str]]:
    files = connection.exec_driver_sql("PRAGMA database_list").all()
    return files[0].file, sa.inspect(connection).get_table_names()
