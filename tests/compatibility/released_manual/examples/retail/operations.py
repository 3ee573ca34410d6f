"""The seven things that the desk may do."""

from collections import Counter
from typing import Literal

import sergent as sg
from examples.retail.shop import (
    Address,
    GiftCard,
    Order,
    PaymentMethod,
    Shop,
    Status,
    Transaction,
    Variant,
    customer_view,
)


def credit(method: PaymentMethod, amount: float) -> None:
    """Only a gift card keeps a balance. A negative amount is a charge."""
    if isinstance(method, GiftCard):
        method.balance = round(method.balance + amount, 2)


def require_funds(method: PaymentMethod, amount: float) -> None:
    if isinstance(method, GiftCard) and method.balance < amount:
        raise sg.Reject(f"The gift card holds {method.balance:.2f}, less than {amount:.2f}.")


def require_items(order: Order, item_ids: list[str]) -> None:
    if missing := Counter(item_ids) - Counter(item.item_id for item in order.items):
        raise sg.Reject(f"The order lacks the item {next(iter(missing))}.")


def record(order: Order, kind: Literal["payment", "refund"], amount: float, method_id: str) -> None:
    entry = Transaction(transaction_type=kind, amount=amount, payment_method_id=method_id)
    order.payment_history.append(entry)


class OrderOperation(sg.Operation[Shop]):
    order_id: str

    def order(self, shop: Shop, status: Status) -> Order:
        order = shop.orders[self.order_id]  # a KeyError on an operand refuses the Operation
        if order.status != status:
            raise sg.Reject(f"The order is {order.status}, not {status}.")
        return order

    def method(self, shop: Shop, method_id: str) -> PaymentMethod:
        return shop.users[shop.orders[self.order_id].user_id].payment_methods[method_id]


class ItemSwap(OrderOperation):
    item_ids: list[str]
    new_item_ids: list[str]
    payment_method_id: str

    def priced(self, shop: Shop, order: Order) -> tuple[list[Variant], float]:
        """The new variants, and how much more they cost than what was paid."""
        require_items(order, self.item_ids)
        if len(self.item_ids) != len(self.new_item_ids):
            raise sg.Reject("Give one new item for each old one.")
        variants, difference = [], 0.0
        for old_id, new_id in zip(self.item_ids, self.new_item_ids, strict=True):
            item = next(item for item in order.items if item.item_id == old_id)
            variant = shop.products[item.product_id].variants[new_id]
            if not variant.available:
                raise sg.Reject(f"The item {new_id} is not available.")
            variants.append(variant)
            difference += variant.price - item.price
        return variants, difference


class AddressFields(sg.Operation[Shop]):
    address1: str
    address2: str
    city: str
    state: str
    country: str
    zip: str

    def address(self) -> Address:
        return Address.model_validate(self, from_attributes=True)


class CancelPendingOrder(OrderOperation, risk="destructive"):
    """Cancel a pending order and refund it."""

    reason: Literal["no longer needed", "ordered by mistake"]

    def apply(self, scene: Shop, context: sg.Context) -> None:
        order = self.order(scene, "pending")
        for entry in list(order.payment_history):
            record(order, "refund", entry.amount, entry.payment_method_id)
            credit(self.method(scene, entry.payment_method_id), entry.amount)
        order.status, order.cancel_reason = "cancelled", self.reason


class ModifyPendingOrderAddress(AddressFields, OrderOperation):
    """Send a pending order to another address."""

    def apply(self, scene: Shop, context: sg.Context) -> None:
        self.order(scene, "pending").address = self.address()


class ModifyPendingOrderPayment(OrderOperation):
    """Pay for a pending order with another of the customer's payment methods."""

    payment_method_id: str

    def apply(self, scene: Shop, context: sg.Context) -> None:
        order = self.order(scene, "pending")
        method = self.method(scene, self.payment_method_id)
        if [entry.transaction_type for entry in order.payment_history] != ["payment"]:
            raise sg.Reject("The order must have exactly one payment, and no refund.")
        [paid] = order.payment_history
        if paid.payment_method_id == method.id:
            raise sg.Reject("The order is paid with that method already.")
        require_funds(method, paid.amount)
        record(order, "payment", paid.amount, method.id)
        record(order, "refund", paid.amount, paid.payment_method_id)
        credit(method, -paid.amount)
        credit(self.method(scene, paid.payment_method_id), paid.amount)


class ModifyPendingOrderItems(ItemSwap):
    """Swap items of a pending order for variants of the same products. Possible only once."""

    def apply(self, scene: Shop, context: sg.Context) -> None:
        order = self.order(scene, "pending")
        variants, difference = self.priced(scene, order)
        method = self.method(scene, self.payment_method_id)
        require_funds(method, difference)
        record(order, "payment" if difference > 0 else "refund", abs(difference), method.id)
        credit(method, -difference)
        for old_id, variant in zip(self.item_ids, variants, strict=True):
            item = next(item for item in order.items if item.item_id == old_id)
            item.item_id, item.price, item.options = variant.item_id, variant.price, variant.options
        order.status = "pending (item modified)"


class ExchangeDeliveredOrderItems(ItemSwap):
    """Ask to exchange items of a delivered order for variants of the same products."""

    def apply(self, scene: Shop, context: sg.Context) -> None:
        order = self.order(scene, "delivered")
        difference = round(self.priced(scene, order)[1], 2)
        require_funds(self.method(scene, self.payment_method_id), difference)
        order.exchange_items = sorted(self.item_ids)
        order.exchange_new_items = sorted(self.new_item_ids)
        order.exchange_payment_method_id = self.payment_method_id
        order.exchange_price_difference = difference
        order.status = "exchange requested"


class ReturnDeliveredOrderItems(OrderOperation, risk="destructive"):
    """Ask to return items of a delivered order, refunded to the original method or a gift card."""

    item_ids: list[str]
    payment_method_id: str

    def apply(self, scene: Shop, context: sg.Context) -> None:
        order = self.order(scene, "delivered")
        method = self.method(scene, self.payment_method_id)
        if not (
            isinstance(method, GiftCard) or method.id == order.payment_history[0].payment_method_id
        ):
            raise sg.Reject("A refund goes to the original payment method or to a gift card.")
        require_items(order, self.item_ids)
        order.return_items = sorted(self.item_ids)
        order.return_payment_method_id = method.id
        order.status = "return requested"


class ModifyUserAddress(AddressFields):
    """Change a customer's own address. Their orders keep theirs."""

    user_id: str

    def apply(self, scene: Shop, context: sg.Context) -> None:
        scene.users[self.user_id].address = self.address()


OPERATIONS: list[type[sg.Operation[Shop]]] = [
    CancelPendingOrder,
    ModifyPendingOrderAddress,
    ModifyPendingOrderPayment,
    ModifyPendingOrderItems,
    ExchangeDeliveredOrderItems,
    ReturnDeliveredOrderItems,
    ModifyUserAddress,
]


def configure(model: str | sg.ModelClient) -> sg.PlanCapableRun[Shop]:
    """Invoke it with `target=` the customer's ID."""
    return sg.configure_plan_capable_run(
        Shop,
        model=model,
        operations=OPERATIONS,
        intent=sg.pass_through_intent_source(),
        instructions="You work at a shop's support desk, for one customer.",
        view=customer_view,
    )
