"""The Operations and lookups as another framework's tools."""

from decimal import Decimal
from uuid import UUID, uuid4

import pytest
from jsonschema import Draft202012Validator
from pydantic import BaseModel, Field

import sergent as sg
from tests.spec.schemas import validator
from tests.transaction.toolkit_parts import KIT, Board, new_board


class Guest(BaseModel):
    name: str = Field(min_length=1)
    vegan: bool = False


class Invite(sg.Operation[Board], call="party.invite", risk="communications"):
    """Invite some guests."""

    guests: list[Guest]
    note: str | None = None
    price: Decimal = Decimal("9.50")
    tables: int = Field(1, gt=0)
    ticket: UUID = Field(default_factory=uuid4)

    def apply(self, scene, context):
        context.report(self.ticket)


PARTY = KIT.evolve(operations=[Invite], lookups=[])
SHORT = {"guests": [{"name": "Ann"}]}
FULL = {
    "guests": [{"name": "Ann", "vegan": True}],
    "note": None,
    "price": "1.10",
    "tables": 2,
    "ticket": str(UUID(int=1)),
}


def fits(arguments, *, strict):
    [tool] = PARTY.tools(strict=strict)
    return Draft202012Validator(tool.schema).is_valid(arguments)


def test_each_operation_and_lookup_is_a_tool():
    tools = {t.name: (t.description, t.risk, t.read_only) for t in KIT.tools() + PARTY.tools()}

    assert len(tools) == len(KIT.operations) + len(KIT.lookups) + 1
    assert tools["party.invite"] == ("Invite some guests.", "communications", False)
    assert tools["delete"] == ("", "destructive", False)
    assert tools["in_column"] == ("The keys of the cards in a column.", "safe", True)
    assert tools["weather"] == ("The forecast for a city.", "safe", True)
    assert tools["show"] == ("", "safe", True)


def test_strict_schemas_are_in_the_closed_dialect_and_the_others_are_json_schema():
    for kit in (KIT, PARTY):
        for strict, ordinary in zip(kit.tools(strict=True), kit.tools(), strict=True):
            validator("dialect").validate(strict.schema)
            Draft202012Validator.check_schema(ordinary.schema)
            assert strict.schema["required"] == list(ordinary.schema["properties"])


def test_only_an_ordinary_schema_lets_a_field_with_a_default_be_left_out():
    assert (fits(SHORT, strict=False), fits(SHORT, strict=True)) == (True, False)
    assert (fits(FULL, strict=False), fits(FULL, strict=True)) == (True, True)


@pytest.mark.anyio
@pytest.mark.parametrize(
    "wrong",
    [{}, {"guests": [{}]}, {"guests": [{"name": ""}]}, SHORT | {"tables": 0}, SHORT | {"x": 1}],
    ids=str,
)
async def test_call_refuses_what_the_ordinary_schema_does(wrong):
    async with sg.begin(PARTY, new_board()) as tx:
        assert (fits(wrong, strict=False), (await tx.call("party.invite", wrong)).ok) == (
            False,
        ) * 2


@pytest.mark.anyio
async def test_call_reads_both_forms_and_a_default_that_was_drawn_is_kept_in_the_patch():
    async with sg.begin(PARTY, new_board()) as tx:
        short, full = [await tx.call("party.invite", each) for each in (SHORT, FULL)]

        assert tx.tools(strict=True) == PARTY.tools(strict=True) != tx.tools()
    assert PARTY.load_patch(tx.patch.to_json()).operations == (
        Invite(guests=[Guest(name="Ann")], ticket=short.value),
        Invite(**FULL),
    )
    assert full.value == UUID(int=1)


def test_a_framework_may_alter_the_schema_that_it_is_given():
    PARTY.tools()[0].schema["properties"].clear()

    assert "guests" in PARTY.tools()[0].schema["properties"]
