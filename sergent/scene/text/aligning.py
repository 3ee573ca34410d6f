"""Diffs lists of lines or words. Effort is counted, not timed, so that every machine agrees."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from sergent.scene.alignment import longest_rising
from sergent.scene.text.ends import Region
from sergent.scene.text.words import words_of

EFFORT = 400_000_000
"""Pairs of lines or words that one diff may compare. What is left then counts as one region."""
_CALL_COST = 5000
"""What it costs to compare two short lines, in such pairs."""


class Aligner:
    """Serves one diff. Once its effort is used up, it gives coarser answers."""

    def __init__(self) -> None:
        self._effort = EFFORT

    def differences(self, old: Sequence[str], new: Sequence[str]) -> list[Region]:
        """The regions, by index, in which the two differ. No two of them touch."""
        from rapidfuzz.distance import Indel, Levenshtein  # most programs never need it

        ours, theirs = _numbered([old, new])
        longest = max(len(old), len(new))
        same: list[Any] = []
        if self.affords(pairs=len(old) * len(new)):
            same = Indel.editops(ours, theirs).as_matching_blocks()
        elif most := self._effort // longest:
            # This costs only the length times the number of edits, though it may keep less.
            edits = Levenshtein.distance(ours, theirs, score_cutoff=most, score_hint=1)
            self._effort -= min(edits, most) * longest
            if edits <= most:
                same = Levenshtein.editops(ours, theirs, score_hint=edits).as_matching_blocks()
        regions, at, new_at = [], 0, 0
        for start, new_start, size in [*(b for b in same if b.size), (len(old), len(new), 0)]:
            if (at, new_at) != (start, new_start):
                regions.append(Region(at, start, new_at, new_start))
            at, new_at = start + size, new_start + size
        return regions

    def alike(self, old: Sequence[str], new: Sequence[str]) -> list[tuple[int, int]]:
        """Pairs of an old and a new line that share half their words, and are each other's best."""
        from rapidfuzz.distance import LCSseq

        sizes = [sum(map(len, side)) // 4 for side in (old, new)]  # about so many words
        if not self.affords(pairs=sizes[0] * sizes[1], calls=len(old) * len(new)):
            return []
        words = _numbered([[w for w in words_of(line) if w.strip()] for line in (*old, *new)])
        ours, theirs = words[: len(old)], words[len(old) :]

        def shared(one: list[int], other: list[int]) -> int:
            count = LCSseq.similarity(one, other)
            return count if 4 * count >= len(one) + len(other) else 0

        scores = [[shared(one, other) for other in theirs] for one in ours]
        back = [_clear_best(column) for column in zip(*scores, strict=True)]
        best = enumerate(map(_clear_best, scores))
        pairs = [(was, now) for was, now in best if now is not None and back[now] == was]
        return [pairs[index] for index in longest_rising([now for _, now in pairs])]

    def affords(self, *, pairs: int = 0, calls: int = 0) -> bool:
        """Whether enough effort is left for this work. If so, it is deducted."""
        cost = pairs + calls * _CALL_COST
        if is_left := cost <= self._effort:
            self._effort -= cost
        return is_left


def _numbered(sequences: Sequence[Sequence[str]]) -> list[list[int]]:
    numbers: dict[str, int] = {}
    return [[numbers.setdefault(item, len(numbers)) for item in each] for each in sequences]


def _clear_best(scores: Sequence[int]) -> int | None:
    best = max(scores, default=0)
    return scores.index(best) if best and scores.count(best) == 1 else None
