"""A Transaction as a pydantic-ai toolset, and a pydantic-ai model as the model of a Run."""

from __future__ import annotations

import json
from typing import Any

from pydantic import ValidationError

from sergent.integrations._names import by_offered_name
from sergent.proposals.strict_json import unique_members
from sergent.transaction.transaction import Transaction

try:
    from pydantic_ai import ModelRetry, RunContext, ToolDefinition, ToolFailed
    from pydantic_ai.toolsets import AbstractToolset, ToolsetTool

    from sergent.integrations._pydantic_ai_model import PydanticAIModel
except ModuleNotFoundError as error:
    raise ImportError(
        f"{__name__} needs {error.name}: pip install 'sergent[pydantic-ai]'"
    ) from error

__all__ = ["PydanticAIModel", "toolset"]

_UNREAD = "$unread"


def toolset(tx: Transaction[Any]) -> AbstractToolset[Any]:
    """Offer a Transaction's Operations and lookups as a pydantic-ai toolset.

    Calls run in the order in which the model wrote them. A refused call is told to the model, and
    uses up none of the agent's retries.

    Example:
        ```python
        await agent.run("Move Ann to Oslo", toolsets=[toolset(tx)])
        await tx.commit()
        ```

    Args:
        tx: The open Transaction that the calls go to.

    Returns:
        The toolset, for `toolsets=`.
    """
    return _Toolset(tx)


class _Toolset(AbstractToolset[Any]):
    def __init__(self, tx: Transaction[Any]) -> None:
        # Ordinary schemas: pydantic-ai adapts them to each provider, and defaults stay optional.
        self._tx, self._tools = tx, by_offered_name(tx.tools())

    @property
    def id(self) -> str | None:
        return None

    async def get_tools(self, ctx: RunContext[Any]) -> dict[str, ToolsetTool[Any]]:
        return {
            name: ToolsetTool(
                toolset=self,
                tool_def=ToolDefinition(
                    name=name,
                    description=tool.description,
                    parameters_json_schema=tool.schema,
                    strict=False,  # or an object of any shape is sent as one with no keys
                    sequential=True,  # a call may need the one that was written before it
                ),
                max_retries=ctx.max_retries,
                args_validator=_NoValidation(),
            )
            for name, tool in self._tools.items()
        }

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> str:
        arguments = tool_args[_UNREAD] if list(tool_args) == [_UNREAD] else tool_args
        try:
            step = await self._tx.call(self._tools[name].name, arguments)
        except (ModelRetry, ToolFailed, ValidationError) as fault:  # the model would be told
            raise RuntimeError(f"{name} raised {type(fault).__name__}: {fault}") from fault
        if not step.ok:
            raise ToolFailed(step.text)  # `ModelRetry` has a budget, and then ends the agent
        return step.text


class _NoValidation:
    """Accepts any arguments, since the Transaction validates them itself.

    pydantic-ai's hooks expect a dict, so text that is not a JSON object is put under `_UNREAD`.
    """

    def validate_python(self, input: Any, **_: Any) -> Any:
        return input

    def validate_json(self, input: str | bytes | bytearray, **_: Any) -> Any:
        try:
            arguments = json.loads(input, object_pairs_hook=unique_members)
        except (ValueError, RecursionError):
            arguments = None
        return arguments if isinstance(arguments, dict) else {_UNREAD: input}
