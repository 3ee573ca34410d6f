"""`SqlTables`: an application's own tables as a Scene."""

import json
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, TypeVar

import sqlalchemy as sa

from sergent.authority.ledger import Store
from sergent.authority.snapshot import Version
from sergent.authority.source import Source, SourceLedger
from sergent.proposals.hooks import check_hook
from sergent.scene.query import plain
from sergent.stores.database.database import Database
from sergent.stores.store import SqlStore, database_of
from sergent.stores.tables.access import TableAccess, read
from sergent.stores.tables.catalog import normalized_name
from sergent.stores.tables.declaration import (
    Declaration,
    are_expressions,
    check_named,
    checked_mapping,
    checked_names,
    declared_tables,
)
from sergent.stores.tables.ledger import TablesLedger
from sergent.stores.tables.reflection import reflected

S = TypeVar("S")


class SqlTables(Source[S]):
    """Tables in SQLite or PostgreSQL, to give to an authority in place of a Scene's value.

    Each field of `scene_type` is an `sg.Table` whose row class has some of a table's columns.
    `tables` names a field's table, if that is not the field's own name. The other options go by
    the names of tables:

    - `scope` gives columns their values. A row with any others does not exist.
    - `shared` tables can only be read, and need not have the scope's columns.
    - `on_update` gives a table's columns the SQL that each update sets them to: `"version + 1"`.
    - `forget_hidden` tables do not have their hidden columns logged, so no delete can be undone.
    - `on_begin` is called with the connection before each read and commit, for `SET LOCAL`.
    """

    skipped: Mapping[str, str]
    """What `reflect` left out, each with what it is, such as "a view"."""

    def __init__(
        self,
        scene_type: type[S],
        *,
        tables: Mapping[str, str] | None = None,
        scope: Mapping[str, object] | None = None,
        shared: Iterable[str] = (),
        on_update: Mapping[str, Mapping[str, object]] | None = None,
        forget_hidden: Iterable[str] = (),
        on_begin: Callable[[sa.Connection], object] | None = None,
    ) -> None:
        names = checked_mapping(
            "tables", tables, '{"customers": "customer"}', lambda name: type(name) is str
        )
        self.scene_type, self.skipped = scene_type, {}
        declared = self._declaration = Declaration(
            declared_tables(scene_type, names),
            _checked_scope(scope),
            checked_names("shared", shared),
            _checked_on_update(on_update),
            checked_names("forget_hidden", forget_hidden),
            _checked_on_begin(on_begin),
        )
        for option in ("shared", "on_update", "forget_hidden"):
            check_named(option, getattr(declared, option), declared.tables)

    @classmethod
    def reflect(
        cls,
        store: SqlStore,
        *,
        only: Iterable[str] | None = None,
        scope: Mapping[str, object] | None = None,
        shared: Iterable[str] = (),
        on_update: Mapping[str, Mapping[str, object]] | None = None,
        forget_hidden: Iterable[str] = (),
        on_begin: Callable[[sa.Connection], object] | None = None,
    ) -> "SqlTables[Any]":
        """Make the classes from the tables `only`, or from all. It blocks, and writes nothing.

        See `scene_type`, `row_types` and `skipped` for what it found.
        """
        look = partial(
            reflected,
            only=None if only is None else checked_names("only", only),
            scope=_checked_scope(scope),
            on_update=_checked_on_update(on_update),
        )
        found = read(_existing_database(store), _checked_on_begin(on_begin), look)
        source: SqlTables[Any] = SqlTables(
            found.scene_type,
            tables=found.tables,
            scope=scope,
            shared=shared,
            on_update=on_update,
            forget_hidden=forget_hidden,
            on_begin=on_begin,
        )
        tables = (t._replace(columns=found.columns[t.field]) for t in source._declaration.tables)
        source._declaration = source._declaration._replace(tables=tuple(tables))
        source.skipped = found.skipped
        return source

    @property
    def row_types(self) -> Mapping[str, type[Any]]:
        """The class of each Table's rows, by the Scene's field."""
        return {table.field: table.row_class for table in self._declaration.tables}

    def __repr__(self) -> str:
        return f"<SqlTables {', '.join(table.name for table in self._declaration.tables)}>"

    def _open(self, name: str | None, initial: Version, store: Store | None) -> SourceLedger:
        if name is None or not isinstance(store, SqlStore):
            raise ValueError(
                "SqlTables are reached through their database's store. Give store=SqlStore(url) "
                "and name=, or under a policy, Policy(store=SqlPolicyStore(store))."
            )
        scope = {
            normalized_name(column): str(plain(value))
            for column, value in self._declaration.scope.items()
        }
        binding = json.dumps({"source": "tables", "scope": scope}, sort_keys=True)
        log = store._open_log(name, initial, self.scene_type, binding, reads_only=self._reads_only)
        return TablesLedger(
            self.scene_type, TableAccess(_existing_database(store), self._declaration), log
        )


def _existing_database(store: SqlStore) -> Database:
    if not isinstance(store, SqlStore):
        raise TypeError(f"Give a SqlStore, such as SqlStore(url), not {type(store).__name__}.")
    database = database_of(store)
    database.must_exist = True
    return database


def _checked_scope(scope: object) -> dict[str, Any]:
    return checked_mapping("scope", scope, '{"tenant_id": 7}', lambda value: value is not None)


def _checked_on_update(on_update: object) -> dict[str, Any]:
    example = '{"invoice": {"version": "version + 1"}}'
    return checked_mapping("on_update", on_update, example, are_expressions)


def _checked_on_begin(on_begin: Any) -> Any:
    if on_begin is not None:
        check_hook("on_begin=", on_begin, "connection")
    return on_begin
