"""Fits the declared classes to the tables as they are now. A mismatch names its column."""

import re
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, NamedTuple, get_args

import sqlalchemy as sa

from sergent.errors import Failure
from sergent.scene import hints
from sergent.scene.hints import bare_type
from sergent.scene.shapes import shape_of
from sergent.stores.tables import postgres_catalog, sqlite_catalog
from sergent.stores.tables.bound_table import BoundTable
from sergent.stores.tables.catalog import Listing, TableInfo, matching_name, normalized_name
from sergent.stores.tables.declaration import Declaration, DeclaredTable
from sergent.stores.tables.fields.base import BoundField, ColumnError
from sergent.stores.tables.fields.choosing import bound_field
from sergent.stores.tables.fields.documents import DocumentField
from sergent.stores.tables.sql import Cursor, Dialect, all_of

_OWN_TABLES = re.compile(r"(?i)(.*\.)?sergent_")


class Catalog(NamedTuple):
    """The database's tables, as they were listed at one time."""

    cursor: Cursor
    dialect: Dialect
    listing: Listing

    @classmethod
    def read(cls, cursor: Cursor) -> "Catalog":
        dialect = Dialect(cursor.connection.dialect.name == "sqlite")
        return cls(cursor, dialect, _reader(dialect).listing(cursor))

    def names(self) -> list[str]:
        """The names of the application's tables and views that need no schema to be found."""
        known = self.listing
        return [n for n in known.handles if n not in known.elsewhere and not _OWN_TABLES.match(n)]

    def describe(self, names: Iterable[str]) -> dict[str, TableInfo]:
        """Describe tables, by the names given. One that cannot be a Table is a `scene_mismatch`."""
        real = {name: self._real_name(name) for name in names}
        found = self.describe_any(real.values())
        for info in found.values():
            if not info.key:
                raise mismatch(f"The table {info.name} has no primary key. Give it one")
        return {name: found[real_name] for name, real_name in real.items()}

    def describe_any(self, names: Iterable[str]) -> dict[str, TableInfo]:
        found: dict[str, TableInfo] = _reader(self.dialect).describe(
            self.cursor, self.listing, names
        )
        return found

    def _real_name(self, wanted: str) -> str:
        name = matching_name(self.listing.short_names.get(wanted, wanted), self.listing.handles)
        if name is None or _OWN_TABLES.match(name):
            known = ", ".join(self.names()[:50]) or "none"
            raise mismatch(f"There is no table {wanted!r}. The database has: {known}")
        if name in self.listing.unusable:
            raise mismatch(f"{name} is {self.listing.unusable[name]}. Only a table can be a Table")
        return name


def _reader(dialect: Dialect) -> Any:
    return sqlite_catalog if dialect.is_sqlite else postgres_catalog


def mismatch(problem: str) -> Failure:
    return Failure(f"{problem}. Nothing was changed.", kind="scene_mismatch")


def tables_now(cursor: Cursor, declaration: Declaration) -> dict[str, TableInfo]:
    """The database's current description of each declared table, by the Scene's field."""
    found = Catalog.read(cursor).describe(table.name for table in declaration.tables)
    return {table.field: found[table.name] for table in declaration.tables}


def has_other_foreign_keys(cursor: Cursor, table: BoundTable) -> bool:
    """Whether the table's foreign keys may have changed since it was bound. It is one query."""
    version = _reader(table.dialect).foreign_keys_version(cursor, table.info)
    return bool(version != table.info.foreign_keys_version)


def bind(
    infos: Mapping[str, TableInfo], declaration: Declaration, cursor: Cursor
) -> dict[str, BoundTable]:
    fields_by_table: dict[str, str] = {}
    for field, info in infos.items():
        if (other := fields_by_table.setdefault(info.sql, field)) != field:
            raise mismatch(f"{other} and {field} are both the table {info.name}. Keep one")
    return {
        table.field: _Binder(table, infos[table.field], declaration, cursor).bound()
        for table in declaration.tables
    }


