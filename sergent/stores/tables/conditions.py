"""`find`'s conditions and order in SQL. Each means what it does for rows in memory."""

import sys
from collections import defaultdict
from contextlib import suppress
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any

import sqlalchemy as sa

from sergent.scene.query import Contains, Range, plain
from sergent.stores.tables.kinds import CLASSES, NUMBERS
from sergent.stores.tables.sql import NOTHING, Sql, all_of
from sergent.stores.tables.values import BoundField, is_integer, is_uuid, revealed

_MOMENTS = ("datetime", "date", "time")
_ANY_DAY = date(2000, 1, 1)


class Incomparable(TypeError):
    """No value of the column is of this one's type."""


def compared(field: BoundField) -> str:
    """The expression that a column is ordered by."""
    column, kind = field.column, field.kind
    if kind == "json":
        raise TypeError(
            f"{field.name} is kept as JSON, so a query can only ask whether it is None."
        )
    if field.dialect.is_sqlite:
        if kind in _MOMENTS:  # the same moment may be written in many ways
            text = f"'{_ANY_DAY} ' || {field.sql}" if kind == "time" else field.sql
            return f"sg_instant({text})"
        is_text = kind in NUMBERS and column.family == "text"
        return f"{field.sql} COLLATE sg_number" if is_text else field.sql
    if column.family == "bool":
        return f"{field.sql}::int"
    if column.family == "float" and column.bits == 32:  # or 0.1 would not be 0.1
        return f"{field.sql}::text::float8"
    return field.sql if kind != "text" or column.family == "text" else f"{field.sql}::text"


def ordering(field: BoundField, *, descends: bool) -> str:
    if not field.column.nullable:  # so that an index can serve
        return compared(field) + " DESC" * descends
    return compared(field) + (" DESC NULLS FIRST" if descends else " NULLS LAST")


def condition(field: BoundField, wanted: Any) -> Sql:
    if type(wanted) is Contains:
        return _contains(field, wanted.text.casefold())
    if type(wanted) is Range:
        return _within(field, plain(wanted.min), plain(wanted.max))
    if wanted is not None:
        return equals(field, wanted)
    if field.kind == "json":
        return Sql(f"({field.sql} IS NULL OR CAST({field.selected} AS TEXT) = 'null')")
    return Sql(f"{field.sql} IS NULL")


def equals(field: BoundField, wanted: Any) -> Sql:
    if field.is_plain_integer(wanted):
        return Sql(f"{field.sql} = {field.dialect.mark}", [wanted])
    expression, mark, column = compared(field), field.dialect.mark, field.column
    try:
        value = parameter(field, wanted)
    except Incomparable:
        return NOTHING
    if _rounding(field, wanted, value):
        return NOTHING
    if field.dialect.is_sqlite:
        if field.kind in _MOMENTS:
            return _within(field, plain(wanted), plain(wanted))
        exact = f"{field.sql} COLLATE BINARY" if field.kind == "text" else None
    elif column.family == "bool":
        return Sql(field.sql if value else f"NOT {field.sql}") if value in (0, 1) else NOTHING
    elif field.kind == "text" and column.family in ("enum", "uuid"):
        is_valid = value in column.labels or (column.family == "uuid" and is_uuid(value))
        return Sql(f"{field.sql} = {mark}", [value]) if is_valid else NOTHING
    else:
        exact = field.selected if column.family == "text" and not column.is_native else None
    # The first comparison can use an index. It may ignore case or padding, and the second does not.
    sides = filter(None, (expression, exact))
    return all_of(Sql(f"{side} = {mark}", [value]) for side in sides)


def _within(field: BoundField, low: Any, high: Any) -> Sql:
    expression, mark = compared(field), field.dialect.mark
    parts = [Sql(f"{field.sql} IS NOT NULL")]
    for bound, sign, days in ((low, ">=", -1), (high, "<=", 2)):
        if bound is None:
            continue
        if bound != bound:
            return NOTHING
        value = parameter(field, bound)
        is_widened = _rounding(field, bound, value) * days > 0
        parts.append(Sql(f"{expression} {sign[0] if is_widened else sign} {mark}", [value]))
        if field.dialect.is_sqlite and field.kind in ("datetime", "date"):
            with suppress(OverflowError):  # its text starts with a day near that, which is indexed
                day = date.fromisoformat(value[:10]) + timedelta(days)
                parts.append(Sql(f"{field.sql} {sign} ?", [day.isoformat()]))
    return all_of(parts)


