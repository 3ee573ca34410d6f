import asyncio

from pydantic import BaseModel

import sergent as sg
from sergent.testing import ScriptedModel


class Board(BaseModel):
    cards: dict[str, str]


class MoveCard(sg.Operation[Board]):
    """Move a card to another column."""

    card: str
    to: str

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[self.card] = self.to


model = ScriptedModel(sg.Decision(proceed=True), [MoveCard(card="c1", to="done")])
run = sg.configure_plan_capable_run(Board, model=model, operations=[MoveCard])


async def main() -> None:
    handle = sg.invoke_run(run, Board(cards={"c1": "todo"}), "Finish c1", timeout=30)
    async for progress in handle.updates():
        print(progress.stage, progress.status)
    result = await handle
    assert result.unwrap().cards == {"c1": "done"}


asyncio.run(main())

class Answer(BaseModel):
    open_cards: int


ask = sg.configure_intent_only_run(
    Board, model=ScriptedModel(Answer(open_cards=1)), intent=sg.model_intent_source(Answer)
)
result = sg.run_blocking(ask, Board(cards={"c1": "todo"}), "How many cards are open?")
assert result.intent.open_cards == 1 and not result.committed

class Finish(sg.Operation[Board]):
    """Finish the selected card."""

    def apply(self, scene: Board, context: sg.Context[str]) -> None:
        scene.cards[context.target] = "done"


finish = sg.configure_plan_capable_run(
    Board,
    model=ScriptedModel([Finish()]),
    operations=[Finish],
    intent=sg.pass_through_intent_source(),
    targeting=sg.Targeting(
        select=lambda scene, request: next(iter(scene.cards), None),
        exists=lambda scene, card: card in scene.cards,
    ),
    view=lambda scene, context: {"column": scene.cards[context.target]},
)
result = sg.run_blocking(finish, Board(cards={"c1": "todo", "c2": "todo"}), "Done", target="c2")
assert result.scene.cards == {"c1": "todo", "c2": "done"}
