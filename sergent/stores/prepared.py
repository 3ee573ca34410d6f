"""Statements that every commit runs. SQLAlchemy writes them, and the driver runs them directly.

Its own way to run one costs a third as much as a whole durable commit on a fast disk.
"""

from collections.abc import Mapping
from typing import Any

import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite

_DIALECTS = (sqlite.dialect(paramstyle="named"), postgresql.psycopg.dialect())  # type: ignore[no-untyped-call]


class Prepared:
    """Its parameters and results are only numbers and text, which need no converting."""

    def __init__(self, statement: sa.ClauseElement) -> None:
        self._texts = {each.name: str(statement.compile(dialect=each)) for each in _DIALECTS}

    def run(self, connection: sa.Connection, values: Mapping[str, Any]) -> Any:
        """The first row, if there is one. It fails as `connection.execute` would."""
        dialect = connection.dialect
        text, driver = self._texts[dialect.name], connection.connection.driver_connection
        assert driver
        try:
            cursor = driver.execute(text, values)
            rows = cursor.fetchall() if cursor.description else ()
        except dialect.loaded_dbapi.Error as error:
            if lost := dialect.is_disconnect(error, driver, None):
                connection.invalidate()
                connection.engine.pool.dispose()  # the idle connections have most likely gone too
            raise sa.exc.DBAPIError.instance(
                text, None, error, dialect.loaded_dbapi.Error, connection_invalidated=lost
            ) from error
        return rows[0] if rows else None
