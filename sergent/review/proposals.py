"""`Proposals`: submitting, listing and answering the changes that wait for one Scene.

A proposal is marked as committed inside the commit's own transaction. So of an approval and a
refusal that race, exactly one wins, and a crash leaves it either waiting or committed.
"""

from collections.abc import AsyncIterator, Callable, Container, Iterator
from contextlib import AbstractContextManager, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

import anyio.to_thread

from sergent.authority.committer import PendingCommit, one_more_guard
from sergent.authority.edits import erased_for_good
from sergent.authority.erasing import refuse_if_erased
from sergent.authority.history import Commit, left_out_of
from sergent.authority.patch import Patch, plan_of
from sergent.authority.proposal_table import ProposalRow
from sergent.authority.shared import SharedSceneAuthority, committer_of
from sergent.errors import Conflict, Failure, Reject
from sergent.ids import ID_PATTERN
from sergent.lifecycle.committing import check_scene_id
from sergent.lifecycle.result import RunResult
from sergent.policy.actor import Actor, actor_on
from sergent.policy.grants import Principal
from sergent.policy.on_behalf import check_is_author, check_may_undo
from sergent.policy.unrestricted import Unrestricted, acting_on
from sergent.proposals.context import KEYS
from sergent.review.diff import changes_diff
from sergent.review.proposal import Proposal, author_key, drawn_keys, new_row, proposal_of
from sergent.run.configured import PlanCapableRun
from sergent.scene.fingerprint import fingerprint
from sergent.transaction.opening import check_offers, check_scene_type
from sergent.transaction.toolkit import Toolkit
from sergent.transaction.transaction import Transaction, commit_hooks_of, set_commit_hooks

S = TypeVar("S")
T = TypeVar("T")


