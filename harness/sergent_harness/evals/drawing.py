"""From a recorded Run to a case, as it is written in a file."""

from typing import Any

from sergent_harness.errors import InputError
from sergent_harness.outside_answers import recorded_answers
from sergent_harness.playback import recorded_replies
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.replaying.reach import check_replayable, was_interrupted, was_rehearsed


def check_drawable(recorded: RecordedRun, with_replies: bool) -> None:
    check_replayable(recorded)
    record = recorded._record
    if not record.has_model:
        raise InputError(
            f"{recorded.run_id} had no model, so it cannot be a case. Replay it to test its code."
        )
    withheld = [
        call.name
        for call in record.calls
        if call.kind == "unknown" and call.error and call.error.kind == "forbidden"
    ]
    if with_replies and withheld:
        raise InputError(
            f"{recorded.run_id} called {withheld[0]}, which was withheld from it, and a case is "
            "offered every Operation. Replay it, or add it without its replies."
        )


def drawn_from(recorded: RecordedRun, with_replies: bool) -> dict[str, Any]:
    """All of a case but its name, request and Scene."""
    case = _circumstances(recorded)
    if with_replies:
        case["replies"] = _replies(recorded)
    if answers := recorded_answers(recorded._record):
        case["answers"] = [each.model_dump(mode="json", exclude_defaults=True) for each in answers]
    return case | {"expect": _what_happened(recorded)}


def _replies(recorded: RecordedRun) -> object:
    """By step where that can hold them, since an earlier release reads only that form."""
    replies = recorded_replies(recorded._record)
    if was_interrupted(recorded):  # the case expects it to go on
        replies = [(step, reply) for step, reply in replies if isinstance(reply, str)]
    by_step = {step: reply for step, reply in replies if isinstance(reply, str)}
    if len(by_step) == len(replies):
        return by_step
    return [
        reply if isinstance(reply, str) else reply.model_dump(exclude_defaults=True)
        for _, reply in replies
    ]


def _circumstances(recorded: RecordedRun) -> dict[str, Any]:
    content = recorded._content
    now = content.now if content else recorded.started_at
    given: dict[str, Any] = {"run_id": recorded.run_id, "now": now and now.isoformat()}
    if content:
        turns = [dict(turn) for turn in content.messages]
        given |= {"zone": content.zone, "messages": turns, "metadata": content.metadata}
    given = {key: value for key, value in given.items() if value}
    if content and content.target:
        given |= {"target": content.target.value, "target_type": content.target.type}
    return given


def _what_happened(recorded: RecordedRun) -> dict[str, Any]:
    error, work = recorded.error, recorded._content and recorded._content.rehearsed
    if was_rehearsed(recorded):
        changes = {"changes": [change.as_json() for change in work.changes]} if work else {}
        return {"status": "success", "operations": recorded.operations} | changes
    if was_interrupted(recorded):
        return {"status": "success"}
    if error:
        return {"status": "failure", "error": error.kind}
    return {"status": "success", "operations": []}
