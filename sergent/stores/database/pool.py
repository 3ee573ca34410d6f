"""A connection pool that keeps one connection checked out between uses.

Checking a connection out and in again would cost a tenth of a whole commit, and a third of a
short read from SQLite.
"""

import sqlite3
from contextlib import suppress
from typing import Any

import sqlalchemy as sa


class KeepOnePool(sa.QueuePool):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.kept: list[sa.PoolProxiedConnection] = []

    def connect(self) -> Any:
        try:
            return _Loan(self, self.kept.pop())
        except IndexError:
            return _Loan(self, super().connect())

    def dispose(self) -> None:
        with suppress(IndexError):
            while True:
                self.kept.pop().close()
        super().dispose()


class _Loan:
    """Wraps a pooled connection, so that `close` can keep it for the next use."""

    def __init__(self, pool: KeepOnePool, pooled: sa.PoolProxiedConnection) -> None:
        self._lender, self._pooled = pool, pooled
        self.driver_connection: Any = pooled.driver_connection
        self.info = pooled.info

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pooled, name)

    def close(self) -> None:
        """Only one is kept. Others go back to the pool, where a thread may be waiting for one."""
        if self._pooled.is_valid and not (self._lender.kept or _is_busy(self.driver_connection)):
            self._lender.kept.append(self._pooled)
        else:
            self._pooled.close()


def _is_busy(driver: Any) -> bool:
    if isinstance(driver, sqlite3.Connection):
        return driver.in_transaction
    return bool(driver.pgconn.transaction_status)
