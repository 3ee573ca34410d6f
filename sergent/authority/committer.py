"""The one commit path. Runs, Patches, edits, undo and erase differ only in their `Write`.

Under the commit lock, `Committer.commit`:

1. returns the earlier commit, if this Run ID has one;
2. has the `Write` produce a checked value for the current head;
3. runs the guards;
4. appends that very value to the ledger, so what was checked is what is committed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any, Generic, Literal, NamedTuple, TypeVar

import anyio.to_thread

from sergent.authority.commit_lock import CommitLock
from sergent.authority.ledger import CommitKind, Entry, Erasure, Ledger, WriterKind
from sergent.authority.patch import Patch
from sergent.authority.proposal_table import ProposalTable
from sergent.authority.rehearsal import Invariants, Plan
from sergent.authority.rows import Patterns
from sergent.authority.snapshot import Version
from sergent.authority.source import SourceLedger
from sergent.errors import Failure, HistoryExpired
from sergent.proposals.context import Effect
from sergent.proposals.hooks import Problems, in_hook, problems_from, refuse_if_any
from sergent.proposals.operation import Operation
from sergent.scene.changes import Changes, changes_between
from sergent.scene.shapes import fork
from sergent.scene.steps import DiffStep, apply_changes, inverse
from sergent.tuples import new_tuple
from sergent.waiting import Signal

S = TypeVar("S")
T = TypeVar("T")


class Checked(NamedTuple):
    """A value that has passed validation and checks against the head. It commits as it is."""

    kind: CommitKind
    after: Any
    changes: tuple[DiffStep, ...]
    effects: tuple[Effect, ...] = ()
    plan: Plan = ()
    wire: Sequence[Mapping[str, Any]] = ()


class Write(NamedTuple):
    """One writer's request to commit."""

    writer: WriterKind
    run_id: str
    metadata: Mapping[str, Any]
    check: Callable[[Version], Checked]
    """Given the head, it returns the value to commit, or raises to refuse."""
    patch: Patch[Any] | None = None
    approved: bool = False
    undoes: int | None = None
    erases: Erasure | None = None


class Committed(NamedTuple):
    """A commit that has been made, with the versions on either side of it."""

    entry: Entry
    before: Version
    after: Version
    repeated: bool = False

    @property
    def revision(self) -> int:
        return self.entry.revision


class Repeat(NamedTuple):
    """The outcome for a Run ID that has committed before."""

    revision: int
    ledger: Ledger
    source: SourceLedger | None

    def rebuilt(self) -> Committed:
        """The earlier commit, rebuilt from history. That may be slow, so do not hold the lock."""
        try:
            return self._from_history()
        except HistoryExpired:  # it was pruned, so only its revision is known
            after = self.ledger.head()._replace(revision=self.revision)
            entry = Entry(
                revision=self.revision,
                run_id="",
                writer="run",
                kind="exact",
                committed_at=datetime.now(UTC),
                changes=(),
                effects=(),
                operations=(),
                metadata={},
                undoes=None,
            )
            before = after._replace(revision=self.revision - 1)
            return Committed(entry, before, after, repeated=True)

    def _from_history(self) -> Committed:
        if self.source:
            head, [commit] = (
                self.source.head(),
                self.source.commits_between(self.revision - 1, self.revision),
            )
            was, now = commit.scenes()
            before = head._replace(value=was, revision=self.revision - 1)
            after = head._replace(value=now, revision=self.revision)
            return Committed(commit.entry, before, after, repeated=True)
        [entry] = self.ledger.entries(self.revision - 1, self.revision)
        after = self.ledger.at(self.revision)
        value = apply_changes(after.value, inverse(entry.changes))
        before = after._replace(value=value, revision=self.revision - 1)
        return Committed(entry, before, after, repeated=True)


class PendingCommit(Generic[S]):
    """What a guard is given: a commit that has passed every other test, and is about to be made.

    Attributes:
        run_id: The Run ID that it is made under.
        writer: What is writing: `"run"`, `"patch"`, `"edit"`, `"undo"` or `"erase"`.
        scene_id: The ID of the Scene.
        revision: The revision that the commit would make.
        patch: The Patch of a Run, a Transaction or `commit_patch`. An edit, an undo or an erase has
            `None`.
        approved: Whether an `approve` function said yes to it.
        undoes: For an undo, the revision that it reverses. Otherwise `None`.
        erases: For an erase, the path of the row, which `changes` may not mention. Otherwise
            `None`.
        transaction: The store's open database transaction, for writes of your own that must succeed
            or fail with the commit. In memory it is `None`.
    """

    def __init__(self, write: Write, head: Version, checked: Checked, transaction: Any) -> None:
        self._write, self._head, self._checked = write, head, checked
        self.run_id = write.run_id
        self.writer = write.writer
        self.scene_id = head.scene_id
        self.revision = head.revision + 1
        self.patch: Patch[S] | None = write.patch
        self.approved = write.approved
        self.undoes = write.undoes
        self.erases: tuple[Any, ...] | None = write.erases and fork(write.erases.path)
        self._on_rollback: list[Callable[[], object]] = []
        self.transaction = transaction

    @property
    def operations(self) -> tuple[Operation[S], ...]:
        """The Operations that would commit, after any rebase. An edit or an undo has none."""
        return fork(self._checked.plan)

    @property
    def changes(self) -> Changes:
        """What the commit would change in the current Scene."""
        return changes_between(self._head.value, self._checked.after, self._checked.changes)

    @property
    def effects(self) -> tuple[Effect, ...]:
        """The effects that the commit would emit."""
        return fork(self._checked.effects)

    @cached_property
    def metadata(self) -> Mapping[str, Any]:
        """The metadata that the writer gave, such as who is asking."""
        return fork(self._write.metadata)

    def on_rollback(self, callback: Callable[[], object]) -> None:
        """Have a function called if this commit fails, for example to log a refusal.

        It runs after the database transaction has ended, and while the commit lock is still held.

        Args:
            callback: A function of no arguments. What it raises becomes the commit's error.
        """
        self._on_rollback.append(callback)


