"""Waiting out a database that is down. Nobody is there to retry a queued Run."""

import logging
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio

from sergent.errors import Failure

T = TypeVar("T")

OUTAGES = ("store_unavailable", "commit_unknown")
LOG = logging.getLogger("sergent.distributed")


async def through_outages(attempt: Callable[[], Awaitable[T]]) -> T:
    """`attempt` must be safe to repeat, as a Run is by its ID."""
    while True:
        try:
            return await attempt()
        except Failure as failure:
            if failure.kind not in OUTAGES:
                raise
            LOG.warning("A Run is waiting for its store. %s", failure)
        await anyio.sleep(1)
