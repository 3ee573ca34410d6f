"""What is judged at each step, and what waits for the end."""

from dataclasses import dataclass

import attrs
import pytest
from pydantic import BaseModel, Field, field_validator, model_validator

import sergent as sg
from tests.transaction.toolkit_parts import (
    FINISH,
    KIT,
    Add,
    AddCard,
    Board,
    Seat,
    at_most_ten,
    calls,
    committed,
    current,
    kit_with,
    new_board,
    outcome,
    saved,
)

pytestmark = pytest.mark.anyio


async def test_record_validators_wait_for_the_end_since_a_swap_passes_through_a_bad_state(scene):
    async with sg.begin(KIT, scene) as tx:
        assert (await tx.call(Seat(card="c1", at=2))).ok
        [problem] = await tx.problems()
        assert "Two cards share a seat." in problem

        await tx.call(Seat(card="c2", at=1))
        assert await tx.problems() == []
        assert [card.seat for card in (await tx.commit()).unwrap().cards.values()] == [2, 1, 3]


async def test_a_record_validator_refuses_half_a_swap_at_the_commit(scene):
    result = await committed(scene, FINISH, Seat(card="c1", at=2))

    assert (outcome(result), result.stage, result.patch) == ("validation_error", "dry_run", None)
    assert await current(scene) == new_board()


def in_order(span):
    if span.start > span.end:
        raise ValueError("It ends before it starts.")
    return span


class ModelSpan(BaseModel):
    start: int = 1
    end: int = 2
    _in_order = model_validator(mode="after")(in_order)


@dataclass
class DataclassSpan:
    start: int = 1
    end: int = 2
    __post_init__ = in_order


@attrs.define
class AttrsSpan:
    start: int = 1
    end: int = 2
    __attrs_post_init__ = in_order


class Set(sg.Operation):
    field: str
    to: int

    def apply(self, scene, context):
        setattr(scene["a"], self.field, self.to)


@pytest.mark.parametrize("span", [ModelSpan, DataclassSpan, AttrsSpan])
async def test_record_validators_of_a_row_wait_too(span):
    kit = sg.configure_toolkit(dict[str, span], operations=[Set])
    async with sg.begin(kit, {"a": span()}) as tx:
        assert (await tx.call(Set(field="start", to=5))).ok
        assert "ends before" in (await tx.problems())[0]
        await tx.call(Set(field="end", to=6))

        assert (await tx.commit()).unwrap() == {"a": span(start=5, end=6)}


async def test_a_fields_own_constraints_and_validators_are_judged_at_each_step():
    class Row(BaseModel):
        bounded: int = Field(0, le=5)
        even: int = 0

        @field_validator("even")
        @classmethod
        def is_even(cls, value):
            assert value % 2 == 0
            return value

    kit = sg.configure_toolkit(dict[str, Row], operations=[Set])
    async with sg.begin(kit, {"a": Row()}) as tx:
        made = Set(field="bounded", to=6), Set(field="even", to=3), Set(field="even", to=4)

        assert [step.ok for step in await calls(tx, *made)] == [False, False, True]


@pytest.mark.parametrize("owner", ["toolkit", "authority"])
async def test_checks_wait_for_the_end_and_see_the_whole_change(share, owner):
    seen = []
    checks = [at_most_ten, lambda change: seen.append((change.before.total, change.after.total))]
    kit = KIT.evolve(checks=checks) if owner == "toolkit" else KIT
    board = share(checks=checks if owner == "authority" else [])
    async with sg.begin(kit, board) as tx:
        await calls(tx, Add(amount=1), Add(amount=20))
        assert seen == []
        assert await tx.problems() == ["Over ten."]
        await tx.call(Add(amount=-15))

        assert (await tx.commit()).unwrap().total == 6
    assert seen == [(0, 21), (0, 6)]
    assert outcome(await committed(board, Add(amount=5), kit=kit)) == "validation_error"


async def test_check_plan_waits_for_the_end_and_is_given_the_base_and_the_accepted_operations():
    seen = []

    def check_plan(scene, operations, context):
        seen.append((scene.total, list(operations)))
        return ["Too much.", "Too soon."]

    kit = KIT.evolve(check_plan=check_plan, checks=[at_most_ten])
    async with sg.begin(kit, new_board()) as tx:
        assert await tx.problems() == []
        await calls(tx, Add(amount=11), Seat(card="c9", at=1))

        assert await tx.problems() == ["Too much.", "Too soon.", "Over ten."]
        assert outcome(await tx.commit()) == "validation_error"
    assert seen == [(0, [Add(amount=11)])] * 2


async def test_admit_sees_the_base_and_refuses_at_once():
    class Pin(sg.Operation[Board]):
        card: str

        def admit(self, scene, context):
            if self.card not in scene.cards:
                raise sg.Reject("It is not in the base.")

        def apply(self, scene, context):
            pass

    async with sg.begin(kit_with(Pin), new_board()) as tx:
        added = await tx.call(AddCard(title="Cake"))
        new, old = await calls(tx, Pin(card=added.value), Pin(card="c1"))

    assert (new.text, old.ok) == ("Refused: It is not in the base.", True)


async def test_a_patch_does_not_carry_unjudged_work_past_the_checks(board):
    patch = await saved(board, Seat(card="c1", at=2))

    result = await sg.commit_patch(KIT, board, patch)

    assert not result.committed
    assert "Two cards share a seat." in result.error.message
    async with sg.begin(KIT, board, patch=patch) as tx:
        await tx.call(Seat(card="c2", at=1))
        assert (await tx.commit()).revision == 1


async def test_a_patch_that_never_passed_the_end_is_refused_and_is_no_conflict(board):
    patch = await saved(board, Seat(card="c1", at=2))
    assert outcome(await sg.commit_patch(KIT, board, patch)) == "validation_error"
