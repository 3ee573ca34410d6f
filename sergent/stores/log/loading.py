"""Loads a stored Scene from its last snapshot and the commits after it, and writes snapshots."""

from collections.abc import Iterable
from contextlib import suppress

import sqlalchemy as sa

from sergent.authority.snapshot import Version
from sergent.errors import Failure
from sergent.scene.gc_pause import collector_paused
from sergent.scene.steps import apply_changes
from sergent.stores.codec.encoding import to_text
from sergent.stores.codec.restoring_fields import whole_scene
from sergent.stores.codec.stand_ins import STAND_INS
from sergent.stores.codec.unknown_fields import (
    find_unknown_fields,
    load_defaults,
    with_defaults_of,
)
from sergent.stores.database.database import Database
from sergent.stores.log.head import LARGE_SNAPSHOT, Head, follow, interval_for, weight_of
from sergent.stores.log.mapper import SceneMapper
from sergent.stores.log.opening import SOURCE_LAYOUT, FirstSnapshot, mark_of, open_scene
from sergent.stores.log.schema import new_stamp, scenes, snapshots
from sergent.stores.log.snapshots import Header, put_snapshot, write_snapshot
from sergent.stores.log.statements import Log, Mark, Rewritten, Row
from sergent.stores.log.stored_scenes import steps_in


