import asyncio
import json
from types import SimpleNamespace

import jsonschema
import pytest

import sergent as sg
from sergent.mcp import calls, server, transactions
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.review import Proposals
from sergent.toolkits import for_tables
from tests.mcp.chat import chatting
from tests.review.desk import KIT, Assign, Desk, desk_in, new_desk, owners

pytestmark = pytest.mark.anyio

TABLES = for_tables(Desk)
ASSIGN = "assign", {"ticket": "t1", "owner": "ann"}


def give(ticket, owner):
    return "update", {"table": "tickets", "key": {"id": ticket}, "set": {"owner": owner}}


@pytest.fixture
def desk():
    return desk_in(None)


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(transactions, "time", Clock())
    return transactions.time


async def test_tools_carry_their_hints_and_say_which_need_a_transaction(desk):
    async with chatting(server(TABLES, desk)) as chat:
        tools = await chat.tools()
    told = {
        name: (
            tool.annotations.read_only_hint,
            tool.annotations.destructive_hint,
            "transaction" in tool.input_schema["required"],
        )
        for name, tool in tools.items()
    }
    assert told == {
        "describe": (True, False, False),
        "find": (True, False, True),
        "insert": (False, False, True),
        "update": (False, False, True),
        "delete": (False, True, True),
        "begin": (True, False, False),
        "preview": (True, False, True),
        "commit": (False, True, True),
        "discard": (False, False, True),
        "history": (True, False, False),
        "undo": (False, True, False),
    }
    for tool in tools.values():
        jsonschema.Draft202012Validator.check_schema(tool.input_schema)
        assert tool.description


async def test_a_lookup_needs_the_transaction_so_that_what_it_told_is_guarded(desk):
    async with chatting(server(TABLES, desk, consent="autonomous")) as chat:
        assert "tickets" in await chat.told("describe")
        assert "Call begin" in await chat.refused("find", table="tickets")
        free = "find", {"table": "tickets", "where": {"owner": "ann"}}
        transaction = await chat.begin(free, give("t1", "ann"))
        async with desk.aedit() as draft:
            draft.scene.tickets["t2"].owner = "ann"
        assert "(find) has changed" in await chat.refused("commit", transaction=transaction)
    assert (await owners(desk))["t1"] is None


async def test_a_read_only_server_has_no_transactions(desk):
    async with chatting(server(for_tables(Desk, writable=False), desk)) as chat:
        assert list(await chat.tools()) == ["describe", "find", "history"]
        assert "Printer" in await chat.told("find", table="tickets")
        for name in ("begin", "undo", "update"):
            assert "not offered" in await chat.refused(name)


async def test_two_chats_on_one_server_never_share_work(desk):
    served = server(TABLES, desk, consent="autonomous")
    async with chatting(served) as one, chatting(served) as two:
        first, second = await one.begin(give("t1", "ann")), await two.begin(give("t2", "bob"))
        assert "ann" not in await two.told("find", transaction=second, table="tickets")
        await two.told("commit", transaction=second)
        assert 'owner: null -> "ann"' in await one.told("preview", transaction=first)
        await one.told("discard", transaction=first)
        assert "call begin" in await one.refused("commit", transaction=first)
    assert await owners(desk) == {"t1": None, "t2": "bob"}


@pytest.mark.parametrize("id", ["", "run_" + "0" * 32, "\0", "x" * 5000, 7, None, ["a"]], ids=repr)
async def test_a_transaction_that_is_none_is_a_tool_error(desk, id):
    async with chatting(server(TABLES, desk)) as chat:
        for name in ("preview", "commit", "discard"):
            assert len(await chat.refused(name, transaction=id)) < 300
        assert "egin" in await chat.refused("find", transaction=id, table="tickets")


async def test_parallel_calls_all_land_and_two_commits_make_one(desk):
    async with chatting(server(KIT, desk, consent="autonomous")) as chat:
        id = await chat.begin()
        opening = [chat.told("open", transaction=id, ticket=f"n{n}", title="") for n in range(20)]
        committing = [chat.told("commit", transaction=id) for _ in range(2)]
        assert set((await asyncio.gather(*opening, *committing))[20:]) == {
            "Committed as revision 1."
        }
    assert len(await owners(desk)) == 22


async def test_open_transactions_are_bounded_in_number_and_age(desk, clock):
    results = []

    class Watcher:
        progress = staticmethod(lambda snapshot: None)
        finished = staticmethod(results.append)

    kit = KIT.evolve(observers=[Watcher()])
    async with chatting(server(kit, desk, max_transactions=2, transaction_seconds=600)) as chat:
        working, idle = await chat.begin(ASSIGN), await chat.begin()
        assert "2 open transactions" in await chat.refused("begin")
        clock.now = 100
        await chat.begin(ASSIGN)  # the one with nothing staged makes room
        await chat.refused("preview", transaction=idle)
        await chat.told("preview", transaction=working)
        clock.now = 599
        await chat.refused("begin")
        clock.now = 601
        assert "expired" in await chat.refused("commit", transaction=working)
        await chat.begin()
    assert [(each.run_id, each.status) for each in results] == [
        (idle, "cancelled"),
        (working, "cancelled"),
    ]


