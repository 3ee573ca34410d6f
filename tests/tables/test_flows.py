"""Flows on an application's tables."""

from decimal import Decimal
from functools import partial

import anyio
import pytest

import sergent as sg
from sergent.flows import best_of, invoke, lookup_reply, parallel, retry, sequence, with_lookups
from sergent.testing import ScriptedModel
from tests.tables.shop import OPERATIONS, Bill, LivingIn, Move, Shop

pytestmark = pytest.mark.anyio


def scripted(*replies, **options):
    options.setdefault("view", lambda scene, context: f"Bo is in {scene.customers[2].city}")
    return sg.configure_plan_capable_run(
        Shop,
        model=ScriptedModel(*replies),
        intent=sg.pass_through_intent_source(),
        operations=OPERATIONS,
        **options,
    )


def told(run, call):
    return "\n".join(message.content for message in run.model.requests[call].messages)


def after(app, statement):
    """An approver, in whose time the application writes."""
    return lambda preview: app.run(statement) or True


def new_invoices(app):
    return app.rows("SELECT customer_id, total FROM invoice WHERE id > 3 ORDER BY id")


async def test_a_second_try_fetches_afresh_and_is_told_why(shop, app):
    plans = [Bill(customer=1, cents=-1)], *[[Move(customer=2, city="Rome")]] * 2
    run, cities = scripted(*plans), iter(["Bergen", "Nice", "Nice"])

    def approve(preview):
        app.run(f"UPDATE customer SET city = '{next(cities)}' WHERE id = 2")
        return True

    made = await retry(run, shop, "Do it", approve=approve)
    kinds = [each.error and each.error.kind for each in made.runs]
    assert kinds == ["validation_error", "merge_conflict", None]
    assert "not_negative" in told(run, 1) and "Bo is in Nice" in told(run, 2)
    assert app.value("SELECT city FROM customer WHERE id = 2") == "Rome" and not new_invoices(app)


def owed_by_bo(candidate):
    return sum(row.total for row in candidate.scene.invoices.find({"customer_id": 2}).values())


async def owed_by_bo_async(candidate):
    return await anyio.to_thread.run_sync(owed_by_bo, candidate)


@pytest.mark.parametrize("score", [owed_by_bo, owed_by_bo_async])
async def test_a_score_reads_rows_that_no_plan_fetched(shop, app, score):
    run = scripted(*([Bill(customer=who, cents=n)] for who, n in [(2, 100), (2, 250), (1, 900)]))
    made = await best_of(run, shop, "Bill Bo", score=score, limit=1)
    assert (made.result.revision, new_invoices(app)) == (1, [(2, Decimal("2.5"))])


async def test_a_score_is_held_to_the_runs_limit_on_rows(shop):
    run = scripted([Move(customer=1, city="Rome")], limits=sg.Limits(max_rows_read=2))
    with pytest.raises(sg.Reject, match="more than 2 rows of invoices"):
        await best_of(run, shop, "Move", n=1, score=lambda c: len([*c.scene.invoices.values()]))


async def test_the_winner_of_a_vote_conflicts_with_the_application(shop, app):
    run = scripted(*([Move(customer=1, city=city)] for city in ("Nice", "Rome", "Rome")))
    approve = after(app, "UPDATE customer SET name = 'Anne' WHERE id = 1")
    result = (await best_of(run, shop, "Move", approve=approve)).result
    assert (result.error.kind, result.patch.operations[0].city) == ("merge_conflict", "Rome")


async def test_best_of_does_not_read_a_snapshot_whole(shop):
    seen, run = await shop.aread(), scripted([Move(customer=1, city="Rome")])
    for scene in (seen, seen.scene):
        with pytest.raises(TypeError, match="takes the authority"):
            await best_of(run, scene, "Move")
    made = await best_of(run, shop, "Move", n=1, base=seen, commit=False)
    assert made.result.patch.preview.changes.as_json()[0]["after"] == "Rome"


@pytest.mark.parametrize(("city", "kind"), [("Nice", None), ("Oslo", "merge_conflict")])
async def test_a_lookups_answer_is_guarded(shop, app, city, kind):
    replies = lookup_reply(LivingIn(city="oslo")), lookup_reply(), [Move(customer=1, city="Rome")]
    run = with_lookups(scripted(*replies, rebase="view"), [LivingIn])
    approve = after(app, f"UPDATE customer SET city = '{city}' WHERE id = 3")
    result = (await invoke(run, shop, "Move", approve=approve)).result
    assert "ann@a.test" in told(run, 2) and (result.error and result.error.kind) == kind


async def test_parallel_runs_each_commit(shop, app):
    runs = [scripted([Move(customer=n, city=f"City {n}")]) for n in (1, 2, 3)]
    made = await parallel(partial(invoke, run, shop, "Move") for run in runs)
    assert sorted(each.result.revision for each in made) == [1, 2, 3]
    assert app.value("SELECT count(*) FROM customer WHERE city = 'City ' || id") == 3


async def test_metadata_that_is_passed_on_does_not_bring_its_keys(shop, app):
    run = scripted([Bill(customer=1, cents=100)], [Bill(customer=2, cents=200)])
    made = await sequence(
        [
            lambda _: invoke(run, shop, "Bill"),
            lambda last: invoke(run, shop, "Bill", metadata=last.result.patch.metadata),
        ]
    )
    assert (made.result.revision, new_invoices(app)) == (2, [(1, 1), (2, 2)])
