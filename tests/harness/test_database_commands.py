"""`sergent edit`, `review`, `history` and `undo`, on a database that has no classes."""

import asyncio
import json
import socket
import sqlite3

import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.review import Proposals
from sergent.testing import FunctionModel, ScriptedModel, give_up
from sergent_harness.cli import scenes
from tests.review.desk import Assign, patch_of
from tests.tables.application import Application
from tests.tables.conftest import app
from tests.toolkits.library import SCHEMA, cities, move

pytestmark = pytest.mark.slow_on_postgres

__all__ = ["app"]

BEFORE = ["Rome", "Lima", None]
TO_OSLO = {"call": "update", **move(1, "Oslo")}
PASSWORD = "hunter2secret"


def finishing(*calls):
    return json.dumps({"calls": calls, "next": "finish", "message": "Done \x1b[2J."})


@pytest.fixture
def on(app, sergent):
    """Runs a command on the library."""
    app.run(SCHEMA)
    return lambda *arguments, **options: sergent(*arguments, "--database", app.url, **options)


@pytest.fixture
def edit_with(on, monkeypatch):
    def edit(model, *arguments, **options):
        model = ScriptedModel(model) if isinstance(model, str) else model
        monkeypatch.setattr("sergent.models.names.client_for", lambda name: model)
        return on("edit", "--model", "a/b", "Move Ann", *arguments, **options)

    return edit


def propose(app, *calls):
    async def submit(scene):
        async with sg.begin(scene.kit, scene.authority, "Tidy\n+ up") as tx:
            for name, arguments in calls:
                assert (await tx.call(name, arguments)).ok
            return await Proposals(scene.kit, scene.authority).submit(tx.patch)

    with scenes.opened(None, app.url, None, None, "write") as scene:
        return asyncio.run(submit(scene)).id


def test_edit_shows_rows_and_columns_asks_and_commits(edit_with, on, app):
    find = {"call": "find", "table": "author", "where": {"name": "Ann"}}
    looking = json.dumps({"calls": [find], "next": "continue", "message": ""})
    model = ScriptedModel(looking, finishing(TO_OSLO))
    done = edit_with(model, input="y\n")
    assert '  ~ author 1 (Ann, Rome)\n      city: "Rome" -> "Oslo"\n' in done.stdout
    assert "sergent_commits" in done.stderr and "\x1b" not in done.output
    assert "refers to author" in model.requests[0].messages[-1].content
    assert cities(app) == ["Oslo", "Lima", None]

    told = on("history").stdout
    assert told.startswith("Revision 1, ") and 'for "Move Ann"' in told
    assert '"Oslo" -> "Rome"' in on("undo", 1, input="\n", code=3).stdout
    assert cities(app)[0] == "Oslo"
    assert "revision 2" in on("undo", 1, "--yes").stdout
    assert cities(app) == BEFORE
    latest = on("history", "--limit", 1).stdout
    assert "undoes revision 1" in latest and "raise --limit" in latest


@pytest.mark.parametrize(
    ("reply", "arguments", "answer", "code"),
    [
        (finishing(TO_OSLO), [], "n\n", 3),
        (finishing(TO_OSLO), [], "", 3),
        (finishing(TO_OSLO), ["--dry-run"], "y\n", 0),
        (finishing(), ["--yes"], "", 0),
        (give_up("No Ann."), ["--yes"], "", 1),
        ("Sure!", ["--yes"], "", 1),
        (finishing(TO_OSLO), ["--yes", "--tables", "book", "--max-rounds", 1], "", 1),
    ],
    ids=["no", "no answer", "dry run", "nothing", "gives up", "prose", "another table"],
)
def test_edit_changes_nothing_unless_all_is_well(edit_with, app, reply, arguments, answer, code):
    edit_with(reply, *arguments, input=answer, code=code)
    assert cities(app) == BEFORE


def test_a_row_that_changes_before_the_commit_is_a_conflict(edit_with, on, app, monkeypatch):
    def agrees(question):
        app.run("UPDATE author SET city = 'Bern' WHERE id = 1")
        return True

    edit_with(finishing(TO_OSLO), "--yes")
    monkeypatch.setattr("sergent_harness.cli.edit.agrees", agrees)
    again = finishing({"call": "update", **move(1, "Nice")})
    assert "author/1" in edit_with(again, code=4).stderr
    assert "author/1" in on("undo", 1, "--yes", code=4).stderr
    assert cities(app)[0] == "Bern"


