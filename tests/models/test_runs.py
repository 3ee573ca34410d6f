"""Whole Runs through the real SDKs: what a provider's answer does to the Scene and the record."""

import asyncio
import threading
from decimal import Decimal

import anyio
import pytest

import sergent as sg
from sergent.models import CachingModel, Price
from sergent.testing import ScriptedModel
from tests.models.loopback import HANG, PATIENCE, Body
from tests.models.small_scene import (
    Delete,
    Rename,
    board,
    configured,
    failed_with,
    model_call,
    plan,
    renaming,
    run_with,
)
from tests.models.wires import CHAT, MESSAGES, RESPONSES, speaking

BREAD = renaming("Bread")
PROCEED = '{"proceed": true, "message": "On it."}'


def priced(server):
    return server.model(prices={server.wire.model: Price(input=1, output=20)})


def test_a_model_name_is_all_that_a_run_needs(server, wire, monkeypatch):
    monkeypatch.setenv(wire.key_variable, wire.key)
    monkeypatch.setenv(wire.url_variable, server.url)
    server.script(wire.reply(PROCEED), wire.reply(BREAD, reasoning=plan({"call": "delete"})))
    run = configured(
        f"{wire.provider}/{wire.model}",
        intent=sg.model_intent_source(settings=sg.ModelSettings(max_output_tokens=111)),
        settings=sg.ModelSettings(max_output_tokens=222),
    )
    result = sg.run_blocking(run, board(), "Rename c2 to Bread.")
    assert result.unwrap().cards == {"c1": "Milk", "c2": "Bread"}
    assert (result.usage.input_tokens, result.usage.output_tokens) == (2000, 100)
    for received, cap in zip(server.requests, (111, 222), strict=True):
        assert cap in received.body.values()
    call = model_call(result)
    assert (call["identity"]["provider"], call["identity"]["model"]) == (wire.provider, wire.model)
    assert call["usage"]["request_id"] == "req_2"
    assert wire.key not in result.run_record.to_json()


def test_blocking_runs_in_a_row_share_a_connection(server, wire):
    server.script(wire.reply(BREAD), wire.reply(BREAD))
    run = configured(server.model())
    assert [sg.run_blocking(run, board(), "Go.").status for _ in range(2)] == ["success"] * 2
    assert (len(server.requests), server.connections) == (2, 1)


@speaking(MESSAGES)
def test_the_prefix_marked_for_caching_is_the_same_whatever_the_scene(server, wire):
    server.script(wire.reply(BREAD), wire.reply(BREAD))
    run = configured(server.model(), examples=[("Drop c9.", [Delete(card="c9")])])
    sg.run_blocking(run, board(), "One thing.")
    sg.run_blocking(run, board().model_copy(update={"cards": {"c2": "Tea"}}), "Another.")
    prefixes = []
    for received in server.requests:
        body = received.body
        blocks = body["system"] + [block for turn in body["messages"] for block in turn["content"]]
        (marked,) = [n for n, block in enumerate(blocks) if "cache_control" in block]
        prefixes.append(blocks[: marked + 1])
    assert prefixes[0] == prefixes[1]
    assert "c9" in repr(prefixes[0])


@speaking(MESSAGES, RESPONSES)
def test_a_missing_key_is_named_before_any_request(server, wire, monkeypatch):
    monkeypatch.setenv(wire.url_variable, server.url)
    result = sg.run_blocking(configured(f"{wire.provider}/{wire.model}"), board(), "Go.")
    assert failed_with(result) == "missing_credentials"
    assert wire.key_variable in result.error.message
    assert (server.requests, result.usage.cost) == ([], 0)


def test_a_refusal_is_recorded_and_costed(server, wire):
    server.script(wire.reply("I cannot help with that.", end="refusal"))
    result = sg.run_blocking(configured(priced(server)), board(), "Go.")
    assert failed_with(result) == "refusal"
    assert "I cannot help with that." in repr(model_call(result)["payloads"]["raw_response"])
    assert (result.usage.output_tokens, result.usage.cost) == (50, Decimal("0.002"))


@pytest.mark.parametrize("text", [BREAD[:-2] + ', {"call": "del', BREAD, ""])
def test_a_reply_that_was_cut_off_is_never_used_or_repeated(server, wire, text):
    result = run_with(server, wire.reply(text, end="cut_off"))
    assert failed_with(result) == "truncated"
    assert "max_output_tokens" in result.error.message
    assert (len(server.requests), result.usage.output_tokens) == (1, 50)


def test_a_gateways_error_under_a_200(server):
    result = run_with(server, Body({"error": {"code": "no_upstream", "message": "Nobody home."}}))
    assert failed_with(result) == "provider_error"
    assert "no_upstream: Nobody home." in result.error.message


def test_a_200_with_no_completion_in_it(server):
    assert failed_with(run_with(server, Body({"choices": []}))) == "provider_error"


def without_usage(value):
    if isinstance(value, dict):
        return {key: without_usage(item) for key, item in value.items() if key != "usage"}
    return value


def test_missing_usage_is_unknown_and_not_zero(server, wire):
    null = wire.reply(BREAD, counts=None)
    for events in (null, [without_usage(event) for event in null]):
        server.script(events)
        result = sg.run_blocking(configured(priced(server)), board(), "Go.")
        assert result.status == "success"
        assert (result.usage.input_tokens, result.usage.cost) == (None, None)
        assert model_call(result)["usage"]["tokens"] is None


