"""Real models. The small ones are often wrong, so little here needs them to be right."""

import contextlib
import os
import re
import sqlite3
import subprocess
import sys

import pytest
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import sergent as sg
from sergent.integrations.pydantic_ai import PydanticAIModel
from sergent.models import OllamaModel, OpenAICompatibleModel
from sergent.models.request import Message
from tests.models.calls import ANSWER, ask, closed, error_of, request
from tests.models.real_models import OLLAMA_WINDOW, embedded, ollama_server
from tests.models.small_scene import Delete, Rename, board, configured, model_call

pytestmark = pytest.mark.slow

# Read before the fixture that clears them. The names in SERGENT_TEST_LIVE are the opt-in.
KEYS = {name: os.environ.get(name) for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY")}
LIVE = os.environ.get("SERGENT_TEST_LIVE", "").split()


@pytest.fixture(scope="session")
def ollama(tmp_path_factory):
    with ollama_server(tmp_path_factory.mktemp("ollama")) as url:
        yield OllamaModel("smol", base_url=url)


@pytest.fixture(params=["embedded", "llama-server", "ollama", "pydantic-ai"])
def model(request):
    if request.param == "ollama":
        return request.getfixturevalue("ollama")
    if request.param == "embedded":
        return embedded()
    url = request.getfixturevalue("llama_url")
    if request.param == "pydantic-ai":
        provider = OpenAIProvider(base_url=url, api_key="none")
        return PydanticAIModel(OpenAIChatModel("smol", provider=provider))
    return OpenAICompatibleModel("smol", base_url=url)


def test_a_real_reply_decodes_and_commits_whole_or_not_at_all(model):
    examples = [
        ("Rename c1 to Tea.", [Rename(card="c1", title="Tea")]),
        ("Delete c2.", [Delete(card="c2")]),
    ]
    authority = sg.SharedSceneAuthority(board())
    run = configured(model, examples=examples, settings=sg.ModelSettings(max_output_tokens=300))
    result = sg.run_blocking(run, authority, "Rename c2 to Bread.")

    call = model_call(result)
    assert call["payloads"]["parsed_proposal"] is not None, result.error
    assert result.usage.input_tokens > result.usage.output_tokens > 0
    expected = board()
    if result.status == "success":
        for operation in result.patch.operations:
            operation.apply(expected, None)
    else:
        assert result.error.kind == "validation_error"
    now = authority.read()
    assert (now.scene, now.revision) == (expected, int(result.status == "success"))


@pytest.mark.timeout(600)
def test_sergent_edit_changes_a_database_through_a_real_model(llama_url, tmp_path):
    """Close choices of this model differ between processors. For this request it clearly prefers
    to insert and then finish. Which columns it sets is close, so the row is held to the diff."""
    path = tmp_path / "pets.db"
    with contextlib.closing(sqlite3.connect(path)) as database:
        database.execute("CREATE TABLE pet (pet_id INTEGER PRIMARY KEY, name TEXT, kind TEXT)")
        options = ["--database", path, "--model", "openai-compatible/smol", "--max-rounds", "3"]
        command = [sys.executable, "-m", "sergent_harness", "edit", *options]
        ended = subprocess.run(
            [*command, "Insert a dog called Bruno"],
            env=os.environ | {"SERGENT_BASE_URL": llama_url},
            input="y\n",
            capture_output=True,
            text=True,
        )
        assert "Committed as revision 1." in ended.stdout, ended
        [(key, name, kind)] = database.execute("SELECT * FROM pet")
    assert f"+ pet {key}\n" in ended.stdout
    shown = dict(re.findall(r'^ +(name|kind): "(.*)"$', ended.stdout, re.MULTILINE))
    assert (shown.get("name"), shown.get("kind")) == (name, kind)


def test_a_real_model_reports_its_limits(model):
    cut_off = error_of(model, request(settings={"max_output_tokens": 2}))
    assert (cut_off.kind, cut_off.reply.tokens.output) == ("truncated", 2)
    assert error_of(model, request("word " * 10_000)).kind == "limit_exceeded"


def test_ollama_drops_no_message_to_fit_a_prompt_until_num_ctx_makes_room(ollama):
    turns = [("user", "word " * OLLAMA_WINDOW), ("assistant", ANSWER), ("user", "Is fire hot?")]
    messages = tuple(Message(*turn) for turn in turns)
    error = error_of(ollama, request(messages=messages))
    assert (error.kind, error.reply.cost) == ("limit_exceeded", 0)
    assert "num_ctx" in error.message

    roomy = request(messages=messages, settings={"extra": {"num_ctx": 2 * OLLAMA_WINDOW}})
    assert ask(ollama, roomy).tokens.input > OLLAMA_WINDOW


def test_ollama_forgets_none_of_the_prompt_to_fit_a_reply(ollama):
    numbers = closed(numbers={"type": "array", "items": {"type": "integer"}, "minItems": 50})
    error = error_of(ollama, request("word " * (OLLAMA_WINDOW - 20), schema=numbers))
    assert error.kind == "truncated"
    assert "context window is full" in error.message
    assert error.reply.tokens.input + error.reply.tokens.output <= OLLAMA_WINDOW + 1


def test_ollama_takes_its_options_from_a_flat_extra(ollama):
    def sampled(seed):
        settings = {"max_output_tokens": 12, "extra": {"temperature": 5, "seed": seed}}
        words = {"type": "array", "items": {"type": "string"}, "minItems": 20}
        return error_of(ollama, request(schema=closed(words=words), settings=settings)).reply.text

    assert sampled(1) == sampled(1) != sampled(2)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"thinking_effort": "low"}, "thinking_effort"),
        ({"thinking_effort": "some"}, "thinking_effort"),
        ({"extra": {"seed": "one"}}, "extra="),
    ],
)
def test_ollama_refuses_a_setting_once_and_the_error_names_it(ollama, settings, remedy):
    error = error_of(ollama, request(settings=settings))
    assert (error.kind, error.retryable) == ("provider_error", False)
    assert remedy in error.message


def test_ollama_is_not_left_to_ignore_an_image(ollama):
    image = sg.Image(media_type="image/png", data=b"\x89PNG")
    asked = request(messages=(Message("user", "Is it red?", images=[image]),))
    assert "text only" in error_of(ollama, asked).message

    unknown = error_of(OllamaModel("absent", base_url=ollama.endpoint), asked)
    assert unknown.kind == "model_not_found"
    assert "ollama pull" in unknown.message


@pytest.mark.skipif(not LIVE, reason="hosted APIs cost money: opt in with SERGENT_TEST_LIVE")
@pytest.mark.parametrize("name", LIVE or ["none"])
def test_a_hosted_model(name, monkeypatch):
    variable = f"{name.partition('/')[0].upper()}_API_KEY"
    if not KEYS.get(variable):
        pytest.skip(f"{variable} is not set")
    monkeypatch.setenv(variable, KEYS[variable])
    run = configured(name, intent=sg.model_intent_source())
    result = sg.run_blocking(run, board(), "Rename c2 to Bread.")
    assert result.unwrap().cards == {"c1": "Milk", "c2": "Bread"}
    assert result.usage.output_tokens > 0
    assert model_call(result)["usage"]["request_id"]
