"""Translates the JSON Schema that pydantic makes into the closed dialect.

References are inlined, and recursive types are unrolled to `MAX_LEVELS`. A constraint for which the
dialect has no keyword is put into the description, and pydantic still enforces it. Throughout,
`place` names the field for error messages.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from sergent.proposals.dialect import (
    BOUNDS,
    MAX_LEVELS,
    UNCHANGED,
    Deepest,
    Key,
    Level,
    Omissible,
    Pairs,
    Positions,
    Scalars,
    Schema,
    closed_object,
)
from sergent.proposals.key_of import KEY_MARK, KeyOf
from sergent.proposals.rewriting import as_written
from sergent.proposals.schema_check import INTEGER_TEXT
from sergent.proposals.unset import UNSET_MARK

DESCRIBED = {
    "exclusiveMinimum": "Greater than {}.",
    "exclusiveMaximum": "Less than {}.",
    "gt": "Greater than {}.",
    "ge": "At least {}.",
    "lt": "Less than {}.",
    "le": "At most {}.",
    "max_digits": "At most {} digits.",
    "decimal_places": "At most {} decimal places.",
    "multiple_of": "A multiple of {}.",
    "multipleOf": "A multiple of {}.",
    "minLength": "At least {} characters.",
    "maxLength": "At most {} characters.",
    "pattern": "Matches the pattern {}",
    "format": "Format: {}.",
}
"""The constraints that go into a description, with the words for each."""
# What the closed dialect can only describe in words, and ordinary JSON Schema has a keyword for.
_ORDINARY = (
    *("default", "exclusiveMinimum", "exclusiveMaximum"),
    *("multipleOf", "minLength", "maxLength", "pattern"),
)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
KEYS, _OTHERS = "x-sergent-keys", "additionalProperties"
UNSET_DEFAULT = "x-sergent-unset-default"
_SIDES = ("min", "max")
ANY_JSON = {"x-sergent-any": True}
"""The schema of a ready-made tool's operand that takes any JSON, and is validated later."""


def translated(source: Schema, name: str, *, strict: bool) -> Schema:
    """The translation of `source`. Raises `TypeError`, naming `name`, if there is none."""
    try:
        root = _Translation(source.get("$defs", {}), strict).lower(
            _without(source, "$defs"), name, 0
        )
    except _TooDeep:
        problem = f"always nests more than {MAX_LEVELS} deep"
        raise _refuse(name, problem, "Let it end in None or an empty list") from None
    return root.target if isinstance(root, Level) else root


def _without(node: Schema, keyword: str) -> Schema:
    return {key: value for key, value in node.items() if key != keyword}


def _refuse(place: str, problem: str, remedy: str) -> TypeError:
    return TypeError(f"{place} {problem}, which a model's reply cannot be held to. {remedy}.")


class _TooDeep(Exception):
    """Raised past `MAX_LEVELS`. The nearest union, list or map catches it and drops that option."""


