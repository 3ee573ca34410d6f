"""mypy and pyright accept a first program with no casts, and refuse what does not fit."""

import re
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.needs import ROOT, missing

pytestmark = pytest.mark.slow

# Each checker must complain about exactly the lines that say "wrong".
PROGRAM = '''
from decimal import Decimal
from typing import Any, assert_type

from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlTables
from sergent.testing import ScriptedModel

class Board(BaseModel):
    cards: sg.Table[str, str]

class BigBoard(Board):
    pass

class Shop(BaseModel):
    stock: int

class Triage(BaseModel):
    urgent: bool

class Move(sg.Operation[Board], commutes=False):
    """Move a card."""
    card: str

    def apply(self, scene: Board, context: sg.Context[str]) -> None:
        scene.cards[context.target] = self.card

class Clear(sg.Operation[Board]):
    def apply(self, scene: Board, context: sg.Context) -> Board:
        return Board(cards=sg.Table())

class Sell(sg.Operation[Shop]):
    def apply(self, scene: Shop, context: sg.Context) -> None: ...

class Confused(sg.Operation[Shop]):
    def apply(self, scene: Board, context: sg.Context) -> None: ...  # wrong

def of_board(change: sg.Transition[Board]) -> list[str]:
    return list(change.after.cards)

def of_shop(change: sg.Transition[Shop]) -> None: ...

model = ScriptedModel([Move(card="c1"), Clear()])
run = sg.configure_plan_capable_run(Board, model=model, operations=[Move, Clear], checks=[of_board])
assert_type(run, sg.PlanCapableRun[Board, sg.Decision])
intent = sg.model_intent_source(Triage, proceed=lambda triage: triage.urgent)
ask = sg.configure_intent_only_run(Board, model=model, intent=intent)

sg.configure_plan_capable_run(Board, model=model, operations=[Sell])  # wrong
sg.configure_plan_capable_run(Board, model=model, operations=[Move, Sell])  # wrong
sg.configure_plan_capable_run(Board, model=model, operations=[Move], checks=[of_shop])  # wrong
wider: sg.PlanCapableRun[BaseModel] = run  # wrong
narrower: sg.PlanCapableRun[BigBoard] = run  # wrong

async def main(board: Board, shop: Shop, patch: sg.Patch[Board]) -> None:
    authority = sg.SharedSceneAuthority(board)
    result = await sg.invoke_run(run, authority, "Finish c1")
    assert_type(result.unwrap(), Board)
    assert_type(result.usage.cost, Decimal | None)
    assert_type(result.changes.json_patch(), list[dict[str, Any]])
    assert_type(sg.run_blocking(run, authority.read(), "Finish c1").scene, Board)
    assert_type((await sg.invoke_run(ask, board, "Urgent?").result).intent, Triage | None)
    sg.invoke_run(run, shop, "Finish c1")  # wrong
    sg.invoke_run(run, sg.SharedSceneAuthority(shop), "Finish c1")  # wrong
    sg.run_blocking(run, sg.Snapshot(shop), "Finish c1")  # wrong
    await sg.commit_patch(ask, authority, patch)  # wrong
    in_tables = sg.SharedSceneAuthority(SqlTables(Board))
    assert_type(in_tables, sg.SharedSceneAuthority[Board])
    assert_type(await in_tables.aquery(lambda scene: scene.cards.find(limit=1)), dict[str, str])
    sg.invoke_run(run, sg.SharedSceneAuthority(SqlTables(Shop)), "Finish c1")  # wrong
'''

