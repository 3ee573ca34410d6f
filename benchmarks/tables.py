"""What a Run on an application's own tables costs, on SQLite and on a PostgreSQL that this starts.

The work is one transfer: two locked reads, two updates and an insert. Every contender syncs each
commit to disk, and SQLite is in WAL mode for all. They take turns in batches and are timed by the
clock. `--quick` divides the sizes by ten. The files go in TMPDIR, which must be on a disk.
"""

import asyncio
import gc
import itertools
import multiprocessing
import random
import re
import resource
import sqlite3
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Annotated

import sqlalchemy as sa
from pydantic import BaseModel

import sergent as sg
from benchmarks.interleave import median_microseconds, report
from benchmarks.stores import connect, scalar
from benchmarks.workload import Contender
from sergent.stores import SqlStore, SqlTables
from sergent.testing import ScriptedModel
from tests.postgres import Postgres, find_binaries

SCALE = 10 if "--quick" in sys.argv else 1
SMALL, LARGE, IN_MEMORY = 1000, 1_000_000 // SCALE, 100_000 // SCALE
ROUNDS, BATCH, MATCHES, BALANCE = 15, 40, 10, 1_000_000
clock = time.perf_counter

Timed = Callable[[], Awaitable[float]]
"""Does its work once, and gives the seconds that count."""

METADATA = sa.MetaData()
ACCOUNTS = sa.Table(
    "accounts",
    METADATA,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("owner", sa.Text, nullable=False),
    sa.Column("balance", sa.Integer, nullable=False),
)
TRANSFERS = sa.Table(
    "transfers",
    METADATA,
    sa.Column("id", sa.Integer, primary_key=True),
    sa.Column("payer", sa.ForeignKey("accounts.id"), nullable=False),
    sa.Column("payee", sa.ForeignKey("accounts.id"), nullable=False),
    sa.Column("amount", sa.Integer, nullable=False),
)


class Account(BaseModel):
    owner: str
    balance: int


class Transfer(BaseModel):
    payer: int
    payee: int
    amount: int


class Bank(BaseModel):
    accounts: sg.Table[int, Account]
    transfers: Annotated[sg.Table[int, Transfer], sg.Index("payer")]


class Pay(sg.Operation[Bank]):
    """Move money between two accounts."""

    payer: int
    payee: int
    amount: int

    def apply(self, scene: Bank, context: sg.Context) -> None:
        payer, payee = scene.accounts[self.payer], scene.accounts[self.payee]
        if payer.balance < self.amount:
            raise sg.Reject("There is too little in that account.")
        payer.balance -= self.amount
        payee.balance += self.amount
        transfer = Transfer(payer=self.payer, payee=self.payee, amount=self.amount)
        scene.transfers[context.new_key(scene.transfers)] = transfer


def application_engine(url: str) -> sa.Engine:
    """On SQLite it has a store's durability and foreign keys, and no BEGIN but the caller's."""
    if url.startswith("postgresql"):
        return sa.create_engine(url.replace("postgresql", "postgresql+psycopg", 1))
    engine = sa.create_engine(url, connect_args={"isolation_level": None})

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: sqlite3.Connection, _: object) -> None:
        for pragma in ("synchronous = FULL", "fullfsync = ON", "foreign_keys = ON"):
            connection.execute(f"PRAGMA {pragma}")

    return engine


def filled(url: str, rows: int) -> str:
    """So many accounts, and as many transfers."""
    METADATA.create_all(engine := application_engine(url))
    engine.dispose()
    numbers = f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {rows})"
    with closing(connect(url)) as connection:
        if engine.name == "postgresql":  # or it would check each foreign key
            connection.execute("SET session_replication_role = replica")
        for insert in (
            f"accounts (owner, balance) SELECT 'Owner ' || i, {BALANCE}",
            "transfers (payer, payee, amount) SELECT i, i, 0",
        ):
            connection.execute(f"{numbers} INSERT INTO {insert} FROM n")
        connection.commit()
        if engine.name == "postgresql":  # now, and not by itself in the middle of the timing
            connection.autocommit = True
            connection.execute("VACUUM ANALYZE")
            connection.execute("CHECKPOINT")
    return url


def payments(rows: int) -> Iterator[tuple[int, int]]:
    """From all over the table, so that a large one is not served by a few hot pages."""
    chance = random.Random()
    while True:
        payer, payee = chance.sample(range(1, rows + 1), 2)
        yield payer, payee


