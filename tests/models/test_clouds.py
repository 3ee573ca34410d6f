"""Gemini, Azure OpenAI, Bedrock and Vertex AI by name, and whose credentials they use."""

import base64
import json
import socket
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

import sergent as sg
from sergent.models import Account, Price, Router, Tokens
from sergent.models.names import client_for
from sergent.models.prices import listed_cost
from sergent_observability import TracingObserver
from tests.models.calls import ANSWER, ask, closed, error_of, request
from tests.models.cloud_wires import AZURE, BEDROCK, CLOUDS, GEMINI, PROJECT, VERTEX
from tests.models.small_scene import board, configured, model_call, renaming, run_with
from tests.models.wires import Counts, speaking

AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIAOPERATOR", "AWS_SECRET_ACCESS_KEY": "operators-secret"}


@pytest.fixture(autouse=True)
def no_cloud(monkeypatch, tmp_path, no_real_provider):
    """The credential libraries find no file of the developer's, and ask no metadata server."""
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("NO_GCE_CHECK", "true")
    files = "AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"
    for variable in (*files, "GOOGLE_APPLICATION_CREDENTIALS"):
        monkeypatch.setenv(variable, str(tmp_path / "missing"))
    resolve, strays = socket.getaddrinfo, []

    def only_loopback(host, *arguments, **options):
        if host not in ("127.0.0.1", b"127.0.0.1"):
            strays.append(host)
            raise socket.gaierror(f"A test may not reach {host}.")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    client_for.cache_clear()  # a client keeps the cloud credentials that it found
    yield
    client_for.cache_clear()
    assert strays == []


@pytest.fixture
def set_up(monkeypatch):
    def set_variables(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, value)

    return set_variables


@pytest.fixture
def named(server, wire, set_up):
    """The model's name, with an environment that leads to the server and has no key."""
    set_up(**{wire.url_variable: server.url.removesuffix(PROJECT)}, AWS_REGION="eu-west-1")
    set_up(GOOGLE_CLOUD_PROJECT="acme", GOOGLE_CLOUD_LOCATION="europe-west1")
    return f"{wire.provider}/{wire.model}"


@pytest.fixture
def google_tokens(tmp_path, set_up):
    """A service account whose tokens come from a loopback server. It lists those given out."""
    given = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            given.append(f"operators-token-{len(given)}")
            lifetime = 3600 if len(given) > 1 else 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(
                json.dumps({"access_token": given[-1], "expires_in": lifetime}).encode()
            )

    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        account = {
            "type": "service_account",
            "project_id": "acme",
            "client_email": "runs@acme.invalid",
            "private_key": key.decode(),
            "token_uri": f"http://127.0.0.1:{server.server_port}/token",
        }
        (tmp_path / "account.json").write_text(json.dumps(account))
        set_up(GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "account.json"))
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield given
        server.shutdown()


def key_sent(server, model, asked=None):
    server.script(server.wire.reply(ANSWER))
    assert ask(model, asked).text == ANSWER
    headers = server.requests[-1].headers
    return headers.get("x-api-key") or headers["authorization"].removeprefix("Bearer ")


@speaking(*CLOUDS)
def test_an_account_serves_a_run_that_is_priced_and_traced(server, wire):
    account = Account(provider=wire.provider, api_key=wire.key, base_url=server.url)
    unlisted = {"vertex/gpt-6-luna": Price(input=1, output=1)}
    router = Router(accounts={"cloud": account}, prices=unlisted)
    router.assign(f"cloud/{wire.model}")
    exporter, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    server.script(wire.reply(renaming("Bread"), counts=Counts(cache_read=8, cache_write=4)))
    observers = [TracingObserver(tracer_provider=tracing)]
    result = sg.run_blocking(configured(router.route()), board(), "Go.", observers=observers)

    assert result.unwrap().cards["c2"] == "Bread"
    assert result.usage.cost > 0
    call = model_call(result)
    assert call["model_name"] == f"{wire.provider}/{wire.model}"
    assert call["usage"]["request_id"] == "req_1"
    spans = {span.name.split()[0]: span.attributes for span in exporter.get_finished_spans()}
    conventional = {
        "gemini": "gcp.gemini",
        "azure": "azure.ai.openai",
        "bedrock": "aws.bedrock",
        "vertex": "gcp.vertex_ai",
    }
    for operation in ("invoke_agent", "chat"):
        assert spans[operation]["gen_ai.provider.name"] == conventional[wire.provider]
    assert spans["chat"]["gen_ai.usage.cache_write.input_tokens"] == 4


