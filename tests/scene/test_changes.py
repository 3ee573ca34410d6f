"""What counts as a change, and how the Scene and its changes read as JSON."""

import dataclasses
import itertools
import json
import math
import os
import subprocess
import sys
from collections import OrderedDict
from datetime import UTC, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import attrs
import jsonpatch
import numpy
import pytest
from pydantic import BaseModel, ConfigDict, Field, SecretStr, computed_field, field_serializer
from pyrsistent import PMap, PVector, pdeque, pmap, pset, pvector

import sergent as sg
from sergent import ABSENT
from tests.needs import ROOT
from tests.scene.changing import assign, default_view, mutate, replace

NOON = datetime(2030, 1, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ({"a": 1}, {"a": 2}, [(("a",), 1, 2)]),
        ({"a": 1}, {"b": 1}, [(("a",), 1, ABSENT), (("b",), ABSENT, 1)]),
        ({"a": None}, {}, [(("a",), None, ABSENT)]),
        ([1, 2], [1, 2, 3], [((2,), ABSENT, 3)]),
        ([1, 1], [1, 1, 1], [((2,), ABSENT, 1)]),
        ([1, 2], [0, 1, 2], [((0,), ABSENT, 0)]),
        ([1, 2, 3], [1, 3], [((1,), 2, ABSENT)]),
        ([{"a": 1}], [{"a": 2}], [((0, "a"), 1, 2)]),
        ([1], [True], [((0,), 1, True)]),
        ([{1}], [{True}], [((0,), {1}, {True})]),
        ([[]], [()], [((0,), [], ())]),
        ([1], [1.0], []),
        ([math.nan], [float("nan")], []),
        ([Decimal("NaN")], [Decimal("NaN")], []),
        ({"a": 1, "b": 2}, {"b": 2, "a": 1}, [(("a",), 1, 1)]),
    ],
)
def test_the_diff(before, after, expected):
    assert repr([*map(tuple, replace(before, lambda _: after).changes)]) == repr(expected)


def test_the_same_instant_in_another_zone_is_a_change():
    in_paris = NOON.astimezone(ZoneInfo("Europe/Paris"))
    assert replace([NOON], lambda _: [in_paris]).scene[0].tzinfo.key == "Europe/Paris"


@pytest.mark.parametrize("make", [dict, sg.Table])
def test_keys_commit_in_the_order_that_they_were_left_in(make):
    after = replace(make({"a": 1, "b": 2}), lambda _: make({"z": 0, "b": 3, "y": 0, "a": 1})).scene
    assert list(after) == ["z", "b", "y", "a"]


def test_json_pointers_are_escaped():
    result = mutate({"a/b": {}}, lambda scene: scene["a/b"].update({"~": 1, 5: 2}))
    assert [step["path"] for step in result.changes.json_patch()] == ["/a~1b/~0", "/a~1b/5"]


class Line(BaseModel, serialize_by_alias=True):
    unit_price: Decimal = Field(serialization_alias="unitPrice")
    cost: int = Field(0, exclude=True)
    token: SecretStr = SecretStr("hunter2")


class Order(BaseModel):
    lines: sg.Table[int, Line]
    placed: datetime = NOON

    @computed_field
    def total(self) -> Decimal:
        return sum(line.unit_price for line in self.lines.values())

    @field_serializer("placed")
    def as_year(self, placed):
        return placed.year


def test_the_json_form_follows_aliases_serializers_and_computed_fields():
    def change(order):
        order.lines[1].unit_price, order.lines[1].cost = Decimal("2.50"), 7
        order.lines[1].token = SecretStr("hunter3")
        order.placed = order.placed.replace(year=2031)
        del order.lines[2]

    order = Order(lines={key: Line(unit_price=key) for key in (1, 2, 3)})
    result = mutate(order, change)
    before = json.loads(default_view(order))
    assert before == order.model_dump(mode="json")
    after = jsonpatch.apply_patch(before, result.changes.json_patch())
    assert after == result.scene.model_dump(mode="json")
    assert "hunter" not in json.dumps([before, after, result.run_record.to_json()])


@attrs.define
class Part:
    size: int
    _cost: int = 0


@dataclasses.dataclass
class Crate:
    parts: sg.Table[str, Part]


class Depot(BaseModel):
    model_config = ConfigDict(arbitrary_types_allowed=True)
    part: Part
    queue: PVector
    index: PMap
    anything: object


def test_every_kind_of_value_has_a_json_form_inside_every_other():
    crate = Crate(sg.Table({"p": Part(1)}))
    anything = {"crate": crate, "set": pset([2, 1]), "key": SecretStr("hunter2")}
    depot = Depot(part=Part(2), queue=pvector([crate]), index=pmap({1: NOON}), anything=anything)
    crate_json = {"parts": {"p": {"size": 1}}}
    assert json.loads(default_view([depot])) == [
        {
            "part": {"size": 2},
            "queue": [crate_json],
            "index": {"1": "2030-01-01T12:00:00Z"},
            "anything": {"crate": crate_json, "set": [1, 2], "key": "**********"},
        }
    ]


