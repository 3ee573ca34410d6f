"""Checks a time that a caller passes as an argument."""

from datetime import datetime


def check_time(name: str, given: datetime) -> datetime:
    if not isinstance(given, datetime) or given.utcoffset() is None:
        raise ValueError(
            f"{name}= is a datetime with a time zone, such as "
            f"datetime.now(UTC) - timedelta(days=30), not {given!r}."
        )
    return given
