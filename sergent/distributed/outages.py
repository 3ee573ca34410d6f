"""Waiting for a database that is down, since a queued Run has no caller to retry it."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from sergent.errors import Failure

T = TypeVar("T")

OUTAGES = ("store_unavailable", "commit_unknown")
LOG = logging.getLogger("sergent.distributed")


async def through_outages(attempt: Callable[[], Awaitable[T]]) -> T:
    """Call `attempt` until the store answers. It must be safe to repeat, as a Run with an ID is."""
    while True:
        try:
            return await attempt()
        except Failure as failure:
            if failure.kind not in OUTAGES:
                raise
            LOG.warning("A Run is waiting for its store. %s", failure)
        await anyio.sleep(1)
