"""A hook gets a real, private instance of the user's class, whatever that class is."""

import collections
import dataclasses
import json
import types
from functools import cached_property

import attrs
import pydantic
import pytest
from pydantic import BaseModel, PrivateAttr, RootModel
from pyrsistent import PClass, PRecord, field, pdeque, pmap, pmap_field, pvector, pvector_field

import sergent as sg
from tests.scene.changing import assign, mutate, refusal, replace


class Model(BaseModel):
    notes: list[str]


class FrozenModel(Model, frozen=True):
    pass


class OpenModel(BaseModel, extra="allow"):
    pass


class Rooted(RootModel[list[str]]):
    notes = property(lambda self: self.root)
    model_config = {"ignored_types": (property,)}


@dataclasses.dataclass
class Dataclass:
    notes: list[str]


@dataclasses.dataclass(frozen=True, slots=True)
class SlottedDataclass:
    notes: list[str]


@pydantic.dataclasses.dataclass
class PydanticDataclass:
    notes: list[str]


@attrs.define
class Attrs:
    notes: list[str]


@attrs.frozen(slots=False)
class FrozenAttrs:
    notes: list[str]


class Record(PRecord):
    notes = field()


class Persistent(PClass):
    notes = field()


class ByAttribute(dict):
    notes = property(lambda self: self["notes"])


Tuple = collections.namedtuple("Tuple", "notes")

RECORDS = [
    *(Model, FrozenModel, OpenModel, Dataclass, SlottedDataclass, PydanticDataclass, Attrs),
    *(FrozenAttrs, Record, Persistent, Tuple, ByAttribute, types.SimpleNamespace),
    pytest.param(lambda notes: Rooted(notes), id="Rooted"),
]
CONTAINERS = {
    "list": lambda part: [part],
    "tuple": lambda part: (part,),
    "deque": lambda part: collections.deque([part], maxlen=3),
    "dict": lambda part: {0: part},
    "ordered": lambda part: collections.OrderedDict({0: part}),
    "default": lambda part: collections.defaultdict(list, {0: part}),
    "proxy": lambda part: types.MappingProxyType({0: part}),
    "user dict": lambda part: collections.UserDict({0: part}),
    "table": lambda part: sg.Table({0: part}),
    "pvector": lambda part: pvector([part]),
    "pdeque": lambda part: pdeque([part]),
    "pmap": lambda part: pmap({0: part}),
}


@pytest.mark.parametrize("make", RECORDS)
def test_a_record_is_copied_as_its_own_class(make):
    mine, given = make(notes=["a"]), []

    def change(scene):
        given.append(scene)
        scene.notes.append("b")

    authority = sg.SharedSceneAuthority(mine)
    result = mutate(authority, change)
    for held in (mine, given[0], result.unwrap(), result.base.scene, authority.read().scene):
        assert type(held) is type(mine)
        held.notes.append("later")
    assert mine.notes == ["a", "later"]
    assert authority.read().scene == make(notes=["a", "b"])


@pytest.mark.parametrize("container", CONTAINERS)
def test_what_a_container_holds_is_copied_even_if_the_container_is_immutable(container):
    make = CONTAINERS[container]
    mine = make(["a"])
    after = mutate(mine, lambda scene: scene[0].append("b")).unwrap()
    assert (mine[0], after[0]) == (["a"], ["a", "b"])
    assert type(after) is type(mine)
    for setting in ("maxlen", "default_factory"):
        assert getattr(after, setting, None) == getattr(mine, setting, None)


def test_what_is_deeply_immutable_is_shared():
    @attrs.frozen
    class Tag:
        names: tuple[str, ...]

    tag = Tag(("a",))
    assert sg.Snapshot({"tag": tag}).scene["tag"] is tag


def test_a_fork_of_plain_json_is_plain_json():
    dumped = []
    mutate({"a": [1, {"b": None}]}, lambda scene: dumped.append(json.dumps(scene)))
    assert dumped == ['{"a": [1, {"b": null}]}']


def test_checked_pyrsistent_fields_keep_their_classes():
    class Shelf(PRecord):
        books = pvector_field(str)
        loans = pmap_field(str, int)

    shelf = Shelf(books=["a"], loans={"a": 1})
    result = replace(shelf, lambda s: s.set(books=s.books.append("b"), loans=s.loans.set("b", 2)))
    assert result.unwrap() == Shelf(books=["a", "b"], loans={"a": 1, "b": 2})
    assert {change.path for change in result.changes} == {("books", 1), ("loans", "b")}
    assert type(result.scene.books) is type(shelf.books)


def test_private_attributes_are_copied_and_diffed():
    class Secretive(BaseModel):
        _seen: list[str] = PrivateAttr(default_factory=list)

    mine = Secretive()
    result = mutate(mine, lambda scene: scene._seen.append("a"))
    assert (mine._seen, result.scene._seen) == ([], ["a"])
    assert result.changes == [(("_seen", 0), sg.ABSENT, "a")]
    assert result.changes.json_patch() == []


@pytest.mark.parametrize("base", [Model, Dataclass])
def test_a_cached_property_is_no_change_and_never_goes_stale(base):
    class Counted(base):
        @cached_property
        def count(self):
            return len(self.notes)

    result = mutate(Counted(notes=[]), lambda scene: scene.notes.append(str(scene.count)))
    assert [change.path for change in result.changes] == [("notes", 0)]
    assert result.scene.count == 1


def test_an_assigned_field_counts_as_set():
    class Options(BaseModel):
        size: int = 1
        name: str = ""

    assert assign(Options(), size=2).scene.model_dump(exclude_unset=True) == {"size": 2}


def test_an_object_held_in_two_places_becomes_two():
    result = mutate({"a": []}, lambda scene: scene.update(b=scene["a"]))
    after = mutate(result.scene, lambda scene: scene["a"].append(1)).scene
    assert after == {"a": [1], "b": []}


@pytest.mark.parametrize("make", [dict, sg.Table])
def test_a_cycle_is_refused_with_its_path(make):
    def tie(scene):
        scene["a"].append(scene)

    assert "a/0 refers back" in refusal(mutate(make({"a": []}), tie))
    tie(tied := make({"a": []}))
    with pytest.raises(sg.InvalidScene, match="a/0 refers back"):
        sg.SharedSceneAuthority(tied)


@pytest.mark.parametrize("depth", [300, 10_000])
def test_a_scene_that_is_too_deep_is_refused_and_not_a_crash(depth):
    def deepen(scene):
        for _ in range(depth):
            scene["a"] = [scene["a"]]

    result = mutate({"a": []}, deepen)
    assert result.status == "success" or "nested too deeply" in refusal(result)


def test_a_value_that_cannot_be_copied_is_refused_with_its_path():
    generator = (number for number in ())
    with pytest.raises(sg.InvalidScene, match="jobs/0"):
        sg.SharedSceneAuthority({"jobs": [generator]})
    assert "jobs/0" in refusal(mutate({"jobs": []}, lambda s: s["jobs"].append(generator)))
