from datetime import timedelta
from decimal import Decimal

import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlTables
from tests.tables.shop import (
    KIT,
    SCHEMA,
    TABLES,
    Bill,
    Customer,
    Forget,
    Move,
    Shop,
    Void,
    delete,
    open_shop,
    open_table,
    put,
    set_fields,
)


def everything(app):
    return [app.rows(f"SELECT * FROM {table} ORDER BY id") for table in TABLES.values()]


def test_undo_restores_every_column_and_can_itself_be_undone(shop, app):
    start = everything(app)
    plan = [Move(customer=2, city="Rome"), Bill(customer=2, cents=1), Void(customer=1)]
    sg.apply_blocking(KIT, shop, [*plan, Forget(customer=1)]).unwrap()
    end = everything(app)
    assert (shop.undo(1), everything(app)) == (2, start)
    assert (shop.undo(2), everything(app)) == (3, end)
    assert [commit.undoes for commit in shop.history()] == [None, 1, 2]
    assert "hunter2" not in repr(shop.history())


@pytest.mark.parametrize(
    ("operation", "statement"),
    [
        (Move(customer=3, city="Rome"), "UPDATE customer SET name = 'Cyd' WHERE id = 3"),
        (Move(customer=3, city="Rome"), "DELETE FROM customer WHERE id = 3"),
        (Bill(customer=3, cents=1), "UPDATE invoice SET total = 2 WHERE id = 4"),
        (
            Forget(customer=3),
            "INSERT INTO customer (id, name) OVERRIDING SYSTEM VALUE VALUES (3, 'Di')",
        ),
    ],
)
def test_undo_conflicts_unless_the_row_still_equals_its_after_image(
    shop, app, operation, statement
):
    sg.apply_blocking(KIT, shop, [operation]).unwrap()
    app.run(statement.replace("OVERRIDING SYSTEM VALUE", ""), postgres=statement)
    theirs = everything(app)
    with pytest.raises(sg.Conflict):
        shop.undo(1)
    assert everything(app) == theirs


def test_undoing_an_insert_cascades_to_nothing(shop, app):
    with shop.edit() as draft:
        draft.scene.customers[9] = Customer(name="Di")
    app.run("INSERT INTO invoice (customer_id, total) VALUES (9, 1)")
    with pytest.raises(sg.Reject, match="refer to customers/9"):
        shop.undo(1)


def test_hidden_columns_can_be_kept_out_of_the_log(app, store):
    app.run(SCHEMA)
    shop = open_shop(store, source=SqlTables(Shop, tables=TABLES, forget_hidden=["customer"]))
    delete(shop, "customers", 3)
    assert "opensesame" not in str(app.rows("SELECT * FROM sergent_commits"))
    with pytest.raises(sg.Reject, match="were not logged"):
        shop.undo(1)


def test_a_hidden_column_is_logged_only_by_a_delete(shop, app):
    set_fields(shop, "customers", 1, city="Rome")
    delete(shop, "customers", 3)
    log = str(app.rows("SELECT * FROM sergent_commits"))
    assert "opensesame" in log and "hunter2" not in log


def test_history_and_undo_outlast_a_change_of_classes(shop, app, store):
    class Named(BaseModel):
        city: str | None
        password: str

    set_fields(shop, "customers", 1, city="Rome")
    set_fields(shop, "customers", 2, name="Bob")
    set_fields(shop, "invoices", 1, total=Decimal(1))
    delete(shop, "customers", 3)
    later = open_table(store, "customer", Named, authority="shop")
    assert [list(commit.changes) for commit in later.history()] == [
        [(("rows", 1, "city"), "Oslo", "Rome")],
        [],
        [],
        [(("rows", 3), Named(city=None, password="opensesame"), sg.ABSENT)],
    ]
    for revision, reason in [(2, "it set name"), (3, "rows of invoice are not in this Scene")]:
        with pytest.raises(sg.Reject, match=reason):
            later.undo(revision)
    later.undo(1)
    later.undo(4)
    assert app.rows("SELECT name, city FROM customer WHERE id <> 2 ORDER BY id") == [
        ("Ann", "Oslo"),
        ("Cy", None),
    ]


