"""Committing a Run of several rounds: at once, after an approval, from text, and once only."""

import pytest

import sergent as sg
from sergent.testing import finish, give_up
from tests.run.rounds import (
    BOLT,
    BOLTS,
    FULL,
    NUT,
    NUTS,
    PRICE,
    TOO_MANY,
    CountOf,
    Order,
    PriceOf,
    Take,
    assert_nothing_came_of,
    by_round,
    counts,
    in_rounds,
    new_stock,
    recount,
    settled,
    told,
)

pytestmark = pytest.mark.anyio
DONE, WITH_A_NUT = finish("Done."), finish("Done.", NUT)

# The replies, the Run's options, the count that someone else changes, and the call that conflicts.
RACES = {
    "a lookup's answer changed": ([[NUTS, BOLTS], WITH_A_NUT], {}, "bolts", "count_of"),
    "no answer changed": ([[NUTS, PRICE], WITH_A_NUT], {}, "bolts", None),
    "shown changes differ": ([[BOLT], DONE], {}, "bolts", "take"),
    "a bad ending is told": ([finish("", BOLTS, TOO_MANY), WITH_A_NUT], {}, "bolts", "count_of"),
    "a good ending is told to nobody": ([finish("", BOLTS, NUT)], {}, "bolts", None),
    "a refusal is not guarded": ([[CountOf(item="pins")], WITH_A_NUT], {}, "pins", None),
    "the view changed": ([WITH_A_NUT], {"view": lambda scene, _: scene.counts}, "bolts", "view"),
    "the view did not": ([WITH_A_NUT], {"view": lambda scene, _: "A room."}, "bolts", None),
    "rows, another row": ([[BOLTS], WITH_A_NUT], {"rebase": "rows"}, "bolts", None),
    "rows, the written row": ([WITH_A_NUT], {"rebase": "rows"}, "nuts", "nuts"),
}


@pytest.mark.parametrize("race", RACES)
@pytest.mark.parametrize("way", ["at once", "from text"])
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_what_the_model_was_told_must_still_hold(race, way):
    (replies, options, item, culprit), stock = RACES[race], new_stock()
    run, base = in_rounds(*replies, **options), stock.read()
    recount(stock, item, 7)
    result = await settled(run, stock, base=base, commit=way == "at once")
    if way == "from text":
        later = in_rounds(**options)
        result = await sg.commit_patch(later, stock, later.load_patch(result.patch.to_json()))
    if culprit:
        assert_nothing_came_of(result, stock, "merge_conflict")
        assert culprit in result.error.message
    else:
        assert (result.error, counts(stock)) == (None, FULL | {item: 7, "nuts": 4})


async def test_every_round_reads_the_same_base():
    stock = new_stock()

    def meanwhile(request):
        recount(stock, "bolts", 777)
        return [BOLTS]

    def last(request):
        assert "9 left" in request.messages[-1].content
        return WITH_A_NUT

    result = await settled(in_rounds(model=by_round([NUTS], meanwhile, last)), stock)
    assert_nothing_came_of(result, stock, "merge_conflict")


def enough_in_all(transition):
    return ["Keep five in all."] * (sum(transition.after.counts.values()) < 5)


@pytest.mark.parametrize(
    ("policy", "kind"), [("strict", "stale_patch"), ("rebase", "merge_conflict")]
)
async def test_the_checks_must_pass_on_the_current_scene_too(policy, kind):
    stock = new_stock(policy)
    base = stock.read()
    recount(stock, "bolts", 0)
    result = await settled(in_rounds(WITH_A_NUT, checks=[enough_in_all]), stock, base=base)
    assert_nothing_came_of(result, stock, kind)


@pytest.mark.parametrize("answer", [True, False])
async def test_approval_is_asked_once_for_the_accepted_operations_of_all_rounds(answer):
    stock, previews = new_stock(), []

    async def approve(preview):
        previews.append(preview)
        return answer

    run = in_rounds([NUTS, BOLT, TOO_MANY], finish("All!", TOO_MANY), WITH_A_NUT)
    result = await settled(run, stock, approve=approve)
    assert [tuple(preview.operations) for preview in previews] == [(BOLT, NUT)]
    if answer:
        assert (result.terminal_message, counts(stock)) == ("Done.", {"nuts": 4, "bolts": 8})
    else:
        assert_nothing_came_of(result, stock, "declined")


async def test_an_answer_that_changes_during_the_approval_conflicts():
    stock = new_stock()
    run = in_rounds([BOLTS], WITH_A_NUT)
    result = await settled(run, stock, approve=lambda _: recount(stock, "bolts", 2) or True)
    assert_nothing_came_of(result, stock, "merge_conflict")


@pytest.mark.parametrize("by", ["run", "toolkit", "begin"])
async def test_a_patch_commits_later_from_its_text_once_and_fetches_nothing_again(by, monkeypatch):
    stock, run = new_stock(), in_rounds([PRICE, TOO_MANY], [NUTS, Order(item="nuts")], WITH_A_NUT)
    proposed = await settled(run, stock, commit=False)
    assert (proposed.terminal_message, proposed.committed, stock.history()) == ("Done.", False, [])
    recount(stock, "bolts", 1)
    later = in_rounds() if by == "run" else in_rounds().toolkit
    monkeypatch.setattr(PriceOf, "fetch", None)
    for repeated in (False, True):
        patch = later.load_patch(proposed.patch.to_json())
        if by == "begin":
            async with sg.begin(later, stock, patch=patch) as tx:
                result = await tx.commit()
        else:
            result = await sg.commit_patch(later, stock, patch)
        assert (result.error, result.terminal_metadata.get("repeated", False)) == (None, repeated)
    [order_id] = stock.read().scene.orders
    assert order_id in told(run)[1]
    assert (counts(stock), stock.read().revision) == ({"nuts": 4, "bolts": 1}, 2)


async def test_a_repeat_is_answered_without_the_model():
    stock, run, run_id = new_stock(), in_rounds([NUTS], WITH_A_NUT), sg.run_id_from("once")
    first = await settled(run, stock, run_id=run_id)
    again = await settled(run, stock, run_id=run_id)
    assert (again.terminal_metadata["repeated"], again.usage.calls) == (True, 0)
    assert (again.scene, stock.read().revision) == (first.scene, 1)


async def test_a_run_that_is_overtaken_by_its_twin_does_not_claim_its_own_work():
    stock, run_id = new_stock(), sg.run_id_from("once")

    async def overtaken(request):
        await settled(in_rounds(WITH_A_NUT), stock, run_id=run_id)
        return finish("I took two.", Take(item="nuts", count=2))

    result = await settled(in_rounds(model=by_round([NUTS], overtaken)), stock, run_id=run_id)
    assert (result.terminal_metadata["repeated"], result.terminal_message) == (True, None)
    assert counts(stock)["nuts"] == 4


async def test_giving_up_does_not_use_the_run_id():
    stock, run = new_stock(), in_rounds([BOLT], give_up("Later."), WITH_A_NUT)
    for _ in range(2):
        await settled(run, stock, run_id=sg.run_id_from("once"))
    assert counts(stock) == {"nuts": 4, "bolts": 9}
