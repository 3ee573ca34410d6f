"""A Run ID commits once. Is a second attempt the same work again, or other work that is lost?"""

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
"""What a Run ID stands for. If it has committed, that answers the same request, or only the same
Operations. One that was drawn at random is new."""

RESUMED = "sergent.resumed"
"""A metadata key, set once the Patch of a one-plan Run is resumed and so may have been altered."""

_PROPOSED = "sergent.proposed"
"""A commit's metadata key: a digest of the work, where its Operations alone do not tell it."""


def with_proposal(
    metadata: Mapping[str, Any], rules: PlanRules, proposed: ProposedPlan
) -> Mapping[str, Any]:
    if callable(rules.rebase) or proposed.inputs.target is not None or _has_gaps(proposed):
        return {**metadata, _PROPOSED: _digest(proposed)}
    return metadata


def refuse_other_work(
    repeat: Repeat, rules: PlanRules, proposed: ProposedPlan, use: RunIdUse
) -> None:
    """Once a commit has been pruned or erased, any work under its Run ID counts as the same."""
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
    """Whether a drop has left Operations with other new IDs than their order would give."""
    return bool(proposed.plan) and proposed.places[-1] >= len(proposed.plan)


def _digest(proposed: ProposedPlan) -> str:
    plan = [wire_form(operation) for operation in proposed.plan]
    return fingerprint([plan, list(proposed.places), json_form(proposed.inputs.target)])
