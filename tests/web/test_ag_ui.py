import contextlib
import json
import os
import random
import shutil
from pathlib import Path

import anyio
import jsonpatch
import pytest
from anyio.streams.buffered import BufferedByteReceiveStream

import sergent as sg
from sergent.web import WebLimits
from sergent.web.echoed_state import StateDropper
from tests.needs import missing
from tests.web.desk import SECRET, Desk, Note, Parrot, own_notes, plan, write
from tests.web.serving import events_in, refusal

pytestmark = pytest.mark.anyio

YES = {"status": "resolved", "payload": {"approved": True}}
NO = {"status": "resolved", "payload": {"approved": False}}


@contextlib.asynccontextmanager
async def published_client(client):
    folder = os.environ.get("SERGENT_TEST_AG_UI")
    if not (folder and shutil.which("node")):
        missing("needs node, and SERGENT_TEST_AG_UI=DIR after `.ci/install-ag-ui-client DIR`")
    command = [
        "node",
        Path(__file__).with_name("drive_agent.mjs"),
        folder,
        f"{client.base_url}ag-ui",
    ]
    async with await anyio.open_process(command, stderr=None) as node:
        lines = BufferedByteReceiveStream(node.stdout)

        async def turn(**asked):
            await node.stdin.send(json.dumps(asked).encode() + b"\n")
            with anyio.fail_after(30):
                told = json.loads(await lines.receive_until(b"\n", 10**7))
            assert told["complaints"] == []
            assert told["state"] == (await client.read("/scene"))["scene"]
            return told

        try:
            yield turn
        finally:
            node.kill()


def error_kind(events):
    return events[-1]["metadata"]["sergent"]["error"]["kind"]


def of_type(events, name):
    return [event for event in events if event["type"] == name]


@pytest.mark.slow
async def test_the_published_client_ends_every_turn_with_the_servers_state(serve, desk, parrot):
    ann, bob = await serve()
    async with published_client(ann) as turn:
        asked = await turn(say=plan(write("eggs")), state={"notes": {}, "count": 99})
        assert [step["stepName"] for step in of_type(asked["events"], "STEP_FINISHED")] == [
            *("started", "intent", "plan_call", "execution_plan", "patch", "dry_run")
        ]
        assert 'write(note="a", text="eggs")' in asked["interrupts"][0]["message"]
        assert (desk.read().revision, asked["state"]["count"]) == (0, 0)

        await bob.edit({"call": "count"})
        done = await turn(resume=YES)
        assert (done["state"]["notes"]["a"]["text"], done["state"]["count"]) == ("eggs", 1)
        assert len(of_type(done["events"], "STATE_DELTA")) == 1
        assert done["messages"][-1]["content"] == "Committed as revision 2."

        await turn(say=plan(write("jam")))
        assert (await turn(resume=NO))["events"][-1]["outcome"] == {"type": "cancelled"}
        assert "Committed as revision 2." in [m.content for m in parrot.requests[-1].messages]

        await turn(say=plan(write("tea")))
        await bob.edit(write("coffee"))
        clashed = await turn(resume=YES)
        assert error_kind(clashed["events"]) == "merge_conflict"
        assert "notes/a" in clashed["messages"][-1]["content"]

        await turn(say=plan(write("figs")))
        await turn(say=plan({"call": "shred", "note": "b"}), resume={"status": "cancelled"})
        assert (await turn(resume=YES))["state"]["notes"] == {
            "a": {"owner": "ann", "text": "coffee"}
        }
        assert (await turn(say=plan(write("crash"))))["events"][-1]["code"] == "internal_error"


def run_input(*contents, run_id="r1", **more):
    messages = [{"id": f"m{i}", "role": "user", "content": text} for i, text in enumerate(contents)]
    return {"threadId": "t", "runId": run_id, "messages": messages} | more


async def converse(client, given):
    response = (await client.post("/ag-ui", json=given)).raise_for_status()
    return [event.data async for event in events_in(response)]


async def test_others_commits_arrive_during_a_run_through_the_partial_view(serve, parrot):
    ann, bob = await serve(visible=own_notes, review=False)
    gate, told = parrot.hold(), []
    async with ann.stream("POST", "/ag-ui", json=run_input(plan(write("eggs")))) as response:
        async for event in events_in(response):
            told.append(event.data)
            if event.data.get("stepName") == "plan_call" and not gate.is_set():
                await bob.edit(write(f"More on {SECRET}", "b"))
                await bob.edit({"call": "count"})
            elif event.data["type"] == "STATE_DELTA":
                gate.set()
    [state] = [event["snapshot"] for event in of_type(told, "STATE_SNAPSHOT")]
    for event in of_type(told, "STATE_DELTA"):
        state = jsonpatch.apply_patch(state, event["delta"])
    assert state == {"notes": {"a": {"owner": "ann", "text": "eggs"}}, "count": 1}
    assert SECRET not in repr(told)


