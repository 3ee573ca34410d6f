"""The Writes for a direct edit and for an undo.

Neither has Operations to replay. Each is a diff against its base, which `_merge` applies to the
head if the rows that it changes are still as they were.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from sergent.authority.committer import Checked, Committer, Write
from sergent.authority.ledger import Entry, Ledger
from sergent.authority.rehearsal import verify
from sergent.authority.rows import conflict_over, conflicts_in, row_conflict, rows_changed
from sergent.authority.snapshot import Version, check_exists
from sergent.authority.texts import base_texts, may_merge, merged_texts, rewound
from sergent.errors import Conflict, HistoryExpired, Reject
from sergent.scene.diff import exact_diff, seal_changes
from sergent.scene.shapes import fork
from sergent.scene.source_scene import prefetch
from sergent.scene.steps import DiffStep, apply_changes, inverse

S = TypeVar("S")


class Edit(Generic[S]):
    """The draft that a `with authority.edit()` block works on.

    Attributes:
        scene: A private copy of the Scene. Change it, or assign a new Scene.
        revision: In the block, the revision that the draft was made from. After the block, the
            revision that it was committed as.
    """

    __slots__ = ("revision", "scene")

    def __init__(self, base: Version) -> None:
        self.scene: S = fork(base.value)
        self.revision = base.revision


def version_at(ledger: Ledger, revision: int | None) -> Version:
    head = ledger.head()
    if revision is None:
        return head
    check_exists("revision", revision, head)
    return head if revision == head.revision else ledger.at(revision)


def edit_write(
    committer: Committer, base: Version, draft: object, run_id: str, metadata: Mapping[str, Any]
) -> Write:
    """The Write that commits the difference between `base` and `draft`."""
    after, changes = seal_changes(
        base.value, committer.invariants.scene_type.with_tables(draft, sealed=False)
    )
    return Write(
        "edit", run_id, metadata, lambda head: _merge(committer, base, after, changes, head)
    )


def undo_write(
    committer: Committer, revision: int, run_id: str, metadata: Mapping[str, Any]
) -> Write:
    """The Write that commits the inverse of the commit at `revision`."""
    try:
        return _undo_write(committer, revision, run_id, metadata)
    except (HistoryExpired, Reject):
        if committer.ledger.find(run_id) is None:
            raise
    # The commit to undo is gone, but this undo is a repeat, so the Write's check will not be
    # called.
    return Write("undo", run_id, metadata, _is_forgotten, undoes=revision)


def _is_forgotten(head: Version) -> Checked:
    raise HistoryExpired("That commit is older than this authority's history. See history_limit=.")


def _undo_write(
    committer: Committer, revision: int, run_id: str, metadata: Mapping[str, Any]
) -> Write:
    check_exists("revision", revision, seen := committer.ledger.head())
    if revision == committer.ledger.oldest() and revision in (0, committer.first_revision):
        raise Reject(f"Revision {revision} is the initial Scene, not a commit. See history().")
    if source := committer.source:

        def check_on_source(head: Version) -> Checked:
            made, unmade = source.undone(revision, head)
            base = head._replace(value=made, revision=revision)
            return _merge(committer, base, *exact_diff(made, unmade), head)

        return Write("undo", run_id, metadata, check_on_source, undoes=revision)
    base = version_at(committer.ledger, revision)
    entry = _to_undo(committer.ledger, revision)
    undone = apply_changes(base.value, inverse(entry.changes))
    after, changes = exact_diff(base.value, committer.invariants.scene_type.with_tables(undone))

    def check(head: Version) -> Checked:
        if head.revision != seen.revision:  # an erase since then may have removed one of its rows
            _to_undo(committer.ledger, revision)
        return _merge(committer, base, after, changes, head)

    return Write("undo", run_id, metadata, check, undoes=revision)


def _to_undo(ledger: Ledger, revision: int) -> Entry:
    [entry] = ledger.entries(revision - 1, revision)
    if entry.erased:
        raise erased_for_good(revision)
    return entry


def erased_for_good(revision: int) -> Reject:
    return Reject(
        f"Revision {revision} cannot be undone, since a row that it changed has been erased. "
        "Make the change by hand."
    )


def _merge(
    committer: Committer, base: Version, after: Any, changes: tuple[DiffStep, ...], head: Version
) -> Checked:
    """Apply to `head` the `changes` that took `base` to `after`, or raise `Conflict`."""
    committer.ledger.check_base(base)
    if base.origin != head.origin:
        raise Conflict("base= was read from another instance of this Scene. Read it again.")
    moved = head.revision != base.revision
    if moved or committer.source:  # a Source can change without a new revision
        rows = rows_changed(committer.rows, base.value, after, changes)
        if committer.source:
            prefetch(head.value, rows)
        types, seen = [committer.invariants.scene_type.annotation], head.value
        if may_merge(types, after, changes):
            seen = rewound(
                head.value, base_texts(base.value, [step.path for step in changes], rows)
            )
        if conflicts_in(rows, base.value, seen):
            raise conflict_over(conflicts_in(rows, base.value, head.value), base.revision)
        try:
            merged = apply_changes(seen, changes)
        except LookupError:  # the container of a new row has been removed
            paths = rows or dict.fromkeys(step.path[:-1] for step in changes)  # no rows: a reorder
            conflicts = [row_conflict(row, base.value, head.value, after) for row in paths]
            raise conflict_over(conflicts, base.revision) from None
        if seen is not head.value:
            merged = merged_texts(seen, merged, changes, head.value, base.revision)
        after, changes = exact_diff(head.value, merged)  # the key order differs in the head
    verify((committer.invariants,), head.value, after, changes)
    return Checked("rebased" if moved else "exact", after, changes)
