"""Commits to an application's tables, while the application writes to them too."""

import asyncio
import threading
from decimal import Decimal

import pytest

import sergent as sg
from sergent.stores import Dispatcher
from sergent.testing import ScriptedModel, finish
from tests.tables.shop import (
    KIT,
    OPERATIONS,
    SCHEMA,
    Bill,
    Customer,
    Forget,
    Join,
    LivingIn,
    Move,
    Shop,
    Void,
    open_shop,
    shop_in_memory,
)

pytestmark = pytest.mark.anyio


def planning(*operations, **options):
    options.setdefault("view", lambda scene, context: scene.customers[2].city)
    return sg.configure_plan_capable_run(
        Shop,
        model=ScriptedModel(list(operations)),
        intent=sg.pass_through_intent_source(),
        operations=OPERATIONS,
        **options,
    )


async def with_meanwhile(run, shop, app, statement):
    """A Run without approval, with the application's write between its dry run and its commit."""

    class Interfering:
        def progress(self, snapshot):
            if (snapshot.stage, snapshot.status) == ("commit", "running"):
                app.run(statement)

        def finished(self, result):
            pass

    return await sg.invoke_run(run, shop, "Do it", observers=[Interfering()])


def cities(app):
    return [city for (city,) in app.rows("SELECT city FROM customer ORDER BY id")]


def test_the_same_operations_do_the_same_in_memory_and_in_tables(shop, app):
    plan = [Move(customer=3, city="Bodø"), Bill(customer=3, cents=250), Void(customer=2)]
    plan.append(Forget(customer=2))
    in_tables, in_memory = (sg.apply_blocking(KIT, s, plan) for s in (shop, shop_in_memory()))
    assert in_tables.changes == in_memory.changes
    assert shop.read().scene == in_memory.unwrap()
    assert app.rows("SELECT id, city, password FROM customer ORDER BY id") == [
        (1, "Oslo", "hunter2"),
        (3, "Bodø", "opensesame"),
    ]
    assert app.rows("SELECT id, total FROM invoice WHERE customer_id = 3") == [(4, 2.5)]


async def test_a_commit_replays_although_the_revision_has_not_moved(shop, app):
    run = planning(Join(customer=1, other=2))
    result = await with_meanwhile(run, shop, app, "UPDATE customer SET city = 'Rome' WHERE id = 2")
    assert result.committed and cities(app) == ["Rome", "Rome", None]
    assert result.run_record.to_dict()["steps"][-1]["output"]["value"]["commit_kind"] == "rebased"


async def test_anothers_change_to_a_written_row_conflicts(shop, app):
    run = planning(Move(customer=1, city="Rome"))
    result = await with_meanwhile(run, shop, app, "UPDATE customer SET name = 'Anne' WHERE id = 1")
    assert result.error.kind == "merge_conflict"
    [conflict] = result.error.metadata["scene_metadata"]["conflicts"]
    assert (conflict["base"]["name"], conflict["current"]["name"]) == ("Ann", "Anne")
    assert cities(app) == ["Oslo", "Bergen", None] and (await shop.aread()).revision == 0


async def test_anothers_change_to_a_hidden_column_is_no_conflict_and_is_kept(shop, app):
    run = planning(Move(customer=1, city="Rome"))
    result = await with_meanwhile(run, shop, app, "UPDATE customer SET password = 'new'")
    assert result.committed
    assert app.rows("SELECT city, password FROM customer WHERE id = 1") == [("Rome", "new")]


@pytest.mark.parametrize(
    ("policy", "rebase", "kind"),
    [
        ("rebase", "rows", None),
        ("rebase", "view", "merge_conflict"),
        ("strict", "rows", "merge_conflict"),
    ],
)
async def test_strict_implies_view(app, store, policy, rebase, kind):
    app.run(SCHEMA)
    run, shop = (
        planning(Move(customer=1, city="Rome"), rebase=rebase),
        open_shop(store, policy=policy),
    )
    result = await with_meanwhile(run, shop, app, "UPDATE customer SET city = 'Nice' WHERE id = 2")
    assert (result.error and result.error.kind) == kind


