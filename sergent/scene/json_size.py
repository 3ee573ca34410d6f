"""Detects that a value's JSON form is too long, without serializing all of a huge value."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from sergent.scene.json_form import strict_json_text
from sergent.scene.shapes import ATOMS, shape_of
from sergent.scene.table import Table, rows_in_order


def is_longer_than(value: object, limit: int) -> bool:
    """Whether a prefix of `value` already serializes to more than `limit` characters.

    `False` proves nothing, so the caller must still measure the whole. An estimate picks the
    prefix, which is then really serialized, since a serializer can leave anything out.
    """
    budget = limit
    while (start := _Cutter(budget).cut(value)) is not value:
        with suppress(Exception):  # a serializer or a computed field may need the whole
            if len(strict_json_text(start)) > limit:
                return True
        budget *= 4
    return False


class _Cutter:
    def __init__(self, budget: int) -> None:
        self._budget = budget  # in characters

    def cut(self, value: Any) -> Any:
        """`value`, or a copy whose collections end where the budget did."""
        cls = type(value)
        self._budget -= len(value) + 3 if cls is str else 2
        shape = shape_of(cls)
        if cls in ATOMS or shape.kind == "leaf":
            return value
        pairs: Iterable[tuple[Any, Any]]
        is_keyed = shape.kind in ("mapping", "record")
        if cls is Table:
            pairs = rows_in_order(value)
        elif shape.kind == "record":
            pairs = shape.parts(value).items()
        else:
            pairs = value.items() if is_keyed else enumerate(value)
        has_fields = shape.kind == "record" or bool(shape.fields)
        kept, is_whole = {}, True
        for key, part in pairs:
            if self._budget < 0 and not has_fields:
                is_whole = False
                break
            self._budget -= len(key) + 3 if type(key) is str else 0
            # A serializer may show less of a long value than of a short one.
            field = shape.fields.get(str(key)) if shape.kind == "record" else None
            leave = field and (field.has_serializer or not shape.shows(value, str(key)))
            kept[key] = part if leave else self.cut(part)
            is_whole = is_whole and kept[key] is part
        if is_whole:
            return value
        if shape.kind in ("mapping", "set") and not shape.keeps_order:
            # Building a persistent collection would read all of it, and a plain one has the same
            # JSON form.
            return kept if is_keyed else list(kept.values())
        return shape.build(value, kept if is_keyed else list(kept.values()))
