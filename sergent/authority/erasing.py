"""The Write for an erase. It removes the row, and the ledger then rewrites the history."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from sergent.authority.committer import Checked, Committer, Write
from sergent.authority.history_rewrite import row_in, without_row
from sergent.authority.ledger import Erasure
from sergent.authority.patch import Patch
from sergent.authority.rebase import conflicts_with_shown
from sergent.authority.rehearsal import verify
from sergent.authority.snapshot import Version
from sergent.errors import Conflict, HistoryExpired
from sergent.scene.diff import exact_diff
from sergent.scene.sealing import seal


def erase_write(
    committer: Committer,
    path: Sequence[Any],
    past_only: bool,
    run_id: str,
    metadata: Mapping[str, Any],
) -> Write:
    if not (isinstance(path, tuple | list) and path):
        raise TypeError(f'Give the path of a row, such as ("cards", "c1"), not {path!r}.')
    row = seal(tuple(path))
    try:
        hash(row)
    except TypeError:
        raise TypeError(f"{row!r} has a part that is no key. Give a tuple for a list.") from None

    def check(head: Version) -> Checked:
        if past_only:
            row_in(head.value, row)  # raises if the path is not that of a row
            return Checked("exact", head.value, ())
        after, changes = exact_diff(head.value, without_row(head.value, row))
        verify((committer.invariants,), head.value, after, changes)
        return Checked("exact", after, changes)

    return Write("erase", run_id, metadata, check, erases=Erasure(row, past_only))


def refuse_if_erased(committer: Committer, patch: Patch[Any]) -> None:
    """Raise `Conflict` if storing this Patch might keep a copy of an erased row. It may block."""
    ledger, head = committer.ledger, committer.ledger.head()
    if head.revision <= patch.base_revision or not conflicts_with_shown(patch, head.value, None):
        return
    with suppress(HistoryExpired):
        since = ledger.entries(max(patch.base_revision, ledger.oldest()), head.revision)
        if any(entry.writer == "erase" for entry in since):
            raise Conflict(
                f"Rows of this work have changed since revision {patch.base_revision}, and one may "
                "have been erased, so it was not stored. Read the Scene again and start over."
            )
