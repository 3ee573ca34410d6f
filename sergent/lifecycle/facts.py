"""What happened in one Run or Transaction.

Progress, the result and the record are all read from here on demand, so a Run pays only for what
someone looks at. Only the Run's own execution writes here, every value is sealed, and nothing
changes once `status` is set.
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
"""The step of the Run Record to which each stage belongs."""


class CallEvent(NamedTuple):
    """One entry in a Transaction's journal: a call, and what was done with it."""

    action: Literal["made", "resumed", "dropped", "failed"]
    """`"failed"` means that the application's code raised. A refused call counts as `"made"`."""
    call: Call
    started_at: float
    finished_at: float
    stage_index: int
    """The index in `Facts.stages` of the stage in which it happened."""


class Facts:
    base: Version | None = None
    messages: tuple[Message, ...] = ()
    images: tuple[Image, ...] = ()
    target_chosen = False
    proceeds: bool | None = None
    intent_text: str | None = None
    """The JSON of a pass-through Intent, which is the same in each of its Runs."""
    journal: list[CallEvent] | None = None
    """What was done with each call, in order. It is `None` for a Run of one plan."""
    looked_up: Sequence[Call] = ()
    """The lookups that `with_lookups` answered before this Run."""
    partly_hidden = False
    """Whether its model may see only a part of the Scene."""
    withheld: frozenset[str] = frozenset()
    """The wire names of the Operations that a policy or a session does not allow."""
    authority_problems: Sequence[str] = ()
    """The problems that only the authority's checks found, in any dry run.

    They are recorded because a replay or an eval has no authority, and will not meet them.
    """
    group: str | None = None
    """The ID that it shares with the other Runs of its conversation, or else of its flow."""
    resuming = False
    """Whether `begin` is replaying a Patch's calls."""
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
        """The calls of the plan, or else the lookups that were answered before it."""
        return (self.proposed and self.proposed.calls) or self.looked_up

    def snapshot(self, index: int) -> Progress:
        """The Progress at `index`.

        There is one for each stage reached, and then one with the final status.
        """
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
