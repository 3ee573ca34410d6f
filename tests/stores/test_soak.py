"""A short soak, and proof that its checks fail when the store does."""

import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from benchmarks.soak.checks import check, connect
from benchmarks.soak.model import Model, Violation
from benchmarks.soak.work import Book, Client, Job
from sergent.stores.database.database import Database

pytestmark = pytest.mark.slow_on_postgres

ROW, OTHER_ROW = "row-1-mark", "row-2-mark"
EDIT = Job(1, "edit", known=0, row=ROW)
RUN = Job(2, "run", known=1, row=OTHER_ROW)
ERASE = Job(3, "erase", known=2, row=ROW)
PRUNE = Job(4, "prune", known=2, before=1)
NEXT = Job(5, "edit", known=2, row=ROW)


def run_soak(*arguments):
    command = [sys.executable, "-m", "benchmarks.soak", *arguments]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.usefixtures("postgres")  # for its skip: the soak starts a server of its own
def test_a_short_soak_finds_nothing():
    done = run_soak("--kills", "40", "--seed", "1")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "SQLite: 20 kills" in done.stdout
    assert "PostgreSQL: 20 kills" in done.stdout


@pytest.mark.slow
@pytest.mark.usefixtures("postgres")
def test_a_soak_fails_if_some_work_gets_no_kill():
    done = run_soak("--kills", "2", "--seed", "1")
    assert done.returncode == 1
    assert "no kill landed in" in done.stderr
    assert "FAILED, with --seed 1" in done.stdout


class Bench:
    """A database and a model that agree, until a test parts them."""

    def __init__(self, url):
        self.url, self.model = url, Model()

    def do(self, job):
        client = Client(self.url)
        with client.store:
            return client.do(job)

    def acknowledge(self, job, answer):
        self.model.sent(job)
        self.model.acknowledge(job, answer)

    def execute(self, statement):
        with closing(connect(self.url)) as connection:
            connection.execute(statement)

    def check(self):
        check(self.url, self.model)

    def fails(self, message):
        with pytest.raises(Violation, match=message):
            self.check()


@pytest.fixture
def bench(database_url):
    bench = Bench(database_url)
    for job in (EDIT, RUN):
        bench.acknowledge(job, bench.do(job))
    return bench


def test_sound_work_passes(bench):
    for job in (ERASE, PRUNE, EDIT, RUN):
        bench.acknowledge(job, bench.do(job))
    bench.check()
    assert bench.model.gone == {ROW, EDIT.marker}


def test_a_lost_commit_is_found(bench):
    bench.execute("DELETE FROM sergent_commits WHERE revision = 2")
    bench.execute("UPDATE sergent_scenes SET revision = 1")
    bench.fails("Lost")


def test_a_revision_that_is_given_out_again_is_found(bench):
    with pytest.raises(Violation, match="Lost"):
        bench.acknowledge(NEXT, 2)


def test_a_retry_that_commits_again_is_found(bench):
    bench.execute("UPDATE sergent_commits SET run_id = 'forgotten' WHERE revision = 1")
    with pytest.raises(Violation, match="Applied twice"):
        bench.acknowledge(EDIT, bench.do(EDIT))


def test_a_job_in_doubt_that_commits_twice_is_found(bench):
    bench.do(NEXT)
    bench.execute("UPDATE sergent_commits SET run_id = 'forgotten' WHERE revision = 3")
    bench.acknowledge(NEXT, bench.do(NEXT))
    bench.fails("Applied twice")


@pytest.mark.parametrize("is_done", [False, True])
def test_a_job_in_doubt_may_be_all_or_nothing(bench, is_done):
    bench.model.sent(NEXT)
    if is_done:
        bench.do(NEXT)
    bench.check()


def test_half_a_job_in_doubt_is_found(bench, monkeypatch):
    monkeypatch.setattr(Book, "write", lambda book, scene: scene.rows.update({ROW: book.text}))
    bench.model.sent(NEXT)
    bench.do(NEXT)
    bench.fails("The head is")


def test_an_erased_row_that_is_left_in_a_table_is_found(bench):
    bench.execute("CREATE TABLE copies AS SELECT changes FROM sergent_commits")
    bench.acknowledge(ERASE, bench.do(ERASE))
    bench.fails(f"still there.*{EDIT.marker}")


def test_erased_bytes_that_are_left_in_a_file_are_found(sqlite_url, monkeypatch):
    monkeypatch.setattr(Database, "scrub", lambda database: None)
    bench, client = Bench(sqlite_url), Client(sqlite_url)
    with client.store:  # while it is open, the old pages stay in the -wal file
        for job in (EDIT, RUN, ERASE):
            bench.acknowledge(job, client.do(job))
        bench.fails(f"still there.*{EDIT.marker}")


def test_a_prune_that_did_nothing_is_found(bench):
    bench.acknowledge(PRUNE, PRUNE.before)
    bench.fails("Pruned to 0")


def test_a_prune_that_left_text_is_found(bench):
    bench.acknowledge(PRUNE, bench.do(PRUNE))
    bench.execute("UPDATE sergent_commits SET changes = '[]' WHERE revision = 1")
    bench.fails("still have text")


def test_a_lost_effect_is_found(bench):
    bench.execute("DELETE FROM sergent_outbox")
    bench.fails("The outbox had")


def test_an_effect_that_is_queued_twice_is_found(bench):
    columns = "scene, revision, stamp, effect_id, data, attempts, due"
    bench.execute(f"INSERT INTO sergent_outbox ({columns}) SELECT {columns} FROM sergent_outbox")
    bench.fails("The outbox had")
