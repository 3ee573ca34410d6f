"""One turn of a session: as it is kept, as its caller gets it, and as the model is told of it."""

from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from typing import Annotated, Any, TypeVar

import attrs
from pydantic import BaseModel, PlainSerializer, PlainValidator

from sergent.authority.call import text_of
from sergent.errors import InvalidPatch, Reject
from sergent.flows.recap import Recap, as_messages, recap_of
from sergent.flows.result import FlowResult, decided_by, total_usage
from sergent.lifecycle.result import RunResult, facts_of
from sergent.models.request import Message
from sergent.models.usage import Usage
from sergent.proposals.intent import I
from sergent.proposals.lookup import Citation
from sergent.scene.paths import ABSENT
from sergent.scene.shapes import fork
from sergent.session.interrupted import deciding_run

S = TypeVar("S")

HISTORY_CHARS = 20_000
"""The default room for earlier turns in a prompt. One turn's `found` may take half of it."""
_BRIEF_REQUEST = 200
_BRIEF_OPERATIONS = 10


class _UsageFields(BaseModel, defer_build=True):
    calls: int
    cached_calls: int
    input_tokens: int | None
    output_tokens: int | None
    cost: Decimal | None


class _CitationFields(BaseModel, defer_build=True):
    source: str
    quote: str


def _read_as(cls: type, fields: type[BaseModel]) -> PlainValidator:
    """Return a validator that builds the attrs class `cls`, which pydantic cannot do itself."""
    return PlainValidator(
        lambda given: given if isinstance(given, cls) else cls(**dict(fields.model_validate(given)))
    )


_AS_DICT = PlainSerializer(lambda value: attrs.asdict(value))
StoredUsage = Annotated[Usage, _read_as(Usage, _UsageFields), _AS_DICT]
_StoredCitation = Annotated[Citation, _read_as(Citation, _CitationFields), _AS_DICT]


class Turn(Recap):
    """One turn of a session: a request, what the model proposed, and what came of it.

    Attributes:
        id: The turn's ID.
        started_at: When it began, in UTC.
        request: What the person asked for.
        outcome: `"committed"`, `"answered"` (nothing needed changing), `"proposed"` (not committed
            yet), `"declined"`, `"refused"` (by a check, a conflict or a policy), `"failed"`,
            `"cancelled"` or `"unfinished"`.
        operations: The Operations that the model proposed, as JSON.
        intent: The Intent as JSON, if the Run ended at it.
        message: The model's message for the person, or else the error's message.
        run_id: The ID of the Run that made the plan, or that decided the outcome.
        revision: The revision that it made, if it was committed.
        digest: The digest of its Patch, if the turn was taken with `commit=False`.
        patch: The Patch's text, for `run.load_patch`, while the turn is `proposed`.
        found: For each lookup, and each value that an Operation reported: the `call`, and the
            `answer` as text. Long answers are shortened.
        usage: The calls, tokens and cost of the turn's Runs.
        citations: The sources that its lookups gave.
    """

    id: str
    started_at: datetime
    run_id: str | None = None
    revision: int | None = None
    digest: str | None = None
    patch: str | None = None
    found: tuple[dict[str, Any], ...] = ()
    usage: StoredUsage = Usage()
    citations: tuple[_StoredCitation, ...] = ()


@attrs.frozen(kw_only=True)
class Reply(FlowResult[S, I]):
    """What `Session.chat` returns: a `FlowResult`, with the turn's entry in the history.

    Attributes:
        turn: The turn, as the history has it.
        saved: Whether the turn's outcome was stored. If the store failed after the Run, the history
            has the turn as `unfinished`.
    """

    turn: Turn
    saved: bool


def completed_turn(
    turn: Turn, flow_result: FlowResult[Any, Any], history_chars: int = HISTORY_CHARS
) -> Turn:
    """Return `turn` with the outcome of its flow filled in."""
    result = flow_result.result
    ending = dict(recap_of(result)) | {
        "usage": flow_result.usage,
        "citations": flow_result.citations,
        "found": _found_in(result, history_chars // 2),
        "request": turn.request,
        "run_id": result.patch.run_id if result.patch else result.run_id,
        "revision": result.revision if result.committed else None,
    }
    if result.patch and ending["outcome"] == "proposed":
        ending["digest"] = result.patch.digest
        with suppress(InvalidPatch):  # its Target has no JSON form
            ending["patch"] = result.patch.to_json()
    return turn.model_copy(update=ending)


def _found_in(result: RunResult[Any, Any], max_chars: int) -> tuple[dict[str, Any], ...]:
    """Return the answers that a later turn could use, cut to about `max_chars` in all."""
    # What a failed plan reported, such as the key of a new row, refers to nothing.
    stands = result.committed or (result.patch and not result.error)
    calls = [
        call
        for call in facts_of(result).calls
        if call.kind != "view" and call.value is not ABSENT and (stands or not call.is_planned)
    ]
    answers = [text_of(call) for call in calls]
    share = max_chars
    for left, size in zip(range(len(answers), 0, -1), sorted(map(len, answers)), strict=True):
        if size > (share := max_chars // left):  # the long ones share what the short ones leave
            break
        max_chars -= size
    return tuple(
        {
            "call": fork(dict(call.wire)),
            "answer": text if len(text) <= share else f"{text[:share]} (abridged)",
        }
        for call, text in zip(calls, answers, strict=True)
    )


def interrupted_turn(
    turn: Turn,
    runs: Sequence[RunResult[Any, Any]],
    scene_id: str,
    error: BaseException,
    history_chars: int,
) -> Turn:
    """Return `turn` with the outcome of a flow that raised `error`, or was cancelled."""
    if result := deciding_run(runs, scene_id):
        return completed_turn(turn, decided_by(result, runs), history_chars)
    outcome = "failed" if isinstance(error, Exception) else "cancelled"
    ending = {"outcome": "refused" if isinstance(error, Reject) else outcome, "message": str(error)}
    return turn.model_copy(update=ending | {"usage": total_usage(runs)})


def history_messages(turns: Sequence[Turn], max_chars: int) -> list[Message]:
    """Return the latest turns that fit, as messages. One that is too long is abridged."""
    included: list[tuple[Turn, Sequence[Message]]] = []
    for turn in reversed(turns):
        versions = (as_messages(each) for each in (turn, _abridged(turn)))
        pair = next((pair for pair in versions if _size(pair) <= max_chars), None)
        if pair is None:
            break
        included.append((turn, pair))
        max_chars -= _size(pair)
    messages: list[Message] = []
    for turn, shortest in included:  # any room left goes to `found`, latest turn first
        whole = as_messages(turn, turn.found) if turn.found else shortest
        fits = (more := _size(whole) - _size(shortest)) <= max_chars
        messages[:0] = whole if fits else shortest
        max_chars -= more if fits else 0
    return messages


def _size(messages: Sequence[Message]) -> int:
    return sum(len(message.content) for message in messages)


def _abridged(turn: Turn) -> Turn:
    calls: list[Any] = [{"call": each.get("call")} for each in turn.operations[:_BRIEF_OPERATIONS]]
    request = turn.request[:_BRIEF_REQUEST] + " (This turn is abridged.)"
    brief = {"request": request, "operations": calls, "intent": None}
    return turn.model_copy(update=brief | {"message": turn.message[:_BRIEF_REQUEST]})
