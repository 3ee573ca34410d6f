import pytest

import sergent as sg
from tests.authority.two_boards import (
    FINISH,
    Add,
    Assign,
    Create,
    Delete,
    Notify,
    Prepend,
    SetTotal,
    by_hand,
    card,
    commit,
    paths,
    total_at_most,
    typed_board,
)


def test_undo_commits_the_inverse_as_a_new_revision_and_can_be_undone(any_board):
    plan = FINISH, Delete(card="c2"), Create(card="c4"), Prepend(line="a"), Add(amount=2)
    result = commit(any_board, *plan)

    assert any_board.undo(1) == 2
    assert any_board.read().scene == result.base.scene
    assert list(any_board.read().scene["cards"]) == ["c1", "c2", "c3"]
    assert any_board.undo(2) == 3
    assert any_board.read().scene == result.scene
    assert [each.undoes for each in any_board.history()] == [None, 1, 2]


@pytest.mark.parametrize("policy", ["strict", "rebase"])
def test_undo_keeps_later_work_on_other_rows(share, policy):
    board = share(typed_board(), policy=policy)
    commit(board, FINISH)
    by_hand(board, Assign(card="c2", to="bo"))

    board.undo(1)

    assert (card(board)["column"], card(board, "c2")["owner"]) == ("todo", "bo")


@pytest.mark.parametrize(
    ("done", "later", "row"),
    [
        (FINISH, Assign(card="c1", to="ann"), ["cards", "c1"]),
        (FINISH, Delete(card="c1"), ["cards", "c1"]),
        (Create(card="c4"), Assign(card="c4", to="ann"), ["cards", "c4"]),
        (Delete(card="c1"), Create(card="c1"), ["cards", "c1"]),
        (Prepend(line="a"), Prepend(line="b"), ["log"]),
        (Add(amount=1), Add(amount=1), ["total"]),
    ],
)
def test_undo_conflicts_until_later_work_on_its_rows_is_undone(any_board, done, later, row):
    initial = commit(any_board, done).base.scene
    latest = commit(any_board, later).scene

    with pytest.raises(sg.Conflict) as caught:
        any_board.undo(1)

    assert paths(caught.value.conflicts) == [row]
    assert (any_board.read().scene, any_board.read().revision) == (latest, 2)
    assert [any_board.undo(2), any_board.undo(1)] == [3, 4]
    assert any_board.read().scene == initial


def test_a_second_click_conflicts_unless_it_has_the_same_run_id(board):
    commit(board, FINISH)
    click = sg.run_id_from("undo 1")

    assert [board.undo(1, run_id=click), board.undo(1, run_id=click)] == [2, 2]
    with pytest.raises(sg.Conflict):
        board.undo(1)


def test_undo_is_bound_by_the_checks_of_the_authority(share):
    board = share(typed_board().model_copy(update={"total": 9}), checks=[total_at_most(5)])
    by_hand(board, SetTotal(to=0))

    with pytest.raises(sg.Reject, match="Over the cap"):
        board.undo(1)
    assert board.read().revision == 1


def test_undo_neither_retracts_nor_repeats_an_effect(board):
    result = commit(board, FINISH, Notify(card="c1"))

    board.undo(board.undo(1))

    assert [each.effects for each in board.history()] == [result.effects, (), ()]
    assert len(result.effects) == 1


@pytest.mark.parametrize("initial", [0, 5])
def test_the_initial_revision_is_no_commit(share, initial):
    board = share(typed_board(), revision=initial)

    with pytest.raises(sg.Reject, match="initial Scene"):
        board.undo(initial)
    with pytest.raises(sg.Reject, match=f"no revision {initial + 1}"):
        board.undo(initial + 1)