def parameter(field: BoundField, wanted: Any) -> Any:
    """What to compare `compared(field)` with."""
    if field.is_plain_integer(wanted):
        return wanted
    value, kind, is_sqlite = revealed(plain(wanted)), field.kind, field.dialect.is_sqlite
    if isinstance(value, int | float | Decimal) and (kind in NUMBERS or kind == "any"):
        return _number(field, value)
    if kind == "text" and not isinstance(value, str) and isinstance(value, field.own_class):
        value = field.as_text(value)
    classes = (str, bytes) if kind == "any" else () if kind in NUMBERS else CLASSES[kind]
    is_other = not isinstance(value, classes) or (kind == "date" and isinstance(value, datetime))
    if is_other or (isinstance(value, str) and not field.is_storable(value)):
        raise Incomparable(f"{field.name} cannot be compared with {wanted!r}.")
    if kind == "uuid":
        return field.stored_uuid(value)
    if kind in _MOMENTS and is_sqlite:
        return _instant(f"{_ANY_DAY} {value}" if isinstance(value, time) else value.isoformat())
    if kind == "datetime" and not field.column.has_zone:
        return value.astimezone(UTC).replace(tzinfo=None)
    return value


def _number(field: BoundField, value: int | float | Decimal) -> Any:
    exact = Decimal(repr(value)) if isinstance(value, float) else Decimal(value)
    if exact.is_nan():
        raise Incomparable(f"{field.name} cannot be compared with NaN.")
    if field.column.family == "text":
        return str(exact)
    if is_integer(exact) and field.column.family != "float":
        return int(value)
    is_exact = field.column.family != "float" and not field.dialect.is_sqlite
    return (
        exact if is_exact and abs(exact.adjusted()) < 1000 and exact.is_finite() else float(exact)
    )


def _rounding(field: BoundField, wanted: Any, value: Any) -> int:
    """1 if a number was rounded up to make the float `value`, -1 if down, and otherwise 0."""
    if type(value) is not float or type(wanted) not in (int, Decimal):
        return 0
    if field.kind == "float" and type(wanted) is Decimal:  # which is rounded in memory too
        return 0
    near = Decimal(repr(value)) if field.kind == "decimal" else value
    return int(near > wanted) - int(near < wanted)


def _contains(field: BoundField, folded: str) -> Sql:
    if field.kind not in ("text", "any"):
        raise TypeError(f"Contains looks in text, and {field.name} is {field.column.declared}.")
    if not field.is_storable(folded):
        return NOTHING
    if field.dialect.is_sqlite:  # whose LIKE folds only ASCII
        return Sql(f"sg_contains({field.sql}, ?)", [folded])
    # lower() and ILIKE go by the server's locale. This folds just the characters that could match.
    others = sorted({other for letter in set(folded) for other in _folding_to()[letter]})
    single = [other for other in others if len(other.casefold()) == 1]
    text = f'translate({field.sql}::text COLLATE "C", %s, %s)'
    values = ["".join(single), "".join(single).casefold()]
    for other in others:
        if other not in single:  # such as the German sharp s, which folds to two letters
            text, values = f"replace({text}, %s, %s)", [*values, other, other.casefold()]
    return Sql(f"strpos({text}, %s) > 0", [*values, folded])


@cache
def _folding_to() -> defaultdict[str, list[str]]:
    """For each character, the others that have it in their case folding."""
    found = defaultdict(list)
    for character in map(chr, range(min(sys.maxunicode, 0x1FFFF))):  # no later one has a case
        if (folded := character.casefold()) != character:
            for letter in folded:
                found[letter].append(character)
    return found


def add_functions(connection: sa.Connection) -> None:
    """Give a SQLite connection the functions that these conditions call."""
    pooled: Any = connection.connection
    if not pooled.info.get(__name__):
        pooled.create_function("sg_instant", 1, _instant, deterministic=True)
        pooled.create_function("sg_contains", 2, _holds, deterministic=True)
        pooled.create_collation("sg_number", _compare_numbers)
        pooled.info[__name__] = True


def _instant(text: Any) -> Any:
    try:
        moment = plain(datetime.fromisoformat(text)).astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        return text
    return moment.isoformat(timespec="microseconds")


def _compare_numbers(left: str, right: str) -> int:
    """Text keeps a Decimal exactly, which a cast to a number would not."""
    try:
        return int(Decimal(left).compare(Decimal(right)))
    except (ArithmeticError, ValueError):
        return (left > right) - (left < right)


def _holds(text: object, folded: str) -> bool:
    return isinstance(text, str) and folded in text.casefold()
