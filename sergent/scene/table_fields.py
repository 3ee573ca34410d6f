"""Converts each dict that stands where a `Table` is declared into a Table, with its indexes.

A converter is built once from an annotation. It stops at a record, since a record converts its own
fields whenever it is forked or loaded.
"""

from __future__ import annotations

import types
import typing
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, get_args, get_origin

from typing_extensions import is_typeddict

from sergent.scene import hints
from sergent.scene.markers import Index
from sergent.scene.paths import with_children
from sergent.scene.query import no_such_field
from sergent.scene.shapes import children, shape_of
from sergent.scene.table import Table, with_index, with_rows_converted

Converter = Callable[[Any], Any]
"""Returns the value itself, or a converted one that shares its parts.

A new Table treats those parts as sealed. So for a value that is not sealed, use the result only to
learn that it needs converting, and then convert a fork of it.
"""


def table_converter(annotation: Any) -> Converter | None:
    """`None` if the annotation declares no `Table`, as most do not."""
    if not _mentions_table(annotation, []):
        return None
    cls, arguments = hints.class_of(annotation), get_args(annotation)
    if hints.is_wrapper(annotation):
        fields = [each.field for each in arguments[1:] if isinstance(each, Index)]
        inner = table_converter(arguments[0])
        return _indexing(arguments[0], inner, fields) if inner and fields else inner
    if get_origin(annotation) in (typing.Union, types.UnionType):
        return _union(arguments)
    if cls is None:
        named = cache(lambda: table_converter(_named_type(annotation)))  # it may refer to itself
        return lambda value: convert(value) if (convert := named()) else value
    if is_typeddict(cls) or shape_of(cls).fields:
        by_key = cache(lambda: {k: table_converter(h) for k, h in _members(annotation).items()})
        return lambda value: _in_parts(value, by_key().get)
    if cls is tuple and ... not in arguments:
        by_index = dict(enumerate(map(table_converter, arguments)))
        return lambda value: _in_parts(value, by_index.get)
    if not issubclass(cls, Mapping):
        return _in_every_part(table_converter(arguments[0]))
    in_rows = _in_every_part(table_converter(arguments[-1]) if arguments else None)
    if cls is not Table:
        return in_rows
    return (lambda value: in_rows(as_table(value))) if in_rows else as_table


def as_table(value: Any) -> Any:
    return shape_of(Table).build(None, value) if isinstance(value, dict) else value


def _indexing(annotation: Any, convert: Converter, fields: list[str]) -> Converter:
    is_table = hints.class_of(annotation) is Table and get_args(annotation)
    row_class = hints.class_of(get_args(annotation)[1]) if is_table else None
    if row_class and (declared := shape_of(row_class).fields):
        for field in fields:
            if field not in declared:
                raise no_such_field(row_class, field)

    def index(value: Any) -> Any:
        if type(table := convert(value)) is Table:
            for field in fields:
                with_index(table, field)
        return table

    return index


def _named_type(annotation: Any) -> Any:
    """What an alias, a NewType or a TypeVar stands for."""
    if hints.is_alias(annotation):
        return hints.alias_value(annotation)
    return getattr(annotation, "__supertype__", None) or getattr(annotation, "__bound__", None)


def _members(annotation: Any) -> dict[Any, Any]:
    """The type of each part of a TypedDict, a record or a named tuple, by the part's key."""
    cls = get_origin(annotation) or annotation
    if is_typeddict(cls):
        return hints.hints_of(annotation)
    shape = shape_of(cls)
    members = {name: field.annotation for name, field in shape.fields_for(annotation).items()}
    return dict(enumerate(members.values())) if shape.kind == "sequence" else members


def _mentions_table(annotation: Any, seen: list[Any]) -> bool:
    cls = hints.class_of(annotation)
    if cls is Table:
        return True
    if get_origin(annotation) is typing.Literal or annotation in seen:
        return False
    seen.append(annotation)
    inner = list(get_args(annotation)[: 1 if hints.is_wrapper(annotation) else None])
    inner += getattr(annotation, "__pydantic_generic_metadata__", {}).get("args", ())
    if cls is None:
        inner.append(_named_type(annotation))
    elif is_typeddict(cls) or (issubclass(cls, tuple) and hasattr(cls, "_fields")):
        inner += hints.hints_of(cls).values()
    return any(_mentions_table(each, seen) for each in inner)


def _union(members: tuple[Any, ...]) -> Converter:
    choices = [(_classes(member), table_converter(member)) for member in members]
    is_a = cache(lambda index: _test_for(members[index]))

    def convert(value: Any) -> Any:
        outcomes = {
            index: converter(value) if converter else value
            for index, (classes, converter) in enumerate(choices)
            if isinstance(value, classes) or (isinstance(value, dict) and Table in classes)
        }
        if len(outcomes) == 1 or all(each is value for each in outcomes.values()):
            return next(iter(outcomes.values()), value)
        # Only the contents can tell which member it is. Prefer one that needs no converting.
        ranked = sorted(outcomes.items(), key=lambda pair: pair[1] is not value)
        return next((each for index, each in ranked if is_a(index)(each)), value)

    return convert


def _test_for(annotation: Any) -> Callable[[Any], bool]:
    from sergent.scene.validation import SceneType  # imported here to avoid a cycle

    return SceneType(annotation).accepts


def _classes(annotation: Any) -> tuple[type, ...]:
    """The classes that a value of this type may be an instance of."""
    if hints.is_wrapper(annotation):
        return _classes(get_args(annotation)[0])
    if get_origin(annotation) in (typing.Union, types.UnionType):
        return tuple(cls for member in get_args(annotation) for cls in _classes(member))
    if get_origin(annotation) is typing.Literal:
        return tuple(map(type, get_args(annotation)))
    if hints.class_of(annotation) is None and (named := _named_type(annotation)):
        return _classes(named)
    return (hints.instance_class(annotation) or object,)


def _in_every_part(convert: Converter | None) -> Converter | None:
    if convert is None:
        return None
    return lambda value: (
        with_rows_converted(value, convert)
        if type(value) is Table
        else _in_parts(value, lambda _: convert)
    )


def _in_parts(value: Any, converter_for: Callable[[Any], Converter | None]) -> Any:
    parts = children(value)
    edits = {
        key: converted
        for key, part in parts.items()
        if (convert := converter_for(key)) and (converted := convert(part)) is not part
    }
    return with_children(value, {**parts, **edits}) if edits else value
