import threading
from functools import partial

import anyio
import pytest
from dbos import DBOS
from typer.testing import CliRunner

import sergent as sg
from sergent.distributed import RunQueue
from sergent.testing import FunctionModel
from sergent_harness.cli import app
from tests.stores.stored_scene import Announce, adding, open_board


@pytest.fixture
def queue(sqlite_store):
    made = RunQueue(
        sqlite_store, runs={"add": adding(5)}, scenes=lambda _: open_board(sqlite_store)
    )
    yield made
    made.close()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"runs": [adding()]}, "runs= maps names"),
        ({"scenes": "board"}, "scenes= is a function"),
        ({"name": "a b"}, "name is up to 200"),
        ({"concurrency": 0}, "concurrency= is a number"),
    ],
)
def test_wiring_mistakes_raise_at_once(sqlite_store, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        RunQueue(sqlite_store, **options)


def test_what_cannot_be_queued_or_found_is_refused(queue):
    with pytest.raises(sg.Failure, match=r"no Run 'ad'\. runs= has 'add'"):
        anyio.run(queue.submit, "ad", "board", "Add")
    with pytest.raises(sg.InvalidScene, match="at metadata/user cannot be stored"):
        anyio.run(lambda: queue.submit("add", "board", "Add", metadata={"user": object()}))
    once = partial(queue.submit, run_id=sg.run_id_from("once"))
    assert anyio.run(once, "add", "ann", "Add") == anyio.run(once, "add", "ann", "Add")
    with pytest.raises(ValueError, match="for another Scene"):
        anyio.run(once, "add", "bob", "Add")
    with pytest.raises(sg.Failure, match="was submitted") as raised:
        anyio.run(queue.result, sg.run_id_from("never"))
    assert raised.value.kind == "unknown_run"


def test_a_run_in_flight_when_its_worker_stops_awaits_the_next(sqlite_store):
    asked = threading.Event()

    async def reply(_):
        if not asked.is_set():
            asked.set()
            await anyio.sleep_forever()
        return [Announce()]

    runs = {"add": adding().evolve(model=FunctionModel(reply), operations=[Announce])}
    queue = RunQueue(sqlite_store, runs=runs, scenes=lambda _: open_board(sqlite_store))
    run_id = anyio.run(queue.submit, "add", "board", "Add")
    with queue.worker("a", grace_seconds=0):
        assert asked.wait(20)
    assert anyio.run(queue.progress, run_id).status == "running"
    with queue.worker("a", grace_seconds=0):
        with pytest.raises(RuntimeError, match="one DBOS"), queue.worker("b"):
            pass
        outcome = anyio.run(queue.result, run_id)
    assert outcome.revision == 1
    assert outcome.effects[0].data["card"]["title"] == "Card 0"  # though Card is not in types=
    queue.close()


def test_an_applications_own_dbos_is_left_alone(queue, tmp_path):
    url = f"sqlite:///{tmp_path}/own.db"
    own = DBOS(config={"name": "own", "system_database_url": url, "log_level": "WARNING"})
    try:
        with pytest.raises(RuntimeError, match="one DBOS"), queue.worker("a"):
            pass
        assert DBOS(config={"name": "again"}) is own
    finally:
        DBOS.destroy(destroy_registry=True)


def test_a_worker_needs_runs_and_scenes(sqlite_store):
    with pytest.raises(ValueError, match="both runs= and scenes="):
        RunQueue(sqlite_store).worker("a")


@pytest.mark.parametrize(
    ("module", "message"),
    [("json", "json has no RunQueue"), ("no_such_app", "There is no module no_such_app")],
)
def test_the_command_says_what_it_could_not_find(module, message):
    result = CliRunner().invoke(app, ["worker", module])
    assert (result.exit_code, message in result.output) == (2, True)
