"""Reading PostgreSQL's catalog."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from sergent.stores.tables.catalog import Column, Family, ForeignKey, Listing, TableInfo
from sergent.stores.tables.sql import Cursor, Dialect

_quoted = Dialect(is_sqlite=False).quoted

_NATIVE: dict[str, Family] = {
    "bool": "bool",
    **dict.fromkeys(("int2", "int4", "int8"), "int"),
    **dict.fromkeys(("float4", "float8"), "float"),
    "numeric": "decimal",
    **dict.fromkeys(("text", "varchar"), "text"),
    "bytea": "bytes",
    **dict.fromkeys(("timestamp", "timestamptz"), "datetime"),
    "date": "date",
    "time": "time",
    "interval": "interval",
}
_BY_NAME: dict[str, Family] = {"uuid": "uuid", "json": "json", "jsonb": "json"}
_BY_CATEGORY: dict[str, Family] = {"S": "text", "E": "enum", "A": "array"}
_BITS = {"int2": 16, "int4": 32, "float4": 32}
_UNUSABLE = {"v": "a view", "m": "a materialized view", "f": "a foreign table"}

_LISTING = """SELECT c.oid::bigint, n.nspname::text, c.relname::text, c.relkind::text,
        pg_table_is_visible(c.oid), c.relispartition,
        c.relkind = 'r' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid)
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
        AND n.nspname !~ '^pg_' AND n.nspname <> 'information_schema'
    ORDER BY c.relname"""
_FOREIGN_KEYS_VERSION = """SELECT string_agg(oid::text, ' ' ORDER BY oid) FROM pg_constraint
    WHERE conrelid = {} AND contype = 'f'"""
_TABLES = f"""SELECT c.oid::bigint, n.nspname::text, c.relname::text,
        has_any_column_privilege(c.oid, 'UPDATE'), c.relrowsecurity,
        ({_FOREIGN_KEYS_VERSION.format("c.oid")})
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = ANY(%s::oid[])"""
# A key that refers to a partition refers to rows of the whole table.
_FOREIGN_KEYS = """SELECT conname::text, conrelid::bigint, conkey, confrelid::bigint, confkey,
        whole::bigint
    FROM pg_constraint, coalesce(pg_partition_root(confrelid)::oid, confrelid) whole
    WHERE contype = 'f' AND conparentid = 0
        AND (conrelid = ANY(%s::oid[]) OR whole = ANY(%s::oid[]))
    ORDER BY conname, conrelid"""
_UNIQUES = """SELECT indrelid::bigint, indisprimary,
        CASE WHEN indexprs IS NULL AND indisunique THEN (indkey::int2[])[0:indnkeyatts - 1] END,
        indpred IS NOT NULL
    FROM pg_index WHERE (indisunique OR indisexclusion) AND indrelid = ANY(%s::oid[])
    ORDER BY indexrelid"""
# A domain counts as the type that it is over.
_COLUMNS = """SELECT a.attrelid::bigint, a.attnum, a.attname::text,
        format_type(a.atttypid, a.atttypmod), t.typname::text, t.typcategory::text,
        greatest(a.atttypmod, own.typtypmod), a.attnotnull OR own.typnotnull,
        a.atthasdef OR a.attidentity <> '' OR own.typdefault IS NOT NULL, a.attgenerated <> '',
        ARRAY(SELECT enumlabel::text FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
        (SELECT s.oid::bigint::text FROM pg_class s WHERE s.relkind = 'S' AND s.oid IN (
            SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND deptype = 'i'
                AND refobjid = a.attrelid AND refobjsubid = a.attnum
            UNION SELECT p.refobjid FROM pg_attrdef d JOIN pg_depend p ON p.objid = d.oid
                WHERE d.adrelid = a.attrelid AND d.adnum = a.attnum
                AND p.classid = 'pg_attrdef'::regclass) LIMIT 1)
    FROM pg_attribute a JOIN pg_type own ON own.oid = a.atttypid
        JOIN pg_type t ON t.oid = CASE own.typtype WHEN 'd' THEN own.typbasetype ELSE own.oid END
    WHERE a.attrelid = ANY(%s::oid[]) AND a.attnum > 0 AND NOT a.attisdropped
    ORDER BY a.attrelid, a.attnum"""


def listing(cursor: Cursor) -> Listing:
    handles, unusable, elsewhere, short_names = {}, {}, set(), {}
    for oid, schema, name, kind, is_visible, is_partition, has_heirs in cursor.rows(_LISTING):
        if is_visible:
            short_names[f"{schema}.{name}"] = name
        else:
            elsewhere.add(name := f"{schema}.{name}")
        handles[name] = oid
        if is_partition or kind in _UNUSABLE:
            unusable[name] = _UNUSABLE.get(kind, "a partition of another table")
        # Its rows may belong to a child table, with columns that no undo would bring back.
        elif has_heirs:
            unusable[name] = "a table that others inherit from"
    return Listing(handles, unusable, elsewhere, short_names)


def describe(cursor: Cursor, known: Listing, names: Iterable[str]) -> dict[str, TableInfo]:
    wanted = {name: known.handles[name] for name in names}
    oids = list(wanted.values())
    references = cursor.rows(_FOREIGN_KEYS, [oids, oids])
    related = [*oids, *(oid for row in references for oid in (row[1], row[3], row[5]))]
    tables = {row[0]: row for row in cursor.rows(_TABLES, [related])}
    sql = {oid: f"{_quoted(row[1])}.{_quoted(row[2])}" for oid, row in tables.items()}
    columns: dict[object, dict[int, Column]] = defaultdict(dict)
    for oid, number, *facts in cursor.rows(_COLUMNS, [related]):
        columns[oid][number] = _column(facts)

    def named(oid: object, numbers: Iterable[int]) -> tuple[str, ...]:
        return tuple(columns[oid][number].name for number in numbers)

    keys = [
        ForeignKey(
            name=name,
            child=sql[child],
            child_name=tables[child][2],
            columns=named(child, own),
            parent=sql[whole],
            referred=named(parent, theirs),
            parent_columns=named(parent, columns[parent]),
        )
        for name, child, own, parent, theirs, whole in references
    ]
    uniques: dict[object, list[Any]] = defaultdict(list)
    for oid, *facts in cursor.rows(_UNIQUES, [oids]):
        uniques[oid].append(facts)
    return {
        name: TableInfo(
            name,
            sql[oid],
            {column.name: column for column in columns[oid].values()},
            key=next((named(oid, numbers) for is_key, numbers, _ in uniques[oid] if is_key), ()),
            uniques=tuple(named(oid, numbers) for _, numbers, _ in uniques[oid] if numbers),
            has_other_uniques=any(partial or not numbers for _, numbers, partial in uniques[oid]),
            outgoing=tuple(key for key in keys if key.child == sql[oid]),
            incoming=tuple(key for key in keys if key.parent == sql[oid]),
            foreign_keys_version=tables[oid][5],
            may_lock=tables[oid][3],
            has_row_security=tables[oid][4],
        )
        for name, oid in wanted.items()
    }


def foreign_keys_version(cursor: Cursor, table: TableInfo) -> object:
    name = table.sql.replace("%%", "%")
    return cursor.rows(_FOREIGN_KEYS_VERSION.format("%s::regclass"), [name])[0][0]


def _column(facts: Sequence[Any]) -> Column:
    name, declared, base, category, modifier = facts[:5]
    required, has_default, is_computed, labels, sequence = facts[5:]
    family = _NATIVE.get(base) or _BY_NAME.get(base) or _BY_CATEGORY.get(category, "other")
    column = Column(
        name,
        declared,
        family,
        nullable=not required,
        has_default=has_default,
        is_computed=is_computed,
        bits=_BITS.get(base, 64),
        has_zone=base == "timestamptz",
        labels=tuple(labels),
        is_native=base in _NATIVE,
        sequence=sequence,
    )
    # The modifier is what stands in brackets after the type, packed as each type sees fit.
    if modifier < 0:
        return column
    if base in ("varchar", "bpchar"):
        return column._replace(length=modifier - 4)
    if base == "numeric":
        scale = (((modifier - 4) & 0x7FF) ^ 0x400) - 0x400
        return column._replace(precision=(modifier - 4) >> 16, scale=scale)
    return column._replace(scale=modifier) if family in ("datetime", "time") else column
