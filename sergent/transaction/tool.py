"""`Tool`: an Operation or a lookup, as any agent framework describes one to its model."""

from __future__ import annotations

import json
from functools import lru_cache
from typing import Any

import attrs

from sergent.proposals.lookup import Lookup
from sergent.proposals.operation import Operation, Risk
from sergent.proposals.schema import schema_of


@attrs.frozen(kw_only=True)
class Tool:
    """Give its `name`, and arguments that fit its `schema`, to `tx.call`."""

    name: str
    description: str
    schema: dict[str, Any] = attrs.field(hash=False)
    risk: Risk
    read_only: bool
    """Whether it is a lookup."""


def tool_for(cls: type[Operation[Any] | Lookup], *, strict: bool) -> Tool:
    schema = json.loads(_schema_json(cls, strict))  # a copy: frameworks alter what they are given
    return Tool(
        name=cls.__traits__.call,
        description=schema.pop("description", ""),
        schema=schema,
        risk=cls.__traits__.risk,
        read_only=issubclass(cls, Lookup),
    )


@lru_cache(maxsize=1024)
def _schema_json(cls: Any, strict: bool) -> str:
    return json.dumps(schema_of(cls, strict=strict))
