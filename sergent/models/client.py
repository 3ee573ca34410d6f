"""The contract between a Run and a model."""

from decimal import Decimal
from typing import Literal, Protocol

import attrs

from sergent.models.request import ModelRequest

DeltaKind = Literal["text", "reasoning", "message"]


@attrs.frozen(kw_only=True)
class ModelIdentity:
    """Who answered."""

    provider: str
    model: str
    sdk_package: str | None = None
    sdk_version: str | None = None


@attrs.frozen(kw_only=True)
class Tokens:
    """A call's token counts. `input` includes both cache counts, and `output` the reasoning."""

    input: int
    output: int
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None


@attrs.frozen(kw_only=True)
class ModelReply:
    """The model's text, untouched, and what it cost. `None` means unknown."""

    text: str
    identity: ModelIdentity | None = None
    tokens: Tokens | None = None
    cost: Decimal | None = None
    request_id: str | None = None
    cached: bool = False
    """True when no model was called. Its tokens and cost, the first call's, add nothing."""


class ModelError(Exception):
    """A call that gave no usable reply. `reply` holds what did arrive, for the record."""

    def __init__(
        self,
        kind: str,
        message: str,
        *,
        retryable: bool = False,
        retry_after: float | None = None,
        reply: ModelReply | None = None,
    ) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message
        self.retryable = retryable
        self.retry_after = retry_after
        self.reply = reply

    def __str__(self) -> str:
        return self.message


class CallListener(Protocol):
    """Hears a call while it runs. Use it only from the task that awaits the call."""

    def delta(self, text: str, kind: DeltaKind = "text") -> None:
        """Some more of the reply, or of the summary of the model's reasoning."""

    def attempt_failed(self, error: ModelError) -> None:
        """The attempt under way failed and will be retried. The last failure is raised instead."""

    def attempt_started(self) -> None:
        """A request leaves now. A client that never waits or retries need not say so."""


class ModelClient(Protocol):
    """Anything that can answer a request. It may be called by many Runs at once."""

    @property
    def name(self) -> str:
        """The name in records, such as `anthropic/claude-sonnet-5-5`."""

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        """Return the reply or raise `ModelError`. Cancellation must interrupt the call."""
