import asyncio

import pytest

import sergent as sg
from sergent.authority.shared import committer_of
from sergent.testing import ScriptedModel
from sergent.web import SceneApp, WebLimits, open_access
from tests.web.desk import SECRET, plan, write
from tests.web.serving import refusal

pytestmark = pytest.mark.anyio

KEY = {"idempotency-key": "k1"}


async def test_a_run_waits_for_approval_and_then_commits(serve, desk):
    ann, _ = await serve()
    run_id = await ann.start(write("eggs"))
    preview = await ann.until(run_id, "preview")
    assert preview["operations"] == [write("eggs")]
    assert preview["patch"] == [{"op": "replace", "path": "/notes/a/text", "value": "eggs"}]
    assert [run["preview"] for run in (await ann.read("/runs"))["runs"]] == [preview]
    assert desk.read().revision == 0

    result = await ann.approve(run_id)
    assert (result["status"], result["committed"], result["revision"]) == ("success", True, 1)
    assert (await ann.read("/scene"))["scene"]["notes"]["a"]["text"] == "eggs"
    assert await ann.approve(run_id) == result
    assert await ann.read("/runs") == {"runs": []}


async def test_progress_resumes_from_the_last_event_id(serve):
    ann, _ = await serve(review=False)
    path = f"/runs/{await ann.start(write('eggs'))}/events"
    async with ann.events(path) as events:
        whole = [event async for event in events]
    assert [event.data.get("stage", event.name) for event in whole] == [
        *("queued", "started", "intent", "plan_call", "execution_plan", "patch", "dry_run"),
        *("commit", "commit", "result"),
    ]
    async with ann.events(path, headers={"last-event-id": whole[3].id}) as events:
        assert [event async for event in events] == whole[4:]
    assert (await ann.get(path, headers={"last-event-id": whole[-1].id})).status_code == 204
    assert refusal(await ann.get(path, headers={"last-event-id": "99"})) == (400, "bad_request")


@pytest.mark.parametrize(("action", "kind"), [("decline", "declined"), ("cancel", "cancelled")])
async def test_a_refused_preview_can_never_be_approved(serve, desk, action, kind):
    ann, _ = await serve()
    run_id = await ann.start(write("eggs"))
    digest = (await ann.until(run_id, "preview"))["digest"]
    run = (await ann.post(f"/runs/{run_id}/{action}")).json()
    assert (run["preview"], run["result"]["error"]["kind"]) == (None, kind)
    late = await ann.post(f"/runs/{run_id}/approve", json={"digest": digest})
    assert refusal(late) == (409, "not_pending")
    assert desk.read().revision == 0


async def test_an_approval_must_name_the_preview_and_cannot_come_early(serve, parrot, desk):
    ann, _ = await serve()
    gate = parrot.hold()
    run_id = await ann.start(write("eggs"))
    path, guess = f"/runs/{run_id}/approve", {"digest": "0" * 64}
    assert refusal(await ann.post(path, json=guess)) == (409, "not_pending")
    gate.set()
    await ann.until(run_id, "preview")
    assert refusal(await ann.post(path, json=guess)) == (409, "wrong_preview")
    assert desk.read().revision == 0


async def test_cancel_interrupts_the_model(serve, parrot):
    ann, _ = await serve()
    parrot.hold()
    run = (await ann.post(f"/runs/{await ann.start(write('eggs'))}/cancel")).json()
    assert (run["status"], run["stage"]) == ("cancelled", "plan_call")


async def test_an_unanswered_preview_times_out_and_frees_its_place(serve):
    ann, _ = await serve(limits=WebLimits(run_seconds=0.05, max_runs=1))
    for _ in range(2):
        assert (await ann.outcome(write("eggs")))["error"]["kind"] == "timeout"