TRANSACTIONS = """
from typing import Any, assert_type

import sergent as sg
from program import Board, Clear, Move, Sell, Shop, of_board, of_shop
from sergent.policy import Actor
from sergent.testing import ScriptedModel, finish, give_up

class Find(sg.SceneLookup[Board]):
    text: str

    def read(self, scene: Board, context: sg.Context) -> list[str]:
        return [key for key, title in scene.cards.items() if self.text in title]

class Search(sg.OutsideLookup):
    async def fetch(self, context: sg.Context) -> sg.Found:
        return sg.Found("Mild", citations=[sg.Citation("forecast")])

class Stock(sg.SceneLookup[Shop]):
    def read(self, scene: Shop, context: sg.Context) -> int:
        return scene.stock

class Create(sg.Operation[Board]):
    def apply(self, scene: Board, context: sg.Context) -> None:
        context.report(context.new_id("card"))

class Muddled(sg.SceneLookup[Shop]):
    def read(self, scene: Board, context: sg.Context) -> None: ...  # wrong

kit = sg.configure_toolkit(
    Board,
    operations=[Move, Clear, Create],
    lookups=[Find, Search],
    view=lambda scene, context: len(scene.cards),
    checks=[of_board],
)
assert_type(kit, sg.Toolkit[Board])
assert_type(kit.evolve(rebase="rows").tools(strict=True)[0].schema, dict[str, Any])
model = ScriptedModel([Find(text="a"), Move(card="c1")], finish("Done.", Clear()), give_up("No."))
run = sg.configure_plan_capable_run(
    Board, model=model, operations=[Move, Clear], lookups=[Find, Search], max_rounds=5
)
assert_type(run.toolkit, sg.Toolkit[Board])

sg.configure_toolkit(Board, operations=[Move, Sell])  # wrong
sg.configure_toolkit(Board, operations=[Find])  # wrong
sg.configure_toolkit(Board, operations=[Move], lookups=[Stock])  # wrong
sg.configure_toolkit(Board, operations=[Move], checks=[of_shop])  # wrong
sg.configure_toolkit(Board, operations=[Move], rebase="merge")  # wrong
sg.configure_plan_capable_run(Board, model=model, operations=[Move], lookups=[Stock])  # wrong

async def ask(preview: sg.Preview[Board]) -> bool:
    return len(preview.operations) < 3

def ask_of_shop(preview: sg.Preview[Shop]) -> bool:
    return True

async def main(board: Board, shop: Shop, actor: Actor, other: sg.Patch[Shop]) -> None:
    authority = sg.SharedSceneAuthority(board)
    async with sg.begin(kit, authority, "Plan", timeout=5) as tx:
        assert_type(tx, sg.Transaction[Board])
        step = await tx.call(Create())
        assert_type(step, sg.Step)
        assert_type(step.error, sg.RunError | None)
        await tx.call(Find(text=step.text))
        await tx.call(Search())
        await tx.call("move", {"card": step.value})
        await tx.call("move", '{"card": "c1"}')
        await tx.drop(tx.steps[0])
        assert_type(tx.refused, tuple[sg.Step, ...])
        assert_type(await tx.problems(), list[str])
        assert_type(tx.scene, Board)
        text = tx.patch.to_json()
        await tx.call(Sell())  # wrong
        await tx.call(Stock())  # wrong
        await tx.call(Create)  # wrong
        await tx.call(Create(), {})  # wrong
        await tx.drop(Create())  # wrong
        await tx.commit(approve=ask_of_shop)  # wrong
    async with sg.begin(kit, board, patch=kit.load_patch(text)) as resumed:
        assert_type((await resumed.commit(approve=ask)).unwrap(), Board)
    async with actor.begin(run.toolkit, authority, "Plan") as governed:
        assert_type((await governed.commit()).scene, Board)
    assert_type((await sg.commit_patch(kit, authority, kit.load_patch(text))).scene, Board)
    assert_type((await actor.commit_patch(kit, authority, tx.patch)).scene, Board)
    assert_type((await sg.invoke_run(run, authority, "Plan")).terminal_message, str | None)
    assert_type(sg.apply_blocking(kit, authority, [Move(card="c1"), Clear()]).unwrap(), Board)
    assert_type(sg.apply_blocking(kit, authority.read(), [Clear()]).scene, Board)
    sg.begin(kit, shop)  # wrong
    sg.begin(run, board)  # wrong
    sg.begin(kit, board, patch=other)  # wrong
    sg.begin(kit, board, patch=text)  # wrong
    actor.begin(kit, board)  # wrong
    sg.apply_blocking(kit, board, [Sell()])  # wrong
    sg.apply_blocking(kit, board, [Find(text="a")])  # wrong
"""
PROGRAMS = {"program.py": PROGRAM, "transactions.py": TRANSACTIONS}


# No public type comes from these, and reading them would take most of mypy's time.
MYPY_INI = """
[mypy]
[mypy-anthropic.*,openai.*,genai_prices.*,huggingface_hub.*,httpx2.*,mistralrs.*,numpy.*,rich.*]
follow_imports = skip
follow_imports_for_stubs = True
"""


def mypy(files):
    return [sys.executable, "-m", "mypy", "--strict", *files]


def pyright(files):
    # The copy inside the wheel is run directly, because its launcher may go to the network.
    if not (node := shutil.which("node")):
        missing("pyright needs node")
    script = Path(find_spec("pyright").origin).parent / "dist" / "index.js"
    return [node, script, "--pythonpath", sys.executable, *files]


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_a_checker_refuses_just_the_wrong_lines(checker, tmp_path):
    for name, text in PROGRAMS.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "mypy.ini").write_text(MYPY_INI)
    shutil.copy(ROOT / "examples" / "hello.py", tmp_path)
    command = checker([*PROGRAMS, "hello.py"])
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    refused = set(re.findall(r"(\w+\.py):(\d+)[:\d -]* error", report.stdout))
    wrong = {
        (name, str(number))
        for name, text in PROGRAMS.items()
        for number, line in enumerate(text.splitlines(), 1)
        if line.endswith("# wrong")
    }
    assert refused == wrong, report.stdout + report.stderr
