from decimal import Decimal

import sqlalchemy as sa
from pydantic import BaseModel, Field

import sergent as sg
from sergent.stores import SqlStore, SqlTables


class InvoiceRow(BaseModel):  # the columns that a model may see and change
    customer: str
    total: Decimal
    paid: bool


class Billing(BaseModel):
    invoices: sg.Table[int, InvoiceRow]


class Discount(sg.Operation[Billing]):
    """Take a percentage off an unpaid invoice."""

    invoice: int
    percent: int = Field(ge=1, le=20)

    def apply(self, scene: Billing, context: sg.Context) -> None:
        invoice = scene.invoices[self.invoice]
        if invoice.paid:
            raise sg.Reject("That invoice is paid already.")
        invoice.total = round(invoice.total * (100 - self.percent) / 100, 2)


def open_billing(engine: sa.Engine) -> sg.SharedSceneAuthority[Billing]:
    stamps = {"version": "version + 1", "updated_at": sa.func.now()}  # as the ORM would set them
    source = SqlTables(Billing, tables={"invoices": "invoice"}, on_update={"invoice": stamps})
    return sg.SharedSceneAuthority(source, name="billing", store=SqlStore(engine), policy="rebase")
