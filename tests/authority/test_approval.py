import anyio
import pytest

import sergent as sg
from tests.authority.two_boards import (
    FINISH,
    Add,
    Assign,
    Notify,
    SetTotal,
    aby_hand,
    commit,
    conflicts,
    outcome,
    overtaken,
    paths,
    planning,
    total_at_most,
    typed_board,
)

TELL = Notify(card="c2")


def yes(preview):
    return True


def test_the_approver_is_shown_what_then_commits(any_board):
    shown = []

    result = commit(any_board, FINISH, TELL, approve=lambda preview: not shown.append(preview))

    [preview] = shown
    assert preview.operations == (FINISH, TELL)
    assert preview.changes == result.changes == [(("cards", "c1", "column"), "todo", "done")]
    assert preview.effects == result.effects
    assert [effect.data for effect in result.effects] == [{"to": None, "about": "c2"}]


@pytest.mark.parametrize("answer", [False, None, 1, "yes", "no", [True]])
def test_only_true_approves(board, answer):
    async def later(preview):
        return answer

    for approve in (lambda preview: answer, later):
        result = commit(board, FINISH, TELL, approve=approve)
        assert (outcome(result), result.effects, result.changes) == ("declined", (), [])
    assert board.read().revision == 0


def test_an_approver_that_raises_commits_nothing(board):
    assert outcome(commit(board, FINISH, approve=lambda preview: 1 / 0)) == "internal_error"
    assert board.read().revision == 0


def test_a_plan_that_fails_its_dry_run_is_never_put_to_the_approver(share):
    board, asked = share(typed_board(), checks=[total_at_most(0)]), []

    assert outcome(commit(board, Add(amount=1), approve=asked.append)) == "validation_error"
    assert asked == []


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("meanwhile", "expected"),
    [(Assign(card="c3", to="cy"), "success"), (Assign(card="c1", to="ann"), "merge_conflict")],
)
async def test_others_commit_while_the_approver_thinks(board, meanwhile, expected):
    async def approve(preview):
        return await aby_hand(board, meanwhile) == 1

    async with anyio.create_task_group() as group:
        result = await sg.invoke_run(planning(FINISH), board, "", approve=approve, task_group=group)

    assert outcome(result) == expected
    assert (await board.aread()).scene.cards[meanwhile.card].owner == meanwhile.to


@pytest.mark.anyio
async def test_a_run_cancelled_during_approval_commits_nothing_even_if_approved(board):
    def approve(preview):
        handle.cancel()
        return True

    async with anyio.create_task_group() as group:
        handle = sg.invoke_run(planning(FINISH), board, "", approve=approve, task_group=group)

    assert ((await handle).status, (await board.aread()).revision) == ("cancelled", 0)


def test_an_unreviewed_replay_hands_over_its_own_effects_under_the_same_ids(board):
    result = overtaken(board, planning(TELL, TELL), Assign(card="c2", to="bo"))

    rehearsed = result.patch.preview.effects
    assert [effect.data["to"] for effect in rehearsed + result.effects] == [None, None, "bo", "bo"]
    assert [effect.id for effect in result.effects] == [effect.id for effect in rehearsed]
    assert result.effects[0].id != result.effects[1].id
    assert board.history()[-1].effects == result.effects


def test_a_run_that_loses_its_commit_hands_over_no_effect(board):
    result = overtaken(board, planning(TELL, FINISH), Assign(card="c1", to="ann"))

    assert (outcome(result), result.effects) == ("merge_conflict", ())
    assert [each.effects for each in board.history()] == [()]


def test_an_approved_plan_is_bound_by_rows_in_place_of_its_rebase_function(board):
    run = planning(SetTotal(to=7), rebase=lambda *_: [SetTotal(to=1000)])

    assert paths(conflicts(overtaken(board, run, Add(amount=1), approve=yes))) == [["total"]]
    assert overtaken(board, run, FINISH, approve=yes).scene.total == 7
