"""Sessions, retries, Targets and closing messages over the web."""

import json
from functools import partial

import pytest

import sergent as sg
from sergent.distributed import RunQueue
from sergent.flows import best_of, invoke, retry
from sergent.policy import Grant, Policy
from sergent.session import MemorySessionStore
from sergent.testing import ScriptedModel, finish
from sergent.web import SceneApp, WebLimits
from tests.web.desk import SECRET, Desk, Write, by_header, new_desk, own_notes, plan, write
from tests.web.serving import refusal
from tests.web.test_ag_ui import YES, converse, of_type, run_input

pytestmark = pytest.mark.anyio

EGGS = Write(note="a", text="eggs")


class Notes(sg.SceneLookup[Desk]):
    """Every note's text."""

    def read(self, scene, context):
        texts = [note.text for note in scene.notes.values()]
        return sg.Found(texts, citations=[sg.Citation(f"notes/{key}") for key in scene.notes])


def in_rounds(parrot, *replies, **options):
    return parrot.run(model=ScriptedModel(*replies), lookups=[Notes], **options)


def all_told(run):
    return " ".join(message.content for asked in run.model.requests for message in asked.messages)


async def post(client, request, **body):
    response = await client.post("/runs", json={"request": request, **body})
    return response.raise_for_status().json()["run_id"]


async def outcomes(client, session_id="s"):
    return [turn["outcome"] for turn in (await client.read(f"/sessions/{session_id}"))["turns"]]


async def test_the_closing_message_streams_before_the_preview_and_each_try_has_a_number(
    serve, parrot
):
    replies = (
        finish("Refused.", Write(note="a", text="refuse")),
        "{",
        [Notes()],
        finish("Done.", EGGS),
    )
    ann, _ = await serve(run=in_rounds(parrot, *replies), step=retry)
    run_id = await post(ann, "Eggs")
    result = await ann.approve(run_id)
    async with ann.events(f"/runs/{run_id}/events") as events:
        told = [(event.name, event.data) async for event in events if event.name != "progress"]
    assert [name for name, _ in told] == ["delta", "preview", "result"]
    assert told[0][1] == {"text": "Done.", "attempt": 2}
    assert (result["message"], result["citations"][0]["source"]) == ("Done.", "notes/a")


async def test_a_model_learns_nothing_hidden_from_lookups_refusals_or_earlier_turns(serve, parrot):
    def no_jam(transition):
        return f"Not beside {SECRET}." if transition.after.notes["a"].text == "jam" else None

    tries = [Write(note="a", text="refuse")], [Write(note="b", text="mine")]
    replies = [Notes()], *tries, finish("", Write(note="a", text="jam")), finish("Done.", EGGS)
    run = in_rounds(parrot, *replies, checks=[no_jam])
    ann, _ = await serve(run=run, visible=own_notes, review=False)
    assert (await ann.until(await post(ann, "Look"), "result"))["committed"]
    assert "milk" in all_told(run) and SECRET not in all_told(run)

    ann, _ = await serve(visible=own_notes, step=retry, sessions=MemorySessionStore())
    for _ in range(2):
        await ann.until(await post(ann, plan(write("refuse")), session_id="s"), "result")
    assert len(parrot.requests) == 6
    assert SECRET not in json.dumps([each.content for each in parrot.requests[-1].messages])
    assert SECRET not in json.dumps(await ann.read("/sessions/s"))


async def test_each_try_is_reviewed_and_an_old_approval_does_not_carry_over(serve, desk):
    ann, bob = await serve(step=retry)
    run_id = await ann.start(write("tea"))
    first = {"digest": (await ann.until(run_id, "preview"))["digest"]}
    await bob.edit(write("coffee"))
    for _ in range(2):
        waiting = (await ann.post(f"/runs/{run_id}/approve", json=first)).json()
        assert (waiting["result"], waiting["preview"]["base_revision"]) == (None, 1)
    second = {"digest": waiting["preview"]["digest"]}
    assert (await ann.post(f"/runs/{run_id}/approve", json=second)).json()["result"]["committed"]
    assert desk.read().scene.notes["a"].text == "tea"


async def test_ag_ui_interrupts_again_for_a_second_try(serve, desk):
    ann, bob = await serve(step=retry)

    async def answer(events, run_id):
        [interrupt] = events[-1]["outcome"]["interrupts"]
        resume = [YES | {"interruptId": interrupt["id"]}]
        return await converse(ann, run_input(run_id=run_id, resume=resume))

    asked = await converse(ann, run_input(plan(write("tea"))))
    await bob.edit(write("coffee"))
    done = await answer(await answer(asked, "r2"), "r3")
    assert of_type(done, "TEXT_MESSAGE_CONTENT")[0]["delta"] == "Committed as revision 2."


async def test_a_session_is_its_principals_and_a_new_message_declines_what_waits(serve, parrot):
    ann, bob = await serve(sessions=MemorySessionStore())
    first = await post(ann, plan(write("tea")), session_id="s")
    await ann.until(first, "preview")
    second = await post(ann, plan(write("jam")), session_id="s")
    assert (await ann.until(first, "result"))["error"]["kind"] == "declined"
    assert (await ann.approve(second))["committed"]
    assert "declined" in parrot.requests[-1].messages[-2].content
    assert (await outcomes(ann), await outcomes(bob)) == (["declined", "committed"], [])


