"""Four processes commit to one Scene and deliver its effects, while SIGKILLs land at random.

`SERGENT_KILLS=200 pytest -s tests/stores/test_kills.py` is the full test.
"""

import os
import random
import threading
import time

import anyio
import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.stores import Dispatcher, SqlStore
from sergent.testing import FunctionModel
from tests.stores.processes import kill, spawn
from tests.stores.traces import note, noted, wait_until

KILLS = int(os.environ.get("SERGENT_KILLS", "8"))
RESTART_EVERY = min(KILLS, 40)


class Bank(BaseModel):
    balances: list[int] = [0] * 5
    receipts: sg.Table[str, int] = sg.Table()


class Book(sg.Operation[Bank], commutes=True):
    """Change one balance."""

    account: int
    amount: int

    def apply(self, scene, context):
        scene.balances[self.account] += self.amount
        scene.receipts[context.new_id()] = self.amount
        context.emit(self.amount)


def transfer(_):
    amount, accounts = random.randint(1, 99), random.sample(range(5), 2)
    return [Book(account=accounts[0], amount=-amount), Book(account=accounts[1], amount=amount)]


def open_bank(url, folder):
    store = SqlStore(url, outbox=True, timeout=60, poll_seconds=0.01)
    bank = sg.SharedSceneAuthority(Bank(), name="bank", store=store, policy="rebase")
    dispatcher = Dispatcher(
        store, lambda effect: note(folder / "delivered", effect.id), attempts=999, timeout=0.5
    )
    return store, bank, dispatcher


def commit_forever(url, folder):
    _, bank, dispatcher = open_bank(url, folder)
    threading.Thread(target=anyio.run, args=[dispatcher.run]).start()
    run = sg.configure_plan_capable_run(
        Bank,
        model=FunctionModel(transfer),
        operations=[Book],
        intent=sg.pass_through_intent_source(),
        view=lambda scene, context: "",
    )
    while True:
        result = sg.run_blocking(run, bank, "Transfer")
        if result.error:
            note(folder / "failed", result.error.kind)
        else:
            note(folder / "acknowledged", f"{result.revision} {result.run_id}")
            (folder / str(os.getpid())).touch()


@pytest.mark.slow
@pytest.mark.timeout(120 + KILLS * 5)
def test_every_acknowledged_commit_survives(database_url, tmp_path, request):
    postgres = request.getfixturevalue("postgres") if "postgres" in database_url[:10] else None
    chance, restarts = random.Random(0), 0
    writers = [spawn(commit_forever, database_url, tmp_path) for _ in range(4)]
    try:
        for number in range(KILLS):
            victim = chance.randrange(4)
            if chance.random() < 0.8:  # the others die while they open the Scene
                wait_until((tmp_path / str(writers[victim].pid)).exists)
            time.sleep(chance.uniform(0, 0.03))
            assert writers[victim].is_alive()
            kill(writers[victim])
            writers[victim] = spawn(commit_forever, database_url, tmp_path)
            if postgres and number % RESTART_EVERY == RESTART_EVERY // 2:
                postgres.crash()
                postgres.start()
                restarts += 1
    finally:
        for writer in writers:
            kill(writer)

    store, bank, dispatcher = open_bank(database_url, tmp_path)
    with store:
        wait_until(lambda: anyio.run(dispatcher.drain) == anyio.run(dispatcher.pending) == 0)
        head = bank.read()
        history = bank.history(after=0, limit=head.revision)

    acknowledged, delivered = noted(tmp_path / "acknowledged"), noted(tmp_path / "delivered")
    assert [commit.revision for commit in history] == list(range(1, head.revision + 1))
    assert len({commit.run_id for commit in history}) == len(history)
    assert len(set(acknowledged)) == len(acknowledged) >= KILLS / 2
    assert set(acknowledged) <= {f"{commit.revision} {commit.run_id}" for commit in history}
    balances = [0] * 5
    for commit in history:
        for operation in commit.operations:
            balances[operation["account"]] += operation["amount"]
    assert (head.scene.balances, sum(balances)) == (balances, 0)
    assert len(head.scene.receipts) == 2 * len(history)
    assert set(delivered) == {effect.id for commit in history for effect in commit.effects}
    # A process that has never reached the server does not wait for it.
    assert set(noted(tmp_path / "failed")) <= ({"store_unavailable"} if postgres else set())
    print(
        f"\n{KILLS} kills, {restarts} restarts: {len(history)} commits, {len(acknowledged)} "
        f"acknowledged; {len(set(delivered))} effects in {len(delivered)} deliveries"
    )
