"""The queries of `Table.find` and `Table.count`, and how they run on rows in memory."""

from __future__ import annotations

import enum
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from functools import partial
from itertools import compress, repeat
from operator import eq, itemgetter
from typing import Any, NamedTuple

import attrs

from sergent.scene.shapes import ABSENT, shape_of

Pair = tuple[Any, Any]
"""A key and its row."""
Collate = Callable[[str | int, Collection[str]], Mapping[str, int]]
"""Ranks strings in a Source's order.

It is given a field's name, or the index of a part of the key.
"""

_ALREADY_PLAIN = {str, int, float, bool, type(None)}


@attrs.frozen(kw_only=True)
class Range:
    """A condition for `Table.find` and `Table.count` that matches the values between two bounds.

    Both bounds are included. A field that holds `None` never matches.

    Attributes:
        min: The lowest value, or `None` for no lower bound.
        max: The highest value, or `None` for no upper bound.
    """

    min: Any = None
    max: Any = None


@attrs.frozen
class Contains:
    """A condition for `Table.find` and `Table.count` that matches the strings that contain a text.

    Attributes:
        text: The text to look for. Letter case is ignored, and no character is a wildcard.
    """

    text: str = attrs.field(validator=attrs.validators.instance_of(str))


class Query(NamedTuple):
    where: tuple[tuple[str, Any], ...] = ()
    order: tuple[tuple[str, bool], ...] = ()
    """Each field, with whether it descends."""
    limit: int | None = None

    def matching(self, rows: Iterable[Pair], collate: Collate | None = None) -> list[Pair]:
        found = list(rows)
        for field, wanted in self.where:
            values = _values(found, field)
            if collate and type(wanted) is Range:
                *values, low, high = _ranked(
                    [*values, plain(wanted.min), plain(wanted.max)], field, collate
                )
                wanted = Range(min=low, max=high)
            found = list(compress(found, _tested(values, wanted, field)))
        return found

    def asked_values(self, rows: Mapping[Any, Any]) -> dict[Any, list[Any]]:
        """For each row that may match, its values in the fields that the query names."""
        fields = [name for name, _ in (*self.where, *self.order)]
        # A Source has its own order for text, so a Range rules no row out.
        loose = Query(tuple(each for each in self.where if type(each[1]) is not Range))
        found = loose.matching(pair for pair in rows.items() if pair[1] is not ABSENT)
        return {key: [_part_of(key, row, name) for name in fields] for key, row in found}

    def first_keys(self, rows: list[Pair], collate: Collate | None = None) -> list[Any]:
        """The keys of `rows` in order, up to the limit."""
        keys = [key if type(key) is tuple else (key,) for key, _ in rows]
        by = [(field, _values(rows, field), descends) for field, descends in self.order]
        parts = range(max(map(len, keys), default=0))
        places = list(range(len(rows)))
        # Sorting is stable, so the last sort decides and the earlier ones break its ties.
        for name, values, descends in reversed(
            [*by, *((n, [plain(k[n]) if n < len(k) else None for k in keys], False) for n in parts)]
        ):
            values = _ranked(values, name, collate) if collate and len(rows) > 1 else values
            missing = [place for place in places if values[place] is None]
            present = [place for place in places if values[place] is not None]
            present.sort(key=values.__getitem__, reverse=descends)
            places = missing + present if descends else present + missing
        return [rows[place][0] for place in places[: self.limit]]


def checked_query(where: object, order_by: object = None, limit: object = None) -> Query:
    if where is None:
        where = {}
    if not (isinstance(where, Mapping) and all(isinstance(name, str) for name in where)):
        raise TypeError(f'where maps fields to values, as in {{"city": "Oslo"}}, not {where!r}.')
    names = (order_by,) if isinstance(order_by, str) else order_by or ()
    if not (isinstance(names, Sequence) and all(isinstance(name, str) for name in names)):
        raise TypeError(f'order_by= is a field, such as "-total", or several, not {order_by!r}.')
    if not (limit is None or (type(limit) is int and limit >= 0)):
        raise ValueError(f"limit= is a whole number, at least 0, not {limit!r}.")
    order = tuple((name.removeprefix("-"), name.startswith("-")) for name in names)
    return Query(tuple(where.items()), order, limit)


