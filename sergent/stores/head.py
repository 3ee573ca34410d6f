"""The latest version of a stored Scene: loading it, following it, and writing it down whole."""

import json
from typing import Any, NamedTuple

import sqlalchemy as sa

from sergent.authority.snapshot import Version
from sergent.errors import Failure
from sergent.stores.database import Database
from sergent.stores.form import Form
from sergent.stores.log import ROW_COST, Log, Row
from sergent.stores.tables import SCHEMA, scenes, snapshots

_SMALLEST_INTERVAL = 8192
_SELECT = sa.select(scenes).where(scenes.c.scene_id == sa.bindparam("wanted"))


class Head(NamedTuple):
    version: Version
    key: int
    first_revision: int
    epoch: int
    upgraded_at: int
    interval: int
    """The weight of log between snapshots. It is the Scene's size, so that whatever that is, a
    commit's share of the next snapshot is in proportion to its change."""
    weight: int
    """Of the log since the last snapshot that this process knows."""
    filled: bool = False
    """It has defaults for new fields, which the database must learn before they are changed."""
    pressing: bool = False
    """It differs from what other processes would load, so it must be stored before it is used."""

    def is_far_behind(self, revision: int) -> bool:
        """Whether the latest snapshot is a shorter way there than the log."""
        return (revision - self.version.revision) * ROW_COST > 4 * self.interval

    def owes_snapshot(self, added: int) -> bool:
        """It falls to the commit that ends the interval. Others give its process time to do it."""
        return self.weight - added < self.interval <= self.weight or (
            self.weight >= 1.25 * self.interval
        )


def follow(log: Log, form: Form, head: Head, revision: int, epoch: int) -> Head | None:
    """`head` moved on to a position, or `None` if it must be loaded afresh."""
    if epoch != head.epoch:
        return None
    if revision <= head.version.revision:
        return head
    rows, decoder = log.commits(head.version.revision, revision), form.codec.decoder()
    value = form.replay(head.version.value, rows, decoder)
    if any(row.layout != form.layout for row in rows):
        form.check(value, head.version.value)
    if decoder.invented:
        return None
    return head._replace(
        version=head.version._replace(value=value, revision=revision),
        weight=head.weight + _weight(rows),
        filled=head.filled or decoder.filled,
    )


def _weight(rows: Any) -> int:
    return sum(len(row.changes) + ROW_COST for row in rows)


class Loader:
    def __init__(
        self, database: Database, form: Form, name: str, initial: Version, outbox: bool
    ) -> None:
        self._database = database
        self._form = form
        self._name = name
        self._initial = initial
        self._outbox = outbox
        self._wanted = {"wanted": initial.scene_id}

    def load(self) -> Head:
        """It writes only for a new Scene, a new outbox, an upgrade or a default that varies."""
        self._database.ensure(SCHEMA)
        scene = self._database.read(lambda connection: self._row(connection, _SELECT))
        if scene is None or (self._outbox and not scene.outbox):
            scene = self._database.write(self._register, idempotent=True)
        if scene.upgrades >= self._form.upgrades:
            head = self._database.read(lambda connection: self._read(connection, scene))
            if not head.pressing:
                return head
        return self.reshape()

    def reshape(self) -> Head:
        """Store the Scene in the shape of today's classes, unless another process just has."""
        return self._database.write(self._reshape, idempotent=True)

    def recount(self, head: Head) -> Head:
        """`head`, weighed from the latest snapshot that any process has written."""

        def weigh(connection: sa.Connection) -> Head:
            log, revision = Log(connection, head.key), head.version.revision
            last = log.snapshot_before(revision, head.epoch)
            weight = log.weight(last.revision, revision)
            return head._replace(interval=_interval(last.size), weight=weight)

        return self._database.read(weigh)

    def snapshot(self, head: Head) -> None:
        """It takes no lock on the Scene."""
        text = self._form.codec.dumps(head.version.value)
        self._database.write(lambda c: self._add_snapshot(c, head, text), idempotent=True)

    def _row(self, connection: sa.Connection, statement: sa.Select[Any]) -> Row:
        return connection.execute(statement, self._wanted).first()

    def _register(self, connection: sa.Connection) -> Row:
        initial = self._initial
        new = self._database.insert(scenes).values(
            scene_id=initial.scene_id,
            name=json.dumps(self._name),
            origin=initial.origin,
            **dict.fromkeys(("first_revision", "revision", "upgraded_at"), initial.revision),
            epoch=0,
            upgrades=self._form.upgrades,
            outbox=self._outbox,
        )
        key = connection.scalar(new.on_conflict_do_nothing().returning(scenes.c.id))
        if key is not None:
            head = Head(initial, key, initial.revision, 0, initial.revision, 0, 0)
            self._add_snapshot(connection, head, self._form.codec.dumps(initial.value))
        elif self._outbox:
            ours = scenes.c.scene_id == initial.scene_id
            connection.execute(scenes.update().where(ours).values(outbox=True))
        return self._row(connection, _SELECT)

    def _read(self, connection: sa.Connection, scene: Row) -> Head:
        form, log = self._form, Log(connection, scene.id)
        if scene.upgrades > form.upgrades:
            raise Failure(
                f"The Scene {self._name!r} has been through {scene.upgrades} upgrade functions, "
                f"and this program has {form.upgrades}. Run the newer program, and keep every "
                "function in upgrades=.",
                kind="scene_mismatch",
            )
        upgrading = scene.upgrades < form.upgrades
        snapshot = log.snapshot_before(scene.revision, scene.epoch)
        rows = log.commits(snapshot.revision, scene.revision)
        decoder = form.codec.decoder(plain=upgrading)
        value = form.replay(form.codec.loads(log.value_of(snapshot), decoder), rows, decoder)
        if upgrading:
            value = form.upgraded(value, scene.upgrades)
        if upgrading or any(row.layout != form.layout for row in (snapshot, *rows)):
            form.check(value)
        return Head(
            Version(value, scene.revision, scene.scene_id, scene.origin),
            key=scene.id,
            first_revision=scene.first_revision,
            epoch=scene.epoch,
            upgraded_at=scene.revision if upgrading else scene.upgraded_at,
            interval=_interval(snapshot.size),
            weight=_weight(rows),
            filled=decoder.filled,
            pressing=upgrading or decoder.invented,
        )

    def _reshape(self, connection: sa.Connection) -> Head:
        head = self._read(connection, self._row(connection, _SELECT.with_for_update()))
        if not (head.filled or head.pressing):
            return head
        head = head._replace(epoch=head.epoch + 1, filled=False, pressing=False)
        connection.execute(
            scenes.update()
            .where(scenes.c.id == head.key)
            .values(epoch=head.epoch, upgrades=self._form.upgrades, upgraded_at=head.upgraded_at)
        )
        return self._add_snapshot(connection, head, self._form.codec.dumps(head.version.value))

    def _add_snapshot(self, connection: sa.Connection, head: Head, text: str) -> Head:
        row = {
            "scene": head.key,
            "revision": head.version.revision,
            "epoch": head.epoch,
            "upgrades": self._form.upgrades,
            "layout": self._form.layout,
            "size": len(text),
            "value": text,
        }
        connection.execute(self._database.insert(snapshots).on_conflict_do_nothing(), row)
        return head._replace(interval=_interval(len(text)), weight=0)


def _interval(size: int) -> int:
    return max(size, _SMALLEST_INTERVAL)
