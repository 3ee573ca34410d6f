"""The demo's Scene, its Operations, and the Run that changes it."""

from collections.abc import Iterator
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

import sergent as sg
from sergent_harness.demo.examples import Examples

DEFAULT_MODEL = "local/HuggingFaceTB/SmolLM2-360M-Instruct"
DEFAULT_REQUEST = "Move the login bug to doing."

Column = Literal["todo", "doing", "done"]
COLUMNS: tuple[Column, ...] = ("todo", "doing", "done")
# A small model confuses "doing" with "done", so it may use the request's own word.
_COLUMN_CALLED: dict[str, Column] = {column: column for column in COLUMNS}
_COLUMN_CALLED |= {"started": "doing", "in progress": "doing", "finished": "done"}


def _trimmed(title: str) -> str:
    if not any(each.isprintable() and not each.isspace() for each in title):
        raise ValueError("a title needs more than spaces")
    return title.strip()


Title = Annotated[str, Field(min_length=1, max_length=200)]
# Only for operands, so that a board that holds a blank title still opens.
NewTitle = Annotated[Title, AfterValidator(_trimmed)]
# A small model can copy "pizza" from a request, and often cannot pick "Order pizza" from a list.
CardKey = Annotated[str, sg.KeyOf("cards", label="title", exact=False)]


class Card(BaseModel):
    title: Title
    column: Column = "todo"


class Board(BaseModel):
    cards: sg.Table[str, Card]
    doing_limit: int = 3

    def in_column(self, column: Column) -> dict[str, Card]:
        return {key: card for key, card in self.cards.items() if card.column == column}


def _id_prefix(context: sg.Context) -> str:
    """Start new IDs with the Run's time, so that a plan can recognise the cards that it added."""
    return f"c{context.now:%Y%m%d%H%M%S%f}"


def _key_of(name: str, board: Board, context: sg.Context) -> str:
    """Find a card by its ID, or by its title if this plan added it and so could not know the ID."""
    if name in board.cards:
        return name
    prefix, wanted = _id_prefix(context), name.strip().casefold()
    added = {
        key: card.title.casefold() for key, card in board.cards.items() if key.startswith(prefix)
    }
    found = [key for key, title in added.items() if title == wanted] or [
        key for key, title in added.items() if f" {wanted} " in f" {title} "
    ]
    if len(found) != 1:
        raise sg.Reject(f"{name!r} fits several cards." if found else f"There is no {name!r}.")
    return found[0]


class AddCard(sg.Operation[Board], commutes=True):
    """Add a new card."""

    title: NewTitle
    column: Column

    def apply(self, scene: Board, context: sg.Context) -> None:
        # Not the next number, which an undo or a delete would free for another card.
        key = context.new_id(_id_prefix(context))
        scene.cards[key] = Card(title=self.title, column=self.column)


class MoveCard(sg.Operation[Board]):
    """Move a card to another column."""

    card: CardKey
    to: Literal["todo", "doing", "done", "started", "in progress", "finished"]

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[_key_of(self.card, scene, context)].column = _COLUMN_CALLED[self.to]


class RenameCard(sg.Operation[Board]):
    """Give a card a new title."""

    card: CardKey
    title: NewTitle

    def apply(self, scene: Board, context: sg.Context) -> None:
        scene.cards[_key_of(self.card, scene, context)].title = self.title


class DeleteCard(sg.Operation[Board], risk="destructive"):
    """Delete a card."""

    card: CardKey

    def apply(self, scene: Board, context: sg.Context) -> None:
        del scene.cards[_key_of(self.card, scene, context)]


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


def view(board: Board, context: sg.Context) -> str:
    return "\n".join(f"{key}: {card.title} ({card.column})" for key, card in board.cards.items())


_NEW_CARDS = " Name a card that your own plan adds by its title."
_OPERATIONS: list[type[sg.Operation[Board]]] = [AddCard, MoveCard, RenameCard, DeleteCard]


def configure(model: str | sg.ModelClient) -> sg.PlanCapableRun[Board]:
    """A small model needs the worked examples, and does worse if it must also make a Decision.

    The limit is not among this Run's checks: give `within_doing_limit` to the authority, so that
    it binds people too.
    """
    # SmolLM2 loses the examples' pattern if the board stands between them and the request.
    is_tiny = "smollm2" in (model if isinstance(model, str) else model.name).casefold()
    examples = Examples(_OPERATIONS)
    return sg.configure_plan_capable_run(
        Board,
        model=model,
        operations=_OPERATIONS,
        intent=sg.pass_through_intent_source(),
        instructions=f"You edit a kanban board.{'' if is_tiny else _NEW_CARDS}",
        examples=examples.fixed,
        examples_for=examples.like,
        view=(lambda board, context: "") if is_tiny else view,
        settings=sg.ModelSettings(max_output_tokens=1024, timeout_seconds=300),
        limits=sg.Limits(max_operations=16),
    )
