"""`server`: serving a Toolkit with the official MCP SDK."""

import contextlib
import logging
import math
import sys
from collections.abc import Iterable
from importlib.metadata import version
from typing import TYPE_CHECKING, Any, TypeVar

import attrs
import mcp.server
import mcp.types as types
from mcp.server.context import ServerRequestContext
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp.server.stdio import stdio_server

from sergent.authority.shared import SharedSceneAuthority
from sergent.errors import Failure
from sergent.mcp import results, tools
from sergent.mcp.calls import ToolCalls
from sergent.mcp.committing import CommitTools
from sergent.mcp.elicitation import InputRequired, Person
from sergent.mcp.transactions import OpenTransactions
from sergent.models.slots import Slots
from sergent.policy import Actor, Grant, Policy
from sergent.policy.grants import Consent, allows, intersection
from sergent.policy.narrowing import toolkit_offering
from sergent.policy.on_behalf import grant_of
from sergent.policy.unrestricted import Unrestricted, acting_on
from sergent.proposals.limits import check_count
from sergent.review.proposals import ServedScene
from sergent.transaction.opening import check_scene_type, check_toolkit
from sergent.transaction.toolkit import Toolkit, rules_of

if TYPE_CHECKING:
    from sergent.mcp.http import HttpApp
    from sergent.web.access import Authenticate

S = TypeVar("S")
RequestContext = ServerRequestContext[Any, Any]

ACTOR = "sergent.actor"
"""The key under which `HttpApp` puts the caller's actor in a request's ASGI scope."""
_SERVER_FAULT = "It failed on the server, whose log has the cause. To try again, start afresh."
_DATABASE_KINDS = {"store_unavailable", "store_denied", "store_damaged", "store_format"}
_DATABASE_KINDS |= {"scene_mismatch", "commit_unknown", "audit_failed"}
"""The kinds of failure whose messages name a database. A remote client is not sent those."""

log = logging.getLogger("sergent.mcp")


def server(
    toolkit: Toolkit[S],
    authority: SharedSceneAuthority[S],
    *,
    actor: Actor | None = None,
    consent: Consent | None = None,
    name: str = "sergent",
    max_transactions: int = 32,
    transaction_seconds: float = 3600,
) -> "Server":
    """Make an MCP server whose clients stage changes with a Toolkit, for a person to approve.

    It offers the Toolkit's Operations and lookups as tools, with `begin`, `preview`, `commit`,
    `discard`, `history` and `undo`.

    Example:
        ```python
        await sergent.mcp.server(kit, board).run_stdio()
        ```

    Args:
        toolkit: The Operations and lookups to offer.
        authority: The Scene's authority.
        actor: Whom the server acts for over stdio, if a policy governs the Scene.
        consent: When the person is asked, as in a `Grant`. By default it is `"ask-everything"`, or
            under a policy the grant's, which this can only make stricter.
        name: The server's name, as clients see it.
        max_transactions: How many Transactions each principal may have open.
        transaction_seconds: How long a Transaction may stay open.

    Returns:
        The server. Call its `run_stdio` or `http_app` to serve it.

    Raises:
        TypeError: An argument is of the wrong type, or `toolkit` is for another type of Scene.
        ValueError: A name in the Toolkit clashes with the server's own, its Targeting has no
            `select`, `actor` is of another policy, or `consent` or a limit is not valid.
    """
    check_toolkit(toolkit)
    if not isinstance(authority, SharedSceneAuthority):
        raise TypeError("A server's Scene outlives a call. Give sg.SharedSceneAuthority(scene).")
    check_scene_type(toolkit, authority)
    tools.check_names(toolkit)
    if toolkit.targeting and toolkit.targeting.select is None:
        raise ValueError("A client gives no Target. Give the Toolkit's Targeting a select=.")
    if actor is not None:
        acting_on(authority, actor)
    Grant(consent=consent or "autonomous")  # raises for an unknown mode
    if not (isinstance(transaction_seconds, int | float) and 0 < transaction_seconds < math.inf):
        raise ValueError(f"transaction_seconds= is a number above 0, not {transaction_seconds!r}.")
    most = check_count("max_transactions=", max_transactions)
    return Server(toolkit, authority, actor, consent, name, most, transaction_seconds)


