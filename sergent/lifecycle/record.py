"""Builds the Run Record from a Run's facts, in the format `sergent.run_record.v1`."""

from __future__ import annotations

import json
import time
import traceback
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from sergent.authority.call import text_of
from sergent.authority.patch import ProposedPlan
from sergent.authority.rehearsal import operation_id
from sergent.authority.snapshot import Version
from sergent.ids import random_id
from sergent.lifecycle.facts import STEP_OF, Event, Facts
from sergent.lifecycle.model_call import ModelCall
from sergent.models.client import ModelReply
from sergent.models.request import Message
from sergent.scene.json_form import json_form
from sergent_observability import RunError, RunRecord
from sergent_observability.observers import message_of

Json = dict[str, Any]
_FRAMES, _TRACEBACK_CHARS, _MESSAGE_CHARS = 20, 8000, 2048
# A schema is most of a record, and is the same in every Run. So the record is encoded with this
# placeholder, which is then replaced by the schema's cached text.
_SCHEMA_SLOT = random_id("schema")
_encode = json.JSONEncoder(
    sort_keys=True, separators=(",", ":"), allow_nan=False, check_circular=False
).encode


def assemble(facts: Facts) -> RunRecord:
    base, requested = facts.base, facts.cancel_requested_at
    record = {
        "run_id": facts.inputs.run_id,
        "model_name": facts.model_name,
        "timing": _timing(facts, facts.stages[0][1], facts.finished_at),
        "scene": base
        and {
            "scene_id": base.scene_id,
            "revision_before": base.revision,
            "revision_after": facts.revision if facts.status == "success" else None,
        },
        "steps": _steps(facts),
        "outcome": {
            "status": facts.status,
            "error": _error(facts.error),
            "terminal": _terminal(facts),
        },
        "cancellation": None
        if requested is None
        else {"requested_at": _timestamp(facts, requested), "checkpoint": facts.cancel_checkpoint},
    }
    text = _encode(record)
    for call in facts.model_calls:
        text = text.replace(f'"{_SCHEMA_SLOT}"', _canonical_schema(call.request.schema_json), 1)
    return RunRecord(text)


def _timestamp(facts: Facts, moment: float) -> str:
    second, micro = divmod(int((facts.epoch + moment) * 1e6), 1_000_000)
    return f"{_to_the_second(second)}.{micro:06}Z"


@lru_cache(maxsize=16)
def _to_the_second(second: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(second))


@lru_cache(maxsize=256)
def _canonical_schema(schema_json: str) -> str:
    return _encode(json.loads(schema_json))


def _timing(facts: Facts, start: float, end: float) -> Json:
    return {
        "started_at": _timestamp(facts, start),
        "finished_at": _timestamp(facts, end),
        "duration_ms": int((end - start) * 1000),
    }


def _error(error: RunError | None) -> Json | None:
    if error is None:
        return None
    return {"kind": error.kind, "message": error.message, "metadata": error.metadata}


def _captured(value: object, value_type: str = "dict") -> Json:
    """Wrap a value that is JSON already in the format's envelope for captured values."""
    return {"value": value, "value_type": value_type, "error": None, "status": "captured"}


def _capture(value: object, value_type: str = "dict") -> Json:
    """As `_captured`, for a user's value. If its serializer fails, the error is recorded."""
    try:
        return _captured(json_form(value), value_type)
    except Exception as error:
        return _not_captured(error, value_type)


def _not_captured(error: Exception, value_type: str) -> Json:
    failure = RunError(
        "capture_error", message_of(error)[:_MESSAGE_CHARS], {"value_type": value_type}
    )
    return {
        "value": None,
        "value_type": value_type,
        "error": _error(failure),
        "status": "capture_error",
    }


def _terminal(facts: Facts) -> Json | None:
    message, metadata = facts.terminal_message, facts.terminal_metadata
    if facts.status != "success" or not (message or metadata):
        return None
    return {"message": _captured(message, type(message).__name__), "metadata": _captured(metadata)}


