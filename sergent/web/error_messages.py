"""What a client is told of a failure.

A message can quote the Scene, a prompt, a provider's answer or a query, and metadata can hold a
traceback. So a client gets the kind and a fixed sentence, and metadata never. The exception is a
refusal that the application worded itself, for a principal who sees the whole Scene.
"""

from collections.abc import Callable

from sergent.errors import Failure, Reject
from sergent.web.refusals import Refusal
from sergent.web.responses import Json, log
from sergent_observability import RunError

_BAD_REPLY = "The model's reply could not be used. Try again."
_MODEL_REFUSED = "The model would not answer. Reword the request."
_FAILED = "The request failed on the server. Try again later."
_CONFIGURATION_ERRORS = (
    "missing_credentials",
    "invalid_credentials",
    "model_not_found",
    "out_of_credit",
    "no_route",
)
_MISCONFIGURED = (
    "The server's model is not set up correctly, so trying again will not help. "
    "The server's log has the cause."
)
_TOO_MANY_ROWS = (
    "That would read too many rows of a table (max_rows_read). "
    "The server has to ask for fewer, with find(where, limit=...)."
)
_STORE_DAMAGED = (
    "The Scene has been deleted from its store, or the store is damaged. "
    "The server's log has the cause."
)
_SENTENCES = {
    "store_damaged": _STORE_DAMAGED,
    "validation_error": "The change is not allowed.",
    "forbidden": "You are not allowed to do that.",
    "approval_required": "The change needs an approval, and this server asks for none.",
    "declined": "The change was not approved, and nothing was committed.",
    "cancelled": "The Run was cancelled, and nothing was committed.",
    "timeout": "The Run took too long, and nothing was committed. Try again.",
    "merge_conflict": "Something that this change depends on has changed. Look and try again.",
    "stale_patch": "The Scene has changed since the Run began. Try again.",
    "patch_expired": "The Scene has changed too much since the Run began. Try again.",
    "patch_validation": "What the request is about is no longer there.",
    "history_expired": "That revision is older than the history that is kept.",
    "no_target": "Nothing in the Scene fits this request. Say what it is about.",
    "limit_exceeded": "The request, or the model's reply, is too large. Ask for less.",
    "invalid_response": _BAD_REPLY,
    "schema_validation_failed": _BAD_REPLY,
    "truncated": _BAD_REPLY,
    "refusal": _MODEL_REFUSED,
    "content_filter": _MODEL_REFUSED,
    "provider_unavailable": "The model cannot be reached. Try again later.",
    "commit_unknown": "It is not known whether the change was committed. Look at the history.",
}
_STATUSES = {
    "forbidden": 403,
    "merge_conflict": 409,
    "history_expired": 410,
    "limit_exceeded": 413,
    "validation_error": 422,
    "store_unavailable": 503,
    "store_damaged": 503,
    "commit_unknown": 503,
}
_WORDED_SERVER_FAULTS = ("provider_unavailable", "commit_unknown", "store_damaged")


def error_of(failure: Failure) -> RunError:
    return RunError(failure.kind, failure.message, failure.metadata)


def stock_error(error: RunError) -> Json:
    return {"kind": error.kind, "message": sentence_for(error, sees_all=False)}


def refusal_for(raised: Exception, describe: Callable[[RunError], Json] = stock_error) -> Refusal:
    """Turn any exception into a response that is safe to send, and log it if it is a 5xx."""
    if isinstance(raised, Refusal):
        return raised
    error = error_of(raised) if isinstance(raised, Failure) else RunError("internal_error", "")
    status = _STATUSES.get(error.kind, 422 if isinstance(raised, Reject) else 500)
    if status >= 500:
        log.error("A request failed.", exc_info=raised)
    return Refusal(status, **describe(error))


def is_server_fault(error: RunError) -> bool:
    """Tell whether a Run's error should be logged for the server's operator."""
    return error.kind not in _SENTENCES or error.kind in _WORDED_SERVER_FAULTS


def sentence_for(error: RunError, *, sees_all: bool) -> str:
    """Return the message for a client. `sees_all` says that nothing is hidden from them."""
    if sees_all:
        refusal = error.metadata.get("validation_error") if error.kind == "merge_conflict" else None
        if error.kind == "validation_error":
            return error.message
        if refusal and refusal["kind"] == "validation_error":
            return f"The change no longer holds on the current Scene. {refusal['message']}"
    if error.metadata.get("limit") == "max_rows_read":
        return _TOO_MANY_ROWS
    return _SENTENCES.get(
        error.kind, _MISCONFIGURED if error.kind in _CONFIGURATION_ERRORS else _FAILED
    )
