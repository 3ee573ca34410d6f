"""The flow that the current task is in: it names Runs, collects them and cancels them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import anyio

from sergent.flows.result import total_usage
from sergent.ids import random_id
from sergent.lifecycle.life import GATHER, Lifecycle
from sergent.lifecycle.result import RunResult
from sergent.models.usage import Usage
from sergent.run.handle import RunHandle
from sergent.waiting import LoopCall, Signal
from sergent_observability import Progress
from sergent_observability.flow_path import FLOW_PATH

_OPEN: ContextVar[tuple["Flow", ...]] = ContextVar("sergent_open_flows", default=())


class Flow:
    """The Runs that are started inside one `with flow()` block, at any depth."""

    def __init__(self, path: str, scope: anyio.CancelScope) -> None:
        self._path = path
        self._scope = scope
        self._interrupt = LoopCall(scope.cancel)
        self._is_open = True
        self._cancel_called = False
        self._settled: list[Lifecycle] = []
        self._handles: list[RunHandle[Any, Any]] = []
        self._news = Signal()
        self._id = random_id("flow")
        self._conversation: str | None = None
        """Set by a session, on the flow of one of its turns."""

    @property
    def path(self) -> str:
        return self._path

    @property
    def runs(self) -> tuple[RunResult[Any, Any], ...]:
        """Those that have settled, in that order."""
        return tuple(life.result for life in tuple(self._settled) if life.result is not None)

    @property
    def usage(self) -> Usage:
        return total_usage(self.runs)

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` cut the block short."""
        return self._scope.cancelled_caught

    def cancel(self) -> None:
        """Cancel every Run and leave the block, from any task or thread. Commits made stand."""
        self._cancel_called = True
        self._interrupt()
        self._cancel_runs()

    def _cancel_runs(self) -> None:
        for handle in tuple(self._handles):
            handle.cancel()

    def __repr__(self) -> str:
        return f"<Flow {self._path} of {len(self._settled)} Runs>"


@contextmanager
def flow(name: str | None = None) -> Iterator[Flow]:
    """Treat a block of async code as one flow. `name` is added to the path of the Runs in it."""
    if name is not None and not (isinstance(name, str) and name.isprintable() and name):
        raise ValueError(f"A flow's name is some printable text, not {name!r}.")
    path = "/".join(filter(None, [FLOW_PATH.get(), name])) or "root"
    with anyio.CancelScope() as scope:
        opened = Flow(path, scope)
        path_token, open_token = FLOW_PATH.set(path), _OPEN.set((*_OPEN.get(), opened))
        gather_token = GATHER.set(_FlowObserver)
        try:
            yield opened
        except (anyio.get_cancelled_exc_class(), KeyboardInterrupt):
            opened._cancel_runs()  # one from invoke_run would outlive its waiter
            raise
        finally:
            opened._is_open = False
            GATHER.reset(gather_token)
            FLOW_PATH.reset(path_token)
            _OPEN.reset(open_token)


class _FlowObserver:
    """Observes one Run for the flows around it, so they learn of it even when it is cancelled."""

    def __init__(self, life: Lifecycle) -> None:
        self._life = life
        # A task that outlives a block still has it in its context.
        self._flows = [each for each in _OPEN.get() if each._is_open]
        if self._flows:
            conversations = (each._conversation for each in reversed(self._flows))
            life.facts.group = next(filter(None, conversations), self._flows[0]._id)
        for each in self._flows:
            if life.parent is None:  # or it is followed and cancelled through its parent
                each._handles.append(RunHandle(life))
                each._news.notify()
            if each._cancel_called:
                life.cancel()

    def progress(self, snapshot: Progress, /) -> None:
        pass

    def finished(self, result: RunResult[Any, Any], /) -> None:
        for each in self._flows:
            each._settled.append(self._life)
