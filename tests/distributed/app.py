"""The application that the tests' workers run. Its model and hooks leave traces in a folder.

A request is an amount, or `GATE:amount`: the Run then waits at that gate until the test opens it.
"""

import json
import os
import re
import time
from pathlib import Path

import anyio

import sergent as sg
from sergent.distributed import RunQueue
from sergent.flows import invoke, retry
from sergent.models.client import ModelError
from sergent.stores import Dispatcher, SqlStore
from sergent.testing import FunctionModel, finish
from tests.stores.stored_scene import Add, Board, open_board
from tests.stores.traces import note, noted

FOLDER = Path(os.environ["TRACES"])


def is_shut(gate, request):
    if request.startswith(f"{gate}:") and not (FOLDER / "open").exists():
        note(FOLDER / "waiting", request)
        return True
    return False


async def reply(asked):
    request = re.search(r"<<(.*?)>>", asked.messages[-1].content)[1]
    planning = "operations" in asked.schema["properties"]
    note(FOLDER / "calls", f"{'plan' if planning else 'intent'} {request}")
    if request == "refuse":
        raise ModelError("refusal", "The model would not.")
    if request == "bug":
        raise TypeError("a bug in the client")
    if not planning:
        return sg.Decision(proceed=request != "chat", message="Noted.")
    while is_shut("model", request):  # noqa: ASYNC110
        await anyio.sleep(0.05)
    return [Add(amount=int(request.rpartition(":")[2]))]


def hold_in_commit(commit):
    while commit.patch and is_shut("guard", commit.metadata.get("request", "")):
        time.sleep(0.05)


class HoldAfterCommit:
    def progress(self, snapshot):
        pass

    def finished(self, result):
        while is_shut("committed", result.request):
            time.sleep(0.05)


class Reset(sg.Operation[Board]):
    """An Operation that a later deployment adds."""

    def apply(self, scene, context):
        scene.total = 0


run = sg.configure_plan_capable_run(
    Board,
    model=FunctionModel(reply),
    operations=[Add, Reset] if os.environ.get("DEPLOYED") else [Add],
    view=lambda scene, context: f"<<{context.request}>>",
    observers=[HoldAfterCommit()],
)


class Quote(sg.OutsideLookup):
    """A price, which is another each time that it is asked for."""

    async def fetch(self, context):
        note(FOLDER / "quotes", context.request)
        return sg.Found(len(noted(FOLDER / "quotes")), citations=[sg.Citation("market")])


class Total(sg.SceneLookup[Board]):
    """The total."""

    def read(self, scene, context):
        return scene.total


async def reply_in_rounds(asked):
    texts = [message.content for message in asked.messages]
    request = [text for text in texts if text.startswith("Request: ")][-1].removeprefix("Request: ")
    number = 1 + sum(text.startswith("Results:") for text in texts)
    note(FOLDER / "calls", f"round {number} {request}")
    note(FOLDER / "prompts", json.dumps(texts))
    while number == 4 and is_shut("model", request):  # noqa: ASYNC110
        await anyio.sleep(0.05)
    return [[Quote()], [Total(), Quote()], [Add(amount=1)], finish("Added.", Add(amount=4))][
        number - 1
    ]


in_rounds = run.evolve(model=FunctionModel(reply_in_rounds), view=None, lookups=[Quote, Total])
store = SqlStore(os.environ["DATABASE"], outbox=True, poll_seconds=0.1, timeout=1)


def scenes(name):
    return open_board(None if name == "in-memory" else store, name, guards=[hold_in_commit])


queue = RunQueue(
    store,
    runs={"add": run, "rounds": in_rounds},
    scenes=scenes,
    step=retry if os.environ.get("RETRY") else invoke,
)
dispatcher = Dispatcher(store, lambda effect: note(FOLDER / "effects", effect.id), timeout=2)
