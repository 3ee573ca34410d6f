"""The last stages of a Run or a Transaction: the approval and the commit."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any, Literal

from sergent.authority.committer import Checked, Committed, Committer, Repeat, Write
from sergent.authority.ledger import Entry
from sergent.authority.patch import (
    Patch,
    Preview,
    closing_message_of,
    is_of_one_plan_run,
    plan_of,
    rehearsal_of,
)
from sergent.authority.patch_merging import stored_base
from sergent.authority.rebase import check_patch
from sergent.authority.rehearsal import PlanRules
from sergent.authority.snapshot import Version
from sergent.errors import Conflict, Failure
from sergent.lifecycle.lifecycle import Lifecycle, NothingToCommit
from sergent.lifecycle.pacing import is_crowded, wait_in_queue
from sergent.lifecycle.repeats import RunIdUse, refuse_other_work, with_proposal
from sergent.tuples import new_tuple

Approve = Callable[[Preview[Any]], bool | Awaitable[bool]]

NOT_ASKED: Any = object()
"""What a policy's `approve` returns to let a plan commit without recording it as approved."""


async def commit_rehearsed(
    life: Lifecycle,
    committer: Committer | None,
    rules: PlanRules,
    approve: Approve | None,
    use: RunIdUse,
    *,
    stored: bool = False,
) -> None:
    """Ask for approval, and commit `life.facts.patch`.

    `committer` is `None` for a plain Scene, which has no authority. `stored` means that the Patch
    was given to `commit_patch`, and so must be replayed even if the Scene is unchanged.
    """
    facts, patch = life.facts, life.facts.patch
    assert patch
    approved = approve is not None and await _ask_approval(life, approve, patch)
    old_base = await stored_base(committer, patch) if committer and stored else None
    life.checkpoint("before_commit")
    life.enter("commit")
    if committer is None:
        facts.committed = _plain_commit(patch)
        return

    proposed = plan_of(patch)

    def check(head: Version) -> Checked:
        committer.check_lineage(proposed.base, head, may_be_repeat=use != "new")
        return check_patch(
            committer, rules, patch, head, stored=stored, approved=approved, old_base=old_base
        )

    def commit() -> Committed | Repeat:
        writer: Literal["patch", "run"] = "patch" if stored else "run"
        run_id, metadata = proposed.inputs.run_id, facts.inputs.metadata
        if not is_of_one_plan_run(patch):
            metadata = with_proposal(metadata, rules, proposed)
        made = committer.commit(
            new_tuple(Write, (writer, run_id, metadata, check, patch, approved, None, None))
        )
        if isinstance(made, Repeat) and (use != "request" or stored):
            refuse_other_work(made, rules, proposed, use)
        return made

    await life.under_commit_lock(committer, commit)


async def end_if_unchanged(life: Lifecycle, committer: Committer, rules: PlanRules) -> None:
    """End the Run with no commit if its plan changes and emits nothing.

    The plan is tested against the head under the commit lock, since another writer may have given
    it something to change.
    """
    patch = life.facts.patch
    assert patch
    if rehearsal_of(patch).changes or rehearsal_of(patch).effects:
        return

    def check(head: Version) -> Checked:
        replay = check_patch(committer, rules, patch, head, stored=False, approved=False)
        if replay.changes or replay.effects:
            raise Conflict("The plan changed nothing when it was made, and now it would.")
        raise NothingToCommit

    life.checkpoint("before_commit")
    write = Write("run", patch.run_id, life.facts.inputs.metadata, check, patch)
    try:
        await life.under_commit_lock(committer, partial(committer.commit, write))
    except Exception:
        life.enter("commit")  # report the failure at the same stage as for any other plan
        raise


async def _ask_approval(life: Lifecycle, approve: Approve, patch: Patch[Any]) -> bool:
    """Returns `True` if approved, and `False` if no approval was needed. A refusal raises."""
    life.checkpoint("before_commit")
    answer = approve(patch.preview)
    if inspect.isawaitable(answer):
        answer = await answer
        if is_crowded():
            await wait_in_queue()
    life.checkpoint("before_commit")
    if answer is not True and answer is not NOT_ASKED:
        raise Failure("The change was not approved, and nothing was committed.", kind="declined")
    return answer is True


async def commit_stored(
    life: Lifecycle,
    committer: Committer,
    rules: PlanRules,
    patch: Patch[Any],
    approve: Approve | None,
) -> None:
    """The stages of `commit_patch`. It has no dry run but the replay under the commit lock."""
    facts = life.facts
    facts.base = facts.base or await committer.off_loop(committer.ledger.head)
    life.enter("started")
    facts.target_chosen, facts.proposed = True, plan_of(patch)
    life.enter("patch")
    check_scene_id(patch, committer)
    facts.patch, facts.terminal_message = patch, closing_message_of(patch)
    if plan_of(patch).plan:
        use: RunIdUse = "request" if is_of_one_plan_run(patch) else "operations"
        await commit_rehearsed(life, committer, rules, approve, use, stored=True)


def check_scene_id(patch: Patch[Any], committer: Committer) -> None:
    if patch.scene_id != committer.scene_id:
        raise Failure(
            f"The Patch is for the Scene {patch.scene_id}, and this authority holds "
            f"{committer.scene_id}. Commit it to the authority that it was planned on.",
            kind="patch_validation",
        )


def _plain_commit(patch: Patch[Any]) -> Committed:
    """The commit of a Scene that has no authority, which is just the outcome of the dry run."""
    (base, inputs, _, wire, *_), (value, changes, effects, *_) = plan_of(patch), rehearsal_of(patch)
    after = Version(value, base.revision + 1, base.scene_id, fetches=base.fetches)
    entry = Entry(
        *(after.revision, inputs.run_id, "run", "plain", datetime.now(UTC)),
        *(changes, effects, wire, inputs.metadata, None),
    )
    return Committed(entry, base, after)
