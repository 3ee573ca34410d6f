import json
from decimal import Decimal

import jsonschema
import pytest
from pydantic import BaseModel

import sergent as sg
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.stores import SqlTables
from sergent.testing import ScriptedModel
from sergent.toolkits import for_tables
from sergent_harness import RecordFile, areplay, read_runs
from tests.proposals.test_operands import assert_in_dialect
from tests.spec.schemas import valid_lines
from tests.toolkits.library import SCHEMA, cities, move

pytestmark = [pytest.mark.anyio, pytest.mark.slow_on_postgres]


def opened(source, store, **options):
    authority = sg.SharedSceneAuthority(source, name="library", store=store, policy="rebase")
    return for_tables(source.scene_type, **options), authority


@pytest.fixture
def library(app, store):
    app.run(SCHEMA)
    return opened(SqlTables.reflect(store), store)


async def step_of(library, name, **arguments):
    async with sg.begin(*library) as tx:
        return await tx.call(name, arguments)


async def committed(library, *calls):
    async with sg.begin(*library) as tx:
        for name, arguments in calls:
            step = await tx.call(name, arguments)
            assert step.ok, step.text
        return await tx.commit()


async def test_there_are_five_tools_and_only_deleting_is_destructive(library):
    tools = library[0].tools(strict=True)
    assert {t.name: (t.risk, list(t.schema["properties"])) for t in tools} == {
        "describe": ("safe", []),
        "find": ("safe", ["table", "where", "order_by", "limit"]),
        "insert": ("edit", ["table", "row"]),
        "update": ("edit", ["table", "key", "set"]),
        "delete": ("destructive", ["table", "key"]),
    }
    for tool in tools:
        assert_in_dialect(tool.schema)


async def test_describe_gives_keys_types_and_references(library):
    tables = json.loads((await step_of(library, "describe")).text)["tables"]
    book = tables["book"]["columns"]
    assert list(book) == ["id", "title", "author_id", "price", "published", "shelf"]
    assert book["author_id"].lower() == "integer, required, refers to author"
    assert book["price"].lower().replace(" ", "") == "numeric(6,2)"
    assert "made for a new row" in book["id"]
    assert tables["tag"]["key"] == ["book_id", "word"]


@pytest.mark.parametrize(
    ("arguments", "titles"),
    [
        ({"where": {"author_id": 1}, "order_by": "-price"}, ["Sand", "Salt"]),
        ({"where": {"title": {"contains": "SA"}, "price": {"max": 9.5}}}, ["Salt"]),
        ({"where": {"price": "9.50"}}, ["Salt"]),
        ({"where": {"published": {"min": "2005-01-01", "max": None}}}, ["Sand"]),
        ({"where": {"price": None}}, ["Snow"]),
        ({"where": {"title": {"contains": "%"}}}, []),
        ({"where": {"title": "x' OR 1=1 --"}}, []),
        ({"where": {"id": 2**70}}, []),
        ({"where": [{"key": "id", "value": 3}], "order_by": None}, ["Snow"]),
        ({"order_by": ["-author_id", "title"], "where": None}, ["Snow", "Salt", "Sand"]),
    ],
    ids=str,
)
async def test_find(library, arguments, titles):
    step = await step_of(library, "find", table="book", **arguments)
    assert step.ok, step.text
    assert ([row["title"] for row in step.value["rows"]], "more" in step.value) == (titles, False)


async def test_a_plan_of_all_three_commits_whole_and_is_undone(library, app):
    kit, authority = library
    async with sg.begin(kit, authority) as tx:
        added = await tx.call("insert", {"table": "author", "row": {"name": "Di"}})
        row = {"title": "Rain", "author_id": added.value["inserted"]["id"], "price": "1.10"}
        await tx.call("insert", {"table": "book", "row": row})
        await tx.call("update", move(1, "Oslo"))
        await tx.call("delete", {"table": "tag", "key": {"word": "sea", "book_id": 1}})
        found = await tx.call("find", {"table": "book", "where": {"title": "Rain"}})
        assert found.value["rows"][0]["price"] == "1.10"
        assert not tx.refused and cities(app) == ["Rome", "Lima", None]
        assert (await tx.commit()).committed
    [(author, price, shelf)] = app.rows("SELECT author_id, price, shelf FROM book WHERE id > 3")
    assert (author, Decimal(str(price)), shelf) == (4, Decimal("1.1"), "new")
    assert cities(app) == ["Oslo", "Lima", None, None] and app.rows("SELECT * FROM tag") == []
    await authority.aundo(1)
    assert cities(app) == ["Rome", "Lima", None] and app.value("SELECT count(*) FROM tag") == 1


