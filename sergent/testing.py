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
from sergent.proposals.lookup import Lookup
from sergent.proposals.operation import Operation, reply_form, wire_form
from sergent.run.prompt import ROUND

__all__ = ["FunctionModel", "ScriptedModel", "finish", "give_up"]

Reply = Sequence[Operation[Any] | Lookup] | BaseModel | str
_FREE = Decimal(0)


def finish(message: str, /, *calls: Operation[Any] | Lookup) -> str:
    """The reply that ends a Run of several rounds: its last calls, and a message for the person."""
    return _round(_wire(calls), "finish", message)


def give_up(message: str, /) -> str:
    """The reply that ends a Run of several rounds with nothing committed."""
    return _round([], "give_up", message)


def _round(calls: list[dict[str, Any]], next_: str, message: str) -> str:
    return json.dumps({"calls": calls, "next": next_, "message": message})


def _wire(calls: Any) -> list[dict[str, Any]]:
    if isinstance(calls, list | tuple) and all(isinstance(c, (Operation, Lookup)) for c in calls):
        return [wire_form(call) for call in calls]
    raise TypeError(f"A reply is a list of Operations, an Intent or text, not {calls!r}.")


def _written(reply: Reply) -> str | list[dict[str, Any]]:
    """Its text, or for a list its calls, whose text depends on what is asked for."""
    if isinstance(reply, str):
        return reply
    if isinstance(reply, BaseModel) and not isinstance(reply, Operation | Lookup):
        return json.dumps(reply_form(reply))
    return _wire(reply)


def _text(reply: str | list[dict[str, Any]], request: ModelRequest) -> str:
    if isinstance(reply, str):
        return reply
    if request.schema_name == ROUND:
        return _round(reply, "continue", "")
    return json.dumps({"operations": reply})


class FunctionModel:
    """Answers with `function(request)`, sync or async: calls, an Intent or raw text."""

    name = "testing/function"
    _identity = ModelIdentity(provider="testing", model="function")

    def __init__(self, function: Callable[[ModelRequest], Reply | Awaitable[Reply]], /) -> None:
        self._function = function

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        reply = self._function(request)
        if not isinstance(reply, str) and inspect.isawaitable(reply):
            reply = await reply
        return ModelReply(text=_text(_written(reply), request), identity=self._identity, cost=_FREE)


class ScriptedModel:
    """Answers with each reply in turn. `requests` holds what it was asked."""

    name = "testing/scripted"
    _identity = ModelIdentity(provider="testing", model="scripted")

    def __init__(self, *replies: Reply) -> None:
        self._replies = deque(map(_written, replies))
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        self.requests.append(request)
        if not self._replies:
            raise ModelError(
                "script_exhausted",
                f"ScriptedModel has no reply left for call {len(self.requests)}. A Run asks for "
                "an Intent and then a plan, unless its Intent is a pass-through.",
            )
        return ModelReply(
            text=_text(self._replies.popleft(), request), identity=self._identity, cost=_FREE
        )
