"""Taking an Operation out of the work."""

import pytest

import sergent as sg
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    REFUSED,
    Add,
    AddCard,
    Move,
    Rename,
    Show,
    TakeTicket,
    Weather,
    calls,
    meanwhile,
    new_board,
    outcome,
)

pytestmark = pytest.mark.anyio


async def test_a_dropped_operation_leaves_no_change_and_no_effect(scene):
    async with sg.begin(KIT, scene) as tx:
        steps = await calls(tx, FINISH, AddCard(title="Cake"), REFUSED, Add(amount=1))
        await tx.drop(steps[1])

        assert [step.name for step in tx.steps] == ["move", "move", "add"]
        result = await tx.commit()

    assert (outcome(result), result.effects, len(result.changes)) == ("success", (), 2)
    assert result.patch.operations == (FINISH, Add(amount=1))


async def test_drop_is_rejected_if_a_later_operation_needs_it_and_nothing_is_lost():
    async with sg.begin(KIT, new_board()) as tx:
        added = await tx.call(AddCard(title="Cake"))
        moved = await tx.call(Move(card=added.value, to="done"))
        digest = tx.patch.digest

        with pytest.raises(sg.Reject, match=r"add_card cannot be dropped.*\(move\)"):
            await tx.drop(added)

        assert (tx.steps, tx.patch.digest) == ((added, moved), digest)
        await tx.drop(moved)
        await tx.drop(added)
        result = await tx.commit()
    assert (outcome(result), result.committed) == ("success", False)


@pytest.mark.parametrize("route", ["commit", "rebase", "commit_patch", "resume"])
async def test_new_ids_do_not_shift_after_a_drop(board, route):
    async with sg.begin(KIT, board) as tx:
        first, second, third = await calls(tx, *(AddCard(title=title) for title in "ABC"))
        await tx.call(Move(card=second.value, to="done"))
        effects = tx.preview.effects
        await tx.drop(first)
        patch = KIT.load_patch(tx.patch.to_json())
        if route != "commit":
            await meanwhile(board, Add(amount=1))
        if route in ("commit", "rebase"):
            result = await tx.commit()
    if route == "commit_patch":
        result = await sg.commit_patch(KIT, board, patch)
    elif route == "resume":
        async with sg.begin(KIT, board, patch=patch) as tx:
            result = await tx.commit()

    new = {key: (card.title, card.column) for key, card in result.unwrap().cards.items()}
    assert list(new.items())[3:] == [(second.value, ("B", "done")), (third.value, ("C", "todo"))]
    assert result.effects == effects[1:]


async def test_the_id_of_a_dropped_operation_is_not_given_again_even_after_a_resume():
    async with sg.begin(KIT, new_board()) as tx:
        await tx.drop(first := await tx.call(AddCard(title="A")))
        await tx.drop(second := await tx.call(AddCard(title="A")))
    async with sg.begin(KIT, new_board(), patch=KIT.load_patch(tx.patch.to_json())) as tx:
        third = await tx.call(AddCard(title="A"))

    assert len({first.value, second.value, third.value}) == 3


@pytest.mark.parametrize("as_text", [True, False], ids=["text", "object"])
async def test_drop_takes_the_right_operation_after_resuming_a_patch_with_gaps(as_text):
    async with sg.begin(KIT, new_board()) as tx:
        first, *_ = await calls(tx, Add(amount=1), Add(amount=10), Add(amount=100))
        await tx.drop(first)
    patch = KIT.load_patch(tx.patch.to_json()) if as_text else tx.patch

    async with sg.begin(KIT, new_board(), patch=patch) as tx:
        await tx.drop(await tx.call(Add(amount=1000)))
        result = await tx.commit()

    assert (outcome(result), result.scene.total) == ("success", 110)


async def test_later_answers_are_worked_out_afresh_after_a_drop(board):
    async with sg.begin(KIT, board) as tx:
        moved, ticket, *_ = await calls(
            tx, FINISH, TakeTicket(), DONE, TakeTicket(), Move(card="c1", to="doing")
        )
        await tx.drop(moved)
        await tx.drop(ticket)

        found, ticket, moved = tx.steps
        assert (found.value, ticket.value, moved.changes[0].before) == ([], 1, "todo")
        await meanwhile(board, Rename(card="c3", to="Choir"))  # so that the commit compares them
        assert outcome(await tx.commit()) == "success"


async def test_a_view_is_worked_out_afresh_after_a_drop(board):
    async with sg.begin(KIT.evolve(view=lambda scene, context: scene.total), board) as tx:
        added, _ = await calls(tx, Add(amount=1), FINISH)
        assert await tx.view() == "1"
        await tx.drop(added)
        await meanwhile(board, Rename(card="c3", to="Choir"))

        assert outcome(await tx.commit()) == "success"


async def test_a_lookup_neither_holds_an_operation_in_nor_is_fetched_again(outside):
    async with sg.begin(KIT, new_board()) as tx:
        added = await tx.call(AddCard(title="Cake"))
        await calls(tx, Show(card=added.value), Weather(city="Oslo"))
        await tx.drop(added)

        shown, weather = tx.steps
        assert (shown.ok, weather.value, outside.fetched) == (False, {"degrees": 1}, ["Oslo"])


async def test_drop_takes_only_an_operation_in_its_own_plan_and_a_mistake_does_not_end_it():
    async with sg.begin(KIT, new_board()) as tx, sg.begin(KIT, new_board()) as other:
        _, gone, refused, lookup = await calls(tx, FINISH, Add(amount=1), REFUSED, DONE)
        await tx.drop(gone)

        for wrong in (gone, refused, lookup, await other.call(FINISH), FINISH, 0):
            with pytest.raises(ValueError, match=r"drop takes|no Operation"):
                await tx.drop(wrong)

        assert (await tx.commit()).patch.operations == (FINISH,)