def test_undo_puts_back_what_sqlite_held_although_it_broke_a_declared_limit(
    sqlite_app, sqlite_store
):
    sqlite_app.run(SCHEMA + "UPDATE invoice SET total = 1.999 WHERE id = 1")
    shop = open_shop(sqlite_store)
    assert shop.read().scene.invoices[1].total == Decimal("1.999")
    shop.undo(set_fields(shop, "invoices", 1, total=Decimal(2)))
    assert sqlite_app.value("SELECT total FROM invoice WHERE id = 1") == 1.999


LOGGED = (
    '{"format":1,"rows":[{"table":"customer",'
    '"before":{"id":3,"name":"Cy","city":null,"email":null,"password":"opensesame"}},'
    '{"table":"customer","before":{"id":1,"name":"Ann","city":"Oslo","email":"ann@a.test"},'
    '"after":{"id":1,"name":"Ann","city":"Rome","email":"ann@a.test"},"set":["city"]}]}'
)


def test_the_logs_format_is_pinned_and_a_newer_one_is_refused(shop, app):
    sg.apply_blocking(KIT, shop, [Move(customer=1, city="Rome"), Forget(customer=3)]).unwrap()
    assert app.value("SELECT changes FROM sergent_commits") == LOGGED
    app.run("""UPDATE sergent_commits SET changes = '{"format":2}'""")
    with pytest.raises(sg.Failure, match="Upgrade Sergent"):
        shop.undo(1)


def test_undo_conflicts_over_a_json_key_that_the_class_does_not_read(app, store):
    class Settings(BaseModel):
        theme: str

    class User(BaseModel):
        settings: Settings

    app.run("""CREATE TABLE users (id {key}, settings json);
        INSERT INTO users (settings) VALUES ('{"theme": "dark"}')""")
    users = open_table(store, "users", User)
    set_fields(users, "rows", 1, settings=Settings(theme="light"))
    app.run("""UPDATE users SET settings = '{"theme": "light", "font": 12}'""")
    with pytest.raises(sg.Conflict):
        users.undo(1)
    assert "font" in app.value("SELECT CAST(settings AS text) FROM users")


def test_undoing_an_insert_logs_a_column_that_was_added_since(shop, app):
    put(shop, "customers", 9, Customer(name="Di"))
    app.run("ALTER TABLE customer ADD phone text; UPDATE customer SET phone = '555' WHERE id = 9")
    shop.undo(shop.undo(1))
    assert app.value("SELECT phone FROM customer WHERE id = 9") == "555"


def test_a_deleted_row_is_not_put_back_without_a_column_that_was_renamed(shop, app):
    delete(shop, "customers", 3)
    app.run("ALTER TABLE customer RENAME password TO secret")
    with pytest.raises(sg.Reject, match="no longer has the column password"):
        shop.undo(1)
    assert not app.rows("SELECT * FROM customer WHERE id = 3")


def test_undo_puts_a_month_back_as_a_month(postgres_app, postgres_store):
    class Plan(BaseModel):
        term: timedelta

    postgres_app.run("CREATE TABLE plan (id {key}, term interval)")
    postgres_app.run("INSERT INTO plan (term) VALUES ('1 year 1 mon -2 days 25:00:00.5')")
    plans = open_table(postgres_store, "plan", Plan)
    assert plans.read().scene.rows[1].term == timedelta(days=388, hours=25, seconds=0.5)
    plans.undo(set_fields(plans, "rows", 1, term=timedelta(days=1)))
    plans.undo(delete(plans, "rows", 1))
    stored = postgres_app.value("SELECT term::text FROM plan")
    assert stored == "1 year 1 mon -2 days +25:00:00.5"
