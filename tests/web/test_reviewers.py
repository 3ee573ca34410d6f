"""A web Run's proposal is an ordinary one, which a reviewer may answer."""

import asyncio

import anyio
import pytest

import sergent as sg
from sergent.flows import invoke
from sergent.policy import Grant, Principal
from sergent.review import Proposals
from sergent.session import MemorySessionStore
from sergent.stores.schemas import web_runs
from sergent.stores.store import database_of
from sergent.testing import finish
from sergent.web import SceneApp
from sergent.web.local_runs import LocalRuns
from tests.web.cluster import node, previewed, result_of, reviewer, text_of  # noqa: F401
from tests.web.desk import SECRET, Count, Write, by_header, own_notes, plan, write
from tests.web.serving import Client, refusal, served
from tests.web.test_conversations import EGGS, in_rounds, post

# ruff: noqa: F811

pytestmark = [pytest.mark.anyio, pytest.mark.slow_on_postgres]


class Results(list):
    def progress(self, snapshot):
        pass

    def finished(self, result):
        self.append(result)


async def approve_whole(proposals, proposal):
    await proposals.approve(proposal)


async def approve_the_first(proposals, proposal):
    async with proposals.revise(proposal) as tx:
        await tx.drop(tx.steps[-1])
        (await tx.commit()).unwrap()


async def decline(proposals, proposal):
    await proposals.decline(proposal)


BOTH = [write("eggs"), {"call": "count"}]
ANSWERS = [
    (approve_whole, "committed", "Done.", BOTH),
    (approve_the_first, "committed", None, BOTH[:1]),
    (decline, "declined", None, BOTH),
]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize(("answer", "outcome", "message", "operations"), ANSWERS)
async def test_the_run_and_its_turn_follow_a_reviewers_answer(
    node, parrot, restart, answer, outcome, message, operations
):
    run = in_rounds(parrot, finish("Done.", EGGS, Count()))
    a, b = await node(run), await node(run)
    run_id = await post(a.ann, "Eggs", session_id="s")
    await a.ann.until(run_id, "preview")
    if restart:
        await a.app.aclose()
    proposals = Proposals(run, b.authority)
    [proposal] = await proposals.waiting()
    assert (proposal.id, proposal.author, proposal.request) == (run_id, Principal("ann"), "Eggs")
    await answer(proposals, proposal)
    if not restart:  # or else reading the session is enough
        await b.ann.until(run_id, "result")

    [turn] = (await b.ann.read("/sessions/s"))["turns"]
    assert (turn["outcome"], turn["message"], turn["operations"]) == (outcome, message, operations)
    result = (await b.ann.read(f"/runs/{run_id}"))["result"]
    assert result["message"] == message
    if outcome == "committed":
        assert (result["status"], result["revision"], turn["revision"]) == ("success", 1, 1)
    else:
        assert (result["committed"], result["error"]["kind"]) == (False, "declined")


@pytest.mark.parametrize(("answer", "outcome"), [each[:2] for each in ANSWERS])
async def test_in_memory_too_and_the_record_tells_the_truth(serve, parrot, desk, answer, outcome):
    results = Results()
    ann, _ = await serve(run=parrot.run(observers=[results]), sessions=MemorySessionStore())
    run_id = await post(ann, plan(*BOTH), session_id="s")
    await ann.until(run_id, "preview")
    proposals = Proposals(parrot.run(), desk)
    await answer(proposals, *await proposals.waiting())
    told = await ann.until(run_id, "result")
    [result] = results
    assert told["committed"] == result.committed == (outcome == "committed")
    assert result.run_record.to_dict()["run_id"] == run_id
    assert (await ann.read("/sessions/s"))["turns"][0]["outcome"] == outcome


async def test_in_memory_a_shutdown_withdraws_the_proposal(parrot, desk):
    app, proposals = (
        SceneApp(parrot.run(), desk, authenticate=by_header),
        Proposals(parrot.run(), desk),
    )
    async with served(app) as url, Client(base_url=url, headers={"x-user": "ann"}) as ann:
        await previewed(ann, write("eggs"))
        assert len(await proposals.waiting()) == 1
    assert await proposals.waiting() == []


async def test_the_owner_cannot_undo_a_reviewers_answer(node, reviewer):
    a = await node()
    path, yes = await previewed(a.ann, write("tea"))
    await reviewer.decline(*await reviewer.waiting())
    assert refusal(await a.ann.post(f"{path}/approve", json=yes)) == (409, "not_pending")
    path, _ = await previewed(a.ann, write("eggs"))
    await reviewer.approve(*await reviewer.waiting())
    assert (await a.ann.post(f"{path}/cancel")).json()["result"]["revision"] == 1
    assert await text_of(a) == "eggs"


@pytest.fixture
async def resume(monkeypatch):
    """Until this is set, no process looks in the store for answers of its own accord."""
    resumed, keep = anyio.Event(), LocalRuns._sync_loop

    async def keep_later(keeper):
        await resumed.wait()
        await keep(keeper)

    monkeypatch.setattr(LocalRuns, "_sync_loop", keep_later)
    return resumed


