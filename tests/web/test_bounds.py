"""Limits, bad bodies, and clients that stall or vanish."""

import asyncio

import anyio
import httpx2
import pytest

from sergent.web import SceneApp, WebLimits, open_access
from tests.web.desk import Count, by_header, plan, write
from tests.web.serving import Client, refusal, served

pytestmark = pytest.mark.anyio

JSON = {"content-type": "application/json"}


@pytest.mark.parametrize(
    "body",
    [
        *(b"", b"{", b"[]", b"\xff", b"[" * 100_000, rb'{"request": "\ud800"}'),
        *(b'{"request": ""}', b'{"request": 1}', b'{"request": "x", "scene": {}}'),
        rb'{"request": " \n"}',
    ],
    ids=range(10),
)
async def test_a_bad_body_starts_nothing(serve, parrot, body):
    ann, _ = await serve()
    assert refusal(await ann.post("/runs", content=body, headers=JSON)) == (400, "bad_request")
    assert not parrot.requests


async def test_a_form_a_long_key_and_a_wrong_route_are_refused_in_json(serve):
    ann, _ = await serve()
    assert refusal(await ann.post("/runs", content='{"request": "x"}')) == (415, "bad_request")
    long_key = {"idempotency-key": "k" * 256}
    assert refusal(await ann.edit(write("x"), headers=long_key)) == (400, "bad_request")
    assert refusal(await ann.get("/nothing")) == (404, "not_found")
    assert refusal(await ann.delete("/scene")) == (405, "bad_request")
    assert (await ann.head("/commits")).status_code == 405


async def test_a_large_request_is_refused(serve):
    ann, _ = await serve(limits=WebLimits(max_body_bytes=100, max_request_chars=10))

    async def in_chunks():
        yield b" " * 60
        yield b" " * 60

    for content, limit in [
        (b" " * 101, "max_body_bytes"),
        (in_chunks(), "max_body_bytes"),
        (b'{"request": "eleven chars"}', "max_request_chars"),
    ]:
        response = await ann.post("/runs", content=content, headers=JSON)
        assert (refusal(response), limit in response.text) == ((413, "limit_exceeded"), True)


@pytest.mark.parametrize(("length", "status"), [(10, b"408"), (10**9, b"413")])
async def test_a_body_that_never_comes_is_not_waited_for(serve, length, status):
    ann, _ = await serve(limits=WebLimits(body_seconds=0.05))
    head = "POST /api/runs HTTP/1.1\r\nhost: x\r\nx-user: ann\r\ncontent-type: application/json\r\n"
    async with await anyio.connect_tcp("127.0.0.1", ann.base_url.port) as stream:
        await stream.send(f"{head}content-length: {length}\r\n\r\n".encode())
        assert (await stream.receive()).split()[1] == status


async def test_live_runs_are_bounded_for_each_and_in_all(serve):
    ann, bob = await serve(limits=WebLimits(max_runs=2, max_runs_per_principal=1))
    body, key = {"request": plan(write("x"))}, {"idempotency-key": "k"}
    first = await ann.start(write("x"), headers=key)
    assert refusal(await ann.post("/runs", json=body)) == (429, "limit_exceeded")
    assert await ann.start(write("x"), headers=key) == first
    await bob.start(write("x"))
    full = await bob.post("/runs", json=body, headers={"x-user": "cy"})
    assert (refusal(full), full.headers["retry-after"]) == ((503, "limit_exceeded"), "1")
    await ann.post(f"/runs/{first}/cancel")
    assert (await ann.post("/runs", json=body)).status_code == 202


async def test_open_access_is_not_held_to_one_principals_share(serve):
    ann, _ = await serve(authenticate=open_access, limits=WebLimits(max_runs_per_principal=1))
    assert await ann.start(write("x")) != await ann.start(write("x"))


async def test_the_oldest_finished_run_is_forgotten(serve):
    ann, _ = await serve(limits=WebLimits(max_finished_runs=1))
    paths = [f"/runs/{await ann.start(write('x'))}" for _ in range(2)]
    for path in paths:
        await ann.post(f"{path}/cancel")
    assert [(await ann.get(path)).status_code for path in paths] == [404, 200]


async def test_subscribers_are_bounded_and_a_refused_one_starts_no_run(serve, parrot):
    ann, bob = await serve(limits=WebLimits(max_subscribers=2, max_subscribers_per_principal=1))
    message = {"id": "m", "role": "user", "content": plan(write("x"))}
    async with ann.events("/commits"), bob.events("/commits"):
        assert refusal(await ann.get("/commits")) == (429, "limit_exceeded")
        body = {"threadId": "t", "runId": "r", "messages": [message]}
        full = await ann.post("/ag-ui", json=body, headers={"x-user": "cy"})
        assert refusal(full) == (503, "limit_exceeded")
    assert not parrot.requests


class Stalled:
    """A client, as the ASGI server shows one, that has stopped reading."""

    def __init__(self, app, path):
        self.stuck, self.gone = anyio.Event(), anyio.Event()
        scope = {"type": "http", "method": "GET", "path": path, "query_string": b""}
        scope["headers"] = [(b"x-user", b"ann")]
        self.served = asyncio.create_task(app(scope, self.receive, self.send))

    async def receive(self):
        await self.gone.wait()
        return {"type": "http.disconnect"}

    async def send(self, message):
        if b"data:" in message.get("body", b""):
            self.stuck.set()
            await anyio.sleep_forever()


async def test_a_stalled_or_vanished_client_harms_no_run_and_frees_its_place(parrot, desk):
    limits = WebLimits(max_subscribers=2)
    app = SceneApp(parrot.run(), desk, authenticate=by_header, edits=[Count], limits=limits)
    async with served(app) as url, Client(base_url=url, headers={"x-user": "ann"}) as ann:
        gate = parrot.hold()
        run_id = await ann.start(write("eggs"))
        vanishing, stalled = Stalled(app, f"/runs/{run_id}/events"), Stalled(app, "/commits")
        await vanishing.stuck.wait()
        await stalled.stuck.wait()
        assert refusal(await ann.get("/commits")) == (503, "limit_exceeded")
        vanishing.gone.set()
        await vanishing.served
        gate.set()
        assert (await ann.approve(run_id))["committed"]
    await stalled.served


async def test_closing_cancels_runs_ends_streams_and_leaves_no_task(parrot, desk):
    before = asyncio.all_tasks()
    app = SceneApp(parrot.run(), desk, authenticate=open_access)
    async with served(app) as url, Client(base_url=url) as client:
        run_id = await client.start(write("eggs"))
        async with (
            client.events("/commits") as commits,
            client.events(f"/runs/{run_id}/events") as run,
        ):
            await anext(commits)
            await app.aclose()
            assert [event async for event in commits] == []
            assert [event async for event in run][-1].data["status"] == "cancelled"
        assert refusal(await client.get("/scene")) == (503, "closing")
    assert asyncio.all_tasks() <= before


async def test_a_request_whose_body_arrives_after_closing_starts_no_run(parrot, desk):
    app = SceneApp(parrot.run(), desk, authenticate=open_access)

    async def late_body():  # in process, it is read only once the request has been let in
        await app.aclose()
        yield b'{"request": "x"}'

    async with Client(transport=httpx2.ASGITransport(app), base_url="http://localhost") as client:
        response = await client.post("/runs", content=late_body(), headers=JSON)
    assert refusal(response) == (503, "closing")
