"""A limit on calls in flight that holds across tasks, threads and event loops."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sergent.waiting import Signal


class Slots:
    """Callers stand in one line, and the first `limit` of them run."""

    def __init__(self, limit: int) -> None:
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"max_concurrent_calls is a whole number from 1, not {limit!r}.")
        self._limit = limit
        self._line: list[Signal] = []
        self._lock = threading.Lock()

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        ticket = Signal()
        with self._lock:
            self._line.append(ticket)
        try:
            await ticket.until(lambda: ticket in self._line[: self._limit])
            yield
        finally:
            with self._lock:
                self._line.remove(ticket)
                admitted = self._line[self._limit - 1 : self._limit]
            for waiting in admitted:
                waiting.notify()