class _Translation:
    """Each `depth` is how many levels of recursive types are around the node."""

    def __init__(self, definitions: dict[str, Schema], strict: bool) -> None:
        self._definitions = definitions
        self._recursive = _recursive(definitions)
        self._levels: dict[tuple[str, int], Level] = {}
        self._strict = strict
        self._kept = BOUNDS if strict else BOUNDS + _ORDINARY

    def lower(self, node: Schema, place: str, depth: int) -> Schema:
        """Translate one node, with its constraints and its description."""
        if UNSET_DEFAULT in node:
            return self._omissible(node, place, depth)
        if "$ref" in node:
            return self._reference(node, place, depth)
        lowered = self._structure(node, place, depth)
        # its encoded form is not what the constraints apply to
        if isinstance(lowered, Key | Positions):
            told = ["description"] if isinstance(lowered, Key) else ["description", "default"]
            node = {key: node[key] for key in told if key in node}
        lowered |= {key: node[key] for key in self._kept if key in node and key not in lowered}
        node = {key: value for key, value in node.items() if key not in self._kept}
        notes = [node.get("description", "")]
        notes += [text.format(node[key]) for key, text in DESCRIBED.items() if key in node]
        if node.get("uniqueItems"):
            notes.append("A set: repeats count once.")
        if "default" in node:
            default = as_written(lowered, node["default"])
            notes.append(f"Default: {json.dumps(default, ensure_ascii=False)}.")
        if description := " ".join(filter(None, notes)):
            lowered["description"] = description
        return lowered

    def _if_room(self, node: Schema, place: str, depth: int) -> Schema | None:
        """As `lower`, but `None` if the node would nest too deeply."""
        try:
            return self.lower(node, place, depth)
        except _TooDeep:
            return None

    def _reference(self, node: Schema, place: str, depth: int) -> Schema:
        name = node["$ref"].rpartition("/")[2]
        target = self._definitions[name]
        merged = target | _without(node, "$ref")
        notes = [each["description"] for each in (node, target) if "description" in each]
        if name in self._recursive:
            if depth == MAX_LEVELS:
                raise _TooDeep
            notes += [] if depth else [f"Nests at most {MAX_LEVELS} deep."]
            depth += 1
        if notes:
            merged["description"] = " ".join(notes)
        if name not in self._recursive:
            return self.lower(merged, place, depth)
        use = json.dumps(node), depth  # a `$ref` may have no siblings, so they go in its target
        if use not in self._levels:
            self._levels[use] = Level(
                name, node.get("description"), self.lower(merged, place, depth)
            )
        return self._levels[use]

    def _omissible(self, node: Schema, place: str, depth: int) -> Schema:
        node = _without(node, UNSET_DEFAULT)
        if "anyOf" in node:
            members = [member for member in node.pop("anyOf") if UNSET_MARK not in member]
            node |= {"anyOf": members} if len(members) > 1 else members[0] | node
        given = self.lower(node, place, depth)
        if not self._strict:
            return given
        unchanged = closed_object({k: _choices([v], place) for k, v in UNCHANGED.items()})
        union = given if "anyOf" in given and type(given) is dict else {"anyOf": [given]}
        return Omissible(union, anyOf=[*union["anyOf"], unchanged])

    def _structure(self, node: Schema, place: str, depth: int) -> Schema:
        if UNSET_MARK in node:
            raise _refuse(
                place, "has sg.Unset where nothing can be left out", "Write `| sg.Unset = sg.UNSET`"
            )
        if members := node.get("anyOf") or node.get("oneOf"):
            mark = {KEY_MARK: node[KEY_MARK]} if KEY_MARK in node else {}
            members = [each if each.get("type") == "null" else each | mark for each in members]
            return self._union(members, place, depth)
        if KEY_MARK in node:
            if node.get("type") not in ("string", "integer"):
                remedy = "Put it on the key itself, as in list[Annotated[str, sg.KeyOf(...)]]"
                raise _refuse(place, "has a KeyOf on what is neither text nor an integer", remedy)
            return Key(type=node["type"], keyOf=KeyOf(**node[KEY_MARK]))
        if "const" in node or "enum" in node:
            return _choices(node["enum"] if "enum" in node else [node["const"]], place)
        if ANY_JSON.keys() <= node.keys():
            scalars = [{"type": kind} for kind in ("string", "number", "boolean", "null")]
            nested = [{"type": "array", "items": {}}, {"type": "object", _OTHERS: True}]
            return Scalars(anyOf=scalars) if self._strict else {"anyOf": scalars + nested}
        kind = node.get("type")
        if kind == "object":
            if "properties" not in node:
                return self._map(node, place, depth)
            properties = {
                name: self.lower(field, f"{place}.{name}", depth)
                for name, field in node["properties"].items()
            }
            required = {} if self._strict else {"required": node.get("required", [])}
            return closed_object(properties) | required
        if kind == "array":
            return self._array(node, place, depth)
        if kind not in _JSON_TYPES.values():
            raise _refuse(
                place, "has no JSON type", "Declare a concrete one, such as str or a model"
            )
        return {"type": kind}

    def _union(self, members: list[Schema], place: str, depth: int) -> Schema:
        lowered = [each for member in members if (each := self._if_room(member, place, depth))]
        keys = [each for each in lowered if isinstance(each, Key)]
        rivals = [each for each in lowered if each.get("type") in ("string", "integer", "number")]
        if keys and len(rivals) > 1:
            problem = "has a KeyOf in a union with other text or numbers"
            raise _refuse(place, problem, "Give each a field of its own")
        if not lowered:
            raise _TooDeep
        if len(lowered) == len(members):
            return {"anyOf": lowered}
        is_single = len(lowered) == 1 and type(lowered[0]) is dict
        return Deepest(lowered[0] if is_single else {"anyOf": lowered})

    def _array(self, node: Schema, place: str, depth: int) -> Schema:
        lowered = [self.lower(item, place, depth) for item in node.get("prefixItems", ())]
        if "items" in node or not lowered:
            item, room = self._member(node.get("items", {}), node.get("minItems"), place, depth)
            if any(each != item for each in lowered):
                raise _refuse(place, "is a mixed tuple of no fixed length", "Use a model")
            return {"type": "array", "items": item} | ({} if room else {"maxItems": 0})
        if all(each == lowered[0] for each in lowered):
            return {"type": "array", "items": lowered[0]}
        return Positions(closed_object({str(n): each for n, each in enumerate(lowered)}))

    def _member(self, node: Schema, least: Any, place: str, depth: int) -> tuple[Schema, bool]:
        """The schema of a list's or a map's members, and whether any fit within the depth limit."""
        lowered = self.lower(node, place, depth) if least else self._if_room(node, place, depth)
        return lowered or Deepest(type="null"), lowered is not None

    def _map(self, node: Schema, place: str, depth: int) -> Schema:
        values = next(iter(node.get("patternProperties", {}).values()), node.get(_OTHERS))
        values = values if isinstance(values, dict) else {}
        value, room = self._member(values, node.get("minProperties"), place, depth)
        keys = node.get(KEYS, {"type": "string"} | node.get("propertyNames", {}))
        key = self.lower(keys, f"{place}'s key", depth)
        if key.get("type") not in ("string", "integer"):
            raise _refuse(
                place, "has keys that are not all text or all integers", "Declare one of those"
            )
        sizes = {side: node[f"{side}Properties"] for side in _SIDES if f"{side}Properties" in node}
        sizes |= {} if room else {"max": 0}
        if self._strict:
            pairs = Pairs(type="array", items=closed_object({"key": key, "value": value}))
            pairs.update({f"{side}Items": size for side, size in sizes.items()})
            return pairs
        if isinstance(key, Key):
            key = Key(key, type="string")
        elif key["type"] == "integer":
            named = (
                {"enum": [*map(str, key["enum"])]} if "enum" in key else {"pattern": INTEGER_TEXT}
            )
            key = {"type": "string", **named}
        names = {} if key == {"type": "string"} else {"propertyNames": key}
        bounds = {f"{side}Properties": size for side, size in sizes.items()}
        return {"type": "object", _OTHERS: value} | names | bounds


