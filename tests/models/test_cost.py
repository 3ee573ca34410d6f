from decimal import Decimal

import pytest

from sergent.models import Price, Tokens
from sergent.models.prices import listed_cost
from tests.models.calls import ANSWER, ask
from tests.models.wires import CHAT, MESSAGES, RESPONSES, Counts, speaking

MILLION_IN = Tokens(input=1_000_000, output=0)


def reply_with(server, counts, name=None, **options):
    server.script(server.wire.reply(ANSWER, counts=counts))
    return ask(server.model(name, **options))


def listed(model, provider="anthropic", url="", tokens=MILLION_IN):
    return listed_cost(model, tokens, provider=provider, url=url, context={})


def test_cached_tokens_are_charged_once_however_they_are_reported(server, wire):
    prices = {wire.model: Price(input=2, output=10, cache_read="0.20")}
    reply = reply_with(server, Counts(input=1000, output=0, cache_read=800), prices=prices)
    assert (reply.tokens.input, reply.tokens.cache_read) == (1000, 800)
    assert reply.cost == Decimal("0.00056")


def test_cache_rates_left_out_are_the_input_rate(server, wire):
    prices = {f"{wire.provider}/{wire.model}": Price(input=0.1, output=3, cache_write=1)}
    counts = Counts(input=1000, output=10, cache_read=500, cache_write=100)
    assert reply_with(server, counts, prices=prices).cost == Decimal(90 + 100 + 30) / 1_000_000


@speaking(MESSAGES, RESPONSES)
def test_public_prices_come_from_genai_prices(server, wire):
    import genai_prices

    usage = genai_prices.Usage(
        input_tokens=1000, output_tokens=50, cache_read_tokens=800, cache_write_tokens=100
    )
    expected = genai_prices.calc_price(usage, wire.model, provider_id=wire.provider).total_price
    assert reply_with(server, Counts(cache_read=800, cache_write=100)).cost == expected > 0


@speaking(RESPONSES)
def test_the_service_tier_that_answered_sets_the_price(server, wire):
    flex = wire.reply(ANSWER)
    flex[-1]["response"]["service_tier"] = "flex"
    server.script(flex, wire.reply(ANSWER))
    assert ask(server.model()).cost < ask(server.model()).cost


@speaking(CHAT)
def test_only_an_exact_name_matches_in_the_users_table(server, wire, monkeypatch):
    monkeypatch.setattr(wire, "model", "acme-4.1-nano")
    reply = reply_with(server, Counts(), prices={"acme-4": Price(input=30, output=60)})
    assert (reply.tokens.input, reply.cost) == (1000, None)


def test_only_an_exact_name_or_a_declared_alias_has_a_public_price():
    assert listed("claude-opus-4-1") == listed("claude-opus-4-1-20250805") > 0
    assert listed("claude-opus-4.1") == listed("claude-opus-4-1")
    assert listed("claude-opus-4-10") is None
    assert listed("claude-haiku-4-5-nano") is None
    assert listed("claude-unheard-of") is None


def test_a_compatible_server_has_a_public_price_only_at_a_known_address():
    assert listed("gpt-4.1", provider=None, url="https://api.openai.com/v1") > 0
    assert listed("gpt-4.1", provider=None, url="http://127.0.0.1:8080/v1") is None


@speaking(RESPONSES)
@pytest.mark.parametrize("prices", [{}, {RESPONSES.model: Price(input=1, output=1)}])
def test_counts_that_contradict_each_other_have_no_cost(server, prices):
    assert reply_with(server, Counts(input=10, cache_read=800), prices=prices).cost is None


@pytest.mark.parametrize("amount", [-1, "free", float("nan"), float("inf")])
def test_a_price_is_a_number_of_dollars(amount):
    with pytest.raises(ValueError, match="number of dollars"):
        Price(input=amount, output=1)
