"""One field's values, from what the driver gives for its column and back."""

import enum
import json
import math
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any
from uuid import UUID

import pydantic

from sergent.scene import hints
from sergent.scene.equality import same
from sergent.scene.markers import is_generated
from sergent.scene.query import plain
from sergent.stores.tables.catalog import Column
from sergent.stores.tables.kinds import (
    NUMBERS,
    Kind,
    bare_type,
    kind_for,
    markers_in,
    natural_type,
    takes_none,
)
from sergent.stores.tables.sql import Dialect

_RAW: dict[Kind, tuple[type, ...]] = {
    "bool": (bool, int),
    "int": (int, Decimal),
    "float": (float, int, Decimal),
    "decimal": (Decimal, float, int, str),
    "text": (str,),
    "bytes": (bytes,),
    "uuid": (str, bytes),
    "datetime": (datetime, str),
    "date": (date, str),
    "time": (time, str),
    "interval": (timedelta,),
    "json": (str, int, float),  # SQLite keeps a JSON number as a number
    "any": (int, float, str, bytes),
}
_LARGEST_DIGITS = 131_072


class Unfit(Exception):
    """A type or a value that a column cannot hold. The text continues a sentence about it."""


class BoundField:
    """A field, or a part of a key, with the column that holds it."""

    def __init__(self, name: str, annotation: Any, column: Column, dialect: Dialect) -> None:
        self.name, self.column, self.dialect = name, column, dialect
        self.is_generated = any(map(is_generated, markers_in(annotation)))
        self._takes_none = takes_none(annotation)
        self._type = bare_type(annotation)
        if self._type is Any:
            self._type = natural_type(column)
        kind = kind_for(self._type, column, is_sqlite=dialect.is_sqlite)
        if kind is None:
            declared = getattr(self._type, "__name__", self._type)
            raise Unfit(
                f"is declared {declared}, and its column {column.name} is {column.declared}"
            )
        self.kind: Kind = kind
        self.own_class = hints.instance_class(self._type) or str
        self.sql = f"t.{dialect.quoted(column.name)}"
        self._as_is = self._type if self._type in (int, str, bool, float, bytes) else None
        if kind == "json":
            self._as_is = None
        # An application compares SQLite's times as text. SQLAlchemy, which declares types in
        # capitals, writes a whole second with six zeros. Django and Rails leave them out.
        self._pads_seconds, self._separator = column.declared.isupper(), " "

    @property
    def selected(self) -> str:
        if self.column.family == "array":
            return f"to_json({self.sql})::text"
        return self.sql if self.column.is_native else f"{self.sql}::text"

    @cached_property
    def _adapter(self) -> pydantic.TypeAdapter[Any]:
        return pydantic.TypeAdapter(self._type)

    def read(self, raw: Any) -> Any:
        """Raises `Unfit`, which never quotes the value."""
        if type(raw) is self._as_is:
            return raw
        if raw is None or (self.kind == "json" and raw == "null"):
            if self._takes_none:
                return None
            raise Unfit(f"is NULL. Declare {self.name} with `| None`")
        if not isinstance(raw, _RAW[self.kind]):
            raise Unfit(f"holds a value of type {type(raw).__name__}")
        return self.parse(raw)

    def parse(self, raw: Any) -> Any:
        try:
            if self.kind == "json":
                return self._adapter.validate_json(str(raw))
            if self.kind == "datetime":
                return self._adapter.validate_python(self._with_zone(raw))
            value = self._adapter.validate_python(raw)
        except (ValueError, OverflowError) as error:
            found = error.errors()[0]["msg"] if isinstance(error, pydantic.ValidationError) else ""
            raise Unfit(
                f"holds a value that {self.name} cannot take. {found}".rstrip(". ")
            ) from None
        scale = self.column.scale
        is_number = type(value) is Decimal and value.is_finite()
        if scale and is_number and -value.as_tuple().exponent < scale:  # SQLite keeps 2.50 as 2.5
            return Decimal(f"{value:.{scale}f}")
        return value

    def _with_zone(self, raw: Any) -> datetime:
        moment: datetime = datetime.fromisoformat(raw) if isinstance(raw, str) else raw
        if self.column.has_zone:  # the same in every process, whatever its connection's zone
            return moment.astimezone(UTC)
        is_utc = self._type is pydantic.AwareDatetime and moment.tzinfo is None
        return moment.replace(tzinfo=UTC) if is_utc else moment

    def write(self, value: Any) -> Any:
        """What the driver would give for `value`. Raises `Unfit` if it would not be kept."""
        if self.is_plain_integer(value):
            return value
        if value is None:
            if not self.column.nullable:
                raise Unfit("cannot be null")
            return None
        if self.kind == "json":
            return self._text(self._checked_json(value))
        value = revealed(value.value if isinstance(value, enum.Enum) else value)
        if self.kind in NUMBERS:
            return self._number(value)
        if self.kind == "text":
            return self._text(self.as_text(value))
        if self.kind == "uuid":
            return self.stored_uuid(value)
        if self.kind in ("datetime", "date", "time"):
            return self._moment(value)
        if not isinstance(value, _RAW[self.kind]) or isinstance(value, bool):
            raise Unfit(f"cannot be a {type(value).__name__}")
        if isinstance(value, str):
            return self._text(value)
        return self._number(value) if isinstance(value, int | float) else value

    def is_plain_integer(self, value: Any) -> bool:
        """Most keys and values are, and need no converting."""
        return (
            type(value) is int
            and self._as_is is int
            and self.column.family == "int"
            and value.bit_length() < self.column.bits
        )

    def follow(self, example: object) -> None:
        """Learn from a value in a SQLite column, whose type does not say how it is written."""
        if self.kind in ("datetime", "time") and isinstance(example, str):
            self._separator = "T" if "T" in example else " "
            self._pads_seconds = self._pads_seconds and "." in example
        names = getattr(self._type, "__members__", {})
        if example in names and example not in [member.value for member in names.values()]:
            raise Unfit(f"is kept by its values, and {self.column.name} holds names. Use a Literal")

    def _json(self, value: Any) -> str:
        return self._adapter.dump_json(value, by_alias=True, round_trip=True).decode()

    def _checked_json(self, value: Any) -> str:
        with suppress(ValueError, Unfit):
            if are_equal(value, self.parse(text := self._json(value))):
                return text
        raise Unfit("has no JSON form that reads back as the same value")

    def as_text(self, value: Any) -> str:
        """Of a text, or of what pydantic writes as one, such as a URL."""
        return (
            value if isinstance(value, str) else str(self._adapter.dump_python(value, mode="json"))
        )

    def stored_uuid(self, value: UUID) -> str | bytes:
        if self.column.family == "bytes":
            return value.bytes
        return value.hex if self.column.length == 32 else str(value)

    def is_storable(self, text: str) -> bool:
        try:
            text.encode()
        except UnicodeEncodeError:
            return False
        return self.dialect.is_sqlite or "\0" not in text

    def _text(self, text: str) -> str:
        column = self.column
        if not self.is_storable(text):
            raise Unfit("cannot hold a NUL character or half of a surrogate pair")
        if column.length is not None and len(text) > column.length:
            raise Unfit(f"is at most {column.length:,} characters long, and this has {len(text):,}")
        if column.family == "enum" and text not in column.labels:
            raise Unfit(f"is one of {', '.join(column.labels)}")
        if column.family == "uuid" and not is_uuid(text):
            raise Unfit("is a UUID, in lower case and with its dashes")
        return str.__str__(text)

    def _number(self, value: Any) -> Any:
        column, is_sqlite = self.column, self.dialect.is_sqlite
        if column.family == "bool" and self.kind == "bool":
            return int(value) if is_sqlite else value
        if isinstance(value, int) and column.family not in ("decimal", "float", "text"):
            limit = 1 << (column.bits - 1)
            if not -limit <= value < limit:
                raise Unfit(f"is from {-limit:,} to {limit - 1:,}")
            return int(value)
        exact = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
        if not exact.is_finite():
            if column.family != "float" or (is_sqlite and exact.is_nan()):
                raise Unfit("must be a finite number")
            return float(exact)
        self._check_digits(exact)
        if column.family == "text":
            return self._text(f"{exact:f}")
        if not (is_sqlite or column.family == "float"):
            return exact
        if column.family != "float" and type(value) is not float and is_integer(exact):
            return int(exact)
        if not math.isfinite(near := float(exact)) or Decimal(repr(near)) != exact:
            raise Unfit("is kept as a floating-point number, which has only 15 digits")
        return near

    def _check_digits(self, exact: Decimal) -> None:
        precision, scale = self.column.precision, self.column.scale or 0
        _, digits, exponent = exact.as_tuple()
        if abs(int(exponent)) > _LARGEST_DIGITS:
            raise Unfit("cannot have so many digits")
        if precision is None or not exact:
            return
        trailing_zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
        if -int(exponent) - trailing_zeros > scale:
            raise Unfit(f"has at most {scale} decimal places. Round it")
        if exact.adjusted() >= precision - scale:
            raise Unfit(f"has at most {precision - scale} digits before the decimal point")

    def _moment(self, value: Any) -> Any:
        column = self.column
        if self.kind == "date":
            return value.isoformat() if self.dialect.is_sqlite else value
        if self._type is pydantic.AwareDatetime and not column.has_zone:
            value = value.astimezone(UTC).replace(tzinfo=None)
        if self.dialect.is_sqlite:
            text = value.isoformat(timespec="microseconds" if self._pads_seconds else "auto")
            return text.replace("T", self._separator)
        if column.has_zone and value.tzinfo is None:
            raise Unfit("needs a time zone")
        if value.tzinfo and not column.has_zone:
            raise Unfit("has no time zone. Leave that out, or declare AwareDatetime for UTC")
        if column.scale is not None and value.microsecond % 10 ** (6 - column.scale):
            raise Unfit(f"has at most {column.scale} decimal places in its seconds")
        return value

    def lost_key(self, raw: Any, value: Any) -> str | None:
        """A key of the stored JSON that was not read into `value`, and that a write would drop."""
        if self.kind != "json" or raw is None or value is None:
            return None
        return _lost_key(json.loads(str(raw)), json.loads(self._json(value)))


