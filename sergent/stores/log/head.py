"""The latest version of a stored Scene in memory, and bringing it up to date from the log."""

from typing import Any, NamedTuple

from sergent.authority.snapshot import Version
from sergent.stores.codec.unknown_fields import (
    Defaults,
    UnknownFields,
)
from sergent.stores.database.database import Database
from sergent.stores.log.filtered_log import FilteredLog
from sergent.stores.log.mapper import SceneMapper
from sergent.stores.log.statements import ROW_COST, Log, Mark, Rewritten
from sergent.stores.log.stored_scenes import StoredVersion

_SMALLEST_INTERVAL = 64 * 1024
"""However small a Scene is, a snapshot costs as much as several commits."""
LARGE_SNAPSHOT = 256 * 1024
"""From about this size a commit would notice the wait, so a thread writes the snapshot."""


class Head(NamedTuple):
    """A version of the Scene, with all that a process must know to commit on it."""

    version: Version
    key: int
    """The `id` of the Scene's row."""
    stamp: int
    first_revision: int
    """The oldest revision of the history when the Scene was loaded."""
    epoch: int
    upgraded_at: int
    """The commits up to this revision predate the last upgrade function."""
    interval: int
    """The weight of commits after which a snapshot is due.

    It is the size of the Scene, so a commit's share of the next snapshot is in proportion to its
    own change, however large the Scene is.
    """
    weight: int
    """The weight of the commits since the last snapshot that this process knows of."""
    defaults: Defaults
    """The fields that have a default in any writer's classes, as the next snapshot lists them."""
    unknown: UnknownFields | None
    """The stored fields that this program's classes lack."""
    stored: Any
    """If there are unknown fields, the whole Scene with them, in stand-ins."""
    filled: bool = False
    """Whether new fields were given defaults. The Scene must then be stored before a commit."""
    has_unrecorded_defaults: bool = False
    """Whether `defaults` has fields that the stored list lacks. Older code needs them listed."""
    must_store_now: bool = False
    """Whether other processes would load another value, so it must be stored before any use."""

    @property
    def mark(self) -> Mark:
        return Mark(self.key, self.version.revision, self.stamp)

    @property
    def must_store_before_commit(self) -> bool:
        return self.filled or self.has_unrecorded_defaults

    def log(self, database: Database) -> Log:
        return Log(database.read, self.mark, self.epoch)

    def filtered(self, log: Log, mapper: SceneMapper) -> Log:
        """`log` without the stored fields that this program's classes lack."""
        if self.unknown is None:
            return log
        known = StoredVersion(self.version.revision, self.epoch, self.stored, self.interval)
        return FilteredLog(log, self.unknown, known, self.upgraded_at, mapper.upgrades)

    def is_far_behind(self, revision: int) -> bool:
        """Whether loading the latest snapshot is less work than replaying up to `revision`."""
        return (revision - self.version.revision) * ROW_COST > 4 * self.interval

    def owes_snapshot(self, added: int) -> bool:
        """Whether this process should write a snapshot, after a commit of weight `added`.

        That falls to the process whose commit completes the interval. In case it has died, any
        process does it a quarter of an interval later.
        """
        return self.weight - added < self.interval <= self.weight or (
            self.weight >= 1.25 * self.interval
        )


def follow(log: Log, mapper: SceneMapper, head: Head, revision: int, epoch: int) -> Head | None:
    """`head` with the commits up to `revision` applied, or `None` if it must be loaded afresh."""
    if epoch != head.epoch:
        return None
    if revision <= head.version.revision:
        return head
    filtered_log, decoder = head.filtered(log, mapper), mapper.codec.decoder()
    try:
        rows = filtered_log.commits(head.version.revision, revision)
        stored = (
            filtered_log.stored.at(revision, epoch)
            if isinstance(filtered_log, FilteredLog)
            else None
        )
    except Rewritten:
        return None
    value = mapper.replay(head.version.value, rows, decoder)
    if any(row.layout != mapper.layout for row in rows):
        mapper.check(value, head.version.value)
    if decoder.invented:
        return None
    return head._replace(
        version=head.version._replace(value=value, revision=revision),
        stamp=rows[-1].stamp,
        weight=head.weight + weight_of(rows),
        filled=head.filled or decoder.filled,
        stored=stored,
    )


def weight_of(rows: Any) -> int:
    return sum(len(row.changes) + ROW_COST for row in rows)


def interval_for(size: int) -> int:
    return max(size, _SMALLEST_INTERVAL)
