"""A Run's provisional turn: what its turn will be if its proposal is committed as it stands.

It is saved in the Run's log when the Run starts to wait for approval. It keeps what only that Run
knows, such as the model's message and usage, in case a reviewer commits the proposal or another
process takes the Run over.
"""

import json
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sergent.flows.result import FlowResult
from sergent.session.turns import Turn, completed_turn
from sergent.web.responses import Json


class ExternalCommit(NamedTuple):
    """A commit under a Run's ID that the Run did not make itself, such as a reviewer's."""

    revision: int
    operations: tuple[Json, ...]


def provisional_turn(flow_result: FlowResult[Any, Any], *, is_turn: bool) -> Json:
    """Return the turn's fields as JSON. Only a session's turn keeps what its lookups found."""
    blank = Turn(id="", started_at=datetime.now(UTC), request="", outcome="unfinished")
    turn = completed_turn(blank, flow_result)
    fields = turn.model_dump(exclude={"patch", "digest"}) | ({} if is_turn else {"found": ()})
    as_json: Json = json.loads(json.dumps(fields, default=str))
    return as_json


def committed_fields(provisional: Json | None, commit: ExternalCommit, *, is_partial: bool) -> Json:
    """Return the fields that an external commit changes in the turn.

    A reviewer may have dropped or added Operations. Then the model's message and findings may be
    untrue, and are left out.
    """
    proposed = provisional["operations"] if provisional else []
    is_whole = provisional is not None and list(commit.operations) == proposed
    return {
        "outcome": "committed",
        "revision": commit.revision,
        # A reviewer's own Operations may name what is hidden.
        "operations": tuple(op for op in commit.operations if op in proposed or not is_partial),
        "message": provisional["message"] if provisional and is_whole else "",
        "found": tuple(provisional["found"]) if provisional and is_whole else (),
    }


def merge_provisional(turn: Turn, provisional: Json | None, *, is_partial: bool) -> Turn:
    """Complete the turn of a Run that was taken over with what only its first process knew."""
    first = Turn.model_validate(provisional) if provisional else turn
    is_committed = turn.outcome == "committed"
    known = {name: getattr(first, name) for name in ("run_id", "operations", "usage", "citations")}
    looked_up = tuple(each for each in first.found if each["call"] not in first.operations)
    known["found"] = first.found if is_committed else looked_up
    if is_partial and not is_committed:
        known["message"] = ""  # a reason may quote what is hidden
    return turn.model_copy(update=known)
