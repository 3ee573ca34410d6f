"""Ordinary field types, from an Operation through each provider's schema rules and back."""

import enum
import json
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Generic, Literal, TypeVar
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, StringConstraints, WrapValidator

import sergent as sg
from tests.models.schema_rules import walk
from tests.models.small_scene import (
    Board,
    board,
    configured,
    failed_with,
    model_call,
    plan,
    run_with,
)
from tests.models.wires import MESSAGES, speaking

T = TypeVar("T")


class Inert(sg.Operation[Board]):
    """Change nothing."""

    def apply(self, scene, context):
        pass


def attempt(server, operations, call, **operands):
    reply = server.wire.reply(plan({"call": call, **operands}))
    return run_with(server, reply, operations=operations)


def decoded(server, operations, call, **operands):
    result = attempt(server, operations, call, **operands)
    assert result.status == "success", result.error
    (operation,) = result.patch.operations
    return operation


def complaint(server, operations, call, **operands):
    result = attempt(server, operations, call, **operands)
    assert failed_with(result) == "schema_validation_failed"
    return result.error.message


def nodes_sent(server):
    return [node for node, _ in walk(server.wire.schema(server.requests[-1].body))]


def field_sent(server, name):
    return next(
        n["properties"][name] for n in nodes_sent(server) if name in n.get("properties", ())
    )


def test_tagged_variants_and_defaults(server):
    class Paint(BaseModel):
        kind: Literal["paint"]
        colour: str = "grey"

    class Erase(BaseModel):
        kind: Literal["erase"]

    class Draw(Inert):
        """Draw."""

        strokes: list[Annotated[Paint | Erase, Field(discriminator="kind")]]

    strokes = [{"kind": "erase"}, {"kind": "paint", "colour": "red"}]
    found = decoded(server, [Draw], "draw", strokes=strokes)
    assert list(found.strokes) == [Erase(kind="erase"), Paint(kind="paint", colour="red")]
    assert len(field_sent(server, "strokes")["items"]["anyOf"]) == 2
    for node in nodes_sent(server):
        assert "default" not in node
        assert node.get("required", []) == list(node.get("properties", []))


def test_described_nested_models_are_closed_and_keep_their_descriptions(server):
    class Country(BaseModel):
        code: str

    class Address(BaseModel):
        country: Country = Field(description="Where it is.")

    class Ship(Inert):
        """Ship."""

        to: Address = Field(description="Where it goes.")

    assert decoded(server, [Ship], "ship", to={"country": {"code": "FR"}}).to.country.code == "FR"
    assert "Where it goes." in field_sent(server, "to")["description"]
    assert "Where it is." in field_sent(server, "country")["description"]


class Folder(BaseModel):
    children: list[Annotated["Folder", Field(description="A folder inside.")]]


def test_a_type_with_no_faithful_form_never_reaches_a_provider(server):
    class Store(Inert):
        """Store."""

        value: dict

    with pytest.raises(TypeError, match=r"Store\.value"):
        configured(server.model(), [Store])


class Heading(BaseModel):
    size: Literal["big", "small"]
    under: list["Heading"]


def test_trees_mixed_tuples_and_unset_fields_pass_each_providers_rules(server):
    class File(Inert):
        """File."""

        folder: Folder
        heading: Heading
        pair: tuple[str, float]
        note: str | sg.Unset | None = sg.UNSET

    heading = {"size": "big", "under": [{"size": "small", "under": []}]}
    written = {"folder": {"children": [{"children": []}]}, "heading": heading}
    written |= {"pair": {"0": "a", "1": 1.5}, "note": {"leave": "unchanged"}}
    found = decoded(server, [File], "file", **written)
    assert (found.pair, found.note) == (("a", 1.5), sg.UNSET)
    assert (found.heading.model_dump(), len(found.folder.children)) == (heading, 1)
    assert len(server.requests) == 1


@speaking(MESSAGES)
def test_an_enum_deep_in_a_tree_is_spelt_as_in_the_schema(server):
    class Head(Inert):
        """Head."""

        top: Heading

    top = {"size": "big", "under": [{"size": "Small", "under": []}]}
    assert decoded(server, [Head], "head", top=top).top.under[0].size == "small"


