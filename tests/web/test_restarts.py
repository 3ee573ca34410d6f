"""A Run outlives its process, and an outage of its store."""

import asyncio
import json
import sys
from pathlib import Path

import anyio
import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.authority.shared import committer_of
from sergent.flows import invoke
from sergent.policy import Grant, Principal
from sergent.session import SqlSessionStore
from sergent.stores.proposals import SqlProposals
from sergent.stores.schemas import web_runs
from sergent.stores.store import database_of
from sergent.stores.web_runs import SqlWebRuns
from sergent.testing import finish
from sergent.web import WebLimits, lease
from sergent.web.local_runs import LocalRuns
from sergent.web.run_log import RunLog, RunRequest
from tests.tables.conftest import app, postgres_app  # noqa: F401
from tests.tables.shop import SCHEMA, open_shop
from tests.web.cluster import (  # noqa: F401
    all_events,
    desk_in,
    node,
    previewed,
    result_of,
    reviewer,
    text_of,
)
from tests.web.desk import SECRET, own_notes, plan, write
from tests.web.serving import Client, refusal, take
from tests.web.test_ag_ui import YES, converse, run_input
from tests.web.test_conversations import EGGS, Notes, in_rounds, outcomes, post
from tests.web.test_tables import RENAME, cities, move, shop_run, sides

# ruff: noqa: F811

pytestmark = [pytest.mark.anyio, pytest.mark.slow_on_postgres]

KEY = {"idempotency-key": "k"}


@pytest.mark.slow
async def test_a_killed_process_loses_no_proposal_and_leaves_nothing_running(
    node, reviewer, database_url, parrot
):
    command = [sys.executable, "-m", "tests.web.doomed_server", database_url]
    async with await anyio.open_process(command, cwd=Path(__file__).parents[2], stderr=None) as it:
        try:
            url = (await it.stdout.receive()).decode().strip()
            async with Client(base_url=url, headers={"x-user": "ann"}, trust_env=False) as ann:
                waiting = await post(ann, plan({"call": "count"}), session_id="s")
                preview = await ann.until(waiting, "preview")
                planning = await ann.start(write("wait"), headers=KEY)
                async with ann.events(f"/runs/{planning}/events") as events:
                    seen = (await take(events, 4))[-1].id
        finally:
            it.kill()
    a, b = await node(), await node()
    assert (await a.ann.read(f"/runs/{waiting}"))["preview"] == preview
    for each in (a, b):
        assert (await each.ann.approve(waiting))["revision"] == 1
    assert (await b.authority.aread()).scene.count == 1
    assert (await outcomes(b.ann), parrot.requests) == (["committed"], [])

    ending = (await all_events(b.ann, f"/runs/{planning}", after=seen))[-1]
    assert (ending.name, ending.data["status"]) == ("result", "cancelled")
    assert (await a.ann.read("/runs"), await reviewer.waiting()) == ({"runs": []}, [])
    assert await a.ann.start(write("wait"), headers=KEY) == planning
    assert (await b.ann.approve(planning))["revision"] == 2


async def test_a_turn_is_approved_after_a_shutdown_with_all_that_it_had_to_tell(node, parrot):
    run = in_rounds(parrot, [Notes()], finish("Done.", EGGS))
    a = await node(run)
    run_id = await post(a.ann, "Eggs", session_id="s")
    await a.ann.until(run_id, "preview")
    before, [begun] = (
        await a.ann.read(f"/runs/{run_id}"),
        (await a.ann.read("/sessions/s"))["turns"],
    )
    async with a.ann.events(f"/runs/{run_id}/events") as events:
        await anext(events)
        await a.app.aclose()
        last = [event async for event in events][-1]
    assert last.name == "preview"

    b = await node(run)
    assert await b.ann.read("/runs") == {"runs": [before]}
    result = await b.ann.approve(run_id)
    assert (result["message"], result["citations"][0]["source"]) == ("Done.", "notes/a")
    rest = await all_events(b.ann, f"/runs/{run_id}", after=last.id)
    assert [event.data.get("stage", event.name) for event in rest] == ["commit", "commit", "result"]
    [turn] = (await b.ann.read("/sessions/s"))["turns"]
    ending = {"outcome": "committed", "operations": [write("eggs")], "message": "Done."}
    assert turn == begun | ending | {"run_id": run_id, "revision": 1}
    [commit] = (await b.ann.read("/history"))["commits"]
    assert (commit["mine"], commit["patch"]) == (True, before["preview"]["patch"])

    text = await SqlSessionStore(b.store).load("s", owner=Principal("ann"))
    stored = json.loads(text)
    assert (stored["usage"]["calls"], stored["lease"]) == (2, None)
    assert "milk" in stored["turns"][0]["found"][0]["answer"]


