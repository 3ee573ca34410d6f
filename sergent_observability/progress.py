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
    """Where a Run is at one moment. It never holds text from a user or a model.

    Attributes:
        run_id: The Run's ID.
        scene_id: The Scene's ID, or `None` before the Run has read its Scene.
        stage: The stage that the Run has reached.
        status: `queued` or `running`, and in the last snapshot how the Run ended.
        revision: The revision that the Run started from, or 0 before it has read its Scene. In the
            last snapshot of a Run that committed, it is the new revision.
    """

    run_id: str
    scene_id: str | None
    stage: Stage
    status: Literal["queued", "running"] | Status
    revision: int


@attrs.frozen
class RunError:
    """Why a Run failed, as data. It is not an exception.

    Attributes:
        kind: A stable name for programs to test, such as `validation_error`.
        message: The cause, for people.
        metadata: Details as JSON data, which depend on the kind.
    """

    kind: str
    message: str
    metadata: dict[str, Any] = attrs.field(factory=dict)
