"""What `SqlTables` was told, checked as far as that takes no database."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, NamedTuple, get_args

import sqlalchemy as sa

from sergent.scene import hints
from sergent.scene.hints import bare_type, takes_none
from sergent.scene.shapes import REFUSED, shape_of
from sergent.scene.table import Table
from sergent.stores.tables.catalog import matching_name


class DeclaredTable(NamedTuple):
    field: str
    name: str
    key_type: Any
    row_class: type
    columns: Mapping[str, str] = {}
    """The column of each field, where `reflect` has chosen the names."""


class Declaration(NamedTuple):
    tables: tuple[DeclaredTable, ...]
    scope: Mapping[str, Any]
    shared: tuple[str, ...]
    on_update: Mapping[str, Mapping[str, Any]]
    forget_hidden: tuple[str, ...]
    on_begin: Callable[[sa.Connection], object] | None


def declared_tables(scene_type: Any, names: Mapping[str, str]) -> tuple[DeclaredTable, ...]:
    shape = shape_of(scene_type) if isinstance(scene_type, type) else None
    if shape is None or shape.kind != "record" or not shape.fields:
        raise TypeError(f"SqlTables takes a model or a dataclass of sg.Tables, not {scene_type!r}.")
    if shape.computed_fields:
        raise TypeError(
            f"{scene_type.__name__}.{min(shape.computed_fields)} is a computed field, which would "
            "be worked out for every diff that is shown. Make it a plain method."
        )
    if unknown := names.keys() - shape.fields.keys():
        raise ValueError(f"tables= names {min(unknown)!r}, which is no field of the Scene.")
    return tuple(
        DeclaredTable(name, names.get(name, name), *_types(scene_type, name, field.annotation))
        for name, field in shape.fields.items()
    )


def _types(scene_type: type, name: str, annotation: Any) -> tuple[Any, type]:
    table, place = bare_type(annotation), f"{scene_type.__name__}.{name}"
    if hints.class_of(table) is not Table or not get_args(table) or takes_none(annotation):
        raise TypeError(
            f"{place} must be an sg.Table[Key, Row], since all of this Scene is in SQL."
        )
    key_type, row_class = get_args(table)[0], bare_type(get_args(table)[1])
    kind = shape_of(row_class).kind if isinstance(row_class, type) else None
    if reason := REFUSED.get(row_class):
        raise TypeError(f"A row of {place} would be {reason}.")
    if kind != "record":
        raise TypeError(f"A row of {place} is a model or a dataclass, not {row_class!r}.")
    return key_type, row_class


def checked_names(option: str, names: Iterable[str]) -> tuple[str, ...]:
    listed = (None,) if isinstance(names, str) or not isinstance(names, Iterable) else (*names,)
    if not all(isinstance(name, str) for name in listed):
        raise TypeError(
            f'{option}= is a list of names of tables, such as ["country"], not {names!r}.'
        )
    return tuple(map(str, listed))


def checked_mapping(
    option: str, given: object, example: str, is_value: Callable[[Any], object]
) -> dict[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping) or not all(
        isinstance(name, str) and is_value(value) for name, value in given.items()
    ):
        raise TypeError(f"{option}= looks like {example}, not {given!r}.")
    return dict(given)


def are_expressions(columns: object) -> bool:
    return isinstance(columns, Mapping) and all(
        isinstance(name, str)
        and (isinstance(each, str | sa.ClauseElement) or hasattr(each, "__clause_element__"))
        for name, each in columns.items()
    )


def check_named(option: str, names: Collection[str], tables: Iterable[DeclaredTable]) -> None:
    known = [table.name for table in tables]
    for name in names:
        if matching_name(name, known) is None:
            raise ValueError(f"{option}= names {name!r}, and the tables are {', '.join(known)}.")
