"""Encodes a large value a little at a time, so that other threads hardly notice.

The encoder is given a small budget of items, and leaves a marker in place of each collection that
exceeds it. Each of those is then encoded in batches, in the same way. So no call of `json` is long,
and too few objects are alive at once to set off the garbage collector.
"""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from sergent.stores.codec.encoding import MARKER, Encoder, are_text, to_text

PIECE = 256 * 1024
"""The characters in each stored piece of a snapshot."""
BATCH = 16 * 1024
"""The characters to encode in one batch, which takes about half a millisecond."""
ITEM_BUDGET = 2048
"""The items of collections that are encoded in one go."""

_MARKERS = re.compile(f'"({MARKER}[0-9]+)"')


def fragments(encoder: Encoder, data: Any) -> Iterator[str]:
    """The text of encoded `data`, with each deferred collection in the place of its marker."""
    return _filled_in(encoder, to_text(data))


def in_pieces(texts: Iterable[str]) -> Iterator[str]:
    """The same text, cut into pieces of `PIECE` characters and a last, shorter one."""
    held: list[str] = []
    size = rested_at = 0
    for text in texts:
        held.append(text)
        size += len(text)
        if size > PIECE:
            whole = "".join(held)
            *full, last = range(0, size, PIECE)
            yield from (whole[start : start + PIECE] for start in full)
            held, size, rested_at = [whole[last:]], size - last, rested_at - last
        if size - rested_at >= BATCH // 2:
            release_gil()
            rested_at = size
    yield "".join(held)


def release_gil() -> None:
    """Let other threads run.

    A commit drops the GIL at each database call, and would otherwise wait 5 ms to get it back.
    """
    time.sleep(0)


def _filled_in(encoder: Encoder, text: str) -> Iterator[str]:
    if MARKER not in text:
        yield text
        return
    for index, part in enumerate(_MARKERS.split(text)):
        if index % 2:
            yield from _collection(encoder, *encoder.deferred.pop(part))
        else:
            yield part


def _collection(encoder: Encoder, parts: Any, depth: int) -> Iterator[str]:
    is_mapping = isinstance(parts, Mapping)
    text_keys = is_mapping and _has_text_keys(parts)
    ends = ("{", "}") if text_keys else ('{"$dict":[', "]}") if is_mapping else ("[", "]")
    rest, count, separator = iter(parts.items() if is_mapping else parts), 1, ""
    yield ends[0]
    while batch := list(islice(rest, count)):
        encoder.budget, size = ITEM_BUDGET, 0
        if not is_mapping:
            text = to_text(encoder.items(batch, depth))
        elif text_keys:
            text = to_text(encoder.members(dict(batch), depth))
        else:
            text = to_text(encoder.pairs(dict(batch), depth))
        for fragment in _filled_in(encoder, separator + text[1:-1]):
            size += len(fragment)
            yield fragment
        count, separator = max(1, min(2 * count, count * BATCH // size)), ","
    yield ends[1]


def _has_text_keys(mapping: Mapping[Any, Any]) -> bool:
    keys = iter(mapping)
    while batch := list(islice(keys, ITEM_BUDGET)):
        if not are_text(batch):
            return False
        if len(batch) == ITEM_BUDGET:
            release_gil()
    return True
