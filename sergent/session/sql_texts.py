"""Sessions as a SQL table."""

import sqlalchemy as sa

from sergent.stores import SqlStore
from sergent.stores.database import Schema, database_of

_METADATA = sa.MetaData()
_SESSIONS = sa.Table(
    "sergent_sessions",
    _METADATA,
    sa.Column("owner", sa.Text, primary_key=True),
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("body", sa.Text, nullable=False),
)
_SCHEMA = Schema("sessions", 1, _METADATA)


def _row(owner: str, session_id: str) -> sa.ColumnElement[bool]:
    return sa.and_(_SESSIONS.c.owner == owner, _SESSIONS.c.id == session_id)


class SqlTexts:
    def __init__(self, store: SqlStore) -> None:
        self._database = database_of(store)

    def load(self, owner: str, session_id: str) -> str | None:
        bodies = self._read(sa.select(_SESSIONS.c.body).where(_row(owner, session_id)))
        return bodies[0] if bodies else None

    def save(self, owner: str, session_id: str, text: str, expected: str | None) -> bool:
        if expected is None:
            insert = self._database.insert(_SESSIONS).values(owner=owner, id=session_id, body=text)
            return self._write(insert.on_conflict_do_nothing().returning(_SESSIONS.c.id))
        update = _SESSIONS.update().where(_row(owner, session_id), _SESSIONS.c.body == expected)
        return self._write(update.values(body=text).returning(_SESSIONS.c.id))

    def delete(self, owner: str, session_id: str) -> None:
        self._write(_SESSIONS.delete().where(_row(owner, session_id)).returning(_SESSIONS.c.id))

    def _read(self, query: sa.Executable) -> list[str]:
        self._database.ensure(_SCHEMA)
        return self._database.read(lambda connection: [*connection.scalars(query)])

    def _write(self, statement: sa.Executable) -> bool:
        """Whether it touched a row."""
        self._database.ensure(_SCHEMA)
        return self._database.write(lambda connection: bool(connection.execute(statement).all()))

    def list(self, owner: str) -> list[str]:
        return self._read(sa.select(_SESSIONS.c.id).where(_SESSIONS.c.owner == owner))
