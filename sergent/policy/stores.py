"""Where grants and the audit trail are kept. Applications cannot write a store of their own."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import anyio.to_thread

from sergent.policy.audit import AuditEntry, auditing
from sergent.policy.grants import Grant, Principal

if TYPE_CHECKING:
    from sergent.stores import SqlStore

T = TypeVar("T")


class PolicyRecords(Protocol):
    """The grants and the audit trail, as one database transaction sees them."""

    def grant(self, principal: Principal) -> tuple[Grant | None, int]:
        """Return the stored grant and its version, or `None` and 0.

        In a transaction that writes, the grant then cannot change until that transaction ends.
        """

    def replace_grant(
        self, principal: Principal, grant: Grant, version: int, entry: AuditEntry
    ) -> bool:
        """Store the grant and its audit entry if the version matches, and tell whether it did."""

    def append(self, entry: AuditEntry) -> None:
        """Add the entry, unless its ID is there already."""

    def entries_about(self, digest: str) -> list[AuditEntry]:
        """Return the entries about the Patch that has this digest."""

    def trail(self, tenant: str | None, after: int, limit: int) -> list[AuditEntry]:
        """Return up to `limit` of a tenant's entries that follow the position `after`."""


class PolicyStore(ABC):
    _scenes: "SqlStore | None" = None
    """Where the policy's Scenes are kept, so that a commit and its audit are one transaction."""

    @abstractmethod
    def _call_blocking(
        self, work: Callable[[PolicyRecords], T], *, writes: bool, transaction: Any = None
    ) -> T:
        """Do `work` on this thread, in the given transaction or else in one of its own."""

    async def _call(self, work: Callable[[PolicyRecords], T], *, writes: bool = False) -> T:
        """Do `work` without blocking the event loop."""
        if self._scenes is None:
            return self._call_blocking(work, writes=writes)
        return await anyio.to_thread.run_sync(lambda: self._call_blocking(work, writes=writes))


class MemoryPolicyStore(PolicyStore):
    """Keeps grants, the audit trail and the policy's Scenes in memory, until the process ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._records = _MemoryRecords()

    def _call_blocking(
        self, work: Callable[[PolicyRecords], T], *, writes: bool, transaction: Any = None
    ) -> T:
        with self._lock:
            return work(self._records)


class SqlPolicyStore(PolicyStore):
    """Keeps grants, the audit trail and the policy's Scenes in one SQL database.

    A commit and its audit entry are written in one database transaction.

    Args:
        store: The `SqlStore` of that database.
    """

    def __init__(self, store: "SqlStore", /) -> None:
        from sergent.policy.sql_records import SqlRecords
        from sergent.stores.store import database_of

        self._scenes = store
        self._database = database_of(store)
        self._records = SqlRecords

    def _call_blocking(
        self, work: Callable[[PolicyRecords], T], *, writes: bool, transaction: Any = None
    ) -> T:
        database = self._database

        def on(connection: Any) -> T:
            return work(self._records(database, connection, locks=writes))

        database.ensure(self._records.schema, transaction)
        if transaction is not None:
            return on(transaction)
        return database.write(on) if writes else database.read(on)


class _MemoryRecords:
    def __init__(self) -> None:
        self._grants: dict[Principal, tuple[Grant, int]] = {}
        self._entries: list[AuditEntry] = []
        self._ids: set[str] = set()
        self._by_digest: dict[str, list[AuditEntry]] = {}

    def grant(self, principal: Principal) -> tuple[Grant | None, int]:
        return self._grants.get(principal, (None, 0))

    def replace_grant(
        self, principal: Principal, grant: Grant, version: int, entry: AuditEntry
    ) -> bool:
        if self.grant(principal)[1] != version:
            return False
        with auditing():
            self.append(entry)
        self._grants[principal] = grant, version + 1
        return True

    def append(self, entry: AuditEntry) -> None:
        if entry.id not in self._ids:
            kept = entry.model_copy(update={"position": len(self._entries) + 1})
            self._ids.add(entry.id)
            self._entries.append(kept)
            if entry.digest:
                self._by_digest.setdefault(entry.digest, []).append(kept)

    def entries_about(self, digest: str) -> list[AuditEntry]:
        return list(self._by_digest.get(digest, ()))

    def trail(self, tenant: str | None, after: int, limit: int) -> list[AuditEntry]:
        theirs = (entry for entry in self._entries[after:] if entry.tenant == tenant)
        return [entry.model_copy(deep=True) for entry in islice(theirs, limit)]
