"""Reading a Chat Completions reply, in OpenAI's form and in those of the common other servers."""

import re
from typing import Any

from sergent.models.failures import failure, reported, truncated
from sergent.models.openai_responses import count_tokens
from sergent.models.partial_reply import PartialReply
from sergent.models.sdk_adapter import Json

_FINISHED = {"stop", "eos", "eos_token", "end_turn"}
_SERVER_FAILED = {"error", "abort", "aborted", "insufficient_system_resource"}
_TAGGED_REASONING = re.compile(r"<reasoning>(.*?)</reasoning>", re.DOTALL)


class CompletionReader:
    def __init__(self, reply: PartialReply) -> None:
        self._reply = reply
        self._refused = False
        self._thinking = False
        self._reason: str | None = None
        self._closed = False

    def event(self, event: Json) -> None:
        self._read(event, "delta", "message")

    def whole(self, body: Json) -> bool:
        self._read(body, "message", "delta")
        return self._reason is not None

    def _read(self, chunk: Json, *places: str) -> None:
        """Read a chunk, and take its text from the first of `places` that it has.

        Perplexity fills both: one with the new text, and one with all the text so far.
        """
        if chunk.get("object") == "error":  # older vLLM's form, for which the SDK raises nothing
            raise reported(chunk)
        self._reply.note_metadata(chunk)
        usage = chunk.get("usage") or (chunk.get("x_groq") or {}).get("usage")
        for choice in chunk.get("choices") or ():
            if choice.get("index"):  # only the first of several, should `extra` ask for more
                continue
            if choice.get("error"):
                raise reported(choice)
            self._add(next((choice[p] for p in places if choice.get(p) is not None), {}))
            self._reason = choice.get("finish_reason") or self._reason
            usage = usage or choice.get("usage")  # Moonshot's place
        count_tokens(self._reply, usage, "prompt_tokens", "completion_tokens")
        self._closed = bool(usage) and not chunk.get("choices")

    def _add(self, part: Json) -> None:
        self._reply.add_reasoning(part.get("reasoning_content") or part.get("reasoning"))
        self._refused |= bool(part.get("refusal"))
        content = part.get("content") or part.get("refusal") or ""
        if isinstance(content, list):  # Mistral's blocks
            for block in content:
                self._reply.add_reasoning(_text_of(block.get("thinking")))
                self._reply.add(block.get("text"))
        elif ((part.get("extra_content") or {}).get("google") or {}).get("thought"):
            self._reply.add_reasoning(content.removeprefix("<thought>"))
            self._thinking = True
        elif content:
            # Bedrock wraps each piece of reasoning, all of which comes before the reply.
            while (tagged := _TAGGED_REASONING.match(content)) and not self._reply.text:
                self._reply.add_reasoning(tagged[1])
                content = content[tagged.end() :]
            self._reply.add(content.removeprefix("</thought>") if self._thinking else content)
            self._thinking = False

    def finish(self) -> None:
        # Gemini adds its cause, as in "content_filter: RECITATION".
        reason = str(self._reason or "").lower().partition(":")[0]
        # Some gateways give no reason. Their closing count of tokens shows that nothing broke off.
        if not reason and not (self._closed and self._reply.text.rstrip().endswith("}")):
            raise failure("incomplete_stream")
        if self._refused:
            raise failure("refusal", self._reply.text)
        if reason in ("length", "max_tokens", "model_length"):
            raise truncated(self._reply.request, context_full=reason == "model_length")
        if reason == "content_filter":
            raise failure("content_filter", self._reason)
        if reason and reason not in _FINISHED:
            kind = "provider_unavailable" if reason in _SERVER_FAILED else "provider_error"
            raise failure(kind, f"it stopped with {self._reason}")


def _text_of(blocks: Any) -> object:
    return "".join(b.get("text", "") for b in blocks) if isinstance(blocks, list) else blocks
