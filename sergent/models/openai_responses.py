"""OpenAI's models, through the Responses API."""

import hashlib
from typing import TYPE_CHECKING, Any

from sergent.models import lowering
from sergent.models.draft import Draft
from sergent.models.failures import failure, reported, truncated
from sergent.models.request import Message, ModelRequest
from sergent.models.sdk_adapter import Json, Reader, SdkAdapter, data_url

if TYPE_CHECKING:
    from openai import AsyncOpenAI


class OpenAIModel(SdkAdapter["AsyncOpenAI"]):
    """`openai/<model>`. It reads `OPENAI_API_KEY` and `OPENAI_BASE_URL` by default."""

    _provider = _sdk_package = "openai"
    _client_class = "AsyncOpenAI"
    _key_variable = "OPENAI_API_KEY"
    _url_variable = "OPENAI_BASE_URL"
    _default_url = "https://api.openai.com/v1"

    def _resource(self, client: "AsyncOpenAI") -> Any:
        return client.responses

    def _reader(self, draft: Draft) -> Reader:
        return _ResponseReader(draft)

    def _parameters(self, request: ModelRequest) -> Json:
        schema = lowering.for_openai(request, fine_tuned=self._model.startswith("ft:"))
        named = {"name": request.schema_name, "schema": schema, "strict": True}
        parameters: Json = {
            "model": self._model,
            "input": [{"role": m.role, "content": _content(m)} for m in request.messages],
            "text": {"format": {"type": "json_schema", **named}},
            "max_output_tokens": request.settings.max_output_tokens,
            "store": False,
        }
        if request.settings.thinking_effort is not None:
            parameters["reasoning"] = {"effort": request.settings.thinking_effort}
        if request.stable_messages:
            stable = ascii((request.schema_json, request.messages[: request.stable_messages]))
            parameters["prompt_cache_key"] = hashlib.sha256(stable.encode()).hexdigest()[:32]
        return parameters


def _content(message: Message) -> str | list[Json]:
    if not message.images:
        return message.content
    images = [
        {"type": "input_image", "image_url": data_url(image), "detail": "auto"}
        for image in message.images
    ]
    return [*images, {"type": "input_text", "text": message.content}]


def count_tokens(draft: Draft, usage: Json | None, read_as: str, written_as: str) -> None:
    """OpenAI's two APIs report the same counts under two pairs of names."""
    if usage:
        read = usage.get(f"{read_as}_details") or {}
        draft.count(
            input=usage.get(read_as),
            output=usage.get(written_as),
            cache_read=read.get("cached_tokens"),
            cache_write=read.get("cache_write_tokens"),
            reasoning=(usage.get(f"{written_as}_details") or {}).get("reasoning_tokens"),
        )


class _ResponseReader:
    def __init__(self, draft: Draft) -> None:
        self._draft = draft
        self._commentary: set[str] = set()
        self._final: Json | None = None

    def event(self, event: Json) -> None:
        match event.get("type"):
            case "response.output_item.added" if event["item"].get("phase") == "commentary":
                self._commentary.add(event["item"]["id"])
            case "response.output_text.delta" if event.get("item_id") not in self._commentary:
                self._draft.add(event["delta"])
            case (
                "response.output_text.delta"
                | "response.reasoning_summary_text.delta"
                | "response.reasoning_text.delta"
            ):
                self._draft.add_reasoning(event["delta"])
            case "response.completed" | "response.incomplete" | "response.failed":
                self._final = event["response"]
            case "error":
                raise reported({"code": event.get("code"), "message": event.get("message")})

    def whole(self, body: Json) -> bool:
        self._final = body
        return body.get("object") == "response"

    def finish(self) -> None:
        final, draft = self._final, self._draft
        if final is None:
            raise failure("incomplete_stream")
        draft.note(final)
        count_tokens(draft, final.get("usage"), "input_tokens", "output_tokens")
        parts = [
            part
            for item in final.get("output") or ()
            if item["type"] == "message" and item.get("phase") != "commentary"
            for part in item["content"]
        ]
        draft.settle("".join(part.get("text") or part.get("refusal") or "" for part in parts))
        if any(part["type"] == "refusal" for part in parts):
            raise failure("refusal", draft.text)
        if final.get("error"):
            raise reported(final)
        reason = (final.get("incomplete_details") or {}).get("reason")
        if reason == "max_output_tokens":
            raise truncated(draft.request)
        if reason == "content_filter":
            raise failure("content_filter")
        if final.get("status") != "completed":
            raise failure("provider_error", f"it stopped with {reason or final.get('status')}")
