"""Classes for tables that have none."""

import keyword
import re
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, NamedTuple

import pydantic

from sergent.scene.markers import Generated
from sergent.scene.table import Table
from sergent.stores.tables.binding import Catalog, mismatch
from sergent.stores.tables.catalog import Column, TableInfo, matching_name, normalized_name
from sergent.stores.tables.fields.kinds import natural_type
from sergent.stores.tables.sql import Cursor


class Reflected(NamedTuple):
    scene_type: Any
    tables: Mapping[str, str]
    """The name of each field's table."""
    columns: Mapping[str, Mapping[str, str]]
    """For each field of the Scene, the column of each field of its rows."""
    skipped: Mapping[str, str]


def reflected(
    cursor: Cursor,
    only: Collection[str] | None,
    scope: Collection[str],
    on_update: Mapping[str, Collection[str]],
) -> Reflected:
    catalog, skipped = Catalog.read(cursor), {}
    if only is None:
        unusable = catalog.listing.unusable
        skipped = {name: unusable[name] for name in catalog.names() if name in unusable}
        found = catalog.describe_any(name for name in catalog.names() if name not in unusable)
        skipped |= {name: "a table with no primary key" for name in found if not found[name].key}
        infos = [info for info in found.values() if info.key]
    else:
        infos = list({info.name: info for info in catalog.describe(only).values()}.values())
    if not infos:
        raise mismatch("There is no table with a primary key to reflect. Check the URL")
    tables = _field_names(info.name for info in infos)
    fields: dict[str, Any] = {}
    columns = {}
    for field, info in zip(tables, infos, strict=True):
        columns[field] = _field_names(info.columns)
        updated = on_update.get(matching_name(info.name, on_update) or "", ())
        row = _row_class(
            field,
            info,
            columns[field],
            {*map(normalized_name, scope)},
            {*map(normalized_name, updated)},
        )
        parts = tuple(natural_type(info.columns[name]) for name in info.key)
        key = parts[0] if len(parts) == 1 else tuple[parts]  # type: ignore[valid-type]
        fields[field] = Table[key, row], ...  # type: ignore[valid-type]
    return Reflected(_model("Tables", fields), tables, columns, skipped)


def _row_class(
    name: str, info: TableInfo, columns: Mapping[str, str], scope: set[str], updated: set[str]
) -> type:
    def field(column: Column) -> tuple[Any, Any]:
        annotation = natural_type(column)
        if column.is_computed or normalized_name(column.name) in updated:
            return Annotated[annotation | None, Generated], None
        is_filled = (
            column.has_default or column.name in info.key or normalized_name(column.name) in scope
        )
        return (annotation | None, None) if column.nullable or is_filled else (annotation, ...)

    return _model(name, {own: field(info.columns[column]) for own, column in columns.items()})


def _model(name: str, fields: Mapping[str, Any]) -> type:
    config = pydantic.ConfigDict(extra="forbid", protected_namespaces=(), defer_build=True)
    return pydantic.create_model(name, __config__=config, **fields)


def _field_names(names: Iterable[str]) -> dict[str, str]:
    """Each name, by the field that is made for it. A name that no field can have is adjusted."""
    listed, found = list(names), dict[str, str]()
    for name in listed:
        field = re.sub(r"\W", "_", name).lstrip("_")
        field = field if field.isidentifier() else f"column_{field}"
        while (
            keyword.iskeyword(field)
            or field in (*dir(pydantic.BaseModel), "Config", *found)
            or (field != name and field in listed)
        ):
            field += "_"
        found[field] = name
    return found
