"""Every route works whichever process gets the request."""

import asyncio
import math

import pytest

from sergent.flows import retry
from sergent.policy import Grant
from sergent.testing import finish
from sergent.web import WebLimits
from tests.web.cluster import (  # noqa: F401
    all_events,
    node,
    previewed,
    result_of,
    reviewer,
    text_of,
)
from tests.web.desk import plan, write
from tests.web.serving import refusal, take
from tests.web.test_ag_ui import NO, YES, converse, error_kind, of_type, run_input
from tests.web.test_conversations import EGGS, Notes, in_rounds, outcomes, post

# ruff: noqa: F811

pytestmark = [pytest.mark.anyio, pytest.mark.slow_on_postgres]

KEY = {"idempotency-key": "k"}


async def test_a_run_is_read_and_approved_through_another_process(node, parrot):
    a, b = await node(), await node()
    path, yes = await previewed(a.ann, write("eggs"))
    waiting = await a.ann.read(path)
    assert await b.ann.read(path) == waiting
    assert await b.ann.read("/runs") == {"runs": [waiting]}
    wrong = await b.ann.post(f"{path}/approve", json={"digest": "0" * 64})
    assert refusal(wrong) == (409, "wrong_preview")

    done = (await b.ann.post(f"{path}/approve", json=yes)).json()
    assert (done["status"], done["preview"], done["result"]["revision"]) == ("success", None, 1)
    for each in (a, b):
        assert (await each.ann.post(f"{path}/approve", json=yes)).json() == done
        assert refusal(await each.ann.post(f"{path}/decline")) == (409, "not_pending")
        assert await each.ann.read("/runs") == {"runs": []}
    assert (await text_of(b), len(parrot.requests)) == ("eggs", 1)


async def test_anothers_run_is_as_if_it_did_not_exist(node):
    a, b = await node(), await node()
    path, yes = await previewed(a.ann, write("eggs"))
    for headers in ({"x-user": "bob"}, {"x-tenant": "elsewhere"}):
        for tail in ("", "/events", "/approve", "/decline", "/cancel"):
            method = "GET" if tail in ("", "/events") else "POST"
            got = await b.ann.request(method, path + tail, json=yes, headers=headers)
            assert refusal(got) == (404, "not_found")
        assert (await b.ann.get("/runs", headers=headers)).json() == {"runs": []}
    assert refusal(await b.ann.get("/runs/%00")) == (404, "not_found")
    assert (await a.ann.read(path))["preview"]


async def test_events_resume_in_another_process(node, parrot):
    a, b = await node(), await node()
    gate = parrot.hold()
    run_id = await a.ann.start(write("eggs"))
    path = f"/runs/{run_id}"
    async with a.ann.events(f"{path}/events") as events:
        first = await take(events, 3)
    async with b.ann.events(f"{path}/events", headers={"last-event-id": first[-1].id}) as events:
        [planning] = await take(events, 1)
        assert planning.data["stage"] == "plan_call"
        gate.set()
        await a.ann.approve(run_id)
        rest = [event async for event in events]
    assert [*first, planning, *rest] == await all_events(a.ann, path)
    for last_id, status in [(rest[-1].id, 204), ("99", 400)]:
        response = await b.ann.get(f"{path}/events", headers={"last-event-id": last_id})
        assert response.status_code == status


@pytest.mark.parametrize(("action", "kind"), [("decline", "declined"), ("cancel", "cancelled")])
async def test_a_refusal_through_another_process_ends_the_proposal(node, reviewer, action, kind):
    a, b = await node(), await node()
    path, yes = await previewed(a.ann, write("eggs"))
    assert [each.digest for each in await reviewer.waiting()] == [yes["digest"]]
    for each in (b, a):
        run = (await each.ann.post(f"{path}/{action}")).json()
        assert (run["preview"], run["result"]["error"]["kind"]) == (None, kind)
        assert refusal(await each.ann.post(f"{path}/approve", json=yes)) == (409, "not_pending")
    assert (await reviewer.waiting(), await text_of(a)) == ([], "milk")


