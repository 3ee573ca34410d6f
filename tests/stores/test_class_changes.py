"""The program's classes change between one deployment and the next."""

import dataclasses
import enum
from uuid import UUID, uuid4

import attrs
import pytest
import sqlalchemy as sa
from pydantic import Field, create_model

import sergent as sg
from sergent.stores.log import schema as tables
from sergent.stores.store import database_of

pytestmark = pytest.mark.slow_on_postgres

Column = enum.Enum("Column", ["TODO", "DONE"])
FIRST = {"title": str, "column": Column}


def board_with(card=None, **fields):
    card = card or create_model("Card", **fields)
    config = {"arbitrary_types_allowed": True}
    return create_model("Board", cards=sg.Table[str, card], __config__=config), card


@pytest.fixture
def deploy(open_store, database_url):
    def start(board, *upgrades):
        store = open_store(database_url, upgrades={board: upgrades})
        return sg.SharedSceneAuthority(board(cards={}), name="board", store=store)

    return start


@pytest.fixture
def old(deploy):
    """The first deployment, after it added two cards and retitled one."""
    board, card = board_with(**FIRST)
    authority = deploy(board)
    for key in ("a", "b"):
        with authority.edit() as draft:
            draft.scene.cards[key] = card(title=key, column=Column.TODO)
    with authority.edit() as draft:
        draft.scene.cards["a"].title = "first"
    return authority


@pytest.fixture
def stored(store):
    every = (tables.scenes, tables.commits, tables.snapshots)
    return lambda: database_of(store).read(lambda c: [c.execute(sa.select(t)).all() for t in every])


@dataclasses.dataclass
class Plain:
    title: str
    column: Column
    tags: list[str] = dataclasses.field(default_factory=list)


@attrs.define
class Slotted:
    title: str
    column: Column
    tags: list[str] = attrs.Factory(list)


Plain.__name__ = Slotted.__name__ = "Card"


@pytest.mark.parametrize("card", [None, Plain, Slotted])
def test_a_new_field_with_a_default_just_works(old, deploy, stored, card):
    before, (board, _) = stored(), board_with(card, **FIRST, tags=(list[str], []))
    new = deploy(board)
    assert new.read().scene.cards["a"].tags == new.read(revision=1).scene.cards["a"].tags == []
    assert new.history()[0].changes[0].after.tags == []
    assert stored() == before, "reading alone must leave the way back open"
    with new.edit() as draft:
        draft.scene.cards["a"].tags.append("x")
    new.undo(2)
    assert {key: card.tags for key, card in deploy(board).read().scene.cards.items()} == {
        "a": ["x"]
    }
    assert list(old.read().scene.cards) == ["a"]


def test_a_default_that_varies_is_chosen_once(old, deploy):
    board, _ = board_with(**FIRST, key=(UUID, Field(default_factory=uuid4)))
    first, second = deploy(board), deploy(board)
    assert first.read().scene == second.read().scene
    second.undo(3)
    assert first.read().scene.cards["a"].key == first.read(revision=1).scene.cards["a"].key


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({**FIRST, "owner": str}, "cards/a/owner: Card has gained this field"),
        ({"column": Column}, "cards/a/title: Card has no such field"),
        ({**FIRST, "title": int}, "cards/a/title: Input should be a valid integer"),
        ({**FIRST, "title": (str, Field(max_length=2))}, "cards/a/title: String should have"),
        ({**FIRST, "column": enum.Enum("Column", ["DONE"])}, "cards/a/column: .*no member TODO"),
        ({**FIRST, "column": str}, "cards/a/column: it is a Column"),
    ],
)
def test_any_other_change_is_named_and_harms_nothing(old, deploy, stored, fields, message):
    before = stored()
    with pytest.raises(sg.Failure, match=f"{message}.*upgrades=") as raised:
        deploy(board_with(**fields)[0]).read()
    assert (raised.value.kind, stored()) == ("scene_mismatch", before)


def rename_title(board):
    for card in board["cards"].values():
        card["name"] = card.pop("title")


def column_to_text(board):
    cards = {k: {**c, "column": c["column"]["member"].lower()} for k, c in board["cards"].items()}
    return {**board, "cards": sg.Table(cards)}


def test_upgrade_functions_convert_the_scene_and_its_past(old, deploy):
    second = deploy(board_with(name=str, column=Column, tags=(list[str], []))[0], rename_title)
    with second.edit() as draft:
        draft.scene.cards["b"].tags.append("x")
    board, card = board_with(name=str, column=str, tags=(list[str], []))
    for third in (deploy(board, rename_title, column_to_text) for _ in range(2)):
        assert third.read().scene.cards["b"] == card(name="b", column="todo", tags=["x"])
        assert third.read(revision=1).scene.cards == {"a": card(name="a", column="todo")}
        assert [change for commit in third.history(after=1) for change in commit.changes] == [
            (("cards", "b"), sg.ABSENT, card(name="b", column="todo")),
            (("cards", "a", "name"), "a", "first"),
            (("cards", "b", "tags", 0), sg.ABSENT, "x"),
        ]
    third.undo(3)
    assert third.read().scene.cards["a"].name == "a"
    for outdated in (old, second):
        with pytest.raises(sg.Failure, match="through 2 upgrade functions"):
            outdated.undo(2)


def test_an_upgrade_reaches_commits_to_a_field_that_came_as_a_default(old, deploy):
    with deploy(board_with(**FIRST, tags=(list[str], []))[0]).edit() as draft:
        draft.scene.cards["a"].tags.append("x")
    new = deploy(board_with(name=str, column=Column, tags=(list[str], []))[0], rename_title)
    assert [commit.changes[0].path[2:] for commit in new.history()][2:] == [("name",), ("tags", 0)]


def test_an_upgrade_runs_once_and_not_on_a_new_scene(deploy):
    def add_cents(board):
        board["price"] *= 100

    board = create_model("Board", cards=dict, price=(int, 3))
    deploy(board, add_cents).read()
    prices = [deploy(board, add_cents, add_cents).read().scene.price for _ in range(2)]
    assert prices == [300, 300]


@pytest.mark.parametrize(
    ("upgrade", "message"),
    [(lambda board: board["missing"], "raised KeyError"), (lambda _: None, "cards/a/title")],
)
def test_an_upgrade_that_fails_harms_nothing(old, deploy, stored, upgrade, message):
    before = stored()
    with pytest.raises(sg.Failure, match=message):
        deploy(board_with(name=str, column=Column)[0], upgrade).read()
    assert stored() == before


def test_a_running_process_checks_what_newer_classes_commit(old, deploy):
    with deploy(board_with(**FIRST | {"title": str | int})[0]).edit() as draft:
        draft.scene.cards["a"].title = 7
    with pytest.raises(sg.Failure, match="cards/a/title"):
        old.read()