class Loader:
    def __init__(
        self, database: Database, mapper: SceneMapper, name: str, initial: Version, outbox: bool
    ) -> None:
        self._database = database
        self._mapper = mapper
        self._name = name
        self._initial = initial
        self.outbox = outbox

    def load(self, known: Head | None) -> Head:
        """Load the latest version, from the same history as `known` if that is given.

        This writes only for a new Scene, a new outbox, a new upgrade function or an invented
        default.
        """
        while True:
            scene = Log(self._database.read, known.mark).scene() if known else self._open()
            with suppress(Rewritten):
                if scene.upgrades >= self._mapper.upgrades:
                    head = self._read(Log(self._database.read, mark_of(scene), scene.epoch), scene)
                    if not head.must_store_now:
                        return head
                return self.reshape(mark_of(scene))

    def reshape(self, mark: Mark, loaded: Head | None = None) -> Head:
        """Store the Scene in the program's classes as a new epoch, unless another just has.

        Given a head that is already `loaded`, this does not load it again while it holds the
        Scene's lock.
        """

        def write(transaction: sa.Connection) -> Head:
            log = Log(self._database.read, mark).within(transaction)
            scene = log.scene(lock=True)
            head = loaded and follow(log, self._mapper, loaded, scene.revision, scene.epoch)
            return self._reshape(transaction, head or self._read(log, scene))

        return self._database.write(write, idempotent=True)

    def record_defaults(self, head: Head) -> Head:
        """Add this program's fields with defaults to the last snapshot's list, and start an epoch.

        No stored record lacks one of those fields, so no new snapshot is needed.
        """

        def note(transaction: sa.Connection) -> Head:
            log = head.log(self._database).within(transaction)
            if (scene := log.scene(lock=True)).epoch != head.epoch:
                return head
            last = log.snapshot_before(scene.revision, scene.epoch)
            one = snapshots.update().filter_by(
                scene=head.key, revision=last.revision, epoch=last.epoch
            )
            transaction.execute(one.values(defaults=to_text(head.defaults)))
            transaction.execute(scenes.update().filter_by(id=head.key).values(epoch=head.epoch + 1))
            return head._replace(epoch=head.epoch + 1, has_unrecorded_defaults=False)

        return self._database.write(note, idempotent=True)

    def recount(self, head: Head) -> Head:
        """`head`, with its weight counted from the latest snapshot that any process has written."""

        def weigh(connection: sa.Connection) -> Head:
            log, revision = head.log(self._database).within(connection), head.version.revision
            last = log.snapshot_before(revision, head.epoch)
            weight = log.weight(last.revision, revision)
            return head._replace(interval=interval_for(last.size), weight=weight)

        return self._database.read(weigh)

    def snapshot(self, head: Head) -> None:
        log = head.log(self._database)
        write_snapshot(self._database, log, self._header(head), self._text(head))

    def _open(self) -> Row:
        codec, initial = self._mapper.codec, self._initial
        first = FirstSnapshot(
            self._mapper.layout,
            self._mapper.upgrades,
            lambda: to_text(with_defaults_of(codec, {}, ())),
            lambda: codec.dump_pieces(initial.value),
        )
        return open_scene(self._database, self._name, initial, first, outbox=self.outbox)

    def _read(self, log: Log, scene: Row) -> Head:
        mapper = self._mapper
        if scene.upgrades > mapper.upgrades:
            raise Failure(
                f"The Scene {self._name!r} has been through {scene.upgrades} upgrade functions, "
                f"and this program has {mapper.upgrades}. Run the newer program, and keep every "
                "function in upgrades=.",
                kind="scene_mismatch",
            )
        upgrading = scene.upgrades < mapper.upgrades
        snapshot = log.snapshot_before(scene.revision, scene.epoch)
        if snapshot.layout == SOURCE_LAYOUT:
            raise Failure(
                f"The name {self._name!r} belongs to a Source, whose rows are not kept in the log. "
                "Open it with that Source, or choose another name.",
                kind="scene_mismatch",
            )
        recorded = {} if upgrading else load_defaults(snapshot.defaults)
        unknown, stored = find_unknown_fields(mapper.codec, recorded), None
        decoder = mapper.codec.decoder(plain=upgrading)
        with collector_paused(snapshot.size > LARGE_SNAPSHOT):
            rows = log.commits(snapshot.revision, scene.revision)
            if (scene.origin, scene.revision, scene.epoch) == self._as_first_written:
                value = self._initial.value
            elif unknown:
                stored = apply_changes(STAND_INS.loads(log.value_of(snapshot)), steps_in(rows))
                value = mapper.load(snapshot, STAND_INS.dumps(unknown.visible(stored)), decoder)
            else:
                value = mapper.load(snapshot, log.value_of(snapshot), decoder)
                value = mapper.replay(value, rows, decoder)
        if upgrading:
            value = mapper.from_plain(
                mapper.upgraded(value, scene.upgrades), mapper.codec.decoder()
            )
        if upgrading or any(row.layout != mapper.layout for row in (snapshot, *rows)):
            mapper.check(value)
        defaults = with_defaults_of(mapper.codec, recorded, decoder.filled_fields)
        return Head(
            Version(value, scene.revision, scene.scene_id, scene.origin),
            key=scene.id,
            stamp=scene.stamp,
            first_revision=scene.first_revision,
            epoch=scene.epoch,
            upgraded_at=scene.revision if upgrading else scene.upgraded_at,
            interval=interval_for(snapshot.size),
            weight=weight_of(rows),
            defaults=defaults,
            unknown=unknown,
            stored=stored,
            filled=decoder.filled,
            has_unrecorded_defaults=defaults != recorded,
            must_store_now=upgrading or decoder.invented,
        )

    @property
    def _as_first_written(self) -> tuple[str | None, int, int]:
        """The origin, revision and epoch of a Scene that this authority created and nobody changed.

        Each authority draws its own origin, so such a Scene is the initial value and need not be
        decoded.
        """
        return self._initial.origin, self._initial.revision, 0

    def _reshape(self, transaction: sa.Connection, head: Head) -> Head:
        if not (head.filled or head.must_store_now):
            return head
        stored = None
        if head.unknown:
            visible = STAND_INS.loads(self._mapper.codec.dumps(head.version.value))
            stored = whole_scene(head.unknown, visible, head.stored)
        head = head._replace(epoch=head.epoch + 1, stamp=new_stamp(), stored=stored)
        transaction.execute(
            scenes.update()
            .where(scenes.c.id == head.key)
            .values(epoch=head.epoch, upgrades=self._mapper.upgrades, upgraded_at=head.upgraded_at)
            .values(stamp=head.stamp)
        )
        size = put_snapshot(transaction, self._header(head), self._text(head))
        return head._replace(
            interval=interval_for(size),
            weight=0,
            filled=False,
            has_unrecorded_defaults=False,
            must_store_now=False,
        )

    def _header(self, head: Head) -> Header:
        mapper, place = self._mapper, (head.key, head.version.revision, head.epoch)
        return Header(*place, mapper.upgrades, mapper.layout, head.stamp, to_text(head.defaults))

    def _text(self, head: Head) -> Iterable[str]:
        if head.unknown:
            return STAND_INS.dump_pieces(head.stored)
        return self._mapper.codec.dump_pieces(head.version.value)
