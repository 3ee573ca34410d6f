"""Where two texts differ, in whole words.

Words are compared only between lines that are taken for one line, before and after. Otherwise two
similar lines could be confused, and a merge would put a change to one of them into the other.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

from sergent.scene.text.aligning import Aligner
from sergent.scene.text.ends import Region, trimmed
from sergent.scene.text.words import lines_of, words_of


def word_regions(old: str, new: str) -> list[Region]:
    """By offset, in order, and never two that touch."""
    diff, regions = _WordDiff(old, new), list[Region]()
    for region in diff.regions():
        is_touching = regions and regions[-1].stop == region.start
        regions.append(regions.pop().through(region) if is_touching else region)
    return regions


class _WordDiff:
    def __init__(self, old: str, new: str) -> None:
        self._old, self._new, self._aligner = old, new, Aligner()

    def regions(self) -> Iterator[Region]:
        middle, blocks = trimmed(self._old, self._new, cut_after="\n"), list[Region]()
        for block in self._differences(middle, *map(lines_of, self._texts(middle))):
            # One blank line is like another, so it does not show which paragraphs belong together.
            is_near = blocks and self._old[blocks[-1].stop : block.start].isspace()
            blocks.append(blocks.pop().through(block) if is_near else block)
        for block in blocks:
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
        """Nothing, unless lines were only split and joined, and none came or went whole."""
        regions = self._word_differences(block)
        changed = ("".join(self._texts(region)) for region in regions)
        return (
            [] if any("\n" in each and each.strip() for each in changed) else self._joined(regions)
        )

    def _in_words(self, line: Region) -> list[Region]:
        return self._joined(self._word_differences(line))

    def _word_differences(self, block: Region) -> list[Region]:
        block = trimmed(self._old, self._new, block, cut_after=" \n")
        return self._differences(block, *map(words_of, self._texts(block)))

    def _differences(self, within: Region, old: Sequence[str], new: Sequence[str]) -> list[Region]:
        was, now = _offsets(old, within.start), _offsets(new, within.new_start)
        return [
            Region(was[a], was[b], now[c], now[d])
            for a, b, c, d in self._aligner.differences(old, new)
        ]

    def _joined(self, regions: Iterable[Region]) -> list[Region]:
        """A rewritten passage is one region, although a space or a short word happens to stay."""
        joined: list[Region] = []
        for region in regions:
            while joined:
                last = joined[-1]
                gap = region.start - last.stop
                is_short = gap < min(last.stop - last.start, region.stop - region.start)
                if not (is_short or (gap == 1 and self._old[last.stop] == " ")):
                    break
                region = joined.pop().through(region)
            joined.append(region)
        return joined

    def _texts(self, region: Region) -> tuple[str, str]:
        return self._old[region.start : region.stop], self._new[region.new_start : region.new_stop]


def _offsets(parts: Sequence[str], start: int) -> list[int]:
    return list(accumulate(map(len, parts), initial=start))
