"""Dates, times and lengths of time."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Any

import pydantic

from sergent.stores.tables.fields.base import BoundField, ColumnError
from sergent.stores.tables.fields.sqlite_functions import instant
from sergent.stores.tables.sql import Sql, all_of

_ANY_DAY = date(2000, 1, 1)
_INTERVAL = re.compile(r"P(-?\d+)M(-?\d+)DT(-?[\d.]+)S")


class _TemporalField(BoundField):
    """A date or a time. SQLite keeps it as ISO text, in which one instant has many spellings."""

    _class: type
    _day = ""
    """For a time of day: a date to put before it, so that it compares as a datetime."""
    _example: str | None = None

    def learn_format(self, examples: Callable[[], list[Any]]) -> None:
        if self.dialect.is_sqlite:
            self._example = next((raw for raw in examples() if isinstance(raw, str)), None)

    def _write(self, value: Any) -> Any:
        column, example = self.column, self._example
        if self.dialect.is_sqlite:
            # An application compares it as text. SQLAlchemy, which declares types in capitals,
            # writes a whole second with six zeros. Django and Rails leave them out.
            pads = column.declared.isupper() and "." in (example or ".")
            text = value.isoformat(timespec="microseconds" if pads else "auto")
            return text if "T" in (example or "") else text.replace("T", " ")
        if column.has_zone and value.tzinfo is None:
            raise ColumnError("needs a time zone")
        if value.tzinfo and not column.has_zone:
            raise ColumnError("has no time zone. Leave that out, or declare AwareDatetime for UTC")
        if column.scale is not None and value.microsecond % 10 ** (6 - column.scale):
            raise ColumnError(f"has at most {column.scale} decimal places in its seconds")
        return value

    @cached_property
    def compared(self) -> str:
        day = self._day and f"'{self._day}' || "
        return f"sg_instant({day}{self.sql})" if self.dialect.is_sqlite else self.sql

    def parameter(self, value: Any) -> Any:
        if not isinstance(value, self._class) or (self._class is date and hasattr(value, "hour")):
            raise self._incomparable(value)
        return instant(f"{self._day}{value}") if self.dialect.is_sqlite else value

    def _equals(self, value: Any) -> Sql:
        if self.dialect.is_sqlite:
            return all_of(self._bound(sign, value) for sign in "<>")
        return super()._equals(value)

    def _bound(self, sign: str, value: Any) -> Sql:
        bound = super()._bound(sign, value)
        if self.dialect.is_sqlite and not self._day:
            # Also bound the raw text by a nearby day, so that an index on the column can serve.
            with suppress(OverflowError):
                day = date.fromisoformat(bound.values[0][:10]) + timedelta(2 if sign == "<" else -1)
                return all_of([bound, self._compare(f"{sign}=", day.isoformat(), self.sql)])
        return bound


class DatetimeField(_TemporalField):
    raw_types = (datetime, str)
    _class = datetime

    @property
    def _is_utc(self) -> bool:
        """Whether the column has no zone, and the field needs one."""
        return self.declared.type is pydantic.AwareDatetime and not self.column.has_zone

    def _parse(self, raw: Any) -> Any:
        moment = datetime.fromisoformat(raw) if isinstance(raw, str) else raw
        if isinstance(moment, datetime) and self.column.has_zone:  # whatever the connection's zone
            moment = moment.astimezone(UTC)
        elif isinstance(moment, datetime) and self._is_utc and moment.tzinfo is None:
            moment = moment.replace(tzinfo=UTC)
        return super()._parse(moment)

    def _write(self, value: Any) -> Any:
        return super()._write(_naive_utc(value) if self._is_utc else value)

    def parameter(self, value: Any) -> Any:
        parameter = super().parameter(value)
        return parameter if self.dialect.is_sqlite or self.column.has_zone else _naive_utc(value)


class DateField(_TemporalField):
    raw_types = (date, str)
    _class = date

    def _write(self, value: Any) -> Any:
        return value.isoformat() if self.dialect.is_sqlite else value


class TimeField(_TemporalField):
    raw_types = (time, str)
    _class = time
    _day = f"{_ANY_DAY} "


class IntervalField(BoundField):
    """It is selected as ISO text, so that an undo puts a month back as a month."""

    raw_types = (str,)

    @property
    def selected(self) -> str:
        months = f"(extract(year FROM {self.sql}) * 12 + extract(month FROM {self.sql}))::int"
        seconds = f"extract(epoch FROM {self.sql} - date_trunc('day', {self.sql}))::numeric(30, 6)"
        return f"'P' || {months} || 'M' || extract(day FROM {self.sql}) || 'DT' || {seconds} || 'S'"

    def _parse(self, raw: Any) -> Any:
        """A month counts as 30 days, as it does when PostgreSQL compares."""
        if not (found := _INTERVAL.fullmatch(str(raw))):
            return super()._parse(raw)
        months, days, seconds = map(Decimal, found.groups())
        return timedelta(days=int(months * 30 + days), microseconds=int(seconds * 10**6))

    def _write(self, value: Any) -> Any:
        return value

    def parameter(self, value: Any) -> Any:
        if not isinstance(value, timedelta):
            raise self._incomparable(value)
        return value


def _naive_utc(moment: datetime) -> datetime:
    return moment.astimezone(UTC).replace(tzinfo=None)
