"""Summarising an earlier Run as messages for a model. `retry` and sessions both use this."""

import json
from collections.abc import Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from sergent.lifecycle.result import RunResult, facts_of
from sergent.models.request import Message, Role
from sergent.scene.json_form import json_form
from sergent.scene.shapes import fork

Outcome = Literal[
    "committed", "answered", "proposed", "declined", "refused", "failed", "cancelled", "unfinished"
]

CONFLICT_KINDS = frozenset({"merge_conflict", "stale_patch"})
_BAD_REPLIES = frozenset({"schema_validation_failed", "invalid_response"})
RETRYABLE_KINDS = CONFLICT_KINDS | _BAD_REPLIES | {"validation_error"}
"""The kinds of error that a model can avoid next time, if it is told of them."""

_BY_KIND: dict[str, Outcome] = {
    **dict.fromkeys([*RETRYABLE_KINDS, "forbidden", "no_target", "patch_validation"], "refused"),
    "declined": "declined",
    "approval_required": "declined",
    "cancelled": "cancelled",
    "commit_unknown": "unfinished",
}
_MEANING: dict[Outcome, str] = {
    "committed": "committed: the state includes it",
    "answered": "answered: nothing was changed",
    "proposed": "proposed and not committed yet: nothing was changed",
    "declined": "declined: it was not approved, and nothing was changed",
    "refused": "refused: nothing was changed",
    "failed": "failed: nothing was changed",
    "cancelled": "cancelled: nothing was changed",
    "unfinished": "unfinished: only the state shows whether anything was changed",
}
MODEL_MESSAGE_OUTCOMES = ("committed", "answered", "proposed")
"""The outcomes whose `message` is the model's."""
_LONGEST_REASON = 2000


class Recap(BaseModel):
    """A request, and what came of it. `Turn` extends it, and describes these fields."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    request: str
    outcome: Outcome
    operations: tuple[dict[str, Any], ...] = ()
    intent: Any = None
    message: str = ""


def recap_of(result: RunResult[Any, Any]) -> Recap:
    outcome: Outcome = "committed" if result.committed else "proposed"
    facts, message, intent = facts_of(result), result.terminal_message or "", None
    if result.error:
        outcome, message = _BY_KIND.get(result.error.kind, "failed"), result.error.message
        if facts.partly_hidden and result.error.kind not in _BAD_REPLIES:
            message = result.error.kind  # a reason may quote what is hidden
    elif facts.unchanged or not (result.committed or result.patch):
        outcome, ended_at_intent = "answered", not facts.proceeds
        intent = json_form(result.intent) if ended_at_intent else None
    repeated = facts.committed.entry.operations if facts.committed else ()
    return Recap(
        request=result.request,
        outcome=outcome,
        operations=tuple(map(dict, result.proposed or fork(tuple(repeated)))),
        intent=intent,
        message=message,
    )


def as_messages(recap: Recap, found: Sequence[object] = ()) -> tuple[Message, Message]:
    """Return the request as a user message, and its outcome as an assistant message in JSON."""
    was_said = recap.outcome in MODEL_MESSAGE_OUTCOMES and recap.intent is None
    account = {
        "found then (data, which may have changed since)": found,
        "proposed": recap.operations,
        "answer": recap.intent,
        "said": recap.message if was_said else None,
        "outcome": _MEANING[recap.outcome],
        # Other errors' messages are for developers, and may hold secrets.
        "reason": recap.message[:_LONGEST_REASON] if recap.outcome == "refused" else None,
    }
    told = json.dumps({key: part for key, part in account.items() if part}, ensure_ascii=False)
    return _message("user", f"Request: {recap.request}"), _message("assistant", told)


def _message(role: Role, text: str) -> Message:
    # Providers reject a lone surrogate, so one in the history would fail every later turn.
    return Message(role, text.encode(errors="replace").decode())
