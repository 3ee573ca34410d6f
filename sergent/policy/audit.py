"""One decision of a policy, as the audit trail keeps it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from sergent.errors import Failure
from sergent.ids import derived_id
from sergent.policy.grants import Principal

AuditDecision = Literal["granted", "offered", "approved", "declined", "allowed", "denied"]


class AuditEntry(BaseModel):
    """One decision of a policy. It names Operations, but holds no operand, request or Scene data.

    Attributes:
        id: Derived from the decision, so that a decision which is made twice is kept once.
        position: Rises along the trail. Give it to `Policy.audit` as `after=` for the next page.
        at: When the decision was made, in UTC.
        decision: `"granted"` for a new grant, `"offered"` for the Operations that a model was
            offered, `"approved"` or `"declined"` for a person's answer, `"allowed"` for a commit,
            or `"denied"` for a refusal.
        tenant: The tenant, or `None` if the policy has no tenants.
        principal: The principal's ID, or `None` for a writer who came without one.
        scene_id: The Scene concerned, if any.
        run_id: The Run or other write concerned, if any.
        digest: The digest of the Patch concerned, if any.
        operations: The wire names of the Operations concerned.
        revision: The revision that an `allowed` commit made.
        details: Further JSON data, such as the reason for a refusal or the new grant.
    """

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    position: int = 0
    at: datetime
    decision: AuditDecision
    tenant: str | None
    principal: str | None
    scene_id: str | None = None
    run_id: str | None = None
    digest: str | None = None
    operations: tuple[str, ...] = ()
    revision: int | None = None
    details: dict[str, Any] = {}


def entry_for(decision: AuditDecision, principal: Principal | None, **fields: Any) -> AuditEntry:
    if principal:
        fields |= {"tenant": principal.tenant, "principal": principal.id}
    fields = {"decision": decision, "principal": None} | fields
    identity = derived_id("audit", json.dumps(fields, sort_keys=True))
    return AuditEntry(id=identity, at=datetime.now(UTC), **fields)


@contextmanager
def auditing() -> Iterator[None]:
    """Wrap a write to the audit trail. If it fails, what was being decided fails too."""
    try:
        yield
    except Exception as error:
        raise Failure(
            "The decision could not be written to the audit trail, so it was not carried out. "
            f"Mend the policy's store ({type(error).__name__}), and try again.",
            kind="audit_failed",
        ) from error