def _steps(facts: Facts) -> list[Json]:
    """Group the stages into the record's steps. Each round is a step of its own."""
    steps: list[Json] = []
    starts: list[int] = []
    for index, (stage, _) in enumerate(facts.stages[1:], 1):
        if stage == "plan_call" or STEP_OF[stage] != STEP_OF[facts.stages[index - 1][0]]:
            starts.append(index)
    asked, events = iter(facts.model_calls), list(reversed(facts.journal or ()))
    for index, following in zip(starts, [*starts[1:], None], strict=False):
        stage, start = facts.stages[index]
        end = facts.stages[following][1] if following else facts.finished_at
        name = STEP_OF[stage] or ""
        call = next(asked, None) if stage in ("intent_call", "plan_call") else None
        step = {
            "name": name,
            "status": "success" if following else facts.status,
            "timing": _timing(facts, start, end),
            "input": None,
            "output": _output(facts, name),
            "error": None if following else _error(facts.error),
            "model_call": call and _model_call(facts, call),
        }
        if name == "process_input":
            step["input"] = _captured({"observation": facts.inputs.request})
        elif name == "execution_plan" and facts.journal is not None:
            step["input"] = _calls_before(facts, events, following or len(facts.stages))
            if following and facts.stages[following][0] == "plan_call":
                step["output"] = None  # only the last round holds the plan
        steps.append(step)
    return steps


def _calls_before(facts: Facts, events: list[Event], stage_index: int) -> Json:
    """The calls of one step, which are popped from `events`. That list is in reverse order."""
    taken = []
    while events and events[-1].stage_index < stage_index:
        taken.append(events.pop())
    try:
        return _captured({"calls": [_event(facts, event) for event in taken]})
    except Exception as error:
        return _not_captured(error, "dict")


def _event(facts: Facts, event: Event) -> Json:
    call = event.call
    told = {
        "action": event.action,
        "number": call.number,
        "kind": call.kind,
        "call": call.wire,
        "timing": _timing(facts, event.started_at, event.finished_at),
        "error": _error(call.error),
        "text": None if event.action in ("dropped", "failed") else text_of(call),
    }
    if event.action == "failed":
        return told | {"place": call.place}
    if call.is_planned:
        return told | {
            "operation_id": operation_id(facts.inputs.run_id, call.place),
            "place": call.place,
        }
    if call.kind == "operation" and event.action == "made":  # its refusal may quote a new ID
        return told | {"place": call.place}
    if call.kind == "outside_lookup" and not call.error:  # so that a replay need not fetch it
        return told | {"value": json_form(call.value), "citations": json_form(call.citations)}
    return told


def _output(facts: Facts, step: str) -> Json | None:
    inputs, proposed = facts.inputs, facts.proposed
    if step == "process_input" and facts.base:
        if facts.target_chosen and inputs.target is None:
            return _captured({"selected_target": {"target_id": facts.base.scene_id}})
        return _capture({"selected_target": inputs.target})
    if step == "intent" and inputs.intent is not None:
        flow = None if facts.proceeds is None else "continue" if facts.proceeds else "stop"
        intent = _capture(inputs.intent)
        return (
            intent
            if intent["error"]
            else _captured({"derived_intent": intent["value"], "flow": flow})
        )
    if step == "execution_plan" and proposed:
        plan = {"base": _identity(proposed.base), "steps": proposed.wire}
        return _captured({"derived_execution_plan": plan})
    if step == "patch" and proposed:
        evidence: Json = {"compiled_patch": patch_summary(proposed)}
        if facts.error and facts.error.kind == "patch_validation" and facts.stage == "patch":
            evidence["patch_validation"] = {"status": "failure"}
        elif facts.patch:
            evidence["dry_run"] = {"after_identity": _identity(proposed.base)}
        return _captured(evidence)
    if step == "commit" and facts.committed:
        entry = facts.committed.entry
        metadata = {} if entry.run_id == inputs.run_id else {"patch_run_id": entry.run_id}
        return _captured({"commit_kind": entry.kind, "metadata": metadata})
    return None


def _identity(version: Version) -> Json:
    return {"scene_id": version.scene_id, "revision": version.revision}


def patch_summary(proposed: ProposedPlan) -> Json:
    ids = [operation_id(proposed.inputs.run_id, index) for index in proposed.places]
    pairs = zip(proposed.wire, proposed.plan, strict=True)
    return {
        "base": _identity(proposed.base),
        "operation_count": len(ids),
        "operation_ids": ids,
        "operation_call_names": [step["call"] for step in proposed.wire],
        "operation_trace_ids": ids,
        "operations": [_captured(step, type(operation).__name__) for step, operation in pairs],
    }


