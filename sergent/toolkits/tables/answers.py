"""Keeping what a model is told within bounds, and saying what was left out."""

import json
import re
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

T = TypeVar("T")

MAX_CHARS = 20_000
DEFAULT_ROWS, MAX_ROWS = 20, 200
_VALUE_CHARS = 300
_CUT = re.compile(r"…\[cut: [\d,]+ characters in all\]")


def compact_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def shortened(row: Mapping[str, Any], *, alone: bool) -> OrderedDict[str, Any]:
    """A row with its long values cut. One that is `alone` may take the room of a whole answer."""
    sizes = {name: len(compact_json(value)) for name, value in row.items()}
    long = [size for size in sizes.values() if size > _VALUE_CHARS]
    room = MAX_CHARS - sum(sizes.values()) + sum(long)
    most = max(room // max(len(long), 1), _VALUE_CHARS) if alone else _VALUE_CHARS
    return OrderedDict(
        (name, _cut(value, most) if sizes[name] > most else value) for name, value in row.items()
    )


def _cut(value: Any, most: int) -> str:
    text = value if isinstance(value, str) else compact_json(value)
    kept = text[:most]
    kept = kept[: len(kept) * most // len(compact_json(kept))]  # an escape takes several characters
    return f"{kept}…[cut: {len(text):,} characters in all]"


def holds_a_cut(value: object) -> bool:
    """Whether `value` has the mark that `_cut` adds, and so was copied from a shortened answer."""
    return bool(_CUT.search(compact_json(value)))


def that_fit(entries: Iterable[T], room: int = MAX_CHARS) -> list[T]:
    """The first entries that fit in `room` characters, and at least one."""
    kept: list[T] = []
    for entry in entries:
        room -= len(compact_json(entry))
        if kept and room < 0:
            break
        kept.append(entry)
    return kept
