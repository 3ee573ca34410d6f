"""`sergent store erase`."""

import enum
import sys
from datetime import date
from types import SimpleNamespace
from typing import Any, NamedTuple
from uuid import UUID

import anyio
import attrs
import pytest
from pydantic import BaseModel
from typing_extensions import TypedDict

import sergent as sg
from sergent.policy import Grant, Policy, Principal, SqlPolicyStore
from sergent.review import Proposals
from sergent.stores import Folder
from sergent.stores.folder.source import own_store
from sergent.stores.log.inspection import needs_migration
from sergent.stores.store import database_of
from sergent_harness.cli import scenes
from sergent_harness.cli.store_paths import path_of
from sergent_harness.errors import InputError
from tests.harness.test_store_command import PASSWORD, on, terminal
from tests.stores.stored_scene import Add, Board, Card, board, open_board, retitle
from tests.stores.test_migration import load_released
from tests.tables.conftest import app
from tests.toolkits.library import SCHEMA

__all__ = ["app", "on", "terminal"]


@pytest.fixture
def erase(sergent, monkeypatch, terminal):
    """Erases through an object of the application's."""

    def invoke(found, *arguments, **options):
        monkeypatch.setitem(sys.modules, "application", SimpleNamespace(found=found))
        return sergent("store", "erase", "application:found", *arguments, **options)

    return invoke


def past(on, name="board"):
    return on("export", name, "--history").stdout


def test_it_asks_erases_and_says_what_it_does_not_reach(erase, on, store):
    seen = []
    board = open_board(store, guards=[lambda commit: seen.append(commit.revision)])
    retitle(board, "Ann's address")
    open_board(store, "archive").read()
    for answer in ("n\n", ""):
        told = erase(board, "cards", "c0", input=answer, code=3).stdout
        assert "the row ('cards', 'c0') from the Scene and from the history of 'board'" in told
    assert "Ann's address" in past(on)
    told = erase(board, "cards", "c0", input="y\n").stdout
    assert "revision 2" in told and "backups" in told and "'archive'" in told
    assert "Ann's address" not in past(on)
    assert (list(board.read().scene.cards), seen) == (["c1"], [1, 2])
    assert "There is no row" in erase(board, "cards", "c0", "--yes", code=2).stderr


def test_past_only_keeps_the_row(erase, on, store):
    board = open_board(store)
    retitle(board, "Old address")
    retitle(board, "New address")
    assert "stays as it is" in erase(board, "cards", "c0", "--past-only", "--yes").stdout
    assert "Old address" not in past(on) and board.read().scene.cards["c0"].title == "New address"


def test_a_guard_can_refuse(erase, sqlite_store):
    board = open_board(sqlite_store, guards=[lambda commit: "It is on legal hold."])
    board.read()
    assert "legal hold" in erase(board, "cards", "c0", "--yes", code=1).stderr
    assert "c0" in board.read().scene.cards


def test_a_policy_needs_an_actor_who_may_erase(erase, sqlite_store):
    policy = Policy(ceiling=Grant(erase=True), store=SqlPolicyStore(sqlite_store))
    governed = policy.authority(board(), name="board")
    governed.read()
    kit, ann = sg.configure_toolkit(Board, operations=[Add]), Principal("ann")
    as_ann = Proposals(kit, governed, actor=policy.acting_as(ann))

    assert "nobody to act as" in erase(governed, "cards", "c0", "--yes", code=2).stderr
    erase(as_ann, "cards", "c0", "--yes", code=1)
    assert "c0" in governed.read().scene.cards
    anyio.run(lambda: policy.set_grant(ann, Grant(erase=True), version=0))
    erase(as_ann, "cards", "c0", "--yes")
    assert "c0" not in governed.read().scene.cards
    assert governed.history()[-1].metadata["principal"] == "ann"


def test_the_released_format_is_migrated_only_after_a_yes(erase, on, store):
    database_of(store).write(load_released)
    assert "migrated" in erase(open_board(store), "cards", "c0", input="n\n", code=3).stdout
    assert needs_migration(database_of(store))
    erase(open_board(store), "cards", "c0", input="y\n")
    assert "Title" not in past(on) and "No faults" in on("check").stdout


