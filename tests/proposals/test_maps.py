"""A map is a list of pairs in the closed dialect, and an object in ordinary JSON Schema."""

import enum
import json
from collections import Counter, OrderedDict
from collections.abc import Mapping
from decimal import Decimal
from typing import Annotated, Literal
from uuid import UUID, uuid4

import jsonschema
import pytest
from pydantic import BaseModel, Field

import sergent as sg
from sergent.testing import ScriptedModel
from tests.proposals.proposing import operation
from tests.proposals.test_operands import assert_in_dialect

pytestmark = pytest.mark.anyio


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


class Level(enum.IntEnum):
    LOW = 1


class Line(BaseModel):
    count: int = Field(alias="n")
    token: str = Field(default_factory=lambda: uuid4().hex)


def pairs(*items):
    return [{"key": key, "value": value} for key, value in items]


async def step_for(cls, value):
    async with sg.begin(sg.configure_toolkit(dict, operations=[cls]), {}) as tx:
        return await tx.call("put", {"value": value}), tx.scene.get("value")


ONE = UUID(int=1)
CASES = {
    "text": (dict[str, int], pairs(("b", 1), ("a", 2)), {"b": 1, "a": 2}, {"b": 1, "a": 2}),
    "empty": (dict[str, int], [], {}, {}),
    "integers": (dict[int, str], pairs((-5, "x")), {"-5": "x"}, {-5: "x"}),
    "enum": (dict[Size, bool], pairs(("small", True)), {"small": True}, {Size.SMALL: True}),
    "int enum": (dict[Level, bool], pairs((1, True)), {"1": True}, {Level.LOW: True}),
    "literal": (dict[Literal["a", "b"], int], pairs(("a", 1)), {"a": 1}, {"a": 1}),
    "uuid": (
        Mapping[UUID, Decimal],
        pairs((str(ONE), "1.10")),
        {str(ONE): "1.10"},
        {ONE: Decimal("1.10")},
    ),
    "nested": (
        list[dict[str, dict[str, int]]] | None,
        [pairs(("a", pairs(("b", 1))))],
        [{"a": {"b": 1}}],
        [{"a": {"b": 1}}],
    ),
    "keys named as a pair's": (
        dict[str, str],
        pairs(("key", "k"), ("value", "v")),
        {"key": "k", "value": "v"},
        {"key": "k", "value": "v"},
    ),
    "ordered": (OrderedDict[str, int], pairs(("a", 1)), {"a": 1}, OrderedDict(a=1)),
    "counter": (Counter[str], pairs(("a", 2)), {"a": 2}, Counter(a=2)),
}


@pytest.mark.parametrize("case", CASES)
async def test_each_form_fits_its_schema_and_decodes(case):
    annotation, as_pairs, as_object, decoded = CASES[case]
    cls = operation(annotation)
    kit = sg.configure_toolkit(dict, operations=[cls])
    assert_in_dialect(kit.tools(strict=True)[0].schema)
    for strict, written in ((True, as_pairs), (False, as_object)):
        jsonschema.validate({"value": written}, kit.tools(strict=strict)[0].schema)
        step, value = await step_for(cls, written)
        assert step.ok, step.text
        assert (value, type(value), list(value)) == (decoded, type(decoded), list(decoded))
        assert step.arguments == {"value": as_object}


@pytest.mark.parametrize(
    ("annotation", "value", "words"),
    [
        (dict[str, int], pairs(("a", 1), ("a", 2)), "value.a: the key is given twice"),
        (dict[str, int], pairs(("a", "1")), "value.a: expected integer"),
        (dict[str, int], {"a": "1"}, "value.a: expected integer"),
        (dict[str, int], pairs((1, 1)), "as a key: expected string"),
        (dict[str, int], pairs(([], 1)), "as a key: expected string"),
        (dict[str, int], [{"key": "a"}], 'value.0: expected an object with just "key" and'),
        (dict[str, int], [["a", 1]], "value.0: expected an object"),
        (dict[str, int], "a=1", "an object or a list of pairs"),
        (dict[int, int], {"01": 1}, "as a key: expected integer"),
        (dict[int, int], pairs(("1", 1)), "as a key: expected integer"),
        (dict[Size, int], {"huge": 1}, "expected one of"),
        (Annotated[dict[str, int], Field(min_length=1)], [], "at least 1 item"),
    ],
)
async def test_a_mistake_is_refused_by_its_place(annotation, value, words):
    step, _ = await step_for(operation(annotation), value)
    assert words in step.text


def test_bounds_and_defaults_are_in_each_forms_own_terms():
    cls = operation(Annotated[dict[str, int], Field(max_length=3)], {"a": 1})
    kit = sg.configure_toolkit(dict, operations=[cls])
    strict, ordinary = (kit.tools(strict=s)[0].schema["properties"]["value"] for s in (True, False))
    assert (strict["maxItems"], ordinary["maxProperties"]) == (3, 3)
    assert strict["description"] == 'Default: [{"key": "a", "value": 1}].'
    assert ordinary["default"] == {"a": 1}


@pytest.mark.parametrize("typed", [True, False])
async def test_a_patch_keeps_a_map_of_models_with_the_defaults_that_were_drawn(typed):
    cls = operation(dict[int, Line])
    kit, authority = sg.configure_toolkit(dict, operations=[cls]), sg.SharedSceneAuthority({})
    async with sg.begin(kit, authority) as tx:
        named = "put", {"value": pairs((7, {"n": 2}))}
        await tx.call(*([cls(value={7: Line(n=2)})] if typed else named))
        text, staged = tx.patch.to_json(), tx.scene
    assert (await sg.commit_patch(kit, authority, kit.load_patch(text))).unwrap() == staged


def test_an_example_is_shown_as_the_model_must_write_it():
    cls = operation(dict[int, str])
    model = ScriptedModel([cls(value={2: "b"})])
    run = sg.configure_plan_capable_run(
        dict,
        model=model,
        operations=[cls],
        examples=[("One", [cls(value={1: "a"})])],
        intent=sg.pass_through_intent_source(),
    )
    assert sg.run_blocking(run, {}, "Two").unwrap() == {"value": {2: "b"}}
    [request] = model.requests
    jsonschema.validate(json.loads(request.messages[2].content), request.schema)


async def test_a_list_that_could_be_a_map_is_a_list():
    cls = operation(dict[str, int] | list[str])
    assert [(await step_for(cls, empty))[1] for empty in ([], {})] == [[], {}]


async def test_a_value_of_no_members_type_is_told_all_that_would_do():
    step, _ = await step_for(operation(dict[str, str | int | None]), {"a": [1]})
    assert "value.a: expected string or integer or null, got [1]" in step.text
