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

Decision = Literal["granted", "offered", "approved", "declined", "allowed", "denied"]


class AuditEntry(BaseModel):
    """A decision. It names Operations, and holds no operand, request or part of a Scene."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    id: str
    """Derived from the decision, so that one which is made twice is kept once."""
    position: int = 0
    """Rises along the trail. Give it to `Policy.audit` as `after=` for the next page."""
    at: datetime
    decision: Decision
    tenant: str | None
    principal: str | None
    """`None` for a writer who came with no principal."""
    scene_id: str | None = None
    run_id: str | None = None
    digest: str | None = None
    """Of the Patch."""
    operations: tuple[str, ...] = ()
    revision: int | None = None
    """The revision that an `allowed` commit became."""
    details: dict[str, Any] = {}


def entry_for(decision: Decision, principal: Principal | None, **fields: Any) -> AuditEntry:
    if principal:
        fields |= {"tenant": principal.tenant, "principal": principal.id}
    fields = {"decision": decision, "principal": None} | fields
    identity = derived_id("audit", json.dumps(fields, sort_keys=True))
    return AuditEntry(id=identity, at=datetime.now(UTC), **fields)


@contextmanager
def auditing() -> Iterator[None]:
    """Around a write to the trail. Whatever goes wrong there stops what was being decided."""
    try:
        yield
    except Exception as error:
        raise Failure(
            "The decision could not be written to the audit trail, so it was not carried out. "
            f"Mend the policy's store ({type(error).__name__}), and try again.",
            kind="audit_failed",
        ) from error
