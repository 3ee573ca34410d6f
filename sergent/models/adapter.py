"""What every client does around a request: limit concurrency, time it, price it and retry it.

A subclass supplies only `_prepare`, which gives the function that makes one attempt.
"""

import itertools
import re
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from decimal import Decimal
from typing import ClassVar

import anyio
import attrs

from sergent.models.client import CallListener, ModelError, ModelIdentity, ModelReply, Tokens
from sergent.models.failures import failure
from sergent.models.partial_reply import PartialReply
from sergent.models.request import ModelRequest
from sergent.models.retry import RetryPolicy, checked_policy, wait_before_retry
from sergent.models.slots import Slots

_MESSAGE_LIMIT = 1000
_URL_PASSWORD = re.compile(r"(?<=://)[^/\s]+@")


@attrs.frozen(kw_only=True)
class PreparedCall:
    """A request that is ready to send, as many times as it takes."""

    attempt: Callable[[PartialReply], Awaitable[None]]
    cost: Callable[[PartialReply], Decimal | None]
    sdk_version: str
    secret: str | None = attrs.field(default=None, repr=False)


def unbilled(error: ModelError, identity: ModelIdentity | None = None) -> ModelError:
    """Mark a failure that came before any request, so that its cost is zero and not unknown."""
    nothing = Tokens(input=0, output=0)
    error.reply = ModelReply(text="", identity=identity, tokens=nothing, cost=Decimal(0))
    return error


class Adapter(ABC):
    _provider: ClassVar[str]
    _sdk_package: ClassVar[str]

    def __init__(self, model: str, retry: RetryPolicy, max_concurrent_calls: int) -> None:
        if not isinstance(model, str) or not model.strip():
            raise ValueError(f"{type(self).__name__} needs the name of a model, not {model!r}.")
        self._model = model
        self._retry = checked_policy(retry)
        self._slots = Slots(max_concurrent_calls)

    @property
    def name(self) -> str:
        """The name that records show, as `provider/model`."""
        return f"{self._provider}/{self._model}"

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self._model!r})"

    @abstractmethod
    async def _prepare(self, request: ModelRequest) -> PreparedCall:
        """Do what comes before the first attempt and is not timed, such as loading the SDK."""

    async def complete(self, request: ModelRequest, listener: CallListener, /) -> ModelReply:
        """Ask the model, and try again after a transient failure if the retry policy allows.

        Args:
            request: The messages, the schema of the reply, and the settings.
            listener: Is told of each attempt, and of the text as it arrives.

        Returns:
            The model's text, with its tokens and cost where they are known.

        Raises:
            ModelError: No attempt gave a usable reply. Its `kind` says why.
        """
        try:
            call = await self._prepare(request)
        except ModelError as error:
            unbilled(error, ModelIdentity(provider=self._provider, model=self._model))
            raise
        attempts = itertools.count(1)
        while True:
            reply = PartialReply(request, listener)
            async with self._slots.held():
                listener.attempt_started()
                outcome = await self._attempt(call, reply)
            if isinstance(outcome, ModelReply):
                return outcome
            # A request that a fallback has changed is sent at once, and uses up no retry.
            wait = 0 if reply.amended else wait_before_retry(self._retry, outcome, next(attempts))
            if wait is None:
                raise outcome
            listener.attempt_failed(outcome)
            await anyio.sleep(wait)

    async def _attempt(self, call: PreparedCall, reply: PartialReply) -> ModelReply | ModelError:
        """Make one attempt, within the time limit.

        A failure is returned as a new error. If it were raised here, Python would chain the SDK's
        exception to it, and that may hold the key.
        """
        seconds = reply.request.settings.timeout_seconds
        try:
            with anyio.move_on_after(seconds):
                await call.attempt(reply)
                return self._finished_reply(call, reply)
            raise failure("timeout", f"no complete reply in {seconds:g} s")
        except ModelError as error:
            return ModelError(
                error.kind,
                _sanitized(f"{self.name}: {error.message}", call.secret),
                retryable=error.retryable or reply.amended,
                retry_after=error.retry_after,
                reply=self._finished_reply(call, reply),
            )

    def _finished_reply(self, call: PreparedCall, reply: PartialReply) -> ModelReply:
        return ModelReply(
            text=reply.text,
            identity=ModelIdentity(
                provider=self._provider,
                model=str(reply.model or self._model),
                sdk_package=self._sdk_package,
                sdk_version=call.sdk_version,
            ),
            tokens=Tokens(input=0, output=0) if reply.unbilled else reply.tokens,
            cost=Decimal(0) if reply.unbilled else call.cost(reply),
            request_id=reply.request_id,
        )


def _sanitized(message: str, secret: str | None) -> str:
    """Make one short printable line with no key in it. A server may echo headers or whole pages."""
    if secret:
        # A placeholder such as "x" is hidden where it stands alone, not inside other words.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"\b{re.escape(secret)}\b"
        message = re.sub(pattern, "[key]", message)
    line = " ".join(_URL_PASSWORD.sub("", message).split())
    if len(line) > _MESSAGE_LIMIT:
        line = line[:_MESSAGE_LIMIT] + "..."
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in line)
