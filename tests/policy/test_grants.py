import anyio
import pytest

import sergent as sg
from sergent.flows import invoke, parallel
from sergent.policy import Forbidden, Grant, Policy, Principal
from tests.policy.acting import RUN, attempt, proposal, regrant, revision, rewritten
from tests.policy.bank import NOTE, PAY, Bank, Gated, Note, Pay, Touch, new_bank, run_on, scripted

pytestmark = pytest.mark.anyio


async def test_an_operation_that_was_not_offered_is_unseen_and_cannot_commit(policy, bank, ann):
    await regrant(policy, ann, operations=[Note], consent="autonomous")
    run = scripted([PAY], examples=[("Pay up", [PAY]), ("Greet", [NOTE])])
    result = (await invoke(run, bank, "Go", actor=ann)).result
    [request] = run.model.requests
    assert "pay" not in (request.schema_json + str(request.messages)).lower()
    assert "Greet" in str(request.messages)
    assert result.error.kind == "schema_validation_failed"
    assert await revision(bank) == 0


async def test_the_ceiling_bounds_every_grant(policy_store):
    policy = Policy(ceiling=Grant(operations=[Note, "pay"], undo="own"), store=policy_store)
    bank, ann = policy.authority(new_bank(), name="bank"), policy.acting_as(Principal("ann"))
    await regrant(policy, ann, operations="*", edit=True, undo="any", consent="autonomous")
    assert await ann.offered(RUN) == (Note, Pay)
    assert (await attempt(ann, bank, PAY)).error.kind == "approval_required"
    with pytest.raises(Forbidden, match="edit by hand"):
        async with ann.edit(bank) as draft:
            draft.scene.accounts.clear()


async def test_with_nothing_granted_no_model_is_called(policy, bank, ann):
    await regrant(policy, ann)
    run = scripted([NOTE])
    with pytest.raises(Forbidden, match="granted none"):
        await invoke(run, bank, "Go", actor=ann)
    assert run.model.requests == []


async def test_a_revocation_holds_for_a_run_in_flight(policy, bank, ann):
    model = Gated([NOTE])
    async with anyio.create_task_group() as group:
        handle = await ann.start(run_on(model), bank, "Go", task_group=group)
        await model.called()
        await regrant(policy, ann, operations=[Touch])
        model.release.set()
    result = await handle
    assert (result.error.kind, result.error.metadata) == ("forbidden", {"operations": ["note"]})
    assert await revision(bank) == 0
    last = (await policy.audit())[-1]
    assert (last.decision, last.principal, last.run_id) == ("denied", "ann", result.run_id)


async def test_a_revocation_holds_while_the_approver_thinks(policy, bank, ann):
    async def approve(preview):
        await regrant(policy, ann, operations=[Note])
        return True

    assert (await attempt(ann, bank, PAY, approve=approve)).error.kind == "forbidden"


async def test_a_revocation_holds_for_a_stored_patch(policy, bank, ann):
    patch = await proposal(ann, bank, NOTE)
    await regrant(policy, ann)
    assert (await ann.commit_patch(RUN, bank, patch)).error.kind == "forbidden"
    await regrant(policy, ann, operations=[Note])
    assert (await ann.commit_patch(RUN, bank, patch)).committed


async def test_going_straight_to_the_engine_commits_nothing(bank, ann):
    claim = {"principal": "ann", "tenant": None}
    assert (await attempt(None, bank, NOTE, metadata=claim)).error.kind == "forbidden"
    patch = await proposal(ann, bank, NOTE)
    assert (await sg.commit_patch(RUN, bank, patch)).error.kind == "forbidden"
    with pytest.raises(Forbidden, match="no principal"):
        async with bank.aedit(metadata=claim) as draft:
            draft.scene.accounts.clear()
    assert await revision(bank) == 0


async def test_a_write_started_from_inside_a_run_does_not_inherit_its_principal(bank, ann):
    nested = []

    async def approve(preview):
        nested.append(await attempt(None, bank, NOTE))
        return True

    assert (await attempt(ann, bank, PAY, approve=approve)).committed
    assert nested[0].error.kind == "forbidden"


async def test_metadata_cannot_name_another_principal(bank, ann):
    await attempt(ann, bank, NOTE, metadata={"principal": "root", "ticket": 7})
    [commit] = await bank.ahistory()
    assert commit.metadata == {"principal": "ann", "tenant": None, "ticket": 7}


async def test_a_patch_commits_only_as_its_author(bank, ann, bob):
    patch = await proposal(ann, bank, NOTE)
    with pytest.raises(Forbidden, match="another principal"):
        await bob.commit_patch(RUN, bank, patch)
    with pytest.raises(Forbidden, match="another principal"):
        await ann.commit_patch(RUN, bank, rewritten(patch, metadata={"principal": "root"}))


