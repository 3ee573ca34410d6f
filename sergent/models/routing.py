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
    """One entry of a `Router`: the model for a purpose and a tier.

    Attributes:
        purpose: The purpose that it serves, or `None` for any.
        tier: The tier that it serves, or `None` for any.
        account: The name of its account, or `None` if a client object was assigned.
        model: The name that records show, as `provider/model`.
        client: The client that makes the calls.
    """

    purpose: str | None
    tier: str | None
    account: str | None
    model: str
    client: ModelClient = attrs.field(repr=False, eq=False)


class Router:
    """Chooses a model for each call by purpose and tier, and can be changed while Runs use it.

    A purpose and a tier are labels of your own, such as `"planning"` and `"premium"`. Any thread
    may change a Router.

    Example:
        ```python
        router = Router()
        router.assign("anthropic/claude-sonnet-5-5", purpose="planning")
        model = router.route(purpose="planning")  # give this to a Run
        ```

    Args:
        accounts: The accounts, by name. If this is given, even empty, no key or URL is taken from
            the environment unless an `Account` names the variable. By default each provider is an
            account of its own name, which the environment sets up.
        prices: Your own prices by model name, for the clients of every account.
        retry: The retry policy of those clients.

    Raises:
        ValueError: An account's name is empty or has a slash.
        TypeError: An argument has the wrong type.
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
        """Add or replace an account. Calls under way finish on the old one.

        Args:
            name: The name to use in `account/model`.
            account: Its provider and key.

        Raises:
            ValueError: `name` is empty or has a slash.
            TypeError: `account` is not an `Account`.
        """
        if not name or "/" in name:
            raise ValueError(f"An account's name is some text without a slash, not {name!r}.")
        if not isinstance(account, Account):
            raise TypeError(f"Give the account {name!r} as Account(provider=..., api_key=...).")
        with self._lock:
            self._accounts[name] = account
            self._drop_clients(name)

    def remove_account(self, name: str) -> None:
        """Remove an account.

        Args:
            name: The account's name.

        Raises:
            ValueError: There is no such account, or an assignment uses it.
        """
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
        """List the accounts, without their keys.

        Returns:
            Each account's provider, by the account's name.
        """
        with self._lock:
            return {n: a if isinstance(a, str) else a.provider for n, a in self._accounts.items()}

    def assign(
        self, model: str | ModelClient, *, purpose: str | None = None, tier: str | None = None
    ) -> None:
        """Choose the model for a purpose and a tier, in place of any earlier choice.

        Args:
            model: `account/model`, or a client.
            purpose: The purpose that it serves. By default, any.
            tier: The tier that it serves. By default, any.

        Raises:
            ValueError: The account is unknown, the name is malformed, or `model` is a route or
                leads back to itself through one.
            TypeError: `model` is neither a name nor a client.
        """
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
        """Remove the assignment made for exactly this purpose and tier, if there is one.

        Args:
            purpose: As it was given to `assign`.
            tier: As it was given to `assign`.
        """
        with self._lock:
            self._assigned.pop((purpose, tier), None)

    def assignments(self) -> tuple[Assignment, ...]:
        """List the assignments.

        Returns:
            One entry for each purpose and tier that has a model.
        """
        with self._lock:
            return tuple(self._assignment(model, *key) for key, model in self._assigned.items())

    def resolve(self, *, purpose: str | None = None, tier: str | None = None) -> Assignment:
        """Find the assignment that a call would use at this moment.

        Args:
            purpose: The call's purpose.
            tier: The call's tier.

        Returns:
            The first that exists of those for both labels, for the purpose alone, for the tier
            alone and for any call.

        Raises:
            ModelError: None of those exists. Its kind is `no_route`.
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
        """Make a client to give to a Run as its `model`.

        Args:
            purpose: The purpose of its calls.
            tier: The tier of its calls.

        Returns:
            A client that calls `resolve` for each request, and so follows later changes to the
            Router.
        """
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
    """The client that `Router.route` gives."""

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


def router_of(route: Route) -> Router:
    return route._router
