import asyncio
from pydantic import BaseModel
import sergent as sg
from sergent.testing import FunctionModel


class Card(BaseModel):
    column: str = "todo"
    owner: str | None = None


class Board(BaseModel):
    cards: sg.Table[str, Card]


class MoveCard(sg.Operation[Board]):
    """Move a card to another column."""

    card: str
    to: str

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[self.card].column = self.to
        context.emit({"moved": self.card})


def moving(card: str, to: str):
    model = FunctionModel(lambda request: [MoveCard(card=card, to=to)])
    return sg.configure_plan_capable_run(
        Board, model=model, operations=[MoveCard], intent=sg.pass_through_intent_source()
    )


board = sg.SharedSceneAuthority(Board(cards={"c1": Card(), "c2": Card()}), policy="rebase")

seen = board.read()  # two Runs will plan on this revision
with board.edit() as draft:  # meanwhile a person takes c1
    draft.scene.cards["c1"].owner = "ann"

other_card = sg.run_blocking(moving("c2", "done"), board, "Finish c2", base=seen)
assert other_card.status == "success" and other_card.scene.cards["c1"].owner == "ann"

same_card = sg.run_blocking(moving("c1", "done"), board, "Finish c1", base=seen)
assert same_card.error.kind == "merge_conflict"
assert same_card.error.metadata["scene_metadata"]["conflicts"] == [
    {
        "path": ["cards", "c1"],
        "base": {"column": "todo", "owner": None},
        "current": {"column": "todo", "owner": "ann"},
        "proposed": {"column": "done", "owner": None},
    }
]

class Note(BaseModel):
    text: str


class Insert(sg.Operation[Note]):
    """Insert text at an offset."""

    offset: int
    text: str

    def apply(self, scene: Note, context: sg.Context) -> None:
        scene.text = scene.text[: self.offset] + self.text + scene.text[self.offset :]


def shift(patch: sg.Patch[Note], base: Note, current: Note):
    if not current.text.endswith(base.text):
        raise sg.Conflict("Someone has typed inside the text.")
    typed = len(current.text) - len(base.text)
    return [each.model_copy(update={"offset": each.offset + typed}) for each in patch.operations]


punctuate = sg.configure_plan_capable_run(
    Note,
    model=FunctionModel(lambda request: [Insert(offset=5, text=",")]),
    operations=[Insert],
    intent=sg.pass_through_intent_source(),
    rebase=shift,
)
note = sg.SharedSceneAuthority(Note(text="hello world"), policy="rebase")
untouched = note.read()
with note.edit() as draft:
    draft.scene.text = "Oh hello world"

assert sg.run_blocking(punctuate, note, "Add a comma", base=untouched).scene.text == "Oh hello, world"

with board.edit(base=seen.revision, metadata={"user": "bo"}) as form:
    form.scene.cards["c3"] = Card(owner="bo")
assert form.revision == 3

board.undo(other_card.revision)
cards = board.read().scene.cards
assert cards["c2"].column == "todo" and cards["c3"].owner == "bo"

assert [commit.writer for commit in board.history()] == ["edit", "run", "edit", "undo"]
assert board.read(revision=2).scene.cards["c2"].column == "done"


async def first_change_after(revision: int):
    async for commit in board.watch(after=revision):
        return commit.changes.json_patch()


assert asyncio.run(first_change_after(3)) == [
    {"op": "replace", "path": "/cards/c2/column", "value": "todo"}
]

run = moving("c1", "done")
text = sg.run_blocking(run, board, "Finish c1", commit=False).patch.to_json()

patch = run.load_patch(text)  # later
first = asyncio.run(sg.commit_patch(run, board, patch, metadata={"approved_by": "cy"}))
assert first.effects == patch.preview.effects

again = asyncio.run(sg.commit_patch(run, board, patch))
assert again.revision == first.revision and again.terminal_metadata["repeated"]

def signed(commit: sg.PendingCommit[Board]) -> str | None:
    return None if "user" in commit.metadata else "Say who you are."


guarded = sg.SharedSceneAuthority(board.read().scene, guards=[signed])
assert sg.run_blocking(run, guarded, "Finish c1").error.kind == "validation_error"
assert sg.run_blocking(run, guarded, "Finish c1", metadata={"user": "ann"}).status == "success"
