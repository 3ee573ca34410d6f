"""Real workers on an application's tables, killed while the application goes on writing."""

import json
import os
import stat
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import anyio
import pytest
from dbos import DBOS

import sergent as sg
from sergent.authority.shared import committer_of
from sergent.authority.snapshot import version_of
from sergent.distributed import RunQueue
from sergent.distributed.messages import SourceAnswer
from sergent.distributed.recorded_rows import RecordedRows
from sergent.policy import Grant, Policy, Principal
from sergent.session import Session, SqlSessionStore
from sergent.stores import SqlTables
from sergent.stores.codec.codec import Codec
from sergent.testing import ScriptedModel
from tests.distributed.conftest import cluster_on, postgres_url  # noqa: F401
from tests.stores.processes import kill
from tests.tables.shop import OPERATIONS, SCHEMA, Move, Shop, open_shop, set_fields

pytestmark = pytest.mark.slow
on_sqlite = pytest.mark.parametrize("database_url", ["sqlite"], indirect=True)


@pytest.fixture
def cluster(cluster_on, app):  # noqa: F811
    app.run(SCHEMA)
    made = cluster_on(app.url)
    made._environment["APP"] = "tests.distributed.shop_app"
    return made


def crashed(cluster, request, run, meanwhile, submit=(), **environment):
    """The outcome of a Run whose worker died at the request's gate."""
    run_id = cluster.submit(request, run, "shop", **dict(submit))
    worker = cluster.start("a", **environment)
    cluster.wait_at_gate(request)
    kill(worker)
    meanwhile()
    cluster.open_gates()
    cluster.start("a", **environment)
    return cluster.result(run_id)


def cities(app):
    return [city for (city,) in app.rows("SELECT city FROM customer ORDER BY id")]


def test_a_recovered_run_keeps_its_replies_its_rows_and_its_keys(cluster, app):
    def meanwhile():
        app.run("UPDATE customer SET name = 'Cyd' WHERE id = 3")
        set_fields(open_shop(cluster.store), "customers", 3, city="Nice")

    outcome = crashed(cluster, "model:", "rounds", meanwhile, BORROWED="yes")
    assert (outcome.status, outcome.revision, outcome.usage.calls) == ("success", 2, 4)
    assert cluster.noted("calls") == ["1", "2", "3", "4", "4"]
    assert cluster.noted("prompts")[-1] == cluster.noted("prompts")[-2]
    assert app.rows("SELECT id, total FROM invoice WHERE id > 3") == [(4, 2.5)]
    assert cities(app) == ["Rome", "Bergen", "Nice"]
    assert [change["path"] for change in outcome.changes] == [
        ["customers", 1, "city"],
        ["invoices", 4],
    ]


@pytest.mark.parametrize(
    ("database_url", "statement"),
    [
        ("sqlite", "UPDATE customer SET city = 'Bergen' WHERE id = 3"),  # joins an answer
        ("postgres", "UPDATE customer SET name = 'Anne' WHERE id = 1"),  # is written
        ("sqlite", "INSERT INTO invoice (customer_id, total) VALUES (2, 1)"),  # takes the key
    ],
    indirect=["database_url"],
)
def test_what_another_program_did_while_the_worker_was_dead_conflicts(cluster, app, statement):
    outcome = crashed(cluster, "model:", "rounds", lambda: app.run(statement))
    assert outcome.error.kind == "merge_conflict"
    assert cluster.noted("calls") == ["1", "2", "3", "4", "4"]
    assert cities(app)[0] == "Oslo"


def test_a_plan_is_held_to_the_view_that_it_answered_and_a_second_try_is_not(cluster, app):
    def meanwhile():
        app.run("UPDATE customer SET city = 'Nice' WHERE id = 2")

    outcome = crashed(cluster, "guard:", "once", meanwhile, RETRY="yes")
    assert (outcome.status, outcome.revision, outcome.usage.calls) == ("success", 1, 2)
    assert cluster.noted("calls") == ["Bergen", "Nice"]


def test_a_turn_that_committed_before_the_crash_is_not_committed_again(cluster, app):
    def meanwhile():
        app.run("UPDATE customer SET city = 'Nice' WHERE id = 1")

    outcome = crashed(cluster, "committed:", "rounds", meanwhile, {"session_id": "s"})
    assert (outcome.revision, outcome.terminal_message, outcome.usage.calls) == (1, "Billed.", 4)
    assert outcome.changes[0] == {
        "path": ["customers", 1, "city"],
        "before": "Oslo",
        "after": "Rome",
    }
    assert (cities(app)[0], app.value("SELECT count(*) FROM invoice")) == ("Nice", 4)
    run = sg.configure_plan_capable_run(Shop, model=ScriptedModel(), operations=OPERATIONS)
    sessions = SqlSessionStore(cluster.store)
    session = Session(run, open_shop(cluster.store), session_id="s", store=sessions)
    assert [(turn.outcome, turn.revision) for turn in anyio.run(session.history)] == [
        ("committed", 1)
    ]


