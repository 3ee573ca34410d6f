"""Checks JSON against a schema of the closed dialect, before pydantic can coerce anything.

It checks JSON types, enums and unknown fields. Missing fields and constraints are left to pydantic.
"""

from __future__ import annotations

import re
import reprlib
import sys
from collections.abc import Iterable
from typing import Any

from sergent.proposals.dialect import (
    MAX_LEVELS,
    Deepest,
    Key,
    Level,
    Pairs,
    Positions,
    Scalars,
    Schema,
)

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


def mismatch(schema: Schema, value: Any) -> str | None:
    """The first misfit, as a path and a reason such as `".title: expected ..."`, or `None`."""
    if type(schema) is not dict:
        return _special_mismatch(schema, value)
    if "anyOf" in schema:
        return _union_mismatch(schema["anyOf"], value)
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


def _special_mismatch(schema: Schema, value: Any) -> str | None:
    match schema:
        case Pairs():
            return _map_mismatch(schema, value)
        case Positions():
            return _positions_mismatch(schema, value)
        case Level():
            return mismatch(schema.target, value)
        case Scalars():
            return None
        case Key() if type(value) is str:  # a label, whatever the type of the key
            return None
    problem = mismatch(dict(schema), value)
    if problem and isinstance(schema, Deepest):
        return f"{problem}, and it may nest only {MAX_LEVELS} deep"
    return problem


def _union_mismatch(members: list[Schema], value: Any) -> str | None:
    members = [each.target if isinstance(each, Level) else each for each in members]
    members = [each for each in members if not _has_other_tag(each, value)] or members
    problems = []
    for member in members:
        if not (problem := mismatch(member, value)):
            return None
        problems.append(problem)
    return _nearest(members, problems, value)


def _has_other_tag(schema: Schema, value: Any) -> bool:
    """Whether a tag field rules out this member of a union.

    Testing that first saves walking a deep tree once for each member.
    """
    return type(value) is dict and any(
        len(field.get("enum", ())) == 1 and name in value and value[name] not in field["enum"]
        for name, field in schema.get("properties", {}).items()
    )


def _nearest(members: list[Schema], problems: list[str], value: Any) -> str:
    """The most useful problem: that of a member with the value's JSON type, if there is one."""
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
    for index, pair in enumerate(pairs_of(schema, value)):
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


def _positions_mismatch(schema: Positions, value: Any) -> str | None:
    if type(value) not in (dict, list):
        return f": expected an object or an array, got {reprlib.repr(value)}"
    if type(value) is dict and (missing := schema["properties"].keys() - value.keys()):
        return f".{min(missing)}: it is missing"
    return mismatch(dict(schema), positions_of(value))


def pairs_of(schema: Pairs, value: Any) -> Iterable[Any]:
    """A map's pairs, whether it is written as those or as an object."""
    if isinstance(value, list):
        return value
    has_integers = schema.sides[0]["type"] == "integer"
    return (
        {"key": int(key) if has_integers and re.fullmatch(INTEGER_TEXT, key) else key, "value": v}
        for key, v in value.items()
    )


def positions_of(value: Any) -> Any:
    """A tuple's items by position, whether it is written so or as an array."""
    return {str(n): item for n, item in enumerate(value)} if isinstance(value, list) else value
