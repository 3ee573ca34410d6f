"""A value is read from a Scene's file and written to it exactly, or refused with its path."""

import enum
import sys
import typing
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypeVar
from uuid import UUID, uuid4

import attrs
import numpy
import pydantic
import pyrsistent
import pytest
from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PrivateAttr,
    RootModel,
    computed_field,
)
from pyrsistent.typing import PMap, PVector
from typing_extensions import TypeAliasType, TypedDict

import sergent as sg
from sergent_harness import InputError
from sergent_harness.scene_file import SceneFile
from sergent_harness.scene_json import scene_from_json, scene_to_json
from tests.harness.scene_files import Replace, run_of

T = TypeVar("T")
U = TypeVar("U")


@attrs.define
class Point:
    x: int


@attrs.define
class Line:
    x: int
    to: int


@attrs.define
class Crate(Generic[T]):
    it: T


@dataclass
class Box(Generic[T]):
    it: T


@attrs.define
class PointCrate(Crate[Point]):
    pass


@dataclass
class ListBox(Box[list[U]]):
    pass


class Keyed(TypedDict):
    it: Point


class PlainKeyed(typing.TypedDict):
    it: Point


class Pair(NamedTuple):
    it: Point
    on: date = date.min


class Model(BaseModel, Generic[T], arbitrary_types_allowed=True, strict=True):
    it: T = Field(alias="It")
    on: date = date.min


@pydantic.dataclasses.dataclass(config=ConfigDict(arbitrary_types_allowed=True))
class Checked:
    it: Point


class Persistent(pyrsistent.PClass):
    it = pyrsistent.field(Point)


class Points(RootModel[dict[str, Any]]):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    root: dict[str, Point]


@dataclass
class Visits:
    x: int = field(init=False, default=0)


@dataclass
class Unset:
    x: int = field(init=False)


@pydantic.dataclasses.dataclass(config=ConfigDict(extra="forbid"))
class CheckedVisits:
    x: int = field(init=False, default=0)


@attrs.define
class AttrsVisits:
    x: int = attrs.field(init=False, default=0)


def it(data):
    return {"it": data}


def items(data):
    return [data]


HOLDERS = [
    (Keyed, it, lambda s: s["it"]),
    (PlainKeyed, it, lambda s: s["it"]),
    (Pair, items, lambda s: s.it),
    (Pair, it, lambda s: s.it),
    (Box[Point], it, lambda s: s.it),
    (Crate[Point], it, lambda s: s.it),
    (PointCrate, it, lambda s: s.it),
    (ListBox[Point], lambda d: it([d]), lambda s: s.it[0]),
    (Checked, it, lambda s: s.it),
    (Persistent, it, lambda s: s.it),
    (Points, it, lambda s: s.root["it"]),
    (Model[Point], lambda d: {"It": d, "on": "2026-01-01"}, lambda s: s.it),
    (Model[list[Crate[Point]]], lambda d: {"It": [it(d)]}, lambda s: s.it[0].it),
    (Model[sg.Table[str, Point]], lambda d: {"It": it(d)}, lambda s: s.it["it"]),
    (Model[pyrsistent.PMap[str, Point]], lambda d: {"It": it(d)}, lambda s: s.it["it"]),
    (TypeAliasType("Many", list[T], type_params=(T,))[Point], items, lambda s: s[0]),
    (list[NewType("Spot", Point)], items, lambda s: s[0]),
    (list[Annotated[Point | None, {"unhashable": 1}]], items, lambda s: s[0]),
    (Sequence[int | Point], items, lambda s: s[0]),
    (defaultdict[str, list[Point]], lambda d: it([d]), lambda s: s["it"][0]),
    (Mapping[str, Point], it, lambda s: s["it"]),
    (PMap[str, PVector[Point]], lambda d: it([d]), lambda s: s["it"][0]),
]
for late in (Visits, Unset, CheckedVisits, AttrsVisits):
    HOLDERS += [
        (late, lambda d: d, lambda s: s),
        (Model[list[late | None]], lambda d: {"It": [d]}, lambda s: s.it[0]),
    ]


@pytest.mark.parametrize(("scene_type", "holding", "get"), HOLDERS)
def test_a_record_is_read_and_written_whatever_holds_it(edit, scene_type, holding, get):
    def change(scene):
        get(scene).x += 1

    assert edit(scene_type, holding({"x": 41}), change) == holding({"x": 42})
    scene = edit.read(scene_type, holding({"x": 41}))
    assert get(scene_from_json(scene_type, scene_to_json(scene), "It")).x == 41
    with pytest.raises(InputError, match=r"x: Input should be a valid integer|Persistent"):
        edit.read(scene_type, holding({"x": "many"}))


