"""In another program's database, Sergent changes nothing that it was not asked to."""

import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.stores import SqlStore
from tests.tables.shop import (
    KIT,
    SCHEMA,
    Bill,
    Forget,
    Invoice,
    Move,
    Void,
    open_shop,
    put,
    set_fields,
)


def test_it_adds_only_its_own_tables_and_leaves_the_journal_mode(shop, app, store):
    set_fields(shop, "customers", 1, city="Rome")
    store.create_tables()
    added = app.table_names() - {"customer", "invoice", "sqlite_sequence"}
    assert {"sergent_commits", "sergent_audit", "sergent_sessions", "sergent_web_runs"} < added
    assert all(name.startswith("sergent_") for name in added)
    assert not app.is_sqlite or app.value("PRAGMA journal_mode") == "delete"


def test_the_application_may_turn_wal_on_meanwhile(sqlite_app, sqlite_store):
    sqlite_app.run(SCHEMA)
    shop = open_shop(sqlite_store)
    set_fields(shop, "customers", 1, city="Rome")
    sqlite_app.run("PRAGMA journal_mode = WAL; UPDATE customer SET name = 'Anne' WHERE id = 1")
    set_fields(shop, "customers", 1, city="Nice")
    assert sqlite_app.rows("SELECT name, city FROM customer WHERE id = 1") == [("Anne", "Nice")]


def test_sqlites_foreign_keys_are_enforced_even_for_what_a_trigger_writes(sqlite_app, sqlite_store):
    sqlite_app.run(SCHEMA)
    sqlite_app.after_update("customer", "UPDATE invoice SET customer_id = 99", of="city")
    with pytest.raises(sg.Reject, match="foreign key"):
        set_fields(open_shop(sqlite_store), "customers", 1, city="Rome")
    assert sqlite_app.rows("PRAGMA foreign_key_check") == []


def begin_at_once(engine):
    """SQLAlchemy's own recipe for real transactions on SQLite."""
    sa.event.listen(engine, "connect", lambda driver, _: setattr(driver, "isolation_level", None))
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))


ENGINES = {
    "sqlite": ("sqlite", {}),
    "sqlite, begins at once": ("sqlite", {}),
    "sqlite, autocommit": ("sqlite", {"isolation_level": "AUTOCOMMIT"}),
    "psycopg, serializable": ("postgresql+psycopg", {"isolation_level": "SERIALIZABLE"}),
    "psycopg, autocommit": ("postgresql+psycopg", {"isolation_level": "AUTOCOMMIT"}),
    "psycopg2": ("postgresql+psycopg2", {}),
}


@pytest.mark.parametrize("kind", ENGINES)
def test_a_borrowed_engine_with_one_connection_is_given_back_as_it_was(request, kind):
    driver, options = ENGINES[kind]
    app = request.getfixturevalue("sqlite_app" if driver == "sqlite" else "postgres_app")
    app.run(SCHEMA)
    url = sa.make_url(app.url).set(drivername=driver)
    engine = sa.create_engine(url, pool_size=1, max_overflow=0, pool_timeout=1, **options)
    request.addfinalizer(engine.dispose)
    if "at once" in kind:
        begin_at_once(engine)
    asked = ["PRAGMA foreign_keys", "PRAGMA busy_timeout", "PRAGMA synchronous"]
    if not app.is_sqlite:
        asked = ["SHOW lock_timeout", "SHOW transaction_isolation"]

    def state():
        with engine.connect() as connection:
            settings = [connection.exec_driver_sql(each).scalar() for each in asked]
            return connection.connection.driver_connection, settings

    before = state()
    with SqlStore(engine) as store:
        shop = open_shop(store)
        plan = [Move(customer=2, city="Rome"), Bill(customer=2, cents=1), Void(customer=1)]
        sg.apply_blocking(KIT, shop, [*plan, Forget(customer=1)]).unwrap()
        with pytest.raises(sg.Reject, match="foreign key"), shop.edit() as draft:
            draft.scene.customers[2].name = "Bob"
            draft.scene.invoices[9] = Invoice(customer_id=99, total=1)
        shop.undo(1)
    assert state() == before
    assert app.rows("SELECT name, password FROM customer WHERE id < 3 ORDER BY id") == [
        ("Ann", "hunter2"),
        ("Bo", "swordfish"),
    ]


def test_a_borrowed_engine_outlasts_a_lost_connection_and_is_not_disposed_of(postgres_app):
    postgres_app.run(SCHEMA)
    url = sa.make_url(postgres_app.url).set(drivername="postgresql+psycopg")
    engine = sa.create_engine(url, connect_args={"application_name": "borrowed"})
    engine.pool.dispose = lambda: pytest.fail("It was disposed of.")
    shop = open_shop(SqlStore(engine))
    shop.read()
    postgres_app.run(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
        " WHERE application_name = 'borrowed'"
    )
    assert put(shop, "invoices", 9, Invoice(customer_id=1, total=1)) == 1
    del engine.pool.dispose
    engine.dispose()


def test_an_engine_that_cannot_be_borrowed_says_what_to_give(sqlite_url):
    with pytest.raises(ValueError, match="needs a file"):
        SqlStore(sa.create_engine("sqlite://"))
    engine = sa.create_engine(sqlite_url)
    with engine.connect() as connection, pytest.raises(TypeError, match="a URL or an Engine"):
        SqlStore(connection)
