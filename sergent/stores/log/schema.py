"""The tables of stored Scenes. Only a prune or an erase changes a commit or a snapshot.

A Scene's `id` and a revision do not identify a commit for certain, because after a restore from a
backup other commits take the same numbers. So each commit draws a random *stamp*, and so does each
snapshot that is written for new classes.
"""

import secrets
from typing import Any

import sqlalchemy as sa

from sergent.stores.database.database import Schema

_tables = sa.MetaData()
_Number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


# A writer locks its Scene's row, which extends the commit lock across processes.
scenes = sa.Table(
    "sergent_scenes",
    _tables,
    sa.Column("id", _Number, primary_key=True),
    sa.Column("scene_id", sa.Text, nullable=False, unique=True),
    _required("name", sa.Text),  # as JSON, since any text is a name
    _required("origin", sa.Text),
    _required("first_revision", _Number),
    _required("revision", _Number),
    # An erase starts an epoch, and so do new classes. Every process then reloads.
    _required("epoch", sa.Integer),
    _required("upgrades", sa.Integer),  # how many upgrade functions it has been through
    _required("upgraded_at", _Number),  # commits up to this revision predate the last of them
    _required("has_outbox", sa.Boolean),
    # The latest stamp, so that a process that is up to date need read only this row.
    _required("stamp", _Number),
)

commits = sa.Table(
    "sergent_commits",
    _tables,
    sa.Column("scene", _Number, primary_key=True, autoincrement=False),
    sa.Column("revision", _Number, primary_key=True, autoincrement=False),
    _required("run_id", sa.Text),
    _required("epoch", sa.Integer),
    _required("layout", sa.Text),  # a digest of the writer's declared types
    _required("stamp", _Number),
    _required("changes", sa.Text),
    _required("details", sa.Text),  # who wrote it and when, its Operations, effects and metadata
    sa.UniqueConstraint("scene", "run_id"),
    sqlite_with_rowid=False,
)

snapshots = sa.Table(
    "sergent_snapshots",
    _tables,
    sa.Column("scene", _Number, primary_key=True, autoincrement=False),
    sa.Column("revision", _Number, primary_key=True, autoincrement=False),
    sa.Column("epoch", sa.Integer, primary_key=True, autoincrement=False),
    _required("upgrades", sa.Integer),
    _required("layout", sa.Text),
    _required("size", _Number),
    _required("stamp", _Number),
    # The last piece of its text. A pruned snapshot has no text, and a size of 0.
    _required("value", sa.Text),
    sa.Column("pieces", _Number),  # the token of its earlier pieces, if it has any
    sa.Column("defaults", sa.Text),  # the fields that its writers' classes give a default, as JSON
)

pieces = sa.Table(
    "sergent_snapshot_pieces",
    _tables,
    sa.Column("scene", _Number, primary_key=True, autoincrement=False),
    sa.Column("revision", _Number, primary_key=True, autoincrement=False),
    sa.Column("token", _Number, primary_key=True, autoincrement=False),
    sa.Column("number", sa.Integer, primary_key=True, autoincrement=False),
    _required("text", sa.Text),
)

outbox = sa.Table(
    "sergent_outbox",
    _tables,
    sa.Column("id", _Number, primary_key=True),
    _required("scene", _Number),
    _required("revision", _Number),
    _required("stamp", _Number),
    _required("effect_id", sa.Text),
    _required("data", sa.Text),
    _required("attempts", sa.Integer),
    sa.Column("due", sa.Double),  # seconds since 1970, or NULL once it is set aside
    sa.Column("error", sa.Text),  # as JSON
    sa.Index("sergent_outbox_due", "due", "id"),
    sqlite_autoincrement=True,  # a late dispatcher must not mistake a new row for its own
)


def new_stamp() -> int:
    return secrets.randbits(63)


def _add_stamps(transaction: sa.Connection) -> None:
    """Format 1 to 2. All older rows share one stamp, as a column default, so none is rewritten."""
    column = f"stamp BIGINT NOT NULL DEFAULT {new_stamp()}"
    for table in (scenes, commits, snapshots, outbox):
        transaction.exec_driver_sql(f"ALTER TABLE {table.name} ADD COLUMN {column}")
    # Every commit of format 1 reads this column, so a process that was left running makes no more.
    transaction.exec_driver_sql("ALTER TABLE sergent_scenes RENAME COLUMN outbox TO has_outbox")


def _add_pieces(transaction: sa.Connection) -> None:
    for column in ("pieces BIGINT", "defaults TEXT"):
        transaction.exec_driver_sql(f"ALTER TABLE {snapshots.name} ADD COLUMN {column}")
    pieces.create(transaction)


SCHEMA = Schema("scenes", 3, _tables, [_add_stamps, _add_pieces])
