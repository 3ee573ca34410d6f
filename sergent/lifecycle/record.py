"""Writes the Run Record from a Run's facts, in the format `sergent.run_record.v1`.

See `record_text` for the rules of its text.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from sergent.authority.call import text_of
from sergent.authority.patch import ProposedPlan
from sergent.authority.rehearsal import operation_id
from sergent.lifecycle.facts import STEP_OF, CallEvent, Facts
from sergent.lifecycle.model_call import ModelCall
from sergent.lifecycle.record_model_call import model_call_text
from sergent.lifecycle.record_text import (
    NULL,
    Moment,
    capture,
    captured,
    encoded,
    encoded_object,
    error_text,
    moment,
    not_captured,
    quoted,
    timing,
)
from sergent.scene.json_form import json_form
from sergent_observability import RunRecord

_CALL_STAGES = ("intent_call", "plan_call")


def assemble(facts: Facts) -> RunRecord:
    return RunRecord(_RecordWriter(facts).record())


def patch_summary(proposed: ProposedPlan) -> Any:
    """The record's `compiled_patch` as data, for the metadata of a conflict."""
    return json.loads(_PlanText(proposed).summary())


class _PlanText:
    """A record holds the plan in up to four places, so each Operation is encoded just once."""

    def __init__(self, proposed: ProposedPlan) -> None:
        self.proposed, base = proposed, proposed.base
        self.base = f'{{"revision":{base.revision},"scene_id":{quoted(base.scene_id)}}}'
        self._each = list(map(encoded_object, proposed.wire))
        self.operations = f"[{','.join(self._each)}]"

    def summary(self) -> str:
        proposed, run_id = self.proposed, self.proposed.inputs.run_id
        ids = ",".join([f'"{operation_id(run_id, place)}"' for place in proposed.places])
        names = ",".join([quoted(wire["call"]) for wire in proposed.wire])
        classes = [type(operation).__name__ for operation in proposed.plan]
        return (
            f'{{"base":{self.base},"operation_call_names":[{names}],'
            f'"operation_count":{len(classes)},"operation_ids":[{ids}],'
            f'"operation_trace_ids":[{ids}],'
            f'"operations":[{",".join(map(captured, self._each, classes))}]}}'
        )


