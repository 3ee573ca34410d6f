"""A small shop in tables of its own, and the same one in memory."""

from decimal import Decimal
from typing import Annotated

from pydantic import BaseModel, create_model

import sergent as sg
from sergent.stores import SqlTables

SCHEMA = """
CREATE TABLE customer (
    id {key},
    name varchar(10) NOT NULL,
    city varchar(20),
    email text CONSTRAINT one_email UNIQUE,
    password text DEFAULT 'unset'
);
CREATE TABLE invoice (
    id {key},
    customer_id integer NOT NULL CONSTRAINT of_customer REFERENCES customer ON DELETE CASCADE,
    total numeric(8, 2) NOT NULL CONSTRAINT not_negative CHECK (total >= 0)
);
INSERT INTO customer (name, city, email, password) VALUES
    ('Ann', 'Oslo', 'ann@a.test', 'hunter2'),
    ('Bo', 'Bergen', 'bo@a.test', 'swordfish'),
    ('Cy', NULL, NULL, 'opensesame');
INSERT INTO invoice (customer_id, total) VALUES (1, 10.5), (1, 20), (2, 5);
"""
TABLES = {"customers": "customer", "invoices": "invoice"}


class Customer(BaseModel):
    name: str
    city: str | None = None
    email: str | None = None


class Invoice(BaseModel):
    customer_id: int
    total: Decimal


class Shop(BaseModel):
    customers: sg.Table[int, Customer]
    invoices: Annotated[sg.Table[int, Invoice], sg.Index("customer_id")]


class Move(sg.Operation[Shop]):
    """Move a customer to a city."""

    customer: int
    city: str

    def apply(self, scene, context):
        scene.customers[self.customer].city = self.city


class Bill(sg.Operation[Shop]):
    """Add an invoice."""

    customer: int
    cents: int

    def apply(self, scene, context):
        key = context.new_key(scene.invoices)
        scene.invoices[key] = Invoice(customer_id=self.customer, total=Decimal(self.cents) / 100)
        context.report(key)


class Forget(sg.Operation[Shop]):
    """Delete a customer."""

    customer: int

    def apply(self, scene, context):
        del scene.customers[self.customer]


class Void(sg.Operation[Shop]):
    """Delete a customer's invoices."""

    customer: int

    def apply(self, scene, context):
        for key in scene.invoices.find({"customer_id": self.customer}):
            del scene.invoices[key]


class Join(sg.Operation[Shop]):
    """Move a customer to where another lives."""

    customer: int
    other: int

    def apply(self, scene, context):
        scene.customers[self.customer].city = scene.customers[self.other].city


class LivingIn(sg.SceneLookup[Shop]):
    """The customers in a city."""

    city: str

    def read(self, scene, context):
        return scene.customers.find({"city": sg.Contains(self.city)})


OPERATIONS = [Move, Bill, Forget, Void, Join]
KIT = sg.configure_toolkit(Shop, operations=OPERATIONS, lookups=[LivingIn])


def open_shop(store, *, name="shop", policy="rebase", source=None, **options):
    source = source or SqlTables(Shop, tables=TABLES)
    return sg.SharedSceneAuthority(source, name=name, store=store, policy=policy, **options)


def shop_in_memory():
    customers = {
        1: Customer(name="Ann", city="Oslo", email="ann@a.test"),
        2: Customer(name="Bo", city="Bergen", email="bo@a.test"),
        3: Customer(name="Cy"),
    }
    totals = [(1, "10.50"), (1, "20.00"), (2, "5.00")]
    invoices = {n: Invoice(customer_id=c, total=Decimal(t)) for n, (c, t) in enumerate(totals, 1)}
    return Shop(customers=customers, invoices=invoices)


def open_table(store, name, row, key=int, *, authority="one", guards=(), **options):
    """An authority whose Scene has just `rows`."""
    scene_type = create_model("One", rows=(sg.Table[key, row], ...))
    source = SqlTables(scene_type, tables={"rows": name}, **options)
    return sg.SharedSceneAuthority(source, name=authority, store=store, guards=guards)


def set_fields(authority, table, key, **fields):
    with authority.edit() as draft:
        for name, value in fields.items():
            setattr(getattr(draft.scene, table)[key], name, value)
    return draft.revision


def put(authority, table, key, row):
    with authority.edit() as draft:
        getattr(draft.scene, table)[key] = row
    return draft.revision


def delete(authority, table, *keys):
    with authority.edit() as draft:
        for key in keys:
            del getattr(draft.scene, table)[key]
    return draft.revision