_ONE_MORE_GUARD: ContextVar[Callable[[PendingCommit[Any]], None] | None] = ContextVar(
    "one_more_guard", default=None
)


@contextmanager
def one_more_guard(
    scene_id: str, run_id: str, guard: Callable[[PendingCommit[Any]], None]
) -> Iterator[None]:
    """Within the block, run `guard` ahead of the others when that Run ID commits to that Scene."""

    def if_it_is_that_one(commit: PendingCommit[Any]) -> None:
        if (commit.scene_id, commit.run_id) == (scene_id, run_id):
            guard(commit)

    token = _ONE_MORE_GUARD.set(if_it_is_that_one)
    try:
        yield
    finally:
        _ONE_MORE_GUARD.reset(token)


class Committer:
    """The private half of a `SharedSceneAuthority`: its ledger, its lock and its rules."""

    def __init__(
        self,
        ledger: Ledger,
        *,
        scene_id: str,
        first_revision: int,
        policy: Literal["strict", "rebase"],
        invariants: Invariants,
        guards: Sequence[Callable[[PendingCommit[Any]], Problems]],
        rows: Patterns,
        poll_seconds: float | None,
        source: SourceLedger | None,
        proposals: ProposalTable,
    ) -> None:
        self.ledger = ledger
        self.proposals = proposals
        self.source = source
        """The same object as `ledger` if the Scene is a Source, and otherwise `None`."""
        self.scene_id = scene_id
        self.first_revision = first_revision
        self.policy = policy
        self.invariants = invariants
        self.rows = rows
        self.poll_seconds = poll_seconds
        self.does_io = poll_seconds is not None
        self.lock = CommitLock(does_io=self.does_io)
        self.commits = self.erases = 0
        """This and `erases` count what this process has done, so that watchers can notice."""
        self.on_commit = Signal()
        self.guards = guards

    def commit(self, write: Write) -> Committed | Repeat:
        """Make the commit, or find that it is a repeat. The caller holds the commit lock."""
        made: Committed | None = None
        judged: list[PendingCommit[Any]] = []
        guards = (first, *self.guards) if (first := _ONE_MORE_GUARD.get()) else self.guards

        def decide(head: Version, transaction: Any) -> tuple[Entry, Version]:
            nonlocal made
            with in_hook:
                checked = write.check(head)
                for guard in guards:
                    judged.append(PendingCommit(write, head, checked, transaction))
                    refuse_if_any(problems_from(guard, judged[-1]), "A guard refused the commit")
            value, changes = checked.after, checked.changes
            if self.source:
                value, changes = self.source.write(head, value, changes)
            revision = head.revision + 1
            after = new_tuple(
                Version, (value, revision, head.scene_id, head.origin, None, head.fetches)
            )
            entry = new_tuple(
                Entry,
                (
                    revision,
                    write.run_id,
                    write.writer,
                    checked.kind,
                    datetime.now(UTC),
                    changes,
                    checked.effects,
                    checked.wire,
                    write.metadata,
                    write.undoes,
                    write.erases is not None,
                ),
            )
            made = new_tuple(Committed, (entry, head, after, False))
            return entry, after

        try:
            entry = self.ledger.append(write.run_id, decide, write.erases)
        except Exception:
            with in_hook:
                for callback in [each for pending in judged for each in pending._on_rollback]:
                    callback()
            raise
        if isinstance(entry, int):  # the revision of this Run ID's earlier commit
            return self._repeat_of(entry)
        assert made
        self.commits += 1
        self.erases += write.erases is not None
        if self.on_commit.waiters:
            self.on_commit.notify()
        return made

    def earlier_commit(self, run_id: str) -> Repeat | None:
        """This Run ID's commit, if any. Hold the commit lock, so that history cannot drop it."""
        revision = self.ledger.find(run_id)
        return None if revision is None else self._repeat_of(revision)

    def _repeat_of(self, revision: int) -> Repeat:
        return Repeat(revision, self.ledger.pinned(revision - 1), self.source)

    def check_lineage(self, base: Version, head: Version, *, may_be_repeat: bool) -> None:
        """Refuse a base from which this authority cannot tell whether the Run has committed."""
        self.ledger.check_base(base)
        if base.origin != head.origin or base.revision > head.revision:
            cause = "was made on another instance of this Scene"
        elif may_be_repeat and not self.does_io and base.revision < self.ledger.oldest():
            cause = "is older than this authority's history (see history_limit=)"
        else:
            return
        raise Failure(
            f"The Patch {cause}, so it may have been committed already. Start a new Run.",
            kind="patch_expired",
            metadata={"base_revision": base.revision, "current_revision": head.revision},
        )

    async def revision_of(self, run_id: str) -> int | None:
        """The revision that a Run ID committed as, if the ledger remembers one."""
        return await self.off_loop(partial(self.ledger.find, run_id))

    async def entry_of(self, run_id: str) -> Entry | None:
        if (revision := await self.revision_of(run_id)) is None:
            return None
        try:
            return (await self.off_loop(partial(self.ledger.entries, revision - 1, revision)))[0]
        except HistoryExpired:
            return None

    async def off_loop(self, read: Callable[[], T]) -> T:
        """Call something that reads the ledger, without blocking the event loop on a store."""
        if self.does_io:
            return await anyio.to_thread.run_sync(read, abandon_on_cancel=True)
        return read()
