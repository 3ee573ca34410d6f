"""Models for tests. Their replies are written as JSON and go through the real decoder."""

import inspect
import json
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from decimal import Decimal
from typing import Any

from pydantic import BaseModel

from sergent.models.client import CallListener, ModelError, ModelIdentity, ModelReply
from sergent.models.request import ModelRequest
from sergent.proposals.operation import Operation, reply_form, wire_form

__all__ = ["FunctionModel", "ScriptedModel"]

Reply = Sequence[Operation[Any]] | BaseModel | str
_FREE = Decimal(0)


def _text(reply: Reply) -> str:
    if isinstance(reply, str):
        return reply
    if isinstance(reply, BaseModel) and not isinstance(reply, Operation):
        return json.dumps(reply_form(reply))
    steps: Any = reply
    if isinstance(reply, list | tuple) and all(isinstance(step, Operation) for step in steps):
        return json.dumps({"operations": [wire_form(step) for step in steps]})
    raise TypeError(f"A reply is a list of Operations, an Intent or text, not {reply!r}.")


class FunctionModel:
    """Answers with `function(request)`, sync or async: Operations, an Intent or raw text."""

    name = "testing/function"
    _identity = ModelIdentity(provider="testing", model="function")

    def __init__(self, function: Callable[[ModelRequest], Reply | Awaitable[Reply]], /) -> None:
        self._function = function

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        reply = self._function(request)
        if not isinstance(reply, str) and inspect.isawaitable(reply):
            reply = await reply
        return ModelReply(text=_text(reply), identity=self._identity, cost=_FREE)


class ScriptedModel:
    """Answers with each reply in turn. `requests` holds what it was asked."""

    name = "testing/scripted"
    _identity = ModelIdentity(provider="testing", model="scripted")

    def __init__(self, *replies: Reply) -> None:
        self._replies = deque(map(_text, replies))
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        self.requests.append(request)
        if not self._replies:
            raise ModelError(
                "script_exhausted",
                f"ScriptedModel has no reply left for call {len(self.requests)}. A Run asks for "
                "an Intent and then a plan, unless its Intent is a pass-through.",
            )
        return ModelReply(text=self._replies.popleft(), identity=self._identity, cost=_FREE)
