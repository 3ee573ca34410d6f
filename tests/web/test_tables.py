"""The app over an application's own tables, which that application goes on writing."""

import anyio.to_thread
import jsonpatch
import pytest
from pydantic import BaseModel, ConfigDict, Field

import sergent as sg
from sergent.flows import retry
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.session import MemorySessionStore
from sergent.stores import SqlTables
from sergent.testing import ScriptedModel, finish
from sergent.web import SceneApp
from tests.tables.conftest import app, postgres_app, shop  # noqa: F401
from tests.tables.shop import (
    OPERATIONS,
    SCHEMA,
    TABLES,
    Customer,
    Invoice,
    LivingIn,
    Move,
    Shop,
    open_shop,
)
from tests.web.desk import by_header, plan
from tests.web.serving import refusal, take
from tests.web.test_ag_ui import YES, converse, of_type, run_input

# ruff: noqa: F811

pytestmark = pytest.mark.anyio

EMPTY = {"customers": {}, "invoices": {}}
ANN = {"name": "Ann", "city": "Oslo", "email": "ann@a.test"}
TO_ROME = [
    {"op": "add", "path": "/customers/1", "value": ANN},
    {"op": "replace", "path": "/customers/1/city", "value": "Rome"},
]
RENAME = "UPDATE customer SET name = 'Anne' WHERE id = 1"


class Shout(sg.Operation[Shop]):
    """Put every name in capitals."""

    def apply(self, scene, context):
        for customer in scene.customers.values():
            customer.name = customer.name.upper()


class Readdress(sg.Operation[Shop]):
    """Change Ann's address."""

    email: str

    def apply(self, scene, context):
        scene.customers[1].email = self.email


class Spoil(sg.Operation[Shop]):
    """Put what is no Table in the place of one."""

    def apply(self, scene, context):
        scene.invoices = None


class Replace(sg.Operation[Shop]):
    """Leave one invoice."""

    def apply(self, scene, context):
        scene.invoices = {2: Invoice(customer_id=3, total=1)}


def move(city="Rome", customer=1):
    return {"call": "move", "customer": customer, "city": city}


def shop_run(model, **options):
    defaults = {"operations": OPERATIONS, "view": lambda scene, context: scene.customers[2].name}
    intent = sg.pass_through_intent_source()
    return sg.configure_plan_capable_run(Shop, model=model, intent=intent, **defaults | options)


def cities(app):
    return [city for (city,) in app.rows("SELECT city FROM customer ORDER BY id")]


def sides(error, field):
    [row] = error["conflicts"]
    return [row[side][field] for side in ("base", "current", "proposed")]


@pytest.fixture
def serve_shop(serve, parrot):
    """With room for two rows of a Table, so that whatever reads one whole is refused."""

    def start(authority, max_rows_read=2, **options):
        run = shop_run(parrot.run().model, limits=sg.Limits(max_rows_read=max_rows_read))
        edits = [*OPERATIONS, Shout, Readdress, Spoil, Replace]
        return serve(authority, **{"run": run, "edits": edits} | options)

    return start


async def test_the_scene_is_the_tables_as_they_are_and_has_no_past(serve_shop, shop, app):
    ann, _ = await serve_shop(shop, max_rows_read=3)
    await ann.edit(move())
    app.run(RENAME)
    read = await ann.read("/scene")
    assert read["revision"] == 1
    assert read["scene"]["customers"]["1"] == ANN | {"name": "Anne", "city": "Rome"}
    assert list(read["scene"]["invoices"]) == ["1", "2", "3"]
    past = await ann.get("/scene?revision=0")
    assert refusal(past) == (400, "bad_request") and "/history" in past.text
    assert refusal(await ann.get("/scene?revision=2")) == (404, "not_found")


async def test_reading_too_many_rows_is_refused_and_points_to_find(serve_shop, shop, parrot):
    ann, _ = await serve_shop(shop)
    for response in (await ann.get("/scene"), await ann.edit({"call": "shout"})):
        assert refusal(response) == (413, "limit_exceeded") and "find(" in response.text
    run = shop_run(parrot.run().model, operations=[Shout], limits=sg.Limits(max_rows_read=2))
    ann, _ = await serve_shop(shop, run=run)
    error = (await ann.outcome({"call": "shout"}))["error"]
    assert error["kind"] == "limit_exceeded" and "find(" in error["message"]


