"""The Runs that this process carries out, and the task that keeps them in step with the store.

That task renews their leases, saves their logs, and polls for reviewers' answers and owners'
orders. An order is `approve:DIGEST`, `decline:DIGEST`, `cancel` or `supersede`.
"""

import asyncio
import time
from collections.abc import Collection

from anyio.to_thread import run_sync

from sergent.authority.proposal_table import ProposalRow, ProposalTable
from sergent.stores.proposals import SqlProposals
from sergent.stores.web_runs import SqlWebRuns
from sergent.web import lease
from sergent.web.responses import log
from sergent.web.served_run import ServedRun


class LocalRuns:
    def __init__(self, proposals: ProposalTable, poll_seconds: float | None) -> None:
        self.table = SqlWebRuns(proposals) if isinstance(proposals, SqlProposals) else None
        """The stored Runs of every process, or `None` if the Scene has no SQL store."""
        self.poll_seconds = poll_seconds or 0.1
        self._proposals = proposals
        self._runs: dict[str, ServedRun] = {}
        self._task: asyncio.Task[None] | None = None

    @property
    def runs(self) -> list[ServedRun]:
        """The live Runs, and any whose result has yet to be stored."""
        return [served for served in self._runs.values() if not served.is_handed_over]

    def get(self, run_id: str) -> ServedRun | None:
        served = self._runs.get(run_id)
        return None if served is None or served.is_handed_over else served

    def add(self, served: ServedRun) -> None:
        self._runs[served.run_id] = served
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._sync_loop(), name="sergent.web local runs")

    def remove(self, served: ServedRun) -> None:
        if self._runs.get(served.run_id) is served:
            del self._runs[served.run_id]

    async def order(self, run_id: str, word: str) -> None:
        """Send an order. Even a local Run gets it through the store, which fixes their sequence."""
        served = self.get(run_id)
        if self.table and not (served and served.lease is None):
            await run_sync(self.table.order, run_id, word)
        if served:
            await self._poll([served])
            served.apply_orders([] if served.lease else [word])

    async def aclose(self) -> None:
        if self._task:
            self._task.cancel()
            await asyncio.wait([self._task])

    async def _sync_loop(self) -> None:
        renewed_at, is_failing = time.monotonic(), False
        while self._runs:
            await asyncio.sleep(min(self.poll_seconds, lease.LEASE_SECONDS / 4))
            try:
                holders = [served.lease.holder for served in self.runs if served.lease]
                is_due = time.monotonic() - renewed_at >= lease.LEASE_SECONDS / 4
                if self.table and holders and is_due:
                    renewed_at = time.monotonic()
                    await run_sync(self.table.renew, holders, lease.lease_end())
                await self._poll(self.runs)
                await self._save_due_logs()
                is_failing = False
            except Exception:
                if not is_failing:
                    log.exception("The store cannot be asked about the live Runs.")
                is_failing = True

    async def _save_due_logs(self) -> None:
        until = time.monotonic() + lease.LEASE_SECONDS / 10  # renewals must not wait long
        for served in self.runs:
            if served.lease and served.lease.is_due and time.monotonic() < until:
                await served.save()
        for served in [*self._runs.values()]:
            if (
                served.lease
                and served.job is None
                and (served.lease.is_saved or served.is_handed_over)
            ):
                self.remove(served)

    async def _poll(self, runs: Collection[ServedRun]) -> None:
        """Apply what reviewers have answered, and then what owners have ordered."""
        waiting = {
            served: digest
            for served in runs
            if (digest := served.proposal.digest) and digest == served.log.waits_for
        }
        proposals = {
            row.id: row for row in await self._read_proposals([each.run_id for each in waiting])
        }
        orders = await self._orders_to(runs)
        for served, digest in waiting.items():
            proposal = proposals.get(served.run_id)
            status = proposal.status if proposal and proposal.digest == digest else None
            if status == "declined":  # perhaps by its owner, along with one of these orders
                served.apply_orders(
                    each for each in orders.get(served, ()) if each != f"approve:{digest}"
                )
            if status != "waiting" and digest == served.log.waits_for:
                served.proposal_ended(digest, status)
        for served, given in orders.items():
            served.apply_orders(given)

    async def _orders_to(self, runs: Collection[ServedRun]) -> dict[ServedRun, list[str]]:
        """Read each Run's orders, and hand over any Run whose lease another process has taken."""
        holders = {served: served.lease.holder for served in runs if served.lease and served.job}
        if not (self.table and holders):
            return {}
        read = await run_sync(self.table.without_bodies, [each.run_id for each in holders])
        rows, orders = {row.run_id: row for row in read}, {}
        for served, holder in holders.items():
            if (row := rows.get(served.run_id)) and row.holder == holder:
                orders[served] = row.orders.split()
            elif not (served.log.result or served.refusal):
                served.hand_over()
        return orders

    async def _read_proposals(self, ids: list[str]) -> list[ProposalRow]:
        if ids and isinstance(self._proposals, SqlProposals):
            return await run_sync(self._proposals.without_bodies, ids)
        return [row for id in ids if (row := self._proposals.get(id))]
