"""A hash of all that a value holds, which is equal for equal data in every process.

Stored Patches hold fingerprints, so what this computes must never change.
"""

from __future__ import annotations

import enum
import hashlib
import json
from decimal import Decimal
from typing import Any

from sergent.scene.shapes import shape_of


def fingerprint(sealed: object) -> str:
    return hashlib.sha256(_text(sealed).encode()).hexdigest()


def _text(value: Any) -> str:
    if type(value) is float and value.is_integer():
        value = int(value)
    if value is None or type(value) in (str, int, float, bool):
        return json.dumps(value)
    shape = shape_of(type(value))
    if shape.kind == "sequence":
        return f"[{','.join(map(_text, value))}]"
    if shape.kind == "set":
        return f"<{','.join(sorted(map(_text, value)))}>"
    name = "" if shape.kind == "mapping" else json.dumps(type(value).__name__)
    if shape.kind == "leaf":
        return f"{name}({_text(_state(value))})"
    pairs = sorted(f"{_text(key)}:{_text(part)}" for key, part in shape.parts(value).items())
    return f"{name}{{{','.join(pairs)}}}"


def _state(leaf: Any) -> object:
    if isinstance(leaf, enum.Enum):
        return leaf.value
    if isinstance(leaf, Decimal) and leaf.is_finite():
        sign, digits, _ = leaf.as_tuple()
        significant = "".join(map(str, digits)).rstrip("0")
        return [sign, significant, leaf.adjusted()] if significant else 0
    if hasattr(leaf, "get_secret_value"):
        return leaf.get_secret_value()
    if hasattr(leaf, "isoformat"):
        zone = getattr(getattr(leaf, "tzinfo", None), "key", None)
        return [leaf.isoformat(), zone, getattr(leaf, "fold", 0)]
    if hasattr(leaf, "tolist"):  # an array's repr leaves most of it out
        return leaf.tolist()
    # The default repr holds an address, which differs between copies.
    return leaf.__getstate__() if repr(leaf) == object.__repr__(leaf) else repr(leaf)
