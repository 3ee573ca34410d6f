"""A provider and the key to use with it."""

from collections.abc import Mapping

import attrs

from sergent.models.client import ModelClient, ModelError
from sergent.models.endpoints import ApiKey, checked_url, required
from sergent.models.names import adapter_class, client_for
from sergent.models.prices import Price
from sergent.models.retry import RetryPolicy


@attrs.frozen(kw_only=True)
class Account:
    """An account with a provider, for a `Router`. It reads no variable but the one it names.

    Attributes:
        provider: The provider's name, such as `anthropic` or `openai-compatible`.
        api_key: The account's key.
        api_key_variable: In place of `api_key`, the environment variable that holds the key. It is
            read at each call.
        base_url: Where requests go. The default is the provider's own URL, if it has one.
        max_concurrent_calls: The most requests in flight at once, for each model of the account.

    Raises:
        ValueError: The provider is unknown, both `api_key` and `api_key_variable` are given, or a
            key or URL does not suit the provider.
        TypeError: `api_key` is not a string.
    """

    provider: str
    api_key: str | None = attrs.field(default=None, repr=False)
    api_key_variable: str | None = None
    base_url: str | None = attrs.field(default=None, repr=False)
    max_concurrent_calls: int = attrs.field(default=64, validator=attrs.validators.ge(1))

    def __attrs_post_init__(self) -> None:
        adapter = adapter_class(self.provider)
        if not isinstance(self.api_key, str | None):
            raise TypeError(f"api_key must be a str, not {type(self.api_key).__name__}.")
        if self.api_key is not None and self.api_key_variable is not None:
            raise ValueError("Give an Account either api_key or api_key_variable.")
        if self.provider == "local" and (self.api_key or self.api_key_variable or self.base_url):
            raise ValueError("A local Account takes no key and no base_url.")
        if self.base_url is not None:
            checked_url(self.base_url, "base_url")
        elif self.provider != "local" and adapter._default_url is None:
            raise ValueError(f"An Account with {self.provider} needs a base_url.")


def client_of(
    name: str, account: Account | str, model: str, prices: Mapping[str, Price], retry: RetryPolicy
) -> ModelClient:
    """Make a client for an account. A string is a provider that the environment sets up."""
    provider = account if isinstance(account, str) else account.provider
    if provider == "local":
        return client_for(f"local/{model}")  # one copy of the weights, however many routers
    adapter = adapter_class(provider)
    options: dict[str, object] = {"prices": prices, "retry": retry}
    if isinstance(account, Account):
        options |= {
            "api_key": _key_of(name, account, needed=adapter._hosted),
            "base_url": account.base_url or adapter._default_url,
            "max_concurrent_calls": account.max_concurrent_calls,
        }
    client: ModelClient = adapter(model, **options)
    return client


def _key_of(name: str, account: Account, *, needed: bool) -> ApiKey | None:
    def read() -> str:
        if account.api_key_variable is not None:
            return required(account.api_key_variable, f"the API key of the account {name!r}")
        raise ModelError(
            "missing_credentials",
            f"The account {name!r} has no key. Give it an api_key or an api_key_variable.",
        )

    return account.api_key or (read if needed or account.api_key_variable else None)
