"""Run by test_django.py, in a folder that has the manual's `billing` app, with its DATABASES."""

import json
import sys
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import django
import pytest
from django.conf import settings
from django.core.management import call_command
from django.db import transaction
from django.db.models import signals

import sergent as sg

settings.configure(
    DATABASES={"default": json.loads(sys.argv[1])},
    INSTALLED_APPS=["billing"],
    DEFAULT_AUTO_FIELD="django.db.models.BigAutoField",
    USE_TZ=True,
    TIME_ZONE="Asia/Tokyo",
)
django.setup()
call_command("makemigrations", "billing", verbosity=0)
call_command("migrate", verbosity=0)

from billing.assistant import Billing, CustomerRow, InvoiceRow, open_billing  # noqa: E402
from billing.models import Customer, Invoice  # noqa: E402
from billing.writes import set_total  # noqa: E402

DUE = datetime(2030, 1, 1, 9, tzinfo=timezone(timedelta(hours=2)))
LONG_AGO = datetime(2001, 1, 1, tzinfo=UTC)
GLOBEX = UUID(int=7)


class Welcome(sg.Operation[Billing]):
    """Add a customer, with an invoice."""

    def apply(self, scene, context):
        scene.customers[GLOBEX] = CustomerRow(name="Globex")
        row = InvoiceRow(customer_id=GLOBEX, total=Decimal("0.10"), due=DUE, notes=["Første"])
        scene.invoices[context.new_key(scene.invoices)] = row


def stored(key):
    return Invoice.objects.values_list("total", "notes", "version").get(pk=key)


acme = Customer.objects.create(name="Acme")
old = Invoice.objects.create(customer=acme, total=Decimal("100.50"), due=DUE, notes=["Net 30"])
Invoice.objects.update(updated_at=LONG_AGO)
billing, signalled = open_billing(), []
for signal in (signals.pre_save, signals.post_save, signals.pre_delete, signals.post_delete):
    signal.connect(lambda **_: signalled.append(1), weak=False)

# Sergent reads what Django wrote.
assert billing.read().scene.invoices.find({"customer_id": acme.id, "due": DUE}) == {
    1: InvoiceRow(customer_id=acme.id, total=Decimal("100.50"), due=DUE, notes=["Net 30"])
}

# Django reads what Sergent wrote, and sees that its own instance is stale.
with billing.edit() as draft:
    draft.scene.invoices[1].total = Decimal("90.45")
    draft.scene.invoices[1].notes.append("10% off")
assert stored(1) == (Decimal("90.45"), ["Net 30", "10% off"], 2)
assert abs(Invoice.objects.get().updated_at - datetime.now(UTC)) < timedelta(minutes=10)
assert not set_total(old, 1)

# A write of Django's in between is not lost.
with pytest.raises(sg.Conflict), billing.edit() as draft:
    draft.scene.invoices[1].total += 1
    assert set_total(Invoice.objects.get(), 80)
assert stored(1) == (80, ["Net 30", "10% off"], 3)

with pytest.raises(sg.Reject, match="2 decimal places"), billing.edit() as draft:
    draft.scene.invoices[1].total = Decimal("0.125")

kit = sg.configure_toolkit(Billing, operations=[Welcome])
sg.apply_blocking(kit, billing, [Welcome()]).unwrap()
added = Invoice.objects.get(customer=GLOBEX, customer__name="Globex")
assert (added.due, stored(added.pk)) == (DUE, (Decimal("0.10"), ["Første"], 1))

# on_delete is not in the database.
with pytest.raises(sg.Reject, match="Rows of invoices refer to"), billing.edit() as draft:
    del draft.scene.customers[GLOBEX]
with billing.edit() as draft:
    del draft.scene.customers[GLOBEX], draft.scene.invoices[added.pk]
assert (Customer.objects.count(), Invoice.objects.count()) == (1, 1)
billing.undo(draft.revision)
assert Invoice.objects.get(customer=GLOBEX).updated_at == added.updated_at
assert signalled == []

# Sergent is outside Django's transaction, whose insert draws no key that Sergent used.
seen = []
with transaction.atomic():
    Invoice.objects.create(customer=acme, total=1, due=LONG_AGO)
    seen.append(billing.read().scene.invoices.count({}))
    transaction.on_commit(lambda: seen.append(billing.read().scene.invoices.count({})))
assert seen == [2, 3]

# The manual's warning: a plain save() puts old values back.
old.save()
assert stored(1) == (Decimal("100.50"), ["Net 30"], 1)

call_command("makemigrations", check=True, verbosity=0)
call_command("migrate", verbosity=0)
assert [commit.writer for commit in open_billing().history()] == ["edit", "run", "edit", "undo"]

# Django's own filters find the time that Sergent wrote.
assert Invoice.objects.filter(customer=GLOBEX, due=DUE).exists()
