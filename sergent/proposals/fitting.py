"""Whether JSON fits a schema of the closed dialect, and the two ways to write a map."""

from __future__ import annotations

import re
import reprlib
import sys
from collections.abc import Iterator, Mapping
from typing import Any

Schema = dict[str, Any]

INTEGER_TEXT = "^(0|-?[1-9][0-9]{0,99})$"
"""An integer as an object's key."""
_CLASSES: dict[str, tuple[type, ...]] = {
    "object": (dict,),
    "array": (list,),
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
}


class Pairs(dict[str, Any]):
    """A map's schema: a list of `{key, value}`, since no object may have open keys."""

    @property
    def sides(self) -> tuple[Schema, Schema]:
        pair = self["items"]["properties"]
        return pair["key"], pair["value"]


class Scalars(dict[str, Any]):
    """The schema of an operand that takes any JSON. The dialect can offer only the scalars."""


def mismatch(schema: Schema, value: Any) -> str | None:
    """The first place where `value` has the wrong JSON type or an unknown field, and why."""
    if type(schema) is not dict:
        return _map_mismatch(schema, value) if isinstance(schema, Pairs) else None
    if "anyOf" in schema:
        found = [mismatch(member, value) for member in schema["anyOf"]]
        return None if None in found else _nearest(schema["anyOf"], [*map(str, found)], value)
    kind = schema["type"]
    if type(value) not in _CLASSES[kind] or (
        kind == "number" and not abs(value) <= sys.float_info.max
    ):
        return f": expected {kind}, got {reprlib.repr(value)}"
    if "enum" in schema and value not in schema["enum"]:
        return f": expected one of {schema['enum']}, got {reprlib.repr(value)}"
    if kind == "object":
        properties = schema["properties"]
        for name, member in value.items():
            if name not in properties:
                fields = ", ".join(properties) or "none"
                return f".{name[:80]}: there is no such field (the fields are: {fields})"
            if problem := mismatch(properties[name], member):
                return f".{name}{problem}"
    elif kind == "array":
        for index, item in enumerate(value):
            if problem := mismatch(schema["items"], item):
                return f".{index}{problem}"
    return None


def _nearest(members: list[Schema], problems: list[str], value: Any) -> str:
    """That of a member whose JSON type the value has, or else all the types that would do."""
    kinds = [member.get("type") for member in members]
    if not all(kinds) or any(type(value) in _CLASSES[str(kind)] for kind in kinds):
        return max(problems, key=lambda text: text[0] == ".")
    if deeper := [text for text in problems if text[0] == "."]:
        return deeper[0]
    return f": expected {' or '.join(dict.fromkeys(map(str, kinds)))}, got {reprlib.repr(value)}"


def _map_mismatch(schema: Pairs, value: Any) -> str | None:
    if type(value) not in (dict, list):
        return f": expected an object or a list of pairs, got {reprlib.repr(value)}"
    (keys, values), seen = schema.sides, set()
    for index, pair in enumerate(_pairs(keys, value) if type(value) is dict else value):
        if type(pair) is not dict or pair.keys() != {"key", "value"}:
            return f'.{index}: expected an object with just "key" and "value"'
        place = f".{str(pair['key'])[:80]}"
        if problem := mismatch(keys, pair["key"]):
            return f"{place}, as a key{problem}"
        if pair["key"] in seen:
            return f"{place}: the key is given twice"
        if problem := mismatch(values, pair["value"]):
            return place + problem
        seen.add(pair["key"])
    return None


def _pairs(keys: Schema, members: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    for name, value in members.items():
        is_integer = keys["type"] == "integer" and re.fullmatch(INTEGER_TEXT, name)
        yield {"key": int(name) if is_integer else name, "value": value}


def has_maps(schema: Schema) -> bool:
    parts = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    parts += [schema["items"]] if "items" in schema else []
    return isinstance(schema, Pairs) or any(map(has_maps, parts))


def as_objects(schema: Schema, value: Any) -> Any:
    """JSON that fits `schema`, with each map as an object."""
    return _rewritten(schema, value, to_pairs=False)


def as_pairs(schema: Schema, value: Any) -> Any:
    """JSON with each map as pairs. What does not fit `schema` is left as it is."""
    return _rewritten(schema, value, to_pairs=True)


def _rewritten(schema: Schema, value: Any, *, to_pairs: bool) -> Any:
    def inner(part: Schema, member: Any) -> Any:
        return _rewritten(part, member, to_pairs=to_pairs)

    if not isinstance(value, Mapping | list):
        return value
    if "anyOf" in schema:
        # A list that could be either, such as an empty one, is a list.
        members = sorted(schema["anyOf"], key=lambda member: isinstance(member, Pairs))
        fitting = (member for member in members if not mismatch(member, value))
        return inner(next(fitting, {}), value)
    if isinstance(schema, Pairs) and not _map_mismatch(schema, value):
        keys, values = schema.sides
        listed = value if isinstance(value, list) else _pairs(keys, value)
        pairs = [{"key": pair["key"], "value": inner(values, pair["value"])} for pair in listed]
        return pairs if to_pairs else {str(pair["key"]): pair["value"] for pair in pairs}
    if isinstance(value, list):
        return [inner(schema.get("items", {}), item) for item in value]
    return {name: inner(schema.get("properties", {}).get(name, {}), v) for name, v in value.items()}
