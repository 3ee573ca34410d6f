"""Sharing the event loop when thousands of Runs are ready at once.

A loop runs every ready task before it looks at its timers and sockets again. So a crowd of Runs
that start together, or get their replies together, would hold up all other tasks for seconds.
In a crowd, each Run therefore queues before a stretch of work, and each pass of the loop lets a
few through, first come first served. This never limits how many Runs wait for a model.
"""

from __future__ import annotations

import anyio
from anyio.lowlevel import RunVar

_CROWD, _PER_PASS = 64, 16

IN_FLIGHT: set[object] = set()
"""The Lifecycle of each Run that has been started and has not settled, on any loop."""

_queues: RunVar[anyio.Semaphore] = RunVar("sergent_pacing")


def is_crowded() -> bool:
    return len(IN_FLIGHT) > _CROWD


async def wait_in_queue() -> None:
    if (queue := _queues.get(None)) is None:
        _queues.set(queue := anyio.Semaphore(_PER_PASS))
    async with queue:  # taking a place yields to the loop, and it is then passed straight on
        pass
