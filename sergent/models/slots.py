"""A limit on calls in flight that holds across tasks, threads and event loops."""

import threading

from sergent.waiting import Signal


class Slots:
    """Callers stand in one line, and the first `limit` of them run."""

    def __init__(self, limit: int) -> None:
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"max_concurrent_calls is a whole number from 1, not {limit!r}.")
        self._limit = limit
        self._line: list[Signal] = []
        self._lock = threading.Lock()

    def held(self) -> "_Ticket":
        """For an `async with` block."""
        return _Ticket(self)


class _Ticket(Signal):
    def __init__(self, slots: Slots) -> None:
        super().__init__()
        self._slots = slots

    async def __aenter__(self) -> None:
        line, limit = self._slots._line, self._slots._limit
        with self._slots._lock:
            line.append(self)
            if len(line) <= limit:
                return
        try:
            await self.until(lambda: self in line[:limit])
        except BaseException:
            await self.__aexit__()
            raise

    async def __aexit__(self, *_: object) -> None:
        line, limit = self._slots._line, self._slots._limit
        with self._slots._lock:
            line.remove(self)
            admitted = line[limit - 1 : limit]
        for waiting in admitted:
            waiting.notify()
