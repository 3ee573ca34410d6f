"""A Scene's JSON form as a tree, in which each value knows the object that it came from."""

from collections.abc import Iterator, Mapping
from typing import Any

from sergent.scene.json_form import json_key, json_text
from sergent.scene.paths import ABSENT, Path
from sergent.scene.shapes import Kind, children, shape_of
from sergent_harness.scene_json import scene_to_json
from sergent_harness.scene_reader import spellings

ValueIds = dict[Any, int]
"""Gives a number to each distinct JSON value, so that two are compared in one step."""


class Node:
    """One value of the tree: the Scene's object (`value`), its JSON (`data`) and its `parts`.

    Two nodes have the same `value_id` if their JSON is equal. `value` is `ABSENT` below a
    serializer that gave the data a shape of its own.
    """

    __slots__ = ("data", "key", "kind", "parent", "parts", "path", "value", "value_id")

    def __init__(
        self,
        value: Any,
        data: Any,
        value_ids: ValueIds,
        path: Path,
        key: Any,
        parent: "Node | None",
    ) -> None:
        self.data, self.path, self.key, self.parent = data, path, key, parent
        self.kind: Kind = "leaf"
        self.parts: dict[Any, Node] = {}
        if not isinstance(data, dict | list):
            self.value, self.value_id = value, value_ids.setdefault(scalar(data), len(value_ids))
            return
        while getattr(value, "__pydantic_root_model__", False):
            value, path = value.root, (*path, "root")
        self.value = value
        self.kind, found = _members(value, data) if isinstance(data, dict) else _items(value, data)
        for name, (step, part, inner) in found.items():
            self.parts[name] = Node(part, inner, value_ids, (*path, step), name, self)
        held = [(name, part.value_id) for name, part in self.parts.items()]
        if self.kind == "set":
            value_id: Any = frozenset(each for _, each in held)
        else:
            value_id = tuple(held) if self.keeps_order else frozenset(held)
        self.value_id = value_ids.setdefault((self.kind, value_id), len(value_ids))

    @property
    def keeps_order(self) -> bool:
        return self.kind == "sequence" or shape_of(type(self.value)).keeps_order

    @property
    def is_keyed(self) -> bool:
        return self.kind in ("record", "mapping")

    @property
    def spellings(self) -> list[Path]:
        """Where a file may hold this member. The first that it has is the one that is read."""
        if self.parent and self.parent.kind == "record":
            name = self.key if isinstance(self.parent.data, list) else self.path[-1]
            if field := shape_of(type(self.parent.value)).fields.get(name):
                known = spellings(name, field)
                return known if self.key in (name, field.alias) else [(self.key,), *known]
        return [(self.key,)]

    def walk(self) -> Iterator["Node"]:
        """Each node before its parts."""
        stack = [self]
        while stack:
            yield (node := stack.pop())
            stack += reversed(node.parts.values())


def tree_of(scene: object, value_ids: ValueIds) -> Node:
    return Node(scene, scene_to_json(scene), value_ids, (), None, None)


def scalar(data: object) -> tuple[bool, object]:
    """A key under which `true` is not `1`."""
    return isinstance(data, bool), data


_Found = tuple[Kind, Mapping[Any, tuple[Any, Any, Any]]]
"""By JSON key: the key in the Scene, the value and its data."""


def _members(value: Any, data: dict[str, Any]) -> _Found:
    shape = shape_of(type(value))
    held = children(value) if shape.kind != "sequence" else {}
    if shape.kind == "record":
        names = {name: name for name in held if shape.shows(value, name)}
        for name, field in shape.fields.items():
            if field.alias in data and name in names:
                names[name] = field.alias
        steps = {key: name for name, key in names.items()}
    else:
        steps = {json_key(key): key for key in held}
    # A serializer that spells keys in its own way still keeps their order.
    respelt = [key for key in data if key not in steps]
    unseen = [step for key, step in steps.items() if key not in data]
    if len(respelt) == len(unseen):
        steps.update(zip(respelt, unseen, strict=True))
    found = {key: (step := steps.get(key, key), held.get(step, ABSENT), data[key]) for key in data}
    return "record" if shape.kind == "record" else "mapping", found


def _items(value: Any, data: list[Any]) -> _Found:
    shape = shape_of(type(value))
    if shape.kind == "set":
        members = {json_text(scene_to_json(member)): member for member in value}
        items = [members.get(json_text(item), ABSENT) for item in data]
    elif shape.kind == "sequence" and len(value) == len(data):
        items = list(value)
        if shape.fields:
            return "record", {name: (n, items[n], data[n]) for n, name in enumerate(shape.fields)}
    else:
        items = [ABSENT] * len(data)
    found = {n: (n, item, data[n]) for n, item in enumerate(items)}
    return "set" if shape.kind == "set" else "sequence", found
