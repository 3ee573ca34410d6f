"""A support desk over the retail shop: it looks up orders, asks before a refund, and emails.

Run `python -m examples.support_desk` and answer its questions. The model is scripted, unless you
name one with `--model`.
"""

import argparse
import asyncio
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import anyio.to_thread
from pydantic import BaseModel

import sergent as sg
from examples.retail.operations import CancelPendingOrder, ModifyPendingOrderAddress
from examples.retail.shop import Shop
from sergent.flows import Citation, Found, SceneLookup, lookup_reply, with_lookups
from sergent.policy import Grant, Policy, Principal
from sergent.session import Session
from sergent.testing import ScriptedModel


class Email(BaseModel):
    to: str
    body: str


class FindOrders(SceneLookup[Shop]):
    """The customer's orders that have this status."""

    status: Literal["pending", "delivered", "cancelled"]

    def read(self, scene: Shop, context: sg.Context[str]) -> Found:
        orders = [scene.orders[order_id] for order_id in scene.users[context.target].orders]
        found = {
            order.order_id: {item.name: item.price for item in order.items}
            for order in orders
            if order.status == self.status
        }
        return Found(found, citations=[Citation(f"order {order_id}") for order_id in found])


class Refund(CancelPendingOrder):
    """Cancel a pending order, refund it, and confirm that by email."""

    def apply(self, scene: Shop, context: sg.Context[str]) -> None:
        super().apply(scene, context)
        history = scene.orders[self.order_id].payment_history
        total = sum(entry.amount for entry in history if entry.transaction_type == "refund")
        body = f"We have cancelled {self.order_id} and refunded ${total:.2f}."
        context.emit(Email(to=scene.users[context.target].email, body=body))


def only_their_own(scene: Shop, plan: Sequence[Any], context: sg.Context[str]) -> Iterator[str]:
    for operation in plan:
        if operation.order_id not in scene.users[context.target].orders:
            yield f"The customer has no order {operation.order_id}."


def configure(model: str | sg.ModelClient) -> sg.PlanCapableRun[Shop]:
    run = sg.configure_plan_capable_run(
        Shop,
        model=model,
        operations=[Refund, ModifyPendingOrderAddress],
        instructions="You work at a shop's support desk, for one customer.",
        view=lambda scene, context: scene.users[context.target].name,
        check_plan=only_their_own,
        rebase="view",
    )
    return with_lookups(run, [FindOrders], rounds=2)


def small_shop() -> Shop:
    address = dict.fromkeys(["address1", "address2", "city", "state", "country", "zip"], "-")
    card = {"source": "gift_card", "id": "gift_1", "balance": 0}
    rows = [("#W1", "c1", "Kettle", 40), ("#W2", "c1", "Lamp", 25), ("#W3", "c2", "Tent", 180)]
    orders = {
        order_id: {
            "order_id": order_id,
            "user_id": user_id,
            "address": address,
            "status": "pending",
            "items": [
                {"name": name, "product_id": name, "item_id": name, "price": price, "options": {}}
            ],
            "fulfillments": [],
            "payment_history": [
                {"transaction_type": "payment", "amount": price, "payment_method_id": "gift_1"}
            ],
        }
        for order_id, user_id, name, price in rows
    }
    users = {
        user_id: {
            "name": {"first_name": "Customer", "last_name": user_id},
            "address": address,
            "email": f"{user_id}@example.com",
            "payment_methods": {"gift_1": card},
            "orders": [row[0] for row in rows if row[1] == user_id],
        }
        for user_id in ("c1", "c2")
    }
    return Shop.model_validate({"users": users, "orders": orders, "products": {}})


def script(*order_ids: str) -> ScriptedModel:
    """For each turn: a lookup, no more lookups, the Intent and the plan."""
    opening = [
        lookup_reply(FindOrders(status="pending")),
        lookup_reply(),
        sg.Decision(proceed=True),
    ]
    plans = [[Refund(order_id=order_id, reason="ordered by mistake")] for order_id in order_ids]
    replies: list[Any] = [reply for plan in plans for reply in (*opening, plan)]
    return ScriptedModel(*replies)


async def ask_the_customer(preview: sg.Preview[Shop]) -> bool:
    question = f"May I go ahead with {list(preview.operations)!r}? [y/N] "
    try:
        return (await anyio.to_thread.run_sync(input, question)).strip().lower() == "y"
    except EOFError:
        return False


async def main(model: str | sg.ModelClient) -> None:
    customers = Grant(operations=[Refund, ModifyPendingOrderAddress], consent="edit-enabled")
    policy = Policy(ceiling=customers, default=customers)
    shop = policy.authority(small_shop(), policy="rebase")
    customer = policy.acting_as(Principal("c1"))
    desk = Session(configure(model), shop, actor=customer, target="c1", approve=ask_the_customer)
    for text in ("I ordered something by mistake. Cancel it.", "I meant the lamp."):
        print(f"Customer: {text}")
        reply = await desk.chat(text)
        sources = ", ".join(citation.source for citation in reply.citations)
        print(f"Desk: {reply.turn.outcome} (looked at: {sources})")
        for effect in reply.result.effects:  # there are none without a commit
            print(f"Email to {effect.data.to}: {effect.data.body}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.support_desk", description=__doc__)
    parser.add_argument("--model", help="such as anthropic/claude-sonnet-5-5")
    asyncio.run(main(parser.parse_args().model or script("#W1", "#W2")))
