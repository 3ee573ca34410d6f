"""Runs on pydantic-ai's models: its real providers and their SDKs, against a loopback server."""

import copy
import json
from decimal import Decimal
from types import SimpleNamespace

import anyio
import pydantic_ai as ai
import pytest
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel

import sergent as sg
from sergent.integrations.pydantic_ai import PydanticAIModel
from sergent.models import Price, Tokens
from sergent.models.request import Message
from tests.models.calls import (
    ANSWER,
    AT_ONCE,
    ONE_TRY,
    YES_OR_NO,
    Listener,
    ask,
    error_of,
    request,
)
from tests.models.loopback import CUT, HANG, PATIENCE, serving
from tests.models.pydantic_ai_models import model_at
from tests.models.small_scene import board, configured, failed_with, renaming
from tests.models.wires import CHAT, MESSAGES, RESPONSES, Counts, halves, speaking

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

TOOLS_ONLY = {"supports_json_schema_output": False}
TEXT_ONLY = {**TOOLS_ONLY, "supports_tools": False}


@pytest.fixture(params=[MESSAGES, RESPONSES, CHAT], ids=lambda wire: wire.provider)
def wire(request):
    return request.param


@pytest.fixture
def server(wire):
    """It holds a native schema to the provider's rules, and takes a request that has none."""
    lenient = copy.copy(wire)
    lenient.check = lambda body: '"json_schema"' in json.dumps(body) and wire.check(body)
    with serving(lenient) as running:
        yield running


def client(server, *answers, retry=AT_ONCE, prices=None, **options):
    server.script(*answers)
    return PydanticAIModel(model_at(server, **options), retry=retry, prices=prices)


def tool_calls(*arguments):
    """A Chat Completions reply that says a few words, and calls the tool with each of these."""
    events = CHAT.reply("Here it is.", end="tool")
    calls = []
    for index, text in enumerate(arguments):
        calls.append({"index": index, "id": f"call_{index}", "function": {"name": "Answer"}})
        calls += [{"index": index, "function": {"arguments": piece}} for piece in halves(text)]
    chunks = [events[0] | {"choices": [{"index": 0, "delta": {"tool_calls": [c]}}]} for c in calls]
    return [*events[:3], *chunks, *events[3:]]


def test_runs_commit_through_native_output_on_one_loop_after_another(server, wire):
    run = configured(client(server, *[wire.reply(renaming("Bread"))] * 2, retry=ONE_TRY))
    for _ in range(2):
        result = sg.run_blocking(run, board(), "Rename c2 to Bread.")
        assert result.unwrap().cards["c2"] == "Bread"
    assert "operations" in wire.schema(server.requests[0].body)["properties"]


def test_a_reply_streams_with_its_reasoning_and_counts(server, wire):
    counts = Counts(1000, 50, cache_read=600)
    listener = Listener()
    model = client(server, wire.reply(ANSWER, reasoning="It is.", counts=counts))
    reply = ask(model, listener=listener)
    assert listener.heard == {"text": ANSWER, "reasoning": "It is."}
    assert (reply.text, reply.identity.model) == (ANSWER, wire.model)
    assert reply.tokens == Tokens(input=1000, output=50, cache_read=600)


def test_the_cost_is_what_sergents_own_adapter_finds(server, wire):
    reply = ask(client(server, wire.reply(ANSWER)))
    with serving(wire) as plain:
        plain.script(wire.reply(ANSWER))
        assert reply.cost == ask(plain.model()).cost
    assert (reply.cost is None) == (wire is CHAT)


@speaking(CHAT)
def test_your_own_price_counts_unless_the_tokens_are_unknown(server, wire):
    answers = wire.reply(ANSWER), wire.reply(ANSWER, counts=None)
    model = client(server, *answers, prices={wire.model: Price(input=1, output=20)})
    assert ask(model).cost == Decimal("0.002")
    unmeasured = ask(model)
    assert (unmeasured.tokens, unmeasured.cost) == (None, None)


@speaking(RESPONSES)
def test_commentary_is_no_part_of_the_reply(server, wire):
    listener = Listener()
    reply = ask(client(server, wire.reply(ANSWER, commentary="Let me see.")), listener=listener)
    assert reply.text == listener.heard["text"] == ANSWER


@speaking(CHAT)
def test_a_model_without_native_output_is_made_to_call_a_tool(server):
    listener = Listener()
    reply = ask(client(server, tool_calls(ANSWER), profile=TOOLS_ONLY), listener=listener)
    assert reply.text == listener.heard["text"] == ANSWER
    body = server.requests[0].body
    assert [tool["function"]["parameters"] for tool in body["tools"]] == [YES_OR_NO]
    assert body["tool_choice"] == "required"


