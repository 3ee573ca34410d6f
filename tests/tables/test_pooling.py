"""An application's tables, and all that Sergent keeps beside them, behind PgBouncer."""

import pytest

import sergent as sg
from sergent.policy import Principal
from sergent.review import Proposals
from sergent.session import Session, SqlSessionStore
from sergent.stores import SqlTables
from tests.pooling import left_in_sessions
from tests.tables.shop import KIT, SCHEMA, TABLES, Bill, Move, Shop, open_shop, set_fields
from tests.tables.test_flows import scripted
from tests.tables.test_policy import governed, policy_on


@pytest.fixture
def url(postgres_app, start_pgbouncer):
    postgres_app.run(SCHEMA)
    url = start_pgbouncer(postgres_app.url, default_pool_size=2).url
    before = left_in_sessions(url, 2)
    yield url
    assert left_in_sessions(url, 2) == before


def test_reads_commits_and_undo_get_what_on_begin_sets(open_store, url, connect_by, postgres_app):
    postgres_app.run("""
        ALTER TABLE invoice ADD tenant text DEFAULT current_setting('app.tenant', true)""")
    seen = set()

    def on_begin(connection):
        connection.exec_driver_sql("SET LOCAL app.tenant = 7")
        seen.add(connection.exec_driver_sql("SHOW app.tenant").scalar())

    source = SqlTables(Shop, tables=TABLES, on_begin=on_begin)
    shop = open_shop(open_store(connect_by(url)), source=source)
    for cents in range(8):
        sg.apply_blocking(KIT, shop, [Bill(customer=3, cents=cents)]).unwrap()
    shop.undo(8)
    assert len(shop.read().scene.invoices.find({"customer_id": 3})) == 7
    assert postgres_app.rows("SELECT DISTINCT tenant FROM invoice WHERE id > 3") == [("7",)]
    assert seen == {"7"}


@pytest.mark.parametrize("held", ["SELECT FROM customer FOR UPDATE", "LOCK customer"])
def test_a_wait_for_the_application_ends(open_store, url, connect_by, postgres_app, held):
    open_shop(open_store(url)).read()
    shop = open_shop(open_store(connect_by(url), timeout=0.05))
    with postgres_app.connection.transaction():
        postgres_app.run(held)
        with pytest.raises(sg.Failure, match="lock") as raised:
            set_fields(shop, "customers", 1, city="Rome")
    assert raised.value.kind == "store_unavailable"
    assert set_fields(shop, "customers", 1, city="Rome") == 1


@pytest.mark.parametrize("step", ["read", "commit"])
def test_the_poolers_restart_goes_unnoticed(open_store, pgbouncer, connect_by, postgres_app, step):
    postgres_app.run(SCHEMA)
    source = SqlTables(Shop, tables=TABLES, on_begin=lambda each: each.exec_driver_sql("SELECT 1"))
    shop = open_shop(open_store(connect_by(pgbouncer.url)), source=source)
    set_fields(shop, "customers", 1, city="Rome")
    with shop.edit() as draft:
        draft.scene.customers[1].city = "Nice"
        pgbouncer.stop()
        pgbouncer.start()
        if step == "read":
            assert draft.scene.customers[2].name == "Bo"
    assert (draft.revision, shop.read().scene.customers[1].city) == (2, "Nice")


@pytest.mark.anyio
async def test_a_policy_a_session_and_a_proposal(open_store, url, connect_by, postgres_app):
    store = open_store(connect_by(url))
    policy = policy_on(store)
    shop, ann = governed(policy), policy.acting_as(Principal("ann"))
    run = scripted(*([Move(customer=1, city=f"Town {number}")] for number in range(7)))
    session = Session(run, shop, actor=ann, session_id="s", store=SqlSessionStore(store))
    for _ in range(6):
        await session.chat("Move Ann")
    turn = (await session.chat("Move Ann", commit=False)).turn
    proposals = Proposals(run, shop, actor=ann)
    waiting = await proposals.submit(run.load_patch(turn.patch))
    assert (await proposals.approve(waiting)).revision == 7
    assert [each.outcome for each in await session.history()] == ["committed"] * 7
    assert [each.decision for each in await policy.audit()].count("allowed") >= 7
    assert postgres_app.value("SELECT city FROM customer WHERE id = 1") == "Town 6"
