"""One plan with no model, from code that is not async."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import sergent as sg
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    REFUSED,
    Add,
    AddCard,
    Board,
    Botch,
    Delete,
    Rename,
    Seat,
    Watcher,
    committed,
    current,
    kit_with,
    new_board,
    outcome,
)


def test_a_script_commits_a_plan(scene):
    watcher = Watcher()

    result = sg.apply_blocking(KIT, scene, iter([FINISH, AddCard(title="A")]), observers=[watcher])

    assert (outcome(result), result.revision, len(result.effects)) == ("success", 1, 1)
    assert result.scene.cards["c1"].column == "done"
    assert result.run_record.to_dict()["model_name"] == ""
    assert [each.scene for each in watcher.results] == [result.scene]


def test_threads_each_commit(board):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: sg.apply_blocking(KIT, board, [Add(amount=1)]), range(8)))

    assert sorted(result.revision for result in results) == list(range(1, 9))
    assert board.read().scene.total == 8


@pytest.mark.anyio
async def test_it_works_inside_a_running_loop(board):
    assert outcome(sg.apply_blocking(KIT, board, [Add(amount=1)])) == "success"
    assert (await current(board)).total == 1


@pytest.mark.parametrize(
    ("last", "kind"),
    [
        (REFUSED, "validation_error"),
        (Seat(card="c1", at=2), "validation_error"),
        (Botch(how="crash"), "internal_error"),
    ],
    ids=["a refusal", "a record validator", "a fault"],
)
def test_it_is_all_or_none_and_a_failure_is_a_result(last, kind):
    board = sg.SharedSceneAuthority(new_board())

    assert outcome(sg.apply_blocking(KIT, board, [FINISH, last])) == kind
    assert board.read().revision == 0


def test_an_empty_plan_succeeds_with_no_commit_and_a_long_one_fails():
    kit = KIT.evolve(limits=sg.Limits(max_operations=2))

    empty, full, long = (sg.apply_blocking(kit, new_board(), [FINISH] * n) for n in (0, 2, 3))

    assert (outcome(empty), empty.committed) == ("success", False)
    assert (outcome(full), outcome(long)) == ("success", "limit_exceeded")


def test_a_run_id_commits_once_and_only_its_own_operations(board):
    run_id = sg.run_id_from("delete")

    first, again, other = (
        sg.apply_blocking(KIT, board, [Delete(card=card)], run_id=run_id)
        for card in ("c1", "c1", "c2")
    )

    assert (again.changes, again.terminal_metadata) == (first.changes, {"repeated": True})
    assert (outcome(other), board.read().revision) == ("run_id_used", 1)


def test_from_an_older_base_it_asks_for_the_written_rows(board):
    base = board.read()
    sg.apply_blocking(KIT, board, [FINISH])

    renamed = [
        sg.apply_blocking(KIT, board, [Rename(card=card, to="New")], base=base)
        for card in ("c1", "c2")
    ]

    assert list(map(outcome, renamed)) == ["merge_conflict", "success"]


@pytest.mark.anyio
async def test_its_patch_resumes_in_a_transaction():
    first = sg.apply_blocking(KIT, new_board(), [AddCard(title="A")])

    result = await committed(
        new_board(), AddCard(title="B"), patch=KIT.load_patch(first.patch.to_json())
    )

    assert (result.effects[0], len(result.unwrap().cards)) == (first.effects[0], 5)


@pytest.mark.anyio
async def test_a_hook_cannot_commit_with_it():
    board = sg.SharedSceneAuthority(new_board())

    class Nested(sg.Operation[Board]):
        def apply(self, scene, context):
            sg.apply_blocking(KIT, board, [FINISH])

    with pytest.raises(RuntimeError, match="A hook cannot commit"):
        await committed(board, Nested(), kit=kit_with(Nested))
    assert board.read().revision == 0


@pytest.mark.parametrize(
    ("plan", "raised", "said"),
    [
        (FINISH, TypeError, "are a list"),
        ([DONE], TypeError, "instances of Operations"),
        ([Add], TypeError, "instances of Operations"),
        ([FINISH], ValueError, "does not offer Move"),
    ],
)
def test_a_wiring_mistake_raises(plan, raised, said):
    with pytest.raises(raised, match=said):
        sg.apply_blocking(KIT.evolve(operations=[Add]), new_board(), plan)
