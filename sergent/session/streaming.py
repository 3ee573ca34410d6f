"""Following a turn while it is taken."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Generic, TypeVar

from anyio.abc import TaskStatus

from sergent.flows.scope import Flow, flow, handles_of, news_of
from sergent.lifecycle.model_call import Delta
from sergent.proposals.intent import I
from sergent.session.turns import Reply
from sergent.waiting import joined

S = TypeVar("S")


class TurnStream(Generic[S, I]):
    """A turn that is under way. Get one from `Session.stream`.

    Iterate over it with `async for` to get the model's text as it arrives, from each Run in order.
    That text has not been validated. Then await `reply()`.

    Args:
        watched: The flow that the turn runs in.
    """

    def __init__(self, watched: Flow) -> None:
        self._flow = watched
        self._end: Reply[S, I] | Exception | None = None

    async def __aiter__(self) -> AsyncIterator[Delta]:
        index = 0
        while await self._has_run(index):
            async for delta in handles_of(self._flow)[index].deltas():
                yield delta
            index += 1

    async def reply(self) -> Reply[S, I]:
        """Wait for the turn to end. It may also be awaited after the `async with` block.

        Returns:
            What `Session.chat` would have returned. If that would have raised, so does this.
        """
        await news_of(self._flow).until(lambda: self._end)
        if isinstance(self._end, Exception):
            raise self._end
        assert self._end
        return self._end

    async def _has_run(self, index: int) -> bool:
        """Wait until the turn has started its Run at `index`, or has ended without it."""
        handles = handles_of(self._flow)
        await news_of(self._flow).until(lambda: index < len(handles) or self._end)
        return index < len(handles)


@asynccontextmanager
async def streamed(chat: Callable[[], Awaitable[Reply[S, I]]]) -> AsyncIterator[TurnStream[S, I]]:
    async def take_turn(*, task_status: TaskStatus[TurnStream[S, I]]) -> None:
        with flow() as watched:
            stream: TurnStream[S, I] = TurnStream(watched)
            task_status.started(stream)
            try:
                stream._end = await chat()
            except Exception as error:
                stream._end = error
            finally:
                stream._end = stream._end or RuntimeError("The turn's block was left early.")
                news_of(watched).notify()

    async with joined() as group:
        stream = await group.start(take_turn)
        # Wait for the first Run, so that `abort` in the block has something to cancel, and so that
        # a refusal is raised before the block starts.
        if not await stream._has_run(0):
            await stream.reply()
        yield stream
        await stream.reply()
