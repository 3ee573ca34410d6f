"""The demo in a terminal: a real request, a plan that is refused, a concurrent edit, an undo."""

import asyncio
from collections.abc import Sequence
from uuid import uuid4

from rich.table import Table
from rich.text import Text

import sergent as sg
from sergent.testing import FunctionModel, ScriptedModel
from sergent_harness.cli.terminal import console, diff, plain, say
from sergent_harness.demo.board import (
    COLUMNS,
    AddCard,
    Board,
    Card,
    MoveCard,
    configure,
    initial_board,
    within_doing_limit,
)

Authority = sg.SharedSceneAuthority[Board]


class _StagePrinter:
    """An observer, so that each stage shows before the work in it begins."""

    def progress(self, snapshot: sg.Progress) -> None:
        if snapshot.status in ("queued", "running"):
            console().print(plain(f"{snapshot.stage} > ", "dim"), end="")
        else:
            say(
                plain(snapshot.status, "bold green" if snapshot.status == "success" else "bold red")
            )

    def finished(self, result: object) -> None:
        pass


async def tour(model: sg.ModelClient, request: str) -> bool:
    """Run the demo's four parts. Returns false at once if the model could not be reached."""
    board = Authority(initial_board(), policy="rebase", checks=[within_doing_limit])
    _show_board(board)
    _heading(f"1. A request to {model.name}")
    result = await _run(model, board, request)
    if result.error and "retryable" in result.error.metadata:
        return False
    await _break_the_limit(board)
    revision = await _edit_during_a_run(board)
    _heading(f"4. Undo revision {revision}: the Run's change goes, and the person's stays")
    board.undo(revision)
    say(diff(board.history(limit=1)[0].changes))
    _show_board(board)
    return True


async def _break_the_limit(board: Authority) -> None:
    _heading("2. A scripted plan, whose last Operation breaks the limit")
    scene = board.read().scene
    room = scene.doing_limit - len(scene.in_column("doing"))
    plan = [AddCard(title="Plan the launch", column="todo")]
    plan += [AddCard(title=f"Rush job {number + 1}", column="doing") for number in range(room + 1)]
    await _run(ScriptedModel(plan), board, "Plan the launch and start the rush jobs.")


async def _edit_during_a_run(board: Authority) -> int:
    _heading("3. A person edits the board while a scripted model thinks")
    open_cards = [key for key, card in board.read().scene.cards.items() if card.column != "done"]
    plan: Sequence[sg.Operation[Board]] = [MoveCard(card=key, to="done") for key in open_cards[-1:]]

    async def think(_: object) -> Sequence[sg.Operation[Board]]:
        await asyncio.to_thread(_add_as_a_person, board)
        return plan or [AddCard(title="Celebrate", column="done")]

    return (await _run(FunctionModel(think), board, "Finish something.")).revision


def _add_as_a_person(board: Authority) -> None:
    with board.edit() as draft:
        draft.scene.cards[f"card_{uuid4().hex}"] = Card(title="Added by hand")
    say(plain(f"\n  (meanwhile a person adds a card: revision {draft.revision})", "yellow"))


async def _run(model: sg.ModelClient, board: Authority, request: str) -> sg.RunResult[Board]:
    say("Request: ", request)
    result = await sg.invoke_run(configure(model), board, request, observers=[_StagePrinter()])
    for step in result.proposed:
        operands = ", ".join(f"{name}={value!r}" for name, value in step.items() if name != "call")
        say(f"Proposed: {step['call']}({operands})")
    if result.error:
        say(plain(f"{result.error.kind}: {result.error.message}", "red"))
        say(f"The board is untouched, at revision {board.read().revision}.")
    else:
        say(f"Committed as revision {result.revision}:")
        say(diff(result.changes))
    _show_board(board)
    return result


def _heading(text: str) -> None:
    say(plain(f"\n{text}", "bold"))


def _show_board(board: Authority) -> None:
    scene = board.read().scene
    table = Table(
        *(f"{name} (limit {scene.doing_limit})" if name == "doing" else name for name in COLUMNS)
    )
    columns = (scene.in_column(name).values() for name in COLUMNS)
    table.add_row(*(Text("\n").join(plain(card.title) for card in cards) for cards in columns))
    console().print(table)
