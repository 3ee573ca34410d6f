"""What the terminal and the report both say of one Run."""

from collections.abc import Iterator
from datetime import UTC

from sergent_harness.records.recorded import RecordedRun, call_names
from sergent_harness.records.shapes import Step
from sergent_harness.records.totals import dollars, token_count
from sergent_harness.text import as_json

REDACTED_NOTE = 'Content is redacted. RecordFile(..., capture="full") keeps it.'


def started(run: RecordedRun) -> str:
    return f"{run.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S}" if run.started_at else ""


def headline(run: RecordedRun) -> str:
    """The request, or for a Run that is redacted or has none, its calls."""
    if run.request and not run.redacted:
        return run.request
    return ", ".join(call_names(run) or [call.name for call in run._record.calls])


def ending(run: RecordedRun) -> str:
    """One word more exact than the status."""
    if run.error:
        return run.error.kind
    if run.status != "success":
        return run.status
    record = run._record
    if record.gave_up:
        return "gave_up"
    if run.committed or run.operations:
        return "committed" if run.committed else "previewed"
    if run._is_lookup_round:
        return "lookup_round"
    return "unchanged" if record.rounds or not record.has_model else "stopped"


def closing_message(run: RecordedRun) -> str | None:
    """What a model said as it ended its rounds. An Intent's message is shown with the Intent."""
    return run.terminal_message if run._record.rounds and not run.redacted else None


def titled_steps(run: RecordedRun) -> Iterator[tuple[str, Step]]:
    """Each step with its name, or with its number if it is one of a model's rounds."""
    record = run._record
    rounds = record.rounds if record.has_model else []
    numbers = {id(step): number for number, step in enumerate(rounds, 1)}
    for step in record.steps:
        yield f"round {numbers[id(step)]}" if id(step) in numbers else step.name, step


def facts(run: RecordedRun) -> dict[str, str]:
    scene, usage, commit = run._record.scene, run.usage, run._record.evidence("commit")
    revisions = f"revision {scene.revision_before}"
    if run.committed:
        revisions += f" → {scene.revision_after} ({commit.commit_kind})"
    target = run._record.evidence("process_input").selected_target
    whole_scene = target in (None, {"target_id": run.scene_id})
    has_model = run._record.has_model
    told = {
        "Run": run.run_id,
        "Started": run.started_at and f"{started(run)} UTC",
        "Model": run.model_name if has_model else "none",
        "Scene": run.scene_id and f"{run.scene_id}, {revisions}",
        "Target": None if run.redacted or whole_scene else as_json(target),
        "Patch of": commit.metadata.get("patch_run_id"),
        "Flow": run.flow_path,
        "Tokens": has_model and token_count(usage.input_tokens, usage.output_tokens),
        "Cost": has_model and dollars(usage.cost),
        "Line": run.place,
    }
    return {name: str(value) for name, value in told.items() if value}


def remark(step: Step) -> str:
    """How a step's model call went."""
    if (call := step.model_call) is None:
        return ""
    tokens = call.tokens
    used = "model call"
    if tokens.cache_hit:
        used = "from the cache"
    elif tokens.input is not None:
        used = f"{tokens.input} tokens in, {tokens.output} out"
    failed = [attempt.error.kind for attempt in call.attempts if attempt.error]
    return used + (f"; failed attempts: {', '.join(failed)}" if failed else "")


def is_undecoded(step: Step) -> bool:
    """Whether a step failed on its reply, which is then the evidence."""
    # The last round has the plan as its output, whatever became of its reply.
    call = step.model_call
    return bool(step.error and call and (step.output is None or not call.payloads.parsed_proposal))


def error_details(run: RecordedRun) -> Iterator[tuple[str, str]]:
    for key, value in (run.error.metadata if run.error else {}).items():
        if key != "patch" and value not in ({}, []):  # the Operations are shown anyway
            short = value if isinstance(value, str) else as_json(value)
            yield key, short if isinstance(value, str) or len(short) < 100 else as_json(value, 2)


def changes_title(run: RecordedRun, noun: str) -> str:
    return noun if run.committed else f"{noun} (rehearsed, not committed)"
