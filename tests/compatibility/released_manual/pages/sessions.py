import asyncio
from pydantic import BaseModel
import sergent as sg
from sergent.session import FolderSessionStore, Session
from sergent.testing import ScriptedModel

class Basket(BaseModel):
    sizes: dict[str, str]

class Remove(sg.Operation[Basket]):
    """Take an item out of the basket."""
    item: str

    def apply(self, scene: Basket, context: sg.Context) -> None:
        del scene.sizes[self.item]

model = ScriptedModel([Remove(item="cap"), Remove(item="coat")], [Remove(item="cap")])
run = sg.configure_plan_capable_run(
    Basket, model=model, operations=[Remove], intent=sg.pass_through_intent_source()
)
basket = sg.SharedSceneAuthority(Basket(sizes={"cap": "small", "coat": "large"}))
session = Session(run, basket, session_id="tidy-up", store=FolderSessionStore("sessions"))

async def talk() -> None:
    await session.chat("Clear out my basket", approve=lambda preview: False)
    async with session.stream("No, only the small ones") as stream:
        async for delta in stream:
            print(delta, end="")
    assert (await stream.reply()).result.committed
    assert [turn.outcome for turn in await session.history()] == ["declined", "committed"]

asyncio.run(talk())

from sergent.policy import Principal
from sergent.session import authenticate, log_turns, rate_limit

tokens = {"ann's token": Principal("ann")}
middleware = [log_turns(), authenticate(tokens.get), rate_limit(10, seconds=60)]
try:
    asyncio.run(Session(run, basket, middleware=middleware).chat("Hi", credentials="a guess"))
except sg.Reject as refusal:
    assert refusal.kind == "unauthenticated"

from sergent.session import ask

model = ScriptedModel('{"answer": "Oslo"}', '{"answer": [2, 3, 5]}')
assert asyncio.run(ask(model, "Norway's capital?")) == "Oslo"
assert asyncio.run(ask(model, "Three primes", returns=list[int])) == [2, 3, 5]
