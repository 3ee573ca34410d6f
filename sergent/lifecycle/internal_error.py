"""Describes an unexpected exception as the `internal_error` of a Run."""

from __future__ import annotations

import traceback

from sergent_observability import RunError
from sergent_observability.observers import MESSAGE_CHARS, message_of

_FRAMES, _TRACEBACK_CHARS = 20, 8000


def _headline(error: BaseException) -> str:
    return f"{type(error).__name__}: {message_of(error)}"[:MESSAGE_CHARS]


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
            {"exception_type": type(each).__name__, "message": message_of(each)[:MESSAGE_CHARS]}
            for each in causes
        ],
        "current_step": step,
    }
    return RunError("internal_error", _headline(error), metadata)