class Proposals(Generic[S]):
    """The changes that wait for approval on one Scene: submit, list, approve or decline them.

    They are kept in the authority's store, where any process can answer them. An authority with no
    store keeps them in memory.

    Example:
        ```python
        for proposal in await Proposals(kit, board).waiting():
            print(proposal.diff)
        ```

    Args:
        toolkit: The Toolkit or Run that made the Patches. It loads them, and checks them again.
        authority: The Scene's authority.
        actor: Who submits and answers. It is required if a policy governs the Scene.

    Raises:
        TypeError: An argument is of the wrong type, or `toolkit` is for another type of Scene.
        ValueError: `actor` is missing for a governed Scene, or is of another policy.
    """

    def __init__(
        self,
        toolkit: Toolkit[S] | PlanCapableRun[S, Any],
        authority: SharedSceneAuthority[S],
        *,
        actor: Actor | None = None,
    ) -> None:
        kit = toolkit.toolkit if isinstance(toolkit, PlanCapableRun) else toolkit
        if not (isinstance(kit, Toolkit) and isinstance(authority, SharedSceneAuthority)):
            raise TypeError("Proposals takes a Toolkit or a Run, and a SharedSceneAuthority.")
        check_scene_type(kit, authority)
        self._run, self._kit, self._authority = toolkit, kit, authority
        self._actor = acting_on(authority, actor)
        self._committer = committer_of(authority)
        self._table = self._committer.proposals

    async def submit(self, patch: Patch[S]) -> Proposal:
        """Store a Patch to wait for an answer.

        It replaces its author's earlier Patch with the same Run ID, if that is still waiting.

        Args:
            patch: The Patch, such as `tx.patch`, or `result.patch` from a Run with `commit=False`.

        Returns:
            The stored proposal.

        Raises:
            Reject: The Patch has no Operations, or the policy does not let the actor submit it.
            Failure: The Patch is for another Scene, another proposal has its Run ID
                (`run_id_used`), or too many proposals are waiting.
        """
        return await self._submit(patch, None)

    async def waiting(self) -> list[Proposal]:
        """List the proposals that have no answer yet.

        Returns:
            The proposals, oldest first.
        """
        return await self._waiting(None)

    async def get(self, id: str) -> Proposal | None:
        """Read one proposal. Its outcome can be read for a week after it is answered.

        Args:
            id: Its Run ID.

        Returns:
            The proposal, or `None` if there is none with that ID.
        """
        await self._actor.read(self._authority)
        if not ID_PATTERN.fullmatch(id):
            return None
        return await self._blocking(lambda: (row := self._table.get(id)) and self._current(row))

    async def approve(self, proposal: Proposal) -> Commit:
        """Commit exactly what a proposal shows. If the commit fails, the proposal goes on waiting.

        Args:
            proposal: The proposal, as the person saw it.

        Returns:
            The commit, with its effects.

        Raises:
            Conflict: What the proposal changes has been changed by someone else.
            Failure: It has been answered or replaced since it was read (`not_pending`), or a check,
                a guard, the policy or the store refuses the commit.
        """
        if proposal.undoes is not None:
            revision = await self._commit_undo(proposal, proposal.undoes)
        elif error := (result := await self._commit_patch(proposal)).error:
            failure = Conflict(error.message) if error.kind == Conflict.kind else None
            raise failure or Failure(error.message, kind=error.kind, metadata=dict(error.metadata))
        else:
            revision = result.revision
        return await commit_at(self._authority, revision)

    async def decline(self, proposal: Proposal) -> None:
        """End a proposal without committing it. Declining it a second time does nothing.

        Args:
            proposal: The proposal, as the person saw it.

        Raises:
            Reject: It has been committed or replaced, or has expired (`not_pending`).
            Forbidden: The actor is not its author, and could not approve it.
        """
        current = await self.get(proposal.id)
        if current and (current.status, current.digest) == ("declined", proposal.digest):
            return
        if not (current and current.status == "waiting"):
            raise not_waiting(current)
        await self._check_may_decline(proposal)
        if not await self._blocking(
            partial(self._table.answer, proposal.id, proposal.digest, None)
        ):
            raise not_waiting(await self.get(proposal.id))

    @asynccontextmanager
    async def revise(self, proposal: Proposal) -> AsyncIterator[Transaction[S]]:
        """Open a proposal as a Transaction, so as to drop or add Steps before committing.

        Committing the Transaction marks the proposal as committed. Otherwise it goes on waiting.

        Args:
            proposal: A waiting proposal that holds a Patch.

        Yields:
            The Transaction, with the proposal's Steps in it.

        Raises:
            Reject: The proposal is not waiting (`not_pending`), or the policy refuses the actor.
            ValueError: The proposal is an undo.
        """
        patch = self._patch_of(proposal)
        async with self._actor.begin(self._kit, self._authority, patch=patch) as transaction:
            hooks = commit_hooks_of(transaction)

            @contextmanager
            def answering() -> Iterator[None]:
                with hooks.around_commit(), self._answering(proposal):
                    yield

            set_commit_hooks(transaction, hooks._replace(around_commit=answering))
            yield transaction

    async def _submit(self, patch: Patch[S], seconds: float | None) -> Proposal:
        """Submit `patch`, to expire after `seconds` if that is given."""
        if not isinstance(patch, Patch):
            raise TypeError("Give a Patch, such as tx.patch, or result.patch from commit=False.")
        check_offers(self._kit, patch)
        check_scene_id(patch, self._committer)
        if not plan_of(patch).plan:
            raise Reject("The Patch has no Operations, so there is nothing to approve.")
        if isinstance(self._actor, Actor):
            await check_is_author(self._actor, self._authority, patch)
        await self._blocking(partial(refuse_if_erased, self._committer, patch))
        text, author = patch.to_json(), self._actor.principal
        return await self._add(new_row(patch.run_id, author, patch.digest, seconds, patch=text))

    async def _submit_undo(self, id: str, undone: Commit) -> Proposal:
        await check_may_undo(self._actor, undone)
        body = {
            "request": f"Undo revision {undone.revision}",
            "undoes": undone.revision,
            "diff": await self._blocking(partial(changes_diff, undone.changes, undone=True)),
        }
        digest = fingerprint([id, undone.run_id])
        return await self._add(new_row(id, self._actor.principal, digest, None, **body))

    async def _add(self, row: ProposalRow) -> Proposal:
        kept = await self._blocking(lambda: self._current(self._table.add(row)))
        if kept.digest != row.digest:
            message = f"{row.id} is another proposal's Run ID. Start again, under a new one."
            raise Failure(message, kind="run_id_used")
        return kept

    async def _waiting(self, author: Principal | None) -> list[Proposal]:
        await self._actor.read(self._authority)
        key = author_key(author) if author else None
        found = await self._blocking(lambda: [*map(self._current, self._table.waiting(key))])
        return [proposal for proposal in found if proposal.status == "waiting"]

    def _current(self, row: ProposalRow) -> Proposal:
        """Read a row, whose Patch may have been committed directly, as by `commit_patch`."""
        if row.status == "waiting" and (revision := self._committer.ledger.find(row.id)):
            row = row._replace(status="committed", revision=revision, body=None)
        return proposal_of(row)

    async def _commit_patch(self, proposal: Proposal) -> RunResult[S, Any]:
        patch, writer = self._patch_of(proposal), self._actor
        reviewer = writer.principal
        if isinstance(writer, Actor) and proposal.author:  # commit as the author, not the reviewer
            await writer.approve(self._authority, patch)
            writer = actor_on(self._authority, proposal.author)
        metadata = {"approved_by": reviewer.id} if reviewer else None
        with self._answering(proposal):
            return await writer.commit_patch(self._run, self._authority, patch, metadata=metadata)

    async def _commit_undo(self, proposal: Proposal, revision: int) -> int:
        await self._actor.read(self._authority)
        await commit_to_undo(self._authority, revision)
        with self._answering(proposal):
            return await self._actor.undo(self._authority, revision, run_id=proposal.id)

    async def _check_may_decline(self, proposal: Proposal) -> None:
        """Allow the proposal's author, and anyone who could approve it."""
        if not isinstance(self._actor, Actor):
            return
        if proposal.undoes is None:
            await self._actor.decline(self._authority, self._patch_of(proposal))
        elif proposal.author != self._actor.principal:
            await check_may_undo(self._actor, await commit_at(self._authority, proposal.undoes))

    def _patch_of(self, proposal: Proposal) -> Patch[S]:
        if proposal.status != "waiting":
            raise not_waiting(proposal)
        if proposal.patch is None:
            raise ValueError("An undo has no Steps to drop. Approve it, or decline it.")
        return self._kit.load_patch(proposal.patch)

    def _answering(self, proposal: Proposal) -> AbstractContextManager[None]:
        """Within the block, a commit of the proposal's Run ID also marks it committed, or fails."""

        def mark(commit: PendingCommit[Any]) -> None:
            if not self._table.answer(proposal.id, proposal.digest, commit.revision, commit):
                raise not_waiting(None)

        return one_more_guard(self._authority.scene_id, proposal.id, mark)

    async def _blocking(self, work: Callable[[], T]) -> T:
        return await anyio.to_thread.run_sync(work) if self._committer.does_io else work()