class _RecordWriter:
    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self._model_calls = iter(facts.model_calls)
        self._events = facts.journal[::-1] if facts.journal else []
        """A Transaction's events that no step holds yet, the earliest last."""
        self._plan = _PlanText(facts.proposed) if facts.proposed else None
        self._error = error_text(facts.error)

    def record(self) -> str:
        facts = self._facts
        finished = moment(facts.epoch, facts.finished_at)
        return (
            f'{{"cancellation":{self._cancellation()},"model_name":{encoded(facts.model_name)},'
            f'"outcome":{{"error":{self._error},"status":"{facts.status}",'
            f'"terminal":{self._terminal()}}},"run_id":{quoted(facts.inputs.run_id)},'
            f'"scene":{self._scene()},"steps":[{",".join(self._steps(finished))}],'
            f'"timing":{timing(moment(facts.epoch, facts.stages[0][1]), finished)}}}'
        )

    def _cancellation(self) -> str:
        facts = self._facts
        if facts.cancel_requested_at is None:
            return NULL
        return (
            f'{{"checkpoint":{encoded(facts.cancel_checkpoint)},'
            f'"requested_at":{moment(facts.epoch, facts.cancel_requested_at)[1]}}}'
        )

    def _terminal(self) -> str:
        message, metadata = self._facts.terminal_message, self._facts.terminal_metadata
        if self._facts.status != "success" or not (message or metadata):
            return NULL
        return (
            f'{{"message":{captured(encoded(message), type(message).__name__)},'
            f'"metadata":{captured(encoded(metadata))}}}'
        )

    def _scene(self) -> str:
        facts = self._facts
        if facts.base is None:
            return NULL
        return (
            f'{{"revision_after":{facts.revision if facts.status == "success" else NULL},'
            f'"revision_before":{facts.base.revision},"scene_id":{quoted(facts.base.scene_id)}}}'
        )

    def _steps(self, finished: Moment) -> list[str]:
        """Group the stages into the record's steps. Each round is a step of its own."""
        facts, steps = self._facts, []
        name, first, began = None, "queued", finished
        for index, (stage, at) in enumerate(facts.stages):
            if STEP_OF[stage] != name or stage == "plan_call":
                now = moment(facts.epoch, at)
                if name:
                    steps.append(self._step(name, first, timing(began, now), index))
                name, first, began = STEP_OF[stage], stage, now
        if name:
            steps.append(self._step(name, first, timing(began, finished), None))
        return steps

    def _step(self, name: str, first: str, took: str, following: int | None) -> str:
        """`first` is its first stage, and `following` the index of the next step's, if any."""
        call = next(self._model_calls, None) if first in _CALL_STAGES else None
        facts, given, output = self._facts, NULL, _OUTPUTS[name](self)
        if name == "process_input":
            given = captured(f'{{"observation":{quoted(facts.inputs.request)}}}')
        elif name == "execution_plan" and facts.journal is not None:
            given = self._calls_before(following or len(facts.stages))
            if following and facts.stages[following][0] == "plan_call":
                output = NULL  # only the last round holds the plan
        return (
            f'{{"error":{NULL if following else self._error},"input":{given},'
            f'"model_call":{self._model_call(call) if call else NULL},"name":"{name}",'
            f'"output":{output},"status":"{"success" if following else facts.status}",'
            f'"timing":{took}}}'
        )

    def _model_call(self, call: ModelCall) -> str:
        plan, parsed = self._plan, call.parsed
        if plan and parsed and len(parsed) == 1 and parsed.get("operations") is plan.proposed.wire:
            return model_call_text(call, f'{{"operations":{plan.operations}}}', self._facts.epoch)
        return model_call_text(call, encoded(parsed), self._facts.epoch)

    def _calls_before(self, stage_index: int) -> str:
        """The calls of one step: those before that stage, which no earlier step has taken."""
        events, taken = self._events, []
        while events and events[-1].stage_index < stage_index:
            taken.append(events.pop())
        try:
            return captured(f'{{"calls":[{",".join(map(self._event, taken))}]}}')
        except Exception as error:
            return not_captured(error)

    def _event(self, event: CallEvent) -> str:
        call, action, epoch = event.call, event.action, self._facts.epoch
        text = None if action in ("dropped", "failed") else text_of(call)
        members = {
            "action": quoted(action),
            "call": encoded(call.wire),
            "error": error_text(call.error),
            "kind": quoted(call.kind),
            "number": str(call.number),
            "text": encoded(text),
            "timing": timing(moment(epoch, event.started_at), moment(epoch, event.finished_at)),
        }
        if action != "failed" and call.is_planned:
            members["operation_id"] = quoted(operation_id(self._facts.inputs.run_id, call.place))
        # A refused Operation has a place too, since its refusal may quote a new ID.
        if action == "failed" or call.is_planned or (call.kind, action) == ("operation", "made"):
            members["place"] = str(call.place)
        elif call.kind == "outside_lookup" and not call.error:  # so that a replay need not fetch it
            members["value"] = encoded(json_form(call.value))
            members["citations"] = encoded(json_form(call.citations))
        return "{" + ",".join([f'"{key}":{members[key]}' for key in sorted(members)]) + "}"

    def target_output(self) -> str:
        facts = self._facts
        if facts.base is None:
            return NULL
        if facts.target_chosen and facts.inputs.target is None:
            return captured(f'{{"selected_target":{{"target_id":{quoted(facts.base.scene_id)}}}}}')
        return capture({"selected_target": facts.inputs.target})

    def intent_output(self) -> str:
        facts = self._facts
        if facts.inputs.intent is None:
            return NULL
        try:
            intent = facts.intent_text or encoded(json_form(facts.inputs.intent))
        except Exception as error:
            return not_captured(error)
        flow = NULL if facts.proceeds is None else '"continue"' if facts.proceeds else '"stop"'
        return captured(f'{{"derived_intent":{intent},"flow":{flow}}}')

    def plan_output(self) -> str:
        if (plan := self._plan) is None:
            return NULL
        derived = f'{{"base":{plan.base},"steps":{plan.operations}}}'
        return captured(f'{{"derived_execution_plan":{derived}}}')

    def patch_output(self) -> str:
        facts, plan, verdict = self._facts, self._plan, ""
        if plan is None:
            return NULL
        if facts.error and facts.error.kind == "patch_validation" and facts.stage == "patch":
            verdict = ',"patch_validation":{"status":"failure"}'
        elif facts.patch:
            verdict = f',"dry_run":{{"after_identity":{plan.base}}}'
        return captured(f'{{"compiled_patch":{plan.summary()}{verdict}}}')

    def commit_output(self) -> str:
        if (committed := self._facts.committed) is None:
            return NULL
        entry, metadata = committed.entry, "{}"
        if entry.run_id != self._facts.inputs.run_id:
            metadata = encoded({"patch_run_id": entry.run_id})
        return captured(f'{{"commit_kind":"{entry.kind}","metadata":{metadata}}}')


_OUTPUTS: dict[str, Callable[[_RecordWriter], str]] = {
    "process_input": _RecordWriter.target_output,
    "intent": _RecordWriter.intent_output,
    "execution_plan": _RecordWriter.plan_output,
    "patch": _RecordWriter.patch_output,
    "commit": _RecordWriter.commit_output,
}
