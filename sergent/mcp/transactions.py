"""The Transactions that stay open between calls. They are bounded, and each has one owner."""

import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import attrs

from sergent.errors import Failure
from sergent.models.slots import Slots
from sergent.policy import Principal
from sergent.transaction.transaction import Transaction

MAX_IN_ALL = 1000
MAX_CALLS = 1000
_ABANDONED_SECONDS = 60
"""A chat that only looks things up seldom ends its Transaction. After this it may make room."""
_ENDED = (
    " The transaction has ended, with nothing committed. To try again, call begin, and look at "
    "the rows afresh."
)

Opening = AbstractAsyncContextManager[Transaction[Any]]


@attrs.define(eq=False)
class Held:
    transaction: Transaction[Any]
    owner: Principal | None
    block: AsyncExitStack
    """Holds the `async with` of `begin` open."""
    began_at: float
    used_at: float
    turn: Slots = attrs.field(factory=lambda: Slots(1))
    users: int = 0

    async def replace(self, opening: Opening) -> None:
        await self.block.aclose()
        self.transaction = await self.block.enter_async_context(opening)


class OpenTransactions:
    def __init__(self, most_each: int, seconds: float) -> None:
        self._most_each, self._seconds = most_each, seconds
        self._held: dict[str, Held] = {}
        self._opening: list[Principal | None] = []

    async def open(self, owner: Principal | None, opening: Opening) -> str:
        await self._make_room(owner)
        self._opening.append(owner)
        try:
            block = AsyncExitStack()
            transaction = await block.enter_async_context(opening)
        finally:
            self._opening.remove(owner)
        now = time.monotonic()
        self._held[transaction.run_id] = Held(transaction, owner, block, now, now)
        return transaction.run_id

    @asynccontextmanager
    async def using(self, id: str, owner: Principal | None) -> AsyncIterator[Held | None]:
        """The Transaction, which nobody else uses meanwhile, or `None` if `owner` has no such."""
        held = self._held.get(id)
        if held is None or held.owner != owner:
            yield None
            return
        held.users, was_over = held.users + 1, True
        try:
            async with held.turn.held():
                if self._is_old(held):
                    await self.close(held)
                was_over = held.transaction.result is not None
                yield None if was_over else held
        except Failure as failure:
            if held.transaction.result and failure.kind not in ("declined", "commit_unknown"):
                failure.message += _ENDED * (not was_over)
            raise
        finally:
            held.users, held.used_at = held.users - 1, time.monotonic()
            if held.transaction.result and not held.users:
                await self.close(held)

    async def close(self, held: Held) -> None:
        self._held.pop(held.transaction.run_id, None)
        with anyio.CancelScope(shield=True):
            await held.block.aclose()

    async def close_all(self) -> None:
        for held in list(self._held.values()):
            await self.close(held)

    def _is_old(self, held: Held) -> bool:
        return time.monotonic() - held.began_at > self._seconds

    async def _make_room(self, owner: Principal | None) -> None:
        for held in [each for each in self._held.values() if self._is_old(each) and not each.users]:
            await self.close(held)
        spare = [
            each for each in self._held.values() if each.owner == owner and _is_abandoned(each)
        ]
        if spare and self._refusal(owner):
            await self.close(spare[0])
        if refusal := self._refusal(owner):
            raise refusal

    def _refusal(self, owner: Principal | None) -> Failure | None:
        owners = [*(held.owner for held in self._held.values()), *self._opening]
        if owners.count(owner) >= self._most_each:
            full = f"You have {self._most_each:,}"
        elif len(owners) >= max(MAX_IN_ALL, self._most_each):
            full = f"The server has {len(owners):,}"
        else:
            return None
        return Failure(
            f"{full} open transactions, which is the limit. Commit or discard one, or try later: "
            f"each ends {self._seconds:,.0f} seconds after it began.",
            kind="limit_exceeded",
        )


def _is_abandoned(held: Held) -> bool:
    is_idle = not held.users and time.monotonic() - held.used_at > _ABANDONED_SECONDS
    return is_idle and not held.transaction._work.has_operations
