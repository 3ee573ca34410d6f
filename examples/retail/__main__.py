"""Runs each task from the same starting state, and prints a JSON line for each."""

import argparse
import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, TypeAdapter

import sergent as sg
from examples.retail.operations import configure
from examples.retail.shop import Shop, load_shop, read_json
from sergent.testing import ScriptedModel


class Task(BaseModel):
    id: int | str
    user_id: str
    operations: list[Any]


def run_task(shop: sg.Snapshot[Shop] | sg.SharedSceneAuthority[Shop], task: Task) -> dict[str, Any]:
    run = configure(ScriptedModel(json.dumps({"operations": task.operations})))
    result = sg.run_blocking(run, shop, f"Carry out task {task.id}.", target=task.user_id)
    changed: dict[str, dict[str, Any]] = {}
    for change in result.changes:
        collection, key = change.path[:2]
        row = getattr(result.scene, collection)[key].model_dump_json(exclude_none=True)
        in_cents = json.loads(row, parse_float=lambda number: round(float(number), 2))
        changed.setdefault(collection, {})[key] = in_cents
    return {"id": task.id, "status": result.status, "changed": changed}


def run_on_tables(url: str, start: Shop, tasks: list[Task]) -> None:
    # In memory, the example needs no SQLAlchemy.
    from sqlalchemy.exc import DBAPIError

    from examples.retail.tables import create_tables, open_shop
    from sergent.stores import SqlStore

    with SqlStore(url) as store:
        try:
            create_tables(url, start)
        except DBAPIError as error:
            raise ValueError(f"The tables could not be made: {error.orig}") from None
        shop = open_shop(store)
        for task in tasks:
            before = shop.read().revision
            print(json.dumps(run_task(shop, task)))
            if (revision := shop.read().revision) != before:
                shop.undo(revision)


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.retail", description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds users.json, orders.json, products.json")
    parser.add_argument("tasks_file", type=Path, help="a JSON list of {id, user_id, operations}")
    parser.add_argument(
        "--database",
        metavar="URL",
        help="an empty SQLite or PostgreSQL database to put the shop in; each task is undone",
    )
    arguments = parser.parse_args()
    try:
        tasks = TypeAdapter(list[Task]).validate_python(read_json(arguments.tasks_file))
        shop = load_shop(arguments.data_dir)
        if arguments.database:
            run_on_tables(arguments.database, shop, tasks)
            return
    except (OSError, ValueError) as error:
        parser.error(str(error))
    start = sg.Snapshot(shop)
    for task in tasks:
        print(json.dumps(run_task(start, task)))


if __name__ == "__main__":
    main()
