"""What a call cost: from the user's own table, else from genai-prices, else unknown."""

import re
from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any

import attrs

from sergent.models.client import Tokens

_DATE_SUFFIX = re.compile(r"[-@](\d{8}|\d{4}-\d\d-\d\d|latest)$")
_BEDROCK_SUFFIX = re.compile(r"-v1(:0)?$")


def _dollars(amount: Decimal | str | float) -> Decimal:
    try:
        dollars = Decimal(str(amount))
    except InvalidOperation:
        dollars = Decimal("NaN")
    if not dollars.is_finite() or dollars < 0:
        raise ValueError(f"A price is a number of dollars, zero or more, not {amount!r}.")
    return dollars


def _optional_dollars(amount: Decimal | str | float | None) -> Decimal | None:
    return None if amount is None else _dollars(amount)


@attrs.frozen(kw_only=True)
class Price:
    """A model's rates in US dollars per million tokens, as in `Price(input=3, output=15)`.

    Each rate may be given as a number, a string or a `Decimal`.

    Attributes:
        input: The rate for the prompt.
        output: The rate for the reply, thinking included.
        cache_read: The rate for input that is read from the prompt cache. The default is `input`.
        cache_write: The rate for input that is written to it. The default is `input`.

    Raises:
        ValueError: A rate is negative, or is not a finite number.
    """

    input: Decimal = attrs.field(converter=_dollars)
    output: Decimal = attrs.field(converter=_dollars)
    cache_read: Decimal | None = attrs.field(default=None, converter=_optional_dollars)
    cache_write: Decimal | None = attrs.field(default=None, converter=_optional_dollars)


def price_table(prices: Mapping[str, Price] | None) -> dict[str, Price]:
    table = dict(prices or {})
    for name, price in table.items():
        if not isinstance(price, Price):
            raise TypeError(f"Give the price of {name!r} as Price(input=..., output=...).")
    return table


def cost_at(price: Price, tokens: Tokens) -> Decimal | None:
    read, written = tokens.cache_read or 0, tokens.cache_write or 0
    fresh = tokens.input - read - written
    if fresh < 0:  # the counts contradict each other
        return None
    per_million = (
        fresh * price.input
        + read * (price.input if price.cache_read is None else price.cache_read)
        + written * (price.input if price.cache_write is None else price.cache_write)
        + tokens.output * price.output
    )
    return per_million / 1_000_000


def listed_cost(
    model: str, tokens: Tokens, *, provider: str | None, url: str, context: Mapping[str, str]
) -> Decimal | None:
    """The cost at the public price of `provider`, or else of whoever serves `url`."""
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=tokens.input,
        output_tokens=tokens.output,
        cache_read_tokens=tokens.cache_read or 0,
        cache_write_tokens=tokens.cache_write or 0,
    )
    model = model.lower().removeprefix(f"{provider}/")  # Vertex AI's `google/gemini-...`
    seller: dict[str, Any] = {"provider_id": provider} if provider else {"provider_api_url": url}
    try:
        found = genai_prices.calc_price(usage, model, price_context=context, **seller)
    except (LookupError, ValueError):
        return None
    spellings = {model, _DATE_SUFFIX.sub("", model)}
    if found.provider.id == "aws":
        spellings.add(_BEDROCK_SUFFIX.sub("", model))
    exact = found.model.id.lower() in spellings or _declares(found.model.match, spellings)
    return found.total_price if exact else None


def _declares(clause: object, spellings: set[str]) -> bool:
    """Whether a rule of genai-prices names the model in full.

    A match on a prefix alone may be the price of an older model with a similar name.
    """
    from genai_prices import types

    match clause:
        case types.ClauseOr(or_=parts) | types.ClauseAnd(and_=parts):
            return any(_declares(part, spellings) for part in parts)
        case types.ClauseRegex(regex=pattern):
            return any(re.fullmatch(pattern, spelling) for spelling in spellings)
        case (
            types.ClauseEquals(equals=name)
            | types.ClauseStartsWith(starts_with=name)
            | types.ClauseEndsWith(ends_with=name)
            | types.ClauseContains(contains=name)
        ):
            return name.lower() in spellings
    return False
