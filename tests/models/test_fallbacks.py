"""A request that the server refuses is sent again in a form that it takes."""

import json

import pytest
from pydantic import create_model

import sergent as sg
from tests.models.calls import ANSWER, AT_ONCE, ONE_TRY, Listener, ask, closed, error_of, request
from tests.models.loopback import Body
from tests.models.small_scene import (
    Board,
    board,
    configured,
    failed_with,
    model_call,
    plan,
    renaming,
)
from tests.models.wires import CHAT, MESSAGES, RESPONSES, speaking

LISTS = closed(tags={"type": "array", "items": {"type": "string"}, "maxItems": 256})
TOO_LARGE = "The compiled grammar is too large, which would cause performance issues."


def refusal(wire, words):
    return wire.error(400, "invalid_request_error", words)


def constrained(server):
    return [server.wire.is_constrained(received.body) for received in server.requests]


def wide_operation():
    fields = {f"f{n}": (str | None, None) for n in range(17)}

    class Base(sg.Operation[Board]):
        def apply(self, scene, context):
            scene.cards["c2"] = self.f16

    return create_model("Wide", __base__=Base, __doc__="Set the last of many fields.", **fields)


@speaking(MESSAGES)
def test_more_than_16_unions_fall_back_to_a_reply_that_the_decoder_judges(server, wire):
    good = {"call": "wide"} | {f"f{n}": "Bread" for n in range(17)}
    server.script(wire.reply(plan(good)), wire.reply(plan(good | {"f16": 7})))
    run = configured(server.model(retry=ONE_TRY), [wide_operation()])

    result = sg.run_blocking(run, board(), "Go.")
    assert result.unwrap().cards["c2"] == "Bread"
    refused, answered = model_call(result)["attempts"]
    assert "union types" in refused["error"]["message"]
    assert answered["error"] is None
    assert result.usage.cost > 0

    assert failed_with(sg.run_blocking(run, board(), "Go.")) == "schema_validation_failed"
    assert constrained(server) == [True, False, False]


@speaking(RESPONSES)
def test_more_than_10_levels_fall_back(server, wire):
    deep = {"type": "string"}
    for _ in range(12):
        deep = closed(inner=deep)
    server.script(wire.reply(ANSWER))
    assert ask(server.model(), request(schema=deep)).text == ANSWER
    assert constrained(server) == [True, False]


@pytest.mark.parametrize(
    "words",
    [
        TOO_LARGE,
        "Schema is too complex for compilation.",
        "output_config.format: Extra inputs are not permitted",
        "A schema in GenerationConfig in the request exceeds the maximum allowed nesting depth.",
        "Request contains an invalid argument.",
        "This response_format type is unavailable now",
        "'claude-sonnet-4-20250514' does not support output format.",
    ],
)
def test_a_refused_schema_goes_into_the_prompt(server, wire, words):
    server.script(refusal(wire, words), wire.reply(ANSWER))
    listener, asked = Listener(), request(settings={"thinking_effort": "low"})
    assert ask(server.model(retry=ONE_TRY), asked, listener).text == ANSWER
    assert constrained(server) == [True, False]
    assert [(error.retryable, error.reply.cost) for error in listener.failures] == [(True, 0)]
    body = server.requests[-1].body
    first = (body.get("system") or body.get("input") or body["messages"])[0]
    instruction = first.get("text") or first["content"]
    assert json.loads(instruction.partition("\n")[2]) == asked.schema
    assert '"low"' in json.dumps(body)


@pytest.mark.parametrize(
    ("before", "after", "kind"),
    [("```json\n", "\n```\n", None), ("Sure:\n```json\n", "\n```", "invalid_response")],
)
def test_an_unconstrained_reply_may_be_fenced_and_no_more(server, wire, before, after, kind):
    reply = renaming("```sh```")
    server.script(refusal(wire, TOO_LARGE), wire.reply(before + reply + after))
    result = sg.run_blocking(configured(server.model()), board(), "Go.")
    assert (result.error and result.error.kind) == kind
    assert (model_call(result)["payloads"]["raw_response"] == reply) == (kind is None)


def test_a_refusal_is_remembered_for_that_schema_alone(server, wire):
    server.script(refusal(wire, TOO_LARGE), *[wire.reply(ANSWER)] * 3)
    model = server.model()
    for asked in (request(), request(schema=LISTS), request("Another question")):
        ask(model, asked)
    assert constrained(server) == [True, False, True, False]


def test_a_guess_that_did_not_help_is_made_once_and_forgotten(server, wire):
    vague = refusal(wire, "Request contains an invalid argument.")
    server.script(vague, vague, wire.reply(ANSWER))
    model = server.model()
    error = error_of(model)
    assert (error.kind, error.retryable) == ("provider_error", False)
    ask(model)
    assert constrained(server) == [True, False, True]


