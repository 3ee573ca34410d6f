"""An app mounted in a real server on loopback, and a client for it."""

import asyncio
import contextlib
import json
import socket
from typing import Any, NamedTuple

import anyio
import httpx2
import uvicorn
from starlette.applications import Starlette
from starlette.routing import Mount

from tests.web.desk import plan


class Event(NamedTuple):
    name: str | None
    id: str | None
    data: Any


async def events_in(response):
    fields = {}
    async for line in response.aiter_lines():
        if line:
            name, _, value = line.partition(": ")
            fields[name] = value
        elif data := fields.pop("data", None):
            yield Event(fields.get("event"), fields.get("id"), json.loads(data))


class Client(httpx2.AsyncClient):
    @contextlib.asynccontextmanager
    async def events(self, path, **options):
        async with self.stream("GET", path, **options) as response:
            assert response.status_code == 200, await response.aread()
            async with contextlib.aclosing(events_in(response)) as events:
                yield events

    async def read(self, path):
        return (await self.get(path)).raise_for_status().json()

    async def start(self, *operations, **options):
        response = await self.post("/runs", json={"request": plan(*operations)}, **options)
        return response.raise_for_status().json()["run_id"]

    async def until(self, run_id, name):
        async with self.events(f"/runs/{run_id}/events") as events:
            async for event in events:
                if event.name == name:
                    return event.data
        raise AssertionError(f"The Run ended with no {name}: {event}")

    async def outcome(self, *operations, **options):
        return await self.until(await self.start(*operations, **options), "result")

    async def approve(self, run_id):
        digest = (await self.until(run_id, "preview"))["digest"]
        response = await self.post(f"/runs/{run_id}/approve", json={"digest": digest})
        return response.raise_for_status().json()["result"]

    async def edit(self, *operations, base=None, **options):
        return await self.post("/edits", json={"base": base, "operations": operations}, **options)


class _Server(uvicorn.Server):
    def capture_signals(self):
        return contextlib.nullcontext()

    async def main_loop(self):
        await self.stop.wait()

    async def shutdown(self, sockets=None):
        """What uvicorn does, but without its pauses of a tenth of a second."""
        for server in self.servers:
            server.close()
        state, closing = self.server_state, set()
        while state.connections or state.tasks:
            for connection in state.connections - closing:
                closing.add(connection)
                connection.shutdown()
            await asyncio.sleep(0.001)


@contextlib.asynccontextmanager
async def served(app):
    """The URL of `app`, mounted in a host whose debug mode would show any traceback it got."""
    host = Starlette(debug=True, routes=[Mount("/api", app)])
    server = _Server(uvicorn.Config(host, log_config=None, lifespan="off", access_log=False))
    server.stop = anyio.Event()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        task = asyncio.create_task(server.serve([listener]))
        try:
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        finally:
            await app.aclose()
            server.stop.set()
            await task


def refusal(response):
    return response.status_code, response.json()["error"]["kind"]


async def take(events, count):
    return [await anext(events) for _ in range(count)]