def test_a_map_travels_as_pairs(server):
    class Label(Inert):
        """Label."""

        labels: dict[Annotated[str, StringConstraints(pattern="^x_")], int]

    pairs = [{"key": "x_b", "value": 2}, {"key": "x_a", "value": 1}]
    assert decoded(server, [Label], "label", labels=pairs).labels == {"x_b": 2, "x_a": 1}
    assert field_sent(server, "labels")["items"]["required"] == ["key", "value"]
    assert ".labels" in complaint(server, [Label], "label", labels=[{"key": "b", "value": 2}])


def test_tuples_sets_and_decimals(server):
    class Sell(Inert):
        """Sell."""

        at: tuple[int, int]
        names: set[str]
        amount: Decimal

    operands = {"at": [1, 2], "names": ["a", "b", "a"], "amount": "19.90"}
    found = decoded(server, [Sell], "sell", **operands)
    assert (found.at, found.names, str(found.amount)) == ((1, 2), {"a", "b"}, "19.90")
    assert ".at" in complaint(server, [Sell], "sell", **operands | {"at": [1, 2, 3]})


class Size(enum.Enum):
    SMALL = "small"
    LARGE = "large"


def test_json_forms_decode_behind_a_wrap_validator(server):
    passed_on = WrapValidator(lambda value, handler: handler(value))

    class Book(Inert):
        """Book."""

        who: Annotated[UUID, passed_on]
        when: Annotated[datetime, passed_on]
        size: Annotated[Size, passed_on]

    operands = {"who": str(UUID(int=7)), "when": "2030-01-02T00:00:00Z", "size": "large"}
    found = decoded(server, [Book], "book", **operands)
    assert (found.who.int, found.size) == (7, Size.LARGE)
    assert found.when == datetime(2030, 1, 2, tzinfo=UTC)
    assert ".who" in complaint(server, [Book], "book", **operands | {"who": 7})


def test_tags_and_enums_stay_real_constraints(server):
    class Archive(Inert):
        """Archive."""

        kind: Literal["archive"]
        size: Size

    class Restore(Archive):
        """Restore."""

        kind: Literal["restore"]

    both = [Archive, Restore]
    assert type(decoded(server, both, "restore", kind="restore", size="small")) is Restore
    enums = [node["enum"] for node in nodes_sent(server) if "enum" in node]
    sizes = ["small", "large"]
    assert enums == [["archive"], ["archive"], sizes, ["restore"], ["restore"], sizes]
    assert ".kind" in complaint(server, both, "restore", kind="shred", size="small")
    assert ".size" in complaint(server, both, "restore", kind="restore", size="smal")


class Choice(BaseModel, Generic[T]):
    value: T


def test_a_generic_proposal_has_a_legal_name_of_its_own(server, wire):
    names = []
    for value in (1, "one", 1):
        server.script(wire.reply(json.dumps({"value": value})))
        intent = sg.model_intent_source(Choice[type(value)])
        run = sg.configure_intent_only_run(Board, model=server.model(), intent=intent)
        result = sg.run_blocking(run, board(), "Choose.")
        assert result.intent.value == value
        names.append(model_call(result)["proposal_schema"]["name"])
    assert names[0] == names[2] != names[1]


def test_fields_named_like_keywords_survive(server):
    class Describe(Inert):
        """Describe."""

        title: str
        default: str
        type: str
        properties: str
        maximum: str

    operands = {name: name.upper() for name in Describe.model_fields}
    assert decoded(server, [Describe], "describe", **operands).model_dump() == operands
    assert all(field_sent(server, name) == {"type": "string"} for name in operands)


def test_what_a_provider_cannot_enforce_is_described_and_enforced_here(server):
    class SetCode(Inert):
        """Set a code."""

        code: str = Field(pattern="[A-Z]")
        qty: int = Field(ge=1)

    assert decoded(server, [SetCode], "set_code", code="aB", qty=1).code == "aB"
    assert "[A-Z]" in field_sent(server, "code")["description"]
    assert "minimum" in json.dumps(field_sent(server, "qty"))
    assert ".code" in complaint(server, [SetCode], "set_code", code="ab", qty=1)
    assert ".qty" in complaint(server, [SetCode], "set_code", code="aB", qty=0)


def test_a_default_does_not_make_a_field_nullable(server):
    class Order(Inert):
        """Order."""

        size: int = 10
        note: str | None = "n/a"

    assert decoded(server, [Order], "order", size=3, note=None).note is None
    assert field_sent(server, "size")["type"] == "integer"
    assert ".size" in complaint(server, [Order], "order", size=None, note=None)
