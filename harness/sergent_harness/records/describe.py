"""Describes one recorded Run in words, for both the terminal and the report."""

from collections.abc import Iterator
from datetime import UTC
from typing import NamedTuple

from sergent.scene.text.passages import is_spliced
from sergent.scene.text.unified import hunk_lines
from sergent_harness.records.recorded import RecordedRun, call_names
from sergent_harness.records.schema import RecordedStep
from sergent_harness.records.totals import AT_LEAST, dollars, total_text
from sergent_harness.text import as_json
from sergent_observability.redaction import Json

_SIDES = "before", "after"
REDACTED_NOTE = 'Content is redacted. RecordFile(..., capture="full") keeps it.'


class Group(NamedTuple):
    kind: str
    """`conversation` or `flow`."""
    id: str
    name: str | None
    """The session's ID or the outermost flow's name, if this Run's record has it."""


def group(run: RecordedRun) -> Group | None:
    found, session = run._details.group, _session_id(run)
    if found and found.startswith("flow"):
        outermost = (run.flow_path or "root").partition("/")[0]
        return Group("flow", found, None if outermost == "root" else outermost)
    found = found or session  # which is all that an earlier release kept
    return Group("conversation", found, session) if found else None


def _session_id(run: RecordedRun) -> str | None:
    session = run._content and run._content.metadata.get("session_id")
    return session if isinstance(session, str) else None


def cost(run: RecordedRun, at_least: str = AT_LEAST) -> str:
    return total_text(dollars(run._spent.cost), run._spent.cost, run.usage.cost is None, at_least)


def tokens(run: RecordedRun, at_least: str = AT_LEAST) -> str:
    usage, spent = run.usage, run._spent
    known = (spent.input_tokens or 0) + (spent.output_tokens or 0)
    return total_text(
        f"{known:,}", known, None in (usage.input_tokens, usage.output_tokens), at_least
    )


def plans(run: RecordedRun) -> list[tuple[str, list[Json]]]:
    """Give the Run's Operations with a title, and also those it proposed, if they differ."""
    if not run.operations:
        return []
    if run.operations == run._proposed:
        return [("Operations", run.operations)]
    if run._record.is_repeat:
        committed = changes_title(run, "Operations"), run.operations
    else:
        committed = "Operations (as committed, after the rebase)", run.operations
    return (
        [committed, ("Operations (as proposed)", run._proposed)] if run._proposed else [committed]
    )


def started(run: RecordedRun) -> str:
    return f"{run.started_at.astimezone(UTC):%Y-%m-%d %H:%M:%S}" if run.started_at else ""


def headline(run: RecordedRun) -> str:
    """Give the request, or the names of the calls if the request is redacted or missing."""
    if run.request and not run.redacted:
        return run.request
    return ", ".join(call_names(run) or [call.name for call in run._record.calls])


def ending(run: RecordedRun) -> str:
    """Say in one word how the Run ended, such as `committed`, `gave_up` or its error's kind."""
    if run.error:
        return run.error.kind
    if run.status != "success":
        return run.status
    record = run._record
    if record.gave_up:
        return "gave_up"
    if record.is_repeat or record.is_unchanged:
        return "repeated" if record.is_repeat else "unchanged"
    if run.committed or run.operations:
        return "committed" if run.committed else "previewed"
    if run._is_lookup_round:
        return "lookup_round"
    return "unchanged" if record.rounds or not record.has_model else "stopped"


def closing_message(run: RecordedRun) -> str | None:
    """What a model said as it ended its rounds. An Intent's message is shown with the Intent."""
    return run.terminal_message if run._record.rounds and not run.redacted else None


def titled_steps(run: RecordedRun) -> Iterator[tuple[str, RecordedStep]]:
    """Each step with its name, or with its number if it is one of a model's rounds."""
    record = run._record
    rounds = record.rounds if record.has_model else []
    numbers = {id(step): number for number, step in enumerate(rounds, 1)}
    for step in record.steps:
        yield f"round {numbers[id(step)]}" if id(step) in numbers else step.name, step


def facts(run: RecordedRun) -> dict[str, str]:
    scene, commit = run._record.scene, run._record.evidence("commit")
    revisions = f"revision {scene.revision_before}"
    if run.committed:
        revisions += f" → {scene.revision_after} ({commit.commit_kind})"
    elif run._record.is_repeat:
        revisions += f"; its Run ID had committed revision {scene.revision_after}"
    target = run._record.evidence("process_input").selected_target
    whole_scene = target in (None, {"target_id": run.scene_id})
    has_model = run._record.has_model
    labelled = {
        "Run": run.run_id,
        "Started": run.started_at and f"{started(run)} UTC",
        "Model": run.model_name if has_model else "none",
        "Scene": run.scene_id and f"{run.scene_id}, {revisions}",
        "Target": None if run.redacted or whole_scene else as_json(target),
        "Patch of": commit.metadata.get("patch_run_id"),
        "Flow": run.flow_path,
        "Session": _session_id(run),
        "Tokens": has_model and tokens(run),
        "Cost": has_model and cost(run),
        "Line": run.place,
    }
    return {name: str(value) for name, value in labelled.items() if value}


def remark(step: RecordedStep) -> str:
    """How a step's model call went."""
    if (call := step.model_call) is None:
        return ""
    counts = call.tokens
    used = "model call"
    if counts.cache_hit:
        used = "from the cache"
    elif counts.input is not None:
        used = f"{counts.input} tokens in, {counts.output} out"
    failed = [attempt.error.kind for attempt in call.attempts if attempt.error]
    return used + (f"; failed attempts: {', '.join(failed)}" if failed else "")


def is_undecoded(step: RecordedStep) -> bool:
    """Whether a step failed because its reply could not be decoded. That reply is always shown."""
    # The last round has the plan as its output, whatever became of its reply.
    call = step.model_call
    return bool(step.error and call and (step.output is None or not call.payloads.parsed_proposal))


def error_details(run: RecordedRun) -> Iterator[tuple[str, str]]:
    for key, value in (run.error.metadata if run.error else {}).items():
        if key != "patch" and value not in ({}, []):  # the Operations are shown anyway
            short = value if isinstance(value, str) else as_json(value)
            yield key, short if isinstance(value, str) or len(short) < 100 else as_json(value, 2)


def changed_lines(change: Json) -> list[str] | None:
    """Give a change as a unified diff, if it is to a long text or one of several lines."""
    are_lines = all(isinstance(change.get(side), str) and "\n" in change[side] for side in _SIDES)
    return list(hunk_lines(change)) if are_lines or is_spliced(change) else None


def changes_title(run: RecordedRun, noun: str) -> str:
    if run._record.is_repeat:
        return f"{noun} (of the earlier commit)"
    return noun if run.committed else f"{noun} (rehearsed, not committed)"
