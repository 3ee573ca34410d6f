"""Each kind of annotation, in each kind of record: a good value commits and a bad one does not."""

import collections
import dataclasses
import enum
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, Self, TypeVar
from uuid import UUID

import attrs
import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field
from pyrsistent import pmap, pset, pvector
from pyrsistent.typing import PMap, PSet, PVector
from typing_extensions import ReadOnly, TypeAliasType, TypedDict

import sergent as sg
from tests.scene.changing import assign, mutate, refusal

T = TypeVar("T")
Count = TypeVar("Count", bound=int)
UserId = NewType("UserId", int)
Pair = TypeAliasType("Pair", tuple[T, T], type_params=(T,))
Tree = TypeAliasType("Tree", "int | list[Tree]")


class Colour(enum.StrEnum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = Field(9, le=9)


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"


class Kitten(Cat):
    weeks: int = Field(1, le=52)


class Point(NamedTuple):
    x: int
    y: int


class Address(TypedDict):
    city: str
    code: ReadOnly[Annotated[str, Field(max_length=2)]]


class Postponed(TypedDict):
    """As `from __future__ import annotations` leaves it."""

    title: "str"
    note: "NotRequired[str]"


class ModelBox(BaseModel, Generic[T]):
    item: T


@dataclasses.dataclass
class DataBox(Generic[T]):
    item: T


@attrs.define
class AttrsBox(Generic[T]):
    item: T


class DictBox(TypedDict, Generic[T]):
    item: T


@dataclasses.dataclass
class Tally(Generic[Count]):
    item: Count


@dataclasses.dataclass
class Link:
    next: Self | None = None


@dataclasses.dataclass
class Money:
    cents: int


class Opaque:
    def __init__(self, value):
        self.value = value

    def __eq__(self, other):
        return isinstance(other, Opaque) and self.value == other.value


def unchecked(cls, **fields):
    return cls.model_construct(**fields)


NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)
Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
Url = pydantic.HttpUrl

# The annotation, a value to start from, another good one, and bad ones.
CASES = {
    "int": (int, 1, 2, "2", True, 2.5, None),
    "float": (float, 1.5, 2, "2.5", True),
    "bool": (bool, False, True, 1, "true"),
    "str": (str, "a", "b", 1, b"b"),
    "bytes": (bytes, b"a", b"\xff", "b"),
    "decimal": (Decimal, Decimal(1), Decimal("2.50"), 2.5, "2.5"),
    "date": (date, date(2030, 1, 1), date(2030, 1, 2), "2030-01-02", NOON),
    "aware": (pydantic.AwareDatetime, NOON, NOON + timedelta(1), datetime(2030, 1, 1)),
    "uuid": (UUID, UUID(int=1), UUID(int=2), str(UUID(int=2))),
    "path": (Path, Path("a"), Path("b"), "b"),
    "ip": (IPv4Address, IPv4Address(1), IPv4Address(2), "0.0.0.2"),
    "regex": (re.Pattern[str], re.compile("a"), re.compile("b"), 5),
    "url": (Url, Url("http://a.example"), Url("http://b.example"), 5, "http://b.example"),
    "secret": (pydantic.SecretStr, pydantic.SecretStr("a"), pydantic.SecretStr("b"), "b"),
    "enum": (Colour, Colour.RED, Colour.BLUE, "blue"),
    "literal": (Literal["a", "b"], "a", "b", "c"),
    "literal number": (Literal[1, 2], 2, 1, 3, True),
    "new type": (UserId, 1, 2, "2"),
    "class": (type[Cat], Cat, Kitten, Dog),
    "callable": (Callable[[], int], int, float, 5),
    "unknown leaf": (Opaque, Opaque([1]), Opaque([2]), 2),
    "optional": (int | None, 1, None, "1"),
    "bounds": (Annotated[int, Field(ge=0, multiple_of=2)], 0, 2, -2, 3),
    "optional bounds": (Annotated[int | None, Field(ge=0)], 0, None, -1),
    "finite": (pydantic.FiniteFloat, 0.5, 1.5, float("nan")),
    "pattern": (Annotated[str, Field(pattern="^[A-Z]+$")], "A", "B", "b"),
    "digits": (Annotated[Decimal, Field(decimal_places=1)], Decimal(1), Decimal(2), Decimal(".01")),
    "remark": (Annotated[list[int], "a remark"], [], [1], ["1"]),
    "list": (list[int], [1], [1, 2], [1, "2"], (1, 2), [True]),
    "list length": (Annotated[list[int], Field(max_length=2)], [1], [1, 2], [1, 2, 3], ["1"]),
    "optional list length": (Annotated[list[int] | None, Field(min_length=1)], [1], None, []),
    "conlist": (pydantic.conlist(int, min_length=1), [1], [2], []),
    "strict list": (Annotated[list[int], Field(strict=True)], [], [1], ["1"]),
    "fail fast": (Annotated[list[int], Field(fail_fast=True)], [], [1], ["1"]),
    "sequence": (Sequence[str], ["a"], ("b",), "b", [1]),
    "iterable": (Iterable[int] | None, None, [1], 5),
    "tuple": (tuple[int, str], (1, "a"), (2, "b"), (1,), ("a", 1), [1, "b"]),
    "long tuple": (tuple[int, ...], (), (1, 2), (1, "2")),
    "named tuple": (Point, Point(1, 2), Point(2, 1), Point(1, "2"), (2, 1)),
    "set": (set[str], {"a"}, {"a", "b"}, {"a", 1}, ["b"]),
    "frozenset": (frozenset[int], frozenset(), frozenset([1]), {1}),
    "deque": (collections.deque[int], collections.deque(), collections.deque([1]), [1]),
    "dict": (dict[str, int], {}, {"a": 1}, {"a": "1"}, {1: 1}, []),
    "mapping": (Mapping[str, int], {}, pmap({"a": 1}), {"a": "1"}),
    "counter": (
        collections.Counter[str],
        collections.Counter(),
        collections.Counter("aa"),
        collections.Counter([1]),
    ),
    "table": (sg.Table[str, int], sg.Table(), sg.Table({"a": 1}), sg.Table({"a": "1"}), {1: 1}),
    "table length": (
        Annotated[sg.Table[str, int], Field(max_length=1)],
        *(sg.Table(), sg.Table({"a": 1}), sg.Table({"a": 1, "b": 2})),
    ),
    "json": (pydantic.JsonValue, 1, {"a": [1, None]}, {"a": {1}}),
    "any": (Any, 1, {"a": Cat()}, {"a": [unchecked(Cat, lives=10)]}),
    "model": (Cat, Cat(), Cat(lives=1), unchecked(Cat, lives=10), {"lives": 1}, Dog()),
    "subclass": (Cat, Cat(), Kitten(), unchecked(Kitten, weeks=99)),
    "as any": (pydantic.SerializeAsAny[Cat], Cat(), Kitten(), Dog()),
    "instance of": (pydantic.InstanceOf[Money], Money(1), Money(2), 2),
    "tagged union": (list[Pet], [Cat()], [Dog()], [unchecked(Cat, lives=10)], [None]),
    "ordered union": (Annotated[Cat | Dog, Field(union_mode="left_to_right")], Cat(), Dog(), 1),
    "union of lists": (list[int] | list[str], [1], ["a"], [1, "a"]),
    "typed dict": (
        Address,
        {"city": "a", "code": "A"},
        {"city": "b", "code": "B"},
        *({"city": "b"}, {"city": 1, "code": "B"}, {"city": "b", "code": "BBB"}),
    ),
    "postponed typed dict": (Postponed, {"title": "a", "note": ""}, {"title": "b"}, {"note": ""}),
    "generic model": (ModelBox[int], ModelBox[int](item=1), ModelBox(item=2), ModelBox(item="2")),
    "generic dataclass": (DataBox[int], DataBox(1), DataBox(2), DataBox("2")),
    "generic attrs": (AttrsBox[int], AttrsBox(1), AttrsBox(2), AttrsBox("2")),
    "generic typed dict": (DictBox[int], {"item": 1}, {"item": 2}, {"item": "2"}),
    "bound": (Tally, Tally(1), Tally(2), Tally("2")),
    "generic alias": (Pair[int], (1, 2), (2, 1), (1, "2")),
    "recursive alias": (Tree, 1, [1, [2]], [1, ["2"]]),
    "self": (Link, Link(), Link(Link()), Link(5)),
    "pvector": (PVector[int], pvector(), pvector([1]), pvector(["1"]), [1]),
    "pmap": (PMap[str, int], pmap(), pmap({"a": 1}), pmap({"a": "1"}), {"a": 1}),
    "pset": (PSet[int], pset(), pset([1]), pset(["1"])),
}


