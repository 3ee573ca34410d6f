"""A board, its Toolkit, and steps that the Transaction tests share."""

from typing import Literal

import anyio
from pydantic import BaseModel, model_validator

import sergent as sg
from tests.spec.schemas import validator


class Card(BaseModel):
    title: str
    column: Literal["todo", "doing", "done"] = "todo"
    seat: int | None = None


class Board(BaseModel):
    cards: sg.Table[str, Card]
    total: int = 0

    @model_validator(mode="after")
    def one_card_to_a_seat(self):
        seats = [card.seat for card in self.cards.values() if card.seat]
        if len(seats) != len(set(seats)):
            raise ValueError("Two cards share a seat.")
        return self


def new_board():
    titles = enumerate(["Venue", "Menu", "Band"], 1)
    return Board(cards={f"c{n}": Card(title=title, seat=n) for n, title in titles})


class AddCard(sg.Operation[Board]):
    """Add a card."""

    title: str
    column: Literal["todo", "doing", "done"] = "todo"

    def apply(self, scene, context):
        key = context.new_id("card")
        scene.cards[key] = Card(title=self.title, column=self.column)
        context.emit({"added": key})
        context.report(key)


class Move(sg.Operation[Board]):
    """Move a card."""

    card: str
    to: str

    def apply(self, scene, context):
        scene.cards[self.card].column = self.to


class Rename(sg.Operation[Board]):
    card: str
    to: str

    def apply(self, scene, context):
        scene.cards[self.card].title = self.to


class Seat(sg.Operation[Board]):
    card: str
    at: int

    def apply(self, scene, context):
        scene.cards[self.card].seat = self.at


class CopyTitle(sg.Operation[Board]):
    """It reads one row and writes another."""

    source: str
    card: str

    def apply(self, scene, context):
        scene.cards[self.card].title = scene.cards[self.source].title


class Delete(sg.Operation[Board], risk="destructive"):
    card: str

    def apply(self, scene, context):
        del scene.cards[self.card]


class Add(sg.Operation[Board], commutes=True):
    amount: int

    def apply(self, scene, context):
        scene.total += self.amount


class TakeTicket(sg.Operation[Board], commutes=True):
    def apply(self, scene, context):
        scene.total += 1
        context.report(scene.total)


class Botch(sg.Operation[Board]):
    """It changes, emits and reports, and only then fails."""

    how: Literal["reject", "crash"]

    def apply(self, scene, context):
        scene.cards["c1"].title = "Botched"
        context.emit("botched")
        context.report("botched")
        raise sg.Reject("Not today.") if self.how == "reject" else ZeroDivisionError("A bug.")


class InColumn(sg.SceneLookup[Board]):
    """The keys of the cards in a column."""

    column: str

    def read(self, scene, context):
        return [key for key, card in scene.cards.items() if card.column == self.column]


class Show(sg.SceneLookup[Board]):
    card: str

    def read(self, scene, context):
        return scene.cards[self.card]


class Outside:
    """The other system. It answers otherwise each time, and holds a call for the city "slow"."""

    def __init__(self):
        self.fetched = []
        self.waiting, self.release = anyio.Event(), anyio.Event()


class Weather(sg.OutsideLookup):
    """The forecast for a city."""

    city: str

    async def fetch(self, context):
        outside = Weather.outside  # the fixture of that name
        outside.fetched.append(self.city)
        if self.city == "slow":
            outside.waiting.set()
            await outside.release.wait()
        if self.city == "Atlantis":
            raise sg.Reject("No such city.")
        if self.city == "crash":
            raise ZeroDivisionError("A bug.")
        forecast = {"degrees": len(outside.fetched)}
        return sg.Found(forecast, citations=[sg.Citation(f"forecast/{self.city}", "Mild")])


OPERATIONS = (AddCard, Move, Rename, Seat, CopyTitle, Delete, Add, TakeTicket, Botch)
KIT = sg.configure_toolkit(Board, operations=OPERATIONS, lookups=[InColumn, Show, Weather])
ROWS = KIT.evolve(rebase="rows")
FINISH = Move(card="c1", to="done")
REFUSED = Move(card="c9", to="done")
DONE = InColumn(column="done")


def kit_with(*operations, lookups=(), **options):
    return KIT.evolve(
        operations=[*OPERATIONS, *operations], lookups=[*KIT.lookups, *lookups], **options
    )


def at_most_ten(transition):
    return "Over ten." if transition.after.total > 10 else None


async def calls(tx, *made):
    return [await tx.call(call) for call in made]


async def committed(scene, *made, kit=KIT, approve=None, **options):
    async with sg.begin(kit, scene, **options) as tx:
        await calls(tx, *made)
        return await tx.commit(approve=approve)


async def saved(scene, *made, kit=KIT, **options):
    """The Patch of a Transaction that was left, after a trip through its text."""
    async with sg.begin(kit, scene, **options) as tx:
        await calls(tx, *made)
        return kit.load_patch(tx.patch.to_json())


async def meanwhile(authority, *operations):
    async with authority.aedit() as draft:
        for operation in operations:
            operation.apply(draft.scene, None)


async def current(scene):
    return (await scene.aread()).scene if isinstance(scene, sg.SharedSceneAuthority) else scene


async def revision(authority):
    return (await authority.aread()).revision


def outcome(result):
    """The error's kind, or "success". However it ended, the record must fit its closed schema."""
    validator("record").validate(result.run_record.to_dict())
    return result.error.kind if result.error else result.status


class Watcher:
    def __init__(self):
        self.seen, self.results = [], []

    def progress(self, snapshot):
        self.seen.append((snapshot.stage, snapshot.status))

    def finished(self, result):
        self.results.append(result)