async def test_another_principal_s_run_id_is_not_answered_as_a_repeat(bank, ann, bob):
    first, patch = await attempt(ann, bank, NOTE), await proposal(bob, bank, NOTE)
    for deed in (
        lambda: attempt(bob, bank, NOTE, run_id=first.run_id),
        lambda: bob.commit_patch(RUN, bank, rewritten(patch, run_id=first.run_id)),
    ):
        with pytest.raises(Forbidden, match="this Run ID"):
            await deed()
    again = await attempt(ann, bank, NOTE, run_id=first.run_id)
    assert again.terminal_metadata == {"repeated": True}


async def test_edit_and_undo_are_granted_apart(policy, bank, ann, bob):
    await regrant(policy, ann, edit=True, undo="own")
    async with ann.edit(bank) as draft:
        draft.scene.accounts["b"].balance = 6
    with pytest.raises(Forbidden, match="edit by hand"):
        async with bob.edit(bank) as draft:
            draft.scene.accounts.clear()
    await attempt(bob, bank, NOTE)
    for actor, number in ((ann, 2), (bob, 2), (bob, 1)):
        with pytest.raises(Forbidden, match=f"undo revision {number}"):
            await actor.undo(bank, number)
    assert await ann.undo(bank, 1) == 3
    await regrant(policy, ann, undo="any")
    assert await ann.undo(bank, 2) == 4
    assert (await ann.read(bank)).scene == new_bank()


async def test_of_rival_changes_to_a_grant_one_wins(policy, ann):
    grants = [Grant(operations=[f"call_{index}"]) for index in range(4)]
    outcomes = await parallel(
        [lambda each=each: policy.set_grant(ann.principal, each, version=0) for each in grants]
    )
    assert sum(isinstance(outcome, sg.Conflict) for outcome in outcomes) == 3
    assert await policy.grant_of(ann.principal) == (grants[outcomes.index(1)], 1)
    assert len(await policy.audit()) == 1


async def test_a_mistaken_call_raises_and_decides_nothing(policy, bank, ann):
    for call, remedy in (
        (lambda: policy.set_grant(ann.principal, None, version=0), "Give a Grant"),
        (lambda: policy.set_grant(ann.principal, Grant(), version=0, by=""), "by="),
        (lambda: policy.grant_of("ann"), "Give a Principal"),
        (lambda: ann.approve(bank, "{}"), "load_patch"),
        (lambda: ann.start(RUN, bank, "Go", approve=lambda: True), "preview"),
    ):
        with pytest.raises((TypeError, ValueError), match=remedy):
            await call()
    assert await policy.audit() == []


@pytest.mark.parametrize("wrong", [NOTE, Bank])
def test_a_grant_lists_only_operation_classes_and_names(wrong):
    with pytest.raises(TypeError, match="Operation classes or their wire names"):
        Grant(operations=[wrong])


def test_a_governed_scene_takes_no_store_of_its_own():
    with pytest.raises(TypeError, match="Give the store to the policy"):
        Policy(ceiling=Grant()).authority(new_bank(), store=object())


async def test_a_scene_keeps_its_name_and_a_policy_needs_no_store():
    policy = Policy(ceiling=Grant(operations="*"), default=Grant(operations="*"))
    bank = policy.authority(new_bank(), name="bank")
    assert bank.scene_id == sg.SharedSceneAuthority(new_bank(), name="bank").scene_id
    assert (await attempt(policy.acting_as(Principal("ann")), bank, NOTE)).committed


async def test_an_ungoverned_scene_is_refused(ann):
    for scene in (new_bank(), sg.SharedSceneAuthority(new_bank())):
        with pytest.raises(ValueError, match=r"policy\.authority"):
            await attempt(ann, scene, NOTE)


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: Grant(operations="note"),
        lambda: Grant(consent="sometimes"),
        lambda: Grant(edit="no"),
        lambda: Principal(""),
        lambda: Principal("ann\n"),
        lambda: Principal(7),
        lambda: Principal("ann", tenant=""),
        lambda: Policy(ceiling=Grant(), default=[Note]),
        lambda: Policy(ceiling=[Note]),
        lambda: Policy(ceiling=Grant(), store="sqlite://"),
        lambda: Policy(ceiling=Grant()).acting_as("ann"),
    ],
)
def test_a_wiring_mistake_raises_at_once(mistake):
    with pytest.raises((TypeError, ValueError)):
        mistake()


async def test_a_snapshot_older_than_the_history_serves_as_a_base():
    policy = Policy(ceiling=Grant(operations="*"), default=Grant(operations="*"))
    ann = policy.acting_as(Principal("ann"))
    bank = policy.authority(new_bank(), policy="rebase", history_limit=1)
    seen = await ann.read(bank)
    for _ in range(3):
        assert (await attempt(ann, bank, Touch())).committed
    assert (await attempt(ann, bank, NOTE, base=seen)).revision == 4
    again = await attempt(ann, bank, NOTE, base=seen, run_id=sg.run_id_from("maybe a repeat"))
    assert again.error.kind == "patch_expired"
