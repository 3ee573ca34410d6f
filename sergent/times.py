"""Checks the `before=` argument of the methods that prune old data."""

from datetime import datetime


def check_before(given: datetime) -> datetime:
    if not isinstance(given, datetime) or given.utcoffset() is None:
        raise ValueError(
            "before= is a datetime with a time zone, such as "
            f"datetime.now(UTC) - timedelta(days=30), not {given!r}."
        )
    return given
