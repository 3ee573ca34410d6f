"""Databases as people have them, with nobody at hand to write or correct a class."""

import pytest

import sergent as sg
from sergent.mcp import server
from sergent.review import Proposals
from sergent.review.diff import commit_diff
from sergent.stores import SqlTables
from tests.mcp.chat import chatting
from tests.tables.conftest import postgres_app, sqlite_app
from tests.toolkits.library import SCHEMA, move
from tests.toolkits.test_on_a_database import committed, opened, step_of

__all__ = ["postgres_app", "sqlite_app"]
pytestmark = pytest.mark.anyio


def reflected(store, **options):
    return opened(SqlTables.reflect(store, **options), store)


@pytest.mark.parametrize(
    ("declared", "stored", "shown", "mended"),
    [
        ("INTEGER NOT NULL", "''", "", 5),
        ("INTEGER", "1.5", 1.5, None),
        ("DATETIME", "1700000000", 1700000000, "2023-11-14T22:13:20"),
        ("JSON", "''", "", {"a": 1}),
        ("TEXT", "x'ff'", "0xff", "text"),
    ],
)
async def test_a_value_of_another_type_is_shown_kept_mended_and_restored(
    sqlite_app, sqlite_store, declared, stored, shown, mended
):
    sqlite_app.run(f"CREATE TABLE a (id {{key}}, name TEXT, odd {declared})")
    sqlite_app.run(f"INSERT INTO a VALUES (1, 'Ann', {stored})")
    before, row = sqlite_app.rows("SELECT * FROM a"), {"table": "a", "key": {"id": 1}}
    library = reflected(sqlite_store)
    found = await step_of(library, "find", table="a")
    assert found.value["rows"] == [{"id": 1, "name": "Ann", "odd": shown}]
    for call in (
        ("update", row | {"set": {"name": "Bo"}}),
        ("update", row | {"set": {"odd": mended}}),
        ("delete", row),
    ):
        result = await committed(library, call)
        assert result.committed and sqlite_app.rows("SELECT * FROM a") != before
        assert "AsStored" not in commit_diff((await library[1].ahistory())[-1])
        await library[1].aundo(result.revision)
        assert sqlite_app.rows("SELECT * FROM a") == before


async def test_a_number_that_is_none_on_postgres(postgres_app, postgres_store):
    postgres_app.run("CREATE TABLE a (id {key}, n NUMERIC); INSERT INTO a (n) VALUES ('NaN')")
    library = reflected(postgres_store)
    assert (await step_of(library, "find", table="a")).value["rows"] == [{"id": 1, "n": "NaN"}]
    assert (await committed(library, ("delete", {"table": "a", "key": {"id": 1}}))).committed
    await library[1].aundo(1)
    assert postgres_app.value("SELECT n::text FROM a") == "NaN"


@pytest.mark.parametrize("key", ["k", "k, n"])
async def test_a_binary_key_waits_and_commits(app, store, key):
    table = f"CREATE TABLE a (k %s, n INTEGER, t TEXT, PRIMARY KEY ({key}))"
    app.run(table % "BLOB", postgres=table % "BYTEA")
    app.run(
        "INSERT INTO a VALUES (x'00ff', 1, 'old')",
        postgres="INSERT INTO a VALUES ('\\x00ff', 1, 'old')",
    )
    kit, authority = reflected(store)
    given = {"k": "0x00ff"} | ({"n": 1} if "n" in key else {})
    async with chatting(server(kit, authority), can_ask=False) as chat:
        update = "update", {"table": "a", "key": given, "set": {"t": "new"}}
        await chat.told("commit", transaction=await chat.begin(update))
    [proposal] = await Proposals(kit, authority).waiting()
    assert proposal.diff.startswith("~ a 0x00ff")
    await Proposals(kit, authority).approve(proposal)
    assert app.value("SELECT t FROM a") == "new"


async def test_a_reference_in_another_case_is_left_to_the_database(sqlite_app, sqlite_store):
    sqlite_app.run("""CREATE TABLE p (code TEXT COLLATE NOCASE PRIMARY KEY);
        CREATE TABLE c (id {key}, code TEXT REFERENCES p); INSERT INTO p VALUES ('Ab')""")
    for code, commits in (("ab", True), ("b", False), ("zz", False)):
        insert = "insert", {"table": "c", "row": {"code": code}}
        assert (await committed(reflected(sqlite_store), insert)).committed == commits


