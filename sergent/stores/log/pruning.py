"""Dropping a Scene's older history while others write. It needs none of the Scene's classes.

A pruned commit keeps its row with no text, so its Run ID and its stamp are still known.
"""

import time
from contextlib import suppress
from datetime import datetime
from functools import partial

import sqlalchemy as sa

from sergent.stores.codec.stand_ins import STAND_INS
from sergent.stores.database.database import Database
from sergent.stores.log.details import revision_at
from sergent.stores.log.file_versions import drop_unused_versions, has_versions
from sergent.stores.log.opening import SOURCE_LAYOUT, mark_of
from sergent.stores.log.schema import commits, outbox, scenes, snapshots
from sergent.stores.log.snapshots import Header, drop_stray_pieces, write_snapshot
from sergent.stores.log.statements import Log, Rewritten, Row
from sergent.stores.log.stored_scenes import StoredScenes

_BATCH = 1000
_PAUSE_SECONDS = 0.005
"""Between batches, so that a process that polls for SQLite's lock gets it."""
_MIXED_LAYOUT = "mixed"


def prune(database: Database, scene: Row, before: int | datetime) -> int:
    """Returns the oldest revision that is left. If it is interrupted, a second call finishes it."""
    log, first = Log(database.read, mark_of(scene)), None
    while first is None:
        with suppress(Rewritten):  # by an erase, or by another prune
            first = _cut(database, log.scene(), before)
    has_text = commits.c.scene == scene.id, commits.c.revision <= first, commits.c.changes != ""
    earliest = sa.select(commits.c.revision).where(*has_text).order_by(commits.c.revision).limit(1)
    start = database.read(lambda connection: connection.scalar(earliest))
    for after in range(first - 1 if start is None else start - 1, first, _BATCH):
        through = min(after + _BATCH, first)
        database.write(partial(clear_through, log, after, through), idempotent=True)
        time.sleep(_PAUSE_SECONDS)
    if database.read(partial(has_versions, scene=scene)):  # it is a folder's
        database.write(
            lambda c: drop_unused_versions(c, log.within(c).scene(lock=True)), idempotent=True
        )
    return first


def _blank_commits(scene: int, after: int, through: int) -> sa.Update:
    """Empty the commits in a range, except those whose effects are still queued.

    An erase needs the changes of those, to tell whether their effects concern the erased row.
    """
    queued = sa.select(outbox.c.revision).where(outbox.c.scene == scene)
    return (
        commits.update()
        .where(commits.c.scene == scene, commits.c.revision.between(after + 1, through))
        .where(commits.c.changes != "", commits.c.revision.not_in(queued))
        .values(changes="", details="")
    )


def _blank_snapshots(transaction: sa.Connection, scene: int, through: int, first: Row) -> None:
    """Delete or empty the snapshots up to a revision that precede the snapshot `first`."""
    c = snapshots.c
    precedes = sa.tuple_(c.revision, c.epoch) < (first.revision, first.epoch)
    old = c.scene == scene, c.revision <= through, precedes
    is_commits = sa.exists().where(
        commits.c.scene == c.scene, commits.c.revision == c.revision, commits.c.stamp == c.stamp
    )
    transaction.execute(snapshots.delete().where(*old, is_commits))
    # The rest began an epoch and have stamps of their own. An idle process may have one as its
    # mark, so their rows stay.
    blank = snapshots.update().values(value="", size=0, pieces=None, defaults=None)
    transaction.execute(blank.where(*old, c.size > 0))
    drop_stray_pieces(transaction, scene, through)


def _cut(database: Database, scene: Row, before: int | datetime) -> int:
    """Move the start of the history, after writing a snapshot there. Returns that revision."""
    log = Log(database.read, mark_of(scene), scene.epoch)
    if isinstance(before, datetime):
        before = revision_at(scene, before, partial(log.commits, details=True))
    first: int = min(before, scene.revision)
    if first <= scene.first_revision:
        return int(scene.first_revision)
    base = log.snapshot_before(first, scene.epoch)
    if base.revision < first:
        [commit] = log.commits(first - 1, first)
        header = Header.of(base)._replace(revision=first, epoch=commit.epoch, stamp=commit.stamp)
        if base.layout == SOURCE_LAYOUT:
            write_snapshot(database, log, header, [log.value_of(base)])
        else:
            text = STAND_INS.dump_pieces(StoredScenes(log).at(first, commit.epoch))
            write_snapshot(database, log, header._replace(layout=_MIXED_LAYOUT), text)

    def move_start(transaction: sa.Connection) -> None:
        log.within(transaction).lock_history(first, share=False)
        transaction.execute(scenes.update().filter_by(id=scene.id).values(first_revision=first))

    database.write(move_start, idempotent=True)
    return first


def clear_through(log: Log, after: int, through: int, transaction: sa.Connection) -> None:
    """Empty the rows of pruned commits and snapshots between two revisions."""
    log = log.within(transaction)
    scene = log.scene(lock=True)
    transaction.execute(_blank_commits(scene.id, after, through))
    start = log.snapshot_before(scene.first_revision, scene.epoch)
    _blank_snapshots(transaction, scene.id, through, start)
