"""One client, many calls: across tasks, threads and event loops."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import anyio
import pytest

from sergent.models.slots import Slots
from tests.models.calls import ANSWER, AT_ONCE, ONE_TRY, Listener, ask, error_of, request
from tests.models.loopback import HANG, PATIENCE
from tests.models.wires import CHAT, MESSAGES, speaking


def ready_client(server, *, blocking=False):
    import anthropic
    import openai

    sdk, name = (anthropic, "Anthropic") if server.wire is MESSAGES else (openai, "OpenAI")
    make = getattr(sdk, name if blocking else f"Async{name}")
    return make(api_key=server.wire.key, base_url=server.url, default_headers={"x-mine": "1"})


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_a_loop_keeps_one_connection_and_closes_it_when_it_ends(server, wire, backend):
    server.script(*[wire.reply(ANSWER)] * 3)
    model = server.model()

    async def three_calls():
        return [(await model.complete(request(), Listener())).text for _ in range(3)]

    assert anyio.run(three_calls, backend=backend) == [ANSWER] * 3
    assert server.connections == 1
    assert server.client_left.wait(PATIENCE)


@pytest.mark.parametrize("ready", [False, True], ids=["own", "ready"])
def test_a_client_outlives_its_loops(server, wire, ready):
    server.script(*[wire.reply(ANSWER)] * 4)
    model = server.model(retry=ONE_TRY)
    if ready:
        model = wire.adapter(wire.model, client=ready_client(server), retry=ONE_TRY)
    for backend in ("asyncio", "asyncio", "trio", "asyncio"):
        assert anyio.run(model.complete, request(), Listener(), backend=backend).text == ANSWER
    assert len(server.requests) == 4


def test_a_ready_client_keeps_its_set_up_but_not_its_retries(server, wire):
    client = ready_client(server)
    server.script(*[wire.error(500, "api_error", f"Sorry, {wire.key}")] * 9)
    error = error_of(wire.adapter(wire.model, client=client, retry=AT_ONCE))
    assert [received.headers["x-mine"] for received in server.requests] == ["1"] * 3
    assert wire.key not in error.message
    assert client.max_retries == 2


def test_wiring_mistakes_raise_where_they_are_made(server, wire):
    with pytest.raises(TypeError, match=r"must be an \w+\.Async"):
        wire.adapter("m", client=ready_client(server, blocking=True))
    with pytest.raises(ValueError, match="one or the other"):
        server.model(client=ready_client(server))
    with pytest.raises(ValueError, match="http or https"):
        server.model(base_url="localhost:8080")
    with pytest.raises(ValueError, match="max_concurrent_calls"):
        server.model(max_concurrent_calls=0)
    with pytest.raises(TypeError, match="RetryPolicy"):
        server.model(retry=3)


@pytest.mark.anyio
async def test_an_endless_reply_is_dropped_at_the_limit(server, wire):
    server.script([*wire.opening("é" * 100), HANG])
    model = server.model()
    with pytest.raises(Exception, match="limit of 150 bytes") as caught:
        await model.complete(request(max_reply_bytes=150), Listener())
    assert (caught.value.kind, caught.value.reply.text) == ("limit_exceeded", "")
    assert await anyio.to_thread.run_sync(server.client_left.wait, PATIENCE)


@speaking(CHAT)
def test_the_limit_on_concurrent_calls_holds_across_threads(server, wire):
    pair = threading.Barrier(2, timeout=PATIENCE)
    in_flight, seen = [], []

    def arrive():
        in_flight.append(1)
        seen.append(len(in_flight))
        pair.wait()
        in_flight.pop()

    server.script(*[[arrive, *wire.reply(ANSWER)]] * 8)
    model = server.model(max_concurrent_calls=2, retry=ONE_TRY)
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(ask, [model] * 8))
    assert [reply.text for reply in replies] == [ANSWER] * 8
    assert max(seen) == 2


def test_slots_go_in_order_and_a_cancelled_waiter_keeps_none():
    slots, entered = Slots(1), []

    async def enter(number):
        async with slots.held():
            entered.append(number)

    async def main():
        async with slots.held():
            waiters = [asyncio.create_task(enter(number)) for number in range(4)]
            await anyio.wait_all_tasks_blocked()
            assert entered == []
            waiters[1].cancel()
        waiters[0].cancel()  # after it was told that its turn had come
        await asyncio.wait(waiters)

    asyncio.run(main())
    assert entered == [2, 3]
