"""A support desk over the retail shop: it looks up orders, asks before a refund, and replies.

Run `python -m examples.support_desk` and answer its questions. The model is scripted, unless you
name one with `--model`. For llama-server, also set SERGENT_BASE_URL=http://127.0.0.1:8080/v1 and
give `--model openai-compatible/local`.
"""

import argparse
import asyncio
from typing import Literal

import anyio.to_thread
from pydantic import BaseModel

import sergent as sg
from examples.retail.operations import CancelPendingOrder
from examples.retail.shop import Shop
from examples.retail.small_shop import small_shop
from sergent.policy import Grant, Policy, Principal
from sergent.session import Session
from sergent.testing import ScriptedModel, finish

REQUESTS = ("I ordered the lamp by mistake. Cancel it.", "I no longer need the kettle either.")


class Email(BaseModel):
    to: str
    body: str


class FindOrders(sg.SceneLookup[Shop]):
    """The customer's orders that have this status."""

    status: Literal["pending", "delivered", "cancelled"]

    def read(self, scene: Shop, context: sg.Context[str]) -> sg.Found:
        orders = [scene.orders[order_id] for order_id in scene.users[context.target].orders]
        found = {
            order.order_id: {item.name: item.price for item in order.items}
            for order in orders
            if order.status == self.status
        }
        return sg.Found(found, citations=[sg.Citation(f"order {order_id}") for order_id in found])


class Refund(CancelPendingOrder):
    """Cancel a pending order, refund it, and confirm that by email."""

    def apply(self, scene: Shop, context: sg.Context[str]) -> None:
        customer = scene.users[context.target]
        # Not in check_plan: that waits for the end, and the model is told each step before then.
        if self.order_id not in customer.orders:
            raise sg.Reject(f"The customer has no order {self.order_id}.")
        super().apply(scene, context)
        history = scene.orders[self.order_id].payment_history
        total = sum(entry.amount for entry in history if entry.transaction_type == "refund")
        body = f"We have cancelled {self.order_id} and refunded ${total:.2f}."
        context.emit(Email(to=customer.email, body=body))


def configure(model: str | sg.ModelClient) -> sg.PlanCapableRun[Shop]:
    return sg.configure_plan_capable_run(
        Shop,
        model=model,
        operations=[Refund],
        lookups=[FindOrders],
        max_rounds=4,
        instructions="You work at a shop's support desk. The Target is the customer's ID. "
        "Find their orders before you act on one.",
    )


def script() -> ScriptedModel:
    return ScriptedModel(
        # The lamp takes two model calls: one looks up, and one acts and replies.
        [FindOrders(status="pending")],
        finish("The lamp is cancelled.", Refund(order_id="#W2", reason="ordered by mistake")),
        # The kettle takes three, since the model mistypes the ID, is refused, and tries again.
        [FindOrders(status="pending")],
        finish("So is the kettle.", Refund(order_id="W1", reason="no longer needed")),
        finish("So is the kettle.", Refund(order_id="#W1", reason="no longer needed")),
    )


async def ask_the_customer(preview: sg.Preview[Shop]) -> bool:
    question = f"May I go ahead with {list(preview.operations)!r}? [y/N] "
    try:
        return (await anyio.to_thread.run_sync(input, question)).strip().lower() == "y"
    except EOFError:
        return False


async def main(model: str | sg.ModelClient) -> None:
    customers = Grant(operations=[Refund], consent="edit-enabled")  # a refund needs approval
    policy = Policy(ceiling=customers, default=customers)
    shop = policy.authority(small_shop(), policy="rebase")
    customer = policy.acting_as(Principal("c1"))
    desk = Session(configure(model), shop, actor=customer, target="c1", approve=ask_the_customer)
    for text in REQUESTS:
        print(f"Customer: {text}")
        reply = await desk.chat(text)
        result, sources = reply.result, [citation.source for citation in reply.citations]
        print(f"Desk: {result.error.message if result.error else result.terminal_message}")
        print(f"  ({reply.turn.outcome}, {result.usage.calls} model calls, looked at {sources})")
        for effect in result.effects:  # there are none without a commit
            print(f"Email to {effect.data.to}: {effect.data.body}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m examples.support_desk", description=__doc__)
    parser.add_argument("--model", help="such as anthropic/claude-sonnet-5-5")
    asyncio.run(main(parser.parse_args().model or script()))
