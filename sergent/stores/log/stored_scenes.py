"""A Scene at any revision as it is stored: in stand-ins, whatever classes this program has."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from sergent.scene.steps import DiffStep, apply_changes, inverse
from sergent.stores.codec.stand_ins import STAND_INS
from sergent.stores.log.statements import ROW_COST, Log, Row


class StoredVersion(NamedTuple):
    revision: int
    epoch: int
    value: Any
    size: int
    """About the length of its text."""


class StoredScenes:
    """Rebuilds revisions from a snapshot, or from the last one it gave if that is less work."""

    def __init__(self, log: Log, known: StoredVersion | None = None) -> None:
        self._log, self._known = log, known

    def at(self, revision: int, epoch: int) -> Any:
        """The Scene at a revision in an epoch.

        An epoch may start with new fields or an upgrade, so one revision can differ between two.
        """
        known = self._known
        is_near = known and abs(revision - known.revision) * ROW_COST <= known.size
        if not (known and is_near and known.epoch == epoch):
            snapshot = self._log.snapshot_before(revision, epoch)
            value = STAND_INS.loads(self._log.value_of(snapshot))
            known = StoredVersion(snapshot.revision, epoch, value, snapshot.size)
        rows = self._log.commits(*sorted((known.revision, revision)))
        steps = steps_in(rows)
        value = apply_changes(known.value, steps if revision > known.revision else inverse(steps))
        self._known = known._replace(revision=revision, value=value)
        return value


def steps_in(commits: Iterable[Row]) -> list[DiffStep]:
    return [step for row in commits for step in STAND_INS.steps(row.changes)]
