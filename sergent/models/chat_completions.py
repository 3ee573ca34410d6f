"""Servers that speak OpenAI's Chat Completions: llama-server, vLLM and gateways."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, ClassVar

from sergent.models import fallbacks, lowering
from sergent.models.chat_reader import CompletionReader
from sergent.models.endpoints import from_environment
from sergent.models.partial_reply import PartialReply
from sergent.models.request import Message, ModelRequest
from sergent.models.sdk_adapter import Json, ResponseReader, SdkAdapter, data_url

if TYPE_CHECKING:
    from openai import AsyncOpenAI


def _rename_the_cap(parameters: Json, _: ModelRequest) -> None:
    if "max_tokens" in parameters:
        parameters["max_completion_tokens"] = parameters.pop("max_tokens")


def _drop_stream_options(parameters: Json, _: ModelRequest) -> None:
    del parameters["stream_options"]


def _leave_unconstrained(parameters: Json, instruction: str) -> None:
    del parameters["response_format"]
    messages = parameters["messages"]
    if messages and messages[0]["role"] == "system" and isinstance(messages[0]["content"], str):
        instruction += f"\n\n{messages.pop(0)['content']}"
    messages.insert(0, {"role": "system", "content": instruction})


class OpenAICompatibleModel(SdkAdapter["AsyncOpenAI"]):
    """A client for any server that speaks OpenAI's Chat Completions, such as vLLM.

    The name `openai-compatible/<model>` gives one with the defaults. A key or URL that is not given
    is read from the environment at each call.

    Args:
        model: The server's name for the model.
        api_key: The key, or a function that returns the current one. The default is
            `SERGENT_API_KEY`, which is sent only to `SERGENT_BASE_URL`. No other key is ever read.
        base_url: The server's URL, which usually ends in `/v1`. The default is `SERGENT_BASE_URL`.
        client: An `AsyncOpenAI` that you have set up, in place of `api_key` and `base_url`.
        prices: Your own prices by model name. They override the public ones.
        retry: How often to try again after a transient failure.
        max_concurrent_calls: The most requests in flight at once. Further calls wait in order.

    Raises:
        ValueError: `model` is empty, `base_url` is not an http or https URL, `max_concurrent_calls`
            is below 1, or `client` is given together with `api_key` or `base_url`.
        TypeError: An argument has the wrong type.
    """

    _provider = "openai-compatible"
    _sdk_package = "openai"
    _client_class = "AsyncOpenAI"
    _key_variable = "SERGENT_API_KEY"
    _url_variable = "SERGENT_BASE_URL"
    _default_url: ClassVar[str | None] = None
    _hosted = False
    _takes_bounds: ClassVar[bool] = True
    _fallbacks = (
        fallbacks.Fallback("max_completion_tokens", _rename_the_cap),
        fallbacks.Fallback("stream_options", _drop_stream_options),
        fallbacks.no_bounds(lambda sent: sent.get("response_format", {}).get("json_schema")),
        fallbacks.no_schema(_leave_unconstrained),
    )

    def _key_from_environment(self) -> str | None:
        if self._hosted:
            return super()._key_from_environment()
        return None if self._base_url else from_environment(self._key_variable)

    def _resource(self, client: "AsyncOpenAI") -> Any:
        return client.chat.completions

    def _reader(self, reply: PartialReply) -> ResponseReader:
        return CompletionReader(reply)

    def _parameters(self, request: ModelRequest) -> Json:
        schema = lowering.for_grammar(request)
        if not self._takes_bounds:
            lowering.drop_bounds(schema)
        # A server that wants the newer name says so. One that wants the older may ignore the cap.
        newer = request.settings.extra.get("max_completion_tokens") is not None
        cap = "max_completion_tokens" if newer else "max_tokens"
        turns = _turns(request.messages)
        parameters: Json = {
            "model": self._model,
            "messages": [{"role": turn.role, "content": _content(turn)} for turn in turns],
            "response_format": {
                "type": "json_schema",
                "json_schema": {"name": request.schema_name, "schema": schema, "strict": True},
            },
            cap: request.settings.max_output_tokens,
            "stream_options": {"include_usage": True},
        }
        if request.settings.thinking_effort is not None:
            parameters["reasoning_effort"] = request.settings.thinking_effort
        return parameters


def _turns(messages: Sequence[Message]) -> list[Message]:
    """Many chat templates take one system message, at the start, and then roles that alternate."""
    turns: list[Message] = []
    for message in messages:
        is_late = message.role == "system" and turns and turns[-1].role != "system"
        role, content, images = "user" if is_late else message.role, message.content, message.images
        if turns and turns[-1].role == role:
            last = turns.pop()
            content, images = f"{last.content}\n\n{content}", last.images + images
        turns.append(Message(role, content, images=images))
    return turns


def _content(message: Message) -> str | list[Json]:
    if not message.images:
        return message.content
    images = [{"type": "image_url", "image_url": {"url": data_url(i)}} for i in message.images]
    return [*images, {"type": "text", "text": message.content}]
