"""Three Sergent writers and a plain SQL one move money, while SIGKILLs land at random.

`SERGENT_KILLS=200 pytest -s tests/tables/test_kills.py` is the full test.
"""

import itertools
import os
import random
import time
from collections import Counter

import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlStore, SqlTables
from sergent.testing import FunctionModel
from tests.stores.processes import forks, kill, spawn
from tests.stores.traces import note, noted, wait_until
from tests.tables.application import Application

KILLS = int(os.environ.get("SERGENT_KILLS", "24"))
ACCOUNTS, OPENING = range(1, 5), 1000
WRITERS = ("north.a", "north.b", "south.a", "plain")  # two of them share an authority's name
# A reference is not unique, so that nothing but Sergent stops a Run's second commit.
SCHEMA = f"""
CREATE TABLE accounts (id integer PRIMARY KEY, balance integer NOT NULL);
CREATE TABLE transfers (
    id {{key}},
    reference text NOT NULL,
    payer integer NOT NULL REFERENCES accounts,
    payee integer NOT NULL REFERENCES accounts,
    amount integer NOT NULL
);
INSERT INTO accounts VALUES {", ".join(f"({key}, {OPENING})" for key in ACCOUNTS)};
"""


class Account(BaseModel):
    balance: int


class Transfer(BaseModel):
    reference: str
    payer: int
    payee: int
    amount: int


class Bank(BaseModel):
    accounts: sg.Table[int, Account]
    transfers: sg.Table[int, Transfer]


def transfer_for(reference):
    chance = random.Random(reference)
    return *chance.sample(ACCOUNTS, 2), chance.randint(1, 99)


def open_bank(store, name):
    return sg.SharedSceneAuthority(SqlTables(Bank), name=name, store=store, policy="rebase")


def run_forever(url, folder, writer, cue):
    is_committing = False

    class Watcher:
        def progress(self, snapshot):
            nonlocal is_committing
            is_committing = snapshot.stage == "commit"

        def finished(self, result):
            pass

    class Pay(sg.Operation[Bank], commutes=True):
        """Make the transfer that is asked for."""

        def apply(self, scene, context):
            nonlocal is_committing
            payer, payee, amount = transfer_for(context.request)
            scene.accounts[payer].balance -= amount
            if is_committing:  # the worst moment for another write: between the two rows
                is_committing = False
                cue.release()
                time.sleep(random.uniform(0, 0.01))
            scene.accounts[payee].balance += amount
            scene.transfers[context.new_key(scene.transfers)] = Transfer(
                reference=context.request, payer=payer, payee=payee, amount=amount
            )

    bank = open_bank(SqlStore(url, timeout=60), writer.partition(".")[0])
    run = sg.configure_plan_capable_run(
        Bank,
        model=FunctionModel(lambda request: [Pay()]),
        operations=[Pay],
        intent=sg.pass_through_intent_source(),
        view=lambda scene, context: "",
        observers=[Watcher()],
    )
    # It retries the Run that was cut short, and the one before as if that answer had been lost.
    done = {line.split()[0] for line in noted(folder / writer)}
    for number in itertools.count(max(len(done) - 1, 0)):
        run_id = sg.run_id_from(reference := f"{writer}.{number}")
        while (result := sg.run_blocking(run, bank, reference, run_id=run_id)).error:
            note(folder / "failed", result.error.kind)
        note(folder / writer, f"{run_id} {result.revision}")
        if run_id not in done:
            (folder / str(os.getpid())).touch()


