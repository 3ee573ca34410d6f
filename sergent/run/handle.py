"""The handle of a started Run. The Run goes on whether or not anyone keeps its handle."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Generator
from functools import cached_property
from typing import Any, Generic, TypeVar

from sergent.lifecycle.lifecycle import Lifecycle
from sergent.lifecycle.model_call import Delta
from sergent.lifecycle.result import RunResult
from sergent.proposals.intent import I
from sergent.run.pending_result import PendingResult, result_of
from sergent_observability import Progress

S = TypeVar("S")
T = TypeVar("T")


class RunHandle(Generic[S, I]):
    """A Run that has started. Await it for the `RunResult`, follow its progress, or cancel it.

    `invoke_run` returns one. Cancelling a wait for it, as `asyncio.wait_for` does, does not stop
    the Run. Use `cancel()` or the Run's `timeout` for that.
    """

    def __init__(self, life: Lifecycle) -> None:
        self._life = life

    @property
    def run_id(self) -> str:
        """The Run's ID."""
        return self._life.facts.inputs.run_id

    @property
    def progress(self) -> Progress:
        """The Run's latest stage and status."""
        return self._life.facts.snapshot(self._life.facts.snapshot_count - 1)

    @cached_property
    def result(self) -> PendingResult[S, I]:
        """A future of the `RunResult`. Await it, or give it to `asyncio.wait`."""
        return PendingResult(self._life)

    def __await__(self) -> Generator[Any, None, RunResult[S, I]]:
        return result_of(self._life).__await__()

    def cancel(self) -> None:
        """Stop the Run, from any task or thread.

        A commit that has already begun goes through, and the result then reports success.
        """
        self._life.cancel()

    def updates(self) -> AsyncGenerator[Progress, None]:
        """Follow the Run's progress with `async for`. Every reader starts from the beginning.

        Yields:
            A `Progress` for each stage that the Run reaches, and then one with its final status.
        """
        facts = self._life.facts
        return self._follow(lambda: facts.snapshot_count, facts.snapshot)

    def deltas(self) -> AsyncGenerator[Delta, None]:
        """Follow the model's text with `async for`. Every reader starts from the beginning.

        Nothing has checked this text yet, so show it but do not act on it.

        Yields:
            Each piece of text as it arrives, until the Run ends.
        """
        pieces = self._life.pieces
        return self._follow(pieces.__len__, lambda index: Delta._make(*pieces[index]))

    async def _follow(
        self, count: Callable[[], int], item: Callable[[int], T]
    ) -> AsyncGenerator[T, None]:
        life, index = self._life, 0

        def has_news() -> bool:
            return index < count() or life.result is not None

        while True:
            await life.news.until(has_news)
            if index == count():
                return
            yield item(index)
            index += 1

    def __repr__(self) -> str:
        return f"<RunHandle of {self.run_id}, {self.progress.status} at {self.progress.stage}>"


def life_of(handle: RunHandle[Any, Any]) -> Lifecycle:
    return handle._life
