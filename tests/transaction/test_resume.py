"""A Transaction outlives its block as a Patch."""

import os
import subprocess
import sys
from datetime import UTC, datetime

import pytest

import sergent as sg
from sergent.testing import ScriptedModel, finish
from tests.needs import ROOT
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    OPERATIONS,
    REFUSED,
    ROWS,
    Add,
    AddCard,
    Board,
    Card,
    CopyTitle,
    Delete,
    Move,
    Rename,
    Show,
    TakeTicket,
    Watcher,
    Weather,
    calls,
    committed,
    current,
    meanwhile,
    new_board,
    outcome,
    revision,
    saved,
)

pytestmark = pytest.mark.anyio
RENAME_C2 = Rename(card="c2", to="Buffet")


def told(tx):
    return [(s.name, s.arguments, s.ok, s.value, s.text, s.changes, s.citations) for s in tx.steps]


@pytest.mark.parametrize("as_text", [True, False], ids=["text", "object"])
async def test_resuming_gives_the_same_steps_and_fetches_nothing_again(scene, outside, as_text):
    given = {"target": "c1", "now": datetime(2030, 1, 2, tzinfo=UTC), "metadata": {"by": "ann"}}
    async with sg.begin(KIT, scene, "Plan", **given) as first:
        await calls(first, AddCard(title="Cake"), REFUSED, Weather(city="Oslo"), Show(card="c1"))
        await first.view()
        await calls(first, Weather(city="Atlantis"), FINISH, Add(amount=1))
    patch = KIT.load_patch(first.patch.to_json()) if as_text else first.patch

    async with sg.begin(KIT, scene, patch=patch) as tx:
        assert (told(tx), tx.scene, tx.patch.digest) == (told(first), first.scene, patch.digest)
        await tx.call(AddCard(title="Pie"))
        result = await tx.commit()

    assert (outcome(result), result.run_id, result.request) == ("success", first.run_id, "Plan")
    assert {name: getattr(result, name) for name in given} == given
    assert (len(result.scene.cards), outside.fetched) == (5, ["Oslo", "Atlantis"])


async def test_a_reviewer_accepts_three_changes_of_five(board):
    patch = await saved(board, *(Add(amount=10**n) for n in range(5)), metadata={"by": "ann"})

    async with sg.begin(KIT, board, patch=patch, metadata={"reviewer": "bob"}) as tx:
        for step in tx.steps[1::2]:
            await tx.drop(step)
        result = await tx.commit()

    assert (outcome(result), result.scene.total) == ("success", 10101)
    metadata = dict((await board.ahistory())[-1].metadata)
    assert metadata.pop("sergent.proposed") and metadata == {"by": "ann", "reviewer": "bob"}


async def test_resuming_replays_on_the_current_scene_and_goes_on_guarding(board):
    patch = await saved(board, Show(card="c2"), Add(amount=1))
    await meanwhile(board, Add(amount=5))

    async with sg.begin(KIT, board, patch=patch) as tx:
        assert (tx.scene.total, tx.patch.base_revision) == (6, 1)
        await meanwhile(board, RENAME_C2)

        assert outcome(await tx.commit()) == "merge_conflict"


@pytest.mark.parametrize(
    ("call", "other", "rows_allows"),
    [
        (Show(card="c2"), RENAME_C2, True),
        (TakeTicket(), Add(amount=1), True),
        (CopyTitle(source="c2", card="c3"), RENAME_C2, False),  # its preview showed them
        (Move(card="c2", to="done"), RENAME_C2, False),
        (Move(card="c2", to="done"), Delete(card="c2"), False),
    ],
    ids=["an answer", "a report", "shown changes", "a written row", "a deleted row"],
)
async def test_resuming_and_commit_patch_conflict_if_this_differs(board, call, other, rows_allows):
    patch, watcher = await saved(board, FINISH, call), Watcher()
    await meanwhile(board, other)

    with pytest.raises(sg.Conflict):
        await committed(board, patch=patch, observers=[watcher])

    assert list(map(outcome, watcher.results)) == ["merge_conflict"]
    assert outcome(await sg.commit_patch(KIT, board, patch)) == "merge_conflict"
    if rows_allows:
        assert (await committed(board, kit=ROWS, patch=patch)).revision == 2
    else:
        with pytest.raises(sg.Conflict):
            await committed(board, kit=ROWS, patch=patch)


async def test_resuming_conflicts_if_the_view_that_was_asked_for_differs(board):
    async with sg.begin(KIT, board) as tx:
        await tx.view()
    await meanwhile(board, RENAME_C2)

    with pytest.raises(sg.Conflict, match="The view"):
        await committed(board, patch=KIT.load_patch(tx.patch.to_json()))


async def test_commit_patch_takes_a_toolkit_and_commits_once(board, outside):
    patch = await saved(board, DONE, Weather(city="Oslo"), REFUSED, AddCard(title="Cake"))
    await meanwhile(board, RENAME_C2)

    first, again = [await sg.commit_patch(KIT, board, patch) for _ in range(2)]

    assert (outcome(first), first.revision, first.effects) == ("success", 2, patch.preview.effects)
    assert (outcome(again), again.revision, again.effects) == ("success", 2, first.effects)
    assert (again.terminal_metadata, outside.fetched) == ({"repeated": True}, ["Oslo"])


