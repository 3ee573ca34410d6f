from pydantic import BaseModel

import sergent as sg


class Board(BaseModel):
    cards: dict[str, str]  # card ID -> column


class MoveCard(sg.Operation[Board]):
    """Move a card to another column."""

    card: str
    to: str

    def apply(self, scene: Board, context: sg.Context) -> None:
        if self.card not in scene.cards:
            raise sg.Reject(f"There is no card {self.card}.")
        scene.cards[self.card] = self.to


model = "anthropic/claude-sonnet-5-5"  # or "openai/...", "ollama/...", "local/..."
run = sg.configure_plan_capable_run(Board, model=model, operations=[MoveCard])
result = sg.run_blocking(run, Board(cards={"c1": "todo"}), "Finish c1")
print(result.status, result.error or result.changes, result.usage.cost)
