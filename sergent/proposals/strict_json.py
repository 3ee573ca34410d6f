"""Reads a reply as exactly one JSON object. Nothing is repaired."""

from __future__ import annotations

import json
import math
import re
from itertools import accumulate
from typing import Any

from sergent.errors import Failure
from sergent.proposals.limits import Limits, exceeded

_NOT_A_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_WHITESPACE = " \t\r\n"


def unique_members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        seen: set[str] = set()
        for key, _ in pairs:
            if key in seen:
                raise ValueError(f"it has the key {key[:80]!r} twice")
            seen.add(key)
    return members


def finite_number(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text[:80]} is not a finite number")
    return number


_decode = json.JSONDecoder(
    object_pairs_hook=unique_members, parse_float=finite_number, parse_constant=finite_number
).raw_decode


def check_size(text: str, limits: Limits, what: str = "The reply") -> None:
    limit = limits.max_reply_bytes
    if len(text) > limit or (
        not text.isascii() and len(text.encode(errors="surrogatepass")) > limit
    ):
        raise exceeded(limits, "max_reply_bytes", f"{what} has too many bytes", "Ask for less")


def parse_object(
    text: str,
    limits: Limits,
    what: str = "The reply",
    remedy: str = "Use a model and server that enforce the schema, or try again",
) -> dict[str, Any]:
    if text.count("{") + text.count("[") > limits.max_depth:
        steps = (1 if bracket in "[{" else -1 for bracket in _NOT_A_BRACKET.sub("", text))
        if any(depth > limits.max_depth for depth in accumulate(steps)):
            raise exceeded(limits, "max_depth", f"{what} is nested too deeply", "Use flatter types")
    try:
        data, end = _decode(text, len(text) - len(text.lstrip(_WHITESPACE)))
        if text[end:].strip(_WHITESPACE):
            raise json.JSONDecodeError("Extra data", text, end)
        if not isinstance(data, dict):
            raise ValueError("it is another kind of JSON value")
        if not text.isascii() or "\\u" in text:
            json.dumps(data, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        raise Failure(
            f"{what} must be exactly one JSON object, but {_cause(text, error)}. {remedy}.",
            kind="invalid_response",
        ) from None
    return data


def _cause(text: str, error: Exception) -> str:
    start = text.lstrip()
    if not start:
        return "it is empty"
    if start.startswith("```"):
        return "it is inside a Markdown code fence"
    if start.startswith("<think>"):
        return "it starts with a <think> block"
    if isinstance(error, UnicodeError):
        return "it holds a lone surrogate, which is not text"
    if isinstance(error, json.JSONDecodeError):
        return f"it is not ({error.msg}, at character {error.pos})"
    return str(error)
