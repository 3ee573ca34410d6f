"""Finds out from the annotations whether a string is a `Text`. Its value is a plain `str`."""

from __future__ import annotations

import typing
from collections.abc import Iterator, Mapping, Sequence
from types import UnionType
from typing import Any, get_args, get_origin

from typing_extensions import is_typeddict

from sergent.scene import hints
from sergent.scene.markers import Merges
from sergent.scene.paths import Path, value_at
from sergent.scene.shapes import shape_of


def is_text(scene_types: Sequence[Any], scene: object, path: Path) -> bool:
    """Whether there is a string at `path`, and one of the annotations makes it a Text."""
    field = shape_of(type(value_at(scene, path[:-1]))).fields.get(path[-1]) if path else None
    if field and field.annotation is str:  # a fast path, since every rebase asks
        return False
    declared, value = list(scene_types), scene
    for key in path:
        # A record has its own annotations, wherever it is held.
        own = [type(value)] if shape_of(type(value)).fields else []
        outer = [bare for each in declared for bare in _alternatives(each)] + own
        declared = [inner for each in outer for inner in _part_types(each, value, key)]
        value = shape_of(type(value)).part(value, key)
    return type(value) is str and any(Merges in _alternatives(each) for each in declared)


def _alternatives(annotation: Any) -> Iterator[Any]:
    """The types that an annotation stands for, and the marker if it has one."""
    if hints.is_wrapper(annotation):
        inner, *markers = get_args(annotation)
        yield from _alternatives(inner)
        yield from (each for each in markers if each is Merges)
    elif hints.is_alias(annotation):
        yield from _alternatives(hints.alias_value(annotation))
    elif isinstance(annotation, typing.NewType):
        yield from _alternatives(annotation.__supertype__)
    elif get_origin(annotation) in (typing.Union, UnionType):
        for member in get_args(annotation):
            yield from _alternatives(member)
    else:
        yield annotation


def _part_types(annotation: Any, holder: object, key: Any) -> list[Any]:
    cls, arguments = hints.instance_class(annotation), get_args(annotation)
    if cls is None or not isinstance(holder, cls):
        return []
    if is_typeddict(get_origin(annotation) or annotation):
        return [hints.hints_of(annotation).get(key)]
    if fields := shape_of(cls).fields_for(annotation):
        field = fields.get(list(fields)[key] if type(key) is int else key)
        return [field.annotation] if field else []
    if issubclass(cls, Mapping):
        return list(arguments[1:2])
    is_by_place = cls is tuple and ... not in arguments
    return list(arguments[key : key + 1] if is_by_place else arguments[:1])