async def test_a_new_row_that_changes_a_lookups_answer_conflicts(shop, app):
    async with sg.begin(KIT, shop) as tx:
        assert list((await tx.call(LivingIn(city="oslo"))).value) == [1]
        await tx.call(Move(customer=2, city="Rome"))
        app.run("INSERT INTO customer (name, city) VALUES ('Di', 'OSLO')")
        result = await tx.commit()
    assert result.error.kind == "merge_conflict" and "living_in" in result.error.message


async def test_an_approved_plan_that_would_now_do_more_conflicts(shop, app):
    def approve(preview):
        app.run("INSERT INTO invoice (customer_id, total) VALUES (1, 99)")
        return len(preview.changes) == 2

    result = await sg.invoke_run(planning(Void(customer=1)), shop, "Void", approve=approve)
    assert result.error.kind == "merge_conflict"
    assert app.value("SELECT count(*) FROM invoice") == 4


def test_a_row_is_guarded_from_its_first_fetch(shop, app):
    seen = shop.read()
    app.run("UPDATE customer SET city = 'Rome'")
    assert seen.scene.customers[1].city == "Rome"
    app.run("UPDATE customer SET city = 'Nice'")
    assert [row.city for row in seen.scene.customers.values()] == ["Rome", "Nice", "Nice"]
    assert list(seen.scene.customers.find({"city": "Nice"})) == [2, 3]
    with pytest.raises(sg.Conflict, match="customers/1"), shop.edit(base=seen) as draft:
        draft.scene.customers[1].name = "Anne"
    with shop.edit(base=seen) as draft:
        draft.scene.customers[2].name = "Bob"
    assert app.rows("SELECT name FROM customer ORDER BY id") == [("Ann",), ("Bob",), ("Cy",)]


def test_a_base_is_a_snapshot_and_never_a_number(shop):
    with pytest.raises(TypeError, match="Give the Snapshot"), shop.edit(base=0):
        pass
    sg.apply_blocking(KIT, shop, [Move(customer=1, city="Rome")]).unwrap()
    with pytest.raises(sg.Reject, match="cannot be read whole"):
        shop.read(revision=0)


def test_an_edit_of_a_row_that_another_has_added_or_deleted_conflicts(shop, app):
    with pytest.raises(sg.Conflict), shop.edit() as draft:
        draft.scene.customers[4] = Customer(name="Ed")
        app.run("INSERT INTO customer (name) VALUES ('Di')")
    with pytest.raises(sg.Conflict), shop.edit() as draft:
        draft.scene.customers[4].city = "Rome"
        app.run("DELETE FROM customer WHERE id = 4")


def test_clearing_a_table_and_assigning_a_dict_change_just_the_rows_that_differ(shop, app):
    with shop.edit() as draft:
        draft.scene.invoices.clear()
        draft.scene.customers = {1: draft.scene.customers[1], 9: Customer(name="Di")}
    assert app.rows("SELECT id, password FROM customer ORDER BY id") == [
        (1, "hunter2"),
        (9, "unset"),
    ]
    assert sorted(change.path for change in shop.history()[0].changes) == [
        *(("customers", key) for key in (2, 3, 9)),
        *(("invoices", key) for key in (1, 2, 3)),
    ]


async def test_a_new_key_is_drawn_once_and_kept_in_the_patch(shop, app):
    async with sg.begin(KIT, shop) as tx:
        keys = [(await tx.call(Bill(customer=3, cents=cents))).value for cents in (100, 200)]
        text = tx.patch.to_json()
    assert keys == [4, 5]
    result = await sg.commit_patch(KIT, shop, KIT.load_patch(text))
    assert result.committed
    assert app.rows("SELECT id, total FROM invoice WHERE id > 3 ORDER BY id") == [(4, 1), (5, 2)]


async def test_only_a_key_without_a_sequence_can_be_taken_meanwhile(shop, app):
    run = planning(Bill(customer=3, cents=100))
    result = await with_meanwhile(
        run, shop, app, "INSERT INTO invoice (customer_id, total) VALUES (1, 7)"
    )
    assert (result.error and result.error.kind) == ("merge_conflict" if app.is_sqlite else None)
    assert app.value("SELECT count(*) FROM invoice WHERE total = 7") == 1


async def test_a_run_id_commits_once_and_a_second_try_gets_the_same_answers(shop, app):
    results = []
    for _ in range(2):
        async with sg.begin(KIT, shop, run_id=sg.run_id_from("once")) as tx:
            assert (await tx.call(Bill(customer=3, cents=100))).value == 4
            results.append(await tx.commit())
    assert [each.terminal_metadata for each in results] == [{}, {"repeated": True}]
    assert results[0].changes == results[1].changes
    assert app.value("SELECT count(*) FROM invoice") == 4


