"""Selecting rows as the driver gives them."""

from collections.abc import Iterator, Sequence
from typing import Any

from sergent.stores.tables.bound_table import BoundTable, RowImage
from sergent.stores.tables.sql import Cursor, Sql, TablesChanged

_KEYS_AT_ONCE = 500


def select(
    cursor: Cursor, table: BoundTable, where: Sql, tail: str = "", *, lock: bool = False
) -> dict[Any, RowImage]:
    run = cursor.locked_rows if lock else cursor.rows
    try:
        images = map(table.image_of, run(f"{table.select} WHERE {where.text}{tail}", where.values))
    except TablesChanged as changed:
        raise TablesChanged(
            f"In {table.field}: {changed}", is_transient=changed.is_transient
        ) from None
    return {table.key_of(image): image for image in images}


def images_by_key(
    cursor: Cursor, table: BoundTable, keys: Sequence[Any], *, lock: bool = False
) -> dict[Any, RowImage]:
    found: dict[Any, RowImage] = {}
    for some in batches(keys):
        found |= select(cursor, table, table.with_keys(some), lock=lock)
    return found


def batches(keys: Sequence[Any]) -> Iterator[Sequence[Any]]:
    """Split the keys up, since a statement takes only so many values."""
    return (keys[start : start + _KEYS_AT_ONCE] for start in range(0, len(keys), _KEYS_AT_ONCE))


def hidden_columns(cursor: Cursor, table: BoundTable, key: Any) -> RowImage:
    """The row's hidden columns, whatever their types, in a form that can be written back."""
    names = [column.name for column in table.hidden]
    cast = "" if table.dialect.is_sqlite else "::text"
    selected = ", ".join(f"t.{table.dialect.quoted(name)}{cast}" for name in names)
    text, values = table.with_key(key)
    rows = cursor.rows(f"SELECT {selected} FROM {table.info.sql} t WHERE {text}", values)
    return dict(zip(names, rows[0], strict=True)) if rows else {}
