"""A Transaction under a policy."""

import pytest

import sergent as sg
from sergent.policy import Forbidden, Grant, MemoryPolicyStore, Policy, Principal, SqlPolicyStore
from tests.policy.acting import regrant
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    Add,
    Board,
    Delete,
    Move,
    calls,
    committed,
    kit_with,
    new_board,
    outcome,
    revision,
)

pytestmark = pytest.mark.anyio
DELETE = Delete(card="c3")


@pytest.fixture
def policy(store):
    return Policy(
        ceiling=Grant(operations="*", consent="autonomous"),
        default=Grant(operations="*"),
        store=SqlPolicyStore(store) if store else MemoryPolicyStore(),
    )


@pytest.fixture
def board(policy, share, request):  # `share` asks for each store
    return policy.authority(new_board(), name=request.node.name, policy="rebase")


@pytest.fixture
def ann(policy, request):
    return policy.acting_as(Principal(f"ann in {request.node.name}"))


@pytest.fixture
def bob(policy, request):
    return policy.acting_as(Principal(f"bob in {request.node.name}"))


async def acted(actor, board, *made, approve=None, **options):
    async with actor.begin(KIT, board, **options) as tx:
        await calls(tx, *made)
        return await tx.commit(approve=approve)


async def proposal(actor, board, *made, kit=KIT):
    async with actor.begin(kit, board) as tx:
        await calls(tx, *made)
        return kit.load_patch(tx.patch.to_json())


async def author(board):
    return (await board.ahistory())[-1].metadata["principal"]


async def test_only_what_is_granted_is_listed_or_accepted(policy, board, ann):
    await regrant(policy, ann, operations=[Move])

    async with ann.begin(KIT, board, metadata={"principal": "root"}) as tx:
        assert [tool.name for tool in tx.tools()] == ["move", "in_column", "show", "weather"]
        await calls(tx, DONE, FINISH, DELETE)
        await tx.call("delete", {"card": "c3"})
        unknown = await tx.call("fly")

        assert [step.error.kind for step in tx.refused[:2]] == ["forbidden"] * 2
        assert "delete" not in unknown.text
        assert len((await tx.commit()).unwrap().cards) == 3
    assert await author(board) == ann.principal.id


async def test_with_no_grant_or_no_actor_nothing_commits(policy, board, ann):
    await regrant(policy, ann)

    with pytest.raises(Forbidden):
        await acted(ann, board, FINISH)
    assert outcome(await committed(board, FINISH)) == "forbidden"
    assert outcome(sg.apply_blocking(KIT, board, [FINISH])) == "forbidden"


async def test_an_actors_open_transaction_lends_its_grant_to_no_other(board, ann):
    async with ann.begin(KIT, board) as tx:
        assert outcome(await committed(board, FINISH, run_id=tx.run_id)) == "forbidden"


async def test_a_grant_that_is_withdrawn_before_the_commit_stops_it(policy, board, ann):
    async with ann.begin(KIT, board) as tx:
        await tx.call(FINISH)
        await regrant(policy, ann, operations=[Add])

        assert (outcome(await tx.commit()), await revision(board)) == ("forbidden", 0)


@pytest.mark.parametrize(
    ("call", "answer", "ends"),
    [
        (FINISH, False, "success"),
        (DELETE, None, "approval_required"),
        (DELETE, False, "declined"),
        (DELETE, True, "success"),
    ],
)
async def test_consent_is_asked_only_for_a_risk_that_needs_it(board, ann, call, answer, ends):
    approve = None if answer is None else lambda preview: answer

    assert outcome(await acted(ann, board, call, approve=approve)) == ends


async def test_a_dropped_operation_needs_no_consent(board, ann):
    async with ann.begin(KIT, board) as tx:
        risky, _ = await calls(tx, DELETE, FINISH)
        await tx.drop(risky)

        assert outcome(await tx.commit()) == "success"


async def test_an_approved_patch_commits_as_its_author_with_a_toolkit(board, ann, bob):
    patch = await proposal(ann, board, DONE, DELETE)
    assert outcome(await ann.commit_patch(KIT, board, patch)) == "approval_required"

    await bob.approve(board, patch)

    assert outcome(await acted(ann, board, Delete(card="c2"), patch=patch)) == "approval_required"
    assert outcome(await ann.commit_patch(KIT, board, patch)) == "success"
    assert await author(board) == ann.principal.id


async def test_a_reviewer_who_drops_steps_becomes_the_author(board, ann, bob):
    class Sign(sg.Operation[Board]):
        def apply(self, scene, context):
            scene.cards["c2"].title = context.metadata["principal"]

    kit = kit_with(Sign)
    patch = await proposal(ann, board, FINISH, Sign(), kit=kit)

    async with bob.begin(kit, board, patch=patch) as tx:
        await tx.drop(tx.steps[0])
        with pytest.raises(Forbidden, match="another principal"):
            await ann.commit_patch(kit, board, tx.patch)
        result = await tx.commit()

    assert result.unwrap().cards["c2"].title == await author(board) == bob.principal.id
    with pytest.raises(Forbidden, match="Another principal has committed"):
        await ann.commit_patch(kit, board, patch)


async def test_a_patch_that_is_declined_or_beyond_the_grant_cannot_be_resumed(
    policy, board, ann, bob
):
    patch = await proposal(ann, board, FINISH, DELETE)
    await regrant(policy, bob, operations=[Move])

    with pytest.raises(Forbidden, match="not granted delete"):
        await acted(bob, board, patch=patch)
    await ann.decline(board, patch)
    with pytest.raises(Forbidden, match="declined"):
        await acted(ann, board, patch=patch)


async def test_approval_is_asked_after_a_refused_step_though_consent_needs_none(board, ann):
    half_done = await acted(ann, board, FINISH, Move(card="c9", to="done"), approve=lambda _: False)
    assert outcome(half_done) == "declined"
    assert outcome(await acted(ann, board, FINISH, approve=lambda _: False)) == "success"


async def test_an_approval_of_an_open_transactions_patch_lets_it_commit(board, ann, bob):
    async with ann.begin(KIT, board) as tx:
        await tx.call(DELETE)
        await bob.approve(board, tx.patch)
        assert outcome(await tx.commit()) == "success"
