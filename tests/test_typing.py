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
'''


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
    (tmp_path / "program.py").write_text(PROGRAM)
    (tmp_path / "mypy.ini").write_text(MYPY_INI)
    shutil.copy(ROOT / "examples" / "hello.py", tmp_path)
    command = checker(["program.py", "hello.py"])
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    refused = set(re.findall(r"(\w+\.py):(\d+)[:\d -]* error", report.stdout))
    lines = enumerate(PROGRAM.splitlines(), 1)
    wrong = {("program.py", str(number)) for number, line in lines if line.endswith("# wrong")}
    assert refused == wrong, report.stdout + report.stderr
