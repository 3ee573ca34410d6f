"""The database has the last word."""

import traceback
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated

import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.stores import SqlTables
from sergent.stores.tables import sql, writer
from tests.tables.shop import (
    KIT,
    SCHEMA,
    Bill,
    Customer,
    Forget,
    Invoice,
    Move,
    Void,
    delete,
    open_shop,
    open_table,
    put,
    set_fields,
)


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("call", "told"),
    [
        (Move(customer=1, city="x" * 21), "customers/1/city is at most 20 characters long"),
        (Bill(customer=1, cents=10**8), "at most 6 digits before the decimal point"),
        (Bill(customer=2**63, cents=1), "customer_id is from -"),
        (Move(customer=2**70, city="Rome"), "There is no"),
    ],
)
async def test_a_columns_limits_refuse_the_step_and_not_the_transaction(shop, call, told):
    async with sg.begin(KIT, shop) as tx:
        assert told in (await tx.call(call)).text
        await tx.call(Move(customer=2, city="x" * 20))
        assert (await tx.commit()).committed


def test_a_number_is_never_rounded(shop, app):
    with pytest.raises(sg.Reject, match="at most 2 decimal places"):
        set_fields(shop, "invoices", 1, total=Decimal("1.999"))
    set_fields(shop, "invoices", 1, total=Decimal("1.9900"))
    assert str(shop.read().scene.invoices[1].total) == "1.99"


def test_a_column_that_has_grown_takes_the_longer_text(shop, app):
    shop.read()
    app.run(
        "ALTER TABLE customer DROP COLUMN city; ALTER TABLE customer ADD COLUMN city varchar(99)"
    )
    assert sg.apply_blocking(KIT, shop, [Move(customer=1, city="x" * 21)]).committed


@pytest.mark.parametrize(
    ("table", "row", "names"),
    [
        ("invoices", Invoice(customer_id=1, total=-1), ("not_negative", "not_negative")),
        ("invoices", Invoice(customer_id=9, total=1), ("invoice(customer_id)", "of_customer")),
        ("customers", Customer(name="Di", email="bo@a.test"), ("customer.email", "one_email")),
    ],
)
def test_a_constraint_that_fails_is_named(shop, app, table, row, names):
    with pytest.raises(sg.Reject) as refusal, shop.edit() as draft:
        draft.scene.customers[3].city = "Rome"
        getattr(draft.scene, table)[7] = row
    name = names[not app.is_sqlite]
    assert refusal.value.kind == "validation_error" and name in refusal.value.message
    assert refusal.value.metadata["constraint"] == name
    assert app.value("SELECT city FROM customer WHERE id = 3") is None and not shop.history()


class Pet(BaseModel):
    age: int


def test_a_refusal_never_quotes_the_database(app, store):
    app.run("CREATE TABLE pet (id {key}, age integer CONSTRAINT born CHECK (age > 0), chip text)")
    app.run("INSERT INTO pet (age, chip) VALUES (1, 'hunter2')")
    app.run(
        "CREATE TRIGGER old BEFORE UPDATE ON pet WHEN NEW.age > 50 "
        "BEGIN SELECT RAISE(ABORT, 'hunter2'); END",
        postgres="""CREATE FUNCTION old() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE EXCEPTION '%', NEW.chip USING ERRCODE = '42501'; END $$;
            CREATE TRIGGER old BEFORE UPDATE ON pet FOR EACH ROW WHEN (NEW.age > 50)
            EXECUTE FUNCTION old()""",
    )
    pets = open_table(store, "pet", Pet)
    for age, told in [(0, "born"), (51, "a trigger")]:
        with pytest.raises(sg.Reject, match=told) as refusal:
            set_fields(pets, "rows", 1, age=age)
        assert "hunter2" not in "".join(traceback.format_exception(refusal.value))


