"""Erasing a row from the log of an application's tables."""

from functools import cache

import sqlalchemy as sa

from sergent.authority.history_rewrite import prune_first
from sergent.scene.paths import Path
from sergent.stores.log.erasing import Eraser, search_text_for
from sergent.stores.tables.access import Tables
from sergent.stores.tables.images import LoggedRow, dump_rows, load_rows, located


def erase_images(eraser: Eraser, tables: Tables, path: Path, *, is_found: bool) -> None:
    def is_erased(row: LoggedRow) -> bool:
        return (found := located(row, tables)) is not None and (
            found[0].field,
            found[1],
        ) == path

    def may_be_it(row: LoggedRow) -> bool:
        """A migration may have renamed its table, or its key's column."""
        if located(row, tables) or path[0] not in tables:
            return False
        name = tables[path[0]].info.name
        return row.table == name or (is_erased(row._replace(table=name)) and is_gone(row.table))

    is_gone = cache(lambda name: not sa.inspect(eraser.transaction).has_table(name))
    changes, lost_until = {}, None
    for revision, text in eraser.commits_with(search_text_for(path[-1])):
        rows = load_rows(text)
        if revision > eraser.scene.first_revision and any(map(may_be_it, rows)):
            lost_until = revision
        if len(kept := [row for row in rows if not is_erased(row)]) < len(rows):
            changes[revision] = dump_rows(kept)
    if lost_until:
        raise prune_first(path, "the log has rows of a table or key that has gone", lost_until)
    eraser.finish([path], changes, changes.keys(), is_found=is_found)
