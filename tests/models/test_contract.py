"""What every ModelClient promises."""

import asyncio
import json

import anyio
import jsonschema
import pytest

import sergent as sg
from sergent.integrations.pydantic_ai import PydanticAIModel
from sergent.models import Account, CachingModel, Router
from sergent.models.request import Message
from sergent.testing import FunctionModel, ScriptedModel
from tests.models.calls import ANSWER, YES_OR_NO, Listener, ask, request
from tests.models.loopback import serving
from tests.models.ollama_wire import OLLAMA, serving_ollama
from tests.models.pydantic_ai_models import model_at
from tests.models.real_models import embedded
from tests.models.small_scene import Board, board, failed_with, model_call
from tests.models.wires import CHAT, WIRES

ENOUGH = 8  # replies for any one test
WRAPPERS = ["route", "memory", "folder", "pydantic-ai"]
EMBEDDED = pytest.param("embedded", marks=pytest.mark.slow)


def through_a_router(server):
    router = Router(accounts={"team": Account(provider=CHAT.provider, base_url=server.url)})
    router.assign("team/acme-4")
    return router.route()


@pytest.fixture(
    params=[*WIRES, "ollama", *WRAPPERS, "scripted", "function", EMBEDDED],
)
def model(request, tmp_path):
    wire = {**WIRES, "ollama": OLLAMA}.get(request.param, CHAT)
    with serving_ollama() if wire is OLLAMA else serving(wire) as server:
        server.script(*[wire.reply(ANSWER)] * ENOUGH)
        others = {
            "route": lambda: through_a_router(server),
            "memory": lambda: CachingModel(server.model()),
            "folder": lambda: CachingModel(server.model(), folder=tmp_path),
            "pydantic-ai": lambda: PydanticAIModel(model_at(server)),
            "scripted": lambda: ScriptedModel(*[ANSWER] * ENOUGH),
            "function": lambda: FunctionModel(lambda _: ANSWER),
            "embedded": embedded,
        }
        yield others.get(request.param, server.model)()


def question():
    """With an example, a tiny model answers without padding."""
    turns = [("user", "Is ice cold?"), ("assistant", ANSWER), ("user", "Is fire hot?")]
    return request(messages=tuple(Message(*turn) for turn in turns))


def streams(model):
    """The test doubles answer in one piece, and leave the delta to the Run."""
    return not isinstance(model, ScriptedModel | FunctionModel)


def check(model, reply, listener):
    jsonschema.validate(json.loads(reply.text), YES_OR_NO)
    assert listener.heard["text"] == (reply.text if streams(model) else "")
    assert listener.failures == []


def test_it_streams_the_text_that_it_returns_on_any_loop(model):
    assert model.name
    for backend in ("asyncio", "trio"):
        asked, listener = question(), Listener()
        check(model, anyio.run(model.complete, asked, listener, backend=backend), listener)
        assert asked == question()


def test_calls_at_once_stay_apart(model):
    listeners = [Listener(), Listener()]

    async def both():
        return await asyncio.gather(*(model.complete(question(), one) for one in listeners))

    for reply, listener in zip(asyncio.run(both()), listeners, strict=True):
        check(model, reply, listener)


def test_cancelling_interrupts_a_stream_and_the_next_call_works(model):
    async def interrupted():
        with anyio.CancelScope() as scope:
            await model.complete(question(), Listener(on_delta=scope.cancel))
        return scope.cancelled_caught

    assert asyncio.run(interrupted()) == streams(model)
    listener = Listener()
    check(model, ask(model, question(), listener), listener)


def test_a_reply_past_the_limit_fails_the_run_and_is_not_recorded(model):
    run = sg.configure_intent_only_run(
        Board, model=model, intent=sg.model_intent_source(), limits=sg.Limits(max_reply_bytes=5)
    )
    result = sg.run_blocking(run, board(), "Go.")
    assert failed_with(result) == "limit_exceeded"
    assert "max_reply_bytes" in result.error.message
    assert not model_call(result)["payloads"]["raw_response"]
