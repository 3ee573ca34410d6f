"""JSON responses, and server-sent events."""

import contextlib
import json
import logging
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

log = logging.getLogger("sergent.web")

Json = dict[str, Any]
Emit = Callable[[bytes], Awaitable[None]]

HEARTBEAT_SECONDS = 15.0
_GOODBYE_SECONDS = 1
_HEADERS = {"cache-control": "no-store", "x-content-type-options": "nosniff"}
_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode


def json_response(
    data: Json, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(_encode(data), status, {**_HEADERS, **(headers or {})}, "application/json")


def event(name: str, event_id: object, data: Json) -> bytes:
    """JSON escapes line breaks, so no text in `data` can start another event."""
    return f"id: {event_id}\nevent: {name}\ndata: {_encode(data)}\n\n".encode()


class StreamBroken(Exception):
    """Ends a stream for a cause that has been logged already, once for all subscribers."""


class EventStream(Response):
    """Sends what `produce` emits until it returns, the client leaves, or `lifetime` is cancelled.

    Nothing is queued: `emit` waits for the client, so a slow one holds up only its own producer.
    """

    media_type = "text/event-stream"

    def __init__(
        self,
        produce: Callable[[Emit], Awaitable[None]],
        lifetime: anyio.CancelScope,
        on_end: Callable[[], None],
    ) -> None:
        self.status_code = 200
        self.init_headers(_HEADERS | {"x-accel-buffering": "no"})
        self._produce = produce
        self._lifetime = lifetime
        self._on_end = on_end

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            await self._stream(receive, send)
        finally:
            self._on_end()
        with anyio.move_on_after(_GOODBYE_SECONDS), contextlib.suppress(OSError):
            await send({"type": "http.response.body", "body": b""})

    async def _stream(self, receive: Receive, send: Send) -> None:
        sending = anyio.Lock(fast_acquire=True)

        async def emit(chunk: bytes) -> None:
            async with sending:
                try:
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                except OSError:  # how ASGI 2.4 says that the client has gone
                    self._lifetime.cancel()

        async def notice_leaving() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass
            self._lifetime.cancel()

        async def keep_alive() -> None:
            while True:
                await anyio.sleep(HEARTBEAT_SECONDS)
                await emit(b":\n\n")

        with self._lifetime:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(notice_leaving)
                tasks.start_soon(keep_alive)
                try:
                    await self._produce(emit)
                except* StreamBroken:
                    pass
                except* Exception:
                    log.exception("An event stream failed, and its client will have to resume.")
                self._lifetime.cancel()
