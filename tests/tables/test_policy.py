"""A policy over an application's tables, whose database also holds the grants and the trail."""

import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.flows import best_of, invoke
from sergent.policy import Forbidden, Grant, Policy, Principal, SqlPolicyStore
from sergent.stores import SqlStore, SqlTables
from sergent.testing import ScriptedModel
from tests.tables import test_scope as desks
from tests.tables.shop import KIT, SCHEMA, TABLES, Bill, Forget, Move, Shop, Void
from tests.tables.test_flows import scripted

pytestmark = pytest.mark.anyio

ALL = Grant(operations="*", edit=True, undo="own")


@pytest.fixture(params=["url", "engine"])
def store(request, app, open_store):
    if request.param == "url":
        yield open_store(app.url)
        return
    # One connection is enough only if nothing in a commit asks for a second.
    url = app.url.replace("postgresql:", "postgresql+psycopg:")
    engine = sa.create_engine(url, pool_size=1, max_overflow=0, pool_timeout=2)
    with SqlStore(engine) as borrowing:
        yield borrowing
    engine.dispose()


def policy_on(store, **options):
    return Policy(ceiling=ALL, default=ALL, store=SqlPolicyStore(store), **options)


def governed(policy):
    return policy.authority(SqlTables(Shop, tables=TABLES), name="shop", policy="rebase")


@pytest.fixture
def policy(app, store):
    app.run(SCHEMA)
    return policy_on(store)


@pytest.fixture
def shop(policy):
    return governed(policy)


@pytest.fixture
def ann(policy):
    return policy.acting_as(Principal("ann"))


async def decisions(policy, **options):
    return [
        entry.decision for entry in await policy.audit(**options) if entry.decision != "offered"
    ]


async def test_only_a_principal_with_a_grant_commits(policy, shop, ann, app):
    run = scripted(*[[Move(customer=1, city="Rome")]] * 3)
    assert (await invoke(run, shop, "Move")).result.error.kind == "forbidden"
    handle = await ann.start(run, shop, "Move", commit=False)
    patch = (await handle).patch
    await policy.set_grant(ann.principal, Grant(operations=[Bill]), version=0)
    assert (await ann.commit_patch(run, shop, patch)).error.kind == "forbidden"
    assert app.value("SELECT city FROM customer WHERE id = 1") == "Oslo"
    bob = policy.acting_as(Principal("bob"))
    made = await best_of(run, shop, "Move", n=1, actor=bob, score=lambda c: len(c.scene.invoices))
    assert made.result.revision == 1
    assert await decisions(policy) == ["denied", "granted", "denied", "allowed"]


@pytest.mark.parametrize("when", ["at once", "deferred"])
async def test_a_commit_that_the_database_refuses_is_not_in_the_trail(policy, shop, ann, app, when):
    deferred = "DEFERRABLE INITIALLY DEFERRED" if when == "deferred" else ""
    app.run(f"CREATE TABLE moved (customer integer REFERENCES customer {deferred})")
    app.after_update("customer", "INSERT INTO moved VALUES (99)", of="city")
    made = await invoke(scripted([Move(customer=1, city="Rome")]), shop, "Move", actor=ann)
    assert (made.result.stage, made.result.error.kind) == ("commit", "validation_error")
    assert await decisions(policy) == []


async def test_a_stored_patch_is_approved_and_does_only_what_it_showed(policy, shop, ann, app):
    await policy.set_grant(
        ann.principal, Grant(operations="*", consent="ask-everything"), version=0
    )
    run = scripted([Bill(customer=3, cents=250)], [Void(customer=1)])
    results = [(await invoke(run, shop, "Do", actor=ann, commit=False)).result for _ in range(2)]
    bill, void = (run.load_patch(result.patch.to_json()) for result in results)
    assert (await ann.commit_patch(run, shop, bill)).error.kind == "approval_required"
    for patch in (bill, void):
        await policy.acting_as(Principal("bob")).approve(shop, patch)
    assert [(await ann.commit_patch(run, shop, bill)).revision for _ in range(2)] == [1, 1]
    app.run("INSERT INTO invoice (customer_id, total) VALUES (1, 99)")
    assert (await ann.commit_patch(run, shop, void)).error.kind == "merge_conflict"
    assert app.rows("SELECT id, total FROM invoice WHERE customer_id = 3") == [(4, 2.5)]
    assert await decisions(policy) == ["granted", "denied", "approved", "approved", "allowed"]


async def test_a_transaction_stands_in_for_an_edit_and_its_author_undoes_it(shop, ann, app, store):
    with pytest.raises(RuntimeError, match="Use a Transaction"):
        async with ann.edit(shop):
            pass
    async with ann.begin(KIT, shop) as tx:
        await tx.call(Forget(customer=3))
        assert (await tx.commit()).revision == 1
    later = policy_on(store)
    shop = governed(later)
    with pytest.raises(Forbidden, match="may not undo"):
        await later.acting_as(Principal("bob")).undo(shop, 1)
    assert await later.acting_as(ann.principal).undo(shop, 1) == 2
    assert app.rows("SELECT name, password FROM customer WHERE id = 3") == [("Cy", "opensesame")]
    assert await decisions(later) == ["allowed", "denied", "allowed"]


async def test_each_tenant_has_its_own_scope_and_trail(app, store):
    app.run(desks.SCHEMA)
    policy = policy_on(store, multi_tenant=True)

    def desk_of(tenant, scope):
        source = SqlTables(desks.Desk, scope={"tenant": scope}, shared=["colour"])
        return policy.authority(source, name="desk", tenant=tenant)

    run = sg.configure_plan_capable_run(
        desks.Desk,
        model=ScriptedModel([desks.AddFolder()]),
        intent=sg.pass_through_intent_source(),
        operations=[desks.AddFolder],
    )
    ann = policy.acting_as(Principal("ann", tenant="7"))
    with pytest.raises(Forbidden, match="another tenant"):
        await invoke(run, desk_of("8", 8), "Add", actor=ann)
    assert (await invoke(run, desk_of("7", 7), "Add", actor=ann)).result.revision == 1
    [asked] = run.model.requests
    assert "ours" in asked.messages[-1].content and "theirs" not in asked.messages[-1].content
    assert app.rows("SELECT tenant FROM folder WHERE name = 'new'") == [(7,)]
    assert await decisions(policy, tenant="7") == ["denied", "allowed"]
    assert (await decisions(policy, tenant="8"), await desk_of("8", 8).ahistory()) == ([], [])
    with pytest.raises(sg.Failure, match="another scope"):
        await ann.read(desk_of("7", 8))