def test_what_is_not_stored_is_explained_and_not_created(erase, sergent, sqlite_store, tmp_path):
    def refusal(found):
        return erase(found, "cards", "c0", "--yes", code=2).stderr

    assert "no such file" in refusal(open_board(sqlite_store)) and not list(tmp_path.iterdir())
    open_board(sqlite_store).read()
    assert "which has 'board'" in refusal(open_board(sqlite_store, "bored"))
    assert sqlite_store.scenes() == ["board"]
    assert "only in memory" in refusal(sg.SharedSceneAuthority(board()))
    assert "Name a SharedSceneAuthority" in refusal(sqlite_store)
    told = sergent("store", "erase", "cards", "c0", "--database", "store.db", code=2).stderr
    assert "as MODULE:NAME" in told
    told = sergent("store", "erase", f"postgresql://ann:{PASSWORD}@/shop", "a", code=2).output
    assert "--database URL" in told and PASSWORD not in told


def test_rows_of_tables_go_by_their_keys_types(sergent, app):
    def on(*arguments, **options):
        return sergent("store", *arguments, "--database", app.url, **options)

    app.run(SCHEMA)
    with (
        scenes.opened(None, app.url, None, None, "write") as scene,
        scene.authority.edit() as draft,
    ):
        draft.scene.author[3].city = "Oslo"
        del draft.scene.tag[1, "sea"]
    assert "sea" in past(on, scenes.SCENE_NAME)
    on("erase", "tag", 1, "sea", "--yes")  # its table is empty by now
    assert "from its table" in on("erase", "author", 3, "--yes").stdout
    assert not any(word in past(on, scenes.SCENE_NAME) for word in ("sea", "Oslo"))
    assert app.rows("SELECT id FROM author ORDER BY id") == [(1,), (2,)]


def test_a_file_goes_from_the_disk_and_the_history(erase, sergent, tmp_path):
    def on(*arguments, **options):
        return sergent("store", *arguments, "--folder", tmp_path, **options)

    with own_store(folder := Folder(tmp_path)):
        notes = sg.SharedSceneAuthority(folder, name="notes")
        with notes.edit() as draft:
            draft.scene.files.update({"a.md": "Ann", "b.md": "Bo", "c.md": "Cy"})
    assert "from the disk" in on("erase", "files", "a.md", "--yes").stdout
    erase(notes, "files", "b.md", "--yes")
    assert [file.name for file in tmp_path.glob("*.md")] == ["c.md"]
    assert [name in past(on, "folder") for name in ("Ann", "Bo", "Cy")] == [False, False, True]


class Colour(enum.Enum):
    RED = "red"


class Seat(NamedTuple):
    row: str
    number: int


@attrs.frozen
class Odd:
    number: int


class Extras(TypedDict):
    by_day: dict[date, Card]


class Keys(BaseModel, arbitrary_types_allowed=True):
    texts: sg.Table[str, Card]
    boards: dict[int, Board | None]
    ids: sg.Table[UUID, Card]
    pairs: sg.Table[tuple[int, str], Card]
    seats: dict[Seat, Card]
    colours: dict[Colour, Card]
    blobs: dict[bytes, Card]
    either: dict[str | int, Card]
    extras: Extras
    anything: Any
    odd: dict[Odd, Card]
    items: list[Card]


PATHS = {
    "texts 7": ("texts", "7"),
    'texts "7"': ("texts", '"7"'),
    "boards -7 cards 7": ("boards", -7, "cards", "7"),
    f"ids {UUID(int=7)}": ("ids", UUID(int=7)),
    "pairs 7 7": ("pairs", (7, "7")),
    "seats A 7": ("seats", Seat("A", 7)),
    "colours red": ("colours", Colour.RED),
    "blobs 0xff": ("blobs", b"\xff"),
    "either 7": ("either", 7),
    'either "7"': ("either", "7"),
    "extras by_day 2026-03-01": ("extras", "by_day", date(2026, 3, 1)),
    "anything cards 7": ("anything", "cards", 7),
}
NO_PATHS = {
    "": "is no row",
    "texts": "is no row",
    "texts c1 title": "is no row",
    "items 0": "is no row",
    "text c1": "Keys has no 'text'. It has: texts, boards",
    "boards seven": "Give one of type int",
    "ids 7": "Give one of type UUID",
    "pairs 7": "has 2 parts",
    "odd 7": "Call authority.erase",
}


@pytest.mark.parametrize("words", PATHS)
def test_words_become_keys_of_the_declared_types(words):
    assert repr(path_of(Keys, words.split())) == repr(PATHS[words])


@pytest.mark.parametrize("words", NO_PATHS)
def test_words_that_name_no_row_are_explained(words):
    with pytest.raises(InputError, match=NO_PATHS[words]):
        path_of(Keys, words.split())
