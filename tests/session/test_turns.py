import json
from decimal import Decimal

import anyio
import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.flows import Citation, OutsideLookup, invoke, lookup_reply, retry, with_lookups
from sergent.policy import Forbidden, Grant, Policy, Principal
from sergent.session import MemorySessionStore, Session, ask, log_turns
from sergent.testing import FunctionModel, ScriptedModel
from tests.flows.test_compose import TOO_MUCH
from tests.flows.test_lookups import READY, B, researcher
from tests.policy.bank import (
    NOTE,
    PAY,
    Gated,
    Note,
    Priced,
    new_authority,
    new_bank,
    prompt_of,
    run_on,
    scripted,
)

pytestmark = pytest.mark.anyio
YES = sg.Decision(proceed=True)


async def outcomes(session):
    return [turn.outcome for turn in await session.history()]


def accounts_in(request):
    return [json.loads(each.content) for each in request.messages if each.role == "assistant"]


async def test_the_model_is_told_what_each_turn_proposed_and_what_came_of_it():
    stop = sg.Decision(proceed=False, message="I keep accounts.")
    replies = YES, [NOTE], YES, [PAY], YES, [TOO_MUCH], stop, stop
    run = scripted(*replies, intent=sg.model_intent_source())
    session = Session(run, new_authority(), approve=lambda preview: preview.operations != (PAY,))
    for text in ("Greet", "Pay a", "Pay b", "Weather?", "Why?"):
        reply = await session.chat(text)
    assert await outcomes(session) == ["committed", "declined", "refused", "answered", "answered"]
    assert (reply.turn.message, reply.saved) == ("I keep accounts.", True)
    committed, declined, refused, answered = accounts_in(run.model.requests[-1])
    assert committed["outcome"].startswith("committed")
    assert declined["outcome"].startswith("declined")
    assert declined["proposed"] == [{"call": "pay", "account": "a", "amount": 30}]
    assert "holds only 5" in refused["reason"] and refused["proposed"][0]["amount"] == 50
    assert answered["answer"]["message"] == "I keep accounts."
    assert "Request: Pay b" in prompt_of(run.model.requests[-1])


async def test_a_fault_s_message_is_kept_from_the_model():
    def approve(preview):
        raise OSError("password=hunter2")

    run = scripted([PAY], [PAY])
    session = Session(run, new_authority(), approve=approve)
    assert [(await session.chat("Pay")).turn.outcome for _ in "ab"] == ["failed", "failed"]
    assert "hunter2" not in prompt_of(run.model.requests[-1])


async def test_a_proposal_that_is_committed_later_is_told_as_committed():
    run, bank = scripted([PAY], [NOTE]), new_authority()
    session = Session(run, bank, approve=lambda _: True)
    reply = await session.chat("Pay", commit=False)
    assert await outcomes(session) == ["proposed"]
    await sg.commit_patch(run, bank, reply.result.patch)
    await session.chat("Greet")
    assert accounts_in(run.model.requests[-1])[0]["outcome"].startswith("committed")
    assert [turn.revision for turn in await session.history()] == [1, 2]


async def test_a_proposal_stays_committed_when_the_authority_has_forgotten_it():
    run, bank = scripted([PAY], *[[NOTE]] * 4), sg.SharedSceneAuthority(new_bank(), history_limit=2)
    session = Session(run, bank)
    await sg.commit_patch(run, bank, (await session.chat("Pay", commit=False)).result.patch)
    for _ in range(4):
        await session.chat("Greet")
    assert await outcomes(session) == ["committed"] * 5


async def test_a_proposal_that_a_reviewer_declines_is_told_as_declined():
    policy = Policy(ceiling=Grant(operations="*"), default=Grant(operations="*"))
    run, bank = scripted([PAY], [NOTE]), policy.authority(new_bank())
    session = Session(run, bank, actor=policy.acting_as(Principal("ann")))
    patch = (await session.chat("Pay", commit=False)).result.patch
    await policy.acting_as(Principal("bob")).approve(bank, patch)
    assert await outcomes(session) == ["proposed"]
    await policy.acting_as(Principal("bob")).decline(bank, patch)
    await session.chat("Greet")
    assert accounts_in(run.model.requests[-1])[0]["outcome"].startswith("declined")


