"""Today's code on a recorded Run's Scene and replies."""

from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import anyio
import attrs

import sergent as sg
from sergent.ids import ID_PATTERN
from sergent.lifecycle.blocking import block_on
from sergent.models import ModelError, ModelReply
from sergent.run.configured import AnyRun
from sergent.scene.fingerprint import fingerprint
from sergent_harness.differences import Parting, contrast, partings, partings_in_changes
from sergent_harness.errors import InputError
from sergent_harness.files import parse_json
from sergent_harness.playback import Playback, in_zone, load_target
from sergent_harness.records.details import work_of
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.shapes import Record
from sergent_harness.scene_json import scene_from_json

_PER_ASPECT = 10


@attrs.frozen
class Difference:
    """One way in which a replay is not the recorded Run. A missing side is `sg.ABSENT`."""

    aspect: str
    """`target`, `intent prompt`, `intent`, `plan prompt`, `operations`, `outcome`, `changes` or
    `effects`, which is the order in which a Run meets them."""
    place: str
    recorded: Any
    replayed: Any

    def __str__(self) -> str:
        recorded, replayed = contrast(self.recorded, self.replayed)
        place = f" at {self.place}" if self.place else ""
        return f"{self.aspect}{place}: recorded {recorded}, replayed {replayed}"


@attrs.frozen
class Replay:
    result: sg.RunResult[Any, Any]
    """The Run as it went today, on a private copy of the Scene."""
    differences: tuple[Difference, ...]
    notes: tuple[str, ...]
    """What the replay could not reproduce, and so did not compare."""

    @property
    def divergence(self) -> Difference | None:
        """The first difference."""
        return self.differences[0] if self.differences else None


def replay(
    run: AnyRun, recorded: RecordedRun, *, scene: object = None, ignore_prompts: bool = False
) -> Replay:
    """Run `run` as `recorded` ran, with its ID and `now`. No model or observer of `run` is called.

    `scene` stands in for the recorded base. Raises `InputError` if the record lacks what is needed.
    """
    return block_on(partial(areplay, run, recorded, scene=scene, ignore_prompts=ignore_prompts))


async def areplay(
    run: AnyRun, recorded: RecordedRun, *, scene: object = None, ignore_prompts: bool = False
) -> Replay:
    """`replay`, for async code."""
    check_replayable(recorded)
    record, content = recorded._record, recorded._content
    if scene is None:
        source = f"The base Scene of {recorded.run_id}"
        scene = scene_from_json(run.scene_type, base_scene(recorded), source)
    base = sg.Snapshot(scene, revision=record.scene.revision_before, scene_id=recorded.scene_id)
    model = Playback(recorded.model_name or run.model.name, _replies(record))
    given: dict[str, Any] = {"now": recorded.started_at}
    if content:
        given = {
            "now": in_zone(content.now, content.zone, recorded.run_id),
            "target": load_target(run, content.target),
            "messages": [sg.Message(turn.role, turn.content) for turn in content.messages],
            "metadata": content.metadata,
        }
    offline = run.evolve(model=model, observers=[model])
    async with anyio.create_task_group() as tasks:
        handle = sg.invoke_run(
            offline, base, recorded.request or "", run_id=record.run_id, task_group=tasks, **given
        )
    result = await handle
    differences = [
        Difference(aspect, *parting)
        for aspect, found in _compare(recorded, result)
        if not (ignore_prompts and aspect.endswith("prompt"))
        for parting in islice(found, _PER_ASPECT)
    ]
    return Replay(result, tuple(differences), tuple(_notes(recorded, base.scene)))


def check_replayable(recorded: RecordedRun) -> None:
    record = recorded._record
    if recorded.status == "unfinished":
        why = "has no end in the file, so its replies were never written"
    elif recorded.redacted:
        why = (
            "is redacted: its request, Scene and replies were not kept. "
            'Record with RecordFile(..., capture="full")'
        )
    elif recorded.request is None or not record.scene.scene_id:
        why = "ended before it read its Scene"
    elif not record.step("intent") and (record.step("patch") or record.step("commit")):
        planner = record.evidence("commit").metadata.get("patch_run_id")
        why = f"only commits an earlier plan. Use {planner or 'the Run that made the plan'}"
    elif not all(map(ID_PATTERN.fullmatch, [record.run_id, record.scene.scene_id])):
        why = "has a Run ID or a Scene ID that is not valid"
    else:
        return
    raise InputError(f"{recorded.run_id} {why}.")


