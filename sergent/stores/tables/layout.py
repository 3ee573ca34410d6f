"""A table's key, column types and foreign keys, in the names that the Scene uses."""

from sergent.scene.fetching import ColumnLayout, Layout, Reference
from sergent.stores.tables.access import Tables
from sergent.stores.tables.bound_table import BoundTable
from sergent.stores.tables.catalog import ForeignKey


def layout_of(tables: Tables, field: str) -> Layout:
    table = tables[field]
    names = {part.column.name: part.column.name for part in table.key}
    names |= {each.column.name: name for name, each in table.fields.items()}
    generated = {each.column.name for each in table.fields.values() if each.is_generated}
    columns = {
        names[column.name]: ColumnLayout(
            type=column.declared,
            takes_null=column.nullable,
            is_generated=column.name in generated,
        )
        for column in table.info.columns.values()
        if column.name in names
    }
    references = [
        Reference(columns=[names[column] for column in own], table=parent.field)
        for foreign in table.info.outgoing
        for parent in tables.values()
        if (own := _holding_the_key(foreign, parent)) and names.keys() >= {*own}
    ]
    return Layout(
        key=[names[part.column.name] for part in table.key],
        columns=columns,
        references=references,
        is_read_only=table.is_read_only,
    )


def _holding_the_key(foreign: ForeignKey, parent: BoundTable) -> list[str]:
    """The columns that refer to each part of `parent`'s key, or none if they refer to others."""
    own = dict(zip(foreign.referred, foreign.columns, strict=False))
    key = [part.column.name for part in parent.key]
    return (
        [own[name] for name in key]
        if foreign.parent == parent.info.sql and {*key} <= {*own}
        else []
    )