async def test_turns_are_serialized_even_through_two_objects():
    model, bank, store = Gated([NOTE], [PAY], [PAY]), new_authority("strict"), MemorySessionStore()
    sessions = [Session(run_on(model), bank, session_id="s", store=store) for _ in "ab"]
    async with anyio.create_task_group() as group:
        for index in range(3):
            group.start_soon(sessions[index % 2].chat, f"Turn {index}")
            await anyio.wait_all_tasks_blocked()
        assert model.waiting.value == 1
        model.release.set()
    assert [len(accounts_in(request)) for request in model.requests] == [0, 1, 2]
    history = await sessions[0].history()
    assert [(turn.request[-1], turn.revision) for turn in history] == [("0", 1), ("1", 2), ("2", 3)]


async def test_the_prompt_is_bounded_and_the_history_is_not():
    run = scripted(*[[NOTE]] * 9)
    session = Session(run, new_authority(), history_turns=3, history_chars=1000)
    for text in ("zero", "one", "two", "three", "long " * 5000, "last"):
        reply = await session.chat(text)
    told = [message.content for message in reply.result.messages]
    assert told[0] == "Request: two" and len(told) == 6
    assert "abridged" in told[4] and sum(map(len, told)) <= 1000
    assert len(await session.history()) == 6
    forgetful = Session(run, new_authority(), history_turns=0)
    assert [(await forgetful.chat("Hi")).result.messages for _ in "ab"] == [(), ()]


async def test_clearing_erases_the_turns_and_keeps_the_usage():
    store, model = MemorySessionStore(), Priced("0.25", [TOO_MUCH], [NOTE], [NOTE])
    session = Session(run_on(model), new_authority(), store=store, step=retry)
    assert (await session.chat("A secret")).usage.calls == 2
    await session.clear()
    assert "secret" not in await store.load(session.session_id)
    assert (await session.chat("Again")).result.messages == ()
    usage = await session.usage()
    assert (usage.calls, usage.cost) == (3, Decimal("0.75"))


async def test_the_model_instructions_and_operations_change_between_turns():
    first, second = ScriptedModel([NOTE], [PAY]), ScriptedModel([PAY])
    session = Session(run_on(first, instructions="Be kind."), new_authority())
    await session.chat("One")
    await session.configure(model=second, instructions="Be brief.", operations=[Note])
    assert (await session.chat("Two")).turn.outcome == "refused"
    [request] = second.requests
    assert "Be brief." in prompt_of(request) and "Request: One" in prompt_of(request)
    assert "pay" not in request.schema_json
    await session.configure(model=None, instructions=None, operations=None)
    assert (await session.chat("Three")).result.committed
    assert "Be kind." in prompt_of(first.requests[-1])
    for mistake in ({"operations": []}, {"operations": ["rob"]}, {"model": "nobody"}):
        with pytest.raises(ValueError):
            await session.configure(**mistake)


async def test_abort_ends_the_turn_under_way_and_not_the_next():
    model = Gated([NOTE])
    session = Session(run_on(model), new_authority())
    session.abort()
    async with anyio.create_task_group() as group:
        group.start_soon(session.chat, "One")
        await model.called()
        group.start_soon(session.chat, "Two")
        session.abort()
        await model.called()
        model.release.set()
    assert await outcomes(session) == ["cancelled", "committed"]


async def test_abort_interrupts_a_lookup():
    class Hang(OutsideLookup):
        async def fetch(self, context):
            session.abort()
            await anyio.sleep_forever()

    session = Session(with_lookups(scripted(lookup_reply(Hang())), [Hang]), new_authority())
    reply = await session.chat("Go")
    assert (reply.result.status, reply.turn.outcome) == ("cancelled", "cancelled")
    assert reply.usage.calls == 1


