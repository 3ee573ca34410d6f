"""Each kind of column: what is written comes back, can be found, and survives an undo."""

import enum
import json
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import PurePosixPath
from typing import Any, Literal
from uuid import UUID

import pytest
import sqlalchemy as sa
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, HttpUrl, SecretStr, create_model

import sergent as sg
from tests.tables.shop import delete, open_table, put, set_fields

pytestmark = pytest.mark.slow_on_postgres

ID = UUID("12345678-1234-5678-1234-56781234abcd")
NOON = datetime(2030, 1, 2, 12, 0, 0, 5)
OSLO = timezone(timedelta(hours=1))


class Mood(enum.Enum):
    GLAD = "glad"
    SAD = "sad"


class Address(BaseModel):
    street: str
    since: date | None = None


# The column on SQLite, the column on PostgreSQL, the field's type, and a value.
KINDS = [
    ("boolean", "boolean", bool, True),
    ("integer", "smallint", bool, False),
    ("integer", "bigint", int, -(2**63)),
    ("numeric(12)", "numeric(12)", int, 10**11),
    ("real", "double precision", float, 0.1 + 0.2),
    ("real", "real", float, 0.1),
    ("real", "double precision", float, float("inf")),
    ("numeric(6, 2)", "numeric(6, 2)", float, 12.34),
    ("numeric(6, 2)", "numeric(6, 2)", Decimal, Decimal("12.30")),
    ("text", "numeric", Decimal, Decimal("1234567890123456789.0123")),
    ("text", "text", str, "'; DROP TABLE thing; -- %s ? :a \\ 💥"),
    ("char(5)", "char(5)", str, "ab"),
    ("text", "inet", str, "10.0.0.0/8"),
    ("text", "inet", str, "10.0.0.1"),
    ("text", "short", str, "abc"),
    ("text", "mood", Mood, Mood.SAD),
    ("text", "mood", Literal["glad", "sad"], "glad"),
    ("text", "text", HttpUrl, HttpUrl("https://a.test/b")),
    ("text", "text", PurePosixPath, PurePosixPath("/a/b")),
    ("text", "text", SecretStr, SecretStr("hunter2")),
    ("blob", "bytea", bytes, b"\0\xff"),
    ("char(32)", "uuid", UUID, ID),
    ("blob", "text", UUID, ID),
    ("text", "uuid", str, str(ID)),
    ("datetime", "timestamp", datetime, NOON),
    ("datetime", "timestamptz", datetime, NOON.replace(tzinfo=OSLO)),
    ("datetime", "timestamp", AwareDatetime, NOON.replace(tzinfo=OSLO)),
    ("date", "date", date, date(2030, 1, 2)),
    ("time", "time", time, time(12, 30)),
    (None, "interval", timedelta, timedelta(days=2, seconds=1)),
    ("json", "jsonb", Address, Address(street="Æ", since=date(2030, 1, 2))),
    ("text", "json", dict[str, list[int]], {"a": [1]}),
    ("json", "jsonb", Any, {"a": [1, None]}),
    ("json", "jsonb", Any, 5),
    ("json", "text[]", list[str | None], ['a "b" \\', None, "NULL", "{}"]),
    ("json", "integer[]", list[list[int]], [[1, 2], [3, 4]]),
    ("json", "numeric[]", list[Decimal], [Decimal("1234567890123456789.0123")]),
    ("json", "mood[]", list[Mood], [Mood.GLAD]),
    ("", None, Any, b"any"),
]


class Nothing(BaseModel):
    pass


def thing(app, store, column, annotation):
    types = "CREATE TYPE mood AS ENUM ('sad', 'glad'); CREATE DOMAIN short AS varchar(3);"
    app.run(table := f"CREATE TABLE thing (id {{key}}, it {column})", postgres=types + table)
    row = create_model("Thing", it=(annotation | None, None))
    return open_table(store, "thing", row), row


