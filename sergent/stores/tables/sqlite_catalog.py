"""Reading SQLite's catalog."""

import re
from collections.abc import Iterable
from functools import cache, partial
from itertools import groupby
from operator import itemgetter

from sergent.stores.tables.catalog import Column, Family, ForeignKey, Listing, TableInfo
from sergent.stores.tables.sql import Cursor, Dialect

_quoted = Dialect(is_sqlite=True).quoted

# A declared type is any text. The first pattern that is found in it decides.
_FAMILIES: tuple[tuple[str, Family], ...] = (
    ("INT", "int"),
    ("BOOL", "bool"),
    ("JSON", "json"),
    ("CHAR|CLOB|TEXT|UUID", "text"),
    ("BLOB|BINARY", "bytes"),
    ("REAL|FLOA|DOUB", "float"),
    ("DATETIME|TIMESTAMP", "datetime"),
    ("DATE", "date"),
    ("TIME", "time"),
    ("NUM|DEC|MONEY", "decimal"),
)
_FOREIGN_KEYS = """
    SELECT m.name, f.id, f."table", f."from", f."to"
    FROM sqlite_master m, pragma_foreign_key_list(m.name) f
    WHERE m.type = 'table' ORDER BY m.name, f.id, f.seq
"""
_UNIQUES = """
    SELECT l.name, i.name, l.partial OR i.name IS NULL
    FROM pragma_index_list(?) l, pragma_index_info(l.name) i
    WHERE l."unique" ORDER BY l.name, i.seqno
"""


def listing(cursor: Cursor) -> Listing:
    found = cursor.rows("SELECT name, type, sql FROM sqlite_master WHERE type IN ('table', 'view')")
    virtual = [name for name, _, text in found if text.upper().startswith("CREATE VIRTUAL")]
    unusable = {name: "a view" for name, kind, _ in found if kind == "view"}
    for name, _, text in found:
        # A virtual table creates shadow tables, and quotes their names with single quotes.
        if any(name == each or text.startswith(f"CREATE TABLE '{each}_") for each in virtual):
            unusable[name] = "a virtual table, or a part of one"
    handles = {name: text for name, _, text in found if not name.startswith("sqlite_")}
    return Listing(handles, unusable)


def describe(cursor: Cursor, known: Listing, names: Iterable[str]) -> dict[str, TableInfo]:
    wanted, columns_of = list(names), cache(partial(_columns, cursor))
    real_name = {name.lower(): name for name in known.handles}
    keys = []
    for (child, _), group in groupby(cursor.rows(_FOREIGN_KEYS), itemgetter(0, 1)):
        rows = list(group)
        parent = real_name.get(rows[0][2].lower())
        if parent is None or not (child in wanted or parent in wanted):
            continue
        theirs, their_key = columns_of(parent)
        spelt = {name.lower(): name for name in theirs}
        columns = tuple(row[3] for row in rows)
        referred = tuple(spelt.get(row[4].lower(), row[4]) for row in rows if row[4]) or their_key
        name = f"{child}({', '.join(columns)})"  # SQLite keeps no names for them
        if len(referred) == len(columns):  # or SQLite itself refuses each write
            keys.append(
                ForeignKey(
                    name, _quoted(child), child, columns, _quoted(parent), referred, (*theirs,)
                )
            )
    return {
        name: TableInfo(
            name,
            _quoted(name),
            *columns_of(name),
            *_uniques(cursor, name),
            outgoing=tuple(key for key in keys if key.child == _quoted(name)),
            incoming=tuple(key for key in keys if key.parent == _quoted(name)),
            foreign_keys_version=known.handles[name],
            resolves_conflicts=bool(re.search(r"(?i)ON\s+CONFLICT", str(known.handles[name]))),
            never_reuses_keys="AUTOINCREMENT" in str(known.handles[name]).upper(),
            defers_keys="DEFERRED" in str(known.handles[name]).upper(),
        )
        for name in wanted
    }


def foreign_keys_version(cursor: Cursor, table: TableInfo) -> object:
    found = cursor.rows(
        "SELECT sql FROM sqlite_master WHERE type = 'table' AND name = ?", [table.name]
    )
    return found and found[0][0]


def _uniques(cursor: Cursor, table: str) -> tuple[tuple[tuple[str, ...], ...], bool]:
    """See `TableInfo.uniques` and `has_other_uniques`."""
    rows = cursor.rows(_UNIQUES, [table])
    indexes = (tuple(row[1] for row in group) for _, group in groupby(rows, itemgetter(0)))
    return tuple(each for each in indexes if None not in each), any(row[2] for row in rows)


def _columns(cursor: Cursor, table: str) -> tuple[dict[str, Column], tuple[str, ...]]:
    """The columns by name, and the primary key."""
    rows = cursor.rows(
        'SELECT name, type, "notnull", dflt_value, pk, hidden FROM pragma_table_xinfo(?)', [table]
    )
    columns = {}
    for name, declared, required, default, key_place, hidden in rows:
        found = (family for pattern, family in _FAMILIES if re.search(pattern, declared.upper()))
        family: Family = next(found, "any")
        column = Column(
            name, declared, family, not (required or key_place), default is not None, hidden > 1
        )
        size, scale, *_ = *map(int, re.findall(r"\d+", declared.partition("(")[2])), 0, 0
        if size and family == "text":
            column = column._replace(length=size)
        elif size and family == "decimal":
            column = column._replace(precision=size, scale=scale)
        columns[name] = column
    return columns, tuple(row[0] for row in sorted(rows, key=itemgetter(4)) if row[4])
