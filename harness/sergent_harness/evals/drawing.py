"""From a recorded Run to a case, as it is written in a file."""

from collections.abc import Iterator
from typing import Any

from sergent_harness.errors import InputError
from sergent_harness.outside_answers import recorded_answers
from sergent_harness.playback import MODELS_ANSWERS, recorded_replies
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.shapes import Step
from sergent_harness.replaying.reach import check_replayable, was_interrupted, was_rehearsed


def check_drawable(recorded: RecordedRun, with_replies: bool) -> None:
    check_replayable(recorded)
    if not recorded._record.has_model:
        raise InputError(
            f"{recorded.run_id} had no model, so it cannot be a case. Replay it to test its code."
        )
    error, content = recorded.error, recorded._content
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


def drawn_from(recorded: RecordedRun, with_replies: bool) -> dict[str, Any]:
    """All of a case but its name, request and Scene."""
    case = _circumstances(recorded)
    if with_replies:
        case["replies"] = _replies(recorded)
    if answers := recorded_answers(recorded._record):
        case["answers"] = [each.model_dump(mode="json", exclude_defaults=True) for each in answers]
    return case | {"expect": _expectation(recorded, with_replies)}


def remarks_on(recorded: RecordedRun, with_replies: bool) -> Iterator[str]:
    """Where the case is not simply the Run again."""
    error = recorded.error
    if error and was_rehearsed(recorded):
        yield f"The Run ended with {error.kind} after its dry run, so the case expects its plan."
    elif error and _end_is_unknown(recorded, with_replies):
        yield f"The Run was cut short by {error.kind}, so the case expects only success."
    if _may_have_met_an_authoritys_check(recorded):
        yield (
            "A check refused its plan. A case runs no authority's checks, so if it was one of "
            "those, evaluate run.evolve(checks=...)."
        )


def _replies(recorded: RecordedRun) -> object:
    """By step where that can hold them, since an earlier release reads only that form."""
    replies = recorded_replies(recorded._record)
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
        given["withheld"] = list(content.withheld)
    given = {key: value for key, value in given.items() if value}
    if content and content.target:
        given |= {"target": content.target.value, "target_type": content.target.type}
    return given


def _expectation(recorded: RecordedRun, with_replies: bool) -> dict[str, Any]:
    error, content = recorded.error, recorded._content
    if was_rehearsed(recorded):
        expect: dict[str, Any] = {"status": "success", "operations": recorded._proposed}
        if work := content and content.rehearsed:
            expect["changes"] = [change.as_json() for change in work.changes]
            expect["effects"] = list(map(_without_id, work.effects))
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


def _without_id(effect: object) -> object:
    if not isinstance(effect, dict):  # a damaged record, and the case is refused as it is added
        return effect
    return {key: value for key, value in effect.items() if key != "id"}


def _end_is_unknown(recorded: RecordedRun, with_replies: bool) -> bool:
    """Whether its failure says nothing of how the case will end. Replies repeat an outage."""
    failed = [
        reply for _, reply in recorded_replies(recorded._record) if not isinstance(reply, str)
    ]
    had_outage = any(reply.error not in MODELS_ANSWERS for reply in failed)
    return _was_cut_short(recorded) or (had_outage and not with_replies)


def _was_cut_short(recorded: RecordedRun) -> bool:
    """Whether something ended it that no case holds."""
    calls = [(call.kind, call.action) for call in recorded._record.calls]
    return was_interrupted(recorded) or ("outside_lookup", "failed") in calls


def _may_have_met_an_authoritys_check(recorded: RecordedRun) -> bool:
    """A record does not say whose check refused."""
    if recorded.scene_id == f"scene_{recorded.run_id[-32:]}":  # the ID that a plain Scene gets
        return False
    error = None if was_rehearsed(recorded) else recorded.error
    if error and "verification_issues" in error.metadata and recorded._record.step("patch"):
        return True
    return any(map(_was_sent_back, recorded._record.rounds[:-1]))


def _was_sent_back(round_: Step) -> bool:
    """Of a round that was not the last: whether the model had finished, with no call refused."""
    reply = round_.model_call and round_.model_call.payloads.parsed_json
    finished = isinstance(reply, dict) and reply.get("next") == "finish"
    return finished and not any(call.error for call in round_.calls)
