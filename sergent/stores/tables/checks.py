"""What is refused before anything is written: at each step, and again once the plan is whole."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any

from sergent.scene.pages import Touched
from sergent.scene.paths import ABSENT, describe
from sergent.scene.source_pages import SourcePages
from sergent.scene.source_scene import pages_in
from sergent.stores.tables.access import TableAccess, Tables
from sergent.stores.tables.bound_table import BoundTable
from sergent.stores.tables.catalog import ForeignKey
from sergent.stores.tables.fetch import batches
from sergent.stores.tables.fields.base import ColumnError
from sergent.stores.tables.sql import EVERYTHING, Cursor, Sql, join_condition, negated


def problem_with(
    access: TableAccess, field: str, rows: Sequence[Touched], scene: Any
) -> str | None:
    """Why these changes to one table cannot be written, or `None` if no reason is known.

    `scene` is given once the plan is whole, and only then are references to the rows checked.
    """
    table, commit = access.tables()[field], access.commit
    if rows and table.is_read_only:
        return f"{field} is shared, so it can only be read."
    try:
        for key, was, now in rows:
            # An undo writes what the database held, even if that broke a declared length.
            if now is not ABSENT and not (commit and commit.restored is not None):
                table.to_write(key, was, now)
    except ColumnError as error:
        return str(error)
    if scene is None or not any(
        _changing(table, each.referred, rows) for each in table.info.incoming
    ):
        return None
    return access.read(partial(_still_referred_to, field, rows, pages_in(scene)))


def _changing(table: BoundTable, columns: Collection[str], rows: Sequence[Touched]) -> list[Any]:
    """The keys of the rows that are deleted, or given another value in one of these columns."""
    loose = {*columns}.difference(table.info.key, table.scope)
    return [
        key
        for key, was, now in rows
        if was is not ABSENT
        and (
            now is ABSENT
            or (loose and any(f.column.name in loose for f, _ in table.changed_fields(was, now)))
        )
    ]


def _still_referred_to(
    field: str,
    rows: Sequence[Touched],
    pages: Mapping[str, SourcePages],
    cursor: Cursor,
    tables: Tables,
) -> str | None:
    """Refuse to delete or change a row that others still refer to.

    The database might otherwise cascade to rows that no preview showed.
    """
    table = tables[field]
    for foreign in table.info.incoming:
        child = next((each for each in tables.values() if each.info.sql == foreign.child), None)
        stays = EVERYTHING
        if child:
            own = pages[child.field]
            written = [(key, own.cache.get(key), row) for key, row in own.written.items()]
            stays = negated(child.with_keys(_changing(child, foreign.columns, written)))
        is_referred_to = partial(_is_referred_to, cursor, table, foreign, stays)
        for keys in filter(is_referred_to, batches(_changing(table, foreign.referred, rows))):
            key = next((each for each in keys if is_referred_to([each])), keys[0])
            place = describe((field, key))
            if child is None:
                return f"Rows of {foreign.child_name}, outside this Scene, refer to {place}."
            return (
                f"Rows of {child.field} refer to {place}, by {', '.join(foreign.columns)}. "
                "Delete them too, or point them elsewhere."
            )
    return None


def _is_referred_to(
    cursor: Cursor, parent: BoundTable, foreign: ForeignKey, stays: Sql, keys: Sequence[Any]
) -> bool:
    """Rows of every scope count, since a cascade would reach them."""
    quoted, chosen = parent.dialect.quoted, parent.with_keys(keys)
    referred = ", ".join(f"t.{quoted(name)}" for name in foreign.referred)
    return bool(
        cursor.rows(
            f"SELECT 1 FROM (SELECT {referred} FROM {foreign.parent} t WHERE {chosen.text}) p "
            f"JOIN {foreign.child} t ON {join_condition(foreign, parent.dialect)} "
            f"WHERE {stays.text} LIMIT 1",
            [*chosen.values, *stays.values],
        )
    )
