"""Others commit between a Transaction's calls and its commit."""

import pytest

import sergent as sg
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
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
    Seat,
    Show,
    TakeTicket,
    Weather,
    at_most_ten,
    calls,
    committed,
    current,
    kit_with,
    meanwhile,
    outcome,
    revision,
    saved,
)

pytestmark = pytest.mark.anyio
RENAME_C2 = Rename(card="c2", to="Buffet")


async def overtaken(board, made, others, kit=KIT, approve=None):
    async with sg.begin(kit, board) as tx:
        await calls(tx, *made)
        await meanwhile(board, *others)
        return await tx.commit(approve=approve)


def differing_call(result):
    assert outcome(result) == "merge_conflict"
    return result.error.metadata["scene_metadata"].get("call")


# In none of these does the other writer touch a row that the Transaction writes.
TOLD = {
    "a lookup's answer": (Show(card="c2"), RENAME_C2),
    "a lookup's answer that gains a row": (DONE, Move(card="c2", to="done")),
    "a lookup whose row has gone": (Show(card="c2"), Delete(card="c2")),
    "a reported value": (TakeTicket(), Add(amount=5)),
    "a Step's shown changes": (CopyTitle(source="c2", card="c3"), RENAME_C2),
}


@pytest.mark.parametrize("what", TOLD)
async def test_what_was_told_must_be_the_same_under_view(board, what):
    call, other = TOLD[what]

    result = await overtaken(board, [FINISH, call], [other])

    assert differing_call(result) == {"index": 1, "call": call.__traits__.call}
    assert await revision(board) == 1


@pytest.mark.parametrize("what", TOLD)
async def test_rows_does_not_ask_for_what_was_told(board, what):
    call, other = TOLD[what]

    assert (await overtaken(board, [FINISH, call], [other], ROWS)).revision == 2


async def test_a_steps_shown_changes_are_guarded_even_if_a_later_step_takes_them_back(board):
    made = [CopyTitle(source="c2", card="c3"), Rename(card="c3", to="Band"), FINISH]

    assert differing_call(await overtaken(board, made, [RENAME_C2]))["index"] == 0


async def test_the_same_answers_commit_on_top_of_the_other_writers_work(board):
    made = [DONE, FINISH, DONE, Show(card="c3"), Add(amount=1), AddCard(title="Cake")]

    result = await overtaken(board, made, [RENAME_C2, Add(amount=5)])

    assert (outcome(result), result.base.revision, result.revision) == ("success", 0, 2)
    assert (result.scene.total, result.scene.cards["c2"].title) == (6, "Buffet")
    assert await current(board) == result.scene


async def test_a_merge_conflict_names_the_first_call_that_differs(board):
    async with sg.begin(KIT.evolve(view=lambda scene, context: "Fixed"), board) as tx:
        await tx.view()
        await calls(tx, REFUSED, Show(card="c3"), FINISH, Show(card="c2"), DONE)
        await meanwhile(board, Move(card="c2", to="done"))
        result = await tx.commit()

    assert tx.steps[differing_call(result)["index"]].arguments == {"card": "c2"}
    assert "call 4 (show)" in result.error.message


@pytest.mark.parametrize(
    ("kit", "viewed", "ends"),
    [(KIT, True, "merge_conflict"), (KIT, False, "success"), (ROWS, True, "success")],
    ids=["viewed", "not viewed", "rows"],
)
async def test_the_view_is_guarded_only_if_it_was_asked_for(board, kit, viewed, ends):
    async with sg.begin(kit, board) as tx:
        await tx.call(FINISH)
        if viewed:
            assert '"column":"done"' in await tx.view()
        await meanwhile(board, RENAME_C2)

        assert outcome(await tx.commit()) == ends


@pytest.mark.parametrize(
    ("other", "ends"), [(RENAME_C2, "success"), (Add(amount=1), "merge_conflict")]
)
async def test_a_view_is_compared_at_its_place_among_the_calls(board, other, ends):
    async with sg.begin(KIT.evolve(view=lambda scene, context: scene.total), board) as tx:
        await tx.call(Add(amount=1))
        assert await tx.view() == "1"
        await tx.call(Add(amount=1))
        await meanwhile(board, other)

        assert outcome(await tx.commit()) == ends