def test_a_write_that_hits_no_row_fails(shop, app):
    app.run(
        "CREATE TRIGGER skip BEFORE UPDATE ON invoice BEGIN SELECT RAISE(IGNORE); END",
        postgres="""CREATE FUNCTION skip() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RETURN NULL; END $$;
            CREATE TRIGGER skip BEFORE UPDATE ON invoice FOR EACH ROW EXECUTE FUNCTION skip()""",
    )
    with pytest.raises(sg.Reject, match="it reached 0 rows"):
        set_fields(shop, "invoices", 1, total=Decimal(3))


def test_a_value_that_a_later_write_makes_the_database_alter_fails_the_commit(shop, app):
    app.after_update("invoice", "UPDATE customer SET city = 'Nice'", of="total")
    with pytest.raises(sg.Reject, match="did not keep city"), shop.edit() as draft:
        draft.scene.customers[1].city = "Rome"
        draft.scene.invoices[1].total = Decimal(3)
    assert app.value("SELECT city FROM customer WHERE id = 1") == "Oslo"


def test_a_triggers_change_to_another_column_is_accepted_logged_and_left_to_it(shop, app):
    app.after_update(
        "customer", "UPDATE customer SET email = email || '!' WHERE id = NEW.id", of="city"
    )
    result = sg.apply_blocking(KIT, shop, [Move(customer=1, city="Rome")])
    assert (
        result.changes
        == shop.history()[0].changes
        == [
            (("customers", 1, "city"), "Oslo", "Rome"),
            (("customers", 1, "email"), "ann@a.test", "ann@a.test!"),
        ]
    )
    shop.undo(1)
    assert app.rows("SELECT city, email FROM customer WHERE id = 1") == [("Oslo", "ann@a.test!!")]


class Page(BaseModel):
    id: Annotated[int | None, sg.Generated] = None
    text: str
    version: Annotated[int | None, sg.Generated] = None
    size: Annotated[int, sg.Generated] | None = None


def test_generated_fields_are_filled_at_the_commit_and_never_written_even_by_undo(app, store):
    app.run(
        "CREATE TABLE page (id {key}, text text, version integer NOT NULL DEFAULT 1,"
        " size integer GENERATED ALWAYS AS (length(text)) STORED)"
    )
    pages = open_table(store, "page", Page, on_update={"page": {"version": "version % 9 + 1"}})
    put(pages, "rows", 5, Page(text="a"))
    assert pages.history()[0].changes[0].after == Page(id=5, text="a", version=1, size=1)
    with pytest.raises(sg.Reject, match="rows/5/version is the database's own"):
        set_fields(pages, "rows", 5, version=7)
    with pytest.raises(sg.Reject, match="must agree with the row's key"):
        set_fields(pages, "rows", 5, id=6)
    pages.undo(put(pages, "rows", 5, Page(text="abc")))
    assert app.rows("SELECT * FROM page") == [(5, "a", 3, 1)]
    pages.undo(delete(pages, "rows", 5))
    assert app.rows("SELECT * FROM page") == [(5, "a", 3, 1)]
    by_default = open_table(store, "page", Page, authority="with no on_update")
    by_default.undo(delete(by_default, "rows", 5))
    assert app.rows("SELECT * FROM page") == [(5, "a", 1, 1)]


def test_a_row_that_others_refer_to_stays_until_the_plan_deletes_or_repoints_them(shop, app):
    refused = sg.apply_blocking(KIT, shop, [Forget(customer=1)])
    assert (refused.stage, refused.error.kind) == ("dry_run", "validation_error")
    with pytest.raises(sg.Reject, match="refer to customers/1"), shop.edit() as draft:
        del draft.scene.customers[3], draft.scene.customers[1], draft.scene.invoices[1]
    with shop.edit() as draft:
        del draft.scene.customers[1], draft.scene.invoices[1]
        draft.scene.invoices[2].customer_id = 9
        draft.scene.customers[9] = Customer(name="Di")
    assert app.rows("SELECT id, customer_id FROM invoice ORDER BY id") == [(2, 9), (3, 2)]


