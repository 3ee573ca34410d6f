"""Where two texts differ, in whole words.

Words are compared only between lines that are taken for one line, before and after. Otherwise two
similar lines could be confused, and a merge would put a change to one of them into the other.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import accumulate

from sergent.scene.text.aligning import Aligner
from sergent.scene.text.ends import Region, coalesced, trimmed
from sergent.scene.text.words import lines_of, words_of


def word_regions(old: str, new: str) -> list[Region]:
    """The regions, by character offset and in order, in which the texts differ. None touch."""
    return coalesced(_WordDiff(old, new).regions(), lambda last, region: last.stop == region.start)


class _WordDiff:
    def __init__(self, old: str, new: str) -> None:
        self._old, self._new, self._aligner = old, new, Aligner()

    def regions(self) -> Iterator[Region]:
        middle = trimmed(self._old, self._new, cut_after="\n")
        blocks = self._differences(middle, *map(lines_of, self._texts(middle)))
        # One blank line is like another, so it does not show which paragraphs belong together.
        for block in coalesced(
            blocks, lambda last, each: self._old[last.stop : each.start].isspace()
        ):
            yield from self._in_lines(block, may_pair=True)

    def _in_lines(self, block: Region, *, may_pair: bool) -> Iterator[Region]:
        old, new = map(lines_of, self._texts(block))
        if not (old and new):
            yield from [block] if old or new else ()
        elif len(old) != len(new) and (regions := self._if_rewrapped(block)):
            yield from regions
        elif may_pair and len(old + new) > 2 and (pairs := self._aligner.alike(old, new)):
            was, now = _offsets(old, block.start), _offsets(new, block.new_start)
            start, new_start = block.start, block.new_start
            for i, j in pairs:
                yield from self._in_lines(Region(start, was[i], new_start, now[j]), may_pair=False)
                start, new_start = was[i + 1], now[j + 1]
                yield from self._in_words(Region(was[i], start, now[j], new_start))
            yield from self._in_lines(
                block._replace(start=start, new_start=new_start), may_pair=False
            )
        elif len(old) == len(new) and self._aligner.affords(calls=len(old)):
            was, now = _offsets(old, block.start), _offsets(new, block.new_start)
            for line in range(len(old)):
                yield from self._in_words(Region(*was[line : line + 2], *now[line : line + 2]))
        else:
            yield trimmed(self._old, self._new, block, cut_after="\n")

    def _if_rewrapped(self, block: Region) -> list[Region]:
        """The block's word differences if its lines were only split or joined, or else none."""
        regions = self._word_differences(block)
        changed = ("".join(self._texts(region)) for region in regions)
        if any("\n" in each and each.strip() for each in changed):
            return []
        return coalesced(regions, self._are_one_passage)

    def _in_words(self, line: Region) -> list[Region]:
        return coalesced(self._word_differences(line), self._are_one_passage)

    def _word_differences(self, block: Region) -> list[Region]:
        block = trimmed(self._old, self._new, block, cut_after=" \n")
        return self._differences(block, *map(words_of, self._texts(block)))

    def _differences(self, within: Region, old: Sequence[str], new: Sequence[str]) -> list[Region]:
        was, now = _offsets(old, within.start), _offsets(new, within.new_start)
        return [
            Region(was[a], was[b], now[c], now[d])
            for a, b, c, d in self._aligner.differences(old, new)
        ]

    def _are_one_passage(self, last: Region, region: Region) -> bool:
        """A rewritten passage is one region, although a space or a short word happens to stay."""
        gap = region.start - last.stop
        is_short = gap < min(last.stop - last.start, region.stop - region.start)
        return is_short or (gap == 1 and self._old[last.stop] == " ")

    def _texts(self, region: Region) -> tuple[str, str]:
        return self._old[region.start : region.stop], self._new[region.new_start : region.new_stop]


def _offsets(parts: Sequence[str], start: int) -> list[int]:
    return list(accumulate(map(len, parts), initial=start))
