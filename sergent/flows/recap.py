"""Telling a model what came of an earlier Run."""

import json
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from sergent.lifecycle.result import RunResult
from sergent.models.request import Message, Role
from sergent.scene.json_form import json_form

Outcome = Literal[
    "committed", "answered", "proposed", "declined", "refused", "failed", "cancelled", "unfinished"
]

CONFLICTS = frozenset({"merge_conflict", "stale_patch"})
MENDABLE = CONFLICTS | {"validation_error", "schema_validation_failed", "invalid_response"}
"""The kinds of error that a model can avoid next time, if it is told."""

_BY_KIND: dict[str, Outcome] = {
    **dict.fromkeys([*MENDABLE, "forbidden", "no_target", "patch_validation"], "refused"),
    "declined": "declined",
    "approval_required": "declined",
    "cancelled": "cancelled",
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
_LONGEST_REASON = 2000


class Recap(BaseModel):
    """What one request came to."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    request: str
    outcome: Outcome
    operations: tuple[dict[str, Any], ...] = ()
    """What the model proposed, in wire form."""
    intent: Any = None
    """In JSON form, if the Run ended at it."""
    message: str = ""
    """The Intent's message if the Run ended at it, or else the error's."""


def recap_of(result: RunResult[Any, Any]) -> Recap:
    outcome: Outcome = "committed" if result.committed else "proposed"
    message, intent = "", None
    if result.error:
        outcome, message = _BY_KIND.get(result.error.kind, "failed"), result.error.message
    elif not (result.committed or result.patch):
        outcome, message = "answered", result.terminal_message or ""
        intent = json_form(result.intent)
    return Recap(
        request=result.request,
        outcome=outcome,
        operations=tuple(map(dict, result.proposed)),
        intent=intent,
        message=message,
    )


def as_messages(recap: Recap) -> tuple[Message, Message]:
    account = {
        "proposed": recap.operations,
        "answer": recap.intent,
        "outcome": _MEANING[recap.outcome],
        # A fault's message is for developers, and may hold anything.
        "reason": recap.message[:_LONGEST_REASON] if recap.outcome == "refused" else None,
    }
    told = json.dumps({key: part for key, part in account.items() if part}, ensure_ascii=False)
    return _message("user", f"Request: {recap.request}"), _message("assistant", told)


def _message(role: Role, text: str) -> Message:
    # One lone surrogate, which no provider takes, must not fail every turn after its own.
    return Message(role, text.encode(errors="replace").decode())
