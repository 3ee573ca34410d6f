"""A reply while it arrives. Each attempt has its own, so partial text is never carried over."""

from collections.abc import Mapping
from typing import Any

from sergent.models.client import CallListener, ModelError, Tokens
from sergent.models.request import ModelRequest


class PartialReply:
    def __init__(self, request: ModelRequest, listener: CallListener) -> None:
        self.request = request
        self.model: str | None = None
        self.request_id: str | None = None
        self.tokens: Tokens | None = None
        self.price_context: dict[str, str] = {}
        """What else sets the price, such as the service tier."""
        self.unbilled = False
        """True when it is certain that the provider did no work."""
        self.amended = False
        """True when the request was refused, and the next attempt sends it in another form."""
        self._listener = listener
        self._parts: list[str] = []
        self._size = 0

    @property
    def text(self) -> str:
        return "".join(self._parts)

    def add(self, text: str | None) -> None:
        if not text:
            return
        self._keep(text)
        self._listener.delta(text)

    def set_final_text(self, text: str) -> None:
        """Replace the streamed pieces with the whole text, unless that is empty."""
        if not self._parts:
            self.add(text)
        elif text:
            self._parts, self._size = [], 0
            self._keep(text)

    def _keep(self, text: str) -> None:
        self._size += len(str.encode(text, "utf-8", "surrogatepass"))
        if self._size > self.request.max_reply_bytes:
            self._parts.clear()
            raise ModelError(
                "limit_exceeded",
                f"The reply is longer than the limit of {self.request.max_reply_bytes:,} bytes. "
                "Ask for less in one Run, or raise sg.Limits(max_reply_bytes=...).",
            )
        self._parts.append(text)

    def add_reasoning(self, text: object) -> None:
        if text and isinstance(text, str):
            self._listener.delta(text, "reasoning")

    def note_metadata(self, fields: Mapping[str, Any]) -> None:
        """Keep the model's name and the service tier, if a response or its usage gives them."""
        self.model = fields.get("model") or self.model
        for key in ("service_tier", "speed"):
            if isinstance(fields.get(key), str):
                self.price_context[key] = fields[key]

    def set_tokens(self, **counts: Any) -> None:
        """Keep the final token counts, given by the names in `Tokens`, if there are any."""
        known = {name: n for name, n in counts.items() if type(n) is int and n >= 0}
        if "input" in known and "output" in known:
            self.tokens = Tokens(**known)