def write_forever(url, folder, writer, cue):
    """It never retries, so being a deadlock's victim ends it."""
    app = Application(url)
    execute = app.connection.execute
    if app.is_sqlite:
        execute("PRAGMA busy_timeout = 60000")
    for number in itertools.count():
        cue.acquire()
        payer, payee, amount = transfer_for(reference := f"{writer}.{os.getpid()}.{number}")
        try:
            execute("BEGIN IMMEDIATE" if app.is_sqlite else "BEGIN")
            # In order, so that it cannot deadlock with what is left of its killed predecessor.
            for key, change in sorted([(payer, -amount), (payee, amount)]):
                execute(f"UPDATE accounts SET balance = balance + {change} WHERE id = {key}")
            execute(
                "INSERT INTO transfers (reference, payer, payee, amount)"
                f" VALUES ('{reference}', {payer}, {payee}, {amount})"
            )
            execute("COMMIT")
        except Exception as error:
            note(folder / "plain failed", repr(error))
            raise
        note(folder / writer, reference)
        (folder / str(os.getpid())).touch()


def work_and_kill(url, folder):
    chance, cue = random.Random(0), forks.Semaphore(0)

    def start(writer):
        return spawn(write_forever if writer == "plain" else run_forever, url, folder, writer, cue)

    def wait_for_a_commit(process):
        wait_until(lambda: (folder / str(process.pid)).exists() or not process.is_alive())

    processes = {writer: start(writer) for writer in WRITERS}
    try:
        for number in range(KILLS):
            victim = processes[writer := WRITERS[number % len(WRITERS)]]
            if chance.random() < 0.8:  # the others may die while they open the tables
                wait_for_a_commit(victim)
            time.sleep(chance.uniform(0, 0.05))
            assert victim.is_alive(), noted(folder / "plain failed")
            kill(victim)
            processes[writer] = start(writer)
        for process in processes.values():
            wait_for_a_commit(process)
        wait_until(lambda: all(len(noted(folder / writer)) > KILLS for writer in WRITERS))
    finally:
        for process in processes.values():
            kill(process)


@pytest.mark.slow
@pytest.mark.timeout(120 + KILLS * 5)
def test_no_write_of_either_side_is_lost_or_made_twice(app, store, tmp_path):
    app.run(SCHEMA)
    work_and_kill(app.url, tmp_path)
    app.run("UPDATE accounts SET balance = balance")  # waits for a COMMIT that outlived its sender

    assert noted(tmp_path / "plain failed") == []
    transfers = app.rows("SELECT reference, payer, payee, amount FROM transfers")
    balances, implied = dict(app.rows("SELECT * FROM accounts")), dict.fromkeys(ACCOUNTS, OPENING)
    for reference, payer, payee, amount in transfers:
        assert (payer, payee, amount) == transfer_for(reference)
        implied[payer] -= amount
        implied[payee] += amount
    assert sum(balances.values()) == OPENING * len(ACCOUNTS)
    assert balances == implied
    made = Counter(reference for reference, *_ in transfers)
    assert set(made.values()) == {1}

    logged = {}
    for name in ("north", "south"):
        history = open_bank(store, name).history(after=0, limit=len(transfers))
        assert [commit.revision for commit in history] == list(range(1, len(history) + 1))
        logged |= {commit.run_id: commit.revision for commit in history}
        in_table = [sg.run_id_from(reference) for reference in made if reference.startswith(name)]
        assert sorted(commit.run_id for commit in history) == sorted(in_table)
    ours = [line for writer in WRITERS[:-1] for line in noted(tmp_path / writer)]
    theirs, failed = noted(tmp_path / "plain"), noted(tmp_path / "failed")
    assert set(ours) <= {f"{run_id} {revision}" for run_id, revision in logged.items()}
    assert set(theirs) <= set(made)
    # On SQLite a new key is the largest plus one, which another writer may take first.
    assert set(failed) <= ({"merge_conflict"} if app.is_sqlite else set())
    repeats = len(ours) - len(set(ours))
    assert len(logged) >= 2 * KILLS and len(theirs) >= KILLS and repeats >= KILLS / 4
    print(
        f"\n{KILLS} kills: {len(logged)} Runs committed, {repeats} repeats, {len(failed)} "
        f"conflicts; {len(made) - len(logged)} plain commits, {len(theirs)} acknowledged"
    )
