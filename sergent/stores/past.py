"""Past versions and commits, in today's classes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from itertools import groupby
from typing import Any

from sergent.authority.ledger import Entry
from sergent.errors import Failure
from sergent.scene import paths
from sergent.scene.diff import settle
from sergent.scene.shapes import shape_of
from sergent.scene.steps import Step, apply_changes, inverse
from sergent.stores.codec import keeps_places
from sergent.stores.decoding import Decoder
from sergent.stores.defaults import Mender
from sergent.stores.form import Form
from sergent.stores.head import Head
from sergent.stores.log import ROW_COST, Log, Row


def value_at(log: Log, form: Form, head: Head, revision: int) -> Any:
    past = _Past(log, form, head)
    return past.chosen.agreed(partial(past.value_at, revision))


def entries_between(log: Log, form: Form, head: Head, after: int, through: int) -> list[Entry]:
    past = _Past(log, form, head)
    return past.chosen.agreed(partial(past.entries_between, after, through))


class _Past:
    def __init__(self, log: Log, form: Form, head: Head) -> None:
        self._log, self._form, self._head = log, form, head
        self.chosen = form.chosen_defaults(head.version)

    def value_at(self, revision: int) -> Any:
        if revision < self._head.upgraded_at:
            snapshot, plain, _ = self._plain_at(revision, self._head.epoch)
            return self._converter()(plain, snapshot.upgrades)
        value, start = self._start_for(revision)
        rows = self._log.commits(revision, start)
        steps = self._steps_of(rows, lambda: value)
        value = self._form.applied(value, inverse([step for each in steps for step in each]))
        pairs = zip(rows, steps, strict=True)
        if any(_removes_key(each, value) for row, each in pairs if not keeps_places(row.changes)):
            with suppress(Failure):  # an older snapshot may not fit today's classes
                return self._replayed(revision, otherwise=value)
        return value

    def entries_between(self, after: int, through: int) -> list[Entry]:
        rows = self._log.commits(after, through, details=True)
        old = max(0, self._head.upgraded_at - after)
        steps = self._steps_of(rows[old:], partial(self.value_at, through))
        return [*self._upgraded_entries(rows[:old]), *map(self._form.entry, rows[old:], steps)]

    def _start_for(self, revision: int) -> tuple[Any, int]:
        """What to rewind from: the head, or a snapshot where that is less work."""
        version, decoder = self._head.version, self._form.codec.decoder()
        snapshot = self._log.snapshot_after(revision, self._form.upgrades)
        if snapshot and (version.revision - snapshot.revision) * ROW_COST > snapshot.size:
            value = self._form.load(snapshot, self._log.value_of(snapshot), decoder)
            if not decoder.invented:
                return value, snapshot.revision
        return version.value, version.revision

    def _steps_of(self, rows: Sequence[Row], last: Callable[[], Any]) -> list[tuple[Step, ...]]:
        """The steps of consecutive commits. `last` gives the Scene after them, if it is needed."""
        found, value = [], paths.ABSENT
        to_undo: list[Step] = []
        for row in reversed(rows):
            steps = self._form.steps(row, decoder := self._form.codec.decoder())
            if decoder.invented:
                value = apply_changes(last() if value is paths.ABSENT else value, to_undo)
                today, to_undo = self._head.version.value, []
                steps = Mender(decoder, self.chosen).steps(steps, row.revision, value, today)
            to_undo += inverse(steps)
            found.append(steps)
        return found[::-1]

    def _replayed(self, revision: int, otherwise: Any) -> Any:
        """Forwards from a snapshot, since the log of 0.1.0 does not say where a removed key was."""
        snapshot = self._log.snapshot_before(revision, self._head.epoch)
        value = self._replay(snapshot, revision, decoder := self._form.codec.decoder())
        return otherwise if decoder.invented else value

    def _plain_at(self, revision: int, epoch: int) -> tuple[Row, Any, Decoder]:
        snapshot, decoder = (
            self._log.snapshot_before(revision, epoch),
            self._form.codec.decoder(plain=True),
        )
        return snapshot, self._replay(snapshot, revision, decoder), decoder

    def _replay(self, snapshot: Row, revision: int, decoder: Decoder) -> Any:
        value = self._form.load(snapshot, self._log.value_of(snapshot), decoder)
        return self._form.replay(value, self._log.commits(snapshot.revision, revision), decoder)

    def _converter(self) -> Callable[[Any, int], Any]:
        """From a plain Scene, and how many upgrade functions it has been through, to today's."""
        at_upgrade = cache(partial(self.value_at, self._head.upgraded_at))

        def convert(plain: Any, done: int) -> Any:
            value = self._form.upgraded(plain, done, decoder := self._form.codec.decoder())
            if not decoder.invented:
                return value
            return Mender(decoder, self.chosen).value(value, at_upgrade(), ("upgraded",))

        return convert

    def _upgraded_entries(self, rows: Sequence[Row]) -> Iterator[Entry]:
        """An upgrade function converts Scenes, so a commit is the diff of two converted ones."""
        form, convert = self._form, self._converter()
        for epoch, group in groupby(rows, lambda row: row.epoch):
            of_epoch = list(group)
            snapshot, plain, decoder = self._plain_at(of_epoch[0].revision - 1, epoch)
            value = convert(plain, snapshot.upgrades)
            for row in of_epoch:
                plain = form.replay(plain, [row], decoder)
                value, steps = settle(value, convert(plain, snapshot.upgrades))
                yield form.entry(row, steps)


def _removes_key(steps: Sequence[Step], scene: object) -> bool:
    return any(
        type(path[-1]) is not int
        or shape_of(type(paths.value_at(scene, path[:-1]))).kind != "sequence"
        for path, _, after in steps
        if after is paths.ABSENT
    )
