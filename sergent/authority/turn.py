"""The commit turn: one writer at a time, first come first served, across tasks and threads.

A thread waits for its turn and works where it stands. So does a task that finds the turn free and
has no I/O to do. Any other task's work is done on a worker thread, so no event loop blocks on the
turn, and the queue moves even while a loop is busy or is itself waiting in `take`.
"""

from __future__ import annotations

import contextvars
import os
import threading
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from sergent.proposals.hooks import refuse_inside_hook
from sergent.waiting import finish_or_withdraw

T = TypeVar("T")


class Turn:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._taken = False
        self._waiting: deque[tuple[Future[Any], Callable[[], None]]] = deque()
        self._workers: dict[int, ThreadPoolExecutor] = {}  # by process: no thread survives a fork

    def take(self, work: Callable[[], T]) -> T:
        if not self._take_if_free():
            ticket: Future[None] = Future()
            try:
                self._queue(ticket, partial(ticket.set_result, None))
                ticket.result()
            except BaseException:  # Ctrl-C
                if not ticket.cancel():
                    self._pass_on()
                raise
        return self._hold(work)

    async def atake(self, work: Callable[[], T], *, blocks: bool) -> T:
        if not blocks and self._take_if_free():
            return self._hold(work)
        refuse_inside_hook()
        outcome: Future[T] = Future()
        job = partial(contextvars.copy_context().run, self._hold_for, outcome, work)
        self._queue(outcome, partial(self._on_worker, job))
        return await finish_or_withdraw(outcome)

    def _take_if_free(self) -> bool:
        refuse_inside_hook()
        with self._lock:
            was_free, self._taken = not self._taken, True
        return was_free

    def _queue(self, ticket: Future[Any], start: Callable[[], None]) -> None:
        with self._lock:
            self._waiting.append((ticket, start))
            was_free, self._taken = not self._taken, True
        if was_free:
            self._pass_on()

    def _pass_on(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._taken = False
                    return
                ticket, start = self._waiting.popleft()
            if ticket.set_running_or_notify_cancel():
                start()
                return

    def _hold(self, work: Callable[[], T]) -> T:
        try:
            return work()
        finally:
            self._pass_on()

    def _hold_for(self, outcome: Future[T], work: Callable[[], T]) -> None:
        try:
            outcome.set_result(self._hold(work))
        except BaseException as error:
            outcome.set_exception(error)

    def _on_worker(self, job: Callable[[], None]) -> None:
        if os.getpid() not in self._workers:
            self._workers = {os.getpid(): ThreadPoolExecutor(1, "sergent-commit")}
        try:
            self._workers[os.getpid()].submit(job)
        except RuntimeError:  # the main thread has ended, and executors with it
            job()