async def test_retried_starts_are_one_run(serve, parrot, desk):
    ann, bob = await serve(review=False)
    gate = parrot.hold()
    [run_id] = set(await asyncio.gather(*(ann.start(write("x"), headers=KEY) for _ in range(5))))
    gate.set()
    await ann.until(run_id, "result")
    assert await ann.start(write("x"), headers=KEY) == run_id
    assert (len(parrot.requests), desk.read().revision) == (1, 1)

    other = await ann.post("/runs", json={"request": plan(write("y"))}, headers=KEY)
    assert refusal(other) == (422, "key_reused")
    assert await bob.start(write("x"), headers=KEY) != run_id


async def test_a_retry_that_reaches_another_server_does_not_commit_again(serve, parrot, desk):
    for _ in range(2):
        ann, _ = await serve(review=False)
        assert (await ann.outcome({"call": "count"}, headers=KEY))["revision"] == 1
    assert (len(parrot.requests), desk.read().scene.count) == (1, 1)


async def test_a_retry_settles_a_commit_whose_acknowledgement_was_lost(serve, desk, monkeypatch):
    ledger = committer_of(desk).ledger
    append = ledger.append

    def append_and_lose_the_answer(*arguments):
        append(*arguments)
        raise sg.Failure("The connection broke.", kind="commit_unknown")

    monkeypatch.setattr(ledger, "append", append_and_lose_the_answer)
    ann, _ = await serve(review=False)
    assert (await ann.outcome({"call": "count"}, headers=KEY))["error"]["kind"] == "commit_unknown"
    assert (await ann.outcome({"call": "count"}, headers=KEY))["committed"]
    assert desk.read().scene.count == 1


async def test_anothers_run_is_as_if_it_did_not_exist(serve, desk):
    ann, bob = await serve()
    run_id = await ann.start(write("eggs"))
    answer = {"digest": (await ann.until(run_id, "preview"))["digest"]}
    absent = (await bob.get(f"/runs/{sg.run_id_from('none')}")).json()
    for headers in ({}, {"x-user": "ann", "x-tenant": "elsewhere"}):
        for tail in ("", "/events", "/approve", "/decline", "/cancel"):
            method = "GET" if tail in ("", "/events") else "POST"
            got = await bob.request(method, f"/runs/{run_id}{tail}", json=answer, headers=headers)
            assert (got.status_code, got.json()) == (404, absent)
    assert await bob.read("/runs") == {"runs": []}
    assert (await ann.approve(run_id))["committed"]
    assert run_id in (await ann.get("/history")).text
    assert run_id not in (await bob.get("/history")).text


async def test_a_conflict_has_all_three_values(serve):
    ann, bob = await serve()
    run_id = await ann.start(write("eggs"))
    await ann.until(run_id, "preview")
    await bob.edit(write("tea"))
    error = (await ann.approve(run_id))["error"]
    sides = {"base": "milk", "current": "tea", "proposed": "eggs"}
    notes = {side: {"owner": "ann", "text": text} for side, text in sides.items()}
    assert error["conflicts"] == [{"path": ["notes", "a"], **notes}]
    assert (error["kind"], error["revision"]) == ("merge_conflict", 1)
    assert "notes/a" in error["message"]


async def test_a_refusal_and_an_effect_reach_one_who_sees_the_whole_scene(serve):
    ann, _ = await serve()
    assert f"It clashes with {SECRET}." in (await ann.outcome(write("refuse")))["error"]["message"]
    [effect] = (await ann.until(await ann.start({"call": "stamp"}), "preview"))["effects"]
    assert effect["data"] == {"mail": ["milk!", f"{SECRET}!"]}


async def test_a_model_that_declines_is_quoted(serve, parrot):
    model = ScriptedModel(sg.Decision(proceed=False, message="I only keep notes."))
    ann, _ = await serve(run=parrot.run(model=model, intent=sg.model_intent_source()))
    result = await ann.outcome(write("eggs"))
    assert (result["committed"], result["message"]) == (False, "I only keep notes.")


def test_a_run_that_needs_a_given_target_cannot_be_served(parrot, desk):
    run = parrot.run(targeting=sg.Targeting(exists=lambda scene, target: True))
    with pytest.raises(ValueError, match="select="):
        SceneApp(run, desk, authenticate=open_access)
