"""Choosing a model by purpose and tier, in a way that can change while the application runs."""

import threading
from collections.abc import Mapping

import attrs

from sergent.models.accounts import Account, client_of
from sergent.models.adapter import unbilled
from sergent.models.client import CallListener, ModelClient, ModelError, ModelReply
from sergent.models.names import PROVIDERS, as_client
from sergent.models.prices import Price, price_table
from sergent.models.request import ModelRequest
from sergent.models.retry import DEFAULT_RETRY, RetryPolicy, checked_policy


@attrs.frozen(kw_only=True)
class Assignment:
    """The model for a purpose and a tier, where `None` stands for any."""

    purpose: str | None
    tier: str | None
    account: str | None
    """`None` when a ready client was assigned."""
    model: str
    """The name in records: `provider/model`."""
    client: ModelClient = attrs.field(repr=False, eq=False)


class Router:
    """Named accounts, and models assigned to purposes and tiers. Any thread may change it.

    Without `accounts`, each provider is an account of its own name, set up by the environment.
    With `accounts`, even none, there are no others and nothing falls back on the environment.
    """

    def __init__(
        self,
        *,
        accounts: Mapping[str, Account] | None = None,
        prices: Mapping[str, Price] | None = None,
        retry: RetryPolicy = DEFAULT_RETRY,
    ) -> None:
        self._prices = price_table(prices)
        self._retry = checked_policy(retry)
        self._lock = threading.RLock()  # an assigned client may wrap another of our routes
        self._accounts: dict[str, Account | str] = {p: p for p in PROVIDERS if accounts is None}
        self._assigned: dict[tuple[str | None, str | None], str | ModelClient] = {}
        self._clients: dict[tuple[str, str], ModelClient] = {}
        for name, account in (accounts or {}).items():
            self.set_account(name, account)

    def set_account(self, name: str, account: Account) -> None:
        """Add or replace an account. Calls under way finish on the old one."""
        if not name or "/" in name:
            raise ValueError(f"An account's name is some text without a slash, not {name!r}.")
        if not isinstance(account, Account):
            raise TypeError(f"Give the account {name!r} as Account(provider=..., api_key=...).")
        with self._lock:
            self._accounts[name] = account
            self._drop_clients(name)

    def remove_account(self, name: str) -> None:
        """Remove an account that no assignment uses."""
        with self._lock:
            self._check_account(name)
            for (purpose, tier), model in self._assigned.items():
                if isinstance(model, str) and model.startswith(f"{name}/"):
                    raise ValueError(
                        f"The account {name!r} is assigned to {_describe_route(purpose, tier)}. "
                        "Assign another model there, or unassign it, first."
                    )
            del self._accounts[name]
            self._drop_clients(name)

    def accounts(self) -> dict[str, str]:
        """Each account's name and provider. Keys are never handed back."""
        with self._lock:
            return {n: a if isinstance(a, str) else a.provider for n, a in self._accounts.items()}

    def assign(
        self, model: str | ModelClient, *, purpose: str | None = None, tier: str | None = None
    ) -> None:
        """Use `account/model`, or a ready client, for a purpose and a tier; by default for any."""
        if isinstance(model, Route):
            raise ValueError("A route cannot be assigned. Assign the model that it leads to.")
        with self._lock:
            self._assignment(model if isinstance(model, str) else as_client(model), purpose, tier)
            before = self._assigned
            self._assigned = before | {(purpose, tier): model}
            try:
                self.assignments()
            except RecursionError:
                self._assigned = before
                raise ValueError(
                    "This client wraps a route that would lead back to it. Give it to the Run "
                    "as model=, or wrap the model that the route leads to."
                ) from None

    def unassign(self, *, purpose: str | None = None, tier: str | None = None) -> None:
        """Remove the assignment made for exactly this purpose and tier, if there is one."""
        with self._lock:
            self._assigned.pop((purpose, tier), None)

    def assignments(self) -> tuple[Assignment, ...]:
        with self._lock:
            return tuple(self._assignment(model, *key) for key, model in self._assigned.items())

    def resolve(self, *, purpose: str | None = None, tier: str | None = None) -> Assignment:
        """The assignment that a call would use now. It raises `ModelError` if there is none.

        The first of these wins: both match, the purpose alone, the tier alone, the default.
        """
        with self._lock:
            for key in ((purpose, tier), (purpose, None), (None, tier), (None, None)):
                if key in self._assigned:
                    return self._assignment(self._assigned[key], *key)
        advice = "Assign one with router.assign('account/model')."
        raise unbilled(
            ModelError(
                "no_route", f"No model is assigned to {_describe_route(purpose, tier)}. {advice}"
            )
        )

    def route(self, *, purpose: str | None = None, tier: str | None = None) -> ModelClient:
        """A client that resolves its model afresh for each call."""
        return Route(self, purpose, tier)

    def _assignment(
        self, model: str | ModelClient, purpose: str | None, tier: str | None
    ) -> Assignment:
        account = None
        if isinstance(model, str):
            account, _, name = model.partition("/")
            if not name:
                raise ValueError(f"Name the model as account/model, not {model!r}.")
            self._check_account(account)
            if (account, name) not in self._clients:
                self._clients[account, name] = client_of(
                    account, self._accounts[account], name, self._prices, self._retry
                )
            model = self._clients[account, name]
        return Assignment(
            purpose=purpose, tier=tier, account=account, model=model.name, client=model
        )

    def _check_account(self, name: str) -> None:
        if name not in self._accounts:
            known = ", ".join(self._accounts) or "none"
            raise ValueError(
                f"There is no account {name!r}. This router has: {known}. Add it with set_account."
            )

    def _drop_clients(self, account: str) -> None:
        self._clients = {key: client for key, client in self._clients.items() if key[0] != account}


@attrs.frozen(eq=False)
class Route:
    _router: Router = attrs.field(repr=False)
    purpose: str | None
    tier: str | None

    def current(self) -> ModelClient:
        return self._router.resolve(purpose=self.purpose, tier=self.tier).client

    @property
    def name(self) -> str:
        try:
            return self.current().name
        except ModelError:
            return f"unassigned/{self.purpose or 'any'}/{self.tier or 'any'}"

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        return await self.current().complete(request, listener)


@attrs.frozen(eq=False)
class AccountModel(Route):
    """`account/model` of a route's Router. If the account is removed, a call is a `no_route`."""

    model: str

    def current(self) -> ModelClient:
        try:
            with self._router._lock:
                return self._router._assignment(self.model, None, None).client
        except ValueError as error:
            raise unbilled(ModelError("no_route", str(error))) from None


def _describe_route(purpose: str | None, tier: str | None) -> str:
    return f"purpose={purpose!r}, tier={tier!r}"
