"""What a large stored Scene makes a program wait for: a snapshot, an opening and a first write.

It runs on SQLite and on a PostgreSQL that it starts, and both sync each commit. All is timed by the
clock. `--quick` divides the sizes by ten, at which a snapshot lasts only a few dozen commits, so
its ratio says little. The files go in TMPDIR, which must be on a disk.
"""

import gc
import itertools
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import sergent as sg
from benchmarks.interleave import report
from benchmarks.stores import is_late_in_cycle, snapshots
from benchmarks.workload import TableBoard, make_cards
from sergent.stores import SqlStore
from tests.postgres import Postgres, find_binaries

SCALE = 10 if "--quick" in sys.argv else 1
CARDS, ROWS = 100_000 // SCALE, 1_000_000 // SCALE
ROUNDS = 5
clock = time.perf_counter


def open_board(store: SqlStore, initial: TableBoard | None = None) -> Any:
    return sg.SharedSceneAuthority(initial or TableBoard(cards={}), name="board", store=store)


def seconds(work: Callable[[], object]) -> float:
    """The collector is on. What the work made stays alive, and owes it a first look."""
    gc.collect()
    began = clock()
    made = work()
    gc.collect(0)
    elapsed = clock() - began
    del made
    return elapsed


def retitle(board: Any, number: int) -> float:
    """The seconds of an edit of one card, with its read and its commit."""
    began = clock()
    with board.edit() as draft:
        draft.scene.cards[f"c{number * 37 % CARDS}"].title = str(number)
    return clock() - began


def opening(url: str, when: str) -> bool:
    """The two take turns, in a process that holds no other large Scene."""

    def first_read() -> Any:
        with SqlStore(url) as store:
            return open_board(store).read()

    opened = first_read()
    revision, text = opened.revision, opened.scene.model_dump_json()
    assert len(opened.scene.cards) == CARDS
    del opened
    pairs = [
        (seconds(first_read), seconds(lambda: TableBoard.model_validate_json(text)))
        for _ in range(ROUNDS)
    ]
    ours, theirs = map(statistics.median, zip(*pairs, strict=True))
    print(f"Opening after {revision:,} commits: {ours:.2f} s. model_validate_json: {theirs:.2f} s")
    return report(f"Opening {CARDS:,} cards {when}, to pydantic", ours / theirs, at_most=3)


def is_writing() -> bool:
    return any(thread.name == "sergent-store" for thread in threading.enumerate())


def commits_in_a_snapshot(board: Any, numbers: Any) -> tuple[float, list[float]]:
    """The seconds of the next snapshot, and of each commit from the one that provokes it."""
    times = [0.0]
    while not is_writing():
        times = [retitle(board, next(numbers))]
    began = clock()
    while is_writing():
        times.append(retitle(board, next(numbers)))
    return clock() - began, times


def snapshot_stall(url: str, numbers: Any) -> bool:
    with SqlStore(url) as store:
        board, before = open_board(store), snapshots(url)
        board.read()
        elapsed, times = commits_in_a_snapshot(board, numbers)
    assert snapshots(url) == before + 1
    print(
        f"A snapshot: {elapsed:.2f} s. Meanwhile {len(times):,} commits, the median "
        f"{statistics.median(times) * 1e3:.1f} ms and the longest {max(times) * 1e3:.0f} ms"
    )
    return report("The longest commit to the snapshot", max(times) / elapsed, at_most=0.1)


def one_cycle(url: str) -> list[bool]:
    numbers = itertools.count()
    with SqlStore(url) as store:
        retitle(open_board(store, TableBoard(cards=make_cards(CARDS))), next(numbers))
    early = opening(url, "early in a cycle")
    with SqlStore(url) as store:
        board = open_board(store)
        while not is_late_in_cycle(url):
            for number in itertools.islice(numbers, CARDS // 200):
                retitle(board, number)
    del board
    return [early, opening(url, "late in a cycle"), snapshot_stall(url, numbers)]


def first_write(url: str) -> None:
    initial = TableBoard(cards=make_cards(ROWS))
    with SqlStore(url) as store:
        ours = seconds(lambda: open_board(store, initial).read())
    theirs = seconds(initial.model_dump_json)
    print(
        f"A first write of {ROWS:,} rows: {ours:.1f} s, {ours / theirs:.1f} times model_dump_json"
    )


def main() -> int:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="sergent-bench-"))
        files = (f"sqlite:///{Path(folder, f'{number}.db')}" for number in itertools.count())
        databases: dict[str, Callable[[], str]] = {
            f"SQLite {sqlite3.sqlite_version}": files.__next__
        }
        if binaries := find_binaries():
            server = stack.enter_context(Postgres(binaries, durable=True))
            databases["PostgreSQL"] = server.new_database
        else:
            print("PostgreSQL is not installed, and is not measured.")
        met = []
        for name, new_url in databases.items():
            print(f"\n{name}")
            met += one_cycle(new_url())
            first_write(new_url())
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
