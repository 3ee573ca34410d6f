"""`Job`: one request, as the web app or a worker carries it out.

A Job is a flow, or a turn of a session, under one Run ID, so that it commits at most once. The web
app and the workers each subclass it.
"""

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, NamedTuple, cast

from sergent.authority.shared import SharedSceneAuthority
from sergent.authority.snapshot import Snapshot
from sergent.flows import Flow, FlowResult, best_of, flow
from sergent.flows.result import FlowStep
from sergent.ids import derived_id
from sergent.lifecycle.result import RunResult
from sergent.policy import Actor, Principal
from sergent.policy.caller import Caller
from sergent.policy.on_behalf import has_declined
from sergent.run.configured import AnyRun
from sergent.run.handle import RunHandle
from sergent.session.interrupted import interrupted_result, last_commit
from sergent.session.session import Session
from sergent.session.stores import SessionStore
from sergent.session.turn_lock import LOG
from sergent.session.turns import Turn


class Conversation(NamedTuple):
    """Identifies the session that a Job is a turn of."""

    store: SessionStore
    session_id: str


class Job(Caller):
    """Carries out one request, with one timeout for all of its Runs.

    It wraps `caller`, and is given to the flow as its `actor`. So every Run of the flow starts
    through `start`, which passes those of the Job's Run ID to `on_start`.
    """

    def __init__(
        self,
        run_id: str,
        authority: SharedSceneAuthority[Any],
        caller: Caller,
        on_start: Callable[[RunHandle[Any, Any]], None],
    ) -> None:
        self._run_id, self._authority, self._caller = run_id, authority, caller
        self._on_start = on_start
        self._flow: Flow | None = None
        self._cancelled = False
        self._deadline: float | None = None

    async def carry_out(
        self,
        step: FlowStep,
        run: AnyRun,
        request: str,
        conversation: Conversation | None,
        **options: Any,
    ) -> FlowResult[Any, Any]:
        """Run the flow `step`. `options` are those of `invoke_run`."""
        options["run_id"] = self._run_id
        try:
            with flow() as self._flow:
                if self._cancelled:
                    self._flow.cancel()
                if conversation is None:
                    return await step(run, self._authority, request, actor=self, **options)
                self._start_clock(options)  # the wait for an earlier turn counts
                await self.before_turn()
                return await _JobSession(self, step, run, conversation).chat(request, **options)
        except Exception:
            assert self._flow
            if last_commit(self._flow.runs, self._authority.scene_id) is None:
                raise
            LOG.exception("The step of %s raised after its commit, which stands.", self._run_id)
        runs = self._flow.runs
        return await interrupted_result(runs, run, self._authority, request, self, self._run_id)

    def cancel(self) -> None:
        """Cancel the flow, even before it starts. A commit that has begun goes through."""
        self._cancelled = True
        if self._flow:
            self._flow.cancel()

    async def before_turn(self) -> None:
        """Do nothing. A subclass that knows of the session's earlier turns waits for them here."""

    async def finish_turn(self, turn: Turn, save: Callable[[Turn], Awaitable[None]]) -> None:
        """Save the finished turn. A subclass may change it first, or leave it unfinished."""
        await save(turn)

    async def start(
        self, run: Any, scene: Any, request: str, **options: Any
    ) -> RunHandle[Any, Any]:
        if self._deadline is not None:
            options["timeout"] = max(round(self._deadline - time.monotonic(), 3), 0)
        self._start_clock(options)
        handle = await self._caller.start(run, scene, request, **options)
        if handle.run_id == self._run_id:
            self._on_start(handle)
        return handle

    def _start_clock(self, options: dict[str, Any]) -> None:
        if self._deadline is None and options.get("timeout") is not None:
            self._deadline = time.monotonic() + options["timeout"]

    # A flow may use its `actor` for anything, so the rest is delegated to the wrapped caller.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._caller, name)

    @property
    def principal(self) -> Principal | None:
        return self._caller.principal

    async def read(self, authority: SharedSceneAuthority[Any]) -> Snapshot[Any]:
        return await self._caller.read(authority)

    async def commit_patch(self, *arguments: Any, **options: Any) -> RunResult[Any, Any]:
        return await self._caller.commit_patch(*arguments, **options)

    async def _has_declined(self, digest: str) -> bool:
        return await has_declined(self._caller, digest)


class _JobSession(Session[Any, Any]):
    """A session for a Job's one turn. The turn's ID is fixed, so a retry replaces that turn."""

    def __init__(self, job: Job, step: FlowStep, run: AnyRun, conversation: Conversation) -> None:
        super().__init__(
            run, job._authority, actor=cast(Actor, job), step=step, **conversation._asdict()
        )
        self._job = job

    def _new_turn_id(self) -> str:
        return derived_id("turn", self._job._run_id)

    async def _finish(self, turn: Turn) -> None:
        await self._job.finish_turn(turn, super()._finish)


def check_step(step: object) -> None:
    """Refuse a `step=` that cannot run under one Run ID."""
    if not callable(step):
        raise TypeError(
            "step= is called like sergent.flows.invoke, as partial(retry, attempts=2) is."
        )
    if step is best_of:
        raise ValueError(
            "best_of cannot be the step here: a request that is repeated must commit only once, "
            "so it has one Run ID, and each candidate has its own. Use invoke or retry."
        )
    if isinstance(step, partial):
        check_step(step.func)
        if "step" in step.keywords:
            check_step(step.keywords["step"])
