"""Waiting for something that another task or thread does, on asyncio or trio."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

T = TypeVar("T")


def on_event_loop() -> bool:
    """Whether this thread is running an event loop."""
    try:
        anyio.lowlevel.current_token()
    except RuntimeError:
        return asyncio._get_running_loop() is not None
    return True


_SCOPE_CLASSES: dict[type, type[anyio.CancelScope]] = {}


def new_cancel_scope() -> anyio.CancelScope:
    """`anyio.CancelScope()`, without finding out each time which async library is running."""
    if (loop := asyncio._get_running_loop()) is None:
        return anyio.CancelScope()
    if type(loop) not in _SCOPE_CLASSES:
        _SCOPE_CLASSES[type(loop)] = type(anyio.CancelScope())
    return _SCOPE_CLASSES[type(loop)]()


class LoopCall:
    """A callable that runs `action` on the event loop where it was made, from any thread."""

    __slots__ = ("_action", "_loop", "_trio_thread")

    def __init__(self, action: Callable[[], object], loop: Any = None) -> None:
        self._action = action
        self._loop: Any = loop or asyncio._get_running_loop()
        self._trio_thread = None
        if self._loop is None:
            self._loop = anyio.lowlevel.current_token().native_token
            self._trio_thread = threading.get_ident()

    def __call__(self) -> None:
        loop, on_trio = self._loop, self._trio_thread is not None
        if (
            threading.get_ident() == self._trio_thread
            if on_trio
            else asyncio._get_running_loop() is loop
        ):
            self._action()
            return
        # anyio's own bridge waits for the loop, which may itself be waiting for this thread.
        with contextlib.suppress(RuntimeError):  # a loop that has closed has nobody to wake
            (loop.run_sync_soon if on_trio else loop.call_soon_threadsafe)(self._action)


class Signal:
    """Lets tasks on any loop wait for a condition. `notify` makes each test its own again."""

    __slots__ = ("waiters",)

    def __init__(self) -> None:
        self.waiters: dict[LoopCall, None] = {}

    def notify(self) -> None:
        for wake in self.waiters.copy():
            wake()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            if loop := asyncio._get_running_loop():  # a bare future is much the cheapest
                future = loop.create_future()
                woken, wake = future, LoopCall(partial(_resolve, future), loop)
            else:
                woken, wake = None, LoopCall((event := anyio.Event()).set)
            self.waiters[wake] = None
            try:
                if not condition():  # another thread may have got there before we registered
                    await (event.wait() if woken is None else woken)
            finally:
                del self.waiters[wake]


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


@contextlib.asynccontextmanager
async def joined() -> AsyncIterator[TaskGroup]:
    """A task group that raises a single exception as itself, and not inside an ExceptionGroup."""
    try:
        async with anyio.create_task_group() as group:
            yield group
    except BaseExceptionGroup as raised:
        if len(raised.exceptions) > 1:
            raise
        [error] = raised.exceptions
        raise error from error.__cause__


async def finish_or_withdraw(future: Future[T]) -> T:
    """Wait for work that was given to a thread.

    If the caller is cancelled, work that has not begun is withdrawn, and work that has begun is
    waited for.
    """
    done = Signal()
    future.add_done_callback(lambda _: done.notify())
    try:
        await done.until(future.done)
    finally:
        future.cancel()
        with anyio.CancelScope(shield=True):
            while not future.done():
                with contextlib.suppress(asyncio.CancelledError):  # Task.cancel ignores shields
                    await done.until(future.done)
    return future.result()
