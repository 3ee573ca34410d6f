"""Paths into a Scene: tuples of field names, keys and indices."""

from __future__ import annotations

from typing import Any

from sergent.scene.shapes import ABSENT as ABSENT
from sergent.scene.shapes import SHAPES, shape_of

Path = tuple[Any, ...]


def child(sealed: object, key: Any) -> Any:
    return shape_of(type(sealed)).part(sealed, key)


def with_children(sealed: object, parts: dict[Any, Any]) -> Any:
    """A container like `sealed` that holds `parts`, which are keyed as `children` gives them."""
    shape = shape_of(type(sealed))
    return shape.build(sealed, list(parts.values()) if shape.kind == "sequence" else parts)


def value_at(sealed: object, path: Path) -> Any:
    """The value at `path`, not copied, or `ABSENT` if there is none."""
    for key in path:
        sealed = (SHAPES.get(type(sealed)) or shape_of(type(sealed))).part(sealed, key)
    return sealed


def describe(path: Path) -> str:
    """A path as people read it, such as `cards/c1/title`."""
    return "/".join(map(str, path)) or "the root"
