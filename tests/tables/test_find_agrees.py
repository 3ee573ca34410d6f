"""`find` and `count` answer as a naive oracle does, in memory and in SQL, whatever a fork holds.

`SERGENT_EXAMPLES=2000 pytest tests/tables/test_find_agrees.py` is the full test.
"""

import enum
import os
from datetime import UTC, date, datetime
from decimal import Decimal
from functools import cmp_to_key
from typing import Annotated, Any
from uuid import UUID

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import create_model

import sergent as sg
from sergent.stores import SqlTables
from tests.tables.queries import COLUMNS, FIELDS, POOLS, QUERIES, ROWS, STORED, Row, conditions_on

pytestmark = pytest.mark.slow_on_postgres

EXAMPLES = int(os.environ.get("SERGENT_EXAMPLES", "15"))
NAMES = ["", "a", "B", "Å", "ß", "%", "10", "9"]
KEYS = {
    "integer": (int, {"id": "integer"}, [-1, 0, 1, 2, 9, 10, 11, 2**31 - 1]),
    "text": (str, {"id": "text"}, NAMES),
    "composite": (
        tuple[str, int],
        {"code": "text", "id": "integer"},
        [(name, number) for name in NAMES[1:4] for number in (1, 2, 10)],
    ),
}
OTHER_KEYS = [None, "1", "A", 1.0, 1.5, 2**70, ("a",), ("a", "1"), (1, "a"), ("a", 1, 1)]


def comparable(value, stored=None):
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, datetime) and value.tzinfo is None:
        return value.replace(tzinfo=UTC)
    if {type(value), type(stored)} == {float, Decimal}:  # by their digits: 1.1 is 1.10
        return type(stored)(str(value))
    return value


def matches(stored, wanted):
    value = comparable(stored)
    if isinstance(wanted, sg.Contains):
        return value is not None and wanted.text.casefold() in value.casefold()
    if isinstance(wanted, sg.Range):
        return (
            value is not None
            and (wanted.min is None or comparable(wanted.min, stored) <= value)
            and (wanted.max is None or value <= comparable(wanted.max, stored))
        )
    return value == comparable(wanted, stored)


class Oracle(dict):
    def find(self, where, order_by=(), limit=None):
        def compare(one, other):
            for name in order_by:
                a, b = (comparable(getattr(self[key], name.lstrip("-"))) for key in (one, other))
                if a != b:
                    is_before = b is None or (a is not None and a < b)
                    return -1 if is_before != name.startswith("-") else 1
            return -1 if one < other else 1

        keys = [
            key
            for key, row in self.items()
            if all(matches(getattr(row, field), wanted) for field, wanted in where.items())
        ]
        return {key: self[key] for key in sorted(keys, key=cmp_to_key(compare))[:limit]}

    def count(self, where):
        return len(self.find(where))


def write(table, writes):
    for verb, which, what in writes:
        if verb == "put":
            table[which] = Row(**what)
        elif verb == "delete":
            table.pop(which, None)
        elif verb == "set" and which in table:
            setattr(table[which], *what)
        elif verb == "set found":
            for row in table.find(**which).values():
                setattr(row, *what)


def answers(table, queries, keys):
    # The counts come first, while no row has been fetched for this question.
    return {
        "count": [table.count(query["where"]) for query in queries],
        "len, bool": (len(table), bool(table)),
        "find": [[(k, dict(row)) for k, row in table.find(**query).items()] for query in queries],
        "in": [key for key in [*keys, *OTHER_KEYS] if key in table],
    }


def steps_over(keys):
    key = st.sampled_from(keys)
    change = FIELDS.flatmap(lambda field: st.tuples(st.just(field), STORED[field]))
    one = st.one_of(
        st.tuples(st.just("put"), key, ROWS),
        st.tuples(st.just("delete"), key, st.none()),
        st.tuples(st.just("set"), key, change),
        st.tuples(st.just("set found"), QUERIES, change),
    )
    return st.lists(st.lists(one, max_size=4), min_size=1, max_size=3)


def scene_types(key_type):
    table = sg.Table[key_type, Row]
    indexed = Annotated[table, *map(sg.Index, POOLS)]
    return create_model("Plain", sample=(table, ...)), create_model("Fast", sample=(indexed, ...))


def create_table(app, columns):
    key = "".join(f"{name} {kind} NOT NULL, " for name, kind in columns.items())
    table = f"CREATE TABLE sample ({key}{COLUMNS}, size {{}}, PRIMARY KEY ({', '.join(columns)}))"
    sizes = "CREATE TYPE size AS ENUM ('small', 'medium', 'large')"
    app.run(table.format("text"), postgres=f"{sizes}; {table.format('size')}")


