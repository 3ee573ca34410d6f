"""One model call of a Run: its attempts, its streamed text and what came back."""

from __future__ import annotations

import time
from collections.abc import Mapping
from typing import Any, NamedTuple, Self

import attrs

from sergent.errors import Failure
from sergent.lifecycle.pacing import is_crowded, wait_in_queue
from sergent.models.client import DeltaKind, ModelClient, ModelError, ModelReply
from sergent.models.request import ModelRequest
from sergent.models.usage import Usage, usage_of
from sergent.proposals.limits import Limits
from sergent.proposals.strict_json import check_size, parse_object
from sergent.tuples import new_tuple
from sergent.waiting import Signal
from sergent_observability import RunError, Stage


class Delta(str):
    """A piece of a model's streamed text. It is a `str` with three more attributes.

    Attributes:
        kind: `"text"` for the raw reply, `"reasoning"` for the model's reasoning, or `"message"`
            for the closing message of a Run of several rounds, as plain prose.
        stage: The stage of the model call, `"intent_call"` or `"plan_call"`.
        attempt: The number of the attempt at that stage, from 1. When it rises, discard the earlier
            pieces of that stage.
    """

    kind: DeltaKind
    stage: Stage
    attempt: int

    @classmethod
    def _make(cls, text: str, kind: DeltaKind, stage: Stage, attempt: int) -> Self:
        delta = cls(text)
        vars(delta).update(kind=kind, stage=stage, attempt=attempt)
        return delta

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("A Delta is read-only.")


class Attempt(NamedTuple):
    started_at: float
    finished_at: float
    error: RunError | None
    reply: ModelReply | None


Piece = tuple[str, DeltaKind, Stage, int]
"""The fields of a `Delta`, which is built only if someone reads it."""


class ModelCall:
    """Makes one call, and keeps it for the record.

    It is the `CallListener` that the client gets.
    """

    model_name = ""
    reply: ModelReply | None = None
    raw: str | None = None
    parsed: dict[str, Any] | None = None
    with_keys: Mapping[str, Any] | None = None
    """`parsed`, with a key in place of each row's label."""
    proposal: object = None
    interrupted = False
    earlier_attempts = 0
    """The attempts of the Run's earlier rounds, since `Delta.attempt` counts across rounds."""
    earlier_messages = 0
    """How many of its messages the previous round sent too. The record leaves those out."""

    def __init__(
        self, request: ModelRequest, stage: Stage, pieces: list[Piece], news: Signal
    ) -> None:
        self.request = request
        self.attempts: list[Attempt] = []
        self.stage = stage
        self._pieces = pieces
        self._news = news
        self._open = True
        self._streamed = False
        self._attempt_began: float | None = time.monotonic()

    def delta(self, text: str, kind: DeltaKind = "text") -> None:
        if self._open and text:
            self._streamed |= kind == "text"
            self._show(text, kind, len(self.attempts) + 1)

    def _show(self, text: str, kind: DeltaKind, attempt: int) -> None:
        if text:
            self._pieces.append((text, kind, self.stage, self.earlier_attempts + attempt))
            if self._news.waiters:
                self._news.notify()

    def attempt_started(self) -> None:
        self._attempt_began = time.monotonic()

    def attempt_failed(self, error: ModelError) -> None:
        self._end_attempt(
            RunError(error.kind, error.message, {"retryable": error.retryable}), error.reply
        )

    def _end_attempt(self, error: RunError | None, reply: ModelReply | None) -> None:
        if self._open:
            now = time.monotonic()
            self.attempts.append(
                new_tuple(Attempt, (self._attempt_began or now, now, error, reply))
            )
            self._attempt_began, self._streamed, self.reply = None, False, reply

    async def ask(self, client: ModelClient, limits: Limits) -> dict[str, Any]:
        """Call the model, and return its reply parsed as a JSON object. Raises `Failure`."""
        self.model_name = client.name
        try:
            reply = await client.complete(self.request, self)
            if not (isinstance(reply, ModelReply) and isinstance(reply.text, str)):
                raise TypeError(
                    f"{type(client).__name__}.complete must return a ModelReply of text."
                )
            if not self._streamed and len(reply.text) <= limits.max_reply_bytes:
                self._show(reply.text, "text", len(self.attempts) + 1)
            self._end_attempt(None, reply)
        except ModelError as error:
            self.attempt_failed(error)
            if error.reply and error.reply.text and error.kind != "limit_exceeded":
                self._keep_text(error.reply.text, limits)
            raise Failure(
                error.message, kind=error.kind, metadata={"retryable": error.retryable}
            ) from error
        except BaseException:
            self.interrupted = True
            raise
        finally:
            self._open = False
        self._keep_text(reply.text, limits)
        if is_crowded():
            await wait_in_queue()
        self.parsed = parse_object(reply.text, limits)
        return self.parsed

    def _keep_text(self, text: str, limits: Limits) -> None:
        check_size(text, limits)
        self.raw = text

    @property
    def usage(self) -> Usage:
        """The total over all attempts, since failed ones may be billed.

        An interrupted attempt makes the cost unknown.
        """
        replies = [attempt.reply for attempt in self.attempts] + [None] * self.interrupted
        return attrs.evolve(sum(map(usage_of, replies), Usage()), calls=1)
