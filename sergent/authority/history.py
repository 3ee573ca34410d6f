"""Reading past commits, and following new ones."""

from __future__ import annotations

import contextlib
from collections.abc import AsyncGenerator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

import anyio
import anyio.lowlevel
import attrs

from sergent.authority.committer import Committer
from sergent.authority.ledger import Entry, WriterKind
from sergent.authority.snapshot import Version, check_exists
from sergent.authority.source import LeftOut
from sergent.errors import HistoryExpired
from sergent.proposals.context import Effect
from sergent.scene.changes import Changes
from sergent.scene.shapes import fork
from sergent.scene.steps import apply_changes, inverse

_WATCH_BATCH = 256
_NOTHING = LeftOut()


@attrs.frozen(kw_only=True)
class Commit:
    """One entry in a Scene's history, as `history` and `watch` give it.

    Attributes:
        revision: The revision that the commit made.
        run_id: The Run ID that it was made under. Edits, undos and erases have one too.
        writer: What made it: `"run"`, `"patch"`, `"edit"`, `"undo"` or `"erase"`. A Transaction
            counts as a `"run"`.
        committed_at: When it was made.
        changes: What it changed.
        effects: What its Operations emitted.
        operations: Its Operations as JSON, since their classes may be gone by the time that a
            stored commit is read.
        metadata: The metadata that its writer gave.
        undoes: For an undo, the revision that it reversed. Otherwise `None`.
        erased: Whether it is an erase, or changed a row that was erased later. If so, it cannot be
            undone.
    """

    revision: int
    run_id: str
    writer: WriterKind
    committed_at: datetime
    changes: Changes
    effects: tuple[Effect, ...]
    operations: Sequence[Mapping[str, Any]]
    metadata: Mapping[str, Any]
    undoes: int | None
    erased: bool = False
    _left_out: LeftOut = attrs.field(default=_NOTHING, repr=False)


class _Rewinder:
    """Rebuilds the Scene before and after any of a list of consecutive commits, on demand.

    History keeps only diffs, so it applies them, backwards or forwards, from the Scene that it last
    built.
    """

    def __init__(self, last: Version, entries: Sequence[Entry]) -> None:
        self._entries = entries
        self._cursor = len(entries), last.value  # the value before the entry of that index

    def around(self, index: int) -> tuple[Any, Any]:
        position, value = self._cursor
        between = self._entries[min(position, index) : max(position, index)]
        changes = [change for entry in between for change in entry.changes]
        before = apply_changes(value, changes if position <= index else inverse(changes))
        after = apply_changes(before, self._entries[index].changes)
        self._cursor = index + 1, after
        return before, after


def latest_history(committer: Committer, limit: int) -> list[Commit]:
    ledger = committer.ledger
    while True:
        # Another thread's commit may push the oldest one out while it is being read.
        with contextlib.suppress(HistoryExpired):
            after = max(ledger.oldest(), ledger.head().revision - limit)
            return read_history(committer, after, limit)


def read_history(committer: Committer, after: int, limit: int) -> list[Commit]:
    ledger = committer.ledger
    head = ledger.head()
    check_exists("after", after, head)
    through = min(head.revision, after + limit)
    if committer.source:
        logged = committer.source.commits_between(after, through)
        return [_commit(e, Changes(e.changes, scenes), out) for e, scenes, out in logged]
    entries = ledger.entries(after, through)
    rewinder = _Rewinder(head if through == head.revision else ledger.at(through), entries)
    return [
        _commit(entry, Changes(entry.changes, partial(rewinder.around, index)))
        for index, entry in enumerate(entries)
    ]


def left_out_of(commit: Commit) -> LeftOut:
    return commit._left_out


def _commit(entry: Entry, changes: Changes, left_out: LeftOut = _NOTHING) -> Commit:
    return Commit(
        revision=entry.revision,
        run_id=entry.run_id,
        writer=entry.writer,
        committed_at=entry.committed_at,
        changes=changes,
        effects=fork(entry.effects),
        operations=fork(tuple(entry.operations)),
        metadata=fork(entry.metadata),
        undoes=entry.undoes,
        erased=entry.erased,
        left_out=left_out,
    )


async def follow(committer: Committer, after: int | None) -> AsyncGenerator[Commit, None]:
    """Yield each commit after `after`. A watcher keeps only its position and one batch."""
    ledger = committer.ledger
    position = (await committer.off_loop(ledger.head)).revision if after is None else after
    while True:
        await anyio.lowlevel.checkpoint()
        seen, erases = committer.commits, committer.erases
        batch = await committer.off_loop(partial(read_history, committer, position, _WATCH_BATCH))
        for commit in batch:
            if committer.erases != erases:  # the rest may hold the row, so it is read again
                break
            yield commit
            position += 1
        if not batch:
            await _next_commit(committer, seen)


async def _next_commit(committer: Committer, seen: int) -> None:
    with anyio.move_on_after(committer.poll_seconds):
        await committer.on_commit.until(lambda: committer.commits != seen)