async def test_refusals_are_not_guarded_and_a_refused_call_is_never_tried_again(board):
    async with sg.begin(KIT, board) as tx:
        await calls(tx, REFUSED, Show(card="c9"), FINISH)
        async with board.aedit() as draft:
            draft.scene.cards["c9"] = Card(title="Late")
        result = await tx.commit()

    assert (len(tx.refused), result.unwrap().cards["c9"].column) == (2, "todo")


async def test_outside_lookups_and_tx_scene_are_not_guarded(board, outside):
    async with sg.begin(KIT, board) as tx:
        await calls(tx, Weather(city="Oslo"), Rename(card="c1", to=tx.scene.cards["c2"].title))
        await meanwhile(board, RENAME_C2)
        result = await tx.commit()

    assert (result.unwrap().cards["c1"].title, outside.fetched) == ("Menu", ["Oslo"])


@pytest.mark.parametrize("kit", [KIT, ROWS], ids=["view", "rows"])
@pytest.mark.parametrize("other", [Rename(card="c1", to="Hall"), Delete(card="c1")], ids=repr)
async def test_a_written_row_must_be_unchanged_under_either_rule(board, kit, other):
    result = await overtaken(board, [FINISH], [other], kit)

    assert outcome(result) == "merge_conflict"
    [conflict] = result.error.metadata["scene_metadata"]["conflicts"]
    assert (conflict["path"], conflict["proposed"]["column"]) == (["cards", "c1"], "done")


@pytest.mark.parametrize(
    ("call", "other", "options"),
    [
        (Seat(card="c1", at=9), Seat(card="c2", at=9), {}),
        (Add(amount=6), Add(amount=6), {"checks": [at_most_ten]}),
        (FINISH, Add(amount=1), {"check_plan": lambda scene, *_: "No." if scene.total else None}),
    ],
    ids=["a record validator", "a check", "check_plan"],
)
async def test_what_waits_for_the_end_judges_the_replay_too(board, call, other, options):
    result = await overtaken(board, [call], [other], KIT.evolve(**options))

    assert (outcome(result), await revision(board)) == ("merge_conflict", 1)


async def test_under_rows_a_lookup_is_not_asked_again(board):
    asked = []

    class Counted(sg.SceneLookup[Board]):
        def read(self, scene, context):
            asked.append(scene.total)

    kit = kit_with(lookups=[Counted], rebase="rows")

    assert (await overtaken(board, [Counted(), FINISH], [Add(amount=1)], kit)).committed
    assert asked == [0]


async def test_a_rebase_function_gives_the_accepted_operations_new_operands(board):
    def append(patch, base, now):
        _, rename = patch.operations
        title = f"{now.cards['c2'].title} and {rename.to}"
        return [AddCard(title="Pie"), rename.model_copy(update={"to": title})]

    async with sg.begin(KIT.evolve(rebase=append), board) as tx:
        dropped, *_ = await calls(tx, FINISH, Show(card="c2"), REFUSED)
        added, _ = await calls(tx, AddCard(title="Cake"), Rename(card="c2", to="wine"))
        await tx.drop(dropped)
        await meanwhile(board, RENAME_C2)
        cards = (await tx.commit()).unwrap().cards

    assert (cards["c2"].title, cards[added.value].title) == ("Buffet and wine", "Pie")
    assert (await board.ahistory())[-1].operations[1]["to"] == "Buffet and wine"


async def test_a_strict_authority_refuses_any_commit_since_the_base(share):
    board = share(policy="strict")
    patch = await saved(board, FINISH)

    assert outcome(await overtaken(board, [FINISH], [Add(amount=1)])) == "stale_patch"
    with pytest.raises(sg.Failure) as raised:
        await committed(board, patch=patch)
    assert raised.value.kind == "stale_patch"


async def test_base_is_what_the_calls_see_and_what_the_commit_is_held_to(board):
    base = await board.aread()
    await meanwhile(board, RENAME_C2)

    async with sg.begin(KIT, board, base=base) as tx:
        shown, _ = await calls(tx, Show(card="c2"), FINISH)

        assert (shown.value.title, outcome(await tx.commit())) == ("Menu", "merge_conflict")


async def test_an_approved_transaction_commits_only_what_was_shown_even_under_rows(board):
    made = [CopyTitle(source="c2", card="c3")]

    result = await overtaken(board, made, [RENAME_C2], ROWS, approve=lambda preview: True)

    assert (outcome(result), await revision(board)) == ("merge_conflict", 1)
