"""A small Scene with an Operation of each risk, for the policy, flow and session tests."""

from decimal import Decimal

import anyio
import attrs
from pydantic import BaseModel

import sergent as sg
from sergent.testing import ScriptedModel


class Account(BaseModel):
    balance: int
    note: str = ""


class Bank(BaseModel):
    accounts: dict[str, Account]


class Touch(sg.Operation[Bank], risk="safe"):
    """Change nothing."""

    def apply(self, scene, context):
        pass


class Note(sg.Operation[Bank]):
    """Write a note on an account."""

    account: str
    text: str

    def apply(self, scene, context):
        scene.accounts[self.account].note = self.text


class Email(sg.Operation[Bank], risk="communications"):
    """Write to a customer."""

    to: str

    def apply(self, scene, context):
        context.emit({"to": self.to})


class Pay(sg.Operation[Bank], risk="destructive"):
    """Pay out of an account."""

    account: str
    amount: int

    def apply(self, scene, context):
        account = scene.accounts[self.account]
        if self.amount > account.balance:
            raise sg.Reject(f"The account holds only {account.balance}.")
        account.balance -= self.amount


NOTE = Note(account="a", text="hello")
PAY = Pay(account="a", amount=30)


def new_bank():
    return Bank(accounts={"a": Account(balance=100), "b": Account(balance=5)})


def new_authority(policy="rebase"):
    return sg.SharedSceneAuthority(new_bank(), policy=policy)


def run_on(model, **options):
    options = {"intent": sg.pass_through_intent_source(), **options}
    operations = [Touch, Note, Email, Pay]
    return sg.configure_plan_capable_run(Bank, model=model, operations=operations, **options)


def scripted(*replies, **options):
    return run_on(ScriptedModel(*replies), **options)


def prompt_of(request):
    return "\n".join(message.content for message in request.messages)


class Priced(ScriptedModel):
    def __init__(self, cost, *replies):
        super().__init__(*replies)
        self.cost = cost and Decimal(cost)

    async def complete(self, request, listener):
        return attrs.evolve(await super().complete(request, listener), cost=self.cost)


class Gated(ScriptedModel):
    """Holds each call until it is released."""

    def __init__(self, *replies):
        super().__init__(*replies)
        self.waiting = anyio.Semaphore(0)
        self.release = anyio.Event()

    async def complete(self, request, listener):
        self.waiting.release()
        await self.release.wait()
        return await super().complete(request, listener)

    async def called(self, times=1):
        for _ in range(times):
            await self.waiting.acquire()
