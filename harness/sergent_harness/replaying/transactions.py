"""Replaying what had no model: a Transaction's calls, or the plan of `apply_blocking`."""

import json
import sys
from functools import partial
from itertools import chain
from typing import Any

import anyio
import attrs
from pydantic import ValidationError

import sergent as sg
from sergent.authority.patch import ProposedPlan
from sergent.authority.snapshot import version_of
from sergent.authority.stepwise import combined_rehearsal
from sergent.proposals.context import Inputs
from sergent.proposals.decoding import DecodeError
from sergent.transaction.call_decoding import decoded_call
from sergent.transaction.overrides import overrides_of, with_overrides
from sergent.transaction.toolkit import intent_type_of, target_codec_of
from sergent.transaction.transaction import work_of
from sergent_harness.differences import Mismatch
from sergent_harness.errors import InputError
from sergent_harness.outside_answers import answering, recorded_answers
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import Call
from sergent_harness.replaying.comparing import (
    Rerun,
    compare,
    compare_ends,
    compare_targets,
    outcome,
    record_of,
)
from sergent_harness.replaying.replayability import was_interrupted

_DROPPED = "Dropped."


async def replay_plan(
    kit: sg.Toolkit[Any], recorded: RecordedRun, base: sg.Snapshot[Any], given: dict[str, Any]
) -> Rerun:
    plan, problems = [], list[tuple[str, Mismatch]]()
    for index, wire in enumerate(recorded._proposed):
        written = Call(call=wire)
        call = decoded_call(kit, written.name, written.operands)
        plan.append(call.request)
        if not call.is_planned:
            why = call.error.message if call.error else f"{written.name} is now a lookup."
            problems.append(("operations", (str(index), wire, why)))
    apply = partial(sg.apply_blocking, kit.evolve(observers=[]), base, [] if problems else plan)
    result = await anyio.to_thread.run_sync(partial(apply, **given))
    new = record_of(result)
    ends = problems or compare_ends(recorded, result, new)
    return Rerun(result, chain(compare_targets(recorded._record, new), ends))


async def replay_transaction(
    kit: sg.Toolkit[Any], recorded: RecordedRun, base: sg.Snapshot[Any], given: dict[str, Any]
) -> Rerun:
    old, error, ended = recorded._record, recorded.error, _Ended()
    # The size of arguments is bounded only where they come as text, as here they all do.
    limits = attrs.evolve(kit.limits, max_reply_bytes=sys.maxsize)
    overrides = answering(overrides_of(kit), recorded_answers(old))
    kit = with_overrides(kit, overrides, observers=[ended], limits=limits)
    if any(call.action == "resumed" for call in old.calls):
        given = {"patch": _empty_patch(kit, recorded, base, given)}
    reached_commit = not error or old.step("patch") is not None
    answers: list[tuple[str, Mismatch]] = []
    try:
        async with sg.begin(kit, base, **given) as tx:
            await _call_again(tx, old.calls, answers)
            if reached_commit:
                await tx.commit()
    except Exception:
        if ended.result is None:  # otherwise it is a fault in today's code, which the result has
            raise
    assert ended.result
    new, notes = record_of(ended.result), []
    found = [*compare_targets(old, new), *answers]
    if reached_commit:
        found += compare_ends(recorded, ended.result, new)
    elif old.calls and old.calls[-1].action == "failed" and _ran_code(old.calls[-1]):
        return Rerun(ended.result, [*found, *compare("outcome", outcome(old), outcome(new))])
    elif ended.result.status == "failure":
        found += compare("outcome", "every call answered", outcome(new))
    if error and not (reached_commit or was_interrupted(recorded)):
        notes.append(
            f"The Transaction ended with {error.kind} where a replay cannot follow it, such as "
            "in an outside lookup. It is compared up to there."
        )
    return Rerun(ended.result, found, notes)


class _Ended:
    """An observer that keeps the result, which `begin` cannot give if it raises."""

    result: sg.RunResult[Any, Any] | None = None

    def progress(self, snapshot: sg.Progress, /) -> None:
        pass

    def finished(self, result: sg.RunResult[Any, Any], /) -> None:
        self.result = result


def _empty_patch(
    kit: sg.Toolkit[Any], recorded: RecordedRun, base: sg.Snapshot[Any], given: dict[str, Any]
) -> sg.Patch[Any]:
    """Make a Patch with no calls, but with the Target and Intent of the resumed one."""
    intent = recorded._content and recorded._content.intent
    if intent is not None:
        try:
            intent = intent_type_of(kit).model_validate_json(json.dumps(intent), by_name=True)
        except ValidationError:
            raise InputError(
                f"{recorded.run_id} resumed a Patch whose Intent is no "
                f"{intent_type_of(kit).__name__}. Replay it with the Run that made the Patch."
            ) from None
    inputs = Inputs(**{"metadata": {}, **given}, intent=intent)
    proposed = ProposedPlan(version_of(base), inputs, (), [], calls=())
    return sg.Patch(
        proposed, combined_rehearsal(proposed.base.value, []), None, (), target_codec_of(kit)
    )


async def _call_again(
    tx: sg.Transaction[Any], calls: list[Call], found: list[tuple[str, Mismatch]]
) -> None:
    """Repeat the calls, and add to `found` each answer that differs, even if its call raises."""
    planned: dict[int | None, sg.Step] = {}
    for number, call in enumerate(calls, 1):
        if not _ran_code(call):
            continue
        was = {"dropped": _DROPPED, "failed": sg.ABSENT}.get(call.action, call.text)
        today: object = sg.ABSENT
        try:
            today = await _answer(tx, call, planned)
        finally:
            if today != was:
                found.append(("answer", (f"call {number} ({call.name})", was, today)))


def _ran_code(call: Call) -> bool:
    """Whether the application's code answered this call. Any other call is not repeated."""
    if call.action in ("resumed", "failed"):
        return not call.error and call.kind != "outside_lookup"
    # What was offered was up to a policy, and arguments that could not be read are not kept whole.
    return call.kind != "unknown" and "$unread" not in call.call


async def _answer(
    tx: sg.Transaction[Any], call: Call, planned: dict[int | None, sg.Step]
) -> object:
    if call.kind == "view":
        return await tx.view()
    if call.action == "dropped":
        if call.place not in planned:
            return sg.ABSENT
        try:
            await tx.drop(planned.pop(call.place))
        except sg.Reject as refusal:
            return f"Refused: {refusal.message}"
        return _DROPPED
    if call.place is not None:  # a resumed Patch has gaps where Operations were dropped
        work_of(tx).next_place = call.place
    step = await tx.call(call.name, call.operands)
    if step.ok and call.place is not None:
        planned[call.place] = step
    # Which bad argument is named first depends on the keys' order, and a record sorts them.
    still_undecodable = (
        call.error and step.error and call.error.kind == step.error.kind == DecodeError.kind
    )
    return call.text if still_undecodable else step.text
