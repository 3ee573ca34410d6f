"""An application with lookups, and Runs and Transactions of it that end in every way."""

import json
from collections import OrderedDict
from contextlib import suppress
from datetime import date
from decimal import Decimal

import attrs
from pydantic import BaseModel

import sergent as sg
from sergent.flows import lookup_reply, with_lookups
from sergent.lifecycle.blocking import block_on
from sergent.models import ModelError, Tokens
from sergent.testing import ScriptedModel, finish, give_up
from sergent_harness import RecordFile, read_runs

fetched = []


class Shop(BaseModel):
    stock: dict[str, int]
    orders: dict[str, str] = {}


class Order(sg.Operation[Shop]):
    """Order one of an item."""

    item: str

    def apply(self, scene, context):
        order = context.new_id("order")
        if self.item.startswith("crash"):
            raise RuntimeError(self.item)
        if not scene.stock.get(self.item):
            raise sg.Reject(f"There is no {self.item} left for {order}.")
        scene.stock[self.item] -= 1
        scene.orders[order] = self.item
        context.emit({"ordered": self.item, "because": getattr(context.intent, "message", None)})
        context.report(order)


class Restock(sg.Operation[Shop]):
    """Add to the stock of an item."""

    item: str
    count: int = 1

    def apply(self, scene, context):
        scene.stock[self.item] = scene.stock.get(self.item, 0) + self.count


class Count(sg.SceneLookup[Shop]):
    """How many of an item there are."""

    item: str

    def read(self, scene, context):
        return {self.item: scene.stock[self.item]}


class Price(sg.OutsideLookup):
    """Ask the supplier."""

    item: str
    currency: str = "EUR"

    async def fetch(self, context):
        fetched.append(self.item)
        if self.item.startswith("crash"):
            raise ConnectionError(self.item)
        if self.item.startswith("no "):
            raise sg.Reject(f"The supplier has {self.item}.")
        if self.item == "when":
            return date(2026, 1, len(fetched) % 28 + 1)
        quote = OrderedDict(price=len(fetched), item=self.item)  # never the same twice
        return sg.Found(quote, citations=[sg.Citation(f"list of {self.item}", self.item)])


def not_too_many(transition):
    return [f"too many {item}" for item, count in transition.after.stock.items() if count > 50]


class Billed(ScriptedModel):
    """Each reply takes 120 tokens and costs a cent. Past the last one, the provider is down."""

    name = "acme/billed"

    async def complete(self, request, listener):
        try:
            reply = await super().complete(request, listener)
        except ModelError:
            raise ModelError("provider_unavailable", "Overloaded.", retryable=True) from None
        return attrs.evolve(reply, tokens=Tokens(input=100, output=20), cost=Decimal("0.01"))


RULES = {"operations": [Order, Restock], "checks": [not_too_many]}
kit = sg.configure_toolkit(Shop, lookups=[Count, Price], **RULES)
run = sg.configure_plan_capable_run(
    Shop, model=Billed(), lookups=[Count, Price], max_rounds=4, **RULES
)
one_plan = sg.configure_plan_capable_run(Shop, model=Billed(), view=lambda s, c: "Open.", **RULES)
researching = with_lookups(one_plan, [Count, Price])


class CountOneMore(Count, call="count"):
    """How many of an item there are."""

    def read(self, scene, context):
        return {self.item: scene.stock[self.item] + 1}


class NoOrder(Order, call="order"):
    """Order one of an item."""

    def apply(self, scene, context):
        raise sg.Reject("Closed.")


miscounting = run.evolve(lookups=[CountOneMore, Price])


def shop(item="tea"):
    return Shop(stock={item: 2, "unseen": 7})


def raw(*calls, next="continue"):
    return json.dumps({"calls": calls, "next": next, "message": ""})


