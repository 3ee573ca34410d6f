"""Which class of field serves an annotation over a column."""

from decimal import Decimal
from typing import Any

from sergent.scene.hints import bare_type, markers_in, takes_none
from sergent.scene.markers import is_generated
from sergent.stores.tables.catalog import Column
from sergent.stores.tables.fields.base import BoundField, ColumnError, Declared
from sergent.stores.tables.fields.datetimes import (
    DateField,
    DatetimeField,
    IntervalField,
    TimeField,
)
from sergent.stores.tables.fields.documents import DocumentField
from sergent.stores.tables.fields.kinds import (
    Kind,
    kind_for,
    natural_type,
)
from sergent.stores.tables.fields.numbers import BoolField, FloatField, IntegerField, NumberField
from sergent.stores.tables.fields.texts import BytesField, TextField, UuidField
from sergent.stores.tables.sql import Dialect, Sql


class _AnyField(BoundField):
    """A SQLite column with no type, each of whose values is of its own kind."""

    raw_types = (int, float, str, bytes)

    def _like(self, value: Any) -> BoundField:
        is_number = isinstance(value, int | float | Decimal)
        cls = IntegerField if is_number else BytesField if isinstance(value, bytes) else TextField
        return cls(self.declared, self.column, self.dialect)

    def _write(self, value: Any) -> Any:
        if type(value) not in self.raw_types:
            raise ColumnError(f"cannot be a {type(value).__name__}")
        return self._like(value).write(value)

    def parameter(self, value: Any) -> Any:
        return self._like(value).parameter(value)

    def _contains(self, folded: str) -> Sql:
        return self._like(folded)._contains(folded)


_CLASSES: dict[Kind, type[BoundField]] = {
    "bool": BoolField,
    "int": IntegerField,
    "float": FloatField,
    "decimal": NumberField,
    "text": TextField,
    "bytes": BytesField,
    "uuid": UuidField,
    "datetime": DatetimeField,
    "date": DateField,
    "time": TimeField,
    "interval": IntervalField,
    "json": DocumentField,
    "any": _AnyField,
}


def bound_field(
    name: str, annotation: Any, column: Column, dialect: Dialect, *, holds_enum_values: bool
) -> BoundField:
    """Raises `ColumnError` if the column cannot hold such values."""
    bare = bare_type(annotation)
    bare = natural_type(column) if bare is Any else bare
    if (kind := kind_for(bare, column, is_sqlite=dialect.is_sqlite)) is None:
        told = getattr(bare, "__name__", bare)
        raise ColumnError(f"is declared {told}, and its column {column.name} is {column.declared}")
    generated = any(map(is_generated, markers_in(annotation)))
    declared = Declared(name, bare, takes_none(annotation), generated, holds_enum_values)
    return _CLASSES[kind](declared, column, dialect)
