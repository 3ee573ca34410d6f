"""Deleting Runs that have ended. Every call blocks.

This uses SQL on DBOS's tables. DBOS's client deletes by ID alone, so it could delete a Run that had
been submitted again since it was listed.
"""

from datetime import datetime

import sqlalchemy as sa

from sergent.distributed.backend import WORKFLOW, Backend
from sergent.distributed.postgres import DBOS_SCHEMA
from sergent.stores.database.database import Database
from sergent.stores.schemas import queued_runs

_BATCH = 200
_ENDED = ("SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED")
_TABLES = ("workflow_status", "workflow_input", "workflow_output", "operation_outputs")
"""The rows of DBOS's other tables are deleted with those of the first, by foreign keys."""


class Pruning:
    def __init__(self, backend: Backend, before: datetime) -> None:
        backend.connect()
        self._backend, self._before = backend, round(before.timestamp() * 1000)
        self._store_database = self._dbos_database = backend.database
        if backend.url != self._store_database.url:  # DBOS has a file of its own
            self._dbos_database = Database(backend.url, self._store_database.timeout)
        self._schema = None if self._store_database.is_sqlite else DBOS_SCHEMA

    def delete_some(self) -> int:
        """Delete a batch of Runs in one short transaction, and return how many."""
        return self._dbos_database.write(self._delete, idempotent=True, foreign_keys=True)

    def scrub(self) -> None:
        """Rewrite the SQLite files, even if nothing was deleted: an earlier try may have failed."""
        for database in {self._dbos_database, self._store_database}:
            database.scrub()

    def close(self) -> None:
        if self._dbos_database is not self._store_database:
            self._dbos_database.close()

    def _delete(self, transaction: sa.Connection) -> int:
        run_ids = transaction.scalars(self._oldest()).all()
        for table in map(self._table, _TABLES):
            transaction.execute(table.delete().where(table.c.workflow_uuid.in_(run_ids)))
        # A leftover request to cancel would stop the next Run with that ID.
        forget = queued_runs.delete().where(queued_runs.c.run_id.in_(run_ids))
        if self._dbos_database is self._store_database:
            transaction.execute(forget)
        else:
            self._store_database.write(lambda ours: ours.execute(forget), idempotent=True)
        return len(run_ids)

    def _oldest(self) -> sa.Select[str]:
        runs = self._table("workflow_status", "name", "queue_name", "status", "completed_at").c
        return (
            sa.select(runs.workflow_uuid)
            .where(runs.name == WORKFLOW, runs.queue_name == self._backend.queue_name)
            .where(runs.status.in_(_ENDED), runs.completed_at < self._before)
            .order_by(runs.completed_at, runs.workflow_uuid)
            .limit(_BATCH)
            .with_for_update()
        )

    def _table(self, name: str, *columns: str) -> sa.TableClause:
        return sa.table(name, *map(sa.column, ("workflow_uuid", *columns)), schema=self._schema)
