"""A Transaction as function tools of the OpenAI Agents SDK."""

from __future__ import annotations

import asyncio
from typing import Any

from sergent.integrations._names import by_offered_name
from sergent.transaction.tool import Tool
from sergent.transaction.transaction import Transaction

try:
    import agents
except ModuleNotFoundError as error:
    raise ImportError(
        f"{__name__} needs {error.name}: pip install 'sergent[openai-agents]'"
    ) from error

__all__ = ["tools"]


def tools(tx: Transaction[Any]) -> list[agents.Tool]:
    """Offer a Transaction's Operations and lookups as tools of the OpenAI Agents SDK.

    Calls run in the order in which the model wrote them. A refused call is told to the model.

    Example:
        ```python
        await Runner.run(Agent(name="editor", tools=tools(tx)), "Move Ann to Oslo")
        await tx.commit()
        ```

    Args:
        tx: The open Transaction that the calls go to.

    Returns:
        The tools, for `Agent(tools=...)`.
    """
    in_order = _in_written_order()

    def offer(name: str, tool: Tool) -> agents.FunctionTool:
        async def call(context: object, arguments: str) -> str:
            return (await tx.call(tool.name, arguments)).text

        # Not `function_tool`, which would validate the arguments, and tell the model of our bugs.
        return agents.FunctionTool(
            name, tool.description, tool.schema, call, tool_input_guardrails=[in_order]
        )

    # Strict schemas are the SDK's default, and let OpenAI hold the model to them.
    return [offer(name, tool) for name, tool in by_offered_name(tx.tools(strict=True)).items()]


def _in_written_order() -> agents.ToolInputGuardrail[Any]:
    """The SDK starts a task for each call, in order, but a slow hook lets one overtake another.

    A guardrail runs before the hooks, so that is where each task waits for the one before it.
    """
    latest: dict[int, asyncio.Task[Any]] = {}

    async def wait(data: agents.ToolInputGuardrailData) -> agents.ToolGuardrailFunctionOutput:
        run, task = id(data.context.usage), asyncio.current_task()  # each run has its own usage
        assert task
        earlier, latest[run] = latest.get(run, task), task
        if earlier is not task and not earlier.done():
            await asyncio.wait([earlier])
        return agents.ToolGuardrailFunctionOutput.allow()

    return agents.ToolInputGuardrail(wait, name="sergent_order")
