"""Reads past revisions and commits, in the program's current classes.

A past revision is rebuilt by undoing commits, from the head or from a later snapshot. One from
before an upgrade function is replayed forwards as a plain Scene, which that function then converts.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from sergent.authority.ledger import Entry
from sergent.errors import Failure
from sergent.scene import paths
from sergent.scene.diff import seal_changes
from sergent.scene.shapes import shape_of
from sergent.scene.steps import Change, DiffStep, apply_changes, inverse
from sergent.stores.codec.codec import keeps_places
from sergent.stores.codec.decoding import Decoder
from sergent.stores.log.chosen_defaults import DefaultsResolver
from sergent.stores.log.details import entry_of
from sergent.stores.log.head import Head
from sergent.stores.log.mapper import SceneMapper
from sergent.stores.log.statements import ROW_COST, Log, Row


def value_at(log: Log, mapper: SceneMapper, head: Head, revision: int) -> Any:
    history = _History(log, mapper, head)
    return history.chosen.agreed(partial(history.value_at, revision))


def entries_between(
    log: Log, mapper: SceneMapper, head: Head, after: int, through: int
) -> list[Entry]:
    history = _History(log, mapper, head)
    return history.chosen.agreed(partial(history.entries_between, after, through))


class _Plain(NamedTuple):
    """A Scene from before an upgrade function, and how many such functions it has been through."""

    revision: int
    value: Any
    upgrades: int


class _History:
    def __init__(self, log: Log, mapper: SceneMapper, head: Head) -> None:
        self._log, self._mapper, self._head = log, mapper, head
        self.chosen = mapper.chosen_defaults(head.version)

    def value_at(self, revision: int) -> Any:
        if revision < self._head.upgraded_at:
            snapshot, plain, _ = self._plain_at(revision, self._head.epoch)
            return self._converter(revision)(_Plain(revision, plain, snapshot.upgrades))
        value, start = self._start_for(revision)
        rows = self._log.commits(revision, start)
        steps = self._steps_of(rows, lambda: value)
        value = self._mapper.applied(value, inverse([step for each in steps for step in each]))
        pairs = zip(rows, steps, strict=True)
        if any(_removes_key(each, value) for row, each in pairs if not keeps_places(row.changes)):
            with suppress(Failure):  # an older snapshot may not fit today's classes
                return self._replayed(revision, otherwise=value)
        return value

    def entries_between(self, after: int, through: int) -> list[Entry]:
        rows = self._log.commits(after, through, details=True)
        old = max(0, self._head.upgraded_at - after)
        steps = self._steps_of(rows[old:], partial(self.value_at, through))
        entries = map(partial(entry_of, self._mapper.codec), rows[old:], steps)
        return [*self._upgraded_entries(rows[:old]), *entries]

    def _start_for(self, revision: int) -> tuple[Any, int]:
        """The Scene to rewind from, and its revision: the head, or a snapshot if cheaper."""
        version, decoder = self._head.version, self._mapper.codec.decoder()
        snapshot = self._log.snapshot_after(revision, self._mapper.upgrades)
        if snapshot and (version.revision - snapshot.revision) * ROW_COST > snapshot.size:
            value = self._mapper.load(snapshot, self._log.value_of(snapshot), decoder)
            if not decoder.invented:
                return value, snapshot.revision
        return version.value, version.revision

    def _steps_of(self, rows: Sequence[Row], last: Callable[[], Any]) -> list[tuple[DiffStep, ...]]:
        """The steps of consecutive commits. `last` gives the Scene after them, if it is needed."""
        found, value = [], paths.ABSENT
        to_undo: list[DiffStep] = []
        for row in reversed(rows):
            steps = self._mapper.steps(row, decoder := self._mapper.codec.decoder())
            if decoder.invented:
                value = apply_changes(last() if value is paths.ABSENT else value, to_undo)
                today, to_undo = self._head.version.value, []
                steps = DefaultsResolver(decoder, self.chosen).steps(
                    steps, row.revision, value, today
                )
            to_undo += inverse(steps)
            found.append(steps)
        return found[::-1]

    def _replayed(self, revision: int, otherwise: Any) -> Any:
        """Rebuild a revision forwards from a snapshot, to get the order of its keys right.

        The commits of 0.1.0 do not say where a removed key was, so undoing one puts the key last.
        """
        snapshot = self._log.snapshot_before(revision, self._head.epoch)
        value = self._replay(snapshot, revision, decoder := self._mapper.codec.decoder())
        return otherwise if decoder.invented else value

    def _plain_at(self, revision: int, epoch: int) -> tuple[Row, Any, Decoder]:
        snapshot = self._log.snapshot_before(revision, epoch)
        decoder = self._mapper.codec.decoder(plain=True)
        return snapshot, self._replay(snapshot, revision, decoder), decoder

    def _replay(self, snapshot: Row, revision: int, decoder: Decoder) -> Any:
        value = self._mapper.load(snapshot, self._log.value_of(snapshot), decoder)
        return self._mapper.replay(value, self._log.commits(snapshot.revision, revision), decoder)

    def _plain_commits(
        self, rows: Sequence[Row]
    ) -> Iterator[tuple[Row, _Plain, _Plain, tuple[DiffStep, ...]]]:
        """Each commit with the Scene before it, the Scene after it and its steps."""
        for epoch, group in groupby(rows, lambda row: row.epoch):
            of_epoch = list(group)
            snapshot, value, decoder = self._plain_at(of_epoch[0].revision - 1, epoch)
            before = _Plain(of_epoch[0].revision - 1, value, snapshot.upgrades)
            for row in of_epoch:
                steps = self._mapper.steps(row, decoder)
                after = _Plain(row.revision, apply_changes(before.value, steps), before.upgrades)
                yield row, before, after, steps
                before = after

    def _converter(self, first: int) -> Callable[[_Plain], Any]:
        """A function from a plain Scene, at revision `first` or later, to the program's classes."""
        checkpoints = cache(partial(self._checkpoints, first))

        def later_than(revision: int) -> tuple[Any, Any]:
            found = checkpoints()
            return found[bisect_left(found, revision, key=itemgetter(0))][1], found[-1][1]

        return lambda plain: self._converted(plain, partial(later_than, plain.revision))

    def _converted(self, plain: _Plain, later: Callable[[], tuple[Any, Any]]) -> Any:
        """`later` gives the next checkpoint and the last, if invented defaults need resolving."""
        decoder = self._mapper.codec.decoder()
        value, unknown = self._mapper.upgraded(plain.value, plain.upgrades), self._head.unknown
        value = self._mapper.from_plain(unknown.visible(value) if unknown else value, decoder)
        return (
            DefaultsResolver(decoder, self.chosen).scene(value, *later())
            if decoder.invented
            else value
        )

    def _checkpoints(self, first: int) -> list[tuple[int, Any]]:
        """Converted Scenes by revision: at the upgrade, and around each commit that displaces rows.

        Between two of them every row stays in its place, so it can be followed through its edits.
        """
        last = self._head.upgraded_at
        plains: dict[int, _Plain] = {}
        for _, before, after, steps in self._plain_commits(self._log.commits(first, last)):
            if any(_displaces_row(step, before.value) for step in steps):
                plains |= {before.revision: before, after.revision: after}
        found = [(last, self.value_at(last))]
        for plain in reversed(plains.values()):
            if plain.revision < last:
                value = self._converted(plain, lambda: (found[-1][1], found[0][1]))
                found.append(
                    (plain.revision, seal_changes(found[-1][1], value)[0])
                )  # to share memory
        return found[::-1]

    def _upgraded_entries(self, rows: Sequence[Row]) -> Iterator[Entry]:
        """An upgrade function converts Scenes, so a commit is the diff of two converted ones."""
        if not rows:
            return
        convert, last, value = self._converter(rows[0].revision - 1), None, None
        for row, before, after, _ in self._plain_commits(rows):
            value, steps = seal_changes(
                value if before is last else convert(before), convert(after)
            )
            last = after
            yield entry_of(self._mapper.codec, row, steps)


def _displaces_row(step: DiffStep, scene: object) -> bool:
    """Whether it removes or replaces a row of `scene`, or inserts one in front of it."""
    held = paths.value_at(scene, step.path) if step.before is paths.ABSENT else step.before
    return type(step) is Change and shape_of(type(held)).kind != "leaf"


def _removes_key(steps: Sequence[DiffStep], scene: object) -> bool:
    return any(
        type(path[-1]) is not int
        or shape_of(type(paths.value_at(scene, path[:-1]))).kind != "sequence"
        for path, _, after in steps
        if after is paths.ABSENT
    )
