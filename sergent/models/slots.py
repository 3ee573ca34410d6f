"""A limit on calls in flight that holds across tasks, threads and event loops."""

import threading

from sergent.waiting import Signal


class Slots:
    """A semaphore: callers join one queue, and the first `limit` of them run."""

    def __init__(self, limit: int) -> None:
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"max_concurrent_calls is a whole number from 1, not {limit!r}.")
        self._limit = limit
        self._queue: list[Signal] = []
        self._lock = threading.Lock()

    def held(self) -> "_Ticket":
        """Take a slot for the length of an `async with` block."""
        return _Ticket(self)


class _Ticket(Signal):
    def __init__(self, slots: Slots) -> None:
        super().__init__()
        self._slots = slots

    async def __aenter__(self) -> None:
        queue, limit = self._slots._queue, self._slots._limit
        with self._slots._lock:
            queue.append(self)
            if len(queue) <= limit:
                return
        try:
            await self.until(lambda: self in queue[:limit])
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        queue, limit = self._slots._queue, self._slots._limit
        with self._slots._lock:
            queue.remove(self)
            admitted = queue[limit - 1 : limit]
        for waiting in admitted:
            waiting.notify()