@pytest.mark.parametrize("governed", [False, True])
def test_transactions_left_open_are_cancelled_quietly_when_the_loop_ends(desk, governed):
    results, errors = [], []
    watcher = SimpleNamespace(progress=lambda snapshot: None, finished=results.append)
    policy, ann = Policy(ceiling=Grant(operations="*")), Principal("ann")
    authority = policy.authority(new_desk(), name="desk") if governed else desk
    actor = policy.acting_as(ann) if governed else None
    serving = server(KIT.evolve(observers=[watcher]), authority, actor=actor)

    async def leave_open():
        asyncio.get_running_loop().set_exception_handler(lambda loop, error: errors.append(error))
        await policy.set_grant(ann, Grant(operations="*"), version=0)
        async with chatting(serving) as chat:
            for _ in range(30):  # so many, since the loop closes generators in no fixed order
                await chat.begin(ASSIGN)

    asyncio.run(leave_open())
    assert errors == []
    assert [each.status for each in results] == ["cancelled"] * 30


async def test_a_transaction_takes_only_so_many_calls(desk, monkeypatch):
    monkeypatch.setattr(calls, "MAX_CALLS", 2)
    async with chatting(server(KIT, desk, consent="autonomous")) as chat:
        id = await chat.begin(ASSIGN, ASSIGN)
        assert "at most 2 calls" in await chat.refused(ASSIGN[0], transaction=id, **ASSIGN[1])
        await chat.told("commit", transaction=id)


async def test_history_is_newest_first_bounded_and_pages(desk):
    async with chatting(server(KIT, desk)) as chat:
        assert await chat.told("history") == "There are no commits."
        for number in range(30):
            async with desk.aedit() as draft:
                draft.scene.tickets["t1"].title = str(number % 2) * 5000
        latest = await chat.told("history", limit=1000)
        assert latest.startswith("Revision 30,") and len(latest) < 21_000
        assert "give before=22" in latest
        earliest = await chat.told("history", before=3)
        assert earliest.startswith("Revision 2,") and "earlier" not in earliest
        assert await chat.told("history", before=0) == "There are no commits."


async def test_a_fault_is_logged_and_not_told_and_ends_the_transaction(desk, caplog):
    class Break(sg.Operation[Desk]):
        def apply(self, scene, context):
            raise OSError("secret detail")

    def broken_guard(commit):
        raise OSError("another secret")

    guarded = desk_in(None, guards=[broken_guard])
    kit = KIT.evolve(operations=[Assign, Break])
    async with chatting(server(kit, guarded, consent="autonomous")) as chat:
        id = await chat.begin(ASSIGN)
        told = await chat.refused("break", transaction=id)
        await chat.refused("commit", transaction=id)
        told += await chat.refused("commit", transaction=await chat.begin(ASSIGN))
    assert "secret" not in told
    assert "secret detail" in caplog.text and "another secret" in caplog.text


async def test_under_a_policy_the_grant_decides_and_the_trail_has_it(store):
    ceiling = Grant(operations="*", undo="any", consent="autonomous")
    policy = Policy(ceiling=ceiling, store=SqlPolicyStore(store))
    desk, ann = policy.authority(new_desk(), name="desk"), Principal("ann")
    actor = policy.acting_as(ann)
    async with chatting(server(TABLES, desk, actor=actor), "accept", "decline") as chat:
        assert list(await chat.tools()) == ["describe", "find", "history"]
        assert "Printer" in await chat.told("find", table="tickets")

        await policy.set_grant(ann, Grant(operations=["update", "delete"]), version=0)
        await chat.told("commit", transaction=await chat.begin(give("t1", "ann")))
        assert "not offered" in await chat.refused("undo", revision=1)
        assert "not offered" in await chat.refused("insert", transaction=await chat.begin())
        for ticket, error in (("t2", False), ("t1", True)):
            id = await chat.begin(("delete", {"table": "tickets", "key": {"id": ticket}}))
            await chat.told("commit", transaction=id, error=error)
    assert await owners(desk) == {"t1": "ann"}
    decisions = [each.decision for each in await policy.audit() if each.decision != "offered"]
    assert decisions == ["granted", "allowed", "approved", "allowed", "declined"]

    strict = server(TABLES, desk, actor=actor, consent="ask-everything")
    async with chatting(strict, "decline") as chat:
        await chat.refused("commit", transaction=await chat.begin(give("t1", "bob")))
    async with chatting(strict, can_ask=False) as chat:
        await chat.told("commit", transaction=await chat.begin(give("t1", "cy")))
    [proposal] = await Proposals(TABLES, desk, actor=actor).waiting()
    assert (proposal.author, await owners(desk)) == (ann, {"t1": "ann"})


async def test_begin_gives_its_id_as_text_and_as_data(desk):
    async with chatting(server(KIT, desk)) as chat:
        result = await chat.client.call_tool("begin", {})
    assert list(result.structured_content) == ["transaction"]
    assert json.loads(result.content[0].text) == result.structured_content


async def test_what_cannot_be_served_is_refused_at_configuration(desk):
    class Undo(Assign):
        pass

    class Refund(Assign):
        transaction: str

    for operation, words in ((Undo, "its own tool called 'undo'"), (Refund, "Rename your field")):
        with pytest.raises(ValueError, match=words):
            server(KIT.evolve(operations=[operation]), desk)
    for options in ({"consent": "yes"}, {"max_transactions": 0}, {"transaction_seconds": 0}):
        with pytest.raises(ValueError, match=next(iter(options))):
            server(KIT, desk, **options)
    with pytest.raises(TypeError, match="SharedSceneAuthority"):
        server(KIT, new_desk())
    with pytest.raises(TypeError, match="is for a"):
        server(KIT, sg.SharedSceneAuthority({}))
    governed = Policy(ceiling=Grant()).authority(new_desk())
    with pytest.raises(ValueError, match="actor="):
        await server(KIT, governed).run_stdio()
