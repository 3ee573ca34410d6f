"""From a pydantic model to the one closed schema dialect that every provider can take."""

from __future__ import annotations

import inspect
import json
from typing import Any

from pydantic import BaseModel, PydanticUserError

from sergent.proposals.fitting import INTEGER_TEXT, Pairs, Scalars, Schema, as_pairs

_KEPT = ("minItems", "maxItems", "minimum", "maximum")
_DESCRIBED = {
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
# What the closed dialect can only describe in words, and ordinary JSON Schema has a keyword for.
_ORDINARY = (
    *("default", "exclusiveMinimum", "exclusiveMaximum"),
    *("multipleOf", "minLength", "maxLength", "pattern"),
)
_JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", type(None): "null"}
_KEYS, _OTHERS = "x-sergent-keys", "additionalProperties"
_SIDES = ("min", "max")
ANY_JSON = {"x-sergent-any": True}
"""A JSON Schema for Sergent's own operands that are judged later, against a row's type."""


def schema_of(model: type[BaseModel], *, strict: bool = True) -> Schema:
    """The model's schema with every reference inlined. A type with no faithful form is refused.

    Unless it is `strict`, it is ordinary JSON Schema, where a field with a default is optional.
    """
    from pydantic.json_schema import GenerateJsonSchema

    class Generator(GenerateJsonSchema):
        ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

        def decimal_schema(self, schema: Any) -> Schema:
            # As a JSON number it would pass through a float.
            return {"type": "string", "format": 'a decimal number such as "19.90"'} | _bounds(
                schema
            )

        def date_schema(self, schema: Any) -> Schema:
            return super().date_schema(schema) | _bounds(schema)

        def datetime_schema(self, schema: Any) -> Schema:
            return super().datetime_schema(schema) | _bounds(schema)

        def time_schema(self, schema: Any) -> Schema:
            return super().time_schema(schema) | _bounds(schema)

        def dict_schema(self, schema: Any) -> Schema:
            # JSON Schema has no word for a key that is an integer.
            keys = self.generate_inner(schema.get("keys_schema", {"type": "any"}))
            return super().dict_schema(schema) | {_KEYS: keys}

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Schema:
            return {}

    try:
        source = model.model_json_schema(schema_generator=Generator)
    except PydanticUserError as error:
        raise TypeError(f"{model.__name__} has no schema: {error.message}") from error
    schema = _Lowering(source.get("$defs", {}), strict).lower(source, model.__name__, ())
    generic = model.__pydantic_generic_metadata__["origin"]
    if generic and generic.__doc__:
        schema.setdefault("description", inspect.cleandoc(generic.__doc__))
    if "properties" not in schema:
        raise TypeError(f"{model.__name__} must be a model with fields, not a RootModel.")
    return schema


def _bounds(core_schema: Schema) -> Schema:
    """The constraints that pydantic enforces and leaves out of a JSON Schema."""
    return {key: str(bound) for key, bound in core_schema.items() if key in _DESCRIBED}


def _refuse(place: str, problem: str, remedy: str) -> TypeError:
    return TypeError(f"{place} {problem}, which a model's reply cannot be held to. {remedy}.")


class _Lowering:
    def __init__(self, definitions: dict[str, Schema], strict: bool) -> None:
        self._definitions = definitions
        self._strict = strict
        self._kept = _KEPT if strict else _KEPT + _ORDINARY

    def lower(self, node: Schema, place: str, open_references: tuple[str, ...]) -> Schema:
        if reference := node.get("$ref"):
            if reference in open_references:
                raise _refuse(place, "is recursive", "Use a flat list whose items name a parent ID")
            target = self._definitions[reference.rpartition("/")[2]]
            merged = target | {key: value for key, value in node.items() if key != "$ref"}
            if "description" in target and "description" in node:
                merged["description"] = f"{node['description']} {target['description']}"
            return self.lower(merged, place, (*open_references, reference))
        lowered = self._structure(node, place, open_references)
        lowered |= {key: node[key] for key in self._kept if key in node}
        node = {key: value for key, value in node.items() if key not in self._kept}
        notes = [node.get("description", "")]
        notes += [text.format(node[key]) for key, text in _DESCRIBED.items() if key in node]
        if node.get("uniqueItems"):
            notes.append("A set: repeats count once.")
        if "default" in node:
            default = as_pairs(lowered, node["default"])
            notes.append(f"Default: {json.dumps(default, ensure_ascii=False)}.")
        if description := " ".join(filter(None, notes)):
            lowered["description"] = description
        return lowered

    def _structure(self, node: Schema, place: str, references: tuple[str, ...]) -> Schema:
        if members := node.get("anyOf") or node.get("oneOf"):
            return {"anyOf": [self.lower(member, place, references) for member in members]}
        if "const" in node or "enum" in node:
            return _choices(node["enum"] if "enum" in node else [node["const"]], place)
        if ANY_JSON.keys() <= node.keys():
            scalars = [{"type": kind} for kind in ("string", "number", "boolean", "null")]
            nested = [{"type": "array", "items": {}}, {"type": "object", _OTHERS: True}]
            return Scalars(anyOf=scalars) if self._strict else {"anyOf": scalars + nested}
        kind = node.get("type")
        if kind == "object":
            if "properties" not in node:
                return self._map(node, place, references)
            properties = {
                name: self.lower(field, f"{place}.{name}", references)
                for name, field in node["properties"].items()
            }
            required = {} if self._strict else {"required": node.get("required", [])}
            return closed_object(properties) | required
        if kind == "array":
            items = [*node.get("prefixItems", ()), *([node["items"]] if "items" in node else ())]
            lowered = [self.lower(item, place, references) for item in items or [{}]]
            if any(item != lowered[0] for item in lowered):
                raise _refuse(place, "is a tuple of mixed types", "Use a model with named fields")
            return {"type": "array", "items": lowered[0]}
        if kind not in _JSON_TYPES.values():
            raise _refuse(
                place, "has no JSON type", "Declare a concrete one, such as str or a model"
            )
        return {"type": kind}

    def _map(self, node: Schema, place: str, references: tuple[str, ...]) -> Schema:
        values = next(iter(node.get("patternProperties", {}).values()), node.get(_OTHERS))
        value = self.lower(values if isinstance(values, dict) else {}, place, references)
        keys = node.get(_KEYS, {"type": "string"} | node.get("propertyNames", {}))
        key = self.lower(keys, f"{place}'s key", references)
        if key.get("type") not in ("string", "integer"):
            raise _refuse(
                place, "has keys that are not all text or all integers", "Declare one of those"
            )
        sizes = {side: node[f"{side}Properties"] for side in _SIDES if f"{side}Properties" in node}
        if self._strict:
            pairs = Pairs(type="array", items=closed_object({"key": key, "value": value}))
            pairs.update({f"{side}Items": size for side, size in sizes.items()})
            return pairs
        if key["type"] == "integer":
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


def closed_object(properties: dict[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def outline(schema: Schema) -> str:
    """A schema in a few words, for the prompt: local servers show the model nothing of it."""
    if "anyOf" in schema:
        text = " or ".join(map(outline, schema["anyOf"]))
    elif "enum" in schema:
        text = " or ".join(json.dumps(choice, ensure_ascii=False) for choice in schema["enum"])
    elif schema["type"] == "object":
        fields = (f'"{name}": {outline(field)}' for name, field in schema["properties"].items())
        text = f"{{{', '.join(fields)}}}"
    else:
        text = f"[{outline(schema['items'])}, ...]" if "items" in schema else schema["type"]
    notes = [f"{key} {schema[key]}." for key in _KEPT if key in schema]
    notes += schema.get("description", "").split()
    return f"{text} ({' '.join(notes)})" if notes else text
