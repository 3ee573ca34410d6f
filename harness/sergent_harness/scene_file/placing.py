"""Where in its file each value of a Scene was read from."""

import contextlib
from collections import defaultdict, deque
from collections.abc import Iterator
from functools import cache
from types import GenericAlias
from typing import Any

from sergent.scene.json_form import json_key
from sergent.scene.paths import ABSENT, Path
from sergent.scene.shapes import shape_of
from sergent_harness.errors import InputError
from sergent_harness.jsonc.document import Span
from sergent_harness.scene_file.outline import Node, scalar
from sergent_harness.scene_json import scene_from_json, scene_to_json


class Places:
    """Looked for on demand. A default has no place, and an undeclared key has no value."""

    def __init__(self, root: Span) -> None:
        self._root = root
        self._within: dict[Node, dict[Span, Node]] = {}
        self._spans: dict[Node, Span] = {}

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
    """In order, unless it is a set, or a validator has sorted or thinned the list."""
    places, parts = list(span.parts.values()), list(node.parts.values())
    held = [set(_leaves(part.data)) for part in parts]
    holders = defaultdict(list)
    for number, leaves in enumerate(held):
        for leaf in leaves:
            holders[leaf].append(number)

    def evidence(data: object) -> set[Any]:
        return {leaf for leaf in _leaves(data) if leaf in holders}  # the rest were converted

    written = [evidence(place.data) for place in places]
    if node.kind == "sequence" and len(written) == len(held) and all(map(_agree, written, held)):
        return dict(zip(places, parts, strict=True))
    classes = {type(part.value) for part in parts if part.value is not ABSENT}

    @cache  # equal items share one search
    def fitting(leaves: frozenset[Any]) -> deque[int]:
        rarest = min((holders[leaf] for leaf in leaves), key=len, default=[])
        return deque(number for number in rarest if leaves <= held[number])

    paired, taken = {}, set()
    for place, leaves in zip(places, written, strict=True):
        for cls in () if leaves else classes:
            for read in _read_as(cls, place.data):
                leaves |= evidence(scene_to_json(read))
        left = fitting(frozenset(leaves))
        spare = 1 if node.kind == "set" else 0  # a member may be there twice
        while len(left) > spare and left[0] in taken:
            left.popleft()
        if left:
            paired[place] = parts[left[0]]
            taken.add(left[0])
    return paired


def _agree(written: set[Any], held: set[Any]) -> bool:
    """A key that one row declares may be undeclared in another, and is then no evidence."""
    if written <= held:
        return True
    keys = {path for path, _ in held}
    return bool(written & held) and not any(path in keys for path, _ in written - held)


def _leaves(data: Any, keys: Path = ()) -> Iterator[Any]:
    """Each scalar with the keys above it. Indexes are left out, since a set has no order."""
    if isinstance(data, dict):
        for key, part in data.items():
            yield from _leaves(part, (*keys, key))
    elif isinstance(data, list):
        for part in data:
            yield from _leaves(part, keys)
    else:
        yield keys, scalar(data)


def _read_as(annotation: Any, data: object) -> list[Any]:
    with contextlib.suppress(InputError):
        return [scene_from_json(annotation, data, "It")]
    return []
