"""The backend of `SqlSessionStore`. It is a module of its own because it needs SQLAlchemy."""

import sqlalchemy as sa

from sergent.stores import SqlStore
from sergent.stores.schemas import SESSIONS, sessions
from sergent.stores.store import database_of


def _row(owner: str, session_id: str) -> sa.ColumnElement[bool]:
    return sa.and_(sessions.c.owner == owner, sessions.c.id == session_id)


class SqlBackend:
    def __init__(self, store: SqlStore) -> None:
        self._database = database_of(store)

    def load(self, owner: str, session_id: str) -> str | None:
        bodies = self._read(sa.select(sessions.c.body).where(_row(owner, session_id)))
        return bodies[0] if bodies else None

    def save(self, owner: str, session_id: str, text: str, expected: str | None) -> bool:
        if expected is None:
            insert = self._database.insert(sessions).values(owner=owner, id=session_id, body=text)
            return self._write(insert.on_conflict_do_nothing().returning(sessions.c.id))
        update = sessions.update().where(_row(owner, session_id), sessions.c.body == expected)
        return self._write(update.values(body=text).returning(sessions.c.id))

    def delete(self, owner: str, session_id: str) -> None:
        self._write(sessions.delete().where(_row(owner, session_id)).returning(sessions.c.id))

    def _read(self, query: sa.Executable) -> list[str]:
        self._database.ensure(SESSIONS)
        return self._database.read(lambda connection: [*connection.scalars(query)])

    def _write(self, statement: sa.Executable) -> bool:
        """Execute the statement, and tell whether it touched a row."""
        self._database.ensure(SESSIONS)
        return self._database.write(lambda connection: bool(connection.execute(statement).all()))

    def list(self, owner: str) -> list[str]:
        return self._read(sa.select(sessions.c.id).where(sessions.c.owner == owner))
