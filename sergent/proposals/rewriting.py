"""Converts a value between the closed dialect's encoding and the plain JSON that pydantic reads.

For example, the dialect writes the map `{"a": 1}` as `[{"key": "a", "value": 1}]`. A value that
does not fit the schema is left as it is, for the decoder to report.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sergent.proposals.dialect import (
    UNCHANGED,
    Key,
    Level,
    Omissible,
    Pairs,
    Positions,
    Schema,
    nodes,
)
from sergent.proposals.schema_check import mismatch, pairs_of, positions_of

Rename = Callable[[Key, Any], Any]


def has_two_forms(schema: Schema) -> bool:
    """Whether any part of the schema is written differently in the dialect and in plain JSON."""
    return any(isinstance(node, Pairs | Positions | Omissible) for node in nodes(schema))


def as_plain(schema: Schema, value: Any) -> Any:
    """The plain form: maps become objects, tuples become arrays, and unset fields are left out."""
    return _Rewriting(plain=True).of(schema, value)


def as_written(schema: Schema, value: Any, rename: Rename | None = None) -> Any:
    """The dialect's form, as a model writes it. `rename` replaces the value of each `Key`."""
    return _Rewriting(False, rename).of(schema, value)


class _Rewriting(NamedTuple):
    plain: bool
    rename: Rename | None = None

    def of(self, schema: Schema, value: Any) -> Any:
        if isinstance(schema, Level):
            return self.of(schema.target, value)
        if "anyOf" in schema:
            # A list that could be either, such as an empty one, is a list.
            members = sorted(schema["anyOf"], key=lambda each: isinstance(each, Pairs | Positions))
            return self.of(next((m for m in members if not mismatch(m, value)), {}), value)
        if isinstance(schema, Key | Pairs | Positions) and mismatch(schema, value):
            return value
        if isinstance(schema, Key):
            return self.rename(schema, value) if self.rename else value
        if isinstance(schema, Pairs):
            return self._map(schema, value)
        if isinstance(schema, Positions):
            given = self._object(schema["properties"], positions_of(value))
            return [given[name] for name in sorted(given, key=int)] if self.plain else given
        if isinstance(value, list) and "items" in schema:
            return [self.of(schema["items"], item) for item in value]
        if isinstance(value, Mapping) and "properties" in schema:
            return self._object(schema["properties"], value)
        return value

    def _map(self, schema: Pairs, value: Any) -> Any:
        keys, values = schema.sides
        pairs = [
            {"key": self.of(keys, pair["key"]), "value": self.of(values, pair["value"])}
            for pair in pairs_of(schema, value)
        ]
        return {str(pair["key"]): pair["value"] for pair in pairs} if self.plain else pairs

    def _object(self, fields: Schema, value: Mapping[str, Any]) -> dict[str, Any]:
        unset = {
            name: dict(UNCHANGED)
            for name, field in fields.items()
            if isinstance(field, Omissible) and value.get(name, UNCHANGED) == UNCHANGED
        }
        given = {n: self.of(fields.get(n, {}), v) for n, v in value.items() if n not in unset}
        if self.plain or not unset:
            return given
        whole = given | unset
        order = [*(name for name in whole if name not in fields), *fields]
        return {name: whole[name] for name in order if name in whole}
