import asyncio
import json
import subprocess
import sys
import threading

import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.authority import proposal_table
from sergent.policy import Forbidden, Grant, Policy, Principal, SqlPolicyStore
from sergent.review import Proposals
from sergent.stores.store import database_of
from tests.needs import ROOT
from tests.review.desk import KIT, Assign, Close, Open, desk_in, new_desk, owners, patch_of

pytestmark = pytest.mark.anyio
ANN_GETS_T1 = Assign(ticket="t1", owner="ann")


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["memory", "sqlite", "postgres"])
def open_desk(request, open_store):
    """Each call gives the authority of another process, where there is a store."""
    if request.param == "memory":
        made = {}
        return lambda **options: made.setdefault("desk", desk_in(None, **options))
    url = request.getfixturevalue(f"{request.param}_url")
    return lambda **options: desk_in(open_store(url), **options)


async def submitted(desk, *operations, **options):
    return await Proposals(KIT, desk).submit(await patch_of(desk, *operations, **options))


async def test_another_process_lists_shows_and_approves(open_desk):
    made = await submitted(open_desk(), ANN_GETS_T1, Close(ticket="t2"))
    desk = open_desk()
    proposals = Proposals(KIT, desk)
    assert await proposals.waiting() == [made]
    assert (made.status, made.request, made.author) == ("waiting", "Tidy up", None)
    assert '~ tickets t1 (Printer)\n    owner: null -> "ann"' in made.diff
    assert await owners(desk) == {"t1": None, "t2": None}

    commit = await proposals.approve(made)
    assert (commit.revision, commit.run_id) == (1, made.id)
    assert [effect.data for effect in commit.effects] == [{"closed": "Door"}]
    assert await owners(desk) == {"t1": "ann"}
    assert await proposals.waiting() == []
    after = await proposals.get(made.id)
    assert (after.status, after.revision, after.patch, after.diff) == ("committed", 1, None, "")
    assert (await proposals.approve(made)).revision == 1  # a retry
    with pytest.raises(sg.Reject, match="was committed, as revision 1"):
        await proposals.decline(made)


async def test_a_declined_proposal_cannot_be_approved_or_submitted_again(open_desk):
    desk = open_desk()
    proposals, patch = Proposals(KIT, desk), await patch_of(desk, ANN_GETS_T1)
    made = await proposals.submit(patch)
    await Proposals(KIT, open_desk()).decline(made)
    await proposals.decline(made)  # a retry
    with pytest.raises(sg.Failure) as raised:
        await proposals.approve(made)
    assert raised.value.kind == "not_pending"
    assert (await proposals.submit(patch)).status == "declined"
    assert (await desk.aread()).revision == 0


async def test_an_answer_holds_only_for_the_content_that_was_read(open_desk):
    desk, run_id = open_desk(), sg.run_id_from("one")
    proposals = Proposals(KIT, desk)
    first = await submitted(desk, ANN_GETS_T1, run_id=run_id)
    second = await submitted(desk, Close(ticket="t1"), run_id=run_id)
    for answer in (proposals.approve, proposals.decline):
        with pytest.raises(sg.Failure, match="replaced"):
            await answer(first)
    assert await proposals.waiting() == [second]
    assert (await desk.aread()).revision == 0


async def test_one_that_cannot_commit_goes_on_waiting(open_desk):
    refusals = ["Not today."]
    desk = open_desk(guards=[lambda commit: refusals.pop() if refusals else None])
    proposals, made = Proposals(KIT, desk), await submitted(desk, ANN_GETS_T1)
    with pytest.raises(sg.Failure, match="Not today"):
        await proposals.approve(made)
    async with desk.aedit() as draft:
        draft.scene.tickets["t1"].owner = "bob"
    with pytest.raises(sg.Conflict, match="tickets/t1"):
        await proposals.approve(made)
    assert await proposals.waiting() == [made]


