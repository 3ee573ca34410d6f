"""The policy's decision on each commit, which is made under the commit lock.

The guard learns who is writing from a `WriteIdentity` in a context variable. It never trusts
metadata for that: any caller can set metadata, and a stored Patch brings its own.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, NamedTuple

import attrs

from sergent.authority.committer import PendingCommit
from sergent.authority.patch import Patch
from sergent.policy.audit import AuditEntry, auditing, entry_for
from sergent.policy.grants import (
    Forbidden,
    Grant,
    OperationClass,
    Principal,
    intersection,
    may_undo,
    needing_approval,
    withheld,
)
from sergent.policy.stores import PolicyRecords, PolicyStore


class WriteIdentity(NamedTuple):
    """The principal behind one write.

    It names the Scene and the Run ID, so that it does not also cover another write that a hook or
    an observer starts in the same context.
    """

    principal: Principal
    scene_id: str
    run_id: str
    undoes_own: bool = False
    """For an undo: whether the principal made the commit that is being undone."""


_IDENTITY: ContextVar[WriteIdentity | None] = ContextVar("sergent_write_identity", default=None)


@contextmanager
def writing_as(identity: WriteIdentity | None) -> Iterator[None]:
    """Make `identity` known to the guard, for the writes that start in the block.

    A Run's task and its commit both inherit the context of whoever started them.
    """
    token = _IDENTITY.set(identity)
    try:
        yield
    finally:
        _IDENTITY.reset(token)


def classes_in(patch: Patch[Any]) -> list[OperationClass]:
    return [type(operation) for operation in patch.operations]


def audit_fields(patch: Patch[Any]) -> dict[str, Any]:
    calls = [cls.__traits__.call for cls in classes_in(patch)]
    return {"run_id": patch.run_id, "digest": patch.digest, "operations": calls}


def verdicts_on(digest: str, tenant: str | None, records: PolicyRecords) -> list[AuditEntry]:
    """Return one tenant's audit entries about a Patch, which include approvals and declines."""
    return [each for each in records.entries_about(digest) if each.tenant == tenant]


def denial(principal: Principal | None, refusal: Forbidden, **fields: Any) -> AuditEntry:
    details = {"kind": refusal.kind, "reason": refusal.message}
    return entry_for("denied", principal, details=details, **fields)


@attrs.frozen(kw_only=True, eq=False)
class Rules:
    """A policy's settings, and the questions that both its guard and its actors ask of them."""

    store: PolicyStore
    ceiling: Grant
    default: Grant

    def in_force(self, principal: Principal, records: PolicyRecords) -> Grant:
        """Return the principal's grant, or else the default, limited by the ceiling."""
        return intersection(self.ceiling, records.grant(principal)[0] or self.default)

    def grant_refusal(
        self, principal: Principal, patch: Patch[Any], records: PolicyRecords
    ) -> Forbidden | None:
        """Return a refusal if the Patch has an Operation that the principal is not granted."""
        return _missing_grant(principal, self.in_force(principal, records), patch)

    def patch_refusal(
        self,
        principal: Principal,
        patch: Patch[Any],
        records: PolicyRecords,
        *,
        as_shown: bool = True,
    ) -> Forbidden | None:
        """Return why the principal may not commit the Patch, or `None` if they may.

        An approval counts only with `as_shown`, which says that the commit will fail unless it
        makes exactly the changes in the approved preview.
        """
        grant = self.in_force(principal, records)
        if refusal := _missing_grant(principal, grant, patch):
            return refusal
        verdicts = verdicts_on(patch.digest, principal.tenant, records)
        if any(each.decision == "declined" for each in verdicts):
            return Forbidden("This Patch was declined. Start a new Run.", kind="declined")
        risky = needing_approval(grant, classes_in(patch))
        approvers = (
            Principal(each.principal, tenant=each.tenant)
            for each in verdicts
            if as_shown and each.decision == "approved" and each.principal
        )
        if risky and all(self.grant_refusal(each, patch, records) for each in approvers):
            return Forbidden(
                f"Under {grant.consent!r}, {', '.join(risky)} needs approval, and this Patch has "
                "none. Give approve=, or have the Patch approved before it is committed.",
                kind="approval_required",
                metadata={"operations": risky},
            )
        return None


def _missing_grant(principal: Principal, grant: Grant, patch: Patch[Any]) -> Forbidden | None:
    calls = withheld(grant, classes_in(patch))
    message = f"{principal.id!r} is not granted {', '.join(calls)}. Ask for a wider grant."
    return Forbidden(message, metadata={"operations": calls}) if calls else None


@attrs.frozen
class Guard:
    """The guard that a policy adds to each of its authorities.

    It runs after the application's guards, so that none of those can refuse a commit that the audit
    trail records as allowed.
    """

    rules: Rules
    tenant: str | None

    def __call__(self, commit: PendingCommit[Any]) -> None:
        work = partial(self._decide, commit)
        self.rules.store._call_blocking(work, writes=True, transaction=commit.transaction)

    def _decide(self, commit: PendingCommit[Any], records: PolicyRecords) -> None:
        identity = _IDENTITY.get()
        if identity and (identity.scene_id, identity.run_id) != (commit.scene_id, commit.run_id):
            identity = None
        principal = identity.principal if identity else None
        fields = {"tenant": self.tenant, "scene_id": commit.scene_id, "run_id": commit.run_id}
        fields |= audit_fields(commit.patch) if commit.patch else {}
        if refusal := self._refusal(commit, identity, records):
            commit.on_rollback(partial(self._record, denial(principal, refusal, **fields)))
            raise refusal
        details = {"writer": commit.writer, "undoes": commit.undoes}
        with auditing():
            records.append(
                entry_for("allowed", principal, revision=commit.revision, details=details, **fields)
            )

    def _refusal(
        self, commit: PendingCommit[Any], identity: WriteIdentity | None, records: PolicyRecords
    ) -> Forbidden | None:
        if identity is None:
            return Forbidden(
                "A policy governs this Scene, and the writer has no principal. "
                "Write through policy.acting_as(principal)."
            )
        principal = identity.principal
        if commit.patch:
            as_shown = commit.approved or commit.writer == "patch"
            return self.rules.patch_refusal(principal, commit.patch, records, as_shown=as_shown)
        grant = self.rules.in_force(principal, records)
        if commit.writer == "edit":
            allowed, action = grant.edit, "edit by hand"
        elif commit.writer == "erase":
            allowed, action = grant.erase, "erase"
        else:
            allowed = may_undo(grant, own=identity.undoes_own)
            action = f"undo revision {commit.undoes}"
        message = f"{principal.id!r} may not {action}. Ask for a wider grant."
        return None if allowed else Forbidden(message)

    def _record(self, entry: AuditEntry) -> None:
        with auditing():
            self.rules.store._call_blocking(lambda records: records.append(entry), writes=True)
