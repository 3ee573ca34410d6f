"""The small pieces of a Run Record, each as JSON text.

A record is written straight as text, which is twice as fast as building dicts and encoding
them. The text must be canonical: ASCII, no spaces, and the keys of each object in sorted order.
Only constants and IDs go into a template as they are. All else goes through `quoted` or `encoded`.
"""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from functools import lru_cache

from sergent.scene.json_form import json_form
from sergent_observability import RunError
from sergent_observability.observers import MESSAGE_CHARS, message_of
from sergent_observability.record import canonical_json

NULL = "null"

quoted = json.encoder.encode_basestring_ascii


def encoded(value: object) -> str:
    """The text of any JSON data."""
    if value is None:
        return NULL
    if type(value) is str:
        return quoted(value)
    return str(value) if type(value) is int else canonical_json(value)


def captured(text: str, value_type: str = "dict") -> str:
    """A value's text, in the record's envelope for captured values."""
    return f'{{"error":null,"status":"captured","value":{text},"value_type":{quoted(value_type)}}}'


def capture(value: object, value_type: str = "dict") -> str:
    """As `captured`, for a user's value. If its serializer fails, the error is recorded."""
    try:
        return captured(encoded(json_form(value)), value_type)
    except Exception as error:
        return not_captured(error, value_type)


def not_captured(error: Exception, value_type: str = "dict") -> str:
    message = message_of(error)[:MESSAGE_CHARS]
    failure = error_text(RunError("capture_error", message, {"value_type": value_type}))
    return (
        f'{{"error":{failure},"status":"capture_error","value":null,'
        f'"value_type":{quoted(value_type)}}}'
    )


def error_text(error: RunError | None) -> str:
    if error is None:
        return NULL
    return canonical_json(
        {"kind": error.kind, "message": error.message, "metadata": error.metadata}
    )


def encoded_object(members: Mapping[str, object]) -> str:
    """As `encoded`. For a few plain members this is much quicker than starting the encoder."""
    pairs = [f"{quoted(key)}:{encoded(members[key])}" for key in sorted(members)]
    return f"{{{','.join(pairs)}}}"


Moment = tuple[float, str]
"""A monotonic time, and its timestamp."""


def moment(epoch: float, monotonic: float) -> Moment:
    digits = str(int((epoch + monotonic) * 1e6)).zfill(7)
    return monotonic, f'"{_to_the_second(digits[:-6])}.{digits[-6:]}Z"'


def timing(start: Moment, end: Moment) -> str:
    return (
        f'{{"duration_ms":{int((end[0] - start[0]) * 1000)},'
        f'"finished_at":{end[1]},"started_at":{start[1]}}}'
    )


@lru_cache(maxsize=16)
def _to_the_second(seconds: str) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(int(seconds)))
