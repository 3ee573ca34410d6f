"""A Transaction as the tools of an agent that you already have. Each framework has a module."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from sergent.integrations import langchain, openai_agents, pydantic_ai  # noqa: F401

__all__: list[str] = []  # or `import *` would need all three frameworks


def __getattr__(name: str) -> object:
    if name not in ("langchain", "openai_agents", "pydantic_ai"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
