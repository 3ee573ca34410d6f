"""Carrying Runs out in this process. Each is a task of its own, so no client can hold one up.

With a store, one process at a time holds a Run, and the others read its log and leave it orders.
If that process goes, whichever is next asked about the Run takes it over.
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
from sergent.web.hold import Hold
from sergent.web.keeper import Keeper
from sergent.web.limits import WebLimits
from sergent.web.refusals import Quota, closing
from sergent.web.results import failed_with, told_of
from sergent.web.resuming import Resumption
from sergent.web.run_log import RunLog
from sergent.web.run_proposal import RunProposal
from sergent.web.served_run import ServedRun
from sergent.web.viewer import Viewer
from sergent.web.wire import log


@attrs.define(kw_only=True, eq=False)
class Holding:
    _run: PlanCapableRun[Any, Any]
    _authority: SharedSceneAuthority[Any]
    _review: bool
    _step: FlowStep
    _sessions: SessionStore | None
    _limits: WebLimits
    _quota: Quota
    _keeper: Keeper
    finished: dict[str, tuple[Principal, RunLog]] = attrs.field(init=False, factory=dict)
    """The settled Runs that are in no store."""
    is_closed: bool = attrs.field(init=False, default=False)
    _tasks: set[asyncio.Task[None]] = attrs.field(init=False, factory=set)

    async def start(
        self, viewer: Viewer, new: RunLog, earlier: Sequence[FollowedRun], **options: Any
    ) -> ServedRun | None:
        """`None` if another process has just started it. `earlier` are its session's live turns."""
        deadline, hold = time.time() + self._limits.run_seconds, self._hold_on(new)
        with contextlib.ExitStack() as unless_started:
            unless_started.callback(give_back := self._quota.take(viewer.principal))
            try:
                if hold and not await hold.claim(author_key(viewer.principal), deadline):
                    return None
            except Failure as error:
                if error.kind != "store_denied":
                    raise
                log.warning("No other process will know of %s. %s", new.run_id, error.message)
                hold = None
            for turn in earlier:
                await turn.supersede()
            if self.is_closed:
                if hold:
                    await hold.remove()
                raise closing()
            unless_started.pop_all()
        served = self._served(viewer, new, hold, deadline)
        self._launch(served, self._step, deadline, give_back, earlier if hold else (), options)
        return served

    async def take_over(self, viewer: Viewer, row: RunRow, stored: RunLog) -> ServedRun | None:
        """`None` if another has come first."""
        proposal, hold = await self._proposals(viewer).get(row.run_id), self._hold_on(stored)
        if not (hold and await hold.take_over(row)):
            return None
        if self.is_closed:
            await hold.release()
            raise closing()
        served = self._served(viewer, stored, hold, row.ends_at)
        step = Resumption(served, viewer.blinkered(self._run), proposal, row.orders.split()).step
        self._launch(served, step, row.ends_at, self._quota.count(viewer.principal), (), {})
        return served

    async def aclose(self) -> None:
        self.is_closed = True
        self._quota.close()
        for served in self._keeper.runs:
            served.shut_down()
        if self._tasks:
            await asyncio.wait(self._tasks)
        await self._keeper.aclose()

    def _hold_on(self, run_log: RunLog) -> Hold | None:
        table = self._keeper.table
        return Hold(table, run_log, self._limits.max_finished_runs) if table else None

    def _proposals(self, viewer: Viewer) -> Proposals[Any]:
        actor: Any = viewer.actor
        return Proposals(self._run, self._authority, actor=actor)

    def _served(
        self, viewer: Viewer, run_log: RunLog, hold: Hold | None, deadline: float
    ) -> ServedRun:
        proposal = RunProposal(self._proposals(viewer), run_log.run_id, deadline)
        return ServedRun(run_log, viewer, self._authority, proposal, hold)

    def _launch(
        self,
        served: ServedRun,
        step: FlowStep,
        deadline: float,
        give_back: Callable[[], None],
        earlier: Sequence[FollowedRun],
        options: dict[str, Any],
    ) -> None:
        self._keeper.add(served)
        options = options | {"timeout": max(deadline - time.time(), 0)}
        task = asyncio.create_task(self._serve(served, step, give_back, earlier, options))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _serve(
        self,
        served: ServedRun,
        step: FlowStep,
        give_back: Callable[[], None],
        earlier: Sequence[FollowedRun],
        options: dict[str, Any],
    ) -> None:
        run = served.viewer.blinkered(self._run)
        try:
            ending = await self._carry_out(served, step, run, earlier, options)
            await served.conclude()
            told = None if served.is_left else await told_of(served, ending, run, self._authority)
        except Exception as error:  # its clients must not wait for ever
            told = failed_with(served.viewer.refusal(error).error)
        finally:
            give_back()
        if (hold := served.hold) and (served.refusal or served.is_left):
            served.hold = None
            try:
                await (hold.remove() if served.refusal else hold.release())
            except Exception:
                log.exception("%s is held until its lease ends.", served.run_id)
        if told:
            await served.settle(told)
        served.job = None
        served.news.notify()
        if told and not (hold or served.refusal):
            self.finished[served.run_id] = served.viewer.principal, served.log
            if len(self.finished) > self._limits.max_finished_runs:
                del self.finished[next(iter(self.finished))]
        if served.hold is None or served.hold.is_saved:
            self._keeper.remove(served)

    async def _carry_out(
        self,
        served: ServedRun,
        step: FlowStep,
        run: PlanCapableRun[Any, Any],
        earlier: Sequence[FollowedRun],
        options: dict[str, Any],
    ) -> RunResult[Any, Any] | Exception:
        job, (request, session_id, *_) = served.job, served.log.asked
        assert job
        sessions = self._sessions
        within = Conversation(sessions, session_id) if sessions is not None and session_id else None
        helpers = [asyncio.create_task(served.relay_message())]
        if earlier:
            # Outside the Job's flow, which must not gather a Run that this wait takes over.
            helpers.append(asyncio.create_task(_all_settled(earlier)))
            job.earlier_turns = partial(asyncio.wait, helpers[1:])
        try:
            with served.guarded():
                approve = served.review if self._review else None
                made = await job.carry_out(
                    step, run, request, within, approve=approve, observers=[served], **options
                )
        except Exception as error:
            return error
        finally:
            for task in helpers:
                task.cancel()
        return made.result


async def _all_settled(runs: Sequence[FollowedRun]) -> None:
    for run in runs:
        with contextlib.suppress(Exception):  # the session's own lease still keeps turns apart
            await run.settled()
