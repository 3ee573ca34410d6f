"""The ways to start a Run. A wiring mistake raises here; all else ends in a result."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sergent.authority.committer import Committer
from sergent.authority.patch import Patch, Preview
from sergent.authority.shared import SharedSceneAuthority, base_version, committer_of
from sergent.authority.snapshot import Snapshot, Version, version_of
from sergent.ids import UnusedId, check_id, random_id
from sergent.models.request import Image, Message, checked_messages
from sergent.proposals.context import Inputs, sealed_metadata
from sergent.proposals.hooks import check_hook, refuse_inside_hook
from sergent.proposals.intent import I
from sergent.run.blocking import block_on
from sergent.run.configured import (
    AnyRun,
    IntentOnlyRun,
    PlanCapableRun,
    check_run,
    checked_observers,
)
from sergent.run.facts import Facts
from sergent.run.handle import RunHandle
from sergent.run.lifecycle import Lifecycle
from sergent.run.result import RunResult
from sergent.run.stages import Stages, commit_stored
from sergent.scene.sealing import seal, seal_scene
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
    _check_arguments(run, request, approve, commit, now, timeout)
    identity = random_id("run") if run_id is None else str(check_id("run_id", run_id))
    inputs = Inputs(
        identity,
        request,
        now or datetime.now(UTC),
        sealed_metadata(metadata),
        None if target is None else seal(target),
    )
    facts = Facts(inputs, run.model.name)
    committer, facts.base = bind(run, scene, base, identity)
    if messages or images:
        facts.images = Message("user", "", images=images).images
        facts.messages = checked_messages(messages)
    life = Lifecycle(
        facts, run.observers + checked_observers(observers) if observers else run.observers, timeout
    )
    may_repeat = run_id is not None and type(run_id) is not UnusedId
    stages = Stages(run, life, committer, approve=approve, commit=commit, may_be_repeat=may_repeat)
    if task_group is not None:
        task_group.start_soon(life.drive, stages.run, name=identity)
    elif loop is not None:
        life.start_task(loop, stages.run)
    return RunHandle(life)


def _check_arguments(
    run: object, request: object, approve: object, commit: bool, now: object, timeout: Any
) -> None:
    check_run(run)
    if not isinstance(request, str):
        raise TypeError(f"The request is a str, not {type(request).__name__}.")
    if approve is not None:
        check_hook("approve=", approve, "preview", may_await=True)
    if approve is not None and not commit:
        raise ValueError(
            "With commit=False there is nothing to approve. Show result.patch.preview."
        )
    if now is not None and not (isinstance(now, datetime) and now.tzinfo):
        raise ValueError("now= is a datetime with a time zone, such as datetime.now(UTC).")
    if timeout is not None and not (isinstance(timeout, int | float) and timeout >= 0):
        raise ValueError(f"timeout= is a number of seconds, not {timeout!r}.")


def bind(
    run: AnyRun, scene: object, base: Snapshot[Any] | None, run_id: str
) -> tuple[Committer | None, Version | None]:
    """Who commits, and the base, unless it has yet to be read from a store."""
    committer, version, wanted = None, None, run._prepared.scene_type
    if isinstance(scene, SharedSceneAuthority):
        committer = committer_of(scene)
        if base is not None:
            version = base_version(committer, base)
        elif not committer.does_io:
            version = committer.ledger.head()
    elif base is not None:
        raise ValueError("base= needs a SharedSceneAuthority. Pass the Snapshot as the Scene.")
    elif isinstance(scene, Snapshot):
        given = version_of(scene)  # without its origin it is a private copy, not the authority's
        version = given._replace(value=wanted.with_tables(given.value), origin=None)
    else:
        version = Version(wanted.with_tables(seal_scene(scene)), 0, f"scene_{run_id[-32:]}")
    if version and not wanted.fits(version.value):
        raise TypeError(f"This Run is for a {wanted}, not a {type(version.value).__name__}.")
    if (
        committer
        and not version
        and not committer.invariants.scene_type.serves_as(wanted.annotation)
    ):
        raise TypeError(f"This Run is for a {wanted}, not a {committer.invariants.scene_type}.")
    return committer, version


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
    run: PlanCapableRun[S, I],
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
    planning = run._prepared.planning if isinstance(run, PlanCapableRun) else None
    if not (planning and isinstance(authority, SharedSceneAuthority) and isinstance(patch, Patch)):
        raise TypeError(
            "commit_patch takes a plan-capable Run, a SharedSceneAuthority and a Patch. "
            "To read a Patch's text, use run.load_patch(text)."
        )
    if unknown := {type(op).__name__ for op in patch._draft.plan if type(op) not in run.operations}:
        raise ValueError(
            f"This Run does not offer {', '.join(sorted(unknown))}. Use the Patch's own Run."
        )
    inputs = patch._draft.inputs
    merged = {**inputs.metadata, **sealed_metadata(metadata)}
    facts = Facts(inputs._replace(run_id=random_id("run"), metadata=merged), run.model.name)
    committer, facts.base = bind(run, authority, None, inputs.run_id)
    assert committer
    life = Lifecycle(facts, run.observers + checked_observers(observers), None)
    await life.drive(partial(commit_stored, life, committer, planning.rules, patch, approve))
    assert life.result
    return life.result
