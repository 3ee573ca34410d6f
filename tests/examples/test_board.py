"""The demo board's own rules."""

import json

import pytest

import sergent as sg
from sergent.testing import ScriptedModel
from sergent_harness.demo.board import AddCard, Card, DeleteCard, configure, initial_board


@pytest.fixture
def board():
    return sg.SharedSceneAuthority(initial_board(), policy="rebase")


def ask(board, *plan, **options):
    run = configure(ScriptedModel(json.dumps({"operations": plan})))
    return sg.run_blocking(run, board, "Do it.", **options)


def add(board, title):
    kit = configure(ScriptedModel()).toolkit
    [change] = sg.apply_blocking(kit, board, [AddCard(title=title, column="todo")]).changes
    return change.path[-1]


def adding(title):
    return {"call": "add_card", "title": title, "column": "todo"}


def finishing(card):
    return {"call": "move_card", "card": card, "to": "done"}


def test_an_id_is_not_used_again_after_a_delete_or_an_undo(board):
    kit, deleted = configure(ScriptedModel()).toolkit, add(board, "Deleted")
    deletion = sg.apply_blocking(kit, board, [DeleteCard(card=deleted)]).revision
    undone = add(board, "Undone")
    board.undo(board.read().revision)
    kept = add(board, "Kept")
    assert len({deleted, undone, kept}) == 3
    board.undo(deletion)
    cards = board.read().scene.cards
    assert (cards[deleted].title, cards[kept].title) == ("Deleted", "Kept")


@pytest.mark.parametrize("name", ["Buy oat milk", "buy oat MILK", "milk"])
def test_a_plan_moves_the_card_that_it_adds_whatever_was_added_meanwhile(board, name):
    base, theirs = board.read(), add(board, "Return milk bottles")
    result = ask(board, adding("Buy oat milk"), finishing(name), base=base, approve=lambda _: True)
    assert result.error is None
    *_, (key, other), (_, own) = result.scene.cards.items()
    assert (key, other.column) == (theirs, "todo")
    assert own == Card(title="Buy oat milk", column="done")


@pytest.mark.parametrize("name", ["milk", "c6", " "])
def test_a_doubtful_name_picks_no_card(board, name):
    plan = adding("Buy milk"), adding("Boil milk"), finishing(name)
    assert ask(board, *plan).error.kind == "validation_error"


def test_the_id_of_a_deleted_card_is_not_taken_for_a_title(board):
    add(board, "Book room C3")
    kit = configure(ScriptedModel()).toolkit
    deletions = [sg.apply_blocking(kit, board, [DeleteCard(card="c3")]) for _ in range(2)]
    assert [each.committed for each in deletions] == [True, False]


@pytest.mark.parametrize("call", [adding(""), {"call": "rename_card", "card": "c1"}])
def test_a_title_is_trimmed_and_cannot_be_blank(board, call):
    assert "more than spaces" in ask(board, call | {"title": " \t\u00a0\u3000\u200b"}).error.message
    titles = [card.title for card in ask(board, call | {"title": " Tea "}).scene.cards.values()]
    assert "Tea" in titles


def test_a_board_that_holds_a_blank_title_can_still_be_changed():
    scene = initial_board()
    scene.cards["c6"] = Card(title=" ")
    assert ask(sg.SharedSceneAuthority(scene), finishing("c6")).committed
