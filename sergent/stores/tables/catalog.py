"""What a database says of its tables, in one form for SQLite and PostgreSQL."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal, NamedTuple

Family = Literal[
    "bool", "int", "float", "decimal", "text", "bytes", "uuid", "enum", "json", "array",
    "datetime", "date", "time", "interval", "other", "any",
]  # fmt: skip
"""A column's kind of value. "other" is read and written as text, and "any" is SQLite's alone."""


class Column(NamedTuple):
    name: str
    declared: str
    """Its type, as the database writes it."""
    family: Family
    nullable: bool
    has_default: bool
    is_computed: bool
    length: int | None = None
    precision: int | None = None
    scale: int | None = None
    """The digits after the point, of a number or of a time's seconds."""
    bits: int = 64
    has_zone: bool = False
    labels: tuple[str, ...] = ()
    """The labels of an enum type."""
    is_native: bool = True
    """Whether the driver converts the type. If not, PostgreSQL is asked for it as text."""
    sequence: str | None = None


class ForeignKey(NamedTuple):
    name: str
    child: str
    """The table that refers, as it is written in a statement."""
    child_name: str
    columns: tuple[str, ...]
    parent: str
    referred: tuple[str, ...]
    parent_columns: tuple[str, ...]
    """All the columns of the parent table, to tell whether it has the scope's."""


class TableInfo(NamedTuple):
    name: str
    sql: str
    """As it is written in a statement."""
    columns: Mapping[str, Column]
    key: tuple[str, ...]
    uniques: tuple[tuple[str, ...], ...]
    """The columns of each unique index that has no expression."""
    has_other_uniques: bool
    """Whether a unique index is partial or has an expression, so that only the database knows."""
    outgoing: tuple[ForeignKey, ...]
    incoming: tuple[ForeignKey, ...]
    foreign_keys_version: object
    """A value that changes whenever the outgoing foreign keys do, and is quick to read again."""
    may_lock: bool = False
    """Whether this PostgreSQL role has the UPDATE privilege, which FOR UPDATE needs."""
    has_row_security: bool = False
    resolves_conflicts: bool = False
    """Whether SQLite was told to replace or ignore a row that breaks a constraint."""
    never_reuses_keys: bool = False
    defers_keys: bool = False
    """Whether SQLite checks some of its foreign keys only at COMMIT."""


class Listing(NamedTuple):
    """Every table and view in reach."""

    handles: Mapping[str, object]
    """By name: what the database's own catalog knows it by."""
    unusable: Mapping[str, str]
    """By name: why it can be no Table, such as "a view"."""
    elsewhere: Collection[str] = ()
    """The names that had to be given a schema."""
    short_names: Mapping[str, str] = {}
    """For the other tables: the bare name, by the name with its schema."""


def matching_name(wanted: str, names: Iterable[str]) -> str | None:
    """The same name, or the only one that differs just in case and underscores."""
    listed = list(names)
    if wanted in listed:
        return wanted
    alike = [name for name in listed if normalized_name(name) == normalized_name(wanted)]
    return alike[0] if len(alike) == 1 else None


def normalized_name(name: str) -> str:
    return name.casefold().replace("_", "")
