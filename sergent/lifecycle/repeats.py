"""Decides what a second attempt to commit under one Run ID means.

If it is the same work again, it is a repeat, and succeeds with the first commit. If it is other
work, reporting success would silently lose it, so it fails with `run_id_used`.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from sergent.authority.committer import Repeat
from sergent.authority.ledger import Entry
from sergent.authority.patch import ProposedPlan
from sergent.authority.rehearsal import PlanRules
from sergent.errors import Failure, HistoryExpired
from sergent.proposals.operation import wire_form
from sergent.scene.fingerprint import fingerprint
from sergent.scene.json_form import json_form

RunIdUse = Literal["new", "request", "operations"]
"""What counts as the same work under a Run ID.

- `"new"`: the ID was just drawn at random, so it cannot have committed.
- `"request"`: the ID stands for a request, and any plan for that request is the same work.
- `"operations"`: only the same Operations are the same work.
"""

RESUMED = "sergent.resumed"
"""The metadata key that marks a one-plan Run's Patch as resumed, and so perhaps altered."""

_PROPOSED = "sergent.proposed"
"""The metadata key of a digest of the work as it was proposed. See `with_proposal`."""


def with_proposal(
    metadata: Mapping[str, Any], rules: PlanRules, proposed: ProposedPlan
) -> Mapping[str, Any]:
    """`metadata`, with a digest of the work if the commit's Operations will not identify it.

    That is so with a rebase function, a Target or a dropped Operation.
    """
    if callable(rules.rebase) or proposed.inputs.target is not None or _has_gaps(proposed):
        return {**metadata, _PROPOSED: _digest(proposed)}
    return metadata


def refuse_other_work(
    repeat: Repeat, rules: PlanRules, proposed: ProposedPlan, use: RunIdUse
) -> None:
    """Raise `run_id_used` unless the earlier commit was this same work.

    A pruned or erased commit cannot be compared, and counts as the same.
    """
    try:
        [entry] = repeat.ledger.entries(repeat.revision - 1, repeat.revision)
    except HistoryExpired:
        return
    if entry.erased:
        return
    if (use != "request" or RESUMED in entry.metadata) and not _is_same(entry, rules, proposed):
        raise run_id_used(proposed.inputs.run_id, repeat.revision)


def run_id_used(run_id: str, revision: int) -> Failure:
    return Failure(
        f"{run_id} has committed other Operations, as revision {revision}, and these were not "
        "committed. Start again, under a new Run ID.",
        kind="run_id_used",
        metadata={"revision": revision},
    )


def _is_same(entry: Entry, rules: PlanRules, proposed: ProposedPlan) -> bool:
    if _PROPOSED in entry.metadata:
        return bool(entry.metadata[_PROPOSED] == _digest(proposed))
    try:  # decoded, since one value can be written in several ways
        committed = rules.decoder.decode({"operations": list(entry.operations)})
    except Failure:
        return False
    return not _has_gaps(proposed) and [*map(wire_form, committed)] == [
        *map(wire_form, proposed.plan)
    ]


def _has_gaps(proposed: ProposedPlan) -> bool:
    """Whether a drop has left a gap in the `place`s, from which Operations derive new IDs."""
    return bool(proposed.plan) and proposed.places[-1] >= len(proposed.plan)


def _digest(proposed: ProposedPlan) -> str:
    plan = [wire_form(operation) for operation in proposed.plan]
    return fingerprint([plan, list(proposed.places), json_form(proposed.inputs.target)])
