"""A Patch on its way through text."""

import asyncio
import json
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.testing import ScriptedModel
from tests.authority.two_boards import (
    FINISH,
    Add,
    by_hand,
    configure,
    conflicts,
    outcome,
    paths,
    planning,
    stored,
    typed_board,
)

KEPT = Path(__file__).with_name("patch.v1.json")
ANN, BO = UUID(int=1), UUID(int=2)
PARIS = datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Paris"))


class Account(BaseModel):
    balance: Decimal = Decimal("10.50")
    tags: set[str] = {"new", "retail", "eu"}
    paid_at: datetime | None = None
    receipts: list[str] = []


class Bank(BaseModel):
    accounts: sg.Table[UUID, Account]


class Payee(BaseModel):
    account: UUID


class Purpose(BaseModel):
    reason: str


class Pay(sg.Operation[Bank]):
    """Pay the Target."""

    amount: Decimal

    def apply(self, scene: Bank, context: sg.Context[Payee]) -> None:
        account = scene.accounts[context.target.account]
        account.balance += self.amount
        account.tags.add(context.intent.reason)
        account.paid_at = context.now
        account.receipts.append(context.new_id("receipt"))
        context.emit({"paid": self.amount, "by": context.metadata["user"], "re": context.request})


def bank():
    return Bank(accounts={ANN: Account(), BO: Account()})


def paying():
    model = ScriptedModel(Purpose(reason="refund"), [Pay(amount=Decimal("19.90"))])
    return configure(model, [Pay], intent=sg.model_intent_source(Purpose), rebase="view")


def plan_payment(authority):
    return sg.run_blocking(
        paying(),
        authority,
        "Rembourse Zoë\u2028\r\n",
        target=Payee(account=ANN),
        commit=False,
        run_id=sg.run_id_from("payment"),
        now=PARIS,
        metadata={"user": "ann"},
    ).patch


def commit_text(authority, text, run=None):
    run = run or paying()
    return asyncio.run(sg.commit_patch(run, authority, run.load_patch(text)))


@pytest.fixture(scope="module")
def text():
    return plan_payment(sg.SharedSceneAuthority(bank())).to_json()


def test_a_patch_comes_back_as_it_was_and_commits_what_it_showed(share):
    authority = share(bank())
    patch = plan_payment(authority)

    loaded = paying().load_patch(patch.to_json())
    result = commit_text(authority, loaded.to_json())

    facts = "run_id scene_id base_revision operations request target intent now metadata digest"
    for fact in facts.split():
        assert getattr(loaded, fact) == getattr(patch, fact), fact
    assert loaded.preview.changes.json_patch() == patch.preview.changes.json_patch()
    assert (result.changes, result.effects) == (patch.preview.changes, patch.preview.effects)
    account = result.unwrap().accounts[ANN]
    assert account.balance == Decimal("30.40")
    assert (account.paid_at.tzinfo, account.paid_at.fold) == (PARIS.tzinfo, 1)


@pytest.mark.parametrize(
    ("change", "rows"),
    [
        (lambda accounts: accounts[BO].tags.add("vip"), None),
        (lambda accounts: accounts[ANN].tags.add("vip"), [["accounts", str(ANN)]]),
        (lambda accounts: accounts.pop(ANN), [["accounts", str(ANN)]]),
    ],
)
def test_rows_under_keys_that_are_not_text_are_found_again(share, change, rows):
    authority = share(bank())
    text = plan_payment(authority).to_json()
    with authority.edit() as draft:
        change(draft.scene.accounts)

    result = commit_text(authority, text, paying().evolve(rebase="rows"))

    assert (paths(conflicts(result)) if result.error else None) == rows


RESAVED = {
    "with a BOM": lambda text: "\ufeff" + text,
    "as bytes with a BOM": lambda text: text.encode("utf-8-sig"),
    "as UTF-16": lambda text: text.encode("utf-16"),
    "among blank lines": lambda text: f"\r\n\r\n{text}\r\n\r\n",
    "indented with CRLF": lambda text: json.dumps(json.loads(text), indent=2).replace("\n", "\r\n"),
    "sorted and unescaped": lambda text: json.dumps(
        json.loads(text), sort_keys=True, ensure_ascii=False
    ),
}


