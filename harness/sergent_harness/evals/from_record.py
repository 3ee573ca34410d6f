"""Turns a recorded Run into the JSON data of an eval case."""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

from sergent_harness.errors import InputError
from sergent_harness.outside_answers import recorded_answers
from sergent_harness.playback import CAUSED_BY_REQUEST, recorded_replies
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.replaying.replayability import check_replayable, was_interrupted, was_rehearsed


def check_convertible(recorded: RecordedRun, with_replies: bool) -> None:
    check_replayable(recorded)
    if not recorded._record.has_model:
        raise InputError(
            f"{recorded.run_id} had no model, so it cannot be a case. Replay it to test its code."
        )
    error, content = recorded.error, recorded._content
    if with_replies and recorded._record.rounds and _authority_problems(recorded):
        raise InputError(
            f"{recorded.run_id} was sent back by its authority's checks, which a case does not "
            "run, so its later replies would not be asked for. Add it without its replies."
        )
    if error is None or was_rehearsed(recorded):
        return
    if with_replies and _was_cut_short(recorded):
        raise InputError(
            f"{recorded.run_id} was cut short by {error.kind}, so its replies and answers stop "
            "before its end. Add it without its replies, or record the request again."
        )
    if content and content.partial_view and error.kind in ("validation_error", "no_target"):
        raise InputError(
            f"{recorded.run_id} was refused for a principal who saw only a part of the Scene, "
            "and a case sees all of it. Record the request again on the whole Scene."
        )


def case_fields_from(recorded: RecordedRun, with_replies: bool) -> dict[str, Any]:
    """Give all the fields of the case except its name, its request and its Scene."""
    case = _run_inputs(recorded)
    if with_replies:
        case["replies"] = _replies(recorded)
    if answers := recorded_answers(recorded._record):
        case["answers"] = [each.model_dump(mode="json", exclude_defaults=True) for each in answers]
    return case | {"expect": _expectation(recorded, with_replies)}


def remarks_on(recorded: RecordedRun, with_replies: bool) -> Iterator[str]:
    """Tell the user where the case will not simply repeat the recorded Run."""
    error = recorded.error
    if error and was_rehearsed(recorded):
        yield f"The Run ended with {error.kind} after its dry run, so the case expects its plan."
    elif error and _end_is_unknown(recorded, with_replies):
        yield f"The Run was cut short by {error.kind}, so the case expects only success."
    if _authority_problems(recorded):
        yield (
            "Its authority's checks refused a plan, and the case does not run them. To test them, "
            "evaluate run.evolve(checks=...), and correct what the case expects."
        )


def _replies(recorded: RecordedRun) -> object:
    """Give the replies by step if that form can hold them, since 0.1.0 reads no other."""
    replies = recorded_replies(recorded._record)
    by_step = {step: reply for step, reply in replies if isinstance(reply, str)}
    if len(by_step) == len(replies):
        return by_step
    return [
        reply if isinstance(reply, str) else reply.model_dump(exclude_defaults=True)
        for _, reply in replies
    ]


def _run_inputs(recorded: RecordedRun) -> dict[str, Any]:
    content = recorded._content
    now = content.now if content else recorded.started_at
    given: dict[str, Any] = {"run_id": recorded.run_id, "now": now and now.isoformat()}
    if content:
        turns = [dict(turn) for turn in content.messages]
        given |= {"zone": content.zone, "messages": turns, "metadata": content.metadata}
        given["withheld"] = list(content.withheld)
    given = {key: value for key, value in given.items() if value}
    if content and content.target:
        given |= {"target": content.target.value, "target_type": content.target.type}
    return given


def _expectation(recorded: RecordedRun, with_replies: bool) -> dict[str, Any]:
    error, content = recorded.error, recorded._content
    if _authority_problems(recorded):
        if recorded._record.rounds:  # the model went on from a refusal that the case will not get
            return {"status": "success"}
        if own := _own_problems(recorded):
            return {"error": "validation_error", "operations": recorded._proposed, "text": own[0]}
        return {"status": "success", "operations": recorded._proposed}
    if was_rehearsed(recorded):
        expect: dict[str, Any] = {"status": "success", "operations": recorded._proposed}
        if content and (work := content.rehearsed):
            expect["changes"] = [change.as_json() for change in work.changes]
            expect["effects"] = list(
                map(_expected, work.effects, chain(content.effect_types, repeat(None)))
            )
        return expect
    if error is None:
        return {"status": "success", "operations": [], "effects": []}
    if _end_is_unknown(recorded, with_replies):
        return {"status": "success"}
    # The kind alone would still match after the Run had come to fail elsewhere, or for another
    # reason. Only a refusal's message is the application's own, and so the same each time.
    expect = {"status": "failure", "error": error.kind}
    if content:
        expect["operations"] = recorded._proposed
        if error.kind == "validation_error":
            expect["text"] = error.message
    return expect


def _expected(effect: object, class_name: str | None) -> object:
    if not isinstance(effect, dict):  # a damaged record, and the case is refused as it is added
        return effect
    named = {"type": class_name} if class_name else {}
    return named | {key: value for key, value in effect.items() if key != "id"}


def _end_is_unknown(recorded: RecordedRun, with_replies: bool) -> bool:
    """Whether the Run's failure says nothing about how its case should end.

    That is so if it was interrupted, or if its model was down. But a case that keeps the replies
    repeats the model's failure.
    """
    failed = [
        reply for _, reply in recorded_replies(recorded._record) if not isinstance(reply, str)
    ]
    had_outage = any(reply.error not in CAUSED_BY_REQUEST for reply in failed)
    return _was_cut_short(recorded) or (had_outage and not with_replies)


def _was_cut_short(recorded: RecordedRun) -> bool:
    """Whether something that a case cannot repeat ended the Run, such as a cancellation."""
    calls = [(call.kind, call.action) for call in recorded._record.calls]
    return was_interrupted(recorded) or ("outside_lookup", "failed") in calls


def _authority_problems(recorded: RecordedRun) -> tuple[str, ...]:
    """What the authority's checks reported. A case has no authority, and so none of these."""
    return recorded._content.authority_problems if recorded._content else ()


def _own_problems(recorded: RecordedRun) -> list[str]:
    issues = recorded.error.metadata.get("verification_issues", ()) if recorded.error else ()
    return [issue for issue in issues if issue not in _authority_problems(recorded)]
