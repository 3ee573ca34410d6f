"""What a durable commit and an opening cost, on SQLite and on a PostgreSQL that this starts.

Every contender syncs each commit to disk. They take turns in batches and are timed by the clock,
for one whole snapshot cycle of the large Scene, so means include snapshots, even those written in
the background. `--quick` divides the sizes by ten. The files go in TMPDIR, which must be on a disk.
"""

import gc
import itertools
import multiprocessing
import os
import sqlite3
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypedDict

import psycopg

import sergent as sg
from benchmarks.interleave import report
from benchmarks.workload import PROMPT, Script, TableBoard, configure, make_cards
from sergent.stores import SqlStore
from sergent.stores.log.statements import ROW_COST
from tests.postgres import Postgres, find_binaries

SCALE = 10 if "--quick" in sys.argv else 1
SMALL, LARGE, FEW, MANY = 100, 100_000 // SCALE, 1000, 100_000 // SCALE
BATCH = 200
clock = time.perf_counter


def connect(url: str) -> Any:
    if url.startswith("postgresql"):
        return psycopg.connect(url)
    connection = sqlite3.connect(url.removeprefix("sqlite:///"), check_same_thread=False)
    for pragma in ("journal_mode = WAL", "synchronous = FULL", "fullfsync = ON"):
        connection.execute(f"PRAGMA {pragma}")
    return connection


def scalar(url: str, query: str) -> int:
    with closing(connect(url)) as connection:
        return int(connection.execute(query).fetchone()[0])


def stored_bytes(url: str) -> int:
    if url.startswith("postgresql"):
        return scalar(url, "SELECT pg_database_size(current_database())")
    return scalar(url, "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")


def snapshots(url: str) -> int:
    return scalar(url, "SELECT count(*) FROM sergent_snapshots")


def is_late_in_cycle(url: str) -> bool:
    weight = scalar(url, f"SELECT sum(length(changes) + {ROW_COST}) FROM sergent_commits")
    return weight > 0.9 * scalar(url, "SELECT max(size) FROM sergent_snapshots")


def open_board(store: SqlStore, cards: int = 0, name: str = "board") -> Any:
    initial = TableBoard(cards=make_cards(cards))
    return sg.SharedSceneAuthority(initial, name=name, store=store, policy="rebase")


class Editor:
    """Retitles one card after another. The commit is all that happens as the block ends."""

    def __init__(self, url: str, cards: int, name: str = "board") -> None:
        self.url, self._cards, self.store = url, cards, SqlStore(url, timeout=120)
        self.board = open_board(self.store, cards, name)
        self.board.read()
        self._bytes_before = stored_bytes(url)
        self.commits, self.committing, self.editing, self.longest = 0, 0.0, 0.0, 0.0

    def edit(self, times: int = BATCH) -> None:
        for _ in range(times):
            began = clock()
            with self.board.edit() as draft:
                draft.scene.cards[f"c{self.commits * 37 % self._cards}"].title = str(self.commits)
                drafted = clock()
            ended = clock()
            self.commits += 1
            self.committing += ended - drafted
            self.editing += ended - began
            self.longest = max(self.longest, ended - drafted)
        began = clock()
        for thread in threading.enumerate():
            if thread.name == "sergent-store":  # a snapshot, which must slow no other contender
                thread.join()
        self.committing += clock() - began
        self.editing += clock() - began

    def bytes_each(self) -> float:
        return (stored_bytes(self.url) - self._bytes_before) / self.commits


def bare_inserts(url: str) -> Callable[[], float]:
    """One row of a commit's size, on the driver itself."""
    connection, numbers = connect(url), itertools.count()
    connection.execute("CREATE TABLE bare (id BIGINT PRIMARY KEY, body TEXT)")
    connection.commit()
    mark = "?" if isinstance(connection, sqlite3.Connection) else "%s"

    def batch() -> float:
        began = clock()
        for number in itertools.islice(numbers, BATCH):
            connection.execute(f"INSERT INTO bare VALUES ({mark}, {mark})", (number, "x" * 200))
            connection.commit()
        return clock() - began

    return batch


def seconds_to_open(url: str, revision: int) -> float:
    gc.collect()
    began = clock()
    with SqlStore(url) as store:
        opened = open_board(store).read()
        elapsed = clock() - began
    assert opened.revision == revision
    return elapsed


def commit_costs(new_url: Callable[[], str]) -> list[bool]:
    small, large = Editor(new_url(), SMALL), Editor(new_url(), LARGE)
    bare, baseline = bare_inserts(new_url()), 0.0
    openings: list[float] = []
    while snapshots(large.url) < 2:
        baseline += bare()
        small.edit()
        large.edit()
        if large.commits == FEW or (len(openings) == 1 and is_late_in_cycle(large.url)):
            opening = partial(seconds_to_open, large.url, large.commits)
            openings.append(statistics.median(opening() for _ in range(3)))
    count = large.commits
    print(f"{count:,} commits each. A bare insert and commit: {baseline / count * 1e6:.0f} µs")
    for cards, each in ((SMALL, small), (LARGE, large)):
        print(
            f"{cards:>7,} cards: {each.committing / count * 1e6:.0f} µs a commit "
            f"({each.editing / count * 1e6:.0f} with its read), the longest "
            f"{each.longest * 1e3:.0f} ms, {each.bytes_each():.0f} bytes"
        )
    print(f"Opening {LARGE:,} cards: {openings[0]:.2f} s, and {openings[-1]:.2f} s late in a cycle")
    print(f"An edit with its read, to a bare insert: {small.editing / baseline:.2f}")
    sizes = f"{LARGE:,} cards to {SMALL}"
    return [
        report(f"Time of a commit, {sizes}", large.committing / small.committing, at_most=1.5),
        report(f"Bytes of a commit, {sizes}", large.bytes_each() / small.bytes_each(), at_most=1.5),
        report("A commit to a bare insert and commit", small.committing / baseline, at_most=2.2),
        report(f"Opening {LARGE:,} cards, late to early", openings[-1] / openings[0], at_most=2),
    ]


