"""Workarounds for two faults in Claude's structured replies, which Anthropic documents."""

import json
import re
from typing import Any

from sergent.models.lowering import Schema, subschemas
from sergent.models.request import ModelRequest

_VERSION = re.compile(r"claude-[a-z]+-(\d\d?)\b(?:[-.](\d\d?)\b)?")
_END_MARK = {
    "type": "boolean",
    "description": "Always true. Write it although the instructions and examples leave it out.",
}


def is_after_5_5(model: str) -> bool:
    version = _VERSION.search(model)
    return version is not None and (int(version[1]), int(version[2] or 0)) > (5, 5)


def add_end_marks(schema: Schema, request: ModelRequest) -> None:
    """Add a short last field to each list item that may end in text.

    Models after 5.5 may stop a list early at an item that ends in long text. Moving `call` to the
    end would also work, but the model would then write the operands before it picked the Operation.
    """
    name = _end_mark(request)
    for node in reversed(list(subschemas(schema))):  # inner first: their marks may end the outer
        for item in _members(node["items"], schema) if "items" in node else ():
            if "properties" in item and _may_end_in_text(item):
                item["properties"][name] = dict(_END_MARK)
                item["required"] = [*item.get("required", ()), name]


def without_end_marks(text: str, request: ModelRequest) -> str:
    """Remove the added fields. Quotes in a JSON string are escaped, so none matches there."""
    return re.sub(rf',\s*"{_end_mark(request)}"\s*:\s*(true|false)', "", text)


def _end_mark(request: ModelRequest) -> str:
    name = "end_of_item"
    while f'"{name}"' in request.schema_json:
        name += "_"
    return name


def _members(node: Schema, root: Schema) -> list[Schema]:
    if "$ref" in node:
        return _members(root["$defs"][node["$ref"].rpartition("/")[2]], root)
    if "anyOf" in node:
        return [member for each in node["anyOf"] for member in _members(each, root)]
    return [node]


def _may_end_in_text(node: Schema) -> bool:
    last = [*node.get("properties", {}).values()][-1:]
    inside = node.get("anyOf") or ([node["items"]] if "items" in node else last)
    is_text = node.get("type") == "string" and "enum" not in node
    return is_text or "$ref" in node or any(map(_may_end_in_text, inside))


def with_exact_enums(text: str, request: ModelRequest) -> str:
    """Up to 5.5, an enum's value may come in another letter case. Spell it as the schema does.

    A reply with any other fault, or that could mean two things, is left for the decoder to refuse.
    """
    try:
        reply = json.loads(text, object_pairs_hook=_without_repeats)
        schema = request.schema
        respelt = _respelt(reply, schema, schema)
        return text if respelt == reply else json.dumps(respelt, ensure_ascii=False)
    except (ValueError, RecursionError):
        return text


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    members = dict(pairs)
    if len(members) < len(pairs):
        raise ValueError("Writing it out again would hide the repeated key.")
    return members


def _respelt(value: Any, node: Schema, root: Schema) -> Any:
    """Raises `ValueError` unless there is just one way to read the value."""
    readings = []
    for member in _members(node, root):
        try:
            readings += _readings(value, member, root)
        except ValueError:
            continue
    if value in readings:
        return value
    if not readings or any(reading != readings[0] for reading in readings):
        raise ValueError("It fits no member of the schema, or several.")
    return readings[0]


def _readings(value: Any, node: Schema, root: Schema) -> list[Any]:
    match value, node.get("type"):
        case dict(), "object" if value.keys() <= node.get("properties", {}).keys():
            return [{key: _respelt(v, node["properties"][key], root) for key, v in value.items()}]
        case list(), "array":
            return [[_respelt(each, node.get("items", {}), root) for each in value]]
        case str(), "string":
            return [c for c in node.get("enum", [value]) if c.casefold() == value.casefold()]
        case dict() | list() | str(), str():
            return []
    return [value]
