"""The open event streams: how many there may be, and ending them all."""

from collections.abc import Awaitable, Callable

import anyio

from sergent.policy import Principal
from sergent.web.refusals import Quota
from sergent.web.responses import Emit, EventStream


class Streams:
    def __init__(self, quota: Quota) -> None:
        self._quota = quota
        self._open: set[anyio.CancelScope] = set()

    def check_room(self, owner: Principal) -> None:
        """Refuse now if opening a stream would be refused."""
        self._quota.take(owner)()

    def open(
        self, owner: Principal, produce: Callable[[Emit], Awaitable[None]], seconds: float
    ) -> EventStream:
        """Return a stream that counts against the quota until it ends, within `seconds`."""
        release = self._quota.take(owner)
        lifetime = anyio.CancelScope(deadline=anyio.current_time() + seconds)
        self._open.add(lifetime)

        def on_end() -> None:
            self._open.discard(lifetime)
            release()

        return EventStream(produce, lifetime, on_end)

    def end_all(self) -> None:
        self._quota.close()
        for lifetime in self._open:
            lifetime.cancel()
