"""The flow that the current task is in: it names Runs, collects them and cancels them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import anyio

from sergent.flows.result import total_usage
from sergent.ids import random_id
from sergent.lifecycle.lifecycle import ON_RUN_STARTED, Lifecycle
from sergent.lifecycle.result import RunResult
from sergent.models.usage import Usage
from sergent.run.handle import RunHandle
from sergent.waiting import LoopCall, Signal
from sergent_observability import Progress
from sergent_observability.flow_path import FLOW_PATH

_OPEN: ContextVar[tuple["Flow", ...]] = ContextVar("sergent_open_flows", default=())


class Flow:
    """The Runs that start inside one `with flow()` block, at any depth. `flow` yields it."""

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
        """If this flow is a turn of a session: the digest that groups that session's records."""

    @property
    def path(self) -> str:
        """Where this flow is among those around it, such as `root/parallel[1]/retry[0]`."""
        return self._path

    @property
    def runs(self) -> tuple[RunResult[Any, Any], ...]:
        """The results of the Runs that have settled so far, in that order."""
        return tuple(life.result for life in tuple(self._settled) if life.result is not None)

    @property
    def usage(self) -> Usage:
        """The total calls, tokens and cost of `runs`."""
        return total_usage(self.runs)

    @property
    def cancelled(self) -> bool:
        """Whether `cancel` cut the block short."""
        return self._scope.cancelled_caught

    def cancel(self) -> None:
        """Cancel every Run in the flow, and leave its block. Commits already made stay.

        It may be called from any task or thread.
        """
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
    """Gather the Runs that start in a block of async code, to total or cancel them together.

    Example:
        ```python
        with flow("tidy") as whole:
            await retry(run, board, "Tidy the board")
        print(whole.usage.cost)
        ```

    Args:
        name: Added to the flow path of the block's Runs, which traces and record files show.

    Yields:
        The `Flow`. It can still be read after the block.

    Raises:
        ValueError: `name` is empty or not printable.
    """
    if name is not None and not (isinstance(name, str) and name.isprintable() and name):
        raise ValueError(f"A flow's name is some printable text, not {name!r}.")
    path = "/".join(filter(None, [FLOW_PATH.get(), name])) or "root"
    with anyio.CancelScope() as scope:
        opened = Flow(path, scope)
        path_token, open_token = FLOW_PATH.set(path), _OPEN.set((*_OPEN.get(), opened))
        start_token = ON_RUN_STARTED.set(_FlowObserver)
        try:
            yield opened
        except (anyio.get_cancelled_exc_class(), KeyboardInterrupt):
            opened._cancel_runs()  # a Run from `invoke_run` is a task of its own, and would go on
            raise
        finally:
            opened._is_open = False
            ON_RUN_STARTED.reset(start_token)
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
            if life.parent is None:  # a child Run is streamed and cancelled through its parent
                each._handles.append(RunHandle(life))
                each._news.notify()
            if each._cancel_called:
                life.cancel()

    def progress(self, snapshot: Progress, /) -> None:
        pass

    def finished(self, result: RunResult[Any, Any], /) -> None:
        for each in self._flows:
            each._settled.append(self._life)


def handles_of(opened: Flow) -> Sequence[RunHandle[Any, Any]]:
    """The Runs that have started in the flow. The list grows, and `news_of` then signals."""
    return opened._handles


def news_of(opened: Flow) -> Signal:
    return opened._news


def set_conversation(opened: Flow, digest: str) -> None:
    """Mark the flow as a turn of a session, so that its records are grouped with that one's."""
    opened._conversation = digest
