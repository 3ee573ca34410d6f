"""Interrupting whatever a Run is awaiting, from any thread or at a deadline."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable

import anyio

from sergent.waiting import LoopCall


class Interruption:
    _trigger: Callable[[], None] | None = None

    def __init__(self, deadline: float | None) -> None:
        self._deadline = deadline

    def interrupt(self) -> None:
        if trigger := self._trigger:
            trigger()

    async def completes(self, work: Callable[[], Awaitable[object]]) -> bool:
        """Await `work`, and say whether it ended without being interrupted."""
        with anyio.CancelScope() as scope:
            if self._deadline is not None:
                scope.deadline = anyio.current_time() + self._deadline - time.monotonic()
            self._trigger = LoopCall(scope.cancel)
            try:
                await work()
            finally:
                self._trigger = None
        return not scope.cancelled_caught