def test_a_persistent_deque_reads_as_a_list():
    assert default_view({"queue": pdeque([1, 2])}) == '{"queue":[1,2]}'


def test_an_unknown_leaf_is_shown_the_same_each_time():
    class Engine:
        pass

    scene = {"engines": [Engine(), Engine()]}
    first, second = json.loads(default_view(scene))["engines"]
    assert first["type"] == "Engine"
    assert first == second


@pytest.mark.parametrize(("number", "text"), [(math.nan, "NaN"), (-math.inf, "-Infinity")])
@pytest.mark.parametrize("annotation", [float, object])
def test_a_number_that_json_lacks_is_kept_and_spelt_out(annotation, number, text):
    class Stats(BaseModel):
        average: annotation = 0.0

    result = assign(Stats(), average=number)
    assert repr(result.unwrap().average) == repr(number)
    assert result.changes.json_patch() == [{"op": "replace", "path": "/average", "value": text}]
    assert json.loads(default_view(result.scene)) == {"average": text}
    for document in (result.run_record.to_json(), result.patch.to_json()):
        json.loads(document, parse_constant=pytest.fail)


_PRINT_PROMPT = """
import pydantic, sergent as sg
from sergent.testing import ScriptedModel

WORDS = set("one two three four five six seven eight nine ten".split())

class Notes(pydantic.BaseModel):
    words: set[str]
    nested: dict[int, list[frozenset[str]]]

    @pydantic.computed_field
    def capitals(self) -> set[str]:
        return {word.upper() for word in self.words}

class Tag(sg.Operation[Notes]):
    words: set[str] = WORDS

    def apply(self, scene, context):
        scene.words = set(sorted(self.words))

model = ScriptedModel([Tag()])
run = sg.configure_plan_capable_run(
    Notes, model=model, operations=[Tag], examples=[("Tag", [Tag()])],
    intent=sg.pass_through_intent_source(),
)
result = sg.run_blocking(run, Notes(words=WORDS, nested={1: [WORDS]}), "Tag")
assert result.committed and not result.changes
print(model.requests[0].schema_json, *(m.content for m in model.requests[0].messages), sep="\\n")
"""


def test_no_hash_seed_changes_the_prompt_or_makes_a_change():
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", _PRINT_PROMPT],
            env=os.environ | {"PYTHONHASHSEED": seed},
            cwd=ROOT,
            text=True,
        ).splitlines()
        for seed in "12"
    )
    assert [pair for pair in zip(first, second, strict=True) if pair[0] != pair[1]] == []


@pytest.mark.parametrize(
    "versions",
    [
        [{}, {"a": 1}, {}],
        [["a", "b", "c"], ["b", "c"], ["c"]],
        [["c"], ["b", "c"], ["a", "b", "c"]],
        [["a", "z"], ["z"], ["b", "z"]],
        [["z"], ["a", "z"], ["z"]],
    ],
    ids=str,
)
def test_successive_changes_at_one_path_are_each_inverted(versions):
    authority = sg.SharedSceneAuthority(versions[0])
    for version in versions[1:]:
        replace(authority, lambda _, version=version: version).unwrap()
    assert [authority.read(revision=n).scene for n in range(len(versions))] == versions


def test_an_edit_to_an_item_that_has_shifted_is_shown_and_a_private_one_is_not():
    def change(items):
        del items[0]
        items[0].size, items[0]._cost, items[1][0] = 9, 9, 9

    assert mutate([Crate(sg.Table()), Part(1), [1]], change).changes.as_json()[1:] == [
        {"path": [0, "size"], "before": 1, "after": 9},
        {"path": [1, 0], "before": 1, "after": 9},
    ]


@pytest.mark.parametrize(
    "items",
    [
        [OrderedDict.fromkeys(order) for order in itertools.permutations("abcd")],
        [sg.Table({**dict.fromkeys(range(20)), "last": n}) for n in range(24)],
    ],
)
def test_to_move_one_of_many_items_that_look_alike_is_two_changes(items):
    result = mutate(items, lambda scene: scene.append(scene.pop(0)))
    assert len(result.changes) == 2 and result.scene == items[1:] + items[:1]


def test_a_leaf_that_cannot_be_printed_can_be_moved():
    class Mute(str):
        def __repr__(self):
            raise RuntimeError

    assert mutate([Mute("a"), Mute("b"), 1], list.reverse).unwrap() == [1, "b", "a"]


@pytest.mark.parametrize("after", [numpy.array([[1]]), numpy.array([1.0])])
def test_an_array_of_another_shape_or_type_is_a_change(after):
    assert repr(replace([numpy.array([1])], lambda _: [after]).unwrap()) == repr([after])