@pytest.mark.parametrize("how", RESAVED)
def test_a_patch_saved_another_way_is_the_same_patch(text, how):
    assert json.loads(paying().load_patch(RESAVED[how](text)).to_json()) == json.loads(text)


DAMAGED = {
    "empty": (lambda text: "", "damaged"),
    "cut short": (lambda text: text[:-40], "damaged"),
    "twice": (lambda text: text + text, "damaged"),
    "not text": (lambda text: None, "damaged"),
    "not UTF-8": (lambda text: b"\xff" + text.encode(), "damaged"),
    "a list": (lambda text: f"[{text}]", "not a JSON object"),
    "a Plan Proposal": (lambda text: '{"operations": []}', "lacks 'format'"),
    "nested without end": (lambda text: "[" * 100_000, "damaged"),
    "another operand": (lambda text: text.replace("19.90", "1990", 1), "digest"),
    "another preview": (lambda text: text.replace("30.40", "10.51"), "digest"),
    "a later format": (lambda text: text.replace("patch.v1", "patch.v99"), "Upgrade"),
}


@pytest.mark.parametrize("how", DAMAGED)
def test_a_damaged_patch_gets_a_clear_error(text, how):
    damage, said = DAMAGED[how]

    with pytest.raises(sg.InvalidPatch, match=said):
        paying().load_patch(damage(text))


def test_no_part_of_a_patch_can_go_missing_unnoticed(text):
    run, document = paying(), json.loads(text)

    for missing in document:
        with pytest.raises(sg.InvalidPatch):
            run.load_patch(json.dumps({k: v for k, v in document.items() if k != missing}))


def test_an_operation_that_the_run_does_not_know_or_that_has_changed_is_named():
    class AddWithReason(Add, call="add"):
        """Add, and say why."""

        reason: str

    text = stored(typed_board(), planning(FINISH, Add(amount=1))).to_json()

    with pytest.raises(sg.InvalidPatch, match=r"does not fit this Run.*\badd\b"):
        planning(FINISH).load_patch(text)
    with pytest.raises(sg.InvalidPatch, match=r"does not fit this Run.*reason"):
        planning(FINISH, AddWithReason(amount=1, reason="")).load_patch(text)


@pytest.mark.parametrize("target", ["c1", 0, {"card": "c1", "path": [1, None]}])
def test_a_json_target_needs_no_declaration(target):
    assert stored(typed_board(), planning(FINISH), target=target).target == target


def test_the_return_type_of_select_declares_a_target():
    def select(scene: Any, request: str) -> UUID | None:
        return ANN

    run = planning(FINISH, targeting=sg.Targeting(select, lambda scene, target: target == ANN))
    patch = stored(typed_board(), run)

    assert patch.target == ANN
    with pytest.raises(sg.InvalidPatch, match="Target is a UUID"):
        planning(FINISH).load_patch(patch.to_json())


@pytest.mark.parametrize("target", [object(), ANN, ("c1", 2), Payee(account=ANN)])
def test_a_target_that_would_come_back_as_something_else_is_refused_only_as_text(board, target):
    run = planning(Add(amount=1))
    patch = sg.run_blocking(run, board, "Add", target=target, commit=False).patch
    by_hand(board, FINISH)

    with pytest.raises(sg.InvalidPatch, match=f"{type(target).__name__}, has no faithful JSON"):
        patch.to_json()
    assert outcome(asyncio.run(sg.commit_patch(run, board, patch))) == "success"


def test_the_patch_text_of_the_first_release_still_loads():
    """Never write this file again: users hold texts like it."""
    patch = paying().load_patch(KEPT.read_bytes())

    assert (patch.operations, patch.target) == ((Pay(amount=Decimal("19.90")),), Payee(account=ANN))
    assert (patch.now.isoformat(), patch.intent.reason) == (PARIS.isoformat(), "refund")
    assert patch.preview.changes[0] == (("accounts", str(ANN), "balance"), "10.50", "30.40")


def test_this_release_computes_what_the_first_one_stored():
    """Otherwise a Patch kept over an upgrade would load, and then conflict with itself."""
    kept = json.loads(KEPT.read_bytes())

    fresh = json.loads(plan_payment(sg.SharedSceneAuthority(bank(), name="bank")).to_json())

    assert fresh["base"]["scene_id"] == kept["base"]["scene_id"]
    for part in ("run_id", "rows", "view", "outcome", "preview"):
        assert fresh[part] == kept[part], part