def age(url: str, commits: int) -> None:
    Editor(url, SMALL).edit(commits)


def opening_cost(young: str, old: str) -> bool:
    """The tail's length swings between snapshots, so this samples a cycle and more."""
    times: dict[Editor, list[float]] = {Editor(young, SMALL): [], Editor(old, SMALL): []}
    for _ in range(40):
        for (editor, samples), start in zip(times.items(), (FEW, MANY), strict=True):
            samples.append(seconds_to_open(editor.url, start + editor.commits))
            editor.edit(1)
    few, many = map(statistics.median, times.values())
    print(f"Opening {SMALL} cards: {few * 1e3:.1f} ms, and {many * 1e3:.1f} ms")
    return report(f"Opening after {MANY:,} commits to after {FEW:,}", many / few, at_most=2)


def commit_for_two_seconds(url: str, name: str, start: Any) -> int:
    board = open_board(SqlStore(url, timeout=120), SMALL, name)
    board.read()
    start.wait()
    commits, end = 0, clock() + 2
    while clock() < end:
        with board.edit() as draft:
            draft.scene.cards[str(os.getpid())] = make_cards(1)["c0"]
            draft.scene.cards[str(os.getpid())].estimate = commits = commits + 1
    return commits


def throughput(new_url: Callable[[], str]) -> None:
    processes = multiprocessing.get_context("spawn")
    with processes.Manager() as manager, processes.Pool(4) as pool:
        for names in ("a", "aaaa", "abcd"):
            url, start = new_url(), manager.Barrier(len(names))
            counts = pool.starmap(commit_for_two_seconds, [(url, n, start) for n in names], 1)
            writers = f"Processes: {len(names)}, Scenes: {len(set(names))}"
            print(f"{writers}, commits a second: {sum(counts) / 2:,.0f} {counts}")


class GraphState(TypedDict):
    cards: dict[str, dict[str, Any]]


def beside_langgraph(new_url: Callable[[], str]) -> None:
    """A whole Run beside one graph step with one checkpoint. Each changes three cards."""
    os.environ["LANGSMITH_TRACING"] = "false"
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.graph import START, StateGraph

    def change(state: GraphState) -> GraphState:
        cards = state["cards"].copy()
        for key in ("c1", "c2", "c3"):
            cards[key] = cards[key] | {"estimate": cards[key]["estimate"] + 1}
        return {"cards": cards}

    for count, times in ((SMALL, 300), (LARGE, 5)):
        ours, theirs = new_url(), new_url()
        board, run = open_board(SqlStore(ours), count), configure(TableBoard, Script())
        nodes = StateGraph(GraphState).add_node(change).add_edge(START, "change")
        graph = nodes.compile(checkpointer=SqliteSaver(connect(theirs)))
        thread: Any = {"configurable": {"thread_id": "1"}}
        graph.update_state(thread, {"cards": {k: vars(c) for k, c in make_cards(count).items()}})
        board.read()
        before, running, stepping = stored_bytes(theirs), 0.0, 0.0
        for _ in range(times):
            began = clock()
            sg.run_blocking(run, board, PROMPT)
            between = clock()
            graph.invoke({}, thread, durability="exit")
            running += between - began
            stepping += clock() - between
        assert board.read().revision == times
        assert graph.get_state(thread).values["cards"]["c1"]["estimate"] == 1 + times
        grown = (stored_bytes(theirs) - before) / times
        print(
            f"{count:>7,} cards: a Run {running / times * 1e3:.2f} ms; a LangGraph step "
            f"{stepping / times * 1e3:.2f} ms and {grown:,.0f} bytes"
        )


def main() -> int:
    if not find_spec("langgraph"):
        sys.exit("This needs LangGraph: pip install langgraph langgraph-checkpoint-sqlite")
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="sergent-bench-"))
        files = (f"sqlite:///{Path(folder, f'{number}.db')}" for number in itertools.count())
        sqlite = f"SQLite {sqlite3.sqlite_version}"
        databases: dict[str, Callable[[], str]] = {sqlite: files.__next__}
        aged = {sqlite: (next(files), next(files))}
        if binaries := find_binaries():
            databases["PostgreSQL"] = stack.enter_context(
                Postgres(binaries, durable=True)
            ).new_database
            unsynced = stack.enter_context(Postgres(binaries))  # an opening syncs nothing
            aged["PostgreSQL"] = unsynced.new_database(), unsynced.new_database()
        else:
            print("PostgreSQL is not installed, and is not measured.")
        print(f"Making {MANY:,} commits to each database, side by side and before any timing.")
        with multiprocessing.get_context("spawn").Pool(2) as pool:
            jobs = [job for urls in aged.values() for job in zip(urls, (FEW, MANY), strict=True)]
            pool.starmap(age, jobs, 2)
        met = []
        for name, new_url in databases.items():
            print(f"\n{name}")
            met += [*commit_costs(new_url), opening_cost(*aged[name])]
            throughput(new_url)
            if name == sqlite:
                beside_langgraph(new_url)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
