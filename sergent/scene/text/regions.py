"""Where two texts differ: first by line, and then within those lines by word.

The effort is counted and not timed, so every machine finds the same regions.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import accumulate
from typing import Any

from sergent.scene.text.ends import Region, trimmed

EFFORT = 400_000_000
"""Pairs of lines or words that one diff may compare. What is left then counts as one region."""

# Scripts that put no space between words: Thai, Lao, Tibetan, Burmese, Khmer, kana and Han.
_UNSPACED = (
    "\u0e01-\u0e4f\u0e80-\u0ecf\u0f00-\u0fff\u1000-\u109f\u1780-\u17df\u3040-\u30ff"
    "\u3400-\u9fff\uf900-\ufaff\uff61-\uff9f\U00020000-\U0003ffff"
)
_PUNCTUATION = r"!-/:-@\[-^`{-~" "\u200b\u2010-\u2027\u3000-\u303f\uff01-\uff0f\uff1a-\uff20"
_HAN_DIGITS = "\u3007零一二两兩三四五六七八九十百千万萬亿億"


@cache
def _word() -> re.Pattern[str]:
    """A word, such as `don't` or `1,024.5`, or else any one character."""
    letters = rf"[^\s{_PUNCTUATION}{_UNSPACED}]+"  # `\w` would leave out accents and vowel signs
    joiner = r"['\u2019.@-]|(?<=\d)[,:/](?=\d)"
    return re.compile(rf"{letters}(?:(?:{joiner}){letters})*|[{_HAN_DIGITS}]+|(?s:.)")


def lines_of(text: str) -> list[str]:
    """With their ends. Unlike `splitlines`, it ends a line only at a line feed."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


class Aligner:
    """Compares sequences of lines or words, until its effort is used up."""

    def __init__(self) -> None:
        self._effort = EFFORT

    def differences(self, old: Sequence[str], new: Sequence[str]) -> list[Region]:
        """By index, and never two that touch."""
        from rapidfuzz.distance import Indel, Levenshtein  # most programs never need it

        numbers: dict[str, int] = {}
        ours, theirs = ([numbers.setdefault(x, len(numbers)) for x in side] for side in (old, new))
        longest = max(len(old), len(new))
        same: list[Any] = []
        if len(old) * len(new) <= self._effort:
            self._effort -= len(old) * len(new)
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


def word_regions(old: str, new: str) -> list[Region]:
    """By offset, in order. Each covers whole words."""
    aligner, regions = Aligner(), []
    middle = trimmed(old, new, cut_after="\n")
    lines = lines_of(old[middle.start : middle.stop]), lines_of(new[slice(*middle[2:])])
    for block in _by_offset(aligner, *lines, middle):
        if block.start == block.stop or block.new_start == block.new_stop:
            regions.append(block)
            continue
        block = trimmed(old, new, block, cut_after=" \n")
        words = _word().findall(old, *block[:2]), _word().findall(new, *block[2:])
        regions += _joined(old, _by_offset(aligner, *words, block))
    return regions


def _by_offset(
    aligner: Aligner, old: Sequence[str], new: Sequence[str], within: Region
) -> Iterator[Region]:
    was = list(accumulate(map(len, old), initial=within.start))
    now = list(accumulate(map(len, new), initial=within.new_start))
    for start, stop, new_start, new_stop in aligner.differences(old, new):
        yield Region(was[start], was[stop], now[new_start], now[new_stop])


def _joined(old: str, regions: Iterator[Region]) -> list[Region]:
    """A rewritten passage is one region, although a space or a short word happens to survive."""
    joined: list[Region] = []
    for region in regions:
        while joined:
            last = joined[-1]
            gap = region.start - last.stop
            is_short = gap < min(last.stop - last.start, region.stop - region.start)
            if not (is_short or old[last.stop : region.start] == " "):
                break
            region = Region(joined.pop().start, region.stop, last.new_start, region.new_stop)
        joined.append(region)
    return joined
