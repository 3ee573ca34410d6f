"""Describes the calls of a recorded Run or Transaction, for both the terminal and the report."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import Call, RecordedStep
from sergent_harness.records.totals import counted
from sergent_harness.text import as_json


class CallLine(NamedTuple):
    asked: str
    """Its name and operands."""
    marks: str
    """Whether it was resumed, dropped or refused. It is empty for a call that simply worked."""
    answer: str
    refused: bool


class CallGroup(NamedTuple):
    title: str
    lines: Sequence[CallLine]
    remarks: Sequence[str] = ()


def call_groups(run: RecordedRun) -> Iterator[CallGroup]:
    """The calls of each round, in order."""
    record, rounds = run._record, run._record.rounds
    if run._content and run._content.looked_up:
        remark = "The rounds that asked for these are recorded as Runs of their own."
        yield CallGroup("Lookups", _lines(run, run._content.looked_up), [remark])
    for number, step in enumerate(rounds, 1):
        following = rounds[number] if number < len(rounds) else None
        title = f"Round {number}" if record.has_model else "Calls"
        yield CallGroup(title, _lines(run, step.calls), list(_remarks(step, following)))


def _lines(run: RecordedRun, calls: Sequence[Call]) -> list[CallLine]:
    lines = []
    for call in calls:
        marks = [] if call.action == "made" else [call.action]
        marks += [f"refused: {call.error.kind}"] if call.error else []
        operands = f" {as_json(call.operands)}" if call.operands and not run.redacted else ""
        answer = "" if run.redacted else call.error.message if call.error else call.text or ""
        lines.append(CallLine(call.name + operands, ", ".join(marks), answer, bool(call.error)))
    return lines


def _remarks(step: RecordedStep, following: RecordedStep | None) -> Iterator[str]:
    if step.input and step.input.status != "captured":
        yield "The calls could not be recorded."
        return
    reply = step.model_call and step.model_call.payloads.parsed_json
    reply, made = reply if isinstance(reply, dict) else {}, step.calls
    left = len(reply["calls"]) - len(made) if isinstance(reply.get("calls"), list) else 0
    if left > 0:
        yield f"Not made: {counted(left, 'more call')}."
    elif not made:
        yield "No calls."
    if reply.get("next") == "finish" and following:
        yield f"The model tried to finish, and was sent back. {_objection(made, following)}".strip()


def _objection(made: Sequence[Call], following: RecordedStep) -> str:
    """Find why the checks sent the model back. It is in the next prompt, after the last answer."""
    turns = following.model_call.request.messages if following.model_call else ()
    if not turns or (made and made[-1].error):
        return ""
    last_message = turns[-1].content
    if made:
        last_message = last_message.partition(f"{len(made)}. {made[-1].name}: {made[-1].text}\n")[2]
    return last_message.partition("\n")[0]