def test_a_union_is_read_as_the_member_that_fits_best(edit):
    scene = edit.read(list[Point | Line | int | str], [{"x": 1, "to": 2}, {"x": 1}, "1"])
    assert scene == [Line(1, 2), Point(1), "1"]


def test_a_field_declared_table_is_one(edit):
    for holder in (Box, Crate):
        for row in (int, Point):
            assert type(edit.read(holder[sg.Table[str, row]], it({})).it) is sg.Table


def test_a_models_own_parser_of_an_attrs_class_is_used(edit):
    class Parsed(BaseModel, arbitrary_types_allowed=True):
        it: Annotated[Point, pydantic.BeforeValidator(lambda v: Point(v) if v == 1 else v)]

    assert edit.read(Parsed, it(1)).it == Point(1)


@pytest.mark.parametrize("extra", ["ignore", "allow", "forbid"])
def test_a_computed_field_is_kept_up_to_date_where_the_file_has_it(edit, extra):
    class Square(BaseModel, extra=extra):
        side: int

        @computed_field(alias="Area")
        def area(self) -> int:
            return self.side**2

    def change(squares):
        assert not squares[0].model_extra
        squares[0].side = squares[1].side = 3

    before = [{"side": 2, "Area": 4}, {"side": 2}, {"side": 2, "area": 0}]
    assert edit(list[Square], before, change) == [{"side": 3, "Area": 9}, {"side": 3}, before[2]]


@dataclass
class Log:
    last: deque[int] = field(default_factory=lambda: deque(maxlen=2))


class LogModel(BaseModel):
    last: deque[int] | None = deque(maxlen=2)


@pytest.mark.parametrize("log", [Log, LogModel])
def test_a_deque_has_the_bound_of_its_default(edit, log):
    assert edit(log, {"last": [1, 2]}, lambda s: s.last.append(3)) == {"last": [2, 3]}
    told = edit.refusal(log, {"last": [1]}, lambda s: setattr(s, "last", deque([1], 5)))
    assert "at last" in told and "maxlen" in told
    with pytest.raises(InputError, match="at last: It has 3 items, and holds 2"):
        edit.read(log, {"last": [1, 2, 3]})


def test_enum_members_that_are_made_on_demand(edit):
    class Right(enum.Flag):
        READ, WRITE = 1, 2

    class Open(enum.Enum):
        KNOWN = "known"

        @classmethod
        def _missing_(cls, value):
            member = object.__new__(cls)
            member._name_, member._value_ = value, value
            return member

    assert edit(list[Right], [1], lambda s: s.append(Right.READ | Right.WRITE)) == [1, 3]
    assert edit(list[Open], ["odd"], lambda s: s.append(Open("new"))) == ["odd", "new"]


def test_a_numpy_scalar_is_a_plain_number(edit):
    found = edit(dict[str, Any], {}, lambda s: s.update(a=numpy.int64(1), b=numpy.float32(0.5)))
    assert found == {"a": 1, "b": 0.5}
    assert edit(Box[numpy.int64], it(1), lambda s: setattr(s, "it", s.it + 1)) == it(2)


@pytest.mark.parametrize("mapping", [dict, OrderedDict, sg.Table])
def test_the_file_gets_the_order_of_a_mappings_keys(edit, mapping):
    def change(box):
        box.it = mapping({"c": 3, "new": 0, "a": 1, "b": 2})

    after = edit(Box[mapping[str, int]], '{"it": {"a": 1, "b": 2, "c": 3}}', change)
    assert after == '{"it": {"c": 3, "new": 0, "a": 1, "b": 2}}'


def test_a_pmap_stays_in_the_files_order(edit):
    before = '{"9": 0, "01": 0, "5": 0}'
    after = edit(PMap[int, int], before, lambda s: Replace(s.update({1: 1, 2: 2})))
    assert after == '{"9": 0, "01": 1, "5": 0, "2": 2}'


class Cat(BaseModel):
    name: str
    _mood: str = PrivateAttr("calm")


class Kitten(Cat):
    pass


Namesake = pydantic.create_model("Cat", name=str)


@pytest.mark.parametrize(
    ("scene_type", "change", "told"),
    [
        (list[Cat], lambda s: s.append(Kitten(name="b")), "at 1. Its Kitten would become Cat"),
        (list[Cat | Namesake], lambda s: Replace([Namesake(name="a")]), "at 0. Its Cat would"),
        (list[dict], lambda s: s[0].update(on=date.min), "at 0/on. Its date would become str"),
        (list[dict], lambda s: s[0].update({1: 1}), "at 0/1"),
    ],
)
def test_what_would_read_back_as_something_else_is_refused(edit, scene_type, change, told):
    assert told in edit.refusal(scene_type, [{"name": "a"}], change)