@speaking(CHAT)
def test_a_plan_split_over_two_tool_calls_commits_neither_half(server):
    model = client(server, tool_calls(renaming("Tea"), renaming("Jam")), profile=TOOLS_ONLY)
    assert failed_with(sg.run_blocking(configured(model), board(), "Go.")) == "invalid_response"


@speaking(CHAT)
@pytest.mark.parametrize("profile", [TOOLS_ONLY, TEXT_ONLY])
def test_a_model_that_is_not_held_to_the_schema_may_answer_in_a_fence(server, wire, profile):
    reply = ask(client(server, wire.reply(f"```json\n{ANSWER}\n```"), profile=profile))
    assert json.loads(reply.text) == {"answer": "yes"}
    assert ("enum" in str(server.requests[0].body["messages"])) == (profile is TEXT_ONLY)


@speaking(MESSAGES)
def test_a_schema_too_complex_to_enforce_is_sent_as_a_tool(server, wire):
    refused = wire.error(400, "invalid_request_error", "Schema is too complex for compilation.")
    assert ask(client(server, refused, wire.reply(ANSWER))).text == ANSWER
    assert ["tools" in sent.body for sent in server.requests] == [False, True]


@speaking(RESPONSES)
def test_settings_join_the_models_own(server, wire):
    own = {"extra_headers": {"x-team": "red"}, "openai_store": False}
    extra = {"extra_headers": {"x-run": "7"}, "extra_body": {"user": "ann"}}
    settings = {"max_output_tokens": 77, "thinking_effort": "low", "extra": extra}
    ask(client(server, wire.reply(ANSWER), settings=own), request(settings=settings))
    [sent] = server.requests
    assert (sent.headers["x-team"], sent.headers["x-run"]) == ("red", "7")
    assert sent.body["reasoning"]["effort"] == "low"
    assert sent.body.items() >= {("max_output_tokens", 77), ("store", False), ("user", "ann")}


@speaking(CHAT)
def test_messages_keep_their_roles_order_and_images(server, wire):
    seen = Message("user", "And this?", images=[sg.Image(media_type="image/png", data=b"abc")])
    earlier = [("system", "Be brief."), ("user", "Is ice cold?"), ("assistant", ANSWER)]
    messages = (*(Message(*turn) for turn in earlier), seen)
    ask(client(server, wire.reply(ANSWER)), request(messages=messages))
    *sent, last = server.requests[0].body["messages"]
    assert [(turn["role"], turn["content"]) for turn in sent] == earlier
    assert last["content"][0]["image_url"]["url"] == "data:image/png;base64,YWJj"


@pytest.mark.parametrize(("end", "kind"), [("cut_off", "truncated"), ("refusal", "refusal")])
def test_a_reply_that_ends_badly_fails_and_is_counted(server, wire, end, kind):
    error = error_of(client(server, wire.reply("I will", end=end)))
    assert (error.kind, error.reply.tokens.output, len(server.requests)) == (kind, 50, 1)


@speaking(RESPONSES, CHAT)
def test_a_filter_is_not_a_refusal(server, wire):
    assert error_of(client(server, wire.reply(ANSWER, end="filter"))).kind == "content_filter"


@pytest.mark.parametrize(
    ("status", "code", "kind", "requests"),
    [
        (401, "authentication_error", "invalid_credentials", 1),
        (404, "not_found_error", "model_not_found", 1),
        (429, "insufficient_quota", "out_of_credit", 1),
        (400, "context_length_exceeded", "limit_exceeded", 1),
        (400, "invalid_request_error", "provider_error", 1),
        (429, "rate_limit_error", "rate_limited", 3),
        (503, "overloaded_error", "provider_unavailable", 3),
    ],
)
def test_a_refused_request_has_its_kind_and_only_sergent_retries(
    server, wire, status, code, kind, requests
):
    error = error_of(client(server, *[wire.error(status, code, f"No, {wire.key}.")] * 9))
    assert (error.kind, len(server.requests), error.reply.cost) == (kind, requests, 0)
    assert "No, [key]." in error.message
    assert error.__cause__ is error.__context__ is None


@speaking(CHAT)
def test_a_long_wait_that_the_provider_asks_for_ends_the_call(server, wire):
    error = error_of(client(server, wire.error(429, "slow_down", headers={"retry-after": "90"})))
    assert (error.kind, error.retry_after, len(server.requests)) == ("rate_limited", 90, 1)


@pytest.mark.parametrize("how", ["cut", "error"])
def test_a_stream_that_breaks_is_retried_from_the_start(server, wire, how):
    end = CUT if how == "cut" else wire.error_event(wire.overloaded, "Busy.")
    listener = Listener()
    model = client(server, [*wire.opening('{"ans'), end], wire.reply(ANSWER))
    assert ask(model, listener=listener).text == ANSWER
    [error] = listener.failures
    assert error.kind == ("incomplete_stream" if how == "cut" else "provider_unavailable")
    assert error.reply.cost is None


