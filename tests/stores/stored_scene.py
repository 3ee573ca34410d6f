"""The Scene that the store's tests share."""

from pydantic import BaseModel

import sergent as sg
from sergent.testing import ScriptedModel


class Card(BaseModel):
    title: str
    column: str = "todo"


class Board(BaseModel):
    cards: sg.Table[str, Card]
    total: int = 0


class Add(sg.Operation[Board], commutes=True):
    """Raise the total, and tell someone."""

    amount: int

    def apply(self, scene, context):
        scene.total += self.amount
        context.emit({"added": self.amount})


class Announce(sg.Operation[Board]):
    """Tell of a card."""

    def apply(self, scene, context):
        context.emit({"card": scene.cards["c0"]})


def board(cards=2):
    return Board(cards={f"c{number}": Card(title=f"Card {number}") for number in range(cards)})


def open_board(store, name="board", **options):
    return sg.SharedSceneAuthority(board(), name=name, store=store, policy="rebase", **options)


def adding(*amounts):
    """A Run whose model answers with each amount in turn."""
    model = ScriptedModel(*([Add(amount=amount)] for amount in amounts))
    return sg.configure_plan_capable_run(
        Board, model=model, operations=[Add], intent=sg.pass_through_intent_source()
    )


def add(authority, amount, **options):
    return sg.run_blocking(adding(amount), authority, "Add", **options)


def retitle(authority, title, card="c0", **options):
    with authority.edit(**options) as draft:
        draft.scene.cards[card].title = title
    return draft.revision
