"""Hides the stored fields that this program's classes lack, as when newer code has added them.

Each snapshot lists every field to which some writer's class gave a default. Only those fields may
be *unknown*, because a record that is written without one still fits the class that has it.

A *visible* value has had its unknown fields removed. A *whole* value has them all.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

from sergent.scene.equality import same
from sergent.scene.fields import Field
from sergent.scene.paths import Path, child, with_children
from sergent.scene.shapes import ATOMS, children, shape_of
from sergent.scene.steps import Change, DiffStep
from sergent.stores.codec.classes import is_named_tuple
from sergent.stores.codec.codec import Codec
from sergent.stores.codec.decoding import may_vary
from sergent.stores.codec.stand_ins import STAND_INS, NamedItems, Record, record_in, with_record

Defaults = dict[str, dict[str, str | None]]
"""By class and field: the default as stored text, if it is known to be the same every time."""


def with_defaults_of(
    codec: Codec, recorded: Defaults, filled: Collection[tuple[type, str]]
) -> Defaults:
    """The `recorded` defaults, plus the fields that have a default in the codec's classes.

    The value of a default is worked out only for the fields in `filled`.
    """
    merged = dict(recorded)
    for cls, name in codec.classes.names.items():
        old, fields = recorded.get(name, {}), shape_of(cls).fields
        ours = {key: old.get(key) for key, f in fields.items() if f.has_default or f.optional}
        ours |= {key: _constant(codec, fields[key]) for key in ours if (cls, key) in filled}
        if not ours.items() <= old.items():
            merged[name] = ours | {key: text for key, text in old.items() if key not in ours}
    return merged


def _constant(codec: Codec, field: Field) -> str | None:
    """The field's default as stored text, or `None` if it may differ from one call to the next."""
    with suppress(Exception):  # a factory may need the record's other fields
        default = field.new_default({})
        if not may_vary(field, default):
            return codec.dumps(default)
    return None


def load_defaults(text: str | None) -> Defaults:
    defaults: Defaults = json.loads(text or "{}")
    return defaults


def find_unknown_fields(codec: Codec, recorded: Defaults) -> UnknownFields | None:
    """The `recorded` fields that the codec's classes lack, or `None` if there are none to hide.

    A class that lacks one field and adds another may have renamed it, so none of its fields is
    hidden. Nor are a named tuple's, unless they are its last ones.
    """
    unknown, by_index = {}, False
    for cls, name in codec.classes.names.items():
        fields, old = shape_of(cls).fields, recorded.get(name, {})
        lacking = {key: text for key, text in old.items() if key not in fields}
        brings = any(key not in old for key, field in fields.items() if field.has_default)
        shifts = is_named_tuple(cls) and list(old)[len(old) - len(lacking) :] != list(lacking)
        if lacking and not (brings or shifts):
            unknown[name], by_index = lacking, by_index or is_named_tuple(cls)
    return UnknownFields(unknown, recorded, by_index) if unknown else None


class UnknownFields:
    """The unknown fields of each class. All the values that its methods take are stand-ins."""

    def __init__(self, fields: Defaults, recorded: Defaults, by_index: bool) -> None:
        """`by_index` says that some fields are a named tuple's, which steps reach by index."""
        self._fields, self.optional, self._by_index = fields, recorded, by_index
        self._names = {name for each in fields.values() for name in each}

    def fields_of(self, value: Any) -> dict[str, str | None]:
        """The unknown fields of this value's class, with their defaults."""
        record = record_in(value)
        return self._fields.get(record.cls.name, {}) if record else {}

    def visible(self, value: Any) -> Any:
        """`value` without its unknown fields, at any depth.

        Keys and members of sets keep theirs, as two of them might otherwise become equal.
        """
        if type(value) is dict and type in value:  # a record, as an upgrade function has left it
            unknown = self._fields.get(value[type], {})
            value = {name: part for name, part in value.items() if name not in unknown}
        elif (record := record_in(value)) and (unknown := self.fields_of(value)):
            parts = {name: part for name, part in record.parts.items() if name not in unknown}
            fields = tuple(name for name in record.fields if name not in unknown)
            value = with_record(
                value, Record(record.cls, parts, fields, record.unset, record.others_tag)
            )
        return mapped(value, lambda _, part: self.visible(part))

    def field_of(self, step: DiffStep, after: Callable[[], Any]) -> Path | None:
        """The path of the unknown field that `step` changes, if it changes one.

        `after` gives the whole Scene after the step's commit.
        """
        if not any(
            key in self._names or (self._by_index and type(key) is int) for key in step.path
        ):
            return None
        value = after()
        for depth, key in enumerate(step.path):
            if record := record_in(value):
                name = record.fields[key] if type(value) is NamedItems else key
                if name in self.fields_of(value):
                    return step.path[: depth + 1]
            value = child(value, key)
        return None

    def visible_steps(self, steps: Sequence[DiffStep], after: Callable[[], Any]) -> list[DiffStep]:
        return [
            Change(step.path, *map(self.visible, step[1:])) if type(step) is Change else step
            for step in steps
            if self.field_of(step, after) is None
        ]

    def has_changed(self, then: Any, now: Any) -> bool:
        """Whether two values differ.

        A field added since `then` counts only if it has been changed from its default.
        """
        olds, news = children(then), children(now)
        if (old := record_in(then)) and (new := record_in(now)):
            defaults = self.optional.get(new.cls.name, {})
            gained = {name: defaults.get(name) for name in new.parts.keys() - old.parts.keys()}
            news = {name: part for name, part in new.parts.items() if gained.get(name, True)}
            olds = old.parts | {
                name: STAND_INS.loads(text) for name, text in gained.items() if text
            }
        if then is now or not olds or olds.keys() != news.keys():
            return not same(then, now)
        return any(self.has_changed(part, news[key]) for key, part in olds.items())


def mapped(value: Any, function: Callable[[Any, Any], Any]) -> Any:
    """`value` with `function(key, part)` in place of each part. What is unchanged is shared."""
    edits = {}
    for key, part in children(value).items():
        if type(part) not in ATOMS and (new := function(key, part)) is not part:
            edits[key] = new
    return with_children(value, {**children(value), **edits}) if edits else value
