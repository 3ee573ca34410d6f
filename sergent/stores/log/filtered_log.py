"""The log for a program whose classes lack some stored fields, as in a rolling deployment.

Such a program keeps the Scene twice: in its own classes, and in stand-ins that have every field. It
reads commits and snapshots with the unknown fields removed, and puts those fields back into each
commit that it writes.
"""

from collections.abc import Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

from sergent.authority.rows import rows_changed
from sergent.errors import Conflict
from sergent.scene.equality import same
from sergent.scene.paths import ABSENT, Path, describe, value_at
from sergent.scene.steps import Change, DiffStep, apply_changes, base_paths, inverse
from sergent.stores.codec.restoring_fields import whole_steps
from sergent.stores.codec.stand_ins import STAND_INS
from sergent.stores.codec.unknown_fields import UnknownFields
from sergent.stores.log.statements import Log, Row
from sergent.stores.log.stored_scenes import StoredScenes, StoredVersion


class FilteredLog(Log):
    """A `Log` whose commits and snapshots have only the fields that this program knows.

    Those from before the last upgrade function are not filtered, since that function may need any
    field.
    """

    def __init__(
        self,
        log: Log,
        unknown: UnknownFields,
        known: StoredVersion,
        upgraded_at: int,
        upgrades: int,
    ) -> None:
        super().__init__(log.connected, log.mark, log.epoch)
        self._whole, self._unknown, self._known = log, unknown, known
        self._upgraded_at, self._upgrades = upgraded_at, upgrades
        self.stored = StoredScenes(log, known)

    def commits(self, after: int, through: int, *, details: bool = False) -> Sequence[Row]:
        rows = super().commits(after, through, details=details)
        return [row if row.revision <= self._upgraded_at else self._visible(row) for row in rows]

    def value_of(self, snapshot: Row) -> str:
        text = super().value_of(snapshot)
        if snapshot.upgrades < self._upgrades:
            return text
        return STAND_INS.dumps(self._unknown.visible(STAND_INS.loads(text)))

    def _visible(self, row: Row) -> Row:
        after = cache(partial(self.stored.at, row.revision, row.epoch))
        steps = self._unknown.visible_steps(STAND_INS.steps(row.changes), after)
        changes = STAND_INS.in_place_of(row.changes, steps)
        return SimpleNamespace(**row._asdict() | {"changes": changes})

    def whole_commit(self, changes: str, undoes: int | None) -> tuple[str, Any]:
        """The text to store for this program's changes to the head, and the Scene after it."""
        head, steps = self._known.value, STAND_INS.steps(changes)
        undone = self._whole.commits(undoes - 1, undoes)[0] if undoes else None
        taken_back = STAND_INS.steps(undone.changes) if undone else ()
        whole = whole_steps(self._unknown, steps, head, taken_back)
        after = apply_changes(head, whole)
        if undone:
            whole += (hidden := self._undone_fields(undone, taken_back, after))
            after = apply_changes(after, hidden)
        return STAND_INS.dump_changes(whole), after

    def _undone_fields(self, undone: Row, steps: Sequence[DiffStep], scene: Any) -> list[DiffStep]:
        """What an undo has to do to the unknown fields of `scene`, in which the rest is undone."""
        after = self.stored.at(undone.revision, undone.epoch)
        before = apply_changes(after, inverse(steps))
        fields: dict[Path, None] = {}
        for step, path in zip(steps, base_paths(before, steps), strict=True):
            if field := self._unknown.field_of(step, lambda: after):
                fields[path[: len(field)]] = None
            if field or (type(step) is Change and step.after is not ABSENT):
                self._check_unchanged(step, before, after, undone.revision, whole_row=bool(field))
        changes = (Change(path, value_at(scene, path), value_at(before, path)) for path in fields)
        return [change for change in changes if not same(change.before, change.after)]

    def _check_unchanged(
        self, step: DiffStep, before: Any, after: Any, revision: int, *, whole_row: bool
    ) -> None:
        """Raise `Conflict` if the unknown fields have changed since the commit that is undone.

        The undo has tested its rows already, but could not see those fields.
        """
        paths = rows_changed((), before, after, [step]) if whole_row else [step.path]
        for path in paths:
            if self._unknown.has_changed(value_at(after, path), value_at(self._known.value, path)):
                raise Conflict(
                    f"{describe(path)} changed after revision {revision}, and has fields that only "
                    "newer code knows. Make the change by hand."
                )
