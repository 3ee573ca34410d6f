"""Conversations over an application's tables."""

import anyio
import pytest

import sergent as sg
from sergent.session import Session, SqlSessionStore
from sergent.testing import FunctionModel, finish
from tests.tables.shop import Bill, LivingIn, Move, Shop
from tests.tables.test_flows import scripted, told

pytestmark = pytest.mark.anyio


class Everyone(sg.SceneLookup[Shop]):
    """All the customers."""

    def read(self, scene, context):
        return scene.customers


async def test_a_turn_is_told_what_the_last_found_and_plans_on_todays_rows(shop, app, store):
    first = [Everyone(), Bill(customer=1, cents=250)], finish("Billed.")
    run = scripted(*first, [LivingIn(city="nice")], finish("Bo."), lookups=[Everyone, LivingIn])
    sessions = SqlSessionStore(store)
    await Session(run, shop, session_id="s", store=sessions).chat("Bill Ann")
    app.run("UPDATE customer SET city = 'Nice' WHERE id = 2")
    session = Session(run, shop, session_id="s", store=sessions)
    await session.chat("Who is in Nice?")
    billed, asked = await session.history()
    assert (billed.outcome, billed.revision, asked.outcome) == ("committed", 1, "answered")
    assert "Bergen" in billed.found[0]["answer"] and billed.found[1]["answer"] == "4"
    assert "Bergen" in told(run, 2) and "Bo is in Nice" in told(run, 2)
    assert "bo@a.test" in asked.found[0]["answer"]


async def test_a_proposed_turn_is_committed_from_its_text(shop, app):
    run = scripted([Move(customer=1, city="Rome"), Bill(customer=1, cents=250)])
    session = Session(run, shop)
    turn = (await session.chat("Move Ann", commit=False)).turn
    assert (await sg.commit_patch(run, shop, run.load_patch(turn.patch))).revision == 1
    assert [turn.outcome for turn in await session.history()] == ["committed"]
    assert app.rows("SELECT id, total FROM invoice WHERE id > 3") == [(4, 2.5)]


async def test_a_turn_that_the_database_refuses_is_explained_to_the_next(shop):
    run = scripted([Bill(customer=1, cents=-1)], [Bill(customer=1, cents=1)])
    session = Session(run, shop)
    assert (await session.chat("Refund Ann")).turn.outcome == "refused"
    assert (await session.chat("Bill her, then")).turn.revision == 1
    assert "not_negative" in told(run, 1)


@pytest.mark.parametrize("when", ["in a Run", "between Runs"])
async def test_an_aborted_turn_changes_nothing(shop, when):
    async def abort(*_, **__):
        session.abort()
        await anyio.sleep_forever()

    options = {"step": abort} if when == "between Runs" else {}
    session = Session(scripted().evolve(model=FunctionModel(abort)), shop, **options)
    reply = await session.chat("Move Ann")
    assert (reply.turn.outcome, (await shop.aread()).revision) == ("cancelled", 0)
    assert reply.result.run_record.to_json()
