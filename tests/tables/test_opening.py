"""Classes that do not fit, databases that are not there, and migrations."""

import dataclasses
import os
from datetime import datetime

import pytest
import sqlalchemy as sa
import sqlalchemy.orm
from pydantic import create_model

import sergent as sg
from sergent.stores import SqlStore, SqlTables
from tests.tables.application import Application
from tests.tables.shop import (
    KIT,
    SCHEMA,
    TABLES,
    Customer,
    Move,
    Shop,
    open_shop,
    open_table,
    put,
    set_fields,
)


def row(**fields):
    return create_model("Row", **{name: (kind, ...) for name, kind in fields.items()})


def failure_of(action):
    with pytest.raises(sg.Failure) as failure:
        action()
    return failure.value


@pytest.mark.parametrize(
    ("table", "row_class", "key", "options", "told"),
    [
        ("client", Customer, int, {}, "There is no table 'client'. The database has: "),
        ("sergent_commits", Customer, int, {}, "There is no table"),
        ("towns", row(city=str), int, {}, "towns is a view"),
        ("visit", row(day=str), int, {}, "visit has no primary key"),
        ("customer", row(town=str), int, {}, "Row.town has no column. The table customer has: id"),
        ("customer", row(name=int), int, {}, "Row.name is declared int, and its column name is"),
        ("invoice", row(total=int), int, {}, "its column total"),
        ("invoice", row(total=datetime), int, {}, "its column total"),
        ("customer", Customer, str, {}, "The key of rows is declared str"),
        ("customer", Customer, tuple[int, int], {}, "The key of rows must be (id)"),
        ("customer", Customer, int, {"scope": {"city": 7}}, "its column city"),
        ("customer", Customer, int, {"on_update": {"customer": {"age": "1"}}}, "names age"),
        ("customer", Customer, int, {"on_update": {"customer": {"city": "'x'"}}}, "sg.Generated"),
    ],
)
def test_a_misfit_is_refused_by_name_and_nothing_is_added(
    app, store, table, row_class, key, options, told
):
    app.run(
        SCHEMA + "CREATE VIEW towns AS SELECT city FROM customer; CREATE TABLE visit (day text)"
    )
    failure = failure_of(open_table(store, table, row_class, key, **options).read)
    assert failure.kind == "scene_mismatch" and told in failure.message
    assert app.table_names() == {"customer", "invoice", "visit"}


class Base(sa.orm.DeclarativeBase):
    pass


class Mapped(Base):
    __tablename__ = "mapped"
    id = sa.Column(sa.Integer, primary_key=True)


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: SqlTables(dict), "a model or a dataclass of sg.Tables"),
        (lambda: SqlTables(row(title=str)), r"Row.title must be an sg.Table\[Key, Row\]"),
        (lambda: SqlTables(row(rows=sg.Table[int, str])), "is a model or a dataclass, not"),
        (lambda: SqlTables(dataclasses.make_dataclass("S", [("r", sg.Table[int, Mapped])])), "ORM"),
        (lambda: SqlTables(Shop, tables={"clients": "customer"}), "no field of the Scene"),
        (lambda: SqlTables(Shop, tables=TABLES, shared="customer"), "a list of names"),
        (lambda: SqlTables(Shop, tables=TABLES, shared=["customers"]), "the tables are customer, "),
        (lambda: SqlTables(Shop, scope={"tenant": None}), "scope= looks like"),
        (lambda: SqlTables(Shop, on_update={"invoices": {"version": 1}}), "on_update= looks like"),
        (lambda: SqlTables(Shop, on_begin=lambda: None), r"a function of \(connection\)"),
        (lambda: sg.SharedSceneAuthority(SqlTables(Shop)), "Give store="),
        (lambda: SqlTables.reflect("sqlite:///shop.db"), "Give a SqlStore"),
    ],
)
def test_a_wiring_mistake_raises_at_once(make, told):
    with pytest.raises((TypeError, ValueError), match=told):
        make()


