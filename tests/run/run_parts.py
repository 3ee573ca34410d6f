"""A small board, and the parts that the Run tests build on it."""

import anyio
from pydantic import BaseModel

import sergent as sg
from sergent.testing import FunctionModel


class Card(BaseModel):
    column: str = "todo"
    notes: list[str] = []


class Board(BaseModel):
    cards: sg.Table[str, Card]
    log: list[str] = []


def new_board():
    return Board(cards={"c1": Card(), "c2": Card()})


def new_authority(**options):
    return sg.SharedSceneAuthority(new_board(), **options)


def assert_untouched(authority, result):
    snapshot = authority.read()
    assert (snapshot.revision, snapshot.scene, authority.history()) == (0, new_board(), [])
    assert (result.revision, result.scene, result.committed) == (0, new_board(), False)
    assert (list(result.changes), result.effects) == ([], ())


class MoveCard(sg.Operation[Board]):
    """Move a card to another column."""

    card: str
    to: str

    def apply(self, scene, context):
        scene.cards[self.card].column = self.to
        context.emit({"moved": [self.card]})


FINISH = MoveCard(card="c1", to="done")


def answering(*plan):
    """A model that always proceeds, and always proposes `plan`."""
    decision = sg.Decision(proceed=True)
    return FunctionModel(lambda request: decision if request.schema_name == "Decision" else plan)


def configure(*plan, **options):
    """A Run with a pass-through Intent that proposes `plan`, by default `FINISH`."""
    plan = plan or (FINISH,)
    defaults = {
        "model": answering(*plan),
        "operations": dict.fromkeys(map(type, plan)),
        "intent": sg.pass_through_intent_source(),
    }
    return sg.configure_plan_capable_run(Board, **defaults | options)


async def settled(run, scene, request="Finish c1", **options):
    """The result of one Run, on either backend."""
    async with anyio.create_task_group() as group:
        return await sg.invoke_run(run, scene, request, task_group=group, **options)


class Gate:
    """Holds whoever calls it until it is opened, and then gives them `answer`."""

    def __init__(self, answer=(FINISH,)):
        self.answer = answer
        self.reached, self.opened = anyio.Event(), anyio.Event()

    async def __call__(self, _):
        self.reached.set()
        await self.opened.wait()
        return self.answer


class Watcher:
    """An observer that keeps what it is given, and passes each to `react`."""

    def __init__(self, react=lambda seen: None):
        self.snapshots, self.results, self._react = [], [], react

    def progress(self, snapshot):
        self.snapshots.append(snapshot)
        self._react(snapshot)

    def finished(self, result):
        self.results.append(result)
        self._react(result)
