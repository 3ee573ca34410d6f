"""The Scenes of a database by name: finding one to change it, and deleting one."""

import sqlalchemy as sa

from sergent.errors import Reject
from sergent.ids import derived_id
from sergent.stores.database.database import Database
from sergent.stores.log.chosen_defaults import drop_chosen_defaults
from sergent.stores.log.schema import SCHEMA, commits, outbox, pieces, scenes, snapshots
from sergent.stores.log.statements import Row
from sergent.stores.schemas import file_versions, has_table, proposals, web_runs


def scene_named(database: Database, name: str) -> Row:
    if not isinstance(name, str):
        raise TypeError(f"A Scene's name is text, not {name!r}.")
    query = sa.select(scenes).where(scenes.c.scene_id == derived_id("scene", name))
    if database.has(SCHEMA) and (row := database.read(lambda c: c.execute(query).first())):
        return row
    message = f"There is no Scene named {name!r} in {database.where}. See store.scenes()."
    raise Reject(message, kind="not_found")


def delete_scene(database: Database, scene: Row) -> None:
    def delete(transaction: sa.Connection) -> None:
        ours = scenes.delete().filter_by(id=scene.id, origin=scene.origin)
        if not transaction.execute(ours).rowcount:  # it waits for any writer
            return
        for table in (commits, snapshots, pieces, outbox):
            transaction.execute(table.delete().filter_by(scene=scene.id))
        for table, column in (
            (proposals, "scene_id"),
            (web_runs, "scene_id"),
            (file_versions, "origin"),
        ):
            if has_table(transaction, table):
                transaction.execute(table.delete().where(table.c[column] == getattr(scene, column)))
        drop_chosen_defaults(transaction, scene.origin)

    database.write(delete, idempotent=True)