def plain(value: Any) -> Any:
    """The value to compare: an enum's value, and UTC for a time with no zone."""
    if type(value) in _ALREADY_PLAIN:
        return value
    if isinstance(value, enum.Enum):
        return plain(value.value)
    if isinstance(value, datetime):
        return value if value.tzinfo else value.replace(tzinfo=UTC)
    return value


def with_same_digits(number: Any) -> Any:
    """The Decimal with a float's digits, or the reverse, so that `1.1` finds `Decimal("1.10")`."""
    if type(number) is float:
        return Decimal(repr(number))
    return float(number) if type(number) is Decimal else number


def field_of(row: Any, field: str) -> Any:
    """The row's value in a field, ready to compare, or `None` if the row lacks the field."""
    shape = shape_of(type(row))
    if shape.kind == "mapping":
        return plain(row.get(field))
    return plain(getattr(row, field, None)) if field in shape.fields else None


def _part_of(key: Any, row: Any, field: str) -> Any:
    """A row that is just a string has two fields: "key" and "text"."""
    if type(row) is not str:
        return field_of(row, field)
    if field not in ("key", "text"):
        raise ValueError(f"A row that is a string has no field {field!r}, only 'key' and 'text'.")
    return plain(key) if field == "key" else row


def _values(rows: list[Pair], field: str) -> list[Any]:
    records = list(map(itemgetter(1), rows))
    shapes = [shape_of(cls) for cls in set(map(type, records))]
    if all(field in shape.fields and shape.kind == "record" for shape in shapes):  # the usual case
        values = list(map(getattr, records, repeat(field), repeat(None)))
        return values if _ALREADY_PLAIN.issuperset(map(type, values)) else list(map(plain, values))
    if not any(
        shape.kind == "mapping" or shape.cls is str or field in shape.fields for shape in shapes
    ):
        raise no_such_field(shapes[0].cls, field)
    return [_part_of(key, row, field) for key, row in rows]


def no_such_field(cls: type, field: str) -> ValueError:
    known = ", ".join(shape_of(cls).fields) or "none"
    return ValueError(f"{cls.__name__} has no field {field!r}. Its fields are: {known}.")


def _ranked(values: list[Any], name: str | int, collate: Collate) -> list[Any]:
    texts = {value for value in values if isinstance(value, str)}
    ranks = collate(name, texts) if texts else {}
    return [ranks[value] if isinstance(value, str) else value for value in values]


def _tested(values: list[Any], wanted: Any, field: str) -> Iterable[bool]:
    if type(wanted) in (str, int):  # by far the most usual, and Python's own equality is right
        return map(eq, values, repeat(wanted))
    return map(_test(wanted, field), values)


def _test(wanted: Any, field: str) -> Callable[[Any], bool]:
    if type(wanted) is Contains:
        return partial(_contains, wanted.text.casefold(), field)
    if type(wanted) is not Range:
        return partial(_equals, plain(wanted))
    low, high = plain(wanted.min), plain(wanted.max)
    return lambda value: (
        value is not None
        and (low is None or _like(low, value) <= value)
        and (high is None or value <= _like(high, value))
    )


def _equals(wanted: Any, value: Any) -> bool:
    return bool(value == (wanted if type(wanted) is type(value) else _like(wanted, value)))


def _like(bound: Any, value: Any) -> Any:
    is_mixed = type(value) is not type(bound) and type(value) in (float, Decimal)
    return with_same_digits(bound) if is_mixed else bound


def _contains(folded: str, field: str, value: Any) -> bool:
    if not isinstance(value, str | None):
        raise TypeError(f"Contains looks in text, and {field} holds {type(value).__name__}.")
    return value is not None and folded in value.casefold()
