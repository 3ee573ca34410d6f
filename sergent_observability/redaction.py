"""A Run Record without its content: no prompt, reply, operand, Scene value or error text.

The copy is built from what is known to be safe, so a key that is added later stays out until it is
named here. Error messages all go, because any hook or provider may quote content under any kind.
"""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Literal, get_args

from sergent_observability.record import RunRecord, canonical_json

Capture = Literal["redacted", "full"]
Json = dict[str, Any]
REDACTED = "[redacted]"

# A hook's own `Reject` may put anything under any key, so a key is trusted only under the kind of
# error for which the engine fills it in.
_METADATA_KEPT = {
    "capture_error": ("value_type",),
    "internal_error": ("exception_type", "current_step"),
    "limit_exceeded": ("limit", "allowed"),
    "merge_conflict": ("base_revision", "current_live_revision"),
    "stale_patch": ("base_revision", "current_revision"),
}
# A frame: its place, and a line of source if another implementation wrote one.
_FRAME = re.compile(r'  File ".*", line \d+, in .*\n(?:    .*\n)?')
_STACK = re.compile(
    r"Traceback \(most recent call last\):\n"
    rf"(?:{_FRAME.pattern}(?:    .*\n)*|  \[Previous line repeated .*\n)*"
)


def check_capture(capture: Capture) -> Capture:
    if capture not in get_args(Capture):
        raise ValueError(f'capture= is "redacted" or "full", not {capture!r}.')
    return capture


def redact(record: RunRecord) -> RunRecord:
    """Copy a Run Record without its prompts, replies, operands, Scene values and error messages.

    Args:
        record: The record to copy.

    Returns:
        A valid record with the same steps, timings, tokens, call names and error kinds.
    """
    return RunRecord(canonical_json(redact_data(record.to_dict())))


def redact_data(record: Json) -> Json:
    outcome, terminal = record["outcome"], record["outcome"]["terminal"]
    return _only(record, "run_id", "model_name", "timing", "scene", "cancellation") | {
        "steps": [_step(step) for step in record["steps"]],
        "outcome": {
            "status": outcome["status"],
            "error": _error(outcome["error"]),
            "terminal": terminal
            and {
                "message": _captured(terminal["message"]),
                "metadata": _captured(terminal["metadata"], _commit_metadata),
            },
        },
    }


def _only(data: Mapping[str, Any], *keys: str) -> Json:
    return {key: data[key] for key in keys if key in data}


def _redacted(value: object) -> str | None:
    return None if value is None else REDACTED


def _captured(captured: Json | None, redactor: Callable[[Any], object] = _redacted) -> Json | None:
    return captured and _only(captured, "value_type", "status") | {
        "value": None if captured["value"] is None else redactor(captured["value"]),
        "error": _error(captured["error"]),
    }


def _step(step: Json) -> Json:
    return _only(step, "name", "status", "timing") | {
        "input": _captured(step["input"], _evidence),
        "output": _captured(step["output"], _evidence),
        "error": _error(step["error"]),
        "model_call": step["model_call"] and _model_call(step["model_call"]),
    }


def _evidence(evidence: Json) -> Json:
    kept: Json = {key: _redacted(value) for key, value in evidence.items()}
    kept |= _only(evidence, "flow", "dry_run", "patch_validation", "commit_kind")
    if "calls" in evidence:
        kept["calls"] = [_call(each) for each in evidence["calls"]]
    if plan := evidence.get("derived_execution_plan"):
        steps = [_operation(step) for step in plan["steps"]]
        kept["derived_execution_plan"] = {"base": plan["base"], "steps": steps}
    if patch := evidence.get("compiled_patch"):
        kept["compiled_patch"] = _patch(patch)
    if "metadata" in evidence:
        kept["metadata"] = _commit_metadata(evidence["metadata"])
    return kept


def _operation(operation: Json) -> Json:
    """Redact an Operation's values. It was decoded, so its names are the application's own."""
    return dict.fromkeys(operation, REDACTED) | _only(operation, "call")


def call_name(call: Json) -> str | None:
    """The name of one of a step's calls, unless it is a name that the caller made up."""
    is_withheld = call["error"] and call["error"]["kind"] == "forbidden"
    return call["call"]["call"] if call["kind"] != "unknown" or is_withheld else None


def _call(call: Json) -> Json:
    """Redact a call. A refused one may not have been decoded, so its operands' names go too."""
    return _only(call, "action", "number", "kind", "timing", "operation_id", "place") | {
        "call": {"call": call_name(call) or REDACTED}
        if call["error"]
        else _operation(call["call"]),
        "error": _error(call["error"]),
        "text": _redacted(call["text"]),
    }


def _patch(patch: Json) -> Json:
    names = "operation_count", "operation_ids", "operation_call_names", "operation_trace_ids"
    operations = [_captured(each, _operation) for each in patch["operations"]]
    return _only(patch, "base", *names) | {"operations": operations}


def _model_call(call: Json) -> Json:
    payloads = call["payloads"]
    return _only(call, "model_name", "identity", "usage") | {
        # The schema is part of the prompt, and its choices may have been drawn from the Scene.
        "proposal_schema": {"name": call["proposal_schema"]["name"], "json_schema": {}},
        "payloads": {
            "request": _captured(payloads["request"], _request),
            "raw_response": _redacted(payloads["raw_response"]),
            "parsed_json": None if payloads["parsed_json"] is None else {},
            "parsed_proposal": _captured(payloads["parsed_proposal"]),
        },
        "attempts": [
            _only(attempt, "timing", "status", "retryable") | {"error": _error(attempt["error"])}
            for attempt in call["attempts"]
        ],
    }


def _request(request: Json) -> Json:
    messages = [
        _only(each, "role", "images") | {"content": REDACTED} for each in request["messages"]
    ]
    return _only(request, "model_name", "model_settings") | {"messages": messages}


def _error(error: Json | None) -> Json | None:
    return error and {
        "kind": error["kind"],
        "message": REDACTED,
        "metadata": _error_metadata(error["kind"], error["metadata"]),
    }


def _commit_metadata(metadata: Json) -> Json:
    return _only(metadata, "patch_run_id", "repeated", "gave_up", "unchanged")


def _error_metadata(kind: str, metadata: Any) -> Json:
    if not isinstance(metadata, dict):
        return {}
    kept = _only(metadata, *_METADATA_KEPT.get(kind, ()))
    if isinstance(metadata.get("retryable"), bool):
        kept |= _only(metadata, "retryable")
    if re.fullmatch(r"op_[0-9a-f]{32}", str(metadata.get("operation_id"))):
        kept |= _only(metadata, "index", "call", "operation_id")
    for key, redactor in _METADATA_REDACTORS.get(kind, {}).items():
        with suppress(KeyError, TypeError, AttributeError):  # absent, or not the engine's
            kept[key] = redactor(metadata[key])
    return kept


def _frames(traceback: str) -> str:
    """The stack, which is source code, without the message that follows it."""
    stack = _STACK.match(traceback)
    return "".join([*_FRAME.findall(stack[0] if stack else ""), REDACTED])


_METADATA_REDACTORS: dict[str, dict[str, Callable[[Any], object]]] = {
    "internal_error": {
        "cause_chain": lambda causes: [
            {"exception_type": cause["exception_type"], "message": REDACTED} for cause in causes
        ],
        "traceback": _frames,
    },
    "merge_conflict": {"patch": _patch, "scene_metadata": lambda _: {}, "validation_error": _error},
    "validation_error": {"verification_issues": lambda issues: [REDACTED] * len(issues)},
}
