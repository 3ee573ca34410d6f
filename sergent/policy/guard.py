"""The policy's word on each commit, given inside the commit turn.

The principal reaches the guard in a `Warrant`, not in metadata: any caller can write metadata,
and a stored Patch brings its own.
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
    may_undo,
    needing_approval,
    under,
    withheld,
)
from sergent.policy.stores import Books, PolicyStore


class Warrant(NamedTuple):
    """Lets one write, and no other that its hooks or observers start, speak for a principal."""

    principal: Principal
    scene_id: str
    run_id: str
    undoes_own: bool = False


_WARRANT: ContextVar[Warrant | None] = ContextVar("sergent_warrant", default=None)


@contextmanager
def warranted(warrant: Warrant | None) -> Iterator[None]:
    """A Run's task and the commit turn both inherit the context of whoever started them."""
    token = _WARRANT.set(warrant)
    try:
        yield
    finally:
        _WARRANT.reset(token)


def classes_in(patch: Patch[Any]) -> list[OperationClass]:
    return [type(operation) for operation in patch.operations]


def facts_of(patch: Patch[Any]) -> dict[str, Any]:
    calls = [cls.__traits__.call for cls in classes_in(patch)]
    return {"run_id": patch.run_id, "digest": patch.digest, "operations": calls}


def verdicts_on(digest: str, tenant: str | None, books: Books) -> list[AuditEntry]:
    return [each for each in books.about(digest) if each.tenant == tenant]


def denial(principal: Principal | None, refusal: Forbidden, **facts: Any) -> AuditEntry:
    details = {"kind": refusal.kind, "reason": refusal.message}
    return entry_for("denied", principal, details=details, **facts)


@attrs.frozen(kw_only=True, eq=False)
class Rules:
    store: PolicyStore
    ceiling: Grant
    default: Grant

    def in_force(self, principal: Principal, books: Books) -> Grant:
        return under(self.ceiling, books.grant(principal)[0] or self.default)

    def grant_refusal(
        self, principal: Principal, patch: Patch[Any], books: Books
    ) -> Forbidden | None:
        return _lacking(principal, self.in_force(principal, books), patch)

    def patch_refusal(
        self, principal: Principal, patch: Patch[Any], books: Books, *, as_shown: bool = True
    ) -> Forbidden | None:
        """An approval counts only for a commit that is held `as_shown` in its preview."""
        grant = self.in_force(principal, books)
        if refusal := _lacking(principal, grant, patch):
            return refusal
        verdicts = verdicts_on(patch.digest, principal.tenant, books)
        if any(each.decision == "declined" for each in verdicts):
            return Forbidden("This Patch was declined. Start a new Run.", kind="declined")
        risky = needing_approval(grant, classes_in(patch))
        approvers = (
            Principal(each.principal, tenant=each.tenant)
            for each in verdicts
            if as_shown and each.decision == "approved" and each.principal
        )
        if risky and all(self.grant_refusal(each, patch, books) for each in approvers):
            return Forbidden(
                f"Under {grant.consent!r}, {', '.join(risky)} needs approval, and this Patch has "
                "none. Give approve=, or have the Patch approved before it is committed.",
                kind="approval_required",
                metadata={"operations": risky},
            )
        return None


def _lacking(principal: Principal, grant: Grant, patch: Patch[Any]) -> Forbidden | None:
    calls = withheld(grant, classes_in(patch))
    message = f"{principal.id!r} is not granted {', '.join(calls)}. Ask for a wider grant."
    return Forbidden(message, metadata={"operations": calls}) if calls else None


@attrs.frozen
class Guard:
    """It stands last, so that nothing refuses a commit once the trail says it was allowed."""

    rules: Rules
    tenant: str | None

    def __call__(self, commit: PendingCommit[Any]) -> None:
        work = partial(self._decide, commit)
        self.rules.store._now(work, writes=True, transaction=commit.transaction)

    def _decide(self, commit: PendingCommit[Any], books: Books) -> None:
        warrant = _WARRANT.get()
        if warrant and (warrant.scene_id, warrant.run_id) != (commit.scene_id, commit.run_id):
            warrant = None
        principal = warrant.principal if warrant else None
        facts = {"tenant": self.tenant, "scene_id": commit.scene_id, "run_id": commit.run_id}
        facts |= facts_of(commit.patch) if commit.patch else {}
        if refusal := self._refusal(commit, warrant, books):
            commit.on_rollback(partial(self._record, denial(principal, refusal, **facts)))
            raise refusal
        details = {"writer": commit.writer, "undoes": commit.undoes}
        with auditing():
            books.append(
                entry_for("allowed", principal, revision=commit.revision, details=details, **facts)
            )

    def _refusal(
        self, commit: PendingCommit[Any], warrant: Warrant | None, books: Books
    ) -> Forbidden | None:
        if warrant is None:
            return Forbidden(
                "A policy governs this Scene, and the writer has no principal. "
                "Write through policy.acting_as(principal)."
            )
        principal = warrant.principal
        if commit.patch:
            as_shown = commit.approved or commit.writer == "patch"
            return self.rules.patch_refusal(principal, commit.patch, books, as_shown=as_shown)
        grant = self.rules.in_force(principal, books)
        if commit.writer == "edit":
            allowed, deed = grant.edit, "edit by hand"
        elif commit.writer == "erase":
            allowed, deed = grant.erase, "erase"
        else:
            allowed = may_undo(grant, own=warrant.undoes_own)
            deed = f"undo revision {commit.undoes}"
        message = f"{principal.id!r} may not {deed}. Ask for a wider grant."
        return None if allowed else Forbidden(message)

    def _record(self, entry: AuditEntry) -> None:
        with auditing():
            self.rules.store._now(lambda books: books.append(entry), writes=True)
