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
    """Carry out one Run and wait for it, as part of the current flow.

    Unlike `invoke_run`, it can act for a principal and needs no task group on trio. Cancelling the
    calling task cancels the Run, and waits for it to settle.

    Example:
        ```python
        done = await invoke(run, board, "Finish c1", actor=ann)
        print(done.result.status)
        ```

    Args:
        run: The configured Run.
        scene: An authority, or a Scene or Snapshot, which is not changed.
        request: What the person asks for.
        actor: Whom to act for, under a policy.
        **options: The options of `invoke_run`, except `task_group`.

    Returns:
        The Run's result as a `FlowResult`. A Run that fails does not raise: see `result.error`.

    Raises:
        Forbidden: The policy does not let `actor` start this Run.
        TypeError: `actor` is not an `Actor`, or `invoke_run` refuses an argument.
    """
    caller = caller_for(actor)
    if isinstance(metadata := options.get("metadata"), Mapping):
        # If the metadata was copied from an earlier Run, drop that Run's lookups and new keys.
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
