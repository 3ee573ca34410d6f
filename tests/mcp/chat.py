"""The official client, with a person behind it."""

import contextlib
import inspect
import json

import mcp
import mcp.types as types
import pytest

ERAS = {"legacy": "2025-11-25", "auto": "2026-07-28"}
both_eras = pytest.mark.parametrize("era", ERAS)


class Chat:
    def __init__(self, answers):
        self.answers, self.questions = list(answers), []

    async def answer(self, context, question):
        """An answer is an action, or a function that gives one."""
        self.questions.append(question.message)
        answer = self.answers.pop(0)
        answer = await answer() if inspect.iscoroutinefunction(answer) else answer
        if answer == "error":
            return types.ErrorData(code=types.INVALID_REQUEST, message="No dialog here.")
        return types.ElicitResult(action=answer, content={} if answer == "accept" else None)

    async def told(self, name, *, error=False, **arguments):
        result = await self.client.call_tool(name, arguments)
        assert result.is_error == error, result.content
        return result.content[0].text

    async def refused(self, name, **arguments):
        return await self.told(name, error=True, **arguments)

    async def begin(self, *calls, **arguments):
        """A new transaction, in which these calls have been accepted."""
        transaction = json.loads(await self.told("begin", **arguments))["transaction"]
        for name, given in calls:
            await self.told(name, transaction=transaction, **given)
        return transaction

    async def tools(self):
        return {tool.name: tool for tool in (await self.client.list_tools()).tools}


@contextlib.asynccontextmanager
async def chatting(server, *answers, era="auto", can_ask=True):
    chat = Chat(answers)
    asking = {"elicitation_callback": chat.answer} if can_ask else {}
    async with mcp.Client(server, mode=era, **asking) as chat.client:
        assert chat.client.session.protocol_version == ERAS[era]
        yield chat
    assert chat.answers == []