@speaking(CHAT)
def test_guesses_made_on_the_way_to_the_one_that_helped_are_forgotten(server, wire):
    echo = refusal(wire, "Bad schema. Input: {'stream_options': {}, 'maxItems': 256}")
    server.script(echo, echo, echo, wire.reply(ANSWER), wire.reply(ANSWER))
    model = server.model()
    ask(model, request(schema=LISTS))
    ask(model, request(schema=closed(other=LISTS)))
    body = server.requests[-1].body
    assert "stream_options" in body
    assert wire.schema(body) == closed(other=LISTS)


@speaking(CHAT)
def test_two_changes_that_are_both_needed_are_both_learnt(server, wire):
    refusals = refusal(wire, "Use max_completion_tokens."), refusal(wire, TOO_LARGE)
    server.script(*refusals, wire.reply(ANSWER), refusals[0], *[wire.reply(ANSWER)] * 2)
    model = server.model()
    for _ in range(3):
        ask(model)
    assert (caps(server)[-1], constrained(server)[-1]) == ({"max_completion_tokens": 4096}, False)


@speaking(CHAT)
def test_a_reply_that_missed_the_schema_is_no_refusal_of_it(server, wire):
    words = "Generated JSON does not match the expected schema. Please adjust your prompt."
    server.script(wire.error(400, "json_validate_failed", words), wire.reply(ANSWER))
    listener = Listener()
    assert ask(server.model(retry=AT_ONCE), listener=listener).text == ANSWER
    assert constrained(server) == [True, True]
    assert [(e.kind, e.reply.cost) for e in listener.failures] == [("invalid_response", None)]


def test_a_web_page_is_no_refusal(server):
    server.script(Body('<html itemtype="https://schema.org/WebPage">Sign in</html>'))
    assert "base URL" in error_of(server.model()).message
    assert constrained(server) == [True]


@speaking(RESPONSES, CHAT)
@pytest.mark.parametrize(
    "words",
    [
        "Invalid schema for response_format 'Answer': 'maxItems' is not permitted.",
        "The specified schema produces a constraint that has too many states for serving.",
    ],
)
def test_the_bounds_are_given_up_before_the_schema(server, wire, words):
    server.script(refusal(wire, words), wire.reply(ANSWER))
    ask(server.model(), request(schema=LISTS))
    tags = wire.schema(server.requests[-1].body)["properties"]["tags"]
    assert (tags.get("maxItems"), tags["description"]) == (None, "(maxItems: 256)")


@speaking(CHAT)
def test_a_gateway_passes_on_the_refusal_of_the_provider_behind_it(server, wire):
    error = {"code": 400, "message": "Provider returned error", "metadata": {"raw": TOO_LARGE}}
    server.script([{"error": error}], wire.reply(ANSWER))
    assert ask(server.model()).text == ANSWER
    assert constrained(server) == [True, False]


def caps(server):
    bodies = (received.body for received in server.requests)
    return [{key: n for key, n in body.items() if key.endswith("_tokens")} for body in bodies]


@speaking(CHAT)
def test_the_output_cap_takes_its_newer_name_where_the_server_asks_for_it(server, wire):
    words = "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
    server.script(refusal(wire, words), wire.reply(ANSWER), wire.reply(ANSWER))
    model = server.model()
    ask(model)
    ask(model, request(schema=LISTS))
    assert caps(server) == [{"max_tokens": 4096}, *[{"max_completion_tokens": 4096}] * 2]


@speaking(CHAT)
def test_a_cap_that_is_too_high_is_not_renamed_and_so_lost(server, wire):
    server.script(refusal(wire, "Invalid max_tokens value, the valid range is [1, 2048]"))
    assert error_of(server.model()).kind == "provider_error"
    assert caps(server) == [{"max_tokens": 4096}]


@speaking(CHAT)
def test_a_cap_in_extra_is_the_only_one(server, wire):
    server.script(wire.reply(ANSWER))
    ask(server.model(), request(settings={"extra": {"max_completion_tokens": 9}}))
    assert caps(server) == [{"max_completion_tokens": 9}]


@speaking(CHAT)
def test_a_server_that_refuses_stream_options(server, wire):
    detail = [{"type": "extra_forbidden", "loc": ["body", "stream_options"]}]
    server.script(Body({"detail": detail}, 422), wire.reply(ANSWER))
    assert ask(server.model()).text == ANSWER
    assert ["stream_options" in received.body for received in server.requests] == [True, False]