def test_a_worker_acts_for_a_principal_proposes_and_is_a_guest(cluster, app):
    cluster.start("a")
    ann = Policy(ceiling=Grant()).acting_as(Principal("ann"))
    proposed = cluster.result(cluster.submit("Move", "once", "shop", commit=False))
    assert json.loads(proposed.patch)["rows"][0]["base"]["city"] == "Oslo"
    assert cluster.result(cluster.submit("Move", "once", "governed")).error.kind == "forbidden"
    assert cluster.result(cluster.submit("Move", "once", "governed", actor=ann)).revision == 1
    assert cities(app)[0] == "Rome"
    others = {name for name in app.table_names() if not name.startswith(("sergent_", "sqlite_"))}
    assert others == {"customer", "invoice"}
    if app.is_sqlite:
        assert app.value("PRAGMA journal_mode") == "delete"
    else:
        schemas = app.rows("SELECT nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information)'")
        assert sorted(schemas) == [("public",), ("sergent_dbos",)]
        assert app.rows("SELECT extname FROM pg_extension") == [("plpgsql",)]


def submit(store):
    with closing(RunQueue(store)) as queue:
        return anyio.run(queue.submit, "once", "shop", "Move")


def status(store, run_id):
    with closing(RunQueue(store)) as queue:
        return anyio.run(queue.progress, run_id).status


def test_beside_an_applications_tables_the_queue_has_a_file_of_its_own(sqlite_app, sqlite_store):
    sqlite_app.run("CREATE TABLE notifications (id {key})")  # DBOS has one of this name
    path = sqlite_app.url.removeprefix("sqlite:///")
    os.chmod(path, 0o600)
    run_id = submit(sqlite_store)
    assert stat.S_IMODE(Path(f"{path}-sergent-queue").stat().st_mode) == 0o600
    sqlite_app.run("DROP TABLE notifications")
    assert status(sqlite_store, run_id) == "queued"


def test_a_queue_that_began_in_the_stores_own_file_stays_there(sqlite_app, sqlite_store, tmp_path):
    run_id = submit(sqlite_store)
    sqlite_app.run(SCHEMA)
    assert status(sqlite_store, run_id) == "queued"
    assert sqlite_app.value("SELECT workflow_uuid FROM workflow_status") == run_id
    assert sqlite_app.value("PRAGMA journal_mode") == "wal"
    assert not list(tmp_path.glob("*-sergent-queue"))


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
def test_a_role_that_may_create_nothing_is_told_what_a_worker_needs(cluster, app, open_store):
    role = f"worker_{app.value('SELECT current_database()')}"
    cluster.store.create_tables()
    app.run(f"""
        CREATE ROLE {role} LOGIN;
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO {role};
        GRANT USAGE ON ALL SEQUENCES IN SCHEMA public TO {role}""")
    url = app.url.replace("sergent@", f"{role}@")
    with pytest.raises(sg.Failure, match="dbos migrate -s URL --schema sergent_dbos") as denied:
        submit(open_store(url))
    assert denied.value.kind == "store_denied"
    DBOS.migrate(app.url, schema="sergent_dbos", application_role=role)
    cluster.start("a", DATABASE=url)
    assert cluster.result(submit(open_store(url))).revision == 1


def held_by(authority, *recorded, codec=None):
    snapshot, codec = authority.read(), codec or committer_of(authority).ledger.codec
    return snapshot.scene, RecordedRows("0", version_of(snapshot).value, codec, recorded)


def answer(held):
    return SourceAnswer("question", None, base=held.name, fetched=held.dump_new_rows())


def test_each_row_is_held_once_and_exactly_even_with_no_classes(app, store):
    app.run(SCHEMA)
    scene, held = held_by(open_shop(store, source=SqlTables.reflect(store)))
    assert (scene.invoice[1].total, 4 in scene.invoice) == (Decimal("10.50"), False)
    first = answer(held)
    assert scene.invoice.count({"customer_id": 1}) == 2
    second = answer(held)
    assert "10.5" in first.fetched and "10.5" not in second.fetched
    app.run("UPDATE invoice SET total = 0; INSERT INTO invoice (customer_id, total) VALUES (1, 1)")
    scene, _ = held_by(open_shop(store, source=SqlTables.reflect(store)), first, second)
    assert (str(scene.invoice[1].total), 4 in scene.invoice) == ("10.50", False)
    assert (scene.invoice.count({"customer_id": 1}), scene.invoice[2].total) == (2, 0)


@on_sqlite
def test_replies_whose_rows_no_longer_fit_the_classes_are_passed_over(shop, app):
    scene, held = held_by(shop)
    assert scene.customers[1].city == "Oslo"
    app.run("UPDATE customer SET city = 'Nice'")
    scene, later = held_by(shop, answer(held), codec=Codec(Move))
    assert (scene.customers[1].city, later.name != held.name) == ("Nice", True)
