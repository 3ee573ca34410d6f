"""A Run on the retail shop, beside one deep copy of it: `python -m benchmarks.retail DATA_DIR`."""

import asyncio
import copy
import json
import sys
from itertools import cycle
from pathlib import Path

import sergent as sg
from benchmarks.interleave import median_microseconds
from benchmarks.workload import Contender
from examples.retail.operations import configure
from examples.retail.shop import load_shop, read_json
from sergent.testing import FunctionModel


async def main(folder: Path) -> None:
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


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
