"""A forked process that does jobs and acknowledges each, until SIGKILL ends it."""

import gc
import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.soak.work import Client
from sergent.stores.log import head, ledger, loading, snapshots

PLACES = ("between jobs", "opening", "edit", "run", "snapshot", "pieces", "prune", "erase")
STEPS = {
    "opening": 26,
    "edit": 20,
    "run": 16,
    "snapshot": 12,
    "pieces": 36,
    "prune": 70,
    "erase": 200,
}
"""Rather more steps than each kind of work takes. A step is the start or the end of a statement."""
_STATEMENTS = {"execute", "executemany", "commit"}


class Fate(NamedTuple):
    aim: str
    """One of `STEPS`, or "delay" for a kill from outside."""
    spared: int
    """How many jobs it does before steps count."""
    steps: int
    seconds: float
    in_pieces: bool
    """Whether its snapshots are written as large ones are."""


class Trap:
    """Tells the driver where the process is, and kills it at a step of one kind of work.

    The count carries over to the next work of that kind, so the kill cannot land anywhere else.
    """

    def __init__(self, fate: Fate, where: memoryview) -> None:
        self.jobs = 0
        self._fate, self._steps, self._where = fate, fate.steps, where
        self._lock = threading.Lock()

    @contextmanager
    def inside(self, place: str) -> Iterator[None]:
        outer, self._where[0] = self._where[0], PLACES.index(place)
        try:
            with self._counting(place):
                yield
        finally:
            self._where[0] = outer

    def follow_commits(self) -> None:
        """Steps are counted thread by thread, and a Run commits on another than its caller's."""
        append = ledger.SqlLedger.append

        def followed(*arguments):
            with self._counting(PLACES[self._where[0]]):
                return append(*arguments)

        ledger.SqlLedger.append = followed

    @contextmanager
    def in_background(self) -> Iterator[None]:
        with self._lock:
            self._where[1] += 1
        try:
            with self._counting("pieces"):
                yield
        finally:
            with self._lock:
                self._where[1] -= 1

    @contextmanager
    def _counting(self, place: str) -> Iterator[None]:
        outer, is_armed = sys.getprofile(), self.jobs >= self._fate.spared
        sys.setprofile(self._step if is_armed and place == self._fate.aim else None)
        try:
            yield
        finally:
            sys.setprofile(outer)

    def _step(self, frame, event: str, function) -> None:
        """sqlite3's statements are calls into C, and psycopg's are calls of Python functions."""
        if event[:2] == "c_":
            is_step = function.__name__ in _STATEMENTS
        else:
            code = frame.f_code
            is_step = code.co_name in _STATEMENTS and f"{os.sep}psycopg{os.sep}" in code.co_filename
        if is_step:
            self._steps -= 1
            if self._steps <= 0:
                os.kill(os.getpid(), signal.SIGKILL)


def serve(url: str, fate: Fate, pipe: Connection, where: memoryview) -> None:
    """It sends 0 once it is open, then each job's answer. A text is the report of a failure."""
    gc.disable()  # its life is short, and a collection would copy every page of its parent's
    trap = Trap(fate, where)
    trap.follow_commits()
    _snapshot_often(trap, fate.in_pieces)
    logging.getLogger("sergent").addHandler(_Reporter(pipe))
    try:
        with trap.inside("opening"):
            client, answer = Client(url), 0
            while fate.aim == "opening":  # its steps may be more than one opening takes
                Client(url)
        while True:
            pipe.send(answer)
            job = pipe.recv()
            with trap.inside(job.kind):
                answer = client.do(job)
            trap.jobs += 1
    except Exception:
        pipe.send(traceback.format_exc())


class _Reporter(logging.Handler):
    """A snapshot that fails is only logged."""

    def __init__(self, pipe: Connection) -> None:
        super().__init__(logging.WARNING)
        self._pipe = pipe

    def emit(self, record: logging.LogRecord) -> None:
        self._pipe.send(self.format(record))


def _snapshot_often(trap: Trap, in_pieces: bool) -> None:
    """Every few commits, and with `in_pieces` as if this small Scene were a large one."""
    write, with_pieces = loading.Loader.snapshot, snapshots._with_pieces

    def watched(*arguments) -> None:
        with trap.in_background() if in_pieces else trap.inside("snapshot"):
            write(*arguments)

    def in_thirds(header, text, store):
        whole = "".join(text)
        size = len(whole) // 3 + 1
        thirds = (whole[start : start + size] for start in range(0, len(whole), size))
        return with_pieces(header, thirds, store)

    patch.object(head, "_SMALLEST_INTERVAL", 2000).start()
    patch.object(loading.Loader, "snapshot", watched).start()
    if in_pieces:
        patch.object(ledger, "LARGE_SNAPSHOT", 0).start()
        patch.object(snapshots, "_with_pieces", in_thirds).start()
