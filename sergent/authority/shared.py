"""`SharedSceneAuthority`: the holder of a Scene that people and Runs edit at once."""

from __future__ import annotations

from collections.abc import (
    AsyncGenerator,
    AsyncIterator,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Generic, Literal, TypeVar, overload

from sergent.authority.committer import Committed, Committer, PendingCommit, Repeat, Write
from sergent.authority.edits import Edit, edit_write, undo_write, version_at
from sergent.authority.erasing import erase_write
from sergent.authority.history import Commit, follow, latest_history, read_history
from sergent.authority.ledger import Ledger, MemoryLedger, Store
from sergent.authority.proposal_table import ProposalTable
from sergent.authority.rehearsal import Invariants
from sergent.authority.rows import check_patterns
from sergent.authority.snapshot import Snapshot, Version, check_revision, snapshot_of, version_of
from sergent.authority.source import Source, call_hooks
from sergent.errors import Reject
from sergent.ids import check_id, derived_id, random_id
from sergent.proposals.context import sealed_metadata
from sergent.proposals.hooks import Problems, check_hook, check_hooks, refuse_inside_hook
from sergent.scene.changes import Transition
from sergent.scene.sealing import seal_scene
from sergent.scene.shapes import fork
from sergent.scene.source_scene import in_memory
from sergent.scene.validation import SceneType
from sergent.waiting import on_event_loop

S = TypeVar("S")
T = TypeVar("T")


class SharedSceneAuthority(Generic[S]):
    """Holds one Scene and its revision. It is safe across tasks and threads.

    Under `policy="strict"` any commit since a Run's base fails it; under `"rebase"` its Operations
    are replayed. `checks` and `guards` bind every writer. `rows` overrides the unit of conflict.
    In memory the last `history_limit` commits are kept; a `store` keeps them all, under `name`.
    A Source, such as `sergent.stores.SqlTables` or `Folder`, may stand in place of the value.
    """

    # From `S | Source[S]` alone, mypy cannot tell what `S` is.
    @overload
    def __init__(
        self,
        scene: Source[S],
        *,
        policy: Literal["strict", "rebase"] = ...,
        scene_type: Any = ...,
        checks: Iterable[Callable[[Transition[S]], Problems]] = ...,
        guards: Iterable[Callable[[PendingCommit[S]], Problems]] = ...,
        rows: Iterable[Sequence[object]] = ...,
        name: str | None = ...,
        revision: int = ...,
        history_limit: int = ...,
        store: Store | None = ...,
    ) -> None: ...
    @overload
    def __init__(
        self,
        scene: S,
        *,
        policy: Literal["strict", "rebase"] = ...,
        scene_type: Any = ...,
        checks: Iterable[Callable[[Transition[S]], Problems]] = ...,
        guards: Iterable[Callable[[PendingCommit[S]], Problems]] = ...,
        rows: Iterable[Sequence[object]] = ...,
        name: str | None = ...,
        revision: int = ...,
        history_limit: int = ...,
        store: Store | None = ...,
    ) -> None: ...
    def __init__(
        self,
        scene: S | Source[S],
        *,
        policy: Literal["strict", "rebase"] = "strict",
        scene_type: Any = None,
        checks: Iterable[Callable[[Transition[S]], Problems]] = (),
        guards: Iterable[Callable[[PendingCommit[S]], Problems]] = (),
        rows: Iterable[Sequence[object]] = (),
        name: str | None = None,
        revision: int = 0,
        history_limit: int = 10_000,
        store: Store | None = None,
    ) -> None:
        if policy not in ("strict", "rebase"):
            raise ValueError(f'policy= is "strict" or "rebase", not {policy!r}.')
        if not isinstance(name, str | None):
            raise TypeError(f"name= is text, not {name!r}.")
        if check_revision("history_limit", history_limit) == 0:
            raise ValueError("history_limit= must be at least 1.")
        if store is not None and not hasattr(store, "_open"):
            raise TypeError(f"store= is a sergent.stores.SqlStore, not {type(store).__name__}.")
        if store is not None and name is None:
            raise ValueError("A stored Scene is found by its name. Give name= with store=.")
        if isinstance(scene, Source):
            name, store = scene._defaults(name, store)
        scene_id = random_id("scene") if name is None else derived_id("scene", name)
        initial = Version(None, check_revision("revision", revision), scene_id, random_id("origin"))
        ledger: Ledger
        source = None
        if isinstance(scene, Source):
            if scene_type not in (None, scene.scene_type):
                raise ValueError("A Source has its own scene_type. Leave scene_type= out.")
            declared = SceneType(scene.scene_type)
            ledger = source = scene._open(name, initial._replace(fetches=True), store)
        else:
            declared = SceneType(type(scene) if scene_type is None else scene_type)
            initial = initial._replace(value=declared.with_tables(in_memory(seal_scene(scene))))
            declared.validate(initial.value)
            ledger = (
                MemoryLedger(initial, history_limit)
                if store is None
                else store._open(name or "", initial, declared)
            )
        if isinstance(ledger, MemoryLedger):
            proposals: ProposalTable = ledger.proposals
        else:
            assert store
            proposals = store._proposals(scene_id)
        self._history_limit, self._store = history_limit, store
        self._committer = Committer(
            ledger,
            source=source,
            scene_id=scene_id,
            first_revision=revision,
            policy=policy,
            invariants=Invariants(declared, check_hooks("checks=", checks, "transition")),
            guards=check_hooks("guards=", guards, "commit"),
            rows=check_patterns(rows),
            poll_seconds=None if store is None else store.poll_seconds,
            proposals=proposals,
        )

    @property
    def scene_id(self) -> str:
        return self._committer.scene_id

    def read(self, *, revision: int | None = None) -> Snapshot[S]:
        """The current Scene, which never waits for a writer, or a past one."""
        self._may_block("aread")
        return snapshot_of(version_at(self._committer.ledger, revision))

    async def aread(self, *, revision: int | None = None) -> Snapshot[S]:
        read = partial(version_at, self._committer.ledger, revision)
        return snapshot_of(await self._committer.off_loop(read))

    async def aquery(self, function: Callable[[S], T]) -> T:
        """Call `function` with a copy of the current Scene, where it may fetch a Source's rows.

        Return plain data or rows from it. A Table would fetch again when it is used.
        """
        check_hook("aquery's argument", function, "scene")
        head = version_of(await self.aread())
        return await call_hooks(head, None, lambda: function(fork(head.value)))

    @contextmanager
    def edit(
        self,
        base: int | Snapshot[S] | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> Iterator[Edit[S]]:
        """Commit what the block does to `draft.scene`, or raise `Conflict` or `Reject`.

        `base` is what the person was looking at. A `run_id` makes a retry safe: it commits once.
        """
        self._may_block("aedit")
        identity, version = _identity(run_id, metadata), self._base(base)
        draft: Edit[S] = Edit(version)
        yield draft
        draft.revision = self._commit(edit_write(self._committer, version, draft.scene, *identity))

    @asynccontextmanager
    async def aedit(
        self,
        base: int | Snapshot[S] | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> AsyncIterator[Edit[S]]:
        """`edit`, for async code. On a Source use a Transaction, which fetches off the loop."""
        refuse_async_edit(self)
        async with self._aedit(base, metadata, run_id) as draft:
            yield draft

    @asynccontextmanager
    async def _aedit(
        self, base: int | Snapshot[S] | None, metadata: Mapping[str, Any] | None, run_id: str | None
    ) -> AsyncIterator[Edit[S]]:
        """On a Source, the block may use only the rows that `base` has fetched."""
        identity = _identity(run_id, metadata)
        version = await self._committer.off_loop(partial(self._base, base))
        draft: Edit[S] = Edit(version)
        yield draft
        write = edit_write(self._committer, version, draft.scene, *identity)

        def note(made: Committed | Repeat) -> None:  # even a cancelled caller can then tell
            draft.revision = made.revision

        await self._committer.lock.atake(partial(self._committer.commit, write), note)

    def undo(
        self, revision: int, *, metadata: Mapping[str, Any] | None = None, run_id: str | None = None
    ) -> int:
        """Commit the inverse of one commit and return the new revision. No effect is retracted."""
        self._may_block("aundo")
        return self._commit(undo_write(self._committer, revision, *_identity(run_id, metadata)))

    async def aundo(
        self, revision: int, *, metadata: Mapping[str, Any] | None = None, run_id: str | None = None
    ) -> int:
        prepare = partial(undo_write, self._committer, revision, *_identity(run_id, metadata))
        commit = partial(self._committer.commit, await self._committer.off_loop(prepare))
        return await self._committer.lock.atake(commit, lambda made: made.revision)

    def erase(
        self,
        path: Sequence[Any],
        *,
        past_only: bool = False,
        metadata: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> int:
        """Remove a row, such as `("cards", "c1")`, from the Scene and all its past, for good.

        With `past_only` the row stays as it is now. It returns the new revision.
        """
        self._may_block("aerase")
        write = erase_write(self._committer, path, past_only, *_identity(run_id, metadata))
        return self._committer.lock.take(partial(self._erase, write))

    async def aerase(
        self,
        path: Sequence[Any],
        *,
        past_only: bool = False,
        metadata: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> int:
        write = erase_write(self._committer, path, past_only, *_identity(run_id, metadata))
        return await self._committer.lock.atake(partial(self._erase, write), lambda made: made)

    def history(self, *, after: int | None = None, limit: int | None = None) -> list[Commit]:
        """Up to `limit` commits, oldest first: those that follow `after`, or else the latest."""
        self._may_block("ahistory")
        return self._history(after, limit)

    async def ahistory(self, *, after: int | None = None, limit: int | None = None) -> list[Commit]:
        return await self._committer.off_loop(partial(self._history, after, limit))

    def watch(self, after: int | None = None) -> AsyncGenerator[Commit, None]:
        """Every commit after a revision, by default the current one, in order and with no gap.

        A watcher that falls behind the history gets `HistoryExpired`.
        """
        if after is None and not self._committer.does_io:
            after = self._committer.ledger.head().revision
        return follow(self._committer, after)

    def __repr__(self) -> str:
        return f"<SharedSceneAuthority of {self.scene_id}, {self._committer.policy}>"

    def _history(self, after: int | None, limit: int | None) -> list[Commit]:
        committer = self._committer
        most = self._history_limit if limit is None else check_revision("limit", limit)
        return (
            latest_history(committer, most)
            if after is None
            else read_history(committer, after, most)
        )

    def _base(self, base: int | Snapshot[S] | None) -> Version:
        if isinstance(base, Snapshot):
            return base_version(self._committer, base)
        if base is not None and self._committer.source:
            raise TypeError(
                "Other programs write to this Scene too, so a revision does not say what the "
                "person saw. Give the Snapshot from read() as base=."
            )
        return version_at(self._committer.ledger, base)

    def _commit(self, write: Write) -> int:
        return self._committer.lock.take(partial(self._committer.commit, write)).revision

    def _erase(self, write: Write) -> int:
        """A repeat scrubs too, and so does finding no row: the last try may have ended early."""
        try:
            revision = self._committer.commit(write).revision
        except Reject as refusal:
            if self._store and refusal.kind == "not_found":
                self._store._scrub()
            raise
        if self._store:
            self._store._scrub()
        return revision

    def _may_block(self, async_form: str) -> None:
        if self._committer.does_io and on_event_loop():
            raise RuntimeError(f"This would block the event loop on a store. Use {async_form}().")


def _identity(
    run_id: str | None, metadata: Mapping[str, Any] | None
) -> tuple[str, Mapping[str, Any]]:
    refuse_inside_hook()
    named = random_id("run") if run_id is None else check_id("run_id", run_id)
    return named, sealed_metadata(metadata)


def refuse_async_edit(authority: SharedSceneAuthority[Any]) -> None:
    if authority._committer.source:
        raise RuntimeError(
            "An async edit would fetch a Source's rows on the event loop. Use a Transaction "
            "(sg.begin), or edit() on a thread."
        )


def committer_of(authority: SharedSceneAuthority[Any]) -> Committer:
    return authority._committer


async def revision_of(authority: SharedSceneAuthority[Any], run_id: str) -> int | None:
    """The revision that a Run ID committed as, if the authority remembers one."""
    return await authority._committer.revision_of(run_id)


def base_version(committer: Committer, base: Snapshot[Any]) -> Version:
    version = version_of(base) if isinstance(base, Snapshot) else None
    if version is None or version.origin is None or version.scene_id != committer.scene_id:
        raise ValueError("base= must be a Snapshot read from this authority: read(revision=n).")
    return version