async def test_a_patch_without_operations_commits_nothing(board):
    result = await sg.commit_patch(KIT, board, await saved(board, DONE, REFUSED))

    assert (outcome(result), result.committed, await revision(board)) == ("success", False, 0)


@pytest.mark.parametrize("policy", ["rebase", "strict"])
async def test_the_same_operations_under_a_committed_run_id_are_a_repeat(share, policy):
    board, made = share(policy=policy), [DONE, TakeTicket(), Delete(card="c1")]
    patch = await saved(board, *made)
    first = await committed(board, patch=patch)
    await meanwhile(board, Add(amount=5))

    resumed = await committed(board, patch=patch)
    retried = await committed(board, *made, run_id=patch.run_id)

    for again in (resumed, retried):
        assert (outcome(again), again.terminal_metadata) == ("success", {"repeated": True})
        assert (again.revision, again.changes) == (1, first.changes)
    assert await revision(board) == 2


@pytest.mark.parametrize("route", ["resume", "add more", "commit_patch", "run_id", "race"])
async def test_a_run_id_that_committed_other_operations_fails_and_is_no_repeat(board, route):
    patch = await saved(board, FINISH, Add(amount=1))
    async with sg.begin(KIT, board, patch=patch) as rival:
        async with sg.begin(KIT, board, patch=patch) as tx:
            await tx.drop(tx.steps[1])
            shorter = tx.patch
            await tx.commit()

        result = await {
            "resume": lambda: committed(board, patch=patch),
            "add more": lambda: committed(board, Add(amount=2), patch=shorter),
            "commit_patch": lambda: sg.commit_patch(KIT, board, patch),
            "run_id": lambda: committed(board, Move(card="c2", to="done"), run_id=patch.run_id),
            "race": rival.commit,
        }[route]()

    assert (outcome(result), result.committed, result.effects) == ("run_id_used", False, ())
    assert await revision(board) == 1


async def test_a_run_id_is_used_for_the_first_transaction_too_once_a_reviewer_commits_less(board):
    async with sg.begin(KIT, board) as first:
        await calls(first, FINISH, Add(amount=1))
        async with sg.begin(KIT, board, patch=first.patch) as reviewer:
            await reviewer.drop(reviewer.steps[1])
            await reviewer.commit()

        assert outcome(await first.commit()) == "run_id_used"


async def test_other_operands_are_no_repeat_under_a_rebase_function_either(board):
    kit = KIT.evolve(rebase=lambda patch, base, now: patch.operations)
    run_id = (await committed(board, FINISH, kit=kit)).run_id

    result = await committed(board, Move(card="c2", to="done"), kit=kit, run_id=run_id)

    assert outcome(result) == "run_id_used"


async def test_a_retry_is_a_repeat_although_a_rebase_function_changed_the_operands(board):
    kit, base = KIT.evolve(rebase=lambda patch, base, now: [Add(amount=2)]), await board.aread()
    await meanwhile(board, FINISH)
    first = await committed(board, Add(amount=1), kit=kit, base=base)

    again = await committed(board, Add(amount=1), kit=kit, run_id=first.run_id)

    assert (again.unwrap().total, again.terminal_metadata) == (2, {"repeated": True})


@pytest.mark.parametrize("in_rounds", [False, True], ids=["one plan", "rounds"])
async def test_a_runs_patch_resumes_on_its_toolkit_and_then_cannot_commit_whole(board, in_rounds):
    plan = [AddCard(title="Cake"), AddCard(title="Pie")]
    run = sg.configure_plan_capable_run(
        Board,
        model=ScriptedModel([DONE], finish("Done.", *plan)) if in_rounds else ScriptedModel(plan),
        operations=OPERATIONS,
        intent=sg.pass_through_intent_source(),
        lookups=KIT.lookups if in_rounds else None,
    )
    text = sg.run_blocking(run, board, "Bake", commit=False).patch.to_json()
    patch = run.toolkit.load_patch(text)

    async with sg.begin(run.toolkit, board, patch=patch) as tx:
        await tx.drop(tx.steps[-2])
        assert (await tx.commit()).effects == patch.preview.effects[1:]

    assert outcome(await sg.commit_patch(run, board, patch)) == "run_id_used"


@pytest.mark.parametrize(
    ("name", "kind"), [("another", "patch_validation"), ("board", "patch_expired")]
)
async def test_a_patch_resumes_only_on_the_scene_that_it_was_made_on(name, kind):
    patch = await saved(sg.SharedSceneAuthority(new_board(), name="board"), FINISH)

    with pytest.raises(sg.Failure) as raised:
        await committed(sg.SharedSceneAuthority(new_board(), name=name), patch=patch)

    assert raised.value.kind == kind


