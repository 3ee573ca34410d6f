"""Finding damage in stored Scenes, and finding none in sound ones, whatever others do meanwhile."""

import dataclasses
import itertools
import shutil
import sqlite3
from contextlib import closing
from uuid import UUID, uuid4

import pytest
import sqlalchemy as sa
from pydantic import BaseModel, Field

import sergent as sg
from sergent.stores import Folder, SqlTables
from sergent.stores.log import checking, inspection
from sergent.stores.log.checking import faults_in
from sergent.stores.log.inspection import needs_migration
from sergent.stores.store import database_of
from tests.stores.stored_scene import Card, open_board, retitle
from tests.stores.test_migration import RELEASED, load_released
from tests.stores.zoo import TYPES, Numbers, Zoo, animals
from tests.tables.application import connect

pytestmark = pytest.mark.slow_on_postgres

LONG = "".join(f"Line {number}\n" for number in range(400))
FILLER = "x" * 9000
"""A commit of this much is followed by a snapshot."""


def faults(store, name=None):
    return "\n".join(faults_in(database_of(store), name))


def run(store, statement):
    assert database_of(store).write(lambda c: c.execute(sa.text(statement)).rowcount)


def snapshots(store):
    query = sa.text("SELECT revision FROM sergent_snapshots WHERE size > 0 ORDER BY revision")
    return database_of(store).read(lambda connection: connection.scalars(query).all())


@pytest.fixture
def board(store):
    board = open_board(store)
    for title in ("One", "Two", FILLER, "Four", "Five"):
        retitle(board, title)
    assert snapshots(store)[:2] == [0, 3]
    return board


COMMIT, SNAPSHOT = "UPDATE sergent_commits SET", "UPDATE sergent_snapshots SET"
DAMAGE = {
    "DELETE FROM sergent_commits WHERE revision = 2": "commit 2 is missing",
    "DELETE FROM sergent_commits WHERE revision > 3": "commits 4 to 5 are missing",
    f"{COMMIT} changes = '' WHERE revision = 1": "commit 1 cannot be read",
    f"{COMMIT} details = '{{}}' WHERE revision = 5": "commit 5 cannot be read",
    f"{COMMIT} changes = replace(changes, '\"Five\"', '{{\"$odd\"\\:1}}')": "the tag $odd",
    f"{COMMIT} changes = replace(changes, 'c0', 'c9') WHERE revision = 5": "up to 5 do not fit",
    f"{COMMIT} changes = replace(changes, 'xxx', 'y') WHERE revision = 3": "at cards/c0/title",
    "DELETE FROM sergent_snapshots WHERE revision = 0": "starts at revision 0 with no snapshot",
    f"{SNAPSHOT} value = substr(value, 2) WHERE revision = 3": "revision 3 is not whole",
    f"{SNAPSHOT} value = replace(value, '}}', ']') WHERE revision = 3": "3 cannot be read",
    f"{SNAPSHOT} value = replace(value, 'Card 1', 'Card 7') WHERE revision = 3": "at cards/c1/ti",
    f"{SNAPSHOT} value = replace(value, 'Board', 'Beard') WHERE revision = 3": "at the root",
    "UPDATE sergent_scenes SET revision = 4": "latest revision is 4, but its history reaches 5",
    "UPDATE sergent_scenes SET upgrades = 1": "from its last upgrade is missing",
    "UPDATE sergent_scenes SET name = 'board'": "The name of a Scene cannot be read",
    "DROP TABLE sergent_commits": "sergent_commits",
}


@pytest.mark.parametrize("statement", DAMAGE, ids=DAMAGE.values())
def test_damage_is_named(board, store, statement):
    assert not faults(store)
    run(store, statement)
    assert DAMAGE[statement] in faults(store)


def test_only_the_named_scene_is_checked(board, store):
    open_board(store, "sound").read()
    run(store, "DELETE FROM sergent_commits WHERE revision = 2")
    assert faults(store) == faults(store, "board") == "'board': commit 2 is missing."
    assert not faults(store, "sound")
    with pytest.raises(sg.Reject, match="no Scene named 'bored'"):
        faults(store, "bored")


def test_a_snapshot_in_pieces_needs_them_all(board, store):
    header = "SELECT scene, revision, 7, 1, substr(value, 1, 50) FROM sergent_snapshots"
    run(store, f"INSERT INTO sergent_snapshot_pieces {header} WHERE revision = 3")
    assert not faults(store)  # as a writer that died leaves them
    run(store, f"{SNAPSHOT} value = substr(value, 51), pieces = 7 WHERE revision = 3")
    assert not faults(store)
    run(store, "DELETE FROM sergent_snapshot_pieces")
    assert "revision 3 is not whole" in faults(store)


def test_sqlite_checks_its_file(open_store, tmp_path):
    path = shutil.copy(RELEASED, tmp_path)
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("PRAGMA writable_schema = ON")
        connection.execute(
            "UPDATE sqlite_master SET sql = replace(sql, '(due', '(revision')"
            " WHERE name = 'sergent_outbox_due'"
        )
    assert "SQLite: row 1 missing from index" in faults(open_store(f"sqlite:///{path}"), "zoo")


def test_the_released_format_is_checked_as_it_is(store):
    database_of(store).write(load_released)
    assert not faults(store)
    run(store, f"{COMMIT} changes = replace(changes, 'c0', 'c9') WHERE revision = 30")
    assert "up to 30 do not fit" in faults(store)
    assert needs_migration(database_of(store))


@dataclasses.dataclass(eq=False)
class Token:
    pass


