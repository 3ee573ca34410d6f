"""Numbers and truth values. None is ever rounded."""

import math
from decimal import Decimal
from functools import cached_property
from typing import Any, ClassVar

from sergent.stores.tables.fields.base import BoundField, ColumnError, unwrapped
from sergent.stores.tables.fields.texts import checked_text
from sergent.stores.tables.sql import NOTHING, Sql

_LARGEST_EXPONENT = 131_072


class NumberField(BoundField):
    raw_types: ClassVar[tuple[type, ...]] = (Decimal, float, int, str)

    def _parse(self, raw: Any) -> Any:
        value, scale = super()._parse(raw), self.column.scale
        is_decimal = type(value) is Decimal and value.is_finite()
        if scale and is_decimal and -value.as_tuple().exponent < scale:  # SQLite keeps 2.50 as 2.5
            return Decimal(f"{value:.{scale}f}")
        return value

    def _write(self, value: Any) -> Any:
        column, number = self.column, value if type(value) is int else unwrapped(value)
        if isinstance(number, int) and column.family not in ("decimal", "float", "text"):
            limit = 1 << (column.bits - 1)
            if not -limit <= number < limit:
                raise ColumnError(f"is from {-limit:,} to {limit - 1:,}")
            return int(number)
        exact = _exact(number)
        if not exact.is_finite():
            if column.family != "float" or (self.dialect.is_sqlite and exact.is_nan()):
                raise ColumnError("must be a finite number")
            return float(exact)
        self._check_digits(exact)
        if column.family == "text":
            return checked_text(self, f"{exact:f}")
        if self._is_exact:
            return exact
        if column.family != "float" and type(number) is not float and _is_integer(exact):
            return int(exact)
        if not math.isfinite(near := float(exact)) or _exact(near) != exact:
            raise ColumnError("is kept as a floating-point number, which has only 15 digits")
        return near

    @property
    def _is_exact(self) -> bool:
        """Whether the column keeps decimals exactly. SQLite keeps every fraction as a float."""
        return not (self.dialect.is_sqlite or self.column.family == "float")

    def _check_digits(self, exact: Decimal) -> None:
        precision, scale = self.column.precision, self.column.scale or 0
        _, digits, exponent = exact.as_tuple()
        if abs(int(exponent)) > _LARGEST_EXPONENT:
            raise ColumnError("cannot have so many digits")
        if precision is None or not exact:
            return
        trailing_zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
        if -int(exponent) - trailing_zeros > scale:
            raise ColumnError(f"has at most {scale} decimal places. Round it")
        if exact.adjusted() >= precision - scale:
            raise ColumnError(f"has at most {precision - scale} digits before the decimal point")

    @cached_property
    def compared(self) -> str:
        if self.column.family == "text":
            return f"{self.sql} COLLATE sg_number"
        is_short = self.column.family == "float" and self.column.bits == 32
        return f"{self.sql}::text::float8" if is_short else self.sql  # or 0.1 would not be 0.1

    def parameter(self, value: Any) -> Any:
        if type(value) is int and self.column.family == "int" and value.bit_length() < 64:
            return value  # as most keys are
        if not isinstance(value, int | float | Decimal) or (exact := _exact(value)).is_nan():
            raise self._incomparable(value)
        if self.column.family == "text":
            return str(exact)
        if _is_integer(exact) and self.column.family != "float":
            return int(value)
        is_in_range = exact.is_finite() and abs(exact.adjusted()) < 1000
        return exact if self._is_exact and is_in_range else float(exact)

    def _equals(self, value: Any) -> Sql:
        parameter = self.parameter(value)
        return NOTHING if self._rounding(value, parameter) else self._compare("=", parameter)

    def _bound(self, sign: str, value: Any) -> Sql:
        if value != value:
            return NOTHING
        parameter = self.parameter(value)
        is_widened = self._rounding(value, parameter) == (1 if sign == "<" else -1)
        return self._compare(sign if is_widened else f"{sign}=", parameter)

    def _rounding(self, value: Any, parameter: Any) -> int:
        """1 if a number was rounded up to make a float of it, -1 if down, and otherwise 0."""
        if type(parameter) is not float or type(value) is float:
            return 0
        near = self._as_read(parameter, value)
        return int(near > value) - int(near < value)

    def _as_read(self, parameter: float, value: Any) -> Any:
        """The value that a row in memory would have, where the column has this float."""
        return _exact(parameter)


class IntegerField(NumberField):
    raw_types: ClassVar[tuple[type, ...]] = (int, Decimal)

    def _as_read(self, parameter: float, value: Any) -> Any:
        return parameter


class FloatField(NumberField):
    raw_types = (float, int, Decimal)

    def _as_read(self, parameter: float, value: Any) -> Any:
        return value if type(value) is Decimal else parameter  # memory rounds a Decimal too


class BoolField(IntegerField):
    """In an integer column, or on SQLite, it is 0 or 1."""

    raw_types = (bool, int)

    @property
    def _is_boolean(self) -> bool:
        return self.column.family == "bool" and not self.dialect.is_sqlite

    def _write(self, value: Any) -> Any:
        return unwrapped(value) if self._is_boolean else int(unwrapped(value))

    @cached_property
    def compared(self) -> str:
        return f"{self.sql}::int" if self._is_boolean else self.sql

    def _equals(self, value: Any) -> Sql:
        if self._is_boolean and self.parameter(value) in (0, 1):  # which an index can serve
            return Sql(self.sql if value else f"NOT {self.sql}")
        return super()._equals(value)


def _exact(number: int | float | Decimal) -> Decimal:
    """A float counts as the digits that it is written with."""
    return Decimal(repr(number)) if isinstance(number, float) else Decimal(number)


def _is_integer(number: Decimal) -> bool:
    """Whether it is a whole number that fits 64 bits."""
    return number == number.to_integral_value() and number.copy_abs() < 1 << 63
