"""The bounds on a Run."""

from __future__ import annotations

import attrs

from sergent.errors import Failure
from sergent.scene.fetching import MAX_ROWS_READ

_POSITIVE = [attrs.validators.instance_of(int), attrs.validators.gt(0)]


@attrs.frozen(kw_only=True)
class Limits:
    """Past any of these a Run fails at once with `limit_exceeded`. Nothing is truncated."""

    max_reply_bytes: int = attrs.field(default=1 << 20, validator=_POSITIVE)
    max_depth: int = attrs.field(default=64, validator=_POSITIVE)
    max_operations: int = attrs.field(default=256, validator=_POSITIVE)
    max_prompt_chars: int = attrs.field(default=400_000, validator=_POSITIVE)
    max_rows_read: int = attrs.field(default=MAX_ROWS_READ, validator=_POSITIVE)
    """The most rows that one read of a Source's Table may fetch."""


def exceeded(limits: Limits, name: str, found: str, remedy: str) -> Failure:
    allowed = getattr(limits, name)
    return Failure(
        f"{found}, past the limit of {allowed:,}. {remedy}, or raise sg.Limits({name}=...).",
        kind="limit_exceeded",
        metadata={"limit": name, "allowed": allowed},
    )


def check_count(name: str, count: object) -> int:
    if type(count) is not int or count < 1:
        raise ValueError(f"{name} is a whole number, at least 1, not {count!r}.")
    return count
