"""`RunLease`: one process's right to carry out a Run whose log is in the store.

Every write of the log checks the lease's holder, and so does the Run's commit. So a process that
was only stalled can change nothing once another has taken over, whatever the clocks say.
"""

import time
from functools import partial
from typing import Any

from anyio.to_thread import run_sync

from sergent.authority.committer import PendingCommit
from sergent.ids import random_id
from sergent.stores.web_runs import RunRow, SqlWebRuns
from sergent.web.run_log import RunLog

LEASE_SECONDS = 10.0
_SAVE_SECONDS = 0.5


def lease_end() -> float:
    return time.time() + LEASE_SECONDS


class RunLease:
    """A Run's row in the store, as the process that has its lease writes it."""

    def __init__(self, table: SqlWebRuns, log: RunLog, max_finished: int) -> None:
        self.holder = random_id("hold")
        self._table, self._log = table, log
        self._max_finished = int(min(max(max_finished, 1), 2**31))  # it may be math.inf
        self._saved_version, self._saved_at = log.version, time.monotonic()

    @property
    def is_saved(self) -> bool:
        return self._saved_version >= self._log.version

    @property
    def is_due(self) -> bool:
        """Whether to save the log now. Progress and deltas come too fast to save one by one."""
        return not self.is_saved and time.monotonic() - self._saved_at >= _SAVE_SECONDS

    # The next four methods return whether this process has the lease.

    async def claim(self, owner: str, deadline: float) -> bool:
        log = self._log
        row = RunRow(
            run_id=log.run_id,
            owner=owner,
            session_id=log.asked.session_id,
            started_at=time.time(),
            ends_at=deadline,
            is_settled=False,
            holder=self.holder,
            held_until=lease_end(),
            orders="",
            version=log.version,
            body=log.as_text(),
        )
        return await run_sync(self._table.add, row)

    async def take_over(self, row: RunRow) -> bool:
        return await run_sync(self._table.take_over, row, self.holder, lease_end())

    def confirm(self, commit: PendingCommit[Any]) -> bool:
        """Check the lease in the commit's transaction, which then locks the row until it ends."""
        return self._table.extend_lease(self._log.run_id, self.holder, lease_end(), commit)

    async def save(self) -> bool:
        log, version, self._saved_at = self._log, self._log.version, time.monotonic()
        save = partial(self._table.save, keep=self._max_finished if log.result else None)
        is_held = await run_sync(save, log.run_id, self.holder, version, log.as_text())
        self._saved_version = max(self._saved_version, version)
        return is_held

    async def release(self) -> None:
        """Let another process take over at once."""
        await run_sync(self._table.extend_lease, self._log.run_id, self.holder, 0)

    async def remove(self) -> None:
        await run_sync(self._table.remove, self._log.run_id, self.holder)
