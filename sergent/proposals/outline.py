"""Describes a schema briefly for the prompt, since local servers do not show it to the model."""

from __future__ import annotations

import json

from sergent.proposals.dialect import BOUNDS, Key, Level, Schema
from sergent.proposals.key_of import NOTHING, KeyOf

_IN_WORDS = f', in a word or two, or its key, or "{NOTHING}"'


def outline(schema: Schema) -> str:
    return _outline(schema, set())


def name_of(key_of: KeyOf) -> str:
    """What a prompt calls these choices."""
    rows = key_of.path or "rows"
    return f"{rows} by {key_of.label}" if key_of.label else rows


def _outline(schema: Schema, told: set[str]) -> str:
    """`told` has the recursive types that were spelt out already."""
    if isinstance(schema, Level):
        if schema.title in told:
            return f"{schema.title} ({schema.note})" if schema.note else schema.title
        told.add(schema.title)
        return f"{schema.title} = {_outline(schema.target, told)}"
    if isinstance(schema, Key):
        text = f"one of {name_of(schema['keyOf'])}" + ("" if schema["keyOf"].exact else _IN_WORDS)
    elif "anyOf" in schema:
        text = " or ".join(_outline(member, told) for member in schema["anyOf"])
    elif "enum" in schema:
        text = " or ".join(json.dumps(choice, ensure_ascii=False) for choice in schema["enum"])
    elif schema["type"] == "object":
        fields = schema["properties"].items()
        text = "{" + ", ".join(f'"{name}": {_outline(f, told)}' for name, f in fields) + "}"
    else:
        text = f"[{_outline(schema['items'], told)}, ...]" if "items" in schema else schema["type"]
    notes = [f"{key} {schema[key]}." for key in BOUNDS if key in schema]
    notes += schema.get("description", "").split()
    return f"{text} ({' '.join(notes)})" if notes else text
