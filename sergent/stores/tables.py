"""The tables of stored Scenes. Rows of commits and snapshots are only ever added."""

from typing import Any

import sqlalchemy as sa

from sergent.stores.database import Schema

_tables = sa.MetaData()
_Number = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def _required(name: str, kind: Any) -> sa.Column[Any]:
    return sa.Column(name, kind, nullable=False)


# A writer locks its Scene's row, which makes the turn hold across processes.
scenes = sa.Table(
    "sergent_scenes",
    _tables,
    sa.Column("id", _Number, primary_key=True),
    sa.Column("scene_id", sa.Text, nullable=False, unique=True),
    _required("name", sa.Text),  # as JSON, since any text is a name
    _required("origin", sa.Text),
    _required("first_revision", _Number),
    _required("revision", _Number),
    # An epoch starts with a snapshot in the shape of new classes. Every process then reloads.
    _required("epoch", sa.Integer),
    _required("upgrades", sa.Integer),  # how many upgrade functions it has been through
    _required("upgraded_at", _Number),  # commits up to this revision predate the last of them
    _required("outbox", sa.Boolean),
)

commits = sa.Table(
    "sergent_commits",
    _tables,
    sa.Column("scene", _Number, primary_key=True, autoincrement=False),
    sa.Column("revision", _Number, primary_key=True, autoincrement=False),
    _required("run_id", sa.Text),
    _required("epoch", sa.Integer),
    _required("layout", sa.Text),  # a digest of the writer's declared types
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
    _required("value", sa.Text),
)

outbox = sa.Table(
    "sergent_outbox",
    _tables,
    sa.Column("id", _Number, primary_key=True),
    _required("scene", _Number),
    _required("revision", _Number),
    _required("effect_id", sa.Text),
    _required("data", sa.Text),
    _required("attempts", sa.Integer),
    sa.Column("due", sa.Double),  # seconds since 1970, or NULL once it is set aside
    sa.Column("error", sa.Text),  # as JSON
    sa.Index("sergent_outbox_due", "due", "id"),
    sqlite_autoincrement=True,  # a late dispatcher must not mistake a new row for its own
)

SCHEMA = Schema("scenes", 1, _tables)