def _lost_key(stored: Any, read: Any) -> str | None:
    pairs: Any = ()
    if isinstance(stored, dict) and isinstance(read, dict):
        if lost := stored.keys() - read.keys():
            return str(min(lost))
        pairs = ((part, read[key]) for key, part in stored.items())
    elif isinstance(stored, list) and isinstance(read, list):
        pairs = zip(stored, read, strict=False)
    return next(filter(None, (_lost_key(*pair) for pair in pairs)), None)


def are_equal(planned: Any, stored: Any) -> bool:
    """Times are compared as instants, and numbers by their value."""
    return same(planned, stored) or bool(plain(planned) == plain(stored))


def revealed(value: Any) -> Any:
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def is_integer(number: Decimal) -> bool:
    """Whether it is a whole number that fits 64 bits."""
    return number == number.to_integral_value() and number.copy_abs() < 1 << 63


def is_uuid(text: str) -> bool:
    try:
        return str(UUID(text)) == text
    except ValueError:
        return False


def array_literal(items: Any) -> str:
    """PostgreSQL's text for an array, from its JSON data."""
    if isinstance(items, list):
        return f"{{{','.join(map(array_literal, items))}}}"
    if items is None:
        return "NULL"
    text = items if isinstance(items, str) else json.dumps(items)
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"') + '"'
