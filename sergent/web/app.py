"""`SceneApp`, which puts the parts of the web app together."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeVar

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from sergent.authority.shared import SharedSceneAuthority, committer_of
from sergent.flows import invoke
from sergent.flows.result import FlowStep
from sergent.policy import Policy, Principal
from sergent.proposals.hooks import check_hook
from sergent.proposals.operation import Operation
from sergent.run.configured import PlanCapableRun
from sergent.session.job import check_step
from sergent.session.stores import SessionStore, check_store
from sergent.transaction.opening import check_scene_type
from sergent.transaction.overrides import overrides_of, with_overrides
from sergent.transaction.toolkit import rules_of
from sergent.web.access import Access, answer_in_json, open_access
from sergent.web.edits import Edits
from sergent.web.error_messages import refusal_for
from sergent.web.executor import RunExecutor
from sergent.web.feed import Feed
from sergent.web.limits import WebLimits
from sergent.web.local_runs import LocalRuns
from sergent.web.refusals import Quota, closing
from sergent.web.routes import Handler, Routes
from sergent.web.runs import Runs
from sergent.web.streams import Streams
from sergent.web.viewer import Viewer
from sergent_observability import RunError

S = TypeVar("S")

_DEFAULT_LIMITS = WebLimits()


class SceneApp:
    """An ASGI app that serves one Scene and one configured Run. Mount it, or serve it as it is.

    Clients read the Scene, follow its commits, start Runs, approve their previews, and edit or
    undo. With a SQL store, several processes can serve one Scene, and a Run that waits for approval
    survives a restart.

    Example:
        ```python
        app = SceneApp(run, board, authenticate=open_access, edits=[MoveCard])
        uvicorn.run(app)
        ```

    Args:
        run: The Run that carries out each request.
        authority: The Scene's authority.
        authenticate: A sync or async function from a Starlette request to its `Principal`, or to
            `None` for a 401. `open_access` asks for no credentials.
        policy: The policy that made the authority, if one did. Without one, every principal may
            start Runs, use `edits` and undo their own commits.
        visible: A function from a copy of the Scene and a principal to the part that they may see
            and change. It cannot be used on a Source.
        explain: A function from an error and a principal to the message to send, or to `None` for
            the stock message.
        edits: The Operations that a person may apply directly. They must emit no effects.
        review: Whether a plan waits for its owner's approval. Under a policy it waits only if
            consent requires that.
        origins: The other sites whose pages may call, such as `"https://app.example.com"`.
        limits: The bounds on requests, Runs and streams.
        step: The flow that serves a request, such as `partial(retry, attempts=2)`.
        sessions: Where to keep conversations. Without it, clients cannot give a `session_id`.
        target: A sync or async function from what a client sent as its target, or `None`, and its
            principal, to the Run's Target.

    Raises:
        TypeError: An argument is of the wrong type, or `run` is for another type of Scene.
        ValueError: `policy` does not match the authority, the Run needs a Target and has no way to
            get one, `visible` is given for a Source, `step` is `best_of`, or an origin is not
            valid.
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
        step: FlowStep = invoke,
        sessions: SessionStore | None = None,
        target: Callable[[Any, Principal], object] | None = None,
    ) -> None:
        _check_wiring(run, authority, limits)
        self._access = Access(authority, authenticate, policy, origins)
        check_step(step)
        check_store("sessions=", sessions)
        if target is not None:
            check_hook("target=", target, "given", "principal", may_await=True)
        elif run.targeting and run.targeting.select is None:
            raise ValueError("The Run needs a Target. Give target=, or its Targeting a select=.")
        self._on_source = committer_of(authority).source is not None
        self._max_rows_read = rules_of(run.toolkit).max_rows_read
        if visible is not None and self._on_source:
            raise ValueError(
                "visible= would have to read all of a Source. Give each tenant an authority over "
                "SqlTables(..., scope=...), and leave what is secret out of the row classes."
            )
        if visible is not None:
            check_hook("visible=", visible, "scene", "principal")
        if explain is not None:
            check_hook("explain=", explain, "error", "principal")
        self._visible, self._explain = visible, explain
        self._closed = False

        def quota(what: str, name: str) -> Quota:
            each = None if authenticate is open_access else getattr(limits, f"{name}_per_principal")
            return Quota(what, name, getattr(limits, name), each)

        self._streams = Streams(quota("open streams", "max_subscribers"))
        committer = committer_of(authority)
        self._executor = RunExecutor(
            run=with_overrides(run, overrides_of(run)._replace(commits_unchanged=False)),
            authority=authority,
            review=review,
            step=step,
            sessions=sessions,
            limits=limits,
            local_runs=LocalRuns(committer.proposals, committer.poll_seconds),
            quota=quota("live Runs", "max_runs"),
        )
        feed = Feed(authority, with_scenes=visible is not None)
        runs, edit_handler = Runs(self._executor, target), Edits(run, authority, tuple(edits))
        table = Routes(authority, feed, runs, edit_handler, self._streams, limits).table()
        self._starlette = Starlette(
            routes=[self._route(path, handlers) for path, handlers in table.items()],
            middleware=self._access.middleware(["GET", "POST"]),
            exception_handlers={HTTPException: answer_in_json},
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._starlette(scope, receive, send)

    async def aclose(self) -> None:
        """Refuse new requests, cancel the live Runs and end every stream. Call it at shutdown.

        A Run whose proposal waits in a SQL store is not cancelled. Another process can take it
        over.
        """
        self._closed = True
        await self._executor.aclose()
        self._streams.end_all()

    def _route(self, path: str, handlers: Mapping[str, Handler]) -> Route:
        async def endpoint(request: Request) -> Response:
            viewer = None
            try:
                if request.method not in handlers:  # Starlette adds HEAD, which a stream would hang
                    raise HTTPException(405, headers={"allow": ", ".join(handlers)})
                viewer = await self._admit(request)
                return await handlers[request.method](request, viewer)
            except HTTPException:
                raise
            except Exception as error:
                return (viewer.refusal(error) if viewer else refusal_for(error)).response()

        return Route(path, endpoint, methods=list(handlers))

    async def _admit(self, request: Request) -> Viewer:
        principal, actor = await self._access.admit(request)
        if self._closed:
            raise closing()
        return Viewer(
            principal, actor, self._visible, self._explain, self._on_source, self._max_rows_read
        )


def _check_wiring(run: object, authority: object, limits: object) -> None:
    if not (isinstance(run, PlanCapableRun) and isinstance(authority, SharedSceneAuthority)):
        raise TypeError("SceneApp takes a plan-capable Run and a SharedSceneAuthority.")
    check_scene_type(run.toolkit, authority)
    if not isinstance(limits, WebLimits):
        raise TypeError(f"limits= is a sergent.web.WebLimits, not {limits!r}.")
