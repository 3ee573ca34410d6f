"""The kanban workload that every contender runs, and Sergent's own set-up for it.

In one Run a model with no latency is sent a prompt of fixed size, and returns JSON that moves one
card, retitles a second and overwrites a third. The reply is decoded, applied and committed.
"""

import json
from collections.abc import Awaitable, Callable
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

import sergent as sg
from sergent.testing import FunctionModel

PROMPT = "Tidy the board."
Column = Literal["todo", "doing", "done"]


class Card(BaseModel):
    id: str
    title: str
    column: str = "todo"
    estimate: int = 1
    tags: list[str] = ["a", "b"]


def make_cards(count: int) -> dict[str, Card]:
    return {f"c{number}": Card(id=f"c{number}", title=f"Card {number}") for number in range(count)}


class Script:
    """Two replies in turn, so that each Run really changes all three cards."""

    def __init__(self) -> None:
        self.calls = 0
        self._replies = [
            json.dumps(
                {
                    "operations": [
                        {"call": "move", "id": "c1", "column": column},
                        {"call": "retitle", "id": "c2", "title": column},
                        {"call": "add", "id": "new", "title": column, "estimate": 3},
                    ]
                }
            )
            for column in ("doing", "done")
        ]

    def __call__(self, _request: object = None) -> str:
        self.calls += 1
        return self._replies[self.calls % 2]

    def check(self, cards: Any) -> None:
        found = {cards["c1"].column, cards["c2"].title, cards["new"].title}
        assert found == {("doing", "done")[self.calls % 2]}, "the last Run was not committed"


class Contender(NamedTuple):
    run_once: Callable[[], Awaitable[object]]
    check: Callable[[], None]


class TableBoard(BaseModel):
    cards: sg.Table[str, Card]


class DictBoard(BaseModel):
    cards: dict[str, Card]


class Move(sg.Operation[Any]):
    """Move a card."""

    id: str
    column: Column

    def apply(self, scene: Any, context: sg.Context) -> None:
        scene.cards[self.id].column = self.column


class Retitle(sg.Operation[Any]):
    """Retitle a card."""

    id: str
    title: str

    def apply(self, scene: Any, context: sg.Context) -> None:
        scene.cards[self.id].title = self.title


class Add(sg.Operation[Any]):
    """Add a card."""

    id: str
    title: str
    estimate: int

    def apply(self, scene: Any, context: sg.Context) -> None:
        scene.cards[self.id] = Card(id=self.id, title=self.title, estimate=self.estimate, tags=[])


def configure(board_type: type, reply: Callable[[Any], Any]) -> sg.PlanCapableRun[Any]:
    return sg.configure_plan_capable_run(
        board_type,
        model=FunctionModel(reply),
        operations=[Move, Retitle, Add],
        intent=sg.pass_through_intent_source(),
        view=lambda scene, context: "A board.",
    )


def sergent(count: int, board_type: type = TableBoard, *, read_record: bool = False) -> Contender:
    script = Script()
    run = configure(board_type, script)
    board = sg.SharedSceneAuthority(board_type(cards=make_cards(count)))

    async def run_and_read() -> object:
        return (await sg.invoke_run(run, board, PROMPT)).run_record.to_json()

    def check() -> None:
        script.check(board.read().scene.cards)
        assert board.read().revision == script.calls, "a Run failed"

    return Contender(
        run_and_read if read_record else lambda: sg.invoke_run(run, board, PROMPT), check
    )
