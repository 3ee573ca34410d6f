"""One Table of a Scene, seen as rows and columns. Each refusal says how to correct the call."""

import difflib
from collections import OrderedDict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from sergent.errors import Reject
from sergent.scene import hints
from sergent.scene.as_stored import AsStored
from sergent.scene.fetching import Layout
from sergent.scene.json_form import json_form
from sergent.scene.paths import ABSENT, child
from sergent.scene.table import Table, source_pages
from sergent.toolkits.tables.answers import compact_json, shortened, that_fit
from sergent.toolkits.tables.column import ToolColumn
from sergent.toolkits.tables.declared import OfferedTable, OfferedTables

_LISTED_CHARS = 1500


def open_table(tables: OfferedTables, scene: Any, name: str) -> "OpenTable":
    if name not in tables:
        raise Reject(f"There is no table {name[:80]!r}. {_choices(name, tables, 'tables')}")
    return OpenTable(tables[name], child(scene, name))


class OpenTable:
    def __init__(self, declared: OfferedTable, rows: Table[Any, Any]) -> None:
        self.declared, self.name, self.rows = declared, declared.name, rows
        pages = source_pages(rows)
        self.layout: Layout | None = None if pages is None else pages.cache.layout()
        names = self.layout["key"] if self.layout else _key_names(declared)
        self.key = [
            declared.columns.get(name) or declared.key_column(name, annotation)
            for name, annotation in zip(names, declared.key_types, strict=True)
        ]
        self.key_names = names
        self.columns = {each.name: each for each in self.key if not each.is_field}
        self.columns |= declared.columns
        self.references = self.layout["references"] if self.layout else []

    @property
    def is_writable(self) -> bool:
        return self.declared.is_writable and not (self.layout and self.layout["is_read_only"])

    def fact(self, column: str, name: str) -> Any:
        """What the database says of a column, or `None` in memory."""
        facts = self.layout["columns"].get(column) if self.layout else None
        return facts.get(name) if facts else None

    def column(self, name: str) -> ToolColumn:
        if name not in self.columns:
            known = _choices(name, self.columns, "columns")
            raise Reject(f"{self.name} has no column {name[:80]!r}. {known}")
        return self.columns[name]

    def place(self, column: ToolColumn) -> str:
        """The column's name for a message, such as `customer.city`."""
        return f"{self.name}.{column.name}"

    def key_from(self, parts: Iterable[Any]) -> Any:
        listed = tuple(parts)
        return listed if self.declared.has_tuple_key else listed[0]

    def parts_of(self, key: Any) -> dict[str, Any]:
        parts = key if self.declared.has_tuple_key else (key,)
        return dict(zip(self.key_names, parts, strict=True))

    def existing_key(self, given: Mapping[str, Any]) -> Any:
        if given.keys() != {*self.key_names}:
            raise Reject(
                f"The key of {self.name} is {' and '.join(self.key_names)}, so give just that. "
                + self._how_to_learn_the_key(given)
            )
        key = self.key_from(
            each.to_compare(given[each.name], self.place(each)) for each in self.key
        )
        if key not in self.rows:
            shown = compact_json(self.shown_key(key))
            raise Reject(f"{self.name} has no row with the key {shown}. Use find to look for it.")
        self._check_id(key, self.rows[key])
        return key

    def _how_to_learn_the_key(self, given: Mapping[str, Any]) -> str:
        """A model often names a row by another column. If just one matches, that saves a round."""
        columns = [self.declared.columns.get(name) for name in given]
        with suppress(Reject, TypeError):
            if columns and all(each and each.is_field and not each.is_secret for each in columns):
                where = {name: self.columns[name].to_compare(given[name], name) for name in given}
                if len(keys := list(self.rows.find(where, limit=2))) == 1:
                    return f"The one row that matches has {compact_json(self.shown_key(keys[0]))}."
        return "To learn a row's key from its other columns, use find."

    def values_of(self, key: Any, row: Any) -> dict[str, Any]:
        """Every column that the row has."""
        if self.declared.row_class is None:
            return self.parts_of(key) | dict.fromkeys(self.declared.columns, row)
        self._check_id(key, row)
        found = {name: child(row, name) for name in self.declared.columns} | self.parts_of(key)
        return {name: found[name] for name in self.columns if found[name] is not ABSENT}

    def _check_id(self, key: Any, row: Any) -> None:
        """Refuse a row in memory whose `id` is not its key, or the wrong row could be changed."""
        if self.layout is None and self.key[0].is_field and child(row, "id") not in (key, ABSENT):
            raise Reject(
                f"A row of {self.name} has an id that is not its key, so these tools cannot "
                "serve that table. The application has to rename the field."
            )

    def shown(self, key: Any, row: Any) -> dict[str, Any]:
        """The row for a model.

        It uses the row's JSON form, so what its serializers hide stays hidden.
        """
        form, shown = json_form(row), {}
        for name, value in self.values_of(key, row).items():
            column = self.columns[name]
            value = value.value if type(value) is AsStored else value
            if isinstance(value, bytes) or name in self.key_names or not column.is_field:
                shown[name] = _shown_value(value)
            elif isinstance(form, dict) and (name in form or column.alias in form):
                shown[name] = form[column.alias if column.alias in form else name]
        return shown

    def shown_key(self, key: Any) -> OrderedDict[str, Any]:
        parts = {name: _shown_value(part) for name, part in self.parts_of(key).items()}
        return shortened(parts, alone=False)

    def description(self) -> OrderedDict[str, Any]:
        columns = OrderedDict((name, self._in_words(each)) for name, each in self.columns.items())
        read_only = {} if self.is_writable else {"read_only": True}
        return OrderedDict(key=self.key_names, columns=columns, **read_only)

    def _in_words(self, column: ToolColumn) -> str:
        name, stored_as = column.name, self.fact(column.name, "type")
        is_plain = not (column.has_choices or column.is_structured or column.type is bytes)
        words = [stored_as if stored_as and is_plain else column.type_in_words]
        if self.fact(name, "is_generated"):
            words.append("set by the database")
        elif name in self.key_names:
            words.append("made for a new row that has none" if self.makes_keys else "required")
        elif column.is_required or self.fact(name, "takes_null") is False:
            words.append("required" if column.is_required else "not null")
        words += [
            f"refers to {each['table']}" for each in self.references if name in each["columns"]
        ]
        return ", ".join(words)

    @property
    def makes_keys(self) -> bool:
        """Whether `insert` may invent a key.

        It may not for a key of several columns, one that refers to another row, or a text key in a
        database, since those carry meaning.
        """
        [name, *others] = self.key_names
        if others or any(name in each["columns"] for each in self.references):
            return False
        kind = getattr(hints.bare_type(self.declared.key_types[0]), "__name__", "")
        return kind in ("int", "UUID") or (kind == "str" and self.layout is None)


def _key_names(declared: OfferedTable) -> list[str]:
    """In memory a key has no name. It is `id`, unless the row has an `id` that cannot be it."""
    own = declared.columns.get("id")
    if declared.has_tuple_key:
        names = [f"key_{number}" for number in range(1, len(declared.key_types) + 1)]
    elif own is None or own.type == hints.bare_type(declared.key_types[0]):
        return ["id"]
    else:
        names = ["key"]
    return [f"_{name}" if name in declared.columns else name for name in names]


def _shown_value(value: Any) -> Any:
    return f"0x{value.hex()}" if isinstance(value, bytes) else json_form(value)


def _choices(wanted: str, names: Iterable[str], what: str) -> str:
    by_folded = {name.casefold().replace("_", ""): name for name in names}
    close = difflib.get_close_matches(wanted[:80].casefold().replace("_", ""), by_folded, n=1)
    listed = that_fit(all_names := list(names), _LISTED_CHARS)
    more = ", and more: see describe" * (len(listed) < len(all_names))
    guess = f"Did you mean {by_folded[close[0]]}? " if close else ""
    return f"{guess}The {what} are {', '.join(listed)}{more}."
