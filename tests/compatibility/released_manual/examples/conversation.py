"""A conversation about a basket, kept in a folder and resumed. The model is scripted."""

import asyncio
import tempfile

from pydantic import BaseModel

import sergent as sg
from sergent.policy import Principal
from sergent.session import FolderSessionStore, Session, authenticate, log_turns, rate_limit
from sergent.testing import ScriptedModel


class Basket(BaseModel):
    sizes: dict[str, str]


class Remove(sg.Operation[Basket]):
    """Take an item out of the basket."""

    item: str

    def apply(self, scene: Basket, context: sg.Context) -> None:
        del scene.sizes[self.item]


model = ScriptedModel(  # or "anthropic/claude-sonnet-5-5"
    [Remove(item="cap"), Remove(item="sock"), Remove(item="coat")],
    [Remove(item="cap"), Remove(item="sock")],
)
run = sg.configure_plan_capable_run(
    Basket, model=model, operations=[Remove], intent=sg.pass_through_intent_source()
)
basket = sg.SharedSceneAuthority(Basket(sizes={"cap": "small", "sock": "small", "coat": "large"}))
middleware = [
    log_turns(),
    authenticate({"ann's token": Principal("ann")}.get),
    rate_limit(10, seconds=60),
]


def open_session(folder: str) -> Session[Basket]:
    store = FolderSessionStore(folder)
    return Session(run, basket, session_id="tidy-up", store=store, middleware=middleware)


async def main(folder: str) -> None:
    first = open_session(folder)
    await first.chat("Clear out my basket", credentials="ann's token", approve=lambda _: False)

    resumed = open_session(folder)
    async with resumed.stream("No, only the small ones", credentials="ann's token") as stream:
        async for delta in stream:
            print(delta, end="", flush=True)
    print()
    for turn in await resumed.history():
        print(f"{turn.request}: {turn.outcome}")
    print("Left:", *basket.read().scene.sizes)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(temporary))
