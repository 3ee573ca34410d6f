"""A change to a long string, kept as just what it removes and what it inserts."""

from __future__ import annotations

from sergent.scene.text.ends import trimmed
from sergent.scene.text.regions import word_regions

Pieces = tuple[tuple[int, str], ...]
"""One side of some splices: for each, its offset in that version and its text there."""

LONG = 1024
"""The change to a shorter string is kept whole."""
_SMALL = 256
"""No smaller splices are looked for within one of this size."""
_PIECE_COST = 32


def splices_between(old: str, new: str) -> tuple[Pieces, Pieces] | None:
    """What is removed and what is inserted, unless that would save little."""
    if max(len(old), len(new)) < LONG:
        return None
    regions = [middle := trimmed(old, new)]
    if min(middle.stop - middle.start, middle.new_stop - middle.new_start) > _SMALL:
        regions = [trimmed(old, new, region) for region in word_regions(old, new)]
    kept = len(old) - sum(region.stop - region.start for region in regions)
    if kept < _PIECE_COST * len(regions):
        return None
    return (
        tuple([(start, old[start:stop]) for start, stop, _, _ in regions]),
        tuple([(start, new[start:stop]) for _, _, start, stop in regions]),
    )


def spliced(text: str, removed: Pieces, inserted: Pieces) -> str:
    """Raises `LookupError` unless `text` has what is to be removed."""
    parts, done = list[str](), 0
    for (at, old), (_, new) in zip(removed, inserted, strict=True):
        if not text.startswith(old, at):
            raise LookupError(f"offset {at}")
        parts += text[done:at], new
        done = at + len(old)
    return "".join([*parts, text[done:]])