def test_what_reading_works_out_anew_is_no_obstacle(edit):
    class Row(BaseModel):
        name: str
        id: UUID = Field(default_factory=uuid4)
        tags: Sequence[str] = ()
        _length: int

        def model_post_init(self, context):
            self._length = len(self.name)

    def change(scene):
        scene["rows"][0].name = "longer"
        scene["more"] = [Row(name="b", id=UUID(int=0))]

    assert edit(dict[str, list[Row]], {"rows": [{"name": "a"}]}, change) == {
        "rows": [{"name": "longer"}],
        "more": [{"name": "b", "id": str(UUID(int=0))}],
    }


def test_a_change_to_a_set_of_secrets_is_refused(edit):
    told = edit.refusal(Box[set[pydantic.SecretStr]], it(["a", "b"]), lambda s: s.it.pop())
    assert "at it" in told


def test_a_changed_private_attribute_is_left_out_with_a_warning(sergent, edit, monkeypatch):
    def change(cats):
        cats[0].name, cats[0]._mood = "Tib", "cross"

    edit.read(list[Cat], [{"name": "Tom"}])
    monkeypatch.setattr(sys.modules[__name__], "run", run_of(list[Cat], change), raising=False)
    done = sergent("run", f"{__name__}:run", "--scene", edit.path, "Change it", "--yes")
    assert "0/_mood" in done.stderr and edit.path.read_text() == '[{"name": "Tib"}]'


def test_what_its_declared_type_allows_is_written(edit):
    class Tone(enum.StrEnum):
        LOW = "low"

    class Hen(BaseModel):
        kind: Literal["hen"] = "hen"

    class Fox(BaseModel):
        kind: Literal["fox"] = "fox"

    class Farm(BaseModel):
        sizes: Sequence[int]
        tone: str
        animals: list[Hen | Fox]
        recent: Annotated[deque[str], BeforeValidator(list)] = deque(maxlen=2)

    def change(farm):
        farm.sizes, farm.tone = (1, 2), Tone.LOW
        farm.animals.append(Fox())
        farm.recent.append("c")

    found = edit(Farm, {"sizes": [], "tone": "", "animals": [{}], "recent": "ab"}, change)
    assert found == {
        "sizes": [1, 2],
        "tone": "low",
        "animals": [{}, {"kind": "fox"}],
        "recent": ["b", "c"],
    }


def test_a_counter_is_a_dict_and_a_model_may_ask_for_enum_values(edit):
    class Colour(enum.Enum):
        RED = "red"

    class Chart(BaseModel, use_enum_values=True):
        counts: list[dict[str, int]] = []
        colours: list[Colour] = []

    def change(chart):
        chart.counts += [Counter("aab"), defaultdict(int, c=1)]
        chart.colours.append(Colour.RED)

    assert edit(Chart, {}, change) == {"counts": [{"a": 2, "b": 1}, {"c": 1}], "colours": ["red"]}


def test_a_computed_field_that_raises_is_refused_with_its_path(edit):
    class Cart(BaseModel):
        prices: list[int]

        @computed_field
        def mean(self) -> float:
            return sum(self.prices) / len(self.prices)

    told = edit.refusal(list[Cart], [{"prices": [2], "mean": 2}], lambda s: s[0].prices.clear())
    assert "0/mean raised ZeroDivisionError" in told
    edit.read(Cart, {"prices": [], "mean": 0})
    assert SceneFile(edit.path, Cart).text_for(Cart(prices=[2])) == '{"prices": [2], "mean": 2.0}'


READS = []


@attrs.frozen
class Sum:
    term: "Sum | Product | Annotated[int, BeforeValidator(lambda n: READS.append(n) or n)]"
    sign: Literal["+"]


@attrs.frozen
class Product:
    term: "Sum | Product | Annotated[int, BeforeValidator(lambda n: READS.append(n) or n)]"
    sign: Literal["*"]


def test_a_deep_tagged_union_is_not_read_again_for_each_member():
    def reads(depth):
        data = 1
        for _ in range(depth):
            data = {"term": data, "sign": "*"}
        READS.clear()
        assert type(scene_from_json(Sum | Product, data, "It")) is Product
        return READS.count(1)

    assert reads(8) == reads(2) > 0
