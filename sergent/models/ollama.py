"""Ollama, through its own API. Its OpenAI-style one cuts a long prompt and does not say so."""

import re
from typing import TYPE_CHECKING, Any

from pyrsistent import thaw

from sergent.models import lowering
from sergent.models.client import ModelError
from sergent.models.ollama_api import OllamaChat, WouldDropInput
from sergent.models.ollama_replies import ChatReader, explained, read_lines
from sergent.models.partial_reply import PartialReply
from sergent.models.request import Message, ModelRequest, ModelSettings
from sergent.models.sdk_adapter import Json, ResponseReader, SdkAdapter, in_base64

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class OllamaModel(SdkAdapter["AsyncOpenAI"]):
    """A client for a model that Ollama serves.

    The name `ollama/<model>` gives one with the defaults. The context window is the server's,
    unless the settings' `extra` has a `num_ctx`. A key or URL that is not given is read from the
    environment at each call.

    Args:
        model: The model's name, as `ollama list` shows it.
        api_key: A key for a proxy in front of Ollama, or a function that returns one. By default
            there is none.
        base_url: The default is `OLLAMA_HOST`, or else `localhost:11434`.
        client: An `AsyncOpenAI` that you have set up, in place of `api_key` and `base_url`.
        prices: Your own prices by model name. They override the public ones.
        retry: How often to try again after a transient failure.
        max_concurrent_calls: The most requests in flight at once. Further calls wait in order.

    Raises:
        ValueError: `model` is empty, `base_url` is not an http or https URL, `max_concurrent_calls`
            is below 1, or `client` is given together with `api_key` or `base_url`.
        TypeError: An argument has the wrong type.
    """

    _provider = "ollama"
    _sdk_package = "openai"
    _client_class = "AsyncOpenAI"
    _url_variable = "OLLAMA_HOST"
    _default_url = "http://localhost:11434/v1"  # the keys of cached replies hold the `/v1`
    _hosted = False

    def _key_from_environment(self) -> None:
        return None

    def _url_from_environment(self) -> str | None:
        """Ollama's own variable may leave out the scheme and the port, and has no `/v1`."""
        host = super()._url_from_environment()
        if host is None:
            return None
        host = host.rstrip("/").removesuffix("/v1")
        if "://" not in host:
            host = f"http://{host}" if re.search(r":\d+$", host) else f"http://{host}:11434"
        return f"{host}/v1"

    def _parameters(self, request: ModelRequest) -> Json:
        body = {
            "model": self._model,
            "messages": [_message(message) for message in request.messages],
            "format": lowering.for_grammar(request),
            "truncate": False,  # or it drops the earlier messages of a long prompt
            "shift": False,  # or it forgets the prompt's start to make room for the reply
            **_from_settings(request.settings),
        }
        return {"body": body}

    def _resource(self, client: "AsyncOpenAI") -> OllamaChat:
        return OllamaChat(client)

    def _reader(self, reply: PartialReply) -> ResponseReader:
        return ChatReader(reply, _from_settings(reply.request.settings)["options"]["num_predict"])

    async def _read(self, response: Any, reader: ResponseReader) -> None:
        await read_lines(response, reader)

    async def _send(self, client: Any, parameters: Json, reply: PartialReply) -> None:
        try:
            await super()._send(client, parameters, reply)
        except WouldDropInput:
            reply.unbilled = True
            raise
        except ModelError as error:
            raise explained(error) from None


def _message(message: Message) -> Json:
    images = {"images": [in_base64(image) for image in message.images]} if message.images else {}
    return {"role": message.role, "content": message.content, **images}


def _from_settings(settings: ModelSettings) -> Json:
    """`extra` is flat and may use OpenAI's names. Ollama wants most of it under `options`."""
    extra: Json = dict(thaw(settings.extra))
    for name in ("options", "reasoning"):
        if not isinstance(extra.get(name), dict | None):
            raise ModelError("provider_error", f"Give {name!r} in ModelSettings(extra=) as a dict.")
    fields: Json = {n: extra.pop(n) for n in ("think", "keep_alive", "format") if n in extra}
    effort = extra.pop("reasoning_effort", settings.thinking_effort)
    effort = (extra.pop("reasoning", None) or {}).get("effort", effort)
    if effort is not None:
        fields.setdefault("think", False if effort == "none" else effort)
    cap = extra.pop("max_completion_tokens", None) or settings.max_output_tokens
    options = {"num_predict": extra.pop("max_tokens", cap)}
    nested = extra.pop("options", None) or {}
    options |= extra | nested
    if isinstance(options.get("stop"), str):
        options["stop"] = [options["stop"]]
    return {**fields, "options": options}