def _model_call(facts: Facts, call: ModelCall) -> Json:
    request, settings, reply = call.request, call.request.settings, call.reply
    identity = reply.identity if reply else None
    sent = {
        "model_name": call.model_name,
        "messages": [_message(message) for message in request.messages[call.earlier_messages :]],
        "model_settings": {
            "max_output_tokens": settings.max_output_tokens,
            "thinking_effort": settings.thinking_effort,
            "timeout_seconds": json_form(settings.timeout_seconds),
        },
    }
    return {
        "proposal_schema": {"name": request.schema_name, "json_schema": _SCHEMA_SLOT},
        "model_name": call.model_name,
        "identity": identity
        and {
            key: getattr(identity, key)
            for key in ("provider", "model", "sdk_package", "sdk_version")
        },
        "payloads": {
            "request": _captured(sent, "ModelRequest"),
            "raw_response": call.raw,
            "parsed_json": call.parsed,
            "parsed_proposal": _proposal(call),
        },
        "usage": reply
        and {
            "latency_ms": int((call.attempts[-1].finished_at - call.attempts[0].started_at) * 1000),
            "tokens": _tokens([attempt.reply for attempt in call.attempts]),
            "request_id": reply.request_id,
        },
        "attempts": [
            {
                "timing": _timing(facts, started_at, finished_at),
                "status": "failure" if error else "success",
                "retryable": error.metadata["retryable"] if error else None,
                "error": _error(error),
            }
            for started_at, finished_at, error, _ in call.attempts
        ],
    }


def _proposal(call: ModelCall) -> Json | None:
    if isinstance(call.proposal, tuple):
        return _captured(call.with_keys or call.parsed, call.request.schema_name)
    return None if call.proposal is None else _capture(call.proposal, type(call.proposal).__name__)


def _message(message: Message) -> Json:
    images = [
        {"media_type": image.media_type, "bytes": len(image.data)} for image in message.images
    ]
    return {"role": message.role, "content": message.content} | (
        {"images": images} if images else {}
    )


def _tokens(replies: list[ModelReply | None]) -> Mapping[str, int] | None:
    """The sum over the attempts that reported any."""
    if replies[-1] and replies[-1].cached:
        return {"input": 0, "output": 0, "cache_hit": 1}
    totals: dict[str, int] = {}
    for tokens in [reply.tokens for reply in replies if reply and reply.tokens]:
        for key in ("input", "output", "cache_read", "cache_write", "reasoning"):
            if (count := getattr(tokens, key)) is not None:
                totals[key] = totals.get(key, 0) + count
    return totals if replies[-1] and replies[-1].tokens else None


def _headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {message_of(error)}"[:_MESSAGE_CHARS]


def _traceback(error: BaseException) -> str:
    """Without source lines: `traceback.format_exception` would read them from disk."""
    frames = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}'
        for frame, line in traceback.walk_tb(error.__traceback__)
    ]
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    ending = [_headline(error), *map(_traceback, members)]
    return "\n".join(["Traceback (most recent call last):", *frames[-_FRAMES:], *ending])


def internal_error(error: BaseException, step: str | None) -> RunError:
    """The error for an unexpected exception, with its traceback and its chain of causes."""
    if isinstance(error.__cause__, StopIteration):  # a coroutine wraps it in a RuntimeError
        error = error.__cause__
    causes: list[BaseException] = []
    cause: BaseException | None = error
    while cause and len(causes) < _FRAMES:
        cause = cause.__cause__ or (None if cause.__suppress_context__ else cause.__context__)
        causes += [cause] if cause is not None else []
    metadata = {
        "exception_type": type(error).__name__,
        "traceback": _traceback(error)[-_TRACEBACK_CHARS:],
        "cause_chain": [
            {"exception_type": type(each).__name__, "message": message_of(each)[:_MESSAGE_CHARS]}
            for each in causes
        ],
        "current_step": step,
    }
    return RunError("internal_error", _headline(error), metadata)
