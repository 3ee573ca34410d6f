"""The latest version of a stored Scene: loading it, following it, and writing it down whole."""

from typing import Any, NamedTuple

import sqlalchemy as sa

from sergent.authority.snapshot import Version
from sergent.errors import Failure
from sergent.stores.database.database import Database
from sergent.stores.log.form import Form
from sergent.stores.log.opening import SOURCE_LAYOUT, FirstSnapshot, mark_of, open_scene
from sergent.stores.log.schema import new_stamp, scenes, snapshots
from sergent.stores.log.statements import ROW_COST, Log, Mark, Row

_SMALLEST_INTERVAL = 8192


class Head(NamedTuple):
    version: Version
    key: int
    stamp: int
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

    @property
    def mark(self) -> Mark:
        return Mark(self.key, self.version.revision, self.stamp)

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
    if rows[-1].epoch != epoch:  # the database was restored since the position was read
        return None
    value = form.replay(head.version.value, rows, decoder)
    if any(row.layout != form.layout for row in rows):
        form.check(value, head.version.value)
    if decoder.invented:
        return None
    return head._replace(
        version=head.version._replace(value=value, revision=revision),
        stamp=rows[-1].stamp,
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
        self.outbox = outbox
        self._insert_snapshot = database.insert(snapshots).on_conflict_do_nothing()

    def load(self, known: Head | None) -> Head:
        """It writes only for a new Scene, a new outbox, an upgrade or a default that varies."""
        scene = Log(self._database.read, known.mark).scene() if known else self._open()
        if scene.upgrades >= self._form.upgrades:
            head = self._read(Log(self._database.read, mark_of(scene)), scene)
            if not head.pressing:
                return head
        return self.reshape(mark_of(scene))

    def reshape(self, mark: Mark) -> Head:
        """Store the Scene in the shape of today's classes, unless another process just has."""
        return self._database.write(lambda c: self._reshape(c, mark), idempotent=True)

    def recount(self, head: Head) -> Head:
        """`head`, weighed from the latest snapshot that any process has written."""

        def weigh(connection: sa.Connection) -> Head:
            log, revision = Log.within(connection, head.mark), head.version.revision
            last = log.snapshot_before(revision, head.epoch)
            weight = log.weight(last.revision, revision)
            return head._replace(interval=_interval(last.size), weight=weight)

        return self._database.read(weigh)

    def snapshot(self, head: Head) -> None:
        """It takes no lock on the Scene."""
        text = self._form.codec.dumps(head.version.value)

        def add(connection: sa.Connection) -> None:
            Log.within(connection, head.mark).position()  # which fails if the history is another
            self._add_snapshot(connection, head, text)

        self._database.write(add, idempotent=True)

    def _open(self) -> Row:
        form, initial = self._form, self._initial
        first = FirstSnapshot(form.layout, form.upgrades, lambda: form.codec.dumps(initial.value))
        return open_scene(self._database, self._name, initial, first, outbox=self.outbox)

    def _read(self, log: Log, scene: Row) -> Head:
        form = self._form
        if scene.upgrades > form.upgrades:
            raise Failure(
                f"The Scene {self._name!r} has been through {scene.upgrades} upgrade functions, "
                f"and this program has {form.upgrades}. Run the newer program, and keep every "
                "function in upgrades=.",
                kind="scene_mismatch",
            )
        upgrading = scene.upgrades < form.upgrades
        snapshot = log.snapshot_before(scene.revision, scene.epoch)
        if snapshot.layout == SOURCE_LAYOUT:
            raise Failure(
                f"The name {self._name!r} belongs to a Source, whose rows are not kept in the log. "
                "Open it with that Source, or choose another name.",
                kind="scene_mismatch",
            )
        rows = log.commits(snapshot.revision, scene.revision)
        decoder = form.codec.decoder(plain=upgrading)
        value = form.replay(form.load(snapshot, log.value_of(snapshot), decoder), rows, decoder)
        if upgrading:
            value = form.upgraded(value, scene.upgrades)
        if upgrading or any(row.layout != form.layout for row in (snapshot, *rows)):
            form.check(value)
        return Head(
            Version(value, scene.revision, scene.scene_id, scene.origin),
            key=scene.id,
            stamp=scene.stamp,
            first_revision=scene.first_revision,
            epoch=scene.epoch,
            upgraded_at=scene.revision if upgrading else scene.upgraded_at,
            interval=_interval(snapshot.size),
            weight=_weight(rows),
            filled=decoder.filled,
            pressing=upgrading or decoder.invented,
        )

    def _reshape(self, connection: sa.Connection, mark: Mark) -> Head:
        log = Log.within(connection, mark)
        head = self._read(log, log.scene(lock=True))
        if not (head.filled or head.pressing):
            return head
        head = head._replace(epoch=head.epoch + 1, stamp=new_stamp(), filled=False, pressing=False)
        connection.execute(
            scenes.update()
            .where(scenes.c.id == head.key)
            .values(epoch=head.epoch, upgrades=self._form.upgrades, upgraded_at=head.upgraded_at)
            .values(stamp=head.stamp)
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
            "stamp": head.stamp,
            "value": text,
        }
        connection.execute(self._insert_snapshot, row)
        return head._replace(interval=_interval(len(text)), weight=0)


def _interval(size: int) -> int:
    return max(size, _SMALLEST_INTERVAL)