@pytest.mark.parametrize(
    ("driver", "column", "annotation", "value"),
    [
        (driver, column, annotation, value)
        for on_sqlite, on_postgres, annotation, value in KINDS
        for driver, column in [
            ("sqlite", on_sqlite),
            ("psycopg", on_postgres),
            ("psycopg2", on_postgres),
        ]
        if column is not None
    ],
    ids=str,
)
def test_a_value_comes_back_and_is_found_and_restored(
    request, open_store, driver, column, annotation, value
):
    app = request.getfixturevalue("sqlite_app" if driver == "sqlite" else "postgres_app")
    given = app.url
    if driver == "psycopg2":
        given = sa.create_engine(app.url.replace("postgresql", "postgresql+psycopg2"))
        request.addfinalizer(given.dispose)
    things, row = thing(app, store := open_store(given), column, annotation)
    put(things, "rows", 1, row(it=value))
    stored, rows = app.rows("SELECT * FROM thing"), things.read().scene.rows
    assert rows[1].it == value == things.history()[0].changes[0].after.it
    assert type(rows[1].it) is type(value) and not rows.count({"it": None})
    if not ("json" in column or "[]" in column or isinstance(value, dict)):
        assert list(things.read().scene.rows.find({"it": value}, order_by="it")) == [1]
    things.undo(set_fields(things, "rows", 1, it=None))
    things.undo(delete(things, "rows", 1))
    hiding = open_table(store, "thing", Nothing, authority="hiding")
    hiding.undo(delete(hiding, "rows", 1))
    assert app.rows("SELECT * FROM thing") == stored


@pytest.mark.parametrize(
    ("column", "annotation", "value", "told"),
    [
        ("integer", int, 2**40, "is from -2,147,483,648 to 2,147,483,647"),
        ("text", str, "a\0", "NUL"),
        ("text", str, "\ud800", "surrogate"),
        ("short", str, "abcd", "at most 3 characters"),
        ("mood", str, "cross", "is one of sad, glad"),
        ("uuid", str, "seven", "is a UUID"),
        ("inet", str, "nowhere", "does not fit its column"),
        ("numeric", Decimal, Decimal("1e999999"), "so many digits"),
        ("real", float, 0.123456789012, "did not keep it"),
        ("timestamp", datetime, NOON.replace(tzinfo=UTC), "has no time zone"),
        ("timestamptz", datetime, NOON, "needs a time zone"),
        ("timestamp(0)", datetime, NOON, "at most 0 decimal places"),
        ("jsonb", dict[str, str], {"a": "\0"}, "does not fit its column"),
        ("jsonb", dict[str, str], {"a": "\ud800"}, "has no JSON form"),
        ("jsonb", dict[str, float], {"a": float("nan")}, "JSON"),
    ],
    ids=repr,
)
def test_what_postgresql_would_not_keep_is_refused(
    postgres_app, postgres_store, column, annotation, value, told
):
    things, row = thing(postgres_app, postgres_store, column, annotation)
    with pytest.raises(sg.Reject, match=told):
        put(things, "rows", 1, row.model_construct(it=value))


def test_a_number_that_sqlite_would_round_is_refused(sqlite_app, sqlite_store):
    things, row = thing(sqlite_app, sqlite_store, "numeric", Decimal)
    with pytest.raises(sg.Reject, match="only 15 digits"):
        put(things, "rows", 1, row(it=Decimal("1234567890123456789.1")))


def test_decimals_that_sqlite_keeps_as_text_are_compared_as_numbers(sqlite_app, sqlite_store):
    things, _ = thing(sqlite_app, sqlite_store, "text", Decimal)
    sqlite_app.run("INSERT INTO thing (it) VALUES ('10'), ('9.000000000000000001'), ('9.0'), ('1')")
    assert list(things.read().scene.rows.find({"it": sg.Range(min=9)}, order_by="it")) == [3, 2, 1]
    assert list(things.read().scene.rows.find({"it": 9})) == [3]


def test_sqlites_times_are_compared_as_instants_however_they_are_written(sqlite_app, sqlite_store):
    things, _ = thing(sqlite_app, sqlite_store, "datetime", datetime)
    sqlite_app.run(
        "INSERT INTO thing (it) VALUES ('2030-01-02 00:00:00'), ('2030-01-01T23:00:00-01:00'),"
        " ('2030-01-02'), ('2030-01-02 00:00:00.000001'), ('2030-01-02T00:30:00+01:00')"
    )
    rows, midnight = things.read().scene.rows, datetime(2030, 1, 2)
    assert list(rows.find({"it": midnight})) == [1, 2, 3]
    assert list(rows.find({"it": sg.Range(max=midnight)}, order_by="it")) == [5, 1, 2, 3]


