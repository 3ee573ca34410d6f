"""The bounds on a Run."""

from __future__ import annotations

import attrs

from sergent.errors import Failure
from sergent.scene.fetching import MAX_ROWS_READ

_POSITIVE = [attrs.validators.instance_of(int), attrs.validators.gt(0)]


@attrs.frozen(kw_only=True)
class Limits:
    """Bounds on a Run or a Transaction.

    Passing one is a `limit_exceeded`, and nothing is truncated.

    Attributes:
        max_reply_bytes: The size of a model's reply or of a call's arguments. By default 1 MiB.
        max_depth: How deeply the JSON of a reply may nest. By default 64.
        max_operations: The Operations in one plan. By default 256.
        max_prompt_chars: The characters in a prompt. By default 400,000.
        max_rows_read: The rows that one read of a Source's Table may fetch. By default 10,000.
    """

    max_reply_bytes: int = attrs.field(default=1 << 20, validator=_POSITIVE)
    max_depth: int = attrs.field(default=64, validator=_POSITIVE)
    max_operations: int = attrs.field(default=256, validator=_POSITIVE)
    max_prompt_chars: int = attrs.field(default=400_000, validator=_POSITIVE)
    max_rows_read: int = attrs.field(default=MAX_ROWS_READ, validator=_POSITIVE)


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
