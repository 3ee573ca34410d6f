"""Claude, through Anthropic's Messages API."""

from typing import TYPE_CHECKING, Any, ClassVar

from sergent.models import claude_quirks, fallbacks, lowering
from sergent.models.failures import failure, truncated
from sergent.models.partial_reply import PartialReply
from sergent.models.request import Message, ModelRequest
from sergent.models.sdk_adapter import Json, ResponseReader, SdkAdapter, in_base64

if TYPE_CHECKING:
    from anthropic import AsyncAnthropic


def _leave_unconstrained(parameters: Json, instruction: str) -> None:
    del parameters["output_config"]["format"]
    if not parameters["output_config"]:
        del parameters["output_config"]
    parameters.setdefault("system", []).insert(0, {"type": "text", "text": instruction})


class AnthropicModel(SdkAdapter["AsyncAnthropic"]):
    """A client for Claude, through Anthropic's Messages API.

    The name `anthropic/<model>` gives one with the defaults. A key or URL that is not given is read
    from the environment at each call.

    Args:
        model: Anthropic's name for the model, such as `claude-sonnet-5-5`.
        api_key: The key, or a function that returns the current one. The default is
            `ANTHROPIC_API_KEY`.
        base_url: The default is `ANTHROPIC_BASE_URL`, or else Anthropic's own.
        client: An `AsyncAnthropic` that you have set up, in place of `api_key` and `base_url`.
        prices: Your own prices by model name. They override the public ones.
        retry: How often to try again after a transient failure.
        max_concurrent_calls: The most requests in flight at once. Further calls wait in order.

    Raises:
        ValueError: `model` is empty, `base_url` is not an http or https URL, `max_concurrent_calls`
            is below 1, or `client` is given together with `api_key` or `base_url`.
        TypeError: An argument has the wrong type.
    """

    _provider = _sdk_package = _price_provider = "anthropic"
    _client_class = "AsyncAnthropic"
    _client_options: ClassVar[Json] = {"open_telemetry": False}  # its span would repeat our tokens
    _key_variable = "ANTHROPIC_API_KEY"
    _url_variable = "ANTHROPIC_BASE_URL"
    _default_url: ClassVar[str | None] = "https://api.anthropic.com"
    _fallbacks = (fallbacks.no_schema(_leave_unconstrained),)

    def _resource(self, client: "AsyncAnthropic") -> Any:
        return client.messages

    def _reader(self, reply: PartialReply) -> ResponseReader:
        return _MessageReader(reply)

    def _restored(self, text: str, request: ModelRequest) -> str:
        if claude_quirks.is_after_5_5(self._model):
            return claude_quirks.without_end_marks(text, request)
        return claude_quirks.with_exact_enums(text, request)

    def _parameters(self, request: ModelRequest) -> Json:
        system: list[Json] = []
        turns: list[Json] = []
        for position, message in enumerate(request.messages, start=1):
            blocks = _blocks(message)
            if not blocks:  # the API refuses empty content
                continue
            is_last = position == len(request.messages)
            if position == request.stable_messages or (request.continues and is_last):
                blocks[-1]["cache_control"] = {"type": "ephemeral"}
            if message.role == "system" and not turns:
                system += blocks
            else:  # a later system message keeps its place, so that the cached prefix holds
                role = "assistant" if message.role == "assistant" else "user"
                turns.append({"role": role, "content": blocks})
        schema = lowering.for_anthropic(request)
        if claude_quirks.is_after_5_5(self._model):
            claude_quirks.add_end_marks(schema, request)
        output: Json = {"format": {"type": "json_schema", "schema": schema}}
        if request.settings.thinking_effort is not None:
            output["effort"] = request.settings.thinking_effort
        return {
            "model": self._model,
            "max_tokens": request.settings.max_output_tokens,
            **({"system": system} if system else {}),
            "messages": turns,
            "output_config": output,
        }


def _blocks(message: Message) -> list[Json]:
    blocks: list[Json] = [
        {
            "type": "image",
            "source": {"type": "base64", "media_type": image.media_type, "data": in_base64(image)},
        }
        for image in message.images
    ]
    if message.content.strip():
        blocks.append({"type": "text", "text": message.content})
    return blocks


class _MessageReader:
    def __init__(self, reply: PartialReply) -> None:
        self._reply = reply
        self._usage: Json = {}
        self._stop: Json = {}
        self._ended = False

    def event(self, event: Json) -> None:
        match event:
            case {"type": "message_start", "message": message}:
                self._reply.note_metadata(message)
                self._usage = message.get("usage") or {}
            case {"content_block": part} | {"type": "content_block_delta", "delta": part}:
                self._content(part)
            case {"type": "message_delta", "delta": stop}:
                self._stopped(stop, event.get("usage"))
            case {"type": "message_stop"}:
                self._ended = True

    def whole(self, body: Json) -> bool:
        if body.get("type") != "message":
            return False
        self._reply.note_metadata(body)
        for part in body["content"]:
            self._content(part)
        self._stopped(body, body.get("usage"))
        self._ended = True
        return True

    def _content(self, part: Json) -> None:
        match part.get("type"):
            case "text" | "text_delta":
                self._reply.add(part["text"])
            case "thinking" | "thinking_delta":
                self._reply.add_reasoning(part.get("thinking"))

    def _stopped(self, stop: Json, totals: Json | None) -> None:
        self._stop = stop
        if not totals:  # the count of output tokens that opens a stream is not the final one
            return
        usage = self._usage | {key: n for key, n in totals.items() if n is not None}
        self._reply.note_metadata(usage)
        fresh = usage.get("input_tokens")
        read = usage.get("cache_read_input_tokens")
        written = usage.get("cache_creation_input_tokens")
        self._reply.set_tokens(
            input=None if fresh is None else fresh + (read or 0) + (written or 0),
            output=usage.get("output_tokens"),
            cache_read=read,
            cache_write=written,
            reasoning=(usage.get("output_tokens_details") or {}).get("thinking_tokens"),
        )

    def finish(self) -> None:
        reason = self._stop.get("stop_reason")
        if reason is None or not self._ended:
            raise failure("incomplete_stream")
        if reason == "refusal":
            details = self._stop.get("stop_details") or {}
            said = details.get("explanation") or self._reply.text
            raise failure("refusal", ": ".join(filter(None, [details.get("category"), said])))
        if reason == "max_tokens":
            raise truncated(self._reply.request)
        if reason == "model_context_window_exceeded":
            raise truncated(self._reply.request, context_full=True)
        if reason == "schema_enforcement_failed":
            raise failure("invalid_response", reason)
        if reason != "end_turn":
            raise failure("provider_error", f"it stopped with {reason}")
