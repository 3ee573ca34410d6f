"""Where a Run is, and how it went wrong."""

from typing import Any, Literal

import attrs

Stage = Literal[
    "queued",
    "started",
    "intent_call",
    "intent",
    "plan_call",
    "execution_plan",
    "patch",
    "dry_run",
    "commit",
]
Status = Literal["success", "failure", "cancelled"]


@attrs.frozen
class Progress:
    """One snapshot of a Run. It never holds text from a user or a model."""

    run_id: str
    scene_id: str | None
    stage: Stage
    status: Literal["queued", "running"] | Status
    revision: int


@attrs.frozen
class RunError:
    """A failure as data: a stable `kind`, a message for people, and JSON details."""

    kind: str
    message: str
    metadata: dict[str, Any] = attrs.field(factory=dict)
