"""A change to a long string, kept as just what it removes and what it inserts.

Every commit of a long string pays for this, so it only looks for passages that have stayed. It
needs no words and no shortest edit, as a merge does.
"""

from __future__ import annotations

from collections.abc import Iterator

from sergent.scene.text.ends import Region, trimmed

Pieces = tuple[tuple[int, str], ...]
"""One side of some splices: for each, its offset in that version and its text there."""

LONG = 1024
"""The change to a shorter string is kept whole."""
_SMALL = 256
"""A region up to this size is not split into smaller splices."""
_PASSAGE = 32
"""The shortest unchanged passage that is worth keeping between two splices."""
_NEAR = 4096
"""How far back from its old place a passage is looked for, since that search is slow."""
_SCANS = 24
"""The stretches that are searched add up to at most this many times the new text."""


def splices_between(old: str, new: str) -> tuple[Pieces, Pieces] | None:
    """What is removed and what is inserted, unless that would save little."""
    if max(len(old), len(new)) < LONG:
        return None
    regions = list(_regions(old, new))
    kept = len(old) - sum(region.stop - region.start for region in regions)
    if kept < _PASSAGE * len(regions):
        return None
    return (
        tuple([(start, old[start:stop]) for start, stop, _, _ in regions]),
        tuple([(start, new[start:stop]) for _, _, start, stop in regions]),
    )


def _regions(old: str, new: str) -> Iterator[Region]:
    waiting, effort = [Region(0, len(old), 0, len(new))], _SCANS * len(new)
    while waiting:
        start, stop, new_start, new_stop = region = trimmed(old, new, waiting.pop())
        effort -= new_stop - new_start
        is_large = min(stop - start, new_stop - new_start) > _SMALL
        if is_large and effort > 0 and (kept := _kept_passage(old, new, region)):
            at, new_at = kept
            waiting += Region(at, stop, new_at, new_stop), Region(start, at, new_start, new_at)
        elif start < stop or new_start < new_stop:
            yield region


def _kept_passage(old: str, new: str, region: Region) -> tuple[int, int] | None:
    """The old and new offset of a passage that both versions of `region` have, or `None`.

    If it occurs several times, the one nearest its old place is taken.
    """
    start, stop, new_start, new_stop = region
    for eighths in (4, 2, 6, 1):
        at = start + (stop - start) * eighths // 8
        passage, likely = old[at : at + _PASSAGE], (new_start + at - start, new_stop + at - stop)
        found = [new.find(passage, new_start, new_stop)]
        for place in likely if found[0] >= 0 else ():
            since, until = max(place - _NEAR, new_start), max(min(place + _PASSAGE, new_stop), 0)
            found += (
                new.find(passage, max(place, new_start), new_stop),
                new.rfind(passage, since, until),
            )
        if places := [each for each in found if each >= 0]:
            return at, min(places, key=lambda each: min(abs(each - place) for place in likely))
    return None


def spliced(text: str, removed: Pieces, inserted: Pieces) -> str:
    """Raises `LookupError` unless `text` has what is to be removed."""
    parts, done = list[str](), 0
    for (at, old), (_, new) in zip(removed, inserted, strict=True):
        if not text.startswith(old, at):
            raise LookupError(f"offset {at}")
        parts += text[done:at], new
        done = at + len(old)
    return "".join([*parts, text[done:]])