class _Binder:
    def __init__(
        self, table: DeclaredTable, info: TableInfo, declaration: Declaration, cursor: Cursor
    ) -> None:
        self._table, self._info, self._declaration, self._cursor = table, info, declaration, cursor
        self._engine = cursor.connection.dialect
        self._dialect = Dialect(self._engine.name == "sqlite")

    def bound(self) -> BoundTable:
        table, info, declaration = self._table, self._info, self._declaration
        is_shared = self._is_among(declaration.shared)
        fields, scope = self._fields(), self._scope(is_shared)
        in_scope = {field.column.name: field.write(value) for field, value in scope}
        key, has_tuple_key = self._key(in_scope)
        selected = {field.column.name: field.selected for field in (*key, *fields.values())}
        return BoundTable(
            field=table.field,
            info=info,
            dialect=self._dialect,
            row_class=table.row_class,
            fields=fields,
            key=key,
            has_tuple_key=has_tuple_key,
            scope=in_scope,
            in_scope=all_of(field.equals(value) for field, value in scope),
            selected=list(selected),
            select=f"SELECT {', '.join(selected.values())} FROM {info.sql} t",
            hidden=[
                column
                for name, column in info.columns.items()
                if not (name in selected or name in in_scope or column.is_computed)
            ],
            on_update=self._on_update(fields, {*info.key, *in_scope}),
            is_read_only=is_shared,
            is_reflected=bool(table.columns),
            forgets_hidden=self._is_among(declaration.forget_hidden),
        )

    def _is_among(self, names: Iterable[str]) -> bool:
        return normalized_name(self._table.name) in map(normalized_name, names)

    def _fields(self) -> dict[str, BoundField]:
        cls, info = self._table.row_class, self._info
        fields: dict[str, BoundField] = {}
        for name, field in shape_of(cls).fields.items():
            if field.private:
                continue
            place = f"{cls.__name__}.{name}"
            aliases = (field.alias, *(str(path[0]) for path in field.read_from))
            spellings = filter(None, (self._table.columns.get(name), *aliases, name))
            column = next(filter(None, (matching_name(s, info.columns) for s in spellings)), None)
            if column is None:
                known = ", ".join(info.columns)
                raise mismatch(f"{place} has no column. The table {info.name} has: {known}")
            if any(other.column.name == column for other in fields.values()):
                raise mismatch(f"{place} is a second field for the column {column}. Keep one")
            fields[name] = self._bound(place, name, field.annotation, column)
            if info.columns[column].is_computed and not fields[name].is_generated:
                raise mismatch(f"The column {column} is computed. Mark {place} as sg.Generated")
        return fields

    def _bound(self, place: str, name: str, annotation: Any, column: str) -> BoundField:
        as_values = hints.config_of(self._table.row_class).get("use_enum_values", False)
        try:
            field = bound_field(
                name,
                annotation,
                self._info.columns[column],
                self._dialect,
                holds_enum_values=as_values,
            )
            field.learn_format(partial(self._examples_of, column))
        except ColumnError as error:
            raise mismatch(f"{place} {error}") from None
        return field

    def _examples_of(self, column: str) -> list[Any]:
        """A few values of the column or, in SQLite if it has none, of the column it refers to."""
        places = [(self._info.sql, column)]
        for key in self._info.outgoing if self._dialect.is_sqlite else ():  # which needs no grant
            if column in key.columns:
                places.append((key.parent, key.referred[key.columns.index(column)]))
        for table, name in places:
            first = f"SELECT t.{self._dialect.quoted(name)} AS v FROM {table} t LIMIT 1000"
            if rows := self._cursor.rows(f"SELECT v FROM ({first}) f WHERE v IS NOT NULL LIMIT 20"):
                return [raw for (raw,) in rows]
        return []

    def _key(self, scope: Mapping[str, Any]) -> tuple[list[BoundField], bool]:
        """The parts of the key, and whether it is a tuple. It may omit the scope's columns."""
        declared, columns = bare_type(self._table.key_type), self._info.key
        is_tuple = hints.class_of(declared) is tuple
        parts = get_args(declared) if is_tuple else (declared,)
        if len(parts) != len(columns):
            columns = tuple(name for name in columns if name not in scope)
        place = f"The key of {self._table.field}"
        if len(parts) != len(columns) or ... in parts:
            raise mismatch(
                f"{place} must be ({', '.join(self._info.key)}), the primary key of "
                f"{self._info.name}, as a tuple if that has several columns"
            )
        key = [self._bound(place, c, part, c) for part, c in zip(parts, columns, strict=True)]
        if any(isinstance(part, DocumentField) for part in key):
            raise mismatch(f"{place} must be made of plain values, such as numbers and text")
        return key, is_tuple

    def _scope(self, is_shared: bool) -> list[tuple[BoundField, Any]]:
        found = []
        for name, value in self._declaration.scope.items():
            if column := matching_name(name, self._info.columns):
                found.append((self._bound(f"scope={name!r}", name, type(value), column), value))
                try:
                    found[-1][0].write(value)
                except ColumnError as error:
                    raise mismatch(f"In the table {self._info.name}, {name} {error}") from None
            elif not is_shared:
                raise mismatch(
                    f"The table {self._info.name} has no column {name} for the scope. If every "
                    "scope may read all of it, list it in shared="
                )
        return found

    def _on_update(self, fields: Mapping[str, BoundField], fixed: set[str]) -> dict[str, str]:
        given = (
            each for name, each in self._declaration.on_update.items() if self._is_among([name])
        )
        written = {field.column.name for field in fields.values() if not field.is_generated}
        found = {}
        for name, expression in next(given, {}).items():
            column = matching_name(name, self._info.columns)
            if column is None or column in fixed:
                raise mismatch(f"on_update= names {name}, which is no column that can be set")
            if column in written:
                raise mismatch(
                    f"on_update= sets {column}, so mark it as sg.Generated in "
                    f"{self._table.row_class.__name__}, or leave it out"
                )
            if isinstance(expression, str):
                expression = sa.literal_column(expression)
            options = {"literal_binds": True, "include_table": False}
            element = getattr(expression, "__clause_element__", lambda e=expression: e)()
            found[column] = str(element.compile(dialect=self._engine, compile_kwargs=options))
        return found