async def test_cancel_interrupts_the_model_of_another_process(node, parrot):
    a, b = await node(), await node()
    parrot.hold()
    path = f"/runs/{await a.ann.start(write('eggs'))}"
    early = await b.ann.post(f"{path}/approve", json={"digest": "0" * 64})
    assert refusal(early) == (409, "not_pending")
    assert (await b.ann.post(f"{path}/cancel")).json()["status"] == "cancelled"


async def test_of_an_approval_and_a_decline_at_once_one_wins(node):
    a, b = await node(), await node()
    commits = 0
    for approver, decliner in [(a, b), (b, a), (b, b), (a, a)]:
        path, yes = await previewed(a.ann, {"call": "count"})
        approval, decline = await asyncio.gather(
            approver.ann.post(f"{path}/approve", json=yes), decliner.ann.post(f"{path}/decline")
        )
        assert sorted([approval.status_code, decline.status_code]) == [200, 409]
        assert (await result_of(b.ann, path))["committed"] == approval.is_success
        commits += approval.is_success
    assert (await a.authority.aread()).scene.count == commits


async def test_retried_starts_are_one_run(node, parrot):
    a, b = await node(), await node()
    body = {"request": plan(write("eggs"))}
    starts = [each.ann.post("/runs", json=body, headers=KEY) for each in (a, b) * 3]
    responses = await asyncio.gather(*starts)
    assert sorted(each.status_code for each in responses) == [200] * 5 + [202]
    [run_id] = {each.json()["run_id"] for each in responses}
    result = await b.ann.approve(run_id)
    for each in (a, b):
        assert (await each.ann.post("/runs", json=body, headers=KEY)).json()["result"] == result
        other = await each.ann.post("/runs", json={"request": "Another"}, headers=KEY)
        assert refusal(other) == (422, "key_reused")
    assert len(parrot.requests) == 1


async def test_a_start_that_is_refused_leaves_nothing(node):
    a, b = [await node(grant=Grant()) for _ in range(2)]
    for each in (a, b):
        response = await each.ann.post("/runs", json={"request": "Go"}, headers=KEY)
        assert refusal(response) == (403, "forbidden")
        assert await b.ann.read("/runs") == {"runs": []}


async def test_a_conflict_gives_a_new_preview(node, reviewer):
    a, b = await node(step=retry), await node(step=retry)
    path, first = await previewed(a.ann, write("tea"))
    await b.ann.edit(write("coffee"))
    for _ in range(2):
        waiting = (await b.ann.post(f"{path}/approve", json=first)).json()
        assert (waiting["result"], waiting["preview"]["base_revision"]) == (None, 1)
    second = {"digest": waiting["preview"]["digest"]}
    assert [each.digest for each in await reviewer.waiting()] == [second["digest"]]
    assert (await b.ann.post(f"{path}/approve", json=second)).json()["result"]["revision"] == 2


async def test_a_run_that_fails_or_times_out_leaves_no_proposal(node, reviewer):
    a, b = await node(), await node(limits=WebLimits(run_seconds=0.5))
    path, yes = await previewed(a.ann, write("tea"))
    await a.ann.edit(write("coffee"))
    result = (await b.ann.post(f"{path}/approve", json=yes)).json()["result"]
    assert result["error"]["kind"] == "merge_conflict"
    path = f"/runs/{await b.ann.start(write('jam'))}"
    assert (await result_of(a.ann, path))["error"]["kind"] == "timeout"
    assert await reviewer.waiting() == []


async def test_a_new_message_supersedes_a_proposal_of_another_process(node, parrot):
    a, b = await node(), await node()
    first = await post(a.ann, plan(write("tea")), session_id="s")
    yes = {"digest": (await a.ann.until(first, "preview"))["digest"]}
    second = await post(b.ann, plan(write("jam")), session_id="s")
    late = await a.ann.post(f"/runs/{first}/approve", json=yes)
    assert refusal(late) == (409, "not_pending")
    assert (await a.ann.approve(second))["committed"]
    assert "declined" in parrot.requests[-1].messages[-2].content
    assert await outcomes(b.ann) == ["declined", "committed"]


