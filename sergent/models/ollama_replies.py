"""Reads Ollama's replies: one JSON object on each line, and errors that have no codes."""

import re
from typing import Any

import anyio.lowlevel

from sergent.models.client import ModelError
from sergent.models.failures import failure, reported, truncated
from sergent.models.partial_reply import PartialReply
from sergent.models.sdk_adapter import Json, ResponseReader, read_whole

_MORE_ROOM = (
    'Enlarge it with OLLAMA_CONTEXT_LENGTH on the server or ModelSettings(extra={"num_ctx": ...}), '
    "up to the model's own limit. Or show the model less with view=, or send fewer messages."
)

# Ollama's words, and the kind and remedy that they stand for. No retry mends any of these,
# though it gives some a 500.
_WORDINGS = {
    r"(exceeds|longer than) the (available )?context (length|size)": (
        "limit_exceeded",
        f"The prompt does not fit Ollama's context window. {_MORE_ROOM}",
    ),
    r"model \S+ not found": (
        "model_not_found",
        "Ollama does not have this model. See `ollama list`, or get it with `ollama pull`.",
    ),
    r"does not support thinking|invalid think value[^)]*\)?": (
        "provider_error",
        "Ollama refused the thinking_effort. Change it, or leave it out.",
    ),
    r"option \S+ must be of type \w+": (
        "provider_error",
        "Ollama refused an option. Correct it in ModelSettings(extra=).",
    ),
    r"requires more system memory": (
        "provider_error",
        "The model does not fit in memory. Use a smaller one, or a smaller num_ctx.",
    ),
}


def explained(error: ModelError) -> ModelError:
    for wording, (kind, advice) in _WORDINGS.items():
        if found := re.search(wording, error.message):
            return ModelError(kind, f"{advice} ({found[0]})")
    return error


async def read_lines(response: Any, reader: ResponseReader) -> None:
    # Not `aiter_lines`, which also breaks at characters that a JSON string may hold.
    rest = b""
    async for chunk in response.aiter_bytes():
        *lines, rest = (rest + chunk).split(b"\n")
        for line in lines:
            if line.strip():
                read_whole(line, reader)
            await anyio.lowlevel.checkpoint_if_cancelled()  # buffered lines never wait
    if rest.strip():
        read_whole(rest, reader)
    reader.finish()


class ChatReader:
    def __init__(self, reply: PartialReply, most_tokens: int | None) -> None:
        self._reply = reply
        self._most_tokens = most_tokens or -1  # Ollama's own value for no cap
        self._last: Json | None = None

    def event(self, event: Json) -> None:
        if event.get("error"):
            # With no status, it is the model's process that failed after the reply began.
            raise reported(event, event.get("status", 500))
        self._reply.note_metadata(event)
        message = event.get("message") or {}
        self._reply.add_reasoning(message.get("thinking"))
        self._reply.add(message.get("content"))
        if event.get("done"):
            self._last = event
            self._reply.set_tokens(
                input=event.get("prompt_eval_count"),
                output=event.get("eval_count"),
                cache_read=event.get("prompt_eval_cached_count"),
            )

    def whole(self, body: Json) -> bool:
        """Read one line, since each has the form of a whole reply."""
        self.event(body)
        return "done" in body

    def finish(self) -> None:
        if self._last is None:
            raise failure("incomplete_stream")
        reason = self._last.get("done_reason")
        if reason == "length" and not 0 < self._most_tokens <= self._last.get("eval_count", 0):
            raise ModelError(
                "truncated", f"The reply was cut off: Ollama's context window is full. {_MORE_ROOM}"
            )
        if reason == "length":
            raise truncated(self._reply.request)
        if reason != "stop":
            raise failure("provider_error", f"it stopped with {reason}")