class Server(mcp.server.Server[Any]):
    """An MCP server for one Toolkit. Make one with `server`.

    It is a server of the official SDK, so `mcp.Client(server)` connects to it in this process.
    """

    def __init__(
        self,
        toolkit: Toolkit[Any],
        authority: SharedSceneAuthority[Any],
        actor: Actor | None,
        consent: Consent | None,
        name: str,
        max_transactions: int,
        seconds: float,
    ) -> None:
        super().__init__(
            name,
            version=version("sergent"),
            instructions=tools.INSTRUCTIONS if toolkit.operations else None,
            on_list_tools=self._list_tools,
            on_call_tool=self._call_tool,
        )
        self._kit, self._authority, self._actor = toolkit, authority, actor
        self._consent, self._seconds = consent, seconds
        self._open = OpenTransactions(max_transactions, seconds)
        self._arrival_order = Slots(1)
        sealing = RequestStateSecurity.ephemeral(ttl=seconds)
        sealing.bind_principal = lambda context: repr(self._actor_of(context).principal)
        self.middleware.append(RequestStateBoundary(sealing, default_audience=name))

    async def run_stdio(self) -> None:
        """Serve one client over stdin and stdout, until it closes stdin.

        Anything else that is printed meanwhile goes to stderr.

        Raises:
            ValueError: A policy governs the Scene, and the server has no `actor`.
        """
        acting_on(self._authority, self._actor)
        try:
            async with stdio_server() as (reading, writing):
                with contextlib.redirect_stdout(sys.stderr):
                    await self.run(reading, writing, self.create_initialization_options())
        finally:
            await self._open.close_all()

    def http_app(
        self,
        *,
        authenticate: "Authenticate",
        policy: Policy | None = None,
        origins: Iterable[str] = (),
    ) -> "HttpApp":
        """Make an ASGI app that serves streamable HTTP.

        Args:
            authenticate: A sync or async function from a Starlette request to its `Principal`, or
                to `None` for a 401. `sergent.web.open_access` asks for no credentials.
            policy: The policy that made the authority, if one did.
            origins: The other sites whose pages may call, such as `"https://app.example.com"`.

        Returns:
            The app, which answers at any path. If you mount it, await its `aclose()` at shutdown.

        Raises:
            ValueError: The server has an `actor`, `policy` does not match the authority, or an
                origin is not valid.
        """
        from sergent.mcp.http import HttpApp
        from sergent.web.access import Access

        if self._actor is not None:
            raise ValueError("Over HTTP each request says who acts. Give policy=, and no actor=.")
        return HttpApp(self, Access(self._authority, authenticate, policy, origins))

    def _actor_of(self, context: RequestContext) -> Actor | Unrestricted:
        if context.request is None:
            return acting_on(self._authority, self._actor)
        if ACTOR not in context.request.scope:
            raise RuntimeError("Serve HTTP with server.http_app(authenticate=...).")
        actor: Actor | Unrestricted = context.request.scope[ACTOR]
        return actor

    async def _rights_of(self, actor: Actor | Unrestricted) -> tuple[Toolkit[Any] | None, Grant]:
        """Return the Toolkit that `actor` is offered now, if any, and the grant in force."""
        undo: Any = "any" if self._kit.operations else "none"
        if not isinstance(actor, Actor):
            return self._kit, Grant(undo=undo, consent=self._consent or "ask-everything")
        ceiling = Grant(operations="*", undo=undo, consent=self._consent or "autonomous")
        grant = intersection(ceiling, await grant_of(actor))
        operations = [each for each in self._kit.operations if allows(grant, each)]
        if not (operations or self._kit.lookups):
            return None, attrs.evolve(grant, undo="none")
        return toolkit_offering(self._kit, operations), grant

    async def _list_tools(self, context: RequestContext, _: object) -> types.ListToolsResult:
        try:
            kit, grant = await self._rights_of(self._actor_of(context))
        except Failure as failure:
            raise RuntimeError(_message_for(failure, context)) from None
        listed = tools.listed(kit, may_undo=grant.undo != "none") if kit else []
        return types.ListToolsResult(tools=listed)

    async def _call_tool(
        self, context: RequestContext, call: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        try:
            return await self._dispatch(context, call)
        except InputRequired as question:
            return question.result
        except Failure as failure:
            return results.error_result(_message_for(failure, context))
        except Exception:
            log.exception("The tool %r failed.", call.name)
            return results.error_result(_SERVER_FAULT)

    async def _dispatch(
        self, context: RequestContext, call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        actor, name, given = self._actor_of(context), call.name, dict(call.arguments or {})
        # A grant is read on a thread, so without this lock calls on one stream could be reordered.
        async with (
            self._arrival_order.held() if context.request is None else contextlib.nullcontext()
        ):
            kit, grant = await self._rights_of(actor)
        if kit is None:
            return results.error_result("You are granted nothing here. Ask for a wider grant.")
        calls, toolkit_tools = (
            ToolCalls(kit, self._authority, actor, self._open),
            rules_of(kit).decoder.decoders,
        )
        if name in toolkit_tools:
            return await calls.step(name, given)
        if name not in (
            server_tools := tools.server_tool_names(kit, may_undo=grant.undo != "none")
        ):
            offered = ", ".join([*toolkit_tools, *server_tools])
            return results.error_result(
                f"{name[:80]!r} is not offered to you. Call one of {offered}."
            )
        commit_tools = CommitTools(calls, Person(context, call, self._seconds), grant)
        arguments = dict(tools.server_tool_arguments(name, given)).values()
        tool = getattr(commit_tools if name in ("commit", "undo") else calls, name)
        result: types.CallToolResult = await tool(*arguments)
        return result


def _message_for(failure: Failure, context: RequestContext) -> str:
    """Return what the model is told of a failure, and log one that is the server's fault."""
    is_fault = failure.kind == "internal_error"
    if is_fault or failure.kind in _DATABASE_KINDS:
        log.error("%s: %s\n%s", failure.kind, failure, failure.metadata.get("traceback", ""))
    if not is_fault and (context.request is None or failure.kind not in _DATABASE_KINDS):
        return failure.message
    if failure.kind == "commit_unknown":
        return "It is not known whether that was committed. Look at the history."
    return _SERVER_FAULT


def scene_of_server(served: Server) -> ServedScene:
    return ServedScene(served._kit, served._authority, served._actor)
