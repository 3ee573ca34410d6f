"""The demo's Scene, its Operations, and the Run that changes it."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import BaseModel, Field

import sergent as sg

DEFAULT_MODEL = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_REQUEST = "Move the login bug to doing."

Column = Literal["todo", "doing", "done"]
COLUMNS: tuple[Column, ...] = ("todo", "doing", "done")
Title = Annotated[str, Field(min_length=1, max_length=200)]


class Card(BaseModel):
    title: Title
    column: Column = "todo"


class Board(BaseModel):
    cards: sg.Table[str, Card]
    doing_limit: int = 3

    def in_column(self, column: Column) -> dict[str, Card]:
        return {key: card for key, card in self.cards.items() if card.column == column}

    def add(self, card: Card) -> str:
        """Add a card under the next short ID; a small model copies those more reliably."""
        numbers = [int(key[1:]) for key in self.cards if key[1:].isdecimal()]
        key = f"c{max(numbers, default=0) + 1}"
        self.cards[key] = card
        return key


class AddCard(sg.Operation[Board], commutes=True):
    """Add a new card."""

    title: Title
    column: Column

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.add(Card(title=self.title, column=self.column))


class MoveCard(sg.Operation[Board]):
    """Move a card to another column."""

    card: str
    to: Column

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[self.card].column = self.to


class RenameCard(sg.Operation[Board]):
    """Give a card a new title."""

    card: str
    title: Title

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[self.card].title = self.title


class DeleteCard(sg.Operation[Board], risk="destructive"):
    """Delete a card."""

    card: str

    def apply(self, scene: Board, context: sg.Context) -> None:
        del scene.cards[self.card]


def within_doing_limit(transition: sg.Transition[Board]) -> Iterator[str]:
    board = transition.after
    count = len(board.in_column("doing"))
    if count > board.doing_limit:
        yield f"Doing would hold {count} cards, and its limit is {board.doing_limit}."


def initial_board() -> Board:
    cards = {
        "c1": Card(title="Fix the login bug"),
        "c2": Card(title="Write the user guide"),
        "c3": Card(title="Order pizza"),
        "c4": Card(title="Design the logo", column="doing"),
        "c5": Card(title="Set up the repository", column="done"),
    }
    return Board(cards=sg.Table(cards))


def _view(board: Board, context: sg.Context) -> str:
    return "\n".join(f"{key}: {card.title} ({card.column})" for key, card in board.cards.items())


def configure(model: str | sg.ModelClient) -> sg.PlanCapableRun[Board]:
    """A small model needs the worked examples, and does worse if it must also make a Decision.

    The limit is not among this Run's checks: give `within_doing_limit` to the authority, so that
    it binds people too.
    """
    return sg.configure_plan_capable_run(
        Board,
        model=model,
        operations=[AddCard, MoveCard, RenameCard, DeleteCard],
        intent=sg.pass_through_intent_source(),
        instructions="You edit a kanban board. Name a card by its ID.",
        examples=[
            ("Move c2 to done.", [MoveCard(card="c2", to="done")]),
            (
                "Add a card called Call the bank to todo.",
                [AddCard(title="Call the bank", column="todo")],
            ),
            ("Delete c5.", [DeleteCard(card="c5")]),
            ("Rename c4 to Draw the icons.", [RenameCard(card="c4", title="Draw the icons")]),
            ("Move the user guide to doing.", [MoveCard(card="c2", to="doing")]),
        ],
        view=_view,
        settings=sg.ModelSettings(max_output_tokens=1024, timeout_seconds=300),
        limits=sg.Limits(max_operations=16),
    )
