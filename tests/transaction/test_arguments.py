"""No name or argument that a model can send ends a Transaction, or spoils its Patch or record."""

import json
from datetime import date
from decimal import Decimal
from functools import reduce
from types import MappingProxyType

import pytest

import sergent as sg
from tests.transaction.toolkit_parts import (
    DONE,
    FINISH,
    KIT,
    REFUSED,
    Add,
    Board,
    calls,
    committed,
    kit_with,
    new_board,
    outcome,
)

pytestmark = pytest.mark.anyio

UNREAD, MISFIT, LIMIT = "invalid_response", "schema_validation_failed", "limit_exceeded"
CYCLE = {}
CYCLE["title"] = CYCLE


def nested(depth):
    return reduce(lambda inner, _: [inner], range(depth), [])


HOSTILE = {
    "cut short": ('{"title": "Ca', UNREAD),
    "blank": ("  ", UNREAD),
    "fenced": ('```json\n{"title": "A"}\n```', UNREAD),
    "two objects": ('{"title": "A"}{"title": "B"}', UNREAD),
    "a repeated key": ('{"title": "A", "title": "B"}', UNREAD),
    "null": ("null", UNREAD),
    "a list": (["A"], UNREAD),
    "a number": (0, UNREAD),
    "bytes": (b'{"title": "\xff"}', MISFIT),
    "NaN as text": ('{"title": NaN}', UNREAD),
    "NaN": ({"title": float("nan")}, UNREAD),
    "an escaped surrogate": ('{"title": "\\ud800"}', UNREAD),
    "a raw surrogate": ('{"title": "\ud800"}', UNREAD),
    "a surrogate in a dict": ({"title": "\ud800"}, UNREAD),
    "a surrogate in a key": ({"\udfff": 1}, UNREAD),
    "endless digits as text": (f'{{"title": {"9" * 5000}}}', UNREAD),
    "endless digits": ({"title": 10**5000}, MISFIT),
    "huge": ({"title": "x" * (1 << 20)}, LIMIT),
    "huge in bytes": ('{"title": "%s"}' % ("é" * 600_000), LIMIT),
    "deep text": ('{"title":' + "[" * 100_000, LIMIT),
    "deep": ({"title": nested(100)}, LIMIT),
    "deeper than the stack": ({"title": nested(20_000)}, MISFIT),
    "a cycle": (CYCLE, MISFIT),
    "an object": ({"title": object()}, MISFIT),
    "a function": ({"title": len}, MISFIT),
    "a tuple for a key": ({(1, 2): "A"}, MISFIT),
    "an unknown field": ({"title": "A", "colour": "red"}, MISFIT),
    "a call of its own name": ({"title": "A", "call": "add_card"}, MISFIT),
    "a call of another name": ({"call": "delete", "card": "c1"}, MISFIT),
}


async def ends_well(tx, step):
    assert not step.ok
    assert len(step.text.encode()) < 1000
    assert tx.scene == new_board()
    await tx.call(FINISH)
    text = tx.patch.to_json()
    assert len(text) < 5000
    assert outcome(await tx.commit()) == "success"
    async with sg.begin(KIT, new_board(), patch=KIT.load_patch(text)) as again:
        assert [(each.name, each.text) for each in again.refused] == [(step.name, step.text)]


@pytest.mark.parametrize("how", HOSTILE)
async def test_hostile_arguments_are_refused(how):
    arguments, kind = HOSTILE[how]
    async with sg.begin(KIT, new_board()) as tx:
        step = await tx.call("add_card", arguments)

        assert (step.name, step.error and step.error.kind) == ("add_card", kind)
        await ends_well(tx, step)


@pytest.mark.parametrize("arguments", [{"call": "take_ticket"}, "{"])
@pytest.mark.parametrize(
    "name", ["", "view", "TakeTicket", "\ud800", "a\0b", "x" * 100_000], ids=lambda n: ascii(n[:12])
)
async def test_a_hostile_name_is_not_offered(name, arguments):
    async with sg.begin(KIT, new_board()) as tx:
        step = await tx.call(name, arguments)

        assert "is not offered" in step.text
        await ends_well(tx, step)


async def test_awkward_text_and_numbers_are_stored_as_they_came(board):
    title = "a\0b\u2028\r\n😀'\"\\"
    async with sg.begin(KIT, board) as tx:
        await tx.call("rename", json.dumps({"card": "c1", "to": title}))
        await tx.call("add", {"amount": 10**30})
        patch = KIT.load_patch(tx.patch.to_json())

    scene = (await sg.commit_patch(KIT, board, patch)).unwrap()

    assert (scene.cards["c1"].title, scene.total) == (title, 10**30)


async def test_code_may_give_any_mapping_and_values_that_have_a_json_form():
    class Book(sg.Operation[Board]):
        day: date
        price: Decimal

        def apply(self, scene, context):
            pass

    arguments = {"day": date(2030, 1, 2), "price": Decimal("19.90")}
    async with sg.begin(kit_with(Book), new_board()) as tx:
        await tx.call("book", MappingProxyType(arguments))

        assert tx.preview.operations == (Book(**arguments),)


async def test_max_operations_counts_only_the_operations_that_stand():
    kit = KIT.evolve(limits=sg.Limits(max_operations=2))
    async with sg.begin(kit, new_board()) as tx:
        steps = await calls(tx, Add(amount=1), REFUSED, DONE, Add(amount=2), Add(amount=4), DONE)

        assert [step.ok for step in steps] == [True, False, True, True, False, True]
        assert (steps[4].error.kind, steps[4].error.metadata["limit"]) == (LIMIT, "max_operations")
        await tx.drop(steps[0])
        await tx.call(Add(amount=8))
        assert (await tx.commit()).unwrap().total == 10


async def test_max_operations_holds_for_a_resumed_patch_that_is_already_past_it():
    patch = (await committed(new_board(), *[Add(amount=1)] * 3)).patch
    kit = KIT.evolve(limits=sg.Limits(max_operations=2))

    with pytest.raises(sg.Failure, match="max_operations"):
        async with sg.begin(kit, new_board(), patch=patch) as tx:
            raise sg.Failure((await tx.call(Add(amount=1))).text)


async def test_a_view_past_its_limit_fails_the_transaction():
    async with sg.begin(KIT.evolve(limits=sg.Limits(max_prompt_chars=20)), new_board()) as tx:
        with pytest.raises(sg.Failure, match="max_prompt_chars"):
            await tx.view()

    assert outcome(tx.result) == LIMIT
