"""The engine against its peers. It needs the environment that `make bench` creates."""

import asyncio
import gc
import statistics
import subprocess
import sys
import tempfile
import tracemalloc

import sergent as sg
from benchmarks import peers
from benchmarks.interleave import median_microseconds, report
from benchmarks.workload import (
    PROMPT,
    DictBoard,
    Script,
    TableBoard,
    configure,
    make_cards,
    sergent,
)

SIZES = (10, 1_000, 100_000)
PEERS = {
    "sergent-py, no clone": lambda size: peers.reference(size, deep_clone=False),
    "pydantic-ai, in place": peers.pydantic_ai_in_place,
    "LangGraph, checkpointed": peers.langgraph_checkpointed,
}
OURS = {
    "Sergent, Table": sergent,
    "Sergent, Table, record read": lambda size: sergent(size, read_record=True),
}
SMALL_ONLY = {
    "Sergent, dict": lambda size: sergent(size, DictBoard),
    "sergent-py, deep clone": lambda size: peers.reference(size, deep_clone=True),
}


async def speed() -> list[bool]:
    contenders = {
        (name, size): make(size) for name, make in (OURS | PEERS).items() for size in SIZES
    }
    contenders |= {
        (name, size): make(size) for name, make in SMALL_ONLY.items() for size in SIZES[:2]
    }
    times = await median_microseconds(contenders)
    print(f"{'CPU microseconds per Run, by cards':<36}" + "".join(f"{size:>12,}" for size in SIZES))
    for name in OURS | PEERS | SMALL_ONLY:
        print(
            f"{name:<36}" + "".join(f"{times[name, n]:12,.0f}" for n in SIZES if (name, n) in times)
        )
    print()
    met = []
    for name, target in zip(OURS, (5, 3), strict=True):
        for size in SIZES:
            ratio = min(times[peer, size] for peer in PEERS) / times[name, size]
            met.append(report(f"fastest peer / {name}, {size:,} cards", ratio, at_least=target))
    growth = times["Sergent, Table", 100_000] / times["Sergent, Table", 10]
    plain = times["sergent-py, deep clone", 1_000] / times["Sergent, dict", 1_000]
    return [
        *met,
        report("100,000 cards / 10 cards", growth, at_most=1.5),
        report("sergent-py, deep clone / Sergent, dict, 1,000 cards", plain, at_least=16),
    ]


async def megabytes_in_flight(runs: int = 100) -> float:
    """Held at their fullest: every Run has rehearsed its plan and awaits approval."""
    run = configure(TableBoard, Script())
    board = sg.SharedSceneAuthority(TableBoard(cards=make_cards(10_000)), policy="rebase")
    await sg.invoke_run(run, board, PROMPT, commit=False)
    all_waiting = asyncio.Barrier(runs + 1)

    async def approve(_: object) -> bool:
        await all_waiting.wait()
        await all_waiting.wait()
        return False

    gc.collect()
    tracemalloc.start()
    handles = [sg.invoke_run(run, board, PROMPT, approve=approve) for _ in range(runs)]
    await all_waiting.wait()
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    await all_waiting.wait()
    assert {(await handle).stage for handle in handles} == {"dry_run"}
    return held / 1e6


def import_ratio(ours: str) -> float:
    """With bytecode cached for both, as it is after `pip install`."""

    def seconds(statement: str) -> float:
        timed = f"from time import process_time as t; s = t(); {statement}; print(t() - s)"
        command = [sys.executable, "-E", "-X", f"pycache_prefix={cache}", "-c", timed]
        return float(subprocess.check_output(command))

    with tempfile.TemporaryDirectory() as cache:
        statements = ours, "from pydantic import BaseModel"
        pairs = [list(map(seconds, statements)) for _ in range(22)]
    return statistics.median(mine / theirs for mine, theirs in pairs[1:])


async def main() -> bool:
    met = await speed()
    met.append(
        report(
            "MB held by 100 Runs in flight, 10,000 cards", await megabytes_in_flight(), at_most=3
        )
    )
    met.append(
        report(
            "import sergent / from pydantic import BaseModel",
            import_ratio("import sergent"),
            at_most=2,
        )
    )
    everything = import_ratio("from sergent import *")
    print(f"{'the same, with the names that load asyncio on first use':<66}{everything:8.2f}")
    return all(met)


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
