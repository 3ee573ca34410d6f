"""Finding a Scene's row by its name, and adding it if the Scene is new."""

import json
from collections.abc import Callable, Iterable
from typing import NamedTuple

import sqlalchemy as sa

from sergent.authority.snapshot import Version
from sergent.stores.database.database import Database
from sergent.stores.log.schema import SCHEMA, commits, new_stamp, scenes
from sergent.stores.log.snapshots import Header, put_snapshot
from sergent.stores.log.statements import Mark, Row

SOURCE_LAYOUT = "source"
"""The layout of a Source's log, whose snapshot has its *binding* and none of its rows.

The binding says which kind of Source, and which scope, the name belongs to.
"""
FOLDER_BINDING = '{"source": "folder"}'

_SELECT = sa.select(scenes).where(scenes.c.scene_id == sa.bindparam("wanted"))


class FirstSnapshot(NamedTuple):
    """What to store for a new Scene. The functions are called only if it is new."""

    layout: str
    upgrades: int
    defaults: Callable[[], str | None]
    text: Callable[[], Iterable[str]]


def open_scene(
    database: Database, name: str, initial: Version, first: FirstSnapshot, *, outbox: bool
) -> Row:
    """The Scene's row. This writes only to create the Scene, or to turn its outbox on."""

    def find(connection: sa.Connection) -> Row:
        return connection.execute(_SELECT, {"wanted": initial.scene_id}).first()

    def register(connection: sa.Connection) -> Row:
        shared = {"revision": initial.revision, "epoch": 0, "upgrades": first.upgrades}
        shared["stamp"] = new_stamp()
        new = database.insert(scenes).values(
            scene_id=initial.scene_id,
            name=json.dumps(name),
            origin=initial.origin,
            first_revision=initial.revision,
            upgraded_at=initial.revision,
            has_outbox=outbox,
            **shared,
        )
        key = connection.scalar(new.on_conflict_do_nothing().returning(scenes.c.id))
        if key is not None:
            header = Header(key, layout=first.layout, defaults=first.defaults(), **shared)
            put_snapshot(connection, header, text or first.text())
        elif outbox:
            ours = scenes.c.scene_id == initial.scene_id
            connection.execute(scenes.update().where(ours).values(has_outbox=True))
        return find(connection)

    database.ensure(SCHEMA)
    scene = database.read(find)
    text = [] if scene else list(first.text())  # made before the lock is taken
    if scene is None or (outbox and not scene.has_outbox):
        return database.write(register, idempotent=True)
    return scene


def has_scene(database: Database, scene_id: str) -> bool:
    """Whether `open_scene` would find it without writing."""
    return database.version_of(SCHEMA) == SCHEMA.version and database.read(
        lambda connection: connection.execute(_SELECT, {"wanted": scene_id}).first() is not None
    )


def has_committed(database: Database, origin: str, run_id: str) -> bool | None:
    """Whether the Run ID has committed, or `None` if this database lacks the history `origin`.

    It takes the Scene's lock, and so waits for any COMMIT that is under way.
    """

    def ask(connection: sa.Connection) -> bool | None:
        locking = sa.select(scenes.c.id).where(scenes.c.origin == origin).with_for_update()
        if (key := connection.scalar(locking)) is None:
            return None
        made = sa.exists().where(commits.c.scene == key, commits.c.run_id == run_id)
        return bool(connection.scalar(sa.select(made)))

    return database.write(ask, idempotent=True) if database.has(SCHEMA) else None


def mark_of(scene: Row) -> Mark:
    return Mark(scene.id, scene.revision, scene.stamp)
