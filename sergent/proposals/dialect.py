"""The closed dialect: the subset of JSON Schema to which every provider can hold a model.

Every object lists all its properties, requires them all, and allows no others. Some types, such as
a map or an optional field, cannot be said directly, and are encoded. The schema node for each of
those is a `dict` subclass, so it serializes as plain JSON while the code that walks a schema can
still recognize it.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]

BOUNDS = ("minItems", "maxItems", "minimum", "maximum")
MAX_LEVELS = 6
"""How deep a recursive type may nest. With the plan around it, that is within OpenAI's ten."""
UNCHANGED = {"leave": "unchanged"}
"""How `UNSET` is written where no field may be left out."""


class Pairs(dict[str, Any]):
    """A map's schema: a list of `{key, value}`, since no object may have open keys."""

    @property
    def sides(self) -> tuple[Schema, Schema]:
        pair = self["items"]["properties"]
        return pair["key"], pair["value"]


class Positions(dict[str, Any]):
    """A mixed tuple's schema: an object with the fields "0", "1" and so on."""


class Scalars(dict[str, Any]):
    """The schema of an operand that takes any JSON. The dialect can offer only the scalars."""


class Omissible(dict[str, Any]):
    """The schema of a field that may be `UNSET`: a union whose last member is `UNCHANGED`."""


class Key(dict[str, Any]):
    """The schema of a row's key. `document` replaces it, so its `keyOf` is never sent."""


class Level(dict[str, Any]):
    """A `$ref` to one level of a recursive type. Inlining the levels would grow exponentially."""

    def __init__(self, title: str, note: str | None, target: Schema) -> None:
        # Named by content, so that the levels of several Operations can share one `$defs`.
        digest = hashlib.sha256(json.dumps(target, default=repr).encode()).hexdigest()
        self.name, self.title, self.target = f"level{digest[:10]}", title, target
        self.note = note
        """The description of the field that holds it."""
        super().__init__({"$ref": f"#/$defs/{self.name}"})


class Deepest(dict[str, Any]):
    """A schema from which the options that would nest past `MAX_LEVELS` have been removed."""


def closed_object(properties: dict[str, Schema]) -> Schema:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def nodes(schema: Schema) -> Iterator[Schema]:
    """The schema and every node within it, in order. Each `Level` is entered only once."""
    waiting, seen = [schema], set()
    while waiting:
        yield (node := waiting.pop())
        parts = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
        parts += [node["items"]] if "items" in node else []
        if isinstance(node, Level) and node.name not in seen:
            seen.add(node.name)
            parts.append(node.target)
        waiting += reversed(parts)


def document(schema: Schema, offer: Callable[[Key], Schema] | None = None) -> Schema:
    """A plain copy to send, with its `$defs`. `offer` gives the schema for each `Key`."""
    definitions: Schema = {}

    def copy(part: Any) -> Any:
        if isinstance(part, Key) and offer:
            return offer(part)
        if isinstance(part, Level) and part.name not in definitions:
            definitions[part.name] = copy(part.target)
        if isinstance(part, dict):
            return {name: copy(member) for name, member in part.items()}
        return list(map(copy, part)) if isinstance(part, list) else part

    copied: Schema = copy(schema)
    return copied | {"$defs": definitions} if definitions else copied
