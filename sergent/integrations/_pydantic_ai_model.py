"""Any pydantic-ai model as a `ModelClient`."""

from collections.abc import Mapping
from contextlib import nullcontext
from decimal import Decimal
from functools import partial

import anyio.to_thread
import pydantic_ai
from pydantic_ai import ModelResponse, UserError
from pydantic_ai.models import Model, infer_model
from pydantic_ai.providers import infer_provider_class

from sergent.integrations._pydantic_ai_exchange import Exchange
from sergent.models.adapter import Adapter, PreparedCall
from sergent.models.client import ModelError
from sergent.models.partial_reply import PartialReply
from sergent.models.prices import Price, cost_at, listed_cost, price_table
from sergent.models.request import ModelRequest
from sergent.models.retry import DEFAULT_RETRY, RetryPolicy


class PydanticAIModel(Adapter):
    """A client that lets a Run use any of pydantic-ai's models.

    Put pydantic-ai's own model settings in `ModelSettings(extra=...)`.

    Args:
        model: A pydantic-ai `Model`, or its name, such as `mistral:mistral-large-latest`. With a
            name, the key is read from the environment at each call.
        prices: Your own prices by model name. They override the public ones.
        retry: How often to try again after a transient failure.
        max_concurrent_calls: The most requests in flight at once. Further calls wait in order.

    Raises:
        ValueError: The name is not `provider:model`, its provider is unknown, or
            `max_concurrent_calls` is below 1.
        ImportError: The provider's SDK is not installed.
        TypeError: An argument has the wrong type.
    """

    _provider = "pydantic-ai"
    _sdk_package = "pydantic-ai"

    def __init__(
        self,
        model: Model | str,
        *,
        prices: Mapping[str, Price] | None = None,
        retry: RetryPolicy = DEFAULT_RETRY,
        max_concurrent_calls: int = 64,
    ) -> None:
        super().__init__(_checked_name(model), retry, max_concurrent_calls)
        self._given_model = model if isinstance(model, Model) else None
        self._prices = price_table(prices)

    @property
    def endpoint(self) -> str:
        """The base URL of the `Model`, or "" if only a name was given."""
        return (self._given_model and self._given_model.base_url) or ""

    async def _prepare(self, request: ModelRequest) -> PreparedCall:
        if self._given_model is None and not request.ambient_keys:
            raise ModelError(
                "missing_credentials",
                f"{self.name} may not take a key from the environment here. "
                "Give PydanticAIModel a Model whose provider has the key, in place of a name.",
            )
        model = self._given_model or await anyio.to_thread.run_sync(
            self._build, abandon_on_cancel=True
        )
        exchange = Exchange(model, request)
        return PreparedCall(
            attempt=partial(self._send, exchange),
            cost=lambda reply: self._cost(exchange.response, reply),
            sdk_version=pydantic_ai.__version__,
        )

    def _build(self) -> Model:
        """Build the named model for one call, with the current environment and event loop."""
        try:
            return infer_model(self._model)
        except UserError as error:
            raise ModelError("missing_credentials", f"{self.name}: {error}") from None

    async def _send(self, exchange: Exchange, reply: PartialReply) -> None:
        # Leaving a Model closes its connections, and an Agent may be using one that was given.
        async with nullcontext() if self._given_model else exchange.model:
            await exchange.attempt(reply)

    def _cost(self, response: ModelResponse | None, reply: PartialReply) -> Decimal | None:
        """Use the user's price, else what a gateway charged, else the public price.

        pydantic-ai's `response.cost()` would give a new model the price of one with a similar name.
        """
        if response is None or reply.tokens is None:
            return None
        asked, answered = self._model.partition(":")[2], response.model_name or ""
        for name in (self.name, self._model, asked, answered):
            if name in self._prices:
                return cost_at(self._prices[name], reply.tokens)
        if response.usage.cost is not None:  # a gateway said what it charged
            return response.usage.cost
        listed = partial(
            listed_cost, answered, reply.tokens, url=response.provider_url or "", context={}
        )
        cost = listed(provider=None)
        return cost if cost is not None else listed(provider=response.provider_name)


def _checked_name(model: Model | str) -> str:
    if isinstance(model, Model):
        return model.model_id
    if not isinstance(model, str):
        raise TypeError(f"Give a pydantic-ai Model or its name, not {type(model).__name__}.")
    provider, _, name = model.partition(":")
    if not name:
        raise ValueError(f"pydantic-ai names a model provider:model, not {model!r}.")
    infer_provider_class(provider)  # raises if there is none, or its SDK is not installed
    return model
