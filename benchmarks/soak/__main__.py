"""Kill writers of a stored Scene across commits, snapshots, pruning and erasing.

Half of the kills are on SQLite, and half on a PostgreSQL that this starts. The seed chooses the
work, and each kill's step or delay. The machine chooses how writers interleave, so runs differ.
"""

import argparse
import itertools
import multiprocessing
import random
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from benchmarks.soak.driver import soak
from benchmarks.soak.writer import PLACES, STEPS
from tests.postgres import Postgres, find_binaries


@contextmanager
def sqlite() -> Iterator[Callable[[], str]]:
    with tempfile.TemporaryDirectory(prefix="sergent-soak-") as folder:
        yield (f"sqlite:///{Path(folder, f'{n}.db')}" for n in itertools.count()).__next__


@contextmanager
def postgres() -> Iterator[Callable[[], str]]:
    with Postgres(find_binaries()) as server:
        yield server.new_schema


DATABASES = {"SQLite": sqlite, "PostgreSQL": postgres}


def run(name: str, kills: int, seed: int) -> None:
    """In a process of its own, whose exit status is the verdict."""
    began = time.monotonic()
    try:
        with DATABASES[name]() as new_url:
            tally = soak(new_url, kills, random.Random(f"{name} {seed}"))
    except Exception:
        sys.exit(f"{name} failed, with --seed {seed}:\n{traceback.format_exc()}")
    seconds, kills = time.monotonic() - began, tally.pop("kills", 0)
    landed = {place: tally.pop(place, 0) for place in PLACES}
    print(
        f"{name}: {kills:,} kills in {seconds:.0f} s, {kills / seconds:.1f} a second\n"
        f"  Landed in: {_listed(landed)}\n"
        f"  Work: {_listed(dict(sorted(tally.items())))}"
    )
    if missed := [place for place in STEPS if not landed[place]]:
        sys.exit(f"{name}: no kill landed in {', '.join(missed)}.")


def _listed(counts: dict[str, int]) -> str:
    return "; ".join(f"{name} {count:,}" for name, count in counts.items())


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.soak", description=__doc__)
    parser.add_argument("--kills", type=int, default=10_000, help="in all; at least 20")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    given = parser.parse_args()
    if not find_binaries():
        sys.exit("This needs PostgreSQL: there is no initdb on PATH or in /usr/lib/postgresql.")
    print(f"Seed {given.seed}. A kill in a background snapshot (pieces) is in another place too.")
    shares = given.kills - given.kills // 2, given.kills // 2
    sides = [
        multiprocessing.get_context("fork").Process(target=run, args=(name, kills, given.seed))
        for name, kills in zip(DATABASES, shares, strict=True)
    ]
    for side in sides:
        side.start()
    for side in sides:
        side.join()
    failed = any(side.exitcode for side in sides)
    print(f"{'FAILED' if failed else 'No violations'}, with --seed {given.seed}.")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
