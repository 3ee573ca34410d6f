"""The commit lock: one writer at a time, in order of arrival, across tasks and threads.

A thread waits for the lock and then does its own work. So does a task that finds the lock free and
has no I/O to do. Any other task's work is done on a worker thread. As a result no event loop blocks
on the lock, and the queue moves even while a loop is busy or is itself waiting in `take`.
"""

from __future__ import annotations

import contextvars
import os
import threading
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from sergent.proposals.hooks import refuse_inside_hook
from sergent.waiting import finish_or_withdraw

T = TypeVar("T")
R = TypeVar("R")

_THREADS = 32
# One pool for Scenes that do I/O and one for the rest, so that a stalled database holds up no Scene
# in memory.
_pools: dict[bool, ThreadPoolExecutor] = {}
_locks: weakref.WeakSet[CommitLock] = weakref.WeakSet()


class CommitLock:
    def __init__(self, *, does_io: bool) -> None:
        self._does_io = does_io
        self._lock = threading.Lock()
        self._taken = False
        self._holder: int | None = None
        self._waiting: deque[Callable[[], bool]] = deque()
        """Each entry hands the lock to one writer, or returns `False` if that writer gave up."""
        _locks.add(self)

    def take(self, work: Callable[[], T]) -> T:
        """Block until the lock is free, and call `work` while holding it."""
        if not self._take_if_free():
            ticket: Future[None] = Future()
            try:
                self._queue(partial(_wake, ticket))
                ticket.result()
            except BaseException:  # Ctrl-C
                if not ticket.cancel():
                    self._pass_on()
                raise
        return self._hold(work)

    async def atake(self, work: Callable[[], T], then: Callable[[T], R]) -> R:
        """Call `work` while holding the lock, and then `then` with its result after releasing it.

        If `work` has begun, both run even if this task is cancelled.
        """
        if not self._does_io and self._take_if_free():
            return then(self._hold(work))
        refuse_inside_hook()
        outcome: Future[R] = Future()
        job = partial(contextvars.copy_context().run, self._hold_for, outcome, work, then)
        self._queue(partial(self._on_worker, outcome, job))
        return await finish_or_withdraw(outcome)

    def _take_if_free(self) -> bool:
        refuse_inside_hook()
        with self._lock:
            was_free, self._taken = not self._taken, True
        return was_free

    def _queue(self, hand_over: Callable[[], bool]) -> None:
        with self._lock:
            self._waiting.append(hand_over)
            was_free, self._taken = not self._taken, True
        if was_free:
            self._pass_on()

    def _pass_on(self) -> None:
        """Release the lock to the first writer that still wants it."""
        while True:
            with self._lock:
                if not self._waiting:
                    self._taken = False
                    return
                hand_over = self._waiting.popleft()
            if hand_over():
                return

    def _hold(self, work: Callable[[], T]) -> T:
        self._holder = threading.get_ident()
        try:
            return work()
        finally:
            self._holder = None
            self._pass_on()

    def _hold_for(self, outcome: Future[R], work: Callable[[], T], then: Callable[[T], R]) -> None:
        if not outcome.set_running_or_notify_cancel():  # it gave up while waiting for a thread
            self._pass_on()
            return
        try:
            outcome.set_result(then(self._hold(work)))
        except BaseException as error:
            outcome.set_exception(error)

    def _on_worker(self, outcome: Future[Any], job: Callable[[], None]) -> bool:
        if outcome.cancelled():
            return False
        pool = _pools.get(self._does_io) or _pools.setdefault(
            self._does_io, ThreadPoolExecutor(_THREADS, "sergent-commit")
        )
        try:
            pool.submit(job)
        except RuntimeError:  # the main thread has ended, and executors with it
            job()
        return True

    def _forget_other_threads(self) -> None:
        self._lock = threading.Lock()
        self._waiting.clear()
        self._taken = self._holder == threading.get_ident()


def _wake(ticket: Future[None]) -> bool:
    if wanted := ticket.set_running_or_notify_cancel():
        ticket.set_result(None)
    return wanted


def _in_forked_child() -> None:
    """After `os.fork` only the calling thread exists, so no other will ever release a lock."""
    _pools.clear()
    for lock in list(_locks):
        lock._forget_other_threads()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_in_forked_child)
