"""Runs the statements of every commit directly on the driver. SQLAlchemy only compiles them.

Running one through SQLAlchemy costs a third as much as a whole durable commit on a fast disk.
"""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

OWN_POOL = "sergent_own_pool"
"""An execution option of the engines that Sergent has made, and so may dispose of."""
_DIALECTS = (sqlite.dialect(paramstyle="named"), postgresql.psycopg.dialect())  # type: ignore[no-untyped-call]


class PreparedStatement:
    """A statement that is compiled once. It converts no value, so use only numbers and text."""

    def __init__(self, statement: sa.ClauseElement, *, has_rows: bool = True) -> None:
        self._texts = {each.name: str(statement.compile(dialect=each)) for each in _DIALECTS}
        self._has_rows = has_rows

    def run(self, connection: sa.Connection, values: Mapping[str, Any]) -> Any:
        """The first row, if there is one. It fails as `connection.execute` would."""
        text = self._texts[connection.dialect.name]
        try:
            cursor = self._cursor(connection)
            cursor.execute(text, values)
            rows = cursor.fetchall() if self._has_rows else None
        except connection.dialect.loaded_dbapi.Error as error:
            raise wrapped(connection, text, error) from error
        return rows[0] if rows else None

    def _cursor(self, connection: sa.Connection) -> Any:
        """On Sergent's own psycopg connections, each statement keeps one cursor.

        A cursor that is given the same statement again reuses its converters.
        """
        pooled = connection.connection
        driver: Any = pooled.driver_connection
        is_own = OWN_POOL in connection.get_execution_options()
        if connection.dialect.name == "sqlite" or not is_own:
            return driver.cursor()
        if self not in pooled.info:
            pooled.info[self] = driver.cursor()
        return pooled.info[self]


def execute(connection: sa.Connection, text: str, values: Any = ()) -> tuple[list[Any], int]:
    """Run SQL with the driver's own placeholders. Returns its rows, and how many it changed."""
    dialect, driver = connection.dialect, connection.connection.driver_connection
    assert driver
    try:
        cursor = driver.cursor()
        cursor.execute(text, values)
        # psycopg works `description` out column by column, which costs as much as the rows do.
        has_rows = dialect.name == "sqlite" or text.startswith("SELECT") or cursor.description
        return cursor.fetchall() if has_rows else [], cursor.rowcount
    except dialect.loaded_dbapi.Error as error:
        raise wrapped(connection, text, error) from error


def wrapped(connection: sa.Connection, text: str | None, error: Any) -> Exception:
    """The driver's error as SQLAlchemy's. A connection that is lost is not used again."""
    dialect, driver = connection.dialect, connection.connection.driver_connection
    if lost := dialect.is_disconnect(error, driver, None):
        connection.invalidate()
        if connection.get_execution_options().get(OWN_POOL):
            connection.engine.pool.dispose()  # the idle connections have most likely gone too
    failure: Exception = sa.exc.DBAPIError.instance(
        text, None, error, dialect.loaded_dbapi.Error, connection_invalidated=lost
    )
    return failure
