"""`SceneApp`: who is let in, and how its parts are put together."""

import inspect
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from sergent.authority.shared import SharedSceneAuthority, committer_of
from sergent.flows import invoke
from sergent.flows.result import Step
from sergent.policy import Policy, Principal
from sergent.policy.actor import guard_of
from sergent.proposals.hooks import check_hook
from sergent.proposals.operation import Operation
from sergent.run.configured import PlanCapableRun
from sergent.session.job import check_step
from sergent.session.stores import SessionStore, check_store
from sergent.transaction.opening import bind
from sergent.web.by_hand import ByHand
from sergent.web.explain import refusal_for
from sergent.web.feed import Feed
from sergent.web.limits import WebLimits
from sergent.web.reading import checked_origins, refuse_other_hosts, refuse_other_sites
from sergent.web.refusals import Quota, Refusal, closing
from sergent.web.routes import Handler, Routes
from sergent.web.runs import Runs
from sergent.web.streams import Streams
from sergent.web.unrestricted import Unrestricted
from sergent.web.viewer import Viewer
from sergent_observability import RunError

S = TypeVar("S")

_DEFAULT_LIMITS = WebLimits()
_HTTP_KINDS = {401: "unauthenticated", 403: "forbidden", 404: "not_found"}


async def open_access(request: Request) -> Principal:
    """Give this as `authenticate=` to ask for no credentials. All clients are one principal."""
    return Principal("anyone")


class SceneApp:
    """An ASGI app that serves one Scene and one configured Run. Mount it, or serve it as it is.

    `authenticate` gives a request's principal, or `None`. `visible` returns the Scene less what a
    principal may not see or change, and `explain` words a failure for them. `edits` are the
    Operations that a person may apply by hand. With `review`, a plan waits for its owner's
    approval: always, or under a `policy` when consent needs it. `origins` are the other sites whose
    pages may call. `step` is the flow that serves a request, and `sessions` keeps conversations.
    `target` makes the Target from what a client sent, or from `None`, and its principal.
    """

    def __init__(
        self,
        run: PlanCapableRun[S, Any],
        authority: SharedSceneAuthority[S],
        *,
        authenticate: Callable[[Request], Principal | Awaitable[Principal | None] | None],
        policy: Policy | None = None,
        visible: Callable[[S, Principal], S] | None = None,
        explain: Callable[[RunError, Principal], str | None] | None = None,
        edits: Iterable[type[Operation[S]]] = (),
        review: bool = True,
        origins: Iterable[str] = (),
        limits: WebLimits = _DEFAULT_LIMITS,
        step: Step = invoke,
        sessions: SessionStore | None = None,
        target: Callable[[Any, Principal], object] | None = None,
    ) -> None:
        _check_wiring(run, authority, authenticate, policy, limits)
        check_step(step)
        check_store("sessions=", sessions)
        if target is not None:
            check_hook("target=", target, "given", "principal", may_await=True)
        elif run.targeting and run.targeting.select is None:
            raise ValueError("The Run needs a Target. Give target=, or its Targeting a select=.")
        self._on_source = committer_of(authority).source is not None
        self._max_rows_read = run.toolkit._rules.max_rows_read
        if visible is not None and self._on_source:
            raise ValueError(
                "visible= would have to read all of a Source. Give each tenant an authority over "
                "SqlTables(..., scope=...), and leave what is secret out of the row classes."
            )
        if visible is not None:
            check_hook("visible=", visible, "scene", "principal")
        if explain is not None:
            check_hook("explain=", explain, "error", "principal")
        self._authority, self._policy = authority, policy
        self._authenticate, self._visible, self._explain = authenticate, visible, explain
        self._origins = checked_origins(origins)
        self._closed = False

        def quota(what: str, name: str) -> Quota:
            each = None if authenticate is open_access else getattr(limits, f"{name}_per_principal")
            return Quota(what, name, getattr(limits, name), each)

        self._streams = Streams(quota("open streams", "max_subscribers"))
        self._runs = Runs(
            run=run,
            authority=authority,
            review=review,
            step=step,
            sessions=sessions,
            target=target,
            limits=limits,
            quota=quota("live Runs", "max_runs"),
        )
        feed = Feed(authority, with_scenes=visible is not None)
        by_hand = ByHand(run, authority, tuple(edits))
        table = Routes(authority, feed, self._runs, by_hand, self._streams, limits).table()
        cors = Middleware(
            CORSMiddleware,
            allow_origins=self._origins,
            allow_methods=["GET", "POST"],
            allow_headers=["*"],
            allow_credentials=True,
        )
        self._starlette = Starlette(
            routes=[self._route(path, handlers) for path, handlers in table.items()],
            middleware=[cors] if self._origins else [],
            exception_handlers={HTTPException: _answer_in_json},
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._starlette(scope, receive, send)

    async def aclose(self) -> None:
        """Refuse new requests, cancel the live Runs and end every stream."""
        self._closed = True
        await self._runs.cancel_all()
        self._streams.end_all()

    def _route(self, path: str, handlers: Mapping[str, Handler]) -> Route:
        async def endpoint(request: Request) -> Response:
            viewer = None
            try:
                if request.method not in handlers:  # Starlette adds HEAD, which no stream could end
                    raise HTTPException(405, headers={"allow": ", ".join(handlers)})
                viewer = await self._admit(request)
                return await handlers[request.method](request, viewer)
            except HTTPException:
                raise
            except Exception as error:
                return (viewer.refusal(error) if viewer else refusal_for(error)).response()

        return Route(path, endpoint, methods=list(handlers))

    async def _admit(self, request: Request) -> Viewer:
        refuse_other_sites(request, self._origins)
        if self._authenticate is open_access:
            refuse_other_hosts(request, self._origins)
        principal = await self._principal_of(request)
        actor = self._policy.acting_as(principal) if self._policy else Unrestricted(principal)
        await actor.read(self._authority)  # a policy refuses another tenant here
        if self._closed:
            raise closing()
        return Viewer(
            principal, actor, self._visible, self._explain, self._on_source, self._max_rows_read
        )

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


async def _answer_in_json(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    kind = _HTTP_KINDS.get(error.status_code, "bad_request")
    return Refusal(error.status_code, kind, str(error.detail), headers=error.headers).response()


def _check_wiring(
    run: object, authority: object, authenticate: object, policy: object, limits: object
) -> None:
    if not (isinstance(run, PlanCapableRun) and isinstance(authority, SharedSceneAuthority)):
        raise TypeError("SceneApp takes a plan-capable Run and a SharedSceneAuthority.")
    bind(run._prepared.scene_type, authority, None, "")  # raises if it is another type of Scene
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
    if not isinstance(limits, WebLimits):
        raise TypeError(f"limits= is a sergent.web.WebLimits, not {limits!r}.")