@pytest.fixture
async def ordered(monkeypatch):
    """It is set once an owner's order has been through the store."""
    stored, order = anyio.Event(), LocalRuns.order

    async def order_and_tell(*arguments):
        await order(*arguments)
        stored.set()

    monkeypatch.setattr(LocalRuns, "order", order_and_tell)
    return stored


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("action", ["decline", "cancel", "supersede"])
async def test_the_owners_no_stands_before_the_holder_hears_of_it(
    node, reviewer, resume, ordered, action, restart
):
    a, b = await node(), await node()
    run_id = await post(a.ann, plan(write("eggs")), session_id="s")
    await a.ann.until(run_id, "preview")
    [proposal] = await reviewer.waiting()
    path = "/runs" if action == "supersede" else f"/runs/{run_id}/{action}"
    no = asyncio.create_task(b.ann.post(path, json={"request": plan(), "session_id": "s"}))
    await ordered.wait()
    with pytest.raises(sg.Failure, match="answered or replaced"):
        await reviewer.approve(proposal)
    if restart:
        await a.app.aclose()
    resume.set()
    assert (await no).is_success
    kind = "cancelled" if action == "cancel" else "declined"
    assert (await b.ann.until(run_id, "result"))["error"]["kind"] == kind
    assert (await reviewer.get(run_id)).patch is None


async def test_a_policy_audits_a_decline_that_the_holder_never_heard_of(node, resume, ordered):
    a, b = [await node(grant=Grant(operations="*", consent="ask-everything")) for _ in range(2)]
    path, _ = await previewed(a.ann, write("eggs"))
    no = asyncio.create_task(b.ann.post(f"{path}/decline"))
    await ordered.wait()
    await a.app.aclose()
    assert (await no).json()["result"]["error"]["kind"] == "declined"
    assert [entry.decision for entry in await b.policy.audit()] == ["offered", "declined"]


@pytest.mark.parametrize("restart", [False, True])
async def test_the_owner_is_told_that_a_decline_came_too_late(
    node, reviewer, resume, ordered, restart
):
    a, b = await node(), await node()
    path, _ = await previewed(a.ann, write("eggs"))
    await reviewer.approve(*await reviewer.waiting())
    no = asyncio.create_task(b.ann.post(f"{path}/decline"))
    await ordered.wait()
    if restart:
        await a.app.aclose()
    resume.set()
    assert refusal(await no) == (409, "not_pending")
    assert (await result_of(b.ann, path))["committed"]


async def test_a_decline_is_still_told_as_one_after_the_deadline(node, reviewer):
    a, b = await node(), await node()
    path, _ = await previewed(a.ann, write("eggs"))
    await a.app.aclose()
    await reviewer.decline(*await reviewer.waiting())
    overdue = web_runs.update().values(ends_at=web_runs.c.started_at)
    database_of(b.store).write(lambda connection: connection.execute(overdue))
    assert (await result_of(b.ann, path))["error"]["kind"] == "declined"


async def test_a_decline_between_the_owners_yes_and_the_commit_wins(node, reviewer):
    async def declined_meanwhile(*given, approve, **options):
        async def then_decline(preview):
            answer = await approve(preview)
            await reviewer.decline(*await reviewer.waiting())
            return answer

        return await invoke(*given, approve=then_decline, **options)

    a = await node(step=declined_meanwhile)
    assert (await a.ann.approve(await a.ann.start(write("eggs"))))["error"]["kind"] == "declined"
    assert await text_of(a) == "milk"


async def test_a_commit_that_was_not_noticed_in_time_is_still_told(node, parrot):
    a = await node()
    run_id = await post(a.ann, plan(write("eggs")), session_id="s")
    await a.ann.until(run_id, "preview")
    [proposal] = await Proposals(parrot.run(), a.authority).waiting()
    run = parrot.run()
    (await sg.commit_patch(run, a.authority, run.load_patch(proposal.patch))).unwrap()
    assert (await a.ann.post(f"/runs/{run_id}/cancel")).json()["result"]["committed"]
    assert (await a.ann.read("/sessions/s"))["turns"][0]["outcome"] == "committed"


@pytest.mark.parametrize(
    ("answer", "decisions"),
    [(approve_whole, [("approved", "bob"), ("allowed", "ann")]), (decline, [("declined", "bob")])],
)
async def test_a_policy_audits_the_reviewers_answer_and_none_of_the_owners(
    node, parrot, answer, decisions
):
    a = await node(grant=Grant(operations="*", consent="ask-everything"))
    path, _ = await previewed(a.ann, write("eggs"))
    proposals = Proposals(parrot.run(), a.authority, actor=a.policy.acting_as(Principal("bob")))
    await answer(proposals, *await proposals.waiting())
    await result_of(a.ann, path)
    trail = [(entry.decision, entry.principal) for entry in await a.policy.audit()]
    assert trail == [("offered", "ann"), *decisions]


async def test_what_a_reviewer_adds_is_not_told_through_a_partial_view(node, reviewer):
    a = await node(visible=own_notes)
    run_id = await post(a.ann, plan(write("eggs")), session_id="s")
    await a.ann.until(run_id, "preview")
    async with reviewer.revise(*await reviewer.waiting()) as tx:
        await tx.call(Write(note="b", text=f"More on {SECRET}"))
        (await tx.commit()).unwrap()
    assert (await a.ann.until(run_id, "result"))["committed"]
    assert (await a.ann.read("/sessions/s"))["turns"][0]["operations"] == [write("eggs")]