def by_hand(engine: sa.Engine, rows: int) -> Timed:
    pairs = payments(rows)

    async def pay() -> float:
        (payer, payee), amount, began = next(pairs), 1, clock()
        with engine.begin() as connection:
            if engine.name == "sqlite":
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            balances = {
                key: connection.execute(
                    sa.select(ACCOUNTS.c.balance).where(ACCOUNTS.c.id == key).with_for_update()
                ).scalar_one()
                for key in sorted((payer, payee))
            }
            if balances[payer] < amount:
                raise ValueError("There is too little in that account.")
            for key, change in ((payer, -amount), (payee, amount)):
                update = ACCOUNTS.update().where(ACCOUNTS.c.id == key)
                connection.execute(update, {"balance": balances[key] + change})
            connection.execute(
                TRANSFERS.insert(), {"payer": payer, "payee": payee, "amount": amount}
            )
        return clock() - began

    return pay


async def open_bank(store: SqlStore) -> sg.SharedSceneAuthority[Bank]:
    bank = sg.SharedSceneAuthority(SqlTables(Bank), name="bank", store=store, policy="rebase")
    await bank.aread()
    return bank


class CommitTimer:
    """A Run's commit stage: the locks, the replay, the checks, the writes and the log entry."""

    began = ended = 0.0

    def progress(self, snapshot: sg.Progress) -> None:
        if (snapshot.stage, snapshot.status) == ("commit", "running"):
            self.began = clock()

    def finished(self, result: object) -> None:
        self.ended = clock()


async def by_run(store: SqlStore, rows: int, *, only_commit: bool = False) -> Timed:
    """The model is shown both accounts, so the commit also checks that view."""
    pairs = list(itertools.islice(payments(rows), (1 + ROUNDS) * BATCH))
    run = sg.configure_plan_capable_run(
        Bank,
        model=ScriptedModel(*([Pay(payer=a, payee=b, amount=1)] for a, b in pairs)),
        operations=[Pay],
        intent=sg.pass_through_intent_source(),
        view=lambda scene, context: [scene.accounts[int(key)] for key in context.request.split()],
        rebase="view",
    )
    bank, requests = await open_bank(store), (f"{payer} {payee}" for payer, payee in pairs)

    async def pay() -> float:
        request, timer, began = next(requests), CommitTimer(), clock()
        result = await sg.invoke_run(run, bank, request, observers=[timer] if only_commit else [])
        elapsed = clock() - began
        assert result.committed, result.error
        return timer.ended - timer.began if only_commit else elapsed

    return pay


async def opening(url: str) -> float:
    began = clock()
    with SqlStore(url) as store:
        await open_bank(store)
        return clock() - began


async def in_turns(contenders: Mapping[str, Timed], batch: int = BATCH) -> dict[str, float]:
    """For each, the median of its batches' means, in microseconds."""
    means: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(1 + ROUNDS):
        for name, once in contenders.items():
            gc.collect()
            means[name].append(statistics.fmean([await once() for _ in range(batch)]) * 1e6)
    return {name: statistics.median(each[1:]) for name, each in means.items()}  # less warm-up


@contextmanager
def statements_of(url: str, server: Postgres | None) -> Iterator[Callable[[], list[str]]]:
    """All that the connections opened in the block have run, as the database itself saw it."""
    if server:
        database = sa.make_url(url).database

        def logged() -> list[str]:
            log = (server.folder / "log").read_text()
            sent = re.findall(r"LOG:  (?:statement|execute \S+): (.*)", log)
            return [each for text in sent for each in text.split(";") if each.strip()]

        server.execute(f"ALTER DATABASE {database} SET log_statement = 'all'")
        yield logged
        server.execute(f"ALTER DATABASE {database} RESET log_statement")
    else:
        traced: list[str] = []

        def trace(connection: sqlite3.Connection, _: object) -> None:
            connection.set_trace_callback(traced.append)

        sa.event.listen(sa.Pool, "connect", trace)
        yield traced.copy
        sa.event.remove(sa.Pool, "connect", trace)


async def count_statements(url: str, server: Postgres | None, *, borrowed: bool) -> int:
    """Of a Run on open connections. BEGIN, COMMIT, ROLLBACK, SET and PRAGMA each count as one."""
    engine = application_engine(url)
    with statements_of(url, server) as so_far, SqlStore(engine if borrowed else url) as store:
        pay = await by_run(store, SMALL)
        await pay()
        before = len(so_far())
        await pay()
        verbs = Counter(statement.split()[0] for statement in so_far()[before:])
    engine.dispose()
    listed = ", ".join(f"{count} {verb}" for verb, count in verbs.most_common())
    print(f"A Run's {verbs.total()} statements{' on a borrowed Engine' * borrowed}: {listed}")
    assert verbs["COMMIT"], "the statements were not seen"
    return verbs.total()


