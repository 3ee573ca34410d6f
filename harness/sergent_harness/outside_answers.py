"""Recorded answers of outside lookups, which replay and evals give in place of fetching."""

from collections.abc import Sequence
from typing import Any, Self

from pydantic import model_validator

import sergent as sg
from sergent.authority.call import Call as EngineCall
from sergent.authority.call import text_of
from sergent.errors import Failure
from sergent.proposals.decoding import DecodeError, decoder_for
from sergent.proposals.operation import wire_form
from sergent.transaction.overrides import Overrides
from sergent_harness.records.schema import Call, Record
from sergent_harness.strict_model import StrictModel
from sergent_harness.text import as_json, clipped

NO_ANSWER = "no_recorded_answer"


class Cited(StrictModel):
    source: str
    quote: str = ""


class Answer(StrictModel):
    """What an outside lookup gave: a `value` with any `citations`, or else a `refusal`."""

    lookup: dict[str, Any]
    """Its name, as `call`, and its operands."""
    value: Any = None
    citations: tuple[Cited, ...] = ()
    refusal: str | None = None

    @model_validator(mode="after")
    def _is_clear(self) -> Self:
        if not isinstance(self.lookup.get("call"), str):
            raise ValueError('give the name of the "lookup" as its "call"')
        if self.refusal is not None and (self.value is not None or self.citations):
            raise ValueError('give either "value" or "refusal"')
        return self


def recorded_answers(record: Record) -> list[Answer]:
    """List a record's answers. A lookup with invalid arguments was never fetched, so has none."""
    return [
        _answer_in(call)
        for call in record.calls
        if (call.kind, call.action) == ("outside_lookup", "made")
        and not (call.error and call.error.kind == DecodeError.kind)
        and "$unread" not in call.call
    ]


def _answer_in(call: Call) -> Answer:
    if call.error:
        return Answer(lookup=call.call, refusal=call.error.message)
    cited = tuple(Cited(source=each.source, quote=each.quote) for each in call.citations)
    value = call.value
    if call.text is not None and _text(value, cited) != call.text:
        # JSON lost something that the text shows, such as the order of keys. A str is told as is.
        value = call.text.removesuffix(_text("", cited))
    return Answer(lookup=call.call, value=value, citations=cited)


def _text(value: object, cited: Sequence[Cited]) -> str:
    return text_of(EngineCall("outside_lookup", {}, value=value, citations=_citations(cited)))


def _citations(cited: Sequence[Cited]) -> tuple[sg.Citation, ...]:
    return tuple(sg.Citation(each.source, each.quote) for each in cited)


def answering(
    overrides: Overrides, answers: Sequence[Answer], *, fetch_others: bool = False
) -> Overrides:
    """Copy `overrides` for one Run, so that it answers outside lookups from `answers`.

    A lookup that is asked several times gets its answers in order, and then the last one again.
    """
    used: set[int] = set()

    async def fetch(lookup: sg.OutsideLookup, context: sg.Context[Any]) -> object:
        fitting = [index for index, answer in enumerate(answers) if _is_for(answer, lookup)]
        if not fitting and fetch_others:
            return await overrides.fetch(lookup, context)
        if not fitting:
            asked = clipped(as_json(wire_form(lookup)), 200)
            raise Failure(f"No answer was recorded for the lookup {asked}.", kind=NO_ANSWER)
        index = next((each for each in fitting if each not in used), fitting[-1])
        used.add(index)
        answer = answers[index]
        if answer.refusal is not None:
            raise sg.Reject(answer.refusal)
        return sg.Found(answer.value, citations=_citations(answer.citations))

    return overrides._replace(fetch=fetch)


def _is_for(answer: Answer, lookup: sg.OutsideLookup) -> bool:
    """Whether an answer is for this lookup. Both are decoded, since the JSON can vary."""
    cls, operands = type(lookup), dict(answer.lookup)
    if operands["call"] != cls.__traits__.call:
        return False
    if "call" not in cls.model_fields:  # it is a field only in a round of `with_lookups`
        del operands["call"]
    try:
        return wire_form(decoder_for(cls).decode(operands, "")) == wire_form(lookup)
    except DecodeError:
        return False
