"""`SqlLedger`: the commits of one Scene in a database.

- The head is kept in memory. A read asks the database for its latest revision, and applies the
  commits that other processes have made since.
- A commit is one transaction. It locks the Scene's row, brings the head up to date, calls `decide`
  and appends the result.
- The head in memory only moves forward, and only to what has been committed.
- Loading may write, so it never happens inside a commit's transaction.
- A snapshot is written after its commit, which stands even if the snapshot fails.
"""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

import sergent.stores.fork_safety as fork_safety
from sergent.authority.history_rewrite import reinsertion, without_row
from sergent.authority.ledger import Decide, Entry, Erasure, Ledger
from sergent.authority.snapshot import Version
from sergent.errors import Failure
from sergent.stores.codec.codec import Codec
from sergent.stores.codec.stand_ins import STAND_INS
from sergent.stores.database.database import Database, check_still_open
from sergent.stores.log.details import dump_details
from sergent.stores.log.erasing import Eraser
from sergent.stores.log.filtered_log import FilteredLog
from sergent.stores.log.head import LARGE_SNAPSHOT, Head, follow
from sergent.stores.log.history import entries_between, value_at
from sergent.stores.log.loading import Loader
from sergent.stores.log.mapper import SceneMapper
from sergent.stores.log.outbox import enqueue
from sergent.stores.log.scene_erasing import erase_row
from sergent.stores.log.schema import new_stamp
from sergent.stores.log.statements import ROW_COST, Log, Rewritten, expired

T = TypeVar("T")
_logger = logging.getLogger("sergent.stores")


class _HeadNotReady(Exception):
    """Rolls the commit back, because the head must first be loaded or stored outside it."""


class _Sent(NamedTuple):
    """A commit as it was written, for when the connection drops and the next attempt finds it."""

    entry: Entry
    head: Head
    owes_snapshot: bool


class _Repeat(Exception):
    """Rolls the commit back, because its Run ID has committed. With `ours`, this call did that."""

    def __init__(self, revision: int, ours: _Sent | None) -> None:
        self.revision, self.ours = revision, ours