def test_a_plan_in_a_think_preamble_is_never_admitted(server, wire):
    thought = f"<think>{plan({'call': 'delete', 'card': 'c1'})}</think>"
    assert failed_with(run_with(server, wire.reply(thought + BREAD))) == "invalid_response"
    assert run_with(server, wire.reply(renaming(thought))).unwrap().cards["c2"] == thought


def test_a_fence_is_named_and_never_stripped(server, wire):
    snippet = "```sh\nls\n```"
    fenced = run_with(server, wire.reply(f"```json\n{renaming(snippet)}\n```"))
    assert failed_with(fenced) == "invalid_response"
    assert "fence" in fenced.error.message
    assert run_with(server, wire.reply(renaming(snippet))).unwrap().cards["c2"] == snippet


@pytest.mark.parametrize(
    ("text", "kind"), [("Done!", "invalid_response"), (renaming(7), "schema_validation_failed")]
)
def test_a_providers_promise_of_the_schema_is_not_trusted(server, wire, text, kind):
    assert failed_with(run_with(server, wire.reply(text))) == kind


def test_an_overload_in_mid_stream_is_retried_from_nothing(server, wire):
    broken = [*wire.opening('{"operations": ['), wire.error_event(wire.overloaded, "Overloaded")]
    result = run_with(server, broken, wire.error(429, "rate_limit_error"), wire.reply(BREAD))
    assert result.unwrap().cards["c2"] == "Bread"
    assert len({received.raw for received in server.requests}) == 1
    rows = model_call(result)["attempts"]
    assert [row["error"] and row["error"]["kind"] for row in rows] == [
        "provider_unavailable",
        "rate_limited",
        None,
    ]
    assert result.usage.cost is None  # the broken attempt may have been billed


@speaking(MESSAGES)
def test_a_rate_limit_on_the_way_leaves_the_cost_known(server, wire):
    direct = run_with(server, wire.reply(BREAD))
    retried = run_with(server, wire.error(429, "rate_limit_error"), wire.reply(BREAD))
    assert retried.usage.cost == direct.usage.cost > 0


def test_a_run_that_runs_out_of_attempts_records_each_without_the_key(server, wire):
    result = run_with(server, *[wire.error(503, "busy", f"Not now, {wire.key}")] * 3)
    assert failed_with(result) == "provider_unavailable"
    assert result.error.metadata["retryable"] is True
    assert [row["retryable"] for row in model_call(result)["attempts"]] == [True] * 3
    assert wire.key not in result.run_record.to_json() + repr(result)


@pytest.mark.anyio
async def test_deltas_arrive_while_the_call_runs(server, wire):
    heard, seen = {"text": "", "reasoning": ""}, threading.Event()
    events = wire.reply(BREAD, reasoning="Bread it is.")
    server.script([*events[:-1], lambda: seen.wait(PATIENCE), events[-1]])
    async with anyio.create_task_group() as tasks:
        handle = sg.invoke_run(configured(server.model()), board(), "Go.", task_group=tasks)
        async for delta in handle.deltas():
            assert handle.progress.stage == "plan_call"
            heard[delta.kind] += delta
            if heard["text"] == BREAD:
                seen.set()
    assert heard == {"text": BREAD, "reasoning": "Bread it is."}
    assert (await handle).status == "success"


@pytest.mark.anyio
async def test_cancelling_a_run_hangs_up(server, wire):
    server.script([*wire.opening(BREAD), HANG])
    async with anyio.create_task_group() as tasks:
        handle = sg.invoke_run(configured(server.model()), board(), "Go.", task_group=tasks)
        async for _ in handle.deltas():
            handle.cancel()
    assert (await handle).status == "cancelled"
    assert await anyio.to_thread.run_sync(server.client_left.wait, PATIENCE)


def test_cancelling_a_run_in_its_own_task_hangs_up_and_frees_its_slot(server, wire):
    server.script([*wire.opening(BREAD), HANG], wire.reply(BREAD))
    run = configured(server.model(max_concurrent_calls=1))

    async def main():
        first = sg.invoke_run(run, board(), "Go.")
        await anext(first.deltas())
        second = sg.invoke_run(run, board(), "Go.")
        await anyio.wait_all_tasks_blocked()
        first.cancel()
        assert await asyncio.to_thread(server.client_left.wait, PATIENCE)
        return (await first).status, (await second).status

    assert asyncio.run(main()) == ("cancelled", "success")


@speaking(CHAT)
def test_a_cached_run_is_free_until_an_operation_changes(server, wire):
    class Wider(Rename, call="rename"):
        """Give a card a new title."""

        loudly: bool

    server.script(wire.reply(BREAD), wire.reply(BREAD.replace("}]", ', "loudly": true}]')))
    model = CachingModel(priced(server))
    results = [
        sg.run_blocking(configured(model, [operation]), board(), "Go.")
        for operation in (Rename, Rename, Wider)
    ]
    assert [result.unwrap().cards["c2"] for result in results] == ["Bread"] * 3
    paid = (0, Decimal("0.002"))
    assert [(r.usage.cached_calls, r.usage.cost) for r in results] == [paid, (1, 0), paid]


def test_a_cached_reply_past_the_limit_is_refused_and_still_free():
    model = CachingModel(ScriptedModel(BREAD))
    sg.run_blocking(configured(model), board(), "Go.")
    narrow = configured(model, limits=sg.Limits(max_reply_bytes=5))
    result = sg.run_blocking(narrow, board(), "Go.")
    assert failed_with(result) == "limit_exceeded"
    assert (result.usage.cached_calls, result.usage.cost) == (1, 0)
