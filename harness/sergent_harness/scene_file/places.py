"""Finds the place in the file's text that each value of a Scene was read from."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache
from types import GenericAlias
from typing import Any

from sergent.scene.json_form import json_key
from sergent.scene.paths import ABSENT, Path, describe
from sergent.scene.shapes import shape_of
from sergent_harness.errors import InputError
from sergent_harness.jsonc.document import Span
from sergent_harness.scene_file.errors import Unwritable
from sergent_harness.scene_file.tree import Node, scalar, tree_of
from sergent_harness.scene_json import scene_from_json


class Places:
    """The places, found on first use. A default has no place, and an undeclared key has no node."""

    def __init__(self, root: Span) -> None:
        self._root = root
        self._within: dict[Node, dict[Span, Node]] = {}
        self._spans: dict[Node, Span] = {}
        self._rewritable: set[Node] = set()

    def of(self, node: Node) -> Span | None:
        if node.parent is None:
            return self._root
        self.within(node.parent)
        return self._spans.get(node)

    def within(self, node: Node) -> dict[Span, Node]:
        """The parts of `node` by their place. A set's member may have several."""
        if node not in self._within:
            span = self.of(node)
            self._within[node] = found = _paired(node, span) if span and node.parts else {}
            self._spans |= {part: place for place, part in reversed(found.items())}
        return self._within[node]

    def undeclared(self, node: Node) -> list[str]:
        span = self.of(node)
        if not (span and isinstance(span.data, dict)):
            return []
        known, computed = self.within(node), computed_keys(node)
        return [key for key, part in span.parts.items() if not (part in known or key in computed)]

    def check_rewritable(self, node: Node) -> None:
        """Refuse to rewrite a value that a validator reshaped, if that would lose keys."""
        while not (span := self.of(node)) and node.parent:
            node = node.parent
        if not span or self.within(node) or node in self._rewritable:
            return
        if type(span.data) is not type(node.data) and (keys := _keys(span.data) - _keys(node.data)):
            raise Unwritable(
                f"a validator gives {describe(node.path) if node.path else 'the Scene'} another "
                f"shape than the file does, and writing it would lose keys "
                f"({', '.join(sorted(keys)[:5])}). Declare those keys, or give the file the shape "
                "that its type declares."
            )
        self._rewritable.add(node)


def computed_keys(node: Node) -> dict[str, str]:
    """The name of each computed field, by the keys that a file may give it."""
    computed = shape_of(type(node.value)).computed_fields.items()
    return {key: name for name, alias in computed for key in (name, alias or name)}


def find(span: Span, spellings: list[Path]) -> Span | None:
    for path in spellings:
        found: Span | None = span
        for key in path:
            found = found and found.parts.get(key)
        if found:
            return found
    return None


def _paired(node: Node, span: Span) -> dict[Span, Node]:
    parts = node.parts.values()
    if not isinstance(span.data, dict):
        if not isinstance(node.data, list):
            return {}
        if node.kind == "record":  # a named tuple, whose last places may be left to their defaults
            return dict(zip(span.parts.values(), parts, strict=False))
        return _paired_items(node, span)
    if node.kind == "record":
        return {place: part for part in parts if (place := find(span, part.spellings))}
    return _paired_keys(node, span) if node.kind == "mapping" else {}


def _paired_keys(node: Node, span: Span) -> dict[Span, Node]:
    paired = {place: node.parts[key] for key, place in span.parts.items() if key in node.parts}
    unplaced = {key: part for key, part in node.parts.items() if key not in span.parts}
    classes: set[Any] = {type(part.path[-1]) for part in unplaced.values()}
    for key, place in span.parts.items():
        for cls in () if place in paired else classes:
            for read in _read_as(GenericAlias(dict, (cls, None)), {key: None}):
                if part := unplaced.pop(json_key(*read), None):  # such as "01" for 1
                    paired[place] = part
    others = [place for place in span.parts.values() if place not in paired]
    if node.keeps_order and len(others) == len(unplaced):  # a validator respelt them, in order
        paired.update(zip(others, unplaced.values(), strict=True))
    return paired


