"""Running a coroutine from code that is not async.

Each calling thread keeps one event loop, because a model client's connections belong to the loop
that opened them.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any, TypeVar

from sergent.waiting import on_event_loop

T = TypeVar("T")
_local = threading.local()


class _KeptLoop:
    """A thread's event loop, which is closed when the thread ends."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
        weakref.finalize(self, _retire, self.runner.get_loop(), self.pid)


def _retire(loop: asyncio.AbstractEventLoop, pid: int) -> None:
    if pid != os.getpid():
        # A forked child shares the loop's epoll with its parent. If the child's garbage collector
        # closed the loop, the parent's would never again be woken by another thread.
        loop.close = lambda: None  # type: ignore[method-assign]
    elif not loop.is_running():
        if asyncio._get_running_loop() is None:
            loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()


def _runner() -> asyncio.Runner:
    kept: _KeptLoop | None = getattr(_local, "kept", None)
    if kept is None or kept.pid != os.getpid():
        kept = _local.kept = _KeptLoop()
    return kept.runner


def block_on(main: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Run `main()` to its end, even if this thread is already running an event loop."""
    context = contextvars.copy_context()
    if not on_event_loop():
        return _runner().run(main(), context=context)
    # This thread's loop is running our caller, as in a notebook, so run on a second thread.
    if sniffio := sys.modules.get("sniffio"):  # or anyio would assume the caller's async library
        context.run(sniffio.current_async_library_cvar.set, None)
    if not hasattr(_local, "stand_in"):
        _local.stand_in = ThreadPoolExecutor(1, "sergent-blocking")
    runner: asyncio.Runner = _local.stand_in.submit(_runner).result()
    task = runner.get_loop().create_task(main(), context=context)
    done = _local.stand_in.submit(runner.get_loop().run_until_complete, task)
    try:
        wait([done])
    except KeyboardInterrupt:
        runner.get_loop().call_soon_threadsafe(task.cancel)
        wait([done])
        raise
    return task.result()
