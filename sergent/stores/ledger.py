"""One Scene's commits in a database. The head is kept in memory, and follows the log's tail."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import sqlalchemy as sa

from sergent.authority.ledger import Decide, Entry
from sergent.authority.snapshot import Version
from sergent.errors import Failure, HistoryExpired
from sergent.stores.codec import Codec
from sergent.stores.database import Database, check_still_open
from sergent.stores.form import Form
from sergent.stores.head import Head, Loader, follow
from sergent.stores.log import ROW_COST, Claim, Log
from sergent.stores.outbox import enqueue
from sergent.stores.past import entries_between, value_at

T = TypeVar("T")
_logger = logging.getLogger("sergent.stores")
_LARGE_SNAPSHOT = 256 * 1024
"""From about this size a commit would notice the wait, so a thread writes the snapshot."""


class _Detour(Exception):
    """Rolls the transaction back, for something that must be done outside it."""


class _Sent(NamedTuple):
    """A commit as it was written, for when the connection drops and the next attempt finds it."""

    entry: Entry
    details: str
    head: Head
    owes_snapshot: bool

    def is_in(self, log: Log, claim: Claim) -> bool:
        """Another process may have committed the same Run ID while this one was cut off."""
        revision = self.entry.revision
        return claim.earlier == revision and (
            log.commits(revision - 1, revision, details=True)[0].details == self.details
        )


class _Repeat(Exception):
    def __init__(self, revision: int, ours: _Sent | None) -> None:
        self.revision, self.ours = revision, ours


class SqlLedger:
    def __init__(self, database: Database, form: Form, loader: Loader, effects: Codec) -> None:
        self.url = database.url
        self.codec = form.codec
        self._effects_codec = effects
        self._database = database
        self._form = form
        self._loader = loader
        self._head: Head | None = None
        self._keeping = threading.Lock()
        self._loading = threading.Lock()

    def head(self) -> Version:
        return self._latest().version

    def oldest(self) -> int:
        return self._known().first_revision

    def at(self, revision: int) -> Version:
        head = self._covering(revision, revision)
        if revision == head.version.revision:
            return head.version
        value = self._read(head, lambda log: value_at(log, self._form, head, revision))
        return head.version._replace(value=value, revision=revision)

    def entries(self, after: int, through: int) -> Sequence[Entry]:
        head = self._covering(after, through)
        if after >= through:
            return []
        return self._read(head, lambda log: entries_between(log, self._form, head, after, through))

    def find(self, run_id: str) -> Entry | None:
        revision = self._read(self._known(), lambda log: log.find(run_id))
        return None if revision is None else self.entries(revision - 1, revision)[0]

    def append(self, run_id: str, decide: Decide) -> Entry:
        sent: _Sent | None = None

        def attempt(connection: sa.Connection) -> _Sent:
            nonlocal sent
            log = Log(connection, known.key)
            claim = log.claim(run_id, known.version.revision)
            if claim.earlier is not None:
                # Asked here, so that an outage now still counts as one during the commit.
                raise _Repeat(claim.earlier, sent if sent and sent.is_in(log, claim) else None)
            head = follow(log, self._form, known, claim.revision, claim.epoch)
            if head is None or head.filled or head.version.revision != claim.revision:
                raise _Detour
            entry, version = decide(self._keep(head).version, connection)
            check_still_open(connection)
            changes, details = (
                self.codec.dump_changes(entry.changes),
                self._form.dump_details(entry),
            )
            log.add_commit(
                revision=entry.revision,
                run_id=run_id,
                epoch=head.epoch,
                layout=self._form.layout,
                changes=changes,
                details=details,
            )
            if claim.outbox and entry.effects:
                enqueue(log, self._effects_codec, entry)
            added = len(changes) + ROW_COST
            head = head._replace(version=version, weight=head.weight + added)
            sent = _Sent(entry, details, head, head.owes_snapshot(added))
            return sent

        known = self._known()
        while True:
            try:
                made = self._database.write(attempt, idempotent=True)
                break
            except _Repeat as repeat:
                if repeat.ours is None:
                    return self.entries(repeat.revision - 1, repeat.revision)[0]
                made = repeat.ours
                break
            except _Detour:
                known = self._latest()
                if known.filled:
                    known = self._keep(self._loader.reshape())
            except Failure as failure:
                if failure.kind == "commit_unknown":
                    failure.metadata["run_id"] = run_id
                raise
        self._keep(made.head)
        if made.owes_snapshot:
            self._snapshot(made.head)
        return made.entry

    def _snapshot(self, head: Head) -> None:
        weight = 0
        with _only_logged(head):
            head = self._loader.recount(head)
            if head.weight < head.interval:  # another process has written one lately
                weight = head.weight
            elif head.weight < _LARGE_SNAPSHOT:
                self._write_snapshot(head)
            else:
                self._database.in_background(partial(self._write_snapshot, head))
        with self._keeping:
            if self._head:
                self._head = self._head._replace(interval=head.interval, weight=weight)

    def _write_snapshot(self, head: Head) -> None:
        with _only_logged(head):
            self._loader.snapshot(head)

    def _read(self, head: Head, work: Callable[[Log], T]) -> T:
        return self._database.read(lambda connection: work(Log(connection, head.key)))

    def _known(self) -> Head:
        return self._head or self._reload(None)

    def _latest(self) -> Head:
        known = self._head
        if known is None:
            return self._reload(None)

        def catch_up(log: Log) -> Head | None:
            revision, epoch = log.position()
            if revision < known.version.revision:
                raise Failure(
                    f"The database has this Scene at revision {revision}, and this process has "
                    f"seen {known.version.revision}. If it was restored, restart the process.",
                    kind="store_damaged",
                )
            if known.is_far_behind(revision):
                return None
            return follow(log, self._form, known, revision, epoch)

        head = self._read(known, catch_up)
        return self._reload(known) if head is None else self._keep(head)

    def _covering(self, earliest: int, latest: int) -> Head:
        head = self._known()
        if earliest < head.first_revision:
            raise HistoryExpired(
                f"Revision {earliest} is older than this Scene's history, which starts at "
                f"{head.first_revision}. Read the Scene again."
            )
        return head if latest <= head.version.revision else self._latest()

    def _reload(self, stale: Head | None) -> Head:
        with self._loading:  # many requests may arrive at once, and one load serves them all
            if self._head is stale:
                return self._keep(self._loader.load())
        return self._latest()

    def _keep(self, head: Head) -> Head:
        """The later of `head` and the one that is kept."""
        with self._keeping:
            kept = self._head
            if kept is None or _position(head) > _position(kept):
                kept = self._head = head
            return kept


def _position(head: Head) -> tuple[int, int, bool]:
    return head.version.revision, head.epoch, not head.filled


@contextmanager
def _only_logged(head: Head) -> Iterator[None]:
    """The commit stands already, so a snapshot that fails is only a longer tail to read."""
    try:
        yield
    except Exception:
        _logger.warning("No snapshot of %s was written.", head.version.scene_id, exc_info=True)
