"""`commit` and `undo`: the two tools that change the Scene, each with a person's consent."""

from contextlib import suppress
from functools import partial
from typing import Any

import attrs
from mcp.types import CallToolResult

from sergent.authority.patch import Patch, document_of
from sergent.authority.shared import committer_of
from sergent.errors import Failure, Reject
from sergent.ids import random_id
from sergent.mcp import results
from sergent.mcp.calls import ToolCalls
from sergent.mcp.elicitation import Answer, Person
from sergent.mcp.transactions import OpenTransaction
from sergent.policy import Actor, Grant
from sergent.policy.grants import needing_approval
from sergent.policy.guard import classes_in
from sergent.policy.on_behalf import check_may_undo
from sergent.review.diff import changes_diff, commit_heading, patch_diff
from sergent.review.proposals import commit_to_undo, submit_undo
from sergent.review.values import quoted
from sergent.transaction.transaction import commit_as_answered

_DECLINED = "The person declined, and nothing was changed. Do not try again unless they ask."
_NO_ANSWER = "The person gave no answer, and nothing was changed."


@attrs.frozen
class CommitTools:
    """Carries out `commit` and `undo` for one principal, asking the person when it must."""

    calls: ToolCalls
    person: Person
    grant: Grant
    """The principal's grant. Its consent is the stricter of the server's and the policy's."""

    async def commit(self, id: str) -> CallToolResult:
        calls = self.calls
        while True:
            async with calls.open.using(id, calls.actor.principal) as entry:
                if entry is None:
                    return await calls.outcome(id)
                patch = await _checked_patch(entry)
                if not (patch.preview.changes or patch.preview.effects):
                    await calls.open.close(entry)
                    return results.message_result(
                        "There was nothing to change.", status="unchanged"
                    )
                if not needing_approval(self.grant, classes_in(patch)):
                    return await self._commit(entry, patch, approved=False)
                if answer := self.person.answer_to(patch.digest):
                    return await self._as_answered(entry, patch, answer)
            # The lock is free while the person decides. If the work changes, they are asked again.
            await self.person.ask(patch.digest, _question(patch))

    async def _as_answered(
        self, entry: OpenTransaction, patch: Patch[Any], answer: Answer
    ) -> CallToolResult:
        calls, actor = self.calls, self.calls.actor
        if answer == "cancel":
            raise Reject(f"{_NO_ANSWER} The transaction is still open.")
        if answer == "cannot_ask":
            await calls.proposals.submit(patch)
            await calls.open.close(entry)
            return results.waiting(patch.run_id)
        if isinstance(actor, Actor):  # for the guard, and the audit trail
            await (actor.approve if answer == "accept" else actor.decline)(calls.authority, patch)
        if answer == "accept":
            return await self._commit(entry, patch, approved=True)
        await commit_as_answered(entry.transaction, approved=False)
        raise Failure(_DECLINED, kind="declined")

    async def _commit(
        self, entry: OpenTransaction, patch: Patch[Any], *, approved: bool
    ) -> CallToolResult:
        transaction, calls = entry.transaction, self.calls
        result = await (
            commit_as_answered(transaction, approved=True) if approved else transaction.commit()
        )
        if (error := result.error) is None:
            return results.committed(result.revision)
        if error.kind == Reject.kind:  # such as a constraint: reopen it, so the model can fix it
            with suppress(Failure):
                await entry.replace(calls.actor.begin(calls.kit, calls.authority, patch=patch))
        if entry.transaction.result is None:
            raise _still_open(error.message)
        retry = " Call commit again to learn whether it stands." * (error.kind == "commit_unknown")
        trace = {"traceback": error.metadata.get("traceback", "")}
        raise Failure(error.message + retry, kind=error.kind, metadata=trace)

    async def undo(self, revision: int) -> CallToolResult:
        actor, authority = self.calls.actor, self.calls.authority
        await actor.read(authority)
        undone = await commit_to_undo(authority, revision)
        await check_may_undo(actor, undone)
        # The Run ID is also the question's subject, so one approval makes at most one commit.
        run_id = self.person.asked_about or random_id("run")
        if self.grant.consent != "autonomous":
            if not self.person.answer_to(run_id):
                show = partial(changes_diff, undone.changes, undone=True)
                diff = await committer_of(authority).off_loop(show)
                await self.person.ask(run_id, f"Undo this?\n{commit_heading(undone)}\n\n{diff}")
            answer = self.person.answer_to(run_id)
            if answer == "cannot_ask":
                return results.waiting((await submit_undo(self.calls.proposals, run_id, undone)).id)
            if answer != "accept":
                raise Failure(_DECLINED if answer == "decline" else _NO_ANSWER, kind="declined")
        return results.committed(await actor.undo(authority, revision, run_id=run_id))


async def _checked_patch(entry: OpenTransaction) -> Patch[Any]:
    """Return the Patch, or refuse now, so that nobody is asked about work that cannot commit."""
    if problems := await entry.transaction.problems():
        raise _still_open(results.shortened(" ".join(problems)))
    return entry.transaction.patch


def _still_open(problem: str) -> Reject:
    return Reject(
        f"It cannot be committed: {problem} The transaction is still open, so mend it and commit "
        "again, or discard it."
    )


def _question(patch: Patch[Any]) -> str:
    purpose = f"\nThe assistant says that it is for: {quoted(patch.request)}" * bool(patch.request)
    return f"Commit these changes?{purpose}\n\n{patch_diff(document_of(patch))}"