def base_scene(recorded: RecordedRun) -> Any:
    base = recorded._content.base if recorded._content else None
    if base is None or base.reference is not None:
        kept = f"only the reference {base.reference!r}" if base else "nothing"
        raise InputError(
            f"The file keeps {kept} of the base Scene of {recorded.run_id}, revision "
            f"{recorded._record.scene.revision_before} of {recorded.scene_id}. "
            "Give that Scene with --scene, or scene=."
        )
    return parse_json(base.scene.encode(), recorded.place)


def was_interrupted(recorded: RecordedRun) -> bool:
    """Whether a cancellation or the Run's deadline ended it, which no replay brings back."""
    attempts = [call.attempts[-1] for call in recorded._record.calls.values() if call.attempts]
    error = recorded._record.outcome.error
    by_model = any(attempt.error == error for attempt in attempts)
    return error is not None and error.kind in ("cancelled", "timeout") and not by_model


def was_rehearsed(recorded: RecordedRun) -> bool:
    """Whether the plan passed its dry run. What followed was up to people and other writers."""
    content = recorded._content
    return bool(content.rehearsed if content else recorded._record.step("commit"))


def _replies(record: Record) -> dict[str, str | ModelError]:
    replies: dict[str, str | ModelError] = {}
    for step in record.steps:
        if (call := step.model_call) is None:
            continue
        text, error = call.payloads.raw_response, step.error
        if text is not None and not (call.attempts and call.attempts[-1].error):
            replies[step.name] = text
        elif error:
            partly = ModelReply(text=text or "", cached=True)
            retryable = bool(error.metadata.get("retryable"))
            replies[step.name] = ModelError(
                error.kind, error.message, retryable=retryable, reply=partly
            )
    return replies


def _compare(
    recorded: RecordedRun, result: sg.RunResult[Any, Any]
) -> Iterator[tuple[str, Iterator[Parting]]]:
    old, new = recorded._record, Record.model_validate(result.run_record.to_dict())
    interrupted, rehearsed = was_interrupted(recorded), was_rehearsed(recorded)
    for aspect, read in _EVIDENCE.items():
        before, now = read(old), read(new)
        # What one side never reached is told once, as a difference in the outcome.
        if before is not None and now is not None:
            yield aspect, partings(before, now)
    if interrupted and not rehearsed:
        if len(new.steps) < len(old.steps):
            yield "outcome", partings(f"reached {old.steps[-1].name}", _outcome(new))
        return
    yield "outcome", partings("success" if rehearsed else _outcome(old), _outcome(new))
    was, today = recorded._content and recorded._content.rehearsed, work_of(result)["rehearsed"]
    if was and today and result.patch:
        changes = [change.as_json() for change in was.changes]
        yield "changes", partings_in_changes(changes, result.patch.preview.changes)
        yield "effects", partings(list(was.effects), today["effects"])


def _prompt(step: str, record: Record) -> object:
    if (call := record.calls.get(step)) is None:
        return None
    return {
        "schema": call.proposal_schema and call.proposal_schema.json_schema,
        "messages": [dict(turn) for turn in call.request.messages],
        "settings": call.request.model_settings,
    }


def _intent(record: Record) -> object:
    evidence = record.evidence("intent")
    return evidence.flow and {"value": evidence.derived_intent, "flow": evidence.flow}


def _operations(record: Record) -> object:
    plan = record.evidence("execution_plan").derived_execution_plan
    return plan and list(plan.steps)


_EVIDENCE: dict[str, Any] = {
    "target": lambda record: record.evidence("process_input").selected_target,
    "intent prompt": partial(_prompt, "intent"),
    "intent": _intent,
    "plan prompt": partial(_prompt, "execution_plan"),
    "operations": _operations,
}


def _outcome(record: Record) -> str:
    if error := record.outcome.error:
        step = record.steps[-1].name if record.steps else "the start"
        return f"{error.kind} in {step}: {error.message}"
    return "success" if record.step("patch") else "success, with no plan"


def _notes(recorded: RecordedRun, scene: object) -> Iterator[str]:
    content, error = recorded._content, recorded.error
    if content is None:
        yield "The file has no changes, Target, messages or metadata, and `now` is the Run's start."
    elif content.base.fingerprint not in (None, fingerprint(scene)):
        yield (
            "The Scene is not exactly the recorded one: its type has changed, another was given, "
            "or it held secrets, private fields or other values that JSON does not keep."
        )
    if error and was_rehearsed(recorded):
        yield f"The Run ended with {error.kind} after its dry run, and is compared up to there."
    elif error and was_interrupted(recorded):
        yield f"The Run was interrupted ({error.kind}), and is compared as far as it got."
    if recorded._record.evidence("commit").commit_kind == "rebased":
        yield "The Run was rebased. It is compared with its dry run on the base Scene."