async def test_a_transaction_is_resumed_and_a_step_dropped_with_no_key_shifting(shop, app):
    async with sg.begin(KIT, shop) as tx:
        await tx.call(Bill(customer=3, cents=100))
        await tx.call(Bill(customer=3, cents=200))
        text = tx.patch.to_json()
    async with sg.begin(KIT, shop, patch=KIT.load_patch(text)) as tx:
        await tx.drop(tx.steps[0])
        assert (await tx.commit()).committed
    assert app.rows("SELECT id, total FROM invoice WHERE id > 3") == [(5, 2)]


async def test_a_stored_patch_conflicts_over_a_row_that_has_changed_since(shop, app):
    result = await sg.invoke_run(
        run := planning(Move(customer=1, city="Rome")), shop, "", commit=False
    )
    app.run("UPDATE customer SET name = 'Anne' WHERE id = 1")
    again = await sg.commit_patch(run, shop, run.load_patch(result.patch.to_json()))
    assert again.error.kind == "merge_conflict"


async def test_a_model_is_told_of_a_refused_delete_and_mends_its_plan(shop, app):
    model = ScriptedModel(finish("Gone", Forget(customer=1)), finish("Gone", Void(customer=1)))
    run = sg.configure_plan_capable_run(
        Shop,
        model=model,
        intent=sg.pass_through_intent_source(),
        operations=OPERATIONS,
        max_rounds=3,
    )
    assert (await sg.invoke_run(run, shop, "Forget Ann")).committed
    assert "Rows of invoices refer to customers/1" in model.requests[1].messages[-1].content
    assert cities(app) == ["Bergen", None]


async def test_hooks_run_on_a_worker_thread_and_the_loop_never_fetches(shop):
    threads = []

    def view(scene, context):
        threads.append(threading.current_thread())
        return scene.customers[2].name

    result = await sg.invoke_run(planning(Move(customer=1, city="Rome"), view=view), shop, "")
    assert threading.current_thread() not in threads
    assert result.scene.customers[1].city == "Rome"
    with pytest.raises(RuntimeError, match="aquery"):
        result.scene.customers[3]
    assert (await shop.aquery(lambda scene: scene.invoices[1])).total == Decimal("10.50")
    with pytest.raises(RuntimeError, match="Use a Transaction"):
        async with shop.aedit():
            pass


async def test_history_and_watch_cover_sergents_commits_alone(shop, app):
    watching = asyncio.ensure_future(anext(shop.watch(after=0)))
    app.run("UPDATE customer SET city = 'Nice' WHERE id = 1")
    await sg.invoke_run(planning(Move(customer=1, city="Rome")), shop, "")
    app.run("DELETE FROM customer WHERE id = 1")
    for commit in (await watching, *await shop.ahistory()):
        assert commit.changes == [sg.Change(("customers", 1, "city"), "Nice", "Rome")]
        assert commit.changes.json_patch() == [
            {"op": "replace", "path": "/customers/1/city", "value": "Rome"}
        ]


class Greet(sg.Operation[Shop]):
    """Rename a customer, and tell them."""

    name: str

    def apply(self, scene, context):
        scene.customers[1].name = self.name
        context.emit({"hello": self.name})


async def test_a_guards_rows_and_the_outbox_stand_or_fall_with_the_commit(app, open_store):
    def note(commit):
        commit.transaction.exec_driver_sql(f"INSERT INTO note VALUES ({commit.revision})")

    app.run(SCHEMA + "CREATE TABLE note (revision integer);")
    app.run("CREATE UNIQUE INDEX one_name ON customer (name)")
    store = open_store(app.url, outbox=True)
    shop, kit = open_shop(store, guards=[note]), sg.configure_toolkit(Shop, operations=[Greet])
    assert [sg.apply_blocking(kit, shop, [Greet(name=n)]).committed for n in ("Bo", "Al")] == [
        False,
        True,
    ]
    delivered = []
    await Dispatcher(store, lambda delivery: delivered.append(delivery.data)).drain()
    assert delivered == [{"hello": "Al"}] and app.rows("SELECT * FROM note") == [(1,)]
