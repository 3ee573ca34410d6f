"""Writes a commit's rows, and reads them back to check that the database kept them as planned."""

from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from sergent.errors import Reject
from sergent.scene.equality import same
from sergent.scene.paths import ABSENT, child, describe
from sergent.scene.steps import DiffStep
from sergent.stores.tables.access import OpenCommit
from sergent.stores.tables.binding import has_other_foreign_keys, tables_now
from sergent.stores.tables.bound_table import BoundTable, RowImage
from sergent.stores.tables.catalog import ForeignKey, matching_name
from sergent.stores.tables.declaration import Declaration
from sergent.stores.tables.fetch import hidden_columns, images_by_key
from sergent.stores.tables.fields.base import ColumnError, are_equal
from sergent.stores.tables.fields.documents import array_literal
from sergent.stores.tables.images import LoggedRow, cannot_undo
from sergent.stores.tables.ordering import RowWrite, in_order
from sergent.stores.tables.refusals import broken, is_foreign_key_error, refusal_for, refused
from sergent.stores.tables.sql import Sql, TablesChanged, join_condition


class Writer:
    def __init__(self, commit: OpenCommit, declaration: Declaration) -> None:
        self._commit, self._cursor, self._declaration = commit, commit.cursor, declaration
        self._is_deferring = False

    def write(
        self, before: Any, after: Any, steps: Sequence[DiffStep]
    ) -> list[tuple[RowWrite, Any, LoggedRow]]:
        """Write the changed rows. Returns each write, with its stored row and its log entry."""
        places = dict.fromkeys(step.path[:2] for step in steps)
        rows = [
            (f, key, child(child(before, f), key), child(child(after, f), key)) for f, key in places
        ]
        touched = [self._commit.tables[field] for field in dict.fromkeys(row[0] for row in rows)]
        self._check_catalog(touched, deletes=any(now is ABSENT for *_, now in rows))
        writes = [self._planned(self._commit.tables[field], *row) for field, *row in rows]
        ordered, has_cycle = in_order(writes) if len(writes) > 1 else (writes, False)
        if has_cycle:
            self._defer_constraints(writes[0].table)
        if len(writes) > 1 and any(table.info.has_other_uniques for table in touched):
            self._execute_by_trial(ordered)
        else:
            for write in ordered:
                self._execute(write)
        for write in ordered:
            self._check_references(write)
        stored = {
            table: images_by_key(self._cursor, table, [w.key for w in writes if w.table is table])
            for table in touched
        }
        return [self._verified(write, stored[write.table].get(write.key)) for write in writes]

    def _check_catalog(self, touched: Sequence[BoundTable], *, deletes: bool) -> None:
        """Raise `TablesChanged` after a migration that breaks no statement, where it would matter.

        A delete would cascade through a new foreign key, an undo would lose a new column, and a new
        foreign key could refer to a row outside the scope.
        """
        if not (deletes or self._commit.restored is not None):
            scoped = (table for table in touched if table.scope)
            if not any(has_other_foreign_keys(self._cursor, table) for table in scoped):
                return
        known = {field: table.info for field, table in self._commit.tables.items()}
        if tables_now(self._cursor, self._declaration) != known:
            raise TablesChanged("The tables are being changed", is_transient=True)

    def _planned(self, table: BoundTable, key: Any, was: Any, now: Any) -> RowWrite:
        before = {} if was is ABSENT else self._commit.images[table.field, key]
        if now is ABSENT:
            if table.hidden and not table.forgets_hidden:
                before = {**before, **hidden_columns(self._cursor, table, key)}
            return RowWrite(table, key, was, now, {}, before)
        if self._commit.restored is not None and not self._is_merged(table, key, was, now):
            return RowWrite(table, key, was, now, self._restored(table, key, was, now), before)
        values = table.to_write(key, was, now)
        for field in table.fields.values() if before else ():
            if (name := field.column.name) in values:
                try:
                    values[name] = field.overwrite(
                        before[name], child(was, field.name), values[name]
                    )
                except ColumnError as error:
                    message = f"{describe((table.field, key, field.name))} {error}."
                    raise Reject(message, metadata={"verification_issues": [message]}) from None
        return RowWrite(table, key, was, now, values, before)

    def _is_merged(self, table: BoundTable, key: Any, was: Any, now: Any) -> bool:
        """Whether an undo has merged a Text, so that the logged image is not what to write."""
        assert self._commit.restored
        if was is ABSENT:
            return False
        logged = table.past_row_of(self._commit.restored[table.field, key])
        changed = (field.name for field, _ in table.changed_fields(was, now))
        return not all(same(child(logged, name), child(now, name)) for name in changed)

    def _restored(self, table: BoundTable, key: Any, was: Any, now: Any) -> RowImage:
        """The columns that an undo writes, with their raw values exactly as they were logged."""
        assert self._commit.restored
        image, columns = self._commit.restored[table.field, key], table.info.columns
        if was is not ABSENT:
            return {f.column.name: image[f.column.name] for f, _ in table.changed_fields(was, now)}
        own = {field.column.name for field in table.fields.values() if field.is_generated}
        own = own.difference(table.info.key, table.on_update)  # which only Sergent would fill
        if gone := [name for name, raw in image.items() if name not in columns and raw is not None]:
            raise cannot_undo(f"{table.info.name} no longer has the column {gone[0]}")
        kept = {n: raw for n, raw in image.items() if n in columns and not columns[n].is_computed}
        return {**{name: raw for name, raw in kept.items() if name not in own}, **table.scope}

    def _execute_by_trial(self, writes: list[RowWrite]) -> None:
        """Retry each refused write after the others, since one may free the unique value it needs.

        This is for unique indexes that are partial or on expressions, which `in_order` cannot
        follow.
        """
        while writes:
            waiting: dict[tuple[str, Any], RowWrite] = {}
            refusals = []
            for write in writes:
                if waiting.keys().isdisjoint(write.needs):
                    if not (refusal := self._try(write)):
                        continue
                    refusals.append(refusal)
                waiting[write.place] = write
            if len(waiting) == len(writes):
                raise refusals[0]
            writes = list(waiting.values())

    def _try(self, write: RowWrite) -> Reject | None:
        refused_by = None
        self._cursor.run("SAVEPOINT sergent_write")
        try:
            self._execute(write)
        except Reject as refusal:
            if "constraint" not in refusal.metadata:
                raise
            refused_by = refusal
            self._cursor.roll_back_to("sergent_write")
        self._cursor.run("RELEASE sergent_write")
        return refused_by

    def _execute(self, write: RowWrite) -> None:
        if write.now is not ABSENT and not write.values:
            return
        try:
            _, count = self._cursor.run(*_statement(write))
        except sa.exc.DBAPIError as error:
            if is_foreign_key_error(error.orig) and not self._is_deferring:
                self._defer_constraints(write.table)  # so that `_check_references` can name it
                self._execute(write)
                return
            if refusal := refusal_for(error, _place(write)):
                raise refusal from None
            raise
        if count != 1:
            reason = f"it reached {count} rows, because of a trigger or row-level security"
            raise refused(_place(write), reason)

    def _defer_constraints(self, table: BoundTable) -> None:
        self._is_deferring = True
        is_sqlite = table.dialect.is_sqlite
        self._cursor.run(
            "PRAGMA defer_foreign_keys = ON" if is_sqlite else "SET CONSTRAINTS ALL DEFERRED"
        )

    def _check_references(self, write: RowWrite) -> None:
        """Check the foreign keys that the database would not check, or would not name.

        A row outside the scope counts as missing, so a reference to it is refused in the same
        words.
        """
        table = write.table
        would_be_unnamed = table.dialect.is_sqlite and (
            self._is_deferring or table.info.defers_keys
        )
        for foreign in table.info.outgoing:
            is_written = write.was is ABSENT or not write.values.keys().isdisjoint(foreign.columns)
            scope = self._scope_of(table, foreign)
            must_look = is_written and (scope or would_be_unnamed)
            if must_look and self._cursor.rows(*_dangling(write, foreign, scope)):
                raise broken(_place(write), "the foreign key", foreign.name)

    def _scope_of(self, table: BoundTable, foreign: ForeignKey) -> RowImage:
        found = ((matching_name(n, foreign.parent_columns), raw) for n, raw in table.scope.items())
        return {name: raw for name, raw in found if name}

    def _verified(self, write: RowWrite, image: RowImage | None) -> tuple[RowWrite, Any, LoggedRow]:
        table, key, was, now, values, before, _ = write
        if (image is None) != (now is ABSENT):
            found = "is not there afterwards" if image is None else "is still there afterwards"
            raise refused(_place(write), f"the row {found}, because of a trigger or a cascade")
        row = ABSENT if image is None else table.row_of(image, key)
        # A row that is put back may be stamped again by the trigger that stamped it first.
        is_put_back = was is ABSENT and self._commit.restored is not None
        for name, field in () if is_put_back else table.fields.items():
            if field.column.name not in values:
                continue
            planned = child(now, name)
            is_set = not (was is ABSENT and planned is None)
            if is_set and not are_equal(planned, child(row, name)):
                reason = (
                    f"it did not keep {name} as it was written. Its type may round it. If a "
                    "trigger sets that column, mark the field as sg.Generated"
                )
                raise refused(_place(write), reason)
        forgot = now is ABSENT and table.forgets_hidden and bool(table.hidden)
        changed = list(values) if before and image else []
        return write, row, LoggedRow(table.info.name, before or None, image, changed, forgot)


