"""Validators of every mode judge a change. They never alter it, and parsers do not block it."""

import dataclasses
from datetime import date, datetime
from typing import Annotated

import attrs
import pydantic
import pytest
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    PlainValidator,
    WrapValidator,
    field_validator,
    model_validator,
)
from pyrsistent import PClass, PRecord, field

import sergent as sg
from tests.scene.changing import assign, mutate, refusal, replace


def even(number):
    if number % 2:
        raise ValueError("it is odd")
    return number


def holding(annotation, value):
    return pydantic.create_model("Holder", field=(annotation, ...))(field=value)


def ordered(start, end):
    if start > end:
        raise ValueError("it ends before it starts")


class Span(BaseModel):
    start: int
    end: int


class AfterSpan(Span):
    @model_validator(mode="after")
    def check(self):
        ordered(self.start, self.end)
        return self


class BeforeSpan(Span):
    @model_validator(mode="before")
    @classmethod
    def check(cls, data):
        ordered(data["start"], data["end"])
        return data


class WrapSpan(Span):
    @model_validator(mode="wrap")
    @classmethod
    def check(cls, data, handler):
        span = handler(data)
        ordered(span.start, span.end)
        return span


class SiblingSpan(Span):
    @field_validator("end")
    @classmethod
    def check(cls, end, info):
        ordered(info.data["start"], end)
        return end


class PostInitSpan(Span):
    def model_post_init(self, context):
        ordered(self.start, self.end)


class InheritedSpan(AfterSpan):
    pass


@dataclasses.dataclass
class DataclassSpan:
    start: int
    end: int

    def __post_init__(self):
        ordered(self.start, self.end)


@pydantic.dataclasses.dataclass
class PydanticDataclassSpan:
    start: int
    end: int

    @model_validator(mode="after")
    def check(self):
        ordered(self.start, self.end)
        return self


@attrs.define
class AttrsSpan:
    start: int
    end: int = attrs.field(validator=lambda span, _, end: ordered(span.start, end))


SPANS = [
    *(AfterSpan, BeforeSpan, WrapSpan, SiblingSpan, PostInitSpan, InheritedSpan),
    *(DataclassSpan, PydanticDataclassSpan, AttrsSpan),
]


@pytest.mark.parametrize("span", SPANS)
def test_a_rule_over_two_fields_is_judged_when_either_changes(span):
    scene = sg.SharedSceneAuthority({"spans": sg.Table({"a": span(start=1, end=5)})})
    message = refusal(mutate(scene, lambda s: setattr(s["spans"]["a"], "start", 6)))
    assert "spans/a" in message
    assert "it ends before it starts" in message
    assert mutate(scene, lambda s: setattr(s["spans"]["a"], "start", 5)).status == "success"


@pytest.mark.parametrize("span", SPANS)
def test_a_row_that_is_added_and_then_spoilt_is_judged(span):
    def add_then_spoil(scene):
        scene["b"] = span(start=1, end=5)
        scene["b"].start = 6

    assert "it ends before it starts" in refusal(mutate({}, add_then_spoil))


@pytest.mark.parametrize(
    "validator",
    [
        AfterValidator(even),
        BeforeValidator(even),
        PlainValidator(even),
        WrapValidator(lambda value, handler: even(handler(value))),
        AfterValidator(lambda value, info: even(value)),
    ],
    ids=["after", "before", "plain", "wrap", "with info"],
)
def test_a_validator_of_each_mode_judges_items_old_and_new(validator):
    scene = holding(list[Annotated[int, validator]], [2])
    assert "field/0: it is odd" in refusal(assign(scene, field=[3]))
    assert "field/1: it is odd" in refusal(assign(scene, field=[2, 3]))
    assert assign(scene, field=[4, 6]).unwrap().field == [4, 6]