async def test_patches_apply_whichever_rows_a_client_holds(serve_shop, shop, app):
    ann, bob = await serve_shop(shop, max_rows_read=9)
    loaded = (await ann.read("/scene"))["scene"]
    async with bob.events("/commits") as events:
        snapshot = await anext(events)
        assert snapshot.data == {"revision": 0, "scene": EMPTY, "partial": True}
        app.run(RENAME + "; INSERT INTO customer (name) VALUES ('Di'), ('Ed');")
        app.run("DELETE FROM invoice WHERE id = 3")
        await ann.edit(move(), move("Nice", 4), {"call": "bill", "customer": 4, "cents": 250})
        await ann.edit({"call": "forget", "customer": 5})
        await ann.post("/undo", json={"revision": 2})
        await ann.edit({"call": "forget", "customer": 5})
        commits = [event.data for event in await take(events, 4)]
    now = (await ann.read("/scene"))["scene"]
    key = str(app.value("SELECT max(id) FROM invoice"))
    held = []
    for state in (EMPTY, loaded, now):
        for commit in commits:
            state = jsonpatch.apply_patch(state, commit["patch"])
        assert state["invoices"][key] == {"customer_id": 4, "total": "2.50"}
        held.append(state["customers"])
    assert held == [{key: now["customers"][key] for key in "14"}, *[now["customers"]] * 2]
    app.run("DELETE FROM customer")
    assert (await bob.read("/history"))["commits"] == commits
    async with bob.events("/commits", headers={"last-event-id": snapshot.id}) as events:
        assert [event.data for event in await take(events, 4)] == commits
    assert "unset" not in repr(commits)  # a deleted row's hidden column, which the log has


async def test_an_edit_takes_no_base_and_commits_once(serve_shop, shop, app):
    ann, _ = await serve_shop(shop)
    based = await ann.edit(move(), base=0)
    assert refusal(based) == (400, "bad_request") and "Leave base out" in based.text
    for _ in range(2):
        bill = {"call": "bill", "customer": 3, "cents": 100}
        assert (await ann.edit(bill, bill, headers={"idempotency-key": "k"})).json() == {
            "revision": 1
        }
    assert app.rows("SELECT id, total FROM invoice WHERE customer_id = 3") == [(4, 1), (5, 1)]


async def test_an_edit_may_assign_a_dict(serve_shop, shop, app):
    ann, _ = await serve_shop(shop, max_rows_read=3)
    assert (await ann.edit({"call": "replace"})).json() == {"revision": 1}
    assert app.rows("SELECT * FROM invoice") == [(2, 3, 1)]


async def test_a_bad_edit_says_why_and_changes_nothing(serve_shop, shop, app):
    ann, _ = await serve_shop(shop)
    for operation, cause in [
        (move(customer=9), "There is no 9"),
        (move("x" * 21), "customers/1/city"),
        ({"call": "forget", "customer": 1}, "Rows of invoices refer to customers/1"),
        ({"call": "readdress", "email": "bo@a.test"}, "unique constraint"),
        ({"call": "bill", "customer": 1, "cents": -1}, "not_negative"),
        ({"call": "spoil"}, "invoices"),
    ]:
        response = await ann.edit(operation)
        assert refusal(response) == (422, "validation_error") and cause in response.text
        assert "hunter2" not in response.text
    assert await ann.read("/history") == {"commits": []}


async def test_an_edit_conflicts_with_a_write_during_its_rehearsal(serve_shop, shop, app):
    class Slow(sg.Operation[Shop]):
        """Move Ann, while the application renames her."""

        def apply(self, scene, context):
            scene.customers[1].city = "Rome"
            app.run(RENAME)

    ann, _ = await serve_shop(shop, edits=[Slow])
    response = await ann.edit({"call": "slow"})
    assert refusal(response) == (409, "merge_conflict")
    assert sides(response.json()["error"], "name") == ["Ann", "Anne", "Ann"]
    assert cities(app) == ["Oslo", "Bergen", None]


