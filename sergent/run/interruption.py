"""Interrupting whatever a Run is awaiting, from any thread or at a deadline."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable

import anyio
import anyio.lowlevel

from sergent.waiting import LoopCall


class Interruption:
    """For a Run in a task group or in its caller's task, on any backend."""

    def __init__(self, deadline: float | None) -> None:
        self._deadline = deadline
        self._trigger: Callable[[], None] | None = None

    def interrupt(self) -> None:
        if trigger := self._trigger:
            trigger()

    async def completes(self, work: Callable[[], Awaitable[None]]) -> bool:
        """Await `work`, and say whether it ended without being interrupted."""
        with anyio.CancelScope() as scope:
            if self._deadline is not None:
                scope.deadline = anyio.current_time() + self._deadline - time.monotonic()
            self._trigger = LoopCall(scope.cancel)
            try:
                await anyio.lowlevel.checkpoint_if_cancelled()
                await work()
            finally:
                self._trigger = None
        return not scope.cancelled_caught


class TaskInterruption(Interruption):
    """For a Run with an asyncio task to itself. A cancel scope would be a tenth of its cost."""

    task: asyncio.Task[None]
    _armed = _fired = False

    def __init__(self, deadline: float | None, loop: asyncio.AbstractEventLoop) -> None:
        self._deadline = deadline
        self._loop = loop

    def interrupt(self) -> None:
        LoopCall(self._fire, self._loop)()

    def _fire(self) -> None:
        if self._armed and not self._fired:
            self._fired = self.task.cancel()

    async def completes(self, work: Callable[[], Awaitable[None]]) -> bool:
        timer = None
        if self._deadline is not None:
            timer = self._loop.call_later(self._deadline - time.monotonic(), self._fire)
        self._armed = True
        try:
            await work()
        except asyncio.CancelledError:
            if self._fired and not self.task.uncancel():
                return False
            raise
        finally:
            self._armed = False
            if timer:
                timer.cancel()
        return True