@pytest.mark.parametrize(("column", "zeros"), [("DATETIME", ".000000"), ("datetime", "")])
def test_sqlite_gets_a_time_as_the_applications_orm_writes_it(
    sqlite_app, sqlite_store, column, zeros
):
    things, row = thing(sqlite_app, sqlite_store, column, datetime)
    put(things, "rows", 1, row(it=datetime(2030, 1, 2)))
    assert sqlite_app.value("SELECT it FROM thing") == f"2030-01-02 00:00:00{zeros}"


@pytest.mark.parametrize("form", ["2030-01-0{} 00:00:00", "2030-01-0{}T00:00:00.000000"])
def test_sqlite_gets_a_time_in_the_form_of_those_that_it_has(sqlite_app, sqlite_store, form):
    things, row = thing(sqlite_app, sqlite_store, "DATETIME", datetime)
    sqlite_app.run(f"INSERT INTO thing (it) VALUES (NULL), ('{form.format(1)}')")
    put(things, "rows", 3, row(it=datetime(2030, 1, 2)))
    assert sqlite_app.value("SELECT it FROM thing WHERE id = 3") == form.format(2)


def test_an_enum_gets_no_value_into_a_column_of_its_names(sqlite_app, sqlite_store):
    things, row = thing(sqlite_app, sqlite_store, "text", Mood)
    sqlite_app.run("INSERT INTO thing (it) VALUES ('GLAD')")
    with pytest.raises(sg.Failure, match="it holds names"):
        put(things, "rows", 2, row(it=Mood.SAD))


def test_a_write_drops_no_key_of_a_json_column(app, store):
    class Open(Address):
        model_config = ConfigDict(extra="allow")

    things, _ = thing(app, store, "json", list[Address])
    app.run("""INSERT INTO thing (it) VALUES ('[{"street": "A", "floor": 2}]')""")
    with pytest.raises(sg.Reject, match="holds the key 'floor'"), things.edit() as draft:
        draft.scene.rows[1].it[0].street = "B"
    with open_table(store, "thing", create_model("Thing", it=(list[Open], ...))).edit() as draft:
        draft.scene.rows[1].it[0].street = "B"
    assert '"floor":2' in app.value("SELECT CAST(it AS text) FROM thing")


def test_a_write_leaves_the_rest_of_a_json_column_as_it_is_stored(app, store):
    class Entry(BaseModel):
        at: datetime
        price: float
        seen: bool = False

    stored = '{"at": "2030-01-02 12:00:00+00:00", "price": 1.10000000000000000001}'
    things, _ = thing(app, store, "json", list[Entry])
    app.run(f"INSERT INTO thing (it) VALUES ('[{stored}, {stored}]')")
    with things.edit() as draft:
        draft.scene.rows[1].it[1].seen = True
    now = json.loads(app.value("SELECT CAST(it AS text) FROM thing"), parse_float=Decimal)
    entry = json.loads(stored, parse_float=Decimal)
    assert now == [entry, {**entry, "seen": True}]


class Item(BaseModel):
    qty: int


@pytest.mark.parametrize(
    "change",
    [
        lambda it: it["todo"].pop(0),
        lambda it: it["done"].append(it["todo"].pop()),
        lambda it: it.update(later=it.pop("todo")),
    ],
)
def test_json_items_with_unread_keys_are_neither_confused_nor_moved(app, store, change):
    things, _ = thing(app, store, "json", dict[str, list[Item]])
    stored = {"todo": [{"qty": 1, "sku": "A"}, {"qty": 1, "sku": "B"}], "done": []}
    app.run(f"INSERT INTO thing (it) VALUES ('{json.dumps(stored)}')")
    with pytest.raises(sg.Reject, match="holds the key 'sku'"), things.edit() as draft:
        change(draft.scene.rows[1].it)


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    legs: int = 4