def _paired_items(node: Node, span: Span) -> dict[Span, Node]:
    """Pair items with places: in order, or by content for a set or a list that was reordered."""
    places, parts = list(span.parts.values()), list(node.parts.values())
    held = [set(_scalars(part.data)) for part in parts]
    holders = defaultdict(list)
    for number, scalars in enumerate(held):
        for leaf in scalars:
            holders[leaf].append(number)
    folded = {_folded(leaf): leaf for leaf in holders}

    def evidence(scalars: set[Any]) -> set[Any]:
        return {leaf if leaf in holders else folded.get(_folded(leaf)) for leaf in scalars} - {None}

    def in_order(written: list[set[Any]]) -> bool:
        is_whole = node.kind == "sequence" and len(places) == len(parts)
        return is_whole and all(map(_agree, map(evidence, written), held))

    written = [set(_scalars(place.data)) for place in places]
    unique = (any(len(holders.get(leaf, ())) == 1 for leaf in scalars) for scalars in written)
    if not (all(unique) and in_order(written)):
        classes = {type(part.value) for part in parts if part.value is not ABSENT}
        for place, scalars in zip(places, written, strict=True):
            if (
                not holders.keys() >= scalars or not scalars
            ):  # reading converts some, such as a time
                scalars.update(_as_read(place, classes, with_defaults=not evidence(scalars)))
        if not in_order(written):
            return _searched(node, places, written, list(map(evidence, written)), holders)
    return dict(zip(places, parts, strict=True))


def _searched(
    node: Node,
    places: list[Span],
    written: list[set[Any]],
    evidence: list[set[Any]],
    holders: dict[Any, list[int]],
) -> dict[Span, Node]:
    """Pair each place with the first free item that has all the scalars written there."""
    parts, declared = list(node.parts.values()), {keys for keys, _ in holders}
    sets = {leaf: set(numbers) for leaf, numbers in holders.items()}

    @cache  # equal items share one search
    def fitting(scalars: frozenset[Any]) -> deque[int]:
        rarest, *others = sorted((sets[leaf] for leaf in scalars), key=len) or [set()]
        return deque(sorted(rarest.intersection(*others)))

    def doubt(n: int) -> tuple[int, int]:
        """A place chooses early if the Scene has a value for each of its fields, and few fit."""
        found = {keys for keys, _ in evidence[n]}
        missing = declared.intersection(keys for keys, _ in written[n]) - found
        return len(missing), len(fitting(frozenset(evidence[n])))

    paired, taken = {}, set()
    for n in sorted(range(len(places)), key=doubt):
        left = fitting(frozenset(evidence[n]))
        spare = 1 if node.kind == "set" else 0  # a member may be there twice
        while len(left) > spare and left[0] in taken:
            left.popleft()
        if left:
            paired[places[n]] = parts[left[0]]
            taken.add(left[0])
    return {place: paired[place] for place in places if place in paired}


def _as_read(place: Span, classes: set[type], *, with_defaults: bool) -> Iterator[Any]:
    """Give the scalars that a place has once it is read as each of `classes`.

    Defaults are weak evidence, since the list's validator may have filled those fields in.
    """
    for row in (tree_of(read, {}) for cls in classes for read in _read_as(cls, place.data)):
        data = row.data
        if not with_defaults and row.kind == "record" and isinstance(data, dict):
            data = {part.key: part.data for part in _paired(row, place).values()}
        yield from _scalars(data)


def _folded(leaf: Any) -> Any:
    """Ignore case and outer spaces, since validators often change them."""
    keys, (_, data) = leaf
    return (keys, data.strip().casefold()) if isinstance(data, str) else leaf


def _agree(written: set[Any], held: set[Any]) -> bool:
    """Whether a place and an item agree. A key that the item does not declare is no evidence."""
    if written <= held:
        return True
    keys = {path for path, _ in held}
    return bool(written & held) and not any(path in keys for path, _ in written - held)


def _scalars(data: Any, keys: Path = ()) -> Iterator[Any]:
    """Each scalar with the keys above it. Indexes are left out, since a set has no order."""
    if isinstance(data, dict):
        for key, part in data.items():
            yield from _scalars(part, (*keys, key))
    elif isinstance(data, list):
        for part in data:
            yield from _scalars(part, keys)
    else:
        yield keys, scalar(data)


def _keys(data: object) -> set[str]:
    """Collect the keys of all objects in `data`, at any depth."""
    if isinstance(data, dict):
        return set(data).union(*map(_keys, data.values()))
    return set().union(*map(_keys, data)) if isinstance(data, list) else set()


def _read_as(annotation: Any, data: object) -> list[Any]:
    with contextlib.suppress(InputError):
        return [scene_from_json(annotation, data, "It")]
    return []