async def test_an_earlier_commit_is_undone_unless_its_row_has_changed(serve_shop, shop, app):
    ann, bob = await serve_shop(shop)
    for operation in (move(), move("Nice", 2), move("Bodø", 3)):
        await ann.edit(operation)
    app.run("UPDATE customer SET city = 'Pisa' WHERE id = 1")
    assert refusal(await bob.post("/undo", json={"revision": 2})) == (403, "forbidden")
    assert refusal(await ann.post("/undo", json={"revision": 4})) == (404, "not_found")
    assert (await ann.post("/undo", json={"revision": 2})).json() == {"revision": 4}
    response = await ann.post("/undo", json={"revision": 1})
    assert refusal(response) == (409, "merge_conflict")
    error = response.json()["error"]
    assert (error["revision"], sides(error, "city")) == (4, ["Rome", "Pisa", "Oslo"])
    assert cities(app) == ["Pisa", "Bergen", "Bodø"]


async def test_a_run_is_previewed_approved_and_commits_once_across_apps(serve_shop, shop, app):
    key = {"idempotency-key": "k"}
    ann, _ = await serve_shop(shop)
    run_id = await ann.start(move(), headers=key)
    assert (await ann.until(run_id, "preview"))["patch"] == TO_ROME
    assert (await ann.approve(run_id))["revision"] == 1
    app.run("UPDATE customer SET city = 'Pisa' WHERE id = 1")
    ann, _ = await serve_shop(shop)
    assert (await ann.outcome(move(), headers=key))["revision"] == 1
    assert cities(app) == ["Pisa", "Bergen", None]


async def test_an_approved_run_conflicts_over_the_applications_write(serve_shop, shop, app):
    ann, bob = await serve_shop(shop)
    run_id = await ann.start(move())
    await ann.until(run_id, "preview")
    await bob.edit(move("Nice", 3))
    app.run(RENAME)
    sides = {"base": ANN, "current": ANN | {"name": "Anne"}, "proposed": ANN | {"city": "Rome"}}
    assert (await ann.approve(run_id))["error"] == {
        "kind": "merge_conflict",
        "message": "Someone changed customers/1 meanwhile. Look and try again.",
        "revision": 1,
        "conflicts": [{"path": ["customers", "1"], **sides}],
    }


async def test_a_session_looks_rows_up_and_retries_after_a_conflict(serve_shop, shop, app):
    replies = [[LivingIn(city="oslo")], finish("Moved.", Move(customer=1, city="Rome"))] * 2
    run = shop_run(ScriptedModel(*replies), lookups=[LivingIn], max_rounds=3)
    ann, _ = await serve_shop(shop, run=run, step=retry, sessions=MemorySessionStore())
    started = await ann.post("/runs", json={"request": "Oslo to Rome", "session_id": "s"})
    run_id = started.json()["run_id"]
    preview = await ann.until(run_id, "preview")
    app.run(RENAME)
    for _ in range(2):
        approval = {"digest": preview["digest"]}
        preview = (await ann.post(f"/runs/{run_id}/approve", json=approval)).json()["preview"]
    [turn] = (await ann.read("/sessions/s"))["turns"]
    assert (turn["revision"], turn["message"]) == (1, "Moved.")
    assert app.rows("SELECT name, city FROM customer WHERE id = 1") == [("Anne", "Rome")]


async def test_a_policy_decides_who_runs_edits_and_undoes(serve_shop, app, store):
    app.run(SCHEMA)
    everything = Grant(operations=OPERATIONS, edit=True, undo="own", consent="ask-everything")
    policy = Policy(ceiling=everything, store=SqlPolicyStore(store))
    await policy.set_grant(Principal("ann"), everything, version=0)
    await policy.set_grant(Principal("bob"), Grant(), version=0)
    shop = policy.authority(SqlTables(Shop, tables=TABLES), name="shop")
    ann, bob = await serve_shop(shop, policy=policy)
    assert (await ann.edit(move("Nice", 3))).json() == {"revision": 1}
    assert (await ann.approve(await ann.start(move())))["revision"] == 2
    for response in (await bob.edit(move("Pisa")), await bob.post("/undo", json={"revision": 1})):
        assert refusal(response) == (403, "forbidden")
    assert (await ann.post("/undo", json={"revision": 1})).json() == {"revision": 3}
    assert cities(app) == ["Rome", "Bergen", None]