class SqlLedger:
    """The `Ledger` of a stored Scene. That protocol says what each public method does."""

    def __init__(
        self, database: Database, mapper: SceneMapper, loader: Loader, effects: Codec
    ) -> None:
        self.url = database.url
        self.codec = mapper.codec
        self._effects_codec = effects
        self._database = database
        self._mapper = mapper
        self._loader = loader
        self._head: Head | None = None
        self._pruned_to = 0
        self._token = new_stamp()
        self._new_locks()
        fork_safety.in_child(self, SqlLedger._new_locks)

    def _new_locks(self) -> None:
        self._head_lock = threading.Lock()
        self._load_lock = threading.Lock()

    def head(self) -> Version:
        return self._version(self._latest())

    def oldest(self) -> int:
        return max(self._cached_head().first_revision, self._pruned_to)

    def at(self, revision: int) -> Version:
        def read(log: Log, head: Head) -> Version:
            if revision == head.version.revision:
                return self._version(head)
            value = value_at(log, self._mapper, head, revision)
            return self._version(head)._replace(value=value, revision=revision)

        return self._from_history(revision, revision, read)

    def entries(self, after: int, through: int) -> Sequence[Entry]:
        def read(log: Log, head: Head) -> Sequence[Entry]:
            return (
                entries_between(log, self._mapper, head, after, through) if after < through else []
            )

        return self._from_history(after, through, read)

    def find(self, run_id: str) -> int | None:
        return self._log(self._cached_head()).find(run_id)

    def check_base(self, base: Version) -> None:
        """Fail as `store_damaged` if `base` is from a history that a restore has replaced.

        A version from this ledger needs no check. It precedes the head, whose mark every statement
        checks.
        """
        if base.read_at and base.read_at[0] != self._token:
            Log(self._database.read, base.read_at[1]).position()

    def _version(self, head: Head) -> Version:
        return head.version._replace(read_at=(self._token, head.mark))

    def pinned(self, revision: int) -> Ledger:
        return self

    def append(self, run_id: str, decide: Decide, erases: Erasure | None = None) -> Entry | int:
        sent: _Sent | None = None

        def attempt(connection: sa.Connection) -> _Sent:
            nonlocal sent
            known, stamp = self._cached_head(), new_stamp()
            log = self._log(known).within(connection)
            claim = log.claim(run_id, stamp)
            if claim.earlier is not None:
                # Ask inside the transaction, so that an outage now is handled as one during the
                # commit.
                is_ours = sent and log.is_ours(claim, sent.head.mark)
                raise _Repeat(claim.earlier, sent if is_ours else None)
            head = follow(log, self._mapper, known, claim.revision, claim.epoch)
            if (
                head is None
                or head.must_store_before_commit
                or head.version.revision != claim.revision
            ):
                raise _HeadNotReady
            kept = self._advance_head(head, known)
            if kept.stamp != head.stamp:  # another thread has seen more than the database holds
                raise _HeadNotReady
            entry, version = decide(kept.version, connection)
            check_still_open(connection)
            if erases:
                changes, head = self._erase(connection, log, kept, erases)
            else:
                changes = self.codec.dump_changes(entry.changes)
                if isinstance(filtered_log := kept.filtered(log, self._mapper), FilteredLog):
                    changes, stored = filtered_log.whole_commit(changes, entry.undoes)
                    head = head._replace(stored=stored)
            log.add_commit(
                revision=entry.revision,
                run_id=run_id,
                epoch=head.epoch,
                layout=self._mapper.layout,
                stamp=stamp,
                changes=changes,
                details=dump_details(self.codec, entry),
            )
            added = len(changes) + ROW_COST
            head = head._replace(version=version, stamp=stamp, weight=head.weight + added)
            if entry.effects and (claim.outbox or self._loader.outbox):
                enqueue(connection, head.mark, self._effects_codec, entry)
            sent = _Sent(entry, head, head.owes_snapshot(added))
            return sent

        self._cached_head()  # loading may write, so it cannot wait for the transaction
        while True:
            try:
                made = self._database.write(attempt, idempotent=True)
                break
            except _Repeat as repeat:
                if repeat.ours is None:
                    return repeat.revision
                made = repeat.ours
                break
            except Rewritten as pruned:  # only an undo reads an old commit here
                raise expired(pruned.first_revision - 1, pruned.first_revision) from None
            except _HeadNotReady:
                known = self._latest()
                if known.filled:
                    loaded = (
                        known if known.has_unrecorded_defaults else None
                        # Without `loaded` it reads the Scene again, to learn the filled defaults.
                    )
                    self._advance_head(self._loader.reshape(known.mark, loaded), known)
                elif known.has_unrecorded_defaults:
                    self._advance_head(self._loader.record_defaults(known), known)
            except Failure as failure:
                if failure.kind == "commit_unknown":
                    failure.metadata["run_id"] = run_id
                raise
        self._advance_head(made.head, None)
        if made.owes_snapshot:
            self._snapshot(made.head)
        return made.entry

    def _erase(
        self, transaction: sa.Connection, log: Log, head: Head, erases: Erasure
    ) -> tuple[str, Head]:
        """Erase a row. Returns the changes to log for that, and the head in its new epoch."""
        scene, eraser = head.version.value, Eraser(self._database, transaction, log)
        path = erase_row(eraser, log, self._mapper, scene, erases.path)
        head = head._replace(epoch=head.epoch + 1)
        if not erases.past_only:
            stored = head.unknown and without_row(head.stored, path)
            return self.codec.dump_changes(()), head._replace(stored=stored)
        if head.unknown:
            return STAND_INS.dump_changes(reinsertion(head.stored, path)), head
        return self.codec.dump_changes(reinsertion(scene, erases.path)), head

    def _snapshot(self, head: Head) -> None:
        """Write a snapshot if one is still due, on a thread if it is large."""

        def write() -> None:
            with _logging_errors(head):
                counted = self._loader.recount(head)
                is_due = counted.weight >= counted.interval  # unless another has written one lately
                self._add_weight(counted.interval, 0 if is_due else counted.weight)
                if is_due:
                    self._loader.snapshot(head)

        self._add_weight(head.interval, -head.weight)
        if head.weight < LARGE_SNAPSHOT:
            write()
        else:
            self._database.in_background(write)

    def _add_weight(self, interval: int, added: int) -> None:
        with self._head_lock:
            if head := self._head:
                self._head = head._replace(interval=interval, weight=max(0, head.weight + added))

    def _log(self, head: Head) -> Log:
        return head.log(self._database)

    def _cached_head(self) -> Head:
        """The head in memory, which may be behind the database. The first call loads it."""
        return self._head or self._reload(None)

    def _latest(self) -> Head:
        """The head, brought up to date with the database."""
        known = self._head
        if known is None:
            return self._reload(None)
        log = self._log(known)
        revision, epoch, self._pruned_to = log.position()
        if known.is_far_behind(revision):
            return self._reload(known)
        head = follow(log, self._mapper, known, revision, epoch)
        return self._reload(known) if head is None else self._advance_head(head, known)

    def _from_history(self, earliest: int, latest: int, read: Callable[[Log, Head], T]) -> T:
        """Call `read` for a range of revisions, and again if a prune or an erase interrupts it."""
        head = self._cached_head()
        while earliest >= self.oldest():
            head = head if latest <= head.version.revision else self._latest()
            with suppress(Rewritten):
                return read(head.filtered(self._log(head), self._mapper), head)
            head = self._latest()
        raise expired(earliest, self.oldest())

    def _reload(self, stale: Head | None) -> Head:
        with self._load_lock:  # many requests may arrive at once, and one load serves them all
            if self._head is stale:
                return self._advance_head(self._loader.load(stale), stale)
        return self._latest()

    def _advance_head(self, head: Head, since: Head | None) -> Head:
        """Make `head` the head in memory, unless that is later already. Returns the later one.

        `since` is the head that `head` was derived from, if another thread may have replaced that.
        """
        while True:
            with self._head_lock:
                kept = self._head
                if kept and (kept is head or _position(kept) >= _position(head)):
                    return kept
                if kept is None or since is None or kept.stamp == since.stamp:
                    self._head = head
                    return head
            # Another thread set `kept` meanwhile. If a restore has lost that commit, fail here and
            # do not hide it behind the new head.
            self._log(kept).position()
            since = kept


def _position(head: Head) -> tuple[int, int, bool]:
    return head.version.revision, head.epoch, not head.must_store_before_commit


@contextmanager
def _logging_errors(head: Head) -> Iterator[None]:
    """Log a snapshot's failure. Its commit stands, and readers only have more to replay."""
    try:
        yield
    except Rewritten:  # an erase or a prune has outdated it
        pass
    except Exception:
        _logger.warning("No snapshot of %s was written.", head.version.scene_id, exc_info=True)
