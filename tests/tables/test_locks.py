"""Who waits for whom."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import sergent as sg
from tests.tables.application import connect
from tests.tables.shop import KIT, SCHEMA, Customer, Move, Shop, open_shop, open_table, set_fields


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as pool:
        yield pool


def until_waiting(app, kind="%"):
    """Returns once PostgreSQL has a transaction that waits for a lock."""
    query = f"SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype LIKE '{kind}'"
    while not app.value(query):
        time.sleep(0.001)


class Gate:
    """A guard that holds its first commit, which has its locks, until it is opened."""

    def __init__(self):
        self.reached, self.opened = threading.Event(), threading.Event()

    def __call__(self, commit):
        self.reached.set()
        assert self.opened.wait(30)


class Settle(sg.Operation[Shop]):
    """Add a customer, unless one lives in the city."""

    key: int

    def apply(self, scene, context):
        if scene.customers.count({"city": "Rome"}):
            raise sg.Reject("Someone lives there.")
        scene.customers[self.key] = Customer(name="New", city="Rome")


def test_authorities_over_the_same_tables_take_turns_whatever_their_names(app, open_store, threads):
    app.run(SCHEMA)
    gate, kit = Gate(), sg.configure_toolkit(Shop, operations=[Settle])
    first = open_shop(open_store(app.url), name="first", guards=[gate])
    second = open_shop(open_store(app.url), name="second")
    second.read()
    rehearsed = threading.Event()

    class Watching:
        def progress(self, snapshot):
            if snapshot.stage == "commit":
                rehearsed.set()

        def finished(self, result):
            pass

    one = threads.submit(sg.apply_blocking, kit, first, [Settle(key=8)])
    assert gate.reached.wait(30)
    two = threads.submit(sg.apply_blocking, kit, second, [Settle(key=9)], observers=[Watching()])
    assert rehearsed.wait(30)
    if not app.is_sqlite:
        until_waiting(app, "advisory")
    gate.opened.set()
    assert one.result().committed and two.result().error.kind == "merge_conflict"
    assert app.value("SELECT count(*) FROM customer WHERE city = 'Rome'") == 1


def test_two_scopes_do_not_wait_for_each_other(postgres_app, postgres_store, threads):
    postgres_app.run(SCHEMA)
    gate = Gate()
    oslo = open_table(postgres_store, "customer", Customer, scope={"city": "Oslo"}, guards=[gate])
    bergen = open_table(
        postgres_store, "customer", Customer, authority="b", scope={"city": "Bergen"}
    )
    held = threads.submit(set_fields, oslo, "rows", 1, name="Anne")
    assert gate.reached.wait(30)
    assert set_fields(bergen, "rows", 2, name="Bob") == 1
    gate.opened.set()
    assert held.result() == 1


class Swap(sg.Operation[Shop], commutes=True):
    """Swap the cities of the first two customers."""

    def apply(self, scene, context):
        first = scene.customers[1]
        between_the_reads()
        second = scene.customers[2]
        first.city, second.city = second.city, first.city


def between_the_reads():
    pass


@pytest.mark.parametrize("late", [False, True])
def test_the_applications_transaction_is_never_the_victim_of_a_deadlock(
    postgres_app, postgres_store, threads, monkeypatch, late
):
    app, calls, holds_first = postgres_app, [], threading.Event()
    app.run(SCHEMA)
    shop, kit = open_shop(postgres_store), sg.configure_toolkit(Shop, operations=[Swap])
    waited = "SELECT extract(epoch FROM clock_timestamp() - min(waitstart)) FROM pg_locks"

    def hold():
        calls.append(None)
        if len(calls) == 2:  # the first replay, which has locked the first row
            holds_first.set()
            until_waiting(app)
            # A tenth of a second's wait from now would span the application's check for a deadlock.
            while late and (app.value(waited) or 0) < 0.93:
                time.sleep(0.002)

    monkeypatch.setitem(globals(), "between_the_reads", hold)
    with connect(app.url) as other, other.transaction():
        other.execute("UPDATE customer SET city = 'Nice' WHERE id = 2")
        swap = threads.submit(sg.apply_blocking, kit, shop, [Swap()])
        assert holds_first.wait(30)
        other.execute("UPDATE customer SET city = 'Rome' WHERE id = 1")
    assert swap.result().committed and len(calls) > 2
    assert app.rows("SELECT city FROM customer WHERE id < 3 ORDER BY id") == [("Nice",), ("Rome",)]


class Careless(sg.Operation[Shop], commutes=True):
    """Copy the second customer's city to the first, and swallow every error."""

    def apply(self, scene, context):
        try:
            scene.customers[1].city = scene.customers[2].city
        except Exception:
            scene.customers[1].city = "Nowhere"


def test_a_row_that_stays_locked_ends_as_unavailable_whatever_a_hook_catches(app, open_store):
    app.run(SCHEMA)
    shop, kit = (
        open_shop(open_store(app.url, timeout=0.3)),
        sg.configure_toolkit(Shop, operations=[Careless]),
    )
    shop.read()
    app.connection.execute("BEGIN")
    app.connection.execute("UPDATE customer SET name = 'Bob' WHERE id = 2")
    result = sg.apply_blocking(kit, shop, [Careless()])
    assert result.error.kind == "store_unavailable" and result.error.metadata["retryable"]
    app.connection.execute("COMMIT")
    assert sg.apply_blocking(kit, shop, [Careless()]).scene.customers[1].city == "Bergen"


@pytest.mark.anyio
async def test_nothing_is_held_while_a_person_thinks(shop, app):
    def approve(preview):
        app.run("BEGIN EXCLUSIVE; COMMIT", postgres="BEGIN; LOCK customer NOWAIT; COMMIT")
        return True

    async with sg.begin(KIT, shop) as tx:
        await tx.call(Move(customer=1, city="Rome"))
        assert (await tx.commit(approve=approve)).committed


def test_a_commit_waits_for_a_reader_of_a_file_that_has_no_wal(sqlite_app, open_store):
    sqlite_app.run(SCHEMA)
    shop = open_shop(open_store(sqlite_app.url, timeout=0.2))
    shop.read()
    reading = sqlite_app.connection.execute("SELECT * FROM customer")
    with pytest.raises(sg.Failure) as failure:
        set_fields(shop, "customers", 1, city="Rome")
    assert failure.value.kind == "store_unavailable"
    reading.close()
    assert set_fields(shop, "customers", 1, city="Nice") == 1
