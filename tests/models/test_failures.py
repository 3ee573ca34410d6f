"""Every way a call can fail has a stable kind, and only transient ones are tried again."""

import email.utils
import socket
import time
import traceback
from decimal import Decimal

import anyio
import pytest

from sergent.models import ModelError, RetryPolicy, Tokens
from sergent.models.retry import wait_before_retry
from tests.models.calls import ANSWER, AT_ONCE, ONE_TRY, Listener, ask, error_of, request
from tests.models.loopback import CUT, HANG, Body
from tests.models.wires import CHAT, MESSAGES, RESPONSES, speaking


@pytest.mark.parametrize(
    ("status", "code", "message", "kind", "requests"),
    [
        (400, "invalid_request_error", "Bad parameter.", "provider_error", 1),
        (400, "invalid_request_error", "Your credit balance is too low.", "out_of_credit", 1),
        (400, "invalid_request_error", "prompt is too long: 9 > 8", "limit_exceeded", 1),
        (400, "exceed_context_size_error", "Too much.", "limit_exceeded", 1),
        (400, "content_filter", "Filtered.", "content_filter", 1),
        (401, "authentication_error", "Who are you?", "invalid_credentials", 1),
        (402, "billing_error", "Pay up.", "out_of_credit", 1),
        (404, "not_found_error", "No such model.", "model_not_found", 1),
        (429, "insufficient_quota", "No money.", "out_of_credit", 1),
        (429, "project_spend_limit_exceeded", "No money.", "out_of_credit", 1),
        (429, "rate_limit_error", "Slow down.", "rate_limited", 3),
        (408, "unheard_of", "Too slow.", "timeout", 3),
        (500, "api_error", "Oops.", "provider_unavailable", 3),
        (529, "overloaded_error", "Overloaded.", "provider_unavailable", 3),
    ],
)
def test_an_error_status(server, wire, status, code, message, kind, requests):
    server.script(*[wire.error(status, code, message)] * 9)
    error = error_of(server.model(retry=AT_ONCE))
    assert (error.kind, error.retryable) == (kind, requests > 1)
    assert message in error.message
    assert len(server.requests) == requests
    assert error.reply.request_id == f"req_{requests}"
    assert error.reply.cost == (None if status in (408, 500) else Decimal(0))


@speaking(MESSAGES)
def test_a_spend_limit_that_looks_like_a_rate_limit_is_never_retried(server):
    error = {"type": "rate_limit_error", "error_code": "enforced_spend_limit_reached"}
    server.script(Body({"type": "error", "error": error}, 429, {"x-should-retry": "true"}))
    assert error_of(server.model(retry=AT_ONCE)).kind == "out_of_credit"
    assert len(server.requests) == 1


def test_the_provider_can_forbid_a_retry(server, wire):
    server.script(wire.error(500, "api_error", headers={"x-should-retry": "false"}))
    assert not error_of(server.model(retry=AT_ONCE)).retryable
    assert len(server.requests) == 1


@speaking(CHAT)
def test_retries_wait_as_long_as_the_provider_asks(server, wire, monkeypatch):
    waits = []

    async def sleep(seconds):
        waits.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    later = email.utils.formatdate(time.time() + 50, usegmt=True)
    asked = [
        {"retry-after": "7"},
        {"retry-after-ms": "1500", "retry-after": "2"},
        {"retry-after": later},
        {"retry-after": "soon"},
    ]
    server.script(*[wire.error(429, "slow_down", headers=h) for h in asked], wire.reply(ANSWER))
    assert ask(server.model(retry=RetryPolicy(attempts=5, backoff_seconds=0))).text == ANSWER
    assert waits == [7, 1.5, pytest.approx(35, abs=15), 0]
    assert len({received.raw for received in server.requests}) == 1


def test_a_wait_longer_than_the_policy_allows_fails_at_once(server, wire):
    server.script(wire.error(429, "rate_limit_error", headers={"retry-after": "3600"}))
    error = error_of(server.model())
    assert (error.kind, error.retry_after, len(server.requests)) == ("rate_limited", 3600, 1)


def test_backoff_doubles_up_to_its_ceiling():
    policy = RetryPolicy(attempts=5000, backoff_seconds=1, max_wait_seconds=6)
    error = ModelError("timeout", "", retryable=True)
    for attempt, longest in {1: 1, 2: 2, 3: 4, 4: 6, 4999: 6}.items():
        assert 0.75 * longest <= wait_before_retry(policy, error, attempt) <= longest


