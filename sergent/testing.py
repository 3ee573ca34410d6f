"""Fake models for tests. Their replies are written as JSON and go through the real decoder."""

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
    """Build the reply with which a model finishes a Run of several rounds.

    Args:
        message: The closing message for the person.
        *calls: Any last Operations and lookups to make before the commit.

    Returns:
        The text of the reply, for a `ScriptedModel` or a `FunctionModel`.
    """
    return _round(_wire(calls), "finish", message)


def give_up(message: str, /) -> str:
    """Build the reply with which a model ends a Run of several rounds and commits nothing.

    Args:
        message: The reason to give the person.

    Returns:
        The text of the reply, for a `ScriptedModel` or a `FunctionModel`.
    """
    return _round([], "give_up", message)


def _round(calls: list[dict[str, Any]], next_: str, message: str) -> str:
    return json.dumps({"calls": calls, "next": next_, "message": message})


def _wire(calls: Any) -> list[dict[str, Any]]:
    if isinstance(calls, list | tuple) and all(isinstance(c, (Operation, Lookup)) for c in calls):
        return [wire_form(call) for call in calls]
    raise TypeError(f"A reply is a list of Operations, an Intent or text, not {calls!r}.")


def _written(reply: Reply) -> str | list[dict[str, Any]]:
    """The reply as text. A list of calls stays a list until the request says how to wrap it."""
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
    """A fake model that answers each request by calling your function.

    Args:
        function: A function, sync or async, of the `ModelRequest`. It returns a list of Operations
            and lookups, an Intent, or the raw text of a reply.

    Attributes:
        name: The model's name in records.

    Example:
        ```python
        model = FunctionModel(lambda request: [MoveCard(card="c1", to="done")])
        ```
    """

    name = "testing/function"
    _identity = ModelIdentity(provider="testing", model="function")

    def __init__(self, function: Callable[[ModelRequest], Reply | Awaitable[Reply]], /) -> None:
        self._function = function

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        """Answer one request. A Run calls this.

        Args:
            request: The prompt and the schema of the reply.
            listener: Not used, since this model does not stream.

        Returns:
            What the function returned, as text and at no cost.

        Raises:
            TypeError: The function returned something that is not a reply.
        """
        reply = self._function(request)
        if not isinstance(reply, str) and inspect.isawaitable(reply):
            reply = await reply
        return ModelReply(text=_text(_written(reply), request), identity=self._identity, cost=_FREE)


class ScriptedModel:
    """A fake model that gives the replies that you list, one for each call.

    By default a Run of one plan calls its model twice, so list a `Decision` and then the plan.

    Args:
        *replies: Each is a list of Operations and lookups, an Intent, or the raw text of a reply.
            In a Run of several rounds a list is one round, and `finish` or `give_up` makes the
            last.

    Attributes:
        name: The model's name in records.
        requests: Every request so far, for a test to inspect.

    Raises:
        TypeError: A reply is none of those things.

    Example:
        ```python
        model = ScriptedModel(sg.Decision(proceed=True), [MoveCard(card="c1", to="done")])
        ```
    """

    name = "testing/scripted"
    _identity = ModelIdentity(provider="testing", model="scripted")

    def __init__(self, *replies: Reply) -> None:
        self._replies = deque(map(_written, replies))
        self.requests: list[ModelRequest] = []

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        """Give the next reply. A Run calls this.

        Args:
            request: The prompt and the schema of the reply. It is added to `requests`.
            listener: Not used, since this model does not stream.

        Returns:
            The next reply, as text and at no cost.

        Raises:
            ModelError: No reply is left. The kind is `script_exhausted`.
        """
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
