"""Choosing the result of a flow that was cancelled, or raised, before it could return one."""

from collections.abc import Sequence
from typing import Any

from sergent.authority.shared import SharedSceneAuthority
from sergent.flows.result import FlowResult, decided_by
from sergent.lifecycle.result import RunResult
from sergent.policy.caller import Caller
from sergent.run.configured import AnyRun
from sergent.run.invoke import invoke_run
from sergent.waiting import joined

RunResults = Sequence[RunResult[Any, Any]]


def last_commit(runs: RunResults, scene_id: str) -> RunResult[Any, Any] | None:
    """Return the last Run that committed to the Scene, or whose commit is in doubt."""
    for run in reversed(runs):
        in_doubt = run.error is not None and run.error.kind == "commit_unknown"
        # A lookup or an approver may have started Runs of its own, on other Scenes.
        if (run.committed or in_doubt) and run.base.scene_id == scene_id:
            return run
    return None


def deciding_run(runs: RunResults, scene_id: str) -> RunResult[Any, Any] | None:
    """Return the last Run that committed, or else the last that was cancelled."""
    cancelled = (run for run in reversed(runs) if run.status == "cancelled")
    return last_commit(runs, scene_id) or next(cancelled, None)


async def interrupted_result(
    runs: RunResults,
    run: AnyRun,
    authority: SharedSceneAuthority[Any],
    request: str,
    caller: Caller,
    run_id: str | None,
) -> FlowResult[Any, Any]:
    """Return the `FlowResult` of an interrupted flow, given its Runs so far."""
    if not (result := deciding_run(runs, authority.scene_id)):
        # The cancellation came between two Runs. A result needs a Run, so start one and cancel it.
        base = await caller.read(authority)
        empty_run = run.evolve(view=lambda scene, context: "", targeting=None)
        async with joined() as group:
            handle = invoke_run(empty_run, base, request, run_id=run_id, task_group=group)
            handle.cancel()
        result = await handle
        runs = (*runs, result)
    return decided_by(result, runs)
