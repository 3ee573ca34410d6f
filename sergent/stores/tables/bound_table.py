"""A row class with the table that holds it: rows from what is selected, and what to write."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import attrs

from sergent.scene.as_stored import AsStored
from sergent.scene.equality import same
from sergent.scene.paths import ABSENT, describe
from sergent.scene.query import no_such_field
from sergent.scene.shapes import shape_of
from sergent.stores.tables.catalog import Column, TableInfo
from sergent.stores.tables.fields.base import BoundField, ColumnError, Incomparable, comparable
from sergent.stores.tables.sql import NOTHING, Dialect, Sql, TablesChanged, all_of

RowImage = Mapping[str, Any]
"""A row as the driver gives it, by column."""


@attrs.frozen(kw_only=True, eq=False)
class BoundTable:
    field: str
    """Its name in the Scene."""
    info: TableInfo
    dialect: Dialect
    row_class: type
    fields: Mapping[str, BoundField]
    key: Sequence[BoundField]
    has_tuple_key: bool
    scope: RowImage
    in_scope: Sql
    selected: Sequence[str]
    """The columns of the key and the fields, as `select` gives them."""
    select: str
    hidden: Sequence[Column]
    """The other columns that a row can be written with."""
    on_update: Mapping[str, str]
    is_read_only: bool
    forgets_hidden: bool
    is_reflected: bool

    def named(self, field: str) -> BoundField:
        if field not in self.fields:
            raise no_such_field(self.row_class, field)
        return self.fields[field]

    def with_key(self, key: Any) -> Sql:
        """The condition that selects the row with this key, within the scope."""
        parts = self._parts_of(key)
        if parts is None:
            return NOTHING
        pairs = zip(self.key, parts, strict=True)
        return all_of([*(field.equals(part) for field, part in pairs), self.in_scope])

    def with_keys(self, keys: Collection[Any]) -> Sql:
        if len(keys) == 1:
            return self.with_key(*keys)
        rows = []
        for parts in filter(None, map(self._parts_of, keys)):
            with suppress(Incomparable):
                pairs = zip(self.key, map(comparable, parts), strict=True)
                rows.append([field.parameter(part) for field, part in pairs])
        if not rows:
            return NOTHING
        columns = ", ".join(field.compared for field in self.key)
        if len(self.key) == 1:
            listed = ", ".join([self.dialect.placeholder] * len(rows))
        else:  # as a plain list, SQLite would scan the table and PostgreSQL would nest each row
            row = ", ".join(self.dialect.typed_placeholder(field.column) for field in self.key)
            listed = f"SELECT * FROM (VALUES {', '.join([f'({row})'] * len(rows))}) v"
        among = Sql(f"({columns}) IN ({listed})", [value for row in rows for value in row])
        return all_of([among, self.in_scope])

    def _parts_of(self, key: Any) -> tuple[Any, ...] | None:
        parts = key if self.has_tuple_key else (key,)
        return parts if isinstance(parts, tuple) and len(parts) == len(self.key) else None

    def image_of(self, selected: Iterable[Any]) -> RowImage:
        """The image of a row from `select`. psycopg2's memoryviews become bytes."""
        values = (bytes(raw) if type(raw) is memoryview else raw for raw in selected)
        return dict(zip(self.selected, values, strict=True))

    def key_of(self, image: RowImage) -> Any:
        parts = tuple(self._read(part, part.read_key, image, ()) for part in self.key)
        return parts if self.has_tuple_key else parts[0]

    def row_of(self, image: RowImage, key: Any) -> Any:
        try:
            parts = {n: self._read(f, f.read, image, (key,)) for n, f in self.fields.items()}
        except TablesChanged:
            if not self.is_reflected:
                raise
            return self.past_row_of(image)
        return self._row(parts)

    def past_row_of(self, image: RowImage) -> Any:
        """The row for a logged image.

        This never fails, though the class or columns may have changed.
        """
        parts = {}
        for name, field in self.fields.items():
            if field.column.name in image:
                raw = image[field.column.name]
                try:
                    parse = field.read if self.is_reflected else field.parse
                    parts[name] = None if raw is None else parse(raw)
                except ColumnError:
                    parts[name] = AsStored(raw) if self.is_reflected else raw
        return self._row(parts)

    def _row(self, parts: dict[str, Any]) -> Any:
        shape = shape_of(self.row_class)
        if len(parts) < len(shape.fields):
            for name, field in shape.fields.items():
                if name not in parts and (field.has_default or not field.optional):
                    parts[name] = field.new_default(parts) if field.has_default else None
            parts = {name: parts[name] for name in shape.fields if name in parts}
        return shape.create(parts, {})

    def _read(
        self, field: BoundField, read: Callable[[Any], Any], image: RowImage, key: tuple[Any, ...]
    ) -> Any:
        try:
            return read(image[field.column.name])
        except ColumnError as error:
            place = describe((self.field, *key))
            raise TablesChanged(f"In {place}, the column {field.column.name} {error}") from None

    def to_write(self, key: Any, was: Any, now: Any) -> dict[str, Any]:
        """The raw values, by column, that take a row from `was` to `now`.

        A `ColumnError` from here is a whole sentence, which names the row.
        """
        self._check_class(key, was, now)
        fixed = self.fixed_columns(key)
        values = dict(fixed) if was is ABSENT else {}
        for field, value in self.changed_fields(was, now):
            column = field.column
            try:
                if column.name in fixed:
                    if value is not None and field.write(value) != fixed[column.name]:
                        raise ColumnError(
                            _FIXED_BY_SCOPE if column.name in self.scope else _FIXED_BY_KEY
                        )
                elif field.is_generated:
                    if value is not None:
                        raise ColumnError(
                            "is the database's own to fill. Leave it as it is, or None"
                        )
                elif not (was is ABSENT and _is_left_to_default(field, now, value)):
                    values[column.name] = field.write(value)
            except ColumnError as error:
                raise ColumnError(f"{describe((self.field, key, field.name))} {error}.") from None
        if was is ABSENT:
            self._check_required()
        return values

    def changed_fields(self, was: Any, now: Any) -> list[tuple[BoundField, Any]]:
        shape = shape_of(self.row_class)
        old, new = {} if was is ABSENT else shape.parts(was), shape.parts(now)
        return [
            (field, new.get(name))
            for name, field in self.fields.items()
            if name not in old or not same(old[name], new.get(name))
        ]

    def fixed_columns(self, key: Any) -> RowImage:
        """The raw values that a row's key and the scope give to its columns."""
        values = dict(self.scope)
        for field, part in zip(self.key, self._parts_of(key) or (), strict=True):
            try:
                stored = field.write(part)
                if values.setdefault(field.column.name, stored) != stored:
                    raise ColumnError(_FIXED_BY_SCOPE)
            except ColumnError as error:
                raise ColumnError(
                    f"In the key of {describe((self.field, key))}, {field.name} {error}."
                ) from None
        return values

    def _check_class(self, key: Any, was: Any, now: Any) -> None:
        """Refuse a subclass or an extra attribute, whose data has no column and would be lost."""
        shape = shape_of(self.row_class)
        if type(now) is not self.row_class:
            place = describe((self.field, key))
            raise ColumnError(
                f"{place} must be a {self.row_class.__name__} itself, and no subclass."
            )
        for name, part in shape.parts(now).items():
            # A declared field has a column, unless it is private, and so is never stored.
            if name not in shape.fields and (
                was is ABSENT or not same(shape.part(was, name), part)
            ):
                raise ColumnError(f"{describe((self.field, key))} has no column for {name}.")

    def _check_required(self) -> None:
        for column in self.hidden:
            if not (column.nullable or column.has_default):
                raise ColumnError(
                    f"No row can be added to {self.field}, since {self.row_class.__name__} lacks "
                    f"the required column {column.name}."
                )


_FIXED_BY_SCOPE = "is fixed by the scope"
_FIXED_BY_KEY = "must agree with the row's key, which cannot be changed"


def _is_left_to_default(field: BoundField, row: Any, value: Any) -> bool:
    if value is not None or not field.column.has_default:
        return False
    given = getattr(row, "__pydantic_fields_set__", (field.name,))
    return not (field.column.nullable and field.name in given)