async def test_turns_keep_their_order_between_processes(node, parrot):
    a, b = await node(), await node()
    gate, texts = parrot.hold(), ["tea", "jam", "figs", "eggs"]
    ids = [
        await post(each.ann, plan(write(text)), session_id="s")
        for each, text in zip((a, b) * 2, texts, strict=True)
    ]
    gate.set()
    assert (await a.ann.approve(ids[-1]))["committed"]
    turns = (await a.ann.read("/sessions/s"))["turns"]
    assert [turn["run_id"] for turn in turns] == ids
    assert [turn["outcome"] for turn in turns] == ["declined"] * 3 + ["committed"]


async def test_the_closing_message_and_citations_reach_another_process(node, parrot):
    run = in_rounds(parrot, [Notes()], finish("Done.", EGGS))
    a, b = await node(run), await node(run)
    run_id = await post(a.ann, "Eggs")
    assert (await b.ann.until(run_id, "delta"))["text"] == "Done."
    result = await b.ann.approve(run_id)
    assert (result["message"], result["citations"][0]["source"]) == ("Done.", "notes/a")


async def test_ag_ui_resumes_in_another_process(node):
    a, b = await node(), await node()

    async def answered(answer, text):
        asked = await converse(a.ann, run_input(plan(write(text)), run_id=text))
        [interrupt] = asked[-1]["outcome"]["interrupts"]
        resume = [answer | {"interruptId": interrupt["id"]}]
        return await converse(b.ann, run_input(run_id="answer", resume=resume))

    assert error_kind(await answered(NO, "tea")) == "declined"
    done = await answered(YES, "eggs")
    assert done[-1]["result"]["revision"] == 1
    assert of_type(done, "STATE_DELTA")[0]["delta"][0]["value"] == "eggs"
    assert await outcomes(b.ann, "t") == ["declined", "committed"]


async def test_a_policy_audits_each_answer_once(node):
    grant = Grant(operations="*", consent="ask-everything")
    a, b = await node(grant=grant), await node(grant=grant)
    for action in ("decline", "approve"):
        path, yes = await previewed(a.ann, write("eggs"))
        await b.ann.post(f"{path}/{action}", json=yes)
    trail = [entry.decision for entry in await b.policy.audit()]
    assert trail == ["offered", "declined", "offered", "approved", "allowed"]


async def test_a_patch_that_cannot_be_stored_waits_only_while_its_process_lives(node, reviewer):
    options = {"target": lambda given, principal: {"a", "b"}}
    a, b = await node(**options), await node(**options)
    (first, yes), (second, _) = [await previewed(a.ann, write(text)) for text in ("eggs", "tea")]
    assert await reviewer.waiting() == []
    assert (await b.ann.post(f"{first}/approve", json=yes)).json()["result"]["committed"]
    await a.app.aclose()
    assert (await b.ann.read(second))["status"] == "cancelled"


async def test_what_is_stored_is_bounded(node):
    limits = WebLimits(max_finished_runs=2, max_request_chars=200_000)
    a, b = await node(limits=limits), await node(limits=limits)
    paths = []
    for text in ("tea", "jam", "x" * 150_000):
        path, yes = await previewed(a.ann, write(text))
        assert (await b.ann.read(path))["preview"]["operations"] == [write(text)]
        await b.ann.post(f"{path}/approve", json=yes)
        paths.append(path)
    assert [(await b.ann.get(path)).status_code for path in paths] == [404, 200, 200]
    assert [event.name for event in await all_events(b.ann, paths[-1])] == ["result"]


async def test_there_need_be_no_limit_on_finished_runs(node):
    a, b = await node(limits=WebLimits(max_finished_runs=math.inf)), await node()
    assert (await b.ann.approve(await a.ann.start(write("eggs"))))["committed"]
