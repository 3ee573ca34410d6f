"""The comparisons that the replay of a Run and that of a Transaction have in common."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import sergent as sg
from sergent_harness.differences import Mismatch, mismatches, mismatches_in_changes
from sergent_harness.records.details import effect_types, work_of
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import Record
from sergent_harness.replaying.replayability import was_rehearsed

Mismatches = Iterator[tuple[str, Mismatch]]
"""The mismatches between the record and the replay, each with its aspect."""


class Rerun(NamedTuple):
    """The result of running a recorded Run again, and its mismatches with the record."""

    result: sg.RunResult[Any, Any]
    found: Iterable[tuple[str, Mismatch]]
    notes: Sequence[str] = ()


def record_of(result: sg.RunResult[Any, Any]) -> Record:
    return Record.model_validate(result.run_record.to_dict())


def compare(aspect: str, old: object, new: object) -> Mismatches:
    """Compare one aspect, unless a side never reached it. That shows once, in the outcome."""
    if old is not None and new is not None:
        yield from ((aspect, mismatch) for mismatch in mismatches(old, new))


def compare_targets(old: Record, new: Record) -> Mismatches:
    targets = (record.evidence("process_input").selected_target for record in (old, new))
    return compare("target", *targets)


def compare_ends(recorded: RecordedRun, result: sg.RunResult[Any, Any], new: Record) -> Mismatches:
    """Compare the plan, the outcome, and the changes and effects of the dry run."""
    old = recorded._record
    yield from compare("operations", _operations(old), _operations(new))
    yield from compare(
        "outcome", "success" if was_rehearsed(recorded) else outcome(old), outcome(new)
    )
    was, today = recorded._content and recorded._content.rehearsed, work_of(result)["rehearsed"]
    if was and today and result.patch:
        changes = [change.as_json() for change in was.changes]
        for mismatch in mismatches_in_changes(changes, result.patch.preview.changes):
            yield "changes", mismatch
        yield from compare("effects", list(was.effects), today["effects"])
        if recorded._content and (types := recorded._content.effect_types):
            yield from compare("effects", list(types), effect_types(result))


def outcome(record: Record) -> str:
    if error := record.outcome.error:
        step = record.steps[-1].name if record.steps else "the start"
        return f"{error.kind} in {step}: {error.message}"
    if record.gave_up:
        return "gave up"
    return "success" if record.step("patch") else "success, with no plan"


def _operations(record: Record) -> object:
    plan = record.evidence("execution_plan").derived_execution_plan
    return plan and list(plan.steps)
