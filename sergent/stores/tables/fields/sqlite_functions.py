"""What a SQLite connection is taught, so that it compares as Python does."""

from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import sqlalchemy as sa

from sergent.scene.query import plain


def add_functions(connection: sa.Connection) -> None:
    pooled: Any = connection.connection
    if not pooled.info.get(__name__):
        pooled.create_function("sg_instant", 1, instant, deterministic=True)
        pooled.create_function("sg_contains", 2, _contains, deterministic=True)
        pooled.create_collation("sg_number", _compare_numbers)
        pooled.info[__name__] = True


def instant(text: Any) -> Any:
    """An ISO datetime in UTC and in one fixed form, so that such texts sort in order of time."""
    try:
        moment = plain(datetime.fromisoformat(text)).astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        return text
    return moment.isoformat(timespec="microseconds")


def _compare_numbers(left: str, right: str) -> int:
    """Compare two numbers that are stored as text. A cast to a float would lose digits."""
    try:
        return int(Decimal(left).compare(Decimal(right)))
    except (ArithmeticError, ValueError):
        return (left > right) - (left < right)


def _contains(text: object, folded: str) -> bool:
    return isinstance(text, str) and folded in text.casefold()
