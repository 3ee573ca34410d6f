"""Finds a common subsequence of two sequences, in close to linear time whatever they hold."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Sequence
from typing import Any

Pairs = list[tuple[int, int]]
"""Pairs of an index in the old sequence and one in the new, increasing in both."""

_EFFORT = 20
"""The comparisons allowed for each item. Past that, a good edit will do for the shortest."""


def longest_rising(numbers: Sequence[int]) -> list[int]:
    """The indices of a longest increasing subsequence. Of several, it prefers the earliest."""
    starts: list[int] = []  # by length, the negated largest number that starts such a run
    runs: list[Any] = []  # and that run, as a linked list of indices
    for index in reversed(range(len(numbers))):
        length = bisect_left(starts, -numbers[index])
        run = index, runs[length - 1] if length else None
        starts[length : length + 1], runs[length : length + 1] = [-numbers[index]], [run]
    indices, rest = [], runs[-1] if runs else None
    while rest:
        index, rest = rest
        indices.append(index)
    return indices


def common_items(old: Sequence[Hashable], new: Sequence[Hashable]) -> Pairs:
    """A common subsequence. It is a longest one unless there are many moves among repeats."""
    shared = set(old).intersection(new)
    old_at = [index for index, item in enumerate(old) if item in shared]
    new_at = [index for index, item in enumerate(new) if item in shared]
    ours, theirs = [old[index] for index in old_at], [new[index] for index in new_at]
    has_repeats = max(len(ours), len(theirs)) > len(shared)
    pairs = (has_repeats and _shortest_edit(ours, theirs)) or _by_occurrence(ours, theirs)
    return [(old_at[was], new_at[now]) for was, now in pairs]


def _by_occurrence(old: Sequence[Hashable], new: Sequence[Hashable]) -> Pairs:
    """Pair each item's nth old occurrence with its nth new one, and keep the most in order."""
    places: dict[Hashable, list[int]] = {}
    for index in reversed(range(len(old))):
        places.setdefault(old[index], []).append(index)
    pairs = [(places[item].pop(), index) for index, item in enumerate(new) if places[item]]
    return [pairs[index] for index in longest_rising([was for was, _ in pairs])]


def _shortest_edit(old: Sequence[Hashable], new: Sequence[Hashable]) -> Pairs | None:
    """Myers' algorithm, or `None` once it has used up its effort."""
    effort, edits = _EFFORT * (len(old) + len(new)), 0
    # For each diagonal, how far into `old` it has got, and its matching runs as a linked list.
    reach: dict[int, tuple[int, Any]] = {1: (0, None)}
    while effort > 0:
        for diagonal in range(-edits, edits + 1, 2):
            inserts = diagonal == -edits or (
                diagonal != edits and reach[diagonal - 1][0] < reach[diagonal + 1][0]
            )
            start, runs = reach[diagonal + 1 if inserts else diagonal - 1]
            at = start = start if inserts else start + 1
            end = min(len(old), len(new) + diagonal)
            while at < end and old[at] == new[at - diagonal]:
                at += 1
            effort -= 1 + at - start
            runs = (range(start, at), diagonal, runs) if at > start else runs
            if at >= len(old) and at - diagonal >= len(new):
                return _pairs_in(runs)
            reach[diagonal] = at, runs
        edits += 1
    return None


def _pairs_in(runs: Any) -> Pairs:
    pairs: Pairs = []
    while runs:
        span, diagonal, runs = runs
        pairs += [(at, at - diagonal) for at in reversed(span)]
    return pairs[::-1]
