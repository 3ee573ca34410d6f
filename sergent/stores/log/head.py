"""The latest version of a stored Scene, and following the log from it."""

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
    defaults: Defaults
    unknown: UnknownFields | None
    """The stored fields that this program's classes lack."""
    stored: Any
    """If there are any such, the Scene with them, in stand-ins."""
    filled: bool = False
    """It has defaults for new fields, which the database must learn before they are changed."""
    has_unrecorded_defaults: bool = False
    """Its classes have fields with defaults that other programs must first be told to keep."""
    must_store_now: bool = False
    """It differs from what other processes would load, so it must be stored before it is used."""

    @property
    def mark(self) -> Mark:
        return Mark(self.key, self.version.revision, self.stamp)

    @property
    def must_store_before_commit(self) -> bool:
        """Whether something has to be stored before a commit can be made on it."""
        return self.filled or self.has_unrecorded_defaults

    def log(self, database: Database) -> Log:
        return Log(database.read, self.mark, self.epoch)

    def filtered(self, log: Log, mapper: SceneMapper) -> Log:
        """`log`, less what this program's classes have no place for."""
        if self.unknown is None:
            return log
        known = StoredVersion(self.version.revision, self.epoch, self.stored, self.interval)
        return FilteredLog(log, self.unknown, known, self.upgraded_at, mapper.upgrades)

    def is_far_behind(self, revision: int) -> bool:
        """Whether the latest snapshot is a shorter way there than the log."""
        return (revision - self.version.revision) * ROW_COST > 4 * self.interval

    def owes_snapshot(self, added: int) -> bool:
        """It falls to the commit that ends the interval. Others give its process time to do it."""
        return self.weight - added < self.interval <= self.weight or (
            self.weight >= 1.25 * self.interval
        )


def follow(log: Log, mapper: SceneMapper, head: Head, revision: int, epoch: int) -> Head | None:
    """`head` moved on to a position, or `None` if it must be loaded afresh."""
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
