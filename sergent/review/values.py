"""One value in a diff, on one line. What is new is shown whole, and what goes may be cut short."""

import ast
import difflib
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import takewhile
from operator import eq
from typing import Any

from sergent.scene.paths import ABSENT
from sergent_observability.text import clipped, visible

_BRIEF_WIDTH = 200
_CONTEXT = 30
_MOST_WORDS = 3000
"""Comparing two texts word by word can take the square of their length."""


def quoted(value: object) -> str:
    if (data := _as_bytes(value)) is not None:
        return f"{len(data):,} bytes, 0x{data.hex()}"
    return visible(json.dumps(value, ensure_ascii=False))


def in_brief(value: object) -> str:
    return clipped(quoted(value), _BRIEF_WIDTH)


def value_changes(was: Any, now: Any) -> Iterator[str]:
    """One line, or for a long text one for each place where it changes."""
    if was is ABSENT or now is ABSENT:
        yield f"added {quoted(now)}" if was is ABSENT else f"removed {in_brief(was)}"
    elif isinstance(was, str) and isinstance(now, str) and max(len(was), len(now)) > 3 * _CONTEXT:
        for old, new in _places(was, now):
            yield f"{_excerpt(was, old, most=5 * _BRIEF_WIDTH)} -> {_excerpt(now, new)}"
    else:
        yield f"{in_brief(was)} -> {quoted(now)}"


def _as_bytes(value: object) -> bytes | None:
    """Bytes that are no text have only their repr as their JSON form."""
    if isinstance(value, dict) and value.keys() == {"type", "repr"} and value["type"] == "bytes":
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            data = ast.literal_eval(str(value["repr"]))
            return data if isinstance(data, bytes) and repr(data) == value["repr"] else None
    return None


def _places(was: str, now: str) -> list[tuple[range, range]]:
    """The stretches that differ. Two that are near each other count as one."""
    start = sum(takewhile(bool, map(eq, was, now)))
    end = sum(takewhile(bool, map(eq, reversed(was[start:]), reversed(now[start:]))))
    old, new = (re.findall(r"\S+\s*|\s+", text[start : len(text) - end]) for text in (was, now))
    if max(len(old), len(new)) > _MOST_WORDS:
        return [(range(start, len(was) - end), range(start, len(now) - end))]
    places: list[tuple[range, range]] = []
    here = there = start
    for kind, i, j, k, l in difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        gone, come = range(here, here + _size(old[i:j])), range(there, there + _size(new[k:l]))
        here, there = gone.stop, come.stop
        if kind == "equal":
            continue
        if places and gone.start - places[-1][0].stop <= 2 * _CONTEXT:
            earlier = places.pop()
            gone, come = range(earlier[0].start, here), range(earlier[1].start, there)
        places.append((gone, come))
    return places


def _size(words: list[str]) -> int:
    return sum(map(len, words))


def _excerpt(text: str, place: range, most: int | None = None) -> str:
    start, stop = max(place.start - _CONTEXT, 0), place.stop + _CONTEXT
    if most and stop - start > most:
        return f"{_excerpt(text, range(place.start, place.start))} ({len(place):,} characters)"
    return "…" * (start > 0) + quoted(text[start:stop]) + "…" * (stop < len(text))
