"""What workers run on an application's own tables. See `app.py` for its gates and traces."""

import json
import os
from enum import StrEnum

import anyio
import sqlalchemy as sa

import sergent as sg
from sergent.distributed import RunQueue
from sergent.flows import invoke, retry
from sergent.policy import Grant, Policy, SqlPolicyStore
from sergent.stores import SqlStore, SqlTables
from sergent.testing import FunctionModel, finish
from tests.distributed.app import FOLDER, HoldAfterCommit, hold_in_commit, is_shut
from tests.stores.traces import note
from tests.tables.shop import OPERATIONS, TABLES, Bill, LivingIn, Move, Shop, open_shop


class Code(StrEnum):
    NONE = "none"


def view(scene, context):
    assert Code.NONE not in scene.customers  # a key of a class that the store does not know
    return f"<<{context.request}>> {scene.customers[2].city}"


def plan(asked):
    note(FOLDER / "calls", asked.messages[-1].content.partition(">> ")[2].split()[0])
    return [Move(customer=1, city="Rome")]


async def reply_in_rounds(asked):
    texts = [message.content for message in asked.messages]
    request = [text for text in texts if text.startswith("Request: ")][-1].removeprefix("Request: ")
    number = 1 + sum(text.startswith("Results:") for text in texts)
    note(FOLDER / "calls", number)
    note(FOLDER / "prompts", json.dumps(texts))
    while number == 4 and is_shut("model", request):  # noqa: ASYNC110
        await anyio.sleep(0.05)
    calls = [LivingIn(city="bergen")], [Move(customer=1, city="Rome"), Bill(customer=1, cents=250)]
    return [*calls, [LivingIn(city="rome")], finish("Billed.")][number - 1]


once = sg.configure_plan_capable_run(
    Shop,
    model=FunctionModel(plan),
    intent=sg.pass_through_intent_source(),
    operations=OPERATIONS,
    view=view,
    rebase="view",
    observers=[HoldAfterCommit()],
)
in_rounds = once.evolve(model=FunctionModel(reply_in_rounds), view=None, lookups=[LivingIn])

url = os.environ["DATABASE"]
if os.environ.get("BORROWED"):
    url = sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"))
store = SqlStore(url, poll_seconds=0.05)
policy = Policy(
    ceiling=Grant(operations="*"), default=Grant(operations=[Move]), store=SqlPolicyStore(store)
)


def scenes(name):
    if name == "governed":
        return policy.authority(SqlTables(Shop, tables=TABLES), name=name, policy="rebase")
    return open_shop(store, name=name, guards=[hold_in_commit])


queue = RunQueue(
    store,
    runs={"once": once, "rounds": in_rounds},
    scenes=scenes,
    step=retry if os.environ.get("RETRY") else invoke,
)
