"""Making sure that a session takes one turn at a time.

Within a process, turns queue for a `TurnLock`. Between processes, a turn stores a lease in the
transcript and keeps renewing it. The lease runs out if its process dies.
"""

import logging
import threading
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from itertools import takewhile
from weakref import WeakValueDictionary

import anyio

from sergent.flows import Flow
from sergent.models.slots import Slots
from sergent.session.transcript import Lease, StoredSession, Transcript
from sergent.session.turns import Turn
from sergent.waiting import joined

LEASE_SECONDS = 15.0
_POLL_SECONDS = 0.1
LOG = logging.getLogger("sergent.session")


class _LeaseHeldError(Exception):
    """Another process is taking a turn."""


class TurnLock:
    """Orders one session's turns in this process. Its `Session` objects all share it."""

    def __init__(self, stored: StoredSession) -> None:
        self.slot = Slots(1)
        self.current_flow: Flow | None = None
        """The flow of the turn under way, for `Session.abort`."""
        self._stored = stored
        self._last_turn: str | None = None

    async def begin(self, turn: Turn) -> Transcript:
        """Wait until no other turn has the lease, and then store `turn` and take the lease.

        Returns the transcript with only the earlier turns. A turn that is taken again, as after a
        crash, does not wait for its own lease.
        """

        def claim(old: Transcript) -> Transcript:
            # This process's last turn is over, even if the store failed to drop its lease.
            ours = self._last_turn, turn.id
            if old.lease and old.lease.turn not in ours and old.lease.until > time.time():
                raise _LeaseHeldError
            return old.with_started(turn).evolve(lease=_lease_for(turn))

        while True:
            with suppress(_LeaseHeldError), anyio.CancelScope(shield=True):
                before = await self._stored.update(claim)
                self._last_turn = turn.id
                earlier = takewhile(
                    lambda each: each.id != turn.id, before.with_started(turn).turns
                )
                return before.evolve(turns=tuple(earlier))
            await anyio.sleep(_POLL_SECONDS)

    @asynccontextmanager
    async def leased(self, turn: Turn) -> AsyncIterator[None]:
        """Keep renewing the turn's lease until the block ends."""
        async with joined() as group:
            group.start_soon(self._renew, turn)
            yield
            group.cancel_scope.cancel()

    async def _renew(self, turn: Turn) -> None:
        def extend(old: Transcript) -> Transcript:
            return old.evolve(lease=_lease_for(turn)) if old.is_leased_to(turn) else old

        while True:
            await anyio.sleep(LEASE_SECONDS / 3)
            try:
                await self._stored.update(extend, create=False)
            except Exception:
                LOG.exception(
                    "The lease on the session %s was not renewed.", self._stored.session_id
                )


def _lease_for(turn: Turn) -> Lease:
    return Lease(turn=turn.id, until=time.time() + LEASE_SECONDS)


_TURN_LOCKS: WeakValueDictionary[object, TurnLock] = WeakValueDictionary()
_REGISTRY_LOCK = threading.Lock()


def turn_lock_for(stored: StoredSession) -> TurnLock:
    with _REGISTRY_LOCK:
        return _TURN_LOCKS.setdefault(
            (id(stored.store), stored.session_id, stored.owner), TurnLock(stored)
        )
