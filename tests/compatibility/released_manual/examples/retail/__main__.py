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


def run_task(start: sg.Snapshot[Shop], task: Task) -> dict[str, Any]:
    run = configure(ScriptedModel(json.dumps({"operations": task.operations})))
    result = sg.run_blocking(run, start, f"Carry out task {task.id}.", target=task.user_id)
    changed: dict[str, dict[str, Any]] = {}
    for change in result.changes:
        collection, key = change.path[:2]
        row = getattr(result.scene, collection)[key].model_dump_json(exclude_none=True)
        in_cents = json.loads(row, parse_float=lambda number: round(float(number), 2))
        changed.setdefault(collection, {})[key] = in_cents
    return {"id": task.id, "status": result.status, "changed": changed}


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.retail", description=__doc__)
    parser.add_argument("data_dir", type=Path, help="holds users.json, orders.json, products.json")
    parser.add_argument("tasks_file", type=Path, help="a JSON list of {id, user_id, operations}")
    arguments = parser.parse_args()
    try:
        tasks = TypeAdapter(list[Task]).validate_python(read_json(arguments.tasks_file))
        start = sg.Snapshot(load_shop(arguments.data_dir))
    except (OSError, ValueError) as error:
        parser.error(str(error))
    for task in tasks:
        print(json.dumps(run_task(start, task)))


if __name__ == "__main__":
    main()
