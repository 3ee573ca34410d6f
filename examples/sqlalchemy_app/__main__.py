"""A Run commits while an ORM session holds the same invoice. The model is a stand-in for yours."""

import tempfile

import sqlalchemy as sa
from sqlalchemy.orm import Session
from sqlalchemy.orm.exc import StaleDataError

import sergent as sg
from examples.sqlalchemy_app.application import Invoice, set_up
from examples.sqlalchemy_app.assistant import Billing, Discount, open_billing
from sergent.testing import ScriptedModel


def main(engine: sa.Engine) -> None:
    set_up(engine)
    run = sg.configure_plan_capable_run(
        Billing,
        model=ScriptedModel([Discount(invoice=1, percent=10)]),
        intent=sg.pass_through_intent_source(),
        operations=[Discount],
        view=lambda scene, context: scene.invoices.find({"paid": False}, limit=20),
    )
    with Session(engine) as session:
        invoice = session.get_one(Invoice, 1)
        print(f"The ORM reads {invoice.total}, at version {invoice.version}.")
        result = sg.run_blocking(run, open_billing(engine), "Give Acme 10% off.")
        print(f"Sergent commits {result.unwrap().invoices[1].total}.")
        invoice.total += 5
        try:
            session.commit()
        except StaleDataError:
            session.rollback()
            print(f"The ORM is stale, and now reads {invoice.total}, at version {invoice.version}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        engine = sa.create_engine(f"sqlite:///{folder}/billing.db")
        main(engine)
        engine.dispose()
