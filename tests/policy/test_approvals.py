import json

import anyio
import pytest

import sergent as sg
from sergent.policy import Forbidden
from tests.policy.acting import RUN, attempt, decisions, proposal, regrant, revision, rewritten
from tests.policy.bank import NOTE, PAY, Email, Gated, Note, Pay, Touch, new_bank, run_on

pytestmark = pytest.mark.anyio


async def test_each_consent_mode_asks_about_its_own_risks(policy, bank, ann):
    async def asked_under(consent):
        asked = []
        await regrant(policy, ann, operations="*", consent=consent)

        def approve(preview):
            asked.append(type(preview.operations[0]))
            return True

        for operation in (Touch(), NOTE, Email(to="a"), PAY):
            assert (await attempt(ann, bank, operation, approve=approve)).committed
        return asked

    assert await asked_under("ask-everything") == [Note, Email, Pay]
    assert await asked_under("edit-enabled") == [Email, Pay]
    assert await asked_under("autonomous") == []


async def test_no_approver_means_no(policy, bank, ann):
    result = await attempt(ann, bank, NOTE, Email(to="a"))
    assert (result.error.kind, result.effects) == ("approval_required", ())
    patch = await proposal(ann, bank, PAY)
    assert await ann.needs_approval(patch)
    assert (await ann.commit_patch(RUN, bank, patch)).error.kind == "approval_required"
    assert await revision(bank) == 0
    assert await decisions(policy) == ["offered", "denied", "offered", "denied"]


async def test_only_true_approves(policy, bank, ann):
    assert (await attempt(ann, bank, PAY, approve=lambda _: "yes")).error.kind == "declined"
    assert (await attempt(ann, bank, PAY, approve=lambda _: 1 / 0)).error.kind == "internal_error"
    assert await decisions(policy) == ["offered", "declined", "offered"]


async def test_consent_that_tightens_in_flight_holds(policy, bank, ann):
    model = Gated([NOTE])
    async with anyio.create_task_group() as group:
        handle = await ann.start(run_on(model), bank, "Go", task_group=group)
        await model.called()
        await regrant(policy, ann, operations="*", consent="ask-everything")
        model.release.set()
    assert (await handle).error.kind == "approval_required"


async def test_other_guards_are_not_told_of_an_approval_that_nobody_gave(policy, ann):
    seen = []
    bank = policy.authority(new_bank(), name="b", guards=[lambda each: seen.append(each.approved)])
    for operation in (NOTE, PAY):
        await attempt(ann, bank, operation, approve=lambda _: True)
    assert seen == [False, True]


async def test_an_approved_patch_sent_twice_commits_once(policy, bank, ann, bob):
    patch = await proposal(ann, bank, PAY)
    await bob.approve(bank, patch)
    assert not await ann.needs_approval(patch)
    assert (await ann.commit_patch(RUN, bank, patch)).revision == 1
    await regrant(policy, bob, operations="*", undo="any")
    await bob.undo(bank, 1)  # the Patch's rows are as they were, so it would apply again
    again = await ann.commit_patch(RUN, bank, patch)
    assert (again.revision, again.terminal_metadata) == (1, {"repeated": True})
    renamed = rewritten(patch, run_id=sg.run_id_from("another"))
    assert (await ann.commit_patch(RUN, bank, renamed)).error.kind == "approval_required"
    assert (await bank.aread()).scene == new_bank()


async def test_a_patch_edited_after_approval_is_not_approved(bank, ann, bob):
    patch = await proposal(ann, bank, PAY)
    await bob.approve(bank, patch)
    with pytest.raises(sg.InvalidPatch):
        RUN.load_patch(patch.to_json().replace('"amount":30', '"amount":99'))
    greedy = json.loads((await proposal(ann, bank, Pay(account="a", amount=99))).to_json())
    content = {key: greedy[key] for key in ("operations", "rows", "outcome", "preview")}
    edited = rewritten(patch, **content)
    assert (await ann.commit_patch(RUN, bank, edited)).error.kind == "approval_required"
    assert (await ann.commit_patch(RUN, bank, patch)).scene.accounts["a"].balance == 70


async def test_an_approval_does_not_cover_a_run_that_could_be_rebased(bank, ann):
    same = {"run_id": sg.run_id_from("x"), "now": (await proposal(ann, bank, NOTE)).now}
    patch = (await attempt(ann, bank, PAY, commit=False, **same)).patch
    await ann.approve(bank, patch)
    result = await attempt(ann, bank, PAY, **same)
    assert (result.patch.digest, result.error.kind) == (patch.digest, "approval_required")


async def test_an_approver_must_hold_the_operations_then_and_at_commit(policy, bank, ann, bob):
    patch = await proposal(ann, bank, PAY)
    await bob.approve(bank, patch)
    await regrant(policy, bob, operations=[Note])
    assert (await ann.commit_patch(RUN, bank, patch)).error.kind == "approval_required"
    for review in (bob.approve, bob.decline):
        with pytest.raises(Forbidden, match="not granted pay"):
            await review(bank, patch)


async def test_a_decline_is_final(policy, bank, ann, bob):
    patch = await proposal(ann, bank, PAY)
    await bob.approve(bank, patch)
    await regrant(policy, ann)
    with pytest.raises(Forbidden, match="not granted pay"):  # its author may only withdraw it
        await ann.approve(bank, patch)
    await ann.decline(bank, patch)
    await regrant(policy, ann, operations="*", consent="autonomous")
    assert (await ann.commit_patch(RUN, bank, patch)).error.kind == "declined"


async def test_nobody_is_asked_about_what_no_approval_could_commit(policy, bank, ann):
    patch, asked = await proposal(ann, bank, PAY), []
    await regrant(policy, ann, operations=[Note])
    assert not await ann.needs_approval(patch)
    result = await ann.commit_patch(RUN, bank, patch, approve=asked.append)
    assert (result.error.kind, asked) == ("forbidden", [])
