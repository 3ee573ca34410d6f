"""Turns a provider's error into a `ModelError` with a stable kind and a remedy in its message."""

import contextlib
import email.utils
import time
from collections.abc import Mapping
from typing import Any

from sergent.models.client import ModelError
from sergent.models.request import ModelRequest

_TRANSIENT = {
    "incomplete_stream",
    "invalid_response",
    "provider_unavailable",
    "rate_limited",
    "timeout",
}

_ADVICE = {
    "out_of_credit": "The account is out of credit or over its spending limit. Add credit or "
    "raise the limit.",
    "invalid_credentials": "The provider did not accept the key. Check it and its permissions.",
    "model_not_found": "The provider does not know this model. Check its name and the base URL.",
    "limit_exceeded": "The prompt is too large for this model. Show it less with view=, send "
    "fewer messages, or lower ModelSettings(max_output_tokens=).",
    "content_filter": "The provider's content filter stopped the call. Reword the request.",
    "refusal": "The model refused. Reword the request.",
    "rate_limited": "The provider's rate limit was reached. Try later, or lower "
    "max_concurrent_calls.",
    "provider_unavailable": "The provider is overloaded or failing. Try later.",
    "timeout": "The call timed out. Try again, or raise ModelSettings(timeout_seconds=).",
    "incomplete_stream": "The reply broke off before its end. Try again.",
    "invalid_response": "The model could not fit its reply to the schema. Try again, and check "
    "that the Operations can express the request.",
    "provider_error": "The provider gave no completion.",
}

# Error codes and types, most specific first. They override the status: a 429 may mean that the
# money ran out, and an error in mid-stream comes under a 200.
_LABELS = {
    "out_of_credit": {
        "billing_error",
        "contract_spend_limit_reached",
        "credit_balance_exhausted",
        "enforced_spend_limit_reached",
        "insufficient_quota",
        "linked_organization_spend_limit_reached",
        "organization_spend_limit_exceeded",
        "organization_usage_limit_exceeded",
        "project_spend_limit_exceeded",
    },
    "limit_exceeded": {"context_length_exceeded", "exceed_context_size_error", "request_too_large"},
    "content_filter": {
        "bio_policy",
        "content_filter",
        "content_policy_violation",
        "cyber_policy",
        "image_content_policy_violation",
        "invalid_prompt",
        "misalignment_policy_violation",
    },
    "invalid_response": {"json_validate_failed"},  # Groq's 400 for a reply that missed its schema
    "invalid_credentials": {"authentication_error", "invalid_api_key", "permission_error"},
    "model_not_found": {"model_not_found", "not_found_error"},
    "rate_limited": {"rate_limit_error", "rate_limit_exceeded", "slow_down"},
    "timeout": {"timeout_error"},
    "provider_unavailable": {"overloaded_error", "server_is_overloaded"},
}
# Gateways put these on errors of any sort, so they count only where no status says more.
_VAGUE_LABELS = {"api_error", "server_error"}

# These come with a code that says nothing, or the wrong thing. Only the wording tells them apart.
_PHRASES = {
    "credit balance is too low": "out_of_credit",  # Anthropic
    "specified api usage limits": "out_of_credit",  # Anthropic
    "prompt is too long": "limit_exceeded",  # Anthropic
    "input is too long": "limit_exceeded",  # Bedrock
    "the input token count": "limit_exceeded",  # Gemini
    "maximum context length": "limit_exceeded",  # vLLM, OpenRouter, Mistral
    "context length is only": "limit_exceeded",  # vLLM
    "maximum model length": "limit_exceeded",  # vLLM
    "request too large": "limit_exceeded",  # OpenAI's 429 for more than a whole minute's tokens
    "pass a valid api key": "invalid_credentials",  # Gemini
    "api key expired": "invalid_credentials",  # Gemini
    "model identifier is invalid": "model_not_found",  # Bedrock
}

_STATUSES = {
    401: "invalid_credentials",
    402: "out_of_credit",
    403: "invalid_credentials",
    404: "model_not_found",
    408: "timeout",
    409: "provider_unavailable",
    413: "limit_exceeded",
    429: "rate_limited",
}


def failure(kind: str, detail: object = None) -> ModelError:
    message = f"{_ADVICE[kind]} ({detail})" if detail else _ADVICE[kind]
    return ModelError(kind, message, retryable=kind in _TRANSIENT)


def unreachable(url: object, cause: str) -> ModelError:
    advice = "Check the URL and the network, and that the server is running."
    message = f"No answer came from {url} ({cause}). {advice}"
    return ModelError("provider_unavailable", message, retryable=True)


def truncated(request: ModelRequest, *, context_full: bool = False) -> ModelError:
    if context_full:
        why = "the model's context window is full. Show it less with view=, or send fewer messages"
    else:
        why = (
            f"it may have {request.settings.max_output_tokens} tokens, thinking included. "
            "Raise ModelSettings(max_output_tokens=)"
        )
    return ModelError("truncated", f"The reply was cut off: {why}.")


def is_unbilled(status: int) -> bool:
    """Whether an error's status shows that the request was turned away before any work."""
    return (400 <= status < 500 and status != 408) or status in (503, 529)


def reported(
    body: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> ModelError:
    """The failure that an error response, an error event or a gateway's error body stands for."""
    if isinstance(body, list) and body:  # Google wraps its error in a list
        body = body[0]
    if isinstance(body, Mapping):
        body = body.get("error") or body
    fields: Mapping[str, Any] = body if isinstance(body, Mapping) else {"message": body}
    named = (fields.get(key) for key in ("error_code", "code", "type"))
    labels = [label for label in named if isinstance(label, str)]
    said = str(fields.get("message") or body or "no details")
    if isinstance(details := fields.get("metadata"), Mapping):  # OpenRouter's
        if "flagged_input" in details or details.get("error_type") == "content_policy_violation":
            labels.append("content_policy_violation")
        if details.get("raw"):  # the words of the provider behind it
            said += f": {details['raw']}"
    if status == 200 and type(fields.get("code")) is int:  # a gateway's copy of the real status
        status = fields["code"]
    source = dict.fromkeys(labels if status == 200 else [f"HTTP {status}", *labels])
    error = failure(_kind(labels, said, status), ": ".join([*source, said]))
    if headers is not None:
        error.retry_after = _retry_after(headers)
        verdict = headers.get("x-should-retry")
        if verdict in ("true", "false") and error.kind not in ("out_of_credit", "limit_exceeded"):
            error.retryable = verdict == "true"
    return error


def _kind(labels: list[str], said: str, status: int) -> str:
    for phrase, kind in _PHRASES.items():
        if phrase in said.lower():
            return kind
    for kind, known in _LABELS.items():
        if known.intersection(labels):
            return kind
    if status >= 500 or (status == 200 and _VAGUE_LABELS.intersection(labels)):
        return "provider_unavailable"
    return _STATUSES.get(status, "provider_error")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for header, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with contextlib.suppress(ValueError):
            return max(0.0, float(headers.get(header, "")) / per_second)
    with contextlib.suppress(ValueError):
        until = email.utils.parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, until.timestamp() - time.time())
    return None
