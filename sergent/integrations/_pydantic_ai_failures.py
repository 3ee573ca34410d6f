"""From pydantic-ai's exceptions and finish reasons to Sergent's kinds."""

from collections.abc import Iterable

from pydantic_ai import ModelResponse
from pydantic_ai import exceptions as errors

from sergent.models.client import ModelError
from sergent.models.failures import failure, is_unbilled, reported, truncated, unreachable
from sergent.models.partial_reply import PartialReply

# The status does not identify these two, but pydantic-ai knows many providers' words for them.
_KINDS_OVERRIDING_STATUS: dict[type[Exception], str] = {
    errors.ModelQuotaExceededError: "out_of_credit",
    errors.ModelContextWindowExceededError: "limit_exceeded",
}
_KINDS: dict[type[Exception], str] = {
    **_KINDS_OVERRIDING_STATUS,
    errors.ModelAuthenticationError: "invalid_credentials",
    errors.ModelNotFoundError: "model_not_found",
    errors.ModelRateLimitError: "rate_limited",
    errors.ModelTimeoutError: "timeout",
    errors.ModelRequestTimeout: "timeout",
    errors.ModelUnavailableError: "provider_unavailable",
    errors.ModelServerError: "provider_unavailable",
    errors.ModelConnectionError: "provider_unavailable",
    errors.ModelEmptyResponseError: "incomplete_stream",
    errors.ContentFilterError: "content_filter",
}


def translated(error: BaseException, keys: Iterable[str]) -> ModelError:
    """Make a `ModelError`, with `keys` masked in its message, since a server may echo one."""
    if isinstance(error, BaseExceptionGroup):  # every member of a FallbackModel failed
        return translated(error.exceptions[-1], keys)
    found = _classified(error)
    message = found.message
    for key in keys:
        message = message.replace(key, "[key]")
    wait = found.retry_after or getattr(error, "retry_after", None)
    return ModelError(found.kind, message, retryable=found.retryable, retry_after=wait)


def _classified(error: BaseException) -> ModelError:
    kind = next((kind for cls, kind in _KINDS.items() if isinstance(error, cls)), "provider_error")
    if isinstance(error, errors.ModelHTTPError) and kind not in _KINDS_OVERRIDING_STATUS.values():
        ours = reported(error.body, error.status_code, error.headers)
        if ours.kind != "provider_error":
            return ours
    if kind == "provider_unavailable" and isinstance(error, errors.ModelConnectionError):
        if error.phase == "read":
            return failure("incomplete_stream", error)
        return unreachable("the provider", str(error))
    if isinstance(error, RuntimeError) and "Event loop is closed" in str(error):
        return unreachable("the provider", "the connection was opened by an earlier event loop")
    return failure(kind, f"{type(error).__name__}: {error}")


def did_no_work(error: BaseException) -> bool:
    """Whether it is certain that nothing was billed."""
    if isinstance(error, errors.ModelHTTPError):
        status = error.status_code
        return not error.in_stream and (status < 400 or is_unbilled(status))
    return isinstance(error, errors.ModelConnectionError) and error.phase in ("pool", "connect")


def check_ending(response: ModelResponse, reply: PartialReply) -> None:
    details = response.provider_details or {}
    reason, own_word = response.finish_reason, details.get("finish_reason")
    if "refusal" in details or own_word == "refusal":
        raise failure("refusal", details.get("refusal") or reply.text)
    if reason == "content_filter":
        raise failure("content_filter", own_word)
    if reason == "length":
        raise truncated(reply.request, context_full=own_word == "model_context_window_exceeded")
    if reason == "error":  # such as a reply that left its schema, which the next may not
        raise failure("invalid_response", f"it stopped with {own_word or 'an error'}")
    if own_word and reason is None:
        raise failure("provider_error", f"it stopped with {own_word}")
    if response.state != "complete":
        raise failure("incomplete_stream")
