"""`Lifecycle`: what surrounds the stages of a Run or a Transaction.

- A Run settles exactly once, with a result, whatever its stages raise.
- `cancel()` and the deadline take effect at the next `checkpoint`, or interrupt whatever the Run is
  awaiting.
- A commit that has been made outranks any cancellation or error that follows it.
- What an observer raises is kept in the result, and changes nothing else.
"""

from __future__ import annotations

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import anyio
import anyio.lowlevel
from anyio.abc import TaskGroup

from sergent.authority.committer import Committed, Committer, Repeat
from sergent.errors import Conflict, Failure
from sergent.lifecycle.facts import STEP_OF, Facts
from sergent.lifecycle.internal_error import internal_error
from sergent.lifecycle.model_call import Piece
from sergent.lifecycle.pacing import IN_FLIGHT
from sergent.lifecycle.record import patch_summary
from sergent.lifecycle.result import RunResult
from sergent.scene.json_form import json_form
from sergent.waiting import LoopCall, Signal, new_cancel_scope
from sergent_observability import Observer, RunError, Stage
from sergent_observability.observers import deliver

T = TypeVar("T")

ON_RUN_STARTED: ContextVar[Callable[[Lifecycle], Observer] | None] = ContextVar(
    "on_run_started", default=None
)
"""Set by a flow to learn of the Runs started within it.

It is called with each new Lifecycle, and returns an observer to add.
"""


class Stopped(BaseException):
    """Raised to cancel a Run. It is a BaseException, so no `except Exception` can swallow it."""


class NothingToCommit(BaseException):
    """Raised to end a Run in success, with its plan left uncommitted."""


