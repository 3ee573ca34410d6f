"""A lock on a worker's ID, held for as long as its process lives.

DBOS gives a starting worker every unfinished Run of its ID, even those that a namesake is running.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import sqlalchemy as sa

from sergent.errors import Failure
from sergent.stores.database.engines import create_engine

_PATIENCE = 2
"""Seconds for the database to notice that the last holder was killed."""


@contextmanager
def holding(url: sa.URL, worker_id: str, remedy: str) -> Iterator[None]:
    digest = hashlib.sha256(worker_id.encode()).digest()[:7]
    if url.get_backend_name() == "sqlite":
        url, lock = url.set(database=f"{url.database}-worker-{digest.hex()}"), "BEGIN EXCLUSIVE"
    else:
        lock = f"SELECT pg_advisory_lock({int.from_bytes(digest)})"
    engine = create_engine(url, _PATIENCE, writes=False)
    with engine.connect() as connection:
        try:
            connection.exec_driver_sql(lock)
        except sa.exc.OperationalError:
            message = f"The worker {worker_id!r} is running. {remedy}"
            raise Failure(message, kind="worker_running") from None
        else:
            yield
        finally:
            connection.invalidate()  # closing it is what frees the lock
