"""What a turn keeps of its lookups, its message and its Patch."""

import json
from pathlib import Path

import anyio
import pytest

import sergent as sg
from sergent.session import MemorySessionStore, Session
from sergent.testing import ScriptedModel, finish, give_up
from tests.policy.bank import NOTE, Bank, new_authority, new_bank, prompt_of, run_on

pytestmark = pytest.mark.anyio

HERE = Path(__file__).parent


class Statement(sg.SceneLookup[Bank]):
    """An account's statement."""

    lines: int

    def read(self, scene, context):
        return "entry " * self.lines + "end"


class Open(sg.Operation[Bank]):
    """Reserve a new account number."""

    def apply(self, scene, context):
        context.report("number 77")


def teller(*replies):
    return run_on(ScriptedModel(*replies)).evolve(
        operations=[Open, type(NOTE)], lookups=[Statement]
    )


async def stored_format(store):
    return json.loads(await store.load("s"))["format"]


async def test_a_later_turn_knows_what_was_found_reported_and_said():
    run = teller([Statement(lines=1), Open()], finish("It is open."), finish("Yes."))
    session = Session(run, new_authority())
    first = (await session.chat("Open one")).turn
    second = (await session.chat("Is it?")).turn
    assert [each["answer"] for each in first.found] == ["entry end", "number 77"]
    assert all(each in prompt_of(run.model.requests[-1]) for each in ("entry end", "77", "is open"))
    assert (second.outcome, second.message, second.intent) == ("answered", "Yes.", None)


async def test_a_value_reported_by_work_that_was_given_up_is_not_kept():
    run = teller([Statement(lines=1), Open()], give_up("I cannot."))
    turn = (await Session(run, new_authority()).chat("Open one")).turn
    assert [each["answer"] for each in turn.found] == ["entry end"]


async def test_a_turn_whose_commit_wins_over_its_callers_cancellation_keeps_what_it_found():
    with anyio.CancelScope() as scope:
        bank = sg.SharedSceneAuthority(new_bank(), guards=[lambda commit: scope.cancel()])
        session = Session(teller([Statement(lines=1)], finish("Noted.", NOTE)), bank)
        await session.chat("Note it")
    [turn] = await session.history()
    assert (scope.cancelled_caught, turn.outcome) == (True, "committed")
    assert [each["answer"] for each in turn.found] == ["entry end"]


async def test_a_long_answer_is_abridged_and_leaves_a_short_one_whole():
    run = teller([Statement(lines=10_000), Statement(lines=50)], finish("Read."), finish("Yes."))
    session = Session(run, new_authority(), history_chars=2000)
    long, short = (each["answer"] for each in (await session.chat("Read")).turn.found)
    await session.chat("Did you?")
    assert (long.endswith("(abridged)"), short.endswith("end")) == (True, True)
    assert 900 < len(long + short) < 1100
    assert short in prompt_of(run.model.requests[-1])


async def test_a_proposed_turn_carries_its_patch_until_it_is_committed():
    run, bank, store = teller(finish("Noted.", NOTE)), new_authority(), MemorySessionStore()
    await Session(run, bank, session_id="s", store=store).chat("Note it", commit=False)
    later = Session(run, bank, session_id="s", store=store)
    [turn] = await later.history()
    assert (await sg.commit_patch(run, bank, run.load_patch(turn.patch))).committed
    [turn] = await later.history()
    assert (turn.outcome, turn.patch, turn.message) == ("committed", None, "Noted.")


async def test_a_released_session_keeps_its_format_until_it_needs_the_next():
    store, released = MemorySessionStore(), (HERE / "session_v1.json").read_text()
    await store.save("s", released, expected=None)
    run = teller(finish("Hello."), [Statement(lines=1)], finish("Read."))
    session = Session(run, new_authority(), session_id="s", store=store)
    await session.configure(model=None, operations=None)
    before = await session.history()
    await session.chat("Hi")
    assert await stored_format(store) == "sergent.session.v1"
    assert {"found", "patch"}.isdisjoint(json.loads(await store.load("s"))["turns"][-1])
    await session.chat("Read")
    assert await stored_format(store) == "sergent.session.v2"
    assert (await session.history())[:-2] == before


async def test_a_session_of_the_second_format_opens():
    store = MemorySessionStore()
    await store.save("s", (HERE / "session_v2.json").read_text(), expected=None)
    run = teller()
    [turn] = await Session(run, new_authority(), session_id="s", store=store).history()
    assert turn.found == ({"call": {"call": "statement", "lines": 1}, "answer": "entry end"},)
    assert run.load_patch(turn.patch).operations == (NOTE,)


async def test_what_was_found_never_pushes_an_earlier_turn_out():
    reading = [Statement(lines=10_000)], finish("Read.")
    run = teller(finish("I will not."), *reading * 2, finish("No."))
    session = Session(run, new_authority(), history_chars=2000)
    for text in ("Never close an account", "Read", "Read again", "Did you close one?"):
        await session.chat(text)
    told = prompt_of(run.model.requests[-1])
    assert "Never close an account" in told and told.count("(abridged)") == 1