@speaking(GEMINI, AZURE, *BEDROCK)
def test_a_name_takes_its_key_and_url_from_the_environment(server, wire, named, set_up):
    error = error_of(client_for(named))
    assert (error.kind, error.reply.cost) == ("missing_credentials", 0)
    assert wire.key_variable in error.message
    set_up(**{wire.key_variable: "from-the-environment"})
    assert key_sent(server, client_for(named)) == "from-the-environment"


@speaking(GEMINI)
def test_gemini_also_takes_googles_general_key(server, named, set_up):
    set_up(GOOGLE_API_KEY="general")
    assert key_sent(server, client_for(named)) == "general"


@speaking(BEDROCK[0])
def test_aws_credentials_become_a_short_term_key_for_the_region(server, named, set_up):
    set_up(**AWS_KEYS)
    key = key_sent(server, client_for(named))
    signed = base64.b64decode(key.removeprefix("bedrock-api-key-")).decode()
    assert "X-Amz-Credential=AKIAOPERATOR" in signed
    assert "eu-west-1" in signed
    assert "operators-secret" not in signed


@speaking(*VERTEX)
def test_googles_token_is_kept_until_it_runs_out(server, named, google_tokens):
    keys = [key_sent(server, client_for(named)) for _ in range(3)]
    assert keys == ["operators-token-0", "operators-token-1", "operators-token-1"]


@speaking(*CLOUDS)
def test_a_tenant_or_an_account_takes_no_ambient_key_or_cloud_credential(
    server, wire, named, set_up, google_tokens
):
    set_up(**AWS_KEYS, GOOGLE_API_KEY="operators", **{wire.key_variable or "UNUSED": "operators"})
    router = Router(accounts={"keyless": Account(provider=wire.provider, base_url=server.url)})
    router.assign(f"keyless/{wire.model}")
    tenants = request(ambient_keys=False)
    for error in (error_of(client_for(named), tenants), error_of(router.route())):
        assert error.kind == "missing_credentials"
    assert (server.requests, google_tokens) == ([], [])
    assert key_sent(server, server.model(), tenants) == wire.key


@speaking(*CLOUDS)
def test_nothing_meant_for_anthropic_or_openai_reaches_a_cloud(
    server, wire, named, set_up, google_tokens
):
    set_up(**{wire.key_variable or "UNUSED": "the-clouds-own"})
    for maker in ("ANTHROPIC", "OPENAI"):
        names = "API_KEY", "AUTH_TOKEN", "ADMIN_KEY", "ORG_ID", "PROJECT_ID"
        set_up(**{f"{maker}_{name}": "makers-secret" for name in names})
        set_up(**{f"{maker}_CUSTOM_HEADERS": "X-Y: makers-secret"})
    key_sent(server, client_for(named))
    assert "makers-secret" not in repr(server.requests)


@speaking(*CLOUDS)
def test_a_key_stays_out_of_records_reprs_and_errors(server, wire):
    result = run_with(server, wire.error(401, "unheard_of", f"Bad key: {wire.key}"))
    assert result.error.kind == "invalid_credentials"
    assert "Bad key: [key]" in result.error.message
    assert wire.key not in result.run_record.to_json() + repr(result) + repr(server.model())


@speaking(AZURE, VERTEX[0])
def test_a_function_that_fetches_a_token_runs_off_the_event_loop(server):
    model = server.model(api_key=lambda: f"thread-{threading.get_ident()}")
    assert key_sent(server, model) != f"thread-{threading.get_ident()}"


@speaking(AZURE, VERTEX[0])
def test_a_function_that_gets_no_token_is_missing_credentials_and_is_not_quoted(server):
    def sign_in():
        raise PermissionError("a-secret")

    result = sg.run_blocking(configured(server.model(api_key=sign_in)), board(), "Go.")
    assert (result.error.kind, result.usage.cost) == ("missing_credentials", 0)
    assert "PermissionError" in result.error.message
    assert "a-secret" not in result.run_record.to_json()


