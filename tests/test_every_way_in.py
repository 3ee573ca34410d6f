"""Each feature of a Run works through each way of starting one."""

import contextlib
from functools import partial
from typing import Annotated, Any, NamedTuple

import anyio
import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.distributed import RunQueue
from sergent.flows import invoke, lookup_reply, retry, with_lookups
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.session import MemorySessionStore, Session
from sergent.testing import FunctionModel, finish
from sergent.web import SceneApp
from tests.web.serving import Client, events_in, served

pytestmark = pytest.mark.anyio

ANN = Principal("ann")


@pytest.fixture
def anyio_backend():
    return "asyncio"


class Hotel(BaseModel):
    guests: dict[str, str]


class FreeRooms(sg.SceneLookup[Hotel]):
    """The rooms that nobody has."""

    def read(self, scene, context):
        return f"free: {[room for room, guest in scene.guests.items() if not guest]}"


class Weather(sg.OutsideLookup):
    """Tomorrow's weather."""

    async def fetch(self, context):
        return sg.Found("drizzle", citations=[sg.Citation("forecast")])


class Book(sg.Operation[Hotel]):
    """Book a room."""

    room: str

    def apply(self, scene, context):
        if scene.guests[self.room]:
            raise sg.Reject("That room is taken.")
        scene.guests[self.room] = context.target if isinstance(context.target, str) else "someone"


class Evict(sg.Operation[Hotel]):
    """Empty a room."""

    room: str

    def apply(self, scene, context):
        scene.guests[self.room] = ""


class BookBeside(sg.Operation[Hotel]):
    """Book the room after a guest's."""

    room: Annotated[str, sg.KeyOf("guests")]

    def apply(self, scene, context):
        Book(room=str(int(self.room) + 1)).apply(scene, context)


def with_intent_model(run):
    """Its replies are not among the desk's, so to ask the wrong model fails the Run."""
    decider = FunctionModel(lambda request: sg.Decision(proceed=True, message="By another."))
    return run.evolve(intent=sg.model_intent_source(model=decider))


TAKEN, FREE, OTHER = Book(room="1"), Book(room="2"), Book(room="3")
LOOKUPS = [FreeRooms, Weather]
IN_ROUNDS = {"lookups": LOOKUPS}


async def overtaken(desk):
    """A plan for a room that someone else takes meanwhile."""
    async with desk.authority.aedit() as draft:
        draft.scene.guests["3"] = "quicker"
    return [OTHER]


class Feature(NamedTuple):
    replies: list
    told: list
    """What the model's last prompt must hold."""
    options: Any = ()
    message: str | None = None
    step: Any = invoke
    requests: tuple = ("Book a room",)
    target: str | None = None
    governed: bool = False
    wrap: Any = lambda run: run


FEATURES = {
    "lookups": Feature(
        [[FreeRooms(), Weather()], finish("Room 2.", FREE)],
        ["free: ['2', '3']", "drizzle"],
        IN_ROUNDS,
        "Room 2.",
    ),
    "with_lookups": Feature(
        [lookup_reply(FreeRooms(), Weather()), lookup_reply(), [FREE]],
        ["free: ['2', '3']", "drizzle"],
        wrap=lambda run: with_lookups(run, LOOKUPS),
    ),
    "rounds": Feature(
        [finish("Room 1.", TAKEN), [FREE], finish("Room 2.")],
        ["That room is taken.", "Done. Changes"],
        {"max_rounds": 3},
        "Room 2.",
    ),
    "retry": Feature(
        [[TAKEN], overtaken, [FREE]], ["That room is taken.", '"3":"quicker"'], step=retry
    ),
    "conversation": Feature(
        [[Weather()], finish("Take a coat."), finish("Room 2.", FREE)],
        ["Will it rain?", "Take a coat.", "drizzle"],
        IN_ROUNDS,
        "Room 2.",
        requests=("Will it rain?", "Then book a room"),
    ),
    "target": Feature([[FREE]], ['Target: "bea"'], {"targeting": sg.Targeting()}, target="bea"),
    "choices": Feature(
        [[BookBeside(room="1")]],
        ['Choices for guests:\n- "1"'],
        wrap=lambda run: run.evolve(operations=[Book, Evict, BookBeside]),
    ),
    "intent model": Feature([[FREE]], ["By another."], wrap=with_intent_model),
    "policy": Feature([[FREE]], ["Book a room."], governed=True),
    "all at once": Feature(
        [[Weather()], finish("Take a coat."), "not JSON", [Evict(room="1")], finish("Yes.", FREE)],
        ["Take a coat.", "drizzle", "one JSON object, but", "not granted evict", 'Target: "bea"'],
        IN_ROUNDS | {"targeting": sg.Targeting()},
        "Yes.",
        step=retry,
        requests=("Will it rain?", "Then book a room"),
        target="bea",
        governed=True,
    ),
}


