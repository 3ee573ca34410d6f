"""The queue of effects. A row is added with its commit, and removed once it is delivered."""

import json
import time
from typing import Any

import attrs
import sqlalchemy as sa

from sergent.authority.ledger import Entry
from sergent.stores.codec.codec import Codec
from sergent.stores.database.database import Database
from sergent.stores.log.schema import SCHEMA, outbox, scenes
from sergent.stores.log.statements import Mark, Row

_ENQUEUE = outbox.insert().values(attempts=0, due=0.0).inline()
_SCENE_NAME = sa.select(scenes.c.name).where(scenes.c.id == outbox.c.scene).scalar_subquery()
_DUE = (
    sa.select(outbox.c.id)
    .where(outbox.c.due <= sa.bindparam("now"))
    .order_by(outbox.c.due, outbox.c.id)
    .limit(1)
)


@attrs.frozen(kw_only=True)
class Delivery:
    """One effect of a commit, as a `Dispatcher` passes it to your `deliver` function.

    Attributes:
        id: The effect's ID. It is the same at every attempt, so a receiver can use it to drop
            repeats.
        data: The value that the Operation gave to `context.emit`.
        scene: The name of the Scene.
        revision: The revision that the effect's commit made.
        attempt: The number of this attempt, counted from 1.
        error: Why the last attempt failed, or `None` if no attempt has reported a failure.
    """

    id: str
    data: Any
    scene: str
    revision: int
    attempt: int
    error: str | None


def enqueue(transaction: sa.Connection, commit: Mark, codec: Codec, entry: Entry) -> None:
    shared = {"scene": commit.key, "revision": entry.revision, "stamp": commit.known_stamp}
    rows = [
        {**shared, "effect_id": effect.id, "data": codec.dumps(effect.data)}
        for effect in entry.effects
    ]
    transaction.execute(_ENQUEUE, rows)


def delivery_of(row: Row, data: object) -> Delivery:
    return Delivery(
        id=row.effect_id,
        data=data,
        scene=json.loads(row.name),
        revision=row.revision,
        attempt=row.attempts,
        error=row.error and json.loads(row.error),
    )


class Outbox:
    """The dispatcher's statements on the outbox table. Every call blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def claim(self, lease_seconds: float) -> Row | None:
        """Lease the next effect that is due, and count the attempt.

        Unless it is removed or postponed first, the effect falls due again when the lease ends.
        """
        self._database.ensure(SCHEMA)
        now = time.time()
        if self._database.read(lambda connection: connection.scalar(_DUE, {"now": now})) is None:
            return None  # an idle dispatcher takes no lock

        def take(connection: sa.Connection) -> Row | None:
            key = connection.scalar(_DUE.with_for_update(skip_locked=True), {"now": now})
            ours, until = outbox.c.id == key, time.time() + lease_seconds
            lease = outbox.update().values(attempts=outbox.c.attempts + 1, due=until)
            connection.execute(lease.where(ours))
            return connection.execute(_rows(ours)).first()

        return self._database.write(take, idempotent=True)

    def remove(self, row: Row) -> None:
        self._change(outbox.delete().where(_is(row)))

    def postpone(self, row: Row, error: str, seconds: float | None) -> None:
        """Record a failure, and try again in `seconds`. With `None`, set the effect aside.

        This does nothing if another dispatcher has claimed the effect since.
        """
        ours = _is(row) & (outbox.c.attempts == row.attempts)
        due = None if seconds is None else time.time() + seconds
        self._change(outbox.update().where(ours).values(due=due, error=json.dumps(error)))

    def set_aside(self) -> list[Row]:
        self._database.ensure(SCHEMA)
        return self._database.read(lambda c: list(c.execute(_rows(outbox.c.due.is_(None)))))

    def pending(self) -> int:
        self._database.ensure(SCHEMA)
        count = sa.select(sa.func.count()).where(outbox.c.due.is_not(None))
        return self._database.read(lambda connection: connection.execute(count).scalar_one())

    def revive(self, effect_id: str) -> bool:
        ours = (outbox.c.effect_id == effect_id) & outbox.c.due.is_(None)
        return self._change(outbox.update().where(ours).values(due=0.0, attempts=0))

    def discard(self, effect_id: str) -> bool:
        ours = (outbox.c.effect_id == effect_id) & outbox.c.due.is_(None)
        return self._change(outbox.delete().where(ours))

    def _change(self, statement: sa.Update | sa.Delete) -> bool:
        self._database.ensure(SCHEMA)
        return self._database.write(lambda c: c.execute(statement).rowcount > 0, idempotent=True)


def _is(row: Row) -> sa.ColumnElement[bool]:
    """Select this row by its stamp too, since after a restore another effect may have its ID."""
    return sa.and_(outbox.c.id == row.id, outbox.c.stamp == row.stamp)


def _rows(condition: sa.ColumnElement[bool]) -> sa.Select[Any]:
    return sa.select(outbox, _SCENE_NAME.label("name")).where(condition).order_by(outbox.c.id)
