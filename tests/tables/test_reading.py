"""How much is read, and in what order it comes."""

from uuid import UUID

import pytest
from pydantic import BaseModel

import sergent as sg
import sergent.stores.tables.sql
from sergent.testing import ScriptedModel
from tests.tables.shop import KIT, OPERATIONS, Customer, LivingIn, Move, Shop, open_table, put

pytestmark = pytest.mark.slow_on_postgres


@pytest.fixture
def statements(monkeypatch):
    """Those on the application's tables."""
    seen, execute = [], sergent.stores.tables.sql.execute

    def noting(connection, text, values=()):
        seen.append((text, values))
        return execute(connection, text, values)

    monkeypatch.setattr(sergent.stores.tables.sql, "execute", noting)
    return seen


@pytest.fixture
def crowded(shop, app):
    app.run(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9998)"
        " INSERT INTO customer (name, city) SELECT 'Many', 'Rome' FROM n"
    )
    return shop


def test_a_whole_large_table_is_refused_and_the_message_points_to_find(crowded):
    customers = crowded.read().scene.customers
    for read in (list, lambda t: list(t.values()), lambda t: t.find(), lambda t: t.clear()):
        with pytest.raises(sg.Reject, match=r"more than 10,000 rows.*customers\.find") as refusal:
            read(customers)
        assert refusal.value.kind == "limit_exceeded"
    assert len(customers) == 10_001 and len(customers.find({"city": "Rome"})) == 9_998


def test_the_default_view_is_refused_past_the_runs_own_limit(shop):
    def run(most):
        return sg.configure_plan_capable_run(
            Shop,
            model=ScriptedModel([Move(customer=1, city="Rome")]),
            intent=sg.pass_through_intent_source(),
            operations=OPERATIONS,
            limits=sg.Limits(max_rows_read=most),
        )

    error = sg.run_blocking(run(2), shop, "Move").error
    assert (error.kind, error.metadata["limit"]) == ("limit_exceeded", "max_rows_read")
    assert sg.run_blocking(run(3), shop, "Move").committed


class Everyone(sg.SceneLookup[Shop]):
    """Every customer."""

    def read(self, scene, context):
        return scene.customers


@pytest.mark.anyio
async def test_a_lookup_that_reads_too_much_is_a_refused_step(shop):
    kit = KIT.evolve(lookups=[LivingIn, Everyone])
    async with sg.begin(kit, shop) as tx:
        assert "Bergen" in (await tx.call(Everyone())).text
    async with sg.begin(kit.evolve(limits=sg.Limits(max_rows_read=1)), shop) as tx:
        for lookup in (LivingIn(city=""), Everyone()):
            assert (await tx.call(lookup)).error.kind == "limit_exceeded"
        assert (await tx.call(LivingIn(city="Oslo"))).ok


def test_bool_and_repr_do_not_scan_and_a_query_is_one_statement(crowded, statements):
    scene = crowded.read().scene
    statements.clear()
    assert "Many" not in repr(scene) and not statements
    assert scene.customers and statements.pop()[0].endswith("LIMIT 1")
    found = scene.customers.find({"city": sg.Contains("ROM")}, order_by="-name", limit=2)
    assert list(found) == [4, 5] and scene.customers[4] is found[4]
    assert scene.customers.count({"city": "Rome"}) == 9_998
    assert len(statements) == 2


def test_many_rows_are_written_counted_and_taken_back_in_one_commit(crowded, app):
    with crowded.edit() as draft:
        for key in draft.scene.customers.find({"city": "Rome"}, limit=1200):
            del draft.scene.customers[key]
        assert draft.scene.customers.count({"city": "Rome"}) == 8_798
    assert app.value("SELECT count(*) FROM customer") == 8_801
    crowded.undo(1)
    assert app.value("SELECT count(*) FROM customer") == 10_001


def test_a_commit_reads_the_rows_of_its_plan_together(crowded, statements):
    plan = [Move(customer=key, city="Bodø") for key in range(1, 31)]
    with crowded.edit() as draft:
        for row in draft.scene.customers.find(limit=30).values():
            row.name = "Few"
        statements.clear()
    assert [text.split()[0] for text, _ in statements] == ["SELECT", *["UPDATE"] * 30, "SELECT"]
    base = crowded.read()
    base.scene.customers.find(limit=30)
    statements.clear()
    sg.apply_blocking(KIT, crowded, plan, base=base).unwrap()
    assert len(statements) == 32


def test_a_find_tells_the_database_of_no_written_row_that_cannot_match(crowded, statements):
    customers = crowded.read().scene.customers
    for key, row in customers.find({"city": "Rome"}, limit=500).items():
        row.name = str(key)
    customers[4].city = "Oslo"
    assert list(customers.find({"city": "Oslo"})) == [1, 4]
    assert {*statements[-1][1]} == {"Oslo", 4}


