"""Fetching one table's rows."""

import json
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from sergent.scene.pages import Touched
from sergent.scene.paths import ABSENT
from sergent.scene.query import Pair, Query
from sergent.stores.tables.access import TableAccess, Tables
from sergent.stores.tables.bound_table import BoundTable, RowImage
from sergent.stores.tables.checks import problem_with
from sergent.stores.tables.fetch import batches, images_by_key, select
from sergent.stores.tables.fields.numbers import IntegerField
from sergent.stores.tables.layout import layout_of
from sergent.stores.tables.sql import NOTHING, Cursor, Sql, all_of, negated


class TableReader:
    """See `scene.fetching.Reader`. In a commit on PostgreSQL, each row that it gives is locked."""

    def __init__(self, access: TableAccess, field: str) -> None:
        self._access, self._field = access, field

    def get(self, key: Any) -> Any:
        def fetch(cursor: Cursor, tables: Tables) -> Any:
            table = tables[self._field]
            if (where := table.with_key(key)) is NOTHING:
                return ABSENT
            if self._must_lock(cursor, table) and not table.info.has_row_security:
                found = select(cursor, table, where, lock=True)
            else:
                found = self._select(cursor, table, where, "")
            return dict(self._rows(table, found)).get(key, ABSENT)

        return self._access.read(fetch)

    def prefetch(self, keys: Sequence[Any]) -> list[Pair]:
        def fetch(cursor: Cursor, tables: Tables) -> list[Pair]:
            table = tables[self._field]
            # `get` then waits for each row that is skipped, so one statement never waits twice.
            tail = " FOR UPDATE SKIP LOCKED" * self._must_lock(cursor, table)
            found = (select(cursor, table, table.with_keys(some), tail) for some in batches(keys))
            return [pair for images in found for pair in self._rows(table, images)]

        return self._access.read(fetch)

    def find(self, query: Query, skipped: Collection[Any]) -> list[Pair]:
        def fetch(cursor: Cursor, tables: Tables) -> list[Pair]:
            table = tables[self._field]
            order = [table.named(name).ordering(descends=down) for name, down in query.order]
            order += [part.ordering(descends=False) for part in table.key]
            tail = f" ORDER BY {', '.join(order)} LIMIT {query.limit}"
            return self._rows(
                table, self._select(cursor, table, _where(table, query, skipped), tail)
            )

        return self._access.read(fetch)

    def count(self, query: Query, skipped: Collection[Any]) -> int:
        def fetch(cursor: Cursor, tables: Tables) -> int:
            table = tables[self._field]
            text, values = _where(table, query, skipped)
            return int(
                cursor.rows(f"SELECT count(*) FROM {table.info.sql} t WHERE {text}", values)[0][0]
            )

        return self._access.read(fetch)

    def collate(self, name: str | int, texts: Collection[str]) -> Mapping[str, int]:
        def fetch(cursor: Cursor, tables: Tables) -> Mapping[str, int]:
            table, listed = tables[self._field], list(texts)
            field = table.key[name] if isinstance(name, int) else table.named(name)
            if field.column.family == "uuid":  # which is in the order of its text
                return {text: rank for rank, text in enumerate(sorted(listed))}
            storable = [text.encode(errors="replace").decode().replace("\0", "") for text in listed]
            if table.dialect.is_sqlite:
                given = "SELECT value, key FROM json_each(?)"
            else:
                given = "SELECT v, n - 1 FROM json_array_elements_text(%s) WITH ORDINALITY j(v, n)"
            # A union takes its collation from the column, of which no row is read.
            column = f"SELECT {field.compared} AS value, 0 AS n FROM {table.info.sql} t WHERE 1 = 0"
            ranks = cursor.rows(
                f"SELECT n, dense_rank() OVER (ORDER BY value) FROM ({column} UNION ALL {given}) u",
                [json.dumps(storable)],
            )
            return {listed[place]: rank for place, rank in ranks}

        return self._access.read(fetch)

    def new_key(self, above: int) -> int:
        def fetch(cursor: Cursor, tables: Tables) -> int:
            table = tables[self._field]
            info, [part, *_] = table.info, table.key
            if table.has_tuple_key or type(part) is not IntegerField:
                raise TypeError(f"new_key gives an int, and the key of {self._field} is none.")
            if part.column.sequence:
                return int(cursor.rows("SELECT nextval(%s::oid)", [part.column.sequence])[0][0])
            # Where scopes share the keys, it must not be another scope's.
            text, values = table.in_scope if len(info.key) > 1 else all_of([])
            taken = cursor.rows(f"SELECT max({part.sql}) FROM {info.sql} t WHERE {text}", values)
            if info.never_reuses_keys:
                taken += cursor.rows("SELECT seq FROM sqlite_sequence WHERE name = ?", [info.name])
            return max(above, *(int(key or 0) for (key,) in taken)) + 1

        return self._access.read(fetch)

    def problem(self, rows: Sequence[Touched], scene: Any) -> str | None:
        access, tables = self._access, self._access.tables()
        problem = problem_with(access, self._field, rows, scene)
        # A migration may have widened a column since the tables were bound.
        if problem and not access.commit and access.reopen() is not tables:
            return problem_with(access, self._field, rows, scene)
        return problem

    def layout(self) -> str:
        return json.dumps(layout_of(self._access.tables(), self._field))

    def _must_lock(self, cursor: Cursor, table: BoundTable) -> bool:
        return cursor.locks and table.info.may_lock and not table.is_read_only

    def _select(
        self, cursor: Cursor, table: BoundTable, where: Sql, tail: str
    ) -> dict[Any, RowImage]:
        """Select rows. In a PostgreSQL commit, then lock them, and repeat if any changed.

        One SELECT FOR UPDATE would not do. After a wait its rows may be out of order, and row-level
        security hides from it the rows that may be read but not written.
        """
        commit = self._access.commit
        while True:
            found = select(cursor, table, where, tail)
            if not (commit and self._must_lock(cursor, table)):
                return found
            new = [key for key in found if (self._field, key) not in commit.locked]
            locked = images_by_key(cursor, table, new, lock=True)
            commit.locked.update((self._field, key) for key in new)
            if all(locked.get(key) == found[key] for key in new):
                return found

    def _rows(self, table: BoundTable, images: Mapping[Any, RowImage]) -> list[Pair]:
        if commit := self._access.commit:
            for key, image in images.items():
                commit.images.setdefault((self._field, key), image)
        return [(key, table.row_of(image, key)) for key, image in images.items()]


def _where(table: BoundTable, query: Query, skipped: Collection[Any]) -> Sql:
    conditions = [table.named(name).condition(wanted) for name, wanted in query.where]
    return all_of([*conditions, table.in_scope, negated(table.with_keys(skipped))])
