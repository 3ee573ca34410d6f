"""A Run ID commits once. Is a second attempt the same work again, or other work that is lost?"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Literal

from sergent.authority.committer import Repeat
from sergent.authority.ledger import Entry
from sergent.authority.patch import Draft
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


def with_proposal(metadata: Mapping[str, Any], rules: PlanRules, draft: Draft) -> Mapping[str, Any]:
    if callable(rules.rebase) or draft.inputs.target is not None or _has_gaps(draft):
        return {**metadata, _PROPOSED: _digest(draft)}
    return metadata


def refuse_other_work(repeat: Repeat, rules: PlanRules, draft: Draft, use: RunIdUse) -> None:
    """Once a commit has been pruned or erased, any work under its Run ID counts as the same."""
    try:
        [entry] = repeat.ledger.entries(repeat.revision - 1, repeat.revision)
    except HistoryExpired:
        return
    if entry.erased:
        return
    if (use != "request" or RESUMED in entry.metadata) and not _is_same(entry, rules, draft):
        raise run_id_used(draft.inputs.run_id, repeat.revision)


def run_id_used(run_id: str, revision: int) -> Failure:
    return Failure(
        f"{run_id} has committed other Operations, as revision {revision}, and these were not "
        "committed. Start again, under a new Run ID.",
        kind="run_id_used",
        metadata={"revision": revision},
    )


def _is_same(entry: Entry, rules: PlanRules, draft: Draft) -> bool:
    if _PROPOSED in entry.metadata:
        return bool(entry.metadata[_PROPOSED] == _digest(draft))
    try:  # decoded, since one value can be written in several ways
        committed = rules.decoder.decode({"operations": list(entry.operations)})
    except Failure:
        return False
    return not _has_gaps(draft) and [*map(wire_form, committed)] == [*map(wire_form, draft.plan)]


def _has_gaps(draft: Draft) -> bool:
    """Whether a drop has left Operations with other new IDs than their order would give."""
    return bool(draft.plan) and draft.places[-1] >= len(draft.plan)


def _digest(draft: Draft) -> str:
    plan = [wire_form(operation) for operation in draft.plan]
    return fingerprint([plan, list(draft.places), json_form(draft.inputs.target)])
