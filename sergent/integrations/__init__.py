"""Adapters that give an agent of another framework the tools of a Transaction.

The agent's changes are staged in the Transaction, and you commit all of them or none when it is
done. There is one module for each framework: `pydantic_ai`, `openai_agents` and `langchain`. Each
needs its own extra, and is imported on first use. `pydantic_ai` also lets a Run use any of
pydantic-ai's models.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sergent.integrations import langchain, openai_agents, pydantic_ai  # noqa: F401

__all__: list[str] = []  # or `import *` would need all three frameworks


def __getattr__(name: str) -> object:
    if name not in ("langchain", "openai_agents", "pydantic_ai"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
