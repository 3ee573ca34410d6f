"""Single values in a diff. A new value is shown whole, and an old one may be shortened."""

import ast
import json
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from sergent.scene.paths import ABSENT
from sergent.scene.text.ends import coalesced, trimmed
from sergent.scene.text.passages import is_spliced
from sergent.scene.text.regions import word_regions
from sergent_observability.text import clipped, visible

_BRIEF_WIDTH = 200
_CONTEXT = 30


def quoted(value: object) -> str:
    """Return the value on one line, with its invisible characters escaped."""
    if (data := _as_bytes(value)) is not None:
        return f"{len(data):,} bytes, 0x{data.hex()}"
    return visible(json.dumps(value, ensure_ascii=False))


def in_brief(value: object) -> str:
    return clipped(quoted(value), _BRIEF_WIDTH)


def value_changes(was: Any, now: Any) -> Iterator[str]:
    """Yield one line for the change or, for a long text, a line for each place that changes."""
    if was is ABSENT or now is ABSENT:
        yield f"added {quoted(now)}" if was is ABSENT else f"removed {in_brief(was)}"
    elif is_spliced({"before": was, "after": now}):
        for old, new in zip(was["splices"], now["splices"], strict=True):
            yield from value_changes(old["text"], new["text"])
    elif isinstance(was, str) and isinstance(now, str) and max(len(was), len(now)) > 3 * _CONTEXT:
        for gone, come in _places(was, now):
            yield f"{_excerpt(was, gone, most=5 * _BRIEF_WIDTH)} -> {_excerpt(now, come)}"
    else:
        yield f"{in_brief(was)} -> {quoted(now)}"


def _as_bytes(value: object) -> bytes | None:
    """Recover bytes from their JSON form, which is their repr when they are not valid text."""
    if isinstance(value, dict) and value.keys() == {"type", "repr"} and value["type"] == "bytes":
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            data = ast.literal_eval(str(value["repr"]))
            return data if isinstance(data, bytes) and repr(data) == value["repr"] else None
    return None


def _places(was: str, now: str) -> list[tuple[range, range]]:
    """Return the ranges that differ, in `was` and in `now`. Nearby ranges are joined."""
    regions = (trimmed(was, now, region) for region in word_regions(was, now))
    places = coalesced(regions, lambda last, region: region.start - last.stop <= 2 * _CONTEXT)
    return [(range(*place[:2]), range(*place[2:])) for place in places]


def _excerpt(text: str, place: range, most: int | None = None) -> str:
    start, stop = max(place.start - _CONTEXT, 0), place.stop + _CONTEXT
    if most and stop - start > most:
        return f"{_excerpt(text, range(place.start, place.start))} ({len(place):,} characters)"
    return "…" * (start > 0) + quoted(text[start:stop]) + "…" * (stop < len(text))
