"""`Dispatcher`: delivers the effects in a store's outbox, each at least once."""

import inspect
import logging
from collections.abc import Callable
from typing import NoReturn

import anyio
from anyio.to_thread import run_sync

from sergent.errors import Failure
from sergent.ids import check_id
from sergent.stores.log.outbox import Delivery, Outbox, delivery_of
from sergent.stores.log.statements import Row
from sergent.stores.store import SqlStore, check_positive

_logger = logging.getLogger("sergent.stores")
_LONGEST_PAUSE = 3600


class Dispatcher:
    """Delivers the effects that commits have queued in a store's outbox, each at least once.

    It calls your function for one effect at a time, oldest first, and tries a failed one again
    later. Any number of dispatchers, in any processes, may share a database.

        dispatcher = Dispatcher(SqlStore(url, outbox=True, types=[SendEmail]), send)
        await dispatcher.run()

    Every method raises `Failure` if the database cannot be used, except as `run` says.

    Args:
        store: A store that was made with `outbox=True`. Its `types` must list every class that an
            effect holds.
        deliver: A sync or async function that takes a `Delivery`. It reports a failure by raising.
        attempts: After this many failures an effect is set aside, and is not tried again.
        retry_seconds: The pause after the first failure. It doubles each time, up to an hour.
        timeout: The seconds after which an attempt counts as failed, even if its process has died.

    Raises:
        ValueError: The store has no outbox, or a number is not above 0 and below a million.
        TypeError: `deliver` is not callable.
    """

    def __init__(
        self,
        store: SqlStore,
        deliver: Callable[[Delivery], object],
        *,
        attempts: int = 12,
        retry_seconds: float = 1,
        timeout: float = 60,
    ) -> None:
        if not (isinstance(store, SqlStore) and store.outbox):
            raise ValueError(
                "A Dispatcher needs a store with an outbox: SqlStore(url, outbox=True)."
            )
        if not callable(deliver):
            raise TypeError(f"deliver is a function of one Delivery, not {deliver!r}.")
        self._outbox = Outbox(store._database)
        self._store = store
        self._deliver = deliver
        self._attempts = check_positive("attempts", attempts)
        self._retry_seconds = check_positive("retry_seconds", retry_seconds)
        self._timeout = check_positive("timeout", timeout)
        self._codec = store._codec

    async def run(self) -> NoReturn:
        """Deliver effects as they fall due, until the task is cancelled.

        While the database is down, this logs a warning and keeps trying.

        Returns:
            Never. It ends only by raising.

        Raises:
            Failure: The database failed in a way that waiting cannot mend, such as `store_denied`.
        """
        while True:
            try:
                await self.drain()
            except Failure as failure:
                if not failure.metadata.get("retryable"):
                    raise
                _logger.warning("The dispatcher is waiting for its store. %s", failure)
                await anyio.sleep(self._retry_seconds)
            await anyio.sleep(self._store.poll_seconds)

    async def drain(self) -> int:
        """Try each effect that is due, and stop when none is.

        Returns:
            The number of effects that were delivered.
        """
        delivered = 0
        while row := await run_sync(self._outbox.claim, self._timeout):
            error = await self._attempt(row)
            with anyio.CancelScope(shield=True):
                await run_sync(self._record_outcome, row, error)
            delivered += error is None
        return delivered

    async def pending(self) -> int:
        """Count the effects that are waiting to be delivered.

        Returns:
            Their number, which leaves out those that were set aside.
        """
        return await run_sync(self._outbox.pending)

    async def set_aside(self) -> list[Delivery]:
        """List the effects that failed too often. Each stays until `retry` or `discard`.

        Returns:
            The effects, oldest first, each with its last `error`.
        """
        return [
            delivery_of(row, self._codec.loads_or_plain(row.data))
            for row in await run_sync(self._outbox.set_aside)
        ]

    async def retry(self, effect_id: str) -> bool:
        """Queue an effect that was set aside, with its count of attempts back at zero.

        Args:
            effect_id: The `id` of a `Delivery` from `set_aside`.

        Returns:
            Whether an effect with this ID had been set aside.

        Raises:
            ValueError: `effect_id` does not have the form of an ID.
        """
        return await run_sync(self._outbox.revive, check_id("effect_id", effect_id))

    async def discard(self, effect_id: str) -> bool:
        """Delete an effect that was set aside, so that it is never delivered.

        Args:
            effect_id: The `id` of a `Delivery` from `set_aside`.

        Returns:
            Whether an effect with this ID had been set aside.

        Raises:
            ValueError: `effect_id` does not have the form of an ID.
        """
        return await run_sync(self._outbox.discard, check_id("effect_id", effect_id))

    async def _attempt(self, row: Row) -> str | None:
        """Try to deliver one effect. Returns why that failed, or `None` if it succeeded."""
        if row.attempts > self._attempts:  # an effect that kills its process must not do so forever
            return "The last attempt never ended. Its process may have died."
        try:
            delivery = delivery_of(row, self._codec.loads(row.data))
            with anyio.fail_after(self._timeout):
                outcome = await run_sync(self._deliver, delivery, abandon_on_cancel=True)
                if inspect.isawaitable(outcome):
                    await outcome
        except Exception as error:
            return f"{type(error).__name__}: {error}"
        return None

    def _record_outcome(self, row: Row, error: str | None) -> None:
        if error is None:
            self._outbox.remove(row)
        elif row.attempts < self._attempts:
            pause = self._retry_seconds * 2 ** min(row.attempts - 1, 32)
            self._outbox.postpone(row, error, min(pause, _LONGEST_PAUSE))
        else:
            self._outbox.postpone(row, error, None)
            _logger.error("The effect %s was set aside: %r", row.effect_id, error)
