"""The tools that need no approval. A `Failure` that one raises is reported to the model."""

from functools import partial
from typing import Any

import attrs
from mcp.types import CallToolResult

from sergent.authority.patch import document_of
from sergent.authority.shared import SharedSceneAuthority, committer_of
from sergent.errors import Failure, Reject
from sergent.ids import ID_PATTERN
from sergent.mcp import results, tools
from sergent.mcp.transactions import MAX_CALLS, OpenTransactions
from sergent.policy import Actor
from sergent.policy.unrestricted import Unrestricted, made_by
from sergent.review.diff import patch_diff
from sergent.review.proposal import Proposal
from sergent.review.proposals import Proposals, keys_in_use
from sergent.transaction.step import Step
from sergent.transaction.toolkit import Toolkit, rules_of

_MOST_COMMITS = 50


@attrs.frozen
class ToolCalls:
    """Carries out tool calls for one principal."""

    kit: Toolkit[Any]
    """The Toolkit, with only the Operations that the principal is granted."""
    authority: SharedSceneAuthority[Any]
    actor: Actor | Unrestricted
    open: OpenTransactions

    @property
    def proposals(self) -> Proposals[Any]:
        actor: Any = self.actor
        return Proposals(self.kit, self.authority, actor=actor)

    async def begin(self, request: str) -> CallToolResult:
        metadata = await keys_in_use(self.proposals)
        metadata |= {"request": request} if request else {}  # for history to show
        opening = self.actor.begin(self.kit, self.authority, request, metadata=metadata)
        return results.data_result(transaction=await self.open.open(self.actor.principal, opening))

    async def step(self, name: str, given: dict[str, Any]) -> CallToolResult:
        """Call one of the Toolkit's Operations or lookups."""
        id = given.pop(tools.TRANSACTION, None)
        if not tools.needs_transaction(self.kit, rules_of(self.kit).decoder.decoders[name].model):
            async with self.actor.begin(self.kit, self.authority) as alone:
                step = await alone.call(name, given)
                await alone.commit()  # which writes nothing, and makes its record a success
            return _step_result(step)
        if not isinstance(id, str):
            raise Reject(f"{name} needs a transaction. Call begin, and give what it returns.")
        async with self.open.using(id, self.actor.principal) as entry:
            if entry is None:
                raise _not_open(*await self._proposal_and_revision(id))
            if len(entry.transaction.steps) >= MAX_CALLS:
                message = f"A transaction takes at most {MAX_CALLS:,} calls. Commit or discard it."
                raise Failure(message, kind="limit_exceeded")
            return _step_result(await entry.transaction.call(name, given))

    async def preview(self, id: str) -> CallToolResult:
        async with self.open.using(id, self.actor.principal) as entry:
            if entry is None:
                return await self.outcome(id)
            problems, patch = await entry.transaction.problems(), entry.transaction.patch
        diff = results.shortened(patch_diff(document_of(patch)))
        text = f"Staged, and not yet committed:\n{diff}" if diff else "Nothing is staged."
        if problems:
            text += f"\nIt cannot be committed as it is: {results.shortened(' '.join(problems))}"
        return results.message_result(text)

    async def discard(self, id: str) -> CallToolResult:
        async with self.open.using(id, self.actor.principal) as entry:
            if entry:
                await self.open.close(entry)
            else:
                proposal, revision = await self._proposal_and_revision(id)
                if not (proposal and proposal.status == "waiting"):
                    raise _not_open(proposal, revision)
                await self.proposals.decline(proposal)
        return results.message_result("Discarded. Nothing was changed.")

    async def history(self, limit: int, before: int | None) -> CallToolResult:
        committer, latest = committer_of(self.authority), await self.actor.read(self.authority)
        first = await committer.off_loop(committer.ledger.oldest)
        last = latest.revision if before is None else max(min(before - 1, latest.revision), first)
        after = max(last - min(limit, _MOST_COMMITS), first)
        commits = await self.authority.ahistory(after=after, limit=last - after)
        return results.message_result(
            await committer.off_loop(partial(results.history, commits, first))
        )

    async def outcome(self, id: str) -> CallToolResult:
        """Report that a closed transaction was committed or is waiting. Otherwise raise."""
        proposal, revision = await self._proposal_and_revision(id)
        if revision:
            return results.committed(revision)
        if proposal and proposal.status == "waiting":
            return results.waiting(id)
        raise _not_open(proposal, revision)

    async def _proposal_and_revision(self, id: str) -> tuple[Proposal | None, int | None]:
        """Find a transaction's proposal and commit. Another principal's are not revealed."""
        principal, committer = self.actor.principal, committer_of(self.authority)
        proposal = await self.proposals.get(id)
        if proposal and proposal.author == principal:
            return proposal, proposal.revision  # a reviewer may have become the commit's author
        revision = await committer.revision_of(id) if ID_PATTERN.fullmatch(id) else None
        entry = await committer.entry_of(id) if revision and principal else None
        # A pruned or erased commit has no known author. Report it, or the model may repeat it.
        if entry and principal and not (entry.erased or made_by(entry, principal)):
            return None, None
        return None, revision


def _not_open(proposal: Proposal | None, revision: int | None) -> Reject:
    if revision:
        what = f"That transaction was committed, as revision {revision}."
    elif proposal and proposal.status == "waiting":
        what = "That transaction waits for a person's approval, and can no longer be changed."
    elif proposal:
        what = f"That transaction was {proposal.status}, and changed nothing."
    else:
        what = "You have no such open transaction. One that has ended or expired is gone."
    return Reject(f"{what} For new work, call begin.", kind="not_found")


def _step_result(step: Step) -> CallToolResult:
    return results.message_result(step.text) if step.ok else results.error_result(step.text)
