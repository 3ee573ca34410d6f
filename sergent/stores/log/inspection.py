"""Reads stored Scenes for the `sergent store` commands: without classes, and without writing.

Unlike `Log`, this must work on tables that have not been migrated. So it asks only for the columns
that every format has.
"""

import json
from collections.abc import Callable, Sequence
from datetime import datetime
from typing import Literal, NamedTuple, TypeVar

import sqlalchemy as sa

from sergent.errors import Reject
from sergent.stores.database.database import Database
from sergent.stores.database.errors import damaged
from sergent.stores.log.details import revision_at
from sergent.stores.log.opening import FOLDER_BINDING, SOURCE_LAYOUT
from sergent.stores.log.schema import SCHEMA, commits, outbox, pieces, scenes, snapshots
from sergent.stores.log.statements import Row
from sergent.stores.schemas import file_versions, has_table

T = TypeVar("T")

_SCENES = sa.select(
    *scenes.c["id", "scene_id", "name", "origin", "first_revision", "revision", "upgrades"]
)
_COMMITS = sa.select(*commits.c["revision", "epoch", "run_id", "changes", "details"])
_HEADERS = sa.select(*snapshots.c["revision", "epoch", "upgrades", "layout", "size"])

Kind = Literal["scene", "tables", "folder"]


class Summary(NamedTuple):
    name: str
    scene_id: str
    kind: Kind
    oldest: int
    latest: int
    size: int
    """The characters in its commits, snapshots and file versions."""
    queued_effects: int


class Inspector:
    """Reads one Scene's rows as of one instant, so no commit, prune or erase is seen half done."""

    def __init__(self, connection: sa.Connection, scene: Row) -> None:
        self.connection, self.scene = connection, scene

    def commits(self, after: int, through: int) -> Sequence[Row]:
        """The commits in a range, oldest first. In a damaged history some may be missing."""
        query = _COMMITS.filter_by(scene=self.scene.id).order_by(commits.c.revision)
        between = commits.c.revision > after, commits.c.revision <= through
        return self.connection.execute(query.where(*between)).all()

    def all_commits(self, after: int, through: int) -> Sequence[Row]:
        """As `commits`, but a missing one fails as `store_damaged`."""
        rows = self.commits(after, through)
        if len(rows) < through - after:
            raise damaged("The history lacks commits")
        return rows

    def snapshots(self, start: Row = None, limit: int | None = None) -> Sequence[Row]:
        """The headers of the snapshots that are not pruned, oldest first, from `start` on."""
        c = snapshots.c
        kept = [c.scene == self.scene.id, c.revision >= self.scene.first_revision, c.size > 0]
        if start:
            kept += c.revision >= start.revision, c.epoch >= start.epoch
        query = _HEADERS.where(*kept).order_by(c.revision, c.epoch).limit(limit)
        return self.connection.execute(query).all()

    def text_of(self, snapshot: Row) -> str:
        """The snapshot's text, which is short of its `size` if pieces are missing."""
        read, place = (
            self.connection.scalars,
            {"scene": self.scene.id, "revision": snapshot.revision},
        )
        end = sa.select(snapshots.c.value).filter_by(**place, epoch=snapshot.epoch)
        token = end.with_only_columns(snapshots.c.pieces).scalar_subquery()
        rest = sa.select(pieces.c.text).filter_by(**place, token=token).order_by(pieces.c.number)
        return "".join([*(read(rest) if has_table(self.connection, pieces) else ()), *read(end)])

    def kind(self) -> Kind:
        is_binding = snapshots.c.layout == SOURCE_LAYOUT, snapshots.c.size > 0
        query = sa.select(snapshots.c.value).filter_by(scene=self.scene.id).where(*is_binding)
        binding = self.connection.scalar(query.limit(1))
        if binding is None:
            return "scene"
        return "folder" if binding == FOLDER_BINDING else "tables"

    def revision_at(self, time: datetime) -> int:
        return revision_at(self.scene, time, self.all_commits)

    def summary(self) -> Summary:
        scene, length = self.scene, sa.func.length

        def total(of: sa.ColumnElement[int], **which: object) -> int:
            return int(self.connection.scalar(sa.select(sa.func.sum(of)).filter_by(**which)) or 0)

        size = total(length(commits.c.changes) + length(commits.c.details), scene=scene.id)
        size += total(snapshots.c.size, scene=scene.id)
        if has_table(self.connection, file_versions):
            size += total(length(file_versions.c.body), origin=scene.origin)
        count = sa.select(sa.func.count()).where(outbox.c.scene == scene.id)
        return Summary(
            json.loads(scene.name),
            scene.scene_id,
            self.kind(),
            scene.first_revision,
            scene.revision,
            size,
            queued_effects=self.connection.scalar(count) or 0,
        )


class Deleted(Reject):
    """The Scene was deleted between two reads."""


def scene_rows(database: Database) -> dict[str, Row]:
    """The row of each Scene, by its name and sorted."""
    if database.version_of(SCHEMA) is None:
        return {}
    rows = database.read(lambda connection: connection.execute(_SCENES).all())
    try:
        return dict(sorted((json.loads(row.name), row) for row in rows))
    except (ValueError, TypeError):
        raise damaged("The name of a Scene cannot be read") from None


def inspect_scene(database: Database, scene: Row, work: Callable[[Inspector], T]) -> T:
    """Call `work` on the Scene's rows as they are at one instant. It should only fetch."""

    def read(connection: sa.Connection) -> T:
        now = connection.execute(_SCENES.filter_by(id=scene.id, origin=scene.origin)).first()
        if now is None:
            raise Deleted("The Scene was deleted meanwhile.", kind="not_found")
        return work(Inspector(connection, now))

    return database.read_consistently(read)


def needs_migration(database: Database) -> bool:
    return database.version_of(SCHEMA) not in (None, SCHEMA.version)
