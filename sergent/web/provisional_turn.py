"""What a Run would tell if its proposal were committed, for when it does not see that through."""

import json
from datetime import UTC, datetime
from typing import Any, NamedTuple

from sergent.flows.result import FlowResult
from sergent.session.turns import Turn, completed_turn
from sergent.web.responses import Json


class ExternalCommit(NamedTuple):
    """A commit of a Run's ID that the Run itself did not see through."""

    revision: int
    operations: tuple[Json, ...]


def provisional_turn(flow_result: FlowResult[Any, Any], *, is_turn: bool) -> Json:
    blank = Turn(id="", started_at=datetime.now(UTC), request="", outcome="unfinished")
    turn = completed_turn(blank, flow_result)
    fields = turn.model_dump(exclude={"patch", "digest"}) | ({} if is_turn else {"found": ()})
    provisional: Json = json.loads(json.dumps(fields, default=str))
    return provisional


def committed_fields(
    provisional: Json | None, external_commit: ExternalCommit, *, is_partial: bool
) -> Json:
    """The fields of its turn. A reviewer may have left Operations out, or put others in."""
    proposed = provisional["operations"] if provisional else []
    is_whole = provisional is not None and list(external_commit.operations) == proposed
    return {
        "outcome": "committed",
        "revision": external_commit.revision,
        # A reviewer's own Operations may name what is hidden.
        "operations": tuple(
            op for op in external_commit.operations if op in proposed or not is_partial
        ),
        "message": provisional["message"] if provisional and is_whole else "",
        "found": tuple(provisional["found"]) if provisional and is_whole else (),
    }


def merge_provisional(turn: Turn, provisional: Json | None, *, is_partial: bool) -> Turn:
    """The turn of a Run that was taken over, with what only its first process knew."""
    first, is_committed = (
        Turn.model_validate(provisional) if provisional else turn,
        turn.outcome == "committed",
    )
    known = {name: getattr(first, name) for name in ("run_id", "operations", "usage", "citations")}
    looked_up = tuple(each for each in first.found if each["call"] not in first.operations)
    known["found"] = first.found if is_committed else looked_up
    if is_partial and not is_committed:
        known["message"] = ""  # a reason may quote what is hidden
    return turn.model_copy(update=known)
