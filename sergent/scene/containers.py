"""The shapes of lists, sets and mappings, built in or persistent."""

from __future__ import annotations

from collections import defaultdict, deque
from operator import is_
from typing import Any

from pyrsistent import PDeque, PMap, PRecord, PSet, PVector, pdeque, pvector

from sergent.scene.key_order import arranged
from sergent.scene.shapes import (
    ABSENT,
    ATOMS,
    Kind,
    Moves,
    Shape,
    all_atoms,
    fork,
    fork_key,
    fork_values,
)


class Items(Shape):
    """The shape of lists, tuples, deques and sets, and of their pyrsistent forms."""

    def __init__(self, cls: Any, kind: Kind, *, frozen: bool) -> None:
        super().__init__(cls)
        self.kind = kind
        self._frozen = frozen
        self._bounded = issubclass(cls, deque | PDeque)

    def fork(self, value: Any) -> Any:
        if type(value) is list and all_atoms(map(type, value)):
            return value.copy()
        items = [item if type(item) in ATOMS else fork(item) for item in value]
        if type(value) is list:
            return items
        return value if self._frozen and all(map(is_, items, value)) else self.build(value, items)

    def part(self, value: Any, key: Any) -> Any:
        found = self.kind == "sequence" and isinstance(key, int) and 0 <= key < len(value)
        return value[key] if found else ABSENT

    def settings(self, value: Any) -> Any:
        return value.maxlen if self._bounded else None

    def build(self, like: Any, parts: Any) -> Any:
        cls = self.cls
        if self._bounded:
            return (deque if cls is deque else pdeque)(parts, like.maxlen)
        if isinstance(like, PSet):
            return like.difference(like).update(parts)
        if isinstance(like, PVector) and cls is type(pvector()):
            return pvector(parts)
        return cls(parts)


class Dict(Shape):
    kind = "mapping"
    keeps_order = True

    def fork(self, value: Any) -> Any:
        if all_atoms(map(type, value)):
            parts = dict(value)
        else:
            parts = {fork_key(key): part for key, part in value.items()}
        return self.build(value, fork_values(parts))

    def settings(self, value: Any) -> Any:
        if self.cls is not defaultdict:
            return None
        factory = value.default_factory
        return getattr(factory, "__origin__", factory)  # as in `defaultdict(list[str])`

    def build(self, like: Any, parts: Any) -> Any:
        if self.cls is dict:
            return parts
        if self.cls is defaultdict:
            return defaultdict(like.default_factory, parts)
        return self.cls(parts)

    def _arranged(self, parts: dict[Any, Any], moves: Moves) -> dict[Any, Any]:
        return {key: parts[key] for key in arranged(parts, moves)} if moves else parts


class PersistentMap(Shape):
    kind: Kind = "mapping"

    def fork(self, value: Any) -> Any:
        return self.build(value, fork_values(self.parts(value)))

    def parts(self, value: Any) -> Any:
        return dict(value.iteritems())

    def part(self, value: Any, key: Any) -> Any:
        return PMap.get(value, key, ABSENT)

    def build(self, like: Any, parts: Any) -> Any:
        held = self.parts(like)
        evolver = PMap.evolver(like)
        for key in held.keys() - parts.keys():
            evolver.remove(key)
        for key, part in parts.items():
            if key not in held or held[key] is not part:
                evolver[key] = part
        return self._of_class(evolver.persistent()) if evolver.is_dirty() else like

    def _of_class(self, plain: Any) -> Any:
        if issubclass(self.cls, PRecord):  # made directly, so that no field's factory runs again
            return self.cls(_precord_size=plain._size, _precord_buckets=plain._buckets)
        return plain if self.cls is PMap else self.cls(plain)
