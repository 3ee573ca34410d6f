"""Who is let in. The web app and the MCP server make the same checks of each request."""

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response

from sergent.authority.shared import SharedSceneAuthority
from sergent.policy import Actor, Policy, Principal
from sergent.policy.actor import guard_of
from sergent.policy.policy import governs
from sergent.policy.unrestricted import Unrestricted
from sergent.web.refusals import Refusal

Authenticate = Callable[[Request], Principal | Awaitable[Principal | None] | None]

_HTTP_KINDS = {401: "unauthenticated", 403: "forbidden", 404: "not_found"}
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d+)?")
_ORIGIN = re.compile(r"https?://[a-z0-9.:\[\]_-]+")


async def open_access(request: Request) -> Principal:
    """Let everyone in. Give this as `authenticate=` to ask for no credentials.

    The app then answers only on localhost, and on the hosts that `origins=` lists.

    Args:
        request: The request, which is ignored.

    Returns:
        The same principal for every client, with the ID `"anyone"`.
    """
    return Principal("anyone")


class Access:
    """Checks a request's origin, authenticates it, and gives the actor that it acts through."""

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
        if not governs(policy, authority) if policy else governed:  # keeps tenants apart
            raise ValueError("Give policy= if, and only if, its authority() made this authority.")
        self._authority, self._authenticate, self._policy = authority, authenticate, policy
        self._origins = _checked_origins(origins)

    def middleware(self, methods: list[str], exposed: Iterable[str] = ()) -> list[Middleware]:
        """Return CORS middleware for the listed origins, which may read the `exposed` headers."""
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
        _refuse_other_sites(request, self._origins)
        if self._authenticate is open_access:
            _refuse_other_hosts(request, self._origins)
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


def _checked_origins(origins: Iterable[str]) -> tuple[str, ...]:
    listed = tuple(origins)
    if not all(isinstance(origin, str) and _ORIGIN.fullmatch(origin) for origin in listed):
        raise ValueError(
            'origins= is a list such as ["https://app.example.com"]: in lower case, with no path '
            f"and no wildcard. It is {origins!r}."
        )
    return listed


def _refuse_other_sites(request: Request, origins: tuple[str, ...]) -> None:
    """Refuse a request from a page of an unlisted site. No page can forge these headers."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if origin in origins or site in ("same-origin", "none"):
        return
    if site is None and (origin is None or origin.partition("://")[2] == _host(request)):
        return
    message = "A page on another site may not use this API. List its origin in origins=."
    raise Refusal(403, "cross_origin", message)


def _refuse_other_hosts(request: Request, origins: tuple[str, ...]) -> None:
    """Refuse a host name that is neither loopback nor listed, to stop DNS rebinding.

    Any site can point its own name at this server, and its pages are then of the same origin. They
    get no credentials that way, so this matters only under open access.
    """
    host = _host(request)
    if not _LOOPBACK.fullmatch(host) and all(urlsplit(each).netloc != host for each in origins):
        message = "With open access only localhost is served. List this site in origins=."
        raise Refusal(403, "cross_origin", message)


def _host(request: Request) -> str:
    return request.headers.get("host", "").lower()
