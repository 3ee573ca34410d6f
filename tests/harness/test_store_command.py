"""`sergent store list`, `check`, `prune` and `delete`, and what all its commands share."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from datetime import timedelta, timezone

import pytest
import sqlalchemy as sa

import sergent as sg
from sergent.stores import Folder
from sergent.stores.folder.source import own_store
from sergent.stores.log.inspection import needs_migration
from sergent.stores.store import database_of
from tests.stores.stored_scene import add, open_board, retitle
from tests.stores.test_migration import RELEASED, load_released

pytestmark = pytest.mark.slow_on_postgres

PASSWORD = "hunter2secret"
LOOKING = [["list"], ["check"], ["export", "board"], ["export", "board", "--history"]]
DESTROYING = [["prune", "board", "--before", 3], ["delete", "board"]]


@pytest.fixture
def terminal(monkeypatch):
    """What a test gives as input counts as typed."""
    monkeypatch.setattr("sergent_harness.cli.store_opening._has_terminal", lambda: True)


@pytest.fixture
def on(sergent, database_url, terminal):
    def invoke(*arguments, **options):
        return sergent("store", *arguments, "--database", database_url, **options)

    return invoke


@pytest.fixture
def board(open_store, database_url):
    board = open_board(open_store(database_url, outbox=True))
    add(board, 5)
    for title in ("Two", "Three", "Four"):
        retitle(board, title)
    return board


def listed(on):
    return {each.pop("name"): each for each in json.loads(on("list", "--json").stdout)["scenes"]}


def test_list_shows_scenes_and_sources_with_names_as_text(on, board, store, tmp_path):
    name = "[bold]a\x1b[2J\nb"
    notes = sg.SharedSceneAuthority(Folder(tmp_path), name=name, store=store)
    with notes.edit() as draft:
        draft.scene.files["a.md"] = "x" * 5000
    store.prune("board", before=1)
    found = listed(on)
    assert 5000 < found[name].pop("size") < 6000 and found["board"].pop("size") > 0
    assert found == {
        name: {"kind": "Source", "oldest": 0, "latest": 1, "queued_effects": 0},
        "board": {"kind": "Scene", "oldest": 1, "latest": 4, "queued_effects": 1},
    }
    heading, first, second = on("list").stdout.splitlines()
    assert first.startswith("[bold]a\\x1b[2J\\nb  Source  0       1       5.")
    assert heading.index("Kind") == second.index("Scene")
    assert "\x1b" not in on("delete", name, code=3).output + on("delete", "b", code=2).output


def test_a_database_without_scenes_gets_no_tables(on, store):
    database_of(store).write(lambda c: c.execute(sa.text("CREATE TABLE theirs (id INTEGER)")))
    assert "no Scenes" in on("list").stdout and "0 Scenes" in on("check").stdout
    assert "has no Scenes" in on("delete", "board", "--yes", code=2).stderr
    assert database_of(store).read(lambda c: sa.inspect(c).get_table_names()) == ["theirs"]


def test_check_names_each_fault_and_fails(on, board, store):
    assert on("check").stdout == on("check", "board").stdout == "No faults in 1 Scene.\n"
    assert "no Scene named 'bored'" in on("check", "bored", code=2).stderr
    for statement in (
        "DELETE FROM sergent_commits WHERE revision = 2",
        "UPDATE sergent_commits SET details = '?' WHERE revision = 3",
    ):
        database_of(store).write(lambda c, s=statement: c.execute(sa.text(s)))
    told = on("check", code=1).stdout
    assert "commit 2 is missing" in told and "commit 3 cannot" in told and "2 faults" in told
    assert "lacks commits" in on("export", "board", code=1).stderr
    assert "store check" in on("prune", "board", "--before", "2100-01-01", code=1).stderr


def test_check_names_a_corrupt_file(sergent, tmp_path):
    content = RELEASED.read_bytes()
    (tmp_path / "app.db").write_bytes(content[:8192] + b"\xff" * (len(content) - 8192))
    assert "fault" in sergent("store", "check", "--database", "app.db", code=1).stdout


@pytest.mark.parametrize("command", DESTROYING, ids=lambda command: command[0])
def test_nothing_is_destroyed_without_a_yes(on, board, command):
    before = listed(on)
    for answer in ("n\n", "\n", "", "yes please\n"):
        told = on(*command, input=answer, code=3).stdout
        assert "Nothing was changed" in told and "migrated" not in told
    assert listed(on) == before
    on(*command, input="y\n")
    assert listed(on) != before


def test_only_a_terminal_can_say_yes(sergent, sqlite_store):
    open_board(sqlite_store).read()
    delete = ["store", "delete", "board", "--database", "store.db"]
    assert "no terminal" in sergent(*delete, input="y\n", code=3).stdout
    assert sqlite_store.scenes() == ["board"]
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal, "rb") as stdin:
        keys.write(b"y\n")
        subprocess.run([sys.executable, "-m", "sergent_harness", *delete], stdin=stdin, check=True)
    assert sqlite_store.scenes() == []


def test_prune_takes_a_revision_or_a_time(on, board):
    times = [commit.committed_at for commit in board.history()]
    assert "drops 1 commit of 'board'" in on("prune", "board", "--before", 1, "--yes").stdout
    assert "Nothing is that old" in on("prune", "board", "--before", "2001-01-01").stdout
    bare = times[2].replace(tzinfo=None).isoformat()
    assert "+00:00" in on("prune", "board", "--before", bare, "--yes").stdout
    assert listed(on)["board"]["oldest"] == 2
    east = times[3].astimezone(timezone(timedelta(hours=9))).isoformat()
    assert "starts at revision 3" in on("prune", "board", "--before", east, "--yes").stdout
    assert [commit.revision for commit in board.history()] == [4]
    assert "past the latest" in on("prune", "board", "--before", 20260301, "-y", code=2).stderr
    assert "2026-03-01" in on("prune", "board", "--before", "May", "-y", code=2).stderr


def test_prune_keeps_what_is_committed_while_it_asks(on, board, monkeypatch):
    def agrees(question):
        return bool(retitle(board, "Five"))

    monkeypatch.setattr("sergent_harness.cli.store_opening.agrees", agrees)
    assert "drops 4 commits" in on("prune", "board", "--before", "2100-01-01").stdout
    assert [commit.revision for commit in board.history()] == [5]


def test_delete_says_what_goes_and_leaves_the_rest(on, board, store):
    open_board(store, "other").read()
    assert "Say which Scene" in on("delete", "--yes", code=2).stderr
    assert "4 commits, 1 queued effect" in on("delete", "board", "--yes").stdout
    assert store.scenes() == ["other"]


def test_a_folders_own_history_needs_no_name(sergent, tmp_path):
    def on(*arguments, **options):
        return sergent("store", *arguments, "--folder", tmp_path, **options)

    assert "has no history" in on("list", code=2).stderr and not list(tmp_path.iterdir())
    with own_store(folder := Folder(tmp_path)):
        notes = sg.SharedSceneAuthority(folder)
        for text in ("One", "Two"):
            with notes.edit() as draft:
                draft.scene.files["a.md"] = text
    on("prune", "--before", 1, "--yes")
    assert listed(on)["folder"]["oldest"] == 1 and "No faults" in on("check").stdout
    assert "none of its files" in on("delete", "--yes").stdout
    assert listed(on) == {} and (tmp_path / "a.md").read_text() == "Two"


@pytest.mark.parametrize("command", DESTROYING, ids=lambda command: command[0])
def test_the_released_format_is_migrated_only_after_a_yes(on, store, command):
    database_of(store).write(load_released)
    assert listed(on)["board"]["latest"] == 30
    for each in (*LOOKING, ["prune", "board", "--before", 0]):
        on(*each)
    assert "migrated" in on(*command, input="n\n", code=3).stdout
    assert needs_migration(database_of(store))
    on(*command, input="y\n")
    assert not needs_migration(database_of(store)) and "No faults" in on("check").stdout


@pytest.mark.parametrize("journal", ["WAL", "DELETE"])
def test_looking_changes_no_byte(sergent, tmp_path, journal):
    path = shutil.copy(RELEASED, tmp_path / "backup.db")
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA journal_mode = {journal}")
    before = path.read_bytes()
    for command in (*LOOKING, *DESTROYING):
        sergent("store", *command, "--database", path, code=3 * (command in DESTROYING))
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("command", [*LOOKING, *DESTROYING, ["erase", "cards", "c0"]], ids=str)
def test_a_bad_database_is_explained_without_its_password(sergent, tmp_path, monkeypatch, command):
    monkeypatch.delenv("SERGENT_DATABASE", raising=False)
    (tmp_path / "notes.txt").write_text("This is not a database. " * 50)
    server = f"postgresql://ann:{PASSWORD}@/shop?host={tmp_path}"
    for options, cause in (
        ([], "Say which database"),
        (["--database", "missing.db"], "neither a file nor a URL"),
        (["--database", "sqlite:///missing.db"], "no such file"),
        (["--database", "notes.txt"], "not a database"),
        (["--database", server], "is not available"),
        (["--database", f"{server}&colour=red"], "Check the URL"),
        (["--database", f"mysql://ann:{PASSWORD}@/shop"], "names no mysql"),
        (["--folder", "missing"], "no directory"),
        (["--folder", ".", "--database", "notes.txt"], "not both"),
    ):
        told = sergent("store", *command, *options, code=2).output
        assert cause in told and PASSWORD not in told
    assert [each.name for each in tmp_path.iterdir()] == ["notes.txt"]


def test_a_url_in_place_of_a_name_keeps_its_password(on, board):
    url = f"postgresql://ann:{PASSWORD}@/shop"
    for command in ("check", "export", "delete"):
        assert PASSWORD not in on(command, url, code=2).output
