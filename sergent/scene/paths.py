"""Paths into a Scene, and the value that is not there."""

from __future__ import annotations

from typing import Any

from sergent.scene.shapes import ABSENT as ABSENT
from sergent.scene.shapes import shape_of

Path = tuple[Any, ...]


def child(sealed: object, key: Any) -> Any:
    shape = shape_of(type(sealed))
    if shape.kind in ("mapping", "record"):
        return shape.parts(sealed).get(key, ABSENT)
    items = shape.parts(sealed)
    if shape.kind == "sequence" and isinstance(key, int) and 0 <= key < len(items):
        return items[key]
    return ABSENT


def value_at(sealed: object, path: Path) -> Any:
    for key in path:
        sealed = child(sealed, key)
    return sealed


def describe(path: Path) -> str:
    """A path as people read it, such as `cards/c1/title`."""
    return "/".join(map(str, path)) or "the root"
