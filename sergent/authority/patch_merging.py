"""Applies `texts.py` to a Patch: finds the base values of its Texts, and merges its replay."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from sergent.authority.committer import Committer
from sergent.authority.edits import version_at
from sergent.authority.patch import Patch
from sergent.authority.rehearsal import Invariants, Rehearsal, scene_types
from sergent.authority.snapshot import Version
from sergent.authority.texts import may_merge, merged_texts, rewound
from sergent.errors import Conflict, HistoryExpired, Reject
from sergent.scene.diff import exact_diff
from sergent.scene.json_keys import path_from_json
from sergent.scene.paths import value_at


async def stored_base(committer: Committer, patch: Patch[Any]) -> Version | None:
    """The base of a Patch that was loaded from text, if a merge may need it.

    Rebuilding a past revision can be slow, so call this before taking the commit lock.
    """
    if patch._proposed.base.value is None and patch._document.get("texts") and not committer.source:
        with suppress(HistoryExpired, Reject):  # `check_lineage` will give a better error
            read = partial(version_at, committer.ledger, patch.base_revision)
            return await committer.off_loop(read)
    return None


def with_base_texts(
    committer: Committer, patch: Patch[Any], head: Version, old_base: Version | None
) -> Version:
    """`head`, with each Text that the Patch changes put back to its base value.

    It is `head` itself if there is nothing to merge.
    """
    if committer.policy == "strict":
        return head
    if patch._proposed.base.value is not None:
        texts = patch._base_texts()
    else:
        texts = {}
        for each in patch._document.get("texts", ()):
            path = path_from_json(head.value, each["path"])
            if type(was := value_at(old_base.value, path) if old_base else each.get("base")) is str:
                texts[path] = was
    scene = rewound(head.value, texts)
    return head if scene is head.value else head._replace(value=scene)


def merged(
    all_invariants: Sequence[Invariants],
    patch: Patch[Any],
    replay: Rehearsal,
    seen: Any,
    current: Any,
) -> Rehearsal:
    """Merge into `current` what `replay` did to `seen`, the Scene from `with_base_texts`."""
    if not may_merge(scene_types(all_invariants), replay.after, replay.changes, replay.effects):
        raise Conflict(
            f"A Text changed after revision {patch.base_revision}, and cannot be merged, since "
            "the plan would now do more than change Texts. Start a new Run."
        )
    after = merged_texts(seen, replay.after, replay.changes, current, patch.base_revision)
    after, changes = exact_diff(current, after)
    return replay._replace(after=after, changes=changes)