def model_of(annotation, value):
    config = ConfigDict(arbitrary_types_allowed=True, defer_build=True)
    cls = pydantic.create_model("Holder", __config__=config, field=(annotation, ...))
    return unchecked(cls, field=value)


def dataclass_of(annotation, value):
    return dataclasses.make_dataclass("Holder", [("field", annotation)])(value)


def attrs_of(annotation, value):
    return attrs.make_class("Holder", {"field": attrs.field(type=annotation)}, slots=True)(value)


@pytest.mark.parametrize("holder", [model_of, dataclass_of, attrs_of])
@pytest.mark.parametrize("case", CASES)
def test_a_field_is_held_strictly_to_its_type(case, holder):
    annotation, first, good, *bad = CASES[case]
    authority = sg.SharedSceneAuthority(holder(annotation, first))
    for value in bad:
        assert "at field" in refusal(assign(authority, field=value)), value
    assert authority.read().revision == 0
    assert assign(authority, field=good).unwrap().field == good


def test_the_message_has_the_whole_path_and_the_value():
    scene = dataclass_of(sg.Table[str, list[Cat]], sg.Table({"home": [Cat(), Cat()]}))
    message = refusal(mutate(scene, lambda s: setattr(s.field["home"][1], "lives", "lots")))
    assert "field/home/1/lives" in message
    assert "'lots'" in message


def test_a_plain_json_scene_is_held_to_the_type_it_is_given():
    scene = {"a": {"city": "Oslo", "code": "NO"}}

    def spoil(fork):
        fork["a"]["city"] = 5

    assert "a/city" in refusal(mutate(scene, spoil, dict[str, Address]))
    assert mutate(scene, spoil, dict).scene["a"]["city"] == 5


@pytest.mark.parametrize("holder", [model_of, dataclass_of, attrs_of])
def test_a_field_cannot_be_deleted(holder):
    assert "'field' is required" in refusal(mutate(holder(int, 1), lambda s: delattr(s, "field")))


def test_a_models_config_binds_its_fields():
    class Tight(BaseModel, str_max_length=3, allow_inf_nan=False, use_enum_values=True):
        names: list[str] = []
        mean: float = 0
        colour: Colour | None = None

    refusal(assign(Tight(), names=["long"]))
    refusal(assign(Tight(), mean=float("inf")))
    refusal(assign(Tight(), colour="green"))
    assert assign(Tight(), names=["ok"], mean=1.5, colour="red").status == "success"


def test_only_what_changed_is_judged():
    scene = dataclass_of(dict[str, int], {"legacy": "wrong"})
    assert mutate(scene, lambda s: s.field.update(new=1)).status == "success"
    with pytest.raises(sg.InvalidScene, match="field/legacy"):
        sg.SharedSceneAuthority(scene)
