"""Totals of the calls, tokens and cost of one Run or of many."""

from collections.abc import Iterable
from decimal import Decimal
from typing import TypeVar

import attrs

from sergent.models.client import ModelReply

_N = TypeVar("_N", int, Decimal)


def _sum(left: _N | None, right: _N | None) -> _N | None:
    return None if left is None or right is None else left + right


@attrs.frozen(kw_only=True)
class Usage:
    """What some model calls used in total. Add two with `+`.

    A total is `None` unless it is known for every call. Cached calls add no tokens and no cost.

    Attributes:
        calls: How many model calls there were, including cached ones.
        cached_calls: How many of those a cache answered.
        input_tokens: The tokens of the prompts.
        output_tokens: The tokens of the replies, thinking included.
        cost: The cost in US dollars.
    """

    calls: int = 0
    cached_calls: int = 0
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost: Decimal | None = Decimal(0)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            calls=self.calls + other.calls,
            cached_calls=self.cached_calls + other.cached_calls,
            input_tokens=_sum(self.input_tokens, other.input_tokens),
            output_tokens=_sum(self.output_tokens, other.output_tokens),
            cost=_sum(self.cost, other.cost),
        )


def known_total(parts: Iterable[Usage]) -> Usage:
    """Add up the parts, and count what is unknown as zero. The result is a lower bound."""
    known = (
        attrs.evolve(
            part,
            input_tokens=part.input_tokens or 0,
            output_tokens=part.output_tokens or 0,
            cost=part.cost or Decimal(0),
        )
        for part in parts
    )
    return sum(known, Usage())


def usage_of(reply: ModelReply | None) -> Usage:
    """The usage of one call, given whatever came back from it."""
    if reply is not None and reply.cached:
        return Usage(calls=1, cached_calls=1)
    tokens = reply.tokens if reply else None
    return Usage(
        calls=1,
        input_tokens=tokens.input if tokens else None,
        output_tokens=tokens.output if tokens else None,
        cost=reply.cost if reply else None,
    )
