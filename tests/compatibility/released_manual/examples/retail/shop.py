"""The shop as a typed Scene."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

import sergent as sg


class Name(BaseModel):
    first_name: str
    last_name: str


class Address(BaseModel):
    address1: str
    address2: str
    city: str
    country: str
    state: str
    zip: str


class PayPal(BaseModel):
    source: Literal["paypal"]
    id: str


class CreditCard(BaseModel):
    source: Literal["credit_card"]
    id: str
    brand: str
    last_four: str


class GiftCard(BaseModel):
    source: Literal["gift_card"]
    id: str
    balance: float = Field(ge=0)


PaymentMethod = Annotated[PayPal | CreditCard | GiftCard, Field(discriminator="source")]


class User(BaseModel):
    name: Name
    address: Address
    email: str
    payment_methods: dict[str, PaymentMethod]
    orders: list[str]


class Variant(BaseModel):
    item_id: str
    options: dict[str, str]
    available: bool
    price: float


class Product(BaseModel):
    name: str
    product_id: str
    variants: dict[str, Variant]


class Item(BaseModel):
    name: str
    product_id: str
    item_id: str
    price: float
    options: dict[str, str]


class Fulfillment(BaseModel):
    tracking_id: list[str]
    item_ids: list[str]


class Transaction(BaseModel):
    transaction_type: Literal["payment", "refund"]
    amount: float
    payment_method_id: str


Status = Literal[
    "pending",
    "pending (item modified)",
    "processed",
    "delivered",
    "cancelled",
    "exchange requested",
    "return requested",
]


class Order(BaseModel):
    order_id: str
    user_id: str
    address: Address
    items: list[Item]
    fulfillments: list[Fulfillment]
    status: Status
    payment_history: list[Transaction]
    cancel_reason: str | None = None
    exchange_items: list[str] | None = None
    exchange_new_items: list[str] | None = None
    exchange_payment_method_id: str | None = None
    exchange_price_difference: float | None = None
    return_items: list[str] | None = None
    return_payment_method_id: str | None = None


class Shop(BaseModel):
    users: sg.Table[str, User]
    orders: sg.Table[str, Order]
    products: sg.Table[str, Product]


def load_shop(folder: Path) -> Shop:
    """Read `users.json`, `orders.json` and `products.json`."""
    return Shop.model_validate(
        {name: read_json(folder / f"{name}.json") for name in Shop.model_fields}
    )


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None


def customer_view(shop: Shop, context: sg.Context[str]) -> object:
    """One customer, who is the Run's Target, with their orders and the products in them."""
    user = shop.users[context.target]
    orders = [shop.orders[order_id] for order_id in user.orders]
    product_ids = {item.product_id for order in orders for item in order.items}
    return {
        "customer": user,
        "orders": [order.model_dump(exclude_none=True) for order in orders],
        "products": {product_id: shop.products[product_id] for product_id in product_ids},
    }