async def test_a_reviewer_leaves_a_change_out(open_desk):
    made = await submitted(open_desk(), ANN_GETS_T1, Close(ticket="t2"))
    desk = open_desk()
    proposals = Proposals(KIT, desk)
    async with proposals.revise(made) as tx:
        await tx.drop(tx.steps[1])
    assert await proposals.waiting() == [made]
    async with proposals.revise(made) as tx:
        await tx.drop(tx.steps[1])
        assert (await tx.commit()).committed
    assert await owners(desk) == {"t1": "ann", "t2": None}
    with pytest.raises(sg.Failure, match="has committed other Operations"):
        await proposals.approve(made)
    assert await proposals.waiting() == []


async def test_a_revision_of_what_was_declined_meanwhile_does_not_commit(open_desk):
    desk = open_desk()
    proposals, made = Proposals(KIT, desk), await submitted(desk, ANN_GETS_T1)
    async with proposals.revise(made) as tx:
        await proposals.decline(made)
        assert (await tx.commit()).error.kind == "not_pending"


async def test_a_refusal_that_comes_during_the_commit_loses(open_store, database_url):
    inside, go_on = threading.Event(), threading.Event()

    def hold(commit):
        inside.set()
        go_on.wait(30)

    other = Proposals(KIT, desk_in(open_store(database_url)))
    desk = desk_in(open_store(database_url), guards=[hold])
    made = await submitted(desk, ANN_GETS_T1)
    approving = asyncio.create_task(Proposals(KIT, desk).approve(made))
    await asyncio.to_thread(inside.wait, 30)
    assert await other.waiting() == [made]
    declining = asyncio.create_task(other.decline(made))
    go_on.set()
    assert (await approving).revision == 1
    with pytest.raises(sg.Reject, match="was committed"):
        await declining


@pytest.mark.slow
async def test_a_reviewer_that_dies_in_the_commit_loses_nothing(open_store, database_url):
    desk = desk_in(open_store(database_url))
    made = await submitted(desk, ANN_GETS_T1)
    script = f"""
import asyncio, os
from sergent.review import Proposals
from sergent.stores import SqlStore
from tests.review.desk import KIT, desk_in
proposals = Proposals(KIT, desk_in(SqlStore({database_url!r}), guards=[lambda _: os._exit(9)]))
asyncio.run(proposals.approve(asyncio.run(proposals.waiting())[0]))
"""
    died = await asyncio.to_thread(subprocess.run, [sys.executable, "-c", script], cwd=ROOT)
    assert died.returncode == 9
    assert await Proposals(KIT, desk).waiting() == [made]
    assert (await Proposals(KIT, desk).approve(made)).revision == 1


async def test_a_patch_that_was_committed_another_way_no_longer_waits(open_desk):
    desk = open_desk()
    proposals, made = Proposals(KIT, desk), await submitted(desk, ANN_GETS_T1)
    await sg.commit_patch(KIT, desk, KIT.load_patch(made.patch))
    assert await proposals.waiting() == []
    with pytest.raises(sg.Reject, match="was committed"):
        await proposals.decline(made)


async def test_how_many_wait_is_bounded(open_desk, monkeypatch):
    monkeypatch.setattr(proposal_table, "MAX_WAITING", 2)
    desk = open_desk()
    first = await submitted(desk, ANN_GETS_T1)
    await submitted(desk, ANN_GETS_T1)
    with pytest.raises(sg.Failure, match="2 proposals waiting"):
        await submitted(desk, ANN_GETS_T1)
    await Proposals(KIT, desk).decline(first)
    await submitted(desk, ANN_GETS_T1)
    assert len(await Proposals(KIT, desk).waiting()) == 2


async def test_one_that_has_expired_cannot_commit(open_desk):
    desk = open_desk()
    proposals = Proposals(KIT, desk)
    made = await proposals._submit(await patch_of(desk, ANN_GETS_T1), -1)
    assert (await proposals.get(made.id)).status == "expired"
    assert await proposals.waiting() == []
    with pytest.raises(sg.Failure):
        await proposals.approve(made)
    assert (await desk.aread()).revision == 0


