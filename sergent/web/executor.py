"""Carrying Runs out in this process. Each is a task of its own, so no client can hold one up.

With a SQL store, one process at a time has a Run's lease. The others read the Run's stored log, and
store its owner's orders, such as an approval, for that process to apply. If the lease runs out, the
next process that is asked about the Run takes it over.
"""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import attrs

from sergent.authority.shared import SharedSceneAuthority
from sergent.errors import Failure
from sergent.flows.result import FlowStep
from sergent.lifecycle.result import RunResult
from sergent.policy import Principal
from sergent.review import Proposals
from sergent.review.proposal import author_key
from sergent.run.configured import PlanCapableRun
from sergent.session import SessionStore
from sergent.session.job import Conversation
from sergent.stores.web_runs import RunRow
from sergent.web.followed_run import FollowedRun
from sergent.web.lease import RunLease
from sergent.web.limits import WebLimits
from sergent.web.local_runs import LocalRuns
from sergent.web.refusals import Quota, closing
from sergent.web.responses import log
from sergent.web.results import failure_json, result_json
from sergent.web.run_log import RunLog
from sergent.web.run_proposal import RunProposal
from sergent.web.served_run import ServedRun
from sergent.web.takeover import Takeover
from sergent.web.viewer import Viewer


@attrs.define(kw_only=True, eq=False)
class RunExecutor:
    """Starts new Runs and takes over abandoned ones, and sees each through to its result."""

    run: PlanCapableRun[Any, Any]
    authority: SharedSceneAuthority[Any]
    _review: bool
    _step: FlowStep
    sessions: SessionStore | None
    limits: WebLimits
    _quota: Quota
    local_runs: LocalRuns
    finished: dict[str, tuple[Principal, RunLog]] = attrs.field(init=False, factory=dict)
    """The settled Runs that are in no store."""
    is_closed: bool = attrs.field(init=False, default=False)
    _tasks: set[asyncio.Task[None]] = attrs.field(init=False, factory=set)

    async def start(
        self, viewer: Viewer, new: RunLog, earlier: Sequence[FollowedRun], **options: Any
    ) -> ServedRun | None:
        """Start a Run, or return `None` if another process has just started it.

        `earlier` are the live turns of its session, which it supersedes.
        """
        deadline, lease = time.time() + self.limits.run_seconds, self._lease_on(new)
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(release_quota := self._quota.take(viewer.principal))
            try:
                if lease and not await lease.claim(author_key(viewer.principal), deadline):
                    return None
            except Failure as error:
                if error.kind != "store_denied":
                    raise
                log.warning("No other process will know of %s. %s", new.run_id, error.message)
                lease = None
            for turn in earlier:
                await turn.supersede()
            if self.is_closed:
                if lease:
                    await lease.remove()
                raise closing()
            unless_started.pop_all()
        served = self._served(viewer, new, lease, deadline)
        self._launch(served, self._step, deadline, release_quota, earlier if lease else (), options)
        return served

    async def take_over(self, viewer: Viewer, row: RunRow, stored: RunLog) -> ServedRun | None:
        """Take over a Run whose lease has run out. Return `None` if another process was first."""
        proposal, lease = await self._proposals(viewer).get(row.run_id), self._lease_on(stored)
        if not (lease and await lease.take_over(row)):
            return None
        if self.is_closed:
            await lease.release()
            raise closing()
        served = self._served(viewer, stored, lease, row.ends_at)
        step = Takeover(served, viewer.restricted(self.run), proposal, row.orders.split()).step
        self._launch(served, step, row.ends_at, self._quota.count(viewer.principal), (), {})
        return served

    async def aclose(self) -> None:
        self.is_closed = True
        self._quota.close()
        for served in self.local_runs.runs:
            served.shut_down()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self.local_runs.aclose()

    def _lease_on(self, run_log: RunLog) -> RunLease | None:
        table = self.local_runs.table
        return RunLease(table, run_log, self.limits.max_finished_runs) if table else None

    def _proposals(self, viewer: Viewer) -> Proposals[Any]:
        actor: Any = viewer.actor
        return Proposals(self.run, self.authority, actor=actor)

    def _served(
        self, viewer: Viewer, run_log: RunLog, lease: RunLease | None, deadline: float
    ) -> ServedRun:
        proposal = RunProposal(self._proposals(viewer), run_log.run_id, deadline)
        return ServedRun(run_log, viewer, self.authority, proposal, lease)

    def _launch(
        self,
        served: ServedRun,
        step: FlowStep,
        deadline: float,
        release_quota: Callable[[], None],
        earlier: Sequence[FollowedRun],
        options: dict[str, Any],
    ) -> None:
        self.local_runs.add(served)
        options = options | {"timeout": max(deadline - time.time(), 0)}
        task = asyncio.create_task(self._serve(served, step, release_quota, earlier, options))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(
        self,
        served: ServedRun,
        step: FlowStep,
        release_quota: Callable[[], None],
        earlier: Sequence[FollowedRun],
        options: dict[str, Any],
    ) -> None:
        """Run the Job, publish its result, and give up its quota and its lease."""
        run, payload = served.viewer.restricted(self.run), None
        try:
            ending = await self._run_job(served, step, run, earlier, options)
            await served.conclude()
            if not served.is_handed_over:
                payload = await result_json(served, ending, run, self.authority)
        except Exception as error:  # its clients must not wait for ever
            payload = failure_json(served.viewer.refusal(error).error)
        finally:
            release_quota()
        if (lease := served.lease) and (served.refusal or served.is_handed_over):
            served.lease = None
            try:
                await (lease.remove() if served.refusal else lease.release())
            except Exception:
                log.exception("%s is held until its lease ends.", served.run_id)
        if payload:
            await served.settle(payload)
        served.job = None
        served.changed.notify()
        if payload and not (lease or served.refusal):
            self.finished[served.run_id] = served.viewer.principal, served.log
            if len(self.finished) > self.limits.max_finished_runs:
                del self.finished[next(iter(self.finished))]
        if served.lease is None or served.lease.is_saved:
            self.local_runs.remove(served)

    async def _run_job(
        self,
        served: ServedRun,
        step: FlowStep,
        run: PlanCapableRun[Any, Any],
        earlier: Sequence[FollowedRun],
        options: dict[str, Any],
    ) -> RunResult[Any, Any] | Exception:
        job, (request, session_id, *_) = served.job, served.log.asked
        assert job
        sessions = self.sessions
        conversation = (
            Conversation(sessions, session_id) if sessions is not None and session_id else None
        )
        helpers = [asyncio.create_task(served.relay_deltas())]
        if earlier:
            # This wait may take a Run over. It has its own task to keep that out of the Job's flow.
            helpers.append(asyncio.create_task(_all_settled(earlier)))
            job.earlier_turns = partial(asyncio.wait, helpers[1:])
        try:
            with served.guarded():
                approve = served.review if self._review else None
                flow_result = await job.carry_out(
                    step, run, request, conversation, approve=approve, observers=[served], **options
                )
        except Exception as error:
            return error
        finally:
            for task in helpers:
                task.cancel()
        return flow_result.result


async def _all_settled(runs: Sequence[FollowedRun]) -> None:
    for run in runs:
        with contextlib.suppress(Exception):  # the session's own lease still keeps turns apart
            await run.settled()
