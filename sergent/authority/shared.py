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
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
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
from sergent.authority.snapshot import (
    Snapshot,
    Version,
    check_whole_number,
    snapshot_of,
    version_of,
)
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
    """Holds one Scene that Runs, Transactions and people change at the same time.

    Each writer works on the revision that it read, called its base, and holds no lock while it
    thinks. Commits are made one at a time, and each raises the revision by one. The authority
    detects conflicts, and keeps the history for `undo` and `watch`. It is safe to use from any task
    or thread.

    If the Scene is in a store or a Source, the plain methods block, and refuse to run on an event
    loop. Async code uses `aread`, `aedit`, `aundo`, `aerase` and `ahistory`.

    Args:
        scene: The initial Scene, which is copied, or a Source such as `SqlTables` or `Folder`. If
            `store` already has a Scene called `name`, that one is used.
        policy: What happens to a Run or a Transaction if anything has committed since its base.
            `"strict"` fails it with `stale_patch`. `"rebase"` applies its Operations again to the
            latest Scene, and fails only on a conflict.
        scene_type: The type to validate the Scene against, by default the class of `scene`.
        checks: Rules that every writer must keep. Each is given a `Transition`, and returns or
            yields each problem as a string.
            They are not run on the initial Scene.
        guards: Functions that run last in every commit. Each is given a `PendingCommit`, which also
            says who is writing, and returns or yields each objection as a string.
        rows: Path patterns that override the unit of conflict, such as `[("projects", "*", "tasks",
            "*")]`. By default a row is one entry of a mapping.
        name: Any text. The same name gives the same Scene ID, and a store needs one.
        revision: The revision of the initial Scene.
        history_limit: How many commits are kept in memory. A store keeps all of them.
        store: A `SqlStore` that keeps the Scene and its history. The database is not touched until
            the authority is first used.

    Raises:
        InvalidScene: The Scene breaks its type or a validator, or is not a tree of data.
        TypeError: An argument has the wrong type, or a hook has the wrong parameters.
        ValueError: An argument is not valid, or `store` is given without `name`.

    Example:
        ```python
        board = sg.SharedSceneAuthority(Board(cards={"c1": "todo"}), policy="rebase")
        result = sg.run_blocking(run, board, "Finish c1")
        board.undo(result.revision)
        ```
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
        if check_whole_number("history_limit", history_limit) == 0:
            raise ValueError("history_limit= must be at least 1.")
        if store is not None and not hasattr(store, "_open"):
            raise TypeError(f"store= is a sergent.stores.SqlStore, not {type(store).__name__}.")
        if store is not None and name is None:
            raise ValueError("A stored Scene is found by its name. Give name= with store=.")
        if isinstance(scene, Source):
            name, store = scene._defaults(name, store)
        scene_id = random_id("scene") if name is None else derived_id("scene", name)
        initial = Version(
            None, check_whole_number("revision", revision), scene_id, random_id("origin")
        )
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
        """The Scene's ID. It is derived from `name`, or is random if there is no name."""
        return self._committer.scene_id

    def read(self, *, revision: int | None = None) -> Snapshot[S]:
        """Read the current Scene, or a past one. It never waits for a writer.

        Args:
            revision: The revision to read, by default the latest.

        Returns:
            A Snapshot, which later commits do not change.

        Raises:
            HistoryExpired: The history has dropped that revision.
            Reject: There is no such revision, or it is a past revision of a Source.
            Failure: The store cannot be reached, or its data does not fit the classes.
            RuntimeError: The Scene is in a store or a Source, and this thread runs an event loop.
        """
        self._may_block("aread")
        return snapshot_of(version_at(self._committer.ledger, revision))

    async def aread(self, *, revision: int | None = None) -> Snapshot[S]:
        """Read the current Scene or a past one, without blocking the event loop.

        Args:
            revision: The revision to read, by default the latest.

        Returns:
            A Snapshot, which later commits do not change.

        Raises:
            HistoryExpired: The history has dropped that revision.
            Reject: There is no such revision, or it is a past revision of a Source.
            Failure: The store cannot be reached, or its data does not fit the classes.
        """
        read = partial(version_at, self._committer.ledger, revision)
        return snapshot_of(await self._committer.off_loop(read))

    async def aquery(self, function: Callable[[S], T]) -> T:
        """Call a function on a copy of the current Scene, without blocking the event loop.

        Use it to read a Source from async code. The function then runs on a thread, where it may
        fetch rows.

        Args:
            function: A plain function of the Scene. It should return rows or plain data, because a
                `Table` would fetch again when it is used.

        Returns:
            What the function returned.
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
        """Change the Scene directly, in a `with` block. The change commits when the block ends.

        It commits under either policy if the rows that it changes are unchanged since its base. No
        lock is held during the block, and if the block raises, nothing is committed.

        Args:
            base: The revision or the Snapshot that the person was looking at, by default the
                latest. For a Source it must be a Snapshot.
            metadata: Data of your own for guards and the history, such as who made the change.
            run_id: An ID from `run_id_from`. Each commits at most once, which makes a retry safe.

        Yields:
            The draft. Change `draft.scene`, or assign a new Scene to it.

        Raises:
            Conflict: A row that the edit changes has been changed since the base.
            HistoryExpired: `base` is a revision that the history has dropped.
            Reject: Validation, a check or a guard refused the change, or `base` is no revision.
            Failure: The store cannot be reached, or its data does not fit the classes.
            RuntimeError: The Scene is in a store or a Source, and this thread runs an event loop.

        Example:
            ```python
            with board.edit(metadata={"user": "ann"}) as draft:
                draft.scene.cards["c1"] = "done"
            ```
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
        """Change the Scene directly, in an `async with` block. It is `edit` for async code.

        Args:
            base: The revision or the Snapshot that the person was looking at, by default the
                latest. For a Source it must be a Snapshot.
            metadata: Data of your own for guards and the history, such as who made the change.
            run_id: An ID from `run_id_from`. Each commits at most once, which makes a retry safe.

        Yields:
            The draft. Change `draft.scene`, or assign a new Scene to it.

        Raises:
            Conflict: A row that the edit changes has been changed since the base.
            HistoryExpired: `base` is a revision that the history has dropped.
            Reject: Validation, a check or a guard refused the change, or `base` is no revision.
            Failure: The store cannot be reached, or its data does not fit the classes.
            RuntimeError: The Scene is a Source, whose rows the block would fetch on the event loop.
                Use a Transaction.
        """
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

        def note(made: Committed | Repeat) -> None:  # set even if the caller is cancelled
            draft.revision = made.revision

        await self._committer.lock.atake(partial(self._committer.commit, write), note)

    def undo(
        self, revision: int, *, metadata: Mapping[str, Any] | None = None, run_id: str | None = None
    ) -> int:
        """Reverse one commit, by making a new one.

        Later changes to other rows are kept. The commit's effects are not taken back.

        Args:
            revision: The revision of the commit to reverse.
            metadata: Data of your own for guards and the history, such as who made the change.
            run_id: An ID from `run_id_from`. Each commits at most once, which makes a retry safe.

        Returns:
            The revision of the new commit. Undo that one to redo.

        Raises:
            Conflict: A row that the commit changed has been changed again since.
            HistoryExpired: The history has dropped that commit.
            Reject: There is no such commit, a row of it has been erased, or validation, a check or
                a guard refused.
            RuntimeError: The Scene is in a store or a Source, and this thread runs an event loop.
        """
        self._may_block("aundo")
        return self._commit(undo_write(self._committer, revision, *_identity(run_id, metadata)))

    async def aundo(
        self, revision: int, *, metadata: Mapping[str, Any] | None = None, run_id: str | None = None
    ) -> int:
        """Reverse one commit, by making a new one. It is `undo` for async code.

        Args:
            revision: The revision of the commit to reverse.
            metadata: Data of your own for guards and the history, such as who made the change.
            run_id: An ID from `run_id_from`. Each commits at most once, which makes a retry safe.

        Returns:
            The revision of the new commit. Undo that one to redo.

        Raises:
            Conflict: A row that the commit changed has been changed again since.
            HistoryExpired: The history has dropped that commit.
            Reject: There is no such commit, a row of it has been erased, or validation, a check or
                a guard refused.
        """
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
        """Remove a row from the Scene and from its whole history. This cannot be undone.

        Use it to delete personal data. The commits that changed the row keep their other changes,
        but lose their Operations, effects and metadata.

        Args:
            path: The path of an entry in a `Table` or another mapping, such as `("cards", "c1")`.
                The row may have been deleted already.
            past_only: Whether to keep the row as it is, and erase only its past.
            metadata: Data of your own for guards and the history. Keep the row's data out of it.
            run_id: An ID from `run_id_from`. Each commits at most once, which makes a retry safe.

        Returns:
            The revision of the commit that erased it.

        Raises:
            Reject: The path names no row in the Scene or its history, or validation, a check or a
                guard refused.
            RuntimeError: The Scene is in a store or a Source, and this thread runs an event loop.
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
        """Remove a row from the Scene and from its whole history. It is `erase` for async code.

        Args:
            path: The path of an entry in a `Table` or another mapping, such as `("cards", "c1")`.
                The row may have been deleted already.
            past_only: Whether to keep the row as it is, and erase only its past.
            metadata: Data of your own for guards and the history. Keep the row's data out of it.
            run_id: An ID from `run_id_from`. Each commits at most once, which makes a retry safe.

        Returns:
            The revision of the commit that erased it.

        Raises:
            Reject: The path names no row in the Scene or its history, or validation, a check or a
                guard refused.
        """
        write = erase_write(self._committer, path, past_only, *_identity(run_id, metadata))
        return await self._committer.lock.atake(partial(self._erase, write), lambda made: made)

    def history(self, *, after: int | None = None, limit: int | None = None) -> list[Commit]:
        """List past commits.

        Args:
            after: List the commits that follow this revision. By default the latest are listed.
            limit: The most commits to list, by default the authority's `history_limit`.

        Returns:
            The commits, oldest first.

        Raises:
            HistoryExpired: The history has dropped the commits that follow `after`.
            Reject: `after` is later than the latest revision.
            RuntimeError: The Scene is in a store or a Source, and this thread runs an event loop.
        """
        self._may_block("ahistory")
        return self._history(after, limit)

    async def ahistory(self, *, after: int | None = None, limit: int | None = None) -> list[Commit]:
        """List past commits, without blocking the event loop.

        Args:
            after: List the commits that follow this revision. By default the latest are listed.
            limit: The most commits to list, by default the authority's `history_limit`.

        Returns:
            The commits, oldest first.

        Raises:
            HistoryExpired: The history has dropped the commits that follow `after`.
            Reject: `after` is later than the latest revision.
        """
        return await self._committer.off_loop(partial(self._history, after, limit))

    def watch(self, after: int | None = None) -> AsyncGenerator[Commit, None]:
        """Follow the commits as they are made, with `async for`.

        To keep a copy of the Scene up to date, read it first, and watch from the Snapshot's
        revision. A watcher that stops reading holds up no writer.

        Args:
            after: The revision to start after, by default the current one.

        Yields:
            Every later commit, in order and with no gap. The iteration does not end by itself.

        Raises:
            HistoryExpired: The watcher has fallen behind what the history keeps.
        """
        if after is None and not self._committer.does_io:
            after = self._committer.ledger.head().revision
        return follow(self._committer, after)

    def __repr__(self) -> str:
        return f"<SharedSceneAuthority of {self.scene_id}, {self._committer.policy}>"

    def _history(self, after: int | None, limit: int | None) -> list[Commit]:
        committer = self._committer
        most = self._history_limit if limit is None else check_whole_number("limit", limit)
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
        """Commit an erase, and then scrub the store's files.

        It scrubs after a repeat or a missing row too, since an earlier attempt may have crashed
        between the two steps.
        """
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
        """Raise if a blocking method is about to do I/O on an event loop's thread."""
        if self._committer.does_io and on_event_loop():
            raise RuntimeError(f"This would block the event loop on a store. Use {async_form}().")


def _identity(
    run_id: str | None, metadata: Mapping[str, Any] | None
) -> tuple[str, Mapping[str, Any]]:
    """The checked Run ID and metadata of an edit, an undo or an erase."""
    refuse_inside_hook()
    named = random_id("run") if run_id is None else check_id("run_id", run_id)
    return named, sealed_metadata(metadata)


def refuse_async_edit(authority: SharedSceneAuthority[Any]) -> None:
    if authority._committer.source:
        raise RuntimeError(
            "An async edit would fetch a Source's rows on the event loop. Use a Transaction "
            "(sg.begin), or edit() on a thread."
        )


def open_edit(
    authority: SharedSceneAuthority[S],
    base: int | Snapshot[S] | None,
    metadata: Mapping[str, Any] | None,
    run_id: str | None,
) -> AbstractAsyncContextManager[Edit[S]]:
    """`aedit`, also on a Source. There the block may use only the rows that `base` has fetched."""
    return authority._aedit(base, metadata, run_id)


def store_of(authority: SharedSceneAuthority[Any]) -> Any:
    """Its `SqlStore`, or `None` if it keeps its history in memory."""
    return authority._store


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
