"""`handle.result`: a future that any event loop can wait for."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from functools import partial
from typing import Any, Generic, Self, TypeVar

from sergent.lifecycle.lifecycle import Lifecycle
from sergent.lifecycle.result import RunResult
from sergent.proposals.intent import I
from sergent.waiting import LoopCall

S = TypeVar("S")


class PendingResult(Generic[S, I]):
    """The future of a Run's result. A waiter that gives up does not stop the Run.

    It has the methods of an `asyncio.Future` that `asyncio.wait` and its callers use. It is not
    one, since a real future belongs to one loop, and any waiter that gives up cancels it.
    """

    def __init__(self, life: Lifecycle) -> None:
        self._life = life
        self._callbacks: dict[LoopCall, Callable[[Self], object]] = {}

    def __await__(self) -> Generator[Any, None, RunResult[S, I]]:
        return result_of(self._life).__await__()

    def done(self) -> bool:
        """Whether the Run has settled."""
        return self._life.result is not None

    def result(self) -> RunResult[S, I]:
        """The Run's result. Raises `RuntimeError` if it has not settled yet."""
        if self._life.result is None:
            raise RuntimeError("The Run has not settled yet. Await it.")
        return self._life.result

    def exception(self) -> None:
        """Always `None`: a Run that fails says so in its result."""

    def cancelled(self) -> bool:
        """Always false: a Run that is cancelled says so in its result."""
        return False

    def cancel(self, msg: object = None) -> bool:
        """Cancel the Run, as `handle.cancel()` does. Returns whether it was still going."""
        was_going = not self.done()
        self._life.cancel()
        return was_going

    def add_done_callback(self, callback: Callable[[Self], object]) -> None:
        """Have the running asyncio loop call `callback` with this future once the Run settles."""
        loop = asyncio.get_running_loop()

        def call_once() -> None:
            if self._forget(wake):
                loop.call_soon(callback, self)

        wake = LoopCall(call_once, loop)
        self._callbacks[wake] = callback
        self._life.settled.waiters[wake] = None
        if self.done():  # it may have settled before it was told of this waiter
            call_once()

    def remove_done_callback(self, callback: Callable[[Self], object]) -> int:
        """Take back `add_done_callback`. Returns how many calls that has spared."""
        waiting = [wake for wake, each in self._callbacks.copy().items() if each == callback]
        return sum(map(self._forget, waiting))

    def _forget(self, wake: LoopCall) -> bool:
        self._life.settled.waiters.pop(wake, None)
        return self._callbacks.pop(wake, None) is not None


async def result_of(life: Lifecycle) -> RunResult[Any, Any]:
    await life.settled.until(partial(getattr, life, "result"))
    assert life.result
    return life.result
