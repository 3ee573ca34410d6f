"""A request in pydantic-ai's terms."""

from collections.abc import Iterator
from typing import Any, cast

import pydantic_ai as ai
from pydantic_ai.models import Model, ModelRequestParameters
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel
from pydantic_ai.output import OutputObjectDefinition, StructuredOutputMode
from pyrsistent import thaw

from sergent.models import lowering
from sergent.models.request import Message, ModelRequest


def message_for(message: Message) -> ai.ModelMessage:
    if message.role == "assistant":
        return ai.ModelResponse([ai.TextPart(message.content)])
    if message.role == "system":
        return ai.ModelRequest([ai.SystemPromptPart(message.content)])
    images = [ai.BinaryContent(image.data, media_type=image.media_type) for image in message.images]
    prompt = ai.UserPromptPart([*images, message.content] if images else message.content)
    return ai.ModelRequest([prompt])


def output_modes(model: Model) -> list[StructuredOutputMode]:
    """The ways to ask this model for JSON, best first."""
    profiles = [member.profile for member in _members(model)]
    modes: list[StructuredOutputMode] = []
    if all(profile.get("supports_json_schema_output", False) for profile in profiles):
        modes.append("native")
    if all(profile.get("supports_tools", True) for profile in profiles):
        modes.append("tool")
    return [*modes, "prompted"]


def parameters_for(request: ModelRequest, mode: StructuredOutputMode) -> ModelRequestParameters:
    # pydantic-ai lowers a schema for hosted providers, but not for a llama.cpp server.
    name, schema = request.schema_name, lowering.for_grammar(request)
    if mode == "tool":
        tool = ai.ToolDefinition(
            name=name,
            description="Give your whole reply, in one call.",
            parameters_json_schema=schema,
            kind="output",
            strict=False,  # this is also the way round a schema that is too large to enforce
        )
        return ModelRequestParameters(
            output_mode=mode, output_tools=[tool], allow_text_output=False
        )
    output = OutputObjectDefinition(schema, name=name, strict=mode == "native")
    return ModelRequestParameters(output_mode=mode, output_object=output)


def settings_for(request: ModelRequest, model: Model) -> ai.ModelSettings:
    given, members = request.settings, list(_members(model))
    extra: dict[str, Any] = dict(thaw(given.extra))
    settings: dict[str, Any] = {"max_tokens": given.max_output_tokens}
    if given.thinking_effort is not None:
        settings["thinking"] = False if given.thinking_effort == "none" else given.thinking_effort
    preferred: dict[str, Any] = {"timeout": given.timeout_seconds, "max_retries": 0}
    headers = [(member.settings or {}).get("extra_headers", {}) for member in members]
    # A Model's one pool serves every event loop, and a connection that one loop left open would
    # fail in the next.
    if all(own == headers[0] for own in headers):  # ours replace every member's own
        preferred["extra_headers"] = {"Connection": "close", **headers[0]}
    for name, value in preferred.items():
        if not any(name in member.unsupported_settings for member in members):  # or it warns
            settings[name] = value
    if "extra_headers" in extra:
        extra["extra_headers"] = settings.get("extra_headers", {}) | extra["extra_headers"]
    return cast(ai.ModelSettings, settings | extra)


def keys_of(model: Model) -> list[str]:
    """The API keys that its SDK clients show, without placeholders such as "x"."""
    clients = [getattr(member, "client", None) for member in _members(model)]
    # google-genai has no public way to its key. If this name goes, that key is not masked.
    clients += [getattr(client, "_api_client", None) for client in clients]
    keys = [getattr(client, "api_key", None) for client in clients]
    return [key for key in keys if isinstance(key, str) and len(key) >= 8]


def _members(model: Model) -> Iterator[Model]:
    """The models that may answer for this one."""
    if isinstance(model, FallbackModel):
        for member in model.models:
            yield from _members(member)
    elif isinstance(model, WrapperModel):
        yield from _members(model.wrapped)
    else:
        yield model
