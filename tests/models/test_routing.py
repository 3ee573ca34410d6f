import pytest

from sergent.models import Account, CachingModel, ModelError, Price, Router
from sergent.models.names import client_for
from sergent.testing import ScriptedModel
from tests.models.calls import ANSWER, ask, error_of
from tests.models.wires import CHAT, MESSAGES, RESPONSES, speaking


def account_at(server, **fields):
    return Account(provider=server.wire.provider, base_url=server.url, **fields)


def routed(account, model, **options):
    router = Router(accounts={"team": account}, **options)
    router.assign(f"team/{model}")
    return router


def test_the_most_specific_assignment_wins():
    router = Router()
    router.assign("ollama/default")
    router.assign("ollama/tier", tier="complex")
    router.assign("ollama/purpose", purpose="plan")
    router.assign("ollama/both", purpose="plan", tier="complex")
    for expected in ("both", "purpose", "tier", "default"):
        assert router.resolve(purpose="chat", tier="cheap").model == "ollama/default"
        found = router.resolve(purpose="plan", tier="complex")
        assert (found.account, found.model) == ("ollama", f"ollama/{expected}")
        assert found == router.assignments()[-1]
        router.unassign(purpose=found.purpose, tier=found.tier)
    with pytest.raises(ModelError, match="No model is assigned to purpose='plan'"):
        router.resolve(purpose="plan")
    assert error_of(router.route()).kind == "no_route"


@speaking(CHAT)
def test_a_route_follows_changes_and_a_call_under_way_does_not(server, wire):
    router = routed(account_at(server, api_key="sk-old-key"), "small")
    route = router.route(purpose="plan")

    def change():
        router.set_account("team", account_at(server, api_key="sk-new-key"))
        router.assign("team/large", purpose="plan")

    server.script([change, *wire.reply(ANSWER)], wire.reply(ANSWER))
    assert route.name == "openai-compatible/small"
    assert [ask(route).text, ask(route).text] == [ANSWER, ANSWER]
    assert route.name == "openai-compatible/large"
    assert [(r.body["model"], r.headers["authorization"]) for r in server.requests] == [
        ("small", "Bearer sk-old-key"),
        ("large", "Bearer sk-new-key"),
    ]


def test_a_router_without_accounts_uses_the_environment(server, wire, monkeypatch):
    monkeypatch.setenv(wire.key_variable, wire.key)
    monkeypatch.setenv(wire.url_variable, server.url)
    router = Router(prices={wire.model: Price(input=1000, output=0)})
    router.assign(f"{wire.provider}/{wire.model}")
    server.script(wire.reply(ANSWER))
    assert ask(router.route()).cost == 1
    assert wire.key in repr(server.requests)


def test_explicit_accounts_take_nothing_from_the_environment(server, wire, monkeypatch):
    for name in (wire.key_variable, "ANTHROPIC_AUTH_TOKEN", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "ambient")
    for name in ("ANTHROPIC_CUSTOM_HEADERS", "OPENAI_CUSTOM_HEADERS"):
        monkeypatch.setenv(name, "Authorization: ambient\nX-Api-Key: ambient")
    monkeypatch.setenv(wire.url_variable, f"{server.url}/ambient")
    router = routed(account_at(server, api_key=wire.key), wire.model)
    server.script(wire.reply(ANSWER))
    assert ask(router.route()).text == ANSWER
    assert "ambient" not in repr(server.requests)
    with pytest.raises(ValueError, match="This router has: team"):
        router.assign(f"{wire.provider}/{wire.model}")


@pytest.mark.parametrize("provider", ["anthropic", "openai", "ollama"])
def test_an_account_without_a_url_uses_the_providers_own(provider, monkeypatch):
    for name in ("ANTHROPIC_BASE_URL", "OPENAI_BASE_URL", "OLLAMA_HOST"):
        monkeypatch.setenv(name, "http://ambient.invalid")
    assert "ambient" not in routed(Account(provider=provider), "m").resolve().client.endpoint


@speaking(MESSAGES, RESPONSES)
def test_an_account_without_a_key_does_not_borrow_one(server, wire, monkeypatch):
    monkeypatch.setenv(wire.key_variable, "ambient")
    error = error_of(routed(account_at(server), wire.model).route())
    assert (error.kind, server.requests) == ("missing_credentials", [])
    assert "'team'" in error.message


def test_an_account_may_name_its_own_variable(server, wire, monkeypatch):
    route = routed(account_at(server, api_key_variable="OPENAI_TEAM_KEY"), wire.model).route()
    assert "OPENAI_TEAM_KEY is not set" in error_of(route).message
    monkeypatch.setenv("OPENAI_TEAM_KEY", wire.key)
    server.script(wire.reply(ANSWER))
    ask(route)
    assert wire.key in repr(server.requests)


def test_listings_hold_no_key():
    account = Account(provider="openai", api_key="sk-secret", base_url="https://u:secret@x.invalid")
    router = routed(account, "gpt-6-luna")
    assert router.accounts() == {"team": "openai"}
    assert "secret" not in repr([account, router, router.route(), router.assignments()])


def test_a_wrapped_route_may_be_assigned_unless_it_leads_back_to_itself():
    router = Router()
    router.assign("ollama/small")
    with pytest.raises(ValueError, match="lead back"):
        router.assign(CachingModel(router.route()))
    router.assign(CachingModel(router.route()), purpose="chat")
    assert [assignment.model for assignment in router.assignments()] == ["ollama/small"] * 2


def test_routers_share_an_embedded_models_weights():
    router = routed(Account(provider="local"), "some/model")
    assert router.resolve().client is client_for("local/some/model")


def test_an_account_in_use_cannot_be_removed():
    router = routed(Account(provider="local"), "some/model")
    with pytest.raises(ValueError, match="is assigned to"):
        router.remove_account("team")
    router.unassign()
    router.remove_account("team")
    assert router.accounts() == {}


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: Account(provider="antropic"), "The providers are"),
        (lambda: Account(provider="openai-compatible"), "needs a base_url"),
        (lambda: Account(provider="openai", api_key="k", api_key_variable="K"), "either"),
        (lambda: Router(accounts={"a/b": Account(provider="local")}), "without a slash"),
        (lambda: Router().assign("gpt-6-luna"), "account/model"),
        (lambda: Router().assign(Router().route()), "cannot be assigned"),
    ],
)
def test_wiring_mistakes(mistake, complaint):
    with pytest.raises(ValueError, match=complaint):
        mistake()


@pytest.mark.parametrize(
    ("mistake", "complaint"),
    [
        (lambda: Account(provider="openai", api_key=b"k"), "must be a str"),
        (lambda: Router(retry=3), "RetryPolicy"),
        (lambda: Router().assign(ScriptedModel), "not its class"),
        (lambda: CachingModel(Router()), "or a ModelClient, not Router"),
    ],
)
def test_arguments_of_the_wrong_type(mistake, complaint):
    with pytest.raises(TypeError, match=complaint):
        mistake()
