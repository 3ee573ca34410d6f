"""OpenAI's models, through the Responses API."""

import hashlib
import re
from typing import TYPE_CHECKING, Any, ClassVar

from sergent.models import fallbacks, lowering
from sergent.models.failures import failure, reported, truncated
from sergent.models.partial_reply import PartialReply
from sergent.models.request import Message, ModelRequest
from sergent.models.sdk_adapter import Json, ResponseReader, SdkAdapter, data_url

if TYPE_CHECKING:
    from openai import AsyncOpenAI

_GPT_VERSION = re.compile(r"gpt-(\d)(?:\.(\d+))?\b")


def _drop_breakpoints(parameters: Json, _: ModelRequest) -> None:
    if parameters.pop("prompt_cache_options", None):
        for message in parameters["input"]:
            if isinstance(message["content"], list):
                message["content"][-1].pop("prompt_cache_breakpoint", None)


def _leave_unconstrained(parameters: Json, instruction: str) -> None:
    del parameters["text"]
    parameters["input"].insert(0, {"role": "system", "content": instruction})


class OpenAIModel(SdkAdapter["AsyncOpenAI"]):
    """A client for OpenAI's models, through the Responses API.

    The name `openai/<model>` gives one with the defaults. A key or URL that is not given is read
    from the environment at each call.

    Args:
        model: OpenAI's name for the model.
        api_key: The key, or a function that returns the current one. The default is
            `OPENAI_API_KEY`.
        base_url: The default is `OPENAI_BASE_URL`, or else OpenAI's own.
        client: An `AsyncOpenAI` that you have set up, in place of `api_key` and `base_url`.
        prices: Your own prices by model name. They override the public ones.
        retry: How often to try again after a transient failure.
        max_concurrent_calls: The most requests in flight at once. Further calls wait in order.

    Raises:
        ValueError: `model` is empty, `base_url` is not an http or https URL, `max_concurrent_calls`
            is below 1, or `client` is given together with `api_key` or `base_url`.
        TypeError: An argument has the wrong type.
    """

    _provider = _sdk_package = _price_provider = "openai"
    _client_class = "AsyncOpenAI"
    _key_variable = "OPENAI_API_KEY"
    _url_variable = "OPENAI_BASE_URL"
    _default_url: ClassVar[str | None] = "https://api.openai.com/v1"
    _takes_bounds: ClassVar[bool] = True
    _fallbacks = (
        fallbacks.Fallback("prompt_cache_(breakpoint|options)", _drop_breakpoints),
        fallbacks.no_bounds(lambda parameters: parameters.get("text", {}).get("format")),
        fallbacks.no_schema(_leave_unconstrained),
    )

    def _resource(self, client: "AsyncOpenAI") -> Any:
        return client.responses

    def _reader(self, reply: PartialReply) -> ResponseReader:
        return _ResponseReader(reply)

    def _parameters(self, request: ModelRequest) -> Json:
        schema = lowering.for_openai(request)
        if self._model.startswith("ft:") or not self._takes_bounds:
            lowering.drop_bounds(schema)
        named = {"name": request.schema_name, "schema": schema, "strict": True}
        marked = _breakpoints(request) if _needs_breakpoints(self._model) else set()
        parameters: Json = {
            "model": self._model,
            "input": [
                {"role": message.role, "content": _content(message, marked=position in marked)}
                for position, message in enumerate(request.messages)
            ],
            "text": {"format": {"type": "json_schema", **named}},
            "max_output_tokens": request.settings.max_output_tokens,
            "store": False,
        }
        if request.settings.thinking_effort is not None:
            parameters["reasoning"] = {"effort": request.settings.thinking_effort}
        if request.stable_messages:
            stable = ascii((request.schema_json, request.messages[: request.stable_messages]))
            parameters["prompt_cache_key"] = hashlib.sha256(stable.encode()).hexdigest()[:32]
        if marked:  # or else we pay to cache the end of the prompt too, which nothing reads again
            parameters["prompt_cache_options"] = {"mode": "explicit"}
        return parameters


def _needs_breakpoints(model: str) -> bool:
    """Whether the model finds a cached prefix only at a breakpoint. Those before 5.6 refuse one."""
    version = _GPT_VERSION.search(model)
    return version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 6)


def _breakpoints(request: ModelRequest) -> set[int]:
    """The messages that end a prefix worth caching. The API lets no assistant's message be one."""
    inputs = [n for n, message in enumerate(request.messages) if message.role != "assistant"]
    stable = [n for n in inputs if n < request.stable_messages]
    # A round reads the cache where the last one ended, and writes it where it ends itself.
    return {*stable[-1:], *(inputs[-2:] if request.continues else ())}


def _content(message: Message, *, marked: bool) -> str | list[Json]:
    if not (message.images or marked):
        return message.content
    images = [
        {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
        for image in message.images
    ]
    mark = {"prompt_cache_breakpoint": {"mode": "explicit"}} if marked else {}
    return [*images, {"type": "input_text", "text": message.content, **mark}]


def count_tokens(reply: PartialReply, usage: Json | None, read_as: str, written_as: str) -> None:
    """OpenAI's two APIs report the same counts under two pairs of names."""
    if not usage:
        return
    read, written, total = usage.get(read_as), usage.get(written_as), usage.get("total_tokens")
    cache = usage.get(f"{read_as}_details") or {}
    reasoning = (usage.get(f"{written_as}_details") or {}).get("reasoning_tokens")
    if isinstance(read, int) and isinstance(total, int) and total - read > (written or 0):
        # Gemini bills its thinking as output, but counts it only in the total.
        written, reasoning = total - read, reasoning or total - read - (written or 0)
    reply.set_tokens(
        input=read,
        output=written,
        cache_read=cache.get("cached_tokens", usage.get("prompt_cache_hit_tokens")),  # DeepSeek's
        cache_write=cache.get("cache_write_tokens"),
        reasoning=reasoning,
    )


class _ResponseReader:
    def __init__(self, reply: PartialReply) -> None:
        self._reply = reply
        self._commentary: set[str] = set()
        self._final: Json | None = None

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_item.added" if event["item"].get("phase") == "commentary":
                self._commentary.add(event["item"]["id"])
            case "response.output_text.delta" if event.get("item_id") not in self._commentary:
                self._reply.add(event["delta"])
            case (
                "response.output_text.delta"
                | "response.reasoning_summary_text.delta"
                | "response.reasoning_text.delta"
            ):
                self._reply.add_reasoning(event["delta"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._final = event["response"]
            case "error":
                raise reported({"code": event.get("code"), "message": event.get("message")})

    def whole(self, body: Json) -> bool:
        self._final = body
        return body.get("object") == "response"

    def finish(self) -> None:
        final, reply = self._final, self._reply
        if final is None:
            raise failure("incomplete_stream")
        reply.note_metadata(final)
        count_tokens(reply, final.get("usage"), "input_tokens", "output_tokens")
        parts = [
            part
            for item in final.get("output") or ()
            if item["type"] == "message" and item.get("phase") != "commentary"
            for part in item["content"]
        ]
        reply.set_final_text(
            "".join(part.get("text") or part.get("refusal") or "" for part in parts)
        )
        if any(part["type"] == "refusal" for part in parts):
            raise failure("refusal", reply.text)
        if final.get("error"):
            raise reported(final)
        reason = (final.get("incomplete_details") or {}).get("reason")
        if reason == "max_output_tokens":
            raise truncated(reply.request)
        if reason == "content_filter":
            raise failure("content_filter")
        if final.get("status") != "completed":
            raise failure("provider_error", f"it stopped with {reason or final.get('status')}")
