"""`for_tables` and its tools.

The docstrings and field descriptions of the tool classes are sent to the model.
"""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import attrs
from pydantic import Field, WithJsonSchema, create_model

from sergent.proposals.context import Context
from sergent.proposals.lookup import SceneLookup
from sergent.proposals.operation import Operation
from sergent.proposals.translating import ANY_JSON
from sergent.toolkits.tables import writing
from sergent.toolkits.tables.answers import DEFAULT_ROWS, MAX_ROWS
from sergent.toolkits.tables.declared import OfferedTables, tables_of
from sergent.toolkits.tables.finding import Between, Scalar, Substring, described, found
from sergent.toolkits.tables.table import open_table
from sergent.transaction.toolkit import Toolkit, configure_toolkit

S = TypeVar("S")
Value = Annotated[Any, WithJsonSchema(ANY_JSON)]
KeyColumns = Annotated[
    dict[str, Scalar], Field(description="Each column of the key, with its value.")
]

_LISTED_TABLES = 50
"""Up to this many tables, their names are an enum in the schema."""
_SURELY_DESCRIBED_COLUMNS = 150
"""Past this many columns one answer may not hold them all, so `describe` takes a filter."""


class Describe(SceneLookup[Any]):
    """List the tables, with their keys, their columns and the columns' types."""

    __reads_rows__ = False
    __tables__: ClassVar[OfferedTables]

    def read(self, scene: Any, context: Context[Any]) -> object:
        return described(self.__tables__, scene, getattr(self, "table", None) or "")


class Find(SceneLookup[Any]):
    """Find rows of one table. It sees your own changes."""

    __tables__: ClassVar[OfferedTables]
    table: str
    where: dict[str, Scalar | Between | Substring] | None = Field(
        None, description="Columns, each with a value, a range or a substring. All must match."
    )
    order_by: str | list[str] | None = Field(
        None, description='A column, or several. "-" in front of one means descending.'
    )
    limit: int = Field(
        DEFAULT_ROWS, ge=0, description=f"At most {MAX_ROWS} come back. 0 only counts the rows."
    )

    def read(self, scene: Any, context: Context[Any]) -> object:
        order = [self.order_by] if isinstance(self.order_by, str) else self.order_by or []
        table = open_table(self.__tables__, scene, self.table)
        return found(table, self.where or {}, [*filter(None, order)], self.limit)


class Insert(Operation[Any]):
    """Add a row, and give its key. Leave out a key that is made for it."""

    __tables__: ClassVar[OfferedTables]
    table: str
    row: dict[str, Value] = Field(
        description="Columns with their values. A list or an object may be given as JSON text."
    )

    def apply(self, scene: Any, context: Context[Any]) -> None:
        table = writing.open_to_write(self.__tables__, scene, self.table)
        context.report({"inserted": table.shown_key(writing.insert(table, self.row, context))})


class Update(Operation[Any]):
    """Change some columns of one row. The others stay as they are."""

    __tables__: ClassVar[OfferedTables]
    table: str
    key: KeyColumns
    set: dict[str, Value] = Field(description="The columns to change, with their new values.")

    def apply(self, scene: Any, context: Context[Any]) -> None:
        table = writing.open_to_write(self.__tables__, scene, self.table)
        key = table.existing_key(self.key)
        writing.update(table, key, self.set)
        context.report({"updated": table.shown_key(key)})


class Delete(Operation[Any], risk="destructive"):
    """Delete one row. Rows that refer to it must be deleted too, or pointed elsewhere."""

    __tables__: ClassVar[OfferedTables]
    table: str
    key: KeyColumns

    def apply(self, scene: Any, context: Context[Any]) -> None:
        table = writing.open_to_write(self.__tables__, scene, self.table)
        key = table.existing_key(self.key)
        del table.rows[key]
        context.report({"deleted": table.shown_key(key)})


def for_tables(scene_type: type[S], *, writable: bool | Iterable[str] = True) -> Toolkit[S]:
    """Make a Toolkit with which a model reads and edits the Tables of any Scene.

    Its lookups are `describe` and `find`. Its Operations are `insert`, `update` and `delete`.

    Args:
        scene_type: A Scene's class that has `Table` fields. For a database, give
            `SqlTables.reflect(store).scene_type`.
        writable: The names of the Tables that may be changed, or `True` for all. With `False` there
            are only the lookups.

    Returns:
        The Toolkit, for `begin` or an MCP server.

    Raises:
        TypeError: The class has no `Table` field, or `writable` has the wrong type.
        ValueError: `writable` names a Table that the class lacks.
    """
    tables = tables_of(scene_type)
    allowed = _writable_names(writable, tables)
    tables = {n: attrs.evolve(each, is_writable=n in allowed) for n, each in tables.items()}
    is_listed = len(tables) <= _LISTED_TABLES
    named = {"table": (Literal[tuple(tables)], ...)} if is_listed else {}
    is_small = sum(len(each.columns) + 1 for each in tables.values()) <= _SURELY_DESCRIBED_COLUMNS
    some = Field(None, description="Only the tables whose names hold this.")
    return configure_toolkit(
        scene_type,
        operations=[_tool(cls, tables, named) for cls in (Insert, Update, Delete) if allowed],
        lookups=[
            _tool(Describe, tables, {} if is_small else {"table": (str | None, some)}),
            _tool(Find, tables, named),
        ],
        checks=[partial(writing.dangling_references, tables)],
    )


def _writable_names(writable: bool | Iterable[str], tables: OfferedTables) -> list[str]:
    if isinstance(writable, bool):
        return list(tables) if writable else []
    if isinstance(writable, str) or not isinstance(writable, Iterable):
        raise TypeError(f"writable= is True, False or a list of Tables' names, not {writable!r}.")
    names = list(writable)
    if unknown := [name for name in names if name not in tables]:
        raise ValueError(f"writable= names {unknown[0]!r}, and the Tables are {', '.join(tables)}.")
    return names


def _tool(base: Any, tables: OfferedTables, fields: Mapping[str, Any]) -> Any:
    cls = create_model(base.__name__, __base__=base, __doc__=base.__doc__, **fields)
    cls.__tables__ = tables
    return cls
