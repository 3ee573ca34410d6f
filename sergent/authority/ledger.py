"""Where commits are kept. This protocol between an authority and its store is private."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any, Literal, NamedTuple, Protocol

from sergent.authority.history_rewrite import Steps, forget, no_such_row, reinsertion, row_in
from sergent.authority.proposal_table import MemoryProposals, ProposalTable, holds_row
from sergent.authority.snapshot import Version
from sergent.errors import HistoryExpired
from sergent.proposals.context import Effect
from sergent.scene.paths import ABSENT, Path
from sergent.scene.steps import DiffStep, apply_changes, inverse
from sergent.scene.validation import SceneType

WriterKind = Literal["run", "patch", "edit", "undo", "erase"]
CommitKind = Literal["plain", "exact", "rebased"]


class Entry(NamedTuple):
    """One commit as a ledger keeps it. Every value is sealed, and it holds a diff but no Scene."""

    revision: int
    run_id: str
    writer: WriterKind
    kind: CommitKind
    committed_at: datetime
    changes: tuple[DiffStep, ...]
    effects: tuple[Effect, ...]
    operations: Sequence[Mapping[str, Any]]
    metadata: Mapping[str, Any]
    undoes: int | None
    erased: bool = False
    """Whether it is an erase, or an erase has removed part of it."""

    def without_details(self) -> Entry:
        return self._replace(effects=(), operations=(), metadata={}, erased=True)


class Erasure(NamedTuple):
    path: Path
    past_only: bool


Decide = Callable[[Version, Any], tuple[Entry, Version]]
"""Given the head and the store's open transaction, it returns the next entry and version."""


class Ledger(Protocol):
    """The commits of one Scene. Any thread may read, and `append` needs the commit lock."""

    def head(self) -> Version:
        """The latest version. It never waits for a writer."""

    def oldest(self) -> int:
        """The earliest revision that `at` can give.

        Every later commit's Run ID is remembered, and a store remembers the earlier ones too.
        """

    def at(self, revision: int) -> Version:
        """A version no later than the head. Raises `HistoryExpired` before `oldest()`."""

    def entries(self, after: int, through: int) -> Sequence[Entry]:
        """The commits between two revisions, in order. Raises `HistoryExpired` like `at`."""

    def find(self, run_id: str) -> int | None:
        """The revision that a Run ID committed as."""

    def check_base(self, base: Version) -> None:
        """Raise if the store has been restored from a backup that lacks `base`."""

    def pinned(self, revision: int) -> Ledger:
        """A ledger that can read from `revision` on, even if this one drops those commits."""

    def append(self, run_id: str, decide: Decide, erases: Erasure | None = None) -> Entry | int:
        """Durably add the entry that `decide` gives, and return that very object.

        - If `run_id` has committed before, return its revision and do not call `decide`.
        - No other writer may commit between the reading of the head and the end of this call.
        - If `decide` raises, let the exception pass and keep nothing.
        - Call `decide` again only if its transaction is known to have been rolled back.
        - With `erases`, the same transaction removes that row from the history, from waiting
          proposals and effects, and from the new entry.
        """


class Store(Protocol):
    poll_seconds: float
    """How long a watcher waits before it looks for commits by other processes."""

    def _open(self, name: str, initial: Version, scene_type: SceneType) -> Ledger:
        """The ledger of one Scene, which starts as `initial` if it is new. This does no I/O."""

    def _proposals(self, scene_id: str) -> ProposalTable:
        """The table of one Scene's proposals. This does no I/O."""

    def _scrub(self) -> None:
        """Leave no byte of what has been deleted in the store's files, where that can be done."""


class MemoryLedger:
    """The ledger of an authority with no store. It keeps the head and the last `limit` commits."""

    def __init__(self, initial: Version, limit: int) -> None:
        self.proposals = MemoryProposals()
        self._head = initial
        self._first = initial.revision
        self._limit = limit
        self._by_revision: dict[int, Entry] = {}
        self._by_run: dict[str, int] = {}

    def head(self) -> Version:
        return self._head

    def oldest(self) -> int:
        return max(self._first, self._head.revision - self._limit)

    def at(self, revision: int) -> Version:
        head = self._head
        changes = [c for entry in self.entries(revision, head.revision) for c in entry.changes]
        return head._replace(value=apply_changes(head.value, inverse(changes)), revision=revision)

    def entries(self, after: int, through: int) -> Sequence[Entry]:
        try:
            return [self._by_revision[revision] for revision in range(after + 1, through + 1)]
        except KeyError:
            raise HistoryExpired(
                f"Revision {after} is older than this authority's history, which starts at "
                f"{self.oldest()}. Read the Scene again, or raise history_limit=."
            ) from None

    def find(self, run_id: str) -> int | None:
        revision = self._by_run.get(run_id, 0)
        entry = self._by_revision.get(revision)
        stands = entry and entry.run_id == run_id and revision <= self._head.revision
        return revision if stands else None

    def check_base(self, base: Version) -> None:
        pass

    def pinned(self, revision: int) -> Ledger:
        twin = MemoryLedger(self._head, self._limit)
        twin._first = revision
        entries = self.entries(revision, self._head.revision)
        twin._by_revision = {entry.revision: entry for entry in entries}
        return twin

    def append(self, run_id: str, decide: Decide, erases: Erasure | None = None) -> Entry | int:
        if run_id in self._by_run and (earlier := self.find(run_id)):
            return earlier
        entry, version = decide(self._head, None)
        self._by_revision[entry.revision] = entry if erases is None else self._erase(entry, erases)
        self._by_run[run_id] = entry.revision
        self._head = version  # set last, so that an `os.fork` sees all of a commit or none
        if forgotten := self._by_revision.pop(entry.revision - self._limit, None):
            del self._by_run[forgotten.run_id]
        return entry

    def _erase(self, entry: Entry, erases: Erasure) -> Entry:
        scene, path = self._head.value, erases.path
        forgotten = forget(self, path)
        paths = [location.path for location in forgotten.locations]
        touched, oldest = forgotten.touched, self.oldest()
        ended = self.proposals.end(lambda body: holds_row(body, paths, touched, oldest))
        if not (touched or ended) and row_in(scene, path) is ABSENT:
            raise no_such_row(path)
        rewritten = {}
        for revision, steps in forgotten.steps.items():
            old = self._by_revision[revision]._replace(changes=steps)
            rewritten[revision] = old.without_details() if revision in touched else old
        self._by_revision.update(rewritten)
        return entry._replace(changes=reinsertion(scene, path) if erases.past_only else ())

    # These two make it a `history_rewrite.HistoryReader`.

    def commits_naming(self, path: Path) -> Iterable[tuple[int, Steps]]:
        return [(revision, entry.changes) for revision, entry in self._by_revision.items()]

    def before(self, revision: int) -> Any:
        return self.at(revision - 1).value