@speaking(MESSAGES, RESPONSES)
def test_a_stream_without_its_last_event_is_no_reply(server, wire):
    assert error_of(client(server, wire.opening(ANSWER), retry=ONE_TRY)).kind == "incomplete_stream"


@speaking(CHAT)
def test_a_silent_server_is_a_timeout(server):
    hasty = request(settings={"timeout_seconds": 0.05})
    assert error_of(client(server, [HANG], retry=ONE_TRY), hasty).kind == "timeout"


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_cancelling_closes_the_connection(server, wire, backend):
    model = client(server, [*wire.opening(ANSWER), HANG])

    async def interrupted():
        with anyio.CancelScope() as scope:
            await model.complete(request(), Listener(on_delta=scope.cancel))
        return await anyio.to_thread.run_sync(server.client_left.wait, PATIENCE)

    assert anyio.run(interrupted, backend=backend)


@speaking(CHAT)
def test_a_fallback_model_answers_or_fails_as_its_last_member(server, wire):
    busy, unknown = wire.error(503, "server_error"), wire.error(404, "model_not_found")
    server.script(busy, wire.reply(ANSWER), busy, unknown)
    model = PydanticAIModel(FallbackModel(model_at(server), model_at(server)), retry=ONE_TRY)
    assert ask(model).text == ANSWER
    assert error_of(model).kind == "model_not_found"


@speaking(CHAT)
def test_a_fallback_models_members_keep_their_own_headers_on_any_loop(server, wire):
    server.script(wire.error(503, "server_error"), *[wire.reply(ANSWER)] * 3)
    members = [model_at(server, settings={"extra_headers": {"x-team": team}}) for team in "ab"]
    model = PydanticAIModel(FallbackModel(*members), retry=AT_ONCE)
    assert ask(model).text == ask(model).text == ANSWER
    assert [sent.headers["x-team"] for sent in server.requests[:3]] == list("aba")


def test_a_key_is_masked_where_googles_client_keeps_it():
    class Echoing(Model):
        model_name, system = "echoing", "test"
        unsupported_settings = frozenset({"timeout", "extra_headers"})
        client = SimpleNamespace(_api_client=SimpleNamespace(api_key="googles-key"))

        async def request(self, messages, settings, parameters):
            raise ai.ModelHTTPError(401, "echoing", "No, googles-key.")

    assert "No, [key]." in error_of(PydanticAIModel(Echoing())).message


def test_a_model_that_cannot_stream_answers_in_one_piece():
    class Plain(Model):
        model_name, system = "plain", "test"
        unsupported_settings = frozenset({"timeout", "extra_headers"})

        async def request(self, messages, settings, parameters):
            self.prepare_request(settings, parameters)
            usage = ai.RequestUsage(input_tokens=9, output_tokens=3, cost=Decimal("0.5"))
            return ai.ModelResponse([ai.ToolCallPart("Answer", {"answer": "yes"})], usage=usage)

    listener = Listener()
    reply = ask(PydanticAIModel(Plain()), listener=listener)
    assert (json.loads(listener.heard["text"]), reply.cost) == ({"answer": "yes"}, Decimal("0.5"))


@speaking(RESPONSES)
def test_a_name_takes_its_key_from_the_environment_but_not_for_a_tenant(server, wire, monkeypatch):
    monkeypatch.setenv(wire.url_variable, server.url)
    model = PydanticAIModel(f"openai-responses:{wire.model}", retry=AT_ONCE)
    monkeypatch.setenv(wire.key_variable, wire.key)
    error = error_of(model, request(ambient_keys=False))
    assert (error.kind, server.requests) == ("missing_credentials", [])

    server.script(wire.error(503, "server_error"), wire.reply(ANSWER), wire.reply(ANSWER))
    assert ask(model).text == ANSWER
    assert server.requests[-1].headers["authorization"] == f"Bearer {wire.key}"
    assert ask(client(server), request(ambient_keys=False)).text == ANSWER


@speaking(MESSAGES)
def test_a_name_without_its_key_names_the_variable(server, wire, monkeypatch):
    monkeypatch.setenv(wire.url_variable, server.url)
    error = error_of(PydanticAIModel(f"anthropic:{wire.model}"))
    assert (error.kind, server.requests) == ("missing_credentials", [])
    assert wire.key_variable in error.message


@pytest.mark.parametrize(
    ("given", "raised", "words"),
    [
        ("openai/gpt-6-luna", ValueError, "provider:model"),
        ("nobody:model", ValueError, "nobody"),
        (ai.Agent(), TypeError, "not Agent"),
    ],
)
def test_what_is_no_model_is_refused_at_once(given, raised, words):
    with pytest.raises(raised, match=words):
        PydanticAIModel(given)
