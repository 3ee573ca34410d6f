"""The three-way merge of a text."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from sergent.scene.text.ends import same_ahead, same_behind
from sergent.scene.text.regions import word_regions


class Overlap(Exception):
    """Both sides have changed the base at or beside this offset."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


class _TextEdit(NamedTuple):
    start: int
    stop: int
    text: str
    is_ours: bool
    reach: tuple[int, int]
    """The range of the base in which the same edit could have been made with the same result."""


def merge(base: str, ours: str, theirs: str) -> str:
    """`base` with the changes of both sides, or else `Overlap`.

    Even identical changes overlap. If two writers each change "3 left" to "2 left", taking one of
    them would lose an update.
    """
    edits = sorted([*_edits(base, ours, is_ours=True), *_edits(base, theirs, is_ours=False)])
    parts, done = list[str](), 0
    for before, edit in zip([None, *edits], edits, strict=False):
        is_other = before and before.is_ours != edit.is_ours
        if before and is_other and (edit.start <= done or edit.reach[0] < before.reach[1]):
            raise Overlap(edit.start)
        parts += base[done : edit.start], edit.text
        done = edit.stop
    return "".join([*parts, base[done:]])


def _edits(old: str, new: str, *, is_ours: bool) -> Iterator[_TextEdit]:
    regions = word_regions(old, new)
    for index, (start, stop, new_start, new_stop) in enumerate(regions):
        behind = ahead = 0
        # Adding "- [ ] a\n" ahead of "- [ ] b" is the same as adding "a\n- [ ] " ahead of its "b".
        # So nothing can tell to which of the two lines another writer's tick belongs.
        if start == stop or new_start == new_stop:
            previous = regions[index - 1].stop if index else 0
            following = regions[index + 1].start if index + 1 < len(regions) else len(old)
            behind = same_behind(old, stop, new, new_stop, start - previous)
            ahead = same_ahead(old, start, new, new_start, following - stop)
        yield _TextEdit(
            start, stop, new[new_start:new_stop], is_ours, (start - behind, stop + ahead)
        )
