"""Models, lists and dicts, which are kept as JSON or as PostgreSQL's arrays."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal
from functools import cached_property, partial
from typing import Any

from sergent.scene.as_stored import AsStored
from sergent.scene.shapes import fork
from sergent.stores.tables.fields.base import BoundField, ColumnError, are_equal
from sergent.stores.tables.fields.texts import checked_text
from sergent.stores.tables.sql import Sql

_load = partial(json.loads, parse_float=Decimal)


class DocumentField(BoundField):
    raw_types = (str, int, float)  # SQLite keeps a JSON number as a number

    @property
    def selected(self) -> str:
        if self.column.family != "array":
            return super().selected
        is_exact = self.column.declared.startswith("numeric")  # a JSON number is read as a float
        return f"to_json({self.sql}{'::text[]' * is_exact})::text"

    def read(self, raw: Any) -> Any:
        if raw is None or raw == "null" or not isinstance(raw, self.raw_types):
            return super().read(None if raw == "null" else raw)
        return self.parse(raw)

    def _parse(self, raw: Any) -> Any:
        return self._adapter.validate_json(str(raw))

    def _write(self, value: Any) -> Any:
        with suppress(ValueError):
            text = self._dump(value)
            if are_equal(value, self._parse(text)):
                return checked_text(self, text)
        raise ColumnError("has no JSON form that reads back as the same value")

    def _dump(self, value: Any) -> str:
        return self._adapter.dump_json(fork(value), by_alias=True, round_trip=True).decode()

    def overwrite(self, stored: Any, was: Any, raw: Any) -> Any:
        """What the plan has not changed stays as it is stored, however the class would write it."""
        if stored is None or raw is None or type(was) is AsStored:
            return raw
        kept, old = _load(str(stored)), _load(self._dump(was))
        if (lost := next(_unread_keys(kept, old), None)) is not None:
            raise ColumnError(
                f"holds the key {lost!r}, which its class lacks and this change might drop. "
                'Declare it, or set extra="allow"'
            )
        merged = _text(_merged(kept, old, _load(raw)))
        with suppress(ValueError):  # a set's order, or a union's defaults, can mislead the merge
            if self._dump(self._parse(merged)) == raw:
                return merged
        return raw

    @cached_property
    def compared(self) -> str:
        raise TypeError(f"{self.name} is kept as JSON, so a query can only ask whether it is None.")

    def condition(self, wanted: Any) -> Sql:
        if wanted is None:
            return Sql(f"({self.sql} IS NULL OR CAST({self.selected} AS TEXT) = 'null')")
        return Sql(self.compared)  # which raises


def _unread_keys(stored: Any, read: Any) -> Iterator[str]:
    """Those, at any depth, that are gone once the class has read the value and written it."""
    if type(stored) is type(read) is dict:
        for key, part in stored.items():
            yield from _unread_keys(part, read[key]) if key in read else [key]
    elif type(stored) is type(read) is list:
        for pair in zip(stored, read, strict=False):
            yield from _unread_keys(*pair)


def _merged(stored: Any, old: Any, new: Any) -> Any:
    """`new`, with `stored` wherever it equals `old`. That is `stored` as the class writes it."""
    if _text(old) == _text(new):
        return stored
    if type(stored) is type(old) is type(new) is dict:
        # A default that the class has filled in, and that is unchanged, need not be stored.
        return {
            key: _merged(stored[key], old[key], part) if key in stored else part
            for key, part in new.items()
            if key in stored or key not in old or _text(old[key]) != _text(part)
        }
    if type(stored) is type(old) is type(new) is list and len(stored) == len(old):
        return _merged_items(stored, old, new)
    return new


def _merged_items(stored: list[Any], old: list[Any], new: list[Any]) -> list[Any]:
    """As `_merged`. Items are matched by value, and the rest are paired in order as edits."""
    places = defaultdict(list)
    for place in reversed(range(len(old))):
        places[_text(old[place])].append(place)
    sources = [found.pop() if (found := places[_text(item)]) else None for item in new]
    edited = iter(sorted(place for left in places.values() for place in left))
    sources = [next(edited, None) if place is None else place for place in sources]
    pairs = zip(sources, new, strict=True)
    return [item if n is None else _merged(stored[n], old[n], item) for n, item in pairs]


def _text(data: Any) -> str:
    """JSON text in which a number keeps all its digits."""
    if isinstance(data, dict):
        return f"{{{','.join(f'{_text(key)}:{_text(part)}' for key, part in data.items())}}}"
    if isinstance(data, list):
        return f"[{','.join(map(_text, data))}]"
    return str(data) if isinstance(data, Decimal) else json.dumps(data, ensure_ascii=False)


def array_literal(raw: str) -> str:
    """PostgreSQL's text for an array. A hidden column was selected in that form already."""
    return _array(_load(raw)) if raw.endswith("]") else raw


def _array(data: Any) -> str:
    if isinstance(data, list):
        return f"{{{','.join(map(_array, data))}}}"
    if data is None:
        return "NULL"
    text = data if isinstance(data, str) else _text(data)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