async def test_ag_ui_sends_empty_tables_and_then_the_rows_that_change(serve_shop, shop):
    ann, _ = await serve_shop(shop)
    given = run_input(plan(move()))
    [interrupt] = (await converse(ann, given))[-1]["outcome"]["interrupts"]
    answer = {"runId": "answer", "resume": [{"interruptId": interrupt["id"], **YES}]}
    told = await converse(ann, given | answer)
    assert [event["snapshot"] for event in of_type(told, "STATE_SNAPSHOT")] == [EMPTY]
    assert [event["delta"] for event in of_type(told, "STATE_DELTA")] == [TO_ROME]
    assert told[-1]["result"]["revision"] == 1


class Aliased(BaseModel):
    model_config = ConfigDict(serialize_by_alias=True)
    customers: sg.Table[int, Customer] = Field(serialization_alias="people")
    invoices: sg.Table[int, Invoice] = Field(exclude=True)


class Touch(sg.Operation[Aliased]):
    """Change a row of each Table."""

    def apply(self, scene, context):
        scene.customers[1].city, scene.invoices[1].total = "Rome", scene.invoices[2].total


async def test_patches_and_conflicts_follow_the_json_form(serve, app, store):
    app.run(SCHEMA)
    shop = open_shop(store, source=SqlTables(Aliased, tables=TABLES))
    run = sg.configure_plan_capable_run(Aliased, model=ScriptedModel(), operations=[Touch])
    ann, _ = await serve(shop, run, edits=[Touch])
    await ann.edit({"call": "touch"})
    [commit] = (await ann.read("/history"))["commits"]
    assert [step["path"] for step in commit["patch"]] == ["/people/1", "/people/1/city"]
    app.run(RENAME + "; UPDATE invoice SET total = 77;")
    error = (await ann.post("/undo", json={"revision": 1})).json()["error"]
    assert [row["path"] for row in error["conflicts"]] == [["people", "1"]]


def test_visible_is_refused(shop):
    with pytest.raises(ValueError, match="scope="):
        SceneApp(shop_run(ScriptedModel()), shop, authenticate=by_header, visible=lambda s, p: s)


async def faults(client):
    """What a read, an edit and a Run are told."""
    responses = await client.get("/scene"), await client.edit(move())
    assert [response.status_code for response in responses] == [500, 500]
    return [*(each.json()["error"] for each in responses), (await client.outcome(move()))["error"]]


def stock(kind):
    return {"kind": kind, "message": "The request failed on the server. Try again later."}


async def test_a_migration_is_told_to_the_log_and_not_to_the_client(serve_shop, shop, app, caplog):
    ann, _ = await serve_shop(shop, max_rows_read=3)
    await ann.read("/scene")
    app.run("ALTER TABLE customer RENAME COLUMN city TO town")
    assert await faults(ann) == [stock("scene_mismatch")] * 3
    assert "city" in caplog.text


async def test_a_missing_privilege_is_told_to_the_log_and_not_to_the_client(
    serve_shop, postgres_app, postgres_store, open_store, caplog
):
    app = postgres_app
    role = schema = app.value("SELECT current_schema()")
    app.run(SCHEMA + f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {role}")
    await anyio.to_thread.run_sync(postgres_store.create_tables)
    app.run(f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {role}")
    app.run(f"GRANT ALL ON {', '.join(app.table_names() - {'customer'})} TO {role}")
    ann, _ = await serve_shop(open_shop(open_store(app.url.replace("sergent@", f"{role}@"))))
    assert await faults(ann) == [stock("store_denied")] * 3
    assert "table customer" in caplog.text


async def test_a_plan_that_changes_nothing_leaves_no_commit_and_no_lock(serve_shop, shop, app):
    ann, _ = await serve_shop(shop)
    result = await ann.outcome(move("Oslo"))
    assert (result["status"], result["committed"]) == ("success", False)
    app.run(RENAME)
    assert (await ann.approve(await ann.start(move())))["revision"] == 1