def test_every_kind_of_value_replays_to_its_snapshot(open_store, sqlite_url):
    store = open_store(sqlite_url, types=[*TYPES, Token])
    zoo = sg.SharedSceneAuthority(Zoo(animals={}), name="zoo", store=store)
    odd = {"nan": {float("nan"): 1}, "numbers": Numbers([2, 1]), "filler": FILLER}
    for more in (animals() | odd, {"twins": {Token(), Token()}, "filler": FILLER * 9}):
        with zoo.edit() as draft:
            draft.scene.animals |= more
        assert not faults(store)
    assert snapshots(store) == [0, 1, 2]


def test_new_fields_upgrades_erases_and_prunes_are_no_damage(
    board, store, open_store, database_url
):
    class Card(BaseModel):
        name: str
        column: str = "todo"
        id: UUID = Field(default_factory=uuid4)

    class Board(BaseModel):
        cards: sg.Table[str, Card]
        total: int = 0

    def rename(board):
        for card in board["cards"].values():
            card["name"] = card.pop("title")

    newer = open_store(database_url, upgrades={Board: [rename]})
    board = sg.SharedSceneAuthority(Board(cards={}), name="board", store=newer)
    with board.edit() as draft:
        draft.scene.cards["c2"] = Card(name=FILLER * 2)
    assert not faults(store)
    for change in (
        lambda: board.erase(("cards", "c0"), past_only=True),
        lambda: store.prune("board", before=2),
        lambda: board.erase(("cards", "c1")),
        lambda: store.prune("board", before=5),
        lambda: store.prune("board", before=7),
    ):
        change()
        assert not faults(store)


def interrupt(monkeypatch, actions):
    """Another process acts in each look, when the Scene's row has been read and nothing else."""
    monkeypatch.setattr(checking, "_BATCH", 2)
    start = inspection.Inspector.__init__

    def interrupted(inspector, *arguments):
        start(inspector, *arguments)
        next(actions, lambda: None)()

    monkeypatch.setattr(inspection.Inspector, "__init__", interrupted)


@pytest.mark.parametrize("action", ["commit", "prune", "erase", "delete"])
def test_what_others_do_meanwhile_is_no_damage(
    store, open_store, database_url, monkeypatch, action
):
    other = open_store(database_url)
    if action == "erase":  # SQLite's scrub would wait for the look that it is in
        monkeypatch.setattr(other, "_scrub", lambda: None)
    for turn in itertools.count():
        board = open_board(other, name := f"board {turn}")
        for title in ("One", "Two", FILLER, "Four"):
            retitle(board, title)
        act = {
            "commit": lambda b=board: retitle(b, FILLER * 3),
            "prune": lambda n=name: other.prune(n, before=4),
            "erase": lambda b=board: b.erase(("cards", "c0")),
            "delete": lambda n=name: other.delete(n),
        }[action]
        with monkeypatch.context() as patch:
            interrupt(patch, actions := iter([*[lambda: None] * turn, act]))
            assert not faults(store, name)
        if next(actions, None):
            break
    assert turn > 5


@pytest.fixture
def notes(store, tmp_path):
    (tmp_path / "notes").mkdir()
    notes = sg.SharedSceneAuthority(Folder(tmp_path / "notes"), name="notes", store=store)
    for ending in ("one", "two", "three", "four"):
        with notes.edit() as draft:
            draft.scene.files["a.md"], draft.scene.files["b.md"] = LONG + ending, ending
    return notes


VERSIONS = "sergent_file_versions"
FOLDER_DAMAGE = {
    f"UPDATE {VERSIONS} SET body = replace(body, 'Line 7', 'Lime 7')": "version 0 of 'a.md' does",
    f"UPDATE {VERSIONS} SET body = '[' WHERE number = 2": "version 2 of 'a.md' does not rebuild",
    f"DELETE FROM {VERSIONS} WHERE number = 3": "commit 4 needs a version of 'b.md'",
    f"{COMMIT} changes = '{{}}' WHERE revision = 2": "commit 2 cannot be read",
}


@pytest.mark.parametrize("statement", FOLDER_DAMAGE, ids=FOLDER_DAMAGE.values())
def test_damage_to_a_folders_history_is_named(notes, store, statement):
    assert not faults(store)
    run(store, statement)
    assert FOLDER_DAMAGE[statement] in faults(store)


def test_a_folder_is_sound_after_a_prune_and_an_erase(notes, store):
    store.prune("notes", before=2)
    assert not faults(store)
    notes.erase(("files", "b.md"))
    assert not faults(store)


def commit_to_a_table(store, database_url):
    class Shop(BaseModel):
        card: sg.Table[int, Card]

    with closing(connect(database_url)) as application:
        application.execute('CREATE TABLE card (id INTEGER PRIMARY KEY, title TEXT, "column" TEXT)')
    with sg.SharedSceneAuthority(SqlTables(Shop), name="shop", store=store).edit() as draft:
        draft.scene.card[1] = Card(title="One")


def test_the_commits_of_tables_must_parse(store, database_url):
    commit_to_a_table(store, database_url)
    assert not faults(store)
    run(store, f"{COMMIT} changes = replace(changes, 'table', 'fable')")
    assert "'shop': commit 1 cannot be read" in faults(store)


def test_a_missing_table_is_named(board, store):
    database_of(store).write(lambda c: c.exec_driver_sql("DROP TABLE sergent_outbox"))
    assert faults_in(database_of(store)) == ["The table sergent_outbox is missing."]
