"""Who is let in: the checks that every ASGI app of Sergent's makes of a request."""

import inspect
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response

from sergent.authority.shared import SharedSceneAuthority
from sergent.policy import Actor, Policy, Principal
from sergent.policy.actor import guard_of
from sergent.policy.unrestricted import Unrestricted
from sergent.web.refusals import Refusal
from sergent.web.request_parsing import checked_origins, refuse_other_hosts, refuse_other_sites

Authenticate = Callable[[Request], Principal | Awaitable[Principal | None] | None]

_HTTP_KINDS = {401: "unauthenticated", 403: "forbidden", 404: "not_found"}


async def open_access(request: Request) -> Principal:
    """Give this as `authenticate=` to ask for no credentials. All clients are one principal."""
    return Principal("anyone")


class Access:
    def __init__(
        self,
        authority: SharedSceneAuthority[Any],
        authenticate: Authenticate,
        policy: Policy | None,
        origins: Iterable[str],
    ) -> None:
        if not callable(authenticate):
            raise TypeError(
                "authenticate= is a function from a request to a Principal or None. "
                "To ask for no credentials, give sergent.web.open_access."
            )
        if not isinstance(policy, Policy | None):
            raise TypeError(f"policy= is a sergent.policy.Policy, not {policy!r}.")
        governed = guard_of(authority) is not None
        if authority not in policy._tenants if policy else governed:  # or any tenant could read it
            raise ValueError("Give policy= if, and only if, its authority() made this authority.")
        self._authority, self._authenticate, self._policy = authority, authenticate, policy
        self._origins = checked_origins(origins)

    def middleware(self, methods: list[str], exposed: Iterable[str] = ()) -> list[Middleware]:
        """What lets the pages of the listed origins call. They may read the `exposed` headers."""
        cors = Middleware(
            CORSMiddleware,
            allow_origins=self._origins,
            allow_methods=methods,
            allow_headers=["*"],
            allow_credentials=True,
            expose_headers=list(exposed),
        )
        return [cors] if self._origins else []

    async def admit(self, request: Request) -> tuple[Principal, Actor | Unrestricted]:
        refuse_other_sites(request, self._origins)
        if self._authenticate is open_access:
            refuse_other_hosts(request, self._origins)
        principal = await self._principal_of(request)
        actor = self._policy.acting_as(principal) if self._policy else Unrestricted(principal)
        await actor.read(self._authority)  # a policy refuses another tenant here
        return principal, actor

    async def _principal_of(self, request: Request) -> Principal:
        # As with a Starlette endpoint, a plain function may block, so it gets a thread.
        ask: Callable[[], object] = partial(self._authenticate, request)
        is_async = inspect.iscoroutinefunction(self._authenticate)
        found = ask() if is_async else await run_in_threadpool(ask)
        principal = await found if inspect.isawaitable(found) else found
        if principal is None:
            raise Refusal(401, "unauthenticated", "Sign in, and send the request again.")
        if not isinstance(principal, Principal):
            raise TypeError(f"authenticate= returns a Principal or None, not {type(principal)}.")
        return principal


async def answer_in_json(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    kind = _HTTP_KINDS.get(error.status_code, "bad_request")
    return Refusal(error.status_code, kind, str(error.detail), headers=error.headers).response()