@pytest.mark.anyio
async def test_nothing_cascades_to_a_row_that_came_after_the_dry_run(shop, app):
    async with sg.begin(KIT, shop) as tx:
        await tx.call(Forget(customer=3))
        add = "INSERT INTO invoice (customer_id, total) VALUES (3, 1)"
        result = await tx.commit(approve=lambda preview: app.run(add) or True)
    assert result.error.kind == "merge_conflict"
    assert app.value("SELECT count(*) FROM invoice") == 4


def test_nothing_cascades_to_a_table_that_was_made_after_the_opening(shop, app):
    shop.read()
    app.run("CREATE TABLE visit (who integer REFERENCES customer ON DELETE CASCADE)")
    app.run("INSERT INTO visit VALUES (2)")
    result = sg.apply_blocking(KIT, shop, [Void(customer=2), Forget(customer=2)])
    assert "Rows of visit, outside this Scene" in str(result.error)
    assert app.rows("SELECT * FROM visit") == [(2,)]


class Person(BaseModel):
    boss: int | None = None
    desk: int


def test_writes_go_in_an_order_that_foreign_keys_and_unique_values_allow(app, store):
    app.run("CREATE TABLE person (id {key}, boss integer REFERENCES person, desk integer UNIQUE)")
    people = open_table(store, "person", Person)
    with people.edit() as draft:
        for key in (3, 2, 1):
            draft.scene.rows[key] = Person(boss=key - 1 or None, desk=key)
    with people.edit() as draft:
        for key in (1, 2, 3):
            draft.scene.rows[key].desk += 1
    people.undo(delete(people, "rows", 1, 2, 3))
    assert app.rows("SELECT * FROM person ORDER BY id") == [(1, None, 2), (2, 1, 3), (3, 2, 4)]


def test_a_deferred_constraint_lets_rows_refer_to_each_other_and_is_still_named(app, store):
    app.run(
        "CREATE TABLE person (id {key}, desk integer,"
        " boss integer CONSTRAINT has_boss REFERENCES person DEFERRABLE INITIALLY DEFERRED)"
    )
    people = open_table(store, "person", Person)
    with people.edit() as draft:
        draft.scene.rows = {1: Person(boss=2, desk=1), 2: Person(boss=1, desk=2)}
    with pytest.raises(sg.Reject, match=r"foreign key (has_boss|person\(boss\))"):
        set_fields(people, "rows", 1, boss=9)
    assert app.rows("SELECT boss FROM person ORDER BY id") == [(2,), (1,)]


def test_unique_values_are_swapped_where_the_constraint_can_be_deferred(
    postgres_app, postgres_store
):
    postgres_app.run("CREATE TABLE person (id {key}, boss integer, desk integer UNIQUE DEFERRABLE)")
    postgres_app.run("INSERT INTO person (desk) VALUES (1), (2)")
    with open_table(postgres_store, "person", Person).edit() as draft:
        draft.scene.rows[1].desk, draft.scene.rows[2].desk = 2, 1
    assert postgres_app.rows("SELECT desk FROM person ORDER BY id") == [(2,), (1,)]


def test_on_conflict_replace_deletes_no_other_row(sqlite_app, sqlite_store):
    sqlite_app.run(
        "CREATE TABLE person (id {key}, boss integer, desk integer UNIQUE ON CONFLICT REPLACE);"
        "INSERT INTO person (desk) VALUES (1), (2)"
    )
    people = open_table(sqlite_store, "person", Person)
    with pytest.raises(sg.Reject, match=r"person\.desk"):
        set_fields(people, "rows", 1, desk=2)
    with pytest.raises(sg.Reject, match=r"person\.desk"):
        put(people, "rows", 3, Person(desk=2))
    assert sqlite_app.value("SELECT count(*) FROM person") == 2


def test_a_sequence_that_is_behind_overwrites_nothing(postgres_app, postgres_store):
    postgres_app.run(
        SCHEMA + "INSERT INTO invoice (customer_id, total) SELECT 1, generate_series(1, 20)"
    )
    postgres_app.run("ALTER TABLE invoice ALTER id RESTART")
    result = sg.apply_blocking(KIT, open_shop(postgres_store), [Bill(customer=3, cents=1)])
    assert result.error.kind == "scene_mismatch" and "setval" in result.error.message