def fill_table(app, rows):
    def raw(value):
        if isinstance(value, date) and app.is_sqlite:
            return value.isoformat()  # with a T, which is not how Sergent writes it
        return str(value) if isinstance(value, Decimal | UUID) else getattr(value, "value", value)

    app.connection.execute("BEGIN")
    app.connection.execute("DELETE FROM sample")
    for key, row in rows.items():
        values = [*(key if isinstance(key, tuple) else [key]), *(raw(row[f]) for f in STORED)]
        marks = ", ".join(["?" if app.is_sqlite else "%s"] * len(values))
        app.connection.execute(f"INSERT INTO sample VALUES ({marks})", values)
    app.connection.execute("COMMIT")


class Example:
    """Each Step writes and then asks, so it sees its own fork over what earlier Steps sealed."""

    def __init__(self, rows, steps, queries, keys):
        self.rows, self.steps, self.asked = rows, steps, (queries, keys)
        oracle, self.expected, self.seen = Oracle(self.new_rows()), [], []
        for writes in steps:
            write(oracle, writes)
            self.expected.append(answers(oracle, *self.asked))

    def new_rows(self):
        return {key: Row(**row) for key, row in self.rows.items()}

    def step(self, table, number):
        write(table, self.steps[number])
        self.seen.append((number, answers(table, *self.asked)))

    async def check(self, kit, authority):
        self.seen.clear()
        async with sg.begin(kit, authority) as tx:
            for number in range(len(self.steps)):
                step = await tx.call(Step(number=number))
                assert step.ok, step.text
            result = await tx.commit()  # which in SQL asks again, under its locks
        assert len(self.seen) >= len(self.steps)
        for number, seen in self.seen:
            assert seen == self.expected[number], (kit, number)
        assert result.error is None
        committed = await authority.aquery(lambda scene: answers(scene.sample, *self.asked))
        assert committed == self.expected[-1]


class Step(sg.Operation[Any]):
    """Make one of the example's steps."""

    number: int

    def apply(self, scene, context):
        CURRENT[0].step(scene.sample, self.number)


CURRENT = [None]  # an example has values that no Operation's schema could hold


@pytest.mark.timeout(120 + EXAMPLES)
@pytest.mark.parametrize("kind", KEYS)
def test_find_and_count_agree(app, store, kind):
    key_type, columns, keys = KEYS[kind]
    plain, indexed = scene_types(key_type)
    kits = {cls: sg.configure_toolkit(cls, operations=[Step]) for cls in (plain, indexed)}
    create_table(app, columns)
    in_sql = sg.SharedSceneAuthority(SqlTables(plain), name="one", store=store, policy="rebase")

    @settings(max_examples=EXAMPLES)
    @given(
        rows=st.dictionaries(st.sampled_from(keys), ROWS),
        steps=steps_over(keys),
        queries=st.lists(QUERIES, min_size=8, max_size=8),
    )
    def agree(rows, steps, queries):
        example = CURRENT[0] = Example(rows, steps, queries, keys)
        for cls, kit in kits.items():
            anyio.run(example.check, kit, sg.SharedSceneAuthority(cls(sample=example.new_rows())))
        fill_table(app, rows)
        anyio.run(example.check, kits[plain], in_sql)

    agree()


def test_each_condition_agrees_on_each_value(app, store):
    """Chance alone would seldom bring a rare value and its near miss together."""
    pools = {field: pool if field == "rank" else [*pool, None] for field, pool in POOLS.items()}
    rows = {
        key: {field: pool[key % len(pool)] for field, pool in pools.items()}
        for key in range(max(map(len, pools.values())))
    }
    create_table(app, {"id": "integer"})
    fill_table(app, rows)
    oracle = Oracle({key: Row(**row) for key, row in rows.items()})
    plain, indexed = scene_types(int)
    authorities = {
        "plain": sg.SharedSceneAuthority(plain(sample=oracle)),
        "indexed": sg.SharedSceneAuthority(indexed(sample=oracle)),
        "SQL": sg.SharedSceneAuthority(SqlTables(plain), name="one", store=store),
    }
    tables = {name: authority.read().scene.sample for name, authority in authorities.items()}
    asked = [{field: wanted} for field in POOLS for wanted in conditions_on(field)]
    wrong = [
        (name, where)
        for where, expected in zip(asked, map(oracle.count, asked), strict=True)
        for name, table in tables.items()
        if table.count(where) != expected
    ]
    assert not wrong, "\n".join(map(str, wrong))
    for order in (sign + field for field in POOLS for sign in ("", "-")):
        for name, table in tables.items():
            assert list(table.find(order_by=order)) == list(oracle.find({}, [order])), (name, order)
