"""The ways to start a Run. Bad arguments raise here, and later failures go in the result."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import datetime
from functools import partial
from typing import TYPE_CHECKING, Any, TypeVar

from sergent.authority.patch import Patch, Preview, plan_of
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
    check_approve,
    check_offers,
    checked_inputs,
    may_have_committed,
    new_life,
    resolve_scene,
)
from sergent.transaction.toolkit import Toolkit, rules_of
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
    """Start a Run in the background, and return its handle at once.

    The Run asks its model for Operations, tries them on a private copy of the Scene, validates the
    outcome, and commits all of them or none. Once it has started it raises nothing, and reports any
    failure in `result.error`. Outside async code, use `run_blocking`.

    Args:
        run: A Run from `configure_plan_capable_run` or `configure_intent_only_run`.
        scene: The state to work on: a plain value, a `Snapshot` or a `SharedSceneAuthority`. A
            plain value or a Snapshot is never changed, and the new Scene is `result.scene`.
        request: What the person asked for. The model reads it.
        target: What the work is about, such as the ID of the selected card. Hooks read it as
            `context.target`. By default it is what `targeting` selects, or else the whole Scene.
        messages: Earlier messages of the conversation, which the model is shown before the request.
        images: Images to send with the request.
        approve: A function, sync or async, that is given the `Preview` of the change before the
            commit. Unless it returns `True`, the result is a failure of kind `declined`.
        commit: Pass `False` to stop after the dry run. `result.patch` then holds the plan, which
            `commit_patch` can commit later.
        base: A Snapshot, read from the authority given as `scene`, to work on in place of the
            latest revision. Use it when a person was looking at an earlier one.
        run_id: The Run ID, by default a random one. A Run ID commits at most once, so giving the
            same one makes a retry safe. `run_id_from` makes one from any text.
        now: The time that hooks read as `context.now`, with a time zone. By default it is the
            current time.
        metadata: Data of your own for hooks, guards and the history, such as who asked. No model is
            shown it.
        observers: Objects to tell of the progress and the result, besides the configured ones.
        timeout: The most seconds that the Run may take, including any wait for approval.
        task_group: An anyio task group to run in, which trio requires. By default the Run is a task
            on the running asyncio loop.

    Returns:
        A handle. Await it for the `RunResult`, or use it to follow or cancel the Run.

    Raises:
        RuntimeError: No asyncio loop is running, and there is no `task_group`.
        TypeError: An argument has the wrong type, or the Scene is not of the Run's type.
        ValueError: An argument is not valid, or `approve` is given with `commit=False`.
        InvalidScene: The Scene is not a tree of data that can be copied.

    Example:
        ```python
        result = await sg.invoke_run(run, board, "Finish c1", timeout=30)
        print(result.status, result.error or result.changes)
        ```
    """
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
    committer, facts.base = resolve_scene(
        run._prepared.scene_type, scene, base, facts.inputs.run_id
    )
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
    """Carry out a Run and wait for its result, from code that is not async.

    This is `invoke_run` for a script, a thread or a notebook. Ctrl-C cancels the Run. A Run that
    fails does not raise, so read `result.error` or call `result.unwrap()`.

    Args:
        run: A Run from `configure_plan_capable_run` or `configure_intent_only_run`.
        scene: The state to work on: a plain value, a `Snapshot` or a `SharedSceneAuthority`. A
            plain value or a Snapshot is never changed, and the new Scene is `result.scene`.
        request: What the person asked for. The model reads it.
        target: What the work is about, such as the ID of the selected card. Hooks read it as
            `context.target`. By default it is what `targeting` selects, or else the whole Scene.
        messages: Earlier messages of the conversation, which the model is shown before the request.
        images: Images to send with the request.
        approve: A function, sync or async, that is given the `Preview` of the change before the
            commit. Unless it returns `True`, the result is a failure of kind `declined`.
        commit: Pass `False` to stop after the dry run. `result.patch` then holds the plan, which
            `commit_patch` can commit later.
        base: A Snapshot, read from the authority given as `scene`, to work on in place of the
            latest revision. Use it when a person was looking at an earlier one.
        run_id: The Run ID, by default a random one. A Run ID commits at most once, so giving the
            same one makes a retry safe. `run_id_from` makes one from any text.
        now: The time that hooks read as `context.now`, with a time zone. By default it is the
            current time.
        metadata: Data of your own for hooks, guards and the history, such as who asked. No model is
            shown it.
        observers: Objects to tell of the progress and the result, besides the configured ones.
        timeout: The most seconds that the Run may take, including any wait for approval.

    Returns:
        The result, whether the Run succeeded, failed or was cancelled.

    Raises:
        RuntimeError: It was called from inside a hook, to commit to an authority.
        TypeError: An argument has the wrong type, or the Scene is not of the Run's type.
        ValueError: An argument is not valid, or `approve` is given with `commit=False`.
        InvalidScene: The Scene is not a tree of data that can be copied.

    Example:
        ```python
        result = sg.run_blocking(run, Board(cards={"c1": "todo"}), "Finish c1")
        board = result.unwrap()
        ```
    """
    arguments = dict(locals())
    if commit and isinstance(scene, SharedSceneAuthority):
        refuse_inside_hook()

    async def invoke() -> RunResult[S, I]:
        handle: RunHandle[S, I] = invoke_run(**arguments)
        try:
            return await handle
        except asyncio.CancelledError:  # Ctrl-C. The loop is reused, and would resume the Run.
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
    """Commit a Patch that was made earlier, with no model call.

    The Operations are replayed on the current Scene. They commit only if they change and emit what
    the Patch's preview showed, and otherwise the result is a `merge_conflict`. Committing the same
    Patch again changes nothing, and succeeds with the first commit's revision.

    Args:
        run: The Run or Toolkit that made the Patch. It supplies the Operations and checks.
        authority: The authority that holds the Scene that the Patch was planned on.
        patch: A Patch from `result.patch`, `tx.patch` or `load_patch`.
        approve: A function, sync or async, that is given the `Preview` of the change before the
            commit. Unless it returns `True`, the result is a failure of kind `declined`.
        metadata: Data to add to the Patch's own for guards and the history, such as who approved.
        observers: Objects to tell of the progress and the result, besides the configured ones.

    Returns:
        The result. A conflict or a refusal is in `result.error`, and is not raised.

    Raises:
        TypeError: An argument has the wrong type.
        ValueError: The Patch uses an Operation or a lookup that `run` does not offer.

    Example:
        ```python
        text = (await sg.invoke_run(run, board, "Finish c1", commit=False)).patch.to_json()
        result = await sg.commit_patch(run, board, run.load_patch(text))
        ```
    """
    kit = run.toolkit if isinstance(run, PlanCapableRun) else run
    is_authority = isinstance(authority, SharedSceneAuthority)
    if not (isinstance(kit, Toolkit) and is_authority and isinstance(patch, Patch)):
        raise TypeError(
            "commit_patch takes a plan-capable Run or a Toolkit, a SharedSceneAuthority and a "
            "Patch. To read a Patch's text, use run.load_patch(text)."
        )
    check_offers(kit, patch)
    inputs = plan_of(patch).inputs
    merged = {**inputs.metadata, **sealed_metadata(metadata)}
    model_name = run.model.name if isinstance(run, PlanCapableRun) else ""
    facts = Facts(inputs._replace(run_id=random_id("run"), metadata=merged), model_name)
    committer, facts.base = resolve_scene(
        rules_of(kit).invariants.scene_type, authority, None, inputs.run_id
    )
    assert committer
    life = new_life(facts, kit.observers, observers, None)
    await life.drive(partial(commit_stored, life, committer, rules_of(kit), patch, approve))
    assert life.result
    return life.result