def test_validators_are_asked_all_the_way_up_to_the_root():
    class Trip(BaseModel):
        legs: sg.Table[str, Span]

        @field_validator("*")
        @classmethod
        def short(cls, legs):
            assert sum(leg.end - leg.start for leg in legs.values()) < 10, "too long"
            return legs

    trip = Trip(legs={"a": Span(start=0, end=5)})
    assert "too long" in refusal(mutate(trip, lambda s: setattr(s.legs["a"], "end", 50)))


def test_what_a_validator_returns_or_does_to_its_argument_is_discarded():
    class Tidy(BaseModel):
        name: Annotated[str, AfterValidator(str.upper)]
        tags: list[str]

        @model_validator(mode="after")
        def meddle(self):
            self.tags.append("seen")
            return self

    after = assign(Tidy(name="a", tags=[]), name="b").unwrap()
    assert (after.name, after.tags) == ("b", ["seen"])


@dataclasses.dataclass(frozen=True)
class DataclassPrice:
    amount: int

    def __post_init__(self):
        object.__setattr__(self, "amount", self.amount * 100)


@attrs.frozen
class AttrsPrice:
    amount: int

    def __attrs_post_init__(self):
        object.__setattr__(self, "amount", self.amount * 100)


class ModelPrice(BaseModel, frozen=True):
    amount: int

    @model_validator(mode="after")
    def to_cents(self):
        object.__setattr__(self, "amount", self.amount * 100)
        return self


@pytest.mark.parametrize("price", [DataclassPrice, AttrsPrice, ModelPrice])
def test_a_frozen_record_that_normalises_itself_is_not_normalised_again(price):
    mine = price(amount=5)
    authority = sg.SharedSceneAuthority({"old": mine})
    after = mutate(authority, lambda s: s.update(new=price(amount=7))).unwrap()
    assert (mine.amount, after["old"].amount, after["new"].amount) == (500, 500, 700)


def text_only(parse):
    def parser(value):
        if not isinstance(value, str):
            raise ValueError("expected text")
        return parse(value)

    return BeforeValidator(parser)


@pytest.mark.parametrize(
    ("annotation", "raw", "value"),
    [
        (Annotated[list[str], BeforeValidator(lambda text: text.split(","))], "a,b", ["c"]),
        (Annotated[list[str], text_only(str.split)], "a b", ["c"]),
        (Annotated[int, BeforeValidator(lambda text: int(text.strip("$")))], "$5", 6),
        (Annotated[int, text_only(lambda text: int(text.strip("$")))], "$5", 6),
        (
            Annotated[date, PlainValidator(lambda t: datetime.strptime(t, "%d/%m/%Y").date())],
            *("01/02/2030", date(2031, 1, 1)),
        ),
        (pydantic.Json[list[int]], "[1]", [2]),
        (pydantic.Base64Str, "YQ==", "not base 64!"),
    ],
    ids=["split", "checked split", "number", "checked number", "date", "json", "base64"],
)
def test_a_validator_that_only_parses_blocks_nothing(annotation, raw, value):
    authority = sg.SharedSceneAuthority(holding(dict[str, annotation], {"old": raw}))
    after = mutate(authority, lambda s: s.field.update(old=value, new=value)).unwrap()
    assert after.field == {"old": value, "new": value}


@pytest.mark.parametrize("committed", [[], [2]])
def test_a_validator_sees_only_values_that_are_committed_or_proposed(committed):
    seen = set()

    def watched(number):
        seen.add(number)
        return even(number)

    scene = holding(list[Annotated[int, BeforeValidator(watched)]], committed)
    assert "it is odd" in refusal(assign(scene, field=[*committed, 7]))
    assert seen == {*committed, 7}


def test_a_rule_that_no_round_number_meets_still_judges_a_new_row():
    def a_year(number):
        if number < 1900:
            raise ValueError("it is no year")
        return number

    scene = holding(dict[str, Annotated[int, BeforeValidator(a_year)]], {"a": 1990})
    assert "field/b: it is no year" in refusal(mutate(scene, lambda s: s.field.update(b=5)))