@pytest.mark.parametrize(
    ("name", "arguments", "remedy"),
    [
        ("find", {"table": "books"}, "'author', 'book', 'tag'"),
        ("find", {"table": "book", "where": {"Titel": "x"}}, "Did you mean title? The columns are"),
        ("find", {"table": "book", "order_by": "price DESC"}, "Did you mean price?"),
        ("find", {"table": "book", "where": {"price": {"gt": 1}}}, "the fields are: min, max"),
        ("find", {"table": "book", "where": {"price": {"contains": "9"}}}, "looks in text"),
        ("find", {"table": "book", "where": {"id": "1"}}, 'book.id cannot be "1": Input should'),
        ("insert", {"table": "book", "row": {"price": 1}}, "also needs title, author_id"),
        ("insert", {"table": "tag", "row": {"book_id": 1}}, "also needs word"),
        ("insert", {"table": "author", "row": {"id": 1, "name": "X"}}, "Use update"),
        ("insert", {"table": "author", "row": {"name": "X" * 21}}, "20"),
        ("update", move(9, "Oslo"), 'no row with the key {"id":9}. Use find'),
        ("update", move(1, 5), "author.city cannot be 5"),
        ("update", move(1, "x") | {"key": {"name": "Bo"}}, 'row that matches has {"id":2}'),
        ("update", move(1, "x") | {"key": {"bio": None}}, "key from its other columns, use find"),
        ("update", move(1, "x") | {"set": {"id": 7}}, "insert a new row and delete this one"),
        ("update", move(1, "x") | {"set": {}}, "Give the columns to change"),
        ("update", move(1, "x") | {"set": {"name": None}}, "author.name cannot be null"),
        ("update", move(1, "x") | {"table": "book", "set": {"price": 1.234}}, "price"),
        ("delete", {"table": "tag", "key": {"book_id": 1}}, "is book_id and word"),
        ("delete", {"table": "author", "key": {}}, "The key of author is id"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
async def test_a_refusal_says_how_to_mend_the_call(library, name, arguments, remedy):
    step = await step_of(library, name, **arguments)
    assert not step.ok and remedy in step.text, step.text


async def test_a_reference_to_nothing_is_a_problem_before_anyone_is_asked(library):
    async with sg.begin(*library) as tx:
        await tx.call("insert", {"table": "book", "row": {"title": "Rain", "author_id": 77}})
        [problem] = await tx.problems()
        assert 'by author_id to author {"id":77}, which does not exist' in problem
        await tx.call("insert", {"table": "author", "row": {"id": 77, "name": "Di"}})
        assert (await tx.commit()).committed


async def test_answers_are_bounded_and_say_when_there_is_more(library, app):
    many = ", ".join(f"('n{n}', '{'x' * 5000}')" for n in range(300))
    app.run(f"INSERT INTO author (name, bio) VALUES {many}")
    few = await step_of(library, "find", table="author", where={"bio": None}, limit=2)
    assert len(few.value["rows"]) == 2 and "More rows match" in few.value["more"]
    assert "more" not in (await step_of(library, "find", table="book", limit=3)).value
    greedy = await step_of(library, "find", table="author", limit=10**9)
    assert len(greedy.text) < 21_000 and "More rows match" in greedy.text
    cut = greedy.value["rows"][-1]["bio"]
    assert "[cut: 5,000 characters in all]" in cut
    assert (await step_of(library, "find", table="author", limit=0)).value == {"count": 303}

    alone = await step_of(library, "find", table="author", where={"id": 5})
    assert alone.value["rows"][0]["bio"] == "x" * 5000
    written_back = await step_of(library, "update", table="author", key={"id": 5}, set={"bio": cut})
    assert "would lose the rest" in written_back.text
    assert len((await step_of(library, "delete", table="author", key={"id": 5})).text) < 50


async def test_what_find_told_is_guarded_and_rows_past_its_limit_are_not(library, app):
    for statement, kind in (
        ("INSERT INTO book (title, author_id) VALUES ('Late', 2)", None),
        ("UPDATE book SET price = 1 WHERE id = 1", "merge_conflict"),
    ):
        async with sg.begin(*library) as tx:
            await tx.call("find", {"table": "book", "limit": 1})
            await tx.call("update", move(1, statement[:6]))
            app.run(statement)
            error = (await tx.commit()).error
            assert (error and error.kind) == kind


async def test_only_the_writable_tables_change(app, store):
    app.run(SCHEMA)
    source = SqlTables.reflect(store)
    library = opened(source, store, writable=["book"])
    assert "author is read-only" in (await step_of(library, "update", **move(1, "Oslo"))).text
    assert (await step_of(library, "describe")).value["tables"]["author"]["read_only"]
    for nothing in (False, []):
        tools = for_tables(source.scene_type, writable=nothing).tools()
        assert [tool.name for tool in tools] == ["describe", "find"]
    with pytest.raises(ValueError, match="'books', and the Tables are author, book, tag"):
        for_tables(source.scene_type, writable=["books"])
    with pytest.raises(TypeError, match="a list"):
        for_tables(source.scene_type, writable="book")


async def test_classes_of_your_own_show_their_fields_and_the_key(app, store):
    class Author(BaseModel):
        name: str

    class Library(BaseModel):
        authors: sg.Table[int, Author]

    app.run(SCHEMA)
    library = opened(SqlTables(Library, tables={"authors": "author"}), store)
    found = await step_of(library, "find", table="authors", where={"id": 2}, order_by="id")
    assert found.value["rows"] == [{"id": 2, "name": "Bo"}]
    for arguments in (
        {"where": {"city": "Rome"}},
        {"where": {"id": {"min": 1}}},
        {"order_by": "-id"},
    ):
        assert not (await step_of(library, "find", table="authors", **arguments)).ok
    await committed(library, ("insert", {"table": "authors", "row": {"name": "Di"}}))
    assert app.value("SELECT name FROM author WHERE id = 4") == "Di"


async def test_json_bytes_times_and_generated_columns(app, store):
    table = """CREATE TABLE thing (id {key}, data %s, raw %s, at TIMESTAMP, n INTEGER,
               twice INTEGER GENERATED ALWAYS AS (n * 2) STORED)"""
    app.run(table % ("JSON", "BLOB"), postgres=table % ("JSONB", "BYTEA"))
    library = opened(SqlTables.reflect(store), store)
    row = {"data": {"a": [1]}, "raw": "0xff00", "at": "2030-01-02", "n": 2}
    result = await committed(
        library,
        ("insert", {"table": "thing", "row": row}),
        ("insert", {"table": "thing", "row": row | {"data": '{"a": [1]}'}}),
    )
    assert result.committed, result
    rows = (await step_of(library, "find", table="thing")).value["rows"]
    assert rows == [row | {"id": n, "at": "2030-01-02T00:00:00", "twice": 4} for n in (1, 2)]
    assert bytes(app.value("SELECT raw FROM thing WHERE id = 1")) == b"\xff\x00"
    assert (await step_of(library, "update", table="thing", key={"id": 1}, set=rows[0])).ok
    refused = await step_of(library, "update", table="thing", key={"id": 1}, set={"twice": 9})
    assert "is set by the database" in refused.text


async def test_many_tables_keep_the_schema_and_describe_small(app, store):
    columns = ", ".join(f"column_{n} TEXT" for n in range(20))
    app.run("".join(f"CREATE TABLE t{n} (id {{key}}, {columns});" for n in range(80)))
    library = opened(SqlTables.reflect(store), store)
    assert "t79" not in json.dumps([tool.schema for tool in library[0].tools()])
    whole = await step_of(library, "describe")
    assert len(whole.text) < 25_000 and "t79" in whole.value["more"]
    assert list((await step_of(library, "describe", table="T79")).value["tables"]) == ["t79"]
    assert "Did you mean t79" in (await step_of(library, "find", table="t_79")).text


async def test_a_run_in_the_closed_dialect_under_a_policy_replays_with_no_database(
    app, store, tmp_path
):
    app.run(SCHEMA)
    source, grant = SqlTables.reflect(store), Grant(operations=["update"])
    kit, policy = (
        for_tables(source.scene_type),
        Policy(ceiling=grant, default=grant, store=SqlPolicyStore(store)),
    )
    key, city = [{"key": "id", "value": 1}], [{"key": "city", "value": "Oslo"}]
    calls = [{"call": "describe"}, {"call": "update", "table": "author", "key": key, "set": city}]
    reply = {"calls": calls, "next": "finish", "message": "Moved."}
    model = ScriptedModel(json.dumps(reply))
    run = sg.configure_plan_capable_run(
        source.scene_type, model=model, operations=kit.operations[1:2], lookups=kit.lookups
    )
    authority = policy.authority(source, name="library")
    with RecordFile(tmp_path, capture="full") as records:
        actor = policy.acting_as(Principal("ann"))
        assert (await (await actor.start(run, authority, "Move", observers=[records]))).committed
    jsonschema.validate(reply, model.requests[0].schema)
    assert cities(app)[0] == "Oslo"
    app.run("DROP TABLE tag; DROP TABLE book; DROP TABLE author")
    [recorded] = read_runs(tmp_path)
    assert valid_lines(records.path)
    assert not (await areplay(run, recorded)).differences
