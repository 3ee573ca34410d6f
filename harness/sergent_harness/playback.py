"""What replay and evals share: a model that gives recorded replies, and inputs read from JSON."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import repeat
from typing import Any
from zoneinfo import ZoneInfo

import sergent as sg
from sergent.authority.target_codec import TargetCodec
from sergent.lifecycle.facts import STEP_OF
from sergent.models import CallListener, ModelError, ModelReply, ModelRequest
from sergent.policy.narrowing import offering
from sergent.run.configured import AnyRun
from sergent.transaction.toolkit import target_codec_of
from sergent_harness.errors import InputError
from sergent_harness.records.schema import Record, TypedTarget
from sergent_harness.strict_model import StrictModel

CAUSED_BY_REQUEST = ("refusal", "content_filter", "truncated", "invalid_response", "limit_exceeded")
"""The failures of a model call that its request causes. Any other kind is an outage."""


class FailedReply(StrictModel):
    """A model call that ended in an error of this kind."""

    error: str
    message: str = ""
    retryable: bool = False
    text: str = ""
    """What did arrive."""


Reply = str | FailedReply


class Playback:
    """A model that gives recorded replies to one Run.

    It must also observe that Run, since the Run's stage tells it which reply is wanted.
    """

    def __init__(
        self, name: str, replies: Sequence[Reply] | Mapping[Any, str | Sequence[Reply]]
    ) -> None:
        """`replies` are in the order in which they are asked for, or else by step."""
        self.name = name
        self._step = ""
        self._waiting: dict[str, Iterator[Reply]] = {}
        if not isinstance(replies, Mapping):
            self._waiting = dict.fromkeys(["intent", "execution_plan"], iter(replies))
            return
        for step, given in replies.items():
            if not isinstance(given, str):
                self._waiting[step] = iter(given)
            else:  # each round of `with_lookups` asks for an Intent
                self._waiting[step] = repeat(given) if step == "intent" else iter([given])

    def progress(self, snapshot: sg.Progress, /) -> None:
        self._step = STEP_OF[snapshot.stage] or ""

    def finished(self, result: object, /) -> None:
        pass

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        reply = next(self._waiting.get(self._step, iter(())), None)
        if isinstance(reply, str):
            return ModelReply(text=reply, cached=True)
        missing = f"No reply was recorded for the {self._step} step."
        failed = reply or FailedReply(error="no_recorded_reply", message=missing)
        partly = ModelReply(text=failed.text, cost=Decimal(0), cached=True)
        raise ModelError(failed.error, failed.message, retryable=failed.retryable, reply=partly)


def recorded_replies(record: Record) -> list[tuple[str, Reply]]:
    """List a record's replies in order, each with the name of its step."""
    replies: list[tuple[str, Reply]] = []
    for step in record.steps:
        if (call := step.model_call) is None:
            continue
        text, error = call.payloads.raw_response, step.error
        if text is not None and not (call.attempts and call.attempts[-1].error):
            replies.append((step.name, text))
        elif error:
            retryable = bool(error.metadata.get("retryable"))
            failed = FailedReply(
                error=error.kind, message=error.message, retryable=retryable, text=text or ""
            )
            replies.append((step.name, failed))
    return replies


def withholding(run: AnyRun, calls: Collection[str]) -> AnyRun:
    """`run` without the Operations of these names."""
    if not isinstance(run, sg.PlanCapableRun):
        return run
    return offering(run, [op for op in run.operations if op.__traits__.call not in calls])


def in_zone(now: datetime, zone: str | None, source: str) -> datetime:
    try:
        return now.astimezone(ZoneInfo(zone)) if zone else now
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"{source} has the unknown zone {zone!r}. Correct it, or install tzdata."
        ) from None


def load_target(run: AnyRun | sg.Toolkit[Any], target: TypedTarget | None) -> Any:
    """Read a recorded Target. As for a stored Patch, its type must be one that the Run declares."""
    if target is None:
        return None
    if isinstance(run, sg.IntentOnlyRun):
        select = run.targeting and run.targeting.select
        codec = TargetCodec(select, [run.view] if run.view else [])
    else:
        codec = target_codec_of(run if isinstance(run, sg.Toolkit) else run.toolkit)
    try:
        return codec.load(dict(target))
    except ValueError:
        raise InputError(
            f"The Target is a {target.type}, which this Run does not declare or cannot read. "
            f"Annotate a hook's context as sg.Context[{target.type}]."
        ) from None