async def test_what_is_no_proposal_for_this_scene_is_refused():
    desk, other = desk_in(None), sg.SharedSceneAuthority(new_desk())
    proposals = Proposals(KIT, desk)
    with pytest.raises(sg.Failure, match="is for the Scene"):
        await proposals.submit(await patch_of(other, ANN_GETS_T1))
    with pytest.raises(sg.Reject, match="no Operations"):
        await proposals.submit(await patch_of(desk))
    assert await proposals.get("no\0such") is None


async def test_reading_adds_no_table_and_a_newer_format_is_named(store):
    desk, database = desk_in(store), database_of(store)
    assert await Proposals(KIT, desk).waiting() == []
    assert not database.read(lambda c: sa.inspect(c).has_table("sergent_proposals"))
    await submitted(desk, ANN_GETS_T1)
    body = {"body": json.dumps({"format": "sergent.proposal.v2"})}
    database.write(lambda c: c.execute(sa.text("UPDATE sergent_proposals SET body = :body"), body))
    with pytest.raises(sg.Failure, match="Upgrade Sergent"):
        await Proposals(KIT, desk).waiting()


async def test_under_a_policy_only_who_is_granted_the_work_answers(store):
    everything = Grant(operations="*", consent="ask-everything")
    policy = Policy(ceiling=everything, default=everything, store=SqlPolicyStore(store))
    desk = policy.authority(new_desk(), name="desk", policy="rebase")
    ann, bob, cy = (policy.acting_as(Principal(name)) for name in ("ann", "bob", "cy"))
    await policy.set_grant(cy.principal, Grant(operations=[Open]), version=0)
    with pytest.raises(ValueError, match="actor="):
        Proposals(KIT, desk)

    patch = await patch_of(desk, Close(ticket="t1"), begin=ann.begin)
    with pytest.raises(Forbidden, match="another principal"):
        await Proposals(KIT, desk, actor=bob).submit(patch)
    made = await Proposals(KIT, desk, actor=ann).submit(patch)
    assert made.author == Principal("ann")
    outsider = Proposals(KIT, desk, actor=cy)
    for answer in (outsider.approve, outsider.decline):
        with pytest.raises(Forbidden, match="not granted close"):
            await answer(made)

    commit = await Proposals(KIT, desk, actor=bob).approve(made)
    assert (commit.metadata["principal"], commit.metadata["approved_by"]) == ("ann", "bob")
    trail = [(each.decision, each.principal) for each in await policy.audit()]
    assert trail[-2:] == [("approved", "bob"), ("allowed", "ann")]

    patch = await patch_of(
        desk, Open(ticket="t3", title="Lamp"), Close(ticket="t2"), begin=ann.begin
    )
    made = await Proposals(KIT, desk, actor=ann).submit(patch)
    async with Proposals(KIT, desk, actor=bob).revise(made) as tx:
        await tx.drop(tx.steps[1])
        assert (await tx.commit(approve=lambda preview: True)).metadata["principal"] == "bob"
    assert await outsider.waiting() == []


async def test_another_tenant_sees_none(sqlite_store):
    grant = Grant(operations="*")
    policy = Policy(
        ceiling=grant, default=grant, store=SqlPolicyStore(sqlite_store), multi_tenant=True
    )
    desk = policy.authority(new_desk(), name="desk", tenant="a")
    ann, eve = (policy.acting_as(Principal("ann", tenant=tenant)) for tenant in "ab")
    made = await Proposals(KIT, desk, actor=ann).submit(
        await patch_of(desk, ANN_GETS_T1, begin=ann.begin)
    )
    theirs = Proposals(KIT, desk, actor=eve)
    for attempt in (
        theirs.waiting(),
        theirs.get(made.id),
        theirs.approve(made),
        theirs.decline(made),
    ):
        with pytest.raises(Forbidden, match="another tenant"):
            await attempt
