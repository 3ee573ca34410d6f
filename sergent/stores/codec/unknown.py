"""Stored fields that this program's classes lack, as when newer code has added them.

A snapshot lists every field that some writer's class gave a default. Only those may be unknown: a
record without one still fits the class that has it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Sequence, Sized
from contextlib import suppress
from typing import Any

import attrs

from sergent.scene.fields import Field
from sergent.scene.paths import ABSENT, Path, child, value_at
from sergent.scene.shapes import ATOMS, children, shape_of
from sergent.scene.steps import Change, Step, base_paths
from sergent.stores.codec.classes import is_named_tuple
from sergent.stores.codec.codec import Codec
from sergent.stores.codec.stand_ins import STAND_INS, NamedItems, Record, record_in, with_record
from sergent.stores.codec.twins import twins_of

Defaults = dict[str, dict[str, str | None]]
"""By class and field: the default as stored text, if it is known to be the same every time."""


def with_defaults_of(
    codec: Codec, noted: Defaults, filled: Collection[tuple[type, str]]
) -> Defaults:
    """`noted`, and the fields of the codec's classes. Only a `filled` one's default is made."""
    merged = dict(noted)
    for cls, name in codec.classes.names.items():
        old, fields = noted.get(name, {}), shape_of(cls).fields
        ours = {key: old.get(key) for key, f in fields.items() if f.has_default or f.optional}
        ours |= {key: _constant(codec, fields[key]) for key in ours if (cls, key) in filled}
        if not ours.items() <= old.items():
            merged[name] = ours | {key: text for key, text in old.items() if key not in ours}
    return merged


def _constant(codec: Codec, field: Field) -> str | None:
    with suppress(Exception):  # a factory may need the record's other fields
        default = field.new_default({})
        if not field.factory or (isinstance(default, Sized) and len(default) == 0):
            return codec.dumps(default)
    return None


def load_defaults(text: str | None) -> Defaults:
    defaults: Defaults = json.loads(text or "{}")
    return defaults


def unknown_fields(codec: Codec, noted: Defaults) -> Unknown | None:
    """A class that lacks one field and brings another may have renamed it, so it hides nothing."""
    unknown, by_index = {}, False
    for cls, name in codec.classes.names.items():
        fields, old = shape_of(cls).fields, noted.get(name, {})
        lacking = {key: text for key, text in old.items() if key not in fields}
        brings = any(key not in old for key, field in fields.items() if field.has_default)
        shifts = is_named_tuple(cls) and list(old)[len(old) - len(lacking) :] != list(lacking)
        if lacking and not (brings or shifts):
            unknown[name], by_index = lacking, by_index or is_named_tuple(cls)
    return Unknown(unknown, noted, by_index) if unknown else None


class Unknown:
    """All values here are stand-ins. *Visible* ones lack the unknown fields."""

    def __init__(self, fields: Defaults, noted: Defaults, by_index: bool) -> None:
        """`by_index` says that some are a named tuple's."""
        self._fields, self._noted, self._by_index = fields, noted, by_index
        self._names = {name for each in fields.values() for name in each}

    def visible(self, value: Any) -> Any:
        """Keys and members of sets stay whole, as two of them might otherwise become one."""
        if (record := record_in(value)) and (unknown := self._fields.get(record.cls.name)):
            parts = {name: part for name, part in record.parts.items() if name not in unknown}
            fields = tuple(name for name in record.fields if name not in unknown)
            value = with_record(
                value, Record(record.cls, parts, fields, record.unset, record.others_tag)
            )
        return _mapped(value, lambda _, part: self.visible(part))

    def field_of(self, step: Step, after: Callable[[], Any]) -> Path | None:
        """The unknown field that a step is in, given the Scene that its commit ends in."""
        if not any(
            key in self._names or (self._by_index and type(key) is int) for key in step.path
        ):
            return None
        value = after()
        for depth, key in enumerate(step.path):
            if record := record_in(value):
                name = record.fields[key] if type(value) is NamedItems else key
                if name in self._fields.get(record.cls.name, ()):
                    return step.path[: depth + 1]
            value = child(value, key)
        return None

    def visible_steps(self, steps: Sequence[Step], after: Callable[[], Any]) -> list[Step]:
        return [
            Change(step.path, *map(self.visible, step[1:])) if type(step) is Change else step
            for step in steps
            if self.field_of(step, after) is None
        ]

    def whole_steps(
        self, steps: Sequence[Step], before: Any, restored: Sequence[Step]
    ) -> list[Step]:
        """Visible steps with the unknown fields put back in, given the whole Scene `before` them.

        A record that arrives gets the fields of its twin among those that leave, or that the
        steps in `restored` once took away. A new record gets the defaults.
        """
        whole = [
            step._replace(before=value_at(before, path))
            if type(step) is Change and step.before is not ABSENT
            else step
            for step, path in zip(steps, base_paths(before, steps), strict=True)
        ]
        twins = twins_of(whole, restored, self.visible, self._noted)
        return [
            step._replace(after=self._completed(step.after, step.before, twins))
            if type(step) is Change
            else step
            for step in whole
        ]

    def whole(self, visible: Any, stored: Any) -> Any:
        """A Scene that is `stored`, but for the defaults that this program has filled in."""
        return self._completed(visible, stored, None)

    def _completed(self, value: Any, old: Any, twins: dict[int, Any] | None) -> Any:
        """`old` was in its place. In a list that says nothing, unless no item can have moved."""
        old = twins.get(id(value), old) if twins else old
        is_list = shape_of(type(value)).kind == "sequence" and type(value) is not NamedItems
        held = ABSENT if is_list and twins is not None else old
        value = _mapped(value, lambda key, part: self._completed(part, child(held, key), twins))
        if not ((record := record_in(value)) and (unknown := self._fields.get(record.cls.name))):
            return value
        if (twin := record_in(old)) and twin.cls.name == record.cls.name:
            added = {name: twin.parts[name] for name in unknown if name in twin.parts}
            unset = [name for name in added if name in twin.unset]
        else:
            added = {name: STAND_INS.loads(text) for name, text in unknown.items() if text}
            unset = list(added)
        added = {name: part for name, part in added.items() if name not in record.parts}
        fields, parts = (*record.fields, *added), record.parts | added
        return with_record(
            value, attrs.evolve(record, parts=parts, fields=fields, unset=(*record.unset, *unset))
        )


def _mapped(value: Any, function: Callable[[Any, Any], Any]) -> Any:
    """With `function(key, part)` in place of each part. It shares what is unchanged."""
    edits = {}
    for key, part in children(value).items():
        if type(part) not in ATOMS and (new := function(key, part)) is not part:
            edits[key] = new
    if not edits:
        return value
    shape, parts = shape_of(type(value)), {**children(value), **edits}
    return shape.build(value, list(parts.values()) if shape.kind == "sequence" else parts)