def test_a_required_column_outside_the_class_forbids_only_inserts(shop, store):
    towns = open_table(store, "customer", Town := row(city=str | None))
    assert set_fields(towns, "rows", 1, city="Rome") == 1
    with pytest.raises(sg.Reject, match="lacks the required column name"):
        put(towns, "rows", 9, Town(city="Rome"))


def test_a_null_where_the_class_allows_none_is_a_mismatch_when_it_is_read(shop, store):
    towns = open_table(store, "customer", row(city=str)).read().scene.rows
    assert towns[1].city == "Oslo"
    assert "In rows/3, the column city is NULL" in failure_of(lambda: towns[3]).message


def test_names_match_whatever_their_case_and_underscores(app, store):
    @dataclasses.dataclass(frozen=True)
    class Line:
        unit_price: int

    app.run('CREATE TABLE "InvoiceLine" ("LineId" {key}, "UnitPrice" integer)')
    put(open_table(store, "invoice_line", Line), "rows", 1, Line(3))
    assert app.rows('SELECT * FROM "InvoiceLine"') == [(1, 3)]


@pytest.mark.parametrize(
    "migration",
    [
        "ALTER TABLE customer RENAME COLUMN city TO town",
        "ALTER TABLE customer RENAME TO client",
        "ALTER TABLE customer DROP COLUMN city; ALTER TABLE customer ADD city integer DEFAULT 5",
    ],
)
@pytest.mark.anyio
async def test_a_later_migration_is_a_mismatch_and_changes_nothing(shop, app, migration):
    async with sg.begin(KIT, shop) as tx:
        await tx.call(Move(customer=1, city="Rome"))
        app.run(migration)
        result = await tx.commit()
    assert result.error.kind == "scene_mismatch", result.error
    assert app.value("SELECT count(*) FROM sergent_commits") == 0
    assert sg.apply_blocking(KIT, shop, [Move(customer=1, city="x")]).error.kind == "scene_mismatch"


def test_a_migration_that_the_classes_still_fit_stops_nothing(postgres_app, postgres_store):
    postgres_app.run(SCHEMA)
    shop = open_shop(postgres_store)
    for number in range(14):  # psycopg prepares a statement at its sixth use
        if number == 12:
            postgres_app.run("ALTER TABLE customer ALTER city TYPE text")
        assert set_fields(shop, "customers", 1, city=str(number)) == number + 1


@pytest.mark.parametrize("borrowed", [False, True])
def test_a_migration_under_way_makes_the_database_unavailable(app, open_store, borrowed):
    app.run(SCHEMA)
    url = app.url.replace("postgresql", "postgresql+psycopg")
    engine = sa.create_engine(url, connect_args={"timeout": 0.2} if app.is_sqlite else {})
    shop = open_shop(open_store(engine if borrowed else app.url, timeout=0.2))
    shop.read()
    app.connection.execute("BEGIN EXCLUSIVE" if app.is_sqlite else "BEGIN")
    app.connection.execute("ALTER TABLE customer ADD age integer")
    plan = [Move(customer=1, city="Rome")]
    assert sg.apply_blocking(KIT, shop, plan).error.kind == "store_unavailable"
    app.connection.execute("COMMIT")
    assert sg.apply_blocking(KIT, shop, plan).committed
    engine.dispose()


@pytest.mark.parametrize("borrowed", [False, True])
def test_a_file_that_is_missing_or_has_vanished_is_not_made(
    sqlite_url, open_store, request, borrowed
):
    path = sqlite_url.removeprefix("sqlite:///")
    shop = open_shop(store := open_store(sa.create_engine(sqlite_url) if borrowed else sqlite_url))
    for action in (shop.read, lambda: SqlTables.reflect(store)):
        assert "there is no such file" in failure_of(action).message
    assert not os.path.exists(path)
    request.getfixturevalue("sqlite_app").run(SCHEMA)
    with pytest.raises(sg.Failure, match="replaced or deleted"), shop.edit() as draft:
        draft.scene.customers[1].city = "Rome"
        os.remove(path)
    assert not os.path.exists(path)