class Lifecycle:
    result: RunResult[Any, Any] | None = None
    _commit_error: BaseException | None = None
    _interrupt: LoopCall | None = None
    """Cancels what the Run is awaiting, from any thread."""
    _scope: anyio.CancelScope | None = None
    _task: asyncio.Task[None] | None = None

    def __init__(
        self,
        facts: Facts,
        observers: tuple[Observer, ...],
        timeout: float | None,
        parent: Lifecycle | None = None,
    ) -> None:
        """A Run with a `parent` is part of that Run's work, and streams to that Run's handle."""
        self.facts = facts
        self.parent = parent
        self.news: Signal = parent.news if parent else Signal()
        """Notified at each new stage and each piece of streamed text."""
        self.pieces: list[Piece] = parent.pieces if parent else []
        self.settled = Signal()
        self.given_observers = self._observers = observers
        self._observer_errors: list[RunError] = []
        self._timeout = timeout
        self._deadline = None if timeout is None else facts.stages[0][1] + timeout
        self._delivered = 0
        if observer_for := ON_RUN_STARTED.get():
            self._observers += (observer_for(self),)

    def enter(self, stage: Stage) -> None:
        """Record that the Run has reached `stage`, and tell whoever follows its progress."""
        self.facts.stages.append((stage, time.monotonic()))
        if self._observers:
            self._deliver_progress()
        if self.news.waiters:
            self.news.notify()

    def checkpoint(self, name: str) -> None:
        """Raise if the Run has been cancelled or has timed out. The record shows `name`."""
        if self.facts.cancel_requested_at is not None:
            self.facts.cancel_checkpoint = name
            raise Stopped
        if self._deadline is not None and time.monotonic() >= self._deadline:
            raise self._timed_out()

    def lift_deadline(self) -> None:
        """Remove the timeout. Call it only from the Run's own task."""
        self._deadline = None
        if self._scope:
            self._scope.deadline = math.inf

    def cancel(self) -> None:
        if self.facts.status is None and self.facts.cancel_requested_at is None:
            self.facts.cancel_requested_at = time.monotonic()
            if interrupt := self._interrupt:
                interrupt()

    async def under_commit_lock(
        self, committer: Committer, commit: Callable[[], Committed | Repeat | None]
    ) -> None:
        """Call `commit` under the commit lock, and put its outcome in the facts.

        The thread that commits writes the outcome, so cancelling this task cannot lose it.
        """

        def work() -> Committed | Repeat | None:
            try:
                return commit()
            except BaseException as error:
                self._commit_error = error
                return None

        def note(made: Committed | Repeat | None) -> None:
            self.facts.committed = made.rebuilt() if isinstance(made, Repeat) else made

        await committer.lock.atake(work, note)
        if self._commit_error:
            raise self._commit_error

    async def drive(self, stages: Callable[[], Awaitable[None]]) -> None:
        """Run the stages and settle, whatever they raise.

        If the task itself was cancelled, that is raised again afterwards.
        """
        try:
            if self._observers:
                self._deliver_progress()
            await self.interruptibly(stages)
        except BaseException as error:
            from_outside = is_task_cancellation(error)
            self.settle(Stopped() if from_outside else error)
            if from_outside or isinstance(error, KeyboardInterrupt | GeneratorExit):
                raise
        else:
            self.settle(None)

    async def interruptibly(self, work: Callable[[], Awaitable[T]]) -> T:
        """Await `work`. If `cancel()` or the deadline comes first, raise as a checkpoint does."""
        with new_cancel_scope() as scope:
            if self._deadline is not None:
                scope.deadline = anyio.current_time() + self._deadline - time.monotonic()
            self._scope, self._interrupt = scope, LoopCall(scope.cancel)
            try:
                return await work()
            finally:
                self._scope = self._interrupt = None
        raise self._timed_out() if self.facts.cancel_requested_at is None else Stopped

    def start_in(self, group: TaskGroup, stages: Callable[[], Awaitable[None]]) -> None:
        async def unless_cancelled() -> None:
            await anyio.lowlevel.checkpoint_if_cancelled()
            await stages()

        group.start_soon(self.drive, unless_cancelled, name=self.facts.inputs.run_id)
        if self.result is None:
            IN_FLIGHT.add(self)

    def start_task(
        self, loop: asyncio.AbstractEventLoop, stages: Callable[[], Awaitable[None]]
    ) -> None:
        self._task = loop.create_task(self.drive(stages), name=self.facts.inputs.run_id)
        self._task.add_done_callback(self._on_task_done)
        if self.result is None:  # an eager task may have settled already
            IN_FLIGHT.add(self)  # asyncio holds a task weakly, and a handle may be dropped

    def _on_task_done(self, _: object) -> None:
        self.settle(Stopped())  # the task was cancelled before it ever ran

    def settle(self, problem: BaseException | None) -> None:
        """End the Run: set its status from `problem`, tell the observers, and publish the result.

        Only the first call has any effect.
        """
        facts = self.facts
        if facts.status is not None:
            return
        problem = None if facts.committed else self._commit_error or problem
        self._commit_error = None
        if isinstance(problem, NothingToCommit):
            facts.unchanged, problem = True, None
        facts.finished_at = time.monotonic()
        if problem is not None or (facts.committed and facts.committed.repeated):
            facts.terminal_message = None  # it describes work that was not committed
        if isinstance(problem, Stopped):
            facts.cancel_requested_at = facts.cancel_requested_at or facts.finished_at
            facts.cancel_checkpoint = facts.cancel_checkpoint or "task_cancelled"
            facts.error = RunError("cancelled", "The Run was cancelled, and nothing was committed.")
        elif problem is not None:
            facts.error = self._error_for(problem)
        stopped = isinstance(problem, Stopped)
        facts.status = "cancelled" if stopped else "success" if problem is None else "failure"
        try:
            if self._observers:
                self._deliver_progress()
            for observer in self._observers:
                self._deliver(observer, "finished", self._new_result(), facts.stage)
        finally:
            self.result = self._new_result()
            if self.news.waiters:
                self.news.notify()
            self.settled.notify()
            IN_FLIGHT.discard(self)
            if self._task:
                self._task.remove_done_callback(self._on_task_done)  # which spares the loop a pass
                self._task = None

    def _new_result(self) -> RunResult[Any, Any]:
        # Each observer gets its own result, so it cannot change the copies that others read.
        return RunResult(self.facts, tuple(self._observer_errors))

    def _deliver_progress(self) -> None:
        while self._delivered < self.facts.snapshot_count:
            snapshot = self.facts.snapshot(self._delivered)
            self._delivered += 1
            for observer in self._observers:
                self._deliver(observer, "progress", snapshot, snapshot.stage)

    def _deliver(self, observer: Observer, callback: Any, value: object, stage: Stage) -> None:
        if error := deliver(observer, callback, value, stage):
            self._observer_errors.append(error)

    def _timed_out(self) -> Failure:
        return Failure(
            f"The Run took more than its {self._timeout} seconds, and nothing was committed. "
            "Try again, or raise timeout=.",
            kind="timeout",
            metadata={"retryable": True},
        )

    def _error_for(self, problem: BaseException) -> RunError:
        facts = self.facts
        # A Conflict at any other stage came from a hook's own edit, so it is a fault in the hook.
        is_own = facts.stage == "commit" or facts.resuming
        if not isinstance(problem, Failure) or (isinstance(problem, Conflict) and not is_own):
            return internal_error(problem, STEP_OF[facts.stage])
        try:
            metadata = json_form(problem.metadata)
            if isinstance(problem, Conflict) and facts.proposed:
                metadata["patch"] = patch_summary(facts.proposed)
            return RunError(str(problem.kind), problem.message, metadata)
        except Exception as error:  # a hook's own Reject may carry anything
            return internal_error(error, STEP_OF[facts.stage])


def is_task_cancellation(error: BaseException) -> bool:
    """Whether `error` means that the task itself was cancelled, and is not a hook's own error."""
    if isinstance(error, GeneratorExit):  # the loop is gone, and the task is being collected
        return True
    if isinstance(error, asyncio.CancelledError):  # a hook may raise one of its own
        task = asyncio._get_running_loop() and asyncio.current_task()
        return bool(task and task.cancelling())
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_task_cancellation, error.exceptions))
    return isinstance(error, anyio.get_cancelled_exc_class())
