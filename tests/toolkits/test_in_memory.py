import dataclasses
import enum
from typing import NotRequired
from uuid import UUID

import attrs
import pytest
from pydantic import BaseModel, Field, SecretStr, field_serializer, model_validator
from typing_extensions import TypedDict

import sergent as sg
from sergent.toolkits import for_tables

pytestmark = pytest.mark.anyio


class Stage(enum.Enum):
    TODO = "todo"
    DONE = "done"


class Place(BaseModel):
    city: str


class Card(BaseModel, frozen=True):
    title: str = Field(min_length=1, alias="Title")
    stage: Stage = Stage.TODO
    tags: list[str] = []
    place: Place | None = None
    votes: dict[str, int] = {}
    made_by: str = Field("ann", frozen=True)
    pin: SecretStr = SecretStr("1234")
    note: str = Field("hidden", exclude=True)
    card_number: str = "4111 1111"

    @field_serializer("card_number")
    def masked(self, number):
        return number[-4:]

    @model_validator(mode="after")
    def has_a_place_when_done(self):
        assert self.stage is Stage.TODO or self.place, "A done card has a place"
        return self


@dataclasses.dataclass
class Person:
    id: int
    name: str


@attrs.frozen
class Room:
    size: int = attrs.field(validator=attrs.validators.gt(0))


class Seat(TypedDict):
    owner: str
    note: NotRequired[str]


class Office(BaseModel, arbitrary_types_allowed=True):
    name: str = "Not a Table"
    cards: sg.Table[str, Card] = Field(default_factory=sg.Table)
    people: sg.Table[int, Person] = Field(default_factory=sg.Table)
    rooms: sg.Table[UUID, Room] = Field(default_factory=sg.Table)
    seats: sg.Table[tuple[int, str], Seat] = Field(default_factory=sg.Table)
    stock: sg.Table[str, int] = Field(default_factory=sg.Table)


KIT = for_tables(Office)


def office(**tables):
    return Office(cards={"c1": Card(Title="Ship")}, **tables)


@pytest.mark.parametrize(
    ("table", "row", "change", "expected"),
    [
        ("cards", {"title": "A"}, {"tags": ["x"]}, Card(Title="A", tags=["x"])),
        ("people", {"name": "A"}, {"name": "B"}, Person(1, "B")),
        ("rooms", {"size": 1}, {"size": 2}, Room(2)),
        (
            "seats",
            {"key_1": 1, "key_2": "a", "owner": "A"},
            {"note": "B"},
            {"owner": "A", "note": "B"},
        ),
        ("stock", {"id": "nuts", "value": 1}, {"value": 2}, 2),
    ],
)
async def test_each_kind_of_row_is_inserted_updated_found_and_deleted(table, row, change, expected):
    async with sg.begin(KIT, Office()) as tx:
        added = await tx.call("insert", {"table": table, "row": row})
        assert added.ok, added.text
        key = added.value["inserted"]
        assert (await tx.call("update", {"table": table, "key": key, "set": change})).ok
        assert list(getattr(tx.scene, table).values()) == [expected]
        scalars = {name: value for name, value in change.items() if name != "tags"}
        for where in (key, scalars):
            [found] = (await tx.call("find", {"table": table, "where": where})).value["rows"]
            assert found | key | change == found
        assert (await tx.call("delete", {"table": table, "key": key})).ok
        assert tx.scene == Office()


async def test_describe_puts_the_declared_types_in_words():
    async with sg.begin(KIT, office()) as tx:
        tables = (await tx.call("describe")).value["tables"]
    assert list(tables) == ["cards", "people", "rooms", "seats", "stock"]
    columns = tables["cards"]["columns"]
    assert (columns["stage"], columns["tags"]) == ('"todo" or "done"', "[string, ...]")
    assert columns["votes"] == "JSON"
    assert columns["title"] == "string (At least 1 characters.), required"


async def test_what_the_json_form_hides_is_neither_shown_nor_searched():
    async with sg.begin(KIT, office()) as tx:
        text = (await tx.call("describe")).text + (await tx.call("find", {"table": "cards"})).text
        assert not any(secret in text for secret in ("1234", "hidden", "4111"))
        for asked in (
            {"where": {"pin": "1234"}},
            {"order_by": "pin"},
            {"where": {"note": "hidden"}},
        ):
            assert not (await tx.call("find", {"table": "cards", **asked})).ok


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"title": ""}, "at least 1 character"),
        ({"stage": "doing"}, "'todo' or 'done'"),
        ({"tags": [1]}, "cards.tags.0 cannot be"),
        ({"place": {"city": "Oslo", "zip": 1}}, "cards.place.zip"),
        ({"made_by": "bob"}, "cannot be changed"),
        ({"note": "x"}, "no column 'note'"),
        ({"title": 1, "stage": 2}, "valid string. cards.stage cannot be 2"),
    ],
    ids=str,
)
async def test_a_value_is_held_to_the_rows_type(change, words):
    async with sg.begin(KIT, office()) as tx:
        step = await tx.call("update", {"table": "cards", "key": {"id": "c1"}, "set": change})
    assert not step.ok and words in step.text


async def test_a_rows_own_validator_waits_for_the_end():
    async with sg.begin(KIT, office()) as tx:
        card = {"table": "cards", "key": {"id": "c1"}}
        assert (await tx.call("update", card | {"set": {"stage": "done"}})).ok
        assert "A done card has a place" in (await tx.problems())[0]
        await tx.call("update", card | {"set": {"place": '{"city": "Oslo"}'}})
        assert (await tx.commit()).scene.cards["c1"].place == Place(city="Oslo")


async def test_a_constructor_that_refuses_is_a_refusal():
    async with sg.begin(KIT, office()) as tx:
        for table, row in (("rooms", {"size": 0}), ("cards", {"title": "A", "stage": "done"})):
            assert not (await tx.call("insert", {"table": table, "row": row})).ok


async def test_an_id_that_is_not_the_key_never_changes_the_wrong_row():
    async with sg.begin(KIT, office(people={1: Person(2, "A"), 2: Person(1, "B")})) as tx:
        await tx.call("find", {"table": "people"})
        await tx.call("delete", {"table": "people", "key": {"id": 1}})
        assert ["not its key" in step.text for step in tx.refused] == [True, True]


def test_a_scene_with_no_table_is_refused():
    for scene_type in (dict, Place, office()):
        with pytest.raises(TypeError, match=r"sg\.Table fields"):
            for_tables(scene_type)