class Nothing(BaseModel):
    pass


def test_nothing_cascades_by_the_parents_collation(sqlite_app, sqlite_store):
    sqlite_app.run("""CREATE TABLE tag (id text COLLATE NOCASE PRIMARY KEY);
        CREATE TABLE post (id {key}, tag text REFERENCES tag ON DELETE CASCADE);
        INSERT INTO tag VALUES ('news'); INSERT INTO post (tag) VALUES ('NEWS')""")
    with pytest.raises(sg.Reject, match="Rows of post, outside this Scene"):
        delete(open_table(sqlite_store, "tag", Nothing, str), "rows", "news")


def test_nothing_cascades_from_a_partition(postgres_app, postgres_store):
    postgres_app.run("""CREATE TABLE event (id integer PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE early PARTITION OF event FOR VALUES FROM (0) TO (10);
        CREATE TABLE note (id {key}, event integer REFERENCES early ON DELETE CASCADE);
        INSERT INTO event VALUES (1); INSERT INTO note (event) VALUES (1)""")
    with pytest.raises(sg.Reject, match="Rows of note, outside this Scene"):
        delete(open_table(postgres_store, "event", Nothing), "rows", 1)


@pytest.mark.parametrize("order", [(1, 2), (2, 1)])
def test_writes_go_in_an_order_that_a_partial_unique_index_allows(app, store, order):
    class Address(BaseModel):
        is_main: bool

    app.run("""CREATE TABLE address (id {key}, owner integer DEFAULT 1, is_main boolean);
        CREATE UNIQUE INDEX one_main ON address (owner) WHERE is_main;
        INSERT INTO address (is_main) VALUES (true), (false), (false)""")
    addresses = open_table(store, "address", Address)
    with addresses.edit() as draft:
        for key in order:
            draft.scene.rows[key].is_main = key == 2
    with pytest.raises(sg.Reject, match="unique"), addresses.edit() as draft:
        draft.scene.rows[1].is_main = draft.scene.rows[3].is_main = True
    assert app.value("SELECT id FROM address WHERE is_main") == 2


def test_a_delete_waits_for_a_repointing_that_a_partial_index_has_put_off(app, store):
    class Address(BaseModel):
        owner: int
        is_main: bool

    class Book(BaseModel):
        person: sg.Table[int, Nothing]
        address: sg.Table[int, Address]

    app.run("""CREATE TABLE person (id integer PRIMARY KEY); INSERT INTO person VALUES (1), (2);
        CREATE TABLE address (
            id {key}, owner integer REFERENCES person ON DELETE CASCADE, is_main boolean);
        CREATE UNIQUE INDEX one_main ON address (owner) WHERE is_main;
        INSERT INTO address (owner, is_main) VALUES (1, true), (2, true)""")
    with open_shop(store, source=SqlTables(Book)).edit() as draft:
        draft.scene.address[1].owner = 2
        draft.scene.address[2].is_main = False
        del draft.scene.person[1]
    assert app.rows("SELECT owner, is_main FROM address ORDER BY id") == [(2, True), (2, False)]


def test_a_write_that_is_refused_as_the_commits_patience_ends_is_tried_again(
    postgres_app, postgres_store, monkeypatch
):
    class Tag(BaseModel):
        name: str

    postgres_app.run("""CREATE TABLE tag (id {key}, name text);
        CREATE UNIQUE INDEX ON tag (lower(name)); INSERT INTO tag (name) VALUES ('a'), ('b')""")
    now, refusal_for = [0], writer.refusal_for
    monkeypatch.setattr(sql, "time", SimpleNamespace(monotonic=lambda: now[-1]))
    monkeypatch.setattr(writer, "refusal_for", lambda *why: now.append(60) or refusal_for(*why))
    with open_table(postgres_store, "tag", Tag).edit() as draft:
        draft.scene.rows[1].name, draft.scene.rows[2].name = "B", "c"
    assert now == [0, 60]
    assert postgres_app.rows("SELECT name FROM tag ORDER BY id") == [("B",), ("c",)]
