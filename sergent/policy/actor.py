"""`Actor`: the engine's ways to read and write, as one principal.

What it checks beforehand spares model calls and approvers' time. The guard has the last word.
"""

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, Literal, NoReturn, TypeVar
from weakref import WeakKeyDictionary

from sergent.authority.edits import Edit
from sergent.authority.history import Commit
from sergent.authority.patch import Patch, Preview
from sergent.authority.shared import SharedSceneAuthority, committer_of, refuse_async_edit
from sergent.authority.snapshot import Snapshot, check_revision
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
from sergent.transaction.transaction import Sponsor, Transaction
from sergent_observability import Observer

S = TypeVar("S")
Approve = Callable[[Preview[S]], bool | Awaitable[bool]]
Verdict = Literal["approved", "declined"]
Tenants = WeakKeyDictionary[SharedSceneAuthority[Any], str | None]


class Actor(Caller):
    """A principal under a policy. Get one from `policy.acting_as(principal)`."""

    def __init__(self, rules: Rules, tenants: Tenants, principal: Principal) -> None:
        self._rules = rules
        self._tenants = tenants
        self._principal = principal

    @property
    def principal(self) -> Principal:
        return self._principal

    def __repr__(self) -> str:
        return f"<Actor for {self._principal}>"

    async def read(self, authority: SharedSceneAuthority[S]) -> Snapshot[S]:
        """The current Scene, if it is this principal's tenant's."""
        await self._enter(authority)
        return await authority.aread()

    async def offered(
        self, run: PlanCapableRun[S, Any] | Toolkit[S]
    ) -> tuple[type[Operation[S]], ...]:
        """Those of the Run's or Toolkit's Operations that this principal may use now."""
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
        """`invoke_run`, with its `options`, offering the model only the granted Operations.

        `approve` is asked only about a plan that the consent mode does not let through.
        """
        identity = None
        if isinstance(run, PlanCapableRun):
            approve = self._consent_approver(approve)
            identity = await self._warrant(await self._enter(scene), run_id)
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
        """`begin`, with its `options`, offering only the granted Operations.

        Whoever resumes a Patch becomes its author, and needs a grant for all that is in it.
        """
        check_toolkit(toolkit)
        if patch is None:
            identity = await self._warrant(await self._enter(authority), run_id)
            run_id = run_id or UnusedId(identity.run_id)
        else:
            await self._enter_with_patch(authority, patch)
            await self._may_resume(patch)
            identity = await self._warrant(authority, patch.run_id)
        toolkit = toolkit_offering(toolkit, await self._offer(toolkit, identity))
        options |= {"patch": patch, "metadata": self._with_author(metadata), "run_id": run_id}
        # Not `async with begin`: a server keeps this block open between calls, and a loop that
        # ends would close the two generators in either order.
        transaction = await open_transaction(toolkit, authority, request, **options)
        try:
            transaction._sponsor = Sponsor(
                self._transaction_approver, partial(writing_as, identity)
            )
            yield transaction
        finally:
            await transaction._leave()

    async def needs_approval(self, patch: Patch[Any]) -> bool:
        """Whether the lack of an approval is what keeps this principal from committing it."""
        refusal = await self._refusal_of(patch)
        return refusal is not None and refusal.kind == "approval_required"

    async def approve(self, authority: SharedSceneAuthority[S], patch: Patch[S]) -> None:
        """Approve exactly this Patch. It holds while the approver is granted all its Operations."""
        await self._review("approved", authority, patch)

    async def decline(self, authority: SharedSceneAuthority[S], patch: Patch[S]) -> None:
        """Bar this Patch for good, approved or not. Its author may, and whoever could approve."""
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
        """`commit_patch`, for a Patch of this principal's own, under the grant in force now."""
        await self._check_author(authority, patch)
        with writing_as(await self._warrant(authority, patch.run_id)):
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
        """`authority.aedit`, for a principal whose grant has `edit`."""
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
        identity = await self._warrant(await self._enter(authority), run_id)
        editing = authority._aedit(base, self._with_author(metadata), identity.run_id)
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
        """`authority.aundo`, for a principal whose grant's `undo` covers that commit."""
        identity = await self._warrant(await self._enter(authority), run_id)
        before = max(check_revision("revision", revision) - 1, 0)
        own = False
        with suppress(HistoryExpired):  # which the undo raises too, unless it is a repeat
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
        """`authority.aerase`, for a principal whose grant has `erase`."""
        identity = await self._warrant(await self._enter(authority), run_id)
        with writing_as(identity):
            return await authority.aerase(
                path,
                past_only=past_only,
                metadata=self._with_author(metadata),
                run_id=identity.run_id,
            )

    async def _enter(self, scene: object) -> SharedSceneAuthority[Any]:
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
        """Ask beforehand, so that nobody is asked to approve what the guard would refuse."""
        if not may_undo(await self._grant(), own=self._wrote(commit.metadata)):
            message = f"{self._principal.id!r} may not undo revision {commit.revision}."
            await self._deny(Forbidden(f"{message} Ask for a wider grant."))

    async def _refusal_of(self, patch: Patch[Any]) -> Forbidden | None:
        judge = partial(self._rules.patch_refusal, self._principal, patch)
        return await self._rules.store._call(judge)

    async def _may_resume(self, patch: Patch[Any]) -> None:
        refusal = await self._refusal_of(patch)
        if refusal and refusal.kind != "approval_required":  # which can wait for the commit
            await self._deny(refusal, scene_id=patch.scene_id, **audit_fields(patch))

    async def _has_declined(self, digest: str) -> bool:
        return await self._has_verdict("declined", digest)

    async def _has_verdict(self, verdict: Verdict, digest: str) -> bool:
        verdicts = await self._rules.store._call(
            partial(verdicts_on, digest, self._principal.tenant)
        )
        return any(each.decision == verdict for each in verdicts)

    async def _offer(
        self, run: PlanCapableRun[S, Any] | Toolkit[S], identity: WriteIdentity
    ) -> tuple[type[Operation[S]], ...]:
        operations = await self.offered(run)
        fields = {"scene_id": identity.scene_id, "run_id": identity.run_id}
        if run.operations and not operations:
            reason = f"{self._principal.id!r} is granted none of this Run's Operations."
            await self._deny(Forbidden(f"{reason} Ask for a wider grant."), **fields)
        calls = sorted(wire_names(operations))
        await self._record(entry_for("offered", self._principal, operations=calls, **fields))
        return operations

    def _transaction_approver(self, approve: Approve[S] | None, has_refusals: bool) -> Any:
        """After a refused Step the work may be half done, so `approve` is asked in any case."""
        ask = self._consent_approver(approve, always=has_refusals)

        async def unless_approved(preview: Preview[S]) -> object:
            if await self._has_verdict("approved", preview.digest):
                return True  # so it is held to what was shown, and the guard weighs the approval
            return await ask(preview) if ask else NOT_ASKED

        return unless_approved

    def _consent_approver(self, approve: Approve[S] | None, *, always: bool = False) -> Any:
        if approve is None:
            return None  # the guard then says no to whatever needs approval
        check_hook("approve=", approve, "preview", may_await=True)

        async def ask_if_needed(preview: Preview[S]) -> object:
            patch = preview._patch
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
        self, verdict: Verdict, authority: SharedSceneAuthority[S], patch: Patch[S]
    ) -> None:
        await self._enter_with_patch(authority, patch)
        judge = partial(self._rules.grant_refusal, self._principal, patch)
        withdrawn = verdict == "declined" and self._wrote(patch.metadata)
        if not withdrawn and (refusal := await self._rules.store._call(judge)):
            await self._deny(refusal, scene_id=patch.scene_id, **audit_fields(patch))
        await self._record_verdict(verdict, patch)

    async def _record_verdict(self, verdict: Verdict, patch: Patch[Any]) -> None:
        fields = audit_fields(patch)
        await self._record(entry_for(verdict, self._principal, scene_id=patch.scene_id, **fields))

    async def _deny(self, refusal: Forbidden, **fields: Any) -> NoReturn:
        await self._record(denial(self._principal, refusal, **fields))
        raise refusal

    async def _record(self, entry: AuditEntry) -> None:
        with auditing():
            await self._rules.store._call(lambda records: records.append(entry), writes=True)

    async def _warrant(
        self, authority: SharedSceneAuthority[Any], run_id: str | None
    ) -> WriteIdentity:
        if run_id is None:
            return WriteIdentity(self._principal, authority.scene_id, random_id("run"))
        # A repeat never reaches the guard, and is answered with the first commit's effects.
        first = await committer_of(authority).entry_of(check_id("run_id", run_id))
        if first and not first.erased and not self._wrote(first.metadata):
            reason = "Another principal has committed under this Run ID. Use one of your own."
            await self._deny(Forbidden(reason), scene_id=authority.scene_id, run_id=run_id)
        return WriteIdentity(self._principal, authority.scene_id, run_id)

    def _with_author(self, metadata: Mapping[str, Any] | None) -> dict[str, Any]:
        return {**sealed_metadata(metadata), **author_metadata(self._principal)}

    def _wrote(self, metadata: Mapping[str, Any]) -> bool:
        return author_metadata(self._principal).items() <= metadata.items()


def actor_on(authority: SharedSceneAuthority[Any], principal: Principal) -> Actor:
    """`principal`, under whichever policy made `authority`."""
    if (guard := guard_of(authority)) is None:
        raise ValueError("No policy governs that Scene. Make it with policy.authority(scene).")
    return Actor(guard.rules, Tenants({authority: guard.tenant}), principal)


def guard_of(authority: SharedSceneAuthority[Any]) -> Guard | None:
    return next((g for g in committer_of(authority)._guards if isinstance(g, Guard)), None)