async def beside_sqlalchemy(url: str, server: Postgres | None) -> list[bool]:
    engine, lent = application_engine(url), application_engine(url)
    with SqlStore(url) as own, SqlStore(lent) as borrowed:
        contenders = {
            "by hand": by_hand(engine, SMALL),
            "commit": await by_run(own, SMALL, only_commit=True),
            "Run": await by_run(own, SMALL),
            "borrowed commit": await by_run(borrowed, SMALL, only_commit=True),
            "borrowed Run": await by_run(borrowed, SMALL),
        }
        times = await in_turns(contenders)
    engine.dispose()
    lent.dispose()
    assert scalar(url, "SELECT sum(balance) FROM accounts") == SMALL * BALANCE
    assert scalar(url, "SELECT sum(amount) FROM transfers") == len(times) * (1 + ROUNDS) * BATCH
    print(", ".join(f"{name}: {each:,.0f} µs" for name, each in times.items()))
    ratios = {name: each / times["by hand"] for name, each in times.items()}
    print(
        f"On a borrowed Engine, to the transaction by hand: the commit "
        f"{ratios['borrowed commit']:.2f}, the Run {ratios['borrowed Run']:.2f}"
    )
    statements = await count_statements(url, server, borrowed=False)
    await count_statements(url, server, borrowed=True)
    return [
        report("A Run's commit to the transaction by hand", ratios["commit"], at_most=1.75),
        report("A whole Run to the transaction by hand", ratios["Run"], at_most=3.5),
        report("Statements of a Run, with BEGIN, COMMIT and PRAGMA", statements, at_most=20),
    ]


def peak_megabytes(url: str, rows: int) -> float:
    """Of this process, once it has opened the tables and made a batch of Runs."""

    async def work(store: SqlStore) -> None:
        pay = await by_run(store, rows)
        for _ in range(BATCH):
            await pay()

    with SqlStore(url) as store:
        asyncio.run(work(store))
    if sys.platform == "linux":  # where `ru_maxrss` starts from the parent's
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


async def by_size(new_url: Callable[[], str]) -> list[bool]:
    urls = {rows: filled(new_url(), rows) for rows in (SMALL, LARGE)}
    with SqlStore(urls[SMALL]) as small, SqlStore(urls[LARGE]) as large:
        runs = await in_turns(
            {"small": await by_run(small, SMALL), "large": await by_run(large, LARGE)}
        )
    openings = await in_turns({url: partial(opening, url) for url in urls.values()}, batch=2)
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as fresh:
        peaks = [fresh.apply(peak_megabytes, (url, rows)) for rows, url in urls.items()]
    figures = {"Opening": [*openings.values()], "A Run": [*runs.values()], "Memory": peaks}
    for rows, opened, ran, peak in zip(urls, *figures.values(), strict=True):
        print(f"{rows:>9,} rows: opening {opened:,.0f} µs, a Run {ran:,.0f} µs, {peak:.0f} MB")
    return [
        report(f"{what}, {LARGE:,} rows to {SMALL:,}", many / few, at_most=1.5)
        for what, (few, many) in figures.items()
    ]


def finder(rows: int) -> Contender:
    payers = rows // MATCHES
    transfers = {n: Transfer(payer=n % payers, payee=0, amount=n) for n in range(rows)}
    bank = sg.SharedSceneAuthority(Bank(accounts={}, transfers=transfers))
    chance, sizes = random.Random(0), set()

    async def find() -> None:  # in a new fork, as an Operation's is
        sizes.add(len(bank.read().scene.transfers.find({"payer": chance.randrange(payers)})))

    def check() -> None:
        assert sizes == {MATCHES}

    return Contender(find, check)


async def indexed_find() -> bool:
    times = await median_microseconds({rows: finder(rows) for rows in (SMALL, IN_MEMORY)})
    few, many = times.values()
    print(f"A fork, and a find of {MATCHES} rows: {few:.0f} µs, and {many:.0f} µs")
    return report(f"An indexed find, {IN_MEMORY:,} rows to {SMALL:,}", many / few, at_most=2)


async def main() -> int:
    sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
    print("In memory")
    met = [await indexed_find()]
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="sergent-bench-"))
        files = (f"sqlite:///{Path(folder, f'{number}.db')}" for number in itertools.count())
        databases: dict[str, tuple[Callable[[], str], Postgres | None]] = {
            f"SQLite {sqlite3.sqlite_version}": (files.__next__, None)
        }
        if binaries := find_binaries():
            postgres = stack.enter_context(Postgres(binaries, durable=True))
            databases["PostgreSQL"] = postgres.new_database, postgres
        else:
            print("PostgreSQL is not installed, and is not measured.")
        for name, (new_url, server) in databases.items():
            print(f"\n{name}")
            met += await beside_sqlalchemy(filled(new_url(), SMALL), server)
            met += await by_size(new_url)
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