def test_a_query_sees_the_forks_own_writes_whatever_another_does_to_those_rows(shop, app):
    customers = shop.read().scene.customers
    customers[1].name = "Anne"
    del customers[2]
    app.run("UPDATE customer SET city = 'Rome'")
    for city, keys in [("Oslo", [1]), ("Rome", [3])]:
        assert (list(customers.find({"city": city})), customers.count({"city": city})) == (keys, 1)


def test_a_query_is_asked_once_whatever_is_read_in_between(shop, app):
    customers = shop.read().scene.customers
    assert list(customers.find({"city": "Oslo"})) == [1]
    app.run("UPDATE customer SET city = 'Rome'")
    assert customers[2].city == "Rome" and list(customers.find({"city": "Oslo"})) == [1]


class Word(BaseModel):
    text: str


def plan_of(app, text, values):
    app.run("SELECT 1", postgres="SET enable_seqscan = off")
    found = app.connection.execute(f"EXPLAIN {'QUERY PLAN ' * app.is_sqlite}{text}", values)
    return str(found.fetchall())


def test_many_rows_with_composite_keys_are_reached_by_their_index(app, store, statements):
    app.run("""CREATE TABLE word (a integer, b integer, text text, PRIMARY KEY (a, b));
        WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 9000)
        INSERT INTO word SELECT i, i, 'old' FROM n""")
    words = open_table(store, "word", Word, tuple[int, int])
    rows = words.read().scene.rows
    rows.clear()
    assert rows.count({"text": "old"}) == 0
    with words.edit() as draft:
        draft.scene.rows[1, 1].text = draft.scene.rows[2, 2].text = "new"
    plan = plan_of(app, *statements[-1])
    assert ("SEARCH t USING INDEX" if app.is_sqlite else "Index Cond") in plan


def test_a_uuid_that_is_declared_as_text_is_found_by_its_index(
    postgres_app, postgres_store, statements
):
    postgres_app.run("CREATE TABLE word (id uuid PRIMARY KEY, text text)")
    assert str(UUID(int=1)) not in open_table(postgres_store, "word", Word, str).read().scene.rows
    assert "Index Cond" in plan_of(postgres_app, *statements[-1])


def test_text_is_ordered_by_the_columns_collation_and_found_exactly(app, store, statements):
    table = (
        "CREATE TABLE word (id {key}, text text COLLATE %s); CREATE INDEX by_text ON word (text)"
    )
    app.run(table % "NOCASE", postgres=table % '"en-x-icu"')
    app.run("INSERT INTO word (text) VALUES ('a'), ('C'), ('e')")
    words = open_table(store, "word", Word).read().scene.rows
    assert list(words.find(order_by="text", limit=2)) == [1, 2]
    assert "by_text" in plan_of(app, *statements[-1])
    words[8], words[9] = Word(text="D"), Word(text="b")
    assert "".join(row.text for row in words.find(order_by="text").values()) == "abCDe"
    assert list(words.find({"text": sg.Range(min="b", max="Dz")})) == [2, 8, 9]
    assert not words.find({"text": "c"}) and not words.find({"text": "d"})


def test_a_key_that_only_its_collation_finds_is_another_key(sqlite_app, sqlite_store):
    sqlite_app.run("CREATE TABLE word (id text COLLATE NOCASE PRIMARY KEY, text text)")
    words = open_table(sqlite_store, "word", Word, str)
    put(words, "rows", "ann", Word(text="first"))
    assert "ANN" not in words.read().scene.rows
    with pytest.raises(sg.Reject, match="unique"):
        put(words, "rows", "ANN", Word(text="second"))


@pytest.mark.parametrize(
    ("ask", "error", "told"),
    [
        (lambda t: t.find({"town": "Oslo"}), ValueError, "Customer has no field 'town'"),
        (lambda t: t.find({"password": "hunter2"}), ValueError, "no field 'password'"),
        (lambda t: t.find(order_by="name; DROP TABLE customer"), ValueError, "no field"),
        (lambda t: t.count({"name": sg.Range(min=1)}), TypeError, "cannot be compared"),
    ],
)
def test_a_mistaken_query_says_what_is_wrong(shop, ask, error, told):
    with pytest.raises(error, match=told):
        ask(shop.read().scene.customers)


def test_a_scene_from_tables_can_be_copied_into_memory(shop, app):
    copy = sg.SharedSceneAuthority(shop.read().scene)
    app.run("DELETE FROM invoice; DELETE FROM customer")
    assert copy.read().scene.customers.find({"name": "Cy"}) == {3: Customer(name="Cy")}
