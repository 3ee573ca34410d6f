"""Answering `describe` and `find`."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from pydantic import BaseModel, ConfigDict

from sergent.errors import Reject
from sergent.scene.query import Contains, Range
from sergent.scene.table import Table
from sergent.toolkits.tables.answers import MAX_ROWS, shortened, that_fit
from sergent.toolkits.tables.column import ToolColumn
from sergent.toolkits.tables.declared import OfferedTables
from sergent.toolkits.tables.table import OpenTable, open_table

Scalar = str | int | float | bool | None

_NAMES_CHARS = 4000


class Between(BaseModel):
    """From min to max, both included. A null leaves that side open."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    min: Scalar = None
    max: Scalar = None


class Substring(BaseModel):
    """Text that holds this, in any case. There are no wildcards."""

    model_config = ConfigDict(frozen=True, extra="forbid")
    contains: str


def described(tables: OfferedTables, scene: Any, part: str = "") -> dict[str, Any]:
    """The tables whose names hold `part`. One that has just that name comes first."""
    names = sorted((n for n in tables if part.casefold() in n.casefold()), key=part.__ne__)
    kept = that_fit((name, open_table(tables, scene, name).description()) for name in names)
    answer: dict[str, Any] = OrderedDict(tables=OrderedDict(kept))
    if rest := names[len(kept) :]:
        listed = that_fit(rest, _NAMES_CHARS)
        others = f", and {len(rest) - len(listed):,} more" * (len(listed) < len(rest))
        answer["more"] = (
            f"There are also {', '.join(listed)}{others}. "
            "Give table, a name or a part of one, to see their columns."
        )
    return answer


def found(
    table: OpenTable, where: Mapping[str, Any], order: Sequence[str], limit: int
) -> dict[str, Any]:
    conditions = {name: _condition(table, _searchable(table, name), where[name]) for name in where}
    order = _order(table, order)
    rows, most = _candidates(table, conditions), min(limit, MAX_ROWS)
    try:
        if limit == 0:
            return {"count": rows.count(conditions)}
        # No total is given unless asked for. It would be guarded too, so any new row would fail the
        # commit.
        keys = list(rows.find(conditions, order_by=order, limit=most + 1))
    except TypeError as error:
        raise Reject(f"{table.name} cannot be searched or ordered like that: {error}") from None
    alone = len(keys[:most]) == 1
    kept = that_fit(shortened(table.shown(k, table.rows[k]), alone=alone) for k in keys[:most])
    answer: dict[str, Any] = OrderedDict(rows=kept)
    if len(kept) < len(keys):
        higher = f"Raise limit (at most {MAX_ROWS}), narrow" if len(kept) == limit else "Narrow"
        answer["more"] = (
            f"More rows match than these {len(kept)}. {higher} where, or go on from the last row "
            "with a range on the order_by column. limit 0 counts them."
        )
    return answer


def _searchable(table: OpenTable, name: str) -> ToolColumn:
    column = table.column(name)
    if column.is_secret:
        raise Reject(f"{table.place(column)} is secret, so it cannot be searched or ordered by.")
    return column


def _condition(table: OpenTable, column: ToolColumn, given: Any) -> Any:
    place = table.place(column)
    if isinstance(given, Substring):
        return Contains(given.contains)
    if isinstance(given, Between):
        low, high = (column.to_compare(side, place) for side in (given.min, given.max))
        return Range(min=low, max=high)
    return column.to_compare(given, place)


def _order(table: OpenTable, order: Sequence[str]) -> list[str]:
    columns = [_searchable(table, name.removeprefix("-")) for name in order]
    for place, column in enumerate(columns):
        if column.name in table.key_names and not column.is_field:
            if list(order[place:]) == table.key_names[: len(order) - place]:
                return list(order[:place])  # ties go by key anyway
            raise Reject(f"{table.place(column)} can only come last in order_by, and ascending.")
    return list(order)


def _candidates(table: OpenTable, conditions: dict[str, Any]) -> Table[Any, Any]:
    """The Table to run the query on.

    `Table.find` knows only fields, so conditions on a key that is not a field are applied here, and
    are removed from `conditions`.
    """
    rows = table.rows
    if bare := [each for each in table.key if each.name in conditions and not each.is_field]:
        parts = [conditions.get(name, Range()) for name in table.key_names]
        if any(isinstance(part, Range | Contains) for part in parts):
            raise Reject(
                f"{table.place(bare[0])} can only be matched as the whole key. "
                f"Give one value for each of {', '.join(table.key_names)}, or use other columns."
            )
        for column in table.key:
            del conditions[column.name]
        key = table.key_from(parts)
        rows = Table({key: rows[key]} if key in rows else {})
    if table.declared.row_class is None:
        return Table({key: table.values_of(key, row) for key, row in rows.items()})
    return rows
