"""The indexes of sealed pages: for one field, the keys of the rows that have each value.

An index is itself `Pages`, so each version has its own at the cost of what changed.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from sergent.scene.pages import NO_PAGES, PAGE_SIZE, Pages, Touched
from sergent.scene.query import Contains, Pair, Query, Range, field_of, plain, with_same_digits
from sergent.scene.shapes import ABSENT


class FieldIndex(NamedTuple):
    field: str
    keys_by_value: Pages = NO_PAGES
    """For each value, the keys of its rows: in a dict, or in `Pages` once they are many."""

    def updated(self, changed: Iterable[Touched]) -> FieldIndex:
        edits: dict[Any, dict[Any, Any]] = {}
        for key, was, now in changed:
            old, new = self._value_in(was), self._value_in(now)
            if old is not new and old != new:
                if old is not ABSENT:
                    edits.setdefault(old, {})[key] = ABSENT
                if new is not ABSENT:
                    edits.setdefault(new, {})[key] = None
        if not edits:
            return self
        held = self.keys_by_value
        groups = {value: _edited(held.get(value, {}), keys) for value, keys in edits.items()}
        return self._replace(keys_by_value=held.updated(groups))

    def keys_for(self, wanted: Any) -> list[Mapping[Any, Any]]:
        values = dict.fromkeys((wanted, with_same_digits(wanted)))
        return [self.keys_by_value.get(value, {}) for value in values]

    def _value_in(self, row: Any) -> Any:
        """The row's value to index, or `ABSENT` if it cannot be indexed, such as a list or NaN."""
        value = ABSENT if row is ABSENT else field_of(row, self.field)
        return value if _is_indexable(value) else ABSENT


def _is_indexable(value: Any) -> bool:
    with suppress(TypeError, ArithmeticError):
        hash(value)
        # An object that is compared by identity differs in each copy of its row.
        cls: Any = type(value)
        return value is None or (cls.__eq__ is not object.__eq__ and bool(value == value))
    return False


def _edited(keys: Mapping[Any, Any], edits: dict[Any, Any]) -> Any:
    if isinstance(keys, Pages):
        return keys.updated(edits) or ABSENT
    kept = {key: None for key, mark in {**keys, **edits}.items() if mark is not ABSENT}
    return (NO_PAGES.updated(kept) if len(kept) > PAGE_SIZE else kept) or ABSENT


def add_index(pages: Pages, field: str) -> None:
    """Index `pages` in place, for later versions to inherit.

    Empty pages are shared between Tables, so they are skipped.
    """
    if pages and field not in pages.indexes:
        index = FieldIndex(field).updated((key, ABSENT, row) for key, row in pages.pairs())
        pages.indexes = {**pages.indexes, field: index}


def candidates(pages: Pages, query: Query) -> Iterable[Pair]:
    """The rows that may match: those from the most selective index, or else all of them."""
    choices = [
        pages.indexes[field].keys_for(plain(wanted))
        for field, wanted in query.where
        if field in pages.indexes
        and not isinstance(wanted, Range | Contains)
        and _is_indexable(plain(wanted))
    ]
    if not choices:
        return pages.pairs()
    fewest = min(choices, key=lambda groups: sum(map(len, groups)))
    return [(key, pages[key]) for group in fewest for key in group]
