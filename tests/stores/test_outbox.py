import time

import anyio
import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.stores import Dispatcher
from sergent.testing import ScriptedModel
from tests.stores.stored_scene import Announce, Board, Card, add, open_board


@pytest.fixture
def store(open_store, database_url):
    return open_store(database_url, outbox=True)


@pytest.fixture
def pass_time(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(
        "sergent.stores.log.outbox.time", type("Clock", (), {"time": lambda: now[0]})
    )
    return lambda seconds: now.insert(0, now[0] + seconds)


def test_only_committed_effects_are_delivered_and_in_order(store):
    run_id, got = sg.run_id_from("once"), []
    results = [add(open_board(store), 1, run_id=run_id), add(open_board(store, "other"), 2)]
    add(open_board(store), 1, run_id=run_id)
    add(open_board(store), 3, commit=False)
    add(open_board(store, guards=[lambda _: "no"]), 4)
    dispatcher = Dispatcher(store, got.append)
    assert [anyio.run(dispatcher.drain, backend=name) for name in ("trio", "asyncio")] == [2, 0]
    assert [(each.id, each.data, each.scene, each.revision) for each in got] == [
        (results[0].effects[0].id, {"added": 1}, "board", 1),
        (results[1].effects[0].id, {"added": 2}, "other", 1),
    ]


def test_a_failing_effect_is_retried_set_aside_and_holds_up_no_other(store, pass_time):
    attempts, broken = [], True

    async def deliver(effect):
        attempts.append((effect.data["added"], effect.attempt))
        if broken and effect.data["added"] < 3:
            raise OSError("no route\0")

    first, second, _ = (add(open_board(store), amount).effects[0].id for amount in (1, 2, 3))
    dispatcher = Dispatcher(store, deliver, attempts=3, retry_seconds=10)
    counts = []
    for seconds in (0, 9, 2, 19, 2, 9999):
        pass_time(seconds)
        anyio.run(dispatcher.drain)
        counts.append(len(attempts))
    assert counts == [3, 3, 5, 5, 7, 7]
    aside = [(each.id, each.attempt, each.error) for each in anyio.run(dispatcher.set_aside)]
    assert aside == [(first, 3, "OSError: no route\0"), (second, 3, "OSError: no route\0")]

    broken = False
    assert anyio.run(dispatcher.retry, first) and anyio.run(dispatcher.discard, second)
    assert (anyio.run(dispatcher.pending), anyio.run(dispatcher.drain)) == (1, 1)
    assert (anyio.run(dispatcher.retry, first), anyio.run(dispatcher.set_aside)) == (False, [])


class Death(BaseException):
    pass


def test_what_a_dead_dispatcher_held_is_tried_again_but_not_forever(store, pass_time):
    seen = []

    async def die(effect):
        seen.append(effect.id)
        raise Death

    effect = add(open_board(store), 1).effects[0]
    dispatcher = Dispatcher(store, die, attempts=2, timeout=30)
    for _ in range(2):
        with pytest.raises(Death):
            anyio.run(dispatcher.drain)
        assert anyio.run(dispatcher.drain) == 0
        pass_time(31)
    anyio.run(dispatcher.drain)
    assert seen == [effect.id] * 2
    assert "never ended" in anyio.run(dispatcher.set_aside)[0].error


def test_a_delivery_that_hangs_is_given_up(store):
    add(open_board(store), 1)
    dispatcher = Dispatcher(store, lambda _: anyio.sleep_forever(), attempts=1, timeout=0.05)
    anyio.run(dispatcher.drain)
    assert "TimeoutError" in anyio.run(dispatcher.set_aside)[0].error


def test_dispatchers_share_the_work(store, open_store, database_url):
    authority, got = open_board(store), []

    async def main():
        everything = anyio.Event()

        async def deliver(effect):
            got.append(effect.data["added"])
            if len(got) == 20:
                everything.set()

        async with anyio.create_task_group() as tasks:
            for _ in range(3):
                tasks.start_soon(Dispatcher(open_store(database_url, outbox=True), deliver).run)
            await anyio.to_thread.run_sync(lambda: [add(authority, n) for n in range(20)])
            await everything.wait()
            tasks.cancel_scope.cancel()

    anyio.run(main)
    assert sorted(got) == list(range(20))


def test_a_scene_keeps_its_outbox_whoever_writes(store, open_store, database_url):
    forgetful = open_board(open_store(database_url))
    add(forgetful, 1)
    open_board(store).read()
    add(forgetful, 2)
    got = []
    anyio.run(Dispatcher(store, got.append).drain)
    assert [each.data for each in got] == [{"added": 2}]


class Email(BaseModel):
    to: str


class Notify(sg.Operation[Board]):
    """Send an email."""

    def apply(self, scene, context):
        context.emit(Email(to="ann"))


def test_an_effects_class_is_declared_to_the_store(open_store, sqlite_url):
    run = sg.configure_plan_capable_run(
        Board,
        model=ScriptedModel([Notify()], [Notify()]),
        operations=[Notify],
        intent=sg.pass_through_intent_source(),
    )
    unaware, aware = (open_store(sqlite_url, outbox=True, types=each) for each in ([], [Email]))
    assert "types=[...]" in sg.run_blocking(run, open_board(unaware), "").error.message
    assert sg.run_blocking(run, open_board(aware), "").revision == 1
    assert open_board(unaware).history()[0].effects[0].data == {type: "Email", "to": "ann"}
    got = []
    anyio.run(Dispatcher(aware, got.append).drain)
    assert [each.data for each in got] == [Email(to="ann")]


def test_an_effect_that_no_dispatcher_could_read_is_refused(open_store, sqlite_url):
    run = sg.configure_plan_capable_run(
        Board,
        model=ScriptedModel([Announce()], [Announce()]),
        operations=[Announce],
        intent=sg.pass_through_intent_source(),
    )
    unaware, aware = (open_store(sqlite_url, outbox=True, types=each) for each in ([], [Card]))
    error = sg.run_blocking(run, open_board(unaware), "").error
    assert (error.kind, "Card" in error.message) == ("validation_error", True)
    assert sg.run_blocking(run, open_board(aware), "").revision == 1
    assert anyio.run(Dispatcher(aware, lambda _: None).drain) == 1


def test_a_dispatcher_needs_an_outbox(sqlite_store):
    with pytest.raises(ValueError, match="outbox=True"):
        Dispatcher(sqlite_store, print)
