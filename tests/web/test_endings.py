"""Runs that end with nothing to approve: a plan that changes nothing, and a model that fails."""

import pytest

import sergent as sg
from sergent.flows import retry
from sergent.models import ModelError
from sergent.policy import Grant, Policy, Principal
from sergent.session import MemorySessionStore
from sergent.testing import FunctionModel, finish
from sergent_harness import RecordFile, read_runs, replay
from sergent_harness.records.describe import ending
from tests.web.desk import Stamp, Write, new_desk, own_notes, plan, write
from tests.web.test_ag_ui import converse, of_type, run_input
from tests.web.test_conversations import in_rounds, outcomes, post

pytestmark = pytest.mark.anyio

UNCHANGED = {"status": "success", "committed": False, "revision": 0, "message": None, "error": None}


@pytest.mark.parametrize(
    "options", [{}, {"review": False}, {"step": retry}, {"visible": own_notes}]
)
async def test_a_plan_that_changes_nothing_is_neither_shown_nor_committed(serve, desk, options):
    ann, _ = await serve(**options)
    run_id = await ann.start(write("eggs"), write("milk"))
    async with ann.events(f"/runs/{run_id}/events") as events:
        async for event in events:
            assert event.name != "preview"
    assert (event.data, desk.read().revision) == (UNCHANGED, 0)


async def test_nor_under_a_policy(serve):
    grant = Grant(operations="*", consent="ask-everything")
    policy = Policy(ceiling=grant, default=grant)
    desk = policy.authority(new_desk(), policy="rebase")
    ann, _ = await serve(desk, policy=policy, authenticate=lambda _: Principal("a"))
    run_id = await ann.start(write("milk"))
    async with ann.events(f"/runs/{run_id}/events") as events:
        async for event in events:
            assert event.name != "preview"
    assert event.data == UNCHANGED


async def test_its_turn_is_answered_and_its_record_says_so(serve, parrot, tmp_path):
    async with RecordFile(tmp_path, capture="full") as records:
        reply = finish("It is so already.", Write(note="a", text="milk"))
        run = in_rounds(parrot, reply, observers=[records])
        ann, _ = await serve(run=run, sessions=MemorySessionStore(), review=False)
        result = await ann.until(await post(ann, "Milk", session_id="s"), "result")
    assert result == UNCHANGED | {"message": "It is so already."}
    assert await outcomes(ann) == ["answered"]
    [recorded] = read_runs(tmp_path)
    assert (ending(recorded), replay(run, recorded).divergence) == ("unchanged", None)


async def test_ag_ui_gets_no_interrupt_for_it(serve):
    ann, _ = await serve()
    events = await converse(ann, run_input(plan(write("milk"))))
    assert of_type(events, "TEXT_MESSAGE_CONTENT")[0]["delta"] == "Nothing was changed."


async def test_a_plan_that_only_emits_is_still_proposed(serve, desk):
    with desk.edit() as draft:
        draft.scene.notes.clear()
    ann, _ = await serve()
    assert (await ann.approve(await ann.start({"call": Stamp.__traits__.call})))["committed"]


@pytest.mark.parametrize(
    "kind", ["missing_credentials", "invalid_credentials", "model_not_found", "out_of_credit"]
)
async def test_a_model_that_is_set_up_wrongly_is_not_worth_another_try(serve, parrot, caplog, kind):
    def fail(request):
        raise ModelError(kind, "ACME_KEY is of no use.")

    ann, _ = await serve(run=parrot.run(model=FunctionModel(fail)))
    message = (await ann.outcome(write("eggs")))["error"]["message"]
    assert "trying again will not help" in message and "log" in message and "ACME" not in message
    assert "ACME_KEY is of no use." in caplog.text


async def test_a_passing_failure_is_not_blamed_on_the_set_up(serve, parrot):
    def fail(request):
        raise ModelError("rate_limited", "Slow down.")

    ann, _ = await serve(run=parrot.run(model=FunctionModel(fail)))
    assert "Try again later" in (await ann.outcome(write("eggs")))["error"]["message"]


@pytest.mark.parametrize(("note", "kind"), [("a", "merge_conflict"), ("b", None)])
async def test_a_plan_changes_nothing_only_if_that_still_holds(serve, parrot, store, note, kind):
    desk = sg.SharedSceneAuthority(new_desk(), policy="rebase", name="desk", store=store)
    ann, bob = await serve(desk)
    gate, run_id = parrot.hold(), await ann.start(write("milk"))
    async with ann.events(f"/runs/{run_id}/events") as events:
        async for event in events:
            assert event.name != "preview"
            if event.data.get("stage") == "plan_call":
                await bob.edit(write("eggs", note))
                gate.set()
    error = event.data["error"]
    assert (error and error["kind"], (await desk.aread()).revision) == (kind, 1)
