"""`Actor`: reading and writing a Scene as one principal, under a policy.

The policy's guard makes the final decision, under the commit lock. An Actor also checks ahead of
time, so that no model call and no approver's time is spent on a write that would be refused.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal, NoReturn, TypeVar
from weakref import WeakKeyDictionary

from sergent.authority.edits import Edit
from sergent.authority.history import Commit
from sergent.authority.patch import Patch, Preview, patch_of
from sergent.authority.shared import (
    SharedSceneAuthority,
    committer_of,
    open_edit,
    refuse_async_edit,
)
from sergent.authority.snapshot import Snapshot, check_whole_number
from sergent.errors import HistoryExpired
from sergent.ids import UnusedId, check_id, random_id
from sergent.lifecycle.committing import NOT_ASKED
from sergent.lifecycle.result import RunResult
from sergent.policy.audit import AuditEntry, auditing, entry_for
from sergent.policy.caller import Caller
from sergent.policy.grants import (
    Forbidden,
    Grant,
    Principal,
    allows,
    author_metadata,
    may_undo,
    needing_approval,
    wire_names,
    withheld,
)
from sergent.policy.guard import (
    Guard,
    Rules,
    WriteIdentity,
    audit_fields,
    classes_in,
    denial,
    verdicts_on,
    writing_as,
)
from sergent.policy.narrowing import ScopedModel, offering, toolkit_offering
from sergent.proposals.context import sealed_metadata
from sergent.proposals.hooks import check_hook
from sergent.proposals.intent import I
from sergent.proposals.operation import Operation
from sergent.run.configured import IntentOnlyRun, PlanCapableRun, with_models
from sergent.run.handle import RunHandle
from sergent.run.invoke import commit_patch, invoke_run
from sergent.transaction.begin import open_transaction
from sergent.transaction.opening import check_toolkit
from sergent.transaction.toolkit import Toolkit
from sergent.transaction.transaction import (
    CommitHooks,
    Transaction,
    close_transaction,
    set_commit_hooks,
)
from sergent_observability import Observer

S = TypeVar("S")
Approve = Callable[[Preview[S]], bool | Awaitable[bool]]
ApproverVerdict = Literal["approved", "declined"]
Tenants = WeakKeyDictionary[SharedSceneAuthority[Any], str | None]
"""The authorities that a policy has made, each with the tenant that owns it."""


class Actor(Caller):
    """A principal under a policy. Get one from `policy.acting_as(principal)`.

    Give it as `actor=` to a flow, a session or a queue, or call its methods. It adds `principal`
    and `tenant` to the metadata of all that it writes.

    A method that takes an authority raises `ValueError` if this policy did not make that authority,
    and `Forbidden` if the Scene belongs to another tenant. A method raises a `Failure` of the kind
    `audit_failed` if its decision cannot be written to the audit trail.
    """

    def __init__(self, rules: Rules, tenants: Tenants, principal: Principal) -> None:
        self._rules = rules
        self._tenants = tenants
        self._principal = principal

    @property
    def principal(self) -> Principal:
        """The principal whom this actor acts for."""
        return self._principal

    def __repr__(self) -> str:
        return f"<Actor for {self._principal}>"

    async def read(self, authority: SharedSceneAuthority[S]) -> Snapshot[S]:
        """Read the current Scene, if it belongs to the principal's tenant.

        Args:
            authority: An authority from `policy.authority`.

        Returns:
            The latest Snapshot.

        Raises:
            Forbidden: The Scene belongs to another tenant.
        """
        await self._enter(authority)
        return await authority.aread()

    async def offered(
        self, run: PlanCapableRun[S, Any] | Toolkit[S]
    ) -> tuple[type[Operation[S]], ...]:
        """List the Operations that the principal's current grant allows.

        Args:
            run: The Run or Toolkit whose Operations to choose from.

        Returns:
            The allowed Operation classes, in their original order.
        """
        grant = await self._grant()
        return tuple(operation for operation in run.operations if allows(grant, operation))

    async def start(
        self,
        run: PlanCapableRun[S, I] | IntentOnlyRun[S, I],
        scene: S | Snapshot[S] | SharedSceneAuthority[S],
        request: str,
        *,
        approve: Approve[S] | None = None,
        metadata: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        **options: Any,
    ) -> RunHandle[S, I]:
        """Start a Run, as `invoke_run` does, offering the model only the granted Operations.

        Args:
            run: The configured Run.
            scene: An authority from `policy.authority`. An Intent-only Run also takes a plain Scene
                or a Snapshot.
            request: What the person asks for.
            approve: Called with the preview, but only if the grant's consent mode requires
                approval. Without it, such a plan fails with `approval_required`.
            metadata: JSON data for hooks, guards and history.
            run_id: An ID under which at most one commit is made. By default it is random.
            **options: The other options of `invoke_run`.

        Returns:
            The handle of the Run, which has started. Await it for the result.

        Raises:
            Forbidden: None of the Run's Operations is granted, or another principal has committed
                under `run_id`.
        """
        identity = None
        if isinstance(run, PlanCapableRun):
            approve = self._consent_approver(approve)
            identity = await self._write_identity(await self._enter(scene), run_id)
            run = offering(run, await self._offer(run, identity))
            run_id = run_id or UnusedId(identity.run_id)
        elif isinstance(scene, SharedSceneAuthority):
            await self._enter(scene)
        if tenant := self._principal.tenant:
            run = with_models(run, lambda m: ScopedModel(m, f"tenant {tenant}", ambient_keys=False))
        options |= {"approve": approve, "metadata": self._with_author(metadata), "run_id": run_id}
        with writing_as(identity):
            return invoke_run(run, scene, request, **options)

    @asynccontextmanager
    async def begin(
        self,
        toolkit: Toolkit[S],
        authority: SharedSceneAuthority[S],
        request: str = "",
        *,
        patch: Patch[S] | None = None,
        metadata: Mapping[str, Any] | None = None,
        run_id: str | None = None,
        **options: Any,
    ) -> AsyncIterator[Transaction[S]]:
        """Open a Transaction, as `sergent.begin` does, offering only the granted Operations.

        Args:
            toolkit: The Operations and lookups.
            authority: An authority from `policy.authority`.
            request: What the work is for.
            patch: A Patch to resume. The principal becomes its author, and needs a grant for every
                Operation in it.
            metadata: JSON data for hooks, guards and history.
            run_id: An ID under which at most one commit is made. By default it is random.
            **options: The other options of `sergent.begin`.

        Yields:
            The Transaction. Leaving the block without a commit discards its work.

        Raises:
            Forbidden: None of the Operations is granted, another principal has committed under the
                Run ID, or `patch` is for another Scene, was declined or is not covered by the
                grant.
        """
        check_toolkit(toolkit)
        if patch is None:
            identity = await self._write_identity(await self._enter(authority), run_id)
            run_id = run_id or UnusedId(identity.run_id)
        else:
            await self._enter_with_patch(authority, patch)
            await self._may_resume(patch)
            identity = await self._write_identity(authority, patch.run_id)
        toolkit = toolkit_offering(toolkit, await self._offer(toolkit, identity))
        options |= {"patch": patch, "metadata": self._with_author(metadata), "run_id": run_id}
        # Not `async with begin`: a server keeps this block open between calls, and a loop that
        # ends would close the two generators in either order.
        transaction = await open_transaction(toolkit, authority, request, **options)
        try:
            hooks = CommitHooks(self._transaction_approver, partial(writing_as, identity))
            set_commit_hooks(transaction, hooks)
            yield transaction
        finally:
            await close_transaction(transaction)

    async def needs_approval(self, patch: Patch[Any]) -> bool:
        """Tell whether a Patch must be approved before this principal can commit it.

        Args:
            patch: The Patch, as from a Run with `commit=False`.

        Returns:
            True if the policy would refuse it only for the lack of an approval. False if the policy
            would allow it, or would refuse it for another reason.
        """
        refusal = await self._refusal_of(patch)
        return refusal is not None and refusal.kind == "approval_required"

    async def approve(self, authority: SharedSceneAuthority[S], patch: Patch[S]) -> None:
        """Record this principal's approval of a Patch. It does not commit the Patch.

        The approval is for that Patch's digest alone, and counts for as long as this principal is
        granted all of its Operations.

        Args:
            authority: The authority that the Patch was made for.
            patch: The Patch to approve.

        Raises:
            Forbidden: The Patch is for another Scene, or has an Operation that is not granted.
        """
        await self._review("approved", authority, patch)

    async def decline(self, authority: SharedSceneAuthority[S], patch: Patch[S]) -> None:
        """Refuse a Patch for good, even if someone has approved it.

        Its author may decline it, and so may anyone who could approve it.

        Args:
            authority: The authority that the Patch was made for.
            patch: The Patch to decline.

        Raises:
            Forbidden: The Patch is for another Scene, or this principal may not decline it.
        """
        await self._review("declined", authority, patch)

    async def commit_patch(
        self,
        run: PlanCapableRun[S, I] | Toolkit[S],
        authority: SharedSceneAuthority[S],
        patch: Patch[S],
        *,
        approve: Approve[S] | None = None,
        metadata: Mapping[str, Any] | None = None,
        observers: Iterable[Observer] = (),
    ) -> RunResult[S, I]:
        """Commit one of this principal's own Patches, under the grant that is in force at the time.

        Args:
            run: The Run or Toolkit that made the Patch.
            authority: The authority that the Patch was made for.
            patch: The Patch to commit.
            approve: Called with the preview, but only if the grant's consent mode requires
                approval.
            metadata: JSON data that is laid over the Patch's own, for guards and history.
            observers: Observers of this commit.

        Returns:
            The result. If the grant or the lack of an approval stops the commit, that is its
            `error`.

        Raises:
            Forbidden: The Patch was made for another Scene or principal, or another principal has
                committed under its Run ID.
        """
        await self._check_author(authority, patch)
        with writing_as(await self._write_identity(authority, patch.run_id)):
            return await commit_patch(
                run,
                authority,
                patch,
                approve=self._consent_approver(approve),
                metadata=self._with_author(metadata),
                observers=observers,
            )

    @asynccontextmanager
    async def edit(
        self,
        authority: SharedSceneAuthority[S],
        base: int | Snapshot[S] | None = None,
        *,
        metadata: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> AsyncIterator[Edit[S]]:
        """Edit the Scene directly, as `authority.aedit` does. The grant must have `edit`.

        Args:
            authority: An authority from `policy.authority`.
            base: The revision or Snapshot that the person saw. By default it is the latest.
            metadata: JSON data for guards and history.
            run_id: An ID under which at most one commit is made. By default it is random.

        Yields:
            The `Edit`. Change its `scene`, which is committed when the block ends.

        Raises:
            Forbidden: The grant does not allow edits, or the Run ID is another principal's.
            Reject: A validator, a check or a guard refuses the new Scene.
            Conflict: The edit clashes with a commit made since `base`.
            RuntimeError: The Scene is a Source. Use `begin` there.
        """
        refuse_async_edit(await self._enter(authority))
        async with self._edit(authority, base, metadata, run_id) as draft:
            yield draft

    @asynccontextmanager
    async def _edit(
        self,
        authority: SharedSceneAuthority[S],
        base: int | Snapshot[S] | None,
        metadata: Mapping[str, Any] | None,
        run_id: str | None,
    ) -> AsyncIterator[Edit[S]]:
        identity = await self._write_identity(await self._enter(authority), run_id)
        editing = open_edit(authority, base, self._with_author(metadata), identity.run_id)
        with writing_as(identity):
            async with editing as draft:
                yield draft

    async def undo(
        self,
        authority: SharedSceneAuthority[Any],
        revision: int,
        *,
        metadata: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> int:
        """Take back a commit, as `authority.aundo` does. The grant's `undo` must cover it.

        Args:
            authority: An authority from `policy.authority`.
            revision: The revision that the commit made.
            metadata: JSON data for guards and history.
            run_id: An ID under which at most one commit is made. By default it is random.

        Returns:
            The revision that the undo made.

        Raises:
            Forbidden: The grant does not cover that commit, or the Run ID is another principal's.
            Conflict: What the commit wrote has changed since, or history no longer has it.
            Reject: A validator, a check or a guard refuses the resulting Scene.
        """
        identity = await self._write_identity(await self._enter(authority), run_id)
        before = max(check_whole_number("revision", revision) - 1, 0)
        own = False
        with suppress(HistoryExpired):  # the undo raises it itself, unless it is a repeat
            undone = await authority.ahistory(after=before, limit=1)
            own = any(self._wrote(commit.metadata) for commit in undone)
        with writing_as(identity._replace(undoes_own=own)):
            signed = self._with_author(metadata)
            return await authority.aundo(revision, metadata=signed, run_id=identity.run_id)

    async def erase(
        self,
        authority: SharedSceneAuthority[Any],
        path: Sequence[Any],
        *,
        past_only: bool = False,
        metadata: Mapping[str, Any] | None = None,
        run_id: str | None = None,
    ) -> int:
        """Erase a row and its history, as `authority.aerase` does. The grant must have `erase`.

        Args:
            authority: An authority from `policy.authority`.
            path: The path of the row, such as `("people", "p1")`.
            past_only: Whether to keep the row as it is, and erase only its earlier values.
            metadata: JSON data for guards and history.
            run_id: An ID under which at most one commit is made. By default it is random.

        Returns:
            The revision that the erase made.

        Raises:
            Forbidden: The grant does not allow erasing, or the Run ID is another principal's.
            Reject: A validator, a check or a guard refuses the resulting Scene.
        """
        identity = await self._write_identity(await self._enter(authority), run_id)
        with writing_as(identity):
            return await authority.aerase(
                path,
                past_only=past_only,
                metadata=self._with_author(metadata),
                run_id=identity.run_id,
            )

    async def _enter(self, scene: object) -> SharedSceneAuthority[Any]:
        """Return `scene` as an authority, if this policy governs it for the principal's tenant."""
        if not (isinstance(scene, SharedSceneAuthority) and scene in self._tenants):
            raise ValueError(
                "This policy does not govern that Scene. Make it with policy.authority(scene)."
            )
        if self._tenants[scene] != self._principal.tenant:
            refusal = Forbidden("The Scene belongs to another tenant.")
            await self._deny(refusal, scene_id=scene.scene_id)
        return scene

    async def _enter_with_patch(
        self, authority: SharedSceneAuthority[Any], patch: Patch[Any]
    ) -> None:
        await self._enter(authority)
        if not isinstance(patch, Patch):
            raise TypeError("Give a Patch. To read a Patch's text, use run.load_patch(text).")
        if patch.scene_id != authority.scene_id:
            refusal = Forbidden("The Patch was made for another Scene.")
            await self._deny(refusal, scene_id=authority.scene_id, run_id=patch.run_id)

    async def _check_author(self, authority: SharedSceneAuthority[Any], patch: Patch[Any]) -> None:
        await self._enter_with_patch(authority, patch)
        if not self._wrote(patch.metadata):
            # The Operations' hooks are replayed with the Patch's metadata, and may trust it.
            reason = "The Patch was made for another principal. Commit it as its author."
            await self._deny(Forbidden(reason), scene_id=authority.scene_id, **audit_fields(patch))

    async def _grant(self) -> Grant:
        return await self._rules.store._call(partial(self._rules.in_force, self._principal))

    async def _check_undo(self, commit: Commit) -> None:
        """Refuse an undo early, so that nobody is asked to approve what the guard would refuse."""
        if not may_undo(await self._grant(), own=self._wrote(commit.metadata)):
            message = f"{self._principal.id!r} may not undo revision {commit.revision}."
            await self._deny(Forbidden(f"{message} Ask for a wider grant."))

    async def _refusal_of(self, patch: Patch[Any]) -> Forbidden | None:
        judge = partial(self._rules.patch_refusal, self._principal, patch)
        return await self._rules.store._call(judge)

    async def _may_resume(self, patch: Patch[Any]) -> None:
        refusal = await self._refusal_of(patch)
        if refusal and refusal.kind != "approval_required":  # an approval can come later
            await self._deny(refusal, scene_id=patch.scene_id, **audit_fields(patch))

    async def _has_declined(self, digest: str) -> bool:
        return await self._has_verdict("declined", digest)

    async def _has_verdict(self, verdict: ApproverVerdict, digest: str) -> bool:
        verdicts = await self._rules.store._call(
            partial(verdicts_on, digest, self._principal.tenant)
        )
        return any(each.decision == verdict for each in verdicts)

    async def _offer(
        self, run: PlanCapableRun[S, Any] | Toolkit[S], identity: WriteIdentity
    ) -> tuple[type[Operation[S]], ...]:
        """Return the granted Operations, and record the offer in the audit trail."""
        operations = await self.offered(run)
        fields = {"scene_id": identity.scene_id, "run_id": identity.run_id}
        if run.operations and not operations:
            reason = f"{self._principal.id!r} is granted none of this Run's Operations."
            await self._deny(Forbidden(f"{reason} Ask for a wider grant."), **fields)
        calls = sorted(wire_names(operations))
        await self._record(entry_for("offered", self._principal, operations=calls, **fields))
        return operations

    def _transaction_approver(self, approve: Approve[S] | None, has_refusals: bool) -> Any:
        """Wrap `approve` for a Transaction, whose Patch may have been approved already.

        After a refused Step the work may be half done, so `approve` is then asked whatever the
        consent mode.
        """
        ask = self._consent_approver(approve, always=has_refusals)

        async def unless_approved(preview: Preview[S]) -> object:
            if await self._has_verdict("approved", preview.digest):
                # True ties the commit to this preview. The guard then checks the approver's grant.
                return True
            return await ask(preview) if ask else NOT_ASKED

        return unless_approved

    def _consent_approver(self, approve: Approve[S] | None, *, always: bool = False) -> Any:
        """Wrap `approve` to ask it only when consent needs that, and to audit its answer."""
        if approve is None:
            return None  # the guard then says no to whatever needs approval
        check_hook("approve=", approve, "preview", may_await=True)

        async def ask_if_needed(preview: Preview[S]) -> object:
            patch = patch_of(preview)
            grant = await self._grant()
            classes = classes_in(patch)
            if not (always or needing_approval(grant, classes)) or withheld(grant, classes):
                return NOT_ASKED
            answer = approve(preview)
            agreed = (await answer if inspect.isawaitable(answer) else answer) is True
            await self._record_verdict("approved" if agreed else "declined", patch)
            return agreed

        return ask_if_needed

    async def _review(
        self, verdict: ApproverVerdict, authority: SharedSceneAuthority[S], patch: Patch[S]
    ) -> None:
        await self._enter_with_patch(authority, patch)
        judge = partial(self._rules.grant_refusal, self._principal, patch)
        withdrawn = verdict == "declined" and self._wrote(patch.metadata)
        if not withdrawn and (refusal := await self._rules.store._call(judge)):
            await self._deny(refusal, scene_id=patch.scene_id, **audit_fields(patch))
        await self._record_verdict(verdict, patch)

    async def _record_verdict(self, verdict: ApproverVerdict, patch: Patch[Any]) -> None:
        fields = audit_fields(patch)
        await self._record(entry_for(verdict, self._principal, scene_id=patch.scene_id, **fields))

    async def _deny(self, refusal: Forbidden, **fields: Any) -> NoReturn:
        """Record the refusal in the audit trail, and raise it."""
        await self._record(denial(self._principal, refusal, **fields))
        raise refusal

    async def _record(self, entry: AuditEntry) -> None:
        with auditing():
            await self._rules.store._call(lambda records: records.append(entry), writes=True)

    async def _write_identity(
        self, authority: SharedSceneAuthority[Any], run_id: str | None
    ) -> WriteIdentity:
        if run_id is None:
            return WriteIdentity(self._principal, authority.scene_id, random_id("run"))
        # A repeated Run ID skips the guard and returns the first commit's effects, so check here.
        first = await committer_of(authority).entry_of(check_id("run_id", run_id))
        if first and not first.erased and not self._wrote(first.metadata):
            reason = "Another principal has committed under this Run ID. Use one of your own."
            await self._deny(Forbidden(reason), scene_id=authority.scene_id, run_id=run_id)
        return WriteIdentity(self._principal, authority.scene_id, run_id)

    def _with_author(self, metadata: Mapping[str, Any] | None) -> dict[str, Any]:
        return {**sealed_metadata(metadata), **author_metadata(self._principal)}

    def _wrote(self, metadata: Mapping[str, Any]) -> bool:
        """Tell whether `metadata` names this principal, with both keys as an actor writes them."""
        return author_metadata(self._principal).items() <= metadata.items()


def actor_on(authority: SharedSceneAuthority[Any], principal: Principal) -> Actor:
    """Return an actor for `principal`, under whichever policy made `authority`."""
    if (guard := guard_of(authority)) is None:
        raise ValueError("No policy governs that Scene. Make it with policy.authority(scene).")
    return Actor(guard.rules, Tenants({authority: guard.tenant}), principal)


def guard_of(authority: SharedSceneAuthority[Any]) -> Guard | None:
    """Return the guard of the policy that governs `authority`, if one does."""
    return next((g for g in committer_of(authority).guards if isinstance(g, Guard)), None)
