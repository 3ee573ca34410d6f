"""The progress of Runs that have not ended, and requests to cancel them.

DBOS's own features do not fit. Its events and messages are steps, which a recovered Run would have
to repeat in the same order. Its cancellation drops the result, even of a Run that has committed.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from sergent.distributed.messages import OWN_CODEC
from sergent.stores.database.database import Database
from sergent.stores.log.schema import commits, scenes
from sergent.stores.schemas import QUEUE, queued_runs
from sergent_observability import Progress

T = TypeVar("T")


class StatusTable:
    """One row for each such Run. Every call blocks."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def report(self, progress: Progress) -> bool:
        """Store a snapshot, and tell whether the Run is to be cancelled."""
        return self._set(progress.run_id, progress=OWN_CODEC.dumps(progress))

    def cancel(self, run_id: str) -> None:
        self._set(run_id, cancel=True)

    def is_cancelled(self, run_id: str) -> bool:
        return bool(
            self._scalar(sa.select(queued_runs.c.cancel).where(queued_runs.c.run_id == run_id))
        )

    def progress(self, run_id: str) -> Progress | None:
        text = self._scalar(sa.select(queued_runs.c.progress).where(queued_runs.c.run_id == run_id))
        return None if text is None else OWN_CODEC.loads(text)

    def committed_revision(self, progress: Progress) -> int | None:
        revision: int | None = self._scalar(
            sa.select(commits.c.revision)
            .join(scenes, scenes.c.id == commits.c.scene)
            .where(scenes.c.scene_id == progress.scene_id, commits.c.run_id == progress.run_id)
        )
        return revision

    def forget(self, run_id: str) -> None:
        self._write(lambda c: c.execute(queued_runs.delete().where(queued_runs.c.run_id == run_id)))

    def _set(self, run_id: str, **values: Any) -> bool:
        insert = self._database.insert(queued_runs).values(run_id=run_id, **values)
        upsert = insert.on_conflict_do_update(index_elements=["run_id"], set_=values)
        return bool(self._write(lambda c: c.scalar(upsert.returning(queued_runs.c.cancel))))

    def _scalar(self, statement: sa.Select[Any]) -> Any:
        self._database.ensure(QUEUE)
        return self._database.read(lambda connection: connection.scalar(statement))

    def _write(self, work: Callable[[sa.Connection], T]) -> T:
        self._database.ensure(QUEUE)
        return self._database.write(work, idempotent=True)
