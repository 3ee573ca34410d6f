"""Guesses which item of a list's old version has become which item of its new one.

Any pairing gives a correct diff, since the diff compares each pair in full. A good pairing gives a
small one, in which an insertion does not look like a change to every later item.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from itertools import accumulate, islice
from typing import Any, NamedTuple

from sergent.scene.alignment import Pairs, common_items
from sergent.scene.equality import Comparison, same
from sergent.scene.fingerprint import fingerprint
from sergent.scene.shapes import ATOMS, children, shape_of
from sergent.scene.table import Table, rows_in_order

Items = Sequence[Any]


class Pairing(NamedTuple):
    """Pairs of an old and a new index. An item in no pair was removed or inserted."""

    pairs: Pairs
    moved: dict[int, int]
    """For each inserted item that is probably a removed one, its new index and its old."""
    unchanged: Container[int] = ()
    """The new indices of the items that are known to equal the old ones in their pairs."""


def by_position(old: Items, new: Items) -> Pairs:
    """Pairs items by their index. If the lengths differ, equal last items are paired first."""
    shorter = min(len(old), len(new))
    tail = 0 if len(old) == len(new) else equal_ends(old, new, same)[1]
    return _split_at(shorter - tail, range(len(old)), range(len(new)))


def equal_ends(old: Items, new: Items, equal: Callable[[Any, Any], bool]) -> tuple[int, int]:
    """How many items are equal at the front, and how many others at the back."""
    shorter, head, tail = min(len(old), len(new)), 0, 0
    while head < shorter and equal(old[head], new[head]):
        head += 1
    while head + tail < shorter and equal(old[-1 - tail], new[-1 - tail]):
        tail += 1
    return head, tail


def _split_at(split: int, old: Sequence[int], new: Sequence[int]) -> Pairs:
    """Pair the first `split` indices from the front, and as many others as can be from the back."""
    rest = min(len(old), len(new)) - split
    front = zip(old[:split], new[:split], strict=True)
    return [*front, *zip(old[len(old) - rest :], new[len(new) - rest :], strict=True)]


class Pairer:
    """Pairs list items so that the diff is small. One Pairer serves a whole diff.

    It reduces each value, once, to a hashable token that is equal for equal values, and aligns the
    tokens.
    """

    def __init__(self) -> None:
        self.comparison = Comparison(exact=True)
        self._by_id: dict[int, Hashable] = {}
        self._by_content: dict[Hashable, object] = {}
        self._sample: int | None = 8  # rows of a Table to look at, since all would be slow
        self._samples_cut = False

    def pair(self, old: Items, new: Items) -> Pairing:
        in_place = [(index, index) for index in range(min(len(old), len(new)))]
        if not in_place or len(old) == len(new) == 1:
            return Pairing(in_place, {})
        if len(old) == len(new):
            differing = {n for n, was in enumerate(old) if not self.comparison.same(was, new[n])}
            tokens = {self._token(old[index]) for index in differing}
            if not any(self._token(new[index]) in tokens for index in differing):  # so none moved
                return Pairing(in_place, {}, set(range(len(new))) - differing)
        was, now = list(map(self._token, old)), list(map(self._token, new))
        if self._samples_cut and _has_lookalikes(old, was):  # the other rows may tell them apart
            self._sample, self._samples_cut, self._by_id = None, False, {}
            return self.pair(old, new)
        common = common_items(was, now)
        moved = _moved(was, now, common)
        pairs, staying_old = list(common), set(range(len(old))).difference(moved.values())
        bounds = [(-1, -1), *common], [*common, (len(old), len(new))]
        for (old_start, new_start), (old_end, new_end) in zip(*bounds, strict=True):
            if old_start + 1 < old_end and new_start + 1 < new_end:
                ours = [index for index in range(old_start + 1, old_end) if index in staying_old]
                theirs = [index for index in range(new_start + 1, new_end) if index not in moved]
                pairs += self._edited(old, new, ours, theirs)

        def cost(pairs: Pairs) -> int:
            # Overwriting an item costs one change if it is a leaf, and otherwise a few.
            written = [1 + 2 * _has_parts(new[j]) for i, j in pairs if was[i] != now[j]]
            return sum(written) + len(old) + len(new) - 2 * len(pairs)

        if common and cost(in_place) <= cost(pairs):
            return Pairing(in_place, {})
        return Pairing(sorted(pairs), moved)

    def _edited(self, old: Items, new: Items, ours: list[int], theirs: list[int]) -> Pairs:
        """Among the items between two matches, pair those that are most alike."""
        count = min(len(ours), len(theirs))
        if len(ours) == len(theirs):
            return _split_at(count, ours, theirs)
        front, back = (
            [self._likeness(old[i], new[j]) for i, j in _split_at(split, ours, theirs)]
            for split in (count, 0)
        )
        gains = [0, *accumulate(a - b for a, b in zip(front, back, strict=True))]
        return _split_at(max(reversed(range(count + 1)), key=gains.__getitem__), ours, theirs)

    def _likeness(self, was: object, now: object) -> int:
        if type(was) is not type(now):
            return 0
        return 1 + len(set(self._part_tokens(was)).intersection(self._part_tokens(now)))

    def _token(self, value: Any) -> Hashable:
        cls: Any = type(value)
        if cls is str or cls is int or (cls is float and value == value):
            return value  # type: ignore[no-any-return]
        if (token := self._by_id.get(id(value))) is None:
            is_leaf = shape_of(cls).kind == "leaf"
            content = _leaf_content(value) if is_leaf else frozenset(self._part_tokens(value))
            token = self._by_id[id(value)] = self._by_content.setdefault((cls, content), object())
        return token

    def _part_tokens(self, value: Any) -> Iterable[Hashable]:
        if shape_of(type(value)).kind == "set":
            return map(self._token, value)
        if type(value) is Table:
            self._samples_cut |= self._sample is not None and len(value) > self._sample
            rows = islice(rows_in_order(value), self._sample)
            return [len(value), *((key, self._token(row)) for key, row in rows)]
        parts = children(value)
        keys = enumerate(parts) if type(value) is OrderedDict else parts
        return zip(keys, map(self._token, parts.values()), strict=True)


def _leaf_content(leaf: object) -> Hashable:
    try:
        return repr(leaf) if type(leaf) in ATOMS else fingerprint(leaf)
    except Exception:  # the user's class need not be able to tell its state
        return None


def _has_parts(value: object) -> bool:
    return shape_of(type(value)).kind != "leaf"


def _has_lookalikes(items: Items, tokens: Sequence[Hashable]) -> bool:
    found = [token for item, token in zip(items, tokens, strict=True) if _has_parts(item)]
    return len(set(found)) < len(found)


def _moved(was: Sequence[Hashable], now: Sequence[Hashable], common: Pairs) -> dict[int, int]:
    paired_old, paired_new = {i for i, _ in common}, {j for _, j in common}
    left: dict[Hashable, list[int]] = {}
    for index in reversed(range(len(was))):
        if index not in paired_old:
            left.setdefault(was[index], []).append(index)
    return {
        index: left[token].pop()
        for index, token in enumerate(now)
        if index not in paired_new and left.get(token)
    }
