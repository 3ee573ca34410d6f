"""Runs of several rounds through the real SDKs. The server refuses what its provider would."""

import json
from decimal import Decimal
from itertools import pairwise
from typing import Literal

import anyio
import jsonschema
import pytest
from pydantic import BaseModel, Field

import sergent as sg
from sergent.models import CachingModel, Price
from sergent.testing import finish, give_up
from tests.models.calls import AT_ONCE
from tests.models.loopback import CUT
from tests.models.wires import MESSAGES, RESPONSES, Counts, speaking
from tests.run.rounds import (
    BOLT,
    NUT,
    TOO_MANY,
    CountOf,
    assert_nothing_came_of,
    in_rounds,
    new_stock,
    raw,
)

REPLIES = (
    raw({"call": "count_of", "item": "nuts"}),
    raw(),
    finish("All!", TOO_MANY),
    finish("One.", NUT),
)


def go(server, *answers, model=None, stock=None, **options):
    server.script(*(server.wire.reply(a) if isinstance(a, str) else a for a in answers))
    run = in_rounds(model=model or server.model(retry=AT_ONCE), **options)
    return sg.run_blocking(run, stock or new_stock(), "Take a nut")


class Span(BaseModel):
    least: int = Field(ge=0)
    most: int | None = None


class Search(CountOf):
    """A lookup with the kinds of field that providers restrict."""

    words: list[str] = Field(min_length=2, max_length=5000)
    order: Literal["name", "count"] = "name"
    span: Span | None = None
    message: str = Field("", max_length=9)


@pytest.mark.parametrize("lookups", [[], [CountOf, Search]], ids=["none", "awkward"])
def test_the_provider_takes_the_schema_and_it_allows_just_the_replies(server, wire, lookups):
    assert go(server, finish("Done.", NUT), lookups=lookups).error is None
    schema = wire.schema(server.requests[0].body)
    assert list(schema["properties"]) == ["calls", "next", "message"]
    allows = jsonschema.Draft202012Validator(schema).is_valid
    search = finish("", Search(item="nuts", words=["a", "b"], span=Span(least=1)))
    replies = [raw(), give_up("No."), finish("", NUT), search, raw(next="x"), raw({"call": "x"})]
    expected = [True, True, True, bool(lookups), False, False]
    assert [allows(json.loads(reply)) for reply in replies] == expected


@speaking(MESSAGES)
@pytest.mark.parametrize("examples", [[], [("Take a bolt", [BOLT])]], ids=["bare", "examples"])
def test_each_request_extends_the_last_and_marks_its_end_for_caching(server, examples):
    assert go(server, *REPLIES, examples=examples, max_rounds=4).committed
    sent = []
    for body in (received.body for received in server.requests):
        blocks = body.pop("system") + [b for turn in body.pop("messages") for b in turn["content"]]
        marked = [n for n, block in enumerate(blocks) if block.pop("cache_control", None)]
        assert marked == [2 * len(examples), len(blocks) - 1]
        sent.append((blocks, body))
    assert len(sent) == len(REPLIES)
    for (before, rest_before), (after, rest_after) in pairwise(sent):
        assert (after[:-2], rest_after) == (before, rest_before)


@speaking(RESPONSES)
def test_all_rounds_share_a_prompt_cache_key(server):
    assert go(server, *REPLIES).committed
    assert len({received.body["prompt_cache_key"] for received in server.requests}) == 1


def test_tokens_and_cost_are_summed_over_the_rounds(server, wire):
    model = server.model(prices={wire.model: Price(input=10, output=100, cache_read=1)})
    first = wire.reply(REPLIES[0], counts=Counts(1000, 10, 0))
    second = wire.reply(REPLIES[-1], counts=Counts(1200, 30, 1000))
    usage = go(server, first, second, model=model).usage
    assert (usage.calls, usage.input_tokens, usage.output_tokens) == (2, 2200, 40)
    assert usage.cost == Decimal(1200 * 10 + 1000 * 1 + 40 * 100) / 1_000_000


@pytest.mark.parametrize(("end", "kind"), [("cut_off", "truncated"), ("refusal", "refusal")])
def test_a_later_round_that_the_provider_ends_commits_nothing(server, wire, end, kind):
    stock, took = new_stock(), raw({"call": "take", "item": "nuts", "count": 1})
    result = go(server, took, wire.reply(finish("Done."), end=end), stock=stock)
    assert_nothing_came_of(result, stock, kind)


@pytest.mark.anyio
async def test_the_message_streams_through_a_lost_connection_and_then_from_the_cache(server, wire):
    lost = [*wire.opening(finish("A first try, which", NUT)[:-2]), CUT]
    server.script(wire.reply(REPLIES[0]), lost, wire.reply(finish("Voilà 😀" * 9, NUT)))
    run = in_rounds(model=CachingModel(server.model(retry=AT_ONCE)), max_rounds=2)
    for expected in ({2: "A first try, which", 3: "Voilà 😀" * 9}, {2: "Voilà 😀" * 9}):
        said = {}
        async with anyio.create_task_group() as group:
            handle = sg.invoke_run(run, new_stock(), "Go", task_group=group)
            async for delta in handle.deltas():
                if delta.kind == "message":
                    said[delta.attempt] = said.get(delta.attempt, "") + delta
        assert (said, (await handle).scene.counts["nuts"]) == (expected, 4)
