"""A field declared `Table` is a `Table`, wherever it is and however it was filled."""

import dataclasses
from collections import OrderedDict
from typing import Annotated, Any, Generic, NamedTuple, NewType, TypeVar

import attrs
import pytest
from pydantic import BaseModel, PrivateAttr, create_model
from typing_extensions import TypeAliasType, TypedDict

import sergent as sg
from tests.scene.changing import mutate, replace

T = TypeVar("T")
Rows = sg.Table[str, int]


class Model(BaseModel):
    rows: Rows


class Private(BaseModel):
    _rows: Rows = PrivateAttr()


@dataclasses.dataclass
class Dataclass:
    rows: Rows


@attrs.frozen
class Frozen:
    rows: "Rows"


@dataclasses.dataclass
class Box(Generic[T]):
    rows: T


@dataclasses.dataclass
class Crate(Box[list[T]]):
    pass


class Keyed(TypedDict):
    rows: Rows


class Pair(NamedTuple):
    rows: Rows


class Open(BaseModel, extra="allow"):
    __pydantic_extra__: dict[str, Rows]


class Unkeyed(TypedDict):
    rows: dict[str, str]


def private(rows):
    model = Private()
    model._rows = rows
    return model


def itself(value):
    return value


def attribute(value):
    return value.rows


def first(value):
    return value[0]


Tree = TypeAliasType("Tree", "list[Tree] | Rows")
PLACES = {
    "bare": (Rows, itself, itself),
    "optional": (Rows | None, itself, itself),
    "annotated": (Annotated[Rows, "note"] | int, OrderedDict, itself),
    "new type": (NewType("Stock", Rows), itself, itself),
    "recursive alias": (Tree, lambda rows: [[rows]], lambda tree: tree[0][0]),
    "list": (list[Rows], lambda rows: [rows], first),
    "tuple": (tuple[Rows, dict], lambda rows: (rows, {}), first),
    "dict": (dict[int, Rows], lambda rows: {0: rows}, first),
    "table": (sg.Table[int, Rows], lambda rows: {0: rows}, first),
    "sealed table": (sg.Table[int, Rows], lambda r: sg.Snapshot(sg.Table({0: r})).scene, first),
    "model": (Model, lambda rows: Model.model_construct(rows=rows), attribute),
    "private": (Private, private, lambda model: model._rows),
    "dataclass": (Dataclass, Dataclass, attribute),
    "frozen attrs": (Frozen, Frozen, attribute),
    "under Any": (Any, Dataclass, attribute),
    "generic": (Box[Rows], Box, attribute),
    "generic base": (Crate[Rows], lambda rows: Crate([rows]), lambda crate: crate.rows[0]),
    "typed dict": (Keyed, lambda rows: {"rows": rows}, lambda keyed: keyed["rows"]),
    "extra": (Open, lambda rows: Open.model_construct(rows=rows), attribute),
    "second list": (list[int] | list[Rows], lambda rows: [rows], first),
    "second dict": (Unkeyed | Keyed, lambda rows: {"rows": rows}, lambda keyed: keyed["rows"]),
    "not the typed dict": (Unkeyed | Rows, itself, itself),
    "named tuple": (Pair, Pair, attribute),
}


def assert_table(found, rows):
    assert (type(found), found) == (sg.Table, rows)


@pytest.mark.parametrize("place", PLACES)
def test_as_the_scene_itself(place):
    declared, wrap, find = PLACES[place]
    authority = sg.SharedSceneAuthority(wrap({"a": 1}), scene_type=declared)
    assert_table(find(authority.read().scene), {"a": 1})
    assert_table(find(replace(authority, lambda _: wrap({"b": 2})).unwrap()), {"b": 2})
    assert_table(find(mutate(wrap({"a": 1}), itself, declared).unwrap()), {"a": 1})


@pytest.mark.parametrize("place", PLACES)
def test_in_a_new_row_and_in_another_process(place, open_store, sqlite_url):
    def open_scene():
        store = open_store(sqlite_url, types=[Dataclass])
        return sg.SharedSceneAuthority({}, scene_type=dict[str, row], name="s", store=store)

    declared, wrap, find = PLACES[place]
    row = dataclasses.make_dataclass("Row", [("held", declared)])
    authority = open_scene()
    with authority.edit() as draft:
        draft.scene["new"] = row(wrap({"a": 1}))
    for each in (authority, open_scene()):
        assert_table(find(each.read().scene["new"].held), {"a": 1})
        assert_table(find(each.history()[0].changes[0].after.held), {"a": 1})


def test_a_default_and_a_field_that_was_none():
    class Shelf(BaseModel):
        rows: Rows = {}
        spare: Rows | None = None

    result = mutate(Shelf(), lambda shelf: setattr(shelf, "spare", {"a": 1}))
    assert_table(result.base.scene.rows, {})
    assert_table(result.unwrap().spare, {"a": 1})
    assert_table(result.changes[0].after, {"a": 1})


def test_a_union_that_takes_a_dict_keeps_it():
    scene = sg.SharedSceneAuthority({"a": 1}, scene_type=Rows | dict[str, int]).read().scene
    assert type(scene) is dict
    scene = sg.SharedSceneAuthority({"rows": {"a": "b"}}, scene_type=Keyed | Unkeyed).read().scene
    assert type(scene["rows"]) is dict


@pytest.mark.parametrize("nested", [False, True])
def test_a_stored_dict_that_is_now_declared_one(nested, open_store, sqlite_url):
    def deploy(rows):
        board = create_model("Board", held=(sg.Table[str, rows] if nested else rows | None, None))
        initial = board(held={} if nested else None)
        return sg.SharedSceneAuthority(initial, name="s", store=open_store(sqlite_url))

    old = deploy(dict[str, int])
    for rows in ({"a": 1}, {"a": 2}):
        with old.edit() as draft:
            draft.scene.held = {"in": rows} if nested else rows
    new = deploy(Rows)
    new.undo(2)
    for revision, count in ((1, 1), (2, 2), (3, 1)):
        held = new.read(revision=revision).scene.held
        assert_table(held["in"] if nested else held, {"a": count})
