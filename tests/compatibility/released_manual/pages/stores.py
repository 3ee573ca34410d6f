from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlStore


class Card(BaseModel):
    title: str
    column: str = "todo"


class Board(BaseModel):
    cards: sg.Table[str, Card]


store = SqlStore("sqlite:///app.db")  # or "postgresql://user@host/database"
board = sg.SharedSceneAuthority(Board(cards={}), name="board-7", store=store)
with board.edit() as draft:
    draft.scene.cards["c1"] = Card(title="Write the manual")

# Another process, or this one tomorrow. The initial Scene counts only when the name is new.
again = sg.SharedSceneAuthority(Board(cards={}), name="board-7", store=SqlStore("sqlite:///app.db"))
assert again.read().scene.cards["c1"].title == "Write the manual"

class Card(BaseModel):
    name: str  # was `title`
    column: str = "todo"


class Board(BaseModel):
    cards: sg.Table[str, Card]


def rename_title(board):
    for card in board["cards"].values():
        card["name"] = card.pop("title")


store = SqlStore("sqlite:///app.db", upgrades={Board: [rename_title]})
board = sg.SharedSceneAuthority(Board(cards={}), name="board-7", store=store)
assert board.history()[0].changes[0].after == Card(name="Write the manual")

import asyncio

from sergent.stores import Delivery, Dispatcher
from sergent.testing import ScriptedModel


class SendEmail(BaseModel):
    subject: str


class AddCard(sg.Operation[Board]):
    """Add a card."""

    name: str

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[context.new_id("card")] = Card(name=self.name)
        context.emit(SendEmail(subject=f"New card: {self.name}"))


store = SqlStore("sqlite:///shop.db", outbox=True, types=[SendEmail])


def open_board(name: str) -> sg.SharedSceneAuthority[Board]:
    return sg.SharedSceneAuthority(Board(cards={}), name=name, store=store, policy="rebase")


def deliver(effect: Delivery) -> None:
    print(effect.id, effect.scene, effect.data.subject)


model = ScriptedModel([AddCard(name="Milk")], [AddCard(name="Eggs")])
run = sg.configure_plan_capable_run(
    Board, model=model, operations=[AddCard], intent=sg.pass_through_intent_source()
)
sg.run_blocking(run, open_board("groceries"), "Add milk")

dispatcher = Dispatcher(store, deliver)
assert asyncio.run(dispatcher.drain()) == 1  # a service awaits dispatcher.run()

from sergent.distributed import RunQueue

queue = RunQueue(store, runs={"add": run}, scenes=open_board)
run_id = asyncio.run(queue.submit("add", "groceries", "Add eggs"))

with queue.worker("worker-1"):  # in production: sergent worker MODULE
    outcome = asyncio.run(queue.result(run_id))
assert (outcome.status, outcome.revision) == ("success", 2)
queue.close()