async def test_an_object_that_is_written_back_keeps_its_order(sqlite_app, sqlite_store):
    sqlite_app.run("""CREATE TABLE a (id {key}, doc JSON);
        INSERT INTO a VALUES (1, '{"z": 1, "m": 2, "a": "v"}')""")
    change = {"doc": {"a": "w", "m": 2, "z": 1}}
    step = await step_of(reflected(sqlite_store), "update", table="a", key={"id": 1}, set=change)
    assert [each.path for each in step.changes] == [("a", 1, "doc", "a")]


async def test_proposals_that_each_add_a_row_can_all_be_approved(app, store):
    app.run(SCHEMA)
    kit, authority = reflected(store)
    async with chatting(server(kit, authority), can_ask=False) as chat:
        for name in ("Di", "Ed", "Flo"):
            insert = "insert", {"table": "author", "row": {"name": name}}
            await chat.told("commit", transaction=await chat.begin(insert))
    proposals = Proposals(kit, authority)
    for proposal in reversed(await proposals.waiting()):
        await proposals.approve(proposal)
    assert app.rows("SELECT name FROM author WHERE id > 3 ORDER BY id") == [
        ("Di",),
        ("Ed",),
        ("Flo",),
    ]


async def test_nobody_is_asked_to_undo_a_commit_that_is_partly_out_of_sight(app, store):
    app.run(SCHEMA)
    tag = "insert", {"table": "tag", "row": {"book_id": 2, "word": "dry"}}
    await committed(reflected(store), ("update", move(1, "Oslo")), tag)
    kit, authority = reflected(store, only=["author"])
    async with chatting(server(kit, authority), can_ask=False) as chat:
        assert "! Rows of other tables that it changed too: 1" in await chat.told("history")
        assert "not served here" in await chat.refused("undo", revision=1)
    assert await Proposals(kit, authority).waiting() == []


async def test_history_owns_up_to_a_column_that_is_gone_and_nobody_is_asked_to_undo_it(app, store):
    app.run(SCHEMA)
    await committed(reflected(store), ("update", move(1, "Oslo")), ("update", move(2, "Bern")))
    await committed(reflected(store), ("update", move(3, "") | {"set": {"name": "Di"}}))
    app.run("ALTER TABLE author RENAME COLUMN city TO town")
    kit, authority = reflected(store)
    async with chatting(server(kit, authority), can_ask=False) as chat:
        told = await chat.told("history")
        assert (
            told.count("!") == 1 and "! Values that it set in columns now gone or hidden: 2" in told
        )
        assert "now gone or hidden" in await chat.refused("undo", revision=1)
    assert await Proposals(kit, authority).waiting() == []
    assert await authority.aundo(2) == 3


async def test_text_that_becomes_bytes_is_named_in_the_diff(sqlite_app, sqlite_store):
    sqlite_app.run("CREATE TABLE a (id {key}, data BLOB); INSERT INTO a VALUES (1, 'ab')")
    update = "update", {"table": "a", "key": {"id": 1}, "set": {"data": "0x6162"}}
    async with chatting(server(*reflected(sqlite_store)), "accept") as chat:
        await chat.told("commit", transaction=await chat.begin(update))
    assert chat.questions[0].endswith("change their type or their order: a/1/data")
    assert sqlite_app.value("SELECT data FROM a") == b"ab"


@pytest.mark.parametrize("restarts", [True, False])
async def test_undoing_an_insert_spares_a_value_in_a_newer_column(app, store, restarts):
    app.run(SCHEMA)
    library = reflected(store)
    await committed(library, ("insert", {"table": "author", "row": {"name": "Di"}}))
    app.run("ALTER TABLE author ADD notes TEXT; UPDATE author SET notes = 'precious'")
    _, authority = reflected(store) if restarts else library
    with pytest.raises(sg.Reject, match="has since been given a notes"):
        await authority.aundo(1)
    app.run("UPDATE author SET notes = NULL")
    assert await authority.aundo(1) == 2


async def test_a_failure_that_ends_a_transaction_says_so(app, store):
    app.run(SCHEMA)
    async with chatting(server(*reflected(store))) as chat:
        transaction = await chat.begin(("update", move(1, "Oslo")))
        app.run("DROP TABLE tag")
        told = await chat.refused("find", transaction=transaction, table="tag")
        assert "The transaction has ended" in told
        assert "The transaction has ended" not in await chat.refused(
            "commit", transaction=transaction
        )
