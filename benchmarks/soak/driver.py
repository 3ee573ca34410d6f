"""Keeps two writers at work on one Scene, replaces each as it dies, and checks between rounds."""

import math
import mmap
import multiprocessing
import random
import signal
import time
from collections import Counter
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection, wait

from benchmarks.soak.checks import check, check_erased
from benchmarks.soak.model import Model, require
from benchmarks.soak.planner import Planner
from benchmarks.soak.work import Client, Job
from benchmarks.soak.writer import PLACES, STEPS, Fate, serve

WRITERS = 2
KILLS_A_ROUND = 10
KILLS_A_DATABASE = 250
"""A pruned commit keeps a row, and every check reads them all."""
PATIENCE = 120
"""Seconds of silence that count as a hang."""
LONGEST_LIFE = 2000
"""In jobs. Only a writer whose aim never comes up could reach it."""
_forks = multiprocessing.get_context("fork")


def soak(new_url: Callable[[], str], kills: int, chance: random.Random) -> Counter[str]:
    """Counts of the kills by place, and of the work that was done."""
    tally: Counter[str] = Counter()
    fates = _fates(random.Random(chance.random()))
    for done in range(0, kills, KILLS_A_DATABASE):
        driver, count = Driver(new_url(), chance, tally), min(KILLS_A_DATABASE, kills - done)
        for start in range(0, count, KILLS_A_ROUND):
            driver.round([next(fates) for _ in range(min(KILLS_A_ROUND, count - start))])
        driver.finish()
    return tally


def _fates(chance: random.Random) -> Iterator[Fate]:
    """Dealt like cards, so that even one round has every aim."""
    aims = [*STEPS, "erase", "delay", "delay"]
    while True:
        for aim in chance.sample(aims, len(aims)):
            yield Fate(
                aim,
                spared=0 if aim == "opening" else chance.randrange(3),
                steps=chance.randint(1, STEPS.get(aim, 1)),
                seconds=chance.uniform(0, 0.06),
                in_pieces=aim == "pieces" or (aim != "snapshot" and chance.random() < 0.5),
            )


class Writer:
    """The driver's end of one process."""

    def __init__(self, url: str, fate: Fate) -> None:
        self.fate, self.deadline, self.jobs = fate, math.inf, 0
        self.job: Job | None = None
        self.pipe, theirs = _forks.Pipe()
        self._where = mmap.mmap(-1, 2)  # shared, so it outlives the process
        self.process = _forks.Process(target=self._live, args=(url, theirs))
        self.process.start()
        theirs.close()

    def _live(self, url: str, theirs: Connection) -> None:
        self.pipe.close()  # or it would wait for ever on a driver that has died
        serve(url, self.fate, theirs, memoryview(self._where))

    def places(self) -> list[str]:
        """Where it was, and whether a thread was writing a snapshot just then."""
        return [PLACES[self._where[0]], *(["pieces"] if self._where[1] else [])]

    def end(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()


class Driver:
    def __init__(self, url: str, chance: random.Random, tally: Counter[str]) -> None:
        self._url, self._chance, self._tally = url, chance, tally
        self._model = Model()
        self._planner = Planner(self._model, chance)
        self._held: list[Job] = []
        """Jobs in doubt that wait for a check, so that no retry mends what they have left."""
        self._do_here([Job(0, "run", known=0, row="row-0-mark")])  # so writers import nothing

    def round(self, fates: list[Fate]) -> None:
        writers: list[Writer] = []
        try:
            while fates or writers:
                while fates and len(writers) < WRITERS:
                    writers.append(Writer(self._url, fates.pop()))
                for writer in self._ready(writers):
                    if not self._serve(writer):
                        writers.remove(writer)
                        self._bury(writer)
        finally:
            for writer in writers:
                writer.end()
        check(self._url, self._model)
        standing = set(self._model.commits.values())
        self._tally["in doubt, checked"] += len(self._held)
        self._tally["in doubt, had committed"] += len(standing.intersection(self._held))
        self._planner.retries += self._held
        self._held = []

    def finish(self) -> None:
        self._do_here(self._planner.retries)
        check(self._url, self._model)
        self._tally["commits"] += self._model.head
        self._tally["markers erased"] += len(self._model.gone)

    def _do_here(self, jobs: list[Job]) -> None:
        client = Client(self._url)
        with client.store:
            for job in jobs:
                self._model.sent(job)
                self._model.acknowledge(job, client.do(job))

    def _ready(self, writers: list[Writer]) -> list[Writer]:
        """Those that have answered or died. Meanwhile it kills any whose delay is over."""
        first = min(writers, key=lambda writer: writer.deadline)
        left = first.deadline - time.monotonic()
        ready = wait([writer.pipe for writer in writers], min(left, PATIENCE))
        if time.monotonic() >= first.deadline:
            first.process.kill()
            first.deadline = math.inf
        require(ready or left < PATIENCE, f"No answer came to {[each.job for each in writers]}.")
        return [writer for writer in writers if writer.pipe in ready]

    def _serve(self, writer: Writer) -> bool:
        """Take its answer, and give it the next job. False if it is dead."""
        try:
            answer = writer.pipe.recv()
        except (EOFError, ConnectionError):
            return False
        require(not isinstance(answer, str), f"A writer failed, at {writer.job}:\n{answer}")
        if writer.job:
            self._acknowledge(writer.job, answer)
        elif writer.fate.aim == "delay":
            writer.deadline = time.monotonic() + writer.fate.seconds
        writer.job, writer.jobs = self._planner.draw(writer.fate.aim), writer.jobs + 1
        require(writer.jobs < LONGEST_LIFE, f"A writer never got to its end: {writer.fate}")
        self._model.sent(writer.job)
        try:
            writer.pipe.send(writer.job)
        except ConnectionError:
            return False
        return True

    def _acknowledge(self, job: Job, answer: int | None) -> None:
        is_old = job in self._model.answers
        self._tally["sent again" if is_old else f"{job.kind}s"] += 1
        self._model.acknowledge(job, answer)
        if job.kind == "erase":  # at once, or a prune might clear what it has missed
            check_erased(self._url, self._model)

    def _bury(self, writer: Writer) -> None:
        writer.process.join()
        writer.end()
        status = writer.process.exitcode
        require(status == -signal.SIGKILL, f"A writer ended by itself, with {status}.")
        self._tally.update(["kills", *writer.places()])
        if writer.job in self._model.unanswered:
            (self._held if self._chance.random() < 0.7 else self._planner.retries).append(
                writer.job
            )
