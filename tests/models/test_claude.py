"""Where Claude's structured replies stray from the schema, and what a Run makes of it."""

import json
from typing import Literal

import anyio
import jsonschema
import pytest

import sergent as sg
from sergent.testing import finish
from tests.models.calls import AT_ONCE, ask, closed, request
from tests.models.small_scene import Board, Rename, board, configured, failed_with, model_call, plan
from tests.models.wires import MESSAGES, speaking

pytestmark = speaking(MESSAGES)

LATER = "claude-sonnet-5-6"
TEXT = {"type": "string"}


class Tag(sg.Operation[Board]):
    """Give a card one of the usual titles."""

    card: str
    title: Literal["Oat milk", "Rye bread", "rye bread"]

    def apply(self, scene, context):
        scene.cards[self.card] = self.title


def go(server, *answers, name=None):
    server.script(*(server.wire.reply(a) if isinstance(a, str) else a for a in answers))
    run = configured(server.model(name, retry=AT_ONCE), [Tag, Rename])
    return sg.run_blocking(run, board(), "Go.")


def step(call, title, **more):
    return {"call": call, "card": "c2", "title": title, **more}


def recorded(result):
    return model_call(result)["payloads"]["raw_response"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (step("tag", "Oat Milk"), step("tag", "Oat milk")),
        (step("Tag", "rye bread"), step("tag", "rye bread")),
        (step("Rename", "Oat Milk"), step("rename", "Oat Milk")),
    ],
    ids=["a value", "the call", "free text stays"],
)
def test_an_enum_in_another_letter_case_is_spelt_as_the_schema_has_it(server, written, meant):
    result = go(server, plan(written))
    assert result.unwrap().cards["c2"] == meant["title"]
    assert recorded(result) == plan(meant)


@pytest.mark.parametrize(
    ("reply", "kind"),
    [
        (plan(step("tag", "Rye Bread")), "schema_validation_failed"),
        (plan(step("tag", "Oatmilk")), "schema_validation_failed"),
        (plan(step("tag", "Oat Milk", more=1)), "schema_validation_failed"),
        (
            plan(step("tag", "Oat Milk")).replace('"card"', '"card": "c1", "card"'),
            "invalid_response",
        ),
    ],
    ids=["two could be meant", "misspelt", "unknown field", "repeated key"],
)
def test_nothing_else_is_mended(server, reply, kind):
    result = go(server, reply)
    assert (failed_with(result), recorded(result)) == (kind, reply)


def test_a_reply_that_failed_schema_enforcement_is_discarded_and_asked_for_again(server, wire):
    failed = wire.reply(plan(step("rename", "Wrong")), end="schema_enforcement_failed")
    result = go(server, failed, plan(step("rename", "Right")), name=LATER)
    assert result.unwrap().cards["c2"] == "Right"
    assert result.usage.output_tokens == 100
    assert server.requests[0].raw == server.requests[1].raw
    assert failed_with(go(server, failed, failed, failed, name=LATER)) == "invalid_response"


def test_after_5_5_an_item_that_ends_in_text_gets_a_short_last_field(server, wire):
    title = 'Say , "end_of_item": true'
    written = plan(step("rename", title, end_of_item=True), step("tag", "Oat milk"))
    result = go(server, written, name=LATER)
    jsonschema.validate(json.loads(written), wire.schema(server.requests[0].body))
    assert result.error is None
    assert recorded(result) == plan(step("rename", title), step("tag", "Oat milk"))


@pytest.mark.parametrize(
    ("name", "item", "added"),
    [
        (LATER, closed(note={"anyOf": [TEXT, {"type": "null"}]}), ["end_of_item"]),
        (LATER, closed(inner=closed(note=TEXT)), ["end_of_item"]),
        (LATER, closed(end_of_item=TEXT), ["end_of_item_"]),
        (LATER, closed(note=TEXT, count={"type": "integer"}), []),
        (LATER, closed(inner={"type": "array", "items": closed(note=TEXT)}), []),
        ("global.anthropic.claude-opus-6", closed(note=TEXT), ["end_of_item"]),
        ("claude-sonnet-5-5", closed(note=TEXT), []),
        ("claude-opus-5-20260101", closed(note=TEXT), []),
        ("claude-3-5-haiku-20241022", closed(note=TEXT), []),
    ],
)
def test_which_items_get_it(server, wire, name, item, added):
    server.script(wire.reply("{}"))
    ask(server.model(name), request(schema=closed(items={"type": "array", "items": item})))
    sent = wire.schema(server.requests[0].body)["properties"]["items"]["items"]
    assert list(sent["properties"]) == sent["required"] == [*item["properties"], *added]


@pytest.mark.anyio
async def test_a_rounds_message_still_streams_after_a_marked_item(server, wire):
    reply = json.loads(finish("Renamed. " * 40, Rename(card="c2", title="Bread")))
    reply["calls"][0]["end_of_item"] = True
    server.script(wire.reply(json.dumps(reply)))
    run = configured(server.model(LATER), max_rounds=2)
    async with anyio.create_task_group() as group:
        handle = sg.invoke_run(run, board(), "Go", task_group=group)
        said = [delta async for delta in handle.deltas() if delta.kind == "message"]
    assert (len(said), "".join(said)) == (2, reply["message"])
    assert (await handle).scene.cards["c2"] == "Bread"
