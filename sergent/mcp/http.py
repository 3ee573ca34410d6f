"""The MCP server over streamable HTTP, behind the same access checks as `SceneApp`."""

import asyncio
import contextvars
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser
from mcp.server.auth.provider import AccessToken
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from sergent.mcp.serving import ACTOR, Server
from sergent.web.access import Access, answer_in_json
from sergent.web.error_messages import refusal_for
from sergent.web.refusals import closing


class HttpApp:
    """An ASGI app that answers at any path. Mount it, route to it, or serve it as it is."""

    def __init__(self, server: Server, access: Access) -> None:
        self._endpoint = _Endpoint(server, access)
        self._starlette = Starlette(
            routes=[Route("/{anything:path}", self._endpoint)],
            middleware=access.middleware(["GET", "POST", "DELETE"], exposed=["mcp-session-id"]),
            exception_handlers={HTTPException: answer_in_json},
            lifespan=self._lifespan,
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._starlette(scope, receive, send)

    async def aclose(self) -> None:
        """Refuse new requests, end every stream, and discard the open Transactions."""
        await self._endpoint.aclose()

    @asynccontextmanager
    async def _lifespan(self, app: object) -> AsyncIterator[None]:
        yield
        await self.aclose()


class _Endpoint:
    def __init__(self, server: Server, access: Access) -> None:
        self._server, self._access = server, access
        self._sessions = StreamableHTTPSessionManager(server)
        self._task: asyncio.Task[None] | None = None
        self._started, self._closed = asyncio.Event(), asyncio.Event()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            principal, actor = await self._access.admit(Request(scope))
            await self._start()
        except HTTPException:
            raise
        except Exception as error:
            return await refusal_for(error).response()(scope, receive, send)
        # The SDK binds each session to its user, so nobody can answer another's question.
        user = AuthenticatedUser(AccessToken(token="", client_id=repr(principal), scopes=[]))
        return await self._sessions.handle_request(
            {**scope, "user": user, ACTOR: actor}, receive, send
        )

    async def aclose(self) -> None:
        self._closed.set()
        if self._task:
            await self._task
        await self._server._open.close_all()

    async def _start(self) -> None:
        """A mounted app gets no lifespan events, so the first request starts the SDK's tasks."""
        if self._task is None:
            self._task = asyncio.create_task(self._run(), context=contextvars.Context())
        await self._started.wait()
        if self._closed.is_set():
            raise closing()

    async def _run(self) -> None:
        async with self._sessions.run():
            self._started.set()
            await self._closed.wait()
