from pydantic import BaseModel

import sergent as sg
from sergent.testing import ScriptedModel
from sergent_harness import RecordFile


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

with RecordFile("records", app="board", capture="full") as records:
    result = sg.run_blocking(run, Board(cards={"c1": "todo"}), "Finish c1", observers=[records])
    records.user_event("rating", {"stars": 5}, run_id=result.run_id)

from sergent_harness import find_run, read_runs

for each in read_runs("records"):
    print(each.run_id, each.status, each.request, each.usage.cost)

recorded = find_run(records.path, result.run_id)
assert recorded.changes == [{"path": ["cards", "c1"], "before": "todo", "after": "done"}]

from sergent_harness import replay

assert replay(run, recorded).divergence is None


class LoudMove(MoveCard, call="move_card"):
    """Move a card to another column."""

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[self.card] = self.to.upper()


divergence = replay(run.evolve(operations=[LoudMove]), recorded).divergence
assert str(divergence) == 'changes at cards/c1: recorded "done", replayed "DONE"'

from sergent_harness import add_case, evaluate, load_cases

add_case("cases.json", recorded, name="finishes a card", with_replies=True)
evaluation = evaluate(run, load_cases("cases.json"), cache=".sergent-cache")
assert evaluation.pass_rate == 1

from sergent_observability import TracingObserver

traced = run.evolve(observers=[TracingObserver(name="board")])