def three_rounds(item="tea"):
    return [
        [Count(item=item), Price(item=item)],
        [Order(item=item), Order(item=f"no {item}"), Restock(item=item)],
        finish(f"Ordered {item}.", Restock(item=item, count=5)),
    ]


def research(item="tea"):
    asking = lookup_reply(Count(item=item), Price(item=item)), lookup_reply()
    return [*asking, sg.Decision(proceed=True), [Order(item=item)]]


def ask(observer, *replies, using=run, scene=None, request="Order some", **options):
    scripted = using.evolve(model=Billed(*replies))
    return sg.run_blocking(scripted, scene or shop(), request, observers=[observer], **options)


def transact(observer, work, scene=None, using=kit, **options):
    """`work(tx)` makes the calls, and commits or does not."""

    async def main():
        async with sg.begin(using, scene or shop(), observers=[observer], **options) as tx:
            await work(tx)
            return tx

    with suppress(sg.Conflict, RuntimeError, ConnectionError):
        return block_on(main)


def recorded(folder, make, capture="full"):
    """The Runs that `make(observer)` records."""
    with RecordFile(folder, capture=capture) as records:
        make(records)
    return list(read_runs(records.path))


def every_run_of_rounds(observer, item="tea"):
    """`item` turns up in the Scene, operands, answers, citations, errors and made-up names."""

    def go(*replies, **options):
        return ask(observer, *replies, scene=shop(item), request=f"Order {item}", **options)

    order, crash = Order(item=item), f"crash {item}"
    return [
        go(*three_rounds(item)),
        go([Price(item=item), Price(item=item), Price(item="when")], finish(f"{item} is dear.")),
        go([Price(item=f"no {item}")], [Count(item=f"no {item}")], give_up(f"No {item}.")),
        go([order], give_up("")),
        go([], [order], [order], [order]),
        go(raw({"call": item, item: item}), raw({"call": "price", item: 1}), finish("", order)),
        go(
            finish("Many.", Restock(item=item, count=60)),
            finish("Fewer.", Restock(item=item, count=-20)),
        ),
        go([order], f"Sorry, {item}"),
        go([order]),
        go([order, Order(item=crash)]),
        go([Price(item=item)], [order, Price(item=crash)]),
        go(finish("Asked.", order), approve=lambda preview: False),
        go(finish("Shown.", order), commit=False),
    ]


def every_transaction(observer, item="tea"):
    order, crash = Order(item=item), f"crash {item}"
    authority = sg.SharedSceneAuthority(shop(item), policy="rebase")

    def go(*calls, commit=True, drop=None, meanwhile=None, **options):
        async def work(tx):
            for call in calls:
                await (tx.view() if call == "view" else tx.call(*call))
            if drop is not None:
                await tx.drop(tx.steps[drop])
            if meanwhile:
                async with authority.aedit() as draft:
                    draft.scene.stock[item] += meanwhile
            if commit:
                await tx.commit()

        return transact(observer, work, options.pop("scene", shop(item)), **options)

    go("view", [Count(item=item)], [Price(item=item)], [order], ["restock", {"item": item}])
    go([item, {item: item}], ["order", f"{{{item}"], ["order", {"z": 1, item: 2}], [order])
    go([order], [order], [order], [Price(item=f"no {item}")], drop=0)
    go([Count(item=item)])
    go([order], [Restock(item=item, count=60)])
    go([order], [Order(item=crash)])
    go([order], [Price(item=crash)])
    go([Count(item=item)], [order], scene=authority, meanwhile=3)
    calls = [order], [Price(item=item)], [Order(item=f"no {item}")], [order], [Restock(item=item)]
    left = go(*calls, "view", drop=0, commit=False, scene=authority)
    patch = kit.load_patch(left.patch.to_json())
    go([Order(item=f"no {item}")], [order], drop=3, patch=patch, scene=authority)
    for plan in [order, Restock(item=item)], [order] * 3:
        sg.apply_blocking(kit, shop(item), plan, observers=[observer])
