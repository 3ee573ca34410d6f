"""An agent loop of your own over a Transaction. Its model is a stand-in for your SDK's."""

import asyncio
from collections.abc import Callable

from pydantic import BaseModel

import sergent as sg

ToolCall = tuple[str, str]  # a tool's name, and its arguments as JSON
Model = Callable[[list[sg.Tool], list[str]], ToolCall | None]


class Bank(BaseModel):
    balances: dict[str, int]


class Balance(sg.SceneLookup[Bank]):
    """What an account holds."""

    account: str

    def read(self, scene: Bank, context: sg.Context) -> int:
        return scene.balances[self.account]


class Adjust(sg.Operation[Bank]):
    """Add to an account, or with a negative amount take from it."""

    account: str
    amount: int

    def apply(self, scene: Bank, context: sg.Context) -> None:
        scene.balances[self.account] += self.amount
        if scene.balances[self.account] < 0:
            raise sg.Reject("That would overdraw it.")


kit = sg.configure_toolkit(Bank, operations=[Adjust], lookups=[Balance])


async def agent(model: Model, bank: sg.SharedSceneAuthority[Bank], request: str) -> str:
    async with sg.begin(kit, bank, request) as tx:
        conversation = [request]
        while call := model(tx.tools(), conversation):
            step = await tx.call(*call)  # a mistake is a refused Step, and changes nothing
            conversation.append(f"{step.name}: {step.text}")
        if tx.refused:  # the work may be half done; leaving the block discards it
            return f"Nothing was saved. {tx.refused[0].text}"
        result = await tx.commit()
        return result.error.message if result.error else "Saved."


def paying(payee: str) -> Model:
    calls = [
        ("balance", '{"account": "ann"}'),
        ("adjust", '{"account": "ann", "amount": -30}'),
        ("adjust", f'{{"account": "{payee}", "amount": 30}}'),
    ]
    return lambda tools, conversation: calls.pop(0) if calls else None


async def main() -> None:
    bank = sg.SharedSceneAuthority(Bank(balances={"ann": 100, "bob": 0}), policy="rebase")
    for payee in ("rob", "bob"):
        print(await agent(paying(payee), bank, f"Pay {payee} 30 from ann's account"))
        print(bank.read().scene.balances)


if __name__ == "__main__":
    asyncio.run(main())
