"""Carrying out `insert` and `update`, and checking what their rows refer to."""

from collections.abc import Iterator, Mapping
from typing import Any
from uuid import UUID

from pydantic import BaseModel

from sergent.errors import Reject
from sergent.proposals.context import Context
from sergent.scene import hints
from sergent.scene.changes import Transition, steps_of
from sergent.scene.equality import same
from sergent.scene.query import Contains
from sergent.scene.shapes import shape_of
from sergent.toolkits.tables.answers import compact_json
from sergent.toolkits.tables.declared import WHOLE_ROW, OfferedTables
from sergent.toolkits.tables.table import OpenTable, open_table


def open_to_write(tables: OfferedTables, scene: Any, name: str) -> OpenTable:
    table = open_table(tables, scene, name)
    if not table.is_writable:
        raise Reject(f"{name} is read-only here. describe says which tables are.")
    return table


def insert(table: OpenTable, given: Mapping[str, Any], context: Context[Any]) -> Any:
    """Add a row from a model's columns, and return its key."""
    keyless = {name for name in table.key_names if given.get(name) is None}
    values = _values(table, {name: given[name] for name in given if name not in keyless})
    missing = [] if table.makes_keys else [name for name in table.key_names if name in keyless]
    missing += [
        name
        for name, column in table.columns.items()
        if column.is_required and name not in values and name not in table.key_names
    ]
    if missing:
        raise Reject(f"A new row of {table.name} also needs {', '.join(missing)}.")
    if keyless:
        values[table.key_names[0]] = _new_key(table, context)
    key = table.key_from(values[name] for name in table.key_names)
    if key in table.rows:
        remedy = "leave the key out" if table.makes_keys else "give another key"
        raise Reject(
            f"{table.name} already has a row with the key {compact_json(table.shown_key(key))}. "
            f"Use update to change it, or {remedy} to add another."
        )
    table.rows[key] = _new_row(table, values)
    return key


def update(table: OpenTable, key: Any, given: Mapping[str, Any]) -> None:
    if not given:
        raise Reject("set is empty. Give the columns to change, each with its new value.")
    row = table.rows[key]
    current = table.values_of(key, row)
    values = _values(table, given, current)
    for name in values:
        if name in table.key_names or table.columns[name].is_frozen:
            raise Reject(
                f"{table.name}.{name} cannot be changed. Leave it out of set, or insert a new row "
                "and delete this one."
            )
    if table.declared.row_class is None:
        table.rows[key] = values.get(WHOLE_ROW, row)
    elif values:
        table.rows[key] = shape_of(type(row)).rewritten(row, values)


def _values(
    table: OpenTable, given: Mapping[str, Any], current: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """The parsed values that differ from `current`. Mistakes are told together, to save rounds."""
    values, mistakes = {}, []
    for name, raw in given.items():
        try:
            column, stored_as = table.column(name), table.fact(name, "type")
            holds_json = column.type is Any and "json" in (stored_as or "").lower()
            value = column.to_write(raw, table.place(column), holds_json=holds_json)
            if current and name in current and same(current[name], value):
                continue
            if table.fact(name, "is_generated") and (current or value is not None):
                raise Reject(f"{table.place(column)} is set by the database. Leave it out.")
            values[name] = _in_order_of((current or {}).get(name), value)
        except Reject as mistake:
            mistakes.append(mistake.message)
    if mistakes:
        raise Reject(" ".join(mistakes[:3]))
    return values


def _in_order_of(old: Any, new: Any) -> Any:
    """`new`, with its keys in the order of `old`.

    A model is shown keys sorted, and does not mean to reorder them.
    """
    if type(old) is not dict or type(new) is not dict:
        return new
    return {key: _in_order_of(old.get(key), new[key]) for key in old | new if key in new}


def _new_key(table: OpenTable, context: Context[Any]) -> Any:
    kind = hints.bare_type(table.declared.key_types[0])
    if kind is int:
        return context.new_key(table.rows)
    new = context.new_id()
    return UUID(new.removeprefix("id_"), version=4) if kind is UUID else new


def _new_row(table: OpenTable, values: Mapping[str, Any]) -> Any:
    """Build a row with its class's own constructor, which fills in defaults and may refuse."""
    if (row_class := table.declared.row_class) is None:
        return values[WHOLE_ROW]
    own = {name: value for name, value in values.items() if table.columns[name].is_field}
    if isinstance(row_class, type) and issubclass(row_class, BaseModel):
        return row_class.model_validate(own, by_name=True, by_alias=False)
    fields = shape_of(hints.instance_class(row_class) or dict).fields
    arguments = {name: fields[name].argument if fields else name for name in own}
    if unsettable := [name for name in own if arguments[name] is None]:
        raise Reject(f"{table.name}.{unsettable[0]} is set by the application. Leave it out.")
    try:
        return row_class(**{str(arguments[name]): value for name, value in own.items()})
    except ValueError as error:
        raise Reject(f"The new row of {table.name} is not valid: {error}") from None


def dangling_references(tables: OfferedTables, transition: Transition[Any]) -> Iterator[str]:
    """A check that each changed row's foreign keys exist.

    The database would refuse them too, but only after a person had approved the change.
    """
    changed: dict[str, dict[Any, set[str]]] = {}
    for step in steps_of(transition.changes):
        if len(step.path) > 1 and step.path[0] in tables:
            name, key, *within = step.path
            columns = changed.setdefault(name, {}).setdefault(key, set())
            columns.update(within[:1] or ["*"])
    for name, rows in changed.items():
        table = open_table(tables, transition.after, name)
        for reference in table.references:
            own = reference["columns"]
            if reference["table"] in tables:
                parent = open_table(tables, transition.after, reference["table"])
                keys = [key for key, columns in rows.items() if columns & {"*", *own}]
                yield from _missing_parents(table, keys, own, parent)


def _missing_parents(
    table: OpenTable, keys: list[Any], columns: list[str], parent: OpenTable
) -> Iterator[str]:
    for key in filter(table.rows.__contains__, keys):
        values = table.values_of(key, table.rows[key])
        parts = [values.get(name) for name in columns]
        # A null refers to nothing, and the database alone can say how other types compare.
        if [*map(type, parts)] != [column.type for column in parent.key]:
            continue
        wanted = parent.key_from(parts)
        if wanted not in parent.rows and not _may_match_in_another_case(parent, parts):
            yield (
                f"{table.name} {compact_json(table.shown_key(key))} "
                f"refers by {', '.join(columns)} to "
                f"{parent.name} {compact_json(parent.shown_key(wanted))}, which does not exist. "
                "Insert that row, or update this one."
            )


def _may_match_in_another_case(parent: OpenTable, parts: list[Any]) -> bool:
    """A key's collation may ignore case, which is then for the database to judge."""
    if not any(isinstance(part, str) for part in parts):
        return False
    pairs = zip(parent.key, parts, strict=True)
    where = {c.name: Contains(p) if isinstance(p, str) else p for c, p in pairs if c.is_field}
    try:
        return bool(parent.rows.find(where, limit=1))
    except TypeError:  # the database does not treat this column as text
        return False
