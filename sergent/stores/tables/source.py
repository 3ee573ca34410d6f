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
    """Your own SQLite or PostgreSQL tables, to give to an authority in place of a Scene's value.

    Rows are fetched when they are first needed, each commit is one database transaction, and other
    programs may keep writing to the tables.

        source = SqlTables(Shop, scope={"tenant_id": 7})
        shop = sg.SharedSceneAuthority(source, name="shop-7", store=SqlStore(url))

    The classes are compared with the tables when the authority is first used, and a difference
    fails then with `scene_mismatch`. `shared`, `on_update` and `forget_hidden` name tables as the
    database does, and not the Scene's fields.

    Args:
        scene_type: A model or dataclass whose every field is an `sg.Table[Key, Row]`. A row class
            has some or all of its table's columns. The others are its *hidden* columns.
        tables: The name of the table for each field whose own name is not that of its table.
        scope: Values for columns that all the tables have, such as `{"tenant_id": 7}`. A row with
            other values is not part of the Scene, and each new row is given these.
        shared: Tables that can only be read. They need not have the scope's columns.
        on_update: For each table, the SQL that every update sets some columns to, such as
            `{"invoice": {"version": "version + 1"}}`. A SQLAlchemy expression works too.
        forget_hidden: Tables whose hidden columns must stay out of the log. The deletion of a row
            that has such columns then cannot be undone.
        on_begin: A function that is called with the SQLAlchemy Connection before each read and each
            commit, for example to run `SET LOCAL` for row-level security.

    Attributes:
        scene_type: The class of the Scene.
        skipped: The tables and views that `reflect` left out. Each name maps to the reason, such as
            "a view".

    Raises:
        TypeError: `scene_type` is not made of Tables of records, or an option has the wrong form.
        ValueError: An option names a field or a table that the Scene does not have.
    """

    skipped: Mapping[str, str]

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
        """Build the Scene's classes from the database's own description of its tables.

        Every column becomes a field. This connects at once and blocks, and it writes nothing.

        Args:
            store: The store of the database that has the tables.
            only: The tables to include. By default it is every table that has a primary key, apart
                from Sergent's own.
            scope: As for `SqlTables`.
            shared: As for `SqlTables`.
            on_update: As for `SqlTables`.
            forget_hidden: As for `SqlTables`.
            on_begin: As for `SqlTables`.

        Returns:
            The Source. Its `scene_type` and `row_types` are the new classes, and `skipped` says
            what was left out.

        Raises:
            Failure: The database cannot be reached (`store_unavailable`). Or it has no usable
                table, or one in `only` is missing, is a view or has no primary key
                (`scene_mismatch`).
            TypeError: `store` is not a `SqlStore`, or an option has the wrong form.
            ValueError: An option names a table that was not included.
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
    """The store's database, set to fail where SQLite would create a missing file."""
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
