"""One model call, as the text of a Run Record. See `record_text` for the rules of such text."""

from __future__ import annotations

import json
from functools import lru_cache

from sergent.lifecycle.model_call import Attempt, ModelCall
from sergent.lifecycle.record_text import (
    NULL,
    capture,
    captured,
    encoded,
    error_text,
    moment,
    quoted,
    timing,
)
from sergent.models.client import ModelIdentity
from sergent.models.request import Message
from sergent.scene.json_form import json_form


def model_call_text(call: ModelCall, parsed: str, epoch: float) -> str:
    """`parsed` is the text of `call.parsed`, which the caller may have at hand."""
    request, reply, name = call.request, call.reply, encoded(call.model_name)
    attempts = ",".join([_attempt(attempt, epoch) for attempt in call.attempts])
    return (
        f'{{"attempts":[{attempts}],"identity":{_identity(reply.identity if reply else None)},'
        f'"model_name":{name},"payloads":{{"parsed_json":{parsed},'
        f'"parsed_proposal":{_proposal(call, parsed)},"raw_response":{encoded(call.raw)},'
        f'"request":{captured(_request(call, name), "ModelRequest")}}},'
        f'"proposal_schema":{_schema(request.schema_name, request.schema_json)},'
        f'"usage":{_usage(call)}}}'
    )


def _attempt(attempt: Attempt, epoch: float) -> str:
    started_at, finished_at, error, _ = attempt
    took = timing(moment(epoch, started_at), moment(epoch, finished_at))
    if error is None:
        return f'{{"error":null,"retryable":null,"status":"success","timing":{took}}}'
    return (
        f'{{"error":{error_text(error)},"retryable":{encoded(error.metadata["retryable"])},'
        f'"status":"failure","timing":{took}}}'
    )


def _identity(identity: ModelIdentity | None) -> str:
    if identity is None:
        return NULL
    return (
        f'{{"model":{encoded(identity.model)},"provider":{encoded(identity.provider)},'
        f'"sdk_package":{encoded(identity.sdk_package)},'
        f'"sdk_version":{encoded(identity.sdk_version)}}}'
    )


def _proposal(call: ModelCall, parsed: str) -> str:
    if isinstance(call.proposal, tuple):  # a plan, or the calls of a round
        text = encoded(call.with_keys) if call.with_keys else parsed
        return captured(text, call.request.schema_name)
    return NULL if call.proposal is None else capture(call.proposal, type(call.proposal).__name__)


def _request(call: ModelCall, model_name: str) -> str:
    messages = ",".join(map(_message, call.request.messages[call.earlier_messages :]))
    settings = call.request.settings
    return (
        f'{{"messages":[{messages}],"model_name":{model_name},"model_settings":{{'
        f'"max_output_tokens":{encoded(settings.max_output_tokens)},'
        f'"thinking_effort":{encoded(settings.thinking_effort)},'
        f'"timeout_seconds":{encoded(json_form(settings.timeout_seconds))}}}}}'
    )


def _message(message: Message) -> str:
    if not message.images:
        return f'{{"content":{quoted(message.content)},"role":{quoted(message.role)}}}'
    images = [{"media_type": each.media_type, "bytes": len(each.data)} for each in message.images]
    return encoded({"role": message.role, "content": message.content, "images": images})


@lru_cache(maxsize=256)
def _schema(name: str, schema_json: str) -> str:
    """A schema is most of a record, and is the same in every Run."""
    return encoded({"name": name, "json_schema": json.loads(schema_json)})


def _usage(call: ModelCall) -> str:
    if call.reply is None:
        return NULL
    latency = int((call.attempts[-1].finished_at - call.attempts[0].started_at) * 1000)
    return (
        f'{{"latency_ms":{latency},"request_id":{encoded(call.reply.request_id)},'
        f'"tokens":{encoded(_tokens(call.attempts))}}}'
    )


def _tokens(attempts: list[Attempt]) -> dict[str, int] | None:
    """The sum over the attempts that reported any, or `None` if the last one reported none."""
    last = attempts[-1].reply
    if last and last.cached:
        return {"input": 0, "output": 0, "cache_hit": 1}
    if not (last and last.tokens):
        return None
    totals: dict[str, int] = {}
    for tokens in [each.reply.tokens for each in attempts if each.reply and each.reply.tokens]:
        for key in ("input", "output", "cache_read", "cache_write", "reasoning"):
            if (count := getattr(tokens, key)) is not None:
                totals[key] = totals.get(key, 0) + count
    return totals
