"""`Tool`: an Operation or a lookup, as any agent framework describes one to its model."""

from __future__ import annotations

from functools import lru_cache
from typing import Any

import attrs

from sergent.proposals.choices import NO_CHOICES, Choices
from sergent.proposals.dialect import Schema, document
from sergent.proposals.lookup import Lookup
from sergent.proposals.operation import Operation, Risk
from sergent.proposals.schema import schema_of


@attrs.frozen(kw_only=True)
class Tool:
    """An Operation or a lookup, described as an agent framework describes a tool to its model.

    When the model calls it, pass its `name` and the model's arguments to `tx.call`.

    Attributes:
        name: The wire name, such as `"move_card"`.
        description: The docstring of the class.
        schema: The JSON Schema of the arguments.
        risk: `"safe"`, `"edit"`, `"communications"` or `"destructive"`, as the Operation declares.
            A lookup is `"safe"`.
        read_only: Whether it is a lookup.
    """

    name: str
    description: str
    schema: dict[str, Any] = attrs.field(hash=False)
    risk: Risk
    read_only: bool


def tool_for(
    cls: type[Operation[Any] | Lookup], *, strict: bool, choices: Choices = NO_CHOICES
) -> Tool:
    schema = document(_schema(cls, strict), choices.open)  # a copy, which a framework may alter
    return Tool(
        name=cls.__traits__.call,
        description=schema.pop("description", ""),
        schema=schema,
        risk=cls.__traits__.risk,
        read_only=issubclass(cls, Lookup),
    )


@lru_cache(maxsize=1024)
def _schema(cls: Any, strict: bool) -> Schema:
    return schema_of(cls, strict=strict)
