"""Tool names that every provider accepts. A call's own name may have dots, and any letters."""

import re
from collections.abc import Sequence

from sergent.transaction.tool import Tool

_LONGEST = 64


def by_offered_name(tools: Sequence[Tool]) -> dict[str, Tool]:
    """Give each tool a unique, acceptable name. One that is acceptable already is never changed."""
    wire_names = {tool.name for tool in tools}
    offered: dict[str, Tool] = {}
    for tool in tools:
        name = plain = _plain(tool.name)
        number = 1
        while name != tool.name and (name in wire_names or name in offered):
            number += 1
            name = f"{plain[: _LONGEST - len(str(number)) - 1]}_{number}"
        offered[name] = tool
    return offered


def _plain(name: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]", "_", name)
    return (name if re.match(r"[A-Za-z_]", name) else f"_{name}")[:_LONGEST]