class ServedScene(NamedTuple):
    """What a `Proposals` or an MCP server was made with. The command works on the same."""

    toolkit: Toolkit[Any]
    authority: SharedSceneAuthority[Any]
    actor: Actor | Unrestricted | None


def scene_under_review(proposals: Proposals[Any]) -> ServedScene:
    return ServedScene(proposals._kit, proposals._authority, proposals._actor)


async def submit_expiring(proposals: Proposals[S], patch: Patch[S], seconds: float) -> Proposal:
    return await proposals._submit(patch, seconds)


async def submit_undo(proposals: Proposals[Any], run_id: str, undone: Commit) -> Proposal:
    return await proposals._submit_undo(run_id, undone)


async def withdraw(proposals: Proposals[Any], run_id: str, digests: Container[str] | None) -> None:
    """End a waiting proposal on its author's behalf, if it has one of `digests`, or with any."""
    table = proposals._table

    def decline() -> None:
        row = table.get(run_id)
        if row and row.status == "waiting" and (digests is None or row.digest in digests):
            table.answer(row.id, row.digest, None)

    await proposals._blocking(decline)


async def keys_in_use(proposals: Proposals[Any]) -> dict[str, Any]:
    """Metadata for new work, so that `new_key` draws no key that a waiting proposal holds."""
    largest: dict[str, int] = {}
    for row in await proposals._blocking(partial(proposals._table.waiting, None)):
        for table, keys in drawn_keys(row).items():
            largest[table] = max(largest.get(table, 0), *keys.values())
    return {KEYS: {table: {"taken": key} for table, key in largest.items()}} if largest else {}


def not_waiting(current: Proposal | None) -> Reject:
    """Return the error for an answer that came too late."""
    if current is None or current.status == "waiting":
        what = "has been answered or replaced meanwhile"
    elif current.status == "committed":
        what = f"was committed, as revision {current.revision}"
    else:
        what = "was declined" if current.status == "declined" else "has expired"
    return Reject(f"The proposal {what}, so this changed nothing.", kind="not_pending")


async def commit_at(authority: SharedSceneAuthority[Any], revision: int) -> Commit:
    latest = (await authority.aread()).revision
    if not committer_of(authority).first_revision < revision <= latest:
        raise Reject(f"There is no commit with the revision {revision}. The latest is {latest}.")
    [commit] = await authority.ahistory(after=revision - 1, limit=1)
    return commit


async def commit_to_undo(authority: SharedSceneAuthority[Any], revision: int) -> Commit:
    """Return the commit at `revision`, if all of it can be shown and undone here.

    An undo takes back a whole commit, so nobody may be asked to approve it on seeing only a part.
    """
    commit = await commit_at(authority, revision)
    if commit.erased:
        raise erased_for_good(revision)
    if left_out_of(commit).rows:
        raise Reject(
            f"Revision {revision} also changed tables that are not served here. "
            "Undo it where all of them are."
        )
    if left_out_of(commit).values:
        raise Reject(
            f"Revision {revision} cannot be undone, since it set columns that are now gone or "
            "hidden. Make the change by hand."
        )
    return commit
