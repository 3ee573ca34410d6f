import asyncio
import os
import sys

import anyio
import pytest

from sergent.distributed import RunQueue, worker_lock
from sergent_harness.cli import app
from tests.stores.processes import kill, spawn
from tests.stores.stored_scene import open_board
from tests.stores.traces import noted, wait_until


def command(arguments, environment, output):
    os.environ.update(environment)
    if "IMPATIENT" in environment:
        worker_lock._WAIT_SECONDS = 0.05
    if "LIKE_WINDOWS" in environment:
        asyncio.SelectorEventLoop.add_signal_handler = asyncio.AbstractEventLoop.add_signal_handler
    with open(output, "w", buffering=1) as sys.stdout:
        sys.stderr = sys.stdout
        app(["worker", environment.get("APP", "tests.distributed.app"), *arguments])


class Cluster:
    """Workers in processes of their own, and this process as one that only submits."""

    def __init__(self, url, store, folder):
        self.store, self.queue = store, RunQueue(store)
        self.board = open_board(store)
        self.folder = folder
        self.workers = []
        self._environment = {"DATABASE": url, "TRACES": str(folder)}

    def start(self, worker_id, *arguments, **environment):
        output = self.folder / f"worker-{len(self.workers)}.log"
        arguments = ["--id", worker_id, *arguments]
        self.workers.append(spawn(command, arguments, self._environment | environment, output))
        self.workers[-1].output = output
        return self.workers[-1]

    def submit(self, request, run="add", scene="board", **options):
        options.setdefault("metadata", {"request": request})
        return anyio.run(lambda: self.queue.submit(run, scene, request, **options))

    def result(self, run_id):
        return anyio.run(self.queue.result, run_id)

    def progress(self, run_id):
        return anyio.run(self.queue.progress, run_id, backend="trio")

    def noted(self, name):
        return noted(self.folder / name)

    def wait_at_gate(self, *requests):
        wait_until(lambda: set(requests) <= set(self.noted("waiting")))

    def open_gates(self):
        (self.folder / "open").touch()


@pytest.fixture
def postgres_url(postgres):
    """A whole database, since DBOS has a schema of its own."""
    return postgres.new_database()


@pytest.fixture
def cluster_on(open_store, tmp_path):
    clusters = []

    def make(url):
        clusters.append(Cluster(url, open_store(url, poll_seconds=0.05), tmp_path))
        return clusters[-1]

    yield make
    for cluster in clusters:
        for worker in cluster.workers:
            kill(worker)
        cluster.queue.close()


@pytest.fixture
def cluster(cluster_on, sqlite_url):
    return cluster_on(sqlite_url)