@pytest.mark.parametrize(("action", "outcome"), [("decline", "declined"), ("cancel", "cancelled")])
async def test_a_turn_is_refused_after_a_shutdown(node, reviewer, action, outcome):
    a, b = await node(), await node()
    run_id = await post(a.ann, plan(write("eggs")), session_id="s")
    await a.ann.until(run_id, "preview")
    await a.app.aclose()
    run = (await b.ann.post(f"/runs/{run_id}/{action}")).json()
    assert run["result"]["error"]["kind"] == outcome
    assert (await outcomes(b.ann), await reviewer.waiting()) == ([outcome], [])


async def test_a_new_message_supersedes_a_proposal_from_before_a_shutdown(node, reviewer, parrot):
    a, b = await node(), await node()
    await a.ann.until(await post(a.ann, plan(write("tea")), session_id="s"), "preview")
    await a.app.aclose()
    assert (await b.ann.approve(await post(b.ann, plan(write("jam")), session_id="s")))["committed"]
    told = json.loads(parrot.requests[-1].messages[-2].content)
    assert (told["proposed"], told["outcome"][:8]) == ([write("tea")], "declined")
    assert (await outcomes(b.ann), await reviewer.waiting()) == (["declined", "committed"], [])


async def test_an_interrupt_is_resumed_after_two_shutdowns(node):
    a, b, c = await node(), await node(), await node()
    [interrupt] = (await converse(a.ann, run_input(plan(write("x")))))[-1]["outcome"]["interrupts"]
    await a.app.aclose()
    assert (await b.ann.read("/runs"))["runs"][0]["preview"]
    await b.app.aclose()
    resume = [YES | {"interruptId": interrupt["id"]}]
    done = await converse(c.ann, run_input(run_id="r2", resume=resume))
    assert (done[-1]["result"]["revision"], await outcomes(c.ann, "t")) == (1, ["committed"])


async def test_a_shutdown_does_not_restart_the_clock(node, reviewer):
    a, b = await node(limits=WebLimits(run_seconds=3)), await node()
    path, yes = await previewed(a.ann, write("eggs"))
    await a.app.aclose()
    assert (await result_of(b.ann, path))["error"]["kind"] == "timeout"
    assert refusal(await b.ann.post(f"{path}/approve", json=yes)) == (409, "not_pending")
    assert await reviewer.waiting() == []


async def test_a_start_that_a_shutdown_cancelled_can_be_retried(node, parrot):
    a, b = await node(), await node()
    gate = parrot.hold()
    run_id = await a.ann.start(write("eggs"), headers=KEY)
    await a.app.aclose()
    assert (await b.ann.read(f"/runs/{run_id}"))["status"] == "cancelled"
    gate.set()
    assert await b.ann.start(write("eggs"), headers=KEY) == run_id
    assert (await b.ann.approve(run_id))["revision"] == 1


