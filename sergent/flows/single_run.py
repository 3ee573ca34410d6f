"""`invoke`: one Run as part of a flow. Sessions, the web app and workers start theirs with it."""

from collections.abc import Mapping
from typing import Any, TypeVar

import anyio.lowlevel

from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.flows.result import FlowResult, decided_by
from sergent.flows.scope import flow
from sergent.policy import Actor
from sergent.policy.caller import NOBODY, Caller
from sergent.proposals.context import KEYS
from sergent.proposals.intent import I
from sergent.run.configured import IntentOnlyRun, PlanCapableRun
from sergent.run.lookup_view import ASKED
from sergent.waiting import joined

S = TypeVar("S")


async def invoke(
    run: PlanCapableRun[S, I] | IntentOnlyRun[S, I],
    scene: S | Snapshot[S] | SharedSceneAuthority[S],
    request: str,
    *,
    actor: Actor | None = None,
    **options: Any,
) -> FlowResult[S, I]:
    """`invoke_run`, with its `options`, as part of the current flow and on behalf of `actor`.

    Cancelling the caller cancels the Run, and waits for it to settle.
    """
    caller = caller_for(actor)
    if isinstance(metadata := options.get("metadata"), Mapping):
        # Taken over from an earlier result, these would pass for this Run's lookups and new keys.
        options["metadata"] = {k: value for k, value in metadata.items() if k not in (ASKED, KEYS)}
    with flow() as whole:
        await anyio.lowlevel.checkpoint_if_cancelled()
        async with joined() as group:
            handle = await caller.start(run, scene, request, task_group=group, **options)
    return decided_by(handle.result.result(), whole.runs)


def caller_for(actor: object) -> Caller:
    if actor is None:
        return NOBODY
    if not isinstance(actor, Caller):
        raise TypeError(f"actor= is policy.acting_as(principal), not {actor!r}.")
    return actor
