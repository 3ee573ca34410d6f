"""What all kinds of field share. Each condition means what it does for rows in memory."""

import enum
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import pydantic

from sergent.scene.as_stored import AsStored
from sergent.scene.equality import same
from sergent.scene.query import Contains, Range, plain
from sergent.stores.tables.catalog import Column
from sergent.stores.tables.sql import NOTHING, Dialect, Sql, all_of


class ColumnError(Exception):
    """A type or a value that a column cannot hold.

    The text lacks a subject, as in "cannot be null". The caller puts the name of the field before
    it.
    """


class Incomparable(TypeError):
    """No value of the column is of this one's type."""


class Declared(NamedTuple):
    """What a class says of a field."""

    name: str
    type: Any
    """Without its constraints and its `| None`."""
    takes_none: bool
    is_generated: bool
    holds_enum_values: bool


class BoundField:
    """A field, or a part of a key, with the column that holds it. A *raw* value is the driver's."""

    raw_types: ClassVar[tuple[type, ...]]

    def __init__(self, declared: Declared, column: Column, dialect: Dialect) -> None:
        self.declared, self.column, self.dialect = declared, column, dialect
        self.name, self.is_generated = declared.name, declared.is_generated
        self.sql = f"t.{dialect.quoted(column.name)}"
        self._as_is = declared.type if declared.type in (int, str, bool, float, bytes) else None

    def learn_format(self, examples: Callable[[], list[Any]]) -> None:
        """Where the column's type says too little, learn from what the application has written.

        `examples` fetches a few values, none of them NULL. This may raise `ColumnError`.
        """

    # Reading

    @property
    def selected(self) -> str:
        return self.sql if self.column.is_native else f"{self.sql}::text"

    def read(self, raw: Any) -> Any:
        """The field's value for a raw one. A `ColumnError` from here never quotes the value."""
        if type(raw) is self._as_is:
            return raw
        if raw is None:
            if self.declared.takes_none:
                return None
            raise ColumnError(f"is NULL. Declare {self.name} with `| None`")
        if not isinstance(raw, self.raw_types):
            raise ColumnError(f"holds a value of type {type(raw).__name__}")
        return self.parse(raw)

    def read_key(self, raw: Any) -> Any:
        return self.read(raw)

    def parse(self, raw: Any) -> Any:
        """As `read`, for any form of a value that pydantic takes."""
        try:
            value = self._parse(raw)
        except (ValueError, OverflowError) as error:
            found = error.errors()[0]["msg"] if isinstance(error, pydantic.ValidationError) else ""
            raise ColumnError(
                f"holds a value that {self.name} cannot take. {found}".rstrip(". ")
            ) from None
        return _enum_value(value) if self.declared.holds_enum_values else value

    def _parse(self, raw: Any) -> Any:
        return self._adapter.validate_python(raw)

    @cached_property
    def _adapter(self) -> pydantic.TypeAdapter[Any]:
        return pydantic.TypeAdapter(self.declared.type)

    # Writing

    def write(self, value: Any) -> Any:
        """The raw value for `value`. Raises `ColumnError` if the column would not keep it."""
        if type(value) is AsStored:
            raise ColumnError(f"cannot be {value.value!r}, which is no {self.column.declared}")
        if value is None and not self.column.nullable:
            raise ColumnError("cannot be null")
        return None if value is None else self._write(value)

    def _write(self, value: Any) -> Any:
        raise NotImplementedError

    def overwrite(self, stored: Any, was: Any, raw: Any) -> Any:
        """What to write for `raw` in place of `stored`, which was read as `was`."""
        return raw

    # Comparing

    @cached_property
    def compared(self) -> str:
        """The expression that it is compared and ordered by."""
        return self.sql

    def parameter(self, value: Any) -> Any:
        """The raw value to compare `compared` with, for a value that went through `comparable`.

        Raises `Incomparable` if the column has no value of that type.
        """
        raise NotImplementedError

    def ordering(self, *, descends: bool) -> str:
        if not self.column.nullable:  # so that an index can serve
            return self.compared + " DESC" * descends
        return self.compared + (" DESC NULLS FIRST" if descends else " NULLS LAST")

    def condition(self, wanted: Any) -> Sql:
        if wanted is None:
            return Sql(f"{self.sql} IS NULL")
        if type(wanted) is Contains:
            return self._contains(wanted.text.casefold())
        if type(wanted) is not Range:
            return self.equals(wanted)
        limits = (">", wanted.min), ("<", wanted.max)
        bounds = (self._bound(sign, comparable(end)) for sign, end in limits if end is not None)
        return all_of([Sql(f"{self.sql} IS NOT NULL"), *bounds])

    def equals(self, wanted: Any) -> Sql:
        try:
            return self._equals(comparable(wanted))
        except Incomparable:
            return NOTHING

    def _equals(self, value: Any) -> Sql:
        return self._compare("=", self.parameter(value))

    def _bound(self, sign: str, value: Any) -> Sql:
        """The condition for one end of a range, which includes `value`. `sign` is "<" or ">"."""
        return self._compare(f"{sign}=", self.parameter(value))

    def _contains(self, folded: str) -> Sql:
        raise TypeError(f"Contains looks in text, and {self.name} is {self.column.declared}.")

    def _compare(self, operator: str, parameter: Any, expression: str | None = None) -> Sql:
        return Sql(
            f"{expression or self.compared} {operator} {self.dialect.placeholder}", [parameter]
        )

    def _incomparable(self, value: Any) -> Incomparable:
        return Incomparable(f"{self.name} cannot be compared with {value!r}.")


def unwrapped(value: Any) -> Any:
    """An enum's value, or a secret's."""
    return value.get_secret_value() if hasattr(value, "get_secret_value") else _enum_value(value)


def _enum_value(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else value


def comparable(value: Any) -> Any:
    return value if type(value) is int else plain(unwrapped(value))


def are_equal(planned: Any, stored: Any) -> bool:
    """Times are compared as instants, and numbers by their value."""
    return same(planned, stored) or bool(plain(planned) == plain(stored))