@pytest.mark.parametrize("ending", [[], [CUT]], ids=["cleanly", "cut"])
def test_a_stream_that_ends_early(server, wire, ending):
    server.script(wire.opening(ANSWER) + ending)
    error = error_of(server.model(retry=ONE_TRY))
    assert (error.kind, error.retryable) == ("incomplete_stream", True)
    assert (error.reply.text, error.reply.tokens, error.reply.cost) == (ANSWER, None, None)


def test_an_error_in_mid_stream_is_judged_by_its_type(server, wire):
    server.script([*wire.opening("{"), wire.error_event("invalid_request_error", "No good.")])
    error = error_of(server.model())
    assert (error.kind, error.retryable) == ("provider_error", False)
    assert "No good." in error.message


@speaking(RESPONSES)
def test_error_events_for_which_the_sdk_raises_nothing(server, wire):
    failed = {"status": "failed", "error": {"code": "server_error", "message": "Fell over."}}
    server.script(
        [{"type": "error", "code": "rate_limit_exceeded", "message": "Slow down."}],
        [{"type": "response.failed", "response": failed}],
        wire.reply(ANSWER),
    )
    listener = Listener()
    assert ask(server.model(retry=AT_ONCE), listener=listener).text == ANSWER
    assert [error.kind for error in listener.failures] == ["rate_limited", "provider_unavailable"]


def test_a_200_that_is_not_a_completion(server):
    answers = [
        Body("<html>\x1b[2J Sign in\n to continue" + "." * 100_000),
        Body("{not json", headers={"content-type": "application/json"}),
        Body({}),
        Body([1]),
        Body({"choices": []}),
        Body({"choices": [None]}),
        [{"type": "message_start", "message": 3, "choices": 3}, {"type": "response.failed"}, "{"],
    ]
    server.script(*answers)
    for _ in answers:
        error = error_of(server.model())
        assert (error.kind, error.retryable, error.reply.cost) == ("provider_error", False, None)
        assert error.message.isprintable()
        assert len(error.message) < 1200
    assert len(server.requests) == len(answers)


@speaking(RESPONSES, CHAT)
def test_a_content_filter(server, wire):
    server.script(wire.reply(ANSWER, end="filter"))
    assert error_of(server.model()).kind == "content_filter"


def test_any_other_ending_is_not_taken_for_success(server, wire):
    server.script(wire.reply(ANSWER, end="tool"))
    assert error_of(server.model()).kind == "provider_error"


@speaking(MESSAGES)
def test_a_full_context_window_names_the_view_and_not_the_output_limit(server, wire):
    server.script(wire.reply("{", end="model_context_window_exceeded"))
    error = error_of(server.model())
    assert error.kind == "truncated"
    assert "view=" in error.message


def test_a_silent_server_times_out(server):
    server.script([HANG])
    error = error_of(server.model(retry=ONE_TRY), request(settings={"timeout_seconds": 0.05}))
    assert (error.kind, error.retryable) == ("timeout", True)
    assert "timeout_seconds" in error.message


def test_a_server_that_is_not_running_is_named_and_costs_nothing(wire):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{reserved.getsockname()[1]}"
        model = wire.adapter(
            "m", api_key=wire.key, base_url=f"http://me:hunter2@{address}", retry=AT_ONCE
        )
        error = error_of(model)
    assert error.kind == "provider_unavailable"
    assert address in error.message
    assert "hunter2" not in error.message + repr(model)
    assert (error.reply.tokens, error.reply.cost) == (Tokens(input=0, output=0), 0)


def test_a_request_that_cannot_be_encoded(server):
    error = error_of(server.model(), request(settings={"extra": {"seed": object()}}))
    assert (error.kind, server.requests) == ("provider_error", [])


def test_a_key_that_the_server_echoes_is_hidden(server, wire):
    server.script(wire.error(401, "invalid_api_key", f"Incorrect key: {wire.key}"))
    model = server.model()
    error = error_of(model)
    assert "Incorrect key: [key]" in error.message
    assert wire.key not in f"{model!r}{error!r}{error.reply!r}{traceback.format_exception(error)}"
    assert error.__context__ is None
