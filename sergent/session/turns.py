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
from sergent.lifecycle.result import RunResult
from sergent.models.request import Message
from sergent.models.usage import Usage
from sergent.proposals.intent import I
from sergent.proposals.lookup import Citation
from sergent.scene.paths import ABSENT
from sergent.scene.shapes import fork
from sergent.session.interrupted import deciding_run

S = TypeVar("S")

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
    """pydantic does not know attrs classes."""
    return PlainValidator(
        lambda given: given if isinstance(given, cls) else cls(**dict(fields.model_validate(given)))
    )


_AS_DICT = PlainSerializer(lambda value: attrs.asdict(value))
StoredUsage = Annotated[Usage, _read_as(Usage, _UsageFields), _AS_DICT]
_StoredCitation = Annotated[Citation, _read_as(Citation, _CitationFields), _AS_DICT]


class Turn(Recap):
    """A request, what the model proposed, and what came of it."""

    id: str
    started_at: datetime
    run_id: str | None = None
    """Of the Run that made the proposal, or that decided the outcome."""
    revision: int | None = None
    """The revision that it became, if it was committed."""
    digest: str | None = None
    """Of the Patch, if the turn was taken with `commit=False`."""
    patch: str | None = None
    """While it is `proposed`, the text for `run.load_patch`."""
    found: tuple[dict[str, Any], ...] = ()
    """The `call`, and the `answer` as text, of each lookup and each value that was reported."""
    usage: StoredUsage = Usage()
    citations: tuple[_StoredCitation, ...] = ()


@attrs.frozen(kw_only=True)
class Reply(FlowResult[S, I]):
    """The `FlowResult` of a turn, with its entry in the history."""

    turn: Turn
    saved: bool
    """False if the store failed after the Run. The history then has the turn as `unfinished`."""


def completed_turn(turn: Turn, flow_result: FlowResult[Any, Any], found_chars: int) -> Turn:
    result = flow_result.result
    ending = dict(recap_of(result)) | {
        "usage": flow_result.usage,
        "citations": flow_result.citations,
        "found": _found_in(result, found_chars),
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
    """The answers that a later turn could use, cut to about `max_chars` in all."""
    stands = result.committed or (result.patch and not result.error)  # or a new ID names nothing
    calls = [
        call
        for call in result._facts.calls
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
    found_chars: int,
) -> Turn:
    if result := deciding_run(runs, scene_id):
        return completed_turn(turn, decided_by(result, runs), found_chars)
    outcome = "failed" if isinstance(error, Exception) else "cancelled"
    ending = {"outcome": "refused" if isinstance(error, Reject) else outcome, "message": str(error)}
    return turn.model_copy(update=ending | {"usage": total_usage(runs)})


def history_messages(turns: Sequence[Turn], max_chars: int) -> list[Message]:
    """The latest turns that fit. One that is too long is told in brief, not dropped."""
    included: list[tuple[Turn, Sequence[Message]]] = []
    for turn in reversed(turns):
        versions = (as_messages(each) for each in (turn, _abridged(turn)))
        pair = next((pair for pair in versions if _size(pair) <= max_chars), None)
        if pair is None:
            break
        included.append((turn, pair))
        max_chars -= _size(pair)
    messages: list[Message] = []
    for turn, shortest in included:  # what was found gets the room that is left, the latest first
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