async def test_after_a_shutdown_a_policy_judges_and_audits_as_before(node):
    asking, loose = (
        Grant(operations="*", consent=each) for each in ("ask-everything", "autonomous")
    )
    a = await node(grant=asking)
    runs = [await previewed(a.ann, {"call": "count"}) for _ in range(4)]
    await a.app.aclose()
    b = await node(grant=asking)
    await b.ann.post(f"{runs[0][0]}/decline")
    await b.ann.post(f"{runs[1][0]}/approve", json=runs[1][1])
    trail = [entry.decision for entry in await b.policy.audit()]
    assert trail[4:] == ["declined", "approved", "allowed"]
    await b.app.aclose()

    c = await node(grant=Grant(operations=["write"]))
    refused = (await c.ann.post(f"{runs[2][0]}/approve", json=runs[2][1])).json()["result"]
    assert refused["error"]["kind"] == "forbidden"
    d = await node(grant=loose)  # what has been shown is not let through unasked
    assert (await d.ann.post(f"{runs[3][0]}/decline")).json()["result"]["committed"] is False
    assert (await d.authority.aread()).scene.count == 1


async def test_after_a_shutdown_a_partial_view_hides_what_it_hid(node, parrot):
    def no_jam_once_counted(transition):
        is_jam = transition.after.notes["a"].text == "jam"
        return f"Not beside {SECRET}." if is_jam and transition.after.count else None

    options = {"run": parrot.run(checks=[no_jam_once_counted]), "visible": own_notes}
    a, b = await node(**options), await node(**options)
    refused = await post(a.ann, plan(write("jam")), session_id="s")
    await a.ann.until(refused, "preview")
    gift, _ = await previewed(a.ann, {"call": "give", "note": "a", "to": "cy"})
    await a.app.aclose()

    await b.ann.edit({"call": "count"})
    assert (await b.ann.approve(refused))["error"]["kind"] == "merge_conflict"
    await b.ann.edit(write("tea"))
    error = (await b.ann.approve(gift.removeprefix("/runs/")))["error"]
    base, current = ({"owner": "ann", "text": text} for text in ("milk", "tea"))
    assert error["conflicts"] == [
        {"path": ["notes", "a"], "base": base, "current": current, "proposed": None}
    ]
    await b.ann.until(await post(b.ann, plan(write("figs")), session_id="s"), "preview")
    told = [await all_events(b.ann, path) for path in (f"/runs/{refused}", gift)]
    assert SECRET not in repr([told, await b.ann.read("/sessions/s"), parrot.requests[-1].messages])


async def test_on_a_source_a_proposal_commits_or_conflicts_after_a_shutdown(node, app, parrot):
    app.run(SCHEMA)
    options = {"run": shop_run(parrot.run().model), "scene": open_shop, "edits": ()}
    a, b = await node(**options), await node(**options)
    ids = [
        await a.ann.start(move(city, key)) for key, city in enumerate(["Rome", "Nice", "Pisa"], 1)
    ]
    for run_id in ids:
        await b.ann.until(run_id, "preview")
    assert (await b.ann.approve(ids[2]))["revision"] == 1
    await a.app.aclose()
    app.run(RENAME)
    assert sides((await b.ann.approve(ids[0]))["error"], "name") == ["Ann", "Anne", "Ann"]
    assert (await b.ann.approve(ids[1]))["revision"] == 2
    assert cities(app) == ["Oslo", "Nice", "Pisa"]


async def test_a_live_process_keeps_a_run_past_its_first_lease(node, parrot, monkeypatch):
    monkeypatch.setattr(lease, "LEASE_SECONDS", 0.2)
    renew, renewed, loop = SqlWebRuns.renew, anyio.Event(), asyncio.get_running_loop()

    def renew_for_long(table, holders, until):
        renew(table, holders, until + 60)
        loop.call_soon_threadsafe(renewed.set)

    monkeypatch.setattr(SqlWebRuns, "renew", renew_for_long)
    a, b = await node(), await node()
    gate = parrot.hold()
    run_id = await a.ann.start(write("eggs"))
    await renewed.wait()
    leases = sa.select(web_runs.c.held_until - web_runs.c.started_at)
    assert database_of(b.store).read(lambda connection: connection.scalar(leases)) > 60
    assert (await b.ann.read(f"/runs/{run_id}"))["result"] is None
    gate.set()
    assert (await b.ann.approve(run_id))["committed"]


