"""Lowering a schema: removing the keywords that one provider does not accept.

A removed constraint is written into the description, so the model still reads it. Sergent's decoder
checks the reply against the full schema.
"""

import json
from collections.abc import Callable, Iterator
from typing import Any

from sergent.models.request import ModelRequest

Schema = dict[str, Any]

_STRUCTURE = {
    "$defs",
    "$ref",
    "additionalProperties",
    "anyOf",
    "description",
    "items",
    "properties",
    "required",
    "type",
}
_BOUNDS = {"minimum", "maximum", "minItems", "maxItems"}

_OPENAI_ENUM_VALUES = 1000
_OPENAI_LONG_ENUM = 250
_OPENAI_LONG_ENUM_CHARACTERS = 15_000

# llama.cpp unrolls a bounded repetition into rules, and with too many drops the whole grammar.
_GRAMMAR_REPETITIONS = 256


def for_anthropic(request: ModelRequest) -> Schema:
    return _lower(request.schema, lambda key, n: key == "enum" or (key == "minItems" and n <= 1))


def for_openai(request: ModelRequest) -> Schema:
    schema = request.schema
    room = _OPENAI_ENUM_VALUES
    # Short enums, and so the Operations' tags, get their room first.
    enums = [node for node in subschemas(schema) if "enum" in node]
    for node in sorted(enums, key=lambda node: len(node["enum"])):
        values = node["enum"]
        characters = sum(len(str(value)) for value in values)
        too_long = len(values) > _OPENAI_LONG_ENUM and characters > _OPENAI_LONG_ENUM_CHARACTERS
        if too_long or len(values) > room:
            _describe(node, ["enum"])
        else:
            room -= len(values)
    return _lower(schema, lambda key, _: key == "enum" or key in _BOUNDS)


def for_grammar(request: ModelRequest) -> Schema:
    def accepts(key: str, value: Any) -> bool:
        if key in ("minItems", "maxItems"):
            return bool(value <= _GRAMMAR_REPETITIONS)
        return key == "enum" or key in _BOUNDS

    return _lower(request.schema, accepts)


def drop_bounds(schema: Schema) -> None:
    _lower(schema, lambda key, _: key not in _BOUNDS)


def _lower(schema: Schema, accepts: Callable[[str, Any], bool]) -> Schema:
    for node in subschemas(schema):
        _describe(node, [k for k, v in node.items() if k not in _STRUCTURE and not accepts(k, v)])
    return schema


def _describe(node: Schema, keywords: list[str]) -> None:
    if keywords:
        said = ", ".join(f"{k}: {json.dumps(node.pop(k), ensure_ascii=False)}" for k in keywords)
        node["description"] = f"{node.get('description', '')} ({said})".lstrip()


def subschemas(node: Schema) -> Iterator[Schema]:
    """Every subschema. Property names are never taken for keywords."""
    yield node
    children = [*node.get("properties", {}).values(), *node.get("$defs", {}).values()]
    children += node.get("anyOf", ())
    if "items" in node:
        children.append(node["items"])
    for child in children:
        yield from subschemas(child)
