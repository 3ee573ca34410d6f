"""What commits is what was shown, whether the review was an `approve` or a stored Patch."""

import asyncio
from typing import Any

import pytest

import sergent as sg
from tests.authority.two_boards import (
    FINISH,
    Add,
    Assign,
    Create,
    Delete,
    Move,
    Notify,
    SetTotal,
    by_hand,
    conflicts,
    outcome,
    overtaken,
    paths,
    planning,
    stored,
    total_at_most,
)


def approved(authority, run, *meanwhile):
    return overtaken(authority, run, *meanwhile, approve=lambda preview: True)


def kept(authority, run, *meanwhile):
    patch = stored(authority, run)
    by_hand(authority, *meanwhile)
    return asyncio.run(sg.commit_patch(run, authority, patch))


pytestmark = pytest.mark.parametrize("reviewed", [approved, kept])


class FinishAll(sg.Operation[Any]):
    """Finish every card."""

    def apply(self, scene, context):
        for each in scene["cards"].values():
            each["column"] = "done"


class CountCards(sg.Operation[Any]):
    """Set the total to the number of cards."""

    def apply(self, scene, context):
        scene["total"] = len(scene["cards"])


def test_work_on_other_rows_is_kept(any_board, reviewed):
    result = reviewed(any_board, planning(FINISH, Notify(card="c1")), Delete(card="c2"))

    assert (result.revision, list(result.unwrap()["cards"])) == (2, ["c1", "c3"])
    assert (result.changes, result.effects) == (
        result.patch.preview.changes,
        result.patch.preview.effects,
    )


def test_a_changed_row_is_named_with_its_three_values(any_board, reviewed):
    result = reviewed(any_board, planning(FINISH), Delete(card="c1"))

    assert conflicts(result) == [
        {
            "path": ["cards", "c1"],
            "base": {"column": "todo", "owner": None},
            "current": None,
            "proposed": {"column": "done", "owner": None},
        }
    ]


@pytest.mark.parametrize(
    ("operation", "meanwhile", "rows"),
    [
        (FinishAll(), Create(card="c4"), [["cards", "c4"]]),
        (CountCards(), Create(card="c4"), [["total"]]),
        (Move(card="c1", to="todo"), FINISH, [["cards", "c1"]]),
        (Notify(card="c1"), Assign(card="c1", to="eve"), []),
    ],
    ids=["more rows", "another value", "a no-op no longer", "another effect"],
)
def test_a_replay_that_would_do_anything_else_conflicts(
    any_board, reviewed, operation, meanwhile, rows
):
    result = reviewed(any_board, planning(operation), meanwhile)

    assert paths(conflicts(result)) == rows
    assert (result.effects, any_board.read().revision) == ((), 1)


def test_a_commuting_operation_is_bound_by_its_operands_and_by_checks(board, reviewed):
    run = planning(Add(amount=2), FINISH, checks=[total_at_most(7)])

    assert reviewed(board, run, SetTotal(to=3)).unwrap().total == 5
    assert outcome(reviewed(board, run, SetTotal(to=6))) == "merge_conflict"


def test_the_view_rule_holds(board, reviewed):
    run = planning(Add(amount=1), view=lambda scene, context: scene.cards["c1"], rebase="view")

    assert outcome(reviewed(board, run, Delete(card="c2"))) == "success"
    assert outcome(reviewed(board, run, FINISH)) == "merge_conflict"


def test_strict_fails_after_any_commit(share, reviewed):
    counter = share({"total": 0}, policy="strict")

    assert outcome(reviewed(counter, planning(Add(amount=1)))) == "stale_patch"
