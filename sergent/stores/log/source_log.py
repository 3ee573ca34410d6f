"""The log of a Source, which has the commits that Sergent made and no copy of the Scene.

Each kind of Source chooses the format in which a commit's changes are stored.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

import sqlalchemy as sa

from sergent.authority.edits import erased_for_good
from sergent.authority.ledger import Entry
from sergent.authority.snapshot import Version
from sergent.errors import Failure
from sergent.stores.codec.codec import Codec
from sergent.stores.database.database import Database, check_still_open
from sergent.stores.log.details import dump_details, entry_of
from sergent.stores.log.erasing import Eraser
from sergent.stores.log.opening import SOURCE_LAYOUT, FirstSnapshot, has_scene, mark_of, open_scene
from sergent.stores.log.outbox import enqueue
from sergent.stores.log.schema import new_stamp
from sergent.stores.log.statements import Log, Mark, Rewritten, Row, expired


class Written(NamedTuple):
    """A commit in a transaction that has yet to end."""

    entry: Entry
    mark: Mark


class AlreadyCommitted(Exception):
    """Rolls the commit back, as its Run ID has committed. With `ours`, this writer did that."""

    def __init__(self, revision: int, ours: Written | None) -> None:
        self.revision, self.ours = revision, ours


class _Opened(NamedTuple):
    first: Version
    mark: Mark


class SourceLog:
    """The commits of one Source.

    `binding` says what the name stands for, such as some tables under one scope. Opening the same
    name with another binding is refused.
    """

    def __init__(
        self,
        database: Database,
        name: str,
        initial: Version,
        binding: str,
        codec: Codec,
        effects: Codec,
        outbox: bool,
    ) -> None:
        self.codec = codec
        self._database, self._name, self._initial, self._binding = database, name, initial, binding
        self._effects_codec, self._outbox = effects, outbox
        self._opened: _Opened | None = None

    def first(self) -> Version:
        """The version at which the log starts, with no value. The first call opens the log."""
        return self._open().first

    def head(self) -> Version:
        revision, _, oldest = self._log().position()
        return self._pruned_to(oldest)._replace(revision=revision)

    def find(self, run_id: str) -> int | None:
        return self._log().find(run_id)

    def check_not_pruned(self, revision: int) -> None:
        if revision < (first := self.first().revision):
            raise expired(revision, first)

    def commits(
        self, after: int, through: int, within: sa.Connection | None = None
    ) -> Sequence[Row]:
        self.check_not_pruned(after)
        try:
            return self._log(within).commits(after, through, details=True)
        except Rewritten as pruned:
            raise expired(after, self._pruned_to(pruned.first_revision).revision) from None

    def to_undo(self, revision: int, transaction: sa.Connection) -> Row:
        [row] = self.commits(revision - 1, revision, transaction)
        if entry_of(self.codec, row, ()).erased:
            raise erased_for_good(revision)
        return row

    def eraser(self, transaction: sa.Connection, *, owns_database: bool = False) -> Eraser:
        return Eraser(
            self._database, transaction, self._log(transaction), owns_database=owns_database
        )

    def add(
        self,
        transaction: sa.Connection,
        run_id: str,
        decide: Callable[[Version], tuple[Entry, str]],
        last: Written | None,
    ) -> Written:
        """Take the next revision, and log the entry and the changes that `decide` then gives.

        `last` is what an attempt wrote whose COMMIT may have gone through.
        """
        log, stamp = self._log(transaction), new_stamp()
        claim = log.claim(run_id, stamp)
        if claim.earlier is not None:
            raise AlreadyCommitted(
                claim.earlier, last if last and log.is_ours(claim, last.mark) else None
            )
        entry, changes = decide(self.first()._replace(revision=claim.revision))
        check_still_open(transaction)
        log.add_commit(
            revision=entry.revision,
            run_id=run_id,
            epoch=claim.epoch,
            layout=SOURCE_LAYOUT,
            stamp=stamp,
            changes=changes,
            details=dump_details(self.codec, entry),
        )
        mark = Mark(log.mark.key, entry.revision, stamp)
        if entry.effects and (claim.outbox or self._outbox):
            enqueue(transaction, mark, self._effects_codec, entry)
        return Written(entry, mark)

    def mark_committed(self, committed: Written) -> None:
        """Move the mark on, so that a database that lacks this commit counts as damaged."""
        self._opened = self._open()._replace(mark=committed.mark)

    def _log(self, within: sa.Connection | None = None) -> Log:
        log = Log(self._database.read, self._open().mark)
        return log if within is None else log.within(within)

    def _pruned_to(self, oldest: int) -> Version:
        opened = self._open()
        if oldest > opened.first.revision:
            self._opened = opened = opened._replace(first=opened.first._replace(revision=oldest))
        return opened.first

    def _open(self) -> _Opened:
        while self._opened is None:
            binding = FirstSnapshot(SOURCE_LAYOUT, 0, lambda: None, lambda: [self._binding])
            scene = open_scene(
                self._database, self._name, self._initial, binding, outbox=self._outbox
            )
            with suppress(Rewritten):  # it was pruned meanwhile
                self._check_binding(Log(self._database.read, mark_of(scene)), scene)
                first = self._initial._replace(revision=scene.first_revision, origin=scene.origin)
                self._opened = _Opened(first, mark_of(scene))
        return self._opened

    def _check_binding(self, log: Log, scene: Row) -> None:
        snapshot = log.snapshot_before(scene.revision, scene.epoch)
        if snapshot.layout != SOURCE_LAYOUT:
            owner = "a Scene that is kept in the log itself"
        elif log.value_of(snapshot) != self._binding:
            owner = "another Source, or another scope"
        else:
            return
        raise Failure(
            f"The name {self._name!r} belongs to {owner}, whose history must not mix with this "
            "one's. Choose another name. Nothing was changed.",
            kind="scene_mismatch",
        )


class ReadOnlyLog(SourceLog):
    """A log that never writes to the database. It is empty until a writer has opened it."""

    def first(self) -> Version:
        return super().first() if self._exists() else self._initial

    def head(self) -> Version:
        return super().head() if self._exists() else self._initial

    def find(self, run_id: str) -> int | None:
        return super().find(run_id) if self._exists() else None

    def commits(
        self, after: int, through: int, within: sa.Connection | None = None
    ) -> Sequence[Row]:
        return super().commits(after, through, within) if self._exists() else []

    def add(self, *_: object, **__: object) -> Written:
        raise RuntimeError("This Source was opened only to be read.")

    def _exists(self) -> bool:
        return bool(self._opened) or has_scene(self._database, self._initial.scene_id)
