"""What happened in one Run. The result and the record are both read from it, on demand.

Only the Run's own execution writes here, every value is sealed, and nothing changes once `status`
is set.
"""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from sergent.authority.call import Call
from sergent.authority.committer import Committed
from sergent.authority.patch import Patch, ProposedPlan
from sergent.authority.snapshot import Version
from sergent.lifecycle.model_call import ModelCall
from sergent.models.request import Image, Message
from sergent.proposals.context import Inputs
from sergent_observability import Progress, RunError, Stage, Status

STEP_OF: Mapping[Stage, str | None] = {
    "queued": None,
    "started": "process_input",
    "intent_call": "intent",
    "intent": "intent",
    "plan_call": "execution_plan",
    "execution_plan": "execution_plan",
    "patch": "patch",
    "dry_run": "patch",
    "commit": "commit",
}


class Event(NamedTuple):
    """Something that was done with a call in a Transaction."""

    action: Literal["made", "resumed", "dropped", "failed"]
    """A call has failed if the application's code raised in it."""
    call: Call
    started_at: float
    finished_at: float
    stage_index: int
    """The place in `Facts.stages` of the stage that it was done in."""


class Facts:
    base: Version | None = None
    messages: tuple[Message, ...] = ()
    images: tuple[Image, ...] = ()
    target_chosen = False
    proceeds: bool | None = None
    journal: list[Event] | None = None
    """In order, if the plan is built in a Transaction."""
    looked_up: Sequence[Call] = ()
    """What the Runs that `with_lookups` puts before this one found."""
    partly_hidden = False
    """Whether its model may see only a part of the Scene."""
    withheld: frozenset[str] = frozenset()
    """The names of the Operations that a policy or a session has taken out."""
    authority_problems: Sequence[str] = ()
    """What only its authority's checks objected to, in any dry run."""
    group: str | None = None
    """The ID that it shares with the other Runs of its conversation, or else of its flow."""
    resuming = False
    gave_up = False
    unchanged = False
    """Whether its plan was left uncommitted because it would change nothing."""
    proposed: ProposedPlan | None = None
    patch: Patch[Any] | None = None
    committed: Committed | None = None
    cancel_requested_at: float | None = None
    cancel_checkpoint: str | None = None
    terminal_message: str | None = None
    error: RunError | None = None
    status: Status | None = None
    finished_at = 0.0

    def __init__(self, inputs: Inputs, model_name: str) -> None:
        self.inputs = inputs
        self.target_given = inputs.target is not None
        self.model_name = model_name
        self.model_calls: list[ModelCall] = []
        self.stages: list[tuple[Stage, float]] = [("queued", time.monotonic())]
        self.epoch = time.time() - self.stages[0][1]
        """Added to a monotonic time, it gives the time of day."""

    @property
    def stage(self) -> Stage:
        return self.stages[-1][0]

    @property
    def revision(self) -> int:
        if self.committed:
            return self.committed.after.revision
        return self.base.revision if self.base else 0

    @property
    def terminal_metadata(self) -> dict[str, Any]:
        if self.gave_up:
            return {"gave_up": True}
        if self.unchanged:
            return {"unchanged": True}
        return {"repeated": True} if self.committed and self.committed.repeated else {}

    @property
    def calls(self) -> Sequence[Call]:
        """Every call whose answer stands."""
        return (self.proposed and self.proposed.calls) or self.looked_up

    def snapshot(self, index: int) -> Progress:
        """One snapshot for each stage reached; then, once settled, one with the final status."""
        run_id, base = self.inputs.run_id, self.base
        scene_id = base.scene_id if base else None
        if index == len(self.stages) and self.status:
            return Progress(run_id, scene_id, self.stage, self.status, self.revision)
        if index == 0:
            return Progress(run_id, None, "queued", "queued", 0)
        return Progress(
            run_id, scene_id, self.stages[index][0], "running", base.revision if base else 0
        )

    @property
    def snapshot_count(self) -> int:
        return len(self.stages) + (self.status is not None)
