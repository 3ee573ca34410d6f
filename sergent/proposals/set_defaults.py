"""A fixed order for the members of a set that is a field's default.

A default is shown to the model, so it is part of the prompt and of cache keys. Python orders a set
of strings differently in each process. Pydantic 2.12.0 keeps that order, and later versions sort
only a set that is the whole default and whose members can be compared.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Set
from contextlib import suppress
from typing import Any


def sorted_if_set(default: Any) -> Any:
    """A set as a sorted list, as later versions of pydantic give it. Anything else is unchanged."""
    if isinstance(default, Set):
        with suppress(TypeError):
            return sorted(default)
    return default


def with_sets_in_order(value: Any, encoded: Any) -> Any:
    """`encoded`, which is the JSON form of `value`, with each set in it sorted by JSON text."""
    if isinstance(encoded, dict):
        parts = value if isinstance(value, Mapping) else getattr(value, "__dict__", {})
        if len(parts) == len(encoded):
            members = map(with_sets_in_order, parts.values(), encoded.values())
            return dict(zip(encoded, members, strict=True))
    elif isinstance(encoded, list) and isinstance(value, Set | list | tuple):
        # A set of numbers has the same order in every process, and prompts already hold that one.
        varies = isinstance(value, Set) and not all(isinstance(n, int | float) for n in value)
        if len(value) == len(encoded):
            members = map(with_sets_in_order, value, encoded)
            return sorted(members, key=json.dumps) if varies else list(members)
    return encoded
