"""One authority's commits to an application's tables. Each is one database transaction.

A commit takes its locks and the log's next revision, replays the plan on rows that it reads afresh,
writes the difference, and logs the images of those rows. The whole transaction starts again if the
tables were migrated, or if it gave up waiting for a row's lock.
"""

import random
import time
from collections.abc import Sequence
from functools import partial
from typing import Any

import sqlalchemy as sa

from sergent.authority.ledger import Decide, Entry, Erasure
from sergent.authority.rows import conflict_over, row_conflict
from sergent.authority.snapshot import Version
from sergent.authority.source import LeftOut, SourceCommit, SourceLedger
from sergent.errors import Failure
from sergent.scene.diff import exact_diff
from sergent.scene.equality import same
from sergent.scene.fetching import Fetched, fetch_scope
from sergent.scene.paths import ABSENT, value_at
from sergent.scene.source_scene import source_scene, with_rows
from sergent.scene.steps import DiffStep
from sergent.stores.database.database import check_still_open
from sergent.stores.log.details import entry_of
from sergent.stores.log.source_log import AlreadyCommitted, SourceLog, Written
from sergent.stores.log.statements import Row
from sergent.stores.tables.access import OpenCommit, TableAccess, Tables
from sergent.stores.tables.erasing import erase_images
from sergent.stores.tables.fetch import hidden_columns
from sergent.stores.tables.fields.sqlite_functions import add_functions
from sergent.stores.tables.images import (
    cannot_undo,
    dump_rows,
    load_rows,
    located,
    past_row,
    undone_images,
)
from sergent.stores.tables.locks import acquire_table_locks, is_lock_failure, table_lock_statement
from sergent.stores.tables.reader import TableReader
from sergent.stores.tables.refusals import refusal_for
from sergent.stores.tables.sql import Cursor
from sergent.stores.tables.writer import Writer

Rows = dict[tuple[str, Any], Any]
"""Rows, by their table's field and their key."""


class _RowLocked(Exception):
    """The transaction is rolled back, since another holds a row that it needs."""


