"""A stockroom with a lookup of each kind, for the tests of Runs of several rounds."""

import json

import anyio
from pydantic import BaseModel, model_validator

import sergent as sg
from sergent.testing import FunctionModel, ScriptedModel


class Stock(BaseModel):
    counts: dict[str, int]
    orders: dict[str, str] = {}

    @model_validator(mode="after")
    def has_room(self):
        if sum(self.counts.values()) > 1000:
            raise ValueError("The room is full.")
        return self


class Take(sg.Operation[Stock]):
    """Take items out of stock."""

    item: str
    count: int = 1

    def apply(self, scene, context):
        scene.counts[self.item] -= self.count  # before it refuses, which must leave no trace
        if scene.counts[self.item] < 0:
            raise sg.Reject(f"There are too few {self.item}.")
        context.emit({"took": self.item})


class Order(sg.Operation[Stock], risk="communications"):
    """Order an item from the supplier."""

    item: str

    def apply(self, scene, context):
        order_id = context.new_id("order")
        scene.orders[order_id] = self.item
        context.report(order_id)


class CountOf(sg.SceneLookup[Stock]):
    """How many of an item are in stock."""

    item: str

    def read(self, scene, context):
        return sg.Found(f"{scene.counts[self.item]} left", citations=[sg.Citation(self.item)])


class PriceOf(sg.OutsideLookup):
    """What the supplier asks for an item."""

    item: str

    async def fetch(self, context):
        if self.item == "gold":
            raise sg.Reject("Nobody sells it.")
        return sg.Found("3 cents", citations=[sg.Citation("catalogue")])


NUT, BOLT, TOO_MANY = Take(item="nuts"), Take(item="bolts"), Take(item="nuts", count=99)
NUTS, BOLTS, PRICE = CountOf(item="nuts"), CountOf(item="bolts"), PriceOf(item="nuts")
FULL = {"nuts": 5, "bolts": 9}


def new_stock(policy="rebase"):
    return sg.SharedSceneAuthority(Stock(counts=FULL), policy=policy)


def counts(stock):
    return stock.read().scene.counts


def recount(stock, item, count):
    with stock.edit() as draft:
        draft.scene.counts[item] = count


def in_rounds(*replies, **options):
    defaults = {
        "model": ScriptedModel(*replies),
        "operations": [Take, Order],
        "lookups": [CountOf, PriceOf],
    }
    return sg.configure_plan_capable_run(Stock, **defaults | options)


def by_round(*replies):
    """A model that any number of Runs can share. A reply may be a function of the request."""

    def answer(request):
        reply = replies[sum(m.content.startswith('{"calls"') for m in request.messages)]
        return reply(request) if callable(reply) else reply

    return FunctionModel(answer)


def raw(*calls, next="continue", message=""):
    return json.dumps({"calls": calls, "next": next, "message": message})


def told(run):
    """What the model was told after each of its replies but the last."""
    return [request.messages[-1].content for request in run.model.requests[1:]]


async def settled(run, stock, request="Take a nut", **options):
    async with anyio.create_task_group() as group:
        return await sg.invoke_run(run, stock, request, task_group=group, **options)


def assert_nothing_came_of(result, stock, kind):
    assert (result.error and result.error.kind) == kind, result
    assert (result.committed, result.terminal_message, result.effects) == (False, None, ())
    assert result.run_record.to_dict()["outcome"]["terminal"] is None
    assert [entry for entry in stock.history() if entry.run_id == result.run_id] == []
