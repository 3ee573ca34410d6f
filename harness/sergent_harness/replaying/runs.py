"""Replaying a Run on its model's replies."""

from collections import defaultdict
from contextlib import suppress
from itertools import zip_longest
from typing import Any

import anyio

import sergent as sg
from sergent.authority.call import looked_up, text_of
from sergent.lifecycle.result import facts_of
from sergent.run.configured import AnyRun, lookup_rounds_of, with_models
from sergent.transaction.overrides import overrides_of
from sergent_harness.outside_answers import NO_ANSWER, answering, recorded_answers
from sergent_harness.playback import Playback, recorded_replies, withholding
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import Record, RecordedStep
from sergent_harness.replaying.comparing import (
    Mismatches,
    Rerun,
    compare,
    compare_ends,
    compare_targets,
    outcome,
    record_of,
)
from sergent_harness.replaying.replayability import (
    check_choices_known,
    was_interrupted,
    was_rehearsed,
)


async def replay_run(
    run: AnyRun, recorded: RecordedRun, base: sg.Snapshot[Any], given: dict[str, Any]
) -> Rerun:
    check_choices_known(recorded, run)
    old, content, notes = recorded._record, recorded._content, []
    if isinstance(run, sg.PlanCapableRun) and content and (withheld := content.withheld):
        run = withholding(run, withheld)
        names = ", ".join(withheld)
        notes.append(f"Its principal or session was not offered {names}, and nor is the replay.")
    replies = defaultdict(list)
    for step, reply in recorded_replies(old):
        replies[step].append(reply)
    model = Playback(recorded.model_name or run.model.name, replies)
    overrides = answering(overrides_of(run), recorded_answers(old))
    offline = with_models(run, lambda _: model, observers=[model], overrides=overrides)
    messages = [sg.Message(turn.role, turn.content) for turn in content.messages] if content else []
    async with anyio.create_task_group() as tasks:
        handle = sg.invoke_run(offline, base, messages=messages, task_group=tasks, **given)
    result = await handle
    new = record_of(result)
    cut_short = was_interrupted(recorded) and not was_rehearsed(recorded)
    if recorded.error and not cut_short and _failed_in_a_fetch(old, new):
        cut_short = True
        notes.append(
            f"The Run ended with {recorded.error.kind} in an outside lookup, which is not fetched "
            "again. It is compared up to there."
        )

    def found() -> Mismatches:
        yield from compare_targets(old, new)
        yield from _compare_lookups(run, recorded, result)
        yield from _compare_steps(old, new, cut_short)
        if not cut_short:
            yield from compare_ends(recorded, result, new)
            if old.rounds and new.rounds:
                yield from compare("outcome", *({"rounds": len(r.rounds)} for r in (old, new)))
        elif len(new.steps) < len(old.steps):
            yield from compare("outcome", f"reached {old.steps[-1].name}", outcome(new))

    return Rerun(result, found(), notes)


def _failed_in_a_fetch(old: Record, new: Record) -> bool:
    """Whether the recorded Run ended in an outside lookup that raised.

    That leaves no answer in the record, so the replay fails at the same call for want of one.
    """
    error = new.outcome.error
    at_the_same_call = (len(old.steps), len(old.calls)) == (len(new.steps), len(new.calls))
    return error is not None and error.kind == NO_ANSWER and at_the_same_call


def _compare_lookups(
    run: AnyRun, recorded: RecordedRun, result: sg.RunResult[Any, Any]
) -> Mismatches:
    """Ask the Scene lookups of `with_lookups` again, without running their rounds."""
    rounds, facts = lookup_rounds_of(run), facts_of(result)
    if not (rounds and recorded._content and facts.base):
        return
    for number, call in enumerate(recorded._content.looked_up, 1):
        if call.kind != "scene_lookup":
            continue
        text: object = sg.ABSENT
        with suppress(Exception):  # the Run's view has met the same, and the outcome tells of it
            inputs = facts.inputs._replace(intent=None)
            text = text_of(looked_up(rounds.decode(call.call), facts.base.value, inputs))
        if text != call.text:
            yield "answer", (f"lookup {number} ({call.name})", call.text, text)


def _compare_steps(old: Record, new: Record, cut_short: bool) -> Mismatches:
    yield from compare("intent prompt", _prompt(old.step("intent")), _prompt(new.step("intent")))
    yield from compare("intent", _intent(old), _intent(new))
    plans = ([step for step in r.steps if step.name == "execution_plan"] for r in (old, new))
    answers_differ = False
    for number, (was, now) in enumerate(zip(*plans, strict=False), 1):
        if number == 1:
            yield from compare("plan prompt", _prompt(was), _prompt(now))
        elif not answers_differ:  # or the prompt would only repeat that difference
            yield from compare("plan prompt", _added(number, was), _added(number, now))
        calls = now.calls[: len(was.calls)] if cut_short and was is old.steps[-1] else now.calls
        answers_differ = False
        for place, pair in enumerate(zip_longest(was.calls, calls), 1):
            before, today = (call.text if call else sg.ABSENT for call in pair)
            if before != today:
                answers_differ, name = True, (pair[0] or pair[1]).name
                yield "answer", (f"round {number}, call {place} ({name})", before, today)


def _prompt(step: RecordedStep | None) -> dict[str, object] | None:
    if step is None or (call := step.model_call) is None:
        return None
    return {
        "schema": call.proposal_schema and call.proposal_schema.json_schema,
        "messages": [dict(turn) for turn in call.request.messages],
        "settings": call.request.model_settings,
    }


def _added(number: int, step: RecordedStep) -> object:
    """Give only the messages of a later round, whose schema and settings are those of the first."""
    prompt = _prompt(step)
    return prompt and {f"round {number}": {"messages": prompt["messages"]}}


def _intent(record: Record) -> object:
    evidence = record.evidence("intent")
    return evidence.flow and {"value": evidence.derived_intent, "flow": evidence.flow}