@pytest.mark.parametrize("review", [False, True])
async def test_a_process_that_was_only_stalled_does_nothing_once_it_is_taken_over(
    node, parrot, reviewer, monkeypatch, review
):
    ended = anyio.Event()

    async def step(*given, **options):
        try:
            return await invoke(*given, **options)
        finally:
            ended.set()

    async def stalled(keeper):
        await anyio.sleep_forever()

    monkeypatch.setattr(LocalRuns, "_sync_loop", stalled)
    a, b = await node(review=review, step=step), await node()
    gate = parrot.hold()
    path = f"/runs/{await a.ann.start(write('eggs'))}"
    lapse = web_runs.update().values(held_until=0)
    database_of(b.store).write(lambda connection: connection.execute(lapse))
    result = await result_of(b.ann, path)
    gate.set()
    await ended.wait()
    assert (await a.ann.read(path))["result"] == result
    await a.app.aclose()
    assert (result["status"], await text_of(b), await reviewer.waiting()) == (
        "cancelled",
        "milk",
        [],
    )


@pytest.mark.parametrize("stands", [False, True])
async def test_an_outage_during_the_commit_neither_loses_nor_doubles_it(node, monkeypatch, stands):
    a = await node()
    run_id = await post(a.ann, plan({"call": "count"}), session_id="s")
    await a.ann.until(run_id, "preview")
    ledger = committer_of(a.authority).ledger
    append = ledger.append

    def fail_once(*_):
        monkeypatch.undo()
        raise sg.Failure("The server is away.", kind="store_unavailable")

    def break_down(*arguments):
        if stands:
            append(*arguments)
        monkeypatch.setattr(SqlProposals, "get", fail_once)
        raise sg.Failure("The connection broke.", kind="commit_unknown")

    monkeypatch.setattr(ledger, "append", break_down)
    assert (await a.ann.approve(run_id))["revision"] == 1
    assert ((await a.authority.aread()).scene.count, await outcomes(a.ann)) == (1, ["committed"])


@pytest.mark.parametrize("database_url", ["postgres"], indirect=True)
async def test_a_role_that_cannot_make_the_tables_still_serves_its_own_runs(
    node, postgres_app, postgres_store, caplog
):
    app = postgres_app
    role = schema = app.value("SELECT current_schema()")
    await desk_in(postgres_store).aread()
    app.run(f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {role}")
    for what in ("TABLES", "SEQUENCES"):
        app.run(f"GRANT ALL ON ALL {what} IN SCHEMA {schema} TO {role}")
    a = await node(url=app.url.replace("sergent@", f"{role}@"))
    assert (await a.ann.approve(await a.ann.start(write("eggs"))))["committed"]
    assert "create_tables()" in caplog.text


def test_a_provisional_turn_is_stored_under_the_key_draft():
    text = RunLog("run_1", RunRequest("Count"), provisional={"message": "Done"}).as_text()
    assert json.loads(text)["draft"] == RunLog.from_text(text).provisional == {"message": "Done"}


async def test_a_deleted_scene_is_named_as_the_cause(node, open_store, database_url, caplog):
    ann = (await node()).ann
    await ann.edit(write("before"))
    await anyio.to_thread.run_sync(open_store(database_url).delete, "desk")
    responses = [
        await ann.get("/scene"),
        await ann.get("/history"),
        await ann.get("/commits"),
        await ann.edit(write("after")),
        await ann.post("/undo", json={"revision": 1}),
        await ann.post("/runs", json={"request": plan(write("after"))}),
    ]
    assert [refusal(each) for each in responses] == [(503, "store_damaged")] * 6
    assert all("has been deleted" in each.json()["error"]["message"] for each in responses)
    assert "restart this process" in caplog.text
