"""Asking the person for approval through the client, which MCP calls elicitation.

In protocol versions up to 2025-11-25, a server sends its question in the middle of a call. From
2026-07-28 it returns the question, and the client makes the call again with the answer.
"""

from typing import Any, Literal

import anyio
import mcp.types as types
from mcp.server.context import ServerRequestContext
from mcp.shared.exceptions import MCPError
from mcp.types.version import HANDSHAKE_PROTOCOL_VERSIONS

Answer = Literal["accept", "decline", "cancel", "cannot_ask"]

MAX_QUESTION_CHARS = 10_000
"""A dialog would cut a longer diff, and the person would approve what they had not seen."""
_CONSENT = "consent"
_NO_FIELDS: dict[str, Any] = {"type": "object", "properties": {}}


class InputRequired(Exception):
    """Ends the call with a question, for the client to answer by calling again."""

    def __init__(self, result: types.InputRequiredResult) -> None:
        self.result = result


class Person:
    """The person behind one tool call. Each answer is to one `subject`, such as a digest."""

    def __init__(
        self,
        context: ServerRequestContext[Any, Any],
        call: types.CallToolRequestParams,
        seconds: float,
    ) -> None:
        self._context, self._seconds = context, seconds
        self._answers: dict[str, Answer] = {}
        self.asked_about = call.request_state
        """The subject of the question that this call answers. The SDK has verified it."""
        given = (call.input_responses or {}).get(_CONSENT)
        if self.asked_about and isinstance(given, types.ElicitResult):
            self._answers[self.asked_about] = given.action

    def answer_to(self, subject: str) -> Answer | None:
        return self._answers.get(subject)

    async def ask(self, subject: str, question: str) -> None:
        """Get an answer for `answer_to` to return, or raise `InputRequired` to get it later."""
        if len(question) > MAX_QUESTION_CHARS or not self._supports_forms():
            self._answers[subject] = "cannot_ask"
        elif self._context.protocol_version in HANDSHAKE_PROTOCOL_VERSIONS:
            self._answers[subject] = await self._ask_now(question)
        else:
            form = types.ElicitRequestFormParams(message=question, requested_schema=_NO_FIELDS)
            requests: Any = {_CONSENT: types.ElicitRequest(params=form)}
            result = types.InputRequiredResult(input_requests=requests, request_state=subject)
            raise InputRequired(result)

    def _supports_forms(self) -> bool:
        capabilities = self._context.session.client_capabilities
        modes = capabilities.elicitation if capabilities else None
        return modes is not None and (modes.form is not None or modes.url is None)

    async def _ask_now(self, question: str) -> Answer:
        session, request_id = self._context.session, self._context.request_id
        with anyio.move_on_after(self._seconds):
            try:
                return (await session.elicit_form(question, _NO_FIELDS, request_id)).action
            except MCPError:
                return "cannot_ask"
        return "cancel"
