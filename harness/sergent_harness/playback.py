"""What replay and evals share: a model that gives recorded replies, and inputs read from JSON."""

from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any
from zoneinfo import ZoneInfo

from sergent import Progress
from sergent.authority.target_codec import TargetCodec
from sergent.lifecycle.facts import STEP_OF
from sergent.models import CallListener, ModelError, ModelReply, ModelRequest
from sergent.run.configured import AnyRun
from sergent_harness.errors import InputError
from sergent_harness.records.shapes import TypedTarget


class Playback:
    """The model of one Run, and its observer: the stage says which reply is wanted."""

    def __init__(self, name: str, replies: Mapping[str, str | ModelError]) -> None:
        self.name = name
        self._replies = replies
        self._step = ""

    def progress(self, snapshot: Progress, /) -> None:
        self._step = STEP_OF[snapshot.stage] or ""

    def finished(self, result: object, /) -> None:
        pass

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        reply = self._replies.get(self._step)
        if isinstance(reply, str):
            return ModelReply(text=reply, cached=True)
        raise reply or ModelError(
            "no_recorded_reply",
            f"No reply was recorded for the {self._step} step.",
            reply=ModelReply(text="", cost=Decimal(0), cached=True),
        )


def in_zone(now: datetime, zone: str | None, source: str) -> datetime:
    try:
        return now.astimezone(ZoneInfo(zone)) if zone else now
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"{source} has the unknown zone {zone!r}. Correct it, or install tzdata."
        ) from None


def load_target(run: AnyRun, target: TypedTarget | None) -> Any:
    """As a stored Patch's Target is read: only as a type that the Run's own hooks declare."""
    if target is None:
        return None
    planning, select = run._prepared.planning, run.targeting and run.targeting.select
    codec = (
        planning.toolkit._targets
        if planning
        else TargetCodec(select, [run.view] if run.view else [])
    )
    try:
        return codec.load(dict(target))
    except ValueError:
        raise InputError(
            f"The Target is a {target.type}, which this Run does not declare or cannot read. "
            f"Annotate a hook's context as sg.Context[{target.type}]."
        ) from None