class TablesLedger(SourceLedger):
    def __init__(self, scene_type: type, access: TableAccess, log: SourceLog) -> None:
        self.url, self.codec = access.database.url, log.codec
        self._scene_type, self._access, self._log = scene_type, access, log
        self._readers = {t.field: TableReader(access, t.field) for t in access.declaration.tables}
        self._lock_statement: tuple[Tables, str] | None = None

    def head(self) -> Version:
        return self._opened().head()._replace(value=self._scene())

    def oldest(self) -> int:
        return self._opened().first().revision

    def find(self, run_id: str) -> int | None:
        return self._opened().find(run_id)

    def commits_between(self, after: int, through: int) -> Sequence[SourceCommit]:
        return [self._source_commit(row) for row in self._opened().commits(after, through)]

    def _source_commit(self, commit: Row) -> SourceCommit:
        was: Rows = {}
        now: Rows = {}
        rows, values_left_out = load_rows(commit.changes), 0
        for row in rows:
            if found := located(row, self._access.tables()):
                table, place = found[0], (found[0].field, found[1])
                was[place], now[place] = past_row(table, row.before), past_row(table, row.after)
                values_left_out += sum(name not in table.selected for name in row.set)
        before = self._scene(was)
        after, steps = exact_diff(before, with_rows(before, now))
        left_out = LeftOut(len(rows) - len(was), values_left_out)
        return SourceCommit(entry_of(self.codec, commit, steps), lambda: (before, after), left_out)

    def undone(self, revision: int, head: Version) -> tuple[Any, Any]:
        commit = self._access.commit
        assert commit
        logged = self._log.to_undo(revision, commit.cursor.connection)
        made: Rows = {}
        unmade: Rows = {}
        commit.restored = {}
        for row in load_rows(logged.changes):
            if not (found := located(row, commit.tables)):
                raise cannot_undo(f"its rows of {row.table} are not in this Scene")
            table, place = found[0], (found[0].field, found[1])
            now = value_at(head.value, place)  # which fetches its image too
            current = commit.images.get(place, {})
            if table.is_reflected and table.hidden and row.before is None:
                # Nobody chose to hide these columns: they were added after it was reflected.
                current = {**hidden_columns(commit.cursor, table, found[1]), **current}
            after, before = undone_images(row, table, current)
            made[place], unmade[place] = past_row(table, after), past_row(table, before)
            # What its class does not read, such as a key in a JSON column, must be unchanged too.
            if (
                after
                and same(now, made[place])
                and not all(same(after[c], v) for c, v in current.items())
            ):
                conflict = row_conflict(
                    place, head.value, head.value, with_rows(head.value, unmade)
                )
                raise conflict_over([conflict], revision)
            commit.restored[place] = before or {}
        scene = self._scene(made)
        return scene, with_rows(scene, unmade)

    def write(
        self, head: Version, after: Any, steps: Sequence[DiffStep]
    ) -> tuple[Any, tuple[DiffStep, ...]]:
        commit = self._access.commit
        assert commit
        check_still_open(commit.cursor.connection)
        done = Writer(commit, self._access.declaration).write(head.value, after, steps)
        commit.logged = dump_rows(logged for _, _, logged in done)
        filled = {(w.table.field, w.key): row for w, row, _ in done if not same(w.now, row)}
        return exact_diff(head.value, with_rows(after, filled)) if filled else (after, tuple(steps))

    def append(self, run_id: str, decide: Decide, erases: Erasure | None = None) -> Entry | int:
        self._opened()  # opening may write, so it cannot wait for the transaction
        database = self._access.database
        deadline = time.monotonic() + database.timeout
        while True:
            try:
                commit = partial(self._commit, run_id, decide, erases)
                written = self._access.across_migrations(commit)
            except AlreadyCommitted as repeat:
                if repeat.ours is None:
                    return repeat.revision
                written = repeat.ours
            except _RowLocked:
                if time.monotonic() > deadline:
                    raise database.unavailable("another transaction holds a lock") from None
                time.sleep(random.uniform(0, 0.02))
                continue
            except Failure as failure:
                if failure.kind == "commit_unknown":
                    failure.metadata["run_id"] = run_id
                raise
            self._log.mark_committed(written)
            return written.entry

    def _commit(
        self, run_id: str, decide: Decide, erases: Erasure | None, tables: Tables
    ) -> Written:
        access = self._access
        sent: Written | None = None
        is_committing = False

        def attempt(transaction: sa.Connection) -> Written:
            nonlocal sent, is_committing
            is_committing = False
            commit = OpenCommit(self._begin(transaction, tables), tables)

            def on_head(head: Version) -> tuple[Entry, str]:
                with access.committing(commit), fetch_scope():
                    scene = self._scene()
                    entry, _ = decide(head._replace(value=scene), transaction)
                    if erases:
                        is_found = value_at(scene, erases.path) is not ABSENT
                        eraser = self._log.eraser(transaction)
                        erase_images(eraser, tables, erases.path, is_found=is_found)
                        return entry, dump_rows([])
                return entry, commit.logged

            try:
                sent = self._log.add(transaction, run_id, on_head, sent)
            except Exception as error:
                if is_lock_failure(error):
                    raise _RowLocked from None
                raise
            is_committing = True
            return sent

        try:
            return access.database.write(attempt, idempotent=True, foreign_keys=True)
        except sa.exc.DBAPIError as error:  # a deferred constraint is checked only now
            if is_committing and (refusal := refusal_for(error, "the commit")):
                raise refusal from None
            raise

    def _begin(self, transaction: sa.Connection, tables: Tables) -> Cursor:
        database, on_begin = self._access.database, self._access.declaration.on_begin
        if database.is_sqlite:
            add_functions(transaction)
            cursor = Cursor(transaction)
        else:
            if self._lock_statement is None or self._lock_statement[0] is not tables:
                self._lock_statement = tables, table_lock_statement(tables, database.timeout)
            cursor = Cursor(transaction, acquire_table_locks(transaction, self._lock_statement[1]))
        if on_begin:
            on_begin(transaction)
        return cursor

    def _opened(self) -> SourceLog:
        """The open log. The tables are bound first, so a wrong database is given no log."""
        self._access.tables()
        self._log.first()
        return self._log

    def _scene(self, rows: Rows | None = None) -> Any:
        """A Scene that has these rows already, and fetches any other from the database."""
        known: dict[str, Fetched] = {}
        for (field, key), row in (rows or {}).items():
            known.setdefault(field, Fetched({}, {})).rows[key] = row
        return source_scene(self._scene_type, self._readers, known)
