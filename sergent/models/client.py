"""The contract between a Run and a model."""

from decimal import Decimal
from typing import Literal, Protocol

import attrs

from sergent.models.request import ModelRequest

DeltaKind = Literal["text", "reasoning", "message"]


@attrs.frozen(kw_only=True)
class ModelIdentity:
    """Which model answered a call, and through which SDK.

    Attributes:
        provider: The provider's name, such as `anthropic`.
        model: The model's name, as the provider reported it if it did.
        sdk_package: The Python package that made the request.
        sdk_version: That package's version.
    """

    provider: str
    model: str
    sdk_package: str | None = None
    sdk_version: str | None = None


@attrs.frozen(kw_only=True)
class Tokens:
    """The token counts of one model call. `None` means that the provider did not report one.

    Attributes:
        input: All tokens of the prompt, including `cache_read` and `cache_write`.
        output: All tokens of the reply, including `reasoning`.
        cache_read: Input tokens that were read from the provider's prompt cache.
        cache_write: Input tokens that were written to it.
        reasoning: Output tokens that the model spent on thinking.
    """

    input: int
    output: int
    cache_read: int | None = None
    cache_write: int | None = None
    reasoning: int | None = None


@attrs.frozen(kw_only=True)
class ModelReply:
    """A model's answer, and what it cost. `None` means unknown.

    Attributes:
        text: The model's text, not yet decoded.
        identity: Which model answered.
        tokens: The call's token counts.
        cost: The call's cost in US dollars.
        request_id: The provider's ID for the request.
        cached: True if no model was called. `tokens` and `cost` are then those of the original
            call, and are not added to a Run's usage.
    """

    text: str
    identity: ModelIdentity | None = None
    tokens: Tokens | None = None
    cost: Decimal | None = None
    request_id: str | None = None
    cached: bool = False


class ModelError(Exception):
    """Raised by a model client when a call gives no usable reply.

    The Run then fails with the same kind and message. Each argument is also an attribute.

    Args:
        kind: A stable name for the failure, such as `rate_limited` or `refusal`.
        message: The cause and the remedy, for people.
        retryable: Whether the same request may succeed later.
        retry_after: How many seconds the provider asked to wait, if it did.
        reply: Whatever text, tokens and cost did arrive, for the record.
    """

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
    """What a model client reports to during a call. Use it only from the call's own task."""

    def delta(self, text: str, kind: DeltaKind = "text") -> None:
        """Report the next piece of streamed text.

        Args:
            text: The new piece only.
            kind: `text` for the reply, or `reasoning` for a summary of the model's thinking.
                `message` is for the words to the user that Sergent finds in a reply.
        """

    def attempt_failed(self, error: ModelError) -> None:
        """Report that an attempt failed and will be retried. Raise the last failure instead.

        Args:
            error: Why the attempt failed.
        """

    def attempt_started(self) -> None:
        """Report that a request is being sent. A client that never waits or retries need not."""


class ModelClient(Protocol):
    """The protocol of a Run's `model`. Many Runs may call one client at the same time."""

    @property
    def name(self) -> str:
        """The name in records, such as `anthropic/claude-sonnet-5-5`."""

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        """Ask the model for one JSON object. Cancellation must interrupt the call.

        Args:
            request: The messages, the schema of the reply, and the settings.
            listener: Is told of each attempt, and of the text as it arrives.

        Returns:
            The model's text, with its tokens and cost where they are known.

        Raises:
            ModelError: The call gave no usable reply.
        """
