"""One board, typed and as plain JSON, with Operations and helpers that serve both."""

import threading
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python as plain

import sergent as sg
from sergent.testing import FunctionModel

PATIENCE = 30  # seconds; only a failing test waits this long


class Record(BaseModel):
    """Subscripts like a dict, so that the same code changes a typed and a JSON Scene."""

    def __getitem__(self, name):
        return getattr(self, name)

    def __setitem__(self, name, value):
        setattr(self, name, value)


class Card(Record):
    column: str = "todo"
    owner: str | None = None


class Board(Record):
    cards: sg.Table[str, Card]
    total: int = 0
    log: list[str] = []


def typed_board(cards=3):
    return Board(cards={f"c{number}": Card() for number in range(1, cards + 1)})


def json_board(cards=3):
    return plain(typed_board(cards))


def row_for(scene, record):
    return plain(record) if isinstance(scene, dict) else record


class Move(sg.Operation[Any]):
    """Move a card."""

    card: str
    to: str

    def apply(self, scene, context):
        scene["cards"][self.card]["column"] = self.to


class Assign(sg.Operation[Any]):
    """Give a card an owner."""

    card: str
    to: str

    def apply(self, scene, context):
        scene["cards"][self.card]["owner"] = self.to


class Create(sg.Operation[Any]):
    """Add a card."""

    card: str

    def apply(self, scene, context):
        if self.card in scene["cards"]:
            raise sg.Reject(f"{self.card} exists.")
        scene["cards"][self.card] = row_for(scene, Card())


class Delete(sg.Operation[Any]):
    """Delete a card."""

    card: str

    def apply(self, scene, context):
        del scene["cards"][self.card]


class SetTotal(sg.Operation[Any]):
    """Set the total."""

    to: int

    def apply(self, scene, context):
        scene["total"] = self.to


class Add(sg.Operation[Any], commutes=True):
    """Add to the total."""

    amount: int

    def apply(self, scene, context):
        scene["total"] += self.amount


class Prepend(sg.Operation[Any]):
    """Put a line at the top of the log."""

    line: str

    def apply(self, scene, context):
        scene["log"].insert(0, self.line)


class Notify(sg.Operation[Any]):
    """Tell a card's owner."""

    card: str

    def apply(self, scene, context):
        context.emit({"to": scene["cards"][self.card]["owner"], "about": self.card})


OPERATIONS = (Move, Assign, Create, Delete, SetTotal, Add, Prepend, Notify)
FINISH = Move(card="c1", to="done")


def configure(model, operations=OPERATIONS, **options):
    """A Run with a pass-through Intent. `model` is a client or a function of the request."""
    return sg.configure_plan_capable_run(
        Any,
        model=FunctionModel(model) if callable(model) else model,
        operations=operations,
        **{"intent": sg.pass_through_intent_source()} | options,
    )


def planning(*plan, **options):
    """A Run whose model always proposes `plan`."""
    return configure(lambda request: plan, dict.fromkeys(map(type, plan)), **options)


def commit(authority, *plan, **arguments):
    return sg.run_blocking(planning(*plan), authority, "Do it", **arguments)


def by_hand(authority, *steps, **arguments):
    """An edit that does what the Operations would. It returns the new revision."""
    with authority.edit(**arguments) as draft:
        for step in steps:
            step.apply(draft.scene, None)
    return draft.revision


async def aby_hand(authority, *steps, **arguments):
    async with authority.aedit(**arguments) as draft:
        for step in steps:
            step.apply(draft.scene, None)
    return draft.revision


def overtaken(authority, run, *steps, **arguments):
    """The result of a Run whose base is one edit, `steps`, behind."""
    base = authority.read()
    by_hand(authority, *steps)
    return sg.run_blocking(run, authority, "Do it", base=base, **arguments)


def stored(authority, run, **arguments):
    """A Patch of `run` that has been through its text."""
    result = sg.run_blocking(run, authority, "Do it", commit=False, **arguments)
    result.unwrap()
    return run.load_patch(result.patch.to_json())


def card(authority, key="c1"):
    return plain(authority.read().scene["cards"][key])


def outcome(result):
    return result.error.kind if result.error else result.status


def conflicts(result):
    assert outcome(result) == "merge_conflict"
    return result.error.metadata["scene_metadata"]["conflicts"]


def paths(found):
    return [conflict["path"] for conflict in found]


def total_at_most(cap):
    return lambda transition: "Over the cap." if transition.after["total"] > cap else None


class Gate:
    """A guard that keeps the first writer inside the commit turn until it is opened."""

    def __init__(self):
        self.entered, self.opened = threading.Event(), threading.Event()

    def __call__(self, pending):
        if not self.entered.is_set():
            self.entered.set()
            assert self.opened.wait(PATIENCE)