async def test_a_client_that_leaves_and_retries_has_one_run(serve, parrot, desk):
    ann, _ = await serve(review=False)
    gate, given = parrot.hold(), run_input(plan({"call": "count"}))
    async with ann.stream("POST", "/ag-ui", json=given) as response:
        run_id = (await anext(events_in(response))).data["metadata"]["sergent"]["run_id"]
    gate.set()
    assert (await ann.until(run_id, "result"))["committed"]
    assert (await converse(ann, given))[-1]["result"]["revision"] == 1
    assert (len(parrot.requests), desk.read().scene.count) == (1, 1)


async def test_a_clients_system_message_state_and_context_never_reach_the_model(serve, parrot):
    ann, _ = await serve(review=False)
    given = run_input(
        [{"type": "text", "text": plan(write("eggs"))}],
        state={"x": "planted"},
        context=[{"description": "planted", "value": "planted"}],
    )
    given["messages"].insert(0, {"id": "s", "role": "system", "content": "planted"})
    assert (await converse(ann, given))[-1]["result"]["committed"]
    assert "planted" not in repr(parrot.requests[0].messages)


async def test_an_input_with_no_request_gets_the_state(serve, parrot):
    ann, _ = await serve()
    types = [event["type"] for event in await converse(ann, run_input())]
    assert (types, parrot.requests) == (["RUN_STARTED", "STATE_SNAPSHOT", "RUN_FINISHED"], [])


async def test_only_its_owners_clear_yes_resumes_an_interrupt(serve, desk):
    ann, bob = await serve()
    [interrupt] = (await converse(ann, run_input(plan(write("x")))))[-1]["outcome"]["interrupts"]

    def resuming(answer, interrupt_id=interrupt["id"]):
        return run_input(run_id="r2", resume=[{"interruptId": interrupt_id} | answer])

    for answer in (YES, NO):
        assert error_kind(await converse(bob, resuming(answer))) == "not_found"
    vague = resuming({"status": "resolved", "payload": {"approved": "yes"}})
    assert refusal(await ann.post("/ag-ui", json=vague)) == (400, "bad_request")
    forged = resuming(YES, interrupt["id"] + "0")
    assert refusal(await ann.post("/ag-ui", json=forged)) == (409, "wrong_preview")
    assert desk.read().revision == 0
    assert (await converse(ann, resuming(YES)))[-1]["result"]["committed"]


async def test_an_attachment_is_refused_and_not_dropped(serve):
    ann, _ = await serve()
    image = {"type": "image", "source": {"type": "data", "value": "AA==", "mimeType": "image/png"}}
    response = await ann.post("/ag-ui", json=run_input([image]))
    assert (response.status_code, "Only text" in response.text) == (400, True)


@pytest.mark.slow
async def test_the_published_client_works_on_a_scene_larger_than_a_body_may_be(serve):
    notes = {f"n{n}": Note(owner="ann", text='a "quoted" {text} \\ ' * 10) for n in range(9000)}
    large = sg.SharedSceneAuthority(Desk(notes=sg.Table(notes)), policy="rebase")
    ann, _ = await serve(large, run=Parrot().run(view=lambda desk, context: ""))
    async with published_client(ann) as turn:
        for revision, text in enumerate(["first", "second"], 1):
            await turn(say=plan(write(text, "n7")))
            told = await turn(resume=YES)
            assert told["events"][-1]["result"]["revision"] == revision
            assert told["state"]["notes"]["n7"]["text"] == text
            assert len(json.dumps(told["state"])) > 2_200_000


async def test_only_the_state_may_pass_the_size_of_a_body(serve):
    ann, _ = await serve(limits=WebLimits(max_body_bytes=1000, max_state_bytes=5000))

    async def post(**members):
        body = json.dumps({"threadId": "t", "runId": "r", "messages": []} | members).encode()

        async def in_pieces():  # with no Content-Length to refuse it by
            yield body

        whole, pieces = [
            await ann.post("/ag-ui", content=content, headers={"content-type": "application/json"})
            for content in (body, in_pieces())
        ]
        assert whole.status_code == pieces.status_code
        return whole

    assert (await post(state="x" * 4000)).status_code == 200
    assert "max_state_bytes" in (await post(state="x" * 7000)).text
    assert refusal(await post(forwardedProps={"state": "x" * 4000})) == (413, "limit_exceeded")
    assert refusal(await ann.post("/runs", json={"state": "x" * 4000})) == (413, "limit_exceeded")


def test_the_state_is_dropped_wherever_the_pieces_end():
    draw = random.Random(19)

    def value(depth):
        kind = draw.randrange(4 if depth else 2)
        if kind < 2:
            parts = ['"', "\\", "state", '"state":', "{", "}", "[", "]", ",", "é"]
            return "".join(draw.choices(parts, k=4)) if kind else draw.choice([1, None, True])
        items = [value(depth - 1) for _ in range(draw.randrange(4))]
        return items if kind == 2 else dict(zip(["state", "a", "b"], items, strict=False))

    for _ in range(500):
        body = {name: value(3) for name in draw.sample(["state", "estate", "messages"], 3)}
        text = json.dumps(body, indent=draw.choice([None, 2]), ensure_ascii=False).encode()
        dropper, kept, size = StateDropper(), bytearray(), draw.choice([1, 2, 3, 7, 1000])
        for start in range(0, len(text), size):
            dropper.copy(text[start : start + size], kept)
        assert json.loads(kept) == body | {"state": None}
