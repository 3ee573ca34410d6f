"""A Transaction as LangChain tools."""

from __future__ import annotations

from typing import Any, NoReturn

from pydantic import PrivateAttr, ValidationError

from sergent.integrations._names import by_offered_name
from sergent.transaction.transaction import Transaction

try:
    from langchain_core.runnables import RunnableConfig, ensure_config
    from langchain_core.tools import BaseTool, ToolException

    from sergent.integrations._langgraph_order import WrittenOrder
except ModuleNotFoundError as error:
    raise ImportError(f"{__name__} needs {error.name}: pip install 'sergent[langchain]'") from error

__all__ = ["tools"]


def tools(tx: Transaction[Any]) -> list[BaseTool]:
    """Offer a Transaction's Operations and lookups as LangChain tools.

    The tools are asynchronous, so run the agent with `ainvoke` or `astream`. A refused call is told
    to the model as a tool error.

    Example:
        ```python
        await create_agent(model, tools(tx)).ainvoke(prompt)
        await tx.commit()
        ```

    Args:
        tx: The open Transaction that the calls go to.

    Returns:
        The tools, for `create_agent`.
    """
    # Strict schemas: LangChain may close every object, which leaves an ordinary map no keys.
    offered = by_offered_name(tx.tools(strict=True))
    order = WrittenOrder(offered)
    made: list[BaseTool] = []
    for name, tool in offered.items():
        each = _Tool(
            name=name, description=tool.description, args_schema=tool.schema, handle_tool_error=True
        )
        each._tx, each._wire_name, each._order = tx, tool.name, order
        made.append(each)
    return made


class _Tool(BaseTool):
    """Not a `StructuredTool`, which takes operands such as `config` for its own arguments."""

    _tx: Transaction[Any] = PrivateAttr(init=False)
    _wire_name: str = PrivateAttr(init=False)
    _order: WrittenOrder = PrivateAttr(init=False)

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        is_call = isinstance(input, dict) and input.get("type") == "tool_call"
        async with self._order.in_order(input if is_call else {}, ensure_config(config)):
            return await super().ainvoke(input, config, **kwargs)

    async def _arun(self, /, **operands: Any) -> str:
        try:
            step = await self._tx.call(self._wire_name, operands)
        except (ToolException, ValidationError) as fault:  # LangChain would tell the model of it
            raise RuntimeError(f"{self.name} raised {type(fault).__name__}: {fault}") from fault
        if not step.ok:
            raise ToolException(step.text)
        return step.text

    def _run(self, /, **operands: Any) -> NoReturn:
        raise RuntimeError(
            f"{self.name} belongs to a Transaction, which is asynchronous. "
            "Use `await agent.ainvoke(...)` or `astream`."
        )