@speaking(GEMINI, AZURE, VERTEX[2])
def test_gemini_and_azure_are_sent_no_bounds(server, wire):
    lists = closed(tags={"type": "array", "items": {"type": "string"}, "maxItems": 256})
    key_sent(server, server.model(), request(schema=lists))
    assert "maxItems" not in wire.schema(server.requests[0].body)["properties"]["tags"]


@speaking(VERTEX[2])
@pytest.mark.parametrize("name", ["gemini-3.8-flash", "google/gemini-3.8-flash"])
def test_vertex_takes_a_name_with_or_without_its_publisher(server, wire, name):
    server.script(wire.reply(ANSWER))
    assert ask(server.model(name)).cost > 0
    assert server.requests[0].body["model"] == "google/gemini-3.8-flash"


@pytest.mark.parametrize(
    ("name", "variables", "endpoint"),
    [
        ("gemini/m", {}, "https://generativelanguage.googleapis.com/v1beta/openai"),
        ("azure/m", {"AZURE_OPENAI_ENDPOINT": "https://a.invalid/"}, "https://a.invalid/openai/v1"),
        (
            "azure/m",
            {"AZURE_OPENAI_ENDPOINT": "https://a.invalid/openai/v1/"},
            "https://a.invalid/openai/v1",
        ),
        (
            "bedrock/us.anthropic.claude-opus-5",
            {"AWS_DEFAULT_REGION": "us-gov-west-1"},
            "https://bedrock-runtime.us-gov-west-1.amazonaws.com/anthropic",
        ),
        (
            "vertex/claude-opus-5",
            {"GOOGLE_CLOUD_PROJECT": "acme"},
            "https://aiplatform.googleapis.com/v1/projects/acme/locations/global",
        ),
        (
            "vertex/gemini-3.8-flash",
            {"GOOGLE_CLOUD_PROJECT": "acme", "GOOGLE_CLOUD_LOCATION": "europe-west1"},
            f"https://europe-west1-aiplatform.googleapis.com{PROJECT}/endpoints/openapi",
        ),
    ],
)
def test_where_a_call_would_go(set_up, name, variables, endpoint):
    set_up(**variables)
    assert client_for(name).endpoint == endpoint


@pytest.mark.parametrize(
    ("provider", "setting"),
    [
        ("azure", "AZURE_OPENAI_ENDPOINT"),
        ("bedrock", "AWS_REGION"),
        ("vertex", "GOOGLE_CLOUD_PROJECT"),
    ],
)
def test_a_missing_setting_is_named(provider, setting):
    error = error_of(client_for(f"{provider}/model"))
    assert (error.kind, error.reply.cost) == ("missing_credentials", 0)
    assert setting in error.message
    with pytest.raises(ValueError, match="needs a base_url"):
        Account(provider=provider, api_key="key")


@speaking(VERTEX[0])
def test_google_credentials_that_cannot_be_read_are_not_quoted(named, set_up, tmp_path):
    (tmp_path / "broken.json").write_text('{"type": "a-secret"}')
    set_up(GOOGLE_APPLICATION_CREDENTIALS=str(tmp_path / "broken.json"))
    error = error_of(client_for(named))
    assert error.kind == "missing_credentials"
    assert "gcloud auth application-default login" in error.message
    assert "a-secret" not in error.message + repr(error.__context__)


@speaking(BEDROCK[0], VERTEX[0])
def test_only_signing_in_needs_the_extra(server, wire, named, monkeypatch):
    for package in ("aws_bedrock_token_generator", "botocore", "google.auth"):
        monkeypatch.setitem(sys.modules, package, None)
    assert f"sergent[{wire.provider}]" in error_of(client_for(named)).message
    assert key_sent(server, server.model()) == wire.key


def test_bedrocks_names_have_the_price_of_their_own_scope():
    def listed(model):
        return listed_cost(model, Tokens(input=9, output=9), provider="aws", url="", context={})

    haiku = "anthropic.claude-haiku-4-5-20251001-v1:0"
    assert 0 < listed(f"global.{haiku}") < listed(f"eu.{haiku}")
    assert listed("global.anthropic.claude-sonnet-5-5") < listed("us.anthropic.claude-sonnet-5-5")
    assert listed("global.openai.gpt-5.6-sol-mini") is None