def test_a_database_that_has_been_dropped_is_unavailable(postgres, open_store):
    app = Application(url := postgres.new_database())
    app.run(SCHEMA)
    app.connection.close()
    seen = open_shop(open_store(url, timeout=0.2)).read()
    postgres.execute(f"DROP DATABASE {sa.make_url(url).database} WITH (FORCE)")
    assert failure_of(lambda: seen.scene.customers[1]).kind == "store_unavailable"


def test_a_role_that_lacks_a_privilege_is_told_which(postgres_app, open_store):
    app = postgres_app
    role = schema = app.value("SELECT current_schema()")
    app.run(SCHEMA + f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {role}")
    shop = open_shop(open_store(app.url.replace("sergent@", f"{role}@")))
    failure = failure_of(shop.read)
    assert failure.kind == "store_denied" and "store.create_tables()" in failure.message
    with SqlStore(app.url) as owner:
        owner.create_tables()
    for name in app.table_names() - {"customer"}:
        app.run(f"GRANT SELECT, INSERT, UPDATE, DELETE ON {name} TO {role}")
    app.run(f"GRANT USAGE ON ALL SEQUENCES IN SCHEMA {schema} TO {role}")
    result = sg.apply_blocking(KIT, shop, [Move(customer=1, city="Rome")])
    assert result.error.kind == "store_denied" and "table customer" in result.error.message
    app.run(f"GRANT SELECT (id, name, city, email), UPDATE (city) ON customer TO {role}")
    assert sg.apply_blocking(KIT, shop, [Move(customer=1, city="Rome")]).committed


def test_reflect_makes_classes_and_lists_what_it_skipped(app, store):
    app.run(
        SCHEMA + "CREATE VIEW towns AS SELECT city FROM customer; CREATE TABLE visit (day text)"
    )
    app.run(
        'CREATE TABLE "odd %s one" (a integer, "class" text, "2 ""?" text,'
        ' PRIMARY KEY ("class", a))'
    )
    source = SqlTables.reflect(store, on_update={"customer": {"password": "'reset'"}})
    assert not any(name.startswith("sergent_") for name in app.table_names())
    assert source.skipped == {"towns": "a view", "visit": "a table with no primary key"}
    types = source.row_types
    with open_shop(store, source=source).edit() as draft:
        assert type(draft.scene) is source.scene_type
        draft.scene.customer[1].city = "Rome"
        draft.scene.customer[9] = types["customer"](name="Di")
        draft.scene.odd__s_one["x", 1] = types["odd__s_one"](column_2___="y")
    assert app.rows("SELECT id, password FROM customer WHERE id IN (1, 9) ORDER BY id") == [
        (1, "reset"),
        (9, "unset"),
    ]
    assert app.rows('SELECT * FROM "odd %s one"') == [(1, "x", "y")]
    assert sorted(SqlTables.reflect(store).row_types) == ["customer", "invoice", "odd__s_one"]
    assert list(SqlTables.reflect(store, only=["invoice"]).row_types) == ["invoice"]
    assert "is a view" in failure_of(lambda: SqlTables.reflect(store, only=["towns"])).message


def test_a_table_on_the_search_path_may_be_named_with_its_schema(postgres_app, postgres_store):
    postgres_app.run(SCHEMA)
    name = f"{postgres_app.value('SELECT current_schema()')}.customer"
    customers = open_table(postgres_store, name, Customer).read().scene.rows
    assert customers[1].name == "Ann"


def test_a_table_that_others_inherit_from_is_refused(postgres_app, postgres_store):
    postgres_app.run(SCHEMA + "CREATE TABLE regular (discount integer) INHERITS (customer)")
    with pytest.raises(sg.Failure, match="a table that others inherit from"):
        open_shop(postgres_store).read()
