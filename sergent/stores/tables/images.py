"""Rows in the log, by table and column, so that no change of classes can cost their history.

A commit's text is `{"format": 1, "rows": [{"table", "before", "after", "set", "forgot"}]}`, in the
encoding of `stores/codec`. A member that says nothing is left out.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from sergent.errors import Reject
from sergent.scene.paths import ABSENT
from sergent.stores.codec.codec import Codec
from sergent.stores.database.database import check_format
from sergent.stores.tables.bound_table import BoundTable, RowImage
from sergent.stores.tables.sql import TablesChanged

_FORMAT = 1
_CODEC = Codec()


class LoggedRow(NamedTuple):
    table: str
    before: RowImage | None = None
    """With the hidden columns, if the row was deleted."""
    after: RowImage | None = None
    set: Sequence[str] = ()
    """The columns that an update wrote. Any other difference is the database's doing."""
    forgot: bool = False
    """Whether it was deleted with hidden columns that were not logged."""


def dump_rows(rows: Iterable[LoggedRow]) -> str:
    listed = [{name: part for name, part in row._asdict().items() if part} for row in rows]
    return _CODEC.dumps({"format": _FORMAT, "rows": listed})


def load_rows(text: str) -> list[LoggedRow]:
    data = _CODEC.loads(text)
    check_format("A commit's rows", data["format"], _FORMAT)
    return [LoggedRow(**row) for row in data["rows"]]


def located(row: LoggedRow, tables: Mapping[str, BoundTable]) -> tuple[BoundTable, Any] | None:
    """A logged row's table and key, or `None` if the Scene lacks the table or its key changed."""
    table = next((each for each in tables.values() if each.info.name == row.table), None)
    try:
        return (table, table.key_of(row.before or row.after or {})) if table else None
    except (KeyError, TablesChanged):
        return None


def past_row(table: BoundTable, image: RowImage | None) -> Any:
    return ABSENT if image is None else table.past_row_of(image)


def undone_images(
    row: LoggedRow, table: BoundTable, current: RowImage
) -> tuple[RowImage | None, RowImage | None]:
    """The row as its commit left it, and as an undo would. `current` fills in any newer field."""
    if row.forgot:
        raise cannot_undo(f"the hidden columns of {row.table} were not logged (forget_hidden=)")
    if row.after is None:
        return None, row.before
    after = {**current, **row.after}
    if row.before is None:
        for name in current.keys() - row.after.keys():
            column = table.info.columns[name]
            if not (current[name] is None or column.has_default or column.is_computed):
                raise cannot_undo(f"its new row of {row.table} has since been given a {name}")
        return after, None
    written = {f.column.name for f in table.fields.values() if not f.is_generated}
    if lacking := [name for name in row.set if name not in written]:
        raise cannot_undo(f"it set {lacking[0]}, which {table.row_class.__name__} no longer writes")
    return after, {**after, **{name: row.before[name] for name in row.set}}


def cannot_undo(reason: str) -> Reject:
    return Reject(f"That commit cannot be undone, since {reason}. Make the change by hand.")