def test_looking_adds_no_table(edit_with, on, app):
    own = app.table_names()
    assert on("history").stdout == "There are no commits.\n"
    assert on("review").stdout == "No proposals are waiting.\n"
    assert "no commit with the revision 1" in on("undo", 1, code=1).stderr
    assert '"Oslo"' in edit_with(finishing(TO_OSLO), "--dry-run").stdout
    assert app.table_names() == own


def test_review_approves_declines_skips_and_quits(on, app):
    ids = [propose(app, ("update", move(n, "Oslo"))) for n in (1, 2, 3, 3, 3)]
    done = on("review", input="what\ny\nno\n\nq\n")
    assert 'For: "Tidy\\n+ up"' in done.stdout and ids[4] not in done.stdout
    assert cities(app) == ["Oslo", "Lima", None]
    listed = on("review", "--list", input="y\n").stdout
    assert [id in listed for id in ids] == [False, False, True, True, True]

    on("review", "--approve", ids[2][:12])
    on("review", "--decline", ids[3].removeprefix("run_"))
    assert "author/3" in on("review", "--approve", ids[4], code=4).stderr
    assert "still waits" in on("review", input="y\nn\n", code=4).stdout
    assert on("review").stdout == "No proposals are waiting.\n"
    assert cities(app) == ["Oslo", "Lima", "Oslo"]
    for start in (ids[0], ""):
        assert "No proposal that waits" in on("review", "--approve", start, code=2).stderr


def test_review_says_when_its_own_choice_of_tables_is_in_the_way(on, app):
    async def submit_undo(scene):
        [commit] = await scene.authority.ahistory()
        await Proposals(scene.kit, scene.authority)._submit_undo(undo, commit)

    change, undo = propose(app, ("update", move(1, "Oslo"))), sg.run_id_from("undo")
    for arguments, answer in (["--approve", change], ""), ([], "y\ns\n"), ([], "p\ns\n"):
        refused = on("review", "--tables", "book", *arguments, input=answer, code=1)
        assert "leave out --tables" in refused.stderr
    on("review", "--approve", change)

    with scenes.opened(None, app.url, None, None, "write") as scene:
        asyncio.run(submit_undo(scene))
    refused = on("review", "--tables", "book", "--approve", undo, code=1)
    assert "Undo it where all of them are" in refused.stderr
    on("review", "--approve", undo)
    assert cities(app) == BEFORE


def test_review_leaves_some_changes_out(on, app):
    propose(
        app,
        ("find", {"table": "author"}),
        ("insert", {"table": "author", "row": {"id": 9, "name": "Di"}}),
        ("update", move(9, "Kyiv")),
        ("insert", {"table": "book", "row": {"title": "Rain", "author_id": 9}}),
        ("update", move(1, "Oslo")),
    )
    refused = on("review", input="p\n1\np\n1-2\np\n1-4\np\n5\np\nx\np\n4\nn\n")
    assert "Number 1 cannot be left out alone" in refused.stderr
    assert "which does not exist" in refused.stderr
    assert refused.stdout.count("Give some, but not all") == 3
    assert cities(app) == BEFORE

    done = on("review", input="p\n1, 2-3\ny\n")
    assert "Di" not in done.stdout.partition("What is left:")[2]
    assert cities(app) == ["Oslo", "Lima", None] and app.value("SELECT count(*) FROM book") == 3
    assert on("review").stdout == "No proposals are waiting.\n"


def test_a_path_or_the_environment_names_the_database(sergent, tmp_path, monkeypatch):
    path = tmp_path / "my shop?#%41.db"
    sqlite3.connect(path).executescript("CREATE TABLE a (id INTEGER PRIMARY KEY)").close()
    assert "no commits" in sergent("history", "--database", path.name).stdout
    assert "SERGENT_DATABASE" in sergent("history", code=2).stderr
    monkeypatch.setenv("SERGENT_DATABASE", str(path))
    assert "no commits" in sergent("history").stdout


@pytest.mark.parametrize(
    ("content", "arguments", "words"),
    [
        (None, [], "no such file"),
        (b"name,city\r\nAnn,Rome\r\n" * 20, [], "not a database"),
        ("CREATE TABLE a (id INTEGER)", [], "no table with a primary key"),
        ("CREATE TABLE a (id INTEGER PRIMARY KEY)", ["--tables", "a,b"], "b"),
        ("CREATE TABLE a (id INTEGER PRIMARY KEY)", ["--tables", " , "], "names no table"),
        ("CREATE TABLE a (id INTEGER PRIMARY KEY)", ["app:server"], "not both"),
    ],
)
def test_a_database_that_cannot_be_used_is_left_alone(sergent, tmp_path, content, arguments, words):
    path = tmp_path / "shop.db"
    if isinstance(content, str):
        sqlite3.connect(path).executescript(content).connection.close()
    elif content is not None:
        path.write_bytes(content)
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    assert words in sergent("mcp", "--database", f"sqlite:///{path}", *arguments, code=2).stderr
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before


