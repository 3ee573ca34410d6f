"""Whether two values hold the same data."""

from __future__ import annotations

import datetime
import enum
from collections import OrderedDict
from decimal import Decimal
from itertools import chain, zip_longest
from typing import Any

from sergent.scene.shapes import ABSENT, SHAPES, Shape, shape_of
from sergent.scene.table import Table, key_ranges, touched_rows


def same(sealed: object, other: object) -> bool:
    """Whether two values hold the same data.

    Unlike with `==`, `True` is not `1`, and NaN is NaN. `1.0` is `1`. The order of a mapping's keys
    counts only in an `OrderedDict`.
    """
    return sealed is other or Comparison(exact=False).same(sealed, other)


class Comparison:
    """Remembers which pairs differ, so the values must not change while it is in use."""

    def __init__(self, *, exact: bool) -> None:
        self._exact = exact  # then `1.0` is not `1`, and every mapping's order counts
        self._differing: set[tuple[int, int]] = set()

    def same(self, sealed: Any, other: Any) -> bool:
        cls = type(sealed)
        if cls is not type(other):
            if self._exact:
                return False
            if cls is Table and type(other) is dict:
                return same(sealed, Table(other))
            return same_number(sealed, other)
        if sealed is other or cls is str or cls is int:
            return sealed is other or bool(sealed == other)
        shape = SHAPES.get(cls) or shape_of(cls)
        if shape.kind == "leaf":
            return self._same_leaf(sealed, other)
        if self._differing and (id(sealed), id(other)) in self._differing:
            return False
        pairs = self._pairs(shape, sealed, other)
        for was, now in pairs or ():
            if was is not now and not self.same(was, now):
                break
        else:
            if pairs is not None:
                return True
        self._differing.add((id(sealed), id(other)))
        return False

    def _pairs(self, shape: Shape, sealed: Any, other: Any) -> Any:
        """The pairs of parts to compare, or `None` if the two are already known to differ."""
        if shape.kind != "record":
            if len(sealed) != len(other) or not same_settings(shape, sealed, other):
                return None
            if shape.kind == "sequence":
                return zip(sealed, other, strict=True)
            if shape.kind == "set":
                twins = {member: member for member in sealed}
                return ((twins.get(member, ABSENT), member) for member in other)
            if shape.cls is Table:
                ranges = key_ranges(sealed, other) if self._exact else ()
                keys = (
                    pair
                    for old, new, _ in ranges
                    for pair in zip_longest(old, new, fillvalue=ABSENT)
                )
                return chain(keys, (row[1:] for row in touched_rows(sealed, other)))
            if shape.cls is OrderedDict or (self._exact and shape.keeps_order):
                return zip(
                    chain(sealed, sealed.values()), chain(other, other.values()), strict=True
                )
        old, new = shape.parts(sealed), shape.parts(other)
        if old.keys() != new.keys():
            return None
        return zip(old.values(), map(new.__getitem__, old), strict=True)

    def _same_leaf(self, before: Any, after: Any) -> bool:
        if isinstance(before, Decimal) and (self._exact or before.is_nan() | after.is_nan()):
            return str(before) == str(after)
        if isinstance(before, datetime.datetime | datetime.time):
            return (before, before.tzinfo, before.fold) == (after, after.tzinfo, after.fold)
        if isinstance(before, enum.Enum):  # `_missing_` may make a new member each time
            return before.name == after.name and same(before.value, after.value)
        is_numpy = type(before).__module__ == "numpy" and hasattr(before, "dtype")
        if is_numpy and (before.dtype, before.shape) != (after.dtype, after.shape):
            return False  # `==` would convert one to the other
        try:
            return bool(before == after or (before != before and after != after))
        except ValueError:  # arrays compare item by item
            return bool(before.shape == after.shape and (before == after).all(axis=None))


def same_settings(shape: Shape, sealed: object, other: object) -> bool:
    return same(shape.settings(sealed), shape.settings(other))


def same_number(before: object, after: object) -> bool:
    return type(before) in (int, float) and type(after) in (int, float) and before == after
