"""One call into the engine, as part of a flow: it ends before its caller does."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.policy import Actor
from sergent.run.configured import AnyRun
from sergent.run.invoke import invoke_run
from sergent.run.result import RunResult


@asynccontextmanager
async def joined() -> AsyncIterator[TaskGroup]:
    """A task group from which a lone exception comes as itself, for a plain `except`."""
    try:
        async with anyio.create_task_group() as group:
            yield group
    except BaseExceptionGroup as raised:
        if len(raised.exceptions) > 1:
            raise
        [error] = raised.exceptions
        raise error from error.__cause__


async def run_once(
    run: AnyRun, scene: object, request: str, *, actor: Actor | None = None, **options: Any
) -> RunResult[Any, Any]:
    await anyio.lowlevel.checkpoint_if_cancelled()
    async with joined() as group:
        if actor is None:
            handle = invoke_run(run, scene, request, task_group=group, **options)
        else:
            handle = await actor.start(run, scene, request, task_group=group, **options)
    return handle.result.result()


async def current(authority: SharedSceneAuthority[Any], actor: Actor | None) -> Snapshot[Any]:
    return await (authority.aread() if actor is None else actor.read(authority))


def check_count(name: str, count: int) -> int:
    if type(count) is not int or count < 1:
        raise ValueError(f"{name} is a whole number, at least 1, not {count!r}.")
    return count


def check_actor(actor: object) -> None:
    if not isinstance(actor, Actor | None):
        raise TypeError(f"actor= is policy.acting_as(principal), not {actor!r}.")