@pytest.mark.parametrize(
    "arguments",
    [
        "history --database postgresql://ann:{p}@127.0.0.1:{port}/shop",
        "history --database postgresql://ann@127.0.0.1:{port}/shop?password={p}",
        "history --database postgresql://ann@127.0.0.1:{port}/shop?pwd={p}",
        "history --database postgresql://ann:a@{p}@127.0.0.1:{port}/shop",
        "history --database postgresql://ann:{p}/shop",
        "history --database mysql://ann:{p}@127.0.0.1:{port}/shop",
        "history --database ann:{p}@127.0.0.1/shop",
        "history --database password={p}",
        "history postgresql://ann:{p}@127.0.0.1:{port}/shop",
        "history a:b postgresql://ann:{p}@127.0.0.1:{port}/shop",
        "history --limit postgresql://ann:{p}@127.0.0.1:{port}/shop",
        "history --databse=postgresql://ann:{p}@127.0.0.1:{port}/shop",
        "undo postgresql://ann:{p}@127.0.0.1:{port}/shop 1",
        "edit x --model postgresql://ann:{p}@127.0.0.1:{port}/shop",
        "postgresql://ann:{p}@127.0.0.1:{port}/shop",
    ],
)
def test_no_error_quotes_a_password(sergent, arguments):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        words = arguments.format(p=PASSWORD, port=closed.getsockname()[1]).split()
        assert "hunter2" not in sergent(*words, code=2).output


def test_no_password_is_printed_recorded_or_sent(postgres_url, sergent, tmp_path, monkeypatch):
    url = sa.make_url(postgres_url).set(password=PASSWORD).render_as_string(hide_password=False)
    app, asked = Application(postgres_url), []
    app.run(SCHEMA)
    model = FunctionModel(lambda request: asked.append(request.messages) or finishing(TO_OSLO))
    monkeypatch.setattr("sergent.models.names.client_for", lambda name: model)
    done = sergent("edit", "--database", url, "--model", "a/b", "-y", "--record", "out", "Move")
    [record] = (tmp_path / "out").iterdir()
    kept = record.read_text() + str(app.rows("SELECT * FROM sergent_commits, sergent_scenes"))
    assert "Oslo" in kept and PASSWORD not in kept + done.output + str(asked)
    app.connection.close()


OWN = """
from sergent.mcp import server
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.review import Proposals
from sergent.stores import SqlStore
from tests.review.desk import KIT, new_desk

grant = Grant(operations="*", undo="own", consent="ask-everything")
policy = Policy(ceiling=grant, default=grant, store=SqlPolicyStore(SqlStore("sqlite:///desk.db")))
desk = policy.authority(new_desk(), name="desk")
anns = server(KIT, desk, actor=policy.acting_as(Principal("ann")))
bobs = Proposals(KIT, desk, actor=policy.acting_as(Principal("bob")))
nobodys = server(KIT, desk)
"""


def test_your_own_server_under_a_policy(sergent, tmp_path, monkeypatch):
    (tmp_path / "own_desk.py").write_text(OWN)
    model = ScriptedModel(finishing({"call": "close", "ticket": "t2"}))
    monkeypatch.setattr("sergent.models.names.client_for", lambda name: model)
    assert "! effect" in sergent("edit", "own_desk:anns", "Close t2", "--model", "a/b", "-y").stdout
    assert "may not undo" in sergent("undo", "own_desk:bobs", 1, "-y", code=1).stderr
    sergent("undo", "own_desk:anns", 1, "-y")

    import own_desk as own

    async def submit():
        ann = own.policy.acting_as(own.Principal("ann"))
        patch = await patch_of(own.desk, Assign(ticket="t1", owner="cy"), begin=ann.begin)
        await Proposals(own.KIT, own.desk, actor=ann).submit(patch)

    asyncio.run(submit())
    assert 'by "ann"' in sergent("review", "own_desk:bobs", input="y\n").stdout
    assert 'by "ann", approved by "bob"' in sergent("history", "own_desk:bobs").stdout
    assert "nobody to act as" in sergent("review", "own_desk:nobodys", code=2).stderr
    assert "is a Policy" in sergent("review", "own_desk:policy", code=2).stderr
    assert "is no server" in sergent("mcp", "own_desk:bobs", code=2).stderr
