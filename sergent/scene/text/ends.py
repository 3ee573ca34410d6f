"""Finds the common prefix and suffix of two strings, by comparing whole slices for speed."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import NamedTuple

_CHUNK = 1 << 15
"""A slice of this size is compared while it is still in the processor's cache."""


class Region(NamedTuple):
    """One difference: `old[start:stop]` was replaced by `new[new_start:new_stop]`."""

    start: int
    stop: int
    new_start: int
    new_stop: int


def coalesced(
    regions: Iterable[Region], are_near: Callable[[Region, Region], bool]
) -> list[Region]:
    """Two neighbours that `are_near` become one region, with all that is between them."""
    found: list[Region] = []
    for region in regions:
        while found and are_near(found[-1], region):
            last = found.pop()
            region = Region(last.start, region.stop, last.new_start, region.new_stop)
        found.append(region)
    return found


def same_ahead(old: str, at: int, new: str, new_at: int, most: int) -> int:
    """How many characters agree from these two offsets on, up to `most`."""
    done, size = 0, min(most, _CHUNK)
    while size:
        if new.startswith(old[at + done : at + done + size], new_at + done):
            done += size
            size = min(size, most - done)
        else:
            most, size = done + size - 1, size // 2
    return done


def same_behind(old: str, at: int, new: str, new_at: int, most: int) -> int:
    """How many characters agree in front of these two offsets, up to `most`."""
    done, size = 0, min(most, _CHUNK)
    while size:
        if new.endswith(old[at - done - size : at - done], 0, new_at - done):
            done += size
            size = min(size, most - done)
        else:
            most, size = done + size - 1, size // 2
    return done


def trimmed(old: str, new: str, within: Region | None = None, cut_after: str = "") -> Region:
    """The region without the common prefix and suffix.

    With `cut_after`, it begins and ends only after one of those characters.
    """
    start, stop, new_start, new_stop = within or (0, len(old), 0, len(new))
    most = min(stop - start, new_stop - new_start)
    head = same_ahead(old, start, new, new_start, most)
    if cut_after:
        head = max(0, *(old.rfind(each, start, start + head) + 1 - start for each in cut_after))
    tail = same_behind(old, stop, new, new_stop, most - head)
    if cut_after:
        cuts = (old.find(each, stop - tail, stop) for each in cut_after)
        tail = max((stop - cut - 1 for cut in cuts if cut >= 0), default=0)
    return Region(start + head, stop - tail, new_start + head, new_stop - tail)