class Desk:
    """An application that has one feature."""

    def __init__(self, feature, store):
        self.feature, self.store, self.prompts = feature, store, []
        self.in_conversation = len(feature.requests) > 1
        self.run = feature.wrap(
            sg.configure_plan_capable_run(
                Hotel,
                model=FunctionModel(self.reply),
                operations=[Book, Evict],
                intent=sg.pass_through_intent_source(),
                **dict(feature.options),
            )
        )
        self.policy = self.actor = None
        make = partial(sg.SharedSceneAuthority, store=store)
        if feature.governed:
            grant = Grant(operations=[Book])
            self.policy = Policy(ceiling=grant, default=grant, store=SqlPolicyStore(store))
            self.actor, make = self.policy.acting_as(ANN), self.policy.authority
        hotel = Hotel(guests={"1": "al", "2": "", "3": ""})
        self.authority = make(hotel, name="hotel", policy="rebase")

    async def reply(self, request):
        self.prompts.append("\n".join(message.content for message in request.messages))
        reply = self.feature.replies[len(self.prompts) - 1]
        return await reply(self) if callable(reply) else reply


# Each way gives a function from a request to the message for the person.


@contextlib.asynccontextmanager
async def by_invoke_run(desk):
    messages = []

    async def ask(request):
        given = desk.run, desk.authority, request
        options = {"target": desk.feature.target, "messages": messages}
        if desk.feature.step is not invoke:
            result = (await desk.feature.step(*given, actor=desk.actor, **options)).result
        elif desk.actor:
            result = await (await desk.actor.start(*given, **options))
        else:
            result = await sg.invoke_run(*given, **options)
        # With no session, what a later Run is told is up to its caller.
        found = [call["text"] for call in calls_in(result.run_record.to_dict())]
        told = " ".join([*found, result.terminal_message or ""])
        messages.extend([sg.Message("user", request), sg.Message("assistant", told)])
        return result.terminal_message

    yield ask


def calls_in(record):
    inputs = [step["input"] for step in record["steps"] if step["name"] == "execution_plan"]
    return [call for each in inputs if each for call in each["value"]["calls"]]


@contextlib.asynccontextmanager
async def in_a_session(desk):
    options = {"actor": desk.actor, "target": desk.feature.target, "step": desk.feature.step}
    session = Session(desk.run, desk.authority, **options)

    async def ask(request):
        return (await session.chat(request)).result.terminal_message

    yield ask


@contextlib.asynccontextmanager
async def client_of(desk):
    app = SceneApp(
        desk.run,
        desk.authority,
        authenticate=lambda request: ANN,
        policy=desk.policy,
        review=False,
        step=desk.feature.step,
        sessions=MemorySessionStore() if desk.in_conversation else None,
        target=(lambda given, principal: given["guest"]) if desk.feature.target else None,
    )
    async with served(app) as url, Client(base_url=url, verify=False, trust_env=False) as client:
        yield client, desk.feature.target and {"guest": desk.feature.target}


@contextlib.asynccontextmanager
async def over_http(desk):
    async with client_of(desk) as (client, target):

        async def ask(request):
            body = {"request": request, "target": target}
            body |= {"session_id": "s"} if desk.in_conversation else {}
            started = (await client.post("/runs", json=body)).raise_for_status().json()
            return (await client.until(started["run_id"], "result"))["message"]

        yield ask


@contextlib.asynccontextmanager
async def over_ag_ui(desk):
    async with client_of(desk) as (client, target):

        async def ask(request):
            body = {
                "threadId": "a thread",
                "runId": request,
                "messages": [{"id": "m", "role": "user", "content": request}],
                "forwardedProps": {"target": target},
            }
            response = (await client.post("/ag-ui", json=body)).raise_for_status()
            events = [event.data async for event in events_in(response)]
            [said] = [each["delta"] for each in events if each["type"] == "TEXT_MESSAGE_CONTENT"]
            return None if said.startswith("Committed as revision") else said

        yield ask


@contextlib.asynccontextmanager
async def on_a_worker(desk):
    queue = RunQueue(
        desk.store, runs={"run": desk.run}, scenes=lambda _: desk.authority, step=desk.feature.step
    )
    options = {"actor": desk.actor, "target": desk.feature.target}
    options |= {"session_id": "s"} if desk.in_conversation else {}

    async def ask(request):
        run_id = await queue.submit("run", "hotel", request, **options)
        return (await queue.result(run_id)).terminal_message

    with contextlib.closing(queue), queue.worker("worker"):
        yield ask


ON_A_WORKER = pytest.param(on_a_worker, marks=pytest.mark.slow)


@pytest.mark.parametrize("way", [by_invoke_run, in_a_session, over_http, over_ag_ui, ON_A_WORKER])
@pytest.mark.parametrize("name", FEATURES)
async def test_each_feature_works_through_each_way_in(name, way, open_store, sqlite_url):
    feature, store = FEATURES[name], open_store(sqlite_url, poll_seconds=0.05)
    desk = await anyio.to_thread.run_sync(Desk, feature, store)
    async with way(desk) as ask:
        messages = [await ask(request) for request in feature.requests]

    guests = (await desk.authority.aread()).scene.guests
    assert (guests["1"], guests["2"]) == ("al", feature.target or "someone")
    assert messages[-1] == feature.message
    assert len(desk.prompts) == len(feature.replies)
    assert [text for text in feature.told if text not in desk.prompts[-1]] == []
    assert ("Empty a room." in desk.prompts[-1]) != feature.governed
    if feature.governed:
        allowed = [each for each in await desk.policy.audit() if each.decision == "allowed"]
        assert [each.principal for each in allowed] == ["ann"]