async def test_a_commit_to_another_scene_is_not_the_aborted_turn_s():
    async def approve(preview):
        await invoke(scripted([NOTE]), new_authority(), "File a ticket")
        session.abort()

    session = Session(scripted([PAY]), new_authority(), approve=approve)
    assert (await session.chat("Pay")).turn.outcome == "cancelled"


async def test_a_commit_that_has_begun_wins_over_an_abort():
    bank = sg.SharedSceneAuthority(new_bank(), guards=[lambda commit: session.abort()])
    session = Session(scripted([NOTE]), bank)
    reply = await session.chat("Go")
    assert (reply.result.committed, reply.turn.outcome) == (True, "committed")


async def test_a_caller_that_gives_up_leaves_a_cancelled_turn():
    model = Gated()
    session = Session(run_on(model), new_authority())
    async with anyio.create_task_group() as group:
        group.start_soon(session.chat, "One")
        await model.called()
        group.cancel_scope.cancel()
    assert await outcomes(session) == ["cancelled"]


async def test_a_stream_gives_the_text_of_every_run_then_the_reply():
    session = Session(researcher(lookup_reply(B), READY, [NOTE]), new_authority())
    async with session.stream("Go") as turn:
        stages = [delta.stage async for delta in turn]
    assert stages == ["intent_call", "intent_call", "plan_call"]
    assert (await turn.reply()).citations == (Citation("accounts/b"),)
    assert (await session.history())[0].citations == (Citation("accounts/b"),)


async def test_a_stream_is_live_and_can_be_aborted():
    class Stalls(ScriptedModel):
        async def complete(self, request, listener):
            listener.delta('{"oper')
            await anyio.sleep_forever()

    session = Session(run_on(Stalls()), new_authority())
    async with session.stream("Go") as turn:
        async for delta in turn:
            assert delta == '{"oper'
            session.abort()
    with pytest.raises(KeyError):
        async with session.stream("Again"):
            raise KeyError
    assert await outcomes(session) == ["cancelled", "cancelled"]


async def test_a_principal_with_no_grant_is_refused_before_the_stream_opens():
    policy = Policy(ceiling=Grant())
    actor = policy.acting_as(Principal("ann"))
    session = Session(scripted(), policy.authority(new_bank()), actor=actor)
    with pytest.raises(Forbidden):
        async with session.stream("Go"):
            pytest.fail("The block was entered.")
    assert await outcomes(session) == ["refused"]


async def test_enabling_an_operation_does_not_grant_it():
    policy = Policy(ceiling=Grant(operations="*"), default=Grant(operations=[Note]))
    actor = policy.acting_as(Principal("ann"))
    session = Session(scripted([PAY]), policy.authority(new_bank()), actor=actor)
    await session.configure(operations=["note", "pay"])
    assert (await session.chat("Pay", approve=lambda _: True)).turn.outcome == "refused"


class City(BaseModel):
    name: str


async def test_ask_gives_text_or_a_typed_answer():
    model = ScriptedModel('{"answer": "Oslo"}', City(name="Oslo"), '{"answer": [1, 2]}')
    assert await ask(model, "Capital?", instructions="Be brief.") == "Oslo"
    assert await ask(model, "Capital?", returns=City) == City(name="Oslo")
    assert await ask(model, "Count", returns=list[int]) == [1, 2]
    assert model.requests[0].messages[-1].content == "Request: Capital?"
    with pytest.raises(sg.RunFailed, match="schema_validation_failed"):
        await ask(FunctionModel(lambda _: '{"answer": "2"}'), "Count", returns=int)


@pytest.mark.parametrize(
    "options",
    [
        {"session_id": ""},
        {"store": "folder"},
        {"actor": Principal("a")},
        {"history_turns": -1},
        {"middleware": [log_turns]},
    ],
)
def test_a_wiring_mistake_raises_at_once(options):
    with pytest.raises((TypeError, ValueError)):
        Session(scripted(), new_authority(), **options)
