"""Whether a record can be replayed, how far, and the messages that say why not."""

from collections.abc import Iterator
from typing import Any

from sergent.ids import ID_PATTERN
from sergent.run.configured import AnyRun, prepared_of
from sergent.run.lookup_view import ASKED
from sergent_harness.errors import InputError
from sergent_harness.files import parse_json
from sergent_harness.records.details import fingerprint_of
from sergent_harness.records.recorded import RecordedRun
from sergent_harness.records.schema import SourceAnswers

_STORE_FAILURES = (
    *("store_unavailable", "store_denied", "store_damaged", "store_format"),
    "scene_mismatch",
)
_AGAIN = "Record the request again"
_SAW_A_PART = (
    "was for a principal who saw only a part of the Scene, and the file does not say which"
)


def check_replayable(recorded: RecordedRun) -> None:
    if why := _obstacle(recorded):
        raise InputError(f"{recorded.run_id} {why}.")


def check_choices_known(recorded: RecordedRun, run: AnyRun) -> None:
    """Refuse a Run that chose rows by label in a partial view, which the record lacks."""
    prepared, content = prepared_of(run), recorded._content
    prompts = prepared.intent_prompt, prepared.planning and prepared.planning.prompt
    if content and content.partial_view and any(prompt and prompt.key_ofs for prompt in prompts):
        raise InputError(f"{recorded.run_id} {_SAW_A_PART}.")


def _obstacle(recorded: RecordedRun) -> str | None:
    record, content, error = recorded._record, recorded._content, recorded.error
    planned = record.step("intent") or record.step("execution_plan")
    if recorded.status == "unfinished":
        return "has no end in the file, so its replies were never written"
    if recorded.redacted:
        return (
            "is redacted: its request, Scene and replies were not kept. "
            'Record with RecordFile(..., capture="full")'
        )
    if recorded._is_lookup_round:
        return "is a round of with_lookups. Use the Run that it looked things up for"
    if recorded.request is None or not record.scene.scene_id:
        return f"ended before it read its Scene. {_AGAIN}"
    if not planned and (record.step("patch") or record.step("commit")):
        planner = record.evidence("commit").metadata.get("patch_run_id")
        return f"only commits an earlier plan. Use {planner or 'the Run that made the plan'}"
    if not all(map(ID_PATTERN.fullmatch, [record.run_id, record.scene.scene_id])):
        return "has a Run ID or a Scene ID that is not valid"
    if any(step.input and step.input.status != "captured" for step in record.rounds):
        return "has calls that could not be recorded, since a serializer failed"
    if content and content.partial_view and _read_more_than_a_view(recorded):
        return _SAW_A_PART
    ended = f"ended with {error.kind}" if error else "ended"
    source_failed = error and error.kind in _STORE_FAILURES and not was_rehearsed(recorded)
    if source_failed and source_answers(recorded) is not None:
        return f"{ended} while it read its Source, so the record lacks what it asked for. {_AGAIN}"
    if record.has_model and not planned and content and ASKED in content.metadata:
        return (
            f"{ended} during its lookups, whose rounds are recorded as Runs of their own. {_AGAIN}"
        )
    if not record.has_model and not (record.calls if record.rounds else recorded._proposed):
        return f"{ended} before any call was recorded"
    return None


def _read_more_than_a_view(recorded: RecordedRun) -> bool:
    """Whether a call or the Target's selection read the Scene. A view affects only prompts."""
    record, content = recorded._record, recorded._content
    assert content
    target = record.evidence("process_input").selected_target
    was_selected = not content.target and target not in (None, {"target_id": recorded.scene_id})
    return bool(record.calls or content.looked_up or was_selected)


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


def source_answers(recorded: RecordedRun) -> dict[str, SourceAnswers] | None:
    """Give what the Source answered, or `None` if the base Scene did not come from a Source."""
    return recorded._content.base.fetched if recorded._content else None


def was_interrupted(recorded: RecordedRun) -> bool:
    """Whether a cancellation, the deadline or the store ended the Run. No replay repeats those."""
    attempts = [call.attempts[-1] for call in recorded._record.model_calls if call.attempts]
    error = recorded._record.outcome.error
    by_model = any(attempt.error == error for attempt in attempts)
    from_outside = ("cancelled", "timeout", *_STORE_FAILURES)
    return error is not None and error.kind in from_outside and not by_model


def was_rehearsed(recorded: RecordedRun) -> bool:
    """Whether the plan passed its dry run. What followed was up to people and other writers."""
    content = recorded._content
    return bool(content.rehearsed if content else recorded._record.step("commit"))


def notes_on(recorded: RecordedRun, scene: object) -> Iterator[str]:
    content, error = recorded._content, recorded.error
    it = "The Run" if recorded._record.has_model else "The Transaction"
    if content is None:
        yield "The file has no changes, Target, messages or metadata, and `now` is the Run's start."
    elif content.base.fingerprint not in (None, fingerprint_of(scene)):
        yield (
            "The Scene is not exactly the recorded one: its type has changed, another was given, "
            "or it held secrets, private fields or other values that JSON does not keep."
        )
    if content and content.partial_view:
        yield "Its principal saw only a part of the Scene, so the prompts are not compared."
    if error and was_rehearsed(recorded):
        yield f"{it} ended with {error.kind} after its dry run, and is compared up to there."
    elif error and was_interrupted(recorded):
        yield f"{it} was interrupted ({error.kind}), and is compared as far as it got."
    if recorded._record.evidence("commit").commit_kind == "rebased":
        yield f"{it} was rebased. It is compared with its dry run on the base Scene."
