"""The Transactions that stay open between tool calls, limited in number and in age."""

import time
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

import anyio
import attrs

from sergent.errors import Failure
from sergent.models.slots import Slots
from sergent.policy import Principal
from sergent.transaction.transaction import Transaction, work_of

MAX_IN_ALL = 1000
MAX_CALLS = 1000
_ABANDONED_SECONDS = 60
"""A chat that only looks things up seldom ends its Transaction. Idle for this long, it may go."""
_ENDED_ADVICE = (
    " The transaction has ended, with nothing committed. To try again, call begin, and look at "
    "the rows afresh."
)

Opening = AbstractAsyncContextManager[Transaction[Any]]


@attrs.define(eq=False)
class OpenTransaction:
    """A Transaction kept open between calls. `users` counts calls that have or await `lock`."""

    transaction: Transaction[Any]
    owner: Principal | None
    block: AsyncExitStack
    """Keeps the `async with` block of `begin` open."""
    began_at: float
    used_at: float
    lock: Slots = attrs.field(factory=lambda: Slots(1))
    users: int = 0

    async def replace(self, opening: Opening) -> None:
        await self.block.aclose()
        self.transaction = await self.block.enter_async_context(opening)


class OpenTransactions:
    def __init__(self, most_each: int, seconds: float) -> None:
        self._most_each, self._seconds = most_each, seconds
        self._entries: dict[str, OpenTransaction] = {}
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
        self._entries[transaction.run_id] = OpenTransaction(transaction, owner, block, now, now)
        return transaction.run_id

    @asynccontextmanager
    async def using(
        self, id: str, owner: Principal | None
    ) -> AsyncIterator[OpenTransaction | None]:
        """Lock and yield the open Transaction `id`, or yield `None` if `owner` has no such one."""
        entry = self._entries.get(id)
        if entry is None or entry.owner != owner:
            yield None
            return
        entry.users, was_over = entry.users + 1, True
        try:
            async with entry.lock.held():
                if self._is_expired(entry):
                    await self.close(entry)
                was_over = entry.transaction.result is not None
                yield None if was_over else entry
        except Failure as failure:
            if entry.transaction.result and failure.kind not in ("declined", "commit_unknown"):
                failure.message += _ENDED_ADVICE * (not was_over)
            raise
        finally:
            entry.users, entry.used_at = entry.users - 1, time.monotonic()
            if entry.transaction.result and not entry.users:
                await self.close(entry)

    async def close(self, entry: OpenTransaction) -> None:
        self._entries.pop(entry.transaction.run_id, None)
        with anyio.CancelScope(shield=True):
            await entry.block.aclose()

    async def close_all(self) -> None:
        for entry in list(self._entries.values()):
            await self.close(entry)

    def _is_expired(self, entry: OpenTransaction) -> bool:
        return time.monotonic() - entry.began_at > self._seconds

    async def _make_room(self, owner: Principal | None) -> None:
        """Close expired Transactions, and if need be an abandoned one. Raise if still full."""
        for entry in [
            each for each in self._entries.values() if self._is_expired(each) and not each.users
        ]:
            await self.close(entry)
        spare = [
            each for each in self._entries.values() if each.owner == owner and _is_abandoned(each)
        ]
        if spare and self._refusal(owner):
            await self.close(spare[0])
        if refusal := self._refusal(owner):
            raise refusal

    def _refusal(self, owner: Principal | None) -> Failure | None:
        owners = [*(entry.owner for entry in self._entries.values()), *self._opening]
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


def _is_abandoned(entry: OpenTransaction) -> bool:
    is_idle = not entry.users and time.monotonic() - entry.used_at > _ABANDONED_SECONDS
    return is_idle and not work_of(entry.transaction).has_operations
