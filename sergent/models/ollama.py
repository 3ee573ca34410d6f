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
from sergent.models.sdk_adapter import Json, Reader, SdkAdapter, in_base64

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class OllamaModel(SdkAdapter["AsyncOpenAI"]):
    """`ollama/<model>`, at `base_url`, else `OLLAMA_HOST`, else on this machine.

    The context window is the server's, unless the settings' `extra` has a `num_ctx`.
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

    def _reader(self, reply: PartialReply) -> Reader:
        return ChatReader(reply, _from_settings(reply.request.settings)["options"]["num_predict"])

    async def _read(self, response: Any, reader: Reader) -> None:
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
