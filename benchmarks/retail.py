"""The retail shop: `python -m benchmarks.retail DATA_DIR`.

It times a Run beside one deep copy of the shop. Then it checks each task's rows in memory, on
SQLite and on a PostgreSQL that it starts, and fails if any are not the expected ones.
"""

import asyncio
import copy
import json
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing
from itertools import cycle
from pathlib import Path
from typing import Any

import sergent as sg
from benchmarks.interleave import median_microseconds
from benchmarks.workload import Contender
from examples.retail.__main__ import Task, run_task
from examples.retail.operations import configure
from examples.retail.shop import Shop, load_shop, read_json
from examples.retail.tables import JSON, create_tables, metadata, open_shop
from sergent.stores import SqlStore
from sergent.testing import FunctionModel
from tests.postgres import Postgres, find_binaries
from tests.tables.application import connect


async def time_runs(folder: Path) -> None:
    shop = load_shop(folder)
    start, plain = sg.Snapshot(shop), shop.model_dump()
    tasks = [t for t in read_json(folder / "tasks.json") if t["expected"]["status"] == "success"]

    def runs(**changes: object) -> Contender:
        replies = cycle([json.dumps({"operations": task["operations"]}) for task in tasks])
        customers = cycle([task["user_id"] for task in tasks])
        run = configure(FunctionModel(lambda _: next(replies))).evolve(**changes)

        async def run_once() -> None:
            result = await sg.invoke_run(run, start, "Help me.", target=next(customers))
            assert result.committed

        return Contender(run_once, lambda: None)

    async def deep_copy() -> None:
        copy.deepcopy(plain)

    times = await median_microseconds(
        {
            "a Run, with the view of one customer": runs(),
            "a Run, with a fixed view": runs(view=lambda scene, context: "A shop."),
            "one deepcopy of the shop as dicts": Contender(deep_copy, lambda: None),
        }
    )
    for name, microseconds in times.items():
        print(f"{name:<40}{microseconds:10,.0f} us{max(times.values()) / microseconds:8.0f}x")


def dump(connection: Any) -> dict[tuple[str, str], tuple[Any, ...]]:
    """Every row as a plain connection gives it, with JSON as text, by its table and key."""
    found = {}
    for name, table in metadata.tables.items():
        columns = (f"CAST({c.name} AS text)" if c.type is JSON else c.name for c in table.columns)
        for row in connection.execute(f"SELECT {', '.join(columns)} FROM {name}"):
            found[name, row[0]] = row
    return found


def as_in_tasks(table: str, row: tuple[Any, ...]) -> Any:
    """With no nulls and in whole cents. A user does not hold its own key."""
    fields = {
        column.name: json.loads(value) if column.type is JSON else value
        for column, value in zip(metadata.tables[table].columns, row, strict=True)
        if value is not None and (table, column.name) != ("users", "user_id")
    }
    return json.loads(json.dumps(fields, default=float), parse_float=lambda n: round(float(n), 2))


def on_tables(url: str, start: Shop, tasks: list[Task]) -> Iterator[dict[str, Any]]:
    """Each task's status, with the rows that differ in the database afterwards."""
    create_tables(url, start)
    with SqlStore(url) as store, closing(connect(url)) as connection:
        shop, before = open_shop(store), dump(connection)
        for task in tasks:
            status, after = run_task(shop, task)["status"], dump(connection)
            assert after.keys() == before.keys(), f"task {task.id} added or removed rows"
            changed: dict[str, dict[str, Any]] = {}
            for (table, key), row in after.items() - before.items():
                changed.setdefault(table, {})[key] = as_in_tasks(table, row)
            yield {"status": status, "changed": changed}
            if changed:
                shop.undo(shop.read().revision)
                assert dump(connection) == before, f"the undo of task {task.id} left a trace"


def check_tasks(folder: Path) -> bool:
    shop, given = load_shop(folder), read_json(folder / "tasks.json")
    tasks, start = [Task(**task) for task in given], sg.Snapshot(shop)
    outcomes = {"in memory": [run_task(start, task) for task in tasks]}
    with tempfile.TemporaryDirectory() as scratch:
        outcomes["on SQLite"] = list(on_tables(f"sqlite:///{scratch}/shop.db", shop, tasks))
    if binaries := find_binaries():
        with Postgres(binaries) as server:
            outcomes["on PostgreSQL"] = list(on_tables(server.new_database(), shop, tasks))
    else:
        print("PostgreSQL is not installed, and is not checked.")
    all_right = True
    for where, found in outcomes.items():
        wrong = [
            task["id"]
            for task, outcome in zip(given, found, strict=True)
            if any(outcome[part] != task["expected"][part] for part in ("status", "changed"))
        ]
        refused = sum(outcome["status"] != "success" for outcome in found)
        rows = sum(len(rows) for outcome in found for rows in outcome["changed"].values())
        print(
            f"{where:<16}{len(tasks) - len(wrong)} of {len(tasks)} tasks as expected, "
            f"{refused} refused, {rows} rows changed" + (f". Wrong: {wrong}" if wrong else "")
        )
        all_right &= not wrong
    return all_right


if __name__ == "__main__":
    asyncio.run(time_runs(Path(sys.argv[1])))
    sys.exit(0 if check_tasks(Path(sys.argv[1])) else 1)