class Bird(BaseModel):
    kind: Literal["bird"] = "bird"
    legs: int = 2


@pytest.mark.parametrize(
    ("annotation", "stored", "value"),
    [
        (set[int], "[3, 1, 2]", {2, 3}),
        (Cat | Bird, '{"kind": "cat"}', Bird(legs=4)),
        (dict[str, int], '{"a": 1, "b": 2}', {"b": 2, "a": 3}),
    ],
)
def test_json_reads_back_as_the_plan_left_it(app, store, annotation, stored, value):
    things, _ = thing(app, store, "json", annotation)
    app.run(f"INSERT INTO thing (it) VALUES ('{stored}')")
    set_fields(things, "rows", 1, it=value)
    assert repr(things.read().scene.rows[1].it) == repr(value)


@pytest.mark.parametrize("spell", [str, lambda id: id.hex, lambda id: str(id).upper()])
def test_a_uuid_is_found_and_written_as_its_column_spells_it(app, store, spell):
    ids = [UUID(int=1), ID, UUID(int=ID.int + 1)]
    app.run("CREATE TABLE it (id text PRIMARY KEY)")
    app.run(f"INSERT INTO it VALUES ('{spell(ids[0])}'), ('{spell(ID)}')")
    things = open_table(store, "it", Nothing, UUID)
    assert ID in things.read().scene.rows
    put(things, "rows", ids[2], Nothing())
    assert app.rows("SELECT id FROM it ORDER BY id") == [(spell(each),) for each in ids]


def test_an_empty_column_spells_a_uuid_like_the_one_that_it_refers_to(sqlite_app, sqlite_store):
    sqlite_app.run(f"CREATE TABLE a (id text PRIMARY KEY); INSERT INTO a VALUES ('{ID.hex}')")
    things, row = thing(sqlite_app, sqlite_store, "text REFERENCES a", UUID)
    put(things, "rows", 1, row(it=ID))
    assert sqlite_app.value("SELECT it FROM thing") == ID.hex


def test_uuid_keys_that_are_spelt_in_several_ways_are_refused(sqlite_app, sqlite_store):
    sqlite_app.run(
        f"CREATE TABLE it (id text PRIMARY KEY); INSERT INTO it VALUES ('{ID}'), ('{ID.hex}')"
    )
    with pytest.raises(sg.Failure, match="Declare the key as str"):
        open_table(sqlite_store, "it", Nothing, UUID).read().scene.rows.find()


@pytest.mark.parametrize(("column", "annotation"), [("date", date), ("timestamptz", datetime)])
def test_a_time_that_python_lacks_is_a_mismatch(postgres_app, postgres_store, column, annotation):
    things, _ = thing(postgres_app, postgres_store, column, annotation)
    postgres_app.run("INSERT INTO thing (it) VALUES ('infinity')")
    with pytest.raises(sg.Failure, match="no form in Python") as failure:
        things.read().scene.rows[1]
    assert failure.value.kind == "scene_mismatch"


def test_a_row_is_read_as_its_class_is_configured(app, store):
    class Person(BaseModel, use_enum_values=True):
        feeling: Mood = Field(validation_alias="mood")

    app.run("CREATE TABLE person (id {key}, mood text); INSERT INTO person (mood) VALUES ('sad')")
    assert open_table(store, "person", Person).read().scene.rows[1] == Person(mood=Mood.SAD)


@pytest.mark.parametrize("key", ["1", 1.5, 2**40, 2**70, None, (1,), b"1", float("nan")], ids=repr)
def test_what_could_be_no_key_finds_no_row(shop, key):
    assert key not in shop.read().scene.customers


def test_an_attribute_or_a_subclass_that_has_no_column_is_refused(app, store):
    class Loose(BaseModel, extra="allow"):
        it: int

    class Richer(Loose):
        more: int = 1

    app.run("CREATE TABLE thing (id {key}, it integer)")
    things = open_table(store, "thing", Loose)
    for row, told in [(Loose(it=1, more=2), "no column for more"), (Richer(it=1), "no subclass")]:
        with pytest.raises(sg.Reject, match=told):
            put(things, "rows", 1, row)
