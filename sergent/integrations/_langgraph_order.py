"""Puts a LangGraph agent's parallel tool calls back in the order in which the model wrote them.

They start together, and any callback or middleware can let one overtake another.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Container, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any

from langchain_core.messages import AIMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig

PATIENCE = 5.0
"""Seconds to wait for an earlier call to arrive. Middleware may have answered in its place."""

_Key = tuple[str | None, str | None, int]
"""A message's ID, and a call's ID and place in it. Some models give all their calls one ID."""


class WrittenOrder:
    def __init__(self, names: Container[str]) -> None:
        self._names = names
        self._arrived: defaultdict[_Key, asyncio.Event] = defaultdict(asyncio.Event)
        self._ended: defaultdict[_Key, asyncio.Event] = defaultdict(asyncio.Event)

    @asynccontextmanager
    async def in_order(
        self, call: Mapping[str, Any], config: RunnableConfig
    ) -> AsyncIterator[None]:
        *earlier, own = self._up_to(call, _messages(config))
        self._arrived[own].set()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(PATIENCE):
                    for key in earlier:
                        await self._arrived[key].wait()
            for key in earlier:
                if self._arrived[key].is_set():
                    await self._ended[key].wait()
            yield
        finally:
            self._ended[own].set()

    def _up_to(self, call: Mapping[str, Any], messages: Sequence[object]) -> list[_Key]:
        """List the last reply's unanswered calls of these tools, up to and including `call`."""
        answered = set()
        for message in reversed(messages):
            if isinstance(message, ToolMessage):
                answered.add(message.tool_call_id)
            elif isinstance(message, AIMessage):
                calls = {
                    (message.id, each["id"], place): each
                    for place, each in enumerate(message.tool_calls)
                    if each["name"] in self._names and each["id"] not in answered
                }
                if own := self._place_of(call, calls):
                    return [key for key in calls if key[2] <= own[2]]
                break
        return [(None, call.get("id"), 0)]

    def _place_of(self, call: Mapping[str, Any], calls: Mapping[_Key, ToolCall]) -> _Key | None:
        """Find `call` by its ID. Name and arguments only break ties: middleware may change them."""

        def mismatch(key: _Key) -> tuple[bool, bool]:
            differs = any(calls[key].get(part) != call.get(part) for part in ("name", "args"))
            return differs, self._arrived[key].is_set()

        return min((key for key in calls if key[1] == call.get("id")), key=mismatch, default=None)


def _messages(config: RunnableConfig) -> Sequence[object]:
    # This key is private to LangGraph. Its public way puts the state among the model's arguments,
    # and needs langgraph, which the extra does not. If the key goes, calls run as they arrive.
    read = config.get("configurable", {}).get("__pregel_read")
    try:
        messages = read("messages") if read else ()
    except KeyError:  # a graph that keeps them under another name
        return ()
    return messages if isinstance(messages, list) else ()