async def test_a_patch_whose_commit_has_left_the_history_cannot_commit_again():
    board = sg.SharedSceneAuthority(new_board(), policy="rebase", history_limit=1)
    async with sg.begin(KIT, board) as first:
        await first.call(Add(amount=1))
        await committed(board, patch=first.patch)
        for _ in range(3):
            await meanwhile(board, Add(amount=10))

        assert outcome(await first.commit()) == "patch_expired"
    with pytest.raises(sg.Failure) as raised:
        await committed(board, patch=first.patch)

    assert (raised.value.kind, (await current(board)).total) == ("patch_expired", 31)


async def test_the_order_in_which_an_operation_visits_rows_is_no_conflict():
    keys = ["c1", "c2"]  # they stand for a set, which another process walks in another order

    class FinishAll(sg.Operation[Board]):
        def apply(self, scene, context):
            for key in keys:
                scene.cards[key].column = "done"

    kit = KIT.evolve(operations=[FinishAll])
    patch = await saved(new_board(), FinishAll(), kit=kit)
    keys.reverse()

    assert outcome(await committed(new_board(), kit=kit, patch=patch)) == "success"


class Titles(sg.SceneLookup[Board]):
    """A set, whose order in memory differs between processes."""

    def read(self, scene, context):
        return {f"{card.title} {n}" for card in scene.cards.values() for n in range(5)}


ELSEWHERE = """
import sys, anyio, sergent as sg
from sergent.stores import SqlStore
from tests.transaction.toolkit_parts import committed, kit_with, new_board, Add
from tests.transaction.test_resume import Titles

kit = kit_with(lookups=[Titles])
board = sg.SharedSceneAuthority(new_board(), name="b", store=SqlStore(sys.argv[1]), policy="rebase")
patch = kit.load_patch(sys.stdin.read())
anyio.run(lambda: committed(board, Add(amount=1), kit=kit, patch=patch)).unwrap()
"""


@pytest.fixture
def filed_board(sqlite_store):
    return sg.SharedSceneAuthority(new_board(), name="b", store=sqlite_store, policy="rebase")


async def test_a_patch_resumes_in_another_process(filed_board, sqlite_url):
    async with sg.begin(KIT.evolve(lookups=[Titles]), filed_board) as tx:
        added, _ = await calls(tx, AddCard(title="Cake"), Titles())
    await meanwhile(filed_board, Add(amount=5))

    subprocess.run(  # noqa: ASYNC221
        [sys.executable, "-c", ELSEWHERE, sqlite_url],
        input=tx.patch.to_json().encode(),
        env=os.environ | {"PYTHONHASHSEED": "7"},
        cwd=ROOT,
        check=True,
    )

    scene = await current(filed_board)
    assert (scene.cards[added.value].title, scene.total) == ("Cake", 6)


class ClearTodo(sg.Operation[Board]):
    def apply(self, scene, context):
        for key in [key for key, card in scene.cards.items() if card.column == "todo"]:
            del scene.cards[key]
        context.report("cleared")


class Bill(sg.Operation[Board]):
    def apply(self, scene, context):
        context.emit({"charge": scene.total})


@pytest.mark.parametrize("made", [ClearTodo(), Bill()])
async def test_a_resumed_patch_does_no_more_than_its_preview_showed(board, made):
    kit = KIT.evolve(operations=[ClearTodo, Bill])
    patch = await saved(board, made, kit=kit)
    async with board.aedit() as draft:
        draft.scene.cards["c4"], draft.scene.total = Card(title="New"), 999
    with pytest.raises(sg.Conflict, match="something else than its preview showed"):
        await committed(board, kit=kit, patch=patch)


async def test_equal_operations_with_other_new_ids_or_none_are_no_repeat(board):
    patch, outcomes = await saved(board, AddCard(title="Twin"), AddCard(title="Twin")), []
    for dropped in ([0], [0], [1], [0, 1]):
        async with sg.begin(KIT, board, patch=patch) as tx:
            for step in [tx.steps[index] for index in dropped]:
                await tx.drop(step)
            outcomes.append(outcome(await tx.commit()))
    assert outcomes == ["success", "success", "run_id_used", "run_id_used"]


async def test_a_repeat_has_the_same_target_and_may_be_spelt_otherwise(board):
    class Remind(sg.Operation[Board]):
        at: datetime

        def apply(self, scene, context):
            context.emit(self.at)

    kit, remind = KIT.evolve(operations=[Remind]), Remind(at=datetime(2030, 1, 1, tzinfo=UTC))
    for target in (None, "c1"):
        given = {"run_id": sg.run_id_from(f"remind {target}"), "target": target}
        async with sg.begin(kit, board, **given) as tx:
            await tx.call("remind", {"at": "2030-01-01T00:00:00+00:00"})
            await tx.commit()
        assert (await committed(board, remind, kit=kit, **given)).terminal_metadata["repeated"]
    elsewhere = await committed(board, remind, kit=kit, **given | {"target": "c2"})
    assert outcome(elsewhere) == "run_id_used"