async def test_a_turn_that_waits_in_line_is_accepted_and_can_be_cancelled(serve, parrot):
    ann, _ = await serve(sessions=MemorySessionStore(), review=False)
    gate = parrot.hold()
    first, second = [await post(ann, plan(write(text)), session_id="s") for text in ("a", "b")]
    assert (await ann.read(f"/runs/{second}"))["status"] == "queued"
    assert (await ann.post(f"/runs/{second}/cancel")).json()["status"] == "cancelled"
    gate.set()
    assert (await ann.until(first, "result"))["committed"]
    assert await outcomes(ann) == ["committed"]


async def test_a_retried_start_that_reaches_another_server_is_the_same_turn(serve, parrot):
    store, options = MemorySessionStore(), {"headers": {"idempotency-key": "k"}}
    run = in_rounds(parrot, finish("Done.", EGGS))
    for _ in range(2):
        ann, _ = await serve(run=run, sessions=store, review=False)
        started = await ann.post("/runs", json={"request": "Eggs", "session_id": "s"}, **options)
        assert (await ann.until(started.json()["run_id"], "result"))["revision"] == 1
    [turn] = (await ann.read("/sessions/s"))["turns"]
    assert (turn["message"], turn["operations"]) == ("Done.", [write("eggs")])
    other = await ann.post("/runs", json={"request": "Eggs", "session_id": "t"}, **options)
    assert refusal(other) == (422, "key_reused")


async def test_the_tries_of_a_request_share_its_time(serve, parrot):
    parrot.hold()
    step = partial(retry, kinds=["timeout"], attempts=3)
    ann, _ = await serve(step=step, limits=WebLimits(run_seconds=0.05))
    assert (await ann.outcome(write("tea")))["error"]["kind"] == "timeout"
    assert len(parrot.requests) == 1


async def test_a_commit_is_told_even_if_the_step_then_raises(serve):
    async def careless(*given, **options):
        await invoke(*given, **options)
        raise RuntimeError("afterwards")

    ann, _ = await serve(step=careless, review=False)
    assert (await ann.outcome(write("tea")))["committed"]
    assert (await ann.outcome(write("refuse")))["error"]["kind"] == "internal_error"


def own_note(given, principal):
    if given["note"] != principal.id[0]:
        raise sg.Reject("That is not your note.")
    return given["note"]


@pytest.mark.parametrize(
    ("options", "body", "refused"),
    [
        ({}, {"session_id": "s"}, (404, "not_found")),
        ({"sessions": MemorySessionStore()}, {"session_id": "../s"}, (400, "bad_request")),
        ({}, {"target": "a"}, (400, "bad_request")),
        ({"target": own_note}, {"target": [0] * 10_000}, (413, "limit_exceeded")),
        ({"target": own_note}, {}, (400, "bad_request")),
        ({"target": own_note}, {"target": {"card": "a"}}, (400, "bad_request")),
        ({"target": own_note}, {"target": {"note": "b"}}, (422, "validation_error")),
    ],
)
async def test_a_bad_session_or_target_starts_nothing(serve, parrot, options, body, refused):
    ann, _ = await serve(**options)
    assert refusal(await ann.post("/runs", json={"request": "Go", **body})) == refused
    assert parrot.requests == []


@pytest.mark.parametrize("step", [best_of, partial(best_of, n=2), partial(retry, step=best_of)])
def test_best_of_is_refused_at_configuration(parrot, desk, step, open_store, sqlite_url):
    with pytest.raises(ValueError, match="best_of cannot be the step"):
        SceneApp(parrot.run(), desk, authenticate=by_header, step=step)
    with pytest.raises(ValueError, match="best_of cannot be the step"):
        RunQueue(open_store(sqlite_url), step=step)


async def test_a_message_that_comes_before_the_proposal_declines_it_too(serve, parrot):
    ann, _ = await serve(sessions=MemorySessionStore())
    gate = parrot.hold()
    _, second = [await post(ann, plan(write(text)), session_id="s") for text in ("tea", "jam")]
    gate.set()
    assert (await ann.approve(second))["committed"]
    assert await outcomes(ann) == ["declined", "committed"]


async def test_an_old_key_on_another_server_rewrites_no_earlier_turn(serve):
    store = MemorySessionStore()
    for text, key in [("refuse", "first"), ("jam", "second"), ("tea", "first")]:
        ann, _ = await serve(sessions=store, review=False)
        body = {"request": plan(write(text)), "session_id": "s"}
        started = await ann.post("/runs", json=body, headers={"idempotency-key": key})
        await ann.until(started.json()["run_id"], "result")
    turns = (await ann.read("/sessions/s"))["turns"]
    assert [turn["revision"] for turn in turns] == [None, 1, 2]


async def test_a_step_can_use_the_actor_that_it_is_given(serve, parrot):
    async def only_granted(run, *given, actor, **options):
        assert await actor.offered(run) == (Write,)
        return await invoke(run, *given, actor=actor, **options)

    policy = Policy(ceiling=Grant(operations="*"), default=Grant(operations=[Write]))
    ann, _ = await serve(policy.authority(new_desk()), policy=policy, step=only_granted)
    assert (await ann.outcome(write("tea")))["committed"]