def test_one_committed_row_that_breaks_a_rule_does_not_excuse_new_rows():
    scene = holding(sg.Table[str, Annotated[int, BeforeValidator(even)]], {"a": 2, "b": 4})
    scene.field["a"] = 1
    assert "field/c: it is odd" in refusal(mutate(scene, lambda s: s.field.update(c=3)))


def positive(number):
    if number <= 0:
        raise ValueError("it is not positive")
    return number


Positive = Annotated[int, BeforeValidator(positive)]


@pytest.mark.parametrize(("annotation", "default"), [(Positive | None, None), (Positive, 0)])
def test_a_neighbour_that_holds_a_default_does_not_excuse_a_new_row(annotation, default):
    row = pydantic.create_model("Row", count=(annotation, default))
    scene = holding(dict[str, row], {"old": {}})
    added = mutate(scene, lambda s: s.field.update(new=row.model_construct(count=-5)))
    assert "field/new/count: it is not positive" in refusal(added)


def test_a_neighbour_that_is_none_does_not_excuse_a_new_item():
    scene = holding(list[Positive | None], [None])
    assert "it is not positive" in refusal(assign(scene, field=[None, -1]))


def test_a_neighbour_with_no_number_does_not_hide_that_a_validator_only_parses():
    price = Annotated[int, text_only(lambda text: int(text.strip("$")))]
    scene = holding(dict[str, list[price]], {"empty": [], "old": ["$5"]})
    assert mutate(scene, lambda s: s.field.update(new=[7])).unwrap().field["new"] == [7]


def test_a_parser_of_a_rows_field_blocks_no_new_row_and_hides_no_other_fault():
    class Item(BaseModel):
        price: Annotated[int, text_only(lambda text: int(text.strip("$")))]
        count: int = Field(1, ge=0)

    def add(count):
        row = Item.model_construct(price=7, count=count)
        return mutate(shop, lambda s: s.field.update(new=row))

    shop = sg.SharedSceneAuthority(holding(sg.Table[str, Item], {"old": {"price": "$5"}}))
    assert "field/new/count" in refusal(add(-1))
    assert add(2).unwrap().field["new"].price == 7


def test_a_model_that_is_parsed_from_other_keys_can_still_change():
    class Person(BaseModel):
        first: str
        age: int = Field(0, ge=0, alias="Age")

        @model_validator(mode="before")
        @classmethod
        def split(cls, data):
            return {"first": data["name"].split()[0], "Age": data["Age"]}

    person = sg.SharedSceneAuthority(Person(name="Ada L", Age=3))
    assert "at age" in refusal(assign(person, age=-1))
    assert assign(person, age=4).unwrap().age == 4


def test_a_model_that_validates_assignment_refuses_in_the_same_way():
    class Eager(BaseModel, validate_assignment=True):
        estimate: int = 1

    assert "estimate" in refusal(assign(Eager(), estimate="lots"))


def test_a_fault_in_a_validator_is_not_blamed_on_the_change():
    scene = holding(Annotated[int, AfterValidator(lambda number: 1 // number)], 1)
    error = assign(scene, field=0).error
    assert (error.kind, error.metadata["exception_type"]) == ("internal_error", "ZeroDivisionError")


@pytest.mark.parametrize("base", [PRecord, PClass])
def test_a_pyrsistent_record_keeps_its_own_rules(base):
    class Stock(base):
        count = field(type=int, invariant=lambda count: (count >= 0, "negative"))

    assert replace(Stock(count=1), lambda s: s.set(count=2)).unwrap() == Stock(count=2)
    result = replace(Stock(count=1), lambda s: s.set(count=-1))
    assert (result.status, result.scene) == ("failure", Stock(count=1))


def test_a_pyrsistent_factory_is_not_run_again_by_a_copy():
    class Log(PRecord):
        lines = field(factory=lambda text: text.split("\n"))
        seen = field(initial=0)

    after = replace(Log(lines="a\nb"), lambda s: s.set(seen=1)).unwrap()
    assert dict(after) == {"lines": ["a", "b"], "seen": 1}
