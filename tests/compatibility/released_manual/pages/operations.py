from typing import Literal

from pydantic import BaseModel, Field

import sergent as sg
from sergent.testing import ScriptedModel


class Card(BaseModel):
    title: str
    column: str = "todo"


class Board(BaseModel):
    cards: dict[str, Card] = {}


class AddCard(sg.Operation[Board]):
    """Add a card to the todo column."""

    title: str = Field(min_length=1, description="A few words.")

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[context.new_id("card")] = Card(title=self.title)
        context.emit({"notify": f"New card: {self.title}"})


class MoveCard(sg.Operation[Board]):
    """Move a card to another column."""

    card: str
    to: Literal["todo", "doing", "done"]

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[self.card].column = self.to


run = sg.configure_plan_capable_run(
    Board,
    model=ScriptedModel([AddCard(title="Ship"), MoveCard(card="c9", to="done")]),
    operations=[AddCard, MoveCard],
    intent=sg.pass_through_intent_source(),
)
result = sg.run_blocking(run, Board(), "Add Ship, and finish c9")

assert result.error.message == "Operation 2 (move_card) was refused: There is no 'c9'."
assert result.scene == Board() and result.effects == ()