def _place(write: RowWrite) -> str:
    return f"the change to {describe(write.place)}"


def _statement(write: RowWrite) -> Sql:
    table, quoted, placeholder = (
        write.table,
        write.table.dialect.quoted,
        write.table.dialect.placeholder,
    )
    target, values = f"{table.info.sql} AS t", list(_parameters(write))
    # Without OR ABORT, a table's own ON CONFLICT REPLACE would delete another row. It is added only
    # where needed, since it overrules the statements of triggers too.
    strictly = " OR ABORT" * table.info.resolves_conflicts
    if write.was is ABSENT:
        columns, placeholders = (
            ", ".join(map(quoted, write.values)),
            ", ".join([placeholder] * len(values)),
        )
        overriding = "" if table.dialect.is_sqlite else " OVERRIDING SYSTEM VALUE"
        return Sql(
            f"INSERT{strictly} INTO {target} ({columns}){overriding} VALUES ({placeholders})",
            values,
        )
    where = table.with_key(write.key)
    if write.now is ABSENT:
        return Sql(f"DELETE FROM {target} WHERE {where.text}", where.values)
    settings = dict.fromkeys(write.values, placeholder) | dict(table.on_update)
    listed = ", ".join(f"{quoted(name)} = {value}" for name, value in settings.items())
    return Sql(
        f"UPDATE{strictly} {target} SET {listed} WHERE {where.text}", [*values, *where.values]
    )


def _parameters(write: RowWrite) -> Iterable[Any]:
    for name, raw in write.values.items():
        is_array = write.table.info.columns[name].family == "array" and raw is not None
        yield array_literal(raw) if is_array else raw


def _dangling(write: RowWrite, foreign: ForeignKey, scope: RowImage) -> Sql:
    """Selects the row if what it refers to is not there."""
    quoted, placeholder = write.table.dialect.quoted, write.table.dialect.placeholder
    parent = [
        join_condition(foreign, write.table.dialect),
        *(f"p.{quoted(n)} = {placeholder}" for n in scope),
    ]
    present = " AND ".join(f"t.{quoted(name)} IS NOT NULL" for name in foreign.columns)
    where = write.table.with_key(write.key)
    return Sql(
        f"SELECT 1 FROM {foreign.child} t WHERE {where.text} AND {present} "
        f"AND NOT EXISTS (SELECT 1 FROM {foreign.parent} p WHERE {' AND '.join(parent)})",
        [*where.values, *scope.values()],
    )