def _choices(values: list[Any], place: str) -> Schema:
    by_type: dict[str, list[Any]] = {}
    for value in values:
        if type(value) not in _JSON_TYPES:
            raise _refuse(place, f"has the choice {value!r}", "Use strings or numbers as choices")
        by_type.setdefault(_JSON_TYPES[type(value)], []).append(value)
    members = [
        {"type": kind} if kind == "null" else {"type": kind, "enum": choices}
        for kind, choices in by_type.items()
    ]
    return members[0] if len(members) == 1 else {"anyOf": members}


def _recursive(definitions: dict[str, Schema]) -> set[str]:
    """The definitions that count as a level of nesting.

    These are the classes on a cycle, and the aliases on a cycle that has no class.
    """
    named = {name: set(_references(node)) for name, node in definitions.items()}

    def is_on_cycle(start: str, avoiding: set[str]) -> bool:
        reached, waiting = set(avoiding), [start]
        while waiting:
            new = named[waiting.pop()] - reached
            reached |= new
            waiting += new
        return start in reached

    classes = {n for n in named if "properties" in definitions[n] and is_on_cycle(n, set())}
    return {name for name in named if is_on_cycle(name, classes)}


def _references(part: Any) -> Iterator[str]:
    if isinstance(part, dict):
        if isinstance(part.get("$ref"), str):
            yield part["$ref"].rpartition("/")[2]
        part = list(part.values())
    for member in part if isinstance(part, list) else ():
        yield from _references(member)
