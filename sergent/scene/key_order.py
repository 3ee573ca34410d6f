"""The order of a mapping's keys: finding which have moved, and moving them.

A position is always given as the key that follows, or `ABSENT` for the end. Unlike an index, that
still makes sense after other keys have been added or removed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sergent.scene.alignment import longest_rising
from sergent.scene.shapes import ABSENT, Moves


class KeyRange(NamedTuple):
    """The keys that two versions of a mapping have before one key that has not moved."""

    old: Sequence[Any]
    new: Sequence[Any]
    end: Any
    """That key, or `ABSENT` for the end of the mapping."""

    def moves(self) -> list[tuple[Any, Any]]:
        """The fewest moves that give the new order. A key that is new here counts as moved."""
        ranks = {key: rank for rank, key in enumerate(self.old)}
        kept = [key for key in self.new if key in ranks]
        order = [ranks[key] for key in kept]
        staying = set(kept if order == sorted(order) else (kept[n] for n in longest_rising(order)))
        moves, following = [], self.end
        for key in reversed(self.new):
            if key in staying:
                following = key
            else:
                moves.append((key, following))
        return moves[::-1]


def next_keys(keys: Iterable[Any]) -> dict[Any, Any]:
    """Each key with the one that follows it, and the last with `ABSENT`."""
    listed = list(keys)
    return dict(zip(listed, [*listed[1:], ABSENT], strict=False))


class Links:
    """Keys as a doubly linked list. It needs links only for the keys that will be taken out."""

    def __init__(self, following: dict[Any, Any]) -> None:
        self.next = following
        self.previous = {after: key for key, after in following.items()}

    def take_out(self, key: Any) -> Any:
        """Returns the key that followed it."""
        following = self.next.pop(key)
        del self.previous[following]
        if key in self.previous:
            self._link(self.previous.pop(key), following)
        return following

    def put_in(self, key: Any, following: Any) -> None:
        if following in self.previous:
            self._link(self.previous[following], key)
        self._link(key, following)

    def _link(self, key: Any, following: Any) -> None:
        self.next[key], self.previous[following] = following, key


def arranged(mapping: Mapping[Any, Any], moves: Moves) -> list[Any]:
    """The mapping's keys after `moves`. A key whose following key has gone is put last."""
    links = Links(next_keys(mapping))
    for key, following in moves:
        if key in mapping:
            links.take_out(key)
            links.put_in(key, following if following in mapping else ABSENT)
    keys, key = [], ABSENT
    while key in links.previous:
        keys.append(key := links.previous[key])
    return keys[::-1]
