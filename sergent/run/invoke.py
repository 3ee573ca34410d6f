"""The ways to start a Run. A wiring mistake raises here; all else ends in a result."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sergent.authority.patch import Patch, Preview
from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.ids import random_id
from sergent.lifecycle.blocking import block_on
from sergent.lifecycle.committing import commit_stored
from sergent.lifecycle.facts import Facts
from sergent.lifecycle.repeats import RunIdUse
from sergent.lifecycle.result import RunResult
from sergent.models.request import Image, Message, checked_messages
from sergent.proposals.context import sealed_metadata
from sergent.proposals.hooks import refuse_inside_hook
from sergent.proposals.intent import I
from sergent.run.configured import (
    IntentOnlyRun,
    PlanCapableRun,
    check_run,
)
from sergent.run.handle import RunHandle
from sergent.run.stages import Stages
from sergent.transaction.opening import (
    bind,
    check_approve,
    check_offers,
    checked_inputs,
    may_have_committed,
    new_life,
)
from sergent.transaction.toolkit import Toolkit
from sergent_observability import Observer

if TYPE_CHECKING:
    from anyio.abc import TaskGroup

S = TypeVar("S")


def invoke_run(
    run: PlanCapableRun[S, I] | IntentOnlyRun[S, I],
    scene: S | Snapshot[S] | SharedSceneAuthority[S],
    request: str,
    *,
    target: object = None,
    messages: Iterable[Message] = (),
    images: Iterable[Image] = (),
    approve: Callable[[Preview[S]], bool | Awaitable[bool]] | None = None,
    commit: bool = True,
    base: Snapshot[S] | None = None,
    run_id: str | None = None,
    now: datetime | None = None,
    metadata: Mapping[str, Any] | None = None,
    observers: Iterable[Observer] = (),
    timeout: float | None = None,
    task_group: TaskGroup | None = None,
) -> RunHandle[S, I]:
    """Start a Run and return at once. A plain `scene` is copied, and is never changed."""
    loop = asyncio._get_running_loop()
    if loop is None and task_group is None:
        raise RuntimeError(
            "invoke_run needs a running asyncio loop, or task_group= on trio. "
            "From code that is not async, use run_blocking."
        )
    check_run(run)
    if approve is not None:
        check_approve(approve)
        if not commit:
            raise ValueError(
                "With commit=False there is nothing to approve. Show result.patch.preview."
            )
    facts = Facts(checked_inputs(request, target, run_id, now, metadata), run.model.name)
    committer, facts.base = bind(run._prepared.scene_type, scene, base, facts.inputs.run_id)
    if messages or images:
        facts.images = Message("user", "", images=images).images
        facts.messages = checked_messages(messages)
    life = new_life(facts, run.observers, observers, timeout)
    use: RunIdUse = "request" if run_id and may_have_committed(run_id) else "new"
    stages = Stages(run, life, committer, approve, commit, use)
    if task_group is not None:
        life.start_in(task_group, stages.run)
    elif loop is not None:
        life.start_task(loop, stages.run)
    return RunHandle(life)


def run_blocking(
    run: PlanCapableRun[S, I] | IntentOnlyRun[S, I],
    scene: S | Snapshot[S] | SharedSceneAuthority[S],
    request: str,
    *,
    target: object = None,
    messages: Iterable[Message] = (),
    images: Iterable[Image] = (),
    approve: Callable[[Preview[S]], bool | Awaitable[bool]] | None = None,
    commit: bool = True,
    base: Snapshot[S] | None = None,
    run_id: str | None = None,
    now: datetime | None = None,
    metadata: Mapping[str, Any] | None = None,
    observers: Iterable[Observer] = (),
    timeout: float | None = None,
) -> RunResult[S, I]:
    """`invoke_run`, and wait for the result: from a script, a thread or a notebook."""
    arguments = dict(locals())
    if commit and isinstance(scene, SharedSceneAuthority):
        refuse_inside_hook()

    async def invoke() -> RunResult[S, I]:
        handle: RunHandle[S, I] = invoke_run(**arguments)
        try:
            return await handle
        except asyncio.CancelledError:  # Ctrl-C: the Run must not go on in the loop's next use
            handle.cancel()
            await handle
            raise

    return block_on(invoke)


async def commit_patch(
    run: PlanCapableRun[S, I] | Toolkit[S],
    authority: SharedSceneAuthority[S],
    patch: Patch[S],
    *,
    approve: Callable[[Preview[S]], bool | Awaitable[bool]] | None = None,
    metadata: Mapping[str, Any] | None = None,
    observers: Iterable[Observer] = (),
) -> RunResult[S, I]:
    """Commit just what a Patch's preview showed, at most once, with no model call.

    `metadata`, such as who approved, is laid over the Patch's own for guards and history.
    """
    kit = run.toolkit if isinstance(run, PlanCapableRun) else run
    is_authority = isinstance(authority, SharedSceneAuthority)
    if not (isinstance(kit, Toolkit) and is_authority and isinstance(patch, Patch)):
        raise TypeError(
            "commit_patch takes a plan-capable Run or a Toolkit, a SharedSceneAuthority and a "
            "Patch. To read a Patch's text, use run.load_patch(text)."
        )
    check_offers(kit, patch)
    inputs = patch._proposed.inputs
    merged = {**inputs.metadata, **sealed_metadata(metadata)}
    model_name = run.model.name if isinstance(run, PlanCapableRun) else ""
    facts = Facts(inputs._replace(run_id=random_id("run"), metadata=merged), model_name)
    committer, facts.base = bind(kit._rules.invariants.scene_type, authority, None, inputs.run_id)
    assert committer
    life = new_life(facts, kit.observers, observers, None)
    await life.drive(partial(commit_stored, life, committer, kit._rules, patch, approve))
    assert life.result
    return life.result
