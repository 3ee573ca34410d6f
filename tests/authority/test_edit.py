from contextlib import nullcontext

import pytest

import sergent as sg
from tests.authority.two_boards import (
    FINISH,
    Add,
    Assign,
    Card,
    Delete,
    Move,
    aby_hand,
    by_hand,
    card,
    paths,
    total_at_most,
    typed_board,
)


def test_an_edit_commits_when_its_block_ends(any_board):
    with any_board.edit() as draft:
        draft.scene["total"] = 3
        assert (draft.revision, any_board.read().scene["total"]) == (0, 0)

    assert (draft.revision, any_board.read().scene["total"]) == (1, 3)


def test_the_draft_may_be_assigned_and_only_its_differences_are_committed(board):
    replacement = typed_board(2)
    with board.edit() as draft:
        by_hand(board, FINISH)
        draft.scene = replacement

    assert board.read().scene.cards == {"c1": Card(column="done"), "c2": Card()}


def test_a_block_that_raises_commits_nothing(board):
    with pytest.raises(ZeroDivisionError), board.edit() as draft:
        draft.scene.total = 1
        draft.scene.total /= 0

    assert (board.read().scene, board.read().revision) == (typed_board(), 0)


@pytest.mark.parametrize("policy", ["strict", "rebase"])
@pytest.mark.parametrize("as_base", [lambda seen: seen, lambda seen: seen.revision])
def test_a_form_commits_if_its_rows_are_unchanged_under_either_policy(share, policy, as_base):
    board = share(typed_board(), policy=policy)
    base = as_base(board.read())
    by_hand(board, Assign(card="c1", to="ann"))

    assert by_hand(board, Move(card="c2", to="done"), base=base) == 2
    with pytest.raises(sg.Conflict, match="cards/c1 changed after revision 0") as caught:
        by_hand(board, Add(amount=1), FINISH, base=base)

    assert caught.value.conflicts == [
        {
            "path": ["cards", "c1"],
            "base": {"column": "todo", "owner": None},
            "current": {"column": "todo", "owner": "ann"},
            "proposed": {"column": "done", "owner": None},
        }
    ]
    assert (board.read().scene.total, board.read().revision) == (0, 2)


def test_a_form_that_posts_a_row_back_untouched_keeps_the_newer_row(any_board):
    by_hand(any_board, FINISH)

    by_hand(any_board, Move(card="c1", to="todo"), base=0)

    assert card(any_board)["column"] == "done"


def test_a_form_does_not_bring_back_a_deleted_row(any_board):
    by_hand(any_board, Delete(card="c1"))

    with pytest.raises(sg.Conflict) as caught:
        by_hand(any_board, FINISH, base=0)

    assert (paths(caught.value.conflicts), caught.value.conflicts[0]["current"]) == (
        [["cards", "c1"]],
        None,
    )


@pytest.mark.parametrize(
    ("spoil", "said"),
    [
        (lambda draft: setattr(draft.scene, "total", "lots"), "total"),
        (lambda draft: setattr(draft.scene, "total", 6), "Over the cap"),
        (lambda draft: setattr(draft, "scene", None), "Board"),
        (lambda draft: draft.scene.log.append(draft.scene.log), "tree"),
    ],
    ids=["type", "check", "root", "cycle"],
)
def test_an_edit_is_validated_and_checked(share, spoil, said):
    board = share(typed_board(), checks=[total_at_most(5)])

    with pytest.raises(sg.Reject, match=said), board.edit() as draft:
        spoil(draft)

    assert (board.read().scene, board.read().revision) == (typed_board(), 0)


def test_checks_judge_the_merged_scene_and_not_the_draft(share):
    def one_done(transition):
        if sum(each.column == "done" for each in transition.after.cards.values()) > 1:
            yield "Only one."

    board = share(typed_board(), checks=[one_done])
    by_hand(board, FINISH)

    with pytest.raises(sg.Reject, match="Only one"):
        by_hand(board, Move(card="c2", to="done"), base=0)


def test_a_retried_edit_with_a_run_id_commits_once(board):
    key = sg.run_id_from("form 17")

    assert [by_hand(board, Add(amount=5), run_id=key) for _ in range(2)] == [1, 1]
    assert board.read().scene.total == 5


@pytest.mark.parametrize(
    ("base", "error", "said"),
    [(7, sg.Reject, "no revision 7"), (-1, ValueError, "negative"), ("0", TypeError, "an int")],
)
def test_a_base_that_is_no_revision_is_refused(board, base, error, said):
    with pytest.raises(error, match=said):
        by_hand(board, FINISH, base=base)


def test_a_snapshot_of_an_earlier_instance_is_no_base():
    before_restart, board = (sg.SharedSceneAuthority(typed_board(), name="b") for _ in range(2))

    with pytest.raises(sg.Conflict, match="another instance"):
        by_hand(board, FINISH, base=before_restart.read())


@pytest.mark.anyio
async def test_the_blocking_forms_work_on_an_event_loop_only_in_memory(board, store):
    forms = {
        "aread": board.read,
        "aedit": lambda: by_hand(board, FINISH),
        "aundo": lambda: board.undo(1),
        "ahistory": board.history,
    }

    for instead, blocking in forms.items():
        with nullcontext() if store is None else pytest.raises(RuntimeError, match=instead):
            blocking()

    assert (await board.aread()).revision == (2 if store is None else 0)


@pytest.mark.anyio
async def test_the_async_forms_do_the_same(board):
    assert await aby_hand(board, FINISH) == 1
    with pytest.raises(sg.Conflict):
        await aby_hand(board, Delete(card="c1"), base=0)
    assert await board.aundo(1) == 2

    assert (await board.aread()).scene == typed_board()
    assert (await board.aread(revision=1)).scene.cards["c1"].column == "done"
    assert [commit.writer for commit in await board.ahistory()] == ["edit", "undo"]
