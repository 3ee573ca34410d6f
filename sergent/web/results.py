"""The `result` event of a Run: how it ended, in the form that its owner is sent."""

from typing import Any

from sergent.authority.patch import Patch, plan_of, sides_of
from sergent.authority.rebase import resumed_calls
from sergent.authority.shared import SharedSceneAuthority, committer_of
from sergent.authority.snapshot import version_of
from sergent.authority.stepwise import Stepwise, combined_rehearsal
from sergent.lifecycle.result import RunResult
from sergent.run.configured import PlanCapableRun
from sergent.scene.json_form import json_form
from sergent.transaction.toolkit import rules_of
from sergent.web.error_messages import is_server_fault
from sergent.web.provisional_turn import committed_fields
from sergent.web.responses import Json, log
from sergent.web.served_run import ServedRun
from sergent.web.viewer import Viewer
from sergent_observability import RunError


def failure_json(error: Json | None) -> Json:
    payload = {"status": "failure", "committed": False, "revision": None, "message": None}
    return payload | {"error": error}


async def result_json(
    served: ServedRun,
    ending: RunResult[Any, Any] | Exception,
    run: PlanCapableRun[Any, Any],
    authority: SharedSceneAuthority[Any],
) -> Json:
    """Return a Run's result for its owner. An external commit outweighs the Run's own ending."""
    viewer, provisional = served.viewer, served.log.provisional
    payload = failure_json(None)
    citations = provisional["citations"] if provisional else None
    if external_commit := served.external_commit:
        fields = committed_fields(provisional, external_commit, is_partial=viewer.is_partial)
        payload |= {"status": "success", "committed": True, "revision": external_commit.revision}
        payload["message"] = fields["message"] or None
    elif isinstance(ending, Exception):
        refusal, citations = viewer.refusal(ending), None
        served.refusal = None if served.is_accepted else refusal
        payload["error"] = refusal.error
    else:
        payload |= {name: getattr(ending, name) for name in ("status", "committed", "revision")}
        payload["message"] = ending.terminal_message
        citations = citations if served.is_taken_over else json_form(ending.citations)
        if error := ending.error:
            if is_server_fault(error):
                trace = error.metadata.get("traceback", "")
                log.error("%s failed, %s: %r\n%s", served.run_id, error.kind, error.message, trace)
            try:
                payload["error"] = await _explained(error, ending.patch, viewer, run, authority)
            except Exception:  # a Run settles even if the store is down or a hook is broken
                log.exception("The failure of %s could not be explained.", served.run_id)
                payload["error"] = viewer.error(error)
    return payload | ({"citations": citations} if citations else {})


async def _explained(
    error: RunError,
    patch: Patch[Any] | None,
    viewer: Viewer,
    run: PlanCapableRun[Any, Any],
    authority: SharedSceneAuthority[Any],
) -> Json:
    """Return the error for the client, with the visible rows of a merge conflict."""
    revision = error.metadata.get("current_live_revision")
    if error.kind != "merge_conflict" or patch is None or revision is None:
        return viewer.error(error)
    rows, base = error.metadata["scene_metadata"]["conflicts"], plan_of(patch).base.value
    if committer_of(authority).source:
        scene = version_of(await authority.aread()).value if base is None else base
        return viewer.source_conflict(error, rows, scene, revision)
    base, proposed = await _replayed(patch, run, authority) if base is None else sides_of(patch)
    current = await authority.aread(revision=revision)
    return await viewer.conflict(error, rows, base, current, proposed)


async def _replayed(
    patch: Patch[Any], run: PlanCapableRun[Any, Any], authority: SharedSceneAuthority[Any]
) -> tuple[Any, Any]:
    """Replay a stored Patch, and return the Scenes before and after it.

    The rows that the Patch itself holds cannot be used, since they may show what is hidden.
    """
    base, rules = (
        version_of(await authority.aread(revision=patch.base_revision)),
        rules_of(run.toolkit),
    )
    stepwise = Stepwise(rules, (rules.invariants,), base.value, plan_of(patch).inputs.detached())
    calls = resumed_calls(committer_of(authority), stepwise, patch, base)
    return base.value, combined_rehearsal(base.value, calls).after
